//! The shapes of a JobSet that cannot restart in place, or that lose something by it.

use barrier_core::text::{quoted, some_of};
use barrier_kube::{
    api::{
        jobset::{JobSet, ReplicatedJob},
        names::PREFIX,
    },
    workload::{
        layout::{GangLayout, Layout},
        settings::Settings,
    },
};

/// One line for each problem.
pub fn check(jobset: &JobSet, layout: &Layout) -> Vec<String> {
    layout.gangs.iter().filter_map(|gang| check_gang(jobset, gang).err()).collect()
}

pub fn warnings(jobset: &JobSet) -> impl Iterator<Item = String> {
    let settings = jobset.spec.replicated_jobs.iter().map(|job| Settings::of(jobset, job));
    let unused = settings.filter(|it| it.progress_timeout.is_none()).find_map(|it| {
        let dependent = [
            ("progress-pattern", it.progress_pattern.is_some()),
            ("first-progress-timeout", it.first_progress_timeout.is_some()),
            ("on-hang", it.on_hang.is_some()),
        ];
        let (key, _) = dependent.into_iter().find(|(_, is_set)| *is_set)?;
        Some(format!("no hang is looked for, as {PREFIX}{key} needs {PREFIX}progress-timeout too"))
    });
    unused.into_iter().chain(backoff_warning(jobset))
}

fn backoff_warning(jobset: &JobSet) -> Option<String> {
    let is_fragile =
        |job: &&ReplicatedJob| Settings::of(jobset, job).restarts_in_place && job.allows_no_retry();
    let job = jobset.spec.replicated_jobs.iter().find(is_fragile)?;
    Some(format!(
        "ReplicatedJob {} has a backoffLimit of 0, so a pod that is lost fails its Job, and JobSet's own restart takes over: raise it to have the pod replaced and the gang restarted in place",
        quoted(&job.name)
    ))
}

fn check_gang(jobset: &JobSet, gang: &GangLayout) -> Result<(), String> {
    let jobs: Vec<_> =
        gang.parts.iter().map(|part| &jobset.spec.replicated_jobs[part.replicated_job]).collect();
    let settings: Vec<_> = jobs.iter().map(|job| Settings::of(jobset, job)).collect();
    let names = some_of(jobs.iter().map(|job| quoted(&job.name)), 3);
    for pair in settings.windows(2) {
        let differences = [
            ("restart", pair[0].restarts_in_place != pair[1].restarts_in_place),
            ("restart-limit", pair[0].restarts_in_place && pair[0].restart_limit != pair[1].restart_limit),
            ("progress-timeout", pair[0].progress_timeout != pair[1].progress_timeout),
        ];
        if let Some((key, _)) = differences.into_iter().find(|(_, differs)| *differs) {
            return Err(format!(
                "{names} start together, and so need the same {PREFIX}{key}: set it on the JobSet, or leave one out with mode skip"
            ));
        }
    }
    if !settings.iter().any(|it| it.restarts_in_place) {
        return Ok(());
    }
    for job in &jobs {
        let obstacle = match () {
            () if job.job().has_waves() => {
                "needs all its pods to run at once: make completions equal to parallelism"
            }
            () if job.template.spec.success_policy.is_some() => {
                "ends a Job's pods together, so the Job's successPolicy would never apply: use the JobSet's"
            }
            () => continue,
        };
        return Err(format!("ReplicatedJob {}: restart in-place {obstacle}", quoted(&job.name)));
    }
    let awaits_only_some = |later: &&ReplicatedJob| {
        let awaits = |job: &&ReplicatedJob| {
            later.depends_on.iter().any(|it| it.name == job.name && it.status == "Complete")
        };
        jobs.iter().any(awaits) && !jobs.iter().all(awaits)
    };
    jobset.spec.replicated_jobs.iter().find(awaits_only_some).map_or(Ok(()), |later| {
        Err(format!(
            "{names} restart in place, and so complete together, but {} depends on only some of them: let it depend on all, or set mode skip on those that it does depend on",
            quoted(&later.name)
        ))
    })
}

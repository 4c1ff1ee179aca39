//! Adds the agent to a JobSet's pod templates. The webhook and `kubectl barrier inject` both call this.

mod additions;
mod features;
mod helpers;
mod json;
mod liveness;
mod model;
mod peers;
mod plan;
mod quota;
mod replacement;
mod resources;
mod size;
mod spares;
mod supervision;
#[cfg(test)]
mod tests;
mod volumes;
mod words;

use std::collections::{BTreeMap, BTreeSet};

use additions::Additions;
use barrier_core::text::{printable, quoted};
use barrier_kube::{
    admission::Policy,
    api::{
        jobset::JobSet,
        names::{self, DEDICATED, DEFAULTS, ENABLED, INJECTED, PREFIX, USES_OTHER_CONFIG_MAP},
    },
    workload::{
        layout::Layout,
        seats::Hold,
        settings::{self, Annotations, Mode, Settings},
        topology::{check_placement, check_topology_keys},
    },
};
use json::{field, items, items_mut, remove_entry, set, without_nulls};
use kube::{ResourceExt, api::ObjectMeta};
pub use model::{Installation, Refusal, Warnings};
use serde_json::Value;

const FORMAT_VERSION: &str = "1";
const MISPLACED: &str =
    "is not read here: settings go in the annotations of the JobSet or of the Job template";
const POD_TEMPLATE: &str = "/template/spec/template";

/// Strips any old injection, then injects if the JobSet or else its Namespace opts in.
pub fn on_create(
    jobset: &mut Value,
    namespace: &ObjectMeta,
    installation: &Installation,
) -> Result<Warnings, Refusal> {
    strip(jobset);
    let typed = read(jobset)?;
    let (namespace_labels, namespace_annotations) =
        (namespace.labels.clone().unwrap_or_default(), namespace.annotations.clone().unwrap_or_default());
    match settings::switch(typed.labels()).or(settings::switch(&namespace_labels)) {
        Some(true) => {}
        _ if settings::switch(typed.labels()) == Some(false) => return Ok(Vec::new()),
        _ if typed.labels().contains_key(ENABLED) => return Err(Refusal(check(&typed))),
        _ => return Ok(hints(&typed, &namespace_labels)),
    }
    let on_namespace = settings::check_annotations(&namespace_annotations)
        .into_iter()
        .map(|problem| format!("the Namespace's {problem}"));
    refuse(check(&typed).into_iter().chain(on_namespace).collect())?;
    size::check_settings(&typed)?;
    if typed.has_own_barrier() {
        if let Some(setting) =
            typed.spec.replicated_jobs.iter().find_map(|job| Settings::of(&typed, job).needs_exec())
        {
            return Err(Refusal(vec![format!(
                "{setting} cannot work with restartStrategy InPlaceRestart, as no agent is added: remove one of the two"
            )]));
        }
        return Ok(vec!["restartStrategy InPlaceRestart has a barrier of its own, and two could deadlock: nothing was added".into()]);
    }

    let defaults: Annotations =
        namespace_annotations.into_iter().filter(|(key, _)| key.starts_with(PREFIX)).collect();
    if !defaults.is_empty() {
        annotate(jobset, DEFAULTS, serde_json::json!(defaults).to_string().into());
    }
    annotate(jobset, INJECTED, FORMAT_VERSION.into());
    if installation.is_config_map_taken && !typed.is_dedicated() {
        annotate(jobset, USES_OTHER_CONFIG_MAP, "true".into());
    }
    let mut warnings = inject(jobset, installation)?;
    let injected = read(jobset)?;
    refuse(features::check(&injected, installation))?;
    check_injected(&injected)?;
    spares::add(jobset, &injected, installation)?;
    if !installation.lacks_planner {
        check_topology_keys(&injected, &installation.topology_keys)?;
    }
    warnings.extend(deadline_warning(&injected).into_iter().chain(supervision::warnings(&injected)));
    warnings.extend(quota::warning(&injected, &installation.quotas));
    Ok(warnings)
}

/// Whether an injected JobSet's pods mount a ConfigMap of the cluster's server.
pub fn needs_config_map(jobset: &Value) -> bool {
    read(jobset).is_ok_and(|it| {
        it.is_injected() && !it.is_dedicated() && Layout::of(&it).is_ok_and(|layout| !layout.gangs.is_empty())
    })
}

/// Whether an injected JobSet has spares, which its owner's queue may not have counted.
pub fn has_spares(jobset: &Value) -> bool {
    read(jobset).is_ok_and(|it| !it.spec.spares.is_empty())
}

/// For a JobSet that has the label, and that the webhook never saw with it.
pub fn why_not_injected(jobset: &JobSet) -> Option<String> {
    let is_missed =
        settings::switch(jobset.labels()) == Some(true) && !jobset.is_injected() && !jobset.has_own_barrier();
    is_missed.then(|| {
        format!(
            "it has the label {ENABLED} but no barrier, as a later webhook added the label or the JobSet is older than the installation: label its Namespace, or put the label in its manifest, and create it again"
        )
    })
}

/// Kubernetes starts these clocks before any pod is scheduled.
fn deadline_warning(jobset: &JobSet) -> Option<String> {
    let mut gated = jobset.spec.replicated_jobs.iter().filter(|job| job.pod().gate().is_some());
    let whose = match jobset.spec.active_deadline_seconds {
        Some(_) => gated.next().map(|_| "the JobSet".to_owned()),
        None => gated
            .find(|job| job.job().active_deadline_seconds.is_some())
            .map(|job| format!("ReplicatedJob {}", printable(&job.name, 63))),
    };
    Some(format!(
        "time in the queue counts against the activeDeadlineSeconds of {}: allow for it, or set the deadline on the pod, where it starts once the pod has a node",
        whose?
    ))
}

/// Gives `jobset` the injection of the stored object. Templates are immutable, so it is never made anew.
pub fn on_update(jobset: &mut Value, stored: &Value) -> Result<Warnings, Refusal> {
    let before = read(stored)?;
    let (was_on, is_on) = (settings::switch(before.labels()), settings::switch(read(jobset)?.labels()));
    if !before.is_injected() {
        if is_on == Some(true) && was_on != Some(true) {
            return Err(must_recreate(&format!(
                "the label {ENABLED} cannot be added to a JobSet that exists"
            )));
        }
        return Ok(Vec::new());
    }
    if is_on == Some(false) {
        return Err(must_recreate("the barrier cannot be taken out of a JobSet that exists"));
    }

    copy_injection(stored, jobset);
    spares::keep(stored, jobset);
    let after = read(jobset)?;
    size::check_settings(&after)?;
    // The templates cannot be mended, so what they were let in with stays let in.
    refuse(check(&after).into_iter().filter(|problem| !problem.ends_with(MISPLACED)).collect())?;
    for (old, new) in before.spec.replicated_jobs.iter().zip(&after.spec.replicated_jobs) {
        let follows_changes = Hold::of(old.pod()).is_none_or(|hold| hold.follows_changes);
        if let Some(key) =
            Settings::of(&before, old).fixed_difference(&Settings::of(&after, new), follows_changes)
        {
            let how = match key {
                "admission" => " back from off",
                "progress-timeout" if follows_changes => " to or from none",
                _ => "",
            };
            return Err(must_recreate(&format!(
                "{PREFIX}{key} cannot be changed{how} on a JobSet that exists"
            )));
        }
    }
    check_injected(&after)?;
    let label_was_removed = was_on == Some(true) && is_on.is_none();
    Ok(Vec::from_iter(
        label_was_removed
            .then(|| "the barrier stays in this JobSet until it is deleted and created again".into()),
    ))
}

/// The service accounts that the JobSet's pods run as.
pub fn service_accounts(jobset: &Value) -> BTreeSet<String> {
    let templates =
        items(&jobset["spec"], "replicatedJobs").iter().filter_map(|job| job.pointer(POD_TEMPLATE));
    templates.map(|template| plan::service_account(&template["spec"]).to_owned()).collect()
}

fn strip(jobset: &mut Value) {
    spares::take(jobset);
    for template in replicated_jobs(jobset).iter_mut().filter_map(|job| job.pointer_mut(POD_TEMPLATE)) {
        Additions::take(template);
    }
    replicated_jobs(jobset).iter_mut().filter_map(|job| job.get_mut("template")).for_each(replacement::take);
    if let Some(metadata) = jobset.get_mut("metadata") {
        for key in [INJECTED, DEFAULTS, USES_OTHER_CONFIG_MAP] {
            remove_entry(metadata, "annotations", key);
        }
    }
}

fn inject(jobset: &mut Value, installation: &Installation) -> Result<Warnings, Refusal> {
    let typed = read(jobset)?;
    size::check_settings(&typed)?;
    let (mut problems, mut warnings, mut size) = (Vec::new(), Vec::new(), size::AddedBytes::default());
    for (number, (job, raw)) in typed.spec.replicated_jobs.iter().zip(replicated_jobs(jobset)).enumerate() {
        let mut absent = Value::Null;
        let template = raw.pointer_mut(POD_TEMPLATE).unwrap_or(&mut absent);
        let settings = Settings::of(&typed, job);
        let planned = if settings.framework.is_some() && settings.mode != Mode::Skip && job.job().has_waves()
        {
            Err("framework needs all its pods to run at once: make completions equal to parallelism".into())
        } else {
            plan::plan(&template["spec"], &settings, installation, (&typed, number), &mut size)
        };
        let about_job = |text: String| format!("ReplicatedJob {}: {text}", quoted(&job.name));
        match planned {
            Ok((additions, more)) => {
                additions.add_to(template);
                if settings.restarts_in_place && settings.mode != Mode::Skip {
                    replacement::add(field(raw, "template"));
                }
                warnings.extend(more.into_iter().map(about_job));
            }
            Err(problem) if size.is_too_many() => return Err(problem.into()),
            Err(problem) => problems.push(about_job(problem)),
        }
    }
    refuse(problems).map(|()| warnings)
}

fn copy_injection(stored: &Value, jobset: &mut Value) {
    for key in [DEFAULTS, INJECTED, DEDICATED, USES_OTHER_CONFIG_MAP] {
        match stored["metadata"]["annotations"].get(key) {
            Some(value) => annotate(jobset, key, value.clone()),
            None => drop(remove_entry(field(jobset, "metadata"), "annotations", key)),
        }
    }
    let mut by_name: BTreeMap<_, _> =
        items(&stored["spec"], "replicatedJobs").iter().map(|old| (old["name"].to_string(), old)).collect();
    for job in replicated_jobs(jobset) {
        let Some(old) = by_name.remove(&job["name"].to_string()) else { continue };
        // An injection that is intact stays in its order, in which another webhook's additions may follow ours.
        if let (Some(old), Some(template)) = (old.pointer(POD_TEMPLATE), job.pointer_mut(POD_TEMPLATE))
            && old != template
        {
            Additions::take(template);
            Additions::take(&mut old.clone()).add_to(template);
        }
        if replacement::is_added(&old["template"]) && old["template"] != job["template"] {
            replacement::take(field(job, "template"));
            replacement::add(field(job, "template"));
        }
        // JobSet defaults these on create only, and then refuses an update that lacks them.
        for (parent, key) in
            [("/template/spec", "completionMode"), ("/template/spec/template/spec", "restartPolicy")]
        {
            if let (Some(value), Some(parent)) =
                (old.pointer(parent).and_then(|old| old.get(key)), job.pointer_mut(parent))
                && parent[key].is_null()
            {
                set(parent, key, value.clone());
            }
        }
    }
}

/// Every label and annotation of ours that is wrong or in the wrong place.
fn check(jobset: &JobSet) -> Vec<String> {
    let mut problems = settings::check_labels(jobset.labels());
    problems.extend(settings::check_annotations(jobset.annotations()));
    for job in &jobset.spec.replicated_jobs {
        let (on_job, on_pod) = (&job.template.metadata, &job.template.spec.template.metadata);
        // Generators often copy a JobSet's metadata to its templates, which does no harm.
        let is_copy = |key: &str, value: &str| {
            let key = format!("{PREFIX}{key}");
            [jobset.labels(), jobset.annotations(), &on_job.annotations]
                .iter()
                .any(|source| source.get(&key).is_some_and(|original| original == value))
        };
        let unread =
            [&on_job.labels, &on_pod.labels, &on_pod.annotations].into_iter().flat_map(settings::ours);
        let misplaced = unread
            .filter(|&(key, value)| !is_copy(key, value))
            .map(|(key, _)| format!("{PREFIX}{} {MISPLACED}", printable(key, 63)));
        let found = settings::check_annotations(&on_job.annotations).into_iter().chain(misplaced);
        problems.extend(found.map(|problem| format!("ReplicatedJob {}: {problem}", quoted(&job.name))));
    }
    problems
}

fn check_injected(jobset: &JobSet) -> Result<(), Refusal> {
    let layout = Layout::of(jobset).map_err(|too_large| Refusal(vec![too_large.to_string()]))?;
    refuse(supervision::check(jobset, &layout))?;
    let needs_the_cluster = |job| {
        let settings = Settings::of(jobset, job);
        settings.admission != Policy::Off
            || settings.provisioning_class.is_some()
            || settings.preflight.is_some()
            || settings.force_delete_after.is_some()
            || settings.topology().is_some_and(|(_, strategy)| strategy != settings::Strategy::Leader)
    };
    if jobset.is_dedicated() && jobset.spec.replicated_jobs.iter().any(needs_the_cluster) {
        return Err(Refusal(vec!["a dedicated server sees no nodes, so it can neither queue nor place: set admission to off and exclusive-topology to none, and use none of provisioning-class, preflight and force-delete-after".into()]));
    }
    if jobset.is_dedicated()
        && jobset
            .metadata
            .name
            .as_ref()
            .is_none_or(|name| names::dedicated(name).len() > 63 || name == "jobset")
    {
        return Err(Refusal(vec!["a dedicated server is named after its JobSet, which needs a metadata.name of at most 55 characters, other than \"jobset\"".into()]));
    }
    Ok(check_placement(jobset)?)
}

/// For a JobSet that has not opted in, and looks as if it meant to.
fn hints(jobset: &JobSet, namespace_labels: &Annotations) -> Warnings {
    let mut hints = check(jobset);
    hints.extend(
        settings::check_labels(namespace_labels)
            .into_iter()
            .map(|problem| format!("the Namespace's {problem}")),
    );
    if !hints.is_empty() || settings::ours(jobset.annotations()).next().is_some() {
        hints.push(format!("this JobSet is not held: it needs the label {ENABLED}: \"true\""));
    }
    hints
}

/// The fields that we know.
pub fn read(jobset: &Value) -> Result<JobSet, Refusal> {
    serde_path_to_error::deserialize(without_nulls(jobset))
        .map_err(|error| Refusal(vec![printable(&error.to_string(), 300)]))
}

fn replicated_jobs(jobset: &mut Value) -> &mut [Value] {
    jobset.get_mut("spec").map_or(&mut [], |spec| items_mut(spec, "replicatedJobs"))
}

fn annotate(jobset: &mut Value, key: &str, value: Value) {
    set(field(field(jobset, "metadata"), "annotations"), key, value);
}

fn refuse(problems: Vec<String>) -> Result<(), Refusal> {
    if problems.is_empty() { Ok(()) } else { Err(Refusal(problems)) }
}

fn must_recreate(what: &str) -> Refusal {
    Refusal(vec![format!(
        "{what}, as its pod templates are immutable: delete the JobSet and create it again"
    )])
}

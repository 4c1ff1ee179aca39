//! Restarts a gang under `rejoin: gang` by having its Jobs made again. That spends none of the JobSet's restarts,
//! and loses the Jobs' counts of failures, so the history counts against their `backoffLimit` instead.

use std::sync::Arc;

use barrier_core::{
    gang::{ExitHandling, Failure, FailureReason, Rejoin},
    text::some_of,
};
use barrier_kube::{
    api::{
        child::Child,
        history::{LostPod, Round},
        job::Job,
        pod::{Pod, controller_uid},
        remedy::{Remedy, RemedyStep},
        time::from_api,
    },
    workload::layout::SliceId,
};
use kube::ResourceExt;

use super::{
    history::{History, is_removal},
    remedy::{back_off_in_step, remedy_in_step},
    replacement::may_overlap,
    step::{Hold, Step},
};
use crate::seats::{Seats, released::lost_seats};

/// For a failure that stands. `None` if that is to fail a Job in any case.
pub fn remedy(gang: usize, failure: &Failure, history: &History, seats: &Seats) -> Option<Remedy> {
    let is_retried = matches!(failure.reason, FailureReason::OutOfStep | FailureReason::NoProgress);
    let layout =
        Some(&seats.layout.gangs[gang]).filter(|_| is_retried && seats.restarts_by_new_pods(gang))?;
    let templates = || {
        layout.parts.iter().filter_map(|part| seats.jobset().spec.replicated_jobs.get(part.replicated_job))
    };
    let is_ignored = |lost: &LostPod| {
        let mut containers =
            templates().flat_map(|job| job.pod().containers.iter().map(move |it| (job, &it.name)));
        lost.exit_code.is_some_and(|code| {
            containers.any(|(job, name)| {
                job.template.spec.pod_failure_policy.handling(name, code) == ExitHandling::Ignored
            })
        })
    };
    // With no suspect, nothing shows that it was not a crash.
    let is_free =
        |round: &Round| round.suspects.first().is_some_and(|first| !round.has_failed() || is_ignored(first));
    // A second failure with no release between is not due to that loss.
    let is_first =
        |round: &Round| retries(&layout.name, history, seats).all(|(number, _)| number < round.round);
    let is_charged = !history.latest(&layout.name).is_some_and(|round| is_free(round) && is_first(round));
    let spent = retries(&layout.name, history, seats).map(|(_, count)| count).max().unwrap_or_default();
    Some(remedy_in_step(
        is_charged,
        spent,
        seats.template_of(SliceId { gang, slice: failure.slice })?.retries(),
    ))
}

/// For a gang that is full.
pub fn hold(gang: usize, history: &History, step: &Step) -> Option<Hold> {
    let name = &step.seats.layout.gangs[gang].name;
    let spent = retries(name, history, step.seats).map(|(_, count)| count).max().unwrap_or_default();
    let back_off = || {
        history.latest(name).and_then(|ended| Hold::back_off(ended, back_off_in_step(ended, spent), step.now))
    };
    awaited(gang, step).map(|why| Hold { why, until: None }).or_else(back_off)
}

/// The rounds of this attempt after which the gang got new pods, each with the retries that were spent by then.
fn retries(gang: &str, history: &History, seats: &Seats) -> impl Iterator<Item = (i64, u32)> {
    let own =
        history.rounds().iter().filter(move |it| it.gang == gang && it.attempt == seats.workload.attempt());
    own.filter_map(|round| {
        Some((round.round, round.remedy.as_ref().filter(|it| it.is(RemedyStep::NewPods))?.retries?))
    })
}

/// The failure stands until its own Job is gone, so that goes last. `None` if a Job has failed, which the JobSet must see.
pub fn jobs_to_delete<'a>(gang: usize, failure: &Failure, seats: &'a Seats) -> Option<Vec<&'a Arc<Job>>> {
    let jobs = || seats.layout.slices_of(gang).filter_map(|id| Some((id, seats.job(id)?)));
    if jobs().any(|(_, job)| job.has_failed()) {
        return None;
    }
    let is_old = |id: SliceId, job: &Job| {
        seats.gangs[gang].is_released(id.slice)
            || job.has_succeeded()
            || job.has_results()
            || job.id() == failure.job
    };
    let old = jobs().filter(|(id, job)| is_old(*id, job)).map(|(_, job)| job);
    let (own, others): (Vec<_>, Vec<_>) = old.partition(|job| job.id() == failure.job);
    Some(if others.is_empty() { own } else { others })
}

/// Says which pods of the deleted Jobs may still be saving, as the new ones must not load a checkpoint meanwhile.
fn awaited(gang: usize, step: &Step) -> Option<String> {
    let seats = &*step.seats;
    let may_run = |pod: &&Arc<Pod>| {
        let id = seats
            .slice_by_labels(pod)
            .filter(|id| id.gang == gang && pod.attempt() == seats.workload.attempt());
        let is_orphan = |id: &SliceId| {
            seats.job(*id).is_some_and(|job| {
                controller_uid(&pod.metadata).is_some_and(|its| Some(its) != job.metadata.uid.as_deref())
            })
        };
        id.filter(is_orphan).is_some_and(|id| match seats.trouble_of(pod) {
            Some(_) => !may_overlap(id, pod, step),
            None => pod.metadata.deletion_timestamp.as_ref().is_none_or(|end| step.now < from_api(end)),
        })
    };
    let mut names: Vec<_> = seats.workload.leaving_pods().filter(may_run).map(|pod| pod.name_any()).collect();
    names.sort_unstable();
    (!names.is_empty()).then(|| format!("waiting for {} to terminate", some_of(names, 2)))
}

/// Under `rejoin: gang` a replacement restarts the gang when it arrives. That is not awaited if it gets no node, or
/// after a pod was taken away: the peers that it brings down would spend the `backoffLimit` meanwhile.
pub fn early_restart(number: usize, ended: &Round, seats: &Seats) -> Option<Failure> {
    let gang =
        seats.gangs.get(number).filter(|gang| gang.has_running_members() && !gang.restarts_in_place())?;
    let is_in_step = |id: &SliceId| {
        seats.settings_of(*id).is_some_and(|settings| settings.rejoin() == Rejoin::Gang)
            && seats.job(*id).is_some_and(|job| !job.spec.has_waves())
            && gang.is_released(id.slice)
    };
    // A Job that may fail for the loss itself is left to do that.
    let survives = |id: SliceId| {
        seats
            .template_of(id)
            .is_some_and(|job| job.retries() > 0 && !job.template.spec.pod_failure_policy.has_fatal_rule())
    };
    let was_removed = ended.suspects.first().is_some_and(is_removal) && seats.restarts_by_new_pods(number);
    let (id, what) = seats.layout.slices_of(number).filter(is_in_step).find_map(|id| {
        if seats.pods_of(id).any(|pod| !pod.is_over() && pod.is_refused()) {
            return Some((id, "has a replacement that gets no node"));
        }
        (was_removed && survives(id) && lost_seats(seats, id) > 0).then_some((id, "was deleted or evicted"))
    })?;
    // Failing a Job in which nothing runs would change nothing where only that Job is restarted.
    let slice = gang.live_slices().find(|&slice| slice == id.slice).or(gang.live_slices().next())?;
    let message = format!(
        "a pod of {} {what}, and rejoin is gang, so all restart in step",
        seats.layout.slice_name(id)
    );
    let job = seats.job(SliceId { gang: number, slice })?.id();
    Some(Failure { reason: FailureReason::OutOfStep, message, slice, job })
}

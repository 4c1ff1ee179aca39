//! Which pods and Jobs a gang that restarts in place replaces by itself, and which it has to wait for.

use std::{collections::BTreeSet, sync::Arc};

use barrier_core::{
    gang::CommandState,
    text::{printable, some_of},
};
use barrier_kube::{
    api::{
        jobset::Replacement,
        names::{
            PREFIX,
            upstream::{JOBSET_NAME, OUT_OF_SERVICE},
        },
        pod::{Pod, controller_uid, uid},
    },
    call::{ApiCall, JobChange},
    workload::layout::SliceId,
};
use kube::ResourceExt;

use super::{reach::Reach, step::Step};
use crate::seats::{Seats, pod_id};

pub fn calls(reach: &Reach, step: &mut Step) -> Vec<ApiCall> {
    let (mut calls, mut events) = (Vec::new(), Vec::new());
    for (id, pod) in pods(step.seats) {
        if let Some(why) = why_it_cannot_arrive(id, pod, reach, step) {
            let node = pod.spec.node_name.as_deref().unwrap_or_default();
            let message = format!("replacing pod {} on node {node}, as {why}", pod.name_any());
            events.push((uid(&pod.metadata).to_owned(), message));
        } else if !is_deleted_with_work_left(id, pod, step) {
            continue;
        }
        // A frozen agent's command may run on, so a Job that replaces only pods that have ended must see this one end.
        let is_left_to_job = reach.is_overdue(pod, step.now) && !may_overlap(id, pod, step);
        calls.push(if is_left_to_job {
            ApiCall::DeletePod(pod.clone())
        } else {
            ApiCall::ReplacePod(pod.clone())
        });
    }
    events.into_iter().for_each(|(pod, message)| step.warn("PodReplaced", pod, message));
    calls.extend(remakes(step));
    calls
}

/// A replaced pod on a lost node stays Terminating, and its name would lead to it as well as to its replacement.
pub fn unlistings(seats: &Seats) -> Vec<ApiCall> {
    let is_listed = |pod: &&Arc<Pod>| {
        let is_replaced = pod.is_detached()
            || controller_uid(&pod.metadata).is_some_and(|job| !seats.workload.jobs().contains_key(job));
        pod.metadata.deletion_timestamp.is_some()
            && seats.trouble_of(pod).is_some()
            && is_replaced
            && pod.labels().contains_key(JOBSET_NAME)
    };
    let pods = seats.workload.pods().values().take_while(|_| !seats.node_troubles.is_empty());
    pods.filter(is_listed).cloned().map(ApiCall::UnlistPod).collect()
}

/// A Job never replaces a pod that it has counted as complete. JobSet makes a deleted Job again, and spends no restart.
fn remakes(step: &mut Step) -> Vec<ApiCall> {
    let seats = &*step.seats;
    let gangs =
        seats.gangs.iter().enumerate().filter(|_| seats.jobset().ending().is_none() && step.may_remake_jobs);
    let slices = gangs
        .flat_map(|(gang, it)| it.slices_to_remake().into_iter().map(move |slice| SliceId { gang, slice }));
    let jobs: Vec<_> = slices.filter_map(|id| seats.job(id).cloned()).collect();
    for job in &jobs {
        let message = format!(
            "making Job {} again, as a restart in place needs its pods that have finished",
            job.name_any()
        );
        step.warn("JobRemade", uid(&job.metadata), message);
    }
    jobs.into_iter().map(|job| ApiCall::ChangeJob(job, JobChange::Delete)).collect()
}

/// Names the pods whose commands the next round still waits for.
pub fn awaited(step: &Step) -> Option<String> {
    let seats = &*step.seats;
    if let Some((_, pod)) =
        pods(seats).find(|(id, pod)| is_lost(*id, pod, step) && !may_overlap(*id, pod, step))
    {
        return Some(format!(
            "pod {} may still run on node {}, and its Job replaces only pods that have ended: delete the Node, give it the taint {OUT_OF_SERVICE}, or set {PREFIX}force-delete-after",
            pod.name_any(),
            printable(pod.spec.node_name.as_deref().unwrap_or_default(), 253)
        ));
    }
    let is_awaited = |pod: &&Arc<Pod>| {
        seats.slice_by_labels(pod).is_some_and(|id| {
            let (gang, pod) = (&seats.gangs[id.gang], pod_id(pod));
            gang.is_stopped() && (gang.is_terminating(pod) || gang.states_of(id.slice, pod).next().is_some())
        })
    };
    let pods = seats.workload.pods().values().filter(|pod| pod.is_over()).filter(is_awaited);
    let names = BTreeSet::from_iter(pods.map(|pod| pod.name_any()));
    (!names.is_empty()).then(|| format!("waiting for {} to terminate", some_of(names, 2)))
}

/// With no member in reach, it may be this coordinator that is cut off, from a gang that works on.
pub fn is_cut_off(id: SliceId, pod: &Pod, step: &Step) -> bool {
    let gang = &step.seats.gangs[id.gang];
    step.is_settled
        && step.seats.trouble_of(pod).is_some()
        && gang.states_of(id.slice, pod_id(pod)).next().is_none()
        && (gang.reports().next().is_some() || gang.is_finished())
}

fn pods(seats: &Seats) -> impl Iterator<Item = (SliceId, &Arc<Pod>)> {
    let slices = seats.layout.slices().filter(|id| seats.gangs[id.gang].restarts_in_place());
    // A deleted pod may fail before it is looked at, and its Job takes up to a second more to count that.
    let is_open = |pod: &&Arc<Pod>| {
        !pod.has_finished() || (pod.status.phase == "Failed" && pod.metadata.deletion_timestamp.is_some())
    };
    slices.flat_map(move |id| seats.pods_of(id).filter(is_open).map(move |pod| (id, pod)))
}

/// Kubernetes would take five minutes over a pod on a lost node, and would never replace the other kinds.
fn why_it_cannot_arrive(id: SliceId, pod: &Pod, reach: &Reach, step: &Step) -> Option<&'static str> {
    let gang = &step.seats.gangs[id.gang];
    let is_unkillable =
        || gang.states_of(id.slice, pod_id(pod)).any(|state| state == CommandState::Unkillable);
    if gang.is_stopped() && !pod.is_over() && is_unkillable() {
        return Some("it has a process that cannot be killed");
    }
    // With no member of several in reach, it may be this coordinator that is cut off.
    if reach.is_overdue(pod, step.now) && (gang.reports().next().is_some() || gang.progress().expected == 1) {
        return Some("its agent does not answer, though its node is ready");
    }
    (is_lost(id, pod, step) && may_overlap(id, pod, step))
        .then_some("its node is not ready and its agent is gone")
}

/// The gang needs the pod, to start again or to complete its Job, and cannot reach it.
fn is_lost(id: SliceId, pod: &Pod, step: &Step) -> bool {
    let gang = &step.seats.gangs[id.gang];
    (gang.is_stopped() || gang.is_finished()) && !pod.is_over() && is_cut_off(id, pod, step)
}

/// A pod that is out of reach may still run. Whether its replacement may start all the same.
pub fn may_overlap(id: SliceId, pod: &Pod, step: &Step) -> bool {
    let force_after = step.seats.settings_of(id).and_then(|settings| settings.force_delete_after);
    step.seats.template_of(id).is_some_and(|job| job.replacement() != Replacement::OnceEnded)
        || step.seats.trouble_of(pod).is_some_and(|(trouble, since)| {
            trouble.is_fenced || force_after.is_some_and(|after| step.now >= *since + after)
        })
}

/// The Job would have replaced this deleted pod at once, but for the policy that injection adds.
fn is_deleted_with_work_left(id: SliceId, pod: &Pod, step: &Step) -> bool {
    let (seats, gang) = (&*step.seats, &step.seats.gangs[id.gang]);
    let Some(template) = seats.template_of(id).filter(|job| job.replacement() == Replacement::ByCoordinator)
    else {
        return false;
    };
    let is_wanted =
        seats.job(id).is_some_and(|job| !job.has_failed() && !job.has_succeeded() && !job.spec.suspend)
            && !seats.jobset().spec.suspend
            && seats.jobset().ending().is_none()
            && !step.is_release_blocked;
    if !pod.is_over() || !is_wanted {
        return false;
    }
    // A command that ends at once on SIGTERM takes its agent with it before the next review.
    let is_heard = gang.states_of(id.slice, pod_id(pod)).next().is_some()
        || seats.heard_to_the_end.contains(&pod_id(pod));
    let has_succeeded = gang.has_succeeded(id.slice, pod_id(pod));
    // No exit code will ever come from it.
    if seats.trouble_of(pod).is_some() {
        return !(has_succeeded && gang.is_running());
    }
    let may_exit_with_0 = match has_succeeded {
        true => !gang.is_stopped(),
        false => !is_heard && seats.unseated.contains_key(&pod_id(pod)),
    };
    // With no retry allowed, the pod's failure is to fail its Job.
    !may_exit_with_0 && !template.allows_no_retry()
}

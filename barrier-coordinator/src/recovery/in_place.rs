//! What a gang that restarts in place makes of its losses.

use std::sync::Arc;

use barrier_core::gang::{CommandState, ExitHandling, StopCause};
use barrier_kube::api::{
    history::LossCause,
    pod::{Pod, uid},
};

use super::{replacement::is_cut_off, step::Step};
use crate::seats::{Seats, loss::Loss, pod_id};

/// True if the kubelet reports an old exit of a container that has restarted since.
pub fn is_late(loss: &Loss, step: &Step) -> bool {
    let gang = &step.seats.gangs[loss.slice.gang];
    let runs = |pod: &Arc<Pod>| {
        let running = gang.states_of(loss.slice.slice, pod_id(pod)).filter(|it| *it != CommandState::Waiting);
        running.count() == step.seats.layout.part(loss.slice).hold.members()
    };
    is_crash(loss) && !gang.is_stopped() && live_pod(loss, step).is_some_and(runs)
}

/// Tells the gang of the loss. Returns whether that is why its round ends.
pub fn stop_for(loss: &Loss, step: &mut Step) -> bool {
    // A kubelet may be dead while the agents are well.
    if !is_crash(loss) && live_pod(loss, step).is_some_and(|pod| !is_cut_off(loss.slice, pod, step)) {
        return false;
    }
    let cause =
        if is_crash(loss) && !is_ignored(loss, step.seats) { StopCause::Killed } else { StopCause::Removed };
    let pod = loss.pod.as_deref().map_or_else(|| pod_id(&Pod::default()), pod_id);
    step.seats.gangs[loss.slice.gang].note_loss(
        (loss.slice.slice, pod),
        loss.round,
        cause,
        &loss.lost.to_string(),
    )
}

/// The loss costs no work: the gang is finished, or runs on while this pod's commands have succeeded.
pub fn is_after_success(loss: &Loss, step: &Step) -> bool {
    let (gang, containers) =
        (&step.seats.gangs[loss.slice.gang], step.seats.layout.part(loss.slice).hold.containers());
    let has_succeeded = |pod: &Arc<Pod>| {
        let exit_code =
            |name: &String| Some(pod.container_status(name)?.state.terminated.as_ref()?.exit_code);
        gang.has_succeeded(loss.slice.slice, pod_id(pod))
            || containers.iter().all(|name| exit_code(name) == Some(0))
    };
    gang.is_finished() || (!gang.is_stopped() && loss.pod.as_ref().is_some_and(has_succeeded))
}

/// Its Job's `podFailurePolicy` says that the container's exit does not count.
fn is_ignored(loss: &Loss, seats: &Seats) -> bool {
    let Some((job, code)) = seats.template_of(loss.slice).zip(loss.lost.exit_code) else { return false };
    let mut containers = seats.layout.part(loss.slice).hold.containers().iter();
    containers.any(|name| job.template.spec.pod_failure_policy.handling(name, code) == ExitHandling::Ignored)
}

fn is_crash(loss: &Loss) -> bool {
    loss.lost.is(LossCause::Exited) || loss.lost.is(LossCause::OutOfMemory)
}

fn live_pod<'a>(loss: &Loss, step: &'a Step) -> Option<&'a Arc<Pod>> {
    step.seats.workload.pods().get(uid(&loss.pod.as_ref()?.metadata)).filter(|pod| !pod.is_over())
}

//! What a gang that restarts in place makes of its losses.

use std::sync::Arc;

use barrier_core::{
    Time,
    gang::{CommandState, Decision, ExitHandling, Failure, FailureReason, MemberId, StopCause},
    restart::describe_exit,
};
use barrier_kube::{
    api::{
        history::{LossCause, LostPod},
        pod::{Pod, uid},
    },
    workload::layout::SliceId,
};

use super::{
    Step,
    history::MAX_SUSPECTS,
    loss::{Loss, lost},
    replacement::is_cut_off,
};
use crate::seats::{Seats, pod_id};

impl Seats {
    /// Hands the history the command that failed first, if that is news.
    pub(crate) fn note_first_failure(&mut self, gang: usize) {
        let Some((member, exit)) = self.gangs[gang].take_first_failure() else { return };
        let failed = self.suspect(gang, member, LossCause::Exited, describe_exit(exit.code), exit.at);
        let failed =
            failed.map(|it| LostPod { exit_code: Some(exit.code), termination_message: exit.stderr, ..it });
        self.first_failures.extend(failed.map(|failed| (gang, self.gangs[gang].next_round() - 1, failed)));
    }

    /// One more than a history lists, so that it can tell that there are more.
    pub(crate) fn silent_suspects(&self, gang: usize, decision: &Decision, now: Time) -> Vec<LostPod> {
        let (Decision::Stopped { cause: StopCause::Silent, .. }
        | Decision::Failed(Failure { reason: FailureReason::NoProgress, .. })) = decision
        else {
            return Vec::new();
        };
        let suspect = |&(member, since): &(MemberId, Option<Time>)| {
            let what = if since.is_some() { "fell silent" } else { "is out of reach" };
            self.suspect(gang, member, LossCause::Silent, what.into(), since.unwrap_or(now))
        };
        self.gangs[gang].silent_first().iter().filter_map(suspect).take(MAX_SUSPECTS + 1).collect()
    }

    fn suspect(
        &self,
        gang: usize,
        member: MemberId,
        cause: LossCause,
        what: String,
        at: Time,
    ) -> Option<LostPod> {
        let id = SliceId { gang, slice: member.slice };
        let pod = self.pods_of(id).find(|pod| pod_id(pod) == member.pod)?;
        let message = match self.layout.part(id).hold.containers() {
            [_] => what,
            several => format!("{what} in container {}", several.get(member.container)?),
        };
        let rank = self.gangs[gang].place_of(member.slice, member.pod).map(|told| told.rank);
        Some(LostPod { rank, ..lost(pod, cause, message, at) })
    }
}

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

//! What a gang that restarts in place makes of its losses, and which of its pods it must do without.

use std::sync::Arc;

use barrier_core::{
    Time,
    gang::{CommandState, Decision, Failure, FailureReason, MemberId, StopCause},
    restart::describe_exit,
    text::some_of,
};
use kube::ResourceExt;

use super::{
    Step,
    history::MAX_SUSPECTS,
    loss::{Loss, lost},
};
use crate::{
    api::{
        history::{LossCause, LostPod},
        pod::{Pod, uid},
    },
    coordinator::seats::{Seats, pod_id},
    request::Request,
    workload::layout::SliceId,
};

impl Seats {
    /// Hands the history the command that failed first, if that is news.
    pub(in crate::coordinator) fn note_first_failure(&mut self, gang: usize) {
        let Some((member, exit)) = self.gangs[gang].take_first_failure() else { return };
        let failed = self.suspect(gang, member, LossCause::Exited, describe_exit(exit.code), exit.at);
        let failed =
            failed.map(|it| LostPod { exit_code: Some(exit.code), termination_message: exit.stderr, ..it });
        self.first_failures.extend(failed.map(|failed| (gang, self.gangs[gang].next_round() - 1, failed)));
    }

    /// One more than a history lists, so that it can tell that there are more.
    pub(in crate::coordinator) fn silent_suspects(
        &self,
        gang: usize,
        decision: &Decision,
        now: Time,
    ) -> Vec<LostPod> {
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

/// It is a container's end that its kubelet reports only now that its next agent runs a command.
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
    let cause = if is_crash(loss) { StopCause::Killed } else { StopCause::Removed };
    let pod = loss.pod.as_deref().map_or_else(|| pod_id(&Pod::default()), pod_id);
    step.seats.gangs[loss.slice.gang].note_loss(
        (loss.slice.slice, pod),
        loss.round,
        cause,
        &loss.lost.to_string(),
    )
}

/// Replaces the pods that can never arrive again. Kubernetes would take five minutes over those on a lost node.
pub fn replacements(step: &mut Step) -> Vec<Request> {
    let seats = &*step.seats;
    let slices = seats.layout.slices().filter(|id| seats.gangs[id.gang].is_stopped());
    let pods = slices.flat_map(|id| seats.pods_of(id).filter(|pod| !pod.is_over()).map(move |pod| (id, pod)));
    let why = |id: SliceId, pod: &Pod| {
        let mut states = seats.gangs[id.gang].states_of(id.slice, pod_id(pod));
        let is_unkillable = states.any(|state| state == CommandState::Unkillable);
        (is_unkillable.then_some("it has a process that cannot be killed"))
            .or_else(|| is_cut_off(id, pod, step).then_some("its node is not ready and its agent is gone"))
    };
    let found: Vec<(Arc<Pod>, _)> = pods.filter_map(|(id, pod)| Some((pod.clone(), why(id, pod)?))).collect();
    for (pod, why) in &found {
        let node = pod.spec.node_name.as_deref().unwrap_or_default();
        let message = format!("replacing pod {} on node {node}, as {why}", pod.name_any());
        step.warn("PodReplaced", uid(&pod.metadata), message);
    }
    found.into_iter().map(|(pod, _)| Request::ReplacePod(pod)).collect()
}

/// Names the pods that are over, and whose commands the next round still waits for.
pub fn awaited(seats: &Seats) -> Option<String> {
    let is_awaited = |pod: &&Arc<Pod>| {
        seats.slice_by_labels(pod).is_some_and(|id| {
            let (gang, pod) = (&seats.gangs[id.gang], pod_id(pod));
            gang.is_stopped() && (gang.is_terminating(pod) || gang.states_of(id.slice, pod).next().is_some())
        })
    };
    let pods = seats.workload.pods().values().filter(|pod| pod.is_over()).filter(is_awaited);
    let names = std::collections::BTreeSet::from_iter(pods.map(|pod| pod.name_any()));
    (!names.is_empty()).then(|| format!("waiting for {} to terminate", some_of(names, 2)))
}

fn is_crash(loss: &Loss) -> bool {
    loss.lost.is(LossCause::Exited) || loss.lost.is(LossCause::OutOfMemory)
}

fn live_pod<'a>(loss: &Loss, step: &'a Step) -> Option<&'a Arc<Pod>> {
    step.seats.workload.pods().get(uid(&loss.pod.as_ref()?.metadata)).filter(|pod| !pod.is_over())
}

/// With no member in reach, it may be this coordinator that is cut off, from a gang that works on.
fn is_cut_off(id: SliceId, pod: &Pod, step: &Step) -> bool {
    let gang = &step.seats.gangs[id.gang];
    step.is_settled
        && pod.spec.node_name.as_ref().is_some_and(|node| step.seats.node_troubles.contains_key(node))
        && gang.states_of(id.slice, pod_id(pod)).next().is_none()
        && gang.reports().next().is_some()
}

//! The members that their agents' reports blame for the end of a round.

use barrier_core::{
    Time,
    gang::{Decision, Exit, Failure, FailureReason, MemberId, StopCause, stacks::Suspicion},
    restart::describe_exit,
};
use barrier_kube::{
    api::{
        history::{Hang, LossCause, LostPod, Process, StackGroup},
        time::to_api,
    },
    workload::layout::SliceId,
};

use super::{Seats, loss::lost, pod_id};

pub const MAX_SUSPECTS: usize = 4;

/// Hands the history the command that failed first, if that is news.
pub fn note_first_failure(seats: &mut Seats, gang: usize) {
    let Some((member, exit)) = seats.gangs[gang].take_first_failure() else { return };
    let failed = failed(seats, gang, member, exit);
    seats.first_failures.extend(failed.map(|failed| (gang, seats.gangs[gang].next_round() - 1, failed)));
}

/// A command that failed for want of a lost peer is not the cause, and the restart then did not count against the limit.
pub fn note_earlier_failure(seats: &mut Seats, gang: usize, member: MemberId, (round, exit): (u64, Exit)) {
    let at = exit.at;
    if seats.gangs[gang].was_restarted_for_a_failure(round, at) {
        seats.earlier_failures.extend(failed(seats, gang, member, exit).map(|it| (gang, round, it, at)));
    }
}

fn failed(seats: &Seats, gang: usize, member: MemberId, exit: Exit) -> Option<LostPod> {
    let (cause, what) = match exit.details.ran_out_of_memory {
        true => (LossCause::OutOfMemory, format!("ran out of memory, and {}", describe_exit(exit.code))),
        false => (LossCause::Exited, describe_exit(exit.code)),
    };
    let failed = suspect(seats, gang, member, cause, what, exit.at)?;
    Some(LostPod { exit_code: Some(exit.code), termination_message: exit.details.stderr, ..failed })
}

/// With one suspect more than the history lists, so that the history can say that there are more.
pub fn hang(seats: &Seats, gang: usize, decision: &Decision) -> Option<(Hang, Vec<LostPod>)> {
    let (Decision::Stopped { cause: StopCause::Silent, .. }
    | Decision::Failed(Failure { reason: FailureReason::NoProgress, .. })) = decision
    else {
        return None;
    };
    let hang = seats.gangs[gang].hang()?;
    let found = |member, what| suspect(seats, gang, member, LossCause::Silent, what, hang.since);
    let suspects = hang.suspects.iter().filter_map(|(member, why)| {
        let what = match why {
            Suspicion::OutOfReach => "is out of reach".into(),
            Suspicion::Alone => "fell silent".into(),
            Suspicion::Differs(stack) => stack.describe(),
        };
        found(*member, what)
    });
    let process = |&(member, rank): &(MemberId, Option<u32>)| {
        let LostPod { pod, node, rank: of_pod, .. } = found(member, String::new())?;
        Some(Process { rank: rank.or(of_pod), pod, node })
    };
    let stacks = hang.groups.iter().map(|group| StackGroup {
        count: group.count,
        frames: group.frames.clone(),
        processes: group.members.iter().filter_map(process).collect(),
    });
    let stored = Hang { since: to_api(hang.since), stacks: stacks.collect(), unlisted: hang.unlisted };
    Some((stored, suspects.take(MAX_SUSPECTS + 1).collect()))
}

fn suspect(
    seats: &Seats,
    gang: usize,
    member: MemberId,
    cause: LossCause,
    what: String,
    at: Time,
) -> Option<LostPod> {
    let id = SliceId { gang, slice: member.slice };
    let pod = seats.pods_of(id).find(|pod| pod_id(pod) == member.pod)?;
    let message = match seats.layout.part(id).hold.containers() {
        [_] => what,
        several => format!("{what} in container {}", several.get(member.container)?),
    };
    let rank = seats.gangs[gang].place_of(member.slice, member.pod).map(|told| told.rank);
    Some(LostPod { rank, ..lost(pod, cause, message, at) })
}

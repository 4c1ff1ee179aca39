//! A JobSet stays gated while it would take what a JobSet ahead has reserved.

use crate::{
    decide::{facts::Facts, turn::Turn},
    fit::quota::Quota,
    model::{
        jobset::QueuedJobSet,
        proposal::{Proposal, State},
        reasons::GateReason,
    },
};

pub fn propose(facts: &Facts, turn: &Turn) -> Option<Proposal> {
    if facts.jobsets[turn.index].is_past_the_gate() && turn.estimate.claims.is_ok() {
        return None;
    }
    let conflict = turn.ahead.iter().find_map(|&ahead| conflict(facts, turn, ahead));
    conflict.or_else(|| spares_come_first(facts, turn)).map(Proposal::Gate)
}

fn spares_come_first(facts: &Facts, turn: &Turn) -> Option<GateReason> {
    let awaits_a_node = |&&ahead: &&usize| {
        let mut nodes = facts.verdict(ahead).spares.iter().flat_map(|plan| &plan.awaited);
        nodes.any(|&node| facts.wanted_nodes[turn.index].contains(node))
    };
    let lacks_room = turn.is_queued && !turn.estimate.fit.has_room();
    let ahead = facts.ahead_of(turn.index).iter().take_while(|_| lacks_room).find(awaits_a_node)?;
    Some(GateReason::NodesReserved(facts.seen_by(*ahead, turn.index)))
}

fn conflict(facts: &Facts, turn: &Turn, ahead: usize) -> Option<GateReason> {
    let (ours, theirs, reservation) =
        (&facts.jobsets[turn.index], &facts.jobsets[ahead], &facts.verdict(ahead).reservation);
    let shares_quota =
        |quota: &Quota| quota.is_shared_by(&facts.outstanding_quota(turn.index), &reservation.quota);
    if turn.lacking_quota.is_some()
        && ours.namespace == theirs.namespace
        && facts.quota(ahead).is_some_and(shares_quota)
    {
        return Some(GateReason::QuotaReserved(theirs.seen_by(ours)));
    }
    // One pod of a high priority does not put a JobSet's other pods ahead.
    let outranks_some =
        theirs.parts.iter().any(|part| part.unbound().count > 0 && part.priority < ours.priority);
    if reservation.state == State::WaitingForQuota
        || outranks_some
        || !facts.wanted_nodes[ahead].overlaps(&facts.wanted_nodes[turn.index])
    {
        return None;
    }
    if !turn.estimate.fit.has_room() && !can_preempt_more(facts, ours, ahead) {
        return Some(GateReason::NodesReserved(theirs.seen_by(ours)));
    }
    let is_unanswered =
        reservation.state == State::Starting && !theirs.has_refused_pods() && !theirs.is_whole();
    let is_fit_unknown = ours.parts.iter().chain(&theirs.parts).any(|part| part.shape.has_unknown_rules);
    (is_unanswered && is_fit_unknown).then(|| GateReason::OneAtATime(theirs.seen_by(ours)))
}

/// Whether the JobSet can preempt pods whose end the JobSet ahead can only wait for.
fn can_preempt_more(facts: &Facts, jobset: &QueuedJobSet, ahead: usize) -> bool {
    fn limits(jobset: &QueuedJobSet) -> impl Iterator<Item = Option<i32>> {
        jobset.parts.iter().filter(|part| part.unbound().count > 0).map(|part| part.preempts_below)
    }
    let (ours, theirs) = (limits(jobset).max().flatten(), limits(&facts.jobsets[ahead]).min().flatten());
    *facts.state(ahead) == State::WaitingForNodes
        && ours > theirs
        && ours.is_some_and(|priority| facts.cluster.current.has_pods_below(priority))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use barrier_kube::capacity::Resources;

    use super::*;
    use crate::{
        decide::testing::*,
        model::{proposal::Reservation, reasons::NoReservation},
    };

    #[test]
    fn a_jobset_waits_only_for_a_reservation_that_it_competes_with() {
        let case = |state, second| given(&["a1"], [gated("t", 1), second]).after([in_state(0, state)]);
        let unknown = gated("s", 1).with(|it| Arc::make_mut(&mut it.parts[0].shape).has_unknown_rules = true);
        let quota = Reservation {
            state: State::WaitingForQuota,
            quota: Resources::from_iter([("cpu", 1000)]),
            ..Reservation::default()
        };
        let gate = |reason: fn(_) -> GateReason| Some(Proposal::Gate(reason(other("t"))));
        check(
            |given| given.turn(propose),
            [
                ("it fits", case(State::WaitingForNodes, gated("s", 1)), None),
                (
                    "it lacks room",
                    case(State::WaitingForNodes, gated("s", 2)),
                    gate(GateReason::NodesReserved),
                ),
                ("nothing is reserved", case(State::Stuck(NoReservation::TooLarge), gated("s", 2)), None),
                ("it is through already", case(State::WaitingForNodes, gated("s", 2).on(&[0])), None),
                ("its fit is unknown", case(State::Starting, unknown), gate(GateReason::OneAtATime)),
                (
                    "it lacks quota",
                    given(&["a1"], [gated("t", 1).short_of(1), gated("s", 1).short_of(1)])
                        .quota(1)
                        .after([(0, Proposal::Reserve(quota))]),
                    gate(GateReason::QuotaReserved),
                ),
            ],
        );
    }
}

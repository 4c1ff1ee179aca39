//! Room is kept for a JobSet only while it is on its way to a start, or waits for running work to end.

use barrier_kube::{admission::Creation, capacity::Resources};

use crate::{
    decide::{facts::Facts, turn::Turn},
    fit::{
        capacity::Usage,
        estimate::{Estimate, FitQuery},
    },
    model::{
        jobset::QueuedJobSet,
        proposal::{Proposal, Reservation, State},
        reasons::{GateReason, NoReservation},
        timeouts::{PROGRESS_WITHIN, WATCH_SKEW},
    },
};

/// `gates` are the reasons for which the JobSet stays gated in this pass.
pub fn propose(facts: &Facts, turn: &Turn, gates: &[GateReason]) -> Option<Proposal> {
    if facts.has_standing_error(turn.index) {
        let state = State::Stuck(NoReservation::StandingError);
        return Some(Proposal::Reserve(Reservation { state, ..Reservation::default() }));
    }
    if !turn.is_queued {
        return None;
    }
    let (index, estimate) = (turn.index, &turn.estimate);
    let waits_its_turn = !facts.jobsets[index].is_past_the_gate()
        && gates
            .iter()
            .any(|reason| matches!(reason, GateReason::QuotaReserved(_) | GateReason::OneAtATime(_)));
    let state = if turn.is_second_in_line || waits_its_turn { State::Behind } else { state(facts, turn) };
    let mut room = match state {
        State::Starting | State::WaitingForNodes => estimate.usage.clone(),
        _ => facts.room_of_unanswered_pods(index),
    };
    match (&state, &turn.when_drained) {
        (State::Starting, _) if !gates.is_empty() => room.add(&facts.whole_domains(estimate), 1),
        (State::WaitingForNodes, Some(drained)) => room.add(&awaited_room(facts, turn, drained), 1),
        _ => {}
    }
    let quota = if state.has_reservation() { facts.outstanding_quota(index) } else { Resources::default() };
    Some(Proposal::Reserve(Reservation { state, room, quota }))
}

fn state(facts: &Facts, turn: &Turn) -> State {
    let jobset = &facts.jobsets[turn.index];
    if let Some(obstacle) = obstacle(facts, turn) {
        return State::Stuck(obstacle);
    }
    if (jobset.lacks_quota() || !jobset.entry.admitted)
        && jobset.creation != Creation::Refused
        && facts.lacking_quota(turn.index, &Resources::default()).is_some()
    {
        return State::WaitingForQuota;
    }
    let are_pods_refused = jobset.uncreated > 0 && jobset.creation != Creation::UnderWay;
    // A restart first waits for its old pods to go.
    let is_restarting = jobset.has_run() && (!jobset.leaving.0.is_empty() || !are_pods_refused);
    let patience = match () {
        () if is_restarting => facts.cluster.timeouts.restart.max(PROGRESS_WITHIN),
        () if are_pods_refused => 2 * WATCH_SKEW,
        () => PROGRESS_WITHIN,
    };
    let awaits_ungating =
        jobset.entry.admitted && turn.estimate.claims.is_ok() && jobset.count(|part| part.gated) > 0;
    let is_under_way = jobset.uncreated > 0 || jobset.count(|part| part.unanswered) > 0 || awaits_ungating;
    match turn.when_drained {
        _ if is_under_way && jobset.stalled >= patience => State::Stuck(NoReservation::NoProgress),
        Some(_) => State::WaitingForNodes,
        None => State::Starting,
    }
}

fn obstacle(facts: &Facts, turn: &Turn) -> Option<NoReservation> {
    let (index, jobset) = (turn.index, &facts.jobsets[turn.index]);
    let has_later_stage = jobset.parts.iter().any(|part| part.is_awaited);
    let never_fits =
        |drained: &Estimate| !drained.fit.has_room() || (has_later_stage && facts.is_too_large(index));
    let fits_beside_own_pods =
        || facts.query(index).estimate(&facts.cluster.when_drained, &Usage::default()).fit.has_room();
    Some(match () {
        () if turn.when_drained.as_ref().is_some_and(never_fits) || facts.exceeds_quota(index) => {
            NoReservation::TooLarge
        }
        () if facts.is_permanent(index) && !fits_beside_own_pods() => NoReservation::InItsOwnWay,
        () if has_failed_yield_in_the_way(facts, turn) => NoReservation::YieldFailed,
        () if turn.when_drained.is_some() && is_shut_out(facts, index) => NoReservation::ShutOut,
        () if turn.when_drained.is_some()
            && facts.has_stalled(index)
            && !facts.awaits_new_nodes(index)
            && facts.is_behind_jobless_pods(index) =>
        {
            NoReservation::BehindJoblessPods
        }
        () if jobset.missing_volume.is_some() => NoReservation::MissingVolume,
        () if facts.verdict(index).memory.is_refused_despite_room() => NoReservation::RefusedDespiteRoom,
        () => return None,
    })
}

/// Whether a JobSet that does not run holds what this one lacks, after a yield to this one has not helped.
fn has_failed_yield_in_the_way(facts: &Facts, turn: &Turn) -> bool {
    let (index, jobset) = (turn.index, &facts.jobsets[turn.index]);
    let has_stalled = |index: usize| facts.has_stalled(index) && facts.jobsets[index].may_yield();
    let is_in_the_way = |(other, theirs): (usize, &QueuedJobSet)| {
        let holds_nodes = turn.when_drained.is_some()
            && theirs.has_refused_pods()
            && theirs.held_nodes().any(|node| facts.wanted_nodes[index].contains(node));
        let holds_quota = jobset.lacks_quota() && theirs.namespace == jobset.namespace && theirs.has_pods();
        other != index && has_stalled(other) && (holds_nodes || holds_quota)
    };
    facts.verdict(index).memory.failed_yields.is_some()
        && has_stalled(index)
        && facts.jobsets.iter().enumerate().any(is_in_the_way)
}

/// A stuck JobSet does not yield to one that it would preempt again. Whether such JobSets leave no room for this one.
fn is_shut_out(facts: &Facts, index: usize) -> bool {
    let (jobset, mut holders) = (&facts.jobsets[index], Vec::new());
    for &other in facts.ahead_of(index) {
        let theirs = &facts.jobsets[other];
        // A long queue has few kinds of JobSet, and an estimate looks at every node.
        if *facts.state(other) == State::Stuck(NoReservation::ShutOut)
            && (&theirs.parts, &theirs.needs) == (&jobset.parts, &jobset.needs)
        {
            return true;
        }
        if facts.state(other).is_stuck()
            && facts.has_stalled(other)
            && theirs.may_yield()
            && theirs.would_preempt(jobset)
        {
            holders.push(theirs);
        }
    }
    let mut credit = Usage::default();
    holders.iter().for_each(|holder| credit.add(&holder.bound_usage(|_| true), -1));
    if credit.0.is_empty() {
        return false;
    }
    credit.add(&jobset.bound_usage(|_| facts.is_permanent(index)), 1);
    let query = FitQuery { is_from_scratch: true, ..facts.query(index) };
    !query.estimate(&facts.cluster.when_drained, &credit).fit.has_room()
}

/// The room that running work will free for the JobSet. Smaller JobSets are kept off it, or they could starve this one.
fn awaited_room(facts: &Facts, Turn { index, estimate, .. }: &Turn, drained: &Estimate) -> Usage {
    if estimate.claims.is_err() {
        return facts.whole_domains(drained);
    }
    let mut own = Usage::default();
    own.add(&facts.jobsets[*index].bound_usage(|_| !facts.is_permanent(*index)), -1);
    own.add(&estimate.usage, -1);
    let view = facts.cluster.when_drained.for_jobset(*index, own);
    view.pack(&estimate.lacking, &Vec::from_iter(0..view.capacity.nodes.len())).usage
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{decide::testing::*, model::memory::Refusal};

    #[test]
    fn room_is_kept_only_for_a_jobset_that_can_start_now_or_once_running_work_ends() {
        let (pair, alone) =
            (|first, second| given(&["a1", "a2"], [first, second]), |jobset| given(&["a1", "a2"], [jobset]));
        let (runs, stuck) = (|| gated("t", 1).on(&[0]).running(), |why| (State::Stuck(why), 0));
        let unanswered =
            gated("s", 1).on(&[]).with(|it| (it.parts[0].refused, it.parts[0].unanswered) = (0, 1));
        let misjudged = gated("s", 1).on(&[]).with(|it| it.memory.refusal = Some(Refusal::Unexplained(0)));
        let half = |name, node| gated(name, 2).on(&[node]).stalled_for(YIELD_AFTER);
        let failed = |jobset: QueuedJobSet| {
            jobset.stalled_for(YIELD_AFTER).with(|it| it.memory.failed_yields = Some((1, NOW)))
        };
        let behind_stuck = |priority| {
            pair(half("t", 0).of_priority(priority), gated("s", 2))
                .after([in_state(0, State::Stuck(NoReservation::TooLarge))])
        };
        let state_and_nodes = |facts: &Facts, turn: &Turn| match propose(facts, turn, &[]) {
            Some(Proposal::Reserve(Reservation { state, room, .. })) => (state, room.0.len()),
            other => panic!("{other:?}"),
        };
        check(
            |given| given.turn(state_and_nodes),
            [
                ("it fits", alone(gated("s", 1)), (State::Starting, 1)),
                ("work runs", pair(runs(), gated("s", 2)), (State::WaitingForNodes, 2)),
                (
                    "another waits first",
                    pair(gated("t", 2).on(&[0]), gated("s", 2)).after([in_state(0, State::WaitingForNodes)]),
                    (State::Behind, 0),
                ),
                (
                    "quota is in use",
                    pair(runs(), gated("s", 1).short_of(1)).quota(1),
                    (State::WaitingForQuota, 0),
                ),
                ("a stuck higher priority leaves no room", behind_stuck(1), stuck(NoReservation::ShutOut)),
                ("a stuck equal will yield", behind_stuck(0), (State::WaitingForNodes, 2)),
                (
                    "a yield of quota has failed",
                    pair(half("t", 0), failed(gated("s", 1).short_of(1))).quota(2),
                    stuck(NoReservation::YieldFailed),
                ),
                ("a notebook runs", alone(gated("s", 2)).notebook(0), (State::WaitingForNodes, 2)),
                (
                    "it has for long",
                    alone(gated("s", 2).stalled_for(YIELD_AFTER)).notebook(0),
                    stuck(NoReservation::BehindJoblessPods),
                ),
                (
                    "an error has stood",
                    alone(gated("s", 1).on(&[0]).with(|it| it.error_since = Some(ago(YIELD_AFTER)))),
                    stuck(NoReservation::StandingError),
                ),
                ("too large", alone(gated("s", 3)), stuck(NoReservation::TooLarge)),
                ("over its quota", alone(gated("s", 2).short_of(1)).quota(1), stuck(NoReservation::TooLarge)),
                (
                    "no volume",
                    alone(gated("s", 1).with(|it| it.missing_volume = Some("v".into()))),
                    stuck(NoReservation::MissingVolume),
                ),
                ("refused despite room", alone(misjudged), stuck(NoReservation::RefusedDespiteRoom)),
                ("no answer", alone(unanswered.stalled_for(15)), stuck(NoReservation::NoProgress)),
                (
                    "a yield has failed",
                    pair(half("t", 0), half("s", 1).with(|it| it.memory.failed_yields = Some((1, NOW)))),
                    stuck(NoReservation::YieldFailed),
                ),
            ],
        );
    }
}

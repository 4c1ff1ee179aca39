//! A JobSet that has yielded stays gated until the other JobSet has had its chance, or until its back-off is over.

use std::time::Duration;

use barrier_kube::admission::{AfterYield, Entry, Policy};

use crate::{
    decide::facts::Facts,
    model::{
        jobset::Activity,
        proposal::{Proposal, Reservation, State},
        reasons::{GateReason, Other},
        timeouts::SCHEDULER_RETRY,
    },
};

/// The bound on a wait is at least this, however short the timeouts are.
const SHORTEST_BOUND: Duration = Duration::from_secs(60);

pub fn propose(facts: &Facts, index: usize) -> Vec<Proposal> {
    let (jobset, entry) = (&facts.jobsets[index], &facts.jobsets[index].entry);
    // A yield is stored first and carried out second, so a crash or a failed write can come between.
    let is_unfinished =
        entry.is_yielding() && jobset.has_ungated_pods && jobset.activity == Activity::NotStarted;
    let pause = facts.cluster.timeouts.after_yields(entry.yields);
    let wait = match &entry.after_yield {
        _ if (jobset.policy == Policy::Off && !is_unfinished)
            || (jobset.has_started() && jobset.has_ungated_pods) =>
        {
            None
        }
        Some(AfterYield::WaitFor(_)) => {
            facts.recipient(entry).map(|other| &facts.jobsets[other]).map(|other| {
                if other.priority > jobset.priority {
                    GateReason::DisplacedBy(other.seen_by(jobset))
                } else {
                    GateReason::YieldedTo(other.seen_by(jobset))
                }
            })
        }
        Some(AfterYield::BackOff) => facts.is_backing_off(entry).then_some(GateReason::BackOff(pause)),
        None => None,
    };
    let mut proposals = Vec::from_iter(is_unfinished.then_some(Proposal::FinishYield));
    proposals.extend((wait.is_none() && entry.after_yield.is_some()).then_some(Proposal::EndWait(None)));
    if let Some(reason) = wait.or(is_unfinished.then_some(GateReason::Yielding)) {
        let reservation = Reservation {
            state: State::Behind,
            room: facts.reserved(index).clone(),
            ..Reservation::default()
        };
        proposals.extend([Proposal::Gate(reason), Proposal::Reserve(reservation)]);
    }
    proposals
}

/// Ends the waits for JobSets that have their nodes or have had their chance, and notes the yields that did not help.
pub fn end_waits(facts: &Facts) -> Vec<(usize, Proposal)> {
    let (now, mut proposals) = (facts.cluster.now, Vec::new());
    for &index in &facts.order {
        let (jobset, entry) = (&facts.jobsets[index], &facts.verdict(index).entry);
        let Some(other) = facts.recipient(entry) else { continue };
        let (theirs, state) = (&facts.jobsets[other], facts.state(other));
        let is_overdue = is_overdue(facts, entry);
        let has_left = !jobset.holds_nodes() && jobset.leaving.0.is_empty();
        // A Job controller that was refused a pod backs off, but is nudged for as long as other Jobs are parked.
        let chance = if theirs.lacks_quota() { 2 * SCHEDULER_RETRY } else { SCHEDULER_RETRY };
        let is_over = match state {
            // A JobSet that is too large would only take the nodes for as long as the other backs off.
            State::Behind
                if theirs.entry.after_yield == Some(AfterYield::BackOff) && facts.is_too_large(index) =>
            {
                is_overdue
            }
            State::Idle | State::Behind => true,
            State::Stuck(_) => is_overdue || (has_left && jobset.stalled.min(theirs.stalled) >= chance),
            _ => theirs.is_whole() || (is_overdue && facts.is_ahead(index, other)),
        };
        if !is_over {
            continue;
        }
        if state.is_stuck() && (facts.waits_for_quota(other) || !theirs.is_whole()) {
            let count = theirs.memory.failed_yields.map_or(1, |(earlier, _)| earlier.saturating_add(1));
            let noted = facts.remember(other, |memory| memory.failed_yields = Some((count, now)));
            proposals.extend(noted.into_iter().map(|proposal| (other, proposal)));
        }
        let next =
            (!is_overdue && jobset.memory.yielded_out_of_order).then(|| next_kept_waiting(facts, index));
        proposals.push((index, Proposal::EndWait(next.flatten())));
    }
    proposals
}

/// The wait has a bound. It lasts longer while further JobSets yield to the same one: stuck JobSets would otherwise
/// come back as fast as they yield, and take the nodes in turns for ever.
fn is_overdue(facts: &Facts, entry: &Entry) -> bool {
    let (now, stall) = (facts.cluster.now, facts.cluster.timeouts.stall);
    let has_just_followed = |theirs: &Entry| {
        theirs.after_yield == entry.after_yield
            && theirs.yielded > entry.yielded
            && theirs.yielded.is_some_and(|time| now < time + stall + SCHEDULER_RETRY)
    };
    now.since(entry.yielded.unwrap_or(now)) >= stall.max(SHORTEST_BOUND)
        && !facts.jobsets.iter().any(|other| has_just_followed(&other.entry))
}

/// A JobSet that cannot start lets every JobSet go first that was waiting when it yielded. If only one went for each
/// yield, the line behind it would grow for ever.
fn next_kept_waiting(facts: &Facts, index: usize) -> Option<Other> {
    let (jobset, nodes) = (&facts.jobsets[index], facts.nodes_for(facts.query(index).pods(|_| true)));
    let next = facts.order.iter().find(|&&other| {
        let theirs = &facts.jobsets[other];
        jobset.entry.yielded.is_some_and(|yielded| theirs.created <= yielded)
            && !jobset.would_preempt(theirs)
            && matches!(facts.state(other), State::Starting | State::WaitingForNodes)
            && !theirs.is_whole()
            && facts.wanted_nodes[other].overlaps(&nodes)
    });
    next.map(|&next| facts.seen_by(next, index))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        decide::testing::*,
        model::{jobset::QueuedJobSet, reasons::NoReservation},
    };

    #[test]
    fn a_jobset_that_has_yielded_stays_gated_for_its_wait() {
        let pair = |first, second| given(&[], [first, second]);
        let yielded = |to, seconds_ago| gated("s", 1).yielded(to, seconds_ago);
        let half = Duration::from_secs(YIELD_AFTER / 2);
        check(
            |given| given.facts(|facts| propose(facts, 0).iter().find_map(Proposal::gate).cloned()),
            [
                (
                    "to an equal",
                    pair(yielded(Some("t"), 0), gated("t", 1)),
                    Some(GateReason::YieldedTo(other("t"))),
                ),
                (
                    "to a higher priority",
                    pair(yielded(Some("t"), 0), gated("t", 1).of_priority(1)),
                    Some(GateReason::DisplacedBy(other("t"))),
                ),
                ("to a JobSet that is gone", pair(yielded(Some("gone"), 0), gated("t", 1)), None),
                ("within the back-off", given(&[], [yielded(None, 29)]), Some(GateReason::BackOff(half))),
                ("after the back-off", given(&[], [yielded(None, 30)]), None),
                (
                    "its pods are still there",
                    given(&[], [yielded(None, 30).with(|it| it.has_ungated_pods = true)]),
                    Some(GateReason::Yielding),
                ),
                (
                    "its policy has become off",
                    given(&[], [yielded(None, 0).with(|it| it.policy = Policy::Off)]),
                    None,
                ),
            ],
        );
    }

    #[test]
    fn a_wait_ends_once_the_other_jobset_has_its_nodes_or_has_had_its_chance() {
        let case = |recipient: QueuedJobSet, state, seconds| {
            let yielder = gated("s", 1).yielded(Some("t"), seconds).stalled_for(seconds);
            given(&["a1"], [recipient.stalled_for(seconds), yielder]).after([in_state(0, state)])
        };
        let behind = |seconds| {
            let yielded =
                |name, seconds, priority| gated(name, 1).yielded(Some("t"), seconds).of_priority(priority);
            given(&["a1"], [gated("t", 1), yielded("s", 60, 1), yielded("u", seconds, 0)])
                .after([in_state(0, State::WaitingForNodes)])
        };
        let backing_off = |pods| {
            given(&["a1"], [gated("t", 1).yielded(None, 0), gated("s", pods).yielded(Some("t"), 9)])
                .after([in_state(0, State::Behind)])
        };
        let stuck = || State::Stuck(NoReservation::RefusedDespiteRoom);
        let ends_and_fails = |facts: &mut Facts| {
            end_waits(facts).into_iter().for_each(|(index, proposal)| facts.settle(index, vec![proposal]));
            (facts.verdict(1).entry.after_yield.is_none(), facts.verdict(0).memory.failed_yields)
        };
        check(
            |given| given.facts(ends_and_fails),
            [
                ("it is being scheduled", case(gated("t", 1), State::Starting, 0), (false, None)),
                ("it has its node", case(gated("t", 1).on(&[0]), State::Idle, 0), (true, None)),
                ("it backs off", backing_off(1), (true, None)),
                ("it backs off, and the yielder is too large", backing_off(2), (false, None)),
                ("it waits too long", behind(60), (true, None)),
                ("another has yielded to it since", behind(59), (false, None)),
                ("the scheduler may yet retry", case(gated("t", 1).on(&[]), stuck(), 11), (false, None)),
                (
                    "the yield has not helped",
                    case(gated("t", 1).on(&[]), stuck(), 12),
                    (true, Some((1, NOW))),
                ),
            ],
        );
    }
}

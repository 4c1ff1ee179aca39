//! JobSets that block each other yield to the first of them. Deadlock is found from what the scheduler and the API server
//! refuse. The estimate is used only to rule out a yield that cannot help.

use std::collections::BTreeSet;

use barrier_core::time::doubled;
use barrier_kube::{admission::Policy, capacity::Resources};

use crate::{
    decide::facts::Facts,
    fit::{
        capacity::{Capacity, Usage},
        estimate::FitQuery,
        node_set::NodeSet,
    },
    model::{
        jobset::Activity,
        proposal::{Proposal, State},
        reasons::{Holding, YieldCause},
        timeouts::SETTLED_AFTER,
    },
};

/// A JobSet that cannot start.
struct Waiter {
    index: usize,
    /// The nodes that it is short of. `None` if it is short of quota.
    nodes: Option<NodeSet>,
}

pub fn propose(facts: &Facts) -> Vec<(usize, Proposal)> {
    let (mut proposals, mut involved) = (Vec::new(), BTreeSet::new());
    for &index in &facts.order {
        let mut waiters = Waiter::of(facts, index).into_iter().filter(|_| !involved.contains(&index));
        let Some((rivals, waiter)) =
            waiters.find_map(|waiter| Some((waiter.rivals(facts, &involved)?, waiter)))
        else {
            continue;
        };
        for &rival in &rivals {
            let noted = facts.remember(rival, |memory| {
                memory.yielded_out_of_order = facts.is_ahead(rival, index);
                // A JobSet that no yield has helped must not take back at once what it now gives up.
                memory.failed_yields = memory.failed_yields.map(|(count, _)| (count, facts.cluster.now));
            });
            proposals.extend(
                noted.into_iter().chain([Proposal::Yield(waiter.cause(facts, rival))]).map(|it| (rival, it)),
            );
        }
        involved.extend(rivals.into_iter().chain([index]));
    }
    proposals
}

fn must_yield(facts: &Facts, rival: usize, waiter: usize) -> bool {
    let (theirs, ours, state) = (&facts.jobsets[rival], &facts.jobsets[waiter], facts.state(rival));
    let is_for_quota = facts.waits_for_quota(waiter);
    let waiter_holds_some = ours.holds_nodes() || (is_for_quota && ours.has_pods());
    let may_yield = match theirs.activity {
        Activity::NotStarted => true,
        // A waiter that has just made progress may yet get the room of pods that are leaving.
        Activity::PartlyStarted => facts.has_stalled(rival) && waiter_holds_some && facts.has_stalled(waiter),
        Activity::Started | Activity::Unknown => false,
    };
    // A Job that has results stays, and so would take its quota again at once.
    let keeps_its_quota = is_for_quota && theirs.has_results;
    if !may_yield || keeps_its_quota || theirs.policy == Policy::Off || facts.verdict(rival).yields_now() {
        return false;
    }
    if facts.has_displaced(rival, waiter) && !is_for_quota {
        return true;
    }
    let cannot_start = !matches!(state, State::Idle | State::Starting) && theirs.stalled >= SETTLED_AFTER;
    // Once a yield has not ended the scheduler's refusals, only a rival that is stuck itself yields to the waiter again,
    // and only after its own back-off. Several such JobSets would otherwise pass the room round.
    let memory = &facts.verdict(waiter).memory;
    let is_suspect = memory.was_misjudged && memory.failed_yields.is_some();
    if is_suspect && facts.is_backing_off(&theirs.entry) {
        return false;
    }
    let has_precedence = facts.is_ahead(waiter, rival)
        && !is_suspect
        && (waiter_holds_some || facts.state(waiter).has_reservation());
    // The rival may be waiting for the waiter's own pods to end, which they never do while the waiter is short of quota.
    let waits_in_vain =
        facts.is_hopeless(rival) || (is_for_quota && facts.is_permanent(waiter) && facts.has_stalled(rival));
    let is_hopeless = waits_in_vain && (is_for_quota || !theirs.would_preempt(ours));
    cannot_start && (has_precedence || is_hopeless)
}

impl Waiter {
    /// What the JobSet may be short of, the narrowest first. Empty unless its pods are refused, or it is gated as the
    /// first that waits for nodes.
    fn of(facts: &Facts, index: usize) -> Vec<Self> {
        let (jobset, verdict) = (&facts.jobsets[index], facts.verdict(index));
        let waits = !matches!(facts.state(index), State::Idle | State::Starting | State::Behind);
        let has_settled = jobset.stalled >= SETTLED_AFTER || (jobset.has_run() && jobset.has_refused_pods());
        if !waits
            || facts.has_standing_error(index)
            || !has_settled
            || verdict.victims.is_some()
            || verdict.yields_now()
        {
            return Vec::new();
        }
        if facts.waits_for_quota(index) {
            return vec![Self { index, nodes: None }];
        }
        let is_gated_for_room =
            verdict.place.is_some() && jobset.uncreated == 0 && jobset.count(|part| part.gated) > 0;
        if jobset.is_whole() || !(jobset.has_refused_pods() || is_gated_for_room) {
            return Vec::new();
        }
        let nodes = (!verdict.lacks_domain()).then(|| facts.wanted_nodes[index].clone());
        // A gated JobSet can still get other domains, which a pod on any of their nodes closes to it.
        let domains = (verdict.is_gated() && !jobset.needs.is_empty()).then(|| {
            let mut nodes = facts.wanted_nodes[index].clone();
            nodes.widen_to_domains(&jobset.needs, facts.cluster.current.nodes);
            nodes
        });
        nodes.into_iter().chain(domains).map(|nodes| Self { index, nodes: Some(nodes) }).collect()
    }

    /// Those that are to yield to it. `None` if no yield would help.
    fn rivals(&self, facts: &Facts, involved: &BTreeSet<usize>) -> Option<Vec<usize>> {
        let mut rivals = facts.order.clone();
        rivals.retain(|&rival| {
            !involved.contains(&rival)
                && self.is_blocked_by(facts, rival)
                && must_yield(facts, rival, self.index)
        });
        // A driver that runs is stopped only if the other rivals' nodes are not enough.
        let unstarted = rivals.iter().copied().filter(|&rival| facts.jobsets[rival].may_yield()).collect();
        let rivals = [unstarted, rivals].into_iter().find(|rivals| self.would_gain(facts, rivals))?;
        Some(self.spare_unneeded(facts, rivals))
    }

    /// Whether the rival has a pod or a claim that takes what the waiter is short of.
    fn needs_room_of(&self, facts: &Facts, rival: usize) -> bool {
        let theirs = &facts.jobsets[rival];
        match &self.nodes {
            Some(nodes) => theirs
                .held_nodes()
                .chain(facts.nodes_of(&theirs.entry.claims))
                .any(|node| nodes.contains(node)),
            None => theirs.namespace == facts.jobsets[self.index].namespace && theirs.has_pods(),
        }
    }

    /// Also if the rival holds nothing yet, but its pending pods would take what comes free.
    fn is_blocked_by(&self, facts: &Facts, rival: usize) -> bool {
        let theirs = &facts.jobsets[rival];
        let competes = match &self.nodes {
            Some(nodes) => theirs.has_refused_pods() && facts.wanted_nodes[rival].overlaps(nodes),
            None => theirs.lacks_quota() && theirs.namespace == facts.jobsets[self.index].namespace,
        };
        rival != self.index && (competes || self.needs_room_of(facts, rival))
    }

    fn would_gain(&self, facts: &Facts, rivals: &[usize]) -> bool {
        let backs_off = facts.verdict(self.index).memory.failed_yields.is_some_and(|(count, last)| {
            facts.cluster.now < last + doubled(facts.cluster.timeouts.back_off, count, 4)
        });
        // The scheduler does not know that a domain's taint would go with its owner.
        let is_beyond_help = facts.jobsets[self.index].parts.iter().any(|part| part.is_refused_outright)
            && rivals.iter().all(|&rival| facts.jobsets[rival].entry.claims.is_empty());
        if backs_off
            || is_beyond_help
            || !rivals.iter().any(|&rival| self.needs_room_of(facts, rival))
            || facts.is_too_large(self.index)
        {
            return false;
        }
        if self.nodes.is_none() {
            return self.has_quota_without(facts, rivals);
        }
        let query = FitQuery { counts_awaited: false, ..facts.query(self.index) };
        !query.estimate(&self.capacity_without(facts, rivals), &Usage::default()).fit.is_ruled_out()
    }

    fn has_quota_without(&self, facts: &Facts, rivals: &[usize]) -> bool {
        let mut freed = Resources::default();
        for &rival in rivals {
            freed.add(&facts.jobsets[rival].charge(|part| if part.ungated { 0 } else { part.created }), 1);
        }
        facts.lacking_quota(self.index, &freed).is_none()
    }

    /// A rival that has all its pods takes no more quota, so it yields only if the waiter needs what it has.
    fn spare_unneeded(&self, facts: &Facts, mut rivals: Vec<usize>) -> Vec<usize> {
        for spared in rivals
            .clone()
            .into_iter()
            .filter(|&rival| self.nodes.is_none() && facts.jobsets[rival].uncreated == 0)
        {
            let others: Vec<_> = rivals.iter().copied().filter(|&rival| rival != spared).collect();
            if others.iter().any(|&rival| self.needs_room_of(facts, rival))
                && self.has_quota_without(facts, &others)
            {
                rivals = others;
            }
        }
        rivals
    }

    /// Without the rivals, and without the reservations of the waiter and of all behind it.
    fn capacity_without<'a>(&self, facts: &Facts<'a>, rivals: &[usize]) -> Capacity<'a> {
        let mut capacity = facts.cluster.current.clone();
        for &rival in rivals {
            facts.count_yield(rival, &mut capacity);
        }
        for &other in
            facts.order.iter().filter(|&other| !facts.is_ahead(*other, self.index) || rivals.contains(other))
        {
            capacity.cancel_reservation(facts.reserved(other));
            if facts.jobsets[other].count(|part| part.bound.len() as u32) == 0
                && facts.verdict(other).entry.claims.is_empty()
            {
                capacity.evict(other, &Usage::default(), 0);
            }
        }
        capacity
    }

    fn cause(&self, facts: &Facts, rival: usize) -> YieldCause {
        let (theirs, waiter) = (&facts.jobsets[rival], facts.seen_by(self.index, rival));
        let held = match self.nodes {
            Some(_) => Holding::Nodes(
                BTreeSet::from_iter(theirs.held_nodes().chain(facts.nodes_of(&theirs.entry.claims))).len(),
            ),
            None => Holding::Quota(theirs.count(|part| part.created)),
        };
        match () {
            () if facts.has_displaced(rival, self.index) => YieldCause::ToRestartingGang(waiter, held),
            () if facts.is_ahead(self.index, rival) => YieldCause::ToOneAhead(waiter, held),
            () => YieldCause::Stalled(waiter, held),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        decide::testing::*,
        model::{jobset::QueuedJobSet, reasons::NoReservation},
    };

    #[test]
    fn a_jobset_yields_only_where_that_lets_another_start() {
        let half = |name, node, seconds| gated(name, 2).on(&[node]).stalled_for(seconds);
        let case = |first, second| {
            given(&["a1", "a2"], [first, second])
                .after([in_state(0, State::WaitingForNodes), in_state(1, State::Behind)])
        };
        let failed =
            |seconds_ago| half("t", 0, 3).with(|it| it.memory.failed_yields = Some((1, ago(seconds_ago))));
        let too_large = |seconds| {
            let jobsets = [gated("t", 3).on(&[0]).stalled_for(seconds), half("s", 1, 3)];
            given(&["a1", "a2"], jobsets).after([
                in_state(0, State::Stuck(NoReservation::TooLarge)),
                in_state(1, State::WaitingForNodes),
            ])
        };
        let short = |name| QueuedJobSet::stalled_for(gated(name, 2).short_of(1), 3);
        let two_rivals =
            given(&["a1", "a2"], [short("t"), gated("s", 1).stalled_for(3), gated("u", 1).stalled_for(3)])
                .quota(3)
                .after([
                    in_state(0, State::WaitingForQuota),
                    in_state(1, State::Behind),
                    in_state(2, State::Behind),
                ]);
        let misjudged = failed(2 * YIELD_AFTER).with(|it| it.memory.was_misjudged = true);
        let in_turns = |seconds_ago| {
            let stuck = || State::Stuck(NoReservation::RefusedDespiteRoom);
            let rival = half("s", 1, YIELD_AFTER)
                .with(|it| (it.entry.yields, it.entry.yielded) = (3, Some(ago(seconds_ago))));
            given(&["a1", "a2"], [misjudged.clone(), rival])
                .after([in_state(0, stuck()), in_state(1, stuck())])
        };
        let to_first = |held| vec![(1, YieldCause::ToOneAhead(other("t"), held))];
        let yields = |facts: &mut Facts| {
            let cause = |(index, proposal)| {
                if let Proposal::Yield(cause) = proposal { Some((index, cause)) } else { None }
            };
            Vec::from_iter(propose(facts).into_iter().filter_map(cause))
        };
        check(
            |given| given.facts(yields),
            [
                ("each has half", case(half("t", 0, 3), half("s", 1, 3)), to_first(Holding::Nodes(1))),
                ("pods are still moving", case(half("t", 0, 3), half("s", 1, 2)), vec![]),
                (
                    "the scheduler has refused it after a yield",
                    case(misjudged.clone(), half("s", 1, 3)),
                    vec![],
                ),
                ("and its stuck rival has just yielded", in_turns(2 * YIELD_AFTER - 1), vec![]),
                ("the rival's back-off is over", in_turns(2 * YIELD_AFTER), to_first(Holding::Nodes(1))),
                ("the rival runs", case(half("t", 0, 3), half("s", 1, 3).running()), vec![]),
                ("a yield has just failed", case(failed(2 * YIELD_AFTER - 1), half("s", 1, 3)), vec![]),
                (
                    "that back-off is over",
                    case(failed(2 * YIELD_AFTER), half("s", 1, 3)),
                    to_first(Holding::Nodes(1)),
                ),
                (
                    "each has half the quota",
                    case(short("t"), short("s")).quota(2),
                    to_first(Holding::Quota(1)),
                ),
                (
                    "one rival's quota is enough",
                    two_rivals,
                    vec![(2, YieldCause::ToOneAhead(other("t"), Holding::Quota(1)))],
                ),
                ("the first is too large", too_large(YIELD_AFTER - 1), vec![]),
                (
                    "and has stalled",
                    too_large(YIELD_AFTER),
                    vec![(0, YieldCause::Stalled(other("s"), Holding::Nodes(1)))],
                ),
            ],
        );
    }

    #[test]
    fn a_jobset_that_no_yield_has_helped_backs_off_anew_when_it_yields_itself() {
        let half = |name, node| gated(name, 2).on(&[node]).stalled_for(3);
        let rival = half("s", 1).with(|it| it.memory.failed_yields = Some((2, ago(999))));
        let states = [in_state(0, State::WaitingForNodes), in_state(1, State::Behind)];
        given(&["a1", "a2"], [half("t", 0), rival]).after(states).facts(|facts| {
            propose(facts).into_iter().for_each(|(index, proposal)| facts.settle(index, vec![proposal]));
            assert_eq!(facts.verdict(1).memory.failed_yields, Some((2, NOW)));
        });
    }
}

//! The fit is an estimate, so a JobSet that is stuck holding what another needs gives it back.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Activity, Entry, Policy, Request, Verdict,
    estimate::Start,
    node_set::NodeSet,
    queue::{Pass, Waiter},
};
use crate::{
    capacity::{Capacity, Usage},
    time::Brief,
};

/// Parking needs a finalizer, so it is kept short.
const LONGEST_PARKING: Duration = Duration::from_secs(60);

impl Request {
    pub(super) fn may_yield(&self) -> bool {
        self.activity == Activity::NotStarted && self.policy != Policy::Off
    }

    fn lacks_quota(&self) -> bool {
        self.over_quota && self.uncreated > 0
    }

    fn holds_nodes(&self) -> bool {
        self.parts.iter().any(|part| !part.ungated && !part.bound.is_empty())
    }
}

impl Pass<'_> {
    /// Gated pods use quota too, so JobSets can each get a part of it. It goes to the first in line
    /// that the cluster has room for.
    pub fn settle_quota(&mut self) {
        let mut namespaces: BTreeMap<_, Vec<_>> = BTreeMap::new();
        self.order.iter().for_each(|&index| {
            namespaces.entry(self.requests[index].namespace.as_str()).or_default().push(index)
        });
        for mut members in namespaces.into_values() {
            if members.iter().any(|&index| self.requests[index].lacks_quota()) {
                members.sort_by_cached_key(|&index| self.estimate_from_scratch(index).lack.is_some());
                self.settle_quota_among(&members);
            }
            let is_wanted = |by_other_than| {
                members.iter().any(|&other| {
                    other != by_other_than
                        && self.requests[other].lacks_quota()
                        && !self.verdicts[other].parked
                })
            };
            let is_recent = |entry: &Entry| {
                entry.parked.is_some_and(|time| self.cluster.now.since(time) < LONGEST_PARKING)
            };
            let parked: Vec<_> = members
                .iter()
                .copied()
                .filter(|&index| is_recent(&self.verdicts[index].entry) && is_wanted(index))
                .collect();
            for index in members {
                let verdict = &mut self.verdicts[index];
                verdict.parked |= parked.contains(&index);
                verdict.entry.parked.take_if(|_| !verdict.parked);
            }
        }
    }

    fn settle_quota_among(&mut self, members: &[usize]) {
        let requests = self.requests;
        let is_stalled = |index: usize| requests[index].stalled >= self.cluster.yield_after;
        let starved: Vec<_> = members
            .iter()
            .copied()
            .filter(|&index| requests[index].lacks_quota() && !self.is_backing_off(&requests[index]))
            .collect();
        let Some(&winner) = starved.first().filter(|&&first| is_stalled(first)) else { return };
        // It seems to fit, and yet stays unbound.
        let is_stuck = |index: usize| {
            requests[index].entry.admitted && self.waiters.iter().all(|waiter| waiter.index != index)
        };
        let is_behind =
            |index| members.iter().skip_while(|&&member| member != winner).any(|&member| member == index);
        let holds_idle_quota = |index: usize| {
            let request = &requests[index];
            request.may_yield()
                && is_stalled(index)
                && (request.pending > 0 || (request.lacks_quota() && request.holds_nodes()))
        };
        let mut losers: Vec<_> = members
            .iter()
            .copied()
            .filter(|&index| {
                index != winner && holds_idle_quota(index) && (is_behind(index) || is_stuck(index))
            })
            .collect();

        let mut recipient = winner;
        if losers.is_empty() {
            // Alone with the quota and still short of it: unless something is going to end, let the next one try.
            let may_get_more =
                members.iter().any(|&index| requests[index].entry.admitted && !requests[index].lacks_quota());
            let is_alone = starved[1..]
                .iter()
                .all(|&index| requests[index].pending == 0 && !requests[index].holds_nodes());
            let Some(&next) =
                starved.get(1).filter(|_| holds_idle_quota(winner) && is_alone && !may_get_more)
            else {
                return;
            };
            (recipient, losers) = (next, vec![winner]);
        }
        for loser in losers {
            // One that is backing off has already lost its place.
            if !self.is_backing_off(&requests[loser]) {
                self.make_yield(loser, format!("{} waits for the quota that it holds", self.name(recipient)));
            }
            self.park(loser);
        }
        // Those without pods would snatch what comes free. They keep their place in line.
        for index in
            members.iter().copied().filter(|&index| index != recipient && requests[index].lacks_quota())
        {
            if requests[index].may_yield() && requests[index].pending == 0 && !requests[index].holds_nodes() {
                self.verdicts[index].reason =
                    Some(format!("stands aside while {} gets its quota", self.name(recipient)));
                self.park(index);
            }
        }
    }

    fn park(&mut self, index: usize) {
        let verdict = &mut self.verdicts[index];
        (verdict.yields_now, verdict.parked, verdict.entry.parked) = (true, true, Some(self.cluster.now));
    }

    /// One yield at a time, from the back of the line: it may be enough to get the others going.
    pub fn break_stalls(&mut self) {
        let is_stalled = |&index: &usize| {
            let request = &self.requests[index];
            let holds = request.entry.admitted || request.holds_nodes();
            request.may_yield() && holds && request.pending > 0 && request.stalled >= self.cluster.yield_after
        };
        let stalled: Vec<_> = self.order.iter().rev().copied().filter(is_stalled).collect();
        if stalled.is_empty() || self.verdicts.iter().any(|verdict| verdict.yields_now) {
            return;
        }
        let after_running = self.capacity_once_running_jobs_end();
        let stuck: Vec<_> = stalled
            .into_iter()
            .filter(|&index| !self.only_waits_for_running_jobs(index, &after_running))
            .collect();

        let blocking = stuck.iter().find_map(|&index| {
            Some((
                index,
                format!(
                    "{} waits for the nodes that it holds",
                    self.name(self.blocked_by(index, &after_running)?)
                ),
            ))
        });
        let partly_scheduled = || {
            let index = *stuck
                .iter()
                .find(|&&index| self.requests[index].holds_nodes() && self.may_do_better_afresh(index))?;
            Some((index, "it is only partly scheduled".to_owned()))
        };
        let misplaced = || {
            let index = *stuck.iter().find(|&&index| self.has_better_domains(index))?;
            Some((index, "its domains no longer fit it, while others do".to_owned()))
        };
        if let Some((index, reason)) = blocking.or_else(partly_scheduled).or_else(misplaced) {
            self.make_yield(
                index,
                format!("no progress for {}, and {reason}", Brief(self.cluster.yield_after)),
            );
        }
    }

    /// JobSets that still wait for nodes keep theirs, and all other Jobs have ended.
    fn capacity_once_running_jobs_end(&self) -> Capacity<'_> {
        let mut capacity = self.cluster.when_drained.clone();
        for (index, request) in
            self.requests.iter().enumerate().filter(|(_, request)| request.unbound().next().is_some())
        {
            let tenant = request.tenant(index);
            let mut held = request.bound_usage(|_| true);
            // One that seems to fit and yet stays unbound holds its reservation just as firmly.
            if request.stalled >= self.cluster.yield_after
                && self.waiters.iter().all(|waiter| waiter.index != index)
            {
                held.add(&self.reservations[index], 1);
            }
            held.0.iter().for_each(|(&node, amounts)| capacity.bind(node, amounts, Some(&tenant)));
            for claim in &self.verdicts[index].entry.claims {
                capacity.claim(capacity.nodes.in_domain(&claim.key, &claim.value), &tenant);
            }
        }
        capacity
    }

    fn only_waits_for_running_jobs(&self, index: usize, after_running: &Capacity) -> bool {
        let is_short = self.waiters.iter().any(|waiter| waiter.index == index);
        is_short
            && self.requests[index].policy == Policy::Ordered
            && self.fits(index, after_running, &Usage::default())
    }

    /// Under `strict` it may not stay so. Under `ordered`, its own pods may have landed badly.
    fn may_do_better_afresh(&self, index: usize) -> bool {
        self.requests[index].policy == Policy::Strict
            || self.waiters.iter().any(|waiter| waiter.index == index && waiter.can_ever_fit)
    }

    /// Pods that were sent to a domain stay tied to it, even if it has since lost a node.
    fn has_better_domains(&self, index: usize) -> bool {
        let mut unpinned = self.requests[index].clone();
        unpinned.needs.iter_mut().flat_map(|need| &mut need.owners).for_each(|owner| owner.pinned = false);
        let estimate = unpinned.estimate(
            index,
            &self.cluster.current,
            Start::AsItStands,
            &Usage::default(),
            self.cluster.now,
        );
        estimate.claims.is_ok_and(|claims| claims != self.verdicts[index].entry.claims)
    }

    /// A JobSet that could run if this one let go, now or once the running ones have ended.
    fn blocked_by(&self, index: usize, after_running: &Capacity) -> Option<usize> {
        let request = &self.requests[index];
        let footprint_of = |request: &Request| {
            NodeSet::of(request.parts.iter().map(super::Part::all), self.cluster.current.nodes)
        };
        let footprint = footprint_of(request);
        let mut held = request.bound_usage(|part| !request.parts[part].ungated);
        held.add(&self.reservations[index], 1);
        // A JobSet may lack nodes in one place for having been crowded out of another.
        let is_near = |waiter: &Waiter| {
            let rival = &self.requests[waiter.index];
            let would_gain = || !rival.needs.is_empty() || self.fits(waiter.index, after_running, &held);
            waiter.nodes.overlaps(&footprint) || (footprint_of(rival).overlaps(&footprint) && would_gain())
        };
        let mut rivals = self
            .waiters
            .iter()
            .filter(|waiter| waiter.index != index && waiter.can_ever_fit && is_near(waiter));
        let is_blocked = |rival: usize| {
            let mut credit = held.clone();
            credit.add(&self.reservations[rival], 1);
            let holds = !held.0.is_empty() || !request.entry.claims.is_empty();
            self.fits(rival, &self.cluster.current, &credit)
                || (holds && !self.fits(rival, after_running, &Usage::default()))
        };
        rivals.find(|waiter| is_blocked(waiter.index)).map(|waiter| waiter.index)
    }

    fn fits(&self, index: usize, capacity: &Capacity, credit: &Usage) -> bool {
        self.requests[index]
            .estimate(index, capacity, Start::AsItStands, credit, self.cluster.now)
            .lack
            .is_none()
    }

    /// Its claims still count in this pass, as its pods are still there.
    pub fn make_yield(&mut self, index: usize, reason: String) {
        let yields = self.requests[index].entry.yields.saturating_add(1);
        let entry = Entry { yields, yielded: Some(self.cluster.now), ..Entry::default() };
        let reason = Some(format!("yields, and backs off for {}: {reason}", Brief(self.back_off(yields))));
        self.verdicts[index] = Verdict { entry, place: None, reason, yields_now: true, ..Verdict::default() };
    }

    pub fn is_backing_off(&self, request: &Request) -> bool {
        request
            .entry
            .yielded
            .is_some_and(|time| self.cluster.now < time + self.back_off(request.entry.yields))
    }

    /// Half of `yield_after` at first, doubling up to 16 times it.
    pub fn back_off(&self, yields: u32) -> Duration {
        self.cluster.yield_after.saturating_mul(1 << yields.min(6)) / 4
    }
}

//! Spares hold room from the JobSets behind their own, and give it to their gang and to the JobSets ahead.

use std::sync::Arc;

use barrier_kube::{admission::Creation, capacity::Resources};

use crate::{
    decide::facts::Facts,
    fit::{
        capacity::{CapacityFor, Usage},
        placement::{self, Need},
    },
    model::{
        jobset::{Part, QueuedJobSet},
        proposal::Proposal,
        reasons::MoveCause,
        spares::{Spare, SparePlan, Spares},
        timeouts::{PROGRESS_WITHIN, SCHEDULER_RETRY, SETTLED_AFTER},
    },
};

/// Once spares have failed on this many nodes, no more are tried.
const MOST_FAILURES: usize = 32;

pub fn propose(facts: &Facts, index: usize) -> Vec<Proposal> {
    let (jobset, verdict) = (&facts.jobsets[index], facts.verdict(index));
    let (mut plans, mut proposals, mut failed) = (Vec::<SparePlan>::new(), Vec::new(), Vec::new());
    let mut view = facts.cluster.current.for_jobset(index, Usage::default());
    for spares in &jobset.spares {
        let part = jobset.parts.iter().find(|part| *part.name == spares.part && part.wanted > 0);
        let Some(part) = part.filter(|_| verdict.entry.admitted && !verdict.yields_now()) else {
            plans.push(SparePlan { is_parked: true, ..SparePlan::default() });
            continue;
        };
        let mut turn = Turn { facts, index, jobset, spares, part, view, plan: SparePlan::default() };
        let is_unfit = |spare: &&Spare| {
            spare.has_failed_check
                || spare.node.is_some_and(|node| !part.shape.selects(&facts.cluster.current.nodes[node]))
        };
        failed.extend(spares.pods.iter().filter(is_unfit).filter_map(|spare| spare.node));
        // The scheduler knows rules by which the gang's pod cannot follow a spare.
        failed.extend(spares.marked.iter().filter(|_| part.refused > 0 && jobset.stalled >= SCHEDULER_RETRY));
        let is_its = |need: &&Need| need.pods.iter().any(|pods| Arc::ptr_eq(&pods.shape, &part.shape));
        match jobset.needs.iter().find(is_its) {
            Some(need) => {
                turn.place_slices(need);
                proposals.extend(turn.move_to_a_spare(need));
            }
            None => {
                turn.hand_over();
                turn.place_pods();
            }
        }
        turn.plan.is_parked = turn.is_quota_wanted_ahead() && turn.plan.used.is_empty();
        view = turn.view;
        plans.push(turn.plan);
    }
    let names = failed.iter().map(|&node| facts.cluster.current.nodes[node].name.clone());
    proposals.extend(facts.remember(index, |memory| memory.failed_spares.extend(names)));
    proposals.push(Proposal::Spares(plans));
    proposals
}

struct Turn<'a, 'f> {
    facts: &'a Facts<'f>,
    index: usize,
    jobset: &'a QueuedJobSet,
    spares: &'a Spares,
    part: &'a Part,
    /// Less what the plans so far keep.
    view: CapacityFor<'a>,
    plan: SparePlan,
}

impl Turn<'_, '_> {
    /// Each pod that the gang lacks gets the node of one that is leaving, or else a spare's. That begins before the pod exists, and ends if it takes long.
    fn hand_over(&mut self) {
        let Self { jobset, spares, part, .. } = *self;
        let patience = match () {
            () if part.refused > 0 => SCHEDULER_RETRY,
            () if part.gated > 0 => PROGRESS_WITHIN,
            () => self.facts.cluster.timeouts.restart,
        };
        if !jobset.has_run() || jobset.is_placed_by_kueue || jobset.stalled >= patience {
            return;
        }
        let mut standing = Vec::from_iter(spares.pods.iter().filter(|spare| !spare.has_failed_check));
        standing.sort_by_key(|spare| !spare.is_ready);
        let mut view = self.view.clone();
        view.credit.add(self.facts.reserved(self.index), 1);
        let own = spares.marked.iter().chain(&spares.vacated).copied();
        for node in
            own.chain(standing.iter().filter_map(|spare| spare.node)).chain(spares.leaving.iter().copied())
        {
            let lacking = (spares.lacking as usize).saturating_sub(self.plan.handovers.len());
            if !self.is_good(node) || self.plan.handovers.iter().any(|it| it.0 == node) {
                continue;
            }
            let here =
                Vec::from_iter((0..spares.pods.len()).filter(|&it| spares.pods[it].node == Some(node)));
            let leaving = spares.leaving.iter().chain(&spares.vacated).filter(|&&it| it == node).count();
            let free = (part.shape.copies(|it| view.room(node, it)) as usize).saturating_sub(here.len());
            // A JobSet ahead may have reserved it, but cannot pass the taint.
            let free = free.max(usize::from(here.len() + leaving == 0 && !part.bound.contains(&node)));
            for place in 0..lacking.min(free + leaving + here.len()) {
                self.plan.handovers.push((node, place < free));
                self.plan.used.extend(place.checked_sub(free + leaving).map(|it| here[it]));
                if place < free {
                    self.keep(node);
                }
            }
        }
    }

    fn place_pods(&mut self) {
        let (spares, part) = (self.spares, self.part);
        let mut giving_way = spares.leaving.len() + self.plan.used.len();
        for (number, spare) in spares.pods.iter().enumerate() {
            let Some(node) = spare.node else { continue };
            self.keep(node);
            let is_claimed = (self.view.owns(node) || self.view.other_owner(node).is_some())
                && !self.view.capacity.is_open(node);
            let gives_way = self.refused_ahead(node) > giving_way;
            if !self.plan.used.contains(&number)
                && (gives_way || is_claimed || spare.has_failed_check || !self.is_good(node))
            {
                self.plan.replaced.push(number);
                giving_way += 1;
            }
        }
        let unbound = Vec::from_iter((0..spares.pods.len()).filter(|&it| spares.pods[it].node.is_none()));
        let wanted =
            unbound.len() as u32 + self.expected(spares.width.saturating_sub(spares.pods.len() as u32));
        if wanted == 0 {
            return;
        }
        let mut nodes = self.view.open_nodes();
        nodes.retain(|&node| self.is_good(node) && !self.view.owns(node) && self.refused_ahead(node) == 0);
        let packing = self.view.pack(&[part.pods(wanted)], &nodes);
        let fitting = wanted - packing.lacking.iter().map(|pods| pods.count).sum::<u32>();
        // The scheduler may refuse a spare for a rule that the estimate does not know.
        if self.is_fresh() || unbound.iter().any(|&it| spares.pods[it].is_gated && self.may_try()) {
            self.keep_all(&packing.usage, true);
        }
        // An autoscaler must see a spare that has no room, but it is not to take anybody's.
        let may_wait = !self.is_wanted_ahead() && !self.view.capacity.has_pods_below(part.priority);
        for (place, number) in unbound.into_iter().enumerate() {
            match (spares.pods[number].is_gated, may_wait || (place as u32) < fitting) {
                (true, true) if self.may_try() => self.plan.let_through.push((number, None)),
                (false, false) => self.plan.replaced.push(number),
                _ => {}
            }
        }
    }

    /// A slice of spares has no claim. Its pods make its domain taken.
    fn place_slices(&mut self, need: &Need) {
        let (spares, domains) = (self.spares, self.view.capacity.nodes.domains(&need.key));
        let of_slice = |slice: u32| (0..spares.pods.len()).filter(move |&it| spares.pods[it].slice == slice);
        let mut slices = Vec::from_iter(
            (0..spares.slices).map(|it| (of_slice(it).find_map(|it| spares.pods[it].domain.as_ref()), it)),
        );
        slices.sort_by_key(|(domain, _)| domain.is_none());
        for (current, slice) in slices {
            let pods = Vec::from_iter(of_slice(slice));
            let good =
                |nodes: &[usize]| Vec::from_iter(nodes.iter().copied().filter(|&node| self.is_good(node)));
            let is_taken = |nodes: &[usize]| {
                nodes.iter().any(|node| self.view.owns(*node) || self.view.credit.0.contains_key(node))
            };
            let fits = |(value, nodes): &(&String, &Vec<usize>)| {
                !is_taken(nodes)
                    && placement::check_vacant(&self.view, nodes).is_ok()
                    && placement::check(&self.view, need, &Default::default(), value, &good(nodes)).is_ok()
            };
            let missing = spares.width.saturating_sub(pods.len() as u32);
            let domain = match current {
                Some(value) => domains.get_key_value(value).filter(fits),
                None if self.expected(missing) < missing || !self.may_try() => None,
                None => domains.iter().filter(fits).min_by_key(|(_, nodes)| nodes.len()),
            };
            let is_used = current
                .and_then(|it| domains.get(it))
                .is_some_and(|all| all.iter().any(|&it| self.view.owns(it)));
            let usage =
                domain.map(|(_, nodes)| self.view.pack(&need.pods, &good(nodes)).usage).unwrap_or_default();
            for number in pods {
                let (spare, value) = (&spares.pods[number], domain.map(|(value, _)| value));
                match spare.node {
                    _ if spare.is_gated => {
                        self.plan.let_through.extend(value.map(|it| (number, Some(it.clone()))))
                    }
                    Some(node) if is_used && self.view.owns(node) => self.plan.used.push(number),
                    node if spare.domain.as_ref() != value
                        || spare.has_failed_check
                        || node.is_some_and(|it| !self.is_good(it)) =>
                    {
                        self.plan.replaced.push(number);
                    }
                    _ => {}
                }
            }
            self.keep_all(&usage, current.is_none());
        }
    }

    /// A slice whose domain has lost its room gives that up, as far as slices of spares stand by.
    fn move_to_a_spare(&self, need: &Need) -> Option<Proposal> {
        let (jobset, verdict) = (self.jobset, self.facts.verdict(self.index));
        // See `avoidance` for why a Job that is making a pod must stay.
        let is_making_pods = jobset.uncreated > 0 && jobset.creation == Creation::UnderWay;
        if !jobset.lacks_nodes()
            || !jobset.has_run()
            || !jobset.may_move(need)
            || is_making_pods
            || verdict.deletion.is_some()
        {
            return None;
        }
        let view = self.facts.view_for_slices(self.index);
        let kept = |domain: &&String| {
            self.view
                .capacity
                .nodes
                .in_domain(&need.key, domain)
                .iter()
                .any(|it| self.plan.room.0.contains_key(it))
        };
        let claimed = jobset.claimed(&verdict.entry.claims).into_iter().filter(|(of, owner, claim)| {
            let nodes = self.facts.nodes_of(std::slice::from_ref(claim));
            std::ptr::eq(*of, need)
                && owner.pinned
                && owner.bound < owner.created
                && !view.pack(&need.pods, &nodes).lacking.is_empty()
        });
        let claims = Vec::from_iter(
            claimed.map(|(.., claim)| claim.clone()).take(need.preferred.iter().filter(kept).count()),
        );
        let owners = Vec::from_iter(claims.iter().map(|claim| claim.owner.clone()));
        (!owners.is_empty()).then_some(Proposal::Move(owners, MoveCause::BadNodes(claims)))
    }

    fn keep(&mut self, node: usize) {
        self.keep_all(&Usage([(node, self.part.shape.requests.clone())].into()), false);
    }

    fn keep_all(&mut self, room: &Usage, is_awaited: bool) {
        self.plan.room.add(room, 1);
        self.view.credit.add(room, -1);
        self.plan.awaited.extend(room.0.keys().filter(|_| is_awaited));
    }

    fn is_fresh(&self) -> bool {
        self.jobset.stalled < self.facts.cluster.timeouts.later_stage
    }

    fn is_good(&self, node: usize) -> bool {
        let node = &self.view.capacity.nodes[node];
        self.part.shape.suits(node) && self.jobset.bad_nodes.iter().all(|bad| bad.name != node.name)
    }

    fn may_try(&self) -> bool {
        self.jobset.memory.failed_spares.len() < MOST_FAILURES
    }

    /// For how many of the spares that do not exist room is kept. JobSet makes them once the gang is Ready.
    fn expected(&self, missing: u32) -> u32 {
        let mut charge = Resources::default();
        charge.add(&self.part.charge, missing.into());
        let has_quota = || {
            self.facts
                .quota(self.index)
                .is_none_or(|quota| quota.lack(&charge, &Resources::default()).is_none())
        };
        if self.is_fresh() && has_quota() { missing } else { 0 }
    }

    /// Its own JobSet, and those ahead that are not stuck.
    fn ahead(&self) -> impl Iterator<Item = usize> {
        let ahead = self.facts.ahead_of(self.index).iter().copied();
        ahead.filter(|&other| !self.facts.state(other).is_stuck()).chain([self.index])
    }

    /// How many of their pods the scheduler has refused that would fit on this node without its spares.
    fn refused_ahead(&self, node: usize) -> usize {
        let of_one = |other: usize| {
            let is_sent_elsewhere = other == self.index && !self.spares.marked.is_empty();
            let parts = self.facts.jobsets[other].parts.iter();
            let refused = parts
                .filter(|it| it.refused > 0 && !it.is_refused_outright && !it.placed && !is_sent_elsewhere);
            let fits = |part: &&Part| {
                let view = self.facts.cluster.current.for_jobset(other, self.facts.reserved(other).clone());
                part.shape.suits(&view.capacity.nodes[node])
                    && part.shape.copies(|it| view.room(node, it)) > 0
            };
            refused.filter(fits).map(|part| part.refused as usize).sum::<usize>()
        };
        self.ahead().map(of_one).sum()
    }

    /// A pod that is being replaced takes quota for a moment, and that is no reason to give up all spares.
    fn is_quota_wanted_ahead(&self) -> bool {
        let mut others = self.facts.ahead_of(self.index).iter().copied().chain([self.index]);
        others.any(|other| {
            let it = &self.facts.jobsets[other];
            it.namespace == self.jobset.namespace
                && it.lacks_quota()
                && it.stalled >= SETTLED_AFTER
                && !self.facts.exceeds_quota(other)
        })
    }

    fn is_wanted_ahead(&self) -> bool {
        let wanted = self.facts.nodes_for(
            self.ahead()
                .flat_map(|it| &self.facts.jobsets[it].parts)
                .map(Part::unbound)
                .filter(|pods| pods.count > 0),
        );
        wanted.overlaps(&self.facts.nodes_for([self.part.pods(1)]))
    }
}

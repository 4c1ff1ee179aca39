//! What every rule reads: the JobSets, their order, the cluster, and the verdicts so far. Rules cannot change any of it.

use std::cmp::Reverse;

use barrier_kube::{
    admission::{AfterYield, Claim, Entry, Policy},
    capacity::{Pods, Resources},
};

use super::settle::Decision;
use crate::{
    fit::{
        capacity::{Capacity, CapacityFor, Tenant, Usage},
        estimate::{Estimate, FitQuery},
        memo::{Lacks, NodeSets},
        node_set::NodeSet,
        quota::Quota,
    },
    model::{
        cluster::Cluster,
        jobset::QueuedJobSet,
        memory::Memory,
        proposal::{Proposal, State, Verdict},
        reasons::{NoReservation, Other},
        timeouts::PROGRESS_WITHIN,
    },
};

/// After this many yields, a JobSet keeps the nodes of a gang that fails again soon after the last.
const CRASH_LOOP_YIELDS: u32 = 3;
/// An autoscaler's word holds for this many of its timeouts. By default that is as long as it waits for a node itself.
const NODE_COMES_WITHIN: u32 = 3;

/// Everything refers to a JobSet by its index in `jobsets`.
pub struct Facts<'a> {
    pub jobsets: &'a [QueuedJobSet],
    pub cluster: Cluster<'a>,
    /// The first in line is first. Suspended JobSets are left out.
    pub order: Vec<usize>,
    /// For each JobSet that the queue has weighed, the nodes that its unbound pods could use.
    pub wanted_nodes: Vec<NodeSet>,
    ranks: Vec<usize>,
    decisions: Vec<Decision>,
    /// What `cluster.current` holds for each JobSet.
    booked: Vec<(Usage, Vec<Claim>)>,
    node_sets: NodeSets,
    lacks_now: Lacks<'a>,
    lacks_when_drained: Lacks<'a>,
    lacks_when_jobs_end: Lacks<'a>,
}

/// For the loop that runs the rules.
impl<'a> Facts<'a> {
    pub fn new(jobsets: &'a [QueuedJobSet], cluster: Cluster<'a>) -> Self {
        let mut order: Vec<_> = (0..jobsets.len()).filter(|&index| !jobsets[index].suspended).collect();
        order.sort_by_key(|&index| {
            let jobset = &jobsets[index];
            // Ages are in whole seconds. Within one, the JobSet that got here first was admitted first.
            let age = (jobset.created, !jobset.entry.admitted, &jobset.namespace, &jobset.name);
            (Reverse(jobset.priority), !jobset.has_run(), age)
        });
        let mut ranks = vec![usize::MAX; jobsets.len()];
        order.iter().enumerate().for_each(|(rank, &index)| ranks[index] = rank);
        let mut facts = Self {
            decisions: jobsets.iter().map(|jobset| Decision::new(jobset, cluster.now)).collect(),
            booked: jobsets.iter().map(|jobset| (Usage::default(), jobset.entry.claims.clone())).collect(),
            wanted_nodes: vec![NodeSet::default(); jobsets.len()],
            jobsets,
            cluster,
            order,
            ranks,
            node_sets: NodeSets::default(),
            lacks_now: Lacks::default(),
            lacks_when_drained: Lacks::default(),
            lacks_when_jobs_end: Lacks::default(),
        };
        facts.count_claims();
        for index in facts.order.clone() {
            facts.book_room(index, facts.room_of_unanswered_pods(index));
            facts.count_permanent_pods(index);
        }
        facts
    }

    /// Settles the JobSet's verdict anew, and counts its reservation and its claims against the JobSets behind.
    pub fn settle(&mut self, index: usize, proposals: Vec<Proposal>) {
        let reserves = proposals.iter().any(|proposal| matches!(proposal, Proposal::Reserve(_)));
        let closes = proposals.iter().any(|proposal| matches!(proposal, Proposal::Close(_)));
        self.decisions[index].add(&self.jobsets[index], proposals);
        if reserves {
            self.book_room(index, self.verdict(index).reservation.room.clone());
        }
        // The claims of a JobSet that yields still count in this pass, as its pods are still there.
        let verdict = self.decisions[index].verdict();
        if !verdict.yields_now() && verdict.entry.claims != self.booked[index].1 {
            self.cluster.current.disown(self.nodes_of(&self.booked[index].1), index);
            self.cluster.current.claim(self.nodes_of(&verdict.entry.claims), &self.tenant(index));
            self.booked[index].1.clone_from(&verdict.entry.claims);
        }
        if let Some(closed) = verdict.closed_nodes.as_ref().filter(|_| closes) {
            for node in self.nodes_of(&verdict.entry.claims) {
                self.cluster.current.set_open(node, !closed.contains(&node));
            }
        }
    }

    /// Reserves `room` for the JobSet, and returns what was reserved before.
    pub fn book_room(&mut self, index: usize, room: Usage) -> Usage {
        self.cluster.current.cancel_reservation(&self.booked[index].0);
        if !room.0.is_empty() {
            let tenant = self.jobsets[index].as_tenant(index, |name| format!("a reservation of {name}"));
            self.cluster.current.reserve(&room, &tenant);
        }
        std::mem::replace(&mut self.booked[index].0, room)
    }

    /// Counts what the JobSet's spares keep from others, or with `times` of -1 takes that back.
    pub fn count_spares(&mut self, index: usize, room: &Usage, times: i128) {
        let (mut signed, tenant) = (Usage::default(), (!room.0.is_empty()).then(|| self.tenant(index)));
        signed.add(room, times);
        signed
            .0
            .iter()
            .for_each(|(&node, amounts)| self.cluster.current.bind(node, amounts, tenant.as_ref()));
    }

    pub fn into_decisions(self) -> Vec<Decision> {
        self.decisions
    }

    fn count_permanent_pods(&mut self, index: usize) {
        if self.is_permanent(index) {
            let (jobset, tenant) = (&self.jobsets[index], self.tenant(index));
            for (node, amounts) in jobset.bound_usage(|_| true).0 {
                self.cluster.when_drained.bind(node, &amounts, Some(&tenant));
                self.cluster.when_drained.allow_preemption(node, &amounts, jobset.priority);
            }
        }
    }

    /// Oldest first, as a node that joins late may lie in two domains.
    fn count_claims(&mut self) {
        let jobsets = self.jobsets.iter().enumerate();
        let mut claims: Vec<_> = jobsets
            .flat_map(|(index, jobset)| jobset.entry.claims.iter().map(move |claim| (claim, index)))
            .collect();
        claims.sort_by_key(|(claim, _)| claim.since);
        for (claim, index) in claims {
            self.cluster.current.claim(self.nodes_of(std::slice::from_ref(claim)), &self.tenant(index));
        }
    }

    fn tenant(&self, index: usize) -> Tenant {
        self.jobsets[index].as_tenant(index, str::to_owned)
    }
}

/// For the rules.
impl<'a> Facts<'a> {
    pub fn verdict(&self, index: usize) -> &Verdict {
        self.decisions[index].verdict()
    }

    pub fn state(&self, index: usize) -> &State {
        &self.verdict(index).reservation.state
    }

    pub fn reserved(&self, index: usize) -> &Usage {
        &self.booked[index].0
    }

    /// The cluster as the scheduler sees it, which knows no reservation.
    pub fn unreserved(&self) -> Capacity<'a> {
        let mut capacity = self.cluster.current.clone();
        self.booked.iter().for_each(|(room, _)| capacity.cancel_reservation(room));
        capacity
    }

    /// Takes out of `capacity` what the JobSet's yield would free.
    pub fn count_yield(&self, index: usize, capacity: &mut Capacity) {
        let jobset = &self.jobsets[index];
        capacity.evict(index, &jobset.bound_usage(|part| !part.ungated), jobset.priority);
    }

    /// Proposes a change to the JobSet's memory, unless it changes nothing.
    pub fn remember(&self, index: usize, change: impl FnOnce(&mut Memory)) -> Vec<Proposal> {
        let mut memory = self.verdict(index).memory.clone();
        change(&mut memory);
        Vec::from_iter((memory != self.verdict(index).memory).then(|| Proposal::Remember(Box::new(memory))))
    }

    /// `other`, as the status and the Events of `reader` may name it.
    pub fn seen_by(&self, other: usize, reader: usize) -> Other {
        self.jobsets[other].seen_by(&self.jobsets[reader])
    }

    pub fn ahead_of(&self, index: usize) -> &[usize] {
        &self.order[..self.ranks[index]]
    }

    pub fn is_ahead(&self, one: usize, other: usize) -> bool {
        self.ranks[one] < self.ranks[other]
    }

    pub fn find(&self, uid: &str) -> Option<usize> {
        self.jobsets.iter().position(|jobset| *jobset.uid == *uid)
    }

    /// The JobSet that an entry has yielded to and still waits for, unless that is gone.
    pub fn recipient(&self, entry: &Entry) -> Option<usize> {
        if let Some(AfterYield::WaitFor(uid)) = &entry.after_yield { self.find(uid) } else { None }
    }

    /// Whether the back-off that goes with the entry's last yield is still running.
    pub fn is_backing_off(&self, entry: &Entry) -> bool {
        let pause = self.cluster.timeouts.after_yields(entry.yields);
        entry.yielded.is_some_and(|time| self.cluster.now < time + pause)
    }

    pub fn has_stalled(&self, index: usize) -> bool {
        self.jobsets[index].stalled >= self.cluster.timeouts.stall
    }

    /// An error has kept one of the JobSet's gangs from becoming whole for as long as a stall takes.
    pub fn has_standing_error(&self, index: usize) -> bool {
        let (jobset, cluster) = (&self.jobsets[index], &self.cluster);
        jobset.could_free_nodes()
            && jobset.error_since.is_some_and(|since| cluster.now.since(since) >= cluster.timeouts.stall)
    }

    /// The JobSet has long been unable to become whole, and neither running work nor an autoscaler is about to mend that.
    pub fn is_hopeless(&self, index: usize) -> bool {
        let grows =
            *self.state(index) == State::Stuck(NoReservation::TooLarge) && self.awaits_new_nodes(index);
        // The pods that have taken its quota may be waiting for its nodes.
        let jobset = &self.jobsets[index];
        let has_lost_quota = jobset.lacks_quota() && jobset.could_free_nodes();
        let is_stuck = (self.state(index).is_stuck() && !grows) || has_lost_quota;
        self.has_standing_error(index) || (is_stuck && self.has_stalled(index))
    }

    pub fn awaits_new_nodes(&self, index: usize) -> bool {
        let (jobset, cluster) = (&self.jobsets[index], &self.cluster);
        let is_recent =
            |time| cluster.now.since(time) < cluster.timeouts.scale_up.saturating_mul(NODE_COMES_WITHIN);
        jobset.has_booking || jobset.node_promised.is_some_and(is_recent)
    }

    /// The JobSet would lack room even once every Job has ended, as pods that belong to none are in its way.
    pub fn is_behind_jobless_pods(&self, index: usize) -> bool {
        let query = FitQuery { is_from_scratch: true, ..self.query(index) };
        let capacity = self.cluster.when_jobs_end.as_ref();
        capacity
            .is_some_and(|it| !self.lacks_when_jobs_end.estimate(query, it, &Usage::default()).fit.has_room())
    }

    /// The JobSet has long been short of pods, and cannot be made to yield. So it is no running work that will end.
    pub fn is_permanent(&self, index: usize) -> bool {
        let jobset = &self.jobsets[index];
        (jobset.has_refused_pods() || jobset.uncreated > 0) && self.has_stalled(index) && !jobset.may_yield()
    }

    /// The API server refuses the JobSet's pods, or the JobSet is gated until there is quota for its later stage too.
    pub fn waits_for_quota(&self, index: usize) -> bool {
        let is_gated = !self.verdict(index).entry.admitted;
        self.jobsets[index].lacks_quota() || (is_gated && *self.state(index) == State::WaitingForQuota)
    }

    /// Whether `later` may have taken a node that `gang` needs for its restart: `gang` is ahead and has run, and
    /// `later` was not whole yet when `gang` lost a pod.
    pub fn has_displaced(&self, later: usize, gang: usize) -> bool {
        let whole = |index: usize| self.verdict(index).memory.whole.unwrap_or_default();
        let ((is_whole, since), (is_gang_whole, broken)) = (whole(later), whole(gang));
        let entry = &self.jobsets[later].entry;
        let is_crash_loop = entry.yields >= CRASH_LOOP_YIELDS
            && entry.yielded.is_some_and(|yielded| broken.since(yielded) < self.cluster.timeouts.restart);
        !is_gang_whole
            && !is_crash_loop
            && self.jobsets[gang].has_run()
            && self.is_ahead(gang, later)
            && (!is_whole || since >= broken)
            && self.jobsets[later].held_nodes().any(|node| self.wanted_nodes[gang].contains(node))
            && !self.jobsets[later].has_run()
    }

    /// About the JobSet as it stands.
    pub fn query(&self, index: usize) -> FitQuery<'a> {
        let jobset = &self.jobsets[index];
        let counts_awaited = !jobset.entry.admitted || jobset.stalled < self.cluster.timeouts.later_stage;
        FitQuery { index, jobset, is_from_scratch: false, counts_awaited, now: self.cluster.now }
    }

    pub fn estimate_now(&self, index: usize) -> Estimate {
        self.lacks_now.estimate(self.query(index), &self.cluster.current, &Usage::default())
    }

    /// The same, for a changed copy of the JobSet.
    pub fn estimate_if(&self, index: usize, changed: &QueuedJobSet) -> Estimate {
        FitQuery { jobset: changed, ..self.query(index) }.estimate(&self.cluster.current, &Usage::default())
    }

    /// As if all running work had ended, and the JobSet had no pods yet.
    pub fn estimate_when_drained(&self, index: usize) -> Estimate {
        self.estimate_from_scratch(self.query(index))
    }

    /// The same, for a changed copy of the JobSet.
    pub fn estimate_when_drained_if(&self, index: usize, changed: &QueuedJobSet) -> Estimate {
        FitQuery { jobset: changed, is_from_scratch: true, ..self.query(index) }
            .estimate(&self.cluster.when_drained, &Usage::default())
    }

    /// With all its stages, the JobSet would not fit even once all running work has ended.
    pub fn is_too_large(&self, index: usize) -> bool {
        self.exceeds_quota(index)
            || self
                .estimate_from_scratch(FitQuery { counts_awaited: true, ..self.query(index) })
                .fit
                .is_ruled_out()
    }

    pub fn exceeds_quota(&self, index: usize) -> bool {
        self.quota(index)
            .is_some_and(|quota| !quota.could_hold(&self.jobsets[index].charge(|part| part.wanted)))
    }

    /// What the JobSet's pods that do not exist yet will take.
    pub fn outstanding_quota(&self, index: usize) -> Resources {
        let counts_awaited = self.query(index).counts_awaited;
        self.jobsets[index].charge(|part| {
            if part.is_awaited && !counts_awaited { 0 } else { part.wanted.saturating_sub(part.created) }
        })
    }

    /// What those pods lack, if `credit` is added to the free quota.
    pub fn lacking_quota(&self, index: usize, credit: &Resources) -> Option<String> {
        self.quota(index)?.lack(&self.outstanding_quota(index), credit)
    }

    pub fn quota(&self, index: usize) -> Option<&Quota> {
        self.cluster.quotas.get(&self.jobsets[index].namespace)
    }

    /// The nodes that the pods could use if those were empty.
    pub fn nodes_for(&self, pods: impl IntoIterator<Item = Pods>) -> NodeSet {
        self.node_sets.of(pods, self.cluster.current.nodes)
    }

    pub fn nodes_of(&self, claims: &[Claim]) -> Vec<usize> {
        claims
            .iter()
            .flat_map(|claim| self.cluster.current.nodes.in_domain(&claim.key, &claim.value))
            .collect()
    }

    /// All of these nodes' room. A reservation of that keeps the JobSets behind off them altogether.
    pub fn whole_nodes(&self, nodes: impl IntoIterator<Item = usize>) -> Usage {
        Usage(
            nodes
                .into_iter()
                .map(|node| (node, self.cluster.current.nodes[node].allocatable.clone()))
                .collect(),
        )
    }

    /// The same, for the nodes of an estimate's domains.
    pub fn whole_domains(&self, estimate: &Estimate) -> Usage {
        self.whole_nodes(self.nodes_of(estimate.claims.as_deref().unwrap_or_default()))
    }

    /// The capacity as the JobSet's slices may use it.
    pub fn view_for_slices(&self, index: usize) -> CapacityFor<'_> {
        let jobset = &self.jobsets[index];
        let mut view = self.cluster.current.for_jobset(index, jobset.placed_usage.clone());
        for (&node, amounts) in &self.reserved(index).0 {
            view.credit.add_on(node, amounts, (!view.owns(node)).into());
        }
        CapacityFor { preempts_below: jobset.preempts_below().unwrap_or(i32::MIN), ..view }
    }

    /// Pods that were just let through count as bound until the scheduler has answered.
    pub fn room_of_unanswered_pods(&self, index: usize) -> Usage {
        let jobset = &self.jobsets[index];
        let parts = jobset.parts.iter().filter(|part| !part.placed && part.unanswered > 0);
        let pods: Vec<_> = parts.map(|part| part.pods(part.unanswered)).collect();
        if pods.is_empty() || jobset.policy == Policy::Off || jobset.stalled >= PROGRESS_WITHIN {
            return Usage::default();
        }
        let view = self.cluster.current.for_jobset(index, Usage::default());
        view.pack(&pods, &view.open_nodes()).usage
    }

    fn estimate_from_scratch(&self, query: FitQuery<'a>) -> Estimate {
        let own = query.jobset.bound_usage(|_| self.is_permanent(query.index));
        self.lacks_when_drained.estimate(
            FitQuery { is_from_scratch: true, ..query },
            &self.cluster.when_drained,
            &own,
        )
    }
}

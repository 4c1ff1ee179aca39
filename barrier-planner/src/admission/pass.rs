//! The order, and what one pass has found out about each JobSet so far.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use barrier_core::Time;
use barrier_kube::{
    admission::{Claim, Policy},
    capacity::{Pods, Resources},
};

use super::{
    estimate::{Estimate, Question},
    memo::{Lacks, NodeSets},
    node_set::NodeSet,
    quota::{Quota, charge},
    request::{Request, Verdict},
};
use crate::fit::capacity::{Capacity, CapacityFor, Tenant, Usage};

#[derive(Clone)]
pub struct Cluster<'a> {
    pub current: Capacity<'a>,
    /// With only the pods that do not end by themselves.
    pub when_drained: Capacity<'a>,
    /// By namespace.
    pub quotas: BTreeMap<String, Quota>,
    /// For each node: changes with what it offers, and with its pods that are of no queued JobSet.
    /// It may be empty unless some request [has met a yield](Request::has_met_a_yield).
    pub fingerprints: Vec<u64>,
    pub now: Time,
    /// How long a JobSet that has no reservation may hold what another needs.
    pub yield_after: Duration,
}

pub struct Pass<'a> {
    pub requests: &'a [Request],
    pub cluster: Cluster<'a>,
    /// Indexes of the requests, the first in line first.
    pub order: Vec<usize>,
    pub findings: Vec<Findings>,
    pub verdicts: Vec<Verdict>,
    node_sets: NodeSets,
    lacks_now: Lacks<'a>,
    lacks_when_drained: Lacks<'a>,
}

#[derive(Clone, Default)]
pub struct Findings {
    /// Its place in the order.
    pub rank: usize,
    pub state: State,
    /// The nodes that its unbound pods could use.
    pub nodes: NodeSet,
    pub reserved: Usage,
    pub reserved_quota: Resources,
    /// Its pods are counted among those that do not end.
    pub is_permanent: bool,
    /// It is evicted for the JobSet of this index.
    pub evicted_for: Option<usize>,
    /// JobSets that are on their way out make room for it.
    pub is_evicting: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// It needs no more nodes, or is outside the queue.
    #[default]
    Idle,
    /// It fits, and room is reserved while its pods are created and bound.
    Starting,
    /// It lacks nodes that running work will free, and those are reserved.
    WaitingForNodes,
    /// The same, for quota.
    WaitingForQuota,
    /// It waits for another JobSet, or backs off.
    Behind,
    /// It cannot start, and no end of running work is known to change that. It has no reservation.
    Stuck,
}

impl<'a> Pass<'a> {
    pub fn new(requests: &'a [Request], cluster: Cluster<'a>) -> Self {
        let mut order: Vec<_> = (0..requests.len()).filter(|&index| !requests[index].suspended).collect();
        order.sort_by_key(|&index| {
            let request = &requests[index];
            // Ages are in whole seconds. Within one, the JobSet that got here first was admitted first.
            let age = (request.created, !request.entry.admitted, &request.namespace, &request.name);
            (Reverse(request.priority), !request.has_run(), age)
        });
        let mut findings = vec![Findings { rank: usize::MAX, ..Findings::default() }; requests.len()];
        order.iter().enumerate().for_each(|(rank, &index)| findings[index].rank = rank);
        let unchanged = |request: &Request| Verdict {
            entry: request.entry.clone(),
            memory: request.memory.clone(),
            ..Verdict::default()
        };
        let mut pass = Self {
            requests,
            cluster,
            order,
            findings,
            verdicts: requests.iter().map(unchanged).collect(),
            node_sets: NodeSets::default(),
            lacks_now: Lacks::default(),
            lacks_when_drained: Lacks::default(),
        };
        pass.count_claims();
        for index in pass.order.clone() {
            pass.count_unanswered_pods(index);
            pass.count_permanent_pods(index);
        }
        pass
    }

    pub fn is_ahead(&self, one: usize, other: usize) -> bool {
        self.findings[one].rank < self.findings[other].rank
    }

    /// About the JobSet as it stands. Room for a stage that waits on Ready counts for `yield_after` at most.
    pub fn question(&self, index: usize) -> Question<'a> {
        let request = &self.requests[index];
        let counts_awaited = !request.entry.admitted || request.stalled < self.cluster.yield_after;
        Question { index, request, is_from_scratch: false, counts_awaited, now: self.cluster.now }
    }

    /// The nodes that the pods could use if those were empty.
    pub fn nodes_for(&self, pods: impl IntoIterator<Item = Pods>) -> NodeSet {
        self.node_sets.of(pods, self.cluster.current.nodes)
    }

    pub fn estimate_now(&self, index: usize) -> Estimate {
        self.lacks_now.estimate(self.question(index), &self.cluster.current, &Usage::default())
    }

    /// As if all running work had ended, and the JobSet had no pods yet.
    pub fn estimate_when_drained(&self, index: usize) -> Estimate {
        self.estimate_from_scratch(self.question(index))
    }

    /// With all its stages, it would not fit even then.
    pub fn is_too_large(&self, index: usize) -> bool {
        let whole = charge(&self.requests[index], |part| part.wanted);
        self.quota(index).is_some_and(|quota| !quota.could_hold(&whole))
            || self
                .estimate_from_scratch(Question { counts_awaited: true, ..self.question(index) })
                .fit
                .is_ruled_out()
    }

    fn estimate_from_scratch(&self, question: Question<'a>) -> Estimate {
        let own = question.request.bound_usage(|_| self.findings[question.index].is_permanent);
        self.lacks_when_drained.estimate(
            Question { is_from_scratch: true, ..question },
            &self.cluster.when_drained,
            &own,
        )
    }

    /// What its pods that do not exist yet will take.
    pub fn outstanding_quota(&self, index: usize) -> Resources {
        let counts_awaited = self.question(index).counts_awaited;
        charge(&self.requests[index], |part| {
            if part.is_awaited && !counts_awaited { 0 } else { part.wanted.saturating_sub(part.created) }
        })
    }

    pub fn quota(&self, index: usize) -> Option<&Quota> {
        self.cluster.quotas.get(&self.requests[index].namespace)
    }

    pub fn reserve(&mut self, index: usize, usage: &Usage) {
        let tenant =
            Tenant::new(Some(index), format!("a reservation of {}", self.requests[index].full_name()));
        self.cluster.current.reserve(usage, &tenant);
        self.findings[index].reserved.add(usage, 1);
    }

    /// Keeps JobSets that are behind off these nodes altogether.
    pub fn reserve_nodes(&mut self, index: usize, nodes: impl IntoIterator<Item = usize>) {
        let mut usage = Usage::default();
        for node in nodes.into_iter().collect::<BTreeSet<_>>() {
            usage.add_on(node, &self.cluster.current.nodes[node].allocatable, 1);
        }
        self.reserve(index, &usage);
    }

    /// The capacity as the JobSet's slices may use it.
    pub fn view_for_slices(&self, index: usize) -> CapacityFor<'_> {
        let request = &self.requests[index];
        let mut view = self.cluster.current.for_jobset(index, request.placed_usage.clone());
        for (&node, amounts) in &self.findings[index].reserved.0 {
            view.credit.add_on(node, amounts, (!view.owns(node)).into());
        }
        CapacityFor { preempts_below: request.preempts_below().unwrap_or(i32::MIN), ..view }
    }

    pub fn set_claims(&mut self, index: usize, claims: Vec<Claim>) {
        if self.verdicts[index].entry.claims == claims {
            return;
        }
        self.cluster.current.disown(self.nodes_of(&self.verdicts[index].entry.claims), index);
        self.cluster.current.claim(self.nodes_of(&claims), &self.requests[index].tenant(index));
        self.verdicts[index].entry.claims = claims;
    }

    pub fn nodes_of(&self, claims: &[Claim]) -> Vec<usize> {
        claims
            .iter()
            .flat_map(|claim| self.cluster.current.nodes.in_domain(&claim.key, &claim.value))
            .collect()
    }

    /// Pods that were just let through count as bound until the scheduler has answered.
    pub fn count_unanswered_pods(&mut self, index: usize) {
        let request = &self.requests[index];
        let parts = request.parts.iter().filter(|part| !part.placed && part.unanswered > 0);
        let pods: Vec<_> = parts.map(|part| part.pods(part.unanswered)).collect();
        if pods.is_empty() || request.policy == Policy::Off || request.stalled >= PROGRESS_WITHIN {
            return;
        }
        let view = self.cluster.current.for_jobset(index, Usage::default());
        let open: Vec<_> =
            (0..view.capacity.nodes.len()).filter(|&node| view.other_owner(node).is_none()).collect();
        let usage = view.pack(&pods, &open).usage;
        self.reserve(index, &usage);
    }

    /// A JobSet that has long been short of pods, and cannot be made to yield, is no running work that will end.
    fn count_permanent_pods(&mut self, index: usize) {
        let request = &self.requests[index];
        let is_stuck = request.has_refused_pods() || request.uncreated > 0;
        if is_stuck && request.stalled >= self.cluster.yield_after && !request.may_yield() {
            self.findings[index].is_permanent = true;
            for (node, amounts) in request.bound_usage(|_| true).0 {
                self.cluster.when_drained.bind(node, &amounts, Some(&request.tenant(index)));
                self.cluster.when_drained.allow_preemption(node, &amounts, request.priority);
            }
        }
    }

    /// Oldest first, as a node that joins late may lie in two domains.
    fn count_claims(&mut self) {
        let requests = self.requests.iter().enumerate();
        let mut claims: Vec<_> = requests
            .flat_map(|(index, request)| request.entry.claims.iter().map(move |claim| (claim, index)))
            .collect();
        claims.sort_by_key(|(claim, _)| claim.since);
        for (claim, index) in claims {
            let nodes = self.nodes_of(std::slice::from_ref(claim));
            self.cluster.current.claim(nodes, &self.requests[index].tenant(index));
        }
    }
}

/// Pods that are being created or scheduled count for this long after the last that was.
pub const PROGRESS_WITHIN: Duration = Duration::from_secs(15);

impl State {
    pub fn has_reservation(self) -> bool {
        matches!(self, Self::Starting | Self::WaitingForNodes | Self::WaitingForQuota)
    }
}

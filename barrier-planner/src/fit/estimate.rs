//! Whether one JobSet fits the cluster.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use barrier_core::Time;
use barrier_kube::{admission::Claim, api::pod::Pod, capacity::Pods};

use super::{
    capacity::{Capacity, CapacityFor, Usage},
    placement::{self, NoPlan},
};
use crate::model::jobset::{Part, QueuedJobSet};

/// Each looks at every node.
const MOST_OTHER_PLANS: usize = 3;

#[derive(Clone)]
pub struct Estimate {
    pub fit: Fit,
    pub claims: Result<Vec<Claim>, NoPlan>,
    /// What its unbound pods would use outside its domains.
    pub usage: Usage,
    /// The pods that have no room.
    pub lacking: Vec<Pods>,
    /// Some of its pods find no free room, and outrank pods that have some.
    pub may_preempt: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fit {
    Yes,
    /// There is room as far as it is counted, but the scheduler has rules that are not.
    Unknown,
    /// The JobSet lacks this.
    No(String),
    /// The JobSet seems to lack this, but the estimate may be wrong.
    Doubtful(String),
}

/// Whether a JobSet fits, and on what terms.
#[derive(Clone, Copy)]
pub struct FitQuery<'a> {
    pub index: usize,
    pub jobset: &'a QueuedJobSet,
    /// The capacity does not count its own pods and claims, and all its pods are to be placed.
    pub is_from_scratch: bool,
    /// Stages that wait for another to be Ready count too.
    pub counts_awaited: bool,
    pub now: Time,
}

impl Estimate {
    fn new(fit: Fit, claims: Result<Vec<Claim>, NoPlan>) -> Self {
        Self { fit, claims, usage: Usage::default(), lacking: Vec::new(), may_preempt: false }
    }
}

impl Fit {
    pub fn lack(&self) -> Option<&str> {
        match self {
            Self::Yes | Self::Unknown => None,
            Self::No(lack) | Self::Doubtful(lack) => Some(lack),
        }
    }

    pub fn has_room(&self) -> bool {
        self.lack().is_none()
    }

    pub fn is_ruled_out(&self) -> bool {
        matches!(self, Self::No(_))
    }
}

impl FitQuery<'_> {
    /// `credit` is added to what is free.
    pub fn estimate(&self, capacity: &Capacity, credit: &Usage) -> Estimate {
        let (jobset, mut view) = (self.jobset, capacity.for_jobset(self.index, credit.clone()));
        view.reader = Some(&*jobset.namespace);
        let estimate = self.leaving_room_for_unplaced_pods(&view);
        // The scheduler, too, preempts only if it must.
        let is_lacking =
            |part: &&Part| estimate.lacking.iter().any(|pods| Arc::ptr_eq(&pods.shape, &part.shape));
        let limits = || jobset.parts.iter().filter(is_lacking).map(|part| part.preempts_below);
        let finds_victims = |priority: &i32| capacity.has_pods_below(*priority);
        let may_preempt = limits().max().flatten().filter(finds_victims).is_some();
        let Some(priority) = limits().min().flatten().filter(finds_victims) else {
            return Estimate { may_preempt, ..estimate };
        };
        view.preempts_below = priority;
        Estimate { may_preempt, ..self.leaving_room_for_unplaced_pods(&view) }
    }

    /// The pods that the scheduler would preempt in those of the claims' domains to which no pod has been sent yet.
    pub fn victims_in<'a>(&self, capacity: &'a Capacity, claims: &[Claim]) -> Vec<&'a Arc<Pod>> {
        let jobset = self.jobset;
        let mut view = capacity.for_jobset(self.index, jobset.placed_usage.clone());
        view.preempts_below = jobset.preempts_below().unwrap_or(i32::MIN);
        let open = jobset.claimed(claims).into_iter().filter(|(_, owner, _)| !owner.pinned);
        open.flat_map(|(need, _, it)| {
            view.victims_for(&need.pods, &capacity.nodes.in_domain(&it.key, &it.value))
        })
        .collect()
    }

    /// The pods that it still has to find room for.
    pub fn pods(&self, counts: impl Fn(&Part) -> bool) -> Vec<Pods> {
        let parts =
            self.jobset.parts.iter().filter(|part| counts(part) && (self.counts_awaited || !part.is_awaited));
        let pods =
            parts.map(|part| if self.is_from_scratch { part.pods(part.wanted) } else { part.unbound() });
        pods.filter(|pods| pods.count > 0).collect()
    }

    /// A JobSet's domains may take the nodes that its other pods need. If so, other domains are tried.
    fn leaving_room_for_unplaced_pods(&self, view: &CapacityFor) -> Estimate {
        let first = self.estimate_in(view);
        if self.jobset.needs.is_empty() || first.fit.has_room() {
            return first;
        }
        let (mut view, mut last) = (view.clone(), first.clone());
        for _ in 0..MOST_OTHER_PLANS {
            let Ok(claims) = &last.claims else { break };
            let claimed = claims.iter().flat_map(|it| view.capacity.nodes.in_domain(&it.key, &it.value));
            let needed = view.pack(&last.lacking, &Vec::from_iter(BTreeSet::from_iter(claimed))).usage.0;
            if needed.keys().all(|node| view.avoided.contains(node)) {
                break;
            }
            view.avoided.extend(needed.into_keys());
            last = self.estimate_in(&view);
            if last.fit.has_room() {
                return last;
            }
        }
        first
    }

    fn estimate_in(&self, view: &CapacityFor) -> Estimate {
        let (jobset, nodes, stands) = (self.jobset, view.capacity.nodes, !self.is_from_scratch);
        let with_credit = |own: &Usage| {
            let mut view = view.clone();
            view.credit.add(own, stands.into());
            view
        };
        let held = if stands { &jobset.entry.claims[..] } else { &[] };
        let claims = match placement::plan(&with_credit(&jobset.placed_usage), &jobset.needs, held, self.now)
        {
            Ok(claims) => claims,
            Err(why) => {
                let lacking = jobset.needs.iter().flat_map(|need| need.pods.clone()).collect();
                return Estimate { lacking, ..Estimate::new(Fit::No(why.to_string()), Err(why)) };
            }
        };
        let has_unknown_rules = jobset.parts.iter().any(|part| part.shape.has_unknown_rules);
        let fit = if has_unknown_rules { Fit::Unknown } else { Fit::Yes };
        let pods = self.pods(|part| !part.placed);
        if pods.is_empty() {
            return Estimate::new(fit, Ok(claims));
        }

        let claimed: HashSet<_> =
            claims.iter().flat_map(|claim| nodes.in_domain(&claim.key, &claim.value)).collect();
        let (mut open, view) = (view.open_nodes(), with_credit(&jobset.leaving));
        open.retain(|node| !claimed.contains(node));
        let packing = view.pack(&pods, &open);
        // The scheduler has bound a pod where the estimate sees no such resource.
        let is_disproved = || {
            jobset.parts.iter().any(|part| {
                part.bound.iter().any(|&node| part.shape.copies(|resource| nodes[node].supply(resource)) == 0)
            })
        };
        let fit = match view.explain(&packing, &open) {
            None => fit,
            Some(lack) if packing.is_inconclusive || is_disproved() => Fit::Doubtful(lack),
            Some(lack) => Fit::No(lack),
        };
        Estimate { usage: packing.usage, lacking: packing.lacking, ..Estimate::new(fit, Ok(claims)) }
    }
}

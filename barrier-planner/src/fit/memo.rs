//! Answers that JobSets share within a pass. A long queue has few kinds of JobSet, and each answer looks at every node.

use std::{cell::RefCell, collections::HashMap, sync::Arc};

use barrier_kube::capacity::{Pods, Shape};

use super::{
    capacity::{Capacity, Nodes, Usage},
    estimate::{Estimate, FitQuery},
    node_set::NodeSet,
    placement::Need,
};
use crate::model::jobset::{Part, QueuedJobSet};

#[derive(Default)]
pub struct NodeSets(RefCell<HashMap<Arc<Shape>, NodeSet>>);

/// The estimates that found no room in one [`Capacity`], each with the version that it was made at.
#[derive(Default)]
pub struct Lacks<'a>(RefCell<HashMap<Kind<'a>, (u64, Estimate)>>);

/// All that an estimate reads of a JobSet that has nothing on any node.
#[derive(PartialEq, Eq, Hash)]
struct Kind<'a> {
    parts: &'a [Part],
    needs: &'a [Need],
    /// What is said of a domain depends on who is told.
    reader: Option<&'a str>,
    is_from_scratch: bool,
    counts_awaited: bool,
}

impl NodeSets {
    pub fn of(&self, pods: impl IntoIterator<Item = Pods>, nodes: &Nodes) -> NodeSet {
        let (mut known, mut all) = (self.0.borrow_mut(), NodeSet::default());
        for Pods { shape, .. } in pods {
            all.add(known.entry(shape).or_insert_with_key(|shape| NodeSet::of(shape, nodes)));
        }
        all
    }
}

impl<'a> Lacks<'a> {
    /// The same as [`FitQuery::estimate`].
    pub fn estimate(&self, query: FitQuery<'a>, capacity: &Capacity, credit: &Usage) -> Estimate {
        let FitQuery { jobset, is_from_scratch, counts_awaited, .. } = query;
        if !holds_nothing(jobset) || !credit.0.is_empty() {
            return query.estimate(capacity, credit);
        }
        let reader = jobset.needs.first().map(|_| &*jobset.namespace);
        let kind =
            Kind { parts: &jobset.parts, needs: &jobset.needs, reader, is_from_scratch, counts_awaited };
        let mut known = self.0.borrow_mut();
        if let Some((_, lack)) = known.get(&kind).filter(|(version, _)| *version == capacity.version()) {
            debug_assert_eq!(lack.fit, query.estimate(capacity, credit).fit);
            return lack.clone();
        }
        let estimate = query.estimate(capacity, credit);
        if !estimate.fit.has_room() {
            known.insert(kind, (capacity.version(), estimate.clone()));
        }
        estimate
    }
}

fn holds_nothing(jobset: &QueuedJobSet) -> bool {
    jobset.parts.iter().all(|part| part.gated == part.created)
        && jobset.entry.claims.is_empty()
        && jobset.placed_usage.0.is_empty()
        && jobset.leaving.0.is_empty()
}

//! Answers that JobSets share within a pass. A long queue has few kinds of JobSet, and each answer looks at every node.

use std::{cell::RefCell, collections::HashMap, sync::Arc};

use barrier_kube::capacity::{Pods, Shape};

use super::{
    estimate::{Estimate, Question},
    node_set::NodeSet,
    request::{Part, Request},
};
use crate::fit::{
    capacity::{Capacity, Nodes, Usage},
    placement::Need,
};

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
    /// The same as [`Question::estimate`].
    pub fn estimate(&self, question: Question<'a>, capacity: &Capacity, credit: &Usage) -> Estimate {
        let Question { request, is_from_scratch, counts_awaited, .. } = question;
        if !holds_nothing(request) || !credit.0.is_empty() {
            return question.estimate(capacity, credit);
        }
        let kind = Kind { parts: &request.parts, needs: &request.needs, is_from_scratch, counts_awaited };
        let mut known = self.0.borrow_mut();
        if let Some((_, lack)) = known.get(&kind).filter(|(version, _)| *version == capacity.version()) {
            debug_assert_eq!(lack.fit, question.estimate(capacity, credit).fit);
            return lack.clone();
        }
        let estimate = question.estimate(capacity, credit);
        if !estimate.fit.has_room() {
            known.insert(kind, (capacity.version(), estimate.clone()));
        }
        estimate
    }
}

fn holds_nothing(request: &Request) -> bool {
    request.parts.iter().all(|part| part.gated == part.created)
        && request.entry.claims.is_empty()
        && request.placed_usage.0.is_empty()
        && request.leaving.0.is_empty()
}

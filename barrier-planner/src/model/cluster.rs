//! What the rules are told of the cluster.

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

use barrier_core::Time;
use barrier_kube::capacity::Shape;

use super::timeouts::Timeouts;
use crate::fit::{capacity::Capacity, quota::Quota};

#[derive(Clone)]
pub struct Cluster<'a> {
    /// With the reservations and claims of the verdicts so far.
    pub current: Capacity<'a>,
    /// With only the pods that do not end by themselves.
    pub when_drained: Capacity<'a>,
    /// With those and the pods that belong to no Job. `None` if that makes no difference to any JobSet.
    pub when_jobs_end: Option<Capacity<'a>>,
    /// By namespace.
    pub quotas: BTreeMap<String, Quota>,
    pub outsiders: Rc<[Outsider]>,
    pub max_placeholders: usize,
    pub now: Time,
    pub timeouts: Timeouts,
}

/// Pods that are alike, have no node, and may need a node that a JobSet has claimed or holds in vain.
pub struct Outsider {
    /// Which of the JobSets being planned for, if any.
    pub jobset: Option<usize>,
    pub shape: Arc<Shape>,
    pub priority: i32,
    pub may_preempt: bool,
    /// How many the scheduler has refused, and when the oldest was created.
    pub refused: usize,
    pub since: Time,
    /// Where the scheduler is making room for the others.
    pub nominated: Vec<usize>,
}

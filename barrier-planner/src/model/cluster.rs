//! What the rules are told of the cluster.

use std::collections::BTreeMap;

use barrier_core::Time;

use super::timeouts::Timeouts;
use crate::fit::{capacity::Capacity, quota::Quota};

#[derive(Clone)]
pub struct Cluster<'a> {
    /// With the reservations and claims of the verdicts so far.
    pub current: Capacity<'a>,
    /// With only the pods that do not end by themselves.
    pub when_drained: Capacity<'a>,
    /// By namespace.
    pub quotas: BTreeMap<String, Quota>,
    pub now: Time,
    pub timeouts: Timeouts,
}

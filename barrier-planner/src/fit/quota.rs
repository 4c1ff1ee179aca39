//! What a namespace's ResourceQuotas leave. Pods take quota as they are created, even behind our gate.

use barrier_core::text::printable;
use barrier_kube::capacity::{Resources, describe};

#[derive(Clone, Debug, Default)]
pub struct Quota {
    pub limits: Vec<Limit>,
    /// A quota with scopes is not among `limits`, and may refuse a pod all the same.
    pub has_scopes: bool,
}

#[derive(Clone, Debug)]
pub struct Limit {
    pub resource: String,
    pub free: i128,
    /// What is free once all pods that end by themselves have.
    pub when_drained: i128,
}

impl Quota {
    /// What it lacks for `wanted`, like `2 pod slots`, if `credit` were given back.
    pub fn lack(&self, wanted: &Resources, credit: &Resources) -> Option<String> {
        self.limits.iter().find_map(|Limit { resource, free, .. }| {
            let short = wanted.get(resource).saturating_sub(free.saturating_add(credit.get(resource)).max(0));
            (short > 0).then(|| describe(&printable(resource, 100), short))
        })
    }

    pub fn could_hold(&self, whole: &Resources) -> bool {
        self.limits.iter().all(|limit| whole.get(&limit.resource) <= limit.when_drained.max(0))
    }

    /// Whether both ask for something that is limited.
    pub fn is_shared_by(&self, one: &Resources, other: &Resources) -> bool {
        self.limits.iter().any(|Limit { resource, .. }| one.get(resource) > 0 && other.get(resource) > 0)
    }
}

//! The placeholder pods that exist.

use std::{collections::BTreeMap, sync::Arc};

use barrier_core::Time;
use barrier_kube::api::{
    names::{NAMED_DOMAIN, PLACEHOLDER_OF},
    pod::Pod,
    time::from_api,
};
use kube::ResourceExt;

use super::{candidate::Candidate, node_index::NodeIndex};
use crate::model::{
    config::PlannerConfig,
    jobset::{Placeholders, QueuedJobSet},
};

/// The chart's PriorityClasses, which never preempt. Cluster Autoscaler ignores pods below this priority.
pub const PRIORITY: i32 = -10;
/// Of the refused pods that cannot preempt a placeholder, this many are looked at.
const MOST_BLOCKED: usize = 256;

/// Gives each candidate its placeholders, and returns all the others.
pub fn hand_out(
    labelled: &[Arc<Pod>],
    candidates: &mut [Candidate],
    config: &PlannerConfig,
) -> Vec<Arc<Pod>> {
    let mut by_jobset = BTreeMap::<_, Vec<_>>::new();
    for (jobset, pod) in labelled.iter().filter_map(|pod| Some((config.placeholder_of(pod)?, pod))) {
        by_jobset.entry(jobset).or_default().push(pod.clone());
    }
    for candidate in candidates {
        candidate.placeholders = by_jobset.remove(&*candidate.id.uid).unwrap_or_default();
    }
    by_jobset.into_values().flatten().collect()
}

/// Tells each JobSet of its placeholders.
pub fn observe(
    queue: &mut [QueuedJobSet],
    candidates: &[Candidate],
    index: &NodeIndex,
    pods: &[Arc<Pod>],
    config: &PlannerConfig,
) {
    if candidates.iter().all(|candidate| candidate.placeholders.is_empty()) {
        return;
    }
    let blocked = pods.iter().filter(|pod| {
        let cannot_preempt = !pod.spec.may_preempt() || pod.spec.priority <= PRIORITY;
        cannot_preempt && pod.is_refused() && !pod.is_over() && config.placeholder_of(pod).is_none()
    });
    let blocked: Vec<_> = blocked.take(MOST_BLOCKED).map(|pod| pod.spec.shape()).collect();
    let is_wanted = |&node: &usize| {
        let node = &index.nodes[node];
        blocked.iter().any(|shape| shape.could_run_on(node))
    };
    for (queued, candidate) in queue.iter_mut().zip(candidates) {
        for (owner, pods) in by_owner(candidate) {
            let nodes: Vec<_> = pods.iter().filter_map(|pod| index.node_of(pod)).collect();
            let placeholders = Placeholders {
                has_unbound: nodes.len() < pods.len(),
                created: pods.iter().map(|pod| created(pod)).min().unwrap_or_default(),
                named_domain: named_domain(&pods).cloned(),
                is_in_the_way: nodes.iter().any(is_wanted),
                nodes,
            };
            queued.placeholders.insert(owner.to_owned(), placeholders);
        }
    }
}

pub fn by_owner(candidate: &Candidate) -> BTreeMap<&str, Vec<&Arc<Pod>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for pod in &candidate.placeholders {
        let owner = pod.annotations().get(PLACEHOLDER_OF).and_then(|whose| whose.rsplit(' ').next());
        groups.entry(owner.unwrap_or_default()).or_default().push(pod);
    }
    groups
}

pub fn named_domain<'a>(pods: &[&'a Arc<Pod>]) -> Option<&'a String> {
    pods.first()?.annotations().get(NAMED_DOMAIN)
}

pub fn created(pod: &Pod) -> Time {
    pod.metadata.creation_timestamp.as_ref().map(from_api).unwrap_or_default()
}

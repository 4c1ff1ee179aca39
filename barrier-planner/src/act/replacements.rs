//! Pods that are replaced because they avoid nodes that their JobSet no longer does.

use std::sync::Arc;

use barrier_kube::{api::pod::Pod, call::ApiCall};

use super::outcome::Outcome;

/// An affinity cannot be taken back, so a pod that finds no node with an exclusion that is no longer wanted is replaced.
pub fn replacements(outcome: &Outcome) -> Vec<ApiCall> {
    let (candidate, verdict) = (&outcome.candidate, outcome.verdict());
    let is_stranded = |pod: &&Arc<Pod>| {
        let added = candidate.workload.jobset().added_exclusions(pod).unwrap_or_default();
        added.iter().any(|node| !verdict.avoided_nodes.contains(node))
    };
    if candidate.is_paused || candidate.workload.jobset().spec.suspend || verdict.yields_now() {
        return Vec::new();
    }
    let refused = candidate.workload.live_pods().filter(|pod| pod.is_refused());
    refused.filter(is_stranded).cloned().map(ApiCall::ReplacePod).collect()
}

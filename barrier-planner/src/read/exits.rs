//! A JobSet that has preempted others waits out their grace periods, which may be long. That is no stall.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use barrier_core::Time;
use barrier_kube::api::{names::upstream, pod::Pod, time::from_api};
use kube::ResourceExt;

use super::{candidate::Candidate, node_index::NodeIndex};

/// A pod that is still there this long after its grace period may be on a dead node, and never go.
const OVERDUE_AFTER: Duration = Duration::from_secs(30);

pub fn note_awaited(candidates: &mut [Candidate], index: &NodeIndex, pods: &[Arc<Pod>], now: Time) {
    let is_pending = |pod: &&Arc<Pod>| pod.is_ungated() && pod.spec.node_name.is_none();
    let mut pending =
        candidates.iter_mut().filter(|it| it.workload.live_pods().any(|pod| is_pending(&pod))).peekable();
    if pending.peek().is_none() {
        return;
    }
    // The deletion timestamp is the end of the grace period.
    let is_exiting = |pod: &&Arc<Pod>| {
        pod.metadata.deletion_timestamp.as_ref().is_some_and(|end| now < from_api(end) + OVERDUE_AFTER)
    };
    let mut exiting = BTreeMap::<_, Vec<_>>::new();
    for (node, pod) in pods.iter().filter(is_exiting).filter_map(|pod| Some((index.node_of(pod)?, pod))) {
        exiting.entry(node).or_default().push(pod.labels().get(upstream::JOBSET_UID).map(String::as_str));
    }
    for candidate in pending {
        let claimed =
            candidate.entry.claims.iter().flat_map(|claim| index.nodes.in_domain(&claim.key, &claim.value));
        let nominated =
            candidate.workload.live_pods().filter_map(|pod| index.named(&pod.status.nominated_node_name));
        let mut others = claimed.chain(nominated).filter_map(|node| exiting.get(&node)).flatten();
        let awaits_exits = !exiting.is_empty() && others.any(|jobset| *jobset != Some(&*candidate.id.uid));
        drop(others);
        candidate.awaits_exits = awaits_exits;
    }
}

//! The nodes that a JobSet avoids, from its Barrier and in its pods.

use std::sync::Arc;

use barrier_kube::{
    api::{
        barrier::Barrier,
        history::{AvoidedNode, PREFLIGHT_FAILED},
        jobset::ReplicatedJob,
        pod::{Pod, PodSpec},
        time::from_api,
    },
    capacity::{Operator, Requirement, Shape},
    request::Request,
};

use crate::{admission::BadNode, pass::Outcome};

pub fn of(barrier: Option<&Barrier>) -> Vec<BadNode> {
    let avoided =
        barrier.and_then(|barrier| barrier.status.as_ref()).into_iter().flat_map(|it| &it.avoided_nodes);
    let read = |node: &AvoidedNode| BadNode {
        name: node.name.clone(),
        failed_check: (node.reason == PREFLIGHT_FAILED).then(|| from_api(&node.at)),
    };
    avoided.map(read).collect()
}

/// Takes out of a pod's shape what lifting its gate has added, as each pass decides on that afresh.
pub fn forget_exclusions(shape: &mut Shape, pod: &PodSpec, template: &ReplicatedJob) {
    let added = pod.added_exclusions(template.pod());
    if added.is_empty() {
        return;
    }
    let is_ours = |requirement: &Requirement| {
        requirement.key.is_none()
            && matches!(&requirement.operator, Operator::NotIn(nodes) if nodes.iter().any(|node| added.contains(&node)))
    };
    shape.affinities.iter_mut().flatten().for_each(|term| term.retain(|requirement| !is_ours(requirement)));
    shape.affinities.retain(|terms| terms.iter().any(|term| !term.is_empty()));
}

/// An affinity cannot be taken back, so a pod that finds no node with one that is no longer wanted is replaced.
pub fn replacements(Outcome { candidate, verdict, .. }: &Outcome) -> Vec<Request> {
    let is_stranded = |pod: &&Arc<Pod>| {
        let added = candidate.workload.jobset().added_exclusions(pod).unwrap_or_default();
        added.iter().any(|node| !verdict.avoided_nodes.contains(node))
    };
    if candidate.is_paused || candidate.workload.jobset().spec.suspend || verdict.yields_now {
        return Vec::new();
    }
    let refused = candidate.workload.live_pods().filter(|pod| pod.is_refused());
    refused.filter(is_stranded).cloned().map(Request::ReplacePod).collect()
}

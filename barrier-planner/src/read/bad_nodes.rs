//! The nodes that a JobSet avoids, from its Barrier and in its pods.

use barrier_kube::{
    api::{
        barrier::Barrier,
        history::{AvoidedNode, PREFLIGHT_FAILED},
        jobset::ReplicatedJob,
        pod::PodSpec,
        time::from_api,
    },
    capacity::{Operator, Requirement, Shape},
};

use crate::model::jobset::BadNode;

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

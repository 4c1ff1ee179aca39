//! A scheduler's extender may manage a resource that no node lists and that the scheduler ignores. Only the scheduler's
//! configuration says so, which cannot be read.

use std::{collections::BTreeSet, sync::Arc};

use barrier_kube::{
    api::{pod::Pod, shape::is_accelerator},
    capacity::Resources,
};

use super::{inventory::extended, node_index::NodeIndex};
use crate::model::jobset::{Provisioning, QueuedJobSet};

/// Leaves such resources to the scheduler. A bound pod that asks for one is proof, and may be a placeholder. A JobSet
/// that asks no autoscaler does without proof, unless the resource is an accelerator, whose nodes may be yet to come.
pub fn ignore_their_resources(queue: &mut [QueuedJobSet], index: &NodeIndex, pods: &[Arc<Pod>]) {
    let shapes = queue.iter().flat_map(|jobset| &jobset.parts).map(|part| &part.shape);
    let mut unlisted: BTreeSet<_> = shapes.flat_map(|shape| extended(shape)).collect();
    unlisted.retain(|name| {
        !index.constraints.devices.has_class_for(name)
            && index.nodes.iter().all(|node| !node.allocatable.names(name))
    });
    let unlisted: Vec<_> = unlisted.into_iter().map(str::to_owned).collect();
    let mut bound = Resources::default();
    for pod in pods.iter().take_while(|_| !unlisted.is_empty()).filter(|pod| index.node_of(pod).is_some()) {
        bound.raise_to(&pod.spec.requests());
    }
    for jobset in queue {
        let may_grow = jobset.may_scale_up || jobset.provisioning != Provisioning::Unused;
        for name in unlisted.iter().filter(|name| bound.get(name) > 0 || !(may_grow || is_accelerator(name)))
        {
            jobset.change_shapes(
                |part| part.shape.requests.get(name) > 0,
                |shape| {
                    shape.requests.overwrite(&[(name.as_str(), 0)].into_iter().collect());
                    shape.has_unknown_rules = true;
                },
            );
        }
    }
}

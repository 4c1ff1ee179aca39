//! Nodes and their pods, as the planner sees them.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use barrier_core::capacity::{Capacity, Nodes, Resources, Tenant};
use kube::ResourceExt;

use super::candidate::Candidate;
use crate::api::{
    names::upstream,
    node::Node,
    pod::{Pod, controller},
};

pub struct NodeIndex<'a> {
    objects: &'a [Arc<Node>],
    pub nodes: Nodes,
    by_name: HashMap<&'a str, usize>,
    /// The `namespaced-job` labels that somebody else has set.
    pub reserved_by_hand: HashSet<&'a str>,
}

impl<'a> NodeIndex<'a> {
    pub fn new(objects: &'a [Arc<Node>]) -> Self {
        Self {
            objects,
            nodes: Nodes::new(objects.iter().map(|node| node.facts()).collect()),
            by_name: objects
                .iter()
                .enumerate()
                .filter_map(|(index, node)| Some((node.metadata.name.as_deref()?, index)))
                .collect(),
            reserved_by_hand: objects
                .iter()
                .filter_map(|node| node.reserved_by_hand())
                .map(String::as_str)
                .collect(),
        }
    }

    /// Where a pod takes up room.
    pub fn node_of(&self, pod: &Pod) -> Option<usize> {
        self.by_name.get(pod.spec.node_name.as_deref()?).copied().filter(|_| !pod.has_finished())
    }

    /// The capacity as it is, and as it would be once every pod that ends by itself has.
    pub fn capacities(&self, pods: &[Arc<Pod>], candidates: &[Candidate]) -> (Capacity<'_>, Capacity<'_>) {
        let jobsets: HashMap<_, _> = candidates
            .iter()
            .enumerate()
            .map(|(index, candidate)| (candidate.workload.jobset().metadata.uid.as_ref(), index))
            .collect();
        let (mut current, mut when_drained) = (Capacity::new(&self.nodes), Capacity::new(&self.nodes));
        for (node, pod) in pods.iter().filter_map(|pod| Some((self.node_of(pod)?, pod))) {
            let tenant = controller(&pod.metadata).filter(|owner| owner.kind == "Job").map(|job| Tenant {
                jobset: pod
                    .labels()
                    .get(upstream::JOBSET_UID)
                    .and_then(|uid| jobsets.get(&Some(uid)))
                    .copied(),
                name: format!("{}/{}", pod.namespace().unwrap_or_default(), job.name).into(),
            });
            let requests = pod.spec.requests();
            current.bind(node, &requests, tenant.as_ref());
            if pod.spec.restart_policy.as_deref().is_none_or(|policy| policy == "Always") && !pod.is_over() {
                when_drained.bind(node, &requests, None);
            }
        }
        for (node, job) in self
            .objects
            .iter()
            .enumerate()
            .filter_map(|(index, node)| Some((index, node.reserved_by_hand()?)))
        {
            let tenant = Tenant { jobset: None, name: format!("{job}, whose label was set by hand").into() };
            [&mut current, &mut when_drained]
                .into_iter()
                .for_each(|capacity| capacity.bind(node, &Resources::default(), Some(&tenant)));
        }
        (current, when_drained)
    }
}

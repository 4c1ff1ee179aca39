//! The nodes, as the planner sees them.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use barrier_kube::{
    api::{node::Node, pod::Pod},
    workload::catalog::Catalog,
};

use super::constraints::Constraints;
use crate::fit::capacity::Nodes;

pub struct NodeIndex<'a> {
    pub objects: &'a [Arc<Node>],
    pub nodes: Nodes,
    pub constraints: Constraints<'a>,
    by_name: HashMap<&'a str, usize>,
    /// The nodes that have a bad condition.
    pub unhealthy: Vec<usize>,
    /// The `namespaced-job` labels that somebody else has set.
    pub reserved_by_hand: HashSet<&'a str>,
}

impl<'a> NodeIndex<'a> {
    pub fn new(objects: &'a [Arc<Node>], catalog: &'a Catalog) -> Self {
        let constraints = Constraints::new(catalog);
        let with_devices = |node: &Arc<Node>| {
            let mut facts = node.facts();
            if let Some(devices) = constraints.devices.supply.get(&*facts.name) {
                Arc::make_mut(&mut facts).allocatable.raise_to(devices);
            }
            facts
        };
        Self {
            objects,
            nodes: Nodes::new(objects.iter().map(with_devices).collect()),
            constraints,
            unhealthy: (0..objects.len()).filter(|&node| objects[node].bad_condition.is_some()).collect(),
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
        self.named(pod.spec.node_name.as_deref()?).filter(|_| !pod.has_finished())
    }

    pub fn named(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }
}

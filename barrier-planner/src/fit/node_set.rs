//! Which JobSets compete for the same nodes.

use std::sync::Arc;

use barrier_kube::capacity::Shape;

use super::{capacity::Nodes, placement::Need};

/// The nodes that some pods could use if those were empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeSet {
    /// A bit for each node.
    nodes: Vec<u64>,
    /// Pods that no node could take yet, which compete only with pods of the same shape.
    without_nodes: Vec<Arc<Shape>>,
}

impl NodeSet {
    pub fn of(shape: &Arc<Shape>, nodes: &Nodes) -> Self {
        let mut set = Self { nodes: vec![0; nodes.len().div_ceil(64)], without_nodes: Vec::new() };
        let suits = nodes.suited_by(shape);
        let could_run = |&node: &usize| suits(node) && shape.is_within(&nodes[node]);
        (0..nodes.len()).filter(could_run).for_each(|node| set.insert(node));
        set.without_nodes.extend(set.nodes.iter().all(|&bits| bits == 0).then(|| shape.clone()));
        set
    }

    pub fn add(&mut self, other: &Self) {
        self.nodes.resize(other.nodes.len(), 0);
        self.nodes.iter_mut().zip(&other.nodes).for_each(|(ours, theirs)| *ours |= theirs);
        self.without_nodes.extend_from_slice(&other.without_nodes);
    }

    /// Adds the rest of each domain that it has a node of. Any pod there keeps a slice from claiming it.
    pub fn widen_to_domains(&mut self, needs: &[Need], nodes: &Nodes) {
        let before = self.clone();
        for need in needs {
            let domains = nodes.domains(&need.key);
            let usable = domains.values().filter(|domain| domain.iter().any(|&node| before.contains(node)));
            usable.flatten().for_each(|&node| self.insert(node));
        }
    }

    fn insert(&mut self, node: usize) {
        self.nodes[node / 64] |= 1 << (node % 64);
    }

    pub fn contains(&self, node: usize) -> bool {
        self.nodes.get(node / 64).is_some_and(|bits| bits & (1 << (node % 64)) != 0)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.nodes.iter().zip(&other.nodes).any(|(ours, theirs)| ours & theirs != 0)
            || self.without_nodes.iter().any(|shape| other.without_nodes.contains(shape))
    }
}

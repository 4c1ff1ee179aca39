//! Who stands in line with whom.

use std::sync::Arc;

use crate::capacity::{Nodes, Pods, Shape};

/// The nodes that some pods could use if those were empty.
#[derive(Clone, Debug, Default)]
pub struct Line {
    /// A bit for each node.
    nodes: Vec<u64>,
    /// Pods that no node could take yet, which stand in line only with their like.
    homeless: Vec<Arc<Shape>>,
}

impl Line {
    pub fn of(pods: impl IntoIterator<Item = Pods>, nodes: &Nodes) -> Self {
        let mut line = Self { nodes: vec![0; nodes.len().div_ceil(64)], homeless: Vec::new() };
        for Pods { shape, .. } in pods {
            let mut has_home = false;
            for (index, node) in nodes.iter().enumerate() {
                if shape.suits(node) && shape.copies(|resource| node.allocatable.get(resource)) > 0 {
                    line.nodes[index / 64] |= 1 << (index % 64);
                    has_home = true;
                }
            }
            line.homeless.extend((!has_home).then_some(shape));
        }
        line
    }

    pub fn meets(&self, other: &Self) -> bool {
        self.nodes.iter().zip(&other.nodes).any(|(ours, theirs)| ours & theirs != 0)
            || self.homeless.iter().any(|shape| other.homeless.contains(shape))
    }
}

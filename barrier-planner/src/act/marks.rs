//! Which nodes must have which marks.

use std::{collections::BTreeSet, sync::Arc};

use barrier_kube::{
    api::{
        names::{OWNER, SET_NAMESPACED_JOB},
        node::Node,
    },
    call::{Destination, MarkNode},
};
use kube::ResourceExt;

use crate::{fit::capacity::Nodes, read::candidate::Candidate};

/// For a server that retires. Pods under JobSet's node-selector strategy can go nowhere but to nodes with
/// their label, so those stay while their JobSet lives.
pub fn removals<'a>(nodes: &[Arc<Node>], candidates: impl Iterator<Item = &'a Candidate>) -> Vec<MarkNode> {
    let live: BTreeSet<_> = candidates.map(Candidate::name).collect();
    let is_needed = |node: &Node| {
        node.annotations().contains_key(SET_NAMESPACED_JOB)
            && node.claimed_for().is_some_and(|owner| live.contains(owner))
    };
    let marked = nodes.iter().filter(|node| !node.bears(None) && !is_needed(node));
    marked.map(|node| MarkNode { node: node.clone(), of: None }).collect()
}

/// For each node whose marks are not those of the claim that it lies in.
pub fn corrections(objects: &[Arc<Node>], nodes: &Nodes, mut wanted: Vec<Arc<Destination>>) -> Vec<MarkNode> {
    // A node that joins late may lie in two domains, and goes to the older claim.
    wanted.sort_by(|a, b| (a.claim.since, &a.marks.owner).cmp(&(b.claim.since, &b.marks.owner)));
    let mut owners = vec![None; nodes.len()];
    for destination in &wanted {
        let Destination { claim, marks, resources } = &**destination;
        for index in nodes.in_domain(&claim.key, &claim.value) {
            let (object, node) = (&objects[index], &nodes[index]);
            // A device plug-in that does not tolerate our taint must get onto a new node first.
            let is_equipped = resources.iter().all(|resource| node.allocatable.get(resource) > 0);
            let was_there = node.usable
                && object
                    .creation_timestamp()
                    .is_some_and(|created| created.0.as_second() < claim.since.0.as_secs() as i64);
            let is_marked = node.labels.get(OWNER) == Some(&marks.owner);
            if is_marked || (owners[index].is_none() && (is_equipped || was_there)) {
                owners[index] = Some(destination);
            }
        }
    }
    let wrong = objects.iter().zip(owners).filter(|(node, of)| !node.bears(of.map(|of| &of.marks)));
    wrong.map(|(node, of)| MarkNode { node: node.clone(), of: of.cloned() }).collect()
}

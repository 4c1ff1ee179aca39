//! Which nodes must have which marks.

use std::{collections::BTreeSet, sync::Arc};

use barrier_kube::{
    api::{
        names::OWNER,
        node::{Marks, Node},
    },
    call::{Destination, MarkNode},
};
use kube::ResourceExt;

use crate::{fit::capacity::Nodes, read::candidate::Candidate};

/// One claim's marks.
pub struct Wanted<'a> {
    pub destination: Arc<Destination>,
    /// What all its pods ask for beyond CPU and memory.
    pub resources: Vec<String>,
    /// With `None`, each node stays as open or closed as it is.
    pub closed_nodes: Option<&'a BTreeSet<usize>>,
}

/// For a server that places no pods any more.
pub fn removals<'a>(nodes: &[Arc<Node>], candidates: impl Iterator<Item = &'a Candidate>) -> Vec<MarkNode> {
    let live: BTreeSet<_> = candidates.map(Candidate::name).collect();
    wrong(nodes, nodes.iter().map(|node| node.marks_to_keep(|jobset| live.contains(jobset)).map(Arc::new)))
}

/// For each node whose marks are not those of the claim that it lies in. `taint` is the key, if there is to be one.
pub fn corrections(
    objects: &[Arc<Node>],
    nodes: &Nodes,
    mut wanted: Vec<Wanted>,
    taint: Option<&str>,
) -> Vec<MarkNode> {
    // A node that joins late may lie in two domains, and goes to the older claim.
    wanted.sort_by_cached_key(|it| (it.destination.claim.since, it.destination.marks.owner.clone()));
    let mut owners = vec![None; nodes.len()];
    for Wanted { destination, resources, closed_nodes } in &wanted {
        let Destination { claim, marks } = &**destination;
        let [open, closed] = [false, true].map(|is_closed| {
            Arc::new(taint.map_or_else(|| marks.clone(), |key| marks.clone().tainted(key, is_closed)))
        });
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
                let is_closed =
                    closed_nodes.map_or(is_marked && !object.has_soft_taint(), |it| it.contains(&index));
                owners[index] = Some(if is_closed { closed.clone() } else { open.clone() });
            }
        }
    }
    wrong(objects, owners)
}

fn wrong(nodes: &[Arc<Node>], wanted: impl IntoIterator<Item = Option<Arc<Marks>>>) -> Vec<MarkNode> {
    let wrong = nodes.iter().zip(wanted).filter(|(node, marks)| !node.bears(marks.as_deref()));
    wrong.map(|(node, marks)| MarkNode { node: node.clone(), marks }).collect()
}

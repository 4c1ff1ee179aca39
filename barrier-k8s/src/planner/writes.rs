//! The writes to pods and nodes that a plan calls for. A pass makes only some, so each patch is built on demand.

use std::sync::Arc;

use barrier_core::{capacity::Nodes, placement::Claim};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::api::{
    names::{OWNER, SCHEDULING_GATE},
    node::{Marks, Node},
    pod::Pod,
};

/// A claimed domain, and how that shows on its nodes.
pub(super) struct Destination {
    pub claim: Claim,
    pub marks: Marks,
    /// What all its pods ask for beyond CPU and memory.
    pub resources: Vec<String>,
}

/// A pod to let through to the scheduler.
pub struct UngatePod {
    pub pod: Arc<Pod>,
    pub(super) to: Option<Arc<Destination>>,
}

/// A node whose marks are wrong.
pub struct MarkNode {
    pub node: Arc<Node>,
    pub(super) of: Option<Arc<Destination>>,
}

impl UngatePod {
    /// The mark that its domain's nodes must have first.
    pub fn after(&self) -> Option<&str> {
        self.to.as_ref().map(|to| to.marks.owner.as_str())
    }

    /// Takes our gate off the pod, and sends it to its domain in the same write.
    pub fn patch(&self) -> json_patch::Patch {
        let pod = &self.pod;
        let gate = format!("/spec/schedulingGates/{}", pod.spec.gate().unwrap_or_default());
        let mut operations = vec![
            json!({"op": "test", "path": "/metadata/uid", "value": pod.uid()}),
            json!({"op": "test", "path": format!("{gate}/name"), "value": SCHEDULING_GATE}),
            json!({"op": "remove", "path": gate}),
        ];
        if let Some(Destination { claim, marks, .. }) = self.to.as_deref() {
            let mut selector = pod.spec.node_selector.clone();
            selector.insert(claim.key.clone(), claim.value.clone());
            operations.push(json!({"op": "add", "path": "/spec/nodeSelector", "value": selector}));
            // Also with taints off, so that turning them on keeps no pod out of its own domain.
            let ours = json!({"key": OWNER, "value": marks.owner, "effect": "NoSchedule"});
            let tolerations: Vec<_> =
                pod.spec.tolerations.iter().map(|theirs| json!(theirs)).chain([ours]).collect();
            operations.push(json!({"op": "add", "path": "/spec/tolerations", "value": tolerations}));
        }
        serde_json::from_value(operations.into()).unwrap_or_default()
    }
}

impl MarkNode {
    /// The mark that it is to have.
    pub fn owner(&self) -> Option<&str> {
        self.of.as_ref().map(|of| of.marks.owner.as_str())
    }

    pub fn patch(&self) -> Value {
        self.node.patch_for(self.of.as_ref().map(|of| &of.marks))
    }
}

pub(super) fn markings(
    objects: &[Arc<Node>],
    nodes: &Nodes,
    mut wanted: Vec<Arc<Destination>>,
) -> Vec<MarkNode> {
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

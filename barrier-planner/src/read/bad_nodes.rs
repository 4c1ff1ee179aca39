//! The nodes that a JobSet avoids, from its Barrier, from their conditions, and in its pods.

use std::sync::Arc;

use barrier_kube::{
    api::{
        barrier::Barrier,
        history::{AvoidedNode, PREFLIGHT_FAILED},
        jobset::ReplicatedJob,
        pod::PodSpec,
        remedy::RemedyReason,
        time::from_api,
    },
    capacity::{Node, Operator, Requirement, Shape},
};

use super::node_index::NodeIndex;
use crate::model::jobset::{BadNode, QueuedJobSet};

/// Each is a requirement in the node affinity of every new pod.
const MOST_FOR_CONDITIONS: usize = 32;

/// A pod that has failed right after a restart in place, and whose replacement prefers another node.
#[derive(Clone, Debug)]
pub struct LastChoice {
    /// What the names of both pods start with.
    pub prefix: String,
    pub node: String,
}

pub fn of(barrier: Option<&Barrier>) -> Vec<BadNode> {
    let avoided =
        barrier.and_then(|barrier| barrier.status.as_ref()).into_iter().flat_map(|it| &it.avoided_nodes);
    let read = |node: &AvoidedNode| BadNode {
        name: node.name.clone(),
        failed_check: (node.reason == PREFLIGHT_FAILED).then(|| from_api(&node.at)),
        is_in_use: node.is_in_use,
        is_replaceable: false,
    };
    avoided.map(read).collect()
}

/// It holds until the gang's next round.
pub fn last_choice(barrier: Option<&Barrier>) -> Option<LastChoice> {
    let history = &barrier?.status.as_ref()?.history;
    let round = history
        .iter()
        .rfind(|round| round.remedy.as_ref().is_some_and(|it| it.is_for(RemedyReason::FailedAtOnce)))?;
    let is_latest = history.iter().all(|other| other.gang != round.gang || other.round <= round.round);
    let [lost] = &round.suspects[..] else { return None };
    let (prefix, _) = lost.pod.rsplit_once('-').filter(|_| is_latest && !lost.node.is_empty())?;
    Some(LastChoice { prefix: format!("{prefix}-"), node: lost.node.clone() })
}

/// Adds the nodes that have a bad condition and that the scheduler would use, and what is known of those in use.
pub fn add_health(jobset: &mut QueuedJobSet, index: &NodeIndex) {
    let shapes = || jobset.parts.iter().map(|part| &part.shape);
    let suits = |node: &usize| shapes().any(|shape| shape.could_run_on(&index.nodes[*node]));
    if jobset.uses_bad_nodes() {
        // Health agents cordon what they find, so cordons and taints must not hide those nodes.
        let is_for_it =
            |node: &&Arc<Node>| shapes().any(|shape| shape.selects(node) && shape.is_within(node));
        let unhealthy = index.unhealthy.iter().map(|&node| &index.nodes[node]).filter(is_for_it).count();
        jobset.doubts_conditions =
            unhealthy > 1 && unhealthy * 5 > index.nodes.iter().filter(is_for_it).count();
        let can_grow = || {
            shapes().all(|shape| index.constraints.catalog.node_pools.all().any(|pool| pool.may_suit(shape)))
        };
        for bad in jobset.bad_nodes.iter_mut().filter(|bad| bad.is_in_use) {
            bad.is_replaceable = index.named(&bad.name).is_some_and(|node| !suits(&node))
                && jobset.needs.is_empty()
                && can_grow();
        }
    }
    let unhealthy = index
        .unhealthy
        .iter()
        .copied()
        .take_while(|_| jobset.lacks_nodes() || jobset.uses_bad_nodes() || !jobset.spares.is_empty());
    let names = unhealthy.filter(suits).map(|node| &index.nodes[node].name);
    let new =
        names.filter(|name| jobset.bad_nodes.iter().all(|bad| bad.name != **name)).take(MOST_FOR_CONDITIONS);
    let new = Vec::from_iter(new.map(|name| BadNode { name: name.clone(), ..BadNode::default() }));
    jobset.bad_nodes.extend(new);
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

//! Which gates are lifted, and which nodes are marked first.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use barrier_core::Time;
use barrier_kube::{
    admission::Entry,
    api::{child::Child, pod::Pod},
    call::{Destination, MarkNode, UngatePod},
};
use kube::ResourceExt;

use super::{
    marks,
    outcome::Outcome,
    spares::{self, SpareWrites},
};
use crate::{
    model::{
        config::{PlannerConfig, Role},
        jobset::Activity,
    },
    read::{node_index::NodeIndex, provision::Provision},
};

pub struct Writes {
    /// For each outcome.
    pub ungates: Vec<Vec<UngatePod>>,
    pub spares: Vec<SpareWrites>,
    pub marks: Vec<MarkNode>,
}

/// `granted` is, for each outcome, the part of its entry that may be acted on. The nodes of its other
/// claims are left as they are.
pub fn writes(
    outcomes: &[Outcome],
    granted: &[Entry],
    index: &NodeIndex,
    config: &PlannerConfig,
    now: Time,
) -> Writes {
    let (mut ungates, mut destinations, mut withheld) = (Vec::new(), Vec::new(), BTreeSet::new());
    for (outcome, granted) in outcomes.iter().zip(granted) {
        let (Outcome { candidate, inventory, .. }, verdict) = (outcome, outcome.verdict());
        let owners: BTreeSet<_> = granted.claims.iter().map(|claim| claim.owner.as_str()).collect();
        let mut claimed = BTreeMap::new();
        for claim in &verdict.entry.claims {
            let destination =
                Arc::new(Destination { claim: claim.clone(), marks: inventory.marks(candidate, claim) });
            if owners.contains(claim.owner.as_str()) {
                claimed.insert(claim.owner.as_str(), destination.clone());
            } else {
                withheld.insert(destination.marks.owner.clone());
            }
            let (mut resources, closed_nodes) =
                (inventory.extended_resources(&claim.owner), verdict.closed_nodes.as_ref());
            resources.retain(|name| outcome.parts().iter().any(|part| part.shape.requests.get(name) > 0));
            destinations.push(marks::Wanted { destination, resources, closed_nodes });
        }
        let is_suspended = candidate.workload.jobset().spec.suspend && config.role != Role::Retiring;
        let avoids: Arc<[String]> = verdict.avoided_nodes.clone().into();
        let asks = inventory.provision.as_ref().map(Provision::asks).unwrap_or_default();
        let ungate = |(pod, owner): &(Arc<Pod>, Option<String>)| {
            let to = match owner {
                Some(owner) => Some(claimed.get(owner.as_str())?.clone()),
                None => None,
            };
            let (position, has_started) = (pod.position(), candidate.activity == Activity::Started);
            let consumes = asks.iter().find_map(|ask| ask.consumed_by(position?, has_started));
            let is_flex_start = inventory
                .provision
                .as_ref()
                .zip(position)
                .is_some_and(|(it, (name, _))| it.is_flex_start(name));
            let last_choice =
                candidate.last_choice.as_ref().filter(|it| pod.name_any().starts_with(&it.prefix));
            let last_choice = last_choice.map(|it| it.node.clone());
            Some(UngatePod {
                pod: pod.clone(),
                to,
                consumes,
                is_flex_start,
                avoids: avoids.clone(),
                last_choice,
            })
        };
        ungates.push(
            inventory
                .gated
                .iter()
                .filter(|_| granted.admitted && !is_suspended && !verdict.awaits_provisioning())
                .filter_map(ungate)
                .collect(),
        );
    }
    let each = outcomes.iter().zip(&mut ungates);
    let spares = Vec::from_iter(each.map(|(outcome, ungates)| spares::writes(outcome, ungates, index, now)));
    for SpareWrites { destinations: nodes, closed_nodes, .. } in &spares {
        let wanted = |it: &Arc<_>| marks::Wanted {
            destination: Arc::clone(it),
            resources: Vec::new(),
            closed_nodes: Some(closed_nodes),
        };
        destinations.extend(nodes.iter().map(wanted));
    }
    let mut marks = match config.role {
        Role::Retiring | Role::GatesOnly => {
            marks::removals(index.objects, outcomes.iter().map(|outcome| &outcome.candidate))
        }
        Role::Cluster | Role::Scoped => {
            marks::corrections(index.objects, &index.nodes, destinations, config.taint)
        }
    };
    marks.retain(|mark| mark.owner().is_none_or(|owner| !withheld.contains(owner)));
    Writes { ungates, spares, marks }
}

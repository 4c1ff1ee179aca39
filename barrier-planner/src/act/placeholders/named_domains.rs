//! Karpenter can follow pod affinity to a new node only by a label that has one value in each NodePool's template. By
//! `karpenter.sh/nodepool` it makes no node, and by a requirement with several values it scatters them. For
//! those keys, each slice's placeholders name one of the domains that the NodePools offer.

use std::{cmp::Reverse, collections::BTreeSet};

use barrier_kube::api::{names::upstream, node_pool::NodePool};

use super::group::Group;
use crate::{
    model::node_demand::{Choice, Target},
    read::{node_index::NodeIndex, sample_pods::SamplePods},
};

/// For the groups of one JobSet. `named` has the domains that any placeholder names, and gets the new ones.
pub fn assign(groups: &mut [Group], index: &NodeIndex, named: &mut BTreeSet<String>) {
    if index.constraints.catalog.node_pools.all().next().is_none() {
        return;
    }
    let current: Vec<_> = groups.iter().map(|group| group.domain(index).cloned()).collect();
    let (siblings, mut given) = (BTreeSet::from_iter(current.iter().flatten()), BTreeSet::new());
    let mut last: Option<(*const Choice, Vec<String>)> = None;
    for (group, current) in groups.iter_mut().zip(&current) {
        let Target::Domain(choice) = &group.demand.target else { continue };
        let samples = group.outcome.inventory.samples(&group.demand.owner);
        // The slices of one ReplicatedJob share their choice, and so their offer.
        last.take_if(|(of, _)| !std::ptr::eq(*of, &**choice));
        let (_, offered) =
            last.get_or_insert_with(|| (&**choice, offered(&group.demand.key, samples, index)));
        let is_own = |value: &String| current.as_ref() == Some(value);
        let open = offered.iter().filter(|value| {
            (is_own(value) || !siblings.contains(*value)) && !given.contains(*value) && choice.is_open(value)
        });
        // A domain that was given up, or that another JobSet asks for, is still better than asking for none.
        let cost =
            |value: &&String| (choice.given_up.contains(value), !is_own(value), named.contains(*value));
        group.named = open.min_by_key(cost).cloned();
        given.extend(group.named.clone());
        named.extend(group.named.clone());
    }
}

/// The best first: those that have suitable nodes, and then those that can get some. Empty if affinity will do.
fn offered(key: &str, samples: &[SamplePods], index: &NodeIndex) -> Vec<String> {
    let suits = |pool: &&NodePool| samples.iter().all(|sample| pool.may_suit(&sample.shape));
    let mut pools: Vec<_> = index.constraints.catalog.node_pools.all().filter(suits).collect();
    pools.sort_by_key(|pool| Reverse(pool.preference()));
    let values: Vec<_> = pools.iter().filter_map(|pool| pool.values(key)).collect();
    if values.iter().all(|values| values.len() == 1 && key != upstream::NODE_POOL) {
        return Vec::new();
    }
    let is_of_use =
        |&node: &usize| samples.iter().any(|sample| sample.shape.could_run_on(&index.nodes[node]));
    let domains = index.nodes.domains(key);
    let existing =
        domains.iter().filter(|(_, nodes)| nodes.iter().any(is_of_use)).map(|(value, _)| value.clone());
    // A pod's own selector may name its domain.
    let is_selected =
        |value: &String| samples.iter().all(|it| it.shape.selector.get(key).is_none_or(|only| only == value));
    existing.chain(values.into_iter().flatten()).filter(is_selected).collect()
}

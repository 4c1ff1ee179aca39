//! A claim closes only the nodes that its slice uses, and none against a pod of a higher priority.

use std::{collections::BTreeSet, time::Duration};

use barrier_kube::{
    admission::Creation,
    capacity::{Pods, Resources},
};

use crate::{
    decide::facts::Facts,
    fit::capacity::{Capacity, CapacityFor, Usage},
    model::{
        cluster::Outsider,
        proposal::{Proposal, State},
        reasons::{NoEviction, Note},
    },
};

/// A refused pod has rules that the estimate does not know, so the scheduler gets this many nodes to choose from.
const NODES_FOR_A_POD: usize = 8;
/// That number doubles each time that the pod has been refused for this long.
const MORE_NODES_AFTER: Duration = Duration::from_secs(15);

pub fn propose(facts: &Facts, index: usize) -> Vec<Proposal> {
    let (jobset, claims) = (&facts.jobsets[index], &facts.verdict(index).entry.claims);
    if claims.is_empty() {
        return Vec::new();
    }
    if jobset.has_intolerant_pods {
        return vec![Proposal::Close(BTreeSet::new())];
    }
    // Nodes are kept for pods that do not exist only while those can be expected, as in a restart.
    let expects_pods = jobset.stalled < facts.cluster.timeouts.restart
        && (jobset.creation != Creation::Refused || jobset.has_run())
        && facts.lacking_quota(index, &Resources::default()).is_none();
    let (mut closed, mut view) = (BTreeSet::from_iter(jobset.placed_usage.0.keys().copied()), None);
    for (need, owner, claim) in jobset.claimed(claims) {
        let size = if expects_pods { need.pods.iter().map(|pods| pods.count).sum() } else { owner.created };
        if owner.bound < size {
            let (view, nodes) = (
                view.get_or_insert_with(|| facts.view_for_slices(index)),
                facts.nodes_of(std::slice::from_ref(claim)),
            );
            let more =
                nodes_for_unbound_pods(view, &need.pods, nodes, &closed, (size - owner.bound) as usize);
            closed.extend(more);
        }
    }
    vec![Proposal::Close(closed)]
}

/// Enough for the whole slice, and a node for each of `count` pods, as the scheduler spreads them. Those that are
/// closed already come first, so a slice keeps its nodes through a restart.
fn nodes_for_unbound_pods(
    view: &CapacityFor,
    pods: &[Pods],
    mut nodes: Vec<usize>,
    used: &BTreeSet<usize>,
    count: usize,
) -> Vec<usize> {
    let one_of_each: Vec<_> = pods.iter().map(|pods| Pods { count: 1, ..pods.clone() }).collect();
    nodes.retain(|&node| !view.pack(&one_of_each, &[node]).usage.0.is_empty());
    nodes.sort_by_cached_key(|&node| {
        let harm = view.capacity.victims.harm(view.victims_for(&one_of_each, &[node]));
        (!used.contains(&node), harm, view.capacity.is_open(node))
    });
    let mut chosen: Vec<_> =
        view.pack(pods, &nodes).usage.0.into_keys().filter(|node| !used.contains(node)).collect();
    let packed = BTreeSet::from_iter(chosen.iter().copied());
    chosen.extend(nodes.into_iter().filter(|node| !used.contains(node) && !packed.contains(node)));
    chosen.truncate(count);
    chosen
}

/// Opens the nodes on which a refused pod of a higher priority would fit, so that the scheduler can preempt there.
pub fn soften(facts: &Facts) -> Vec<(usize, Proposal)> {
    let outsiders = facts
        .cluster
        .outsiders
        .iter()
        .filter(|it| !it.jobset.is_some_and(|it| is_up_to_the_queue(facts, it)));
    let closed = |index: usize| facts.verdict(index).closed_nodes.iter().flatten().copied();
    let (mut opened, mut capacity) = (BTreeSet::new(), None);
    for outsider in outsiders {
        let is_outranked = |&&owner: &&usize| {
            facts.jobsets[owner].priority < outsider.priority && outsider.jobset != Some(owner)
        };
        let nodes: BTreeSet<_> =
            facts.order.iter().filter(is_outranked).flat_map(|&owner| closed(owner)).collect();
        opened.extend(outsider.nominated.iter().copied().filter(|node| nodes.contains(node)));
        opened.extend(nodes_that_fit(
            facts,
            capacity.get_or_insert_with(|| facts.unreserved()),
            outsider,
            nodes,
        ));
    }
    let owners = facts
        .order
        .iter()
        .filter(|&&owner| !opened.is_empty() && closed(owner).any(|node| opened.contains(&node)));
    owners
        .map(|&owner| (owner, Proposal::Close(closed(owner).filter(|node| !opened.contains(node)).collect())))
        .collect()
}

/// The JobSet evicts others whole, or could not start by preempting their pods.
fn is_up_to_the_queue(facts: &Facts, index: usize) -> bool {
    let verdict = facts.verdict(index);
    let is_in_vain = |note: &Note| {
        matches!(note, Note::NoEviction(NoEviction::WouldStillLack(_) | NoEviction::LacksMoreThanNodes))
    };
    verdict.victims.is_some()
        || *facts.state(index) == State::Behind
        || verdict.yields_now()
        || verdict.notes.iter().any(is_in_vain)
}

fn nodes_that_fit(
    facts: &Facts,
    capacity: &Capacity,
    outsider: &Outsider,
    nodes: BTreeSet<usize>,
) -> Vec<usize> {
    let mut view = capacity.for_jobset(usize::MAX, Usage::default());
    view.preempts_below = if outsider.may_preempt { outsider.priority } else { i32::MIN };
    let pod = [Pods { shape: outsider.shape.clone(), count: 1 }];
    let mut nodes: Vec<_> =
        nodes.into_iter().filter(|&node| view.pack(&pod, &[node]).lacking.is_empty()).collect();
    let gentle = view.without_preemption();
    nodes.sort_by_cached_key(|&node| !gentle.pack(&pod, &[node]).lacking.is_empty());
    let doublings = facts.cluster.now.since(outsider.since).as_secs() / MORE_NODES_AFTER.as_secs();
    nodes.truncate((outsider.refused * NODES_FOR_A_POD) << doublings.min(16));
    nodes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{decide::testing::*, fit::testing::pods, model::jobset::QueuedJobSet};

    const POOL: [&str; 3] = ["a1", "a2", "a3"];

    fn closed(facts: &mut Facts) -> Vec<usize> {
        facts.settle(0, propose(facts, 0));
        soften(facts).into_iter().for_each(|(index, proposal)| facts.settle(index, vec![proposal]));
        Vec::from_iter(facts.verdict(0).closed_nodes.clone().unwrap())
    }

    #[test]
    fn a_claim_closes_the_nodes_that_its_pods_use_or_are_about_to() {
        let alone = |jobset: QueuedJobSet| given(&POOL, [jobset.placed(Some("a"))]);
        check(
            |given| given.facts(closed),
            [
                ("its pod has a node", alone(gated("s", 1).on(&[2])), vec![2]),
                ("its pods are gated", alone(gated("s", 2)), vec![0, 1]),
                ("one of two has a node", alone(gated("s", 2).on(&[2])), vec![0, 2]),
                ("it restarts", alone(gated("s", 2).short_of(2)).open(&[0]), vec![1, 2]),
                ("its pods do not come", alone(gated("s", 3).short_of(2).stalled_for(YIELD_AFTER)), vec![0]),
                (
                    "its pods are refused",
                    alone(gated("s", 3).short_of(2).with(|it| it.creation = Creation::Refused)),
                    vec![0],
                ),
                ("its quota is for one pod", alone(gated("s", 3).short_of(2)).quota(1), vec![0]),
                (
                    "its own pod is kept out",
                    alone(gated("s", 2).on(&[2]).with(|it| it.has_intolerant_pods = true)),
                    vec![],
                ),
            ],
        );
    }

    #[test]
    fn a_refused_pod_of_a_higher_priority_opens_the_nodes_on_which_it_would_fit() {
        let case = |change: fn(&mut Outsider)| {
            let shape = pods(1, 1, &[]).shape;
            let mut outsider = Outsider {
                jobset: None,
                shape,
                priority: 1,
                may_preempt: true,
                refused: 1,
                since: NOW,
                nominated: vec![],
            };
            change(&mut outsider);
            given(&POOL, [gated("s", 2).on(&[0, 1]).placed(Some("a"))]).outsider(outsider)
        };
        check(
            |given| given.facts(closed),
            [
                ("it fits by preempting", case(|_| ()), vec![]),
                ("it is an equal", case(|it| it.priority = 0), vec![0, 1]),
                ("it may not preempt", case(|it| it.may_preempt = false), vec![0, 1]),
                ("it is too large", case(|it| it.shape = pods(1, 2, &[]).shape), vec![0, 1]),
                ("it is the JobSet's own", case(|it| it.jobset = Some(0)), vec![0, 1]),
                (
                    "the scheduler has picked a node",
                    case(|it| (it.refused, it.nominated) = (0, vec![1])),
                    vec![0],
                ),
            ],
        );
    }
}

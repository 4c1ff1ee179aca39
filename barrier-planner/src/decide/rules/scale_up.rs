//! Autoscalers ignore gated pods, so placeholder pods ask for the domains that a JobSet lacks.
//!
//! A plan takes no notice of placeholders. They only make nodes come and stay until there is a plan.

use std::{collections::BTreeSet, sync::Arc};

use barrier_core::{Time, time::doubled};
use barrier_kube::capacity::Pods;

use crate::{
    decide::facts::Facts,
    fit::{
        node_set::NodeSet,
        placement::{self, Need, Owner},
    },
    model::{
        jobset::Provisioning,
        memory::{ScaleUp, SkippedDomains},
        node_demand::{Choice, NodeDemand, Target},
        proposal::{Proposal, Reservation, State},
        reasons::Note,
    },
};

/// Each placeholder lists the domains that are taken, so that list has a bound.
const MOST_TAKEN: usize = 1000;

/// After this many of the autoscaler's timeouts with no new node, and no other domain to try, placeholders are dropped.
/// By default that is twice as long as Cluster Autoscaler and Karpenter wait for a node.
const FRUITLESS_AFTER: u32 = 6;

pub fn propose(facts: &Facts, index: usize) -> Vec<Proposal> {
    let (jobset, mut proposals, mut scale_up) = (&facts.jobsets[index], Vec::new(), None);
    let mut failures = facts.verdict(index).memory.failed_scale_ups.filter(|_| jobset.lacks_nodes());
    let mut demands = if facts.verdict(index).is_gated() { jobset.early_nodes.clone() } else { Vec::new() };
    if jobset.may_scale_up && jobset.provisioning == Provisioning::Unused && jobset.missing_volume.is_none() {
        demands.extend(ask_for_room(facts, index));
        match wants_domains(facts, index).then(|| obstacle(facts, index)) {
            None => {}
            Some(Some(Note::ScaleUpAfter(_))) if facts.verdict(index).waits_for().is_some() => {}
            Some(Some(note)) => proposals.push(Proposal::Note(note)),
            Some(None) => match follow_growth(facts, index) {
                Some((course, reservation)) => {
                    demands.extend(ask_for_domains(facts, index, &course.given_up));
                    proposals.extend(reservation.map(Proposal::Reserve));
                    scale_up = Some(course);
                }
                None => {
                    failures =
                        Some((failures.map_or(1, |(count, _)| count.saturating_add(1)), facts.cluster.now))
                }
            },
        }
    }
    if let Some(note) = over_budget(facts, index, &demands) {
        (proposals, scale_up) = (vec![Proposal::Note(note)], None);
    } else if !demands.is_empty() {
        proposals.push(Proposal::AskForNodes(demands));
    }
    proposals.extend(
        facts.remember(index, |memory| (memory.scale_up, memory.failed_scale_ups) = (scale_up, failures)),
    );
    proposals
}

/// The cluster's limit on placeholders is dealt in the queue's order, whoever has some now.
fn over_budget(facts: &Facts, index: usize, demands: &[NodeDemand]) -> Option<Note> {
    let count = |demands: &[NodeDemand]| demands.iter().map(|demand| demand.pods).sum::<usize>();
    let (wanted, most) = (count(demands), facts.cluster.max_placeholders);
    let taken =
        || facts.ahead_of(index).iter().map(|&ahead| count(&facts.verdict(ahead).demands)).sum::<usize>();
    (wanted > 0 && taken() + wanted > most).then_some(Note::TooManyPlaceholders(wanted, most))
}

fn wants_domains(facts: &Facts, index: usize) -> bool {
    let (jobset, verdict) = (&facts.jobsets[index], facts.verdict(index));
    let wants = match jobset.placeholders.is_empty() {
        true => verdict.lacks_domain() && jobset.has_all_pods(),
        // The JobSet keeps the nodes that have come until it is admitted.
        false => open_owners(facts, index).next().is_some(),
    };
    wants && verdict.victims.is_none()
}

/// JobSets that could use the same nodes take turns with the autoscaler.
fn obstacle(facts: &Facts, index: usize) -> Option<Note> {
    let memory = &facts.verdict(index).memory;
    if !memory.refused_domains.is_empty() {
        return Some(Note::NoScaleUpAfterRefusal);
    }
    if let Some((count, last)) = memory.failed_scale_ups {
        let pause = doubled(facts.cluster.timeouts.back_off, count - 1, 4);
        if facts.cluster.now < last + pause {
            return Some(Note::ScaleUpBacksOff(pause));
        }
    }
    if memory.scale_up.is_some() || !facts.jobsets[index].placeholders.is_empty() {
        return None;
    }
    let nodes = placed_nodes(facts, index);
    let ahead = facts.ahead_of(index).iter().find(|&&ahead| {
        facts.verdict(ahead).memory.scale_up.as_ref().is_some_and(|it| has_turn(facts, it))
            && placed_nodes(facts, ahead).overlaps(&nodes)
    });
    ahead.map(|&ahead| Note::ScaleUpAfter(facts.seen_by(ahead, index)))
}

fn has_turn(facts: &Facts, scale_up: &ScaleUp) -> bool {
    facts.cluster.now.since(scale_up.grown.unwrap_or(scale_up.since)) < facts.cluster.timeouts.scale_up
}

fn placed_nodes(facts: &Facts, index: usize) -> NodeSet {
    facts.nodes_for(facts.jobsets[index].needs.iter().flat_map(|need| need.pods.clone()))
}

/// Notes the nodes that have come, and reserves them for as long as the cluster grows. `None` if asking is fruitless.
fn follow_growth(facts: &Facts, index: usize) -> Option<(ScaleUp, Option<Reservation>)> {
    let (jobset, verdict, all) = (&facts.jobsets[index], facts.verdict(index), facts.cluster.current.nodes);
    let since = jobset.placeholders.values().map(|own| own.created).fold(facts.cluster.now, Time::min);
    let mut scale_up = verdict.memory.scale_up.clone().unwrap_or(ScaleUp {
        since,
        grown: None,
        given_up: SkippedDomains::default(),
    });
    let newest = jobset.placeholders.values().flat_map(|own| &own.nodes).map(|&node| all[node].created).max();
    scale_up.grown = scale_up.grown.max(newest.filter(|&created| created > scale_up.since));
    // The domain that the JobSet needs may be among those given up, and only out of stock for now.
    let (now, patience) = (facts.cluster.now, facts.cluster.timeouts.scale_up);
    if scale_up.given_up.have_lasted(patience.saturating_mul(2), now) {
        scale_up.given_up = SkippedDomains::default();
    }
    let quiet = now.since(scale_up.grown.unwrap_or(scale_up.since));
    if scale_up.given_up.is_empty() && quiet >= patience.saturating_mul(FRUITLESS_AFTER) {
        return None;
    }

    // A new node shows here before the scheduler has put a placeholder on it.
    let (is_open, nodes) =
        (jobset.placeholders.values().any(|own| own.has_unbound), placed_nodes(facts, index));
    let mut kept: Vec<_> = (0..all.len())
        .filter(|&node| is_open && all[node].created > scale_up.since && nodes.contains(node))
        .collect();
    // On a cluster that does not grow, a JobSet that is too large reserves nothing.
    let reserves =
        has_turn(facts, &scale_up) && (scale_up.grown.is_some() || !kept.is_empty() || jobset.has_run());
    give_up_domains(facts, index, &mut scale_up, reserves);
    if !reserves {
        return Some((scale_up, None));
    }
    let domains = open_owners(facts, index).filter_map(|(need, owner)| domain_of(facts, index, need, owner));
    kept.extend(domains.flat_map(|(_, nodes)| nodes));
    let mut reservation = verdict.reservation.clone();
    reservation.room.add(&facts.whole_nodes(kept), 1);
    if reservation.state.is_stuck() {
        reservation.state = State::WaitingForNodes;
    }
    Some((scale_up, Some(reservation)))
}

/// The owners that have no claim.
fn open_owners<'a>(facts: &'a Facts, index: usize) -> impl Iterator<Item = (&'a Need, &'a Owner)> {
    let claimed: BTreeSet<_> = facts.verdict(index).entry.claims.iter().map(|claim| &claim.owner).collect();
    let owners =
        facts.jobsets[index].needs.iter().flat_map(|need| need.owners.iter().map(move |owner| (need, owner)));
    owners.filter(move |(_, owner)| !claimed.contains(&owner.name))
}

/// The domain that the owner's placeholders name or are bound in, and its nodes.
fn domain_of<'a>(
    facts: &'a Facts,
    index: usize,
    need: &Need,
    owner: &Owner,
) -> Option<(&'a String, Vec<usize>)> {
    let (all, own) = (facts.cluster.current.nodes, facts.jobsets[index].placeholders.get(&owner.name)?);
    let value = own.named_domain.as_ref().or_else(|| all[*own.nodes.first()?].labels.get(&need.key))?;
    Some((value, all.in_domain(&need.key, value)))
}

/// The scheduler puts a slice's first placeholder wherever it fits, even in a domain that cannot grow to hold the rest.
fn give_up_domains(facts: &Facts, index: usize, scale_up: &mut ScaleUp, reserves: bool) {
    let (now, patience, view) =
        (facts.cluster.now, facts.cluster.timeouts.scale_up, facts.view_for_slices(index));
    for (need, owner) in open_owners(facts, index) {
        let Some((value, nodes)) = domain_of(facts, index, need, owner) else { continue };
        let own = &facts.jobsets[index].placeholders[&owner.name];
        let changed =
            nodes.iter().map(|&node| view.capacity.nodes[node].created).fold(own.created, Time::max);
        // If a domain was made for the placeholders and the slice still does not fit, the next domain would be no better.
        let has_stalled = now.since(changed) >= patience
            && (own.has_unbound || changed == own.created)
            && placement::check(&view, need, owner, value, &nodes).is_err();
        if has_stalled || (own.is_in_the_way && !reserves) {
            scale_up.given_up.add(&need.key, value, now);
        }
    }
}

fn ask_for_domains(facts: &Facts, index: usize, given_up: &SkippedDomains) -> Vec<NodeDemand> {
    let view = facts.view_for_slices(index);
    let target = |need: &Need| {
        let domains = view.capacity.nodes.domains(&need.key);
        let is_taken = |nodes: &[usize]| {
            nodes.iter().any(|&node| view.owns(node)) || placement::check_vacant(&view, nodes).is_err()
        };
        let mut taken: Vec<_> = domains.iter().filter(|(_, nodes)| is_taken(nodes)).collect();
        let is_selected =
            |node: usize| need.pods.iter().any(|pods| pods.shape.selects(&view.capacity.nodes[node]));
        taken.sort_by_cached_key(|(_, nodes)| !nodes.iter().any(|&node| is_selected(node)));
        Target::Domain(Arc::new(Choice {
            allowed: need.allowed.clone(),
            taken: taken.into_iter().take(MOST_TAKEN).map(|(value, _)| value.clone()).collect(),
            given_up: given_up.of(&need.key).to_vec(),
        }))
    };
    let mut demands = Vec::new();
    for owners in Vec::from_iter(open_owners(facts, index)).chunk_by(|a, b| std::ptr::eq(a.0, b.0)) {
        let target = target(owners[0].0);
        demands.extend(owners.iter().map(|(need, owner)| NodeDemand {
            owner: owner.name.clone(),
            key: need.key.clone(),
            target: target.clone(),
            pods: need.pods.iter().map(|pods| pods.count as usize).sum(),
        }));
    }
    demands
}

/// For a slice that has lost a node of its domain. Where an autoscaler can act on its real pods, those pods ask.
fn ask_for_room(facts: &Facts, index: usize) -> Vec<NodeDemand> {
    let jobset = &facts.jobsets[index];
    if !jobset.has_refused_pods() {
        return Vec::new();
    }
    let (view, mut demands) = (facts.view_for_slices(index), Vec::new());
    for need in jobset.needs.iter().filter(|need| need.selects_mark) {
        for owner in need.owners.iter().filter(|owner| owner.refused > 0) {
            let Some(claim) = facts.verdict(index).entry.claim_of(&owner.name) else {
                continue;
            };
            let nodes = facts.nodes_of(std::slice::from_ref(claim));
            // A node that is still starting gets our label, and the autoscaler then counts it for the real pod.
            let still_lacking = |Pods { shape, count }: &Pods| {
                let starting = nodes.iter().map(|&node| &view.capacity.nodes[node]).filter(|node| {
                    facts.cluster.now.since(node.created) < facts.cluster.timeouts.scale_up
                        && node.created > claim.since
                        && shape.selects(node)
                        && !shape.could_run_on(node)
                });
                starting
                    .fold(*count, |left, node| left.saturating_sub(shape.copies(|it| node.supply(it)).max(1)))
            };
            let pods = view
                .pack(&need.pods, &nodes)
                .lacking
                .iter()
                .map(still_lacking)
                .sum::<u32>()
                .min(owner.refused);
            let target = Target::Room { value: claim.value.clone(), pods };
            demands.extend((pods > 0).then(|| NodeDemand {
                owner: owner.name.clone(),
                key: need.key.clone(),
                target,
                pods: pods as usize,
            }));
        }
    }
    demands
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{decide::testing::*, model::reasons::GateReason};

    #[test]
    fn jobsets_that_lack_the_same_domains_take_turns_with_the_autoscaler() {
        let lacking = |name| gated(name, 2).placed(None).with(|it| it.may_scale_up = true);
        let asking = |seconds| {
            lacking("t").with(|it| {
                it.memory.scale_up =
                    Some(ScaleUp { since: ago(seconds), grown: None, given_up: Default::default() })
            })
        };
        let case = |first, second| {
            given(&["a1"], [first, second]).after([(1, Proposal::Gate(GateReason::NoDomain))])
        };
        let failed =
            |count, seconds| lacking("s").with(|it| it.memory.failed_scale_ups = Some((count, ago(seconds))));
        let two_units = std::time::Duration::from_secs(2 * YIELD_AFTER);
        let beside = |pods| {
            let target = Target::Room { value: "a".into(), pods: 0 };
            let ahead = Proposal::AskForNodes(vec![NodeDemand {
                owner: "w-0".into(),
                key: "pool".into(),
                target,
                pods,
            }]);
            case(lacking("t"), lacking("s")).after([(0, ahead), (1, Proposal::Gate(GateReason::NoDomain))])
        };
        let demands_and_notes = |facts: &mut Facts| {
            facts.settle(1, propose(facts, 1));
            (facts.verdict(1).demands.len(), facts.verdict(1).notes.clone())
        };
        check(
            |given| given.facts(demands_and_notes),
            [
                ("nobody else asks", case(lacking("t"), lacking("s")), (1, vec![])),
                (
                    "it may not ask",
                    case(lacking("t"), lacking("s").with(|it| it.may_scale_up = false)),
                    (0, vec![]),
                ),
                (
                    "one ahead asks",
                    case(asking(YIELD_AFTER - 1), lacking("s")),
                    (0, vec![Note::ScaleUpAfter(other("t"))]),
                ),
                ("no node has come for that one", case(asking(YIELD_AFTER), lacking("s")), (1, vec![])),
                (
                    "its placeholders have brought no node for long",
                    case(
                        lacking("t"),
                        lacking("s").with(|it| it.memory.scale_up = asking(6 * YIELD_AFTER).memory.scale_up),
                    ),
                    (0, vec![]),
                ),
                (
                    "it backs off",
                    case(lacking("t"), failed(2, 2 * YIELD_AFTER - 1)),
                    (0, vec![Note::ScaleUpBacksOff(two_units)]),
                ),
                ("its back-off is over", case(lacking("t"), failed(2, 2 * YIELD_AFTER)), (1, vec![])),
                ("those ahead leave just enough", beside(2), (1, vec![])),
                ("they leave too few", beside(3), (0, vec![Note::TooManyPlaceholders(2, MAX_PLACEHOLDERS)])),
                (
                    "a domain has refused it",
                    case(
                        lacking("t"),
                        lacking("s").with(|it| it.memory.refused_domains.add("w-0", "a", NOW)),
                    ),
                    (0, vec![Note::NoScaleUpAfterRefusal]),
                ),
            ],
        );
    }
}

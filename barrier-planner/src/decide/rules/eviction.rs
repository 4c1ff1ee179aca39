//! A JobSet takes domains from JobSets of a lower priority, which go whole. The scheduler cannot do that: it
//! preempts pod by pod, and a claimed node's taint keeps it out.

use std::cmp::Reverse;

use crate::{
    decide::facts::Facts,
    fit::{
        capacity::Usage,
        estimate::{Estimate, Fit},
    },
    model::{
        jobset::{Activity, Provisioning, QueuedJobSet},
        proposal::{Proposal, Reservation, State},
        reasons::{NoEviction, Note, Priorities, YieldCause},
    },
};

/// Each try is an estimate of the whole cluster.
const MOST_TRIES: usize = 32;

pub enum Eviction {
    NobodyInTheWay,
    Withheld(NoEviction),
    /// These victims, and where the JobSet then goes.
    Of(Vec<usize>, Estimate),
}

/// Picks the JobSet's victims, and reserves what they free.
pub fn propose(facts: &Facts, index: usize) -> Vec<Proposal> {
    let verdict = facts.verdict(index);
    let lacks_room = verdict.lacks_domain() || verdict.place.is_some();
    // A JobSet ahead in the queue would take the freed nodes.
    if !lacks_room || *facts.state(index) == State::Behind || !facts.jobsets[index].has_all_pods() {
        return Vec::new();
    }
    match choose(facts, index) {
        Eviction::NobodyInTheWay => Vec::new(),
        Eviction::Withheld(why) => vec![Proposal::Note(Note::NoEviction(why))],
        Eviction::Of(victims, estimate) => {
            let mut room = facts.whole_domains(&estimate);
            room.add(&estimate.usage, 1);
            let reservation =
                Reservation { state: State::WaitingForNodes, room, ..verdict.reservation.clone() };
            let victims = victims.iter().map(|&victim| facts.jobsets[victim].as_other()).collect();
            vec![Proposal::Evict(victims), Proposal::Reserve(reservation)]
        }
    }
}

/// The victims yield only after their own turns, in which their pods and claims still count.
pub fn of_victims(facts: &Facts) -> Vec<(usize, Proposal)> {
    let yields = victims(facts).map(|(victim, evictor)| {
        let priorities = Priorities { evictor: evictor.priority, victim: facts.jobsets[victim].priority };
        (victim, Proposal::Yield(YieldCause::Evicted(evictor.as_other(), priorities)))
    });
    yields.collect()
}

/// The victims so far, each with its evictor.
fn victims<'a>(facts: &'a Facts) -> impl Iterator<Item = (usize, &'a QueuedJobSet)> {
    facts.order.iter().flat_map(move |&evictor| {
        let victims = facts.verdict(evictor).victims.iter().flatten();
        victims.filter_map(move |victim| Some((facts.find(&victim.uid)?, &facts.jobsets[evictor])))
    })
}

pub fn choose(facts: &Facts, index: usize) -> Eviction {
    let jobset = &facts.jobsets[index];
    let (leaving, candidates) =
        lower_jobsets(facts, index, jobset.preempts_below().unwrap_or(jobset.priority));
    if leaving.is_empty() && candidates.is_empty() {
        return Eviction::NobodyInTheWay;
    }
    let without = |victims: &[usize]| estimate_without(facts, index, leaving.iter().chain(victims));
    let why_not = obstacle(facts, index).or_else(|| match without(&candidates).fit {
        Fit::Yes => None,
        Fit::Unknown => Some(NoEviction::UnknownFit),
        Fit::No(lack) | Fit::Doubtful(lack) => Some(NoEviction::WouldStillLack(lack)),
    });
    if let Some(why) = why_not {
        return Eviction::Withheld(why);
    }
    let victims = fewest(facts, candidates, without);
    let estimate = without(&victims);
    Eviction::Of(victims, estimate)
}

/// Running work is not given up on a guess.
fn obstacle(facts: &Facts, index: usize) -> Option<NoEviction> {
    let (jobset, memory) = (&facts.jobsets[index], &facts.verdict(index).memory);
    Some(match () {
        () if jobset.may_not_evict.is_some() => return jobset.may_not_evict.clone(),
        () if jobset.preempts_below().is_none() => NoEviction::NeverPreempts,
        () if jobset.provisioning != Provisioning::Unused => NoEviction::Provisioning,
        () if jobset.missing_volume.is_some()
            || facts.lacking_quota(index, &Default::default()).is_some() =>
        {
            NoEviction::LacksMoreThanNodes
        }
        () if memory.was_misjudged || memory.failed_yields.is_some() => NoEviction::RefusedDespiteRoom,
        () => return None,
    })
}

/// The fewest victims, of the lowest priority, that let the JobSet start. All the candidates together are enough.
fn fewest(facts: &Facts, mut candidates: Vec<usize>, without: impl Fn(&[usize]) -> Estimate) -> Vec<usize> {
    let (jobsets, suffice) = (facts.jobsets, |victims: &[usize]| without(victims).fit == Fit::Yes);
    let size = |victim: usize| jobsets[victim].held_nodes().count();
    let cost = |victim: usize| (jobsets[victim].priority, jobsets[victim].has_started());
    candidates.sort_by_key(|&victim| (cost(victim), Reverse(size(victim)), Reverse(jobsets[victim].created)));
    let enough = Vec::from_iter(0..candidates.len()).partition_point(|&count| !suffice(&candidates[..count]));
    let mut victims = candidates[..enough].to_vec();
    if let Some(&last) = victims.last() {
        candidates.retain(|&victim| jobsets[victim].priority <= jobsets[last].priority);
        candidates.sort_by_key(|&victim| (cost(victim), size(victim)));
        if let Some(&single) = candidates.iter().take(MOST_TRIES).find(|&&victim| suffice(&[victim])) {
            victims = vec![single];
        }
    }

    let estimate = without(&victims);
    let mut used = facts.nodes_of(estimate.claims.as_deref().unwrap_or_default());
    used.extend(estimate.usage.0.keys());
    used.sort_unstable();
    let mut in_its_way = victims.clone();
    in_its_way.retain(|&victim| nodes_held(facts, victim).any(|node| used.binary_search(&node).is_ok()));
    if suffice(&in_its_way) {
        victims = in_its_way;
    }
    for spared in victims.clone().into_iter().rev().take(MOST_TRIES) {
        let others: Vec<_> = victims.iter().copied().filter(|&victim| victim != spared).collect();
        if suffice(&others) {
            victims = others;
        }
    }
    victims
}

/// Of the JobSets below `limit` that are in its way: those that are leaving already, and those that can be made to.
fn lower_jobsets(facts: &Facts, index: usize, limit: i32) -> (Vec<usize>, Vec<usize>) {
    let (jobset, all) = (&facts.jobsets[index], facts.cluster.current.nodes);
    let first_lower = facts.order.partition_point(|&other| facts.jobsets[other].priority >= limit);
    let mut lower = facts.order[first_lower..].to_vec();
    lower.retain(|&other| {
        let theirs = &facts.jobsets[other];
        // Between two JobSets that have no domains, the scheduler preempts by itself.
        let is_ours_to_evict = !theirs.entry.claims.is_empty() || !jobset.needs.is_empty();
        theirs.may_be_evicted && theirs.activity != Activity::Unknown && is_ours_to_evict
    });
    if lower.is_empty() {
        return Default::default();
    }
    let mut nodes = facts.nodes_for(facts.query(index).pods(|_| true));
    nodes.widen_to_domains(&jobset.needs, all);
    lower.retain(|&other| nodes_held(facts, other).any(|node| nodes.contains(node)));
    let evicted: Vec<_> = victims(facts).map(|(victim, _)| victim).collect();
    let is_leaving = |&other: &usize| {
        let theirs = &facts.jobsets[other];
        evicted.contains(&other) || (theirs.entry.is_yielding() && !theirs.has_started())
    };
    lower.into_iter().partition(is_leaving)
}

fn nodes_held(facts: &Facts, index: usize) -> impl Iterator<Item = usize> {
    let jobset = &facts.jobsets[index];
    let bound = jobset.parts.iter().flat_map(|part| &part.bound);
    bound.chain(jobset.leaving.0.keys()).copied().chain(facts.nodes_of(&jobset.entry.claims))
}

fn estimate_without<'a>(facts: &Facts, index: usize, victims: impl Iterator<Item = &'a usize>) -> Estimate {
    let mut capacity = facts.cluster.current.clone();
    capacity.cancel_reservation(facts.reserved(index));
    for &victim in victims {
        let jobset = &facts.jobsets[victim];
        capacity.cancel_reservation(facts.reserved(victim));
        capacity.evict(victim, &jobset.leaving, jobset.priority);
        for part in &jobset.parts {
            capacity.evict(victim, &jobset.bound_usage(|other| std::ptr::eq(other, part)), part.priority);
        }
    }
    facts.query(index).estimate(&capacity, &Usage::default())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{decide::testing::*, model::reasons::GateReason};

    #[test]
    fn a_jobset_evicts_the_fewest_of_a_lower_priority_and_only_if_it_then_fits() {
        let low = |name, node, pool, priority| {
            gated(name, 1).on(&[node]).placed(Some(pool)).running().of_priority(priority)
        };
        let urgent = |pods| gated("s", pods).placed(None).of_priority(5);
        let case = |urgent, [a, b]: [i32; 2]| {
            given(&["a1", "b1"], [urgent, low("a", 0, "a", a), low("b", 1, "b", b)])
                .after([(0, Proposal::Gate(GateReason::NoDomain))])
        };
        let first = |facts: &mut Facts| match propose(facts, 0).into_iter().next() {
            Some(Proposal::Note(Note::NoEviction(NoEviction::WouldStillLack(_)))) => {
                Some(Proposal::Note(Note::NoEviction(NoEviction::WouldStillLack(String::new()))))
            }
            proposal => proposal,
        };
        let withheld = |why| Some(Proposal::Note(Note::NoEviction(why)));
        check(
            |given| given.facts(first),
            [
                ("the lowest goes", case(urgent(1), [2, 1]), Some(Proposal::Evict(vec![other("b")]))),
                ("equals stay", case(urgent(1), [5, 5]), None),
                (
                    "it would not fit",
                    case(urgent(2), [1, 1]),
                    withheld(NoEviction::WouldStillLack(String::new())),
                ),
                (
                    "it never preempts",
                    case(urgent(1).with(|it| it.parts[0].preempts_below = None), [1, 1]),
                    withheld(NoEviction::NeverPreempts),
                ),
                (
                    "the estimate was wrong before",
                    case(urgent(1).with(|it| it.memory.was_misjudged = true), [1, 1]),
                    withheld(NoEviction::RefusedDespiteRoom),
                ),
            ],
        );
    }
}

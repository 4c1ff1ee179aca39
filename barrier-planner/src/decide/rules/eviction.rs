//! A JobSet takes domains from JobSets of a lower priority, which go whole. The scheduler cannot do that: it
//! preempts pod by pod, and a claimed node's taint keeps it out.

use std::sync::Arc;

use barrier_kube::{admission::Claim, api::pod::Pod};

use crate::{
    decide::facts::Facts,
    fit::{
        capacity::{Capacity, Usage},
        estimate::{Estimate, Fit, FitQuery},
        harm::Harm,
    },
    model::{
        jobset::{Activity, Provisioning, QueuedJobSet},
        proposal::{Proposal, Reservation, State},
        reasons::{GateReason, NoEviction, Note, Priorities, YieldCause},
    },
};

/// Each try is an estimate of the whole cluster.
const MOST_TRIES: usize = 32;

pub enum Eviction {
    /// No JobSet is in the way, or the pods that the scheduler would preempt are a smaller loss.
    Needless,
    Withheld(NoEviction),
    /// These victims, and where the JobSet then goes.
    Of(Vec<usize>, Estimate),
}

/// Picks the JobSet's victims, and reserves what they free.
pub fn propose(facts: &Facts, index: usize) -> Vec<Proposal> {
    let verdict = facts.verdict(index);
    let has_room = !verdict.lacks_domain() && verdict.place.is_none();
    // A JobSet ahead in the queue would take the freed nodes.
    if (has_room && verdict.is_gated())
        || *facts.state(index) == State::Behind
        || !facts.jobsets[index].has_all_pods()
    {
        return Vec::new();
    }
    match choose(facts, index, has_room.then_some(&verdict.entry.claims)) {
        Eviction::Needless => Vec::new(),
        Eviction::Withheld(why) => vec![Proposal::Note(Note::NoEviction(why))],
        Eviction::Of(victims, estimate) => {
            let mut room = facts.whole_domains(&estimate);
            room.add(&estimate.usage, 1);
            let reservation =
                Reservation { state: State::WaitingForNodes, room, ..verdict.reservation.clone() };
            let victims = victims.iter().map(|&victim| facts.seen_by(victim, index)).collect();
            let gate = has_room.then_some(Proposal::Gate(GateReason::NoDomain));
            [Proposal::Evict(victims), Proposal::Reserve(reservation)].into_iter().chain(gate).collect()
        }
    }
}

/// The victims yield only after their own turns, in which their pods and claims still count.
pub fn of_victims(facts: &Facts) -> Vec<(usize, Proposal)> {
    let yields = victims(facts).map(|(victim, evictor)| {
        let theirs = &facts.jobsets[victim];
        let priorities = Priorities {
            evictor: evictor.preempts_below().unwrap_or(evictor.priority),
            victim: theirs.priority,
        };
        (victim, Proposal::Yield(YieldCause::Evicted(evictor.seen_by(theirs), priorities)))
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

/// `claims` are those that the JobSet can have with no eviction, if it has room.
pub fn choose(facts: &Facts, index: usize, claims: Option<&[Claim]>) -> Eviction {
    let current = &facts.cluster.current;
    let harm = claims.map(|claims| current.victims.harm(facts.query(index).victims_in(current, claims)));
    if harm == Some(Harm::default()) {
        return Eviction::Needless;
    }
    // A stage that has no pods yet may never get any.
    let jobset = &facts.jobsets[index].without_later(|_| true);
    let limit = jobset.preempts_below().unwrap_or(jobset.priority);
    let lacking = jobset.parts.iter().filter(|part| !part.ungated && part.unbound().count > 0);
    let lowest = lacking.filter_map(|part| part.preempts_below).min().filter(|&lowest| lowest < limit);
    let for_all_parts = lowest.and_then(|lowest| plan(facts, index, jobset, lowest)).filter(Result::is_ok);
    match for_all_parts.or_else(|| plan(facts, index, jobset, limit)) {
        Some(Ok(Plan { victims, estimate, harm: ours, .. })) if harm.is_none_or(|harm| ours < harm) => {
            Eviction::Of(victims, estimate)
        }
        Some(Err(why)) if harm.is_none() => Eviction::Withheld(why),
        _ => Eviction::Needless,
    }
}

/// Victims below `limit`, for those of the JobSet's pods that may preempt them. `None` if nobody is in their way.
fn plan(facts: &Facts, index: usize, jobset: &QueuedJobSet, limit: i32) -> Option<Result<Plan, NoEviction>> {
    let (leaving, candidates) = lower_jobsets(facts, index, limit);
    if leaving.is_empty() && candidates.is_empty() {
        return None;
    }
    let mut entitled = jobset.clone();
    entitled.parts.retain(|part| part.placed || (!part.ungated && part.preempts_below >= Some(limit)));
    let search = |jobset| Search {
        facts,
        query: FitQuery { jobset, ..facts.query(index) },
        limit,
        leaving: leaving.clone(),
    };
    let enough = |plan: Plan| match plan.estimate.fit {
        Fit::Yes => Ok(plan),
        Fit::Unknown => Err(NoEviction::UnknownFit),
        Fit::No(lack) | Fit::Doubtful(lack) => Err(NoEviction::WouldStillLack(lack)),
    };
    let whole = search(jobset);
    let possible = obstacle(facts, index, jobset).map_or_else(|| enough(whole.without(&candidates)), Err);
    Some(possible.and_then(|_| enough(whole.without(&search(&entitled).mildest(candidates).victims))))
}

/// Running work is not given up on a guess.
fn obstacle(facts: &Facts, index: usize, jobset: &QueuedJobSet) -> Option<NoEviction> {
    let memory = &facts.verdict(index).memory;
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

struct Search<'a, 'f> {
    facts: &'a Facts<'f>,
    query: FitQuery<'a>,
    /// Only pods of a lower priority than this go.
    limit: i32,
    /// The JobSets that go whatever is chosen.
    leaving: Vec<usize>,
}

struct Plan {
    victims: Vec<usize>,
    estimate: Estimate,
    /// To the victims, and to the ordinary pods that the scheduler would then preempt.
    harm: Harm,
    preempts_ordinary_pods: bool,
}

impl Search<'_, '_> {
    /// The least harm that a short search finds. All the candidates together are enough.
    fn mildest(&self, mut candidates: Vec<usize>) -> Plan {
        let (facts, victims) = (self.facts, &self.facts.cluster.current.victims);
        candidates.sort_by_cached_key(|&victim| {
            let harm = victims.harm(self.pods_of(victim));
            (harm.violations > 0, harm.highest_priority, facts.jobsets[victim].has_started(), harm)
        });
        let fits = |plan: &Plan| plan.estimate.fit == Fit::Yes;
        let first = self.shortest_prefix(&candidates, fits);
        let alone = first
            .preempts_ordinary_pods
            .then(|| self.shortest_prefix(&candidates, |it| fits(it) && !it.preempts_ordinary_pods));
        let singles = candidates.iter().take(MOST_TRIES).map(|&victim| self.without(&[victim]));
        // The scheduler knows no JobSets. Of equal losses, we pick the one that hits the fewest, and those not yet running.
        let cost = |Plan { victims, harm, .. }: &Plan| {
            let running = victims.iter().filter(|&&victim| facts.jobsets[victim].has_started()).count();
            (
                harm.violations,
                harm.highest_priority,
                running > 0,
                harm.priority_sum,
                victims.len(),
                harm.started,
            )
        };
        let others = alone.into_iter().chain(singles).filter(fits);
        others.fold(first, |best, plan| if cost(&plan) < cost(&best) { plan } else { best })
    }

    /// The first candidates that are enough, less those that can be spared.
    fn shortest_prefix(&self, candidates: &[usize], is_enough: impl Fn(&Plan) -> bool) -> Plan {
        let counts = Vec::from_iter(0..candidates.len());
        let mut plan = self.without(
            &candidates[..counts.partition_point(|&count| !is_enough(&self.without(&candidates[..count])))],
        );
        let mut used = self.facts.nodes_of(plan.estimate.claims.as_deref().unwrap_or_default());
        used.extend(plan.estimate.usage.0.keys());
        used.sort_unstable();
        let keep = |plan: Plan, is_kept: &dyn Fn(usize) -> bool| {
            let fewer = Vec::from_iter(plan.victims.iter().copied().filter(|&victim| is_kept(victim)));
            (fewer != plan.victims).then(|| self.without(&fewer)).filter(&is_enough).unwrap_or(plan)
        };
        plan = keep(plan, &|victim| {
            nodes_held(self.facts, victim).any(|node| used.binary_search(&node).is_ok())
        });
        for spared in plan.victims.clone().into_iter().rev().take(MOST_TRIES) {
            plan = keep(plan, &|victim| victim != spared);
        }
        plan
    }

    fn without(&self, victims: &[usize]) -> Plan {
        let mut capacity = self.facts.cluster.current.clone();
        capacity.cancel_reservation(self.facts.reserved(self.query.index));
        self.leaving.iter().chain(victims).for_each(|&victim| self.take_out(victim, &mut capacity));
        let estimate = self.query.estimate(&capacity, &Usage::default());
        let ordinary = self.query.victims_in(&capacity, estimate.claims.as_deref().unwrap_or_default());
        Plan {
            preempts_ordinary_pods: !ordinary.is_empty(),
            harm: capacity
                .victims
                .harm(victims.iter().flat_map(|&victim| self.pods_of(victim)).chain(ordinary)),
            victims: victims.to_vec(),
            estimate,
        }
    }

    fn take_out(&self, victim: usize, capacity: &mut Capacity) {
        let jobset = &self.facts.jobsets[victim];
        capacity.cancel_reservation(self.facts.reserved(victim));
        capacity.evict(victim, &jobset.leaving, jobset.priority);
        for part in jobset.parts.iter().filter(|part| part.is_evicted_below(self.limit)) {
            capacity.evict(victim, &jobset.bound_usage(|other| std::ptr::eq(other, part)), part.priority);
        }
        let tenant = jobset.as_tenant(victim, str::to_owned);
        let staying =
            jobset.parts.iter().filter(|part| part.priority >= self.limit).flat_map(|part| &part.bound);
        staying.for_each(|&node| capacity.bind(node, &Default::default(), Some(&tenant)));
    }

    fn pods_of(&self, victim: usize) -> impl Iterator<Item = &Arc<Pod>> {
        let pods = self.facts.cluster.current.victims.by_jobset.get(&victim).into_iter().flatten();
        pods.filter(|pod| pod.spec.priority < self.limit)
    }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::testing::*;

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
        let evicts = |name| Some(Proposal::Evict(vec![other(name)]));
        let lacking = |nodes: &[&'static str], jobsets: Vec<_>| {
            given(nodes, jobsets).after([(0, Proposal::Gate(GateReason::NoDomain))])
        };
        let large = gated("a", 3).on(&[0, 1, 2]).running();
        let small = |name, node| gated(name, 1).on(&[node]).running();
        let by_size =
            lacking(&["a1", "a2", "a3", "b1", "b2"], vec![urgent(2), large, small("b", 3), small("c", 4)]);
        let with_driver = low("a", 0, "a", 0).with(|it| it.parts.extend(small("a", 1).of_priority(9).parts));
        let beside_driver = lacking(&["a1", "a2"], vec![urgent(1), with_driver]);
        let with_workers = |priority, victim| {
            let workers = gated("s", 1).of_priority(priority).parts;
            let jobset = urgent(1).with(|it| it.parts.extend(workers));
            let running = gated("a", 1).on(&[0]).running().of_priority(victim);
            given(&["a1", "b1"], [jobset, running])
                .after([(0, Proposal::Gate(GateReason::UnplacedPodsLackRoom)), (0, Proposal::Place(1))])
        };
        let withheld = |why| Some(Proposal::Note(Note::NoEviction(why)));
        check(
            |given| given.facts(first),
            [
                ("the lowest goes", case(urgent(1), [2, 1]), Some(Proposal::Evict(vec![other("b")]))),
                ("a budget protects the lowest", case(urgent(1), [2, 1]).protected(2), evicts("a")),
                ("budgets protect both", case(urgent(1), [2, 1]).protected(1).protected(2), evicts("b")),
                ("the first has run for longer", case(urgent(1), [1, 1]).started(1, 99), evicts("b")),
                ("the second has", case(urgent(1), [1, 1]).started(2, 99), evicts("a")),
                (
                    "two pods are fewer than three",
                    by_size,
                    Some(Proposal::Evict(vec![other("b"), other("c")])),
                ),
                (
                    "a pod that outranks it is in the domain",
                    beside_driver,
                    withheld(NoEviction::WouldStillLack(String::new())),
                ),
                ("its workers outrank it too", with_workers(3, 2), evicts("a")),
                (
                    "only its placed pod does",
                    with_workers(1, 2),
                    withheld(NoEviction::WouldStillLack(String::new())),
                ),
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

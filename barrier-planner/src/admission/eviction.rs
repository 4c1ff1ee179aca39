//! A JobSet takes domains from those of a lower priority, which go whole. The scheduler cannot do that: it
//! preempts pod by pod, and a claimed node's taint keeps it out.

use std::cmp::Reverse;

use barrier_core::text::some_of;
use barrier_kube::admission::AfterYield;

use super::{
    deadlock::make_yield,
    estimate::{Estimate, Fit},
    pass::{Pass, State},
    request::{Activity, Provisioning},
};
use crate::fit::capacity::Usage;

/// Each try is an estimate of the whole cluster.
const MOST_TRIES: usize = 32;

pub enum Eviction {
    NobodyInTheWay,
    /// With the reason, for people.
    Withheld(String),
    /// These victims, and where the JobSet then goes.
    Of(Vec<usize>, Estimate),
}

/// Picks the JobSet's victims, and keeps what they free for it.
pub fn consider(pass: &mut Pass, index: usize) {
    let (request, verdict) = (&pass.requests[index], &pass.verdicts[index]);
    let lacks_room = verdict.lacks_domain || verdict.place.is_some();
    // One ahead would take what is freed.
    if !lacks_room || pass.findings[index].state == State::Behind || !request.has_all_pods() {
        return;
    }
    let (victims, estimate) = match choose(pass, index) {
        Eviction::Of(victims, estimate) => (victims, estimate),
        Eviction::Withheld(why) => return pass.verdicts[index].add_reason(why),
        Eviction::NobodyInTheWay => return,
    };

    pass.cluster.current.cancel_reservation(&std::mem::take(&mut pass.findings[index].reserved));
    pass.reserve(index, &estimate.usage);
    pass.reserve_nodes(index, pass.nodes_of(estimate.claims.as_deref().unwrap_or_default()));
    victims.iter().for_each(|&victim| pass.findings[victim].evicted_for = Some(index));
    (pass.findings[index].is_evicting, pass.findings[index].state) = (true, State::WaitingForNodes);
    pass.verdicts[index].reason =
        Some(match some_of(victims.iter().map(|&victim| pass.requests[victim].full_name()), 3) {
            names if names.is_empty() => "waits for the pods of a lower priority that are leaving".into(),
            names => format!("preempting {names}, of a lower priority"),
        });
}

pub fn choose(pass: &Pass, index: usize) -> Eviction {
    let request = &pass.requests[index];
    let (leaving, candidates) =
        lower_jobsets(pass, index, request.preempts_below().unwrap_or(request.priority));
    if leaving.is_empty() && candidates.is_empty() {
        return Eviction::NobodyInTheWay;
    }
    let without = |victims: &[usize]| estimate_without(pass, index, leaving.iter().chain(victims));
    let why_not = obstacle(pass, index).map(str::to_owned).or_else(|| match without(&candidates).fit {
        Fit::Yes => None,
        Fit::Unknown => Some("its pods have scheduling rules that are not estimated, such as pod affinity or a topology spread".into()),
        Fit::No(lack) | Fit::Doubtful(lack) => Some(format!("it would still not fit ({lack})")),
    });
    match why_not {
        Some(why) => Eviction::Withheld(format!("it evicts no JobSet of a lower priority, as {why}")),
        None => {
            let victims = fewest(pass, candidates, without);
            let estimate = without(&victims);
            Eviction::Of(victims, estimate)
        }
    }
}

/// Running work is not given up on a guess.
fn obstacle(pass: &Pass, index: usize) -> Option<&'static str> {
    let (request, memory) = (&pass.requests[index], &pass.verdicts[index].memory);
    let lacks_quota = || pass.quota(index)?.lack(&pass.outstanding_quota(index), &Default::default());
    match () {
        () if request.may_not_evict.is_some() => request.may_not_evict,
        () if request.preempts_below().is_none() => Some("its preemptionPolicy is Never"),
        () if request.provisioning != Provisioning::Unused => Some("it has a provisioning-class"),
        () if request.missing_volume.is_some() || lacks_quota().is_some() => Some("it lacks more than nodes"),
        () if memory.was_misjudged || memory.futile.is_some() => {
            Some("the scheduler has refused it where there was room")
        }
        () => None,
    }
}

/// The fewest of the lowest priority that let the JobSet start. All the candidates together do.
fn fewest(pass: &Pass, mut candidates: Vec<usize>, without: impl Fn(&[usize]) -> Estimate) -> Vec<usize> {
    let (requests, suffice) = (pass.requests, |victims: &[usize]| without(victims).fit == Fit::Yes);
    let size = |victim: usize| requests[victim].held_nodes().count();
    let cost = |victim: usize| (requests[victim].priority, requests[victim].has_started());
    candidates
        .sort_by_key(|&victim| (cost(victim), Reverse(size(victim)), Reverse(requests[victim].created)));
    let enough = Vec::from_iter(0..candidates.len()).partition_point(|&count| !suffice(&candidates[..count]));
    let mut victims = candidates[..enough].to_vec();
    if let Some(&last) = victims.last() {
        candidates.retain(|&victim| requests[victim].priority <= requests[last].priority);
        candidates.sort_by_key(|&victim| (cost(victim), size(victim)));
        if let Some(&single) = candidates.iter().take(MOST_TRIES).find(|&&victim| suffice(&[victim])) {
            victims = vec![single];
        }
    }

    let estimate = without(&victims);
    let mut used = pass.nodes_of(estimate.claims.as_deref().unwrap_or_default());
    used.extend(estimate.usage.0.keys());
    used.sort_unstable();
    let mut in_its_way = victims.clone();
    in_its_way.retain(|&victim| nodes_held(pass, victim).any(|node| used.binary_search(&node).is_ok()));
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
fn lower_jobsets(pass: &Pass, index: usize, limit: i32) -> (Vec<usize>, Vec<usize>) {
    let (request, all) = (&pass.requests[index], pass.cluster.current.nodes);
    let first_lower = pass.order.partition_point(|&other| pass.requests[other].priority >= limit);
    let mut lower = pass.order[first_lower..].to_vec();
    lower.retain(|&other| {
        let theirs = &pass.requests[other];
        // Between two that have no domains, the scheduler preempts by itself.
        let is_ours_to_evict = !theirs.entry.claims.is_empty() || !request.needs.is_empty();
        theirs.may_be_evicted && theirs.activity != Activity::Unknown && is_ours_to_evict
    });
    if lower.is_empty() {
        return Default::default();
    }
    let mut nodes = pass.nodes_for(pass.question(index).pods(|_| true));
    nodes.widen_to_domains(&request.needs, all);
    lower.retain(|&other| nodes_held(pass, other).any(|node| nodes.contains(node)));
    let is_leaving = |&other: &usize| {
        let theirs = &pass.requests[other];
        pass.findings[other].evicted_for.is_some() || (theirs.is_yielding() && !theirs.has_started())
    };
    lower.into_iter().partition(is_leaving)
}

fn nodes_held(pass: &Pass, index: usize) -> impl Iterator<Item = usize> {
    let request = &pass.requests[index];
    let bound = request.parts.iter().flat_map(|part| &part.bound);
    bound.chain(request.leaving.0.keys()).copied().chain(pass.nodes_of(&request.entry.claims))
}

fn estimate_without<'a>(pass: &Pass, index: usize, victims: impl Iterator<Item = &'a usize>) -> Estimate {
    let mut capacity = pass.cluster.current.clone();
    capacity.cancel_reservation(&pass.findings[index].reserved);
    for &victim in victims {
        let request = &pass.requests[victim];
        capacity.cancel_reservation(&pass.findings[victim].reserved);
        capacity.evict(victim, &request.leaving, request.priority);
        for part in &request.parts {
            capacity.evict(victim, &request.bound_usage(|other| std::ptr::eq(other, part)), part.priority);
        }
    }
    pass.question(index).estimate(&capacity, &Usage::default())
}

/// Once every JobSet has its verdict, as a victim's is replaced.
pub fn carry_out(pass: &mut Pass) {
    for victim in pass.order.clone() {
        let Some(winner) = pass.findings[victim].evicted_for.map(|winner| &pass.requests[winner]) else {
            continue;
        };
        let (name, ours) = (winner.full_name(), pass.requests[victim].priority);
        let reason = format!("preempted by {name}, whose priority is {} against its {ours}", winner.priority);
        make_yield(pass, victim, AfterYield::WaitFor(winner.uid.clone()), reason);
        (pass.verdicts[victim].is_evicted, pass.verdicts[victim].waits_for) = (true, Some(name));
    }
}

//! A slice tries another domain if the scheduler refuses it in one that has room.

use std::time::Duration;

use barrier_core::Time;
use barrier_kube::admission::Claim;

use crate::{
    decide::facts::Facts,
    fit::placement,
    model::{
        jobset::QueuedJobSet,
        memory::Memory,
        proposal::Proposal,
        reasons::MoveCause,
        timeouts::{SCHEDULER_RETRY, SETTLED_AFTER},
    },
};

/// A refused domain must stay skipped for longer than a move takes, however short the timeout is.
const SHORTEST_SKIP: Duration = Duration::from_secs(60);

pub fn propose(facts: &Facts, index: usize) -> Vec<Proposal> {
    let (jobset, now, mut memory) =
        (&facts.jobsets[index], facts.cluster.now, facts.verdict(index).memory.clone());
    memory.refused_domains.expire(facts.cluster.timeouts.retry.max(SHORTEST_SKIP), now);
    if jobset.has_started() && !jobset.lacks_nodes() {
        memory.refused_domains = Default::default();
    }
    let (refused, lacks_room) = refused_claims(facts, index);
    memory.lacked_room = lacks_room.then_some(now).or(memory.lacked_room);
    let mut proposals = Vec::new();
    if !refused.is_empty() && is_refusal_final(jobset, &memory, now) {
        refused.iter().for_each(|claim| memory.refused_domains.add(&claim.owner, &claim.value, now));
        let mut moved = QueuedJobSet { memory: memory.clone(), ..jobset.clone() };
        moved.recall_refused_domains();
        proposals.extend(
            owners_to_move(facts, index, &moved, &refused)
                .map(|owners| Proposal::Move(owners, MoveCause::Refused(refused))),
        );
    }
    proposals.extend(facts.remember(index, |old| *old = memory));
    proposals
}

/// The claims whose pods are refused though their domain has room, and whether any are refused for lack of room.
fn refused_claims(facts: &Facts, index: usize) -> (Vec<Claim>, bool) {
    let (jobset, entry) = (&facts.jobsets[index], &facts.verdict(index).entry);
    if !jobset.has_refused_pods() || entry.claims.is_empty() {
        return (Vec::new(), false);
    }
    let (view, mut refused, mut lacks_room) = (facts.view_for_slices(index), Vec::new(), false);
    for need in jobset.needs.iter().filter(|need| jobset.may_move(need)) {
        for claim in need
            .owners
            .iter()
            .filter(|owner| owner.refused > 0)
            .filter_map(|owner| entry.claim_of(&owner.name))
        {
            match placement::check(
                &view,
                need,
                &Default::default(),
                &claim.value,
                &facts.nodes_of(std::slice::from_ref(claim)),
            ) {
                Ok(()) => refused.push(claim.clone()),
                Err(_) => lacks_room = true,
            }
        }
    }
    (refused, lacks_room)
}

fn is_refusal_final(jobset: &QueuedJobSet, memory: &Memory, now: Time) -> bool {
    // A refusal from before a node came stands until the scheduler tries again.
    let is_fresh = memory.lacked_room.is_none_or(|time| now.since(time) >= SCHEDULER_RETRY);
    // A slice may have affinity to one of the JobSet's other pods.
    let others_have_nodes =
        jobset.parts.iter().all(|part| part.placed || part.is_awaited || part.unbound().count == 0);
    is_fresh && others_have_nodes && jobset.stalled >= SETTLED_AFTER && memory.is_refused_despite_room()
}

/// `None` if there is nowhere else to go. The slices then stay, where the scheduler and an autoscaler still see their pods.
fn owners_to_move(
    facts: &Facts,
    index: usize,
    jobset: &QueuedJobSet,
    refused: &[Claim],
) -> Option<Vec<String>> {
    let has_plan = |owners: &[String]| {
        facts.estimate_if(index, &jobset.unpinned(|owner| owners.contains(owner))).claims.is_ok()
    };
    let alone: Vec<_> = refused.iter().map(|claim| claim.owner.clone()).collect();
    if has_plan(&alone) {
        return Some(alone);
    }
    // The domain that a slice needs may be a sibling's.
    let movable = jobset.needs.iter().filter(|need| jobset.may_move(need));
    let all: Vec<_> = movable.flat_map(|need| &need.owners).map(|owner| owner.name.clone()).collect();
    (has_plan(&all) || facts.estimate_when_drained_if(index, jobset).claims.is_ok()).then_some(all)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{decide::testing::*, model::memory::Refusal};

    #[test]
    fn a_slice_leaves_a_domain_that_refuses_it_only_for_another() {
        let refused = |pods, refusal| {
            gated("s", pods)
                .on(&[])
                .placed(Some("a"))
                .stalled_for(3)
                .with(|it| it.memory.refusal = Some(refusal))
        };
        let despite_room = |pods| refused(pods, Refusal::Unexplained(0));
        let moves = Proposal::Move(vec!["w-0".into()], MoveCause::Refused(vec![claim("a")]));
        check(
            |given| given.facts(|facts| propose(facts, 0).contains(&moves)),
            [
                ("another domain is free", given(&["a1", "b1"], [despite_room(1)]), true),
                ("there is no other", given(&["a1"], [despite_room(1)]), false),
                (
                    "the scheduler may yet retry",
                    given(&["a1", "b1"], [refused(1, Refusal::Doubted(NOW))]),
                    false,
                ),
                ("the domain lacks room", given(&["a1", "b1", "b2"], [despite_room(2)]), false),
                ("its commands run", given(&["a1", "b1"], [despite_room(1).running()]), false),
            ],
        );
    }
}

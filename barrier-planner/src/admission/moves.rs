//! A slice tries another domain if the scheduler refuses it in one with room, or if its own has a bad node.

use std::time::Duration;

use barrier_core::text::some_of;
use barrier_kube::admission::{Claim, Creation};

use super::{
    avoidance::Avoidance,
    deadlock::SETTLED_AFTER,
    estimate::Question,
    pass::Pass,
    request::{Activity, Request},
    reservation::{SCHEDULER_RETRY, is_refused_despite_room},
};
use crate::fit::{
    capacity::Usage,
    placement::{self, Need},
};

/// Strikes must outlast a move, however short `yield_after` is.
const SHORTEST_STRIKE: Duration = Duration::from_secs(60);

pub fn leave_refusing_domains(pass: &mut Pass) {
    for index in pass.order.clone() {
        let (request, now) = (&pass.requests[index], pass.cluster.now);
        let strikes = &mut pass.verdicts[index].memory.strikes;
        strikes.expire(pass.cluster.yield_after.max(SHORTEST_STRIKE), now);
        if request.has_started() && !request.lacks_nodes() {
            *strikes = Default::default();
        }
        let refused = refused_claims(pass, index);
        if refused.is_empty() {
            continue;
        }
        let mut moved = Request { memory: pass.verdicts[index].memory.clone(), ..request.clone() };
        refused.iter().for_each(|claim| moved.memory.strikes.add(&claim.owner, &claim.value, now));
        moved.recall_strikes();

        let alone: Vec<_> = refused.iter().map(|claim| claim.owner.clone()).collect();
        // The domain that it needs may be a sibling's.
        let movable = request.needs.iter().filter(|need| may_move(request, need));
        let all: Vec<_> = movable.flat_map(|need| &need.owners).map(|owner| owner.name.clone()).collect();
        let has_plan_when_drained = || {
            let question = Question { request: &moved, is_from_scratch: true, ..pass.question(index) };
            question.estimate(&pass.cluster.when_drained, &Usage::default()).claims.is_ok()
        };
        let owners = match () {
            () if has_plan(pass, index, &moved, &alone) => alone,
            () if has_plan(pass, index, &moved, &all) || has_plan_when_drained() => all,
            // With nowhere else to go it stays, where the scheduler and an autoscaler still see its pods.
            () => Vec::new(),
        };
        let places = some_of(
            refused.iter().map(|claim| format!("{} in {}={}", claim.owner, claim.key, claim.value)),
            3,
        );
        let verdict = &mut pass.verdicts[index];
        if !owners.is_empty() {
            verdict.reason =
                Some(format!("trying other domains, as the scheduler refused {places} though there is room"));
        }
        (verdict.moves, verdict.memory) = (owners, moved.memory);
    }
}

pub fn leave_bad_nodes(pass: &mut Pass, index: usize, Avoidance { nodes, moves }: Avoidance) {
    // A Job that is deleted while it makes a pod leaves the Job controller expecting that pod, and the next Job of
    // that name then gets none for five minutes.
    let request = &pass.requests[index];
    let is_making_pods = request.uncreated > 0 && request.creation == Creation::UnderWay;
    let verdict = &mut pass.verdicts[index];
    if !is_making_pods && !moves.is_empty() && verdict.moves.is_empty() && !verdict.yields_now {
        let claims = verdict.entry.claims.iter().filter(|claim| moves.contains(&claim.owner));
        let places =
            some_of(claims.map(|claim| format!("{} in {}={}", claim.owner, claim.key, claim.value)), 3);
        verdict.reason = Some(format!("trying other domains, as {places} has too few good nodes"));
        verdict.moves = moves;
    } else if !nodes.is_empty() && verdict.reason.is_some() {
        verdict.add_reason(format!("it avoids {}", some_of(&nodes, 3)));
    }
    verdict.avoided_nodes = nodes;
}

/// None of its commands runs.
pub fn may_move(request: &Request, need: &Need) -> bool {
    request.activity == Activity::NotStarted
        || (request.activity == Activity::PartlyStarted && need.is_later_stage)
}

fn refused_claims(pass: &mut Pass, index: usize) -> Vec<Claim> {
    let (request, now) = (&pass.requests[index], pass.cluster.now);
    if !request.has_refused_pods() || pass.verdicts[index].entry.claims.is_empty() {
        return Vec::new();
    }
    let (view, mut refused, mut lacks_room) = (pass.view_for_slices(index), Vec::new(), false);
    for need in request.needs.iter().filter(|need| may_move(request, need)) {
        for owner in need.owners.iter().filter(|owner| owner.refused > 0) {
            let claims = &pass.verdicts[index].entry.claims;
            let Some(claim) = claims.iter().find(|claim| claim.owner == owner.name) else { continue };
            let nodes = pass.nodes_of(std::slice::from_ref(claim));
            match placement::check(&view, need, &Default::default(), &claim.value, &nodes) {
                Ok(()) => refused.push(claim.clone()),
                Err(_) => lacks_room = true,
            }
        }
    }
    let memory = &mut pass.verdicts[index].memory;
    memory.lacked_room = lacks_room.then_some(now).or(memory.lacked_room);
    // A refusal from before a node came stands until the scheduler tries again.
    let is_fresh = memory.lacked_room.is_none_or(|time| now.since(time) >= SCHEDULER_RETRY);
    // A slice may have affinity to one of the JobSet's other pods.
    let others_have_nodes =
        request.parts.iter().all(|part| part.placed || part.is_awaited || part.unbound().count == 0);
    let is_final = is_fresh
        && others_have_nodes
        && request.stalled >= SETTLED_AFTER
        && is_refused_despite_room(pass, index);
    if is_final { refused } else { Vec::new() }
}

/// If `owners` left their domains.
fn has_plan(pass: &Pass, index: usize, request: &Request, owners: &[String]) -> bool {
    let mut moved = request.clone();
    for owner in moved.needs.iter_mut().flat_map(|need| &mut need.owners) {
        owner.pinned &= !owners.contains(&owner.name);
    }
    let question = Question { request: &moved, ..pass.question(index) };
    question.estimate(&pass.cluster.current, &Usage::default()).claims.is_ok()
}

//! Rule 2: a reservation must be earned, and ends as soon as the facts show that something else is wrong.

use std::time::Duration;

use barrier_kube::admission::Creation;

use super::{
    estimate::Estimate,
    pass::{PROGRESS_WITHIN, Pass, State},
    quota::charge,
    request::{Refusal, Request},
};
use crate::fit::capacity::Usage;

/// The watches run apart, so a refusal may show before the pod that explains it.
const WATCH_SKEW: Duration = Duration::from_secs(1);
/// The scheduler backs off from a refused pod for up to ten seconds.
pub const SCHEDULER_RETRY: Duration = Duration::from_secs(12);

/// Compares the scheduler's refusals with the estimate, and notes whether the JobSet is whole.
pub fn observe(pass: &mut Pass, index: usize) {
    let (request, now) = (&pass.requests[index], pass.cluster.now);
    let memory = &mut pass.verdicts[index].memory;
    if memory.whole.is_none_or(|(was, _)| was != request.is_whole()) {
        memory.whole = Some((request.is_whole(), now));
    }
    memory.futile.take_if(|_| !request.lacks_nodes());

    // A placed slice has a domain of its own, so no other JobSet's pod explains a refusal there.
    let has_room = || {
        let mut refused = request.parts.iter().filter(|part| part.refused > 0);
        refused.any(|part| {
            if part.placed {
                request.leaving.0.is_empty() && !request.awaits_exits
            } else {
                pass.cluster.current.has_room_for(&part.shape)
            }
        })
    };
    let bound = request.parts.iter().map(|part| part.bound.len()).sum();
    memory.refusal = request.has_refused_pods().then(|| match memory.refusal {
        Some(Refusal::Unexplained(most)) if bound <= most => Refusal::Unexplained(most),
        Some(Refusal::Explained(since)) if !has_room() => Refusal::Explained(since),
        _ if !has_room() => Refusal::Explained(now),
        // The longer a pod has been refused, the longer the scheduler backs off.
        Some(Refusal::Explained(since)) => {
            Refusal::Doubted(now + (now.since(since) + 2 * WATCH_SKEW).min(SCHEDULER_RETRY))
        }
        Some(Refusal::Doubted(due)) if now >= due && request.stalled >= WATCH_SKEW => {
            Refusal::Unexplained(bound)
        }
        Some(Refusal::Doubted(due)) => Refusal::Doubted(due),
        Some(Refusal::Unexplained(_)) => Refusal::Doubted(now + SCHEDULER_RETRY),
        None => Refusal::Doubted(now + WATCH_SKEW),
    });
    memory.was_misjudged |= matches!(memory.refusal, Some(Refusal::Unexplained(_)));
    memory.was_misjudged &= request.lacks_nodes();
}

pub fn is_refused_despite_room(pass: &Pass, index: usize) -> bool {
    matches!(pass.verdicts[index].memory.refusal, Some(Refusal::Unexplained(_)))
}

/// Reserves what the JobSet has earned. `when_drained` is `None` if it fits now.
pub fn grant(pass: &mut Pass, index: usize, estimate: &Estimate, when_drained: Option<&Estimate>) -> State {
    let state = earned(pass, index, estimate, when_drained);
    if state.has_reservation() {
        pass.findings[index].reserved_quota = pass.outstanding_quota(index);
    }
    match state {
        State::Starting => pass.reserve(index, &estimate.usage),
        State::WaitingForNodes => {
            pass.reserve(index, &estimate.usage);
            when_drained.into_iter().for_each(|drained| save_room(pass, index, estimate, drained));
        }
        _ => pass.count_unanswered_pods(index),
    }
    state
}

fn earned(pass: &Pass, index: usize, estimate: &Estimate, when_drained: Option<&Estimate>) -> State {
    let request = &pass.requests[index];
    let quota = pass.quota(index);
    let has_later_stage = request.parts.iter().any(|part| part.is_awaited);
    let is_too_large = when_drained
        .is_some_and(|drained| !drained.fit.has_room() || (has_later_stage && pass.is_too_large(index)))
        || quota.is_some_and(|quota| !quota.could_hold(&charge(request, |part| part.wanted)));
    // It cannot start afresh, so its own pods stay where they are.
    let is_in_its_own_way = pass.findings[index].is_permanent
        && !pass.question(index).estimate(&pass.cluster.when_drained, &Usage::default()).fit.has_room();
    if is_too_large
        || is_in_its_own_way
        || (when_drained.is_some() && waits_for_a_futile_yield(pass, index))
        || request.missing_volume.is_some()
        || is_refused_despite_room(pass, index)
    {
        return State::Stuck;
    }
    let lacks_quota =
        || quota.and_then(|quota| quota.lack(&pass.outstanding_quota(index), &Default::default())).is_some();
    let is_refused_pods = request.uncreated > 0 && request.creation != Creation::UnderWay;
    if (request.lacks_quota() || !request.entry.admitted)
        && request.creation != Creation::Refused
        && lacks_quota()
    {
        return State::WaitingForQuota;
    }
    // A restart first waits for its old pods to go.
    let is_restarting = request.has_run() && (!request.leaving.0.is_empty() || !is_refused_pods);
    let patience = match () {
        () if is_restarting => pass.cluster.yield_after.max(PROGRESS_WITHIN),
        () if is_refused_pods => 2 * WATCH_SKEW,
        () => PROGRESS_WITHIN,
    };
    let awaits_ungating =
        request.entry.admitted && estimate.claims.is_ok() && request.count(|part| part.gated) > 0;
    let is_under_way = request.uncreated > 0 || request.count(|part| part.unanswered) > 0 || awaits_ungating;
    match when_drained {
        _ if is_under_way && request.stalled >= patience => State::Stuck,
        Some(_) => State::WaitingForNodes,
        None => State::Starting,
    }
}

/// What it lacks is held by a JobSet that does not run, and that will not be made to yield to it again.
fn waits_for_a_futile_yield(pass: &Pass, index: usize) -> bool {
    let has_stalled = |request: &Request| request.stalled >= pass.cluster.yield_after && request.may_yield();
    let is_in_the_way = |(other, request): (usize, &Request)| {
        other != index
            && has_stalled(request)
            && request.has_refused_pods()
            && request.held_nodes().any(|node| pass.findings[index].nodes.contains(node))
    };
    pass.verdicts[index].memory.futile.is_some()
        && has_stalled(&pass.requests[index])
        && pass.requests.iter().enumerate().any(is_in_the_way)
}

/// Keeps smaller JobSets off the nodes that it waits for, or it could starve.
fn save_room(pass: &mut Pass, index: usize, estimate: &Estimate, drained: &Estimate) {
    if estimate.claims.is_err() {
        return pass.reserve_nodes(index, pass.nodes_of(drained.claims.as_deref().unwrap_or_default()));
    }
    let mut own = Usage::default();
    own.add(&pass.requests[index].bound_usage(|_| !pass.findings[index].is_permanent), -1);
    own.add(&estimate.usage, -1);
    let view = pass.cluster.when_drained.for_jobset(index, own);
    let saved = view.pack(&estimate.lacking, &Vec::from_iter(0..view.capacity.nodes.len())).usage;
    pass.reserve(index, &saved);
}

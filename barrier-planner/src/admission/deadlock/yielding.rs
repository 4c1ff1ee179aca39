//! A yield, and the wait that follows it.

use std::{collections::BTreeSet, time::Duration};

use barrier_core::time::Brief;
use barrier_kube::admission::{AfterYield, Entry};

use super::{restarts::has_slipped_in, waiter::Waiter};
use crate::admission::{
    pass::{Pass, State},
    request::{Activity, Futile, Verdict},
    reservation::SCHEDULER_RETRY,
};

/// Parking needs a finalizer, so it is kept short.
const LONGEST_PARKING: Duration = Duration::from_secs(60);

pub fn yield_to(pass: &mut Pass, index: usize, waiter: &Waiter) {
    let (request, other) = (&pass.requests[index], &pass.requests[waiter.index]);
    let nodes: BTreeSet<_> = request.held_nodes().chain(pass.nodes_of(&request.entry.claims)).collect();
    let what = match (&waiter.nodes, request.count(|part| part.created), nodes.len()) {
        (None, 0, _) | (Some(_), _, 0) => "its turn".to_owned(),
        (None, 1, _) => "the quota of its pod".to_owned(),
        (None, pods, _) => format!("the quota of its {pods} pods"),
        (Some(_), _, 1) => "its node".to_owned(),
        (Some(_), _, nodes) => format!("its {nodes} nodes"),
    };
    let why = match () {
        () if has_slipped_in(pass, index, waiter.index) => {
            "which was running and needs the room again".to_owned()
        }
        () if pass.is_ahead(waiter.index, index) => {
            "which is ahead in the queue and could not start beside it".to_owned()
        }
        () => {
            format!("after {} with no progress, as it cannot start itself", Brief(pass.cluster.yield_after))
        }
    };
    let name = other.full_name();
    pass.verdicts[index].memory.yielded_out_of_order = pass.is_ahead(index, waiter.index);
    make_yield(
        pass,
        index,
        AfterYield::WaitFor(other.uid.clone()),
        format!("gave up {what} to {name}, {why}"),
    );
    let verdict = &mut pass.verdicts[index];
    (verdict.waits_for, verdict.entry.parked) =
        (Some(name), waiter.nodes.is_none().then_some(pass.cluster.now));
}

/// Its claims still count in this pass, as its pods are still there.
pub fn make_yield(pass: &mut Pass, index: usize, after: AfterYield, reason: String) {
    let Verdict { entry, memory, is_release_paused, .. } = std::mem::take(&mut pass.verdicts[index]);
    let entry = Entry {
        // A driver alone was no run.
        has_run: entry.has_run && pass.requests[index].activity != Activity::PartlyStarted,
        yields: entry.yields.saturating_add(1),
        yielded: Some(pass.cluster.now),
        after_yield: Some(after),
        ..Entry::default()
    };
    pass.verdicts[index] = Verdict {
        entry,
        memory,
        is_release_paused,
        reason: Some(reason),
        yields_now: true,
        ..Verdict::default()
    };
}

/// A JobSet waits for the one that it yielded to until that has its nodes, or has had its chance.
pub fn end_waits(pass: &mut Pass) {
    let now = pass.cluster.now;
    for index in pass.order.clone() {
        let (request, entry) = (&pass.requests[index], &pass.verdicts[index].entry);
        let Some(AfterYield::WaitFor(uid)) = &entry.after_yield else { continue };
        let Some(other) = pass.requests.iter().position(|other| other.uid == *uid) else { continue };
        let (theirs, state) = (&pass.requests[other], pass.findings[other].state);
        let waited = now.since(entry.yielded.unwrap_or(now));
        let has_left = request.held_nodes().next().is_none() && request.leaving.0.is_empty();
        let is_overdue = waited >= pass.cluster.yield_after.max(LONGEST_PARKING);
        // A controller that was refused a pod backs off, but is nudged for as long as others are parked.
        let chance = if theirs.lacks_quota() { 2 * SCHEDULER_RETRY } else { SCHEDULER_RETRY };
        let had_chance = is_overdue || (has_left && request.stalled.min(theirs.stalled) >= chance);
        let is_over = match state {
            State::Idle | State::Behind => true,
            State::Stuck => had_chance,
            _ => theirs.is_whole() || (is_overdue && pass.is_ahead(index, other)),
        };
        let needs_quota = theirs.count(|part| part.wanted.saturating_sub(part.created)) > 0;
        let is_futile = is_over && state == State::Stuck;
        if let Some(waiter) = Waiter::of(pass, other).filter(|_| is_futile) {
            let count = theirs.memory.futile.map_or(1, |earlier| earlier.count.saturating_add(1));
            let surroundings = waiter.surroundings(pass, &[index]);
            pass.verdicts[other].memory.futile = Some(Futile { at: now, count, surroundings });
        }
        let next = (is_over && !is_overdue && request.memory.yielded_out_of_order)
            .then(|| next_kept_waiting(pass, index));
        let entry = &mut pass.verdicts[index].entry;
        if is_over {
            entry.after_yield =
                next.flatten().map(|next| AfterYield::WaitFor(pass.requests[next].uid.clone()));
        }
        entry.parked.take_if(|since| is_over || !needs_quota || now.since(*since) >= LONGEST_PARKING);
    }
}

/// A JobSet that cannot start lets all go that were there when it yielded, or their line would only grow.
fn next_kept_waiting(pass: &Pass, index: usize) -> Option<usize> {
    let nodes = pass.nodes_for(pass.question(index).pods(|_| true));
    pass.order.iter().copied().find(|&other| {
        let (request, findings) = (&pass.requests[other], &pass.findings[other]);
        pass.requests[index].entry.yielded.is_some_and(|yielded| request.created <= yielded)
            && !pass.requests[index].would_preempt(request)
            && matches!(findings.state, State::Starting | State::WaitingForNodes)
            && !request.is_whole()
            && findings.nodes.overlaps(&nodes)
    })
}

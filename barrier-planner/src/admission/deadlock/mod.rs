//! Rule 3: find deadlock from facts. The estimate has one say, which is to rule out a yield that cannot help.

mod afresh;
mod restarts;
mod waiter;
mod yielding;

use std::{collections::BTreeSet, time::Duration};

use afresh::{ask_again_for_lapsed, start_one_afresh};
use barrier_kube::admission::Policy;
use restarts::{has_slipped_in, protect_restarts};
use waiter::{Waiter, waits_for_quota};
pub use yielding::make_yield;
use yielding::{end_waits, yield_to};

use super::{
    pass::{Pass, State},
    request::Activity,
};

/// JobSets count as blocking each other once none has moved for this long.
pub const SETTLED_AFTER: Duration = Duration::from_secs(3);

pub fn resolve(pass: &mut Pass) {
    end_waits(pass);
    protect_restarts(pass);
    ask_again_for_lapsed(pass);
    let mut involved = BTreeSet::new();
    for index in pass.order.clone() {
        let is_next = is_blocked(pass, index) && !involved.contains(&index);
        let Some(waiter) = is_next.then(|| Waiter::of(pass, index)).flatten() else { continue };
        let mut rivals = pass.order.clone();
        rivals.retain(|&rival| {
            !involved.contains(&rival) && waiter.is_in_the_way(pass, rival) && must_yield(pass, rival, index)
        });
        // A driver that runs is stopped only if that is needed too.
        let unstarted: Vec<_> =
            rivals.iter().copied().filter(|&rival| pass.requests[rival].may_yield()).collect();
        if let Some(rivals) = [unstarted, rivals].into_iter().find(|rivals| waiter.would_gain(pass, rivals)) {
            rivals.iter().for_each(|&rival| yield_to(pass, rival, &waiter));
            involved.extend(rivals.into_iter().chain([index]));
        }
    }
    if involved.is_empty() {
        start_one_afresh(pass);
    }
}

/// The scheduler or the API server refuses its pods, or it is gated as the first that waits for nodes.
fn is_blocked(pass: &Pass, index: usize) -> bool {
    let (request, verdict) = (&pass.requests[index], &pass.verdicts[index]);
    let is_gated_for_room =
        verdict.place.is_some() && request.uncreated == 0 && request.count(|part| part.gated) > 0;
    let has_settled = request.stalled >= SETTLED_AFTER || (request.has_run() && request.has_refused_pods());
    matches!(pass.findings[index].state, State::WaitingForNodes | State::WaitingForQuota | State::Stuck)
        && (request.has_refused_pods() || waits_for_quota(pass, index) || is_gated_for_room)
        && has_settled
        && !pass.findings[index].is_evicting
        && !verdict.yields_now
}

fn must_yield(pass: &Pass, rival: usize, waiter: usize) -> bool {
    let (theirs, ours) = (&pass.requests[rival], &pass.requests[waiter]);
    let (state, verdict) = (pass.findings[rival].state, &pass.verdicts[rival]);
    let is_for_quota = waits_for_quota(pass, waiter);
    let has_stalled = theirs.stalled >= pass.cluster.yield_after;
    let waiter_holds_some =
        ours.held_nodes().next().is_some() || (is_for_quota && ours.count(|part| part.created) > 0);
    let may_yield = match theirs.activity {
        Activity::NotStarted => true,
        // A waiter that has just moved may yet get the room of pods that are leaving.
        Activity::PartlyStarted => {
            has_stalled && waiter_holds_some && ours.stalled >= pass.cluster.yield_after
        }
        Activity::Started | Activity::Unknown => false,
    };
    if !may_yield || theirs.policy == Policy::Off || verdict.yields_now {
        return false;
    }
    if has_slipped_in(pass, rival, waiter) && !is_for_quota {
        return true;
    }
    let cannot_start = !matches!(state, State::Idle | State::Starting) && theirs.stalled >= SETTLED_AFTER;
    let has_precedence =
        pass.is_ahead(waiter, rival) && (waiter_holds_some || pass.findings[waiter].state.has_reservation());
    // The work whose end it waits for may be the waiter, which cannot end as it is.
    let waits_in_vain = state == State::Stuck || (is_for_quota && pass.findings[waiter].is_permanent);
    let is_hopeless = waits_in_vain && has_stalled && (is_for_quota || !theirs.would_preempt(ours));
    cannot_start && (has_precedence || is_hopeless)
}

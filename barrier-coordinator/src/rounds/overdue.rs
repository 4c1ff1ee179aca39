//! Tells each gang what only the diagnosis knows of its wait: that it has begun, or that it is hopeless.

use std::time::Duration;

use barrier_core::{Time, gang::Overdue, time::Brief};
use barrier_kube::{
    api::{
        barrier::{BarrierStatus, GangStatus, StandingError},
        cause::Cause,
        names::PREFIX,
    },
    workload::settings::Timeout,
};

use crate::seats::{Seats, agents::CONNECT_GRACE};

/// Under `timeout: auto`, an error may stand for this many times `yieldAfter`.
const FAIL_AFTER: u32 = 6;

pub fn pass_on(seats: &mut Seats, status: &BarrierStatus, yield_after: Duration, now: Time) {
    for (number, shown) in status.gangs.iter().enumerate().take(seats.gangs.len()) {
        let Some(round) = u64::try_from(shown.round).ok().filter(|_| shown.is_open()) else { continue };
        let may_fail =
            shown.error.is_some() && seats.timeout(number) == Timeout::Auto && !seats.has_running_commands();
        let bound = may_fail.then(|| yield_after.saturating_mul(FAIL_AFTER));
        let gang = &mut seats.gangs[number];
        if has_cause(shown, |cause| cause == Cause::NotConnected) {
            gang.start_clock(round, Time(now.0.saturating_sub(CONNECT_GRACE)));
        }
        let has_lasted = |since: Option<Time>, time| since.is_some_and(|since| now.since(since) >= time);
        let is_not_coming = |cause: Cause| cause.is_fault() || cause <= Cause::Unschedulable;
        if has_lasted(gang.waiting_since(), yield_after)
            && has_cause(shown, is_not_coming)
            && gang.may_go_on()
        {
            gang.set_overdue(round, Overdue::Peer);
        } else if let Some((error, bound)) = shown.error.as_ref().zip(bound)
            && has_lasted(error.stands_since(), bound)
        {
            gang.set_overdue(
                round,
                Overdue::Error { slice: error.slice.clone(), message: describe(error, bound) },
            );
        }
    }
}

fn has_cause(gang: &GangStatus, counts: impl Fn(Cause) -> bool) -> bool {
    gang.missing.iter().filter_map(|missing| Cause::named(&missing.cause)).any(counts)
}

fn describe(error: &StandingError, bound: Duration) -> String {
    format!(
        "gave up after {} on {error}; mend that, or to wait longer, set {PREFIX}timeout to a duration or to none",
        Brief(bound)
    )
}

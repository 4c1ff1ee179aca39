//! The clock of a gang's standing error. It follows one pod, so that the passing errors of many do not add up.

use std::sync::Arc;

use barrier_core::{Time, text::printable};
use barrier_kube::{
    admission::Creation,
    api::{
        barrier::{Missing, StandingError},
        cause::Cause,
        event::CoreEvent,
        time::{from_api, to_api},
    },
};

use super::{
    MAX_MESSAGE,
    model::{Absentee, SliceFacts, Surroundings},
    pod,
};

/// `before` is the error that the last status of this round showed.
pub fn carry_on(
    before: Option<&StandingError>,
    missing: &[Missing],
    slices: &[SliceFacts],
    around: &Surroundings,
) -> Option<StandingError> {
    let now = around.now;
    // A Job that fails is more likely the result of the error than a new one.
    let has_failed = before.is_some() && missing.iter().any(|it| it.cause == Cause::JobFailed.name());
    let mut found =
        missing.iter().filter(|_| !has_failed).filter_map(|missing| new_error(missing, slices, now));
    let Some(before) = before else { return found.next() };
    let slice =
        slices.iter().find(|it| it.name == before.slice && it.progress.arrived < it.progress.expected);
    let paused = || StandingError { paused: before.paused.clone().or(Some(to_api(now))), ..before.clone() };
    let resumed = |error: StandingError| {
        let pause = before.paused.as_ref().map(|paused| now.since(from_api(paused))).unwrap_or_default();
        StandingError { since: to_api(from_api(&before.since) + pause), paused: None, ..error }
    };
    match slice.map(|slice| absentee(slice, &before.pod)) {
        // Agents have yet to find this leader, so what it sees proves nothing.
        _ if !around.is_settled && before.cause != Cause::ImageError.name() => Some(paused()),
        None => found.next(),
        Some(Some(absentee)) => match pod::cause(absentee, around) {
            (Cause::ImageError, _) if pod::pulls_again(absentee, now) => Some(paused()),
            // The pull has outlasted its Events.
            (Cause::ImageError, _) if before.paused.is_some() && absentee.failed.is_none() => Some(paused()),
            (cause, message) if cause.is_fault() => {
                let message = printable(&message, MAX_MESSAGE);
                Some(resumed(StandingError { cause: cause.name(), message, ..before.clone() }))
            }
            // Between two tries of a container, the kubelet is creating it.
            (Cause::Starting, _) => found.next().or(Some(paused())),
            _ => found.next(),
        },
        // The pod has gone, as in a yield. The one that takes its seat may have the same error.
        Some(None) => match found.clone().find(|it| (&it.cause, &it.slice) == (&before.cause, &before.slice))
        {
            Some(same) => Some(resumed(same)),
            None => found.next().or(Some(paused())),
        },
    }
}

fn new_error(missing: &Missing, slices: &[SliceFacts], now: Time) -> Option<StandingError> {
    let cause = Cause::named(&missing.cause)?;
    let slice = slices.iter().find(|slice| missing.slices.first() == Some(&slice.name))?;
    let is_refused = |refusal: &Arc<CoreEvent>| {
        refusal.creation() == Creation::Refused && refusal.last_timestamp >= slice.last_created
    };
    let stands = match cause {
        Cause::PodNotCreated => slice.refusal.as_ref().is_some_and(is_refused),
        Cause::JobRefused => slice.job_refusal.as_ref().is_some_and(|it| it.creation() == Creation::Refused),
        Cause::ImageError => absentee(slice, &missing.pod).is_some_and(|it| !pod::pulls_again(it, now)),
        _ => cause.is_fault(),
    };
    stands.then(|| StandingError {
        cause: missing.cause.clone(),
        slice: slice.name.clone(),
        pod: missing.pod.clone(),
        message: missing.message.clone(),
        since: to_api(now),
        paused: None,
    })
}

fn absentee<'a>(slice: &'a SliceFacts, pod: &str) -> Option<&'a Absentee> {
    slice.absentees.iter().find(|it| it.pod.metadata.name.as_deref() == Some(pod))
}

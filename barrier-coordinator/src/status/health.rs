//! What a status says of pods that were lost after the release.

use barrier_core::{Time, text::some_of};
use barrier_kube::api::{
    barrier::{BarrierStatus, HEALTHY, Phase},
    history::{COMPLETED, PREFLIGHT_FAILED},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::condition::condition;
use crate::{recovery::findings::Findings, seats::Seats};

const OUT_OF_REACH: &str = "OutOfReach";

/// Empty unless the gang has lost a pod or cannot reach one, and still has to run.
pub fn describe_loss(gang: usize, seats: &Seats, findings: &Findings) -> String {
    let is_done = seats.jobset().spec.suspend
        || seats.jobset().ending().is_some_and(|ending| ending.kind == COMPLETED)
        || seats.layout.slices_of(gang).all(|id| seats.job(id).is_some_and(|job| job.has_succeeded()));
    findings.latest[gang]
        .as_ref()
        .filter(|_| !is_done)
        .and_then(|round| round.describe_loss().or_else(|| findings.out_of_reach[gang].clone()))
        .unwrap_or_default()
}

/// Names the first of the pods that are stuck.
pub fn describe_stuck(findings: &Findings) -> Option<String> {
    Some(match &findings.stuck[..] {
        [] => return None,
        [only] => only.to_string(),
        [first, others @ ..] => format!("{first} ({} more are stuck)", others.len()),
    })
}

/// For a gang whose pods find no node.
pub fn describe_exclusions(findings: &Findings) -> Option<String> {
    let mut failed = findings.avoided_nodes.iter().filter(|node| node.reason == PREFLIGHT_FAILED).peekable();
    failed.peek()?;
    Some(format!("{} failed the preflight check", some_of(failed.map(|node| &node.name), 5)))
}

/// `None` until a gang has been released.
pub fn of(
    status: &BarrierStatus,
    findings: &Findings,
    shown: &BarrierStatus,
    now: Time,
) -> Option<Condition> {
    let mut gangs =
        status.gangs.iter().zip(&findings.latest).filter_map(|(gang, round)| Some((gang, round.as_ref()?)));
    gangs.clone().next()?;
    let stopped = gangs.clone().find(|(_, round)| round.ended.is_some() && round.outcome != COMPLETED);
    let (holds, reason, message) = match (gangs.find(|(gang, _)| !gang.lost.is_empty()), stopped) {
        (Some((gang, round)), _) => {
            let message = [Some(gang.lost.clone()), describe_stuck(findings)].into_iter().flatten();
            (
                Some(false),
                round
                    .suspects
                    .first()
                    .map_or(if round.hang.is_some() { "Silent" } else { OUT_OF_REACH }, |lost| &lost.cause),
                message.collect::<Vec<_>>().join("; "),
            )
        }
        _ if status.phase == Phase::Suspended => (None, "Suspended", String::new()),
        (_, Some((gang, round))) if gang.phase != Phase::Released && gang.phase != Phase::Finished => {
            (None, round.outcome.as_str(), round.message.clone())
        }
        _ => (Some(true), "NoPodLost", String::new()),
    };
    Some(condition(HEALTHY, holds, reason.into(), message, shown, now))
}

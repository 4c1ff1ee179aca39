//! A Barrier's status, from its gangs.

use barrier_core::{Time, gang, text::printable};
use barrier_k8s::{
    barrier::{BarrierStatus, ENDED, GangStatus, Phase, RELEASED},
    dispatch::Standing,
    layout::SliceId,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::seating::Seating;
use crate::clock;

/// `shown` gives the conditions their transition times.
pub fn compose(
    seating: &Seating,
    standing: Option<Standing>,
    shown: &BarrierStatus,
    now: Time,
) -> BarrierStatus {
    let mut gangs: Vec<_> = (0..seating.rooms.len()).map(|gang| gang_status(seating, gang)).collect();
    if let Some(gang) = gangs.iter_mut().find(|gang| gang.phase == Phase::Waiting) {
        add_admission(gang, seating, standing.as_ref());
    }
    let all_released = gangs.iter().all(|gang| gang.phase == Phase::Released);
    let (mut phase, mut message) = summary(seating, &gangs);
    let ending = seating.jobset.ending();
    if let Some(ending) = ending {
        let outcome = if ending.kind == "Completed" { Phase::Finished } else { Phase::Failed };
        // Our own reason for a failure says more than JobSet's.
        if phase != outcome {
            message = printable(&ending.message, 300);
        }
        phase = outcome;
        for gang in &mut gangs {
            (gang.phase, gang.waiting_since) = (outcome, None);
        }
    }

    let condition = |kind: &str, holds: bool, reason: Phase| {
        let status = if holds { "True" } else { "False" };
        let unchanged = shown.conditions.iter().find(|old| old.type_ == kind && old.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: format!("{reason:?}"),
            message: message.clone(),
            last_transition_time: unchanged
                .map_or_else(|| clock::to_api(now), |old| old.last_transition_time.clone()),
            observed_generation: None,
        }
    };
    let released = condition(RELEASED, all_released, if all_released { Phase::Released } else { phase });
    let conditions = [released].into_iter().chain(ending.map(|_| condition(ENDED, true, phase))).collect();
    // Once the JobSet has ended, they tell where it ran.
    let last = ending.map(|_| (shown.admission.clone(), shown.domains.clone()));
    let (admission, domains) =
        standing.map(|standing| (Some(standing.admission), standing.domains)).or(last).unwrap_or_default();
    let total = |count: fn(&GangStatus) -> i32| gangs.iter().map(count).fold(0, i32::saturating_add);
    BarrierStatus {
        phase,
        expected: total(|gang| gang.expected),
        arrived: total(|gang| gang.arrived),
        message,
        admission,
        domains,
        conditions,
        gangs,
    }
}

fn add_admission(gang: &mut GangStatus, seating: &Seating, standing: Option<&Standing>) {
    let Some(Standing { admission, .. }) = standing else {
        if seating.jobset.is_gated() && seating.jobset.foreign_manager().is_none() && gang.arrived == 0 {
            (gang.phase, gang.message) = (Phase::Queued, "not looked at yet".into());
        }
        return;
    };
    if !admission.admitted {
        let place =
            admission.position.map(|position| format!("number {position} in line: ")).unwrap_or_default();
        (gang.phase, gang.message) = (Phase::Queued, format!("{place}{}", admission.message));
    } else if admission.position.is_some() {
        gang.message = format!("{}; {}", gang.message, admission.message);
    }
}

/// The phase and message of the gang that most needs attention.
fn summary(seating: &Seating, gangs: &[GangStatus]) -> (Phase, String) {
    let in_phase = |phase| gangs.iter().find(|gang| gang.phase == phase);
    match [Phase::Failed, Phase::Suspended, Phase::Queued, Phase::Waiting].into_iter().find_map(in_phase) {
        Some(gang) if gangs.len() > 1 && gang.phase != Phase::Suspended => {
            (gang.phase, format!("gang {}: {}", gang.name, gang.message))
        }
        Some(gang) => (gang.phase, gang.message.clone()),
        None if seating.jobset.spec.suspend => (Phase::Suspended, String::new()),
        None if gangs.is_empty() => (Phase::Released, "no pod is held".into()),
        None => (Phase::Released, String::new()),
    }
}

fn gang_status(seating: &Seating, number: usize) -> GangStatus {
    let (gang, layout) = (&seating.rooms[number].gang, &seating.layout.gangs[number]);
    let progress = gang.progress();
    let (phase, message) = match progress.phase {
        gang::Phase::Waiting => (Phase::Waiting, why_waiting(seating, number)),
        gang::Phase::Released => (Phase::Released, String::new()),
        gang::Phase::Suspended => (Phase::Suspended, String::new()),
        gang::Phase::Failed => {
            (Phase::Failed, gang.failure().map(|failure| failure.message.clone()).unwrap_or_default())
        }
    };
    let count = |seats: u32| i32::try_from(seats).unwrap_or(i32::MAX);
    GangStatus {
        name: layout.name.clone(),
        replicated_jobs: layout.parts.iter().map(|part| part.name.clone()).collect(),
        phase,
        round: i64::try_from(progress.round).unwrap_or(i64::MAX),
        expected: count(progress.expected),
        arrived: count(progress.arrived),
        waiting_since: progress.since.map(clock::to_api),
        message,
    }
}

fn why_waiting(seating: &Seating, gang: usize) -> String {
    let layout = &seating.layout.gangs[gang];
    let has_jobs = (0..layout.slices.len())
        .any(|slice| seating.jobs.get(&SliceId { gang, slice }).is_some_and(|job| !job.spec.suspend));
    match seating.jobset.foreign_manager() {
        Some(manager) if !has_jobs => {
            format!("managed by {}, which has made no Jobs in this cluster", printable(manager, 63))
        }
        _ if !has_jobs && !layout.after.is_empty() => {
            let awaited =
                layout.after.iter().map(|dependency| format!("{} is {}", dependency.name, dependency.status));
            format!("starts once {}", barrier_core::text::some_of(awaited, 5))
        }
        _ => super::detail(&seating.rooms[gang].gang),
    }
}

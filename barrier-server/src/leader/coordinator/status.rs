//! A Barrier's status, from its gangs.

use std::{sync::Arc, time::Duration};

use barrier_core::{
    Time, gang,
    text::{printable, some_of},
};
use barrier_k8s::{
    api::{
        barrier::{BarrierStatus, ENDED, GangStatus, Order, Phase, RELEASED},
        event::{FAILED_CREATE, FAILED_MOUNT, PULLING},
        jobset::JobSet,
    },
    coordinator::diagnosis::{
        Absentee, CONNECT_GRACE, MAX_ROWS, SliceFacts, Surroundings, diagnose,
        timeline::{self, Moment},
    },
    planner::AdmissionReport,
    workload::layout::SliceId,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::seating::Seating;
use crate::{
    clock,
    kube::cache::{Objects, WorkloadKey},
};

/// All that a status is made from, copied so that no lock is held meanwhile.
pub struct Snapshot {
    jobset: Arc<JobSet>,
    gangs: Vec<GangFacts>,
    report: Option<AdmissionReport>,
    obeyed: Option<Order>,
}

struct GangFacts {
    /// Its counts and its phase.
    status: GangStatus,
    slices: Vec<SliceFacts>,
    awaited: Option<String>,
    held_accelerators: i64,
    last_to_arrive: String,
}

impl Snapshot {
    /// `None` while a decision is being stored.
    pub fn of(seating: &Seating) -> Option<Self> {
        if seating.rooms.iter().any(|room| room.gang.is_storing()) {
            return None;
        }
        let gangs = (0..seating.rooms.len()).map(|gang| GangFacts::of(seating, gang)).collect();
        Some(Self { jobset: seating.jobset.clone(), gangs, report: None, obeyed: seating.obeyed.clone() })
    }

    /// Adds what the queue, the nodes and Events say.
    pub fn look_around(&mut self, objects: &Objects, key: &WorkloadKey) {
        self.report = objects.families.get(key).and_then(|family| family.report.clone());
        let event = |reason, uid: &Option<String>| objects.event(reason, uid.as_ref()?).cloned();
        for slice in self.gangs.iter_mut().flat_map(|gang| &mut gang.slices) {
            slice.refusal = slice.job.as_ref().and_then(|job| event(FAILED_CREATE, &job.metadata.uid));
            for absentee in &mut slice.absentees {
                let Some(node) = &absentee.pod.spec.node_name else { continue };
                let trouble = objects.nodes.get(node).and_then(|node| node.why_not_ready());
                absentee.node_trouble = trouble.map(|trouble| format!("node {node}: {trouble}"));
                absentee.pulling = event(PULLING, &absentee.pod.metadata.uid);
                absentee.failed_mount = event(FAILED_MOUNT, &absentee.pod.metadata.uid);
            }
        }
    }

    /// `shown` is the status before, whose clocks are carried on. `age` is this coordinator's.
    pub fn compose(self, shown: &BarrierStatus, now: Time, age: Duration) -> BarrierStatus {
        let Self { jobset, gangs: facts, report, obeyed } = self;
        let slices_a_row = facts.iter().map(|gang| gang.slices.len()).sum::<usize>().div_ceil(MAX_ROWS);
        let is_settled = age > CONNECT_GRACE;
        let mut around = Surroundings { now, is_settled, report, awaited: None };
        let gangs = facts.iter().map(|facts| {
            around.awaited.clone_from(&facts.awaited);
            facts.explain(slices_a_row, &around)
        });
        let mut status = conclude(&jobset, gangs.collect(), around.report, shown, now);
        status.obeyed = obeyed.or_else(|| shown.obeyed.clone());
        for (number, (gang, facts)) in status.gangs.iter_mut().zip(&facts).enumerate() {
            // A round that did not fill keeps showing who was missing when it ended.
            let was_cut_short = status
                .obeyed
                .as_ref()
                .is_some_and(|order| (&order.gang, order.round) == (&gang.name, gang.round));
            let before = shown.gangs.get(number);
            if let Some(before) = before
                .filter(|before| (gang.phase == Phase::Failed || was_cut_short) && before.round == gang.round)
            {
                (gang.missing, gang.slices) = (before.missing.clone(), before.slices.clone());
                (gang.arrived, gang.expected) = (before.arrived, before.expected);
            }
            let (held_accelerators, last_to_arrive) = (facts.held_accelerators, &*facts.last_to_arrive);
            timeline::carry_on(gang, before, &Moment { now, is_settled, held_accelerators, last_to_arrive });
        }
        let total =
            |count: fn(&GangStatus) -> i32| status.gangs.iter().map(count).fold(0, i32::saturating_add);
        (status.expected, status.arrived) = (total(|gang| gang.expected), total(|gang| gang.arrived));
        status
    }
}

impl GangFacts {
    fn of(seating: &Seating, number: usize) -> Self {
        let (status, layout) = (gang_status(seating, number), &seating.layout.gangs[number]);
        let template = |part: &barrier_k8s::workload::layout::Part| {
            seating.jobset.spec.replicated_jobs.get(part.replicated_job)
        };
        let accelerators: Vec<_> = layout
            .parts
            .iter()
            .map(|part| template(part).map_or(0, |job| job.pod().accelerators()))
            .collect();
        let mut held_accelerators = 0;
        let slices = seating.rooms[number].gang.slices().enumerate().map(|(slice, mut progress)| {
            let id = SliceId { gang: number, slice };
            let job = seating.jobs.get(&id).cloned();
            held_accelerators +=
                i64::from(progress.held) * i64::from(accelerators[layout.slices[slice].part]);
            if status.phase != Phase::Waiting {
                progress.expected = job.as_ref().map_or(progress.expected, |job| job.spec.width());
                progress.arrived = progress.expected;
            }
            let absent =
                (progress.arrived < progress.expected).then(|| seating.absentees(id)).into_iter().flatten();
            let absentees = absent.map(|(id, pod)| Absentee {
                pod: pod.clone(),
                was_connected: seating.connected.contains(&id),
                ..Absentee::default()
            });
            let pods = (progress.arrived < progress.expected)
                .then(|| seating.pods_of(id))
                .into_iter()
                .flatten()
                .map(|(_, pod)| pod);
            let lost = pods.clone().filter(|pod| pod.is_over() && pod.status.phase != "Succeeded");
            SliceFacts {
                name: seating.layout.slice_name(id),
                progress,
                job,
                refusal: None,
                last_created: pods.filter_map(|pod| pod.metadata.creation_timestamp.clone()).max(),
                last_lost: lost
                    .max_by_key(|pod| (&pod.metadata.creation_timestamp, &pod.metadata.name))
                    .cloned(),
                absentees: absentees.collect(),
            }
        });
        let slices = slices.collect();
        Self {
            status,
            slices,
            awaited: why_no_jobs(seating, number),
            held_accelerators,
            last_to_arrive: seating.last_to_arrive[number].clone(),
        }
    }

    fn explain(&self, slices_a_row: usize, around: &Surroundings) -> GangStatus {
        let diagnosis = diagnose(&self.slices, slices_a_row, around);
        let mut gang =
            GangStatus { missing: diagnosis.missing, slices: diagnosis.slices, ..self.status.clone() };
        if gang.phase == Phase::Waiting {
            let briefly =
                gang.missing.iter().map(|missing| format!("{} ({})", missing.whose(), missing.what()));
            let missing = (!gang.missing.is_empty()).then(|| format!("missing: {}", some_of(briefly, 3)));
            gang.message = self.awaited.clone().or(missing).unwrap_or_default();
        }
        gang
    }
}

fn conclude(
    jobset: &JobSet,
    mut gangs: Vec<GangStatus>,
    report: Option<AdmissionReport>,
    shown: &BarrierStatus,
    now: Time,
) -> BarrierStatus {
    if let Some(gang) = gangs.iter_mut().find(|gang| gang.phase == Phase::Waiting) {
        add_admission(gang, jobset, report.as_ref());
    }
    let all_released = gangs.iter().all(|gang| gang.phase == Phase::Released);
    let (mut phase, mut message) = summary(jobset, &gangs);
    let ending = jobset.ending();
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
        report.map(|report| (Some(report.admission), report.domains)).or(last).unwrap_or_default();
    BarrierStatus { phase, message, admission, domains, conditions, gangs, ..BarrierStatus::default() }
}

fn add_admission(gang: &mut GangStatus, jobset: &JobSet, report: Option<&AdmissionReport>) {
    let Some(AdmissionReport { admission, .. }) = report else {
        if jobset.is_gated() && jobset.foreign_manager().is_none() && gang.arrived == 0 {
            (gang.phase, gang.message) = (Phase::Queued, "waiting for the admission queue".into());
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
fn summary(jobset: &JobSet, gangs: &[GangStatus]) -> (Phase, String) {
    let in_phase = |phase| gangs.iter().find(|gang| gang.phase == phase);
    match [Phase::Failed, Phase::Suspended, Phase::Queued, Phase::Waiting].into_iter().find_map(in_phase) {
        Some(gang) if gangs.len() > 1 && gang.phase != Phase::Suspended => {
            (gang.phase, format!("gang {}: {}", gang.name, gang.message))
        }
        Some(gang) => (gang.phase, gang.message.clone()),
        None if jobset.spec.suspend => (Phase::Suspended, String::new()),
        None if gangs.is_empty() => (Phase::Released, "no pod is held".into()),
        None => (Phase::Released, String::new()),
    }
}

fn gang_status(seating: &Seating, number: usize) -> GangStatus {
    let (gang, layout) = (&seating.rooms[number].gang, &seating.layout.gangs[number]);
    let progress = gang.progress();
    let (phase, message) = match progress.phase {
        gang::Phase::Waiting => (Phase::Waiting, String::new()),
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
        ..GangStatus::default()
    }
}

fn why_no_jobs(seating: &Seating, gang: usize) -> Option<String> {
    let layout = &seating.layout.gangs[gang];
    let has_jobs = (0..layout.slices.len())
        .any(|slice| seating.jobs.get(&SliceId { gang, slice }).is_some_and(|job| !job.spec.suspend));
    match seating.jobset.foreign_manager() {
        Some(manager) if !has_jobs => {
            Some(format!("managed by {}, which has made no Jobs in this cluster", printable(manager, 63)))
        }
        _ if !has_jobs && !layout.after.is_empty() => {
            let awaited =
                layout.after.iter().map(|dependency| format!("{} is {}", dependency.name, dependency.status));
            Some(format!("starts once {}", some_of(awaited, 5)))
        }
        _ => None,
    }
}

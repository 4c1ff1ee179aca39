//! A Barrier's status, from its gangs.

use std::{collections::BTreeMap, sync::Arc};

use barrier_core::{
    Time,
    gang::{self, CommandState},
    text::{printable, some_of},
};
use barrier_kube::{
    api::{
        barrier::{BarrierStatus, ENDED, GangStatus, Order, Phase, RELEASED},
        cause::Cause,
        event::{FAILED, FAILED_CREATE, FAILED_MOUNT, JOB_CREATION_FAILED, PULLING},
        jobset::JobSet,
        pod::Pod,
        time::to_api,
    },
    messages::{AdmissionReport, SparesReport},
    workload::{
        layout::{Part, SliceId},
        objects::ClusterObjects,
    },
};

use super::{
    account::Sample,
    condition::condition,
    diagnosis::{
        MAX_ROWS, PEER_WAIT, diagnose, error,
        model::{Absentee, SliceFacts, Surroundings},
        timeline::{self, Moment},
    },
    health,
};
use crate::{
    recovery::findings::Findings,
    seats::{
        Seats, pod_id,
        released::{is_sound, lost_seats},
    },
};

/// All that a status is made from, copied so that no lock is held meanwhile.
pub struct StatusDraft {
    jobset: Arc<JobSet>,
    gangs: Vec<GangFacts>,
    /// The planner reports on this JobSet, though a new leader's planner may not have done so yet.
    needs_nodes: bool,
    sample: Sample,
    context: Context,
}

/// A finished draft.
pub struct Status {
    pub status: Arc<BarrierStatus>,
    /// The gangs whose first missing seats may be waiting for a held peer.
    pub peer_waits: Vec<usize>,
    pub sample: Sample,
}

pub struct Context {
    pub now: Time,
    /// Agents have had time to find this coordinator.
    pub is_settled: bool,
    pub report: Option<AdmissionReport>,
    pub obeyed: Option<Order>,
    /// The writes for this JobSet that are refused, if any are.
    pub trouble: String,
    pub findings: Findings,
    /// The last status, whose clocks are carried on.
    pub before: Arc<BarrierStatus>,
}

struct GangFacts {
    /// Only the counts and the phase.
    status: GangStatus,
    slices: Vec<SliceFacts>,
    awaited: Option<String>,
    held_accelerators: i64,
    last_to_arrive: String,
}

impl StatusDraft {
    pub fn of(seats: &Seats, context: Context) -> Self {
        let gangs =
            (0..seats.gangs.len()).map(|gang| GangFacts::of(seats, gang, &context.findings)).collect();
        Self {
            jobset: seats.jobset().clone(),
            gangs,
            needs_nodes: seats.workload.needs_nodes(),
            sample: Sample::of(&seats.workload),
            context,
        }
    }

    /// Adds what the nodes and Events say.
    pub fn look_up(&mut self, objects: &ClusterObjects) {
        let event = |reason, uid: &Option<String>| objects.event(reason, uid.as_ref()?).cloned();
        // A restart may try to create a Job while the old one is still there.
        let job_refusal = event(JOB_CREATION_FAILED, &self.jobset.metadata.uid)
            .filter(|it| !it.message.contains("already exists"));
        for slice in self.gangs.iter_mut().flat_map(|gang| &mut gang.slices) {
            slice.job_refusal = job_refusal.clone().filter(|_| slice.job.is_none());
            slice.refusal = slice.job.as_ref().and_then(|job| event(FAILED_CREATE, &job.metadata.uid));
            for absentee in &mut slice.absentees {
                let Some(node) = &absentee.pod.spec.node_name else { continue };
                let trouble = objects.nodes.get(node).and_then(|node| node.why_not_ready());
                absentee.node_trouble = trouble.map(|trouble| format!("node {node}: {trouble}"));
                absentee.pulling = event(PULLING, &absentee.pod.metadata.uid);
                absentee.failed = event(FAILED, &absentee.pod.metadata.uid);
                absentee.failed_mount = event(FAILED_MOUNT, &absentee.pod.metadata.uid);
            }
        }
    }

    pub fn finish(self) -> Status {
        let Self { jobset, gangs: facts, needs_nodes, mut sample, context } = self;
        let Context { now, is_settled, report, obeyed, trouble, findings, before: shown } = context;
        let slices_a_row = facts.iter().map(|gang| gang.slices.len()).sum::<usize>().div_ceil(MAX_ROWS);
        let mut around = Surroundings { now, is_settled, report, awaited: None };
        let gangs = facts.iter().enumerate().map(|(number, facts)| {
            around.awaited.clone_from(&facts.awaited);
            facts.explain(slices_a_row, shown.gangs.get(number), &around)
        });
        let (gangs, may_wait_for_peer): (Vec<_>, Vec<_>) = gangs.unzip();
        let peer_waits = (0..gangs.len()).filter(|&gang| may_wait_for_peer[gang]).collect();
        let lacks_nodes = gangs.iter().flat_map(|gang| &gang.missing).any(|missing| {
            matches!(
                Cause::named(&missing.cause),
                Some(Cause::Unschedulable | Cause::NoDomain | Cause::Queued)
            )
        });
        let troubles = [
            Some(trouble).filter(|it| !it.is_empty()),
            health::describe_stuck(&findings),
            health::describe_exclusions(&findings).filter(|_| lacks_nodes),
        ];
        // The last report stands until the next. Once the JobSet has ended, it tells where it ran.
        let last_stands = needs_nodes || jobset.ending().is_some();
        let report = around.report.or_else(|| last_report(&shown).filter(|_| last_stands));
        let mut status = conclude(&jobset, gangs, report, &troubles, &shown, now);
        status.conditions.extend(health::of(&status, &findings, &shown, now));
        (status.history, status.avoided_nodes) = (findings.history, findings.avoided_nodes);
        sample.spare_accelerators = status.spares.as_ref().map_or(0, |spares| spares.accelerators);
        status.obeyed = obeyed.or_else(|| shown.obeyed.clone());
        for (number, (gang, facts)) in status.gangs.iter_mut().zip(&facts).enumerate() {
            let is_done =
                facts.slices.iter().all(|slice| slice.job.as_ref().is_some_and(|job| job.has_succeeded()));
            sample.waits.push((facts.awaited.is_none() && !is_done).then(|| sample.wait_of(gang)));
            sample.held_accelerators += facts.held_accelerators;
            // A round that did not fill keeps showing who was missing when it ended.
            let was_cut_short = status.obeyed.as_ref().is_some_and(|order| {
                (&order.gang, order.round) == (&gang.name, gang.round) && gang.lost.is_empty()
            });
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
        Status { status: Arc::new(status), peer_waits, sample }
    }
}

impl GangFacts {
    fn of(seats: &Seats, number: usize, findings: &Findings) -> Self {
        let (mut status, layout) = (gang_status(seats, number), &seats.layout.gangs[number]);
        status.lost = health::describe_loss(number, seats, findings);
        let counts_losses = status.phase == Phase::Released && !status.lost.is_empty();
        let stuck: BTreeMap<_, _> = findings.stuck.iter().rev().map(|pod| (pod.slice, pod)).collect();
        let template = |part: &Part| seats.jobset().spec.replicated_jobs.get(part.replicated_job);
        let accelerators: Vec<_> = layout
            .parts
            .iter()
            .map(|part| template(part).map_or(0, |job| job.pod().accelerators()))
            .collect();
        let mut held_accelerators = 0;
        let slices = seats.gangs[number].slices().enumerate().map(|(slice, mut progress)| {
            let id = SliceId { gang: number, slice };
            let job = seats.job(id).cloned();
            held_accelerators +=
                i64::from(progress.held) * i64::from(accelerators[layout.slices[slice].part]);
            if status.phase != Phase::Waiting {
                progress.expected = job.as_ref().map_or(progress.expected, |job| job.spec.width());
                progress.arrived =
                    progress.expected.saturating_sub(if counts_losses { lost_seats(seats, id) } else { 0 });
            }
            let pods =
                (progress.arrived < progress.expected).then(|| seats.pods_of(id)).into_iter().flatten();
            let is_absent = |pod: &Pod| match counts_losses {
                true => !is_sound(seats, id, pod),
                false => !seats.gangs[number].holds_seat(slice, pod_id(pod)),
            };
            let absentees = pods.clone().filter(|pod| !pod.is_over() && is_absent(pod)).map(|pod| Absentee {
                pod: pod.clone(),
                was_connected: seats.connected.contains(&pod_id(pod)),
                is_stopping: seats.gangs[number].is_stopped()
                    && seats.gangs[number]
                        .states_of(slice, pod_id(pod))
                        .any(|it| it != CommandState::Waiting),
                has_given_up: seats.gangs[number].has_given_up(),
                ..Absentee::default()
            });
            let lost = pods.clone().filter(|pod| pod.is_over() && pod.status.phase != "Succeeded");
            SliceFacts {
                name: seats.layout.slice_name(id),
                progress,
                job,
                refusal: None,
                job_refusal: None,
                stuck: stuck.get(&Some(id)).map(ToString::to_string),
                last_created: pods.filter_map(|pod| pod.metadata.creation_timestamp.clone()).max(),
                last_lost: lost
                    .max_by_key(|pod| (&pod.metadata.creation_timestamp, &pod.metadata.name))
                    .cloned(),
                absentees: absentees.collect(),
            }
        });
        let slices: Vec<_> = slices.collect();
        if counts_losses {
            status.arrived =
                slices.iter().map(|slice| count(slice.progress.arrived)).fold(0, i32::saturating_add);
            status.message.clone_from(&status.lost);
        }
        Self {
            status,
            slices,
            awaited: why_not_due(seats, number),
            held_accelerators,
            last_to_arrive: seats.last_to_arrive[number].clone(),
        }
    }

    /// Also returns whether its first missing seats may be waiting for a held peer.
    fn explain(
        &self,
        slices_a_row: usize,
        before: Option<&GangStatus>,
        around: &Surroundings,
    ) -> (GangStatus, bool) {
        let diagnosis = diagnose(&self.slices, slices_a_row, around);
        let mut gang =
            GangStatus { missing: diagnosis.missing, slices: diagnosis.slices, ..self.status.clone() };
        if gang.phase == Phase::Waiting {
            let before = before.filter(|it| it.round == gang.round).and_then(|it| it.error.as_ref());
            gang.error = error::carry_on(before, &gang.missing, &self.slices, around);
            let briefly =
                gang.missing.iter().map(|missing| format!("{} ({})", missing.whose(), missing.what()));
            let missing = gang.missing.first().map(|_| {
                let advice =
                    if diagnosis.may_wait_for_peer { format!("; {PEER_WAIT}") } else { String::new() };
                format!("missing: {}{advice}", some_of(briefly, 3))
            });
            gang.message = self.awaited.clone().or(missing).unwrap_or_default();
        }
        (gang, diagnosis.may_wait_for_peer)
    }
}

fn last_report(shown: &BarrierStatus) -> Option<AdmissionReport> {
    let (admission, domains) = (shown.admission.clone()?, shown.domains.clone());
    let spares = shown.spares.clone().map(|status| SparesReport { status, used: Vec::new() });
    Some(AdmissionReport { admission, domains, spares, ..AdmissionReport::default() })
}

fn conclude(
    jobset: &JobSet,
    mut gangs: Vec<GangStatus>,
    report: Option<AdmissionReport>,
    troubles: &[Option<String>],
    shown: &BarrierStatus,
    now: Time,
) -> BarrierStatus {
    if let Some(gang) = gangs.iter_mut().find(|gang| gang.phase == Phase::Waiting) {
        add_admission(gang, jobset, report.as_ref());
    }
    for gang in gangs.iter_mut().filter(|it| it.is_open() || it.phase == Phase::Failed || !it.lost.is_empty())
    {
        let refusal = gang.missing.iter().find(|missing| missing.cause == Cause::JobRefused.name());
        let news = troubles.iter().flatten().chain(refusal.map(|missing| &missing.message));
        let parts: Vec<_> = news.filter(|trouble| !gang.message.contains(*trouble)).cloned().collect();
        // What went wrong first comes first.
        let (before, after) =
            if gang.phase == Phase::Released { (&*gang.message, "") } else { ("", &*gang.message) };
        let parts = [before].into_iter().chain(parts.iter().map(String::as_str)).chain([after]);
        gang.message = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; ");
    }
    let all_released = gangs.iter().all(|gang| gang.phase == Phase::Released);
    let (mut phase, mut message) = summary(jobset, &gangs);
    let ending = jobset.ending();
    if let Some(ending) = ending {
        let outcome = if ending.kind == "Completed" { Phase::Finished } else { Phase::Failed };
        // Our own reason for a failure says more than JobSet's.
        if phase != outcome {
            let lost = gangs.iter().map(|gang| gang.lost.clone()).find(|lost| !lost.is_empty());
            let errors = gangs.iter().filter_map(|gang| gang.error.as_ref());
            let error =
                errors.filter(|it| it.cause != Cause::JobFailed.name()).map(ToString::to_string).next();
            let lost = lost.or(error.filter(|_| outcome == Phase::Failed));
            message =
                lost.into_iter().chain([printable(&ending.message, 300)]).collect::<Vec<_>>().join("; ");
        }
        phase = outcome;
        for gang in &mut gangs {
            (gang.phase, gang.waiting_since) = (outcome, None);
        }
    }

    let condition = |kind: &str, holds: bool, reason: Phase| {
        condition(kind, Some(holds), format!("{reason:?}"), message.clone(), shown, now)
    };
    let released = condition(RELEASED, all_released, if all_released { Phase::Released } else { phase });
    let conditions = [released].into_iter().chain(ending.map(|_| condition(ENDED, true, phase))).collect();
    let spares = report
        .as_ref()
        .and_then(|it| it.spares.as_ref())
        .map(|it| it.status.clone())
        .filter(|_| ending.is_none());
    let (admission, domains) =
        report.map(|report| (Some(report.admission), report.domains)).unwrap_or_default();
    BarrierStatus {
        phase,
        message,
        admission,
        domains,
        spares,
        conditions,
        gangs,
        ..BarrierStatus::default()
    }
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
    } else if admission.position.is_some() || admission.waits_for.is_some() {
        gang.message = format!("{}; {}", gang.message, admission.message).trim_start_matches("; ").to_owned();
    }
}

/// The phase and message of the gang that most needs attention.
fn summary(jobset: &JobSet, gangs: &[GangStatus]) -> (Phase, String) {
    let in_phase = |phase| gangs.iter().find(|gang| gang.phase == phase);
    let stopped =
        [Phase::Failed, Phase::Suspended, Phase::Queued, Phase::Waiting].into_iter().find_map(in_phase);
    match stopped.or(gangs.iter().find(|gang| !gang.lost.is_empty())) {
        Some(gang) if gangs.len() > 1 && gang.phase != Phase::Suspended => {
            (gang.phase, format!("gang {}: {}", gang.name, gang.message))
        }
        Some(gang) => (gang.phase, gang.message.clone()),
        None if jobset.spec.suspend => (Phase::Suspended, String::new()),
        None if gangs.is_empty() => (Phase::Released, "no pod is held".into()),
        None => (Phase::Released, String::new()),
    }
}

fn gang_status(seats: &Seats, number: usize) -> GangStatus {
    let (gang, layout) = (&seats.gangs[number], &seats.layout.gangs[number]);
    let progress = gang.progress();
    let (phase, message) = match progress.phase {
        gang::Phase::Waiting => (Phase::Waiting, String::new()),
        gang::Phase::Released => (Phase::Released, String::new()),
        gang::Phase::Suspended => (Phase::Suspended, String::new()),
        gang::Phase::Failed => {
            (Phase::Failed, gang.failure().map(|failure| failure.message.clone()).unwrap_or_default())
        }
    };
    GangStatus {
        name: layout.name.clone(),
        replicated_jobs: layout.parts.iter().map(|part| part.name.clone()).collect(),
        phase,
        round: i64::try_from(progress.round).unwrap_or(i64::MAX),
        expected: count(progress.expected),
        arrived: count(progress.arrived),
        waiting_since: progress.since.map(to_api),
        message,
        ..GangStatus::default()
    }
}

fn count(seats: u32) -> i32 {
    i32::try_from(seats).unwrap_or(i32::MAX)
}

fn why_not_due(seats: &Seats, gang: usize) -> Option<String> {
    let layout = &seats.layout.gangs[gang];
    let has_jobs = seats.layout.slices_of(gang).any(|id| seats.job(id).is_some_and(|job| !job.spec.suspend));
    match seats.jobset().foreign_manager() {
        Some(manager) if !has_jobs => {
            Some(format!("managed by {}, which has made no Jobs in this cluster", printable(manager, 63)))
        }
        _ if !has_jobs && !layout.after.is_empty() => {
            let awaited =
                layout.after.iter().map(|dependency| format!("{} is {}", dependency.name, dependency.status));
            Some(format!("starts once {}", some_of(awaited, 5)))
        }
        _ => seats.unreleased_dependency(gang).map(|name| format!("starts once {name} has been released")),
    }
}

//! Gives members their seats, and takes their reports.

use barrier_core::{
    Time,
    gang::{Arrival, Assignment, CommandState, MemberId, Nonce, PodId, Progress, Report},
    restart::round_is_over,
    text::quoted,
};
use barrier_kube::{
    api::{
        names::upstream,
        pod::{Pod, controller_uid, uid},
    },
    workload::layout::SliceId,
};
use kube::{ResourceExt, api::ObjectMeta};

use super::{
    Seats, pod_id,
    refusal::{OVER, Refusal, RefusalKind, UNFIT},
};

pub struct Joined {
    pub gang: usize,
    pub member: MemberId,
    /// `Some` if this very process was released before, and missed it.
    pub missed_release: Option<Assignment>,
    pub progress: Progress,
}

pub struct RankInfo {
    pub slice: SliceId,
    /// Names the pod's group within the JobSet.
    pub group: String,
    pub assignment: Assignment,
}

pub fn join(seats: &mut Seats, pod: &Pod, container: &str, nonce: u64) -> Result<Joined, Refusal> {
    let id = slice_of_member(seats, pod)?;
    if seats.gangs[id.gang].restarts_in_place() {
        let message =
            "this pod's gang restarts in place, so only `barrier-agent supervise` can hold its seat";
        return Err(Refusal::not_a_member(message.into()));
    }
    let member = member_id(seats, id, pod, container)?;
    let arrival = seats.gangs[id.gang].arrive(member, Nonce::of(nonce.to_be_bytes()));
    seat(seats, id, pod, member, arrival)
}

pub fn member_id(seats: &Seats, id: SliceId, pod: &Pod, container: &str) -> Result<MemberId, Refusal> {
    let container = seats.layout.part(id).hold.member(container).ok_or_else(|| {
        Refusal::not_a_member(format!(
            "pod {} has no held container named {}",
            pod.name_any(),
            quoted(container)
        ))
    })?;
    Ok(MemberId { slice: id.slice, pod: pod_id(pod), container })
}

pub fn seat(
    seats: &mut Seats,
    id: SliceId,
    pod: &Pod,
    member: MemberId,
    arrival: Arrival,
) -> Result<Joined, Refusal> {
    let missed_release = match arrival {
        Arrival::NoSeat if pod.preflight().is_some_and(|result| result.is_err()) => return Err(UNFIT),
        Arrival::NoSeat => {
            return Err(Refusal::not_now("this pod is not yet seen to run, or its Job is suspended or over"));
        }
        Arrival::Waiting => None,
        Arrival::Released(assignment) => Some(assignment),
    };
    // A refusal that is still queued is about the stream that this one replaces.
    seats.refusals.retain(|(gang, refused, _)| (*gang, *refused) != (id.gang, member));
    seats.connected.insert(member.pod);
    (seats.last_to_arrive[id.gang], seats.has_changed) = (pod.name_any(), true);
    let progress = seats.gangs[id.gang].progress();
    seats.refuse_if_broken(id, member.pod);
    Ok(Joined { gang: id.gang, member, missed_release, progress })
}

pub fn leave(seats: &mut Seats, gang: usize, member: MemberId) {
    seats.has_changed |= seats.gangs[gang].leave(member);
}

pub fn refuse_all(seats: &mut Seats) {
    for gang in 0..seats.gangs.len() {
        seats.gangs[gang].connected().into_iter().for_each(|(member, _)| seats.refuse(gang, member, OVER));
    }
}

pub fn rank_of(seats: &Seats, pod: &Pod, round: u64) -> Result<RankInfo, Refusal> {
    let slice = slice_of_member(seats, pod)?;
    if seats.gangs[slice.gang].is_stopped() {
        return Err(Refusal { kind: RefusalKind::Over, message: round_is_over(round).into() });
    }
    let assignment =
        seats.gangs[slice.gang].place_of(slice.slice, pod_id(pod)).filter(|place| place.round == round);
    let assignment = assignment.ok_or_else(|| Refusal {
        kind: RefusalKind::Over,
        message: format!("round {round} is not the one that last released this pod").into(),
    })?;
    let group =
        format!("{}/{}", slice.gang, seats.template_of(slice).map(|job| job.group()).unwrap_or_default());
    Ok(RankInfo { slice, group, assignment })
}

pub fn slice_of_member(seats: &Seats, pod: &Pod) -> Result<SliceId, Refusal> {
    // An agent that gave up would fail its pod, which is about to get SIGTERM.
    if pod.is_detached() {
        return Err(OVER);
    }
    let job = controller_uid(&pod.metadata)
        .ok_or_else(|| Refusal::not_a_member(format!("pod {} belongs to no Job", pod.name_any())))?;
    if seats.jobset().ending().is_some() || pod.is_over() {
        return Err(OVER);
    }
    let replicated_job = pod.labels().get(upstream::REPLICATED_JOB).map_or("", String::as_str);
    if seats.layout.find(replicated_job, 0).is_none() {
        return Err(Refusal::not_a_member(format!("ReplicatedJob {} is in no gang", quoted(replicated_job))));
    }
    let job = seats
        .workload
        .jobs()
        .get(job)
        .ok_or(Refusal::not_now("this pod's Job is gone, or has not been seen yet"))?;
    seats.slice_of(job).filter(|_| seats.workload.is_current(job)).ok_or(OVER)
}

/// A member whose command may still run is heard even if its pod is over, as the next round waits for it.
pub fn report(
    seats: &mut Seats,
    pod: &Pod,
    container: &str,
    mut report: Report,
    now: Time,
) -> Result<Joined, Refusal> {
    let waits = report.state == CommandState::Waiting;
    if waits && !seats.workload.pods().contains_key(uid(&pod.metadata)) {
        return Err(Refusal::not_now("this pod is gone, or has not been seen yet"));
    }
    let id = if waits { slice_of_member(seats, pod)? } else { seats.slice_by_labels(pod).ok_or(OVER)? };
    let member = member_id(seats, id, pod, container)?;
    let name = seats.layout.part(id).hold.containers().get(member.container);
    if let Some(((exit, name), job)) = report.exit.as_mut().zip(name).zip(seats.template_of(id)) {
        exit.handling = job.template.spec.pod_failure_policy.handling(name, exit.code);
    }
    if let Some(failure) = report.earlier_failure.take() {
        super::suspects::note_earlier_failure(seats, id.gang, member, *failure);
    }
    seats.kills.extend(report.was_killed.then(|| (id.gang, report.round, pod.name_any())));
    match seats.gangs[id.gang].report(member, report, now) {
        arrival if waits => seat(seats, id, pod, member, arrival),
        _ => {
            seats
                .connected
                .extend(seats.gangs[id.gang].holds_seat(id.slice, member.pod).then_some(member.pod));
            seats.note_change();
            Ok(Joined {
                gang: id.gang,
                member,
                missed_release: None,
                progress: seats.gangs[id.gang].progress(),
            })
        }
    }
}

/// What the record knows of a released pod that the watch does not show: enough to take its agent's reports.
pub fn recall_pod(seats: &Seats, pod_uid: &str) -> Option<Pod> {
    let mut in_place = seats.gangs.iter().enumerate().filter(|(_, gang)| gang.restarts_in_place());
    let id = in_place
        .find_map(|(gang, it)| Some(SliceId { gang, slice: it.slice_of_released(PodId::of(pod_uid))? }))?;
    let index = seats.layout.gangs[id.gang].slices[id.slice].job_index;
    let labels = [
        (upstream::REPLICATED_JOB, seats.layout.part(id).name.clone()),
        (upstream::JOB_INDEX, index.to_string()),
    ];
    let metadata = ObjectMeta {
        name: Some(format!("a deleted pod of {}", seats.layout.slice_name(id))),
        uid: Some(pod_uid.into()),
        labels: Some(labels.map(|(key, value)| (key.into(), value)).into()),
        ..ObjectMeta::default()
    };
    Some(Pod { metadata, ..Pod::default() })
}

pub fn disconnect(seats: &mut Seats, gang: usize, member: MemberId, now: Time) {
    seats.gangs[gang].disconnect(member, now);
    seats.note_change();
}

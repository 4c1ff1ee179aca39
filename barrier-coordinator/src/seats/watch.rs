//! Keeps the gangs in step with what the watches show of the JobSet, its Jobs, its pods and their nodes.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use barrier_core::{
    Time,
    gang::{PodId, Policy, Presence},
};
use barrier_kube::{
    api::{
        job::Job,
        jobset::JobSet,
        node::{NodeFlaws, NodeState},
        pod::Pod,
        time::from_api,
    },
    workload::{
        Uid,
        layout::{Layout, SliceId},
        objects::ChangeSet,
        seats::slice_spec,
        settings::Settings,
    },
};
use kube::ResourceExt;

use super::{
    Seats, pod_id,
    refusal::OVER,
    released::note_loss,
    termination::{follow_termination, follow_terminations},
};

/// A record is made along with its JobSet, and so at most this much later than the first pods.
const RECORD_DELAY: Duration = Duration::from_secs(1);

pub fn new_seats(jobset: Arc<JobSet>, layout: Layout) -> Seats {
    let mut seats = Seats::empty(jobset, layout);
    read_jobset(&mut seats);
    seats
}

pub fn apply(seats: &mut Seats, changes: ChangeSet, now: Time) {
    changes.pods.iter().for_each(|(uid, pod)| note_loss(seats, uid, pod.as_ref(), now));
    if let Some(jobset) = changes.jobset.filter(|jobset| !Arc::ptr_eq(jobset, seats.jobset())) {
        let old = seats.jobset().clone();
        let differs = (&old.spec, &old.status, old.annotations())
            != (&jobset.spec, &jobset.status, jobset.annotations());
        seats.workload.set_jobset(jobset).iter().for_each(|job| retire(seats, job));
        if differs {
            read_jobset(seats);
        }
    }
    // The last report shows how things stood at the end, not the clearing up after it.
    if seats.jobset().ending().is_some() && seats.workload.current_jobs().next().is_some() {
        return;
    }
    changes.nodes.into_iter().for_each(|(name, state)| set_node(seats, name, state, now));
    changes.pods.into_iter().for_each(|(uid, pod)| set_pod(seats, uid, pod, now));
    changes.jobs.into_iter().for_each(|(uid, job)| set_job(seats, uid, job));
}

pub fn read_jobset(seats: &mut Seats) {
    let jobset = seats.jobset().clone();
    seats.settings = jobset.spec.replicated_jobs.iter().map(|job| Settings::of(&jobset, job)).collect();
    for number in 0..seats.gangs.len() {
        let (policy, timeout) = (policy(seats, number), seats.timeout(number));
        let gang = &mut seats.gangs[number];
        gang.set_suspended(jobset.spec.suspend);
        gang.set_timeout(timeout.duration());
        gang.set_policy(policy);
    }
    seats.layout.slices().collect::<Vec<_>>().into_iter().for_each(|id| refresh(seats, id));
    seats.has_changed = true;
}

fn set_node(seats: &mut Seats, name: String, NodeState { trouble, flaws }: NodeState, now: Time) {
    seats.has_changed |= seats.node_flaws.remove(&name).unwrap_or_default() != flaws;
    seats.node_flaws.extend((flaws != NodeFlaws::default()).then(|| (name.clone(), flaws)));
    let old = seats.node_troubles.remove(&name);
    seats.has_changed |= old.as_ref().map(|(old, _)| old) != trouble.as_ref();
    let has_turned = old.is_some() != trouble.is_some();
    if let Some(trouble) = trouble {
        let since =
            old.filter(|(old, _)| old.is_unreachable == trouble.is_unreachable).map_or(now, |old| old.1);
        seats.node_troubles.insert(name, (trouble, since));
    }
    if has_turned {
        follow_terminations(seats, now);
    }
}

fn set_job(seats: &mut Seats, uid: Uid, job: Option<Arc<Job>>) {
    let old = seats.workload.jobs().get(&uid).filter(|old| seats.workload.is_current(old)).cloned();
    seats.workload.set_job(uid, job.clone()).iter().for_each(|job| retire(seats, job));
    let Some(job) = job.filter(|job| seats.workload.is_current(job)) else { return };
    let differs = old.is_none_or(|old| (&old.spec, &old.status) != (&job.spec, &job.status));
    if let Some(id) = seats.slice_of(&job).filter(|_| differs) {
        seats.job_ids.insert(job.id());
        refresh(seats, id);
    }
}

fn retire(seats: &mut Seats, job: &Job) {
    let Some(id) = seats.slice_of(job) else { return };
    seats.job_ids.remove(&job.id());
    let pods: Vec<_> = seats.workload.pods_of(job).map(|pod| pod_id(pod)).collect();
    pods.into_iter().for_each(|pod| unseat(seats, id, pod));
    refresh(seats, id);
}

fn refresh(seats: &mut Seats, id: SliceId) {
    set_slice(seats, id);
    let pods: Vec<_> = seats.pods_of(id).cloned().collect();
    pods.iter().for_each(|pod| observe(seats, id, pod));
}

pub fn set_slice(seats: &mut Seats, id: SliceId) {
    let part = seats.layout.part(id);
    let template = seats.jobset().spec.replicated_jobs.get(part.replicated_job);
    let Some((template, settings)) = template.zip(seats.settings.get(part.replicated_job)) else { return };
    let job = seats.job(id).map(Arc::as_ref);
    let spec = slice_spec(seats.layout.slice_name(id), template, &part.hold, settings.rejoin(), job);
    if job.is_some_and(Job::has_results) {
        seats.with_results.insert(id);
    } else {
        seats.with_results.remove(&id);
    }
    seats.gangs[id.gang].set_slice(id.slice, spec);
    seats.has_changed = true;
}

fn set_pod(seats: &mut Seats, uid: Uid, pod: Option<Arc<Pod>>, now: Time) {
    let old = seats.workload.set_pod(uid, pod.clone());
    let [former, id] = [&old, &pod].map(|pod| seats.current_slice_of(pod.as_ref()?));
    if let Some((former, old)) = former.filter(|_| former != id).zip(old.as_ref()) {
        unseat(seats, former, pod_id(old));
    }
    if let Some(gone) = old.as_ref().filter(|_| pod.is_none()) {
        seats.unseated.remove(&pod_id(gone));
        seats.heard_to_the_end.remove(&pod_id(gone));
    }
    // Even a pod of an earlier attempt shows in the status, if it is stuck.
    seats.has_changed = true;
    if let Some((id, pod)) = id.zip(pod.as_ref()) {
        observe(seats, id, pod);
    }
    if let Some(latest) = pod.as_ref().or(old.as_ref()) {
        follow_termination(seats, latest, pod.is_some(), now);
    }
}

fn observe(seats: &mut Seats, id: SliceId, pod: &Pod) {
    let pod_id = pod_id(pod);
    let Some(job) = seats.job(id).filter(|_| !pod.is_over()) else { return unseat(seats, id, pod_id) };
    let created = pod.metadata.creation_timestamp.as_ref().map(from_api);
    let predates_record = created.is_some_and(|created| created + RECORD_DELAY < seats.recorded_since);
    let presence = seats.layout.part(id).hold.presence(pod, job);
    seats.gangs[id.gang].observe(
        id.slice,
        pod_id,
        presence.map(|presence| Presence { predates_record, ..presence }),
    );
    seats.refuse_if_broken(id, pod_id);
    seats.has_changed = true;
}

fn unseat(seats: &mut Seats, id: SliceId, pod: PodId) {
    seats.heard_to_the_end.extend(seats.gangs[id.gang].states_of(id.slice, pod).next().map(|_| pod));
    seats.refuse_pod(id, pod, OVER);
    seats.connected.remove(&pod);
    seats.unseated.extend(seats.gangs[id.gang].place_of(id.slice, pod).map(|told| (pod, told)));
    seats.gangs[id.gang].forget(id.slice, pod);
    seats.has_changed = true;
}

pub fn policy(seats: &Seats, gang: usize) -> Policy {
    let (layout, success) = (&seats.layout.gangs[gang], &seats.jobset().spec.success_policy);
    let Some(settings) = seats.settings_of(SliceId { gang, slice: 0 }) else { return Policy::default() };
    let is_one_enough = success.operator == "Any";
    let decides = |id: &SliceId| match &success.target_replicated_jobs[..] {
        [] => true,
        targets => targets.contains(&seats.layout.part(*id).name),
    };
    let mut deciding_slices: BTreeSet<_> =
        seats.layout.slices_of(gang).filter(decides).map(|id| id.slice).collect();
    if !is_one_enough && deciding_slices.len() == layout.slices.len() {
        deciding_slices.clear();
    }
    let holds = || layout.parts.iter().map(|part| &part.hold);
    Policy {
        in_place: holds().all(|hold| hold.restarts_in_place).then_some(settings.restart_limit),
        progress_timeout: settings.progress_timeout.filter(|_| holds().all(|hold| hold.is_supervised)),
        first_progress_timeout: layout
            .parts
            .iter()
            .filter_map(|it| seats.settings.get(it.replicated_job)?.first_progress_timeout)
            .max(),
        deciding_slices,
        is_one_enough,
        needs_approval: holds().all(|hold| hold.restarts_in_place) || seats.restarts_by_new_pods(gang),
        restart_graces: seats.layout.slices_of(gang).map(|id| seats.settings_of(id)?.restart_grace).collect(),
    }
}

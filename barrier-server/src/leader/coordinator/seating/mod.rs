//! Seats a JobSet's members in its gangs, and decides their rounds.

mod follow;
#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use barrier_core::{
    Time,
    gang::{Assignment, Decision, Gang, MemberId, PodId, SliceSpec, record},
    text::quoted,
};
use barrier_k8s::{
    api::{
        barrier::{BarrierStatus, Order},
        child::Child,
        job::Job,
        jobset::JobSet,
        names::upstream,
        pod::{Pod, controller_uid},
    },
    workload::{
        layout::{Layout, SliceId},
        settings::Settings,
    },
};
use kube::ResourceExt;
use tonic::Status;

use crate::{
    clock,
    kube::cache::Uid,
    rpc::join_streams::{JoinStream, JoinStreams, Ticket},
};

pub struct Seating {
    pub jobset: Arc<JobSet>,
    pub layout: Layout,
    /// One for each gang.
    pub rooms: Vec<JoinStreams>,
    /// Its Jobs are about to be deleted, so nothing is decided.
    pub yielding: bool,
    /// One for each ReplicatedJob.
    settings: Vec<Settings>,
    /// The latest that the JobSet or any Job shows, as either watch may be ahead.
    attempt: i32,
    /// Each slice's Job of that attempt.
    pub jobs: HashMap<SliceId, Arc<Job>>,
    slices: HashMap<Uid, SliceId>,
    /// Jobs that were seen and will never be current.
    retired: HashSet<Uid>,
    /// By their Job, which may not have been seen yet.
    pods: HashMap<Uid, HashMap<Uid, Arc<Pod>>>,
    owners: HashMap<Uid, Uid>,
    /// Pods that have ever taken a seat here.
    pub connected: HashSet<PodId>,
    /// The pod that last did, for each gang.
    pub last_to_arrive: Vec<String>,
    /// The gangs whose restored records may name pods that went while nobody led.
    unpruned: HashSet<usize>,
    order: Option<Order>,
    /// The last order that ended a round.
    pub obeyed: Option<Order>,
}

#[derive(Default)]
pub struct Step {
    /// By gang.
    pub decisions: Vec<(usize, Decision)>,
    /// To be stored, if anything was decided.
    pub record: Option<Vec<u8>>,
    pub deadline: Option<Time>,
}

impl Seating {
    pub fn new(jobset: Arc<JobSet>, layout: Layout) -> Self {
        let room = |slices: usize| JoinStreams::new(Gang::new(vec![SliceSpec::default(); slices]));
        let mut seating = Self {
            rooms: layout.gangs.iter().map(|gang| room(gang.slices.len())).collect(),
            last_to_arrive: vec![String::new(); layout.gangs.len()],
            connected: HashSet::new(),
            unpruned: HashSet::new(),
            order: None,
            obeyed: None,
            jobset,
            layout,
            yielding: false,
            settings: Vec::new(),
            attempt: 0,
            jobs: HashMap::new(),
            slices: HashMap::new(),
            retired: HashSet::new(),
            pods: HashMap::new(),
            owners: HashMap::new(),
        };
        seating.read_jobset();
        seating
    }

    pub fn restore(&mut self, stored: &[u8]) -> Result<(), record::RecordError> {
        if !stored.is_empty() {
            let fresh: Vec<_> = self.rooms.iter().map(|room| room.gang.clone()).collect();
            self.rooms
                .iter_mut()
                .zip(record::restore(&fresh, stored)?)
                .for_each(|(room, gang)| room.gang = gang);
            self.unpruned = (0..self.rooms.len()).collect();
        }
        Ok(())
    }

    /// Call after the first [`Self::apply`]: carries on the clocks.
    pub fn resume(&mut self, status: Option<BarrierStatus>, now: Time) {
        self.find_leader();

        for (gang, (room, shown)) in self.rooms.iter_mut().zip(status.unwrap_or_default().gangs).enumerate() {
            let jobs = self.jobs.iter().filter(|(id, _)| id.gang == gang);
            let started = jobs.filter_map(|(_, job)| job.status.start_time.as_ref()).min();
            let is_same_round = i64::try_from(room.gang.next_round()) == Ok(shown.round);
            if let Some(since) = shown
                .waiting_since
                .filter(|since| is_same_round && started.is_some_and(|started| started <= since))
            {
                room.gang.resume_clock(clock::from_api(&since), now);
            }
        }
    }

    /// The pod's slice, the name of its group, and what it was told in `round`.
    pub fn place_of(&self, pod: &Pod, round: u64) -> Result<(SliceId, String, Assignment), Status> {
        let id = self.slice_of(pod)?;
        let place = self.rooms[id.gang].gang.place_of(id.slice, PodId::of(pod.uid().unwrap_or_default()));
        let place = place.filter(|place| place.round == round).ok_or_else(|| {
            Status::aborted(format!("round {round} is not the one that last released this pod"))
        })?;
        let group =
            self.jobset.spec.replicated_jobs.get(self.layout.part(id).replicated_job).map(|job| job.group());
        Ok((id, format!("{}/{}", id.gang, group.unwrap_or_default()), place))
    }

    fn slice_of(&self, pod: &Pod) -> Result<SliceId, Status> {
        let job = controller_uid(&pod.metadata)
            .ok_or_else(|| Status::permission_denied(format!("pod {} belongs to no Job", pod.name_any())))?;
        if self.jobset.ending().is_some() || pod.is_over() || self.retired.contains(job) {
            return Err(no_longer_needed());
        }
        let replicated_job = pod.labels().get(upstream::REPLICATED_JOB).map_or("", String::as_str);
        if self.layout.find(replicated_job, 0).is_none() {
            return Err(Status::permission_denied(format!(
                "ReplicatedJob {} is in no gang",
                quoted(replicated_job)
            )));
        }
        let id = self.slices.get(job).copied();
        id.ok_or_else(|| Status::unavailable("this pod's Job is gone, or has not been seen yet"))
    }

    pub fn enter(
        &mut self,
        pod: &Pod,
        container: &str,
        nonce: u64,
    ) -> Result<(usize, Ticket, JoinStream), Status> {
        let (id, name) = (self.slice_of(pod)?, pod.name_any());
        let container = self.layout.part(id).hold.member(container).ok_or_else(|| {
            Status::permission_denied(format!("pod {name} has no held container named {}", quoted(container)))
        })?;
        let member = MemberId { slice: id.slice, pod: PodId::of(pod.uid().unwrap_or_default()), container };
        let entered = self.rooms[id.gang].enter(member, nonce);
        let (ticket, wait) = entered.ok_or_else(|| {
            Status::unavailable("this pod is not yet seen to run, or its Job is suspended or over")
        })?;
        self.connected.insert(member.pod);
        self.last_to_arrive[id.gang] = name;
        self.empty_if_broken(id, member.pod);
        Ok((id.gang, ticket, wait))
    }

    pub fn decide(&mut self, now: Time) -> Step {
        if self.jobset.ending().is_some() {
            self.rooms.iter_mut().for_each(|room| room.dismiss_all(&no_longer_needed()));
            return Step::default();
        }
        if self.yielding {
            return Step::default();
        }
        let rooms = self.rooms.iter_mut().enumerate();
        let decisions: Vec<_> =
            rooms.filter_map(|(gang, room)| Some((gang, room.gang.decide(now)?))).collect();
        decisions.iter().for_each(|(gang, _)| self.drop_strays(*gang));
        if !decisions.is_empty() {
            self.find_leader();
        }
        if decisions.iter().any(|(_, decision)| decision.is_by_operator()) {
            self.obeyed.clone_from(&self.order);
        }
        let gangs = self.rooms.iter().map(|room| &room.gang);
        let record = (!decisions.is_empty()).then(|| record::encode(gangs.clone()));
        Step { decisions, record, deadline: gangs.filter_map(Gang::deadline).min() }
    }

    pub fn has_started(&self) -> bool {
        self.rooms.iter().any(|room| room.gang.has_started())
    }

    /// The slice's pods that could hold a seat, and do not.
    pub fn absentees(&self, id: SliceId) -> impl Iterator<Item = (PodId, &Arc<Pod>)> {
        let live = self.pods_of(id).filter(|(_, pod)| !pod.is_over()).map(|(uid, pod)| (PodId::of(uid), pod));
        live.filter(move |(pod, _)| !self.rooms[id.gang].gang.holds_seat(id.slice, *pod))
    }

    pub fn pods_of(&self, id: SliceId) -> impl Iterator<Item = (&Uid, &Arc<Pod>)> + Clone {
        self.jobs.get(&id).and_then(|job| self.pods.get(job.metadata.uid.as_ref()?)).into_iter().flatten()
    }

    /// Not before the gang's next decision: until then, a missing pod may be one that the watch has yet to show.
    fn drop_strays(&mut self, gang: usize) {
        if self.unpruned.remove(&gang) {
            let current = self.slices.keys().filter_map(|job| self.pods.get(job)).flatten();
            let alive: HashSet<_> =
                current.filter(|(_, pod)| !pod.is_over()).map(|(uid, _)| PodId::of(uid)).collect();
            self.rooms[gang].gang.retain_pods(|pod| alive.contains(&pod));
        }
    }

    /// Points every gang at the pod of `spec.coordinator`, which may be in another gang or in none.
    fn find_leader(&mut self) {
        let Some(wanted) = &self.jobset.spec.coordinator else { return };
        let candidates = self
            .pods
            .values()
            .flat_map(HashMap::values)
            .filter(|pod| !pod.is_over() && pod.attempt() >= self.attempt);
        let leader = candidates.filter(|pod| wanted.is(pod)).max_by_key(|pod| pod.creation_timestamp());
        let address = leader
            .and_then(|pod| pod.address())
            .map(|address| address.to_string())
            .or_else(|| self.jobset.coordinator_host());
        self.rooms.iter_mut().for_each(|room| room.leader.clone_from(&address));
    }

    fn empty_if_broken(&mut self, id: SliceId, pod: PodId) {
        if self.rooms[id.gang].gang.is_broken(id.slice, pod) {
            self.send_away(id, pod, || {
                Status::failed_precondition(
                    "another container of this pod has failed for good, so the pod must be replaced",
                )
            });
        }
    }

    fn send_away(&mut self, id: SliceId, pod: PodId, why: fn() -> Status) {
        for container in 0..self.layout.part(id).hold.members() {
            let (room, member) = (&mut self.rooms[id.gang], MemberId { slice: id.slice, pod, container });
            room.gang.leave(member);
            room.dismiss(member, why);
        }
    }
}

fn no_longer_needed() -> Status {
    Status::aborted("this pod's attempt is over")
}

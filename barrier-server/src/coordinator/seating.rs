//! Keeps a JobSet's gangs in step with its Jobs and pods.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use barrier_core::{
    Time,
    gang::{Assignment, Decision, Gang, MemberId, Override, PodId, SliceSpec, record},
    text::{printable, quoted},
};
use barrier_k8s::{
    barrier::{Action, BarrierStatus, Order},
    child::Child,
    job::Job,
    jobset::JobSet,
    layout::{Layout, SliceId},
    names::upstream,
    pod::{Pod, controller_uid},
    seats::slice_spec,
    settings::Settings,
};
use kube::ResourceExt;
use tonic::Status;

use crate::{
    clock,
    cluster::cache::{Changes, Uid},
    room::{Room, Ticket, Wait},
};

pub struct Seating {
    pub jobset: Arc<JobSet>,
    pub layout: Layout,
    /// One for each gang.
    pub rooms: Vec<Room>,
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
        let room = |slices: usize| Room::new(Gang::new(vec![SliceSpec::default(); slices]));
        let mut seating = Self {
            rooms: layout.gangs.iter().map(|gang| room(gang.slices.len())).collect(),
            last_to_arrive: vec![String::new(); layout.gangs.len()],
            connected: HashSet::new(),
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
        }
        Ok(())
    }

    /// Call after the first [`Self::apply`]: drops pods that went while nobody led, and carries on the clocks.
    pub fn resume(&mut self, status: Option<BarrierStatus>, now: Time) {
        let current = self.slices.keys().filter_map(|job| self.pods.get(job)).flatten();
        let alive: HashSet<_> =
            current.filter(|(_, pod)| !pod.is_over()).map(|(uid, _)| PodId::of(uid)).collect();
        self.rooms.iter_mut().for_each(|room| room.gang.retain_pods(|pod| alive.contains(&pod)));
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

    pub fn apply(&mut self, changes: Changes) {
        if let Some(jobset) = changes.jobset.filter(|jobset| !Arc::ptr_eq(jobset, &self.jobset)) {
            let old = std::mem::replace(&mut self.jobset, jobset);
            if (&old.spec, &old.status, old.annotations())
                != (&self.jobset.spec, &self.jobset.status, self.jobset.annotations())
            {
                self.read_jobset();
            }
        }
        let order = changes.barrier.and_then(|barrier| barrier.spec.order.clone());
        if order != self.order {
            self.order = order;
            self.read_order();
        }
        // The last report shows how things stood at the end, not the clearing up after it.
        if self.jobset.ending().is_some() && !self.jobs.is_empty() {
            return;
        }
        for (uid, pod) in changes.pods {
            self.set_pod(uid, pod);
        }
        for (uid, job) in changes.jobs {
            self.set_job(uid, job);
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

    pub fn enter(&mut self, pod: &Pod, container: &str, nonce: u64) -> Result<(usize, Ticket, Wait), Status> {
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

    fn read_order(&mut self) {
        for (room, gang) in self.rooms.iter_mut().zip(&self.layout.gangs) {
            let order = self.order.as_ref().filter(|order| order.gang == gang.name);
            room.gang.set_override(order.map(|order| {
                let action = match order.action {
                    Action::Release => Override::Release,
                    Action::Abort => {
                        Override::Abort(format!("aborted by an operator: {}", printable(&order.note, 500)))
                    }
                };
                (order.round.try_into().unwrap_or_default(), action)
            }));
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

    fn read_jobset(&mut self) {
        let jobset = self.jobset.clone();
        self.settings = jobset.spec.replicated_jobs.iter().map(|job| Settings::of(&jobset, job)).collect();
        for (room, gang) in self.rooms.iter_mut().zip(&self.layout.gangs) {
            room.gang.set_suspended(jobset.spec.suspend);
            room.gang.set_timeout(
                gang.parts.iter().filter_map(|part| self.settings.get(part.replicated_job)?.timeout).min(),
            );
        }
        self.advance_to(jobset.status.restarts);
        self.layout.slices().collect::<Vec<_>>().into_iter().for_each(|id| self.refresh(id));
    }

    fn advance_to(&mut self, attempt: i32) {
        if attempt > self.attempt {
            self.attempt = attempt;
            let earlier = self.jobs.iter().filter(|(_, job)| job.attempt() < attempt);
            earlier.map(|(id, _)| *id).collect::<Vec<_>>().into_iter().for_each(|id| self.retire(id));
        }
    }

    fn set_job(&mut self, uid: Uid, job: Option<Arc<Job>>) {
        let is_current =
            |job: &Job| job.attempt() >= self.attempt && job.metadata.deletion_timestamp.is_none();
        let id = job
            .as_deref()
            .filter(|job| is_current(job))
            .and_then(Job::position)
            .and_then(|(name, index)| self.layout.find(name, index));
        let (Some(id), Some(job)) = (id, job.clone()) else {
            if let Some(&id) = self.slices.get(&uid) {
                self.retire(id);
            }
            match job
                .filter(|job| job.position().is_some_and(|(name, _)| self.layout.find(name, 0).is_some()))
            {
                Some(_) => self.retired.insert(uid),
                None => self.retired.remove(&uid),
            };
            return;
        };
        self.advance_to(job.attempt());
        if self.slices.get(&uid) != Some(&id) {
            self.retire(id);
            self.slices.insert(uid, id);
        }
        let old = self.jobs.insert(id, job.clone());
        if old.is_none_or(|old| (&old.spec, &old.status) != (&job.spec, &job.status)) {
            self.refresh(id);
        }
    }

    fn retire(&mut self, id: SliceId) {
        let Some(uid) = self.jobs.remove(&id).and_then(|job| job.uid()) else { return };
        self.slices.remove(&uid);
        self.yielding = false;
        for pod in self.pods.get(&uid).into_iter().flat_map(HashMap::keys).cloned().collect::<Vec<_>>() {
            self.unseat(id, &pod);
        }
        self.retired.insert(uid);
        self.refresh(id);
    }

    fn refresh(&mut self, id: SliceId) {
        let part = self.layout.part(id);
        let (Some(template), Some(settings)) = (
            self.jobset.spec.replicated_jobs.get(part.replicated_job),
            self.settings.get(part.replicated_job),
        ) else {
            return;
        };
        let job = self.jobs.get(&id);
        let spec = slice_spec(
            self.layout.slice_name(id),
            template,
            &part.hold,
            settings.rejoin(),
            job.map(Arc::as_ref),
        );
        self.rooms[id.gang].gang.set_slice(id.slice, spec);
        let pods: Vec<_> = self.pods_of(id).map(|(_, pod)| pod.clone()).collect();
        pods.iter().for_each(|pod| self.observe(id, pod));
    }

    fn set_pod(&mut self, uid: Uid, pod: Option<Arc<Pod>>) {
        let owner = pod.as_ref().and_then(|pod| controller_uid(&pod.metadata)).map(str::to_owned);
        if let Some(former) = self.owners.remove(&uid).filter(|former| Some(former) != owner.as_ref()) {
            let siblings = self.pods.entry(former.clone()).or_default();
            siblings.remove(&uid);
            if siblings.is_empty() {
                self.pods.remove(&former);
            }
            if let Some(&id) = self.slices.get(&former) {
                self.unseat(id, &uid);
            }
        }
        let (Some(owner), Some(pod)) = (owner, pod) else { return };
        self.pods.entry(owner.clone()).or_default().insert(uid.clone(), pod.clone());
        if let Some(&id) = self.slices.get(&owner) {
            self.observe(id, &pod);
        }
        self.owners.insert(uid, owner);
    }

    fn observe(&mut self, id: SliceId, pod: &Pod) {
        let uid = pod.metadata.uid.as_deref().unwrap_or_default();
        let Some(job) = self.jobs.get(&id).filter(|_| !pod.is_over()) else { return self.unseat(id, uid) };
        self.rooms[id.gang].gang.observe(
            id.slice,
            PodId::of(uid),
            self.layout.part(id).hold.presence(pod, job),
        );
        self.empty_if_broken(id, PodId::of(uid));
    }

    fn unseat(&mut self, id: SliceId, uid: &str) {
        self.connected.remove(&PodId::of(uid));
        self.rooms[id.gang].gang.forget(id.slice, PodId::of(uid));
        self.send_away(id, PodId::of(uid), no_longer_needed);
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

//! Keeps a JobSet's gangs in step with its Jobs and pods, and seats its members in them.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use barrier_core::{
    Time,
    gang::{Arrival, Assignment, Gang, JobId, MemberId, Nonce, PodId, Presence, Progress, SliceSpec, record},
    restart::round_is_over,
    text::quoted,
};
use barrier_kube::{
    api::{
        child::Child,
        history::LostPod,
        job::Job,
        jobset::{JobSet, ReplicatedJob},
        names::upstream,
        node::NodeTrouble,
        pod::{Pod, controller_uid, uid},
        time::from_api,
    },
    workload::{
        Uid, Workload,
        layout::{Layout, SliceId},
        objects::ChangeSet,
        seats::slice_spec,
        settings::Settings,
    },
};
use kube::ResourceExt;

use crate::{
    recovery::loss::Loss,
    refusal::{BROKEN, OVER, Refusal, RefusalKind, UNFIT},
};

/// A record is made along with its JobSet, and so at most this much later than the first pods.
const RECORD_DELAY: std::time::Duration = std::time::Duration::from_secs(1);

pub struct Seats {
    pub workload: Workload,
    pub layout: Layout,
    pub gangs: Vec<Gang>,
    /// One for each ReplicatedJob.
    settings: Vec<Settings>,
    /// Pods that have ever taken a seat here.
    pub connected: BTreeSet<PodId>,
    /// The pod that last did, for each gang.
    pub last_to_arrive: Vec<String>,
    pub leader_address: Option<String>,
    /// Streams to end, by gang.
    pub refusals: VecDeque<(usize, MemberId, Refusal)>,
    /// What was told to the pods that have lost their seats, for as long as they exist.
    pub unseated: BTreeMap<PodId, Assignment>,
    /// Those that the history has yet to take in.
    pub losses: Vec<Loss>,
    /// The same, for supervised commands that failed first, each after its gang and its round.
    pub first_failures: Vec<(usize, u64, LostPod)>,
    /// The same, for pods whose agents have sent SIGKILL, each by name.
    pub kills: Vec<(usize, u64, String)>,
    /// Of its pods' nodes, each with when this leader first saw it so.
    pub node_troubles: BTreeMap<String, (NodeTrouble, Time)>,
    /// When the grace periods end that a gang which restarts in place waits for.
    pub grace_ends: BTreeSet<(Time, Uid)>,
    /// The record knows every release since then.
    recorded_since: Time,
    /// The gangs whose restored records may name pods that went while nobody led.
    unpruned: BTreeSet<usize>,
    /// The slices whose current Job has finished work, or has failed.
    with_results: BTreeSet<SliceId>,
    /// The current Jobs of the slices.
    job_ids: BTreeSet<JobId>,
    has_changed: bool,
}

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

impl Seats {
    pub fn new(jobset: Arc<JobSet>, layout: Layout) -> Self {
        let mut seats = Self {
            workload: Workload::new(jobset),
            gangs: empty_gangs(&layout),
            last_to_arrive: vec![String::new(); layout.gangs.len()],
            layout,
            settings: Vec::new(),
            connected: BTreeSet::new(),
            leader_address: None,
            refusals: VecDeque::new(),
            unseated: BTreeMap::new(),
            losses: Vec::new(),
            first_failures: Vec::new(),
            kills: Vec::new(),
            node_troubles: BTreeMap::new(),
            grace_ends: BTreeSet::new(),
            recorded_since: Time::default(),
            unpruned: BTreeSet::new(),
            with_results: BTreeSet::new(),
            job_ids: BTreeSet::new(),
            has_changed: true,
        };
        seats.read_jobset();
        seats
    }

    pub fn jobset(&self) -> &Arc<JobSet> {
        self.workload.jobset()
    }

    /// The slice's Job of the current attempt.
    pub fn job(&self, id: SliceId) -> Option<&Arc<Job>> {
        self.workload
            .current_job(&self.layout.part(id).name, self.layout.gangs[id.gang].slices[id.slice].job_index)
    }

    pub fn pods_of(&self, id: SliceId) -> impl Iterator<Item = &Arc<Pod>> + Clone {
        self.job(id).into_iter().flat_map(|job| self.workload.pods_of(job))
    }

    pub fn settings_of(&self, id: SliceId) -> Option<&Settings> {
        self.settings.get(self.layout.part(id).replicated_job)
    }

    pub fn template_of(&self, id: SliceId) -> Option<&ReplicatedJob> {
        self.jobset().spec.replicated_jobs.get(self.layout.part(id).replicated_job)
    }

    /// That of the pod's node, and when this leader first saw it.
    pub fn trouble_of(&self, pod: &Pod) -> Option<&(NodeTrouble, Time)> {
        self.node_troubles.get(pod.spec.node_name.as_ref()?)
    }

    /// Also of a ReplicatedJob that is in no gang.
    pub fn settings_named(&self, replicated_job: &str) -> Option<&Settings> {
        self.settings
            .get(self.jobset().spec.replicated_jobs.iter().position(|job| job.name == replicated_job)?)
    }

    /// The slice's pods that could hold a seat, and do not.
    pub fn absentees(&self, id: SliceId) -> impl Iterator<Item = (PodId, &Arc<Pod>)> {
        let live = self.pods_of(id).filter(|pod| !pod.is_over()).map(|pod| (pod_id(pod), pod));
        live.filter(move |(pod, _)| !self.gangs[id.gang].holds_seat(id.slice, *pod))
    }

    /// Whether deleting its Jobs would destroy work, or hide a failure.
    pub fn has_started(&self) -> bool {
        !self.with_results.is_empty() || self.gangs.iter().any(Gang::has_started)
    }

    /// Whether a stopped gang has a container whose agent is not connected, and whose command may so be running on.
    pub fn has_unheard_commands(&self) -> bool {
        self.layout.slices().filter(|id| self.gangs[id.gang].is_stopped()).any(|id| {
            let containers = self.layout.part(id).hold.containers();
            self.pods_of(id).filter(|pod| !pod.is_over()).any(|pod| {
                let statuses = containers.iter().filter_map(|name| pod.container_status(name));
                let running = statuses.filter(|status| status.state.running.is_some());
                running.count() > self.gangs[id.gang].states_of(id.slice, pod_id(pod)).count()
            })
        })
    }

    /// Whether some commands run, and a later stage that is due has none yet.
    pub fn is_partly_started(&self) -> bool {
        let is_due = |id: SliceId| self.job(id).is_some_and(|job| !job.has_succeeded());
        let is_unstarted =
            |gang: usize| !self.layout.gangs[gang].after.is_empty() && !self.gangs[gang].has_started();
        self.gangs.len() > 1
            && self.with_results.is_empty()
            && self.has_started()
            && self.layout.slices().any(|id| is_unstarted(id.gang) && is_due(id))
    }

    /// The record has a release for a pod that the watch does not yet show on a node.
    pub fn watch_is_behind_record(&self) -> bool {
        self.layout.slices().any(|id| {
            let mut unbound = self.pods_of(id).filter(|pod| pod.spec.node_name.is_none());
            unbound.any(|pod| self.gangs[id.gang].place_of(id.slice, pod_id(pod)).is_some())
        })
    }

    pub fn has_current_job(&self, among: &BTreeSet<JobId>) -> bool {
        !among.is_disjoint(&self.job_ids)
    }

    /// Whether the status may have changed since this was last asked.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    pub fn note_change(&mut self) {
        self.has_changed = true;
    }

    pub fn join(&mut self, pod: &Pod, container: &str, nonce: u64) -> Result<Joined, Refusal> {
        let id = self.slice_of_member(pod)?;
        if self.gangs[id.gang].restarts_in_place() {
            let message =
                "this pod's gang restarts in place, so only `barrier-agent supervise` can hold its seat";
            return Err(Refusal::not_a_member(message.into()));
        }
        let member = self.member(id, pod, container)?;
        let arrival = self.gangs[id.gang].arrive(member, Nonce::of(nonce.to_be_bytes()));
        self.seat(id, pod, member, arrival)
    }

    pub(super) fn member(&self, id: SliceId, pod: &Pod, container: &str) -> Result<MemberId, Refusal> {
        let container = self.layout.part(id).hold.member(container).ok_or_else(|| {
            Refusal::not_a_member(format!(
                "pod {} has no held container named {}",
                pod.name_any(),
                quoted(container)
            ))
        })?;
        Ok(MemberId { slice: id.slice, pod: pod_id(pod), container })
    }

    pub(super) fn seat(
        &mut self,
        id: SliceId,
        pod: &Pod,
        member: MemberId,
        arrival: Arrival,
    ) -> Result<Joined, Refusal> {
        let missed_release = match arrival {
            Arrival::NoSeat if pod.preflight().is_some_and(|result| result.is_err()) => return Err(UNFIT),
            Arrival::NoSeat => {
                return Err(Refusal::not_now(
                    "this pod is not yet seen to run, or its Job is suspended or over",
                ));
            }
            Arrival::Waiting => None,
            Arrival::Released(assignment) => Some(assignment),
        };
        // One that is still queued is about the stream that this one replaces.
        self.refusals.retain(|(gang, refused, _)| (*gang, *refused) != (id.gang, member));
        self.connected.insert(member.pod);
        (self.last_to_arrive[id.gang], self.has_changed) = (pod.name_any(), true);
        let progress = self.gangs[id.gang].progress();
        self.refuse_if_broken(id, member.pod);
        Ok(Joined { gang: id.gang, member, missed_release, progress })
    }

    pub fn leave(&mut self, gang: usize, member: MemberId) {
        self.has_changed |= self.gangs[gang].leave(member);
    }

    pub fn refuse_all(&mut self) {
        for gang in 0..self.gangs.len() {
            self.gangs[gang].connected().into_iter().for_each(|(member, _)| self.refuse(gang, member, OVER));
        }
    }

    pub fn rank_of(&self, pod: &Pod, round: u64) -> Result<RankInfo, Refusal> {
        let slice = self.slice_of_member(pod)?;
        if self.gangs[slice.gang].is_stopped() {
            return Err(Refusal { kind: RefusalKind::Over, message: round_is_over(round).into() });
        }
        let assignment =
            self.gangs[slice.gang].place_of(slice.slice, pod_id(pod)).filter(|place| place.round == round);
        let assignment = assignment.ok_or_else(|| Refusal {
            kind: RefusalKind::Over,
            message: format!("round {round} is not the one that last released this pod").into(),
        })?;
        let group =
            format!("{}/{}", slice.gang, self.template_of(slice).map(|job| job.group()).unwrap_or_default());
        Ok(RankInfo { slice, group, assignment })
    }

    /// Replaces the gangs by those of a record, which is empty until a round has ended, and seats the
    /// connected members again. Returns those that the record has released, by gang.
    pub fn restore(&mut self, stored: &[u8], created: Time, now: Time) -> Restored {
        let old = std::mem::replace(&mut self.gangs, empty_gangs(&self.layout));
        // A record is read into gangs that have their slices and no pods.
        self.layout.slices().collect::<Vec<_>>().into_iter().for_each(|id| self.set_slice(id));
        let restored = (!stored.is_empty()).then(|| record::restore(&self.gangs, stored)).transpose();
        self.recorded_since = self.recorded_since.max(if restored.is_ok() { created } else { now });
        let error = restored.map(|gangs| gangs.map(|gangs| self.gangs = gangs)).err();
        self.unpruned = (0..self.gangs.len()).collect();
        self.read_jobset();
        self.find_leader();
        self.follow_terminations(now);

        let mut released = vec![Vec::new(); old.len()];
        for (gang, old) in old.iter().enumerate() {
            let mut arrivals = BTreeMap::from_iter(self.carry_reports(gang, old, now));
            for (member, nonce) in old.connected() {
                arrivals.entry(member).or_insert_with(|| self.gangs[gang].arrive(member, nonce));
            }
            for (member, arrival) in arrivals {
                match arrival {
                    Arrival::Waiting => {}
                    Arrival::Released(assignment) => released[gang].push((member, assignment)),
                    Arrival::NoSeat => self.refusals.push_back((
                        gang,
                        member,
                        Refusal::not_now("this pod has lost its seat"),
                    )),
                }
            }
        }
        Restored { released, error }
    }

    /// Call after a gang's decision, before its record is encoded.
    pub fn prepare_record(&mut self, gang: usize) {
        // Not sooner: until then, a missing pod may be one that the watch has yet to show.
        if self.unpruned.remove(&gang) {
            let alive: BTreeSet<_> = self.workload.live_pods().map(|pod| pod_id(pod)).collect();
            self.gangs[gang].retain_pods(|pod| alive.contains(&pod));
        }
        self.find_leader();
    }

    /// The pod of `spec.coordinator` may be in any gang, or in none.
    fn find_leader(&mut self) {
        let jobset = self.workload.jobset();
        let Some(wanted) = &jobset.spec.coordinator else { return };
        let pods = self
            .workload
            .pods()
            .values()
            .filter(|pod| !pod.is_over() && pod.attempt() >= self.workload.attempt());
        let leader = pods.filter(|pod| wanted.is(pod)).max_by_key(|pod| pod.creation_timestamp());
        let address = leader.and_then(|pod| pod.address()).map(|address| address.to_string());
        self.leader_address = address.or_else(|| jobset.coordinator_host());
    }

    pub(super) fn slice_of_member(&self, pod: &Pod) -> Result<SliceId, Refusal> {
        // An agent that gave up would fail its pod, which is about to get SIGTERM.
        if pod.is_detached() {
            return Err(OVER);
        }
        let job = controller_uid(&pod.metadata)
            .ok_or_else(|| Refusal::not_a_member(format!("pod {} belongs to no Job", pod.name_any())))?;
        if self.jobset().ending().is_some() || pod.is_over() {
            return Err(OVER);
        }
        let replicated_job = pod.labels().get(upstream::REPLICATED_JOB).map_or("", String::as_str);
        if self.layout.find(replicated_job, 0).is_none() {
            return Err(Refusal::not_a_member(format!(
                "ReplicatedJob {} is in no gang",
                quoted(replicated_job)
            )));
        }
        let job = self
            .workload
            .jobs()
            .get(job)
            .ok_or(Refusal::not_now("this pod's Job is gone, or has not been seen yet"))?;
        self.slice_of(job).filter(|_| self.workload.is_current(job)).ok_or(OVER)
    }

    fn slice_of(&self, job: &Job) -> Option<SliceId> {
        job.position().and_then(|(name, index)| self.layout.find(name, index))
    }

    fn current_slice_of(&self, pod: &Pod) -> Option<SliceId> {
        let job = self.workload.jobs().get(controller_uid(&pod.metadata)?)?;
        self.slice_of(job).filter(|_| self.workload.is_current(job))
    }

    pub fn apply(&mut self, changes: ChangeSet, now: Time) {
        changes.pods.iter().for_each(|(uid, pod)| self.note_loss(uid, pod.as_ref(), now));
        if let Some(jobset) = changes.jobset.filter(|jobset| !Arc::ptr_eq(jobset, self.jobset())) {
            let old = self.jobset().clone();
            let differs = (&old.spec, &old.status, old.annotations())
                != (&jobset.spec, &jobset.status, jobset.annotations());
            self.workload.set_jobset(jobset).iter().for_each(|job| self.retire(job));
            if differs {
                self.read_jobset();
            }
        }
        // The last report shows how things stood at the end, not the clearing up after it.
        if self.jobset().ending().is_some() && self.workload.current_jobs().next().is_some() {
            return;
        }
        changes.nodes.into_iter().for_each(|(name, trouble)| self.set_node(name, trouble, now));
        changes.pods.into_iter().for_each(|(uid, pod)| self.set_pod(uid, pod, now));
        changes.jobs.into_iter().for_each(|(uid, job)| self.set_job(uid, job));
    }

    fn read_jobset(&mut self) {
        let jobset = self.jobset().clone();
        self.settings = jobset.spec.replicated_jobs.iter().map(|job| Settings::of(&jobset, job)).collect();
        for (gang, layout) in self.gangs.iter_mut().zip(&self.layout.gangs) {
            gang.set_suspended(jobset.spec.suspend);
            gang.set_timeout(
                layout.parts.iter().filter_map(|part| self.settings.get(part.replicated_job)?.timeout).min(),
            );
        }
        for gang in 0..self.gangs.len() {
            let policy = self.policy(gang);
            self.gangs[gang].set_policy(policy);
        }
        self.layout.slices().collect::<Vec<_>>().into_iter().for_each(|id| self.refresh(id));
        self.has_changed = true;
    }

    fn set_node(&mut self, name: String, trouble: Option<NodeTrouble>, now: Time) {
        let old = self.node_troubles.remove(&name);
        self.has_changed |= old.as_ref().map(|(old, _)| old) != trouble.as_ref();
        let has_turned = old.is_some() != trouble.is_some();
        if let Some(trouble) = trouble {
            let since =
                old.filter(|(old, _)| old.is_unreachable == trouble.is_unreachable).map_or(now, |old| old.1);
            self.node_troubles.insert(name, (trouble, since));
        }
        if has_turned {
            self.follow_terminations(now);
        }
    }

    fn set_job(&mut self, uid: Uid, job: Option<Arc<Job>>) {
        let old = self.workload.jobs().get(&uid).filter(|old| self.workload.is_current(old)).cloned();
        self.workload.set_job(uid, job.clone()).iter().for_each(|job| self.retire(job));
        let Some(job) = job.filter(|job| self.workload.is_current(job)) else { return };
        let differs = old.is_none_or(|old| (&old.spec, &old.status) != (&job.spec, &job.status));
        if let Some(id) = self.slice_of(&job).filter(|_| differs) {
            self.job_ids.insert(job.id());
            self.refresh(id);
        }
    }

    fn retire(&mut self, job: &Job) {
        let Some(id) = self.slice_of(job) else { return };
        self.job_ids.remove(&job.id());
        let pods: Vec<_> = self.workload.pods_of(job).map(|pod| pod_id(pod)).collect();
        pods.into_iter().for_each(|pod| self.unseat(id, pod));
        self.refresh(id);
    }

    fn refresh(&mut self, id: SliceId) {
        self.set_slice(id);
        let pods: Vec<_> = self.pods_of(id).cloned().collect();
        pods.iter().for_each(|pod| self.observe(id, pod));
    }

    fn set_slice(&mut self, id: SliceId) {
        let part = self.layout.part(id);
        let template = self.jobset().spec.replicated_jobs.get(part.replicated_job);
        let Some((template, settings)) = template.zip(self.settings.get(part.replicated_job)) else { return };
        let job = self.job(id).map(Arc::as_ref);
        let spec = slice_spec(self.layout.slice_name(id), template, &part.hold, settings.rejoin(), job);
        if job.is_some_and(Job::has_results) {
            self.with_results.insert(id);
        } else {
            self.with_results.remove(&id);
        }
        self.gangs[id.gang].set_slice(id.slice, spec);
        self.has_changed = true;
    }

    fn set_pod(&mut self, uid: Uid, pod: Option<Arc<Pod>>, now: Time) {
        let old = self.workload.set_pod(uid, pod.clone());
        let [former, id] = [&old, &pod].map(|pod| self.current_slice_of(pod.as_ref()?));
        if let Some((former, old)) = former.filter(|_| former != id).zip(old.as_ref()) {
            self.unseat(former, pod_id(old));
        }
        if let Some(gone) = old.as_ref().filter(|_| pod.is_none()) {
            self.unseated.remove(&pod_id(gone));
        }
        // One of an earlier attempt may be stuck.
        self.has_changed = true;
        if let Some((id, pod)) = id.zip(pod.as_ref()) {
            self.observe(id, pod);
        }
        if let Some(latest) = pod.as_ref().or(old.as_ref()) {
            self.follow_termination(latest, pod.is_some(), now);
        }
    }

    fn observe(&mut self, id: SliceId, pod: &Pod) {
        let pod_id = pod_id(pod);
        let Some(job) = self.job(id).filter(|_| !pod.is_over()) else { return self.unseat(id, pod_id) };
        let created = pod.metadata.creation_timestamp.as_ref().map(from_api);
        let predates_record = created.is_some_and(|created| created + RECORD_DELAY < self.recorded_since);
        let presence = self.layout.part(id).hold.presence(pod, job);
        self.gangs[id.gang].observe(
            id.slice,
            pod_id,
            presence.map(|presence| Presence { predates_record, ..presence }),
        );
        self.refuse_if_broken(id, pod_id);
        self.has_changed = true;
    }

    fn unseat(&mut self, id: SliceId, pod: PodId) {
        self.refuse_pod(id, pod, OVER);
        self.connected.remove(&pod);
        self.unseated.extend(self.gangs[id.gang].place_of(id.slice, pod).map(|told| (pod, told)));
        self.gangs[id.gang].forget(id.slice, pod);
        self.has_changed = true;
    }

    fn refuse_if_broken(&mut self, id: SliceId, pod: PodId) {
        if self.gangs[id.gang].is_broken(id.slice, pod) {
            self.refuse_pod(id, pod, BROKEN);
        }
    }

    fn refuse_pod(&mut self, id: SliceId, pod: PodId, refusal: Refusal) {
        for container in 0..self.layout.part(id).hold.members() {
            self.refuse(id.gang, MemberId { slice: id.slice, pod, container }, refusal.clone());
        }
    }

    fn refuse(&mut self, gang: usize, member: MemberId, refusal: Refusal) {
        if self.gangs[gang].leave(member) {
            self.refusals.push_back((gang, member, refusal));
            self.has_changed = true;
        }
    }
}

pub struct Restored {
    pub released: Vec<Vec<(MemberId, Assignment)>>,
    /// The gangs then start with no memory. Pods' statuses still show who runs.
    pub error: Option<record::RecordError>,
}

fn empty_gangs(layout: &Layout) -> Vec<Gang> {
    layout.gangs.iter().map(|gang| Gang::new(vec![SliceSpec::default(); gang.slices.len()])).collect()
}

pub fn pod_id(pod: &Pod) -> PodId {
    PodId::of(uid(&pod.metadata))
}

//! A JobSet's gangs, and what is known of their Jobs and pods.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use barrier_core::{
    Time,
    gang::{Assignment, Gang, JobId, MemberId, PodId, Rejoin, SliceSpec},
};
use barrier_kube::{
    api::{
        child::Child,
        history::LostPod,
        job::Job,
        jobset::{JobSet, ReplicatedJob},
        node::{NodeFlaws, NodeTrouble},
        pod::{Pod, controller_uid, uid},
    },
    workload::{
        Uid, Workload,
        layout::{Layout, Part, SliceId, prerequisites},
        settings::{Settings, Timeout},
    },
};

use super::{
    loss::Loss,
    refusal::{BROKEN, Refusal},
};

pub struct Seats {
    pub workload: Workload,
    pub layout: Layout,
    pub gangs: Vec<Gang>,
    /// One for each ReplicatedJob.
    pub(super) settings: Vec<Settings>,
    /// Pods that have ever taken a seat here.
    pub connected: BTreeSet<PodId>,
    /// For each gang, the pod that last took a seat.
    pub last_to_arrive: Vec<String>,
    pub leader_address: Option<String>,
    /// Streams to end, by gang.
    pub refusals: VecDeque<(usize, MemberId, Refusal)>,
    /// What was told to the pods that have lost their seats, for as long as they exist.
    pub unseated: BTreeMap<PodId, Assignment>,
    /// Those of them whose agents were connected then.
    pub heard_to_the_end: BTreeSet<PodId>,
    /// Losses that the history has yet to take in.
    pub losses: Vec<Loss>,
    /// The same, for supervised commands that failed first, each after its gang and its round.
    pub first_failures: Vec<(usize, u64, LostPod)>,
    /// Those that members recall of the round before the present one, each with its exact time.
    pub earlier_failures: Vec<(usize, u64, LostPod, Time)>,
    /// The same, for pods whose agents have sent SIGKILL, each by name.
    pub kills: Vec<(usize, u64, String)>,
    /// The pods' nodes that are not ready, each with when this leader first saw it so.
    pub node_troubles: BTreeMap<String, (NodeTrouble, Time)>,
    /// The pods' nodes that have a bad condition or a taint.
    pub node_flaws: BTreeMap<String, NodeFlaws>,
    /// The ends of the grace periods that a restart in place waits for.
    pub grace_ends: BTreeSet<(Time, Uid)>,
    /// The record knows every release since then.
    pub(super) recorded_since: Time,
    /// The gangs whose restored records may name pods that went while nobody led.
    pub(super) unpruned: BTreeSet<usize>,
    /// The slices whose current Job has finished work, or has failed.
    pub(super) with_results: BTreeSet<SliceId>,
    /// The current Jobs of the slices.
    pub(super) job_ids: BTreeSet<JobId>,
    pub(super) has_changed: bool,
}

impl Seats {
    pub(super) fn empty(jobset: Arc<JobSet>, layout: Layout) -> Self {
        Self {
            workload: Workload::new(jobset),
            gangs: empty_gangs(&layout),
            last_to_arrive: vec![String::new(); layout.gangs.len()],
            layout,
            settings: Vec::new(),
            connected: BTreeSet::new(),
            leader_address: None,
            refusals: VecDeque::new(),
            unseated: BTreeMap::new(),
            heard_to_the_end: BTreeSet::new(),
            losses: Vec::new(),
            first_failures: Vec::new(),
            earlier_failures: Vec::new(),
            kills: Vec::new(),
            node_troubles: BTreeMap::new(),
            node_flaws: BTreeMap::new(),
            grace_ends: BTreeSet::new(),
            recorded_since: Time::default(),
            unpruned: BTreeSet::new(),
            with_results: BTreeSet::new(),
            job_ids: BTreeSet::new(),
            has_changed: true,
        }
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

    pub fn timeout(&self, gang: usize) -> Timeout {
        let parts = self.layout.gangs[gang].parts.iter();
        parts
            .filter_map(|part| Some(self.settings.get(part.replicated_job)?.timeout))
            .min()
            .unwrap_or_default()
    }

    /// A ReplicatedJob that the gang depends on, however indirectly, and that is still held. JobSet goes by Ready, which
    /// a held pod shows for a moment after its kubelet's restart.
    pub fn unreleased_dependency(&self, gang: usize) -> Option<String> {
        let (jobset, layout) = (self.jobset(), &self.layout.gangs[gang]);
        if layout.after.is_empty() || self.gangs[gang].has_started() {
            return None;
        }
        let mut names: BTreeSet<_> = layout.after.iter().map(|it| it.name.clone()).collect();
        // A ReplicatedJob can only depend on earlier ones.
        for (number, job) in jobset.spec.replicated_jobs.iter().enumerate().rev() {
            if names.contains(&job.name) {
                names.extend(prerequisites(jobset, number).into_iter().map(|it| it.name));
            }
        }
        let is_held = |id: SliceId| {
            !self.gangs[id.gang].is_released(id.slice)
                && self.job(id).is_some_and(|job| !job.has_succeeded() && job.wanted() > 0)
        };
        names.into_iter().find(|name| (0..).map_while(|index| self.layout.find(name, index)).any(is_held))
    }

    pub fn template_of(&self, id: SliceId) -> Option<&ReplicatedJob> {
        self.jobset().spec.replicated_jobs.get(self.layout.part(id).replicated_job)
    }

    /// What is wrong with the pod's node, and when this leader first saw it.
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

    /// The gang's pods that are neither terminating nor finished.
    pub fn live_pods_of(&self, gang: usize) -> impl Iterator<Item = (SliceId, &Arc<Pod>)> + Clone {
        let pods = self.layout.slices_of(gang).flat_map(|id| self.pods_of(id).map(move |pod| (id, pod)));
        pods.filter(|(_, pod)| !pod.is_over())
    }

    /// The gang does not restart in place, and all its pods are under `rejoin: gang`.
    pub fn restarts_by_new_pods(&self, gang: usize) -> bool {
        let is_in_step = |part: &Part| {
            !part.hold.restarts_in_place
                && self.settings.get(part.replicated_job).is_some_and(|it| it.rejoin() == Rejoin::Gang)
        };
        self.layout.gangs[gang].parts.iter().all(is_in_step)
    }

    /// Whether a yield would interrupt work, or hide a failure.
    pub fn has_started(&self) -> bool {
        self.has_run_with_results() || self.gangs.iter().any(Gang::has_started)
    }

    /// The attempt is failing, and none of its commands was ever released.
    pub fn has_failed_unreleased(&self) -> bool {
        self.has_run_with_results()
            && !self.gangs.iter().any(Gang::has_started)
            && self.layout.slices().all(|id| !self.gangs[id.gang].is_released(id.slice))
    }

    /// Whether failing the attempt would end a command of any stage, or of a ReplicatedJob that is not held.
    pub fn has_running_commands(&self) -> bool {
        let is_unheld = |pod: &Pod| pod.status.phase == "Running" && self.slice_by_labels(pod).is_none();
        self.gangs.iter().any(Gang::has_running_members)
            || self.workload.live_pods().any(|pod| is_unheld(pod))
    }

    /// Results from before a suspension or an eviction do not count, as a yield keeps them.
    fn has_run_with_results(&self) -> bool {
        let has_failed = |id: SliceId| self.job(id).is_some_and(|job| job.has_failed());
        self.with_results.iter().any(|&id| self.gangs[id.gang].is_released(id.slice) || has_failed(id))
    }

    /// Those of these Jobs that have no pod left on a node start afresh, as after a suspension.
    pub fn forget_emptied_slices(&mut self, jobs: &BTreeSet<JobId>) {
        let is_emptied = |&id: &SliceId| {
            self.job(id).is_some_and(|job| jobs.contains(&job.id()))
                && self.pods_of(id).all(|pod| pod.is_over() || pod.spec.node_name.is_none())
        };
        for id in Vec::from_iter(self.layout.slices().filter(is_emptied)) {
            self.gangs[id.gang].forget_release(id.slice);
        }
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

    /// Whether one of these Jobs belongs to a gang whose work is done.
    pub fn has_finished_gang(&self, among: &BTreeSet<JobId>) -> bool {
        let finished = self.layout.slices().filter(|id| self.gangs[id.gang].is_finished());
        finished.filter_map(|id| self.job(id)).any(|job| among.contains(&job.id()))
    }

    /// Whether some commands run, and a later stage that is due has none yet.
    pub fn is_partly_started(&self) -> bool {
        let is_due = |id: SliceId| self.job(id).is_some_and(|job| !job.has_succeeded());
        let is_unstarted =
            |gang: usize| !self.layout.gangs[gang].after.is_empty() && !self.gangs[gang].has_started();
        self.gangs.len() > 1
            && !self.has_run_with_results()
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

    /// The pod's slice, whichever attempt the pod is of.
    pub fn slice_by_labels(&self, pod: &Pod) -> Option<SliceId> {
        pod.position().and_then(|(name, index)| self.layout.find(name, index))
    }

    pub fn next_grace_end(&self) -> Option<Time> {
        self.grace_ends.first().map(|&(end, _)| end)
    }

    pub fn has_current_job(&self, among: &BTreeSet<JobId>) -> bool {
        !among.is_disjoint(&self.job_ids)
    }

    /// Returns whether anything has changed since the last call.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    pub fn note_change(&mut self) {
        self.has_changed = true;
    }

    pub(super) fn slice_of(&self, job: &Job) -> Option<SliceId> {
        job.position().and_then(|(name, index)| self.layout.find(name, index))
    }

    pub(super) fn current_slice_of(&self, pod: &Pod) -> Option<SliceId> {
        let job = self.workload.jobs().get(controller_uid(&pod.metadata)?)?;
        self.slice_of(job).filter(|_| self.workload.is_current(job))
    }

    pub(super) fn refuse_if_broken(&mut self, id: SliceId, pod: PodId) {
        if self.gangs[id.gang].is_broken(id.slice, pod) {
            self.refuse_pod(id, pod, BROKEN);
        }
    }

    pub(super) fn refuse_pod(&mut self, id: SliceId, pod: PodId, refusal: Refusal) {
        for container in 0..self.layout.part(id).hold.members() {
            self.refuse(id.gang, MemberId { slice: id.slice, pod, container }, refusal.clone());
        }
    }

    pub(super) fn refuse(&mut self, gang: usize, member: MemberId, refusal: Refusal) {
        if self.gangs[gang].leave(member) {
            self.refusals.push_back((gang, member, refusal));
            self.has_changed = true;
        }
    }
}

pub(super) fn empty_gangs(layout: &Layout) -> Vec<Gang> {
    layout.gangs.iter().map(|gang| Gang::new(vec![SliceSpec::default(); gang.slices.len()])).collect()
}

pub fn pod_id(pod: &Pod) -> PodId {
    PodId::of(uid(&pod.metadata))
}

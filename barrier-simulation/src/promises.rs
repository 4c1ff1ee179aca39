//! The checks. They read only the cluster, the streams and what a leader's watches showed, and never
//! what a coordinator or the planner makes of those.

use std::collections::{BTreeMap, BTreeSet};

use barrier_core::{
    Time,
    gang::{Rejoin, record::Header},
};
use barrier_kube::{
    api::time::from_api,
    call::{ApiCall, JobChange},
};

use crate::{
    calls::Caller,
    cluster::{Cluster, JobOrigin},
    commands::Command,
    evictions::Evictions,
    kubelets::Kubelets,
    model::{Broken, Nonce, State, YIELD_AFTER},
    spec::After,
    table::{Id, id_of},
};

#[derive(Default)]
pub struct Promises {
    decisions: Vec<Decision>,
    /// The decision that a process belongs to, now that one of its members has started. One that restarts in
    /// place may miss a round that is stopped, so there it holds for each round.
    bound_by: BTreeMap<(Nonce, Option<u64>), usize>,
    released_pods: BTreeSet<Id>,
    /// By JobSet, attempt and gang: when it was first full.
    first_full: BTreeMap<(Id, i32, bool), Time>,
    last_order: usize,
    evictions: Evictions,
    /// JobSets whose record was deleted at any moment. Promise 2 rests on it, and so do the ranks of
    /// NonIndexed pods and of resized Jobs.
    pub without_record: BTreeSet<Id>,
    /// JobSets that an operator ordered to be released.
    pub overridden: BTreeSet<Id>,
    /// JobSets whose parallelism has changed, so that a leader may rightly go by either width.
    pub resized: BTreeSet<Id>,
    /// Two slices may now share a domain: see docs/testing.md.
    pub claims_may_be_stale: bool,
    pub starts: usize,
}

/// A version of a record, with who waited in one gang when it was first sent.
struct Decision {
    jobset: Id,
    data: Vec<u8>,
    /// By epoch: when that leader made it, or last stored it. Sending it again does not count: a new
    /// leader's claim repeats what it has read, and fails if a later version has landed since.
    order: BTreeMap<i64, usize>,
    members: Vec<Nonce>,
    was_full: bool,
    has_landed: bool,
}

/// A pod that holds its seat, as far as a leader can know.
pub struct Holder {
    pub pod: Id,
    /// `None` if its command runs.
    pub waiting: Option<Nonce>,
}

impl Promises {
    pub fn note_record_sent(
        &mut self,
        cluster: &Cluster,
        jobset: Id,
        epoch: i64,
        data: &[u8],
        holders: &[Holder],
    ) {
        if self.decisions.iter().any(|old| old.jobset == jobset && old.data == data) {
            return;
        }
        self.last_order += 1;
        let spec = &cluster.specs[jobset];
        let gang_of = |part: usize| spec.parts[part].after.is_some();
        let mut gangs = BTreeMap::<_, (BTreeSet<_>, Vec<_>)>::new();
        for holder in holders {
            let origin = cluster.pod_origins[holder.pod];
            let (seats, members) = gangs.entry((origin.of.attempt, gang_of(origin.of.part))).or_default();
            seats.insert((origin.of, if spec.is_indexed { origin.index as usize } else { holder.pod }));
            members.extend(holder.waiting.map(|nonce| (holder.pod, nonce)));
        }
        for ((attempt, gang), (seats, members)) in gangs {
            let is_filled = |part: usize, slice| {
                let held = seats.iter().filter(|(of, _)| *of == JobOrigin { jobset, attempt, part, slice });
                let is_own = |job: Id| cluster.job_origins[job] == JobOrigin { jobset, attempt, part, slice };
                let completed = cluster.completed.iter().filter(|&&(job, _)| is_own(job));
                held.count() + completed.count() >= spec.parts[part].width as usize
            };
            let mut parts = (0..spec.parts.len()).filter(|&part| gang_of(part) == gang);
            let was_full = parts.all(|part| (0..spec.parts[part].slices).all(|slice| is_filled(part, slice)));
            if was_full {
                self.first_full.entry((jobset, attempt, gang)).or_insert(cluster.now);
            }
            // Promise 1 is about the first start. After it, a newcomer goes on once it has waited long enough.
            let has_long_run = self
                .first_full
                .get(&(jobset, attempt, gang))
                .is_some_and(|&since| cluster.now.since(since).as_secs() >= YIELD_AFTER);
            let was_full =
                was_full || (has_long_run && spec.rejoin == Rejoin::Alone && spec.restart_limit.is_none());
            let (pods, members): (Vec<_>, _) = members.into_iter().unzip();
            self.released_pods.extend(pods.into_iter().filter(|_| was_full));
            self.decisions.push(Decision {
                jobset,
                data: data.to_vec(),
                order: BTreeMap::from([(epoch, self.last_order)]),
                members,
                was_full,
                has_landed: false,
            });
        }
    }

    /// The decision that a leader acts on when it releases this process.
    pub fn decision_for(&self, nonce: Nonce, epoch: i64) -> Option<usize> {
        let known = self
            .decisions
            .iter()
            .enumerate()
            .filter(|(_, it)| it.has_landed || it.order.contains_key(&epoch));
        let own = known.filter(|(_, it)| it.members.contains(&nonce));
        // A leader goes by its own versions, even if another has since recreated a deleted record.
        own.max_by_key(|(_, it)| (it.order.get(&epoch), it.order.values().max())).map(|(number, _)| number)
    }

    pub fn was_released(&self, pod: Id) -> bool {
        self.released_pods.contains(&pod)
    }

    pub fn check_start(
        &mut self,
        jobset: Id,
        nonce: Nonce,
        decision: Option<usize>,
        in_place_round: Option<u64>,
    ) -> Result<(), Broken> {
        self.starts += 1;
        let number = decision.ok_or(format!("promise 2: process {nonce} is released by no record"))?;
        let decision = &self.decisions[number];
        if !decision.was_full && !self.overridden.contains(&jobset) && !self.resized.contains(&jobset) {
            return Err(format!("promise 1: process {nonce} starts, though a seat was empty"));
        }
        for member in decision.members.iter().filter(|_| !self.without_record.contains(&jobset)) {
            if *self.bound_by.entry((*member, in_place_round)).or_insert(number) != number {
                return Err(format!(
                    "promise 2: process {member} belongs to two releases that both started somebody"
                ));
            }
        }
        Ok(())
    }

    /// As a command of `round` starts. One that is past its pod's grace period is its kubelet's to kill. `is_in_reach`
    /// says whether a pod that was deleted by force, or is on a lost node, had a stream when the round was decided.
    pub fn check_restart(
        &self,
        cluster: &Cluster,
        kubelets: &Kubelets,
        jobset: Id,
        round: u64,
        is_in_reach: impl Fn(Id) -> bool,
    ) -> Result<(), Broken> {
        if cluster.specs[jobset].restart_limit.is_none() || self.without_record.contains(&jobset) {
            return Ok(());
        }
        for (&id, process) in
            kubelets.processes.iter().filter(|&(&id, _)| cluster.pod_origins[id].of.jobset == jobset)
        {
            let is_node_ready = cluster
                .nodes
                .get(cluster.pod_origins[id].node.unwrap())
                .is_some_and(|it| it.trouble().is_none());
            let is_awaited = match cluster.pods.get(id).filter(|_| is_node_ready) {
                Some(pod) => {
                    pod.metadata.deletion_timestamp.as_ref().is_none_or(|end| cluster.now < from_api(end))
                }
                None => is_in_reach(id),
            };
            if let Some(Command { told, .. }) = process.command().filter(|it| it.has_processes())
                && told.round < round
                && is_awaited
            {
                return Err(format!(
                    "promise 10: round {round} starts while pod {id} runs round {}",
                    told.round
                ));
            }
        }
        Ok(())
    }

    /// For a call that has taken effect.
    pub fn check_call(
        &mut self,
        cluster: &Cluster,
        kubelets: &mut Kubelets,
        caller: Caller,
        request: &ApiCall,
    ) -> Result<(), Broken> {
        match request {
            ApiCall::ChangeJob(job, _) if cluster.job_origins[id_of(&job.metadata)].is_spare() => {}
            ApiCall::ChangeJob(_, JobChange::Delete)
                if caller.jobset.is_some_and(|it| self.must_restart_in_step(cluster, kubelets, it)) => {}
            ApiCall::Record(step) => {
                let name = &step.object.metadata.name;
                self.last_order += 1;
                for (&jobset, record) in
                    cluster.records.iter().filter(|(_, record)| record.metadata.name == *name)
                {
                    let same = |it: &&mut Decision| it.jobset == jobset && it.data == record.spec.data.0;
                    for decision in self.decisions.iter_mut().filter(same) {
                        decision.has_landed = true;
                        decision.order.insert(record.spec.epoch, self.last_order);
                    }
                }
            }
            ApiCall::Ledger(_) => {
                let rows = cluster.ledger.iter().flat_map(|ledger| &ledger.spec.job_sets);
                let domains: Vec<_> = rows.flat_map(|row| &row.claims).map(|claim| &claim.value).collect();
                if BTreeSet::from_iter(&domains).len() < domains.len() {
                    return Err(format!("promise 5: the ledger gives a domain two owners: {domains:?}"));
                }
            }
            ApiCall::ChangeJob(job, JobChange::Yield | JobChange::Park) if job.status.succeeded > 0 => {
                return Err(format!(
                    "promise 11: Job {} is deleted, though it has results",
                    id_of(&job.metadata)
                ));
            }
            ApiCall::ChangeJob(_, JobChange::Delete | JobChange::Yield | JobChange::Park)
            | ApiCall::DetachPod(_) => {
                let id = id_of(request.object());
                let job = if let ApiCall::DetachPod(_) = request { cluster.pod_origins[id].job } else { id };
                let jobset = cluster.job_origins[job].jobset;
                let runs = kubelets.running(cluster, jobset).any(|(pod, _)| {
                    cluster.pod_origins[pod].job == job
                        && kubelets.processes[&pod].command().is_none_or(Command::has_processes)
                });
                let parts = &cluster.specs[jobset].parts;
                let is_only_a_driver = parts.iter().any(|part| part.after == Some(After::Ready))
                    && kubelets
                        .running(cluster, jobset)
                        .all(|(pod, _)| parts[cluster.pod_origins[pod].of.part].after.is_none());
                let has_started = kubelets.running(cluster, jobset).next().is_some() && !is_only_a_driver;
                let is_evicted = has_started && self.evictions.covers(cluster, job);
                if runs && !is_only_a_driver && !is_evicted && !self.without_record.contains(&jobset) {
                    return Err(format!("promise 2: a yield deleted Job {job}, whose commands run"));
                }
                // Its commands may have ended since the eviction was stored.
                let header =
                    cluster.records.get(&jobset).and_then(|record| Header::decode(&record.spec.data.0).ok());
                if is_evicted || (caller.jobset.is_none() && header.is_some_and(|it| it.eviction.is_some())) {
                    kubelets.work.evicted_jobs.insert(job);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Under `rejoin: gang`, some of its commands do not run, some hang, or its size has changed.
    fn must_restart_in_step(&self, cluster: &Cluster, kubelets: &Kubelets, jobset: Id) -> bool {
        let spec = &cluster.specs[jobset];
        let is_silent = |pod: Id| {
            kubelets.processes[&pod].command().is_some_and(|it| it.silent_since.is_some() || it.end.is_some())
        };
        let working = kubelets.running(cluster, jobset).filter(|&(pod, _)| !is_silent(pod));
        spec.rejoin == Rejoin::Gang
            && spec.restart_limit.is_none()
            && (working.count() < spec.seats(0) as usize || self.resized.contains(&jobset))
    }

    pub fn check_state(&mut self, cluster: &Cluster, kubelets: &Kubelets) -> Result<(), Broken> {
        if let Some(victim) = self.evictions.find_needless(cluster) {
            return Err(format!("promise 2: JobSet {victim} was evicted, and nobody took its nodes"));
        }
        let (mut ranks, mut domains) = (BTreeSet::new(), BTreeMap::new());
        for (id, _, origin) in
            cluster.all_pods().filter(|(_, pod, origin)| !pod.is_over() && !origin.of.is_spare())
        {
            let (Some(node), of, part) = (origin.node, origin.of, cluster.part(origin.of)) else { continue };
            let Some(job) =
                cluster.jobs.get(origin.job).filter(|job| job.metadata.deletion_timestamp.is_none())
            else {
                continue;
            };
            let state = kubelets.processes.get(&id).map(|process| &process.state);
            let slice = (of.jobset, of.part, of.slice);
            let pool = cluster.machines[node].spec.pool;
            let is_placed = part.is_placed && cluster.specs[of.jobset].is_labelled;
            if is_placed && *domains.entry(pool).or_insert(slice) != slice && !self.claims_may_be_stale {
                return Err(format!("promise 5: two slices run in pool {pool}"));
            }
            if let Some(State::Running(told)) = state
                && cluster.specs[of.jobset].is_labelled
                && !job.has_failed()
                // The Job controller is about to delete it.
                && origin.index < job.spec.width()
                && (!self.without_record.contains(&of.jobset) || (job.spec.is_indexed() && !self.resized.contains(&of.jobset)))
                && !ranks.insert((of.jobset, of.attempt, part.after.is_some(), told.rank))
            {
                return Err(format!("ranks: two commands of JobSet {} have rank {}", of.jobset, told.rank));
            }
        }
        Ok(())
    }
}

//! Runs each bound pod's one container: first the agent, and after its release the command.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use barrier_core::{Time, gang::Assignment, pod_files::PREFLIGHT_FAILED, supervisor::StopSignal};
use barrier_kube::api::{
    names::PREFLIGHT_CONTAINER,
    pod::{ContainerState, ContainerStatus, Running, Terminated, Waiting, controller_uid},
    time::{from_api, to_api},
};

use crate::{
    cluster::Cluster,
    commands::Habits,
    controllers::condition,
    faults::{FAULT_AFTER, Faults},
    model::{Mistake, Nonce, State},
    spec::{After, CONTAINER, FATAL, Rule},
    supervised::Supervised,
    table::Id,
    work::WorkLog,
};

/// A command gives up on peers that have no node after this long.
const PEER_TIMEOUT: Duration = Duration::from_secs(30);

/// What a command without an agent knows.
const ALONE: Assignment =
    Assignment { round: 0, rank: 0, size: 1, slice: 0, slices: 1, rank_in_slice: 0, leader: None };

#[derive(Default)]
pub struct Kubelets {
    /// By pod.
    pub processes: BTreeMap<Id, Process>,
    /// By JobSet: whether all its commands run, or some run without a peer, and since when.
    commands: BTreeMap<Id, (Commands, Time)>,
    /// Commands never give up on a peer.
    pub waits_for_peers: bool,
    /// By JobSet: when all its commands first ran at once.
    pub first_whole: BTreeMap<Id, Time>,
    /// Those of the supervised commands that start outside a storm.
    pub habits: Habits,
    pub work: WorkLog,
    pub faults: Faults,
    /// The Job and the index of each supervised command that has done its work.
    pub finished: BTreeSet<(Id, u32)>,
    pub mistake: Option<Mistake>,
    last_nonce: Nonce,
}

pub struct Process {
    pub nonce: Nonce,
    pub state: State,
    pub supervised: Option<Supervised>,
    /// Its kubelet has sent SIGTERM, and sends SIGKILL at this time.
    kill_at: Option<Time>,
    running_since: Time,
}

#[derive(Clone, Copy, PartialEq)]
enum Commands {
    AllRun,
    PeerHasNoNode,
}

impl Kubelets {
    pub fn step(&mut self, cluster: &mut Cluster) {
        Vec::from_iter(self.processes.keys().copied())
            .into_iter()
            .for_each(|pod| self.run_supervisor(cluster, pod));
        for id in cluster.pods.ids() {
            let node = cluster.pod_origins[id].node;
            let machine = node.map(|node| &cluster.machines[node]);
            if machine.is_some_and(|it| !it.is_dead && !it.is_kubelet_stopped) && cluster.dice.happens() {
                self.sync_pod(cluster, id);
            }
        }
        for (pod, kill_at) in Vec::from_iter(self.processes.iter().map(|(&pod, it)| (pod, it.kill_at))) {
            // A container outlasts a pod that is deleted by force, if its kubelet had begun to stop it.
            let is_gone = cluster.pods.get(pod).is_none() && kill_at.is_none_or(|due| due <= cluster.now);
            let machine = &cluster.machines[cluster.pod_origins[pod].node.unwrap()];
            if (is_gone && !machine.is_kubelet_stopped) || machine.is_dead {
                self.processes.remove(&pod);
                self.work.forget_success(pod);
            }
        }
        for jobset in cluster.jobsets.ids() {
            if cluster.jobsets[jobset].ending().is_none() {
                self.run_commands(cluster, jobset);
            }
        }
    }

    /// The pods of the JobSet whose commands run, with what they were told.
    pub fn running<'a>(
        &'a self,
        cluster: &'a Cluster,
        jobset: Id,
    ) -> impl Iterator<Item = (Id, &'a Assignment)> {
        let own = self.processes.iter().filter(move |&(&pod, _)| {
            cluster.pod_origins[pod].of.jobset == jobset
                && cluster.pods.get(pod).is_some_and(|pod| !pod.is_over())
        });
        own.filter_map(
            |(&pod, process)| {
                if let State::Running(told) = &process.state { Some((pod, told)) } else { None }
            },
        )
    }

    pub fn crash(&mut self, cluster: &mut Cluster, id: Id) {
        self.end_container(cluster, id, 1);
    }

    pub(super) fn end_container(&mut self, cluster: &mut Cluster, id: Id, exit_code: i32) {
        if self.processes.remove(&id).is_none() {
            return;
        }
        let (origin, finished_at) = (cluster.pod_origins[id], Some(to_api(cluster.now)));
        let (spec, pod) = (&cluster.specs[origin.of.jobset], cluster.pods.get(id));
        let is_deleted = pod.is_none_or(|pod| pod.metadata.deletion_timestamp.is_some());
        let is_counted = pod.is_some_and(|pod| controller_uid(&pod.metadata).is_some())
            && cluster.jobs.get(origin.job).is_some();
        let restarts = spec.restarts_containers && !is_deleted;
        let fails_job = spec.is_fragile || (spec.has_exit_rules && exit_code == i32::from(FATAL));
        if exit_code == 0 && is_counted && (!is_deleted || spec.replaces_only_ended_pods()) {
            cluster.completed.insert((origin.job, origin.index));
        } else {
            self.work.forget_success(id);
        }
        if exit_code != 0 && !is_deleted {
            self.work.note_failure(origin.of.jobset);
        }
        if exit_code != 0 && is_counted && fails_job {
            self.work.count("fatal");
            cluster.jobs.update(origin.job, |job| job.status.conditions.push(condition("FailureTarget")));
        }
        if cluster.pods.get(id).is_none() {
            return;
        }
        cluster.pods.update(id, |pod| {
            let (status, terminated) = (
                &mut pod.status.container_statuses[0],
                Terminated { exit_code, finished_at, ..Terminated::default() },
            );
            (status.started, status.state) =
                (None, ContainerState { terminated: Some(terminated), ..ContainerState::default() });
            pod.status.phase = match exit_code {
                0 => "Succeeded",
                _ if restarts => "Running",
                _ => "Failed",
            }
            .into();
        });
    }

    /// Sends SIGTERM once, and SIGKILL at the deadline.
    fn stop_container(&mut self, cluster: &mut Cluster, id: Id, deadline: Time) {
        let kill_at = &mut self.processes.get_mut(&id).unwrap().kill_at;
        if kill_at.replace(deadline).is_none() {
            self.signal(cluster, id, StopSignal::Terminate);
        } else if deadline <= cluster.now {
            self.end_container(cluster, id, 137);
        }
    }

    fn sync_pod(&mut self, cluster: &mut Cluster, id: Id) {
        let (pod, now) = (&cluster.pods[id], cluster.now);
        let status = pod.status.container_statuses.first();
        let deleted = pod.metadata.deletion_timestamp.as_ref().map(from_api);
        let is_faulty = cluster.machines[cluster.pod_origins[id].node.unwrap()].is_faulty;
        let is_supervised = cluster.specs[cluster.pod_origins[id].of.jobset].is_supervised();
        match self.processes.get(&id).map(|process| &process.state) {
            Some(_) if is_supervised && let Some(end) = deleted => self.stop_container(cluster, id, end),
            _ if !is_supervised && deleted.is_some_and(|end| now < end) => {}
            _ if pod.is_over() => cluster.pods.remove(id),
            // The startup probe passes once the command runs.
            Some(State::Running(_)) if status.unwrap().started != Some(true) => {
                self.processes.get_mut(&id).unwrap().running_since = now;
                cluster.pods.update(id, |pod| pod.status.container_statuses[0].started = Some(true));
            }
            Some(State::Running(_))
                if is_faulty
                    && !is_supervised
                    && now.since(self.processes[&id].running_since) >= FAULT_AFTER =>
            {
                self.crash(cluster, id)
            }
            Some(_) => {}
            None if cluster.part(cluster.pod_origins[id].of).rule == Some(Rule::BadImage) => {
                let waiting = Some(Waiting { reason: "ErrImagePull".into(), message: "not found".into() });
                let state = ContainerState { waiting, ..ContainerState::default() };
                let failed = ContainerStatus { name: CONTAINER.into(), state, ..ContainerStatus::default() };
                if status.is_none() {
                    cluster.pods.update(id, |pod| pod.status.container_statuses = vec![failed]);
                }
            }
            None if !pod.spec.init_containers.is_empty() && pod.preflight().is_none() => {
                let message = if is_faulty {
                    format!("{PREFLIGHT_FAILED}it exited with code 1\nXid 79")
                } else {
                    String::new()
                };
                let state = ContainerState {
                    terminated: Some(Terminated { message, ..Terminated::default() }),
                    ..ContainerState::default()
                };
                let status =
                    ContainerStatus { name: PREFLIGHT_CONTAINER.into(), state, ..ContainerStatus::default() };
                cluster.pods.update(id, |pod| pod.status.init_container_statuses = vec![status]);
            }
            None if cluster.pod_origins[id].of.is_spare() => {
                if pod.status.phase != "Running" {
                    cluster.pods.update(id, |pod| pod.status.phase = "Running".into());
                }
            }
            None => {
                let running = Some(Running { started_at: Some(to_api(now)) });
                let status = ContainerStatus {
                    name: CONTAINER.into(),
                    started: Some(false),
                    restart_count: status.map_or(0, |status| status.restart_count + 1),
                    state: ContainerState { running, ..ContainerState::default() },
                    last_state: status.map(|status| status.state.clone()).unwrap_or_default(),
                };
                cluster.pods.update(id, |pod| {
                    (pod.status.phase, pod.status.container_statuses) = ("Running".into(), vec![status]);
                    pod.status.pod_ip = format!("10.0.{}.{}", id / 256 % 256, id % 256);
                });
                self.last_nonce += 1;
                let state = match cluster.specs[cluster.pod_origins[id].of.jobset].is_labelled {
                    true => State::Connecting(now),
                    false => State::Running(ALONE),
                };
                // A supervisor counts its nonces on from the first.
                let nonce = if is_supervised { self.last_nonce << 32 } else { self.last_nonce };
                let supervised = is_supervised.then(|| Supervised::new(cluster, id, nonce));
                self.processes
                    .insert(id, Process { nonce, state, supervised, kill_at: None, running_since: now });
            }
        }
    }

    fn run_commands(&mut self, cluster: &mut Cluster, jobset: Id) {
        let spec = &cluster.specs[jobset];
        let (attempt, last) = (cluster.jobsets[jobset].status.restarts, spec.parts.len() - 1);
        let jobs = cluster.jobs.ids().into_iter().filter(|&job| {
            (cluster.job_origins[job].jobset, cluster.job_origins[job].attempt) == (jobset, attempt)
                && !cluster.job_origins[job].is_spare()
        });
        let jobs: Vec<_> = jobs.collect();
        let complete = jobs
            .iter()
            .filter(|&&job| cluster.job_origins[job].part == 0 && cluster.jobs[job].has_succeeded())
            .count();
        // Supervised commands end one by one, and their Jobs count them.
        if spec.is_supervised() && complete == spec.parts[0].slices as usize {
            self.work.check_completion(cluster, jobset, &self.finished);
            return cluster
                .jobsets
                .update(jobset, |jobset| jobset.status.conditions.push(condition("Completed")));
        }
        let (stage, runs_for) = match spec.parts[last].after {
            Some(After::Complete(_)) if jobs.iter().any(|&job| cluster.jobs[job].has_succeeded()) => {
                (last..last + 1, spec.runs_for)
            }
            Some(After::Complete(seconds)) => (0..last, seconds),
            Some(After::Ready) | None => (0..last + 1, spec.runs_for),
        };
        let seats: u32 = stage.clone().map(|part| spec.seats(part)).sum();
        let running = self.running(cluster, jobset).map(|(pod, _)| pod);
        let running: Vec<_> = running.filter(|&pod| cluster.pod_origins[pod].of.attempt == attempt).collect();
        let bound = || cluster.live_pods(jobset).filter(|(.., origin)| origin.node.is_some()).count();
        let state = match running.len() {
            count if count == seats as usize => Commands::AllRun,
            1.. if bound() < seats as usize => Commands::PeerHasNoNode,
            _ => {
                self.commands.remove(&jobset);
                return;
            }
        };
        let (before, since) = self.commands.entry(jobset).or_insert((state, cluster.now));
        if std::mem::replace(before, state) != state {
            *since = cluster.now;
        }
        if state == Commands::AllRun && stage.contains(&last) {
            self.first_whole.entry(jobset).or_insert(cluster.now);
        }
        match (state, cluster.now.since(*since)) {
            (Commands::AllRun, _) if spec.is_supervised() => {}
            (Commands::AllRun, time) if time.as_secs() >= runs_for && !stage.contains(&last) => {
                running
                    .into_iter()
                    .for_each(|pod| cluster.pods.update(pod, |pod| pod.status.phase = "Succeeded".into()));
                for job in jobs {
                    cluster.jobs.update(job, |job| job.status.conditions.push(condition("Complete")));
                }
            }
            (Commands::AllRun, time) if time.as_secs() >= runs_for => {
                cluster
                    .jobsets
                    .update(jobset, |jobset| jobset.status.conditions.push(condition("Completed")));
            }
            (Commands::PeerHasNoNode, time) if time >= PEER_TIMEOUT && !self.waits_for_peers => {
                running.into_iter().for_each(|pod| self.crash(cluster, pod));
            }
            _ => {}
        }
    }
}

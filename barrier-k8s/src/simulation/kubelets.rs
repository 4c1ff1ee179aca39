//! Runs each bound pod's one container: first the agent, and after its release the command.

use std::{collections::BTreeMap, time::Duration};

use barrier_core::{Time, gang::Assignment, pod_files::PREFLIGHT_FAILED};

use super::{
    cluster::Cluster,
    controllers::condition,
    spec::{After, CONTAINER},
    supervisors::Supervisor,
    table::Id,
};
use crate::api::{
    names::PREFLIGHT_CONTAINER,
    pod::{ContainerState, ContainerStatus, Running, Terminated},
    time::{from_api, to_api},
};

/// A command gives up on peers that have no node after this long.
const PEER_TIMEOUT: Duration = Duration::from_secs(30);

/// A command crashes on a faulty node after this long.
const FAULT_AFTER: Duration = Duration::from_secs(2);

/// What a command without an agent knows.
const ALONE: Assignment =
    Assignment { round: 0, rank: 0, size: 1, slice: 0, slices: 1, rank_in_slice: 0, leader: None };

/// One life of one container.
pub type Nonce = u64;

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
    pub(super) last_nonce: Nonce,
}

pub struct Process {
    pub nonce: Nonce,
    pub state: State,
    pub supervisor: Option<Supervisor>,
    running_since: Time,
}

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    /// The agent tries to join, from this time on.
    Connecting(Time),
    /// On the stream of this number.
    Waiting(u64),
    Running(Assignment),
}

#[derive(Clone, Copy, PartialEq)]
enum Commands {
    AllRun,
    PeerHasNoNode,
}

impl Kubelets {
    pub fn step(&mut self, cluster: &mut Cluster) {
        self.stop_commands(cluster.now);
        for id in cluster.pods.ids() {
            let node = cluster.pod_origins[id].node;
            if node.is_some_and(|node| !cluster.machines[node].is_dead) && cluster.dice.happens() {
                self.sync_pod(cluster, id);
            }
        }
        let is_alive = |pod: &Id| {
            cluster.pods.get(*pod).is_some()
                && !cluster.machines[cluster.pod_origins[*pod].node.unwrap()].is_dead
        };
        self.processes.retain(|pod, _| is_alive(pod));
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
        if self.processes.remove(&id).is_none() || cluster.pods.get(id).is_none() {
            return;
        }
        let (origin, finished_at) = (cluster.pod_origins[id], Some(to_api(cluster.now)));
        let restarts = cluster.specs[origin.of.jobset].restarts_containers;
        if cluster.specs[origin.of.jobset].is_fragile && cluster.jobs.get(origin.job).is_some() {
            cluster.jobs.update(origin.job, |job| job.status.conditions.push(condition("FailureTarget")));
        }
        cluster.pods.update(id, |pod| {
            let (status, terminated) = (
                &mut pod.status.container_statuses[0],
                Terminated { exit_code: 1, finished_at, ..Terminated::default() },
            );
            (status.started, status.state) =
                (None, ContainerState { terminated: Some(terminated), ..ContainerState::default() });
            pod.status.phase = if restarts { "Running" } else { "Failed" }.into();
        });
    }

    fn sync_pod(&mut self, cluster: &mut Cluster, id: Id) {
        let (pod, now) = (&cluster.pods[id], cluster.now);
        let status = pod.status.container_statuses.first();
        let deleted = pod.metadata.deletion_timestamp.as_ref().map(from_api);
        let is_faulty = cluster.machines[cluster.pod_origins[id].node.unwrap()].is_faulty;
        match self.processes.get(&id).map(|process| &process.state) {
            _ if deleted.is_some_and(|end| now < end) => {}
            _ if pod.is_over() => cluster.pods.remove(id),
            // The startup probe passes once the command runs.
            Some(State::Running(_)) if status.unwrap().started != Some(true) => {
                self.processes.get_mut(&id).unwrap().running_since = now;
                cluster.pods.update(id, |pod| pod.status.container_statuses[0].started = Some(true));
            }
            Some(State::Running(_))
                if is_faulty && now.since(self.processes[&id].running_since) >= FAULT_AFTER =>
            {
                self.crash(cluster, id)
            }
            Some(_) => {}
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
                let spec = &cluster.specs[cluster.pod_origins[id].of.jobset];
                let supervisor = spec.is_supervised().then(Supervisor::default);
                self.processes
                    .insert(id, Process { nonce: self.last_nonce, state, supervisor, running_since: now });
            }
        }
    }

    fn run_commands(&mut self, cluster: &mut Cluster, jobset: Id) {
        let spec = &cluster.specs[jobset];
        let (attempt, last) = (cluster.jobsets[jobset].status.restarts, spec.parts.len() - 1);
        let jobs = cluster.jobs.ids().into_iter().filter(|&job| {
            (cluster.job_origins[job].jobset, cluster.job_origins[job].attempt) == (jobset, attempt)
        });
        let jobs: Vec<_> = jobs.collect();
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
        let are_finished = running
            .iter()
            .all(|pod| self.processes[pod].supervisor.as_ref().is_some_and(|it| it.is_finished));
        match (state, cluster.now.since(*since)) {
            (Commands::AllRun, time) if time.as_secs() >= runs_for && !stage.contains(&last) => {
                running
                    .into_iter()
                    .for_each(|pod| cluster.pods.update(pod, |pod| pod.status.phase = "Succeeded".into()));
                for job in jobs {
                    cluster.jobs.update(job, |job| job.status.conditions.push(condition("Complete")));
                }
            }
            (Commands::AllRun, time)
                if time.as_secs() >= runs_for && spec.restart_limit.is_some() && !are_finished =>
            {
                running.into_iter().for_each(|pod| self.end_command(pod, 0, cluster.now));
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

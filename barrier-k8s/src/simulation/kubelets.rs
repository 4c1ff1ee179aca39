//! Runs each bound pod's one container: first the agent, and after its release the command.

use std::{collections::BTreeMap, time::Duration};

use barrier_core::{Time, gang::Assignment};

use super::{cluster::Cluster, controllers::condition, spec::CONTAINER, table::Id};
use crate::api::{
    pod::{ContainerState, ContainerStatus, Running, Terminated},
    time::to_api,
};

/// A command gives up on peers that have no node after this long.
const PEER_TIMEOUT: Duration = Duration::from_secs(30);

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
    last_nonce: Nonce,
}

pub struct Process {
    pub nonce: Nonce,
    pub state: State,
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
        let restarts = cluster.specs[cluster.pod_origins[id].of.jobset].restarts_containers;
        cluster.pods.update(id, |pod| {
            let (status, terminated) =
                (&mut pod.status.container_statuses[0], Terminated { exit_code: 1, ..Terminated::default() });
            (status.started, status.state) =
                (None, ContainerState { terminated: Some(terminated), ..ContainerState::default() });
            pod.status.phase = if restarts { "Running" } else { "Failed" }.into();
        });
    }

    fn sync_pod(&mut self, cluster: &mut Cluster, id: Id) {
        let (pod, now) = (&cluster.pods[id], cluster.now);
        let status = pod.status.container_statuses.first();
        match self.processes.get(&id).map(|process| &process.state) {
            _ if pod.is_over() => cluster.pods.remove(id),
            // The startup probe passes once the command runs.
            Some(State::Running(_)) if status.unwrap().started != Some(true) => {
                cluster.pods.update(id, |pod| pod.status.container_statuses[0].started = Some(true));
            }
            Some(_) => {}
            None => {
                let running = Some(Running { started_at: Some(to_api(now)) });
                let status = ContainerStatus {
                    name: CONTAINER.into(),
                    started: Some(false),
                    restart_count: status.map_or(0, |status| status.restart_count + 1),
                    state: ContainerState { running, ..ContainerState::default() },
                    ..ContainerStatus::default()
                };
                cluster.pods.update(id, |pod| {
                    (pod.status.phase, pod.status.container_statuses) = ("Running".into(), vec![status]);
                    pod.status.pod_ip = format!("10.0.{}.{}", id / 256 % 256, id % 256);
                });
                self.last_nonce += 1;
                self.processes.insert(id, Process { nonce: self.last_nonce, state: State::Connecting(now) });
            }
        }
    }

    fn run_commands(&mut self, cluster: &mut Cluster, jobset: Id) {
        let spec = &cluster.specs[jobset];
        let seats: u32 = (0..spec.parts.len()).map(|part| spec.seats(part)).sum();
        let attempt = cluster.jobsets[jobset].status.restarts;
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
        match (state, cluster.now.since(*since)) {
            (Commands::AllRun, time) if time.as_secs() >= spec.runs_for => {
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

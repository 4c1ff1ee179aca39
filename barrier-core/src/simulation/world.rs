//! Kubernetes, the agents, the faults, and the promises.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fastrand::Rng;

use super::{
    Broken, Mistake,
    coordinator::Record,
    leader::Leader,
    store::{Fate, Stored},
};
use crate::{
    Time,
    admission::{Entry, Policy},
    gang::Rejoin,
};

pub const POOLS: usize = 3;
/// Each has room for one pod.
pub const NODES_A_POOL: usize = 2;

#[derive(Clone, Debug)]
pub struct JobSet {
    pub slices: usize,
    pub width: u32,
    pub is_placed: bool,
    pub policy: Policy,
    pub rejoin: Rejoin,
    pub timeout: Option<Duration>,
    /// Of its Jobs. A restart or a yield replaces them.
    pub generation: u32,
    pub is_finished: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Pod {
    pub jobset: usize,
    pub generation: u32,
    pub slice: usize,
    pub index: u32,
    pub is_through: bool,
    pub pool: Option<usize>,
    pub node: Option<usize>,
    pub is_terminating: bool,
    pub runs: bool,
}

/// What the API server holds, or what a watch last showed of it.
#[derive(Clone, Debug)]
pub struct Objects {
    pub jobsets: Vec<JobSet>,
    pub pods: BTreeMap<u32, Pod>,
    /// The JobSet and the slice that each pool's nodes are marked for.
    pub marks: [Option<(usize, usize)>; POOLS],
}

/// A pod, and one life of its agent.
pub type Process = (u32, u32);

/// All but the leaders.
pub struct Cluster {
    pub objects: Objects,
    pub ledger: Stored<Vec<Entry>>,
    pub records: Vec<Stored<Record>>,
    /// By pod: the living process, and the epoch of the leader that it has a stream to.
    pub agents: BTreeMap<u32, (u32, Option<u32>)>,
    /// Releases on their way, with the number of the decision.
    pub in_flight: Vec<(Process, u32, usize)>,
    pub now: Time,
    pub mistake: Option<Mistake>,
    pub rng: Rng,
    /// Writes to pods and nodes have no epoch. Only the Lease keeps a deposed leader from making them.
    pub has_had_a_stale_write: bool,
    /// Who each decision released.
    decisions: Vec<Vec<Process>>,
    /// The decision that binds a process, as one of its members has started.
    bound_by: BTreeMap<Process, usize>,
    /// Their links died in silence, so a leader cannot know at once what became of them.
    cut_off: BTreeSet<Process>,
    serial: u32,
    is_stormy: bool,
}

pub struct World {
    pub cluster: Cluster,
    /// The last is the one that holds the Lease. One before it has not noticed yet.
    leaders: Vec<Leader>,
}

impl World {
    pub fn new(seed: u64, mistake: Option<Mistake>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let jobset = |_| JobSet {
            slices: rng.usize(1..=2),
            width: rng.u32(1..=2),
            is_placed: rng.u8(..3) == 0,
            policy: if rng.u8(..3) == 0 { Policy::Strict } else { Policy::Ordered },
            rejoin: if rng.bool() { Rejoin::Gang } else { Rejoin::Alone },
            timeout: (rng.u8(..4) == 0).then(|| Duration::from_secs(rng.u64(10..60))),
            generation: 0,
            is_finished: false,
        };
        let jobsets: Vec<_> = (0..1 + seed % 3).map(jobset).collect();
        let mut ledger = Stored::default();
        ledger.value = vec![Entry::default(); jobsets.len()];
        let cluster = Cluster {
            records: vec![Stored::default(); jobsets.len()],
            objects: Objects { jobsets, pods: BTreeMap::new(), marks: Default::default() },
            ledger,
            agents: BTreeMap::new(),
            in_flight: Vec::new(),
            now: Time::from_secs(1000),
            mistake,
            rng,
            has_had_a_stale_write: false,
            decisions: Vec::new(),
            bound_by: BTreeMap::new(),
            cut_off: BTreeSet::new(),
            serial: 0,
            is_stormy: true,
        };
        let mut world = Self { cluster, leaders: Vec::new() };
        world.elect();
        world
    }

    /// Perhaps one fault.
    pub fn strike(&mut self) {
        let cluster = &mut self.cluster;
        let pod = cluster.rng.choice(cluster.agents.keys().copied().collect::<Vec<_>>());
        let jobset = cluster.rng.usize(..cluster.records.len());
        match (cluster.rng.u8(..32), pod) {
            (0, _) => drop(self.leaders.pop()),
            (1 | 2, _) => self.elect(),
            (3, _) => self.leaders.iter_mut().for_each(|leader| leader.is_partitioned = cluster.rng.bool()),
            (4, _) => cluster.ledger.touch(),
            (5, _) => cluster.records[jobset].touch(),
            (6, _) => cluster.restart(jobset, cluster.objects.jobsets[jobset].generation),
            (7, Some(pod)) => self.kill(pod),
            (8, Some(pod)) => cluster.objects.pods.entry(pod).or_default().is_terminating = true,
            (9, Some(pod)) => self.disconnect(pod),
            (10, Some(pod)) => {
                let agent = cluster.agents.entry(pod).or_default();
                cluster.cut_off.extend(agent.1.take().map(|_| (pod, agent.0)));
            }
            _ => {}
        }
    }

    pub fn heal(&mut self) {
        self.cluster.is_stormy = false;
        if self.leaders.last().is_none_or(|leader| !leader.is_latest) {
            self.elect();
        }
        self.leaders.drain(..self.leaders.len() - 1);
        self.leaders[0].is_partitioned = false;
    }

    pub fn tick(&mut self) -> Result<(), Broken> {
        self.cluster.now = self.cluster.now + Duration::from_secs(1);
        self.cluster.run_controllers();
        let pods = &self.cluster.objects.pods;
        let ended: Vec<_> =
            self.cluster.agents.keys().copied().filter(|pod| !pods.contains_key(pod)).collect();
        ended.into_iter().for_each(|pod| self.kill(pod));
        // Sooner or later a command gives up on a peer that has no node.
        let pods = &self.cluster.objects.pods;
        let lacks_a_peer =
            |pod: &Pod| pods.values().any(|peer| peer.jobset == pod.jobset && peer.node.is_none());
        let lonely = pods.iter().find(|(_, pod)| pod.runs && lacks_a_peer(pod)).map(|(id, _)| *id);
        if let Some(pod) = lonely.filter(|_| self.cluster.rng.u8(..20) == 0) {
            self.kill(pod);
        }
        self.run_agents()?;
        for leader in &mut self.leaders {
            leader.work(&mut self.cluster)?;
        }
        self.cluster.check_owners()
    }

    pub fn is_done(&self) -> bool {
        let Objects { jobsets, marks, .. } = &self.cluster.objects;
        jobsets.iter().all(|jobset| jobset.is_finished) && marks.iter().all(Option::is_none)
    }

    pub fn releases(&self) -> usize {
        self.cluster.decisions.len()
    }

    fn elect(&mut self) {
        self.leaders.drain(..self.leaders.len().saturating_sub(1));
        self.leaders.iter_mut().for_each(|leader| leader.is_latest = false);
        self.leaders.push(Leader::new(self.cluster.next_serial(), &self.cluster.objects));
    }

    fn kill(&mut self, pod: u32) {
        self.disconnect(pod);
        self.cluster.agents.remove(&pod);
        self.cluster.objects.pods.entry(pod).and_modify(|pod| pod.runs = false);
    }

    fn disconnect(&mut self, pod: u32) {
        let epoch = self.cluster.agents.get_mut(&pod).and_then(|agent| agent.1.take());
        if let Some(leader) = self.leaders.iter_mut().find(|leader| Some(leader.epoch) == epoch) {
            leader
                .coordinators
                .iter_mut()
                .flatten()
                .for_each(|coordinator| coordinator.close(pod, self.cluster.mistake));
        }
    }

    fn run_agents(&mut self) -> Result<(), Broken> {
        let cluster = &mut self.cluster;
        for release in std::mem::take(&mut cluster.in_flight) {
            let ((pod, life), epoch, decision) = release;
            if !cluster.happens() {
                cluster.in_flight.push(release);
            } else if cluster.agents.get(&pod) == Some(&(life, Some(epoch))) {
                cluster.start((pod, life), decision)?;
            }
        }
        let held = cluster.objects.pods.iter().filter(|(_, pod)| pod.node.is_some() && !pod.runs);
        for (id, pod) in held.map(|(id, pod)| (*id, *pod)).collect::<Vec<_>>() {
            if !cluster.happens() {
                continue;
            }
            let life = cluster.next_serial();
            let (life, stream) = *cluster.agents.entry(id).or_insert((life, None));
            let is_open = |leader: &Leader| {
                let hears = cluster
                    .in_flight
                    .iter()
                    .any(|release| (release.0, release.1) == ((id, life), leader.epoch));
                let waits = leader.coordinators[pod.jobset]
                    .as_ref()
                    .is_some_and(|coordinator| coordinator.has_stream(id));
                Some(leader.epoch) == stream && (hears || waits)
            };
            if !self.leaders.iter().any(is_open) {
                let leader = cluster.rng.choice(&mut self.leaders);
                let seated = leader
                    .and_then(|leader| leader.coordinators[pod.jobset].as_mut()?.join((id, life), cluster));
                cluster.agents.insert(id, (life, seated));
            }
        }
        Ok(())
    }
}

impl Cluster {
    /// In a storm, all things take their time.
    pub fn happens(&mut self) -> bool {
        !self.is_stormy || self.rng.u8(..3) > 0
    }

    pub fn fate(&mut self) -> Fate {
        match self.rng.u8(..8) {
            0 if self.is_stormy => Fate::Dropped,
            1 if self.is_stormy => Fate::ReplyLost,
            _ => Fate::Answered,
        }
    }

    pub fn is_fenced(&self) -> bool {
        self.mistake != Some(Mistake::WriteWithoutFencing)
    }

    /// Replaces a JobSet's Jobs, unless that has happened.
    pub fn restart(&mut self, jobset: usize, generation: u32) {
        let current = &mut self.objects.jobsets[jobset].generation;
        *current += u32::from(*current == generation);
    }

    /// Checks promise 1 as a round is decided, and numbers the decision.
    pub fn decided(
        &mut self,
        jobset: usize,
        members: Vec<(Process, Pod)>,
        running: &[Pod],
    ) -> Result<usize, Broken> {
        let is_there = |&(pod, life): &Process| {
            self.agents.get(&pod).is_some_and(|agent| agent.0 == life) || self.cut_off.contains(&(pod, life))
        };
        let waiting = members.iter().filter(|(process, _)| is_there(process)).map(|(_, pod)| pod);
        let holders = waiting.chain(running);
        let seats: BTreeSet<_> = holders.map(|pod| (pod.slice, pod.index)).collect();
        let spec = &self.objects.jobsets[jobset];
        if seats.len() < spec.slices * spec.width as usize {
            return Err(format!("promise 1: released with only the seats {seats:?} of {spec:?}"));
        }
        self.decisions.push(members.into_iter().map(|(process, _)| process).collect());
        Ok(self.decisions.len() - 1)
    }

    fn start(&mut self, process: Process, decision: usize) -> Result<(), Broken> {
        for member in &self.decisions[decision] {
            if *self.bound_by.entry(*member).or_insert(decision) != decision {
                return Err(format!(
                    "promise 2: {member:?} belongs to two releases that both started somebody"
                ));
            }
        }
        self.objects.pods.entry(process.0).and_modify(|pod| pod.runs = true);
        self.agents.insert(process.0, (process.1, None));
        Ok(())
    }

    fn check_owners(&self) -> Result<(), Broken> {
        let claims = self.ledger.value.iter().flat_map(|entry| &entry.claims);
        if claims.clone().map(|claim| &claim.value).collect::<BTreeSet<_>>().len() < claims.count() {
            return Err(format!("promise 5: a pool has two owners: {:?}", self.ledger.value));
        }
        if self.has_had_a_stale_write {
            return Ok(());
        }
        let mut users = [None; POOLS];
        for pod in self.objects.pods.values().filter(|pod| pod.node.is_some() && !pod.is_terminating) {
            if pod.pool.is_some_and(|pool| {
                users[pool]
                    .replace((pod.jobset, pod.slice))
                    .is_some_and(|other| other != (pod.jobset, pod.slice))
            }) {
                return Err(format!("promise 5: two slices were placed in one pool: {self:?}"));
            }
        }
        Ok(())
    }

    /// JobSet's and the Job controller, the scheduler and the kubelets. None needs a coordinator.
    fn run_controllers(&mut self) {
        for (number, jobset) in self.objects.jobsets.clone().into_iter().enumerate() {
            let own = self.objects.pods.values_mut().filter(|pod| pod.jobset == number);
            let mut live = BTreeMap::new();
            for pod in own {
                pod.is_terminating |= jobset.is_finished || pod.generation < jobset.generation;
                live.extend((!pod.is_terminating).then_some(((pod.slice, pod.index), pod.runs)));
            }
            let seats =
                (0..jobset.slices).flat_map(|slice| (0..jobset.width).map(move |index| (slice, index)));
            let all_run = seats.clone().all(|seat| live.get(&seat) == Some(&true));
            self.objects.jobsets[number].is_finished |=
                all_run && self.rng.u8(..if self.is_stormy { 24 } else { 3 }) == 0;
            for (slice, index) in seats.filter(|seat| !jobset.is_finished && !live.contains_key(seat)) {
                if self.happens() {
                    let pod =
                        Pod { jobset: number, generation: jobset.generation, slice, index, ..Pod::default() };
                    let id = self.next_serial();
                    self.objects.pods.insert(id, pod);
                }
            }
        }
        let mut pods = Vec::from_iter(self.objects.pods.clone());
        self.rng.shuffle(&mut pods);
        for (id, pod) in pods {
            if pod.is_terminating && self.rng.bool() {
                self.objects.pods.remove(&id);
            } else if pod.is_through && pod.node.is_none() && !pod.is_terminating && self.happens() {
                let Objects { pods, marks, .. } = &mut self.objects;
                let suits = |&node: &usize| {
                    let pool = node / NODES_A_POOL;
                    let tolerates = marks[pool]
                        .is_none_or(|owner| pod.pool.is_some() && owner == (pod.jobset, pod.slice));
                    tolerates
                        && pod.pool.is_none_or(|wanted| wanted == pool)
                        && pods.values().all(|other| other.node != Some(node))
                };
                let node = self.rng.choice((0..POOLS * NODES_A_POOL).filter(suits).collect::<Vec<_>>());
                pods.insert(id, Pod { node, ..pod });
            }
        }
    }

    fn next_serial(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }
}

impl std::fmt::Debug for Cluster {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Objects { jobsets, pods, marks } = &self.objects;
        jobsets.iter().zip(&self.ledger.value).try_for_each(|jobset| write!(out, "\n{jobset:?}"))?;
        pods.iter().try_for_each(|pod| write!(out, "\n{pod:?}"))?;
        write!(out, "\n{marks:?}")
    }
}

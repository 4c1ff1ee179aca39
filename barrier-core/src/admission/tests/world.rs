use std::{sync::Arc, time::Duration};

use fastrand::Rng;

use crate::{
    Time,
    admission::{Cluster, Entry, Part, Policy, Request, Verdict, decide},
    capacity::{Capacity, Node, Nodes, Pods, Usage},
    placement::{Need, Owner},
};

pub const YIELD_AFTER: u64 = 20;

/// A JobSet. Its parts start together, except that the last may be a launcher.
#[derive(Clone, Debug, Default)]
pub struct Job {
    pub parts: Vec<Pods>,
    /// The last part is created once the others run.
    pub has_launcher: bool,
    /// The first part wants a pool of its own.
    pub placed: bool,
    pub policy: Policy,
    pub priority: i32,
    pub arrives: u64,
    pub runs_for: u64,
    /// The scheduler never binds its last pod, for a reason that the queue cannot see.
    pub cursed: bool,
}

#[derive(Clone, Debug, Default)]
pub struct State {
    pub verdict: Verdict,
    /// For each part, each pod that exists, and its node.
    pub pods: Vec<Vec<Option<usize>>>,
    pub started: Option<u64>,
    pub finished: Option<u64>,
    ends: Option<u64>,
    progressed: u64,
}

pub struct World {
    pub nodes: Nodes,
    pub jobs: Vec<Job>,
    pub states: Vec<State>,
    /// How many pods may exist.
    pub quota: usize,
    pub now: u64,
    rng: Rng,
}

impl World {
    pub fn new(nodes: Vec<Arc<Node>>, jobs: Vec<Job>, seed: u64) -> Self {
        let states = jobs
            .iter()
            .map(|job| State {
                pods: vec![Vec::new(); job.parts.len()],
                progressed: job.arrives,
                ..State::default()
            })
            .collect();
        Self { nodes: Nodes::new(nodes), jobs, states, quota: usize::MAX, now: 0, rng: Rng::with_seed(seed) }
    }

    pub fn run(&mut self, ticks: u64) {
        (0..ticks).for_each(|_| self.tick());
    }

    pub fn tick(&mut self) {
        self.now += 1;
        self.create_pods();
        self.dispatch();
        self.schedule();
        for index in self.live() {
            let (job, state) = (&self.jobs[index], &mut self.states[index]);
            let is_bound =
                |part: usize| state.pods[part].iter().flatten().count() == job.parts[part].count as usize;
            if (0..job.parts.len() - usize::from(job.has_launcher)).all(is_bound) {
                state.started.get_or_insert(self.now);
            }
            if (0..job.parts.len()).all(is_bound)
                && *state.ends.get_or_insert(self.now + job.runs_for) <= self.now
            {
                state.finished = Some(self.now);
                state.pods.iter_mut().for_each(Vec::clear);
                state.verdict.entry.claims.clear();
            }
        }
    }

    pub fn partly_scheduled(&self) -> usize {
        self.states
            .iter()
            .filter(|state| state.started.is_none() && state.pods.iter().flatten().any(Option::is_some))
            .count()
    }

    pub fn yields(&self) -> Vec<u32> {
        self.states.iter().map(|state| state.verdict.entry.yields).collect()
    }

    fn live(&self) -> Vec<usize> {
        (0..self.jobs.len())
            .filter(|&index| self.jobs[index].arrives <= self.now && self.states[index].finished.is_none())
            .collect()
    }

    fn pod_count(&self) -> usize {
        self.states.iter().flat_map(|state| &state.pods).map(Vec::len).sum()
    }

    /// A part for each pod that the JobSet wants now and does not have.
    fn uncreated(&self, index: usize) -> Vec<usize> {
        let (job, state) = (&self.jobs[index], &self.states[index]);
        let due = job.parts.len() - usize::from(job.has_launcher && state.started.is_none());
        (0..due)
            .filter(|_| !state.verdict.parked)
            .flat_map(|part| vec![part; job.parts[part].count as usize - state.pods[part].len()])
            .collect()
    }

    fn create_pods(&mut self) {
        let mut wanted: Vec<_> = self
            .live()
            .into_iter()
            .flat_map(|index| self.uncreated(index).into_iter().map(move |part| (index, part)))
            .collect();
        self.rng.shuffle(&mut wanted);
        for (index, part) in wanted.into_iter().take(self.quota - self.pod_count()) {
            self.states[index].pods[part].push(None);
            self.states[index].progressed = self.now;
        }
    }

    fn capacity(&self, live: &[usize]) -> Capacity<'_> {
        let mut capacity = Capacity::new(&self.nodes);
        for (number, &index) in live.iter().enumerate() {
            let tenant = crate::capacity::Tenant { jobset: Some(number), name: index.to_string().into() };
            for (pods, nodes) in self.jobs[index].parts.iter().zip(&self.states[index].pods) {
                nodes
                    .iter()
                    .flatten()
                    .for_each(|&node| capacity.bind(node, &pods.shape.requests, Some(&tenant)));
            }
        }
        capacity
    }

    fn request(&self, index: usize) -> Request {
        let (job, state) = (&self.jobs[index], &self.states[index]);
        let part = |(number, pods): (usize, &Pods)| Part {
            shape: pods.shape.clone(),
            wanted: pods.count,
            bound: state.pods[number].iter().flatten().copied().collect(),
            placed: job.placed && number == 0,
            ungated: false,
        };
        let mut placed_usage = Usage::default();
        state.pods[0]
            .iter()
            .flatten()
            .filter(|_| job.placed)
            .for_each(|&node| placed_usage.add_on(node, &job.parts[0].shape.requests, 1));
        let owners = vec![Owner { name: "w-0".into(), pinned: !state.verdict.entry.claims.is_empty() }];
        Request {
            namespace: "team".into(),
            name: format!("job-{index:03}"),
            priority: job.priority,
            created: Time::from_secs(job.arrives),
            policy: job.policy,
            parts: job.parts.iter().enumerate().map(part).collect(),
            phases: vec![(0..job.parts.len()).collect()],
            needs: Vec::from_iter(job.placed.then(|| Need {
                key: "pool".into(),
                pods: vec![job.parts[0].clone()],
                owners,
                ..Need::default()
            })),
            later_needs: Vec::new(),
            uncoordinated: false,
            suspended: false,
            has_ungated_pods: state.pods.iter().flatten().any(Option::is_some),
            placed_usage,
            pending: state.pods.iter().flatten().filter(|node| node.is_none()).count() as u32,
            uncreated: self.uncreated(index).len() as u32,
            over_quota: !self.uncreated(index).is_empty(),
            started: state.started.is_some(),
            stalled: Duration::from_secs(self.now - state.progressed),
            entry: state.verdict.entry.clone(),
        }
    }

    /// Whether the queue would admit the JobSet to the empty cluster.
    pub fn fits_alone(&self, index: usize) -> bool {
        let request = Request {
            policy: Policy::Strict,
            pending: 1,
            uncreated: 0,
            entry: Entry::default(),
            ..self.request(index)
        };
        decide(&[request], self.cluster(&[]))[0].entry.admitted
    }

    fn cluster(&self, live: &[usize]) -> Cluster<'_> {
        Cluster {
            current: self.capacity(live),
            when_drained: self.capacity(&[]),
            now: Time::from_secs(self.now),
            yield_after: Duration::from_secs(YIELD_AFTER),
        }
    }

    fn dispatch(&mut self) {
        let live = self.live();
        let requests: Vec<_> = live.iter().map(|&index| self.request(index)).collect();
        for (verdict, index) in decide(&requests, self.cluster(&live)).into_iter().zip(live) {
            let state = &mut self.states[index];
            if verdict.entry.admitted != state.verdict.entry.admitted || verdict.yields_now {
                state.progressed = self.now;
            }
            if verdict.yields_now {
                assert_eq!(state.started, None, "a JobSet that runs was made to yield");
                state.pods.iter_mut().for_each(Vec::clear);
            }
            state.verdict = verdict;
        }
        let mut pools: Vec<_> = self
            .states
            .iter()
            .flat_map(|state| &state.verdict.entry.claims)
            .map(|claim| &claim.value)
            .collect();
        pools.sort();
        assert!(pools.windows(2).all(|pair| pair[0] != pair[1]), "a pool has two owners");
    }

    /// Binds some of the pods that have been let through, so that the queue also sees work under way.
    fn schedule(&mut self) {
        let live = self.live();
        let mut pending = Vec::new();
        for &index in live.iter().filter(|&&index| self.states[index].verdict.entry.admitted) {
            for (part, pods) in self.states[index].pods.iter().enumerate() {
                let is_cursed = |pod: usize| self.jobs[index].cursed && part == 0 && pod == 0;
                pending.extend(
                    (0..pods.len())
                        .filter(|&pod| pods[pod].is_none() && !is_cursed(pod))
                        .map(|pod| (index, part, pod)),
                );
            }
        }
        self.rng.shuffle(&mut pending);
        pending.truncate(pending.len().div_ceil(2) + 1);
        for (index, part, pod) in pending {
            let (shape, capacity) = (&self.jobs[index].parts[part].shape, self.capacity(&live));
            let view = capacity.for_jobset(0, Usage::default());
            let owner = |node: &Node| {
                self.states.iter().position(|state| {
                    state.verdict.entry.claims.iter().any(|claim| claim.value == node.labels["pool"])
                })
            };
            let may_enter =
                |node: &Node| owner(node) == (self.jobs[index].placed && part == 0).then_some(index);
            let has_room = |&node: &usize| {
                shape.suits(&self.nodes[node])
                    && may_enter(&self.nodes[node])
                    && shape.copies(|resource| view.room(node, resource)) > 0
            };
            let choices: Vec<_> = (0..self.nodes.len()).filter(has_room).collect();
            if let Some(node) = self.rng.choice(choices) {
                self.states[index].pods[part][pod] = Some(node);
                self.states[index].progressed = self.now;
            }
        }
    }
}

impl std::fmt::Display for World {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let nodes: Vec<_> = self
            .nodes
            .iter()
            .map(|node| (&node.labels["pool"], node.allocatable.get("cpu") / 1000))
            .collect();
        writeln!(out, "quota {}, nodes {nodes:?}", self.quota)?;
        for index in self.live() {
            let (job, State { verdict, pods, .. }) = (&self.jobs[index], &self.states[index]);
            let parts: Vec<_> = job
                .parts
                .iter()
                .map(|pods| {
                    (pods.count, pods.shape.requests.get("cpu") / 1000, pods.shape.selector.get("pool"))
                })
                .collect();
            writeln!(
                out,
                "{index}: {parts:?} {:?} priority {} placed {} cursed {}",
                job.policy, job.priority, job.placed, job.cursed
            )?;
            writeln!(
                out,
                "   {pods:?} admitted {} yields {}: {:?}",
                verdict.entry.admitted, verdict.entry.yields, verdict.reason
            )?;
        }
        Ok(())
    }
}

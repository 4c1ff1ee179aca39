//! A leader's watches and its dispatcher, around the real [`decide`].

use std::{
    collections::{BTreeSet, VecDeque},
    sync::LazyLock,
    time::Duration,
};

use super::{
    Broken,
    coordinator::Coordinator,
    store::{Fate, Stored},
    world::{Cluster, NODES_A_POOL, Objects, POOLS, Pod},
};
use crate::{
    Time,
    admission::{self, Entry, Part, Request, Verdict, decide},
    capacity::{Capacity, Nodes, Pods, Usage, testing},
    placement::{Need, Owner},
};

const YIELD_AFTER: Duration = Duration::from_secs(10);

static ONE_POD: LazyLock<Pods> = LazyLock::new(|| testing::pods(1, 1, &[]));

pub struct Leader {
    pub epoch: u32,
    pub is_latest: bool,
    /// From the API server. Agents still reach it.
    pub is_partitioned: bool,
    pub coordinators: Vec<Option<Coordinator>>,
    nodes: Nodes,
    seen: Objects,
    ledger: Option<Stored<Vec<Entry>>>,
    /// Pods whose gate it has lifted, which the watch may not show yet.
    lifted: BTreeSet<u32>,
    /// What is left of the last plan.
    writes: VecDeque<Write>,
    /// For each JobSet, what last counted as progress, and when.
    progress: Vec<([usize; 4], Time)>,
}

#[derive(Clone, Copy)]
enum Write {
    Ledger,
    Mark { pool: usize, from: Option<(usize, usize)>, to: Option<(usize, usize)> },
    Lift { pod: u32, pool: Option<usize> },
    DeleteJobs { jobset: usize, generation: u32 },
}

impl Leader {
    pub fn new(epoch: u32, objects: &Objects) -> Self {
        let node = |number: usize| {
            testing::node(&number.to_string(), 1, &[("pool", &(number / NODES_A_POOL).to_string())])
        };
        Self {
            nodes: Nodes::new((0..POOLS * NODES_A_POOL).map(node).collect()),
            epoch,
            is_latest: true,
            is_partitioned: false,
            coordinators: objects.jobsets.iter().map(|_| None).collect(),
            seen: objects.clone(),
            ledger: None,
            lifted: BTreeSet::new(),
            writes: VecDeque::new(),
            progress: vec![([usize::MAX; 4], Time::default()); objects.jobsets.len()],
        }
    }

    pub fn work(&mut self, cluster: &mut Cluster) -> Result<(), Broken> {
        if !self.is_partitioned {
            self.watch(cluster);
            self.dispatch(cluster);
        }
        self.coordinators
            .iter_mut()
            .flatten()
            .try_for_each(|coordinator| coordinator.work(cluster, !self.is_partitioned))
    }

    /// Each kind lags by itself, and then skips to the present, as after a relist.
    fn watch(&mut self, cluster: &mut Cluster) {
        let unopened = (0..self.coordinators.len()).find(|&jobset| self.coordinators[jobset].is_none());
        let opened = unopened.and_then(|jobset| {
            let fate = cluster.fate();
            Some((jobset, cluster.records[jobset].claim(self.epoch, fate)?))
        });
        // A record is read against a view that is at least as new.
        let mut is_due = || opened.is_some() || (cluster.happens() && cluster.happens());
        let [jobsets, pods, marks] = [is_due(), is_due(), is_due()];
        if jobsets {
            self.seen.jobsets.clone_from(&cluster.objects.jobsets);
        }
        if pods {
            self.seen.pods.clone_from(&cluster.objects.pods);
        }
        if marks {
            self.seen.marks = cluster.objects.marks;
        }
        self.coordinators.iter_mut().flatten().for_each(|coordinator| coordinator.see(&self.seen));
        if let Some((jobset, record)) = opened {
            self.coordinators[jobset] = Some(Coordinator::open(jobset, self.epoch, record, &self.seen));
        }
    }

    fn dispatch(&mut self, cluster: &mut Cluster) {
        if self.ledger.is_none() {
            let fate = cluster.fate();
            self.ledger = cluster.ledger.claim(self.epoch, fate);
        } else if self.writes.is_empty() {
            self.plan(cluster.now);
        }
        while let Some(write) = self.writes.pop_front() {
            self.carry_out(write, cluster);
            if !cluster.happens() && !cluster.happens() {
                break;
            }
        }
    }

    fn carry_out(&mut self, write: Write, cluster: &mut Cluster) {
        let (fate, is_fenced) = (cluster.fate(), cluster.is_fenced());
        cluster.has_had_a_stale_write |= !self.is_latest && !matches!(write, Write::Ledger);
        match write {
            Write::Ledger => {
                if !cluster.ledger.swap(self.ledger.as_mut().unwrap(), fate, is_fenced) {
                    self.writes.push_front(write);
                }
            }
            Write::Mark { pool, from, to }
                if fate != Fate::Dropped && cluster.objects.marks[pool] == from =>
            {
                cluster.objects.marks[pool] = to
            }
            Write::Mark { pool, .. } => self
                .writes
                .retain(|later| !matches!(later, Write::Lift { pool: to, .. } if *to == Some(pool))),
            Write::DeleteJobs { jobset, .. } if fate == Fate::Dropped => {
                self.coordinators[jobset].as_mut().unwrap().is_yielding = false
            }
            Write::DeleteJobs { jobset, generation } => cluster.restart(jobset, generation),
            Write::Lift { pod, pool } => {
                self.lifted.extend((fate == Fate::Answered).then_some(pod));
                if let Some(pod) =
                    cluster.objects.pods.get_mut(&pod).filter(|pod| fate != Fate::Dropped && !pod.is_through)
                {
                    (pod.is_through, pod.pool) = (true, pool);
                }
            }
        }
    }

    fn plan(&mut self, now: Time) {
        self.seen.pods.iter_mut().for_each(|(id, pod)| pod.is_through |= self.lifted.contains(id));
        let live: Vec<_> =
            (0..self.coordinators.len()).filter(|&jobset| !self.seen.jobsets[jobset].is_finished).collect();
        let requests: Vec<_> = live.iter().map(|&jobset| self.request(jobset, now)).collect();
        let mut capacity = Capacity::new(&self.nodes);
        for (pod, node) in self.seen.pods.values().filter_map(|pod| Some((pod, pod.node?))) {
            let tenant = live
                .iter()
                .position(|&jobset| jobset == pod.jobset)
                .map(|index| requests[index].tenant(index));
            capacity.bind(node, &ONE_POD.shape.requests, tenant.as_ref());
        }
        let verdicts = decide(
            &requests,
            admission::Cluster {
                current: capacity,
                when_drained: Capacity::new(&self.nodes),
                now,
                yield_after: YIELD_AFTER,
            },
        );
        let verdicts: Vec<(usize, Verdict)> = live.into_iter().zip(verdicts).collect();

        let mut entries = vec![Entry::default(); self.coordinators.len()];
        let (mut marks, mut acts) = ([None; POOLS], Vec::new());
        for (jobset, Verdict { entry, yields_now, .. }) in verdicts {
            let spec = &self.seen.jobsets[jobset];
            let claims =
                entry.claims.iter().map(|claim| (claim.owner.parse().unwrap(), claim.value.parse().unwrap()));
            claims.clone().for_each(|(slice, pool): (usize, usize)| marks[pool] = Some((jobset, slice)));
            for (id, pod) in self.pods_of(jobset).filter(|(_, pod)| entry.admitted && !pod.is_through) {
                let pool = claims.clone().find(|(slice, _)| *slice == pod.slice).map(|(_, pool)| pool);
                acts.extend((pool.is_some() == spec.is_placed).then_some(Write::Lift { pod: *id, pool }));
            }
            if yields_now {
                self.coordinators[jobset].as_mut().unwrap().is_yielding = true;
                acts.push(Write::DeleteJobs { jobset, generation: spec.generation });
            }
            entries[jobset] = entry;
        }
        let stored = &mut self.ledger.as_mut().unwrap().value;
        self.writes.extend((std::mem::replace(stored, entries) != *stored).then_some(Write::Ledger));
        let wrong = (0..POOLS).filter(|&pool| self.seen.marks[pool] != marks[pool]);
        self.writes.extend(
            wrong.map(|pool| Write::Mark { pool, from: self.seen.marks[pool], to: marks[pool] }).chain(acts),
        );
    }

    fn pods_of(&self, jobset: usize) -> impl Iterator<Item = (&u32, &Pod)> + Clone {
        let current = (jobset, self.seen.jobsets[jobset].generation, false);
        self.seen
            .pods
            .iter()
            .filter(move |(_, pod)| (pod.jobset, pod.generation, pod.is_terminating) == current)
    }

    fn request(&mut self, jobset: usize, now: Time) -> Request {
        let (spec, entry) = (&self.seen.jobsets[jobset], self.ledger.as_ref().unwrap().value[jobset].clone());
        let pods: Vec<Pod> = self.pods_of(jobset).map(|(_, pod)| *pod).collect();
        let bound: Vec<_> = pods.iter().filter_map(|pod| pod.node).collect();
        let milestone = [pods.len(), bound.len(), entry.admitted.into(), entry.yields as usize];
        if self.progress[jobset].0 != milestone {
            self.progress[jobset] = (milestone, now);
        }
        let mut placed_usage = Usage::default();
        let placed = self.seen.pods.values().filter(|pod| pod.jobset == jobset && spec.is_placed);
        placed
            .filter_map(|pod| pod.node)
            .for_each(|node| placed_usage.add_on(node, &ONE_POD.shape.requests, 1));
        let owner = |slice: usize| {
            let is_claimed = entry.claims.iter().any(|claim| claim.owner == slice.to_string());
            Owner {
                name: slice.to_string(),
                pinned: is_claimed && pods.iter().any(|pod| pod.slice == slice && pod.is_through),
            }
        };
        let need = || Need {
            key: "pool".into(),
            pods: vec![Pods { count: spec.width, ..ONE_POD.clone() }],
            owners: (0..spec.slices).map(owner).collect(),
            ..Need::default()
        };
        let (wanted, started) = (
            spec.slices as u32 * spec.width,
            self.coordinators[jobset].as_ref().map(|coordinator| coordinator.gang.has_started()),
        );
        Request {
            name: jobset.to_string(),
            policy: spec.policy,
            phases: vec![vec![0]],
            needs: Vec::from_iter(spec.is_placed.then(need)),
            placed_usage,
            pending: (pods.len() - bound.len()) as u32,
            uncreated: wanted.saturating_sub(pods.len() as u32),
            parts: vec![Part {
                shape: ONE_POD.shape.clone(),
                wanted,
                bound,
                placed: spec.is_placed,
                ungated: false,
            }],
            started: started.unwrap_or(entry.admitted && entry.has_run),
            uncoordinated: started.is_none(),
            has_ungated_pods: pods.iter().any(|pod| pod.is_through),
            stalled: now.since(self.progress[jobset].1),
            entry,
            ..Request::default()
        }
    }
}

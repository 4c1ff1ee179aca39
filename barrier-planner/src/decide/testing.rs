//! Facts for the rules' table tests. Every node has one CPU, and every pod asks for one.

use std::{sync::Arc, time::Duration};

use barrier_core::Time;
use barrier_kube::{
    admission::{AfterYield, Claim, Creation},
    api::{disruption_budget::PodDisruptionBudget, pod::Pod, time::to_api},
    testing::yaml,
    workload::catalog::Catalog,
};

use super::{
    facts::Facts,
    turn::{Line, Turn},
};
use crate::{
    fit::{
        capacity::{Capacity, Nodes},
        harm::Victims,
        placement::{Need, Owner},
        quota::{Limit, Quota},
        testing::{cpus, node, pods},
    },
    model::{
        cluster::{Cluster, Outsider},
        jobset::{Activity, Part, QueuedJobSet},
        proposal::{Proposal, Reservation, State},
        reasons::Other,
        timeouts::Timeouts,
    },
};

pub const YIELD_AFTER: u64 = 60;
pub const MAX_PLACEHOLDERS: usize = 4;
pub const NOW: Time = ago(0);

pub const fn ago(seconds: u64) -> Time {
    Time(Duration::from_secs(9000 - seconds))
}

/// All its pods exist, and are behind the gate.
pub fn gated(name: &str, wanted: u32) -> QueuedJobSet {
    let shape = pods(1, 1, &[]).shape;
    let part = Part {
        shape,
        preempts_below: Some(0),
        charge: cpus(1),
        wanted,
        created: wanted,
        gated: wanted,
        ..Part::default()
    };
    QueuedJobSet {
        uid: name.into(),
        name: name.into(),
        parts: vec![part],
        may_be_evicted: true,
        ..QueuedJobSet::default()
    }
}

pub fn other(name: &str) -> Other {
    gated(name, 0).seen_by(&QueuedJobSet::default())
}

pub fn claim(pool: &str) -> Claim {
    Claim { owner: "w-0".into(), key: "pool".into(), value: pool.into(), since: NOW }
}

pub fn in_state(index: usize, state: State) -> (usize, Proposal) {
    (index, Proposal::Reserve(Reservation { state, ..Reservation::default() }))
}

impl QueuedJobSet {
    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// It is admitted, and the scheduler has refused the pods that are not on these nodes.
    pub fn on(mut self, nodes: &[usize]) -> Self {
        let part = &mut self.parts[0];
        (part.bound, part.gated, part.refused) = (nodes.to_vec(), 0, part.created - nodes.len() as u32);
        (self.entry.admitted, self.has_ungated_pods) = (true, true);
        self
    }

    pub fn running(self) -> Self {
        self.with(|it| it.activity = Activity::Started)
    }

    pub fn stalled_for(self, seconds: u64) -> Self {
        self.with(|it| it.stalled = Duration::from_secs(seconds))
    }

    pub fn of_priority(mut self, priority: i32) -> Self {
        (self.priority, self.parts[0].priority, self.parts[0].preempts_below) =
            (priority, priority, Some(priority));
        self
    }

    /// The quota has refused this many of its pods.
    pub fn short_of(mut self, pods: u32) -> Self {
        (self.parts[0].created, self.parts[0].gated) =
            (self.parts[0].wanted - pods, self.parts[0].wanted - pods);
        (self.uncreated, self.creation) = (pods, Creation::OverQuota);
        self
    }

    pub fn yielded(mut self, to: Option<&str>, seconds_ago: u64) -> Self {
        let wait = to.map_or(AfterYield::BackOff, |uid| AfterYield::WaitFor(uid.into()));
        (self.entry.yields, self.entry.yielded, self.entry.after_yield) =
            (1, Some(ago(seconds_ago)), Some(wait));
        self
    }

    /// Its pods are one slice, which needs a pool. With `Some`, they have been sent to that pool.
    pub fn placed(mut self, pool: Option<&str>) -> Self {
        self.parts[0].placed = true;
        let owner = Owner {
            name: "w-0".into(),
            pinned: pool.is_some(),
            created: self.parts[0].created,
            bound: self.parts[0].bound.len() as u32,
            refused: self.parts[0].refused,
            ..Owner::default()
        };
        let pods = vec![self.parts[0].pods(self.parts[0].wanted)];
        self.needs = vec![Need { key: "pool".into(), pods, owners: vec![owner], ..Need::default() }];
        (self.entry.claims, self.placed_usage) =
            (Vec::from_iter(pool.map(claim)), self.bound_usage(|_| true));
        self
    }
}

#[derive(Default)]
pub struct Given {
    /// Each name's first letter is its pool.
    nodes: Vec<&'static str>,
    /// The oldest first.
    jobsets: Vec<QueuedJobSet>,
    quota: Option<u32>,
    earlier: Vec<(usize, Proposal)>,
    open: Vec<usize>,
    outsiders: Vec<Outsider>,
    notebooks: Vec<usize>,
    /// For each pod of a JobSet with this index: when it started, and whether a PodDisruptionBudget protects it.
    pods: Vec<(usize, u64, bool)>,
}

pub fn given(nodes: &[&'static str], jobsets: impl Into<Vec<QueuedJobSet>>) -> Given {
    let mut jobsets = jobsets.into();
    jobsets.iter_mut().zip(0..).for_each(|(jobset, second)| jobset.created = Time::from_secs(second));
    Given { nodes: nodes.to_vec(), jobsets, ..Given::default() }
}

impl Given {
    pub fn quota(self, cpus: u32) -> Self {
        Self { quota: Some(cpus), ..self }
    }

    /// These claimed nodes have the soft taint.
    pub fn open(self, nodes: &[usize]) -> Self {
        Self { open: nodes.to_vec(), ..self }
    }

    /// A pod of no Job fills this node.
    pub fn notebook(self, node: usize) -> Self {
        Self { notebooks: vec![node], ..self }
    }

    pub fn outsider(self, outsider: Outsider) -> Self {
        Self { outsiders: vec![outsider], ..self }
    }

    pub fn started(mut self, jobset: usize, seconds_ago: u64) -> Self {
        self.pods.push((jobset, seconds_ago, false));
        self
    }

    pub fn protected(mut self, jobset: usize) -> Self {
        self.pods.push((jobset, 0, true));
        self
    }

    /// What earlier rules have proposed.
    pub fn after(self, earlier: impl Into<Vec<(usize, Proposal)>>) -> Self {
        Self { earlier: earlier.into(), ..self }
    }

    pub fn facts<T>(self, rule: impl FnOnce(&mut Facts) -> T) -> T {
        let nodes = Nodes::new(
            self.nodes.iter().map(|name| node(name, 1, &[("pool", &name[..1])])).collect::<Vec<Arc<_>>>(),
        );
        let mut current = Capacity::new(&nodes);
        let mut catalog = Catalog::default();
        catalog.add::<PodDisruptionBudget>(yaml("spec: {selector: {matchLabels: {protected: 'true'}}}"));
        let mut victims = Victims { budgets: catalog.disruption_budgets, ..Victims::default() };
        for (index, jobset) in self.jobsets.iter().enumerate() {
            let (_, age, is_protected) =
                self.pods.iter().find(|it| it.0 == index).copied().unwrap_or_default();
            for part in &jobset.parts {
                let mut pod: Pod = yaml(&format!("metadata: {{labels: {{protected: '{is_protected}'}}}}"));
                (pod.spec.priority, pod.status.start_time) = (part.priority, Some(to_api(ago(age))));
                for &node in &part.bound {
                    current.bind(node, &cpus(1), Some(&jobset.as_tenant(index, str::to_owned)));
                    if !self.outsiders.is_empty() {
                        current.allow_preemption(node, &cpus(1), part.priority);
                    }
                    victims.by_jobset.entry(index).or_default().push(Arc::new(pod.clone()));
                }
            }
        }
        current.victims = victims.into();
        self.open.iter().for_each(|&node| current.set_open(node, true));
        let used: u32 = self.jobsets.iter().map(|jobset| jobset.parts[0].created).sum();
        let limit = |hard: u32| Limit {
            resource: "cpu".into(),
            free: cpus(hard - used).get("cpu"),
            when_drained: cpus(hard).get("cpu"),
        };
        let quotas = self
            .quota
            .map(|hard| (String::new(), Quota { limits: vec![limit(hard)], ..Quota::default() }))
            .into_iter()
            .collect();
        let mut when_jobs_end = Capacity::new(&nodes);
        for &node in &self.notebooks {
            [&mut current, &mut when_jobs_end].into_iter().for_each(|it| it.bind(node, &cpus(1), None));
        }
        let timeouts = Timeouts::all(Duration::from_secs(YIELD_AFTER));
        let mut facts = Facts::new(
            &self.jobsets,
            Cluster {
                current,
                when_drained: Capacity::new(&nodes),
                when_jobs_end: (!self.notebooks.is_empty()).then_some(when_jobs_end),
                quotas,
                outsiders: self.outsiders.into(),
                max_placeholders: MAX_PLACEHOLDERS,
                now: NOW,
                timeouts,
            },
        );
        for index in 0..self.jobsets.len() {
            facts.wanted_nodes[index] = facts.nodes_for(facts.query(index).pods(|_| true));
        }
        self.earlier.into_iter().for_each(|(index, proposal)| facts.settle(index, vec![proposal]));
        rule(&mut facts)
    }

    /// The turn of the last JobSet.
    pub fn turn<T>(self, rule: impl FnOnce(&Facts, &Turn) -> T) -> T {
        self.facts(|facts| {
            let (mut line, last) = (Line::default(), facts.jobsets.len() - 1);
            facts.ahead_of(last).iter().for_each(|&ahead| line.end_turn(facts, ahead));
            let turn = line.begin_turn(facts, last);
            rule(facts, &turn)
        })
    }
}

/// Checks a rule against a table of named cases.
#[track_caller]
pub fn check<T: PartialEq + std::fmt::Debug>(
    rule: impl Fn(Given) -> T,
    cases: impl IntoIterator<Item = (&'static str, Given, T)>,
) {
    for (case, given, expected) in cases {
        assert_eq!(rule(given), expected, "{case}");
    }
}

//! The cluster and its leaders, stepped through time.

use std::{fmt, time::Duration};

use barrier_core::Time;
use barrier_kube::call::{ApiCall, JobSetEvent};
use barrier_planner::PlannerConfig;

use crate::{
    autoscaler::Autoscaler,
    calls::Calls,
    cluster::Cluster,
    controllers,
    kubelets::Kubelets,
    leader::{Kind, Leader, Outside},
    model::{Broken, Mistake, State},
    placeholders,
    promises::Promises,
    scheduler,
    spec::{JobSetSpec, NodeSpec, Rule},
    table::Id,
};

/// A step while something is under way, and the longest while all is at rest.
const SHORT_STEP: Duration = Duration::from_millis(100);
const LONG_STEP: Duration = Duration::from_secs(1);
/// Until a refused or disconnected agent tries again.
const RETRY: Duration = Duration::from_millis(500);

pub struct World {
    pub cluster: Cluster,
    pub kubelets: Kubelets,
    pub autoscaler: Autoscaler,
    pub calls: Calls,
    pub promises: Promises,
    pub events: Vec<JobSetEvent>,
    /// The holder of the Lease.
    pub leader: Option<Leader>,
    /// One that has not noticed yet that it lost the Lease.
    pub deposed: Option<Leader>,
    pub mistake: Option<Mistake>,
    /// Changes the rules of the leaders that are elected from now on.
    pub configure: fn(&mut PlannerConfig),
    epoch: i64,
    /// The JobSets that have yet to be created.
    to_come: Vec<Id>,
    is_at_rest: bool,
}

impl World {
    pub fn new(nodes: impl Into<Vec<NodeSpec>>, jobsets: impl Into<Vec<JobSetSpec>>, seed: u64) -> Self {
        let cluster = Cluster::new(nodes.into(), jobsets.into(), seed);
        let mut world = Self {
            to_come: (0..cluster.specs.len()).collect(),
            cluster,
            kubelets: Kubelets::default(),
            calls: Calls::default(),
            promises: Promises::default(),
            events: Vec::new(),
            leader: None,
            deposed: None,
            mistake: None,
            autoscaler: Autoscaler::default(),
            configure: |_| (),
            epoch: 0,
            is_at_rest: false,
        };
        world.elect(0, &[]);
        world
    }

    /// The leader, if there is one, runs on as a deposed one. The new one's watches start up to `most_lag`
    /// changes behind, and those of the `stalled` kinds show nothing.
    pub fn elect(&mut self, most_lag: usize, stalled: &[Kind]) {
        self.epoch += 1;
        let mut leader = Leader::new(self.epoch, self.cluster.now, self.configure);
        leader.stalled = stalled.to_vec();
        leader.watch(&mut self.cluster, most_lag);
        self.deposed = self.leader.replace(leader);
    }

    pub fn add_jobset(&mut self, spec: JobSetSpec) {
        self.to_come.push(self.cluster.specs.len());
        self.cluster.specs.push(JobSetSpec { arrives: self.cluster.elapsed(), ..spec });
    }

    pub fn step(&mut self) -> Result<(), Broken> {
        let Self { cluster, kubelets, calls, promises, events, leader, deposed, .. } = self;
        let length = match cluster.dice.is_stormy {
            true => Duration::from_millis(cluster.dice.rng.u64(10..1000)),
            false if self.is_at_rest => {
                let next_pass = leader.as_ref().map(|leader| leader.planner.deadline().since(cluster.now));
                next_pass.unwrap_or(LONG_STEP).clamp(SHORT_STEP, LONG_STEP)
            }
            false => SHORT_STEP,
        };
        cluster.now = cluster.now + length;
        let version = cluster.version();

        let due: Vec<_> =
            self.to_come.extract_if(.., |id| cluster.specs[*id].arrives <= cluster.elapsed()).collect();
        due.into_iter().for_each(|id| controllers::create_jobset(cluster, id));
        controllers::step(cluster);
        scheduler::step(cluster);
        placeholders::schedule(cluster);
        self.autoscaler.step(cluster);
        kubelets.mistake = self.mistake;
        kubelets.step(cluster);

        let mut leaders: Vec<_> = [deposed, leader].into_iter().flatten().collect();
        let outside = &mut Outside { cluster, kubelets, calls, promises, events, mistake: self.mistake };
        leaders.iter_mut().try_for_each(|leader| leader.step(outside))?;
        for (caller, reply) in outside.calls.take_replies(outside.cluster) {
            if let Some(leader) = leaders.iter_mut().find(|leader| leader.epoch == caller.epoch) {
                leader.take_reply(caller.jobset, reply, outside);
            }
        }
        run_agents(&mut leaders, outside);
        for (caller, request) in calls.serve(cluster) {
            promises.check_call(cluster, kubelets, caller, &request)?;
            // These have no epoch, so only the Lease keeps a deposed leader from making them.
            let is_unfenced = matches!(request, ApiCall::UngatePod(_) | ApiCall::MarkNode(_));
            promises.claims_may_be_stale |= is_unfenced && caller.epoch != self.epoch;
        }
        self.is_at_rest = cluster.version() == version && !calls.has_replies() && !kubelets.is_restarting();
        kubelets.work.broken.take().or(kubelets.faults.broken.take()).map_or(Ok(()), Err)?;
        promises.check_state(cluster, kubelets)
    }
}

fn run_agents(leaders: &mut [&mut Leader], outside: &mut Outside) {
    let now: Time = outside.cluster.now;
    for pod in Vec::from_iter(outside.kubelets.processes.keys().copied()) {
        let (process, jobset) =
            (&outside.kubelets.processes[&pod], outside.cluster.pod_origins[pod].of.jobset);
        if outside.cluster.part(outside.cluster.pod_origins[pod].of).rule == Some(Rule::NoRoute) {
            continue;
        }
        let (link, supervisor) = (process.link(), &process.supervised);
        let due = match (&process.state, supervisor) {
            (_, Some(supervisor)) if link.is_some() => supervisor.has_news.then_some(now),
            (_, Some(supervisor)) => Some(supervisor.retry_at),
            (State::Connecting(due), None) => Some(*due),
            _ => None,
        };
        let linked = link.map(|link| leaders.iter().position(|leader| leader.has_stream(jobset, pod, link)));
        let stream = match linked {
            Some(None) => None,
            _ if due.is_none_or(|due| due > now) || !outside.cluster.dice.happens() => continue,
            _ if supervisor.as_ref().is_some_and(|it| now < it.cut_until) => None,
            Some(Some(leader)) => leaders[leader].join(pod, outside),
            None => outside
                .cluster
                .dice
                .rng
                .choice(leaders.iter_mut())
                .and_then(|leader| leader.join(pod, outside)),
        };
        match stream {
            Some(stream) => outside.kubelets.keep_link(outside.cluster, pod, stream),
            None => outside.kubelets.lose_link(outside.cluster, pod, now + RETRY),
        }
    }
}

impl fmt::Display for World {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cluster = &self.cluster;
        writeln!(out, "after {}s, with a quota of {}", cluster.elapsed(), cluster.quota)?;
        for (id, machine) in cluster.machines.iter().enumerate() {
            writeln!(
                out,
                "n{id} {:?} dead {} {}",
                machine.spec, machine.is_dead, machine.json["spec"]["taints"][0]["value"]
            )?;
        }
        for (&id, jobset) in &cluster.jobsets.objects {
            writeln!(out, "s{id} in attempt {}: {:?}", jobset.status.restarts, cluster.specs[id])?;
            if let Some(status) = cluster.barriers.get(id).and_then(|barrier| barrier.status.as_ref()) {
                writeln!(
                    out,
                    "  {:?}: {}\n  {:?} {:?}",
                    status.phase, status.message, status.admission, status.domains
                )?;
            }
            for (pod_id, pod, origin) in cluster.all_pods().filter(|(.., origin)| origin.of.jobset == id) {
                let state = self
                    .kubelets
                    .processes
                    .get(&pod_id)
                    .map(|process| (process.nonce, &process.state, process.report(), process.command()));
                let (name, spec, is_over) = (pod.metadata.name.as_ref().unwrap(), &pod.spec, pod.is_over());
                let (gate, selector) = (spec.gate().is_some(), &spec.node_selector);
                writeln!(
                    out,
                    "  {name} gated {gate} {selector:?} node {:?} over {is_over} {state:?}",
                    origin.node
                )?;
            }
        }
        for pod in cluster.placeholders.objects.values() {
            writeln!(out, "placeholder {:?} on {:?}", pod.metadata.name, pod.spec.node_name)?;
        }
        let mut last = self.events.iter().skip(self.events.len().saturating_sub(12));
        last.try_for_each(|event| {
            writeln!(out, "{:?} {}: {}", event.jobset.metadata.uid, event.reason, event.message)
        })
    }
}

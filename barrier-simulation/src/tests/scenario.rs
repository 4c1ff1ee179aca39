//! What scenarios do to a world, and ask of it.

use barrier_kube::{
    admission::Policy,
    api::{
        barrier::{Action, BarrierStatus, Order},
        names::{ASKS_FOR, CLAIMED_BY},
    },
    call::ApiCall,
};
use barrier_planner::PlannerConfig;
use kube::ResourceExt;

use crate::{
    calls::Fate,
    leader::Kind,
    model::State,
    table::{Id, id_of},
    world::World,
};

pub const QUEUED_POLICIES: [Policy; 2] = [Policy::Ordered, Policy::Strict];
pub const FOR_EVER: u64 = 1_000_000;

impl World {
    #[track_caller]
    pub fn until(&mut self, seconds: u64, what: &str, holds: impl Fn(&Self) -> bool) {
        let end = self.cluster.elapsed() + seconds;
        while !holds(self) {
            assert!(self.cluster.elapsed() <= end, "waited {seconds}s until {what}\n{self}");
            self.checked_step();
        }
    }

    #[track_caller]
    pub fn throughout(&mut self, seconds: u64, what: &str, holds: impl Fn(&Self) -> bool) {
        let end = self.cluster.elapsed() + seconds;
        while self.cluster.elapsed() < end {
            self.checked_step();
            assert!(holds(self), "it no longer holds that {what}\n{self}");
        }
    }

    #[track_caller]
    pub fn run(&mut self, seconds: u64) {
        self.throughout(seconds, "", |_| true);
    }

    #[track_caller]
    fn checked_step(&mut self) {
        if let Err(broken) = self.step() {
            panic!("{broken}\n{self}");
        }
    }

    /// The leader dies, and another takes over with these watches showing nothing.
    pub fn fail_over(&mut self, stalled: &[Kind]) {
        self.leader = None;
        self.elect(0, stalled);
    }

    pub fn interfere(&mut self, fate: Fate, is_picked: impl Fn(&ApiCall) -> bool + 'static) {
        self.calls.interference = Some(Box::new(move |_, request| is_picked(request).then_some(fate)));
    }

    pub fn order(&mut self, jobset: Id, action: Action) {
        let order = Order {
            action,
            gang: "p0".into(),
            round: self.status(jobset).gangs[0].round,
            note: String::new(),
        };
        self.cluster.barriers.update(jobset, |barrier| barrier.spec.order = Some(order));
        self.promises.overridden.insert(jobset);
    }

    pub fn status(&self, jobset: Id) -> BarrierStatus {
        self.cluster.barriers.get(jobset).and_then(|barrier| barrier.status.clone()).unwrap_or_default()
    }

    pub fn is_complete(&self, jobset: Id) -> bool {
        self.cluster.jobsets.get(jobset).is_some_and(|jobset| jobset.ending().is_some())
    }

    pub fn completed(&self) -> Vec<bool> {
        (0..self.cluster.specs.len()).map(|id| self.is_complete(id)).collect()
    }

    pub fn restarts(&self, jobset: Id) -> i32 {
        self.cluster.jobsets.get(jobset).map_or(0, |jobset| jobset.status.restarts)
    }

    /// The pods whose commands run.
    pub fn running(&self, jobset: Id) -> Vec<Id> {
        self.kubelets.running(&self.cluster, jobset).map(|(pod, _)| pod).collect()
    }

    pub fn waiting(&self, jobset: Id) -> usize {
        let processes =
            self.cluster.live_pods(jobset).filter_map(|(pod, ..)| self.kubelets.processes.get(&pod));
        processes.filter(|process| matches!(process.state, State::Waiting(_))).count()
    }

    pub fn bound(&self, jobset: Id) -> usize {
        self.cluster.live_pods(jobset).filter(|(.., origin)| origin.node.is_some()).count()
    }

    pub fn ungated(&self, jobset: Id) -> usize {
        self.cluster.live_pods(jobset).filter(|(_, pod, _)| pod.is_ungated()).count()
    }

    /// For each node, the JobSet that it is marked for.
    pub fn owners(&self) -> Vec<Option<Id>> {
        let claims = self
            .cluster
            .machines
            .iter()
            .map(|machine| machine.json["metadata"]["annotations"][CLAIMED_BY].as_str());
        claims.map(|claim| claim?.split_once("/s")?.1[..3].parse().ok()).collect()
    }

    /// The pool of each of the JobSet's running commands, in order.
    pub fn pools(&self, jobset: Id) -> Vec<&'static str> {
        let nodes = self.running(jobset).into_iter().filter_map(|pod| self.cluster.pod_origins[pod].node);
        let mut pools: Vec<_> = nodes.map(|node| self.cluster.machines[node].spec.pool).collect();
        pools.sort_unstable();
        pools
    }

    pub fn placeholders(&self) -> usize {
        self.cluster.placeholders.objects.len()
    }

    pub fn has_placeholders(&self, jobset: Id) -> bool {
        self.cluster.placeholders.objects.values().any(|pod| pod.labels()[ASKS_FOR] == format!("s{jobset}"))
    }

    /// The nodes of the JobSet's running commands, in order.
    pub fn nodes(&self, jobset: Id) -> Vec<Id> {
        let mut nodes: Vec<_> =
            self.running(jobset).into_iter().filter_map(|pod| self.cluster.pod_origins[pod].node).collect();
        nodes.sort_unstable();
        nodes
    }

    pub fn avoided(&self, jobset: Id) -> Vec<String> {
        self.status(jobset).avoided_nodes.into_iter().map(|node| node.name).collect()
    }

    pub fn admission_message(&self, jobset: Id) -> String {
        self.status(jobset).admission.unwrap_or_default().message
    }

    /// Starts a leader with other rules.
    pub fn configured(mut self, configure: fn(&mut PlannerConfig)) -> Self {
        self.configure = configure;
        self.fail_over(&[]);
        self
    }

    /// The messages of the JobSet's Events of this reason.
    pub fn events(&self, jobset: Id, reason: &str) -> Vec<&str> {
        let own = self
            .events
            .iter()
            .filter(|event| event.reason == reason && id_of(&event.jobset.metadata) == jobset);
        own.map(|event| event.message.as_str()).collect()
    }

    pub fn yields(&self) -> Vec<usize> {
        (0..self.cluster.specs.len()).map(|id| self.events(id, "Yielded").len()).collect()
    }
}

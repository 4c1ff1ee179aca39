//! What the rules are told of each JobSet.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use barrier_core::Time;
use barrier_kube::{
    admission::{ANOTHER_NAMESPACE, Claim, Creation, Entry, Policy, anonymous},
    capacity::{Operator, Pods, Requirement, Resources, Shape},
};

use super::{
    memory::Memory,
    node_demand::NodeDemand,
    reasons::{NoEviction, Other, Shortage},
    spares::Spares,
};
use crate::fit::{
    capacity::{Tenant, Usage},
    placement::{Need, Owner},
};

/// A JobSet that is neither over nor stopped by a suspension.
#[derive(Clone, Debug, Default)]
pub struct QueuedJobSet {
    pub uid: Arc<str>,
    pub namespace: String,
    pub name: String,
    /// That of its pods: the lowest of those that are placed, or else the highest.
    pub priority: i32,
    pub created: Time,
    pub policy: Policy,
    /// The ReplicatedJobs that run at the same time. A stage that waits for another to complete is not among them.
    pub parts: Vec<Part>,
    /// Some of those waited for others to be Ready.
    pub has_several_stages: bool,
    pub needs: Vec<Need>,
    /// What the pods of its placed parts use, of any attempt. That is room for those parts.
    pub placed_usage: Usage,
    /// What its terminating pods use.
    pub leaving: Usage,
    /// Pods that its Jobs want now and do not have.
    pub uncreated: u32,
    pub creation: Creation,
    /// One of those has no Job yet, or no pod of its template shows what admission makes of it.
    pub has_untried_pods: bool,
    /// The shortest that a setting gives.
    pub timeout: Option<Duration>,
    /// A volume claim that its pods name, and that was not found.
    pub missing_volume: Option<String>,
    /// The JobSet's pods are about to go. Meanwhile the JobSet keeps what it has, and asks for nothing.
    pub suspended: bool,
    pub activity: Activity,
    /// Some of its pods are past our gate.
    pub has_ungated_pods: bool,
    /// A pod that was sent to one of its domains does not tolerate the taint there, as after a bypass.
    pub has_intolerant_pods: bool,
    /// One of its Jobs cannot be deleted, as it has results.
    pub has_results: bool,
    /// How long ago a pod was last created, let through, bound or removed.
    pub stalled: Duration,
    /// Pods of others are within their grace period on nodes that are meant for it.
    pub awaits_exits: bool,
    /// Since when an error has kept one of its gangs from becoming whole.
    pub error_since: Option<Time>,
    /// When an autoscaler last said that a node is coming for one of its pods.
    pub node_promised: Option<Time>,
    /// One of its ProvisioningRequests is provisioned and has not expired. Its nodes may be yet to come.
    pub has_booking: bool,
    /// The placeholders that keep the nodes of some of its requests until all have theirs.
    pub early_nodes: Vec<NodeDemand>,
    /// Why the JobSet may evict no other, whatever its priority.
    pub may_not_evict: Option<NoEviction>,
    pub may_be_evicted: bool,
    /// Placeholder pods may ask an autoscaler for its domains.
    pub may_scale_up: bool,
    /// The placeholders that exist, by owner.
    pub placeholders: BTreeMap<String, Placeholders>,
    pub provisioning: Provisioning,
    pub spares: Vec<Spares>,
    pub bad_nodes: Vec<BadNode>,
    /// So many of the nodes that suit it have a bad condition that the health agent is more likely at fault.
    pub doubts_conditions: bool,
    /// Kueue names each pod's node, so excluding one would leave the pod with none.
    pub is_placed_by_kueue: bool,
    pub entry: Entry,
    pub memory: Memory,
}

/// How far a JobSet's ProvisioningRequest has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Provisioning {
    /// The JobSet needs none.
    #[default]
    Unused,
    /// Gated pods have no request that is still good.
    Due,
    Pending,
    Provided,
    /// The request has failed or expired since the pods were let through.
    Lapsed,
}

/// Whether a JobSet has work that a yield would destroy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Activity {
    #[default]
    NotStarted,
    /// An early stage runs, such as a driver, and no command of a later one does.
    PartlyStarted,
    /// A command of this attempt has run, so it must not be disturbed.
    Started,
    /// No coordinator can block its release just now, so the JobSet does not yield.
    Unknown,
}

/// A ReplicatedJob.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Part {
    pub shape: Arc<Shape>,
    pub priority: i32,
    /// Its pods may preempt those of a priority below this. `None` too while it has no pod: a template can name any class.
    pub preempts_below: Option<i32>,
    /// What that will be once it has a pod, if the namespace may use the template's class.
    pub will_preempt_below: Option<i32>,
    /// The name of its ReplicatedJob.
    pub name: Arc<str>,
    /// What one pod takes of a ResourceQuota.
    pub charge: Resources,
    /// How many pods it still runs at once.
    pub wanted: u32,
    /// How many of those exist.
    pub created: u32,
    /// The node of each bound pod.
    pub bound: Vec<usize>,
    /// How many are behind our gate.
    pub gated: u32,
    /// How many are past it, with no answer from the scheduler yet.
    pub unanswered: u32,
    /// How many the scheduler has found no node for, not even by preemption.
    pub refused: u32,
    /// For one of the refused pods, the scheduler says that no other pod is the cause.
    pub is_refused_outright: bool,
    /// Its Jobs are created once another part is Ready.
    pub is_awaited: bool,
    /// The ReplicatedJob runs in domains of its own.
    pub placed: bool,
    /// Its pods have no gate of ours, and a yield leaves them where they are.
    pub ungated: bool,
}

/// A node that a JobSet would rather not use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BadNode {
    pub name: String,
    /// When the node last failed the JobSet's preflight check. With `None` the node is only suspected.
    pub failed_check: Option<Time>,
    /// The coordinator asks whether the JobSet's pods could leave it.
    pub is_in_use: bool,
    /// The scheduler would not put them there again, and an autoscaler is known to be able to add a node for them.
    pub is_replaceable: bool,
}

/// The placeholders that one owner has.
#[derive(Clone, Debug, Default)]
pub struct Placeholders {
    /// The node of each bound pod.
    pub nodes: Vec<usize>,
    pub has_unbound: bool,
    /// The domain that they ask for, unless they leave that to the scheduler and the autoscaler.
    pub named_domain: Option<String>,
    /// When the oldest was created.
    pub created: Time,
    /// The scheduler refuses a pod that could use one of `nodes`, and that may not preempt.
    pub is_in_the_way: bool,
}

impl QueuedJobSet {
    /// If so, a yield to `other` would only end in its preemption. Placed pods enter no domain that `other` is in.
    pub fn would_preempt(&self, other: &Self) -> bool {
        self.parts.iter().any(|part| !part.placed && part.preempts_below > Some(other.priority))
    }

    /// Tells each owner the domains in which the scheduler has refused it. Call it once the needs are complete.
    pub fn recall_refused_domains(&mut self) {
        for owner in self.needs.iter_mut().flat_map(|need| &mut need.owners) {
            owner.refused_in = self.memory.refused_domains.of(&owner.name).to_vec();
        }
    }

    /// The priority below which all its placed pods may preempt, or all its pods if none is placed.
    pub fn preempts_below(&self) -> Option<i32> {
        let parts = self.parts.iter().filter(|part| part.placed || self.needs.is_empty());
        let with_pods = parts.filter(|part| part.created > 0 || part.preempts_below.is_some());
        with_pods.map(|part| part.preempts_below).min().flatten()
    }

    /// The owners that have one of `claims`.
    pub fn claimed<'a>(&'a self, claims: &'a [Claim]) -> Vec<(&'a Need, &'a Owner, &'a Claim)> {
        let claims: BTreeMap<_, _> = claims.iter().map(|claim| (&claim.owner, claim)).collect();
        let owners = self.needs.iter().flat_map(|need| need.owners.iter().map(move |owner| (need, owner)));
        owners.filter_map(|(need, owner)| Some((need, owner, *claims.get(&owner.name)?))).collect()
    }

    /// The part has no pod yet: its Jobs are awaited, or it is a later stage that the quota keeps out.
    pub fn is_later(&self, part: &Part) -> bool {
        part.is_awaited
            || (self.activity == Activity::PartlyStarted && self.lacks_quota() && part.created == 0)
    }

    /// The JobSet as if it had none of the later parts that `is_left_out` picks.
    pub fn without_later(&self, is_left_out: impl Fn(&Part) -> bool) -> Self {
        let mut due = self.clone();
        let later: Vec<_> =
            due.parts.extract_if(.., |part| self.is_later(part) && is_left_out(part)).collect();
        for need in &mut due.needs {
            need.pods.retain(|pods| !later.iter().any(|part| Arc::ptr_eq(&part.shape, &pods.shape)));
        }
        due.needs.retain(|need| !need.pods.is_empty());
        due
    }

    /// Every pod that its Jobs want now exists, and so has passed its namespace's quota and policies.
    pub fn has_all_pods(&self) -> bool {
        self.uncreated == 0 && self.count(|part| part.created) > 0
    }

    pub fn uses_bad_nodes(&self) -> bool {
        self.bad_nodes.iter().any(|node| node.is_in_use)
    }

    /// Whether it has pods without a node, or is still to get some.
    pub fn lacks_nodes(&self) -> bool {
        self.parts.iter().any(|part| part.unbound().count > 0)
    }

    pub fn bound_usage(&self, counts: impl Fn(&Part) -> bool) -> Usage {
        let mut usage = Usage::default();
        for part in self.parts.iter().filter(|part| counts(part)) {
            part.bound.iter().for_each(|&node| usage.add_on(node, &part.shape.requests, 1));
        }
        usage
    }

    /// What its spares use.
    pub fn spare_usage(&self) -> Usage {
        let mut usage = Usage::default();
        for spares in &self.spares {
            for part in self.parts.iter().filter(|part| *part.name == spares.part) {
                spares
                    .pods
                    .iter()
                    .filter_map(|it| it.node)
                    .for_each(|it| usage.add_on(it, &part.shape.requests, 1));
            }
        }
        usage
    }

    /// The first reason why the JobSet does not have all the pods that are due.
    pub fn missing_pods(&self) -> Option<Shortage> {
        match (self.uncreated, self.creation) {
            (0, _) if self.has_pods() => None,
            (0, _) => Some(Shortage::NoPods),
            (count, Creation::OverQuota) => Some(Shortage::PodsOverQuota(count)),
            (count, _) => Some(Shortage::PodsNotCreated(count)),
        }
    }

    pub fn has_pods(&self) -> bool {
        self.parts.iter().any(|part| part.created > 0)
    }

    /// Once a pod is past the gate, so are its peers and its replacements.
    pub fn is_past_the_gate(&self) -> bool {
        self.has_started()
            || (self.entry.admitted && (self.has_ungated_pods || !self.entry.claims.is_empty()))
    }

    /// Whether none of the need's commands runs, so that its slices may change domains.
    pub fn may_move(&self, need: &Need) -> bool {
        self.activity == Activity::NotStarted
            || (self.activity == Activity::PartlyStarted && need.is_later_stage)
    }

    /// The JobSet as if the owners that `moves` picks were free to leave their domains.
    pub fn unpinned(&self, moves: impl Fn(&String) -> bool) -> Self {
        let mut jobset = self.clone();
        for owner in jobset.needs.iter_mut().flat_map(|need| &mut need.owners) {
            owner.pinned &= !moves(&owner.name);
        }
        jobset
    }

    /// As if its gated pods could not run on `nodes`.
    pub fn without(&self, nodes: &[String]) -> Self {
        let mut jobset = self.clone();
        let exclusion = Requirement { key: None, operator: Operator::NotIn(nodes.to_vec()) };
        jobset.change_shapes(
            |part| !part.ungated && !nodes.is_empty(),
            |shape| shape.affinities.push(vec![vec![exclusion.clone()]]),
        );
        jobset
    }

    /// Changes what the pods of some parts ask of a node, in their domains too.
    pub fn change_shapes(&mut self, is_picked: impl Fn(&Part) -> bool, change: impl Fn(&mut Shape)) {
        for part in self.parts.iter_mut().filter(|part| is_picked(part)) {
            let mut shape = Shape::clone(&part.shape);
            change(&mut shape);
            let old = std::mem::replace(&mut part.shape, Arc::new(shape));
            let placed = self.needs.iter_mut().flat_map(|need| &mut need.pods);
            placed
                .filter(|pods| Arc::ptr_eq(&pods.shape, &old))
                .for_each(|pods| pods.shape = part.shape.clone());
        }
    }

    /// What so many pods of each part take of a quota.
    pub fn charge(&self, pods: impl Fn(&Part) -> u32) -> Resources {
        let mut sum = Resources::default();
        self.parts.iter().for_each(|part| sum.add(&part.charge, pods(part).into()));
        sum
    }

    /// As the status and the Events of `reader` may name it.
    pub fn seen_by(&self, reader: &Self) -> Other {
        let (uid, name) = (self.uid.clone(), self.full_name());
        match self.namespace == reader.namespace {
            true => Other { uid, short_name: name.clone(), name },
            false => Other { name: anonymous(&uid).into(), short_name: ANOTHER_NAMESPACE.into(), uid },
        }
    }

    /// `name` is for its own namespace.
    pub fn as_tenant(&self, index: usize, name: impl Fn(&str) -> String) -> Tenant {
        Tenant {
            public_name: Some(name(&anonymous(&self.uid)).into()),
            ..Tenant::new(Some(index), &self.namespace, name(&self.full_name()))
        }
    }

    /// Like `team/train`.
    pub fn full_name(&self) -> Arc<str> {
        format!("{}/{}", self.namespace, self.name).into()
    }

    pub fn has_started(&self) -> bool {
        match self.activity {
            Activity::NotStarted => false,
            Activity::PartlyStarted | Activity::Started => true,
            Activity::Unknown => self.entry.admitted && self.entry.has_run,
        }
    }

    pub fn has_run(&self) -> bool {
        self.entry.has_run || (self.entry.admitted && self.has_started())
    }

    /// The JobSet holds nodes in which none of its commands runs, and may be unable ever to use them.
    pub fn may_be_hopeless(&self, stall: Duration) -> bool {
        self.could_free_nodes()
            && (self.error_since.is_some() || (self.stalled >= stall && self.lacks_nodes()))
    }

    pub fn holds_nodes(&self) -> bool {
        self.held_nodes().next().is_some()
    }

    /// A yield would free nodes, and destroy nothing.
    pub fn could_free_nodes(&self) -> bool {
        self.may_yield() && self.holds_nodes()
    }

    /// A yield would destroy nothing.
    pub fn may_yield(&self) -> bool {
        self.activity == Activity::NotStarted && self.policy != Policy::Off
    }

    /// Every pod that is due has a node.
    pub fn is_whole(&self) -> bool {
        self.parts.iter().all(|part| part.is_awaited || part.unbound().count == 0)
    }

    pub fn count(&self, pods: impl Fn(&Part) -> u32) -> u32 {
        self.parts.iter().map(pods).fold(0, u32::saturating_add)
    }

    pub fn has_refused_pods(&self) -> bool {
        self.parts.iter().any(|part| part.refused > 0)
    }

    pub fn lacks_quota(&self) -> bool {
        self.creation == Creation::OverQuota && self.uncreated > 0
    }

    /// The nodes of the pods that a yield would delete.
    pub fn held_nodes(&self) -> impl Iterator<Item = usize> {
        self.parts.iter().filter(|part| !part.ungated).flat_map(|part| part.bound.iter().copied())
    }
}

impl Part {
    /// An eviction by pods that preempt below `limit` takes its pods. Those with no gate would only come back at once.
    pub fn is_evicted_below(&self, limit: i32) -> bool {
        self.priority < limit && !self.ungated
    }

    pub fn pods(&self, count: u32) -> Pods {
        Pods { shape: self.shape.clone(), count }
    }

    pub fn unbound(&self) -> Pods {
        self.pods(self.wanted.saturating_sub(self.bound.len() as u32))
    }
}

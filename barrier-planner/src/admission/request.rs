//! What the queue is told of each JobSet, and what it answers.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use barrier_core::Time;
use barrier_kube::{
    admission::{Creation, Entry, Policy},
    capacity::{Pods, Resources, Shape},
};

use super::{
    avoidance::BadNode,
    scale_up::{Ask, Asking, Placeholders},
    strikes::Strikes,
};
use crate::fit::{
    capacity::{Tenant, Usage},
    placement::Need,
};

/// A JobSet that is neither over nor stopped by a suspension.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub uid: Arc<str>,
    pub namespace: String,
    pub name: String,
    /// The highest of its parts.
    pub priority: i32,
    pub created: Time,
    pub policy: Policy,
    /// Those that run at the same time. A stage that waits for another to complete is not among them.
    pub parts: Vec<Part>,
    pub needs: Vec<Need>,
    /// What the pods of its placed parts use, of any attempt. That is room for those parts.
    pub placed_usage: Usage,
    /// What its pods that are on their way out use.
    pub leaving: Usage,
    /// Pods that its Jobs want now and do not have.
    pub uncreated: u32,
    pub creation: Creation,
    /// A volume claim that its pods name, and that was not found.
    pub missing_volume: Option<String>,
    /// Its pods are about to go. Meanwhile it keeps what it has, and asks for nothing.
    pub suspended: bool,
    pub activity: Activity,
    /// Some of its pods are past our gate.
    pub has_ungated_pods: bool,
    /// How long ago a pod was last created, let through, bound or removed.
    pub stalled: Duration,
    /// Pods of others are within their grace period on nodes that are meant for it.
    pub awaits_exits: bool,
    /// Why it may evict no JobSet, whatever its priority.
    pub may_not_evict: Option<&'static str>,
    pub may_be_evicted: bool,
    /// Placeholder pods may ask an autoscaler for its domains.
    pub may_scale_up: bool,
    /// Those that exist, by owner.
    pub placeholders: BTreeMap<String, Placeholders>,
    pub provisioning: Provisioning,
    pub bad_nodes: Vec<BadNode>,
    pub entry: Entry,
    pub memory: Memory,
}

/// How far a JobSet's ProvisioningRequest has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Provisioning {
    /// It needs none.
    #[default]
    Unused,
    /// Gated pods have none that is still good.
    Due,
    Pending,
    Provided,
    /// It has failed or expired since its pods were let through.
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
    /// It cannot be kept from starting just now, so it does not yield.
    Unknown,
}

/// A ReplicatedJob.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Part {
    pub shape: Arc<Shape>,
    pub priority: i32,
    /// Its pods may preempt those of a priority below this.
    pub preempts_below: Option<i32>,
    /// What one pod takes of a ResourceQuota.
    pub charge: Resources,
    /// How many pods it still runs at once.
    pub wanted: u32,
    /// How many of those exist.
    pub created: u32,
    /// The node of each that is bound.
    pub bound: Vec<usize>,
    /// How many are behind our gate.
    pub gated: u32,
    /// How many are past it, with no answer from the scheduler yet.
    pub unanswered: u32,
    /// How many the scheduler has found no node for, not even by preemption.
    pub refused: u32,
    /// For one of those, the scheduler says that no other pod is the cause.
    pub is_refused_outright: bool,
    /// Its Jobs are created once another part is Ready.
    pub is_awaited: bool,
    /// It runs in domains of its own.
    pub placed: bool,
    /// Its pods have no gate of ours, and a yield leaves them where they are.
    pub ungated: bool,
}

/// What the queue has seen of a JobSet over time. A new leader does without it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    /// Whether all its due pods have nodes, and since when that has been so.
    pub(super) whole: Option<(bool, Time)>,
    pub(super) refusal: Option<Refusal>,
    /// Since it was last whole, the scheduler has refused a pod that the estimate had room for.
    pub(super) was_misjudged: bool,
    pub(super) futile: Option<Futile>,
    /// Its last yield was to a JobSet behind it, as it could not start itself.
    pub(super) yielded_out_of_order: bool,
    /// By owner, the domains in which the scheduler has refused it.
    pub(super) strikes: Strikes,
    /// When one of its slices was last refused in a domain that had no room for it.
    pub(super) lacked_room: Option<Time>,
    pub(super) asking: Option<Asking>,
}

/// How the scheduler's refusal of a pod compares with the estimate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    /// The estimate has had no room for the pod either, since then.
    Explained(Time),
    /// The estimate has room, and the scheduler has until then to try again.
    Doubted(Time),
    /// Something else is wrong. That stands until more than this many pods are bound.
    Unexplained(usize),
}

/// The last yield to this JobSet that did not let it start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Futile {
    pub at: Time,
    /// How many there have been in a row.
    pub count: u32,
    /// A fingerprint of what else was there.
    pub surroundings: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub entry: Entry,
    pub memory: Memory,
    /// From 1, among the JobSets that lack room on the same nodes.
    pub place: Option<u32>,
    /// Why it is not admitted, or what it lacks though it is.
    pub reason: Option<String>,
    /// The JobSet that it is delayed for, like `team/train`.
    pub waits_for: Option<Arc<str>>,
    /// What it lacks is a domain.
    pub lacks_domain: bool,
    /// It must not be released just now, even if every seat is filled.
    pub is_release_paused: bool,
    /// Its unfinished Jobs are to be deleted, for the reason given.
    pub yields_now: bool,
    /// That yield is an eviction, which also stops commands that run.
    pub is_evicted: bool,
    /// The owners whose Jobs alone are to be deleted, so that they get other domains.
    pub moves: Vec<String>,
    /// The pods that are let through must keep off these.
    pub avoided_nodes: Vec<String>,
    /// What its placeholder pods are to ask for.
    pub asks: Vec<Ask>,
    /// Its gated pods wait for a ProvisioningRequest.
    pub awaits_provisioning: bool,
}

impl Verdict {
    pub(super) fn add_reason(&mut self, more: String) {
        self.reason = Some(self.reason.take().into_iter().chain([more]).collect::<Vec<_>>().join("; "));
    }
}

impl Request {
    /// If so, a yield to `other` would only end that one's run. Placed pods enter no domain that it is in.
    pub(super) fn would_preempt(&self, other: &Self) -> bool {
        self.parts.iter().any(|part| !part.placed && part.preempts_below > Some(other.priority))
    }

    pub fn tenant(&self, index: usize) -> Tenant {
        Tenant::new(Some(index), self.full_name())
    }

    /// Tells each owner the domains that its [`Memory`] has struck off. Call it once the needs are complete.
    pub fn recall_strikes(&mut self) {
        for owner in self.needs.iter_mut().flat_map(|need| &mut need.owners) {
            owner.struck = self.memory.strikes.of(&owner.name).to_vec();
        }
    }

    /// The priority below which all its placed pods may preempt, or all its pods if none is placed.
    pub fn preempts_below(&self) -> Option<i32> {
        let parts = self.parts.iter().filter(|part| part.placed || self.needs.is_empty());
        parts.map(|part| part.preempts_below).min().flatten()
    }

    /// Every pod that its Jobs want now exists, and so has passed its namespace's quota and policies.
    pub(super) fn has_all_pods(&self) -> bool {
        self.uncreated == 0 && self.count(|part| part.created) > 0
    }

    /// Whether it has pods without a node, or is still to get some.
    pub fn lacks_nodes(&self) -> bool {
        self.parts.iter().any(|part| part.unbound().count > 0)
    }

    /// It waits for a JobSet that it yielded to, or was yielded to in vain.
    pub fn has_met_a_yield(&self) -> bool {
        self.entry.after_yield.is_some() || self.memory.futile.is_some()
    }

    pub(super) fn full_name(&self) -> Arc<str> {
        format!("{}/{}", self.namespace, self.name).into()
    }

    pub(super) fn has_started(&self) -> bool {
        match self.activity {
            Activity::NotStarted => false,
            Activity::PartlyStarted | Activity::Started => true,
            Activity::Unknown => self.entry.admitted && self.entry.has_run,
        }
    }

    pub(super) fn has_run(&self) -> bool {
        self.entry.has_run || (self.entry.admitted && self.has_started())
    }

    /// It has yielded, and has not been admitted since.
    pub(super) fn is_yielding(&self) -> bool {
        !self.entry.admitted && self.entry.yielded.is_some()
    }

    /// A yield would destroy nothing.
    pub(super) fn may_yield(&self) -> bool {
        self.activity == Activity::NotStarted && self.policy != Policy::Off
    }

    /// Every pod that is due has a node.
    pub(super) fn is_whole(&self) -> bool {
        self.parts.iter().all(|part| part.is_awaited || part.unbound().count == 0)
    }

    pub(super) fn count(&self, pods: impl Fn(&Part) -> u32) -> u32 {
        self.parts.iter().map(pods).fold(0, u32::saturating_add)
    }

    pub(super) fn has_refused_pods(&self) -> bool {
        self.parts.iter().any(|part| part.refused > 0)
    }

    pub(super) fn lacks_quota(&self) -> bool {
        self.creation == Creation::OverQuota && self.uncreated > 0
    }

    /// The nodes of the pods that a yield would delete.
    pub(super) fn held_nodes(&self) -> impl Iterator<Item = usize> {
        self.parts.iter().filter(|part| !part.ungated).flat_map(|part| part.bound.iter().copied())
    }

    pub(super) fn bound_usage(&self, counts: impl Fn(&Part) -> bool) -> Usage {
        let mut usage = Usage::default();
        for part in self.parts.iter().filter(|part| counts(part)) {
            part.bound.iter().for_each(|&node| usage.add_on(node, &part.shape.requests, 1));
        }
        usage
    }
}

impl Part {
    pub(super) fn pods(&self, count: u32) -> Pods {
        Pods { shape: self.shape.clone(), count }
    }

    pub(super) fn unbound(&self) -> Pods {
        self.pods(self.wanted.saturating_sub(self.bound.len() as u32))
    }
}

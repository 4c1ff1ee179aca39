//! Lets JobSets through whole, so that half-scheduled ones never block each other.
//!
//! [`decide`] looks at the whole cluster afresh each time. All that it remembers is each JobSet's
//! [`Entry`], which its caller stores before acting on it.

mod estimate;
mod node_set;
mod queue;
mod yielding;

use std::{sync::Arc, time::Duration};

use crate::{
    Time,
    capacity::{Capacity, Shape, Tenant, Usage},
    placement::{Claim, Need},
};

/// What becomes of a JobSet that does not fit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Policy {
    /// The first in line goes all the same, so that autoscalers and preemption see its pods.
    #[default]
    Ordered,
    Strict,
    /// It never queues, though it may wait for domains.
    Off,
}

/// A JobSet that is neither over nor stopped by a suspension.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub namespace: String,
    pub name: String,
    pub priority: i32,
    pub created: Time,
    pub policy: Policy,
    pub parts: Vec<Part>,
    /// The sets of parts that are still to run at the same time. The present one is first.
    pub phases: Vec<Vec<usize>>,
    /// The present phase's domains.
    pub needs: Vec<Need>,
    /// Those of each later phase. They are not claimed ahead, but count when it is admitted.
    pub later_needs: Vec<Vec<Need>>,
    /// What the pods of its placed parts use, of any attempt. That is room for those parts.
    pub placed_usage: Usage,
    /// Pods that exist and are not bound.
    pub pending: u32,
    /// Pods that its Jobs want now and do not have.
    pub uncreated: u32,
    pub over_quota: bool,
    /// Its pods are about to go. Meanwhile it keeps what it has, and asks for nothing.
    pub suspended: bool,
    pub activity: Activity,
    /// Some of its pods are past our gate.
    pub has_ungated_pods: bool,
    /// How long ago a pod was last created, let through or bound.
    pub stalled: Duration,
    pub entry: Entry,
}

/// Whether a JobSet has work that a yield would destroy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Activity {
    #[default]
    NotStarted,
    /// A command of this attempt has run, so it must not be disturbed.
    Started,
    /// It cannot be kept from starting just now, so it does not yield.
    Unknown,
}

/// A ReplicatedJob.
#[derive(Clone, Debug, Default)]
pub struct Part {
    pub shape: Arc<Shape>,
    /// How many pods it still runs at once.
    pub wanted: u32,
    /// The node of each of those that is bound.
    pub bound: Vec<usize>,
    /// It runs in domains of its own.
    pub placed: bool,
    /// Its pods have no gate of ours, and a yield leaves them where they are.
    pub ungated: bool,
}

/// What is stored of a JobSet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    /// Its pods may be scheduled: those of a placed slice once it has a claim.
    pub admitted: bool,
    /// It has started since it was admitted, so its restarts stay ahead of the queue.
    pub has_run: bool,
    pub claims: Vec<Claim>,
    pub yields: u32,
    /// Its last yield, which is also its place in line.
    pub yielded: Option<Time>,
    /// Since when it has been making way for a JobSet that lacks quota.
    pub parked: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub entry: Entry,
    /// From 1, among the JobSets that want the same nodes.
    pub place: Option<u32>,
    /// Why it is not admitted, or what it lacks though it is.
    pub reason: Option<String>,
    /// What it lacks is a domain.
    pub lacks_domain: bool,
    /// Its unfinished Jobs are to be deleted, for the reason given.
    pub yields_now: bool,
    /// Its deleted Jobs must not come back yet, or their pods would take the quota again.
    pub parked: bool,
}

pub struct Cluster<'a> {
    pub current: Capacity<'a>,
    /// With only the pods that belong to no Job, and so do not end.
    pub when_drained: Capacity<'a>,
    pub now: Time,
    /// How long a JobSet may make no progress before it yields.
    pub yield_after: Duration,
}

/// A verdict for each request. Tenants in `cluster` refer to requests by their index.
pub fn decide(requests: &[Request], cluster: Cluster) -> Vec<Verdict> {
    let mut pass = queue::Pass::new(requests, cluster);
    pass.admit();
    pass.settle_quota();
    pass.break_stalls();
    pass.verdicts
}

impl Request {
    fn has_started(&self) -> bool {
        match self.activity {
            Activity::NotStarted => false,
            Activity::Started => true,
            Activity::Unknown => self.entry.admitted && self.entry.has_run,
        }
    }

    pub fn tenant(&self, index: usize) -> Tenant {
        Tenant { jobset: Some(index), name: format!("{}/{}", self.namespace, self.name).into() }
    }
}

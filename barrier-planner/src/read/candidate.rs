//! A workload that needs nodes, with what the planner knows of it beyond the watches.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use barrier_core::Time;
use barrier_kube::{
    admission::{Creation, Entry},
    api::pod::{Pod, uid},
    workload::{Uid, Workload, WorkloadId},
};

use super::bad_nodes::LastChoice;
use crate::model::{
    jobset::{Activity, BadNode},
    memory::Memory,
};

#[derive(Default)]
pub struct Candidate {
    pub id: WorkloadId,
    pub workload: Arc<Workload>,
    /// Pods that were sent the write that lifts their gate, though the watch does not show that yet.
    pub ungating: Arc<BTreeMap<Uid, Ungating>>,
    /// By Job, why it was last refused a pod.
    pub refusals: BTreeMap<Uid, Creation>,
    pub bad_nodes: Vec<BadNode>,
    pub last_choice: Option<LastChoice>,
    /// See [`super::snapshot::Observed`].
    pub error_since: Option<Time>,
    pub node_promised: Option<Time>,
    /// The system that queues the object that owns it.
    pub owners_queue: Option<&'static str>,
    /// Too little is known of it yet. Meanwhile it keeps what it has, and asks for nothing.
    pub is_paused: bool,
    /// It is only a manifest, whose templates stand for its pods.
    pub is_preview: bool,
    /// Its Jobs could not be deleted a moment ago.
    pub is_left_alone: bool,
    /// Pods of others are within their grace period on nodes that are meant for it, which counts as progress.
    pub awaits_exits: bool,
    pub placeholders: Vec<Arc<Pod>>,
    pub activity: Activity,
    pub stalled: Duration,
    pub entry: Entry,
    pub memory: Memory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ungating {
    InFlight,
    /// A write got no clear answer.
    Uncertain,
    Done,
}

impl Candidate {
    /// Like `team/train`.
    pub fn name(&self) -> String {
        let metadata = &self.workload.jobset().metadata;
        format!(
            "{}/{}",
            metadata.namespace.as_deref().unwrap_or_default(),
            metadata.name.as_deref().unwrap_or_default()
        )
    }

    /// The pod is certain not to have been let through.
    pub fn is_behind_gate(&self, pod: &Pod) -> bool {
        pod.spec.gate().is_some() && !self.ungating.contains_key(uid(&pod.metadata))
    }

    /// The pod is not certain to have been let through.
    pub fn needs_ungating(&self, pod: &Pod) -> bool {
        pod.spec.gate().is_some() && self.ungating.get(uid(&pod.metadata)) != Some(&Ungating::Done)
    }
}

//! Pods that stay Terminating. Their Job can neither fail nor be replaced until they are gone.

use std::{fmt, sync::Arc, time::Duration};

use barrier_core::{Time, time::Brief};
use barrier_kube::{
    api::{child::Child, names::PREFIX, node::NodeTrouble, pod::Pod, time::from_api},
    workload::layout::SliceId,
};
use kube::ResourceExt;

use crate::seats::Seats;

/// A kubelet that works has ended a pod this long after its grace period.
const OVERDUE_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct StuckPod {
    pub pod: Arc<Pod>,
    /// `None` if it is in no gang.
    pub slice: Option<SliceId>,
    pub is_due_for_force: bool,
    trouble: Option<NodeTrouble>,
    force_after: Option<Duration>,
}

/// By name.
pub fn find(seats: &Seats, now: Time) -> Vec<StuckPod> {
    let stuck = |pod: &Arc<Pod>| {
        let grace_ends = from_api(pod.metadata.deletion_timestamp.as_ref()?);
        let trouble = seats.node_troubles.get(pod.spec.node_name.as_ref().filter(|_| !pod.has_finished())?);
        if trouble.is_none() && now < grace_ends + OVERDUE_AFTER {
            return None;
        }
        let (name, index) = pod.position()?;
        let force_after = seats.settings_named(name).and_then(|settings| settings.force_delete_after);
        let unreachable_since =
            trouble.filter(|(trouble, _)| trouble.is_unreachable).map(|&(_, since)| since);
        let is_due_for_force = force_after.zip(unreachable_since).is_some_and(|(after, since)| {
            now >= grace_ends && now >= pod.deleted_at().unwrap_or(now).max(since) + after
        });
        Some(StuckPod {
            pod: pod.clone(),
            slice: seats.layout.find(name, index),
            is_due_for_force,
            trouble: trouble.map(|(trouble, _)| trouble.clone()),
            force_after,
        })
    };
    let mut found: Vec<_> = seats.workload.pods().values().filter_map(stuck).collect();
    found.sort_by(|a, b| a.pod.metadata.name.cmp(&b.pod.metadata.name));
    found
}

impl fmt::Display for StuckPod {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let node = self.pod.spec.node_name.as_deref().unwrap_or_default();
        write!(out, "pod {} is stuck Terminating on node {node}", self.pod.name_any())?;
        match (&self.trouble, self.force_after) {
            (None, _) => write!(out, ", past its grace period"),
            (Some(trouble), Some(_)) if !trouble.is_unreachable => {
                write!(out, ", which is not ready, and is not forced, as the node can still be reached")
            }
            (Some(trouble), _) if !trouble.is_unreachable => write!(out, ", which is not ready"),
            (_, Some(after)) => {
                write!(out, ", which is unreachable, and is force-deleted after {}", Brief(after))
            }
            (_, None) => {
                write!(out, ", which is unreachable: force-delete it, or set {PREFIX}force-delete-after")
            }
        }
    }
}

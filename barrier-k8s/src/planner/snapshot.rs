//! The cluster as one pass sees it.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    api::{event::FAILED_CREATE, node::Node, pod::Pod},
    workload::{Workload, WorkloadId, objects::ClusterObjects},
};

pub struct Snapshot {
    /// In the order of their names.
    pub(super) nodes: Vec<Arc<Node>>,
    pub(super) pods: Vec<Arc<Pod>>,
    /// Also those that are not ours, or that show no JobSet.
    pub(super) workloads: Vec<Observed>,
}

pub(super) struct Observed {
    pub id: WorkloadId,
    pub workload: Arc<Workload>,
    /// It is this server's, and needs nodes.
    pub is_candidate: bool,
    /// Its Jobs that were refused a pod for quota.
    pub over_quota: BTreeSet<String>,
}

impl Snapshot {
    pub fn of(objects: &ClusterObjects) -> Self {
        let observe = |(id, workload): (&WorkloadId, &Arc<Workload>)| {
            let is_candidate = objects.serves(workload.jobset()) && workload.needs_nodes();
            let jobs = workload.jobs().keys().filter(|_| is_candidate);
            let over_quota = jobs
                .filter(|job| objects.event(FAILED_CREATE, job).is_some_and(|event| event.is_for_quota()));
            Observed {
                id: id.clone(),
                workload: workload.clone(),
                is_candidate,
                over_quota: over_quota.map(|job| job.to_string()).collect(),
            }
        };
        let workloads: Vec<_> =
            objects.workloads.iter().map(|(id, objects)| (id, &objects.workload)).map(observe).collect();
        let has_candidates = workloads.iter().any(|observed| observed.is_candidate);
        Self {
            nodes: objects.nodes.values().cloned().collect(),
            pods: if has_candidates { objects.pods.values().cloned().collect() } else { Vec::new() },
            workloads,
        }
    }
}

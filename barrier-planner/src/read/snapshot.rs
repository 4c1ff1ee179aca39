//! The cluster as one pass sees it.

use std::{collections::BTreeMap, sync::Arc};

use barrier_core::Time;
use barrier_kube::{
    admission::Creation,
    api::{
        event::{FAILED_CREATE, NODE_IS_COMING},
        node::Node,
        pod::{Pod, uid},
        time::from_api,
    },
    workload::{
        Uid, Workload, WorkloadId,
        catalog::Catalog,
        objects::{ClusterObjects, WorkloadObjects},
    },
};

use super::bad_nodes::{self, LastChoice};
use crate::model::jobset::BadNode;

pub struct Snapshot {
    /// In the order of their names.
    pub nodes: Vec<Arc<Node>>,
    pub pods: Vec<Arc<Pod>>,
    /// The pods that have the label of a placeholder.
    pub placeholders: Vec<Arc<Pod>>,
    pub catalog: Catalog,
    /// Also those that are not ours, or that show no JobSet.
    pub workloads: Vec<Observed>,
}

pub struct Observed {
    pub id: WorkloadId,
    pub workload: Arc<Workload>,
    /// It is this server's, and needs nodes.
    pub is_candidate: bool,
    /// By Job, why it was last refused a pod.
    pub refusals: BTreeMap<Uid, Creation>,
    pub bad_nodes: Vec<BadNode>,
    pub last_choice: Option<LastChoice>,
    /// Since when an error has kept one of its gangs from becoming whole.
    pub error_since: Option<Time>,
    /// When an autoscaler last said that a node is coming for one of its pods.
    pub node_promised: Option<Time>,
}

impl Snapshot {
    pub fn of(objects: &ClusterObjects) -> Self {
        let observe = |(id, WorkloadObjects { workload, barrier, .. }): (&WorkloadId, &WorkloadObjects)| {
            let is_candidate = objects.serves(workload.jobset()) && workload.needs_nodes();
            let jobs = workload.jobs().keys().filter(|_| is_candidate);
            let refusals =
                jobs.filter_map(|job| Some((job.clone(), objects.event(FAILED_CREATE, job)?.creation())));
            let gangs = barrier.iter().flat_map(|it| &it.status).flat_map(|status| &status.gangs);
            let refused = workload.live_pods().take_while(|_| is_candidate).filter(|pod| pod.is_refused());
            let promises =
                refused.flat_map(|pod| NODE_IS_COMING.map(|it| objects.event(it, uid(&pod.metadata))));
            Observed {
                error_since: gangs.filter_map(|gang| gang.error.as_ref()?.stands_since()).min(),
                node_promised: promises
                    .filter_map(|event| event?.last_timestamp.as_ref().map(from_api))
                    .max(),
                id: id.clone(),
                workload: workload.clone(),
                is_candidate,
                refusals: refusals.collect(),
                bad_nodes: bad_nodes::of(barrier.as_deref()),
                last_choice: bad_nodes::last_choice(barrier.as_deref()),
            }
        };
        let workloads: Vec<_> = objects.workloads.iter().map(observe).collect();
        let has_candidates = workloads.iter().any(|observed| observed.is_candidate);
        Self {
            nodes: objects.nodes.values().cloned().collect(),
            pods: if has_candidates { objects.pods.values().cloned().collect() } else { Vec::new() },
            placeholders: objects.placeholders.values().cloned().collect(),
            catalog: objects.catalog.clone(),
            workloads,
        }
    }
}

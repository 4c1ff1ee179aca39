//! JobSets that claim domains, and where their pods land.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    history::is_bound,
    jobset::{Job, JobSet},
    lab::is_live,
    nodes::Nodes,
    space::Space,
    until,
};

pub const OWNER: &str = "jobset-barrier.dev/owner";

/// `slices` of two pods that each fill a node.
pub fn by_pool(nodes: &Nodes, slices: u32) -> JobSet {
    JobSet::new([nodes.host(Job::new("w", slices, 2).staying(), 1)]).setting("exclusive-topology", "pool")
}

/// Waits for `count` live, bound pods of a JobSet, and returns each Job's one pool.
#[track_caller]
pub fn pools(space: &Space, nodes: &Nodes, jobset: &str, count: usize) -> Vec<String> {
    let path = format!("pods?labelSelector=jobset.sigs.k8s.io/jobset-name={jobset}");
    let bound =
        || space.list(&path).into_iter().filter(|pod| is_live(pod) && is_bound(pod)).collect::<Vec<_>>();
    let mut by_job: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for pod in until("the pods to be bound", bound, |pods| pods.len() == count) {
        by_job
            .entry(pod["metadata"]["labels"]["job-name"].to_string())
            .or_default()
            .extend(nodes.pool_of(&pod));
    }
    assert!(by_job.values().all(|pools| pools.len() == 1), "a slice is split: {by_job:?}");
    by_job.into_values().flatten().collect()
}

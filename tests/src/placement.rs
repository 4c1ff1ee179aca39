//! JobSets that claim domains, and where their pods land.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::{
    eventually,
    history::is_bound,
    jobset::{Job, JobSet},
    lab::{PRODUCT, is_live, list, send},
    nodes::Nodes,
    space::Space,
    until, yaml,
};

pub const OWNER: &str = "jobset-barrier.dev/owner";
pub const TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/jobset-barrier";

/// `slices` of two pods that each fill a node.
pub fn by_pool(nodes: &Nodes, slices: u32) -> JobSet {
    JobSet::new([nodes.host(Job::new("w", slices, 2).staying(), 1)]).setting("exclusive-topology", "pool")
}

/// The same, placed by JobSet's node-selector strategy.
pub fn by_selector(nodes: &Nodes, slices: u32) -> JobSet {
    by_leader(nodes, slices).with("metadata: {annotations: {alpha.jobset.sigs.k8s.io/node-selector: 'true'}}")
}

/// The same, placed by JobSet's leader and followers.
pub fn by_leader(nodes: &Nodes, slices: u32) -> JobSet {
    JobSet::new([nodes.host(Job::new("w", slices, 2).staying(), 1)])
        .with("metadata: {annotations: {alpha.jobset.sigs.k8s.io/exclusive-topology: pool}}")
}

/// Each slice gets a pool, from us or, without the label, from JobSet's leader and followers.
pub fn placed_if(is_labelled: bool, jobset: JobSet) -> JobSet {
    match is_labelled {
        true => jobset.setting("exclusive-topology", "pool"),
        false => jobset
            .unlabelled()
            .with("metadata: {annotations: {alpha.jobset.sigs.k8s.io/exclusive-topology: pool}}"),
    }
}

/// A pod of no Job that fills one of the scenario's nodes. `fields` are more of its spec.
pub fn ordinary_pod(space: &Space, nodes: &Nodes, name: &str, fields: &str) {
    let container = "{name: c, image: x, resources: {limits: {lab.test/accelerator: '12'}}}";
    let mut pod = yaml(&format!(
        "{{metadata: {{name: {name}, labels: {{app: {name}}}}}, spec: {{terminationGracePeriodSeconds: 0, containers: [{container}], {fields}}}}}"
    ));
    pod["spec"]["nodeSelector"]["scenario"] = nodes.scenario.clone().into();
    eventually("its class to be known", || send("POST", &space.path("pods"), &pod));
}

/// Those of the scenario's JobSets.
pub fn placeholders(space: &Space) -> Vec<Value> {
    let mut pods =
        list(&format!("/api/v1/namespaces/{PRODUCT}/pods?labelSelector=jobset-barrier.dev/asks-for"));
    let prefix = format!("{}/", space.namespace);
    pods.retain(|pod| {
        pod["metadata"]["annotations"]["jobset-barrier.dev/placeholder-of"]
            .as_str()
            .unwrap()
            .starts_with(&prefix)
    });
    pods
}

#[track_caller]
pub fn await_placeholders(space: &Space, count: usize) -> Vec<Value> {
    until(&format!("{count} placeholders"), || placeholders(space), |pods| pods.len() == count)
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

//! One whole pass of the dispatcher's planner, with no cluster.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use barrier_core::Time;
use barrier_k8s::{
    api::{node::Node, pod::Pod},
    inject::{Installation, on_create},
    planner::{self, Candidate, Rules, Snapshot},
};
use barrier_tests::jobset::JobSet;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{fleet, report::Report, rounds};

const SLICES: usize = 1000;
const NODES_A_DOMAIN: usize = 15;

fn typed<T: DeserializeOwned>(object: Value) -> Arc<T> {
    trimmed(object, |_| {})
}

/// As the server's watches keep it.
fn trimmed<T: DeserializeOwned>(object: Value, trim: fn(&mut T)) -> Arc<T> {
    let mut object = serde_json::from_value(object).unwrap();
    trim(&mut object);
    Arc::new(object)
}

pub fn run(report: &mut Report) {
    let mut jobset = JobSet::new([fleet::job("w", SLICES as u32, NODES_A_DOMAIN as u32, 1)])
        .setting("exclusive-topology", "rack")
        .0;
    let topology_keys = vec!["rack".to_owned()];
    on_create(
        &mut jobset,
        &Default::default(),
        &Installation { topology_keys: topology_keys.clone(), ..Default::default() },
    )
    .unwrap();
    jobset["metadata"]["uid"] = json!("set");
    let template = &jobset["spec"]["replicatedJobs"][0]["template"]["spec"];
    let labels = |slice: usize| json!({"jobset.sigs.k8s.io/replicatedjob-name": "w", "jobset.sigs.k8s.io/job-index": slice.to_string(), "jobset.sigs.k8s.io/jobset-uid": "set"});
    let job = |slice| {
        typed(json!({"metadata": {"uid": format!("job-{slice}"), "labels": labels(slice)}, "spec": template}))
    };
    let pod = |number: usize| {
        let (slice, name) = (number / NODES_A_DOMAIN, format!("pod-{number}"));
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "job", "uid": format!("job-{slice}"), "controller": true});
        let metadata =
            json!({"name": name, "uid": name, "labels": labels(slice), "ownerReferences": [owner]});
        trimmed(json!({"metadata": metadata, "spec": template["template"]["spec"]}), Pod::trim)
    };
    let pods: Vec<_> = (0..SLICES * NODES_A_DOMAIN).map(pod).collect();
    let candidate = Candidate {
        jobs: (0..SLICES).map(job).collect(),
        pods: pods.clone(),
        jobset: typed(jobset.clone()),
        started: Some(false),
        ..Candidate::default()
    };
    let nodes =
        (0..pods.len()).map(|number| trimmed(fleet::node(number, NODES_A_DOMAIN), Node::trim)).collect();
    let snapshot = Snapshot { nodes, pods, candidates: vec![candidate] };

    let rules =
        Rules { topology_keys, taint: true, yield_after: Duration::from_secs(300), sees_cluster: true };
    let pass = |_| {
        let started = Instant::now();
        let plan = planner::plan(&snapshot, &rules, Time::default());
        let took = started.elapsed();
        assert_eq!(
            (plan.outcomes[0].lifts.len(), plan.markings.len()),
            (snapshot.pods.len(), snapshot.nodes.len())
        );
        took
    };
    report.median("plan_15k_ms", (0..rounds()).map(pass));
}

//! One whole pass of the planner, with no cluster.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use barrier_core::Time;
use barrier_k8s::{
    api::{
        node::Node,
        pod::{Pod, uid},
    },
    inject::{Installation, on_create},
    planner::{Candidate, Pass, Rules},
    workload::Workload,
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
    let mut workload = Workload::new(typed(jobset.clone()));
    (0..SLICES).for_each(|slice| drop(workload.set_job(format!("job-{slice}").into(), Some(job(slice)))));
    pods.iter().for_each(|pod| drop(workload.set_pod(uid(&pod.metadata).into(), Some(pod.clone()))));
    let workload = Arc::new(workload);
    let nodes: Vec<_> =
        (0..pods.len()).map(|number| trimmed(fleet::node(number, NODES_A_DOMAIN), Node::trim)).collect();

    let rules = Rules::new(topology_keys, Duration::from_secs(300));
    let pass = |_| {
        let started = Instant::now();
        let candidate = Candidate { workload: workload.clone(), ..Candidate::default() };
        let catalog = Default::default();
        let pass = Pass::decide(&nodes, &pods, &catalog, vec![candidate], &rules, Time::default());
        let writes = pass.writes(&pass.entries());
        drop(pass);
        let took = started.elapsed();
        assert_eq!((writes.ungates[0].len(), writes.marks.len()), (pods.len(), nodes.len()));
        took
    };
    report.median("plan_15k_ms", (0..rounds()).map(pass));
}

//! One whole pass of the planner, with no cluster.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use barrier_core::Time;
use barrier_inject::{Installation, on_create};
use barrier_kube::{
    api::{
        job::Job,
        node::Node,
        pod::{Pod, uid},
    },
    workload::{Workload, objects::Indexed},
};
use barrier_planner::{Candidate, Pass, PlannerConfig};
use barrier_tests::jobset::JobSet;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{fleet, report::Report, rounds};

const SLICES: usize = 1000;
const NODES_A_DOMAIN: usize = 15;

pub fn run(report: &mut Report) {
    let jobset = JobSet::new([fleet::job("w", SLICES as u32, NODES_A_DOMAIN as u32, 1)]);
    let jobset = injected(jobset.setting("exclusive-topology", "rack"), "set");
    let pod = |number| trimmed::<Pod>(pod_of(&jobset, number / NODES_A_DOMAIN, number % NODES_A_DOMAIN));
    let pods: Vec<_> = (0..SLICES * NODES_A_DOMAIN).map(pod).collect();
    let mut workload = Workload::new(trimmed(jobset.clone()));
    for job in (0..SLICES).map(|slice| trimmed::<Job>(job_of(&jobset, slice))) {
        workload.set_job(uid(&job.metadata).into(), Some(job));
    }
    pods.iter().for_each(|pod| drop(workload.set_pod(uid(&pod.metadata).into(), Some(pod.clone()))));
    let workload = Arc::new(workload);
    let nodes: Vec<_> =
        (0..pods.len()).map(|number| trimmed::<Node>(fleet::node(number, NODES_A_DOMAIN))).collect();

    let rules = PlannerConfig::new(vec!["rack".into()], Duration::from_secs(300));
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

/// As the server's watches keep it.
pub fn trimmed<K: DeserializeOwned + Indexed>(object: Value) -> Arc<K> {
    let mut object: K = serde_json::from_value(object).unwrap();
    object.trim();
    Arc::new(object)
}

/// Its name is its UID too, as with its Jobs and pods.
pub fn injected(jobset: JobSet, name: &str) -> Value {
    let mut jobset = jobset.with(&format!("metadata: {{name: {name}, uid: {name}, namespace: team}}")).0;
    let installation = Installation { topology_keys: vec!["rack".into()], ..Default::default() };
    on_create(&mut jobset, &Default::default(), &installation).unwrap();
    jobset
}

pub fn job_of(jobset: &Value, slice: usize) -> Value {
    child(jobset, slice, ("JobSet", &jobset["metadata"]), slice, "")
}

pub fn pod_of(jobset: &Value, slice: usize, index: usize) -> Value {
    child(jobset, slice, ("Job", &job_of(jobset, slice)["metadata"]), index, "/template/spec")
}

/// `spec` points into that of the Job's template.
fn child(jobset: &Value, slice: usize, (kind, owner): (&str, &Value), number: usize, spec: &str) -> Value {
    let name = format!("{}-{number}", owner["name"].as_str().unwrap());
    let labels = json!({
        "jobset.sigs.k8s.io/replicatedjob-name": "w",
        "jobset.sigs.k8s.io/job-index": slice.to_string(),
        "jobset.sigs.k8s.io/jobset-uid": jobset["metadata"]["uid"],
    });
    let owner = json!({"apiVersion": "v1", "kind": kind, "name": owner["name"], "uid": owner["uid"], "controller": true});
    json!({
        "metadata": {"name": name, "uid": name, "namespace": "team", "labels": labels, "ownerReferences": [owner]},
        "spec": jobset["spec"]["replicatedJobs"][0]["template"]["spec"].pointer(spec),
    })
}

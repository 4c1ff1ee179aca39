//! From a JobSet's creation until all its pods are bound, a domain to each slice.

use std::collections::{HashMap, HashSet};

use barrier_tests::{jobset::JobSet, space::Space};
use serde_json::Value;

use crate::{
    fleet::{self, Limits, NODES, NODES_A_DOMAIN},
    report::Report,
    rounds,
};

pub fn run(report: &mut Report, limits: Limits) {
    let (space, name) = (Space::new(), format!("place{}", limits.infix()));
    fleet::add_nodes(NODES);
    let plain = JobSet::new([fleet::job("w", 20, 30, 4)]);
    let ours = plain.clone().setting("exclusive-topology", "rack");
    let theirs = plain
        .unlabelled()
        .with("metadata: {annotations: {alpha.jobset.sigs.k8s.io/exclusive-topology: rack}}");
    let place = |jobset: &JobSet| {
        let (took, pods) = limits.bind(&space, std::slice::from_ref(jobset), 600);
        assert!(shares_no_domain(&pods));
        fleet::await_untainted();
        took
    };
    let times: Vec<_> = (0..rounds()).map(|_| [&ours, &theirs].map(place)).collect();
    let [ours, theirs] = report.medians([&format!("{name}_ms"), &format!("{name}_leader_ms")], &times);
    report.set(&format!("{name}_vs_leader"), ours / theirs);
}

fn shares_no_domain(pods: &[Value]) -> bool {
    let mut domains: HashMap<_, HashSet<_>> = HashMap::new();
    for pod in pods {
        let node: usize =
            pod["spec"]["nodeName"].as_str().unwrap().trim_start_matches("fleet-").parse().unwrap();
        domains
            .entry(node / NODES_A_DOMAIN)
            .or_default()
            .insert(pod["metadata"]["labels"]["job-name"].to_string());
    }
    domains.values().all(|jobs| jobs.len() == 1)
}

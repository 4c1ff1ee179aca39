//! From a JobSet's creation until all its pods are bound, a domain to each slice.

use std::collections::{HashMap, HashSet};

use barrier_tests::{jobset::JobSet, space::Space};

use crate::{
    fleet::{self, NODES, NODES_A_DOMAIN},
    report::Report,
    rounds,
};

pub fn run(report: &mut Report) {
    let space = Space::new();
    fleet::add_nodes(NODES);
    let plain = JobSet::new([fleet::job("w", (NODES / NODES_A_DOMAIN) as u32, NODES_A_DOMAIN as u32, 1)]);
    let ours = plain.clone().setting("exclusive-topology", "rack");
    let theirs = plain
        .unlabelled()
        .with("metadata: {annotations: {alpha.jobset.sigs.k8s.io/exclusive-topology: rack}}");
    let place = |jobset: &JobSet| {
        fleet::settle();
        let (took, pods) = fleet::bind(&space, std::slice::from_ref(jobset), NODES);
        let mut domains: HashMap<_, HashSet<_>> = HashMap::new();
        for pod in &pods {
            let node: usize =
                pod["spec"]["nodeName"].as_str().unwrap().trim_start_matches("fleet-").parse().unwrap();
            domains
                .entry(node / NODES_A_DOMAIN)
                .or_default()
                .insert(pod["metadata"]["labels"]["job-name"].to_string());
        }
        assert!(domains.values().all(|jobs| jobs.len() == 1), "a domain is shared");
        fleet::clear(&space);
        fleet::await_untainted();
        eprintln!("{took:.1?}");
        took
    };
    let times: Vec<_> = (0..rounds()).map(|_| [&ours, &theirs].map(place)).collect();
    let ours = report.median("place_ms", times.iter().map(|round| round[0]));
    let theirs = report.median("place_leader_ms", times.iter().map(|round| round[1]));
    report.set("place_vs_leader", ours / theirs);
}

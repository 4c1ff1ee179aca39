//! From a JobSet's creation until all its pods are bound, a domain to each slice.

use std::collections::{HashMap, HashSet};

use barrier_tests::{jobset::JobSet, space::Space};
use serde_json::Value;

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
    // Once, what any placement costs at the least: the same pods, on any nodes.
    let floor = plain.unlabelled();
    let theirs =
        floor.clone().with("metadata: {annotations: {alpha.jobset.sigs.k8s.io/exclusive-topology: rack}}");
    let place = |(jobset, is_exclusive): (&JobSet, bool)| {
        fleet::settle();
        let (took, pods) = fleet::bind(&space, std::slice::from_ref(jobset), NODES);
        assert_eq!(shares_no_domain(&pods), is_exclusive);
        fleet::clear(&space);
        fleet::await_untainted();
        eprintln!("{took:.1?}");
        took
    };
    report.median("place_floor_ms", [place((&floor, false))]);
    let times: Vec<_> = (0..rounds()).map(|_| [(&ours, true), (&theirs, true)].map(place)).collect();
    let [ours, theirs] = report.medians(["place_ms", "place_leader_ms"], &times);
    report.set("place_vs_leader", ours / theirs);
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

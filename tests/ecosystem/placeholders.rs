//! What placeholders write to etcd while the domains that they must list keep changing.

use std::{collections::BTreeSet, process::Command, thread::sleep, time::Duration};

use barrier_tests::{
    jobset::{Job, JobSet},
    lab::run,
    nodes::Nodes,
    placement::placeholders,
    space::Space,
    until,
};

/// All that its clients have sent it.
fn bytes_to_etcd() -> f64 {
    let metrics = run(Command::new("curl").args(["--silent", "http://127.0.0.1:2379/metrics"]), "").unwrap();
    let sample =
        metrics.lines().find_map(|line| line.strip_prefix("etcd_network_client_grpc_received_bytes_total "));
    sample.unwrap().parse().unwrap()
}

#[test]
fn placeholders_that_list_a_thousand_domains_write_under_10_mb_a_minute() {
    let space = Space::alone();
    let nodes = Nodes::new(&space);
    let jobset = |name: &str, slices, pods| {
        let job = nodes.host(Job::new("w", slices, pods), 1);
        JobSet::new([job]).named(name).setting("exclusive-topology", "pool")
    };
    let claim = |name: &str, pools: u32| {
        (0..pools).for_each(|pool| drop(nodes.bare(&format!("{name}-tpu-v5p-256-{pool:04}"), 1)));
        space.create(&jobset(name, pools, 1));
        space.scheduled(name, pools as usize, 0);
    };
    (0..11).for_each(|number| claim(&format!("busy-{number}"), 90));
    space.create(&jobset("train", 10, 60));
    let first = until("600 placeholders", || placeholders(&space), |pods| pods.len() == 600);
    let uids = |pods: &[serde_json::Value]| {
        BTreeSet::from_iter(pods.iter().map(|it| it["metadata"]["uid"].to_string()))
    };

    let minute = |number: u32| {
        let before = bytes_to_etcd();
        claim(&format!("late-{number}"), 1);
        // The period of a measurement, not a wait for anything.
        sleep(Duration::from_secs(60));
        (bytes_to_etcd() - before) / 1e6
    };
    // The first has the end of their creation.
    let megabytes = Vec::from_iter((0..4).map(minute)).split_off(1);
    let renewed = uids(&placeholders(&space)).difference(&uids(&first)).count();
    println!(
        "each has {} bytes; {renewed} were made again; MB a minute: {megabytes:.1?}",
        first[0].to_string().len()
    );
    assert!(renewed > 0 && megabytes.iter().all(|&it| it < 10.0));
}

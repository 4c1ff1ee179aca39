//! What placeholders write to etcd while the domains that they must list keep changing.

use std::{process::Command, thread::sleep, time::Duration};

use barrier_tests::{
    history::is_bound,
    jobset::{Job, JobSet},
    lab::run,
    nodes::Nodes,
    placement::placeholders,
    space::Space,
    until,
};
use serde_json::Value;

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
    let add_pools = |name: &str, pools: u32| {
        (0..pools).for_each(|pool| drop(nodes.bare(&format!("{name}-tpu-v5p-256-{pool:04}"), 1)))
    };
    add_pools("busy", 990);
    space.create(&jobset("busy", 990, 1));
    until(
        "half of them to be bound",
        || space.live_pods("busy").iter().filter(|pod| is_bound(pod)).count(),
        |&pods| pods > 495,
    );
    space.scheduled("busy", 990, 0);
    space.create(&jobset("train", 100, 6));
    let first = until("placeholders", || placeholders(&space), |pods| pods.len() >= 10);

    let minute = |number: u32| {
        let before = bytes_to_etcd();
        for name in (0..3).map(|third| format!("late-{number}-{third}")) {
            add_pools(&name, 1);
            space.create(&jobset(&name, 1, 1));
            // The period of a measurement, not a wait for anything.
            sleep(Duration::from_secs(20));
        }
        (bytes_to_etcd() - before) / 1e6
    };
    // The first has the end of their creation.
    let megabytes = Vec::from_iter((0..3).map(minute)).split_off(1);
    println!("each has {} bytes; MB a minute: {megabytes:.1?}", first[0].to_string().len());
    assert!(megabytes.iter().all(|&it| it < 10.0));

    let pool = nodes.bare("new", 6);
    let is_in_it = |pod: &&Value| pool.iter().any(|node| pod["spec"]["nodeName"] == *node);
    until(
        "a slice to fill a new pool",
        || placeholders(&space).iter().filter(is_in_it).count(),
        |&pods| pods == 6,
    );
}

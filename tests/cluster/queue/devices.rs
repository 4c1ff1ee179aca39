//! DRA devices, with real ResourceSlices and the real scheduler.

use barrier_tests::{
    devices::Devices,
    history::{History, is_bound, jobsets},
    jobset::{Job, JobSet},
    nodes::Nodes,
    placement::pools,
    space::Space,
};

/// Pool "a" has two nodes without devices, and pool "b" two with one each.
fn two_pools(space: &Space) -> (Nodes, Devices, Job) {
    let (nodes, devices) = (Nodes::new(space), Devices::new(space));
    nodes.bare("a", 2);
    nodes.bare("b", 2).iter().for_each(|node| devices.add_to(node));
    let pair = nodes.host(Job::new("w", 1, 2), 12);
    (nodes, devices, pair)
}

#[test]
fn a_jobset_finds_devices_by_claim_or_by_a_resource_that_no_node_advertises() {
    for ask in [Devices::claimed_by, Devices::requested_by] {
        let space = Space::new();
        let (nodes, devices, pair) = two_pools(&space);
        let jobset = JobSet::new([ask(&devices, pair)]);
        for (name, jobset) in [
            ("control", jobset.clone().unlabelled()),
            ("strict", jobset.clone().setting("admission", "strict")),
            ("placed", jobset.setting("exclusive-topology", "pool")),
        ] {
            space.create(&jobset.named(name));
            assert_eq!(pools(&space, &nodes, name, 2), ["b"]);
            space.delete(&format!("jobsets/{name}"));
        }
    }
}

#[test]
fn under_strict_a_jobset_whose_devices_are_taken_gets_no_node() {
    let space = Space::new();
    let (_nodes, devices, pair) = two_pools(&space);
    let (history, pair) = (History::begin(&space), devices.claimed_by(pair));
    space.create(&JobSet::new([pair.clone().job("parallelism: 1")]).named("other").unlabelled());
    space.scheduled("other", 1, 0);
    space.create(&JobSet::new([pair.clone()]).setting("admission", "strict"));
    space.admission("train", |status| status.message == format!("needs 1 {} more", devices.resource()));

    space.create(&JobSet::new([pair]).named("control").unlabelled());
    space.scheduled("control", 1, 1);
    assert!(history.moments().iter().all(|moment| !jobsets(moment, is_bound).contains("train")));
    ["control", "other"].iter().for_each(|name| space.delete(&format!("jobsets/{name}")));
    space.scheduled("train", 2, 0);
}

//! Spares on a full cluster, beside a rival that waits.

use barrier_tests::{
    history::is_bound,
    jobset::{Job, JobSet},
    nodes::Nodes,
    space::{Space, Start},
    until,
};
use serde_json::json;

fn gang(job: Job) -> JobSet {
    JobSet::new([job.staying()])
        .in_place()
        .setting("preflight", "/witness check")
        .setting("bad-node-exit-codes", "43")
        .setting("spares", "1")
}

fn await_spares(space: &Space, ready: i32) {
    space.status("its spares", |status| {
        status.spares.as_ref().is_some_and(|it| (it.ready, it.wanted) == (ready, 1))
    });
}

fn spare_nodes(space: &Space) -> Vec<String> {
    let pods = space.list("pods?labelSelector=jobset-barrier.dev/spare-for");
    pods.iter().filter_map(|pod| pod["spec"]["nodeName"].as_str().map(String::from)).collect()
}

fn rank(starts: &[Start], rank: &str) -> (String, String) {
    let start = starts.iter().find(|start| &start["BARRIER_RANK"] == rank).unwrap();
    (start["POD"].to_owned(), start["NODE"].to_owned())
}

#[test]
fn rank_0_moves_to_the_spares_node_before_a_waiting_pod_can_and_the_jobset_completes() {
    let space = Space::new();
    let (rival, nodes) = (space.sibling(), Nodes::new(&space));
    nodes.real("a", 3);
    let jobset = gang(nodes.host(Job::new("w", 1, 2), 1));
    let apply = || space.kubectl(&["apply", "--filename=-"], &space.manifest(&jobset)).unwrap();
    apply();
    let first = space.round(1, 2);
    await_spares(&space, 1);
    apply();
    let (warm, (lost, bad)) = (spare_nodes(&space).remove(0), rank(&first, "0"));
    let ready = space.kubectl(&["get", "barriers", "--no-headers"], "").unwrap();
    assert_eq!(Vec::from_iter(ready.split_whitespace().take(5)), ["train", "Released", "2", "2", "1"]);
    space.explains("train", &["spares: 1 of 1 ready"]);

    // With no label, it takes the first node that is free.
    rival.create(&JobSet::new([nodes.host(Job::new("w", 1, 1).staying(), 1)]).unlabelled());
    rival.scheduled("train", 0, 1);
    space.end(&lost, 43);
    let second = space.round(2, 2);
    assert_eq!((rank(&second, "0").1, rank(&second, "1")), (warm.clone(), rank(&first, "1")));
    assert_eq!(space.pod("train-w-0-0")["spec"]["hostname"], "train-w-0-0");
    assert_eq!(rival.started(1)[0]["NODE"], bad);
    assert!(space.event("SpareUsed").contains(&warm));
    until(
        "the history",
        || space.barrier("history train").unwrap(),
        |it| it.contains(&format!("a spare gave {warm}")) && it.contains("spares  "),
    );

    await_spares(&space, 0);
    let added = nodes.real("a", 1);
    await_spares(&space, 1);
    assert_eq!(spare_nodes(&space), added);
    space.patch("jobsets/train", json!({"spec": {"suspend": true}}));
    until("the spare to go", || spare_nodes(&space), Vec::is_empty);
    space.patch("jobsets/train", json!({"spec": {"suspend": false}}));
    space.started(6);
    await_spares(&space, 1);
    space.end("all", 0);
    assert_eq!(space.ends("train", "Completed")["status"]["restarts"], 0);
    until("the spare to go", || spare_nodes(&space), Vec::is_empty);
    space.started(6);
}

#[test]
fn a_slice_of_spares_takes_over_and_keeps_a_placed_rival_out_of_its_pool() {
    let space = Space::new();
    let (rival, nodes) = (space.sibling(), Nodes::new(&space));
    ["a", "b", "c"].into_iter().for_each(|pool| drop(nodes.real(pool, 1)));
    let slices = |count| nodes.host(Job::new("w", count, 2), 2);
    space.create(&gang(slices(2)).setting("exclusive-topology", "pool"));
    space.status("its domains", |status| status.domains.len() == 2);
    rival.create(&JobSet::new([slices(1).staying()]).setting("exclusive-topology", "pool"));
    let first = space.round(1, 4);
    await_spares(&space, 1);
    let warm = spare_nodes(&space).remove(0);
    assert!(!rival.list("pods").iter().any(is_bound));

    space.end(&rank(&first, "1").0, 43);
    let second = space.round(2, 4);
    assert_eq!(["0", "1"].map(|it| rank(&second, it).1), [warm.clone(), warm]);
    assert_eq!(["2", "3"].map(|it| rank(&second, it)), ["2", "3"].map(|it| rank(&first, it)));
    rival.started(2);
}

//! Nodes on which commands crash, and checks fail.

use barrier_kube::admission::Policy;

use super::scenario::FOR_EVER;
use crate::{
    autoscaler::NodeGroup,
    model::YIELD_AFTER,
    spec::{JobSetSpec, NodeSpec, PartSpec, Rule, jobset, nodes, placed, pods, pools},
    world::World,
};

fn fragile(part: PartSpec) -> JobSetSpec {
    JobSetSpec { is_fragile: true, runs_for: FOR_EVER, ..jobset([part]) }
}

fn checked(part: PartSpec) -> JobSetSpec {
    JobSetSpec { has_preflight: true, ..fragile(part) }
}

fn with_faulty(
    nodes: Vec<NodeSpec>,
    faulty: &[usize],
    jobsets: impl Into<Vec<JobSetSpec>>,
    seed: u64,
) -> World {
    let mut world = World::new(nodes, jobsets, seed);
    faulty.iter().for_each(|&node| world.cluster.machines[node].is_faulty = true);
    world
}

#[test]
fn a_command_that_fails_on_one_node_is_off_it_after_two_restarts() {
    for seed in 0..20 {
        for (part, nodes) in [
            (placed(1, 2), pools(&["a", "b"], 2)),
            (placed(1, 2), pools(&["a"], 3)),
            (pods(3), pools(&["a"], 4)),
        ] {
            let seats = part.width as usize;
            let mut world = with_faulty(nodes, &[0], [fragile(part)], seed);
            world.run(40);
            assert!(
                world.nodes(0).len() == seats && !world.nodes(0).contains(&0) && world.restarts(0) <= 2,
                "{world}"
            );
            assert_eq!(world.avoided(0), vec!["n0"; world.restarts(0) as usize / 2]);
        }
    }
}

#[test]
fn another_jobset_still_uses_that_node() {
    let mut world = with_faulty(pools(&["a", "b"], 2), &[0], [fragile(placed(1, 2))], 0);
    world.until(30, "it has moved", |world| world.pools(0) == ["b", "b"]);
    world.add_jobset(jobset([pods(2)]));
    world.until(5, "the other starts", |world| world.nodes(1) == [0, 1]);
}

#[test]
fn a_command_that_fails_everywhere_ends_up_blaming_no_node() {
    for (seed, width) in (0..10).flat_map(|seed| [(seed, 1), (seed, 2)]) {
        let mut world = with_faulty(pools(&["a", "b"], 2), &[0, 1, 2, 3], [fragile(placed(1, width))], seed);
        world.until(60, "it has failed four times", |world| world.restarts(0) == 4);
        world.throughout(40, "no node is blamed", |world| world.avoided(0).is_empty());
        assert!(width == 1 || world.events(0, "NodeAvoided").is_empty(), "{world}");
    }
}

#[test]
fn with_nowhere_else_to_go_it_runs_on_the_node_that_it_suspects() {
    // Under the last rule, the estimate sees room in another pool that the scheduler refuses.
    let hidden = |part| PartSpec { rule: Some(Rule::HiddenPool("a")), ..part };
    for (part, names) in [
        (placed(1, 2), &["a"][..]),
        (pods(2), &["a"]),
        (hidden(pods(2)), &["a", "b"]),
        (hidden(placed(1, 2)), &["a", "b"]),
    ] {
        let mut world = with_faulty(pools(names, 2), &[0], [fragile(part)], 0);
        world.until(30, "it is suspected", |world| world.avoided(0) == ["n0"] && world.restarts(0) == 2);
        world.cluster.machines[0].is_faulty = false;
        world.until(15, "it runs there", |world| world.nodes(0) == [0, 1]);
    }
}

#[test]
fn pods_that_fail_their_check_end_up_on_good_nodes_with_no_restart() {
    for seed in 0..20 {
        for (part, nodes, faulty) in [
            (pods(2), pools(&["a"], 4), [0, 1]),
            (pods(1), pools(&["a"], 3), [0, 1]),
            (placed(1, 2), pools(&["a"], 4), [0, 1]),
            (placed(1, 2), pools(&["a", "b"], 2), [0, 1]),
            (placed(2, 2), pools(&["a", "b", "c", "d"], 2), [0, 2]),
        ] {
            let seats = (part.slices * part.width) as usize;
            let policy = [Policy::Ordered, Policy::Strict, Policy::Off][seed as usize % 3];
            let mut world = with_faulty(nodes, &faulty, [JobSetSpec { policy, ..checked(part) }], seed);
            world.until(15, "it runs", |world| world.nodes(0).len() == seats);
            assert!(
                world.nodes(0).iter().all(|node| !faulty.contains(node)) && world.restarts(0) == 0,
                "{world}"
            );
            assert_eq!(world.promises.starts, seats);
        }
    }
}

#[test]
fn a_replacement_that_was_let_through_before_its_node_failed_does_not_blame_the_check() {
    for seed in 0..60 {
        let jobset = JobSetSpec { parts: vec![pods(1); 3], ..checked(pods(1)) };
        let mut world = with_faulty(nodes(4, "a", 3), &[0, 1, 2], [jobset], seed);
        world.cluster.dice.is_stormy = true;
        world.until(120, "it runs or fails", |world| world.promises.starts == 3 || world.restarts(0) > 0);
        assert_eq!(world.restarts(0), 0, "seed {seed}: {world}");
    }
}

#[test]
fn a_replacement_that_fails_its_check_leaves_running_peers_alone() {
    let mut world =
        with_faulty(pools(&["a"], 2), &[], [JobSetSpec { is_fragile: false, ..checked(pods(2)) }], 0);
    world.kubelets.waits_for_peers = true;
    world.until(5, "it runs", |world| world.nodes(0) == [0, 1]);
    world.cluster.machines[0].is_faulty = true;
    world.until(10, "it is found", |world| world.avoided(0) == ["n0"]);
    let peer = world.running(0);
    world.cluster.add_node(pools(&["a"], 1)[0]);
    world.until(10, "it is whole", |world| world.nodes(0) == [1, 2]);
    assert!(world.running(0).contains(&peer[0]));
}

#[test]
fn a_slice_that_finds_a_bad_node_in_every_pool_says_so_while_it_waits() {
    let mut world =
        World::new(pools(&["a", "b"], 2), [JobSetSpec { has_preflight: true, ..jobset([placed(1, 2)]) }], 0);
    [0, 2].into_iter().for_each(|node| world.cluster.machines[node].is_faulty = true);
    world.until(30, "it says so", |world| {
        world.status(0).message.contains("n0, n2 failed the preflight check")
    });
}

#[test]
fn a_node_that_failed_is_tried_again_only_if_there_is_no_other_and_is_forgiven_once_it_passes() {
    let mut world = with_faulty(pools(&["a"], 2), &[0], [checked(pods(2))], 0);
    world.run(3 * YIELD_AFTER + 10);
    let node = world.status(0).avoided_nodes.remove(0);
    assert_eq!(
        (node.failures, &*node.message),
        (4, "the preflight check failed, as it exited with code 1\nXid 79"),
        "{world}"
    );
    world.cluster.machines[0].is_faulty = false;
    world.until(YIELD_AFTER + 5, "it runs", |world| world.nodes(0) == [0, 1] && world.avoided(0).is_empty());
    assert_eq!(world.restarts(0), 0);
}

#[test]
fn it_waits_for_a_good_node_that_is_busy_or_that_an_autoscaler_adds() {
    let busy = JobSetSpec { runs_for: 100, ..jobset([PartSpec { pool: Some("b"), ..pods(1) }]) };
    let mut world =
        with_faulty(pools(&["a", "b"], 1), &[0], [busy, JobSetSpec { arrives: 3, ..checked(pods(1)) }], 0);
    world.until(120, "it runs", |world| world.nodes(1) == [1]);
    assert_eq!((world.restarts(1), world.status(1).avoided_nodes[0].failures), (0, 1));

    for part in [pods(2), placed(1, 2)] {
        let mut world = with_faulty(pools(&["a"], 2), &[0], [checked(part)], 0);
        world.autoscaler.groups = vec![NodeGroup { node: pools(&["a"], 1)[0], size: 3, delay: 5 }];
        world.until(YIELD_AFTER, "it runs", |world| world.nodes(0) == [1, 2]);
    }
}

#[test]
fn a_check_that_no_node_passes_fails_every_attempt_and_is_blamed() {
    for (part, count) in [(pods(1), 8), (pods(2), 2), (placed(1, 2), 2), (placed(1, 2), 8)] {
        let nodes = pools(&["a", "b", "c", "d"][..count / 2], 2);
        let mut world = with_faulty(nodes, &Vec::from_iter(0..count), [checked(part)], 0);
        world.until(YIELD_AFTER + 10, "an attempt fails", |world| world.restarts(0) == 1);
        world.until(10, "the next fail at once", |world| world.restarts(0) == 3);
        let blame = world.events(0, "PreflightFailed")[0].to_owned();
        assert!(
            blame.contains("failed on every node that was tried") && blame.ends_with("code 1: Xid 79"),
            "{blame}"
        );
        assert_eq!((world.avoided(0).len(), world.promises.starts), (0, 0));
    }
}

#[test]
fn a_check_that_was_blamed_for_want_of_other_nodes_is_tried_on_those_once_they_are_back() {
    let checked = JobSetSpec { has_preflight: true, ..jobset([placed(1, 1)]) };
    let mut world = World::new(pools(&["a"], 2), [checked], 0);
    world.cluster.machines[0].is_faulty = true;
    world.cluster.cordon(1, true);
    world.until(90, "the check is blamed", |world| world.restarts(0) == 1);
    world.cluster.cordon(1, false);
    world.until(90, "it has run", |world| world.is_complete(0));
}

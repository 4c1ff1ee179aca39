//! Stored objects that are deleted, too new or too large, and watches that lag behind them.

use super::scenario::FOR_EVER;
use crate::{
    leader::Kind,
    spec::{JobSetSpec, NodeSpec, PartSpec, jobset, nodes, pods},
    world::World,
};

fn placed(width: u32) -> JobSetSpec {
    JobSetSpec { runs_for: FOR_EVER, ..jobset([PartSpec { is_placed: true, ..pods(width) }]) }
}

/// One slice runs in the only pool, and leaves a node of it idle. Another waits for the pool.
fn contested_pool() -> World {
    let mut world = World::new(nodes(2, "a", 1), [placed(1), JobSetSpec { arrives: 5, ..placed(1) }], 0);
    world.run(10);
    assert_eq!((world.running(0).len(), world.owners()), (1, vec![Some(0); 2]));
    world
}

fn keeps_the_pool(world: &World) -> bool {
    world.owners() == [Some(0); 2] && world.ungated(1) == 0 && world.running(0).len() == 1
}

#[test]
fn a_running_slice_keeps_its_domain_when_the_ledger_and_then_the_leader_are_lost() {
    let mut world = contested_pool();
    world.cluster.ledger = None;
    world.fail_over(&[]);
    world.throughout(60, "the running slice keeps its pool", keeps_the_pool);
    assert_eq!(world.cluster.ledger.unwrap().spec.job_sets[0].claims[0].value, "a");
}

#[test]
fn a_new_leader_whose_watch_lags_drops_no_claim() {
    for kind in [Kind::JobSet, Kind::Job, Kind::Pod] {
        let mut world = contested_pool();
        world.fail_over(&[kind]);
        world.throughout(60, "the running slice keeps its pool", keeps_the_pool);
        world.leader.as_mut().unwrap().stalled.clear();
        world.throughout(10, "the running slice keeps its pool", keeps_the_pool);
    }
}

#[test]
fn the_status_keeps_its_domains_and_its_place_in_line_until_a_new_planner_reports() {
    for lagging in [&[][..], &[Kind::Job], &[Kind::Pod]] {
        let mut world = contested_pool();
        world.fail_over(lagging);
        world.throughout(30, "one shows its domain, and the other its place", |world| {
            let (running, queued) = (world.status(0), world.status(1));
            running.domains.iter().map(|domain| &domain.value).eq(["a"])
                && running.admission.is_some_and(|admission| admission.admitted)
                && queued.admission.is_some_and(|admission| admission.position == Some(1))
        });
    }
}

#[test]
fn the_domain_of_a_jobset_that_was_deleted_while_nobody_led_is_given_back() {
    let mut world = contested_pool();
    world.leader = None;
    world.cluster.jobsets.remove(0);
    world.run(5);
    world.fail_over(&[]);
    world.until(5, "the other slice runs there", |world| world.running(1).len() == 1);
}

#[test]
fn a_lost_record_is_reported_and_gives_no_replacement_a_rank_that_is_in_use() {
    for (is_indexed, lost_pod) in [(false, 0), (false, 1), (false, 2), (true, 1)] {
        let mut world = World::new(
            nodes(3, "a", 1),
            [JobSetSpec { is_indexed, runs_for: FOR_EVER, ..jobset([pods(3)]) }],
            0,
        );
        world.run(10);
        world.cluster.records.clear();
        world.fail_over(&[]);
        world.until(5, "an Event tells of the loss", |world| world.events(0, "RecordLost").len() == 1);
        world.cluster.delete_pod(world.running(0)[lost_pod]);
        // Every step checks that no rank is used twice.
        world.until(20, "all run again", |world| world.running(0).len() == 3);
        assert_eq!(world.restarts(0), i32::from(!is_indexed));
    }
}

#[test]
fn a_release_stands_for_a_pod_that_a_new_leader_sees_late() {
    let spec = JobSetSpec { is_indexed: false, runs_for: FOR_EVER, ..jobset([pods(3)]) };
    let mut world = World::new(nodes(3, "a", 1), [spec], 0);
    world.run(10);
    world.fail_over(&[Kind::Pod]);
    world.run(5);
    world.leader.as_mut().unwrap().stalled.clear();
    world.cluster.delete_pod(world.running(0)[2]);
    world.until(20, "all run again", |world| world.running(0).len() == 3);
    assert_eq!((world.restarts(0), world.events(0, "RecordLost").len()), (0, 0));
}

#[test]
fn a_pod_that_went_while_nobody_led_leaves_the_next_record() {
    let mut world = World::new(nodes(2, "a", 1), [JobSetSpec { runs_for: FOR_EVER, ..jobset([pods(2)]) }], 0);
    let sizes = [(); 4].map(|()| {
        world.until(20, "both run", |world| world.running(0).len() == 2);
        world.leader = None;
        world.cluster.delete_pod(world.running(0)[0]);
        world.run(5);
        world.fail_over(&[]);
        world.cluster.records[&0].spec.data.0.len()
    });
    assert!(sizes[3] <= sizes[1], "{sizes:?}");
}

#[test]
fn a_record_that_is_too_new_is_reported_and_left_as_it_is_and_the_timeout_still_applies() {
    let mut world = World::new(nodes(1, "a", 1), [JobSetSpec { timeout: Some(60), ..jobset([pods(2)]) }], 0);
    world.run(5);
    // In protobuf: field 1, the format's version, is 99.
    world.cluster.records.get_mut(&0).unwrap().spec.data.0 = vec![0x08, 99];
    world.fail_over(&[]);
    world.cluster.add_node(NodeSpec { pool: "a", cpus: 1 });
    world
        .until(5, "the status says why", |world| world.status(0).message.contains("upgrade the coordinator"));
    assert_eq!(world.events(0, "RecordRefused").len(), 1);
    world.until(70, "the attempt has timed out", |world| world.restarts(0) == 1);
    assert_eq!((world.promises.starts, &world.cluster.records[&0].spec.data.0), (0, &vec![0x08, 99]));
}

#[test]
fn a_full_ledger_keeps_what_it_has_and_lets_nobody_else_through() {
    let mut world = World::new([nodes(1, "a", 1), nodes(1, "b", 1)].concat(), [placed(1)], 0);
    world.run(10);
    let (owners, stored) =
        (world.owners(), serde_json::to_vec(&world.cluster.ledger.as_ref().unwrap().spec.job_sets).unwrap());
    world.leader.as_mut().unwrap().planner.set_ledger_limit(stored.len() * 3 / 2);
    world.add_jobset(placed(1));
    world.throughout(30, "marks and gates stay", |world| world.owners() == owners && world.ungated(1) == 0);
    assert!(world.status(1).message.contains("ledger is full"), "{world}");
    world.cluster.jobsets.remove(0);
    world.until(10, "the second runs", |world| world.running(1).len() == 1);
}

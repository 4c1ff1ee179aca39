//! Domains in which the scheduler refuses a slice, for a reason that the estimate does not know.

use super::scenario::FOR_EVER;
use crate::{
    spec::{After, JobSetSpec, PartSpec, Rule, jobset, placed, pods, pools},
    world::World,
};

const POOLS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

fn under(rule: Rule, slices: u32) -> PartSpec {
    PartSpec { rule: Some(rule), ..placed(slices, 2) }
}

#[test]
fn a_slice_ends_up_in_the_only_pool_that_takes_it_with_no_restart() {
    for is_kueues in [false, true] {
        let jobsets = [JobSetSpec { is_kueues, ..jobset([under(Rule::HiddenPool("f"), 1)]) }];
        let mut world = World::new(pools(&POOLS, 2), jobsets, 0);
        world.until(40, "it runs", |world| world.pools(0) == ["f", "f"]);
        let events = world.events(0, "DomainRefused");
        assert_eq!((world.restarts(0), events.len(), world.yields()[0]), (0, 5, 0), "{world}");
        assert!(events[0].contains("refused p0-0 in pool=a"), "{world}");
    }
}

#[test]
fn its_siblings_keep_their_pods_unless_one_has_the_pool_that_it_needs() {
    for (wanted, pools_there, replaced) in [("c", 3, 2), ("a", 2, 4)] {
        let mut world = World::new(
            pools(&POOLS[..pools_there], 2),
            [jobset([under(Rule::HiddenPoolForLast(wanted), 2)])],
            0,
        );
        world.until(20, "it runs", |world| world.running(0).len() == 4);
        assert_eq!(world.cluster.pod_origins.len(), 4 + replaced, "{world}");
    }
}

#[test]
fn it_waits_for_its_pool_while_that_is_in_use() {
    let first = JobSetSpec { runs_for: 30, ..jobset([PartSpec { pool: Some("b"), ..placed(1, 2) }]) };
    let mut world = World::new(pools(&POOLS[..2], 2), [first, jobset([under(Rule::HiddenPool("b"), 1)])], 0);
    world.until(40, "it runs", |world| world.pools(1) == ["b", "b"]);
}

#[test]
fn a_driver_runs_on_while_its_workers_move() {
    let parts = [
        PartSpec { pool: Some("a"), ..pods(1) },
        PartSpec { after: Some(After::Ready), ..under(Rule::HiddenPool("c"), 1) },
    ];
    let mut world =
        World::new(pools(&POOLS[..3], 2), [JobSetSpec { runs_for: FOR_EVER, ..jobset(parts) }], 0);
    world.until(20, "all run", |world| world.pools(0) == ["a", "c", "c"]);
    assert_eq!(world.running(0)[0], 0, "the driver's first pod");
}

#[test]
fn a_slice_that_no_pool_takes_tries_ever_less_often_and_a_missing_volume_not_at_all() {
    for (rule, moves) in [(Rule::HiddenVeto, 8..=16), (Rule::MissingVolume, 0..=0)] {
        let mut world = World::new(pools(&POOLS[..3], 2), [jobset([under(rule, 1)])], 0);
        world.throughout(2000, "no autoscaler is asked", |world| world.placeholders() == 0);
        assert!(moves.contains(&world.events(0, "DomainRefused").len()), "{world}");
    }
}

#[test]
fn a_refusal_from_before_a_lost_node_was_replaced_moves_no_slice() {
    let mut world = World::new(pools(&POOLS[..2], 2), [jobset([placed(1, 2)])], 0);
    world.until(3, "it has a domain", |world| world.ungated(0) == 2);
    world.cluster.remove_node(0);
    world.run(6);
    // The planner sees the new node, and the scheduler does not use it yet.
    world.cluster.add_node(pools(&["a"], 1)[0]);
    world.cluster.machines[4].is_dead = true;
    world.throughout(8, "it stays", |world| !world.admission_message(0).contains("trying other domains"));
}

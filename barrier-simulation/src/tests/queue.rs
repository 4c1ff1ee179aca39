//! The queue, with no faults.

use std::time::Duration;

use barrier_kube::admission::Policy;

use super::scenario::QUEUED_POLICIES;
use crate::{
    model::YIELD_AFTER,
    spec::{After, JobSetSpec, NodeSpec, PartSpec, Rule, jobset, nodes, placed, pods},
    world::World,
};

fn under(policy: Policy, parts: impl Into<Vec<PartSpec>>) -> JobSetSpec {
    JobSetSpec { policy, ..jobset(parts) }
}

fn all_complete(world: &World) -> bool {
    !world.completed().contains(&false)
}

#[test]
fn five_pairs_pass_through_room_for_three_without_a_yield() {
    for (policy, seed) in
        QUEUED_POLICIES.into_iter().flat_map(|policy| (0..10).map(move |seed| (policy, seed)))
    {
        let mut world = World::new(nodes(3, "a", 1), vec![under(policy, [pods(1), pods(1)]); 5], seed);
        world.throughout(60, "at most the first in line is stuck with one node", |world| {
            let is_refused =
                |id| world.cluster.live_pods(id).any(|(_, pod, _)| !pod.status.conditions.is_empty());
            (0..5).filter(|&id| world.bound(id) == 1 && is_refused(id)).count() <= 1
        });
        assert_eq!((world.completed(), world.yields()), (vec![true; 5], vec![0; 5]), "{world}");
    }
}

#[test]
fn without_the_queue_they_deadlock() {
    let deadlocks = |seed| {
        let mut world = World::new(nodes(3, "a", 1), vec![under(Policy::Off, [pods(1), pods(1)]); 5], seed);
        world.run(200);
        !all_complete(&world)
    };
    assert!((0..20).any(deadlocks));
}

#[test]
fn those_that_fit_go_at_once_and_the_rest_learn_their_place_and_lack() {
    let jobsets =
        [2, 2, 20, 6].map(|count| JobSetSpec { runs_for: 60, ..under(Policy::Strict, [pods(count)]) });
    let mut world = World::new(nodes(1, "a", 8), jobsets, 0);
    world.run(5);
    let told = [0, 1, 2, 3].map(|id| world.status(id).admission.unwrap());
    assert_eq!(
        told.each_ref().map(|told| (told.admitted, told.position, told.message.as_str())),
        [
            (true, None, ""),
            (true, None, ""),
            (false, Some(1), "needs 16 cpu more"),
            (false, Some(2), "needs 2 cpu more")
        ]
    );
}

#[test]
fn a_jobset_without_nodes_goes_and_waits_and_delays_nobody() {
    let absent = |pool| jobset([pods(1), PartSpec { pool: Some(pool), ..pods(2) }]);
    let mut world =
        World::new(nodes(2, "a", 4), [absent("x"), absent("y"), absent("x"), jobset([pods(4)])], 0);
    world.run(10 * YIELD_AFTER);
    assert_eq!([0, 1, 2].map(|id| world.ungated(id)), [3; 3]);
    assert_eq!((world.is_complete(3), world.yields()), (true, vec![0; 4]));
}

#[test]
fn one_that_can_never_fit_yields_to_those_behind_it_at_most_once_in_yield_after() {
    let behind = (1..100).map(|number| JobSetSpec { arrives: number * 10, ..jobset([pods(2)]) });
    let mut world =
        World::new(nodes(4, "a", 1), Vec::from_iter([jobset([pods(5)])].into_iter().chain(behind)), 0);
    world.run(1100);
    assert!(!world.completed()[1..].contains(&false), "{world}");
    assert!((1..=1100 / YIELD_AFTER as usize).contains(&world.yields()[0]), "{world}");
}

#[test]
fn a_big_one_is_not_starved_by_a_stream_of_small_ones() {
    for policy in QUEUED_POLICIES {
        let small =
            |number: u64| JobSetSpec { arrives: number * 2, runs_for: 30, ..under(policy, [pods(1)]) };
        let big = JobSetSpec { arrives: 21, ..under(policy, [PartSpec { cpus: 8, ..pods(2) }]) };
        let mut world = World::new(nodes(2, "a", 8), Vec::from_iter((0..100).map(small).chain([big])), 0);
        world.until(70, "the big one is complete", |world| world.is_complete(100));
        assert_eq!(world.yields()[100], 0, "{policy:?}");
    }
}

#[test]
fn higher_priority_goes_first() {
    for policy in QUEUED_POLICIES {
        let whole =
            |arrives, priority| JobSetSpec { arrives, priority, runs_for: 10, ..under(policy, [pods(2)]) };
        let mut world = World::new(nodes(3, "a", 1), [whole(0, 0), whole(2, 0), whole(5, 1)], 0);
        world.until(100, "the urgent one runs", |world| !world.running(2).is_empty());
        assert!(world.events(1, "Released").is_empty(), "{world}");
    }
}

#[test]
fn a_driver_runs_on_while_the_pods_of_one_that_yielded_are_leaving() {
    let workers = PartSpec { pool: Some("nowhere"), after: Some(After::Ready), ..pods(1) };
    let all = [
        JobSetSpec { runs_for: 1000, ..jobset([pods(1), workers]) },
        JobSetSpec { arrives: 3, ..jobset([pods(9)]) },
        JobSetSpec { arrives: 6, ..jobset([pods(2)]) },
    ];
    let mut world = World::new(nodes(3, "a", 1), all, 0);
    world.cluster.grace = Duration::from_secs(YIELD_AFTER / 2);
    world.until(2 * YIELD_AFTER, "the large one yields", |world| world.yields()[1] == 1);
    // As if one of its pods had been quick to go.
    world.cluster.add_node(nodes(1, "a", 1)[0]);
    world.until(YIELD_AFTER, "the small one is complete", |world| world.is_complete(2));
    assert_eq!(world.yields()[0], 0, "{world}");
}

#[test]
fn a_launchers_node_is_kept_for_it() {
    for seed in 0..10 {
        let mpi = jobset([pods(3), PartSpec { after: Some(After::Ready), ..pods(1) }]);
        World::new(nodes(6, "a", 1), vec![mpi; 2], seed).until(
            YIELD_AFTER,
            "both are complete",
            all_complete,
        );
    }
}

#[test]
fn quota_that_holds_one_serves_all_in_turn_but_one_that_exceeds_it() {
    for seed in 0..10 {
        let mut world = World::new(nodes(8, "a", 1), [5, 4, 4, 4].map(|count| jobset([pods(count)])), seed);
        world.cluster.limit_pods(4);
        world.until(30 * YIELD_AFTER, "all that fit are complete", |world| {
            world.completed() == [false, true, true, true]
        });
    }
}

#[test]
fn one_that_the_scheduler_refuses_yields_if_another_waits_or_it_is_strict() {
    for (policy, others, yields) in [(Policy::Ordered, 0, 0), (Policy::Ordered, 1, 1), (Policy::Strict, 0, 1)]
    {
        for rule in [Rule::HiddenVeto, Rule::HiddenExclusion] {
            let mut jobsets = vec![under(policy, [PartSpec { rule: Some(rule), ..pods(2) }])];
            jobsets.extend(vec![under(policy, [pods(2)]); others]);
            let mut world = World::new(nodes(1, "a", 2), jobsets, 0);
            world.run(2 * YIELD_AFTER);
            assert_eq!(world.yields()[0], yields, "{world}");
            assert!(!world.completed()[1..].contains(&false), "{world}");
        }
    }
}

#[test]
fn a_jobset_whose_jobs_come_late_soon_loses_its_reservation_and_then_runs() {
    let late = JobSetSpec { jobs_late_by: 100, ..jobset([pods(2)]) };
    let mut world = World::new(nodes(2, "a", 1), [late, JobSetSpec { arrives: 1, ..jobset([pods(2)]) }], 0);
    world.until(25, "the second is complete", |world| world.is_complete(1));
    world.until(100, "both are complete", all_complete);
}

#[test]
fn a_gang_with_a_finished_index_gets_back_the_node_that_a_half_scheduled_jobset_has_taken() {
    let gang = JobSetSpec { restart_limit: Some(1), runs_for: 500, ..jobset([pods(3)]) };
    let mut world = World::new(nodes(3, "a", 1), [gang], 0);
    world.finish_rank_1();
    world.add_jobset(jobset([pods(2)]));
    world.until(10, "the other has the free node", |world| world.bound(1) == 1);
    let node = world.cluster.pod_origins[world.pod_of(2)].node.unwrap();
    world.cluster.drain(node, true);
    world.until(YIELD_AFTER, "the other has yielded", |world| world.yields() == [0, 1]);
}

#[test]
fn a_slice_takes_the_domain_that_leaves_room_for_its_jobsets_other_pods() {
    let nodes = [("c", 3), ("c", 1), ("a", 4)].map(|(pool, cpus)| NodeSpec { pool, cpus });
    let mut world = World::new(nodes, [jobset([placed(1, 3), PartSpec { cpus: 2, ..pods(2) }])], 0);
    world.until(5, "it runs", |world| world.pools(0) == ["a", "a", "c", "c", "c"]);
}

#[test]
fn a_stuck_jobset_yields_the_domain_that_would_leave_room_for_anothers_other_pods() {
    let nodes = [("a", 1), ("a", 2), ("c", 2)].map(|(pool, cpus)| NodeSpec { pool, cpus });
    let in_pool = |pool, cpus| PartSpec { pool: Some(pool), cpus, ..pods(1) };
    let waiter = JobSetSpec { arrives: 5, ..jobset([PartSpec { cpus: 2, ..placed(1, 1) }, in_pool("c", 2)]) };
    let mut world = World::new(nodes, [jobset([in_pool("a", 1), in_pool("absent", 1)]), waiter], 0);
    world.cluster.drain(1, true);
    world.until(4, "the stuck one has the small node", |world| world.bound(0) == 1);
    world.cluster.drain(1, false);
    world.until(2 * YIELD_AFTER, "the other runs", |world| world.pools(1) == ["a", "c"]);
}

//! Admission while the Job controller is still creating the pods.

use super::scenario::FOR_EVER;
use crate::{
    model::YIELD_AFTER,
    spec::{JobSetSpec, NAMESPACES, NodeSpec, PartSpec, Rule, jobset, nodes, placed, pods, pools},
    world::World,
};

fn slow(nodes: Vec<NodeSpec>, jobsets: impl Into<Vec<JobSetSpec>>) -> World {
    let mut world = World::new(nodes, jobsets.into(), 0);
    world.cluster.pods_a_step = 1;
    world
}

#[test]
fn pods_are_bound_as_they_come_and_all_domains_are_claimed_before_the_first() {
    for (part, claimed) in [(pods(24), 0), (placed(3, 8), 24)] {
        let mut world = slow(pools(&["a", "b", "c"], 8), [jobset([part])]);
        world.until(30, "a pod is bound", |world| world.bound(0) > 0);
        assert!(world.cluster.live_pods(0).count() < 12, "{world}");
        assert_eq!(world.owners().iter().flatten().count(), claimed);
        world.until(60, "it is complete", |world| world.is_complete(0));
    }
}

#[test]
fn no_pod_goes_ahead_of_those_that_a_quota_or_a_policy_keeps_out() {
    let forbidden = PartSpec { rule: Some(Rule::Forbidden), ..pods(1) };
    for (parts, quota) in [(vec![placed(2, 8)], 15), (vec![placed(1, 8), forbidden], 100)] {
        let mut world = slow(pools(&["a", "b"], 8), [jobset(parts)]);
        world.cluster.limit_pods(quota);
        world.throughout(60, "it holds nothing", |world| {
            world.ungated(0) == 0 && world.owners().iter().all(Option::is_none)
        });
        assert!(world.cluster.live_pods(0).count() >= 8, "{world}");
    }
}

#[test]
fn nobody_is_preempted_before_the_last_pod_exists() {
    let neighbour =
        JobSetSpec { namespace: NAMESPACES[1], is_labelled: false, runs_for: FOR_EVER, ..jobset([pods(4)]) };
    let mut world =
        slow(nodes(16, "a", 1), [neighbour, JobSetSpec { priority: 1, arrives: 10, ..jobset([pods(16)]) }]);
    world.until(60, "a pod is let through", |world| world.ungated(1) > 0);
    assert_eq!(world.cluster.live_pods(1).count(), 16);
}

#[test]
fn one_whose_last_pods_never_come_yields_once_and_then_holds_nothing() {
    for part in [pods(16), placed(2, 8)] {
        let rival = JobSetSpec { namespace: NAMESPACES[1], arrives: 20, ..jobset([pods(12)]) };
        let mut world = slow(pools(&["a", "b"], 8), [jobset([part]), rival]);
        // No ResourceQuota shows this limit.
        world.cluster.quota = 12;
        world.until(20, "it holds most nodes", |world| world.bound(0) == 12);
        world.until(2 * YIELD_AFTER, "the rival is complete", |world| world.is_complete(1));
        world.throughout(5 * YIELD_AFTER, "it holds nothing", |world| world.ungated(0) == 0);
        assert_eq!(world.yields(), [1, 0]);
    }
}

#[test]
fn one_that_loses_its_quota_to_pods_that_need_its_nodes_yields_to_them() {
    let rival = JobSetSpec { is_labelled: false, arrives: 2, ..jobset([PartSpec { cpus: 8, ..pods(1) }]) };
    let mut world = slow(nodes(4, "a", 8), [jobset([pods(32)]), rival]);
    world.cluster.limit_pods(32);
    world.until(20, "the quota is used up", |world| world.bound(0) == 31);
    assert_eq!(world.bound(1), 0, "{world}");
    world.until(3 * YIELD_AFTER, "both are complete", |world| world.completed() == [true; 2]);
}

//! Domains that an autoscaler has yet to make.

use barrier_kube::{admission::Policy, call::ApiCall};

use super::scenario::FOR_EVER;
use crate::{
    autoscaler::NodeGroup,
    calls::Fate,
    model::YIELD_AFTER,
    spec::{After, JobSetSpec, NodeSpec, PartSpec, jobset, nodes, placed, pods, pools},
    world::World,
};

/// Pools of two nodes that come after these delays.
fn growing(
    nodes: Vec<NodeSpec>,
    delays: &[(&'static str, u64)],
    jobsets: impl Into<Vec<JobSetSpec>>,
) -> World {
    let mut world = World::new(nodes, jobsets, 0);
    let group = |&(pool, delay)| NodeGroup { node: NodeSpec { pool, cpus: 1 }, size: 2, delay };
    world.autoscaler.groups = delays.iter().map(group).collect();
    world
}

fn lasting(parts: impl Into<Vec<PartSpec>>) -> JobSetSpec {
    JobSetSpec { runs_for: FOR_EVER, ..jobset(parts) }
}

#[test]
fn pools_are_asked_for_at_once_and_early_ones_stay_through_a_failover_until_the_last_has_come() {
    let mut world = growing(vec![], &[("a", 5), ("b", 60), ("c", 170), ("d", 5)], [lasting([placed(3, 2)])]);
    world.throughout(100, "no real pod has a node", |world| world.bound(0) == 0);
    assert!(world.admission_message(0).contains("placeholder pods: 4 of 6 have one"), "{world}");
    world.fail_over(&[]);
    world.until(75, "the last pool has come", |world| world.cluster.nodes.ids().len() == 6);
    world.until(1, "the gates are lifted", |world| world.ungated(0) == 6 && world.placeholders() == 0);
    world.until(3, "it runs", |world| world.pools(0) == ["a", "a", "b", "b", "c", "c"]);
    assert_eq!(
        (&world.autoscaler.orders[..], world.autoscaler.removed_nodes),
        (&[("a", 0), ("b", 0), ("c", 0)][..], 0)
    );
}

#[test]
fn no_autoscaler_is_asked_under_strict_or_past_the_limit_or_for_pods_that_quota_refuses() {
    let world =
        |policy| growing(vec![], &[("a", 1), ("b", 1)], [JobSetSpec { policy, ..jobset([placed(2, 2)]) }]);
    let mut over_quota = world(Policy::Ordered);
    over_quota.cluster.limit_pods(3);
    let limited = world(Policy::Ordered).configured(|rules| rules.max_placeholders = 3);
    for (mut world, why) in
        [(world(Policy::Strict), "found 0 of 2"), (limited, "maxPlaceholders of 3"), (over_quota, "quota")]
    {
        world.throughout(60, "nothing is asked for", |world| world.placeholders() == 0);
        assert!(world.admission_message(0).contains(why), "{world}");
    }
}

#[test]
fn placeholders_go_with_a_deletion_or_a_suspension() {
    let ends: [fn(&mut World); 2] = [
        |world| world.cluster.jobsets.remove(0),
        |world| world.cluster.jobsets.update(0, |it| it.spec.suspend = true),
    ];
    for end in ends {
        let mut world = growing(vec![], &[("a", 1)], [jobset([placed(2, 2)])]);
        world.until(5, "it asks", |world| world.placeholders() == 4);
        end(&mut world);
        world.until(1, "they are gone", |world| world.placeholders() == 0);
    }
}

#[test]
fn a_lost_node_is_replaced_whether_the_pod_or_the_whole_attempt_comes_back() {
    for restarts in [0, 1] {
        let mut world = growing(pools(&["a", "b"], 2), &[("a", 18), ("b", 18)], [lasting([placed(2, 2)])]);
        world.kubelets.waits_for_peers = true;
        world.until(10, "it runs", |world| world.running(0).len() == 4);
        world.cluster.remove_node(0);
        world.cluster.jobsets.update(0, |jobset| jobset.status.restarts = restarts);
        world.run(5);
        world.until(20, "it runs again", |world| world.pools(0) == ["a", "a", "b", "b"]);
        assert_eq!((world.autoscaler.orders.len(), world.autoscaler.removed_nodes), (1, 0), "{world}");
    }
}

#[test]
fn a_jobset_that_is_too_large_for_a_cluster_that_does_not_grow_holds_up_nobody() {
    let later = |spec| JobSetSpec { arrives: 5, ..spec };
    let unlabelled = JobSetSpec { is_labelled: false, ..jobset([pods(4)]) };
    let meek = JobSetSpec { preempts: false, ..unlabelled.clone() };
    for neighbour in [jobset([placed(2, 2)]), jobset([pods(4)]), unlabelled, meek] {
        let mut world = World::new(pools(&["a", "b"], 2), [jobset([placed(3, 2)]), later(neighbour)], 0);
        world.until(5, "its placeholders have the nodes", |world| {
            world.admission_message(0).contains("4 of 6")
        });
        world.until(8, "the neighbour runs", |world| world.running(1).len() == 4);
    }
}

#[test]
fn pools_that_came_for_one_jobset_are_kept_from_the_next_which_asks_after_it() {
    let jobsets = [lasting([placed(2, 2)]), JobSetSpec { arrives: 2, ..lasting([placed(1, 2)]) }];
    let mut world = growing(vec![], &[("a", 5), ("b", 15), ("c", 5)], jobsets);
    world.run(12);
    let waits_for = world.status(1).admission.unwrap().waits_for;
    assert_eq!((world.placeholders(), world.bound(1), waits_for.as_deref()), (4, 0, Some("team/s000")));
    world.until(20, "both run", |world| {
        world.pools(0) == ["a", "a", "b", "b"] && world.pools(1) == ["c", "c"]
    });
}

#[test]
fn a_jobset_that_the_autoscaler_cannot_serve_loses_its_turn() {
    let jobsets = [jobset([placed(3, 2)]), JobSetSpec { arrives: 1, ..jobset([placed(1, 2)]) }];
    let mut world = growing(vec![], &[("a", 5), ("b", 5)], jobsets);
    world.until(YIELD_AFTER + 20, "the second has run", |world| world.is_complete(1));
}

#[test]
fn placeholders_leave_a_small_pool_that_does_not_grow_and_never_enter_one_in_use() {
    let tenant = JobSetSpec { is_labelled: false, ..lasting([PartSpec { pool: Some("busy"), ..pods(1) }]) };
    let there = [nodes(1, "small", 1), nodes(3, "busy", 1)].concat();
    let mut world =
        growing(there, &[("new", 5)], [tenant, JobSetSpec { arrives: 2, ..lasting([placed(1, 2)]) }]);
    world.until(YIELD_AFTER + 15, "it runs", |world| world.pools(1) == ["new", "new"]);
}

#[test]
fn a_driver_starts_so_that_its_workers_can_ask_for_their_pools() {
    let parts =
        [PartSpec { pool: Some("cpu"), ..pods(1) }, PartSpec { after: Some(After::Ready), ..placed(2, 2) }];
    let mut world = growing(nodes(1, "cpu", 1), &[("a", 5), ("b", 10)], [jobset(parts)]);
    world.until(25, "it has run", |world| world.is_complete(0));
}

#[test]
fn placeholders_keep_the_pool_while_its_nodes_cannot_be_marked_and_each_refusal_is_quoted() {
    type Picks = fn(&ApiCall) -> bool;
    let refusals: [(Picks, _, _); 3] = [
        (|request| matches!(request, ApiCall::MarkNode(_)), "cannot mark the node n", 2),
        (|request| matches!(request, ApiCall::UngatePod(_)), "cannot lift the scheduling gate of the pod", 0),
        (|request| matches!(request, ApiCall::CreatePlaceholder(_)), "cannot create the placeholder pod", 0),
    ];
    for (is_picked, quoted, placeholders) in refusals {
        let mut world = growing(vec![], &[("a", 2)], [jobset([placed(1, 2)])]);
        world.interfere(Fate::Refused(403), is_picked);
        world.run(12);
        let (message, events) = (world.status(0).message, world.events(0, "WriteRefused"));
        assert!(message.contains(quoted) && message.contains("status 403"), "{world}");
        assert!(
            matches!(events[..], [event] if event.contains(quoted) && event.contains("status 403")),
            "{world}"
        );
        assert_eq!(world.placeholders(), placeholders);
        world.calls.interference = None;
        world.until(20, "it has run", |world| world.is_complete(0));
    }
}

#[test]
fn a_jobsets_other_pods_wait_until_its_domains_are_tainted() {
    let mut world = World::new(pools(&["a", "b"], 2), [jobset([placed(1, 2), pods(1)])], 0);
    world.interfere(Fate::Delayed, |request| matches!(request, ApiCall::MarkNode(_)));
    world.throughout(5, "all are gated", |world| world.ungated(0) == 0);
    world.calls.interference = None;
    world.until(3, "it runs", |world| world.pools(0) == ["a", "a", "b"]);
}

#[test]
fn the_placeholders_of_a_jobset_that_can_never_start_keep_no_pool_from_growing_for_another() {
    let jobsets = [jobset([placed(3, 1)]), JobSetSpec { arrives: 1, ..jobset([placed(1, 2)]) }];
    let mut world = growing(nodes(1, "a", 1), &[("a", 5)], jobsets);
    world.until(3 * YIELD_AFTER, "the second has run", |world| world.is_complete(1));
}

#[test]
fn a_slice_with_a_finished_index_asks_for_a_pool_that_holds_the_pods_that_will_run_again() {
    let spec = lasting([placed(1, 2)]);
    let in_place = JobSetSpec { restart_limit: Some(1), ..spec.clone() };
    for (spec, pools_run) in
        [(JobSetSpec { progress_timeout: Some(99), ..spec }, &["b"][..]), (in_place, &["c", "c"])]
    {
        let mut world = growing(pools(&["a"], 2), &[], [spec]);
        let group = |(pool, size)| NodeGroup { node: NodeSpec { pool, cpus: 1 }, size, delay: 5 };
        world.autoscaler.groups = [("b", 1), ("c", 2)].map(group).into();
        world.finish_rank_1();
        (0..2).for_each(|node| world.cluster.remove_node(node));
        world.until(60, "it runs again", |world| world.pools(0) == pools_run);
        assert_eq!((world.restarts(0), world.yields()), (0, vec![0]));
    }
}

#[test]
fn placeholders_that_bring_nothing_give_their_nodes_back_and_ask_again_ever_more_rarely() {
    let mut world = growing(vec![], &[("a", 5)], [jobset([placed(2, 2)])]);
    for pause in [1, 2, 4] {
        world.until(10, "one pool has come", |world| world.cluster.bound_placeholders().count() == 2);
        world.until(7 * YIELD_AFTER, "they are dropped", |world| world.placeholders() == 0);
        world.throughout(pause * YIELD_AFTER - 2, "it backs off", |world| world.placeholders() == 0);
        assert!(world.admission_message(0).contains("no node came"), "{world}");
        assert_eq!(world.cluster.nodes.ids(), [0; 0]);
    }
    world.autoscaler.groups.push(NodeGroup { node: NodeSpec { pool: "b", cpus: 1 }, size: 2, delay: 5 });
    world.until(20, "it has run", |world| world.is_complete(0));
}

#[test]
fn the_budget_of_placeholders_goes_to_the_first_in_the_queue_whoever_has_it() {
    let hopeless = jobset([PartSpec { pool: Some("nowhere"), ..placed(2, 2) }]);
    let urgent = JobSetSpec { namespace: "other", priority: 1, arrives: 5, ..jobset([placed(1, 2)]) };
    let mut world =
        growing(vec![], &[("a", 5)], [hopeless, urgent]).configured(|rules| rules.max_placeholders = 4);
    world.until(4, "the first has them all", |world| world.placeholders() == 4);
    world.until(15, "the urgent one runs", |world| {
        assert!(world.placeholders() <= 4);
        world.running(1).len() == 2
    });
}

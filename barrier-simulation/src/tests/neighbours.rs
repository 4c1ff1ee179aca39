//! Situations in which the queue could make a JobSet worse, each beside its control: the same JobSets
//! without the label.

use std::time::Duration;

use barrier_kube::admission::Policy;

use super::scenario::FOR_EVER;
use crate::{
    model::YIELD_AFTER,
    spec::{After, JobSetSpec, NodeSpec, PartSpec, Rule, jobset, nodes, pods},
    world::World,
};

const SEEDS: u64 = 10;
const EXCLUSIONS: [Rule; 3] = [Rule::HostPort, Rule::Spread, Rule::HiddenExclusion];

/// For each seed, a world with the label, or without it. Commands wait for their peers for ever.
fn worlds(is_labelled: bool, nodes: Vec<NodeSpec>, jobsets: &[JobSetSpec]) -> impl Iterator<Item = World> {
    (0..SEEDS).map(move |seed| {
        let jobsets = jobsets.iter().map(|spec| JobSetSpec { is_labelled, ..spec.clone() });
        let mut world = World::new(nodes.clone(), Vec::from_iter(jobsets), seed);
        (world.kubelets.waits_for_peers, world.cluster.grace) = (true, Duration::from_secs(2));
        world
    })
}

fn lasting(arrives: u64, part: PartSpec) -> JobSetSpec {
    JobSetSpec { arrives, runs_for: FOR_EVER, ..jobset([part]) }
}

fn with(rule: Rule, width: u32) -> PartSpec {
    PartSpec { rule: Some(rule), ..pods(width) }
}

#[test]
fn of_two_that_each_need_every_node_the_first_gets_all() {
    for rule in EXCLUSIONS {
        let both = vec![lasting(0, with(rule, 6)); 2];
        for mut world in worlds(true, nodes(6, "a", 2), &both) {
            world.until(YIELD_AFTER / 2, "the first runs", |world| world.running(0).len() == 6);
            assert_eq!(world.yields(), [0, (rule == Rule::HiddenExclusion && world.yields()[1] > 0).into()]);
        }
        assert!(worlds(false, nodes(6, "a", 2), &both).any(|mut world| {
            world.run(100);
            world.kubelets.first_whole.is_empty()
        }));
    }
}

/// The first JobSet runs on `width` nodes, a later one wants three, and then the first is struck.
fn regains_its_nodes(rule: Option<Rule>, width: u32, strike: fn(&mut World)) {
    let cluster = nodes(width as usize + 1, "a", if rule.is_some() { 2 } else { 1 });
    let both = [lasting(0, PartSpec { rule, ..pods(width) }), lasting(5, PartSpec { rule, ..pods(3) })];
    let strike = |mut world: World| {
        world.run(15);
        assert_eq!(world.running(0).len(), width as usize, "{world}");
        strike(&mut world);
        world.run(YIELD_AFTER);
        world
    };
    for world in worlds(true, cluster.clone(), &both).map(strike) {
        assert_eq!(world.running(0).len(), width as usize, "{world}");
        assert!(world.events(1, "Released").is_empty(), "{world}");
    }
    assert!(worlds(false, cluster, &both).map(strike).any(|world| world.bound(0) < width as usize));
}

#[test]
fn a_gang_that_loses_a_pod_is_whole_again_though_a_later_one_wants_the_same_port() {
    for rule in EXCLUSIONS {
        regains_its_nodes(Some(rule), 2, |world| {
            let pod = world.running(0)[0];
            world.kubelets.crash(&mut world.cluster, pod)
        });
    }
}

#[test]
fn a_gang_restarts_on_its_nodes_though_a_later_one_waits_for_them() {
    for rule in EXCLUSIONS.map(Some).into_iter().chain([None]) {
        regains_its_nodes(rule, 3, |world| world.cluster.jobsets.update(0, |it| it.status.restarts += 1));
    }
}

#[test]
fn an_urgent_one_preempts_at_once_behind_one_that_cannot_be_scheduled() {
    for rule in EXCLUSIONS.into_iter().chain([Rule::MissingVolume, Rule::HiddenVeto, Rule::Forbidden]) {
        let stuck = lasting(3, PartSpec { cpus: 0, ..with(rule, 4) });
        let all = [lasting(0, pods(3)), stuck, JobSetSpec { priority: 1000, ..lasting(10, pods(2)) }];
        for mut world in [true, false].into_iter().flat_map(|label| worlds(label, nodes(3, "a", 1), &all)) {
            world.until(13, "the urgent one runs", |world| world.running(2).len() == 2);
        }
    }
}

#[test]
fn broken_ones_do_not_hold_up_a_good_one() {
    for rule in [Rule::MissingVolume, Rule::Forbidden] {
        let mut all = vec![lasting(0, with(rule, 4)); 4];
        all.push(lasting(1, pods(4)));
        for mut world in [true, false].into_iter().flat_map(|label| worlds(label, nodes(4, "a", 1), &all)) {
            world.until(20, "the good one is bound", |world| world.bound(4) == 4);
        }
    }
}

#[test]
fn gated_pods_of_a_later_one_do_not_keep_the_quota_from_a_strict_one() {
    let staged = jobset([pods(1), PartSpec { after: Some(After::Ready), ..pods(2) }]);
    let strict = JobSetSpec { policy: Policy::Strict, arrives: 1, ..staged };
    let all = [jobset([pods(2)]), strict, JobSetSpec { arrives: 2, ..jobset([pods(4)]) }];
    for mut world in worlds(true, nodes(8, "a", 1), &all) {
        world.cluster.limit_pods(4);
        world.until(5 * YIELD_AFTER, "all are complete", |world| world.completed() == [true; 3]);
    }
}

#[test]
fn two_drivers_whose_workers_share_a_quota_both_complete() {
    let both = vec![jobset([pods(1), PartSpec { after: Some(After::Ready), ..pods(3) }]); 2];
    for mut world in worlds(true, nodes(8, "a", 1), &both) {
        world.cluster.limit_pods(5);
        world.until(YIELD_AFTER, "both are complete", |world| world.completed() == [true; 2]);
        assert_eq!(world.yields(), [0, 0]);
    }
    // The second driver's pod takes quota behind the gate. Or the quota has scopes, and is not read.
    for (quota, is_read) in [(4, true), (4, false)] {
        for mut world in worlds(true, nodes(8, "a", 1), &both) {
            if is_read {
                world.cluster.limit_pods(quota)
            } else {
                world.cluster.quota = quota
            }
            world.until(5 * YIELD_AFTER, "both are complete", |world| world.completed() == [true; 2]);
        }
    }
    for mut world in worlds(false, nodes(8, "a", 1), &both) {
        world.cluster.limit_pods(4);
        world.run(200);
        assert_eq!(world.completed(), [false; 2]);
    }
}

#[test]
fn nothing_is_kept_for_a_stage_that_waits_for_another_to_complete() {
    let train = PartSpec { pool: Some("a"), after: Some(After::Complete(100)), ..pods(4) };
    let all = [
        jobset([PartSpec { pool: Some("b"), ..pods(1) }, train]),
        JobSetSpec { arrives: 2, ..jobset([PartSpec { pool: Some("a"), ..pods(4) }]) },
    ];
    let cluster = [nodes(4, "a", 1), nodes(1, "b", 1)].concat();
    for mut world in [true, false].into_iter().flat_map(|label| worlds(label, cluster.clone(), &all)) {
        world.until(10, "the other one is complete", |world| world.is_complete(1));
        world.until(110, "both are", |world| world.is_complete(0));
    }
}

#[test]
fn the_status_names_who_is_waited_for_and_the_event_who_got_what() {
    let all = [lasting(0, pods(1)), lasting(2, pods(3)), lasting(4, pods(1))];
    let mut world = World::new(nodes(3, "a", 1), all, 0);
    world.run(10);
    let [first, second] = [1, 2].map(|id| world.status(id).admission.unwrap());
    assert_eq!((first.waits_for, first.message.as_str()), (None, "needs 1 cpu more"));
    assert_eq!(second.waits_for.as_deref(), Some("team/s001"));

    let mut world = World::new(nodes(3, "a", 1), [lasting(0, pods(4)), lasting(2, pods(2))], 0);
    world.until(2 * YIELD_AFTER, "the second runs", |world| world.running(1).len() == 2);
    assert_eq!(
        world.events(0, "Yielded"),
        ["gave up its 3 nodes to team/s001, after 20s with no progress, as it cannot start itself"]
    );
}

#[test]
fn one_that_waits_for_new_nodes_does_not_yield_to_one_whose_volume_is_missing() {
    let growing = [pods(1), PartSpec { pool: Some("b"), ..pods(2) }];
    let broken = [pods(1), with(Rule::MissingVolume, 1)];
    for order in [[growing.clone(), broken.clone()], [broken, growing]] {
        for mut world in worlds(true, nodes(4, "a", 1), &order.map(jobset)) {
            world.run(3 * YIELD_AFTER);
            assert_eq!(([0, 1].map(|id| world.bound(id)), world.yields()), ([1, 1], vec![0, 0]));
        }
    }
}

#[test]
fn a_gang_that_keeps_failing_takes_its_nodes_back_only_three_times() {
    for mut world in worlds(true, nodes(3, "a", 1), &[lasting(0, pods(2)), lasting(5, pods(2))]) {
        for _ in 0..4 {
            world.until(YIELD_AFTER, "the second has the spare node", |world| {
                (world.running(0).len(), world.bound(1)) == (2, 1) && world.ungated(1) == 2
            });
            world.run(2);
            world.cluster.jobsets.update(0, |it| it.status.restarts += 1);
            world.run(6);
        }
        assert!(world.yields()[1] <= 3 && world.running(1).len() == 2, "{world}");
    }
}

#[test]
fn one_that_may_preempt_does_not_wait_for_one_that_may_not() {
    let all = [
        JobSetSpec { is_labelled: false, ..lasting(0, pods(3)) },
        JobSetSpec { priority: 1, preempts: false, ..lasting(2, pods(3)) },
        JobSetSpec { priority: 1, ..lasting(4, pods(2)) },
    ];
    let mut world = World::new(nodes(3, "a", 1), all, 0);
    world.until(YIELD_AFTER / 2, "the last has preempted", |world| world.bound(2) > 0);
}

#[test]
fn a_strict_one_whose_volume_claim_is_missing_reserves_nothing_and_says_why() {
    let broken = JobSetSpec { policy: Policy::Strict, ..lasting(2, with(Rule::MissingVolume, 3)) };
    for mut world in worlds(true, nodes(3, "a", 1), &[lasting(0, pods(1)), broken, lasting(4, pods(2))]) {
        world.until(YIELD_AFTER / 2, "the last runs", |world| world.running(2).len() == 2);
        assert_eq!(world.status(1).admission.unwrap().message, "its volume claim absent was not found");
    }
}

#[test]
fn a_jobset_that_a_stuck_higher_priority_shuts_out_holds_up_nobody() {
    let stuck =
        JobSetSpec { priority: 1, ..jobset([pods(1), PartSpec { pool: Some("nowhere"), ..pods(1) }]) };
    let shut_out = JobSetSpec { arrives: 2, policy: Policy::Strict, ..jobset([pods(3)]) };
    let small = JobSetSpec { arrives: 4, ..jobset([pods(2)]) };
    let mut world = World::new(nodes(3, "a", 1), [stuck, shut_out, small], 0);
    world.until(3 * YIELD_AFTER, "the small one is complete", |world| world.is_complete(2));
}

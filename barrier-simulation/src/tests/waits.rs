//! Promise 14: a hopeless wait ends, or gives way.

use barrier_core::gang::Rejoin;
use barrier_kube::admission::Policy;

use super::scenario::FOR_EVER;
use crate::{
    model::YIELD_AFTER,
    spec::{After, JobSetSpec, PartSpec, Rule, jobset, nodes, ordinary, placed, pods, pools},
    world::World,
};

const BOUND: u64 = 6 * YIELD_AFTER;

/// Two pods, of which one has the flaw. It is not restarted.
fn flawed(rule: Rule) -> JobSetSpec {
    JobSetSpec { max_restarts: Some(0), ..jobset([pods(1), PartSpec { rule: Some(rule), ..pods(1) }]) }
}

fn rivals() -> [JobSetSpec; 4] {
    let rival = JobSetSpec { namespace: "other", arrives: 5, ..jobset([pods(1)]) };
    [
        ordinary(1, 5, 5),
        JobSetSpec { is_labelled: false, ..rival.clone() },
        JobSetSpec { policy: Policy::Off, ..rival.clone() },
        rival,
    ]
}

#[test]
fn a_gang_that_cannot_become_whole_gives_its_nodes_to_any_pod_that_waits() {
    let too_large = jobset([pods(3)]);
    let in_a_domain =
        JobSetSpec { parts: vec![PartSpec { rule: Some(Rule::BadImage), ..placed(1, 2) }], ..jobset([]) };
    for hopeless in [flawed(Rule::BadImage), flawed(Rule::NoRoute), too_large, in_a_domain] {
        for rival in rivals() {
            let mut world = World::new(nodes(2, "a", 1), [hopeless.clone(), rival], 0);
            world.throughout(YIELD_AFTER, "it keeps its nodes", |world| world.yields()[0] == 0);
            world.until(YIELD_AFTER + 10, "the rival has run", |world| world.is_complete(1));
            assert!(world.running(0).is_empty() && world.restarts(0) == 0, "{world}");
        }
    }
}

#[test]
fn a_standing_error_fails_the_attempt_and_names_the_pod_the_cause_and_the_setting() {
    for (rule, cause) in
        [(Rule::BadImage, "ErrImagePull"), (Rule::NoRoute, "NetworkPolicy"), (Rule::Forbidden, "PodSecurity")]
    {
        let mut world = World::new(nodes(2, "a", 1), [flawed(rule)], 0);
        world.throughout(BOUND / 2, "it waits", |world| !world.is_complete(0));
        world.fail_over(&[]);
        world.throughout(BOUND / 2, "it waits", |world| !world.is_complete(0));
        world.until(30, "it fails", |world| world.is_complete(0));
        let event = world.events(0, "TimedOut")[0];
        assert!(
            ["p1-0", cause, "jobset-barrier.dev/timeout"].iter().all(|word| event.contains(word)),
            "{event}"
        );
        assert_eq!(world.yields(), [0]);
    }
}

#[test]
fn an_errors_clock_goes_on_after_a_yield() {
    let mut world = World::new(nodes(2, "a", 1), [flawed(Rule::BadImage), ordinary(1, BOUND - 10, 5)], 0);
    world.until(BOUND + 2 * YIELD_AFTER, "both end", |world| world.completed() == [true, true]);
    assert_eq!(world.yields()[0], 1);
}

#[test]
fn no_clock_ends_a_wait_for_running_work_or_one_with_a_longer_timeout() {
    let long = JobSetSpec { runs_for: 3 * BOUND, ..jobset([pods(1)]) };
    let waiting = JobSetSpec { arrives: 2, ..jobset([pods(2)]) };
    let mut world = World::new(nodes(2, "a", 1), [long, waiting, ordinary(1, 9, 5)], 0);
    world.until(3 * BOUND + 20, "it runs", |world| world.is_complete(1));
    assert_eq!((world.yields()[1], world.restarts(1)), (0, 0));

    let patient = JobSetSpec { timeout: Some(3 * BOUND), ..flawed(Rule::BadImage) };
    World::new(nodes(2, "a", 1), [patient], 0)
        .throughout(2 * BOUND, "it waits", |world| !world.is_complete(0));
}

#[test]
fn a_timeout_runs_though_no_agent_ever_connects() {
    let cut_off = jobset([PartSpec { rule: Some(Rule::NoRoute), ..pods(2) }]);
    let mut world =
        World::new(nodes(2, "a", 1), [JobSetSpec { timeout: Some(15), max_restarts: Some(0), ..cut_off }], 0);
    world.throughout(14, "it waits", |world| !world.is_complete(0));
    world.until(8, "it fails", |world| world.is_complete(0));
    assert!(world.events(0, "TimedOut")[0].contains("NetworkPolicy"), "{world}");
}

#[test]
fn a_reservation_behind_a_pod_of_no_job_lapses() {
    for policy in [Policy::Strict, Policy::Ordered] {
        let large = JobSetSpec { policy, arrives: 2, ..jobset([pods(2)]) };
        let small = JobSetSpec { namespace: "other", arrives: 5, ..jobset([pods(1)]) };
        let mut world = World::new(nodes(2, "a", 1), [ordinary(1, 0, FOR_EVER), large, small], 0);
        world.throughout(YIELD_AFTER, "the reservation holds", |world| world.running(2).is_empty());
        world.until(20, "the small one has run", |world| world.is_complete(2));
    }
}

#[test]
fn after_the_first_start_a_newcomer_goes_on_without_a_peer_that_finds_no_node() {
    for (rejoin, goes_on) in [(Rejoin::Alone, true), (Rejoin::Gang, false)] {
        let mut world =
            World::new(nodes(3, "a", 1), [JobSetSpec { rejoin, runs_for: FOR_EVER, ..jobset([pods(3)]) }], 0);
        world.kubelets.waits_for_peers = true;
        world.until(9, "it runs", |world| world.running(0).len() == 3);
        world.run(2);
        let pod =
            world.running(0).into_iter().find(|&pod| world.cluster.pod_origins[pod].node == Some(1)).unwrap();
        world.cluster.drain(0, true);
        world.kubelets.crash(&mut world.cluster, pod);
        world.throughout(YIELD_AFTER - 1, "the newcomer is held", |world| world.running(0).len() <= 1);
        world.run(9);
        assert_eq!(world.running(0).len(), if goes_on { 2 } else { 0 }, "{world}");
        assert_eq!(world.events(0, "WentOn").len(), usize::from(goes_on));
    }
}

#[test]
fn a_placeholder_on_a_node_that_is_lost_or_cordoned_is_replaced() {
    for strike in [
        |world: &mut World| world.cluster.cordon(0, true),
        |world: &mut World| world.cluster.lose_node(0, "Unknown"),
    ] {
        let mut world = World::new(pools(&["a"], 1), [jobset([placed(2, 1)])], 0);
        world.until(5, "one has a node", |world| world.cluster.bound_placeholders().count() == 1);
        strike(&mut world);
        world.until(15, "both ask again", |world| {
            world.placeholders() == 2 && world.cluster.bound_placeholders().count() == 0
        });
    }
}

#[test]
fn an_error_in_a_later_stage_ends_no_command_that_runs() {
    let later = PartSpec { after: Some(After::Ready), rule: Some(Rule::BadImage), ..pods(1) };
    let mut world = World::new(nodes(2, "a", 1), [jobset([pods(1), later])], 0);
    world.until(9, "the first stage runs", |world| world.running(0).len() == 1);
    world.throughout(2 * BOUND, "it runs on", |world| world.running(0).len() == 1);
}

#[test]
fn an_attempt_that_failed_before_any_release_does_not_count_as_a_run() {
    let mut world =
        World::new(nodes(2, "a", 1), [JobSetSpec { max_restarts: None, ..flawed(Rule::BadImage) }], 0);
    world.until(2 * BOUND, "it tries again", |world| world.restarts(0) == 1 && world.bound(0) == 2);
    assert!(!world.cluster.ledger.as_ref().unwrap().spec.job_sets[0].has_run);
}

#[test]
fn of_the_hopeless_gangs_on_a_node_only_those_yield_whose_room_the_pod_needs() {
    let broken = |cpus| jobset([PartSpec { cpus, rule: Some(Rule::BadImage), ..pods(1) }]);
    let mut world =
        World::new(nodes(1, "a", 2), [broken(0), broken(1), broken(1), ordinary(1, YIELD_AFTER + 9, 5)], 0);
    world.until(3 * YIELD_AFTER, "the pod has run", |world| world.is_complete(3));
    assert_eq!(world.yields(), [0, 0, 1, 0]);
}

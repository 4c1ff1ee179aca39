//! Changes of leader, and leaders that have not noticed one.

use barrier_kube::{
    admission::Policy,
    api::barrier::Action,
    call::{ApiCall, JobChange},
};

use crate::{
    calls::Fate,
    leader::Kind,
    model::State,
    model::YIELD_AFTER,
    spec::{JobSetSpec, NodeSpec, PartSpec, Rule, jobset, nodes, pods},
    world::World,
};

/// Only one of its two pods can be bound, so it will yield.
fn stuck(seed: u64) -> World {
    let part = PartSpec { rule: Some(Rule::HiddenExclusion), ..pods(2) };
    World::new(
        nodes(1, "a", 2),
        [JobSetSpec { policy: Policy::Strict, runs_for: 30, ..jobset([part]) }],
        seed,
    )
}

fn deletes_a_job(request: &ApiCall) -> bool {
    matches!(request, ApiCall::ChangeJob(_, JobChange::Yield))
}

#[test]
fn an_order_to_release_that_is_given_during_a_failover_waits_for_the_agents() {
    let mut world = World::new(nodes(3, "a", 1), [JobSetSpec { runs_for: 60, ..jobset([pods(4)]) }], 0);
    world.until(10, "three wait", |world| world.status(0).arrived == 3);
    world.leader = None;
    world.order(0, Action::Release);
    for (process, seconds) in world.kubelets.processes.values_mut().zip([2, 4, 6]) {
        process.state = State::Connecting(world.cluster.now + std::time::Duration::from_secs(seconds));
    }
    world.fail_over(&[]);
    world.until(9, "all three run", |world| world.running(0).len() == 3);
}

#[test]
fn a_deletion_that_a_deposed_leader_sent_hits_nothing_that_its_successor_released() {
    for seed in 0..10 {
        let mut world = stuck(seed);
        world.interfere(Fate::Delayed, deletes_a_job);
        world.until(YIELD_AFTER + 10, "it is to yield", |world| world.yields() == [1]);
        world.run(1);
        world.elect(0, &[]);
        world.deposed = None;
        world.cluster.add_node(NodeSpec { pool: "a", cpus: 1 });
        world.throughout(8, "nobody is released", |world| world.promises.starts == 0);
        assert_eq!(world.waiting(0), 2);
        // Each call that takes effect is checked against the commands that run.
        world.calls.interference = None;
        world.until(90, "it is complete", |world| world.is_complete(0));
    }
}

#[test]
fn a_deposed_leader_with_an_old_view_cannot_make_a_released_gang_yield() {
    let mut world = stuck(0);
    world.run(YIELD_AFTER - 8);
    world.elect(0, &[]);
    let mut deposed = world.deposed.take().unwrap();
    world.cluster.add_node(NodeSpec { pool: "a", cpus: 1 });
    world.until(5, "both run", |world| world.running(0).len() == 2);
    deposed.stalled = vec![Kind::Pod, Kind::Node];
    world.deposed = Some(deposed);
    world.throughout(20, "both run", |world| world.running(0).len() == 2);
}

#[test]
fn a_yield_that_a_crash_interrupted_is_finished_by_the_next_leader() {
    let mut world = stuck(0);
    world.interfere(Fate::Refused(500), deletes_a_job);
    world.until(YIELD_AFTER + 10, "it is to yield", |world| world.yields() == [1]);
    world.calls.interference = None;
    world.fail_over(&[]);
    world.until(5, "its node is free", |world| world.bound(0) == 0);
}

#[test]
fn a_deposed_leader_with_an_old_view_cannot_time_a_released_gang_out() {
    let spec = JobSetSpec { timeout: Some(20), runs_for: 60, ..jobset([pods(2)]) };
    let mut world = World::new(nodes(1, "a", 1), [spec], 0);
    world.run(15);
    world.elect(0, &[]);
    let mut deposed = world.deposed.take().unwrap();
    deposed.silence_stream(*world.kubelets.processes.keys().next().unwrap(), world.cluster.now);
    world.cluster.add_node(NodeSpec { pool: "a", cpus: 1 });
    world.until(5, "both run", |world| world.running(0).len() == 2);
    deposed.stalled = vec![Kind::Pod, Kind::Node];
    world.deposed = Some(deposed);
    world.throughout(15, "both run, and the status says so", |world| {
        world.running(0).len() == 2 && world.events(0, "RecordRefused").is_empty()
    });
}

#[test]
fn a_leader_that_is_refused_the_record_makes_no_gang_yield_that_the_last_one_released() {
    let mut world = stuck(0);
    world.run(YIELD_AFTER - 8);
    world.elect(0, &[]);
    let mut successor = world.leader.take().unwrap();
    world.cluster.add_node(NodeSpec { pool: "a", cpus: 1 });
    world.until(5, "both run", |world| world.running(0).len() == 2);
    successor.stalled = vec![Kind::Pod, Kind::Node];
    (world.leader, world.deposed) = (Some(successor), None);
    world.interfere(Fate::Refused(403), |request| matches!(request, ApiCall::Record(_)));
    world.throughout(28, "both run", |world| world.running(0).len() == 2);
}

#[test]
fn a_gang_whose_record_no_leader_could_claim_still_yields() {
    let mut world = stuck(0);
    world.interfere(Fate::Refused(403), |request| matches!(request, ApiCall::Record(_)));
    world.until(YIELD_AFTER + 30, "it has yielded", |world| world.yields() == [1]);
}

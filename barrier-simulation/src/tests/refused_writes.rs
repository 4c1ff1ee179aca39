//! Calls that the API server refuses, or never answers.

use barrier_core::gang::Rejoin;
use barrier_kube::{
    admission::Policy,
    api::barrier::Action,
    call::{ApiCall, JobChange},
};

use super::scenario::FOR_EVER;
use crate::{
    calls::Fate,
    model::YIELD_AFTER,
    spec::{JobSetSpec, NodeSpec, PartSpec, Rule, jobset, nodes, pods},
    world::World,
};

/// By RBAC, and by an admission policy.
const REFUSALS: [Fate; 2] = [Fate::Refused(403), Fate::Refused(422)];

fn two_slices() -> PartSpec {
    PartSpec { slices: 2, ..pods(1) }
}

fn fails_a_job(request: &ApiCall) -> bool {
    matches!(request, ApiCall::ChangeJob(_, JobChange::Fail))
}

fn is_in(request: &ApiCall, namespace: &str) -> bool {
    request.object().namespace.as_deref() == Some(namespace)
}

#[test]
fn a_refused_record_is_reported_and_the_timeout_frees_the_nodes() {
    for refused_from in [0, 5] {
        let mut world =
            World::new(nodes(1, "a", 1), [JobSetSpec { timeout: Some(60), ..jobset([pods(2)]) }], 0);
        world.run(refused_from);
        world.interfere(Fate::Refused(403), |request| matches!(request, ApiCall::Record(_)));
        world.cluster.add_node(NodeSpec { pool: "a", cpus: 1 });
        world.until(5, "the status says why", |world| {
            world.status(0).message.contains("cannot be stored: status 403")
        });
        assert_eq!(world.events(0, "RecordRefused").len(), 1);
        world.until(70, "the attempt has timed out", |world| world.restarts(0) == 1);
        assert_eq!(world.promises.starts, 0);
        world.calls.interference = None;
        world.until(20, "it is complete", |world| world.is_complete(0));
    }
}

#[test]
fn a_refusal_to_fail_a_job_is_reported_and_retried() {
    for fate in REFUSALS {
        let mut world =
            World::new(nodes(1, "a", 1), [JobSetSpec { timeout: Some(10), ..jobset([pods(2)]) }], 0);
        world.interfere(fate, fails_a_job);
        world.until(20, "the status says why", |world| {
            world.status(0).message.contains("cannot fail the Job s000-p0-0")
        });
        world.throughout(100, "the attempt goes on", |world| world.restarts(0) == 0);
        assert_eq!(world.events(0, "WriteRefused").len(), 1);
        world.calls.interference = None;
        world.until(10, "the attempt has failed", |world| world.restarts(0) == 1);
    }
}

#[test]
fn a_job_that_may_not_be_failed_does_not_keep_another_from_it() {
    for fate in REFUSALS {
        let mut world = World::new(nodes(1, "a", 1), [jobset([two_slices()])], 0);
        world.until(10, "one pod waits", |world| world.status(0).arrived == 1);
        let (.., late) = world.cluster.live_pods(0).find(|(.., origin)| origin.node.is_none()).unwrap();
        let protected = Some(format!("j{}", late.job));
        world.interfere(fate, move |request| fails_a_job(request) && request.object().uid == protected);
        world.order(0, Action::Abort);
        world.until(70, "the attempt has failed", |world| world.restarts(0) == 1);
    }
}

#[test]
fn a_job_that_cannot_finish_failing_is_followed_by_one_whose_commands_run() {
    let spec = JobSetSpec {
        rejoin: Rejoin::Gang,
        runs_for: FOR_EVER,
        ..jobset([PartSpec { slices: 2, ..pods(2) }])
    };
    let mut world = World::new(nodes(6, "a", 1), [spec], 0);
    world.until(10, "all run", |world| world.running(0).len() == 4);
    // The Jobs cannot be made again, so the attempt is to fail.
    world
        .interfere(Fate::Refused(403), |request| matches!(request, ApiCall::ChangeJob(_, JobChange::Delete)));
    // Its pod stays Terminating, and so its Job never counts as failed.
    let lost = world.running(0)[0];
    world.cluster.machines[world.cluster.pod_origins[lost].node.unwrap()].is_dead = true;
    world.cluster.delete_pod(lost);
    world.kubelets.waits_for_peers = true;
    world.until(70, "the attempt has failed", |world| world.restarts(0) == 1);
}

#[test]
fn a_second_job_is_failed_even_if_there_is_none_to_fail_when_that_is_due() {
    let mut world =
        World::new(nodes(1, "a", 1), [JobSetSpec { timeout: Some(10), ..jobset([two_slices()]) }], 0);
    world.until(10, "one pod waits", |world| world.status(0).arrived == 1);
    let (waiting, _, origin) = world.cluster.live_pods(0).find(|(.., origin)| origin.node.is_some()).unwrap();
    let failable = Some(format!("j{}", origin.job));
    world.interfere(Fate::Refused(403), move |request| {
        fails_a_job(request) && request.object().uid != failable
    });
    world.until(15, "it has timed out", |world| world.events(0, "TimedOut").len() == 1);
    world.cluster.machines[0].is_dead = true;
    world.throughout(100, "no agent is there", |world| !world.kubelets.processes.contains_key(&waiting));
    world.cluster.machines[0].is_dead = false;
    world.until(10, "the attempt has failed", |world| world.restarts(0) == 1);
}

#[test]
fn a_namespace_whose_writes_fail_slows_no_other() {
    for fate in [Fate::Refused(403), Fate::Refused(500), Fate::Delayed] {
        let locked = JobSetSpec { namespace: "locked", ..jobset([pods(120)]) };
        let mut world = World::new(nodes(2, "a", 100), [locked], 0);
        world.interfere(fate, |request| matches!(request, ApiCall::UngatePod(_)) && is_in(request, "locked"));
        world.run(60);
        world.throughout(20, "its status says why", |world| {
            world.status(0).message.contains("cannot lift the scheduling gate")
        });
        world.add_jobset(jobset([pods(2)]));
        world.until(2, "the other's pods are bound", |world| world.bound(1) == 2);
        world.calls.interference = None;
        world.until(30, "both are complete", |world| world.completed() == [true; 2]);
    }
}

#[test]
fn an_owner_that_cannot_be_read_delays_only_its_own_jobset_and_not_for_long() {
    let owned = JobSetSpec { has_owner: true, ..jobset([pods(1)]) };
    let mut world = World::new(nodes(2, "a", 1), [owned, jobset([pods(1)])], 0);
    world.interfere(Fate::Delayed, |request| matches!(request, ApiCall::ReadOwner(_)));
    world.until(1, "the other's pod is bound", |world| world.bound(1) == 1);
    assert_eq!(world.ungated(0), 0);
    world.until(5, "its own pod is bound", |world| world.bound(0) == 1);
}

#[test]
fn a_node_that_cannot_be_marked_keeps_only_its_own_slice_gated() {
    let placed = |pool| jobset([PartSpec { is_placed: true, pool: Some(pool), ..pods(1) }]);
    let mut world = World::new([nodes(1, "a", 1), nodes(1, "b", 1)].concat(), [placed("a"), placed("b")], 0);
    world.interfere(Fate::Refused(403), |request| request.object().name.as_deref() == Some("n0"));
    world.until(2, "the other's pod is bound", |world| world.bound(1) == 1);
    world.throughout(20, "its pod is gated", |world| world.ungated(0) == 0);
    assert!(world.status(0).message.contains("cannot mark the node n0"), "{world}");
}

#[test]
fn a_refused_ledger_lifts_no_new_gate_and_says_so_while_a_running_gang_still_gets_its_replacement() {
    let mut world = World::new(nodes(2, "a", 1), [JobSetSpec { runs_for: FOR_EVER, ..jobset([pods(1)]) }], 0);
    world.run(10);
    world.interfere(Fate::Refused(403), |request| matches!(request, ApiCall::Ledger(_)));
    world.add_jobset(jobset([pods(1)]));
    world.throughout(10, "the new one is gated", |world| world.ungated(1) == 0);
    assert!(world.status(1).message.contains("the BarrierLedger cannot be stored"), "{world}");
    world.cluster.delete_pod(world.running(0)[0]);
    world.until(5, "the replacement runs", |world| world.running(0).len() == 1);
}

#[test]
fn a_jobset_whose_jobs_may_not_be_deleted_is_not_held_for_ever_by_its_yield() {
    let part = PartSpec { rule: Some(Rule::HiddenExclusion), ..pods(2) };
    let mut world =
        World::new(nodes(1, "a", 2), [JobSetSpec { policy: Policy::Strict, ..jobset([part]) }], 0);
    world.interfere(Fate::Refused(403), |request| matches!(request, ApiCall::ChangeJob(_, JobChange::Yield)));
    world.until(YIELD_AFTER + 10, "it is to yield", |world| world.yields() == [1]);
    world.cluster.add_node(NodeSpec { pool: "a", cpus: 1 });
    world.until(90, "it is complete", |world| world.is_complete(0));
}

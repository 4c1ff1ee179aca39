//! Stages, waves and other shapes of JobSet.

use barrier_kube::api::barrier::{BarrierStatus, Phase};
use barrier_tests::{
    jobset::{Job, JobSet, MODES},
    space::{Space, learnt},
    until,
};
use serde_json::{Value, json};

fn gangs(status: &BarrierStatus) -> Vec<(&str, Phase, i32)> {
    status.gangs.iter().map(|gang| (gang.name.as_str(), gang.phase, gang.expected)).collect()
}

#[test]
fn each_stage_is_a_gang_that_starts_after_the_commands_it_depends_on() {
    for mode in MODES {
        let space = Space::new();
        space.open("train-servers-0-0");
        let jobs = [
            Job::new("servers", 1, 2).staying().late(),
            Job::new("clients", 1, 1).with("dependsOn: [{name: servers, status: Ready}]"),
            Job::new("report", 1, 1).with("dependsOn: [{name: servers, status: Complete}]"),
        ];
        space.create(&JobSet::new(jobs).setting("mode", mode));
        let status = space.waiting(1, 4);
        assert_eq!(
            gangs(&status),
            [("servers", Phase::Waiting, 2), ("clients", Phase::Waiting, 1), ("report", Phase::Waiting, 1)]
        );
        assert_eq!(status.gangs[2].message, "starts once servers is Complete");
        assert_eq!(space.list("jobs").len(), 1, "a held pod is not Ready");

        let starts = space.open_to_start("train", 0, 3);
        assert!(starts[2]["POD"].starts_with("train-clients") && &starts[2]["BARRIER_SIZE"] == "1");
        space.end("all", 0);
        assert!(space.started(4)[3]["POD"].starts_with("train-report"));
        space.ends("train", "Completed");
    }
}

#[test]
fn in_order_makes_a_gang_of_each_replicated_job() {
    let space = Space::new();
    space.open("train-workers-0");
    let jobs = [Job::new("driver", 1, 1).staying(), Job::new("workers", 2, 1).late()];
    space.create(
        &JobSet::new(jobs)
            .spec("startupPolicy: {startupPolicyOrder: InOrder}, coordinator: {replicatedJob: driver}"),
    );
    assert_eq!(gangs(&space.waiting(2, 3)), [("driver", Phase::Released, 1), ("workers", Phase::Waiting, 2)]);
    let workers = space.open_to_start("train", 1, 2);
    assert_eq!(learnt(&workers, "RANK"), [0, 1]);
    assert_eq!(workers[0]["BARRIER_LEADER_ADDR"], space.starts()[0]["POD_IP"]);
}

#[test]
fn waves_after_the_first_pass() {
    let space = Space::new();
    space.open("train-w-0-0");
    space.create(&JobSet::new([Job::new("w", 1, 2).late().job("completions: 4")]).setting("rejoin", "gang"));
    space.waiting(1, 2);
    space.open_to_start("train-w-0-1", 0, 2);
    // Index 2 is still behind its door.
    space.open_to_start("train-w-0-3", 2, 1);
    space.open("train");
    space.ends("train", "Completed");
}

#[test]
fn an_index_that_failed_for_good_is_not_waited_for() {
    let space = Space::new();
    let job = Job::new("w", 1, 3).staying().late().job("backoffLimitPerIndex: 0").pod("restartPolicy: Never");
    space.open("train-w-0-0");
    space.create(&JobSet::new([job]));
    space.waiting(1, 3);
    space.delete_pod("train-w-0-1");
    space.waiting(1, 2);
    assert_eq!(learnt(&space.open_to_start("train-w-0-2", 0, 2), "RANK"), [0, 2]);
}

#[test]
fn non_indexed_empty_and_skipped_jobs_and_groups_get_the_right_ranks() {
    let space = Space::new();
    space.create(&JobSet::new([
        Job::new("skipped", 1, 1).setting("mode", "skip"),
        Job::new("none", 0, 2),
        Job::new("idle", 1, 0).job("completions: 1"),
        Job::new("queue", 1, 2).job("completionMode: NonIndexed, completions: null"),
        Job::new("apart", 1, 1).late().with("groupName: other"),
    ]));
    space.waiting(2, 3);
    assert!(!space.started(1)[0].0.contains_key("BARRIER_RANK"));
    let (apart, queue): (Vec<_>, Vec<_>) = space
        .open_to_start("train", 1, 3)
        .into_iter()
        .partition(|start| start["POD"].starts_with("train-apart"));
    assert_eq!(
        [learnt(&queue, "RANK"), learnt(&queue, "SIZE"), learnt(&queue, "SLICES")],
        [[0, 1], [2, 2], [1, 1]]
    );
    assert_eq!([learnt(&apart, "RANK"), learnt(&apart, "SIZE")], [[0], [1]]);
}

#[test]
fn the_seats_follow_parallelism_during_the_wait() {
    let space = Space::new();
    let resize = |pods: u32| {
        let set = |field| json!({"op": "replace", "path": format!("/spec/replicatedJobs/0/template/spec/{field}"), "value": pods});
        space.patch("jobsets/train", json!([set("parallelism"), set("completions")]));
    };
    space.open("train-w-0-0");
    space.open("train-w-0-1");
    space.create(&JobSet::new([Job::new("w", 1, 3).late()]));
    space.waiting(2, 3);
    resize(4);
    space.waiting(2, 4);
    space.started(0);
    resize(2);
    assert_eq!(learnt(&space.started(2), "SIZE"), [2, 2]);
}

#[test]
fn a_jobset_of_another_manager_waits_without_a_clock_and_says_why() {
    let space = Space::new();
    space.create(
        &JobSet::new([Job::new("w", 1, 2)]).setting("timeout", "1s").spec("managedBy: example.com/elsewhere"),
    );
    let status = space.waiting(0, 2);
    assert_eq!(status.message, "managed by example.com/elsewhere, which has made no Jobs in this cluster");
    assert_eq!(status.gangs[0].waiting_since, None);
}

#[test]
fn a_jobset_that_ends_during_the_wait_starts_nobody() {
    let space = Space::new();
    let jobs = [
        Job::new("early", 1, 1),
        Job::new("absent", 1, 1).late(),
        Job::new("judge", 1, 1).staying().setting("mode", "skip"),
    ];
    space.create(&JobSet::new(jobs).spec("successPolicy: {operator: All, targetReplicatedJobs: [judge]}"));
    space.waiting(1, 2);
    space.end("all", 0);
    assert_eq!(space.phase(Phase::Finished).conditions[0].status, "False");
    until("the held pods to go", || space.list("pods").len(), |pods| *pods == 1);
    space.started(1);
}

#[test]
fn a_jobset_that_is_deleted_during_the_wait_leaves_nothing() {
    let space = Space::new();
    // Only an agent that heeds SIGTERM is gone in time.
    let held = MODES
        .map(|mode| Job::new(mode, 1, 1).setting("mode", mode).pod("terminationGracePeriodSeconds: 600"));
    space.create(&JobSet::new(held.into_iter().chain([Job::new("absent", 1, 1).late()])));
    space.waiting(3, 4);
    space.delete("barriers/train");
    space.waiting(3, 4);
    space.delete("jobsets/train");
    for kind in ["pods", "barriers", "barrierrecords"] {
        until(kind, || space.list(kind), Vec::<Value>::is_empty);
    }
    space.started(0);
}

#[test]
fn in_place_restart_keeps_its_own_barrier() {
    let space = Space::new();
    let job = Job::new("w", 1, 1).staying().job("backoffLimit: 2147483647, podReplacementPolicy: Failed");
    let jobset = JobSet::new([job]).spec("failurePolicy: {restartStrategy: InPlaceRestart}");
    let output = space.kubectl(&["create", "-f", "-"], &space.manifest(&jobset)).unwrap();
    assert!(output.contains("Warning: restartStrategy InPlaceRestart has a barrier of its own"), "{output}");
    assert!(!space.started(1)[0].0.contains_key("BARRIER_RANK"));
    assert!(!space.pod("train").to_string().contains("barrier-agent"));
}

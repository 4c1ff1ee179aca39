//! Restarts, suspension and newcomers.

use barrier_kube::api::barrier::Phase;
use barrier_tests::{
    jobset::{Job, JobSet},
    lab::{self, name},
    space::{Space, Start, learnt},
    until,
};
use serde_json::json;

const FAILS_AT_ONCE: &str = "backoffLimit: 0";

/// Two Jobs, of which "second" has a door.
fn pair(change: impl Fn(Job) -> Job) -> JobSet {
    JobSet::new([
        change(Job::new("first", 1, 1).staying()),
        change(Job::new("second", 1, 1).staying().late()),
    ])
}

/// Starts `count` commands, and waits until the kubelets report that they run.
fn start(space: &Space, jobset: &JobSet, count: usize) -> Vec<Start> {
    space.open("train");
    space.create(jobset);
    let starts = space.started(count);
    space.kubectl(&["wait", "--for=condition=Ready", "pods", "--all", "--timeout=120s"], "").unwrap();
    space.close("train");
    starts
}

fn start_of<'a>(starts: &'a [Start], prefix: &str) -> &'a str {
    &starts.iter().find(|start| start["POD"].starts_with(prefix)).unwrap()["POD"]
}

#[test]
fn every_attempt_is_held_afresh() {
    for strategy in ["Recreate", "BlockingRecreate"] {
        let space = Space::new();
        let jobset = pair(|job| job.job(FAILS_AT_ONCE).pod("restartPolicy: Never"));
        let starts = start(
            &space,
            &jobset.spec(&format!("failurePolicy: {{maxRestarts: 1, restartStrategy: {strategy}}}")),
            2,
        );
        space.end(start_of(&starts, "train-first"), 1);
        space.waiting(1, 2);
        assert_eq!(learnt(&space.open_to_start("train", 2, 2), "ROUND"), [2, 2]);
    }
}

#[test]
fn a_slowly_terminating_pod_of_the_old_attempt_fills_no_seat() {
    let space = Space::new();
    let slow = Job::new("slow", 1, 1).staying().pod("terminationGracePeriodSeconds: 600");
    let first = Job::new("first", 1, 1).staying().job(FAILS_AT_ONCE).pod("restartPolicy: Never");
    let starts = start(&space, &JobSet::new([first, slow]).spec("failurePolicy: {maxRestarts: 1}"), 2);
    space.end(start_of(&starts, "train-first"), 1);

    space.status("the new attempt", |status| {
        (status.gangs[0].round, status.arrived) == (2, 1) && status.gangs[0].waiting_since.is_some()
    });
    let old = space.get(&format!("pods/{}", start_of(&starts, "train-slow")));
    assert!(old["status"]["containerStatuses"][0]["state"]["running"].is_object());
    space.started(2);
    space.end(name(&old), 0);
    assert_eq!(learnt(&space.started(4)[2..], "ROUND"), [2, 2]);
}

#[test]
fn a_pod_of_an_earlier_jobset_of_the_same_name_fills_no_seat() {
    let space = Space::new();
    let jobset = pair(|job| job.pod("terminationGracePeriodSeconds: 600"));
    start(&space, &jobset, 2);
    space.delete("jobsets/train");
    space.create(&jobset);
    space.waiting(1, 2);
    assert_eq!(learnt(&space.open_to_start("train", 2, 2), "ROUND"), [1, 1]);
    space.end("all", 0);
    space.ends("train", "Completed");
}

#[test]
fn a_restarted_jobs_pods_wait_only_for_each_other() {
    let space = Space::new();
    let jobs = [
        Job::new("steady", 1, 1).staying(),
        Job::new("flaky", 1, 2).staying().late().job(FAILS_AT_ONCE).pod("restartPolicy: Never"),
    ];
    let starts = start(
        &space,
        &JobSet::new(jobs).spec("failurePolicy: {maxRestarts: 1, rules: [{name: one, action: RestartJob}]}"),
        3,
    );
    space.open("train-flaky-0-0");
    space.end(start_of(&starts, "train-flaky"), 1);
    space.status("one to wait beside one that runs", |status| {
        status.arrived == 2 && status.gangs[0].waiting_since.is_some()
    });
    assert_eq!(learnt(&space.open_to_start("train-flaky", 3, 2), "RANK"), [1, 2]);
    assert_eq!(name(&space.pod("train-steady")), start_of(&starts, "train-steady"));
}

#[test]
fn a_resumed_jobset_is_held_afresh_though_its_attempt_is_the_same() {
    let space = Space::new();
    start(&space, &pair(|job| job), 2);
    space.patch("jobsets/train", json!({"spec": {"suspend": true}}));
    // No longer than it takes for the suspension to reach the pods at all.
    until(
        "the pods to be deleted",
        || space.list("pods"),
        |pods| pods.iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_string()),
    );
    space.patch("jobsets/train", json!({"spec": {"suspend": false}}));
    space.status("a new round", |status| status.arrived == 1 && status.gangs[0].waiting_since.is_some());
    assert_eq!(learnt(&space.open_to_start("train", 2, 2), "ROUND"), [2, 2]);
    assert_eq!(space.get("jobsets/train")["status"]["restarts"], 0);
}

#[test]
fn no_timeout_runs_while_suspended() {
    let space = Space::new();
    space.create(&pair(|job| job).setting("timeout", "1h"));
    space.waiting(1, 2);
    space.patch(
        "jobsets/train",
        json!({"spec": {"suspend": true}, "metadata": {"annotations": {"jobset-barrier.dev/timeout": "1s"}}}),
    );
    assert_eq!(space.phase(Phase::Suspended).gangs[0].waiting_since, None);

    // A second JobSet with the same timeout is the clock.
    space.create(&pair(|job| job).named("clock").setting("timeout", "1s"));
    space.ends("clock", "Failed");
    space.phase(Phase::Suspended);
    space.open("train");
    space.patch("jobsets/train", json!({"spec": {"suspend": false}, "metadata": {"annotations": {"jobset-barrier.dev/timeout": "1h"}}}));
    assert_eq!(learnt(&space.started(2), "ROUND"), [1, 1]);
}

/// Three staying pods with doors. Those of index 1 and 2 are then replaced, the second late.
fn replace_two(space: &Space, rejoin: &str) {
    start(space, &JobSet::new([Job::new("w", 1, 3).staying().late()]).setting("rejoin", rejoin), 3);
    space.delete_pod("train-w-0-2");
    space.delete_pod("train-w-0-1");
    space.open("train-w-0-1");
}

#[test]
fn alone_replacements_wait_for_each_other_while_their_peer_runs_on() {
    let space = Space::new();
    replace_two(&space, "alone");
    space.status("one to wait", |status| status.arrived == 2 && status.gangs[0].waiting_since.is_some());
    let starts = space.open_to_start("train", 3, 2);
    assert_eq!((learnt(&starts, "RANK"), learnt(&starts, "ROUND")), (vec![1, 2], vec![2, 2]));
}

#[test]
fn a_free_replacement_is_not_held() {
    let space = Space::new();
    replace_two(&space, "free");
    assert_eq!(learnt(&space.started(4)[3..], "RANK"), [1]);
}

#[test]
fn a_container_restarted_in_place_is_held_if_alone_and_not_if_free() {
    for rejoin in ["alone", "free"] {
        let space = Space::new();
        let starts =
            start(&space, &JobSet::new([Job::new("w", 1, 3).staying().late()]).setting("rejoin", rejoin), 3);
        space.delete_pod("train-w-0-2");
        space.end(start_of(&starts, "train-w-0-1"), 1);
        let again = if rejoin == "alone" {
            space.status("it to wait", |status| {
                status.arrived == 2 && status.gangs[0].waiting_since.is_some()
            });
            space.open_to_start("train", 3, 2)
        } else {
            space.started(4).split_off(3)
        };
        assert_eq!(start_of(&again, "train-w-0-1"), start_of(&starts, "train-w-0-1"));
    }
}

#[test]
fn under_gang_any_newcomer_restarts_all_in_step() {
    for (mode, in_place) in [("exec", false), ("exec", true), ("sidecar", false), ("sidecar", true)] {
        let space = Space::new();
        let jobset =
            JobSet::new([Job::new("w", 2, 1).staying()]).setting("mode", mode).setting("rejoin", "gang");
        let starts = start(&space, &jobset.spec("failurePolicy: {maxRestarts: 3}"), 2);
        if in_place {
            space.end(start_of(&starts, "train-w-1"), 1)
        } else {
            space.delete_pod("train-w-1")
        }

        let what = if in_place { "started again" } else { "was deleted" };
        assert!(space.event("OutOfStep").starts_with(&format!("a pod of w-1 {what}")));
        // Behind a sidecar, the kubelet restarts the command before anyone can object.
        let again = space.started(4 + usize::from(mode == "sidecar" && in_place));
        assert_eq!(learnt(&again[again.len() - 2..], "ROUND"), [3, 3], "{mode}");
        assert_eq!(space.get("jobsets/train")["status"]["restarts"], 0);
    }
}

#[test]
fn under_gang_members_that_crash_at_different_times_end_up_in_one_round() {
    let space = Space::new();
    let jobset = JobSet::new([Job::new("w", 1, 2).staying()])
        .setting("rejoin", "gang")
        .spec("failurePolicy: {maxRestarts: 3}");
    let starts = start(&space, &jobset, 2);
    space.end(&starts[0]["POD"], 1);
    let has_crashed = |pod: &serde_json::Value| {
        lab::containers(pod)
            .any(|status| status["restartCount"] != 0 || status["state"]["terminated"]["exitCode"] == 1)
    };
    until(
        "the first crash to show",
        || space.get(&format!("pods/{}", &starts[0]["POD"])),
        |pod| pod.is_null() || has_crashed(pod),
    );
    space.end(&starts[1]["POD"], 1);

    let rounds = learnt(&space.started(4)[2..], "ROUND");
    assert_eq!(rounds[0], rounds[1]);
    space.end("all", 0);
    space.ends("train", "Completed");
    space.started(4);
}

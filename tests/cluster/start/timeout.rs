//! `timeout`.

use barrier_kube::api::barrier::Phase;
use barrier_tests::{
    eventually,
    jobset::{Job, JobSet, MODES},
    lab::send,
    space::{Space, learnt},
    until,
};
use serde_json::{Value, json};

#[test]
fn a_timeout_fails_the_attempt_in_every_mode_and_under_both_restart_policies() {
    let space = Space::new();
    let cases: Vec<_> = MODES
        .iter()
        .flat_map(|mode| {
            ["Never", "OnFailure"].map(|policy| (format!("{mode}-{}", policy.to_lowercase()), *mode, policy))
        })
        .collect();
    for (name, mode, policy) in &cases {
        let jobs = [Job::new("early", 1, 1), Job::new("absent", 1, 1).late()]
            .map(|job| job.pod(&format!("restartPolicy: {policy}")));
        space.create(&JobSet::new(jobs).named(name).setting("mode", mode).setting("timeout", "2s"));
    }
    // Its cause depends on how far the late pod has come by then.
    let is_right = |message: &String| {
        message.starts_with("timed out after 2s with 1 of 2 arrived; missing: absent-0 (1 ")
            && !message.ends_with("(1 pod)")
    };
    for (name, ..) in &cases {
        space.ends(name, "Failed");
        let status = space.status_of(name, "the last report", |status| status.conditions.len() == 2);
        assert!(status.phase == Phase::Failed && is_right(&status.message), "{status:?}");
    }
    let events =
        until("an Event for each", || space.events("TimedOut"), |events| events.len() >= cases.len());
    assert!(events.len() == cases.len() && events.iter().all(is_right), "{events:?}");
    until("the agents to end", || space.list("pods"), Vec::is_empty);
    assert!(space.starts().is_empty());
}

#[test]
fn a_timeout_spends_one_restart() {
    let space = Space::new();
    // The old attempt lingers until the test ends it, so the new one cannot time out too.
    let absent = Job::new("absent", 1, 1).late().pod("terminationGracePeriodSeconds: 600");
    let jobset = JobSet::new([Job::new("early", 1, 1), absent]).setting("timeout", "2s");
    space.create(&jobset.spec("failurePolicy: {maxRestarts: 5}"));
    space.event("TimedOut");
    space.patch("jobsets/train", json!({"metadata": {"annotations": {"jobset-barrier.dev/timeout": "1h"}}}));
    assert_eq!(learnt(&space.open_to_start("train", 0, 2), "ROUND"), [2, 2]);
    assert_eq!(space.ends("train", "Completed")["status"]["restarts"], 1);
}

#[test]
fn a_timeout_ends_the_attempt_even_if_the_late_pod_never_goes() {
    let space = Space::new();
    let stuck = Job::new("stuck", 1, 1).late().pod("terminationGracePeriodSeconds: 600");
    space.create(&JobSet::new([Job::new("early", 1, 1), stuck]).setting("timeout", "2s"));
    space.ends("train", "Failed");
    space.open("train");
}

#[test]
fn a_timeout_fails_a_job_that_has_lost_its_start_time() {
    let space = Space::new();
    let jobs = ["early", "absent"].map(|name| Job::new(name, 1, 1).late());
    space.create(&JobSet::new(jobs).setting("timeout", "1s"));
    space.waiting(0, 2);
    let late = || space.get("jobs/train-absent-0");
    until("its pod to be counted", late, |job| job["status"]["active"] == 1);
    let set = |status| send("PATCH", &space.path("jobs/train-absent-0/status"), &json!({"status": status}));
    // The Job controller's own words, or it would write them, and a start time with them.
    let (reason, message) = ("JobResumed", "Job resumed");
    let suspended =
        |status| json!([{"type": "Suspended", "status": status, "reason": reason, "message": message}]);
    // JobSet clears it on resuming. The API server lets us do so only as the Job is marked resumed.
    eventually("its start time to be cleared", || {
        set(json!({"conditions": suspended("True")}))?;
        set(json!({"conditions": suspended("False"), "startTime": null}))
    });
    space.open("train-early");
    let deadline = || late()["spec"]["activeDeadlineSeconds"].clone();
    assert_eq!(until("the late Job's deadline", deadline, Value::is_number), 0);
    space.ends("train", "Failed");
}

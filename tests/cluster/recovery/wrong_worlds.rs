//! Ways in which commands could be told a size or a rank that is not true, or start too soon.

use barrier_tests::{
    jobset::{Job, JobSet, MODES, witness},
    lab::{self, containers},
    nodes::Nodes,
    space::{Space, learnt},
    until,
};
use serde_json::json;

#[test]
fn a_fixed_size_gang_of_which_one_pod_has_succeeded_is_resumed_whole() {
    let space = Space::new();
    let jobset = JobSet::new([Job::new("w", 1, 3).staying()]).setting("rejoin", "gang");
    space.create(&jobset.spec("failurePolicy: {maxRestarts: 1}"));
    let starts = space.started(3);
    space.end(&starts[0]["POD"], 0);
    until("its index to be done", || space.get("jobs/train-w-0"), |job| job["status"]["succeeded"] == 1);
    space.patch("jobsets/train", json!({"spec": {"suspend": true}}));
    until("the pods to go", || space.list("pods").len(), |pods| *pods == 1);
    space.patch("jobsets/train", json!({"spec": {"suspend": false}}));
    assert!(space.event("OutOfStep").starts_with("1 of the 3 pods of w-0 have finished"));
    assert_eq!(learnt(&space.started(6)[3..], "RANK"), [0, 1, 2]);
    assert_eq!(space.events("PodLost"), [""; 0]);
}

#[test]
fn pods_that_are_added_to_running_jobs_get_ranks_of_their_own() {
    let space = Space::new();
    space.create(&JobSet::new([Job::new("w", 2, 2).staying()]));
    space.started(4);
    let widen = ["parallelism", "completions"]
        .map(|field| json!({"op": "replace", "path": format!("/spec/replicatedJobs/0/template/spec/{field}"), "value": 3}));
    space.kubectl(&["patch", "jobset", "train", "--type=json", "-p", &json!(widen).to_string()], "").unwrap();
    assert_eq!(learnt(&space.started(6), "RANK"), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn the_api_servers_refusal_of_a_job_is_quoted() {
    let space = Space::new();
    space.create(&JobSet::new([Job::new("w", 1, 1).main("securityContext: {privileged: true}")]));
    space.status("the refusal", |status| status.message.contains("disallowed by cluster policy"));
    space.explains("train", &["of a Job that was refused", "privileged"]);
}

#[test]
fn a_container_that_a_rule_restarts_is_waited_for() {
    let space = Space::new();
    let rule = "restartPolicy: Never, restartPolicyRules: [{action: Restart, exitCodes: {operator: In, values: [137]}}]";
    let mut job = Job::new("early", 1, 1).pod("restartPolicy: Never").job("backoffLimit: 0").main(rule);
    job.pod_mut()["containers"].as_array_mut().unwrap().push(witness("second", &[]));
    space.create(&JobSet::new([job, Job::new("late", 1, 1).late()]));
    space.waiting(1, 2);
    let running = |restarts: i64| {
        let is_running = |status: &&serde_json::Value| {
            status["name"] == "main"
                && status["restartCount"] == restarts
                && status["state"]["running"].is_object()
        };
        let pod =
            until("it to run", || space.pod("train-early"), |pod| containers(pod).any(|it| is_running(&it)));
        let id = containers(&pod).find(is_running).unwrap()["containerID"].as_str().unwrap().to_owned();
        (pod["spec"]["nodeName"].as_str().unwrap().to_owned(), id)
    };
    // The first restart is at once, so only the second shows the container as ended.
    for restarts in 0..2 {
        let (node, id) = running(restarts);
        lab::lab(&["signal", &node, &id, "KILL"]);
    }
    running(2);
    space.open_to_start("train", 0, 3);
    space.completes("train");
}

/// Kubernetes issue 142305: a kubelet that has just started reports a container as started before its probe has passed.
#[test]
fn a_restarted_kubelet_opens_no_gate_in_any_mode() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    let node = nodes.real("a", 1).remove(0);
    let held =
        MODES.map(|mode| nodes.host(Job::new(mode, 1, 1).setting("mode", mode), 4).main("resources: null"));
    space.create(
        &JobSet::new(held.into_iter().chain([Job::new("late", 1, 1).late()])).setting("rejoin", "gang"),
    );
    space.waiting(3, 4);
    ["stop", "start"].into_iter().for_each(|verb| drop(lab::lab(&["kubelet", &node, verb])));

    // Its first sync of the pods that it found comes before that of a new one.
    let clock = space.sibling();
    clock.create(&JobSet::new([nodes.host(Job::new("w", 1, 1), 4).main("resources: null")]));
    clock.completes("train");
    space.open_to_start("train", 0, 4);
    space.completes("train");
}

//! Gangs that restart in their own pods, and gangs that hang.

use std::process::Command;

use barrier_kube::api::history::Round;
use barrier_tests::{
    jobset::{Job, JobSet, witness},
    lab::{self, name},
    nodes::{Nodes, cut_off},
    space::{Space, Start, learnt, pods_of},
    until,
};
use serde_json::{Value, json};

fn workers(pods: u32) -> Job {
    Job::new("w", 1, pods).staying().pod("restartPolicy: Never")
}

fn first(round: &Round) -> (&str, &str, &str) {
    let [first] = &round.suspects[..] else { panic!("{round:#?}") };
    (&round.outcome, &first.pod, &first.cause)
}

fn jobset_restarts(space: &Space) -> Value {
    space.get("jobsets/train")["status"]["restarts"].clone()
}

#[test]
fn crashes_and_an_operator_restart_all_in_the_same_pods_and_the_jobset_completes_once_all_succeed() {
    let space = Space::new();
    // Crashes in quick succession would get new pods, unless their codes ask for a restart. The last one's does not.
    let rule = "{action: Ignore, onExitCodes: {operator: NotIn, values: [0, 20]}}";
    let job = workers(2)
        .with("replicas: 2")
        .job(&format!("backoffLimit: 0, podFailurePolicy: {{rules: [{rule}]}}"));
    space.create(&JobSet::new([job]).in_place());
    let original = space.round(1, 4);
    // One that has succeeded runs again too.
    space.end(&original[3]["POD"], 0);
    let log = || space.log(&original[3]["POD"]);
    until("it to wait", log, |log| log.contains("waits for its peers"));

    let crashes = 1..=20;
    for number in crashes.clone() {
        let pod = &original[number as usize * 7 % 3]["POD"];
        space.end(pod, number as u8);
        assert_eq!(pods_of(&space.round(number + 1, 4)), pods_of(&original));
        if number % 10 == 0 {
            let status = space.status("the history", |it| it.gangs[0].round > number.into());
            for ended in status.history.iter().filter(|it| it.ended.is_some()) {
                let culprit = &original[ended.round as usize * 7 % 3]["POD"];
                assert_eq!(first(ended), ("CommandFailed", culprit, "Exited"));
                assert_eq!(
                    ended.suspects[0].termination_message,
                    format!("told to exit with {}", ended.round)
                );
            }
        }
    }
    assert!(space.barrier("history train").unwrap().contains("| told to exit with 20"));

    space.health("True", "NoPodLost");
    space.barrier("restart train --reason=test").unwrap();
    assert_eq!(learnt(&space.round(crashes.end() + 2, 4), "RANK"), [0, 1, 2, 3]);
    space.end("all", 0);
    let ended = space.ends("train", "Completed");
    assert_eq!((&ended["status"]["restarts"], space.restarts()), (&json!(0), 0));
}

#[test]
fn the_others_wait_for_the_replacement_of_a_pod_that_is_deleted_or_out_of_memory_and_no_probe_kills_them() {
    let space = Space::new();
    let probe = "{httpGet: {port: web}, periodSeconds: 1, failureThreshold: 1, initialDelaySeconds: 3, timeoutSeconds: 30}";
    let main = format!(
        "livenessProbe: {probe}, ports: [{{name: web, containerPort: 8000}}], resources: {{limits: {{memory: 64Mi}}}}"
    );
    let jobset = JobSet::new([workers(2).late().env("SERVE", "8000").main(&main)]);
    space.open("train");
    // The deletion must not count.
    space.create(&jobset.in_place().setting("restart-limit", "2/1h"));
    let original = space.round(1, 2);
    let kept = &original[0]["POD"];
    until(
        "its probes to begin",
        || space.get(&format!("pods/{kept}")),
        |pod| pod["status"]["containerStatuses"][0]["ready"] == true,
    );

    space.close("train");
    space.delete_pod(&original[1]["POD"]);
    space.explains("train", &["in an init container"]);
    space.waiting(1, 2);
    let second = space.open_to_start("train", 2, 2);
    let replacement = &second.iter().find(|start| &start["POD"] != kept).unwrap()["POD"];
    space.open(&format!("hog-{replacement}"));
    let third = space.round(3, 2);
    assert_eq!(&third[0]["POD"], kept);

    // While the command runs, the probe is the user's.
    space.open(&format!("ill-{kept}"));
    let rounds = space.ended_rounds(3);
    assert_eq!(first(&rounds[0]), ("PodLost", &original[1]["POD"], "Deleted"));
    assert_eq!((first(&rounds[1]).1, rounds[1].suspects[0].exit_code), (replacement, Some(137)));
    assert_eq!(first(&rounds[2]), ("PodLost", kept, "Exited"));
    assert_eq!(jobset_restarts(&space), 0);
}

#[test]
fn a_pod_on_a_lost_node_is_replaced_and_costs_no_restart_of_any_kind() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    nodes.real("a", 3);
    // With no grace period, the lost pod would not stay Terminating.
    let job = nodes.host(workers(2).job("backoffLimit: 0"), 1).pod("terminationGracePeriodSeconds: 1");
    space.create(&JobSet::new([job]).in_place().setting("restart-limit", "0/1h"));
    let original = space.round(1, 2);
    let lost = space.pod(&original[1]["POD"]);
    until(
        "its container",
        || space.pod(name(&lost)),
        |pod| pod["status"]["containerStatuses"][0]["ready"] == true,
    );
    cut_off(&original[1]["NODE"]);
    lab::signal(&space.pod(name(&lost)), "main", "KILL");

    let again = space.round(2, 2);
    assert!(again[0]["POD"] == original[0]["POD"] && again[1]["NODE"] != original[1]["NODE"], "{again:#?}");
    assert_eq!(first(&space.ended_rounds(1)[0]), ("PodLost", name(&lost), "NodeNotReady"));
    let addresses = || {
        lab::run(
            Command::new("busybox").args([
                "nslookup",
                "-type=a",
                &format!("train-w-0-1.train.{}.svc.cluster.local", space.namespace),
                "10.77.0.1",
            ]),
            "",
        )
        .unwrap_or_default()
    };
    let lists =
        |answer: &String, start: &Start| answer.split_whitespace().any(|word| word == &start["POD_IP"]);
    until("its name to lead only to its replacement", addresses, |answer| {
        lists(answer, &again[1]) && !lists(answer, &original[1])
    });
    assert!(space.get(&format!("pods/{}", name(&lost))).is_object());
    assert_eq!(jobset_restarts(&space), 0);
}

#[test]
fn a_pod_with_a_process_that_cannot_be_killed_is_replaced() {
    let space = Space::new();
    let stubborn = Job::new("stubborn", 1, 1).staying().env("CHILD_UID", "1000");
    let stubborn =
        stubborn.main("securityContext: {runAsUser: 0, capabilities: {drop: [KILL]}}").job("backoffLimit: 0");
    space.create(&JobSet::new([workers(1), stubborn]).in_place().setting("restart-grace", "1s"));
    let original = space.round(1, 2);
    space.health("True", "NoPodLost");
    space.end(&original[0]["POD"], 1);
    let again = space.round(2, 2);
    assert!(again[0]["POD"] == original[0]["POD"] && again[1]["POD"] != original[1]["POD"], "{again:#?}");
    assert!(space.event("PodReplaced").contains("cannot be killed"));
}

#[test]
fn a_fatal_code_is_not_retried_and_past_the_limit_the_jobsets_policy_decides() {
    let space = Space::new();
    let policy = "podFailurePolicy: {rules: [{action: FailJob, onExitCodes: {operator: In, values: [42]}}]}";
    let rule = "{name: fatal, action: FailJobSet, onJobFailureReasons: [PodFailurePolicy]}";
    let jobset = JobSet::new([workers(2).job(&format!("backoffLimit: 0, {policy}"))]);
    let jobset = jobset.spec(&format!("failurePolicy: {{maxRestarts: 5, rules: [{rule}]}}"));
    let manifest = space.manifest(&jobset.in_place().setting("restart-limit", "1/1h"));
    let refusal = space.kubectl(&["create", "--warnings-as-errors", "--filename=-"], &manifest).unwrap_err();
    assert!(refusal.contains("has a backoffLimit of 0"), "{refusal}");

    let pod = &space.round(1, 2)[1]["POD"].to_owned();
    space.end(pod, 3);
    space.round(2, 2);
    // The finalizer keeps its last status.
    let path = format!("pods/{pod}");
    let mut finalizers = space.get(&path)["metadata"]["finalizers"].as_array().unwrap().clone();
    finalizers.push(json!("lab.test/keep"));
    space.patch(&path, json!({"metadata": {"finalizers": finalizers}}));
    space.end(pod, 7);
    let exit_code =
        || space.get(&path)["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"].clone();
    assert_eq!(until("its container to exit", exit_code, Value::is_number), 7);
    until("its Job to count it", || space.get(&path), |pod| pod["metadata"]["finalizers"][1].is_null());
    space.patch(&path, json!({"metadata": {"finalizers": null}}));
    let recreated = space.round(3, 2);
    let all = space.kubectl(&["get", "barriers,events", "-oyaml"], "").unwrap();
    assert!(!all.contains("the network"), "{all}");
    assert!(space.event("RestartLimit").contains("1/1h"));
    assert_eq!(jobset_restarts(&space), 1);

    space.patch(
        "jobsets/train",
        json!({"metadata": {"annotations": {"jobset-barrier.dev/restart-limit": "9/1h"}}}),
    );
    space.end(&recreated[0]["POD"], 42);
    assert_eq!(space.ends("train", "Failed")["status"]["restarts"], 1);
    space.started(6);
}

#[test]
fn a_pod_of_two_containers_restarts_both_and_a_launcher_that_succeeds_ends_the_jobset() {
    let space = Space::new();
    let mut pair = workers(1);
    let mut helper = witness("helper", &[]);
    helper["env"] = json!([{"name": "STAY", "value": "1"}, {"name": "POD", "value": "helper"}]);
    pair.pod_mut()["containers"].as_array_mut().unwrap().push(helper);
    let jobset = JobSet::new([Job::new("launcher", 1, 1).staying(), pair]).in_place();
    space.create(&jobset.spec("successPolicy: {operator: All, targetReplicatedJobs: [launcher]}"));
    space.round(1, 3);
    space.end("helper", 1);
    let again = space.round(2, 3);
    assert!(space.ended_rounds(1)[0].suspects[0].message.ends_with("in container helper"));
    space.end(&again[0]["POD"], 0);
    space.ends("train", "Completed");
}

#[test]
fn a_gang_that_falls_silent_is_restarted_or_fails_its_attempt() {
    let in_place = Space::new();
    let recreate = in_place.sibling();
    let jobset = JobSet::new([Job::new("writer", 1, 1).staying().env("TALK", "1"), workers(1)])
        .setting("progress-timeout", "4s")
        .setting("progress-pattern", "^step$");
    in_place.create(&jobset.clone().in_place());
    recreate.create(&jobset);
    for space in [&in_place, &recreate] {
        let starts = space.round(1, 2);
        let log = || space.log(&starts[0]["POD"]);
        until("it to outlast the timeout", log, |log| log.matches("step\n").count() > 80);
        assert_eq!(space.starts().len(), 2);
        space.open("quiet");
        let ended = space.ended_rounds(1).remove(0);
        assert_eq!((&*ended.outcome, &ended.suspects[..]), ("NoProgress", &[][..]));
        assert!(space.barrier("history train --round 1").unwrap().contains("witness ("), "{ended:?}");
    }
    assert_eq!(pods_of(&in_place.round(2, 2)), pods_of(&in_place.round(1, 2)));
    recreate.ends("train", "Failed");
    assert!(recreate.event("NoProgress").contains("no command has shown progress for 4s"));
}

#[test]
fn a_pod_whose_python_stack_differs_from_its_peers_is_the_suspect_of_a_hang() {
    let space = Space::new();
    let restricted = "securityContext: {runAsUser: 1000, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}";
    let jobset = JobSet::new([Job::new("w", 1, 3).python("python -u hang.py").main(restricted)]);
    space
        .create(&jobset.in_place().setting("progress-timeout", "2s").setting("first-progress-timeout", "5m"));
    space.ends("train", "Completed");
    let (ended, odd) = (space.ended_rounds(1).remove(0), space.list("pods").remove(1));
    assert_eq!((first(&ended), ended.suspects.len()), (("NoProgress", name(&odd), "Silent"), 1));
    let history = space.barrier("history train --round 1").unwrap();
    let node = odd["spec"]["nodeName"].as_str().unwrap();
    for words in [
        "2 ranks   step (hang.py:",
        "1 rank    read_shard (hang.py:",
        &format!("rank 1, pod {}, node {node}", name(&odd)),
    ] {
        assert!(history.contains(words), "{history}");
    }
    assert!(space.event("Restarting").ends_with(&format!("on node {node}")));
}

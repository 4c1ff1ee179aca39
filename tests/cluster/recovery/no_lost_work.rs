//! A command that is stopped keeps its time and its signals, and finished work is not run again. The commands are
//! shell scripts, and most have the same JobSet without the label beside them.

use barrier_tests::{
    cut::Cut,
    jobset::{Job, JobSet},
    lab::{self, name, send},
    nodes::{Nodes, cut_off, node},
    space::{Space, both_ways},
    until,
};
use serde_json::{Value, json};

fn workers(pods: u32, script: &str) -> Job {
    Job::new("w", 1, pods).script(script).pod("restartPolicy: Never, terminationGracePeriodSeconds: 60")
}

#[track_caller]
fn counts_as_complete(space: &Space, indexes: &str) {
    until(
        "the Job to count it",
        || space.get("jobs/train-w-0"),
        |job| job["status"]["completedIndexes"] == indexes,
    );
}

#[test]
fn when_one_pod_is_evicted_all_save_with_their_loaders_alive_and_only_a_crash_cuts_that_short() {
    let script = "sleep 600 & loader=$!
        trap 'sleep 12; kill -0 $loader && note saved; exit 143' TERM
        note started
        until rm /shared/open/crash-$JOB_COMPLETION_INDEX 2>/dev/null; do sleep 0.1; done; exit 1";
    let jobset = JobSet::new([workers(2, script)]).in_place().setting("restart-grace", "1h");
    let [ours, control] = both_ways(&jobset);
    for space in [&ours, &control] {
        space.noted("started", 2);
    }
    ours.patch(
        "jobsets/train",
        json!({"metadata": {"annotations": {"jobset-barrier.dev/restart-grace": "1s"}}}),
    );
    ours.evict("train-w-0-1");
    for pod in ["train-w-0-0", "train-w-0-1"] {
        control.evict(pod);
    }
    for space in [&ours, &control] {
        space.noted("saved", 2);
    }

    ours.noted("started", 4);
    ours.open("crash-1");
    ours.noted("started", 6);
    let killed = name(&ours.pod("train-w-0-0")).to_owned();
    let history = ours.status("the kill", |status| status.history.len() == 3).history;
    assert_eq!([&history[0].killed[..], &history[1].killed], [&[][..], std::slice::from_ref(&killed)]);
    assert!(
        ours.barrier("history train").unwrap().contains(&format!("ended by SIGKILL: processes of {killed}"))
    );
    assert!(
        ours.log(&killed)
            .contains("sending SIGKILL to the command's processes, as its grace period of 1s is over")
    );
    ours.noted("saved", 2);
}

#[test]
fn a_trainer_behind_a_shell_and_a_tee_saves_on_an_eviction_a_restart_by_hand_and_a_suspension() {
    let script = "(trap 'sleep 2; echo $POD saved; exit 0' TERM; note started
        while :; do sleep 0.1; rm /shared/open/ask 2>/dev/null && note alive; done) 2>&1 | tee -a /shared/notes
        note went on";
    let [ours, control] = both_ways(&JobSet::new([workers(1, script)]).in_place());
    for space in [&ours, &control] {
        space.noted("started", 1);
        space.evict("train");
    }
    ours.noted("saved", 1);
    // As process 1, its shell ignores SIGTERM, so the trainer has the grace period and no signal.
    control.open("ask");
    control.noted("alive", 1);

    ours.noted("started", 2);
    ours.health("True", "NoPodLost");
    ours.barrier("restart train").unwrap();
    ours.noted("saved", 2);
    ours.noted("started", 3);
    ours.patch("jobsets/train", json!({"spec": {"suspend": true}}));
    ours.noted("saved", 3);
    ours.noted("went on", 0);
}

#[test]
fn a_command_that_its_hook_ends_with_0_runs_again_though_the_api_shows_no_deletion() {
    // The hook outlasts the command. The second run has nothing left to do.
    let job = workers(1, "note started; mkdir /shared/tried || exit 0; await stop; note saved")
        .pod("activeDeadlineSeconds: 25")
        .main("lifecycle: {preStop: {exec: {command: [sh, -c, 'touch /shared/open/stop; sleep 4']}}}");
    for space in both_ways(&JobSet::new([job]).in_place()) {
        space.ends("train", "Completed");
        space.noted("saved", 1);
        space.noted("started", 2);
    }
}

#[test]
fn peers_get_no_signal_while_the_hook_of_an_evicted_pod_has_all_save() {
    let script =
        "note started; await save; mkdir /shared/$JOB_COMPLETION_INDEX && sleep 3 && note saved; await never";
    let hook = "touch /shared/open/save; until [ -e /shared/open/done ]; do sleep 0.1; done";
    let job = workers(2, script)
        .main(&format!("lifecycle: {{preStop: {{exec: {{command: [sh, -c, '{hook}']}}}}}}"));
    let [ours, control] = both_ways(&JobSet::new([job]).in_place());
    for space in [&ours, &control] {
        space.noted("started", 2);
        space.evict("train-w-0-1");
        space.noted("saved", 2);
        space.open("done");
    }
    ours.noted("started", 4);
}

#[test]
fn commands_that_all_exit_with_0_when_they_are_evicted_run_again() {
    let job = workers(2, "trap 'sleep 1; exit 0' TERM; note started; await never")
        .job("backoffLimit: 0, podReplacementPolicy: Failed");
    let jobset = JobSet::new([job]).spec("failurePolicy: {maxRestarts: 3}");
    let [in_place, control] = both_ways(&jobset.clone().in_place());
    let watched = control.sibling();
    watched.create(&jobset.setting("progress-timeout", "1h"));
    for space in [&in_place, &watched, &control] {
        space.noted("started", 2);
        space.delete("pods");
    }
    for space in [&in_place, &watched] {
        space.noted("started", 4);
    }
    // Kubernetes takes the work for done.
    control.ends("train", "Completed");
}

#[test]
fn a_pod_that_is_evicted_after_its_command_has_succeeded_fails_nothing_and_runs_no_more() {
    let job = workers(2, "note started; [ $JOB_COMPLETION_INDEX = 1 ] || await end").job("backoffLimit: 0");
    let [ours, control] = both_ways(&JobSet::new([job]).in_place());
    ours.noted("started", 2);
    let done = name(&ours.pod("train-w-0-1")).to_owned();
    until("it to succeed", || ours.log(&done), |log| log.contains("waits for its peers"));
    ours.evict(&done);
    for space in [&ours, &control] {
        counts_as_complete(space, "1");
        space.open("end");
        space.ends("train", "Completed");
        space.noted("started", 2);
    }
    assert_eq!(ours.events("Restarting"), [""; 0]);
}

#[test]
fn a_drain_after_one_command_has_succeeded_restarts_both_and_spends_none_of_the_jobsets_restarts() {
    let script = "trap 'exit 143' TERM; note started; [ $JOB_COMPLETION_INDEX = 1 ] || await end";
    let [ours, control] = both_ways(&JobSet::new([workers(2, script)]).in_place());
    for space in [&ours, &control] {
        space.noted("started", 2);
    }
    let done = name(&ours.pod("train-w-0-1")).to_owned();
    until("it to succeed", || ours.log(&done), |log| log.contains("waits for its peers"));
    ours.evict(&done);
    for space in [&ours, &control] {
        counts_as_complete(space, "1");
        space.evict("train-w-0-0");
    }
    // Without the label, rank 0 runs again with no peer.
    for (space, starts) in [(&ours, 4), (&control, 3)] {
        space.noted("started", starts);
        space.open("end");
        assert_eq!(space.ends("train", "Completed")["status"]["restarts"], 0);
    }
    assert!(ours.event("JobRemade").contains("train-w-0"));
}

#[test]
fn an_exit_code_that_the_job_ignores_spends_no_restart() {
    let policy = "podFailurePolicy: {rules: [{action: Ignore, onExitCodes: {operator: In, values: [75]}}]}";
    let job = workers(1, "note started; mkdir /shared/tried && exit 75; true")
        .job(&format!("backoffLimit: 0, {policy}"));
    for space in both_ways(&JobSet::new([job]).in_place().setting("restart-limit", "0/1h")) {
        space.ends("train", "Completed");
        space.noted("started", 2);
    }
}

#[test]
fn a_helper_that_waits_for_the_trainers_process_to_go_sees_it_go() {
    let mut job = workers(1, ": train.py; await seen; true").pod("shareProcessNamespace: true");
    // What `pgrep -f` does.
    let runs = "grep -qs '[t]rain[.]py' /proc/[0-9]*/cmdline";
    let script = format!(
        "until {runs}; do sleep 0.1; done; touch /shared/open/seen; while {runs}; do sleep 0.1; done"
    );
    let helper = workers(1, &script).main("name: helper").pod_mut()["containers"][0].take();
    job.pod_mut()["containers"].as_array_mut().unwrap().push(helper);
    for space in both_ways(&JobSet::new([job]).in_place()) {
        space.ends("train", "Completed");
    }
}

#[test]
fn a_command_that_succeeds_and_leaves_a_process_that_cannot_be_killed_completes() {
    let job = Job::new("w", 1, 1).staying().env("CHILD_UID", "1000");
    let job = job.main("securityContext: {runAsUser: 0, capabilities: {drop: [KILL]}}");
    for space in both_ways(&JobSet::new([job]).in_place()) {
        space.end(&space.started(1)[0]["POD"], 0);
        space.ends("train", "Completed");
        space.started(1);
    }
}

#[test]
fn a_pod_that_is_cut_off_is_replaced_only_once_its_node_is_declared_off_and_never_saves_beside_the_next_round()
 {
    let ours = Space::new();
    let (control, nodes) = (ours.sibling(), Nodes::new(&ours));
    let lost_node = nodes.real("a", 1).remove(0);
    let job = |name| {
        let job = Job::new(name, 1, 1).script("trap 'note saved; exit 143' TERM; note started; await never");
        job.pod("restartPolicy: Never, terminationGracePeriodSeconds: 30").job("podReplacementPolicy: Failed")
    };
    let on_own_nodes =
        job("lost").pod(&format!("nodeSelector: {{pool: null, scenario: {}}}", nodes.scenario));
    let jobset = JobSet::new([job("peer"), on_own_nodes]).in_place();
    ours.create(&jobset);
    control.create(&jobset.unlabelled());
    for space in [&ours, &control] {
        space.noted("started", 2);
    }
    let lost = until(
        "its container",
        || ours.pod("train-lost"),
        |pod| pod["status"]["containerStatuses"][0]["ready"] == true,
    );
    let container = lost["status"]["containerStatuses"][0]["containerID"].as_str().unwrap();
    let process = format!("/proc/{}", lab::lab(&["pid", &lost_node, container]).trim());
    nodes.real("b", 1);

    let cut = Cut::off(&lost);
    cut_off(&lost_node);
    let ways_out = "delete the Node, give it the taint node.kubernetes.io/out-of-service, or set";
    ours.status("the ways out", |status| status.message.contains(ways_out));
    assert_eq!([&ours, &control].map(|space| space.list("pods").len()), [2, 2]);

    let mut taints = node(&lost_node)["spec"]["taints"].as_array().cloned().unwrap_or_default();
    taints.push(json!({"key": "node.kubernetes.io/out-of-service", "effect": "NoSchedule"}));
    send("PATCH", &format!("/api/v1/nodes/{lost_node}"), &json!({"spec": {"taints": taints}})).unwrap();
    ours.noted("started", 4);
    until("the garbage collector to remove the pod", || ours.list("pods").len(), |&pods| pods == 2);

    // The node comes back, and the signal of its kubelet is there before its network is.
    lab::lab(&["signal", &lost_node, container, "STOP"]);
    lab::lab(&["signal", &lost_node, container, "TERM"]);
    drop(cut);
    lab::lab(&["signal", &lost_node, container, "CONT"]);
    lab::lab(&["kubelet", &lost_node, "start"]);
    until("the old container to end", || std::fs::exists(&process).unwrap(), |exists| !exists);
    assert!(ours.noted("saved", 1)[0].starts_with("train-peer"));
}

#[test]
fn a_command_that_ignores_sigterm_is_stopped_though_its_kubelet_stops_within_the_grace_period() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    nodes.real("a", 2);
    let job = nodes.host(workers(1, "trap 'note signalled' TERM; note started; await never"), 1);
    space.create(&JobSet::new([job.pod("terminationGracePeriodSeconds: 8")]).in_place());
    space.noted("started", 1);
    let pod: Value = space.pod("train");
    space.evict("train");
    space.noted("signalled", 1);
    lab::lab(&["kubelet", pod["spec"]["nodeName"].as_str().unwrap(), "stop"]);
    space.noted("started", 2);
    space.status("the kill", |status| status.history[0].killed == [name(&pod)]);
    space.noted("signalled", 1);
}

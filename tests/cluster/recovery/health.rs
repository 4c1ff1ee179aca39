//! A released gang that loses a pod.

use barrier_kube::api::barrier::Phase;
use barrier_tests::{
    jobset::{Job, JobSet, MODES},
    lab,
    nodes::{Nodes, cut_off, fragile},
    space::Space,
    until,
};
use serde_json::{Value, json};

#[test]
fn a_lost_pod_is_named_with_its_node_and_its_cause_in_every_mode() {
    let space = Space::new();
    let job = |mode| Job::new(mode, 1, 1).setting("mode", mode).staying().late().pod("restartPolicy: Never");
    space.open("train");
    space.create(&JobSet::new(MODES.map(job)));
    let starts = space.started(3);
    space.health("True", "NoPodLost");
    space.close("train");

    let [exec, sidecar, init] =
        MODES.map(|mode| starts.iter().find(|it| it["POD"].starts_with(&format!("train-{mode}"))).unwrap());
    space.end(&sidecar["POD"], 3);
    let lost = format!("pod {} (rank 1) on node {} exited with code 3", &sidecar["POD"], &sidecar["NODE"]);
    assert_eq!((space.health("False", "Exited"), space.event("PodLost")), (lost.clone(), lost.clone()));
    space.explains("train", &["lost:", &lost]);
    assert!(space.barrier("watch train").unwrap().contains(&lost));

    space.evict(&exec["POD"]);
    space.end(&init["POD"], 0);
    let status = space.status("a true count", |status| (status.arrived, status.expected) == (1, 3));
    assert_eq!(status.phase, Phase::Released);

    space.open("train");
    space.started(5);
    space.health("True", "NoPodLost");
    let history: Value = serde_json::from_str(&space.barrier("history train -o json").unwrap()).unwrap();
    let first = &history["rounds"][0];
    assert_eq!(
        (&first["outcome"], &first["suspects"][0]["pod"]),
        (&json!("PodLost"), &json!(&sidecar["POD"]))
    );

    space.evict("train-exec");
    assert!(space.health("False", "Evicted").contains("(rank 0)"));
}

#[test]
fn a_restart_names_the_pod_on_a_dead_node_and_runs_on_spare_room_once_that_is_forced() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    let [first, second] = ["a", "b"].map(|pool| nodes.real(pool, 1).remove(0));
    let job = fragile(&nodes, "w", 1, 1)
        .with("replicas: 2")
        .staying()
        .pod("restartPolicy: Never, terminationGracePeriodSeconds: 1");
    space.create(&JobSet::new([job]).spec("failurePolicy: {maxRestarts: 1}"));
    let starts = space.started(2);
    let [hangs, crashes] =
        [&first, &second].map(|node| &starts.iter().find(|start| &start["NODE"] == node).unwrap()["POD"]);
    until(
        "both to be Ready",
        || space.get("jobsets/train"),
        |it| it["status"]["replicatedJobsStatus"][0]["ready"] == 2,
    );

    cut_off(&first);
    let message = space.health("False", "NodeNotReady");
    assert!(message.contains(hangs) && message.contains(&first), "{message}");
    assert_eq!(space.phase(Phase::Released).arrived, 1);

    space.end(crashes, 1);
    let stuck = format!("pod {hangs} is stuck Terminating on node {first}, which is unreachable");
    space.status("the restart to wait", |status| {
        status.gangs[0].round == 2 && status.message.contains(&stuck)
    });
    let spare = nodes.real("c", 1).remove(0);
    assert!(space.get(&format!("pods/{hangs}")).is_object());

    space.patch(
        "jobsets/train",
        json!({"metadata": {"annotations": {"jobset-barrier.dev/force-delete-after": "1s"}}}),
    );
    assert!(space.started(4)[2..].iter().all(|start| [&*second, &*spare].contains(&&start["NODE"])));
    assert!(space.event("ForceDeleted").contains(hangs));
    space.health("True", "NoPodLost");
}

#[test]
fn a_drained_slice_runs_again_in_the_spare_pool_with_the_default_backoff_limit() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    let drained = nodes.real("a", 2).remove(0);
    let jobset =
        JobSet::new([nodes.host(Job::new("w", 1, 2).staying(), 1)]).setting("exclusive-topology", "pool");
    space.create(&jobset.setting("rejoin", "gang").spec("failurePolicy: {maxRestarts: 1}"));
    space.started(2);
    let spare = nodes.real("b", 2);
    lab::kubectl("default", &["drain", &drained, "--delete-emptydir-data", "--ignore-daemonsets"], "")
        .unwrap();
    assert!(space.started(4)[2..].iter().all(|start| spare.iter().any(|node| *node == start["NODE"])));
}

//! What is done when a plain restart does not help.

use barrier_tests::{
    jobset::{Job, JobSet},
    lab::{self, name},
    nodes::{Nodes, cordon, report_health},
    space::{Space, Start, both_ways, pods_of},
    until,
};
use serde_json::json;

fn workers(pods: u32) -> Job {
    Job::new("w", 1, pods).staying().pod("restartPolicy: Never").job("backoffLimit: 0")
}

/// Waits for the round's remedy, and returns its step and its reason.
#[track_caller]
fn remedy(space: &Space, round: i64) -> String {
    let status = space.status("the next round", |status| status.history.iter().any(|it| it.round > round));
    let remedy = status.history.into_iter().find(|it| it.round == round).unwrap().remedy.unwrap();
    format!("{} {}", remedy.step, remedy.reason)
}

/// Waits for `round`, in which rank 1 must be on another node than `before`, and rank 0 in the same pod.
#[track_caller]
fn only_rank_1_moves(space: &Space, before: &[Start], round: u32) -> Vec<Start> {
    let after = space.round(round, 2);
    assert!(after[0]["POD"] == before[0]["POD"] && after[1]["NODE"] != before[1]["NODE"], "{after:#?}");
    assert_eq!(remedy(space, i64::from(round) - 1), "OtherNode BadNode");
    after
}

#[test]
fn a_pod_leaves_a_node_that_is_cordoned_or_unhealthy_or_named_and_stays_where_there_is_no_other() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    nodes.real("a", 3);
    space.create(&JobSet::new([nodes.host(workers(2), 1)]).in_place());
    let first = space.round(1, 2);
    cordon(&first[1]["NODE"], true);
    space.explains("train", &[&first[1]["NODE"], "it is cordoned"]);
    space.end(&first[1]["POD"], 1);
    let second = only_rank_1_moves(&space, &first, 2);

    report_health(&second[1]["NODE"], true);
    space.explains(
        "train",
        &[&second[1]["NODE"], "its condition GpuMemWatch is True (ECC error)", "nowhere else to go"],
    );
    space.barrier("restart train").unwrap();
    assert_eq!((pods_of(&space.round(3, 2)), &*remedy(&space, 2)), (pods_of(&second), "Restart NowhereToGo"));

    cordon(&first[1]["NODE"], false);
    space.status("a way out", |status| status.avoided_nodes.iter().all(|node| !node.has_no_way_out));
    space.barrier("restart train").unwrap();
    let fourth = only_rank_1_moves(&space, &second, 4);

    report_health(&second[1]["NODE"], false);
    assert!(space.barrier("restart train --avoid=n9").unwrap_err().contains("it has no pod on node"));
    space.barrier(&format!("restart train --avoid={}", &fourth[1]["NODE"])).unwrap();
    let fifth = only_rank_1_moves(&space, &fourth, 5);

    space.barrier("restart train --new-pods").unwrap();
    let sixth = space.round(6, 2);
    assert!(
        sixth.iter().all(|it| !pods_of(&fifth).contains(&&it["POD"]) && it["NODE"] != fourth[1]["NODE"]),
        "{sixth:#?}"
    );
    assert!(
        space.barrier("history train").unwrap().contains("remedy: new pods: an operator has asked for them")
    );
    assert_eq!(space.get("jobsets/train")["status"]["restarts"], 0);
}

#[test]
fn a_pod_leaves_its_node_for_an_exit_code_and_for_a_check_that_fails_after_a_crash() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    nodes.real("a", 4);
    let jobset = JobSet::new([nodes.host(workers(2), 1)]).in_place();
    space.create(&jobset.setting("bad-node-exit-codes", "42, 43").setting("preflight", "/witness check"));
    let first = space.round(1, 2);
    space.end(&first[1]["POD"], 43);
    let second = only_rank_1_moves(&space, &first, 2);
    space.break_node(&second[1]["NODE"]);
    only_rank_1_moves(&space, &second, 3);
    let avoided = space.status("both nodes", |status| status.avoided_nodes.len() == 2).avoided_nodes;
    assert_eq!(
        Vec::from_iter(avoided.iter().map(|node| (&*node.name, &*node.reason))),
        [(&second[1]["NODE"], "PreflightFailed"), (&first[1]["NODE"], "ExitCode")]
    );
}

#[test]
fn a_file_that_a_crash_leaves_in_shared_memory_costs_one_more_restart_and_blames_no_node() {
    let script = "[ ! -e /dev/shm/index ] || { note stale; exit 1; }; touch /dev/shm/index; note started
        mkdir /shared/crashed && sleep 12 && exit 1; await never";
    let jobset = JobSet::new([workers(1).script(script)]).in_place().spec("failurePolicy: {maxRestarts: 1}");
    let [ours, control] = both_ways(&jobset);
    for space in [&ours, &control] {
        space.noted("started", 2);
    }
    ours.noted("stale", 1);
    assert_eq!([1, 2].map(|round| remedy(&ours, round)), ["Restart NoEvidence", "NewPods FailedAtOnce"]);
    assert!(ours.event("Remedy").contains("may be stale"));
    let preferred = &ours.pod("train")["spec"]["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"];
    assert_eq!(
        preferred[0]["preference"]["matchFields"][0]["values"],
        json!([ours.ended_rounds(2)[1].suspects[0].node])
    );
    assert_eq!(
        (ours.events("NodeAvoided").len(), &ours.get("jobsets/train")["status"]["restarts"]),
        (0, &json!(0))
    );
}

#[test]
fn a_child_that_is_killed_for_memory_is_reported_so_and_blames_no_node() {
    let space = Space::new();
    let script = "[ $BARRIER_ROUND -gt 2 ] || exec dd if=/dev/zero of=/dev/null bs=200M count=1; note started; await never";
    space.create(
        &JobSet::new([workers(1)
            .script(script)
            .main("resources: {limits: {memory: 64Mi}}")
            .job("backoffLimit: 6")])
        .in_place(),
    );
    space.noted("started", 1);
    let causes =
        Vec::from_iter(space.ended_rounds(2).into_iter().map(|round| round.suspects[0].cause.clone()));
    assert_eq!((causes, space.events("NodeAvoided")), (vec!["OutOfMemory".to_owned(); 2], Vec::new()));
}

#[test]
fn a_launcher_waits_for_its_workers_replacement_and_spends_one_restart() {
    let worker = Job::new("node", 1, 1).script("note started; exec httpd -f -p 2222 -h /etc").late();
    let worker = worker
        .main("readinessProbe: {tcpSocket: {port: 2222}, periodSeconds: 1}")
        .pod("restartPolicy: Never");
    let launcher = Job::new("launcher", 1, 1)
        .script("note launched; until rm /shared/open/gone; do sleep 0.1; done 2>/dev/null; exit 1");
    let launcher = launcher.with("dependsOn: [{name: node, status: Ready}]").pod("restartPolicy: Never");
    let space = Space::new();
    space.open("train");
    space.create(&JobSet::new([worker, launcher]).in_place());
    space.noted("launched", 1);
    space.close("train");
    space.delete_pod("train-node");
    space.explains("train", &["in an init container"]);
    space.open("gone");
    space.status("it to wait", |status| {
        status.gangs[1].message.contains("waiting for node, on which it depends")
    });
    space.noted("launched", 1);
    space.open("train");
    let pods = space.noted("launched", 2);
    space.noted("started", 2);
    assert_eq!(pods[0], pods[1]);
}

#[test]
fn with_only_a_framework_a_deleted_pod_restarts_all_in_new_pods_and_fails_nothing() {
    let job = Job::new("w", 2, 1).staying().pod("restartPolicy: Never").job("backoffLimit: 6");
    let [ours, control] = both_ways(&JobSet::new([job]).setting("framework", "torch"));
    for space in [&ours, &control] {
        space.started(2);
        space.delete_pod("train-w-1");
    }
    let starts = ours.started(4);
    assert!(pods_of(&starts[2..]).iter().all(|pod| !pods_of(&starts[..2]).contains(pod)), "{starts:#?}");
    control.started(3);
    for space in [&ours, &control] {
        space.end("all", 0);
        space.ends("train", "Completed");
    }
}

#[test]
fn a_frozen_agent_on_a_ready_node_shows_in_the_status_and_is_replaced_for_a_restart() {
    let space = Space::new();
    space.create(&JobSet::new([workers(2)]).in_place());
    let first = space.round(1, 2);
    let frozen = until(
        "its container",
        || space.pod(&first[1]["POD"]),
        |pod| pod["status"]["containerStatuses"][0]["ready"] == true,
    );
    lab::signal(&frozen, "main", "STOP");
    assert!(space.health("False", "OutOfReach").contains(name(&frozen)));
    space.end(&first[0]["POD"], 1);
    let second = space.round(2, 2);
    assert!(second[0]["POD"] == first[0]["POD"] && second[1]["POD"] != first[1]["POD"], "{second:#?}");
    assert!(space.event("PodReplaced").contains("its agent does not answer"));
}

#[test]
fn under_kueues_topology_gate_a_pod_stays_on_its_bad_node_and_excludes_none() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    let chosen = nodes.real("a", 2).remove(0);
    let job = nodes.host(workers(1), 1).pod("schedulingGates: [{name: kueue.x-k8s.io/topology}]");
    space.create(&JobSet::new([job]).in_place().setting("bad-node-exit-codes", "42"));
    // What Kueue does, once our gate is gone.
    let assign = |other_than: &str| {
        let is_next = |pod: &serde_json::Value| {
            name(pod) != other_than
                && pod["spec"]["schedulingGates"].as_array().is_some_and(|it| it.len() == 1)
        };
        let pod = until("our gate to go", || space.pod("train"), is_next);
        let spec = json!({"schedulingGates": null, "nodeSelector": {"kubernetes.io/hostname": chosen}});
        space.patch(&format!("pods/{}", name(&pod)), json!({"spec": spec}));
    };
    assign("");
    let first = space.round(1, 1).remove(0);
    space.end(&first["POD"], 42);
    assert_eq!((&space.round(2, 1)[0]["POD"], &*remedy(&space, 1)), (&first["POD"], "Restart NowhereToGo"));
    space.barrier("restart train --new-pods").unwrap();
    assign(&first["POD"]);
    assert_eq!(space.round(3, 1)[0]["NODE"], chosen);
}

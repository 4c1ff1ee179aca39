//! Waits that cannot end by themselves. The lab's `yieldAfter` is 20 s.

use barrier_kube::api::barrier::StandingError;
use barrier_tests::{
    cut::Cut,
    history::is_bound,
    jobset::{Job, JobSet},
    lab::{lab, name},
    nodes::{Nodes, cordon},
    placement::ordinary_pod,
    space::{Space, both_ways, learnt, now},
    until,
};
use serde_json::json;

#[test]
fn a_gang_with_a_misspelt_image_gives_its_nodes_to_an_ordinary_pod_and_later_fails_with_the_cause() {
    let space = Space::new();
    let (control, tenant, nodes) = (space.sibling(), space.sibling(), Nodes::new(&space));
    nodes.real("a", 1);
    let typo = Job::new("typo", 1, 1).main("image: 'lab/absent:1', imagePullPolicy: Never");
    let jobset = JobSet::new([nodes.host(Job::new("w", 1, 1), 1), typo]);
    let rival_runs = || {
        ordinary_pod(&tenant, &nodes, "rival", "");
        until("the rival to get the node", || tenant.get("pods/rival"), is_bound);
        tenant.delete("pods/rival");
        until("it to go", || tenant.list("pods"), Vec::is_empty);
    };
    control.create(&jobset.clone().unlabelled());
    control.started(1);
    rival_runs();

    space.create(&jobset);
    space.waiting(1, 2);
    rival_runs();
    assert!(space.event("Yielded").contains("another pod waits for them"));
    let has_stood = |error: &StandingError| {
        error.stands_since().is_some_and(|since| now().saturating_sub(since.0).as_secs() > 60)
    };
    space.status("half of the bound", |status| status.gangs[0].error.as_ref().is_some_and(has_stood));
    let event = space.event("TimedOut");
    for words in ["after 2m on pod train-typo-0-0-", "ErrImageNeverPull", "jobset-barrier.dev/timeout"] {
        assert!(event.contains(words), "{event}");
    }
    space.ends("train", "Failed");
    space.started(0);
}

#[test]
fn a_timeout_runs_though_no_pod_can_reach_the_server() {
    let spaces = both_ways(&JobSet::new([Job::new("w", 1, 1).late()]).setting("timeout", "12s"));
    let _cuts = spaces.each_ref().map(|space| {
        let cut =
            Cut::off(&until("an address", || space.pod("train"), |pod| pod["status"]["podIP"].is_string()));
        space.open("train");
        cut
    });
    let [ours, control] = &spaces;
    control.completes("train");
    ours.ends("train", "Failed");
    let event = ours.event("TimedOut");
    assert!(
        event.starts_with("timed out after 12s with 0 of 1") && event.contains("NetworkPolicy"),
        "{event}"
    );
}

#[test]
fn a_launcher_whose_init_container_waits_for_a_workers_port_completes() {
    let worker = Job::new("worker", 1, 1).script("echo hello | nc -l -p 2222");
    let wait = "{name: wait, image: 'lab/busybox:1', env: [{name: HOST, value: train-worker-0-0.train}], \
        command: [sh, -c, 'until nc -w 2 $HOST 2222 | grep hello; do sleep 0.5; done']}";
    let launcher = Job::new("launcher", 1, 1).pod(&format!("initContainers: [{wait}]"));
    let [ours, control] = both_ways(&JobSet::new([launcher, worker]).setting("framework", "torch"));
    control.completes("train");
    ours.completes("train");
    let start = &ours.started(1)[0];
    assert_eq!([&start["BARRIER_RANK"], &start["BARRIER_SIZE"], &start["WORLD_SIZE"]], ["0", "2", "2"]);
}

#[test]
fn a_newcomer_goes_on_without_a_peer_that_finds_no_node() {
    let space = Space::new();
    let (control, nodes) = (space.sibling(), Nodes::new(&space));
    let node = nodes.real("a", 1).remove(0);
    let jobset =
        JobSet::new([Job::new("w", 1, 1).staying(), nodes.host(Job::new("peer", 1, 1).staying(), 2)]);
    space.create(&jobset);
    control.create(&jobset.unlabelled());
    let spaces = [&space, &control];
    spaces.iter().for_each(|space| drop(space.started(2)));
    cordon(&node, true);
    for space in spaces {
        space.delete_pod("train-peer");
        space.delete_pod("train-w");
    }
    control.started(3);
    assert_eq!(learnt(&space.started(3)[2..], "RANK"), [0]);
    assert!(space.event("WentOn").contains("rejoin is alone"));
}

#[test]
fn a_reservation_behind_a_notebook_lapses_and_a_small_jobset_gets_the_idle_slot() {
    let space = Space::new();
    let (tenant, nodes) = (space.sibling(), Nodes::new(&space));
    nodes.bare("a", 2);
    ordinary_pod(&space, &nodes, "notebook", "restartPolicy: Never");
    until("it to be bound", || space.get("pods/notebook"), is_bound);
    space.create(&JobSet::new([nodes.host(Job::new("w", 1, 2), 1)]).setting("admission", "strict"));
    space.admission("train", |admission| admission.position == Some(1));
    let small = JobSet::new([nodes.host(Job::new("w", 1, 1), 1)]);
    tenant.create(&small.clone().named("control").unlabelled());
    tenant.scheduled("control", 1, 0);
    tenant.delete("jobsets/control");
    tenant.create(&small);
    tenant.admission("train", |admission| admission.waits_for.is_some());
    tenant.scheduled("train", 1, 0);
}

#[test]
fn no_stage_is_released_before_one_that_it_depends_on_though_a_held_pod_shows_ready() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    let node = nodes.real("a", 1).remove(0);
    let after = Job::new("w", 1, 1).staying().with("dependsOn: [{name: driver, status: Ready}]");
    let driver = nodes.host(Job::new("driver", 1, 1).staying(), 1);
    space.create(&JobSet::new([driver, Job::new("late", 1, 1).late().staying(), after]));
    space.status("the driver to be held", |status| status.gangs[0].arrived == 1);

    // What a kubelet writes for a moment after its restart.
    lab(&["kubelet", &node, "stop"]);
    let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    let arguments = [
        "patch",
        "pod",
        name(&space.pod("train-driver")),
        "--subresource=status",
        &format!("--patch={ready}"),
    ]
    .map(String::from);
    space.kubectl(&arguments.each_ref().map(String::as_str), "").unwrap();
    space.status("the next stage to be held", |status| {
        status.gangs[1].arrived == 1 && status.gangs[1].message == "starts once driver has been released"
    });
    space.open_to_start("train-late", 0, 3);
    lab(&["kubelet", &node, "start"]);
}

#[test]
fn a_bypass_gives_a_framework_its_whole_world_and_does_not_outlast_its_pods() {
    let space = Space::new();
    let jobset = JobSet::one_late().setting("framework", "torch").spec("failurePolicy: {maxRestarts: 1}");
    space.create(&jobset);
    space.waiting(1, 2);
    space.barrier("release --bypass train").unwrap();
    space.started(1);
    let first = space.open_to_start("train", 1, 1).remove(0);
    let leader = &space.starts()[0];
    for (start, rank) in [(leader, "0"), (&first, "1")] {
        let told = [&start["PET_NODE_RANK"], &start["PET_NNODES"], &start["MASTER_ADDR"]];
        assert_eq!(told, [rank, "2", &leader["POD_IP"]]);
    }

    space.close("train");
    space.fail_job("train-early-0");
    until("the next attempt", || space.get("jobsets/train"), |jobset| jobset["status"]["restarts"] == 1);
    space.waiting(1, 2);
    assert_eq!(learnt(&space.open_to_start("train", 2, 2), "RANK"), [0, 1]);
}

#[test]
fn an_error_that_has_spent_the_backoff_limit_is_still_named() {
    let space = Space::new();
    let fetch = "initContainers: [{name: fetch, image: 'lab/busybox:1', command: [sh, -c, 'exit 3']}]";
    space.create(&JobSet::new([
        Job::new("w", 1, 1),
        Job::new("bad", 1, 1).pod(fetch).job("backoffLimit: 1000"),
    ]));
    space.status("the error", |status| status.gangs[0].error.is_some());
    space.patch("jobs/train-bad-0", json!({"spec": {"backoffLimit": 0}}));
    space.ends("train", "Failed");
    let status = space.status("the last report", |status| status.conditions.len() == 2);
    assert!(status.message.contains("container fetch exited with code 3"), "{status:?}");
}

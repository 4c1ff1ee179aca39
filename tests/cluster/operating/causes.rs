//! Each cause of an empty seat, provoked and then found in `kubectl barrier status`.

use std::net::TcpListener;

use barrier_tests::{
    cut::Cut,
    jobset::{Job, JobSet},
    lab::{self, name, send},
    nodes::Nodes,
    placement::by_pool,
    space::Space,
    until,
};
use serde_json::json;

fn one(name: &str) -> Job {
    Job::new(name, 1, 1)
}

#[test]
fn causes_before_a_pod_has_a_node() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    let node = nodes.bare("a", 1).remove(0);
    space.create(&by_pool(&nodes, 1).named("no-domain"));
    space.explains("no-domain", &["w-0", "2 with no domain: "]);
    space.create(&JobSet::new([one("big").on("nowhere")]).named("queued").setting("admission", "strict"));
    space.explains("queued", &["big-0", "1 queued: ", "node"]);

    let jobs = [
        Job::new("homeless", 2, 2).on("nowhere"),
        one("foreign").pod("schedulerName: absent"),
        one("gated").pod("schedulingGates: [{name: lab.test/theirs}]"),
        one("refused").pod("serviceAccountName: absent"),
        nodes.host(one("stranded"), 1),
        one("later").with("dependsOn: [{name: homeless, status: Complete}]"),
    ];
    space.create(&JobSet::new(jobs).setting("admission", "off"));
    space.explains("train", &["stranded-0", &format!("1 starting: no word from the kubelet of {node} yet")]);
    let sick = json!({"status": {"conditions": [{"type": "Ready", "status": "False", "message": "on fire\u{1b}[2J"}]}});
    send("PATCH", &format!("/api/v1/nodes/{node}/status"), &sick).unwrap();
    for words in [
        ["homeless-0, homeless-1", "4 unschedulable: 0/"],
        ["foreign-0", "1 being scheduled: no word from absent yet"],
        ["gated-0", "1 queued: behind the scheduling gate lab.test/theirs"],
        ["1 not created: ", "serviceaccount \"absent\" not found"],
        ["1 on a node that is not ready", "on fire\\u{1b}[2J"],
        ["later-0", "1 with no Job: starts once homeless is Complete"],
    ] {
        space.explains("train", &words);
    }
    let has_it =
        |events: &Vec<String>| events.iter().any(|event| event.starts_with("0 of 8 arrived; missing: "));
    until("an Event with the causes", || space.events("Waiting"), has_it);
}

#[test]
fn causes_that_keep_a_pod_from_being_created() {
    let space = Space::new();
    let follower = Job::new("w", 1, 2).on("nowhere");
    let by_leader = "metadata: {annotations: {alpha.jobset.sigs.k8s.io/exclusive-topology: pool}}";
    space.create(&JobSet::new([follower]).named("leader").setting("admission", "off").with(by_leader));
    space.explains("leader", &["1 not created: ", "admission webhook", "leader pod"]);

    let quota = json!({"metadata": {"name": "none"}, "spec": {"hard": {"pods": 0}}});
    send("POST", &space.path("resourcequotas"), &quota).unwrap();
    until(
        "the quota to count",
        || space.get("resourcequotas/none"),
        |quota| quota["status"]["used"].is_object(),
    );
    space.create(&JobSet::new([one("w")]));
    space.explains("train", &["1 not created: ", "exceeded quota: none"]);
}

#[test]
fn causes_on_a_node() {
    let space = Space::new();
    // A registry that never answers. Its node is the scenario's own, as a kubelet pulls one image at a time.
    let (registry, nodes) = (TcpListener::bind("127.0.0.1:0").unwrap(), Nodes::new(&space));
    nodes.real("slow", 1);
    let mut unmounted = one("unmounted");
    unmounted.pod_mut()["volumes"] = json!([{"name": "shared", "secret": {"secretName": "absent"}}]);
    let jobs = [
        nodes.host(one("slow"), 1).main(&format!("image: '{}/large:1'", registry.local_addr().unwrap())),
        one("imageless").main("image: 'lab/absent:1', imagePullPolicy: Never"),
        one("unset").main("envFrom: [{secretRef: {name: absent}}]"),
        unmounted,
        one("door").late(),
        one("broken")
            .pod("initContainers: [{name: fetch, image: 'lab/busybox:1', command: [sh, -c, 'exit 3']}]"),
        one("once").pod("restartPolicy: Never, initContainers: [{name: fetch, image: 'lab/busybox:1', command: [sh, -c, 'exit 4']}]"),
        one("typo").main("command: [/absent]"),
    ];
    space.create(&JobSet::new(jobs.map(|job| job.job("backoffLimit: 1000"))));
    for words in [
        ["slow-0", "1 pulling: Pulling image"],
        ["imageless-0", "1 with an image error: container main: ErrImageNeverPull: "],
        ["1 with a config error: ", "CreateContainerConfigError: secret \"absent\" not found"],
        ["unmounted-0", "1 with a config error: MountVolume.SetUp failed"],
        ["door-0", "1 in an init container: container door is running"],
        ["broken-0", "1 with a crashing init container: container fetch exited with code 3"],
        ["once-0", "1 with a crashing init container: container fetch exited with code 4"],
        ["typo-0", "1 crashing: container main exited with code 127"],
    ] {
        space.explains("train", &words);
    }
}

#[test]
fn a_failed_job_is_a_cause_until_it_is_replaced() {
    let space = Space::new();
    // It never finishes failing.
    let doomed = one("doomed").late().pod("terminationGracePeriodSeconds: 600");
    space.create(&JobSet::new([doomed, one("other")]));
    space.explains("train", &["doomed-0", "in an init container"]);
    space.fail_job("train-doomed-0");
    space.explains("train", &["doomed-0", "1 of a failed Job: ", "deadline"]);
    space.open("train");
}

#[test]
fn a_frozen_agent_and_a_silently_cut_link_are_uncounted_and_come_back_with_no_restart() {
    let space = Space::new();
    space.create(&JobSet::new([one("frozen"), one("cut"), one("blocked").late()]));
    space.waiting(2, 3);
    let blocked =
        until("an address", || space.pod("train-blocked"), |pod| pod["status"]["podIP"].is_string());
    let (frozen, cut) = (space.pod("train-frozen"), space.pod("train-cut"));
    lab::signal(&frozen, "main", "STOP");
    let cuts = [Cut::off(&cut), Cut::off(&blocked)];
    space.open("train-blocked");
    space.explains("train", &["frozen-0, cut-0", "2 with the connection lost", name(&frozen)]);
    space.explains("train", &["blocked-0", "1 running but never connected", "NetworkPolicy", "mesh"]);

    drop(cuts);
    space.waiting(2, 3);
    space.started(0);
    lab::signal(&frozen, "main", "CONT");
    space.started(3);
    assert_eq!(space.restarts(), 0);
}

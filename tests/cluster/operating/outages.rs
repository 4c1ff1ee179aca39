//! Scenarios that stop or replace the server.

use barrier_kube::api::barrier::Phase;
use barrier_tests::{
    eventually,
    history::{is_bound, is_unschedulable},
    jobset::{Job, JobSet, MODES, in_every_mode, stepping},
    lab::{self, PRODUCT},
    nodes::{Nodes, fragile, node},
    placement::{OWNER, TAINT, by_pool, ordinary_pod, pools},
    space::{Space, learnt},
    until, yaml,
};
use serde_json::{Value, json};

#[test]
fn a_gang_starts_and_named_barriers_stay_in_step_though_every_server_was_killed() {
    let space = Space::alone();
    let jobs = MODES.map(|mode| Job::new(mode, 1, 1).setting("mode", mode));
    space.create(&JobSet::new(jobs.into_iter().chain([Job::new("last", 1, 1).late()])));
    space.waiting(3, 4);
    let running = space.sibling();
    running.create(&stepping());
    running.started(8);

    let restarts = |pods: &Vec<Value>| {
        pods.iter()
            .map(|pod| pod["status"]["containerStatuses"][0]["restartCount"].as_i64())
            .collect::<Vec<_>>()
    };
    let before = lab::servers();
    before.iter().for_each(|server| lab::signal(server, "server", "KILL"));
    until(
        "the servers to restart",
        || restarts(&lab::servers()),
        |after| after.iter().zip(restarts(&before)).all(|(after, before)| *after > before),
    );
    lab::await_servers(2);

    assert_eq!(learnt(&space.open_to_start("train-last", 0, 4), "RANK"), [0, 1, 2, 3]);
    space.ends("train", "Completed");
    assert_eq!((space.restarts(), space.list("pods").len()), (0, 4));

    running.end("all", 0);
    let ends = running.started(16).split_off(8);
    assert!(ends.iter().all(|end| end["steps"] == ends[0]["steps"]), "{ends:#?}");
    running.ends("train", "Completed");
}

/// Without the empty fields that JobSet's own webhook adds on create.
fn templates(space: &Space, jobset: &str) -> Value {
    yaml(
        &space.get(&format!("jobsets/{jobset}"))["spec"]["replicatedJobs"]
            .to_string()
            .replace(r#","resources":{}"#, ""),
    )
}

/// Gives the agent's image another name for the same bytes, and returns that.
fn upgrade_agent_image() -> String {
    let image = lab::image();
    let repository =
        if image.starts_with("library/") { PRODUCT.to_owned() } else { format!("library/{PRODUCT}") };
    lab::upgrade(&format!("image.repository={repository}"));
    format!("{repository}:{}", image.rsplit(':').next().unwrap())
}

#[test]
fn every_way_of_applying_again_wraps_once_also_after_an_upgrade() {
    let space = Space::alone();
    let ways = [
        ("client", &["apply", "-f-"][..]),
        ("server", &["apply", "--server-side", "--force-conflicts", "-f-"]),
    ];
    let apply = |(name, arguments): (&str, &[&str]), revision: u32, suspend: bool| {
        let jobset = in_every_mode()
            .named(name)
            .spec(&format!("suspend: {suspend}"))
            .with(&format!("metadata: {{annotations: {{revision: '{revision}'}}}}"));
        space.kubectl(arguments, &space.manifest(&jobset)).unwrap();
        templates(&space, name)
    };
    let stored = ways.map(|way| apply(way, 1, true));
    assert_eq!(ways.map(|way| apply(way, 2, true)), stored);
    let copy_as = |name: &str| {
        let copy = space
            .kubectl(&["get", "jobset/client", "-oyaml"], "")
            .unwrap()
            .replace("\n  name: client\n", &format!("\n  name: {name}\n"));
        space.kubectl(&["create", "-f-"], &copy).unwrap();
        templates(&space, name)
    };
    assert_eq!(copy_as("before"), stored[0]);

    // A gang waits through the rolling upgrade.
    let waiting = space.sibling();
    waiting.create(&JobSet::new([Job::new("early", 1, 1), Job::new("last", 1, 1).late()]));
    waiting.waiting(1, 2);
    let image = upgrade_agent_image();
    waiting.open_to_start("train", 0, 2);
    assert_eq!(waiting.restarts(), 0);

    let copy = copy_as("after");
    assert_eq!(copy[0]["template"]["spec"]["template"]["spec"]["initContainers"][0]["image"], image);
    assert_eq!(
        copy.to_string().matches("barrier-agent").count(),
        stored[0].to_string().matches("barrier-agent").count()
    );
    assert_eq!(ways.map(|way| apply(way, 3, false)), stored);
    space.patch("jobsets/after", json!({"spec": {"suspend": false}}));
    assert_eq!(learnt(&space.started(9), "RANK"), [0, 0, 0, 1, 1, 1, 2, 2, 2]);
}

#[test]
fn without_a_server_the_cluster_goes_on_and_an_operator_can_let_pods_go() {
    let space = Space::alone();
    let held = JobSet::new([Job::new("early", 1, 1), Job::new("absent", 1, 1).late()]);
    space.create(&held);
    space.create(&in_every_mode().named("idle").spec("suspend: true"));
    space.waiting(1, 2);
    space.status_of("idle", "suspension", |status| status.phase == Phase::Suspended);

    let _outage = lab::Outage::begin();
    let create =
        |jobset: JobSet| space.kubectl(&["create", "-f-"], &space.manifest(&jobset.spec("suspend: true")));
    let refusal = eventually("the webhook to be down", || {
        create(held.clone().with("metadata: {name: null, generateName: refused-}")).err().ok_or(())
    });
    assert!(refusal.contains("/mutate") && !refusal.contains("/inject/"), "{refusal}");
    create(held.named("plain").unlabelled()).unwrap();
    space.patch("jobsets/idle", json!([{"op": "add", "path": "/spec/replicatedJobs/0/template/spec/template/spec/nodeSelector/pool", "value": "nowhere"}]));
    space.patch("jobsets/idle", json!({"spec": {"suspend": false}}));
    space.patch("jobsets/idle", json!({"spec": {"suspend": true}}));
    space.kubectl(&["delete", "jobset/idle", "--cascade=foreground"], "").unwrap();

    space.started(0);
    space.barrier("release --bypass train").unwrap();
    assert!(!space.started(1)[0].0.contains_key("BARRIER_RANK"));

    // A pod that is created during the outage is also behind the scheduling gate.
    space.open("train");
    space.started(2);
    space.delete("jobs/train-early-0");
    space.pod("train-early");
    space.barrier("release --bypass train").unwrap();
    space.started(3);
}

#[test]
fn nodes_are_as_before_once_their_owner_is_suspended_failed_or_deleted_with_no_server() {
    let space = Space::alone();
    let nodes = Nodes::new(&space);
    let names = nodes.bare("a", 2);
    let before = nodes.marks();
    let is_claimed = |jobset| assert_eq!(pools(&space, &nodes, jobset, 2), ["a"]);
    let is_given_back = || until("the marks to go", || nodes.marks(), |marks| *marks == before);

    space.create(&by_pool(&nodes, 1));
    is_claimed("train");
    let marked = nodes.marks();
    assert_eq!(
        node(&names[0])["metadata"]["annotations"]["jobset-barrier.dev/claimed-by"],
        format!("{}/train w-0", space.namespace)
    );
    space.kubectl(&["taint", "node", &names[0], &format!("{TAINT}-")], "").unwrap();
    until("the taint to be put back", || nodes.marks(), |marks| *marks == marked);

    space.patch("jobsets/train", json!({"spec": {"suspend": true}}));
    is_given_back();
    space.patch("jobsets/train", json!({"spec": {"suspend": false}}));
    is_claimed("train");
    until("the marks to come back", || nodes.marks(), |marks| *marks == marked);
    space.fail_job("train-w-0");
    is_given_back();

    space.create(&by_pool(&nodes, 1).named("again"));
    is_claimed("again");
    let outage = lab::Outage::begin();
    space.delete("jobsets/again");
    assert_ne!(nodes.marks(), before);
    // As in a cluster of one pool, the servers' only node is claimed too.
    space
        .kubectl(
            &["taint", "node", "system", &format!("{TAINT}=a:NoSchedule"), &format!("{OWNER}=a:NoSchedule")],
            "",
        )
        .unwrap();
    ordinary_pod(&space, &nodes, "control", "");
    until("a pod with no toleration to be refused", || space.get("pods/control"), is_unschedulable);
    drop(outage);
    until("the servers' node", || node("system")["spec"]["taints"].to_string(), |it| !it.contains(PRODUCT));
    is_given_back();
}

#[test]
fn gates_are_lifted_by_the_next_leader_after_an_outage() {
    let space = Space::alone();
    let nodes = Nodes::new(&space);
    nodes.bare("main", 5);
    space.create(&JobSet::new([fragile(&nodes, "w", 60, 12).job("backoffLimit: 100")]));
    let bound = || space.list("pods").iter().filter(|pod| is_bound(pod) && lab::is_live(pod)).count();
    until("all to be bound", bound, |bound| *bound == 60);

    // What a crash halfway through leaves: an admitted JobSet, with some pods still behind the gate.
    let outage = lab::Outage::begin();
    space.list("pods").iter().take(2).for_each(|pod| space.delete(&format!("pods/{}", lab::name(pod))));
    until(
        "the replacements",
        || space.list("pods").iter().filter(|pod| pod["spec"]["schedulingGates"].is_array()).count(),
        |gated| *gated == 2,
    );
    drop(outage);
    until("all to be bound again", bound, |bound| *bound == 60);
}

#[test]
fn a_server_for_one_jobset_or_one_namespace_leaves_the_rest_alone() {
    let space = Space::alone();
    let elsewhere = space.sibling();
    let configure = |variables: &[&str]| {
        lab::kubectl(PRODUCT, &[&["set", "env", "deployment", PRODUCT], variables].concat(), "").unwrap();
        lab::await_rollout();
    };
    let jobset = JobSet::new([Job::new("w", 2, 1)]);

    configure(&[&format!("BARRIER_JOBSET={}/train", space.namespace)]);
    elsewhere.create(&jobset);
    space.create(&jobset.clone().named("other"));
    space.create(&jobset);
    space.ends("train", "Completed");
    assert_eq!((learnt(&space.started(2), "RANK"), space.list("barriers").len()), (vec![0, 1], 1));

    configure(&["BARRIER_JOBSET-", &format!("BARRIER_NAMESPACE={}", space.namespace)]);
    space.ends("other", "Completed");
    assert!(elsewhere.list("barriers").is_empty());

    configure(&["BARRIER_NAMESPACE-"]);
    elsewhere.ends("train", "Completed");
}

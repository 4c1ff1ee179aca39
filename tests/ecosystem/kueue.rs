//! Beside real Kueue.

use barrier_tests::{
    certificates::supply_certificate,
    history::is_unschedulable,
    jobset::{Job, JobSet},
    lab::{self, lab},
    nodes::{Nodes, report_health},
    placement::{OWNER, by_pool, placeholders, pools},
    space::{Space, learnt},
    until,
};
use serde_json::json;

pub fn create_queue(space: &Space, flavor: &str) {
    // A queue that covers accelerators only, so any CPU request of ours would keep the JobSet out.
    let name = &space.namespace;
    let queues = format!(
        "---\n{{apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {{name: {name}}}, spec: {flavor}}}\n---\n\
         {{apiVersion: kueue.x-k8s.io/v1beta2, kind: ClusterQueue, metadata: {{name: {name}}}, spec: {{namespaceSelector: {{}}, resourceGroups: \
           [{{coveredResources: [lab.test/accelerator], flavors: [{{name: {name}, resources: [{{name: lab.test/accelerator, nominalQuota: 24}}]}}]}}]}}}}\n---\n\
         {{apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {{name: team}}, spec: {{clusterQueue: {name}}}}}\n"
    );
    space.kubectl(&["create", "-f-"], &queues).unwrap();
}

#[test]
fn kueue_queues_in_our_place_and_the_start_is_still_held() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    lab(&["kueue"]);
    create_queue(&space, "{}");

    // Under `strict`, our own queue would let nothing through while there are no nodes.
    let jobset = JobSet::new([nodes.host(Job::new("w", 2, 1), 1)])
        .setting("admission", "strict")
        .setting("mode", "sidecar");
    space.create(&jobset.spec("suspend: true").with("metadata: {labels: {kueue.x-k8s.io/queue-name: team}}"));
    let admission = space.status("admission", |status| status.admission.is_some()).admission.unwrap();
    assert_eq!(
        (admission.policy.as_str(), admission.message.as_str()),
        ("off", "not queued here, as it is managed by Kueue")
    );
    until("pending pods", || space.list("pods"), |pods| pods.len() == 2 && pods.iter().all(is_unschedulable));

    nodes.real("main", 1);
    space.waiting(1, 2);
    space.started(0);
    nodes.real("main", 1);
    assert_eq!(learnt(&space.started(2), "RANK"), [0, 1]);
    space.ends("train", "Completed");
}

#[test]
fn with_topology_aware_scheduling_kueue_places_and_the_status_says_so() {
    for is_labelled in [true, false] {
        let space = Space::new();
        let nodes = Nodes::new(&space);
        lab(&["kueue"]);
        let name = &space.namespace;
        let levels = "[{nodeLabel: pool}, {nodeLabel: kubernetes.io/hostname}]";
        let topology = format!(
            "---\n{{apiVersion: kueue.x-k8s.io/v1beta2, kind: Topology, metadata: {{name: {name}}}, spec: {{levels: {levels}}}}}"
        );
        space.kubectl(&["create", "-f-"], &topology).unwrap();
        create_queue(&space, &format!("{{topologyName: {name}, nodeLabels: {{scenario: {name}}}}}"));
        // Kueue packs both slices into the one pool, which our placement would never do.
        nodes.real("a", 2);

        let jobset = JobSet::new([nodes.host(Job::new("w", 2, 1).staying(), 1)]);
        let jobset =
            if is_labelled { jobset.setting("exclusive-topology", "pool") } else { jobset.unlabelled() };
        space.create(
            &jobset.spec("suspend: true").with("metadata: {labels: {kueue.x-k8s.io/queue-name: team}}"),
        );
        assert_eq!(pools(&space, &nodes, "train", 2), ["a", "a"]);
        space.started(2);
        if is_labelled {
            space.admission("train", |it| {
                it.message.ends_with("not placed here, as Kueue's topology-aware scheduling picks its nodes")
            });
            assert!(
                placeholders(&space).is_empty()
                    && nodes.marks().iter().all(|marks| !marks.to_string().contains(OWNER))
            );
        }
        space.end("all", 0);
        space.completes("train");
    }
}

#[test]
fn with_no_planner_and_the_fewest_rights_a_gang_that_kueue_admits_leaves_a_bad_node() {
    let space = Space::alone();
    let (_restore, nodes) = (lab::Restore, Nodes::new(&space));
    lab(&["kueue"]);
    nodes.real("a", 3);
    let unmarked = nodes.marks();
    space.create(&by_pool(&nodes, 1).named("placed"));
    let placed = space.started(2);

    let tls = json!({"secretName": "supplied", "caBundle": supply_certificate(90)});
    let upgrade = || {
        lab::try_upgrade(&[
            "--force-conflicts",
            "--set-json",
            &json!({"planner": {"enabled": false}, "tls": tls}).to_string(),
        ])
        .unwrap();
        lab::await_rollout();
    };
    upgrade();
    until("the marks to go", || nodes.marks(), |marks| *marks == unmarked);
    assert!(placed.iter().all(|start| lab::is_live(&space.get(&format!("pods/{}", &start["POD"])))));
    space.delete("jobsets/placed");
    upgrade();
    let account = "--as=system:serviceaccount:jobset-barrier:jobset-barrier";
    for (verb, kind) in
        [("patch", "nodes"), ("create", "pods"), ("create", "secrets"), ("create", "podtemplates")]
    {
        lab::kubectl(lab::PRODUCT, &["auth", "can-i", verb, kind, account], "").unwrap_err();
    }
    let refusal = space.kubectl(&["create", "-f-"], &space.manifest(&by_pool(&nodes, 1))).unwrap_err();
    assert!(refusal.contains("planner.enabled is false"), "{refusal}");
    let report = space.barrier("doctor --node shared-1").unwrap();
    assert!(report.ends_with("0 failed, 0 warned, 0 skipped\n"), "{report}");

    let team = space.sibling();
    create_queue(&team, "{}");
    let job = nodes.host(Job::new("w", 1, 2).staying().job("backoffLimit: 0").pod("restartPolicy: Never"), 1);
    let jobset = JobSet::new([job]).in_place().spec("suspend: true");
    team.create(&jobset.with("metadata: {labels: {kueue.x-k8s.io/queue-name: team}}"));
    let first = team.round(1, 2);
    report_health(&first[1]["NODE"], true);
    team.explains("train", &[&first[1]["NODE"], "GpuMemWatch"]);
    team.end(&first[1]["POD"], 1);
    let second = team.round(2, 2);
    assert!(second[0]["POD"] == first[0]["POD"] && second[1]["NODE"] != first[1]["NODE"], "{second:#?}");
    team.end("all", 0);
    team.completes("train");
    for server in lab::servers() {
        let log = lab::kubectl(lab::PRODUCT, &["logs", lab::name(&server)], "").unwrap();
        assert!(!log.contains("forbidden"), "{log}");
    }
}

#[test]
fn kueue_admits_a_gang_with_its_spares_and_one_takes_over() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    lab(&["kueue"]);
    create_queue(&space, "{}");
    nodes.real("a", 3);
    let jobset = JobSet::new([nodes.host(Job::new("w", 1, 1).staying(), 1)])
        .in_place()
        .setting("bad-node-exit-codes", "43");
    let jobset = jobset.spec("suspend: true").with("metadata: {labels: {kueue.x-k8s.io/queue-name: team}}");
    space.create(&jobset.clone().setting("spares", "1"));
    let first = space.round(1, 1).remove(0);
    space.status("its spare", |status| status.spares.as_ref().is_some_and(|it| it.ready == 1));
    let warm = space.pod("train-w-spare")["spec"]["nodeName"].clone();

    // The queue has room for two pods.
    space.create(&jobset.named("next"));
    let is_refused =
        |workload: &serde_json::Value| workload["status"].to_string().contains("insufficient unused quota");
    until("Kueue to keep it out", || space.list("workloads"), |all| all.iter().any(is_refused));
    space.end(&first["POD"], 43);
    assert_eq!(warm, space.round(2, 1)[0]["NODE"]);
    space.end("all", 0);
    space.ends("train", "Completed");
    space.ends("next", "Completed");
}

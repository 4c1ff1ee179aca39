//! Exclusive domains, on the real scheduler.

use std::{collections::BTreeSet, fs};

use barrier_kube::api::barrier::Phase;
use barrier_tests::{
    checkout,
    history::{History, is_bound, is_unschedulable, jobsets},
    jobset::{Job, JobSet},
    lab::{self, run, send},
    nodes::{Nodes, node},
    placement::{OWNER, TAINT, by_pool, pools},
    programs::program,
    space::{Space, learnt},
    until, yaml,
};
use serde_json::{Value, json};

fn ordinary_pod(space: &Space, nodes: &Nodes, name: &str, pool: &str) -> String {
    let spec = json!({"nodeSelector": {"pool": nodes.unique(pool)}, "terminationGracePeriodSeconds": 0, "containers": [{"name": "c", "image": "lab/busybox:1"}]});
    send("POST", &space.path("pods"), &json!({"metadata": {"name": name}, "spec": spec})).unwrap();
    format!("pods/{name}")
}

#[test]
fn each_slice_gets_a_pool_of_its_own_that_keeps_ordinary_pods_out() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    ["a", "b", "c", "d"].into_iter().for_each(|pool| drop(nodes.real(pool, 2)));
    space.open("train-w-0");
    space.open("train-w-1");
    space.create(
        &JobSet::new([nodes.host(Job::new("w", 3, 2).staying().late(), 1)])
            .setting("exclusive-topology", "pool"),
    );
    let status = space.waiting(4, 6);
    assert_eq!(pools(&space, &nodes, "train", 6), ["a", "b", "c"]);
    assert_eq!(
        status.domains.iter().map(|domain| domain.value.clone()).collect::<Vec<_>>(),
        ["a", "b", "c"].map(|pool| nodes.unique(pool))
    );
    assert_eq!(learnt(&space.open_to_start("train", 0, 6), "RANK"), [0, 1, 2, 3, 4, 5]);

    let (outsider, neighbour) =
        (ordinary_pod(&space, &nodes, "outsider", "b"), ordinary_pod(&space, &nodes, "neighbour", "d"));
    until("the scheduler to refuse", || space.get(&outsider), is_unschedulable);
    until("the fourth pool to take one", || space.get(&neighbour), is_bound);
    space.end("all", 0);
    space.ends("train", "Completed");
    until("the pool to be given back", || space.get(&outsider), is_bound);
}

#[test]
fn with_too_few_pools_nothing_is_claimed_until_there_are_enough() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    nodes.bare("a", 2);
    nodes.bare("b", 2);
    let before = nodes.marks();
    space.create(&by_pool(&nodes, 3));
    let status =
        space.status("the reason", |status| status.message.contains("found 2 of 3 domains by pool for w-0"));
    assert_eq!((status.phase, status.domains.len(), nodes.marks()), (Phase::Queued, 0, before));
    assert!(!space.list("pods").iter().any(is_bound));
    nodes.bare("c", 2);
    assert_eq!(pools(&space, &nodes, "train", 6), ["a", "b", "c"]);
}

#[test]
fn two_jobsets_never_share_or_split_the_pools_even_by_different_keys() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    ["a", "b", "c"].into_iter().for_each(|pool| drop(nodes.bare(pool, 2)));
    let history = History::begin(&space);
    // Half a node a pod, so that only the claims keep them apart.
    let job = |slices, pods| nodes.host(Job::new("w", slices, pods), 2);
    let mut waiting = BTreeSet::from(["one", "two", "racks"]);
    space.create(&JobSet::new([job(2, 2)]).named("one").setting("exclusive-topology", "pool"));
    space.create(&JobSet::new([job(2, 2)]).named("two").setting("exclusive-topology", "pool"));
    space.create(&JobSet::new([job(5, 1)]).named("racks").setting("exclusive-topology", "rack"));
    while !waiting.is_empty() {
        let placed = || {
            waiting
                .iter()
                .copied()
                .find(|name| space.get(&format!("barriers/{name}"))["status"]["domains"].is_array())
        };
        let name = until("the next to be placed", placed, Option::is_some).unwrap();
        pools(&space, &nodes, name, if name == "racks" { 5 } else { 4 });
        space.delete(&format!("jobsets/{name}"));
        waiting.remove(name);
    }
    assert_eq!(history.moments().iter().map(|moment| jobsets(moment, is_bound).len()).max(), Some(1));
}

#[test]
fn restarts_and_replacements_return_to_their_domains_unless_those_are_gone() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    let lost = nodes.bare("y", 2);
    nodes.bare("z", 2);
    space.create(&by_pool(&nodes, 2).spec("failurePolicy: {maxRestarts: 2}"));
    assert_eq!(pools(&space, &nodes, "train", 4), ["y", "z"]);
    // A fresh plan would prefer this one.
    nodes.bare("a", 2);

    space.delete_pod("train-w-1-0");
    assert_eq!(pools(&space, &nodes, "train", 4), ["y", "z"]);
    let restart = |attempt: &str| {
        space.fail_job("train-w-1");
        let is_new = |pod: &Value| pod["metadata"]["labels"]["jobset.sigs.k8s.io/restart-attempt"] == attempt;
        until("the next attempt", || space.list("pods"), |pods| pods.len() == 4 && pods.iter().all(is_new));
        pools(&space, &nodes, "train", 4)
    };
    assert_eq!(restart("1"), ["y", "z"]);
    send("DELETE", &format!("/api/v1/nodes/{}", lost[0]), &Value::Null).unwrap();
    assert_eq!(restart("2"), ["a", "z"]);
    until(
        "the rest of the lost pool to be given back",
        || node(&lost[1]),
        |node| node["metadata"]["labels"][OWNER].is_null(),
    );
}

#[test]
fn a_pool_is_passed_over_if_small_or_in_use_by_a_job_but_not_for_a_daemonset() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    [("a", 1), ("b", 2), ("c", 2), ("d", 3)]
        .into_iter()
        .for_each(|(pool, count)| drop(nodes.bare(pool, count)));
    let template = |pool, policy| {
        let spec = format!(
            "nodeSelector: {{pool: {}}}, restartPolicy: {policy}, terminationGracePeriodSeconds: 0, containers: [{{name: c, image: x}}]",
            nodes.unique(pool)
        );
        format!("template: {{metadata: {{labels: {{app: {pool}}}}}, spec: {{{spec}}}}}")
    };
    send(
        "POST",
        &space.path("jobs"),
        &yaml(&format!("{{metadata: {{name: etl}}, spec: {{{}}}}}", template("b", "Never"))),
    )
    .unwrap();
    let daemons = format!(
        "{{metadata: {{name: logs}}, spec: {{selector: {{matchLabels: {{app: c}}}}, {}}}}}",
        template("c", "Always")
    );
    send("POST", &space.path("daemonsets"), &yaml(&daemons)).unwrap();
    until(
        "their pods",
        || space.list("pods").iter().filter(|pod| is_bound(pod)).count(),
        |bound| *bound == 3,
    );

    let place = |slices| {
        run(
            program("kubectl-barrier").args(["place", "-n", &space.namespace, "-f", "-"]),
            &space.manifest(&by_pool(&nodes, slices)),
        )
    };
    assert_eq!(
        place(1).unwrap(),
        format!("JobSet \"train\" can be placed:\n  w-0  pool={}\n", nodes.unique("c"))
    );
    let refusal = place(3).unwrap_err();
    let verdict =
        |pool| refusal.lines().find_map(|line| line.trim().strip_prefix(&nodes.unique(pool))).unwrap().trim();
    assert_eq!(
        ["a", "b", "c"].map(verdict),
        ["needs 12 lab.test/accelerator more", &format!("in use by {}/etl", space.namespace), "fits"]
    );

    space.create(&by_pool(&nodes, 1));
    assert_eq!(pools(&space, &nodes, "train", 2), ["c"]);
}

#[test]
fn a_late_node_is_marked_once_it_advertises_what_the_pods_ask_for() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    nodes.bare("a", 2);
    space.create(&by_pool(&nodes, 1));
    pools(&space, &nodes, "train", 2);
    let (booting, ready) = (nodes.unequipped("a"), nodes.bare("a", 1).remove(0));
    let is_marked = |node: &Value| {
        node["metadata"]["labels"][OWNER].is_string() && node["spec"]["taints"].to_string().contains(TAINT)
    };
    until("the equipped node to be marked", || node(&ready), is_marked);
    assert!(!is_marked(&node(&booting)));
    nodes.equip(&booting);
    until("the other to be marked", || node(&booting), is_marked);
}

#[test]
fn a_jobset_names_its_domains_and_can_own_one_as_a_whole() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    [("a", 1), ("b", 1), ("c", 1), ("d", 2), ("e", 3)]
        .into_iter()
        .for_each(|(pool, count)| drop(nodes.bare(pool, count)));
    let job = |name, slices| nodes.host(Job::new(name, slices, 1), 1);
    let listed = JobSet::new([job("first", 1), job("second", 1).setting("domains", &nodes.unique("b"))]);
    space.create(
        &listed
            .setting("exclusive-topology", "pool")
            .setting("domains", &format!("{}, {}", nodes.unique("b"), nodes.unique("c"))),
    );
    assert_eq!(pools(&space, &nodes, "train", 2), ["c", "b"]);

    let whole = JobSet::new([job("first", 2), job("second", 1)]).named("whole");
    space.create(&whole.clone().setting("exclusive-topology", "pool").setting("exclusive-scope", "jobset"));
    assert_eq!(pools(&space, &nodes, "whole", 3), ["e", "e", "e"]);

    let refusal = space
        .kubectl(
            &["create", "-f-"],
            &space.manifest(&whole.named("zonal").setting("exclusive-topology", "zone")),
        )
        .unwrap_err();
    assert!(
        refusal.contains("cannot be claimed by \"zone\"") && refusal.contains("node-group, rack, pool"),
        "{refusal}"
    );
}

#[test]
fn jobsets_node_selector_strategy_needs_no_script() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    let first = nodes.bare("a", 2).remove(0);
    nodes.bare("b", 2);
    let before = nodes.marks();
    let annotations = "metadata: {annotations: {alpha.jobset.sigs.k8s.io/exclusive-topology: pool, alpha.jobset.sigs.k8s.io/node-selector: 'true'}}";
    space.create(&JobSet::new([nodes.host(Job::new("w", 2, 2), 1)]).with(annotations));
    assert_eq!(pools(&space, &nodes, "train", 4), ["a", "b"]);
    let marked = node(&first);
    assert_eq!(
        marked["metadata"]["labels"]["alpha.jobset.sigs.k8s.io/namespaced-job"],
        format!("{}_train-w-0", space.namespace)
    );
    assert!(marked["spec"]["taints"].to_string().contains(TAINT));
    space.delete("jobsets/train");
    until("the marks to go", || nodes.marks(), |marks| *marks == before);
}

#[test]
fn jobsets_leaders_take_domains_that_appear_later_and_the_start_is_held() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    nodes.real("a", 1);
    let annotations = "metadata: {annotations: {alpha.jobset.sigs.k8s.io/exclusive-topology: pool}}";
    space.create(&JobSet::new([nodes.host(Job::new("w", 2, 2).staying(), 2)]).with(annotations));
    space.waiting(2, 4);
    assert!(space.list("pods").iter().any(is_unschedulable), "an autoscaler would see nothing");
    space.started(0);
    nodes.real("b", 1);
    space.started(4);
    let pools: Vec<_> = pools(&space, &nodes, "train", 4).iter().map(|pool| nodes.unique(pool)).collect();
    space.status("the domains", |status| status.domains.iter().map(|domain| &domain.value).eq(&pools));
    assert_ne!(pools[0], pools[1]);
}

#[test]
fn the_example_runs() {
    let space = Space::new();
    let names = ["group1", "group2"].map(|group| (format!("{}-{group}", space.namespace), group));
    names.iter().for_each(|(name, group)| drop(lab::lab(&["node", name, &format!("node-group={group}")])));
    let example = fs::read_to_string(checkout("deploy/examples/exclusive.yaml")).unwrap();
    space.kubectl(&["create", "-f-"], &example.replace("image: busybox:1", "image: lab/busybox:1")).unwrap();
    space.ends("exclusive", "Completed");
    assert_eq!(
        space
            .list("pods")
            .iter()
            .map(|pod| pod["spec"]["nodeName"].to_string())
            .collect::<BTreeSet<_>>()
            .len(),
        2
    );
    names.iter().for_each(|(name, _)| drop(lab::lab(&["remove", name])));
}

//! Domains that do not exist yet, on the real scheduler and with a scripted autoscaler.

use barrier_tests::{
    autoscaler::Autoscaler,
    history::{History, is_bound},
    jobset::{Job, JobSet},
    lab::{containers, list, name, run, send},
    nodes::{Nodes, cordon},
    placement::{await_placeholders, by_leader, by_pool, by_selector, placeholders, pools},
    programs::program,
    space::Space,
    until,
};
use serde_json::{Value, json};

fn await_bound_placeholders(space: &Space, count: usize) {
    until(
        "placeholders on nodes",
        || placeholders(space).iter().filter(|pod| is_bound(pod)).count(),
        |&bound| bound == count,
    );
}

#[test]
fn pools_grow_from_zero_and_no_real_pod_is_bound_until_every_slice_has_one() {
    for placed in [by_pool, by_selector] {
        let space = Space::new();
        let nodes = Nodes::new(&space);
        let (autoscaler, history) = (Autoscaler(&nodes), History::begin(&space));
        space.create(&placed(&nodes, 3));
        until("all to be asked for at once", || autoscaler.pending("a").len(), |&pods| pods == 6);

        let mut early = Vec::new();
        for pool in ["a", "b"] {
            early.extend(autoscaler.add(pool, 2));
            await_bound_placeholders(&space, early.len());
        }
        space.admission("train", |admission| admission.message.contains("placeholder pods: 4 of 6 have one"));
        assert_eq!(autoscaler.remove_empty(&early), [""; 0]);
        assert!(!history.moments().iter().flat_map(|moment| moment.values()).any(is_bound));

        autoscaler.add("c", 2);
        assert_eq!(pools(&space, &nodes, "train", 6), ["a", "b", "c"]);
        assert_eq!(placeholders(&space), [Value::Null; 0]);
    }
}

#[test]
fn without_the_label_pools_grow_too_but_the_first_slice_has_its_nodes_alone() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    let autoscaler = Autoscaler(&nodes);
    space.create(&by_leader(&nodes, 2).unlabelled());
    autoscaler.add("a", 2);
    assert_eq!(pools(&space, &nodes, "train", 2), ["a"]);
    autoscaler.add("b", 2);
    pools(&space, &nodes, "train", 4);
}

#[test]
fn a_placeholder_runs_with_nothing_of_the_tenants_and_makes_way_on_a_real_kubelet() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    let autoscaler = Autoscaler(&nodes);
    let job = nodes.host(Job::new("w", 2, 1), 1).pod(&space.urgency("PreemptLowerPriority"));
    let jobset = JobSet::new([job]).setting("exclusive-topology", "pool");
    let preview = run(
        program("kubectl-barrier").args(["place", "-n", &space.namespace, "-f-"]),
        &space.manifest(&jobset),
    );
    assert!(
        preview.unwrap_err().ends_with("  2 × domain by pool, each for 1 × pod (12 lab.test/accelerator)\n")
    );
    space.create(&jobset);

    let spec = await_placeholders(&space, 2)[0]["spec"].clone();
    assert_eq!((&spec["priority"], &spec["preemptionPolicy"]), (&json!(-10), &json!("Never")));
    assert!(
        spec["volumes"].is_null()
            && spec["containers"][0]["env"].is_null()
            && !spec.to_string().contains("witness"),
        "{spec}"
    );
    let strict = space.sibling();
    let level = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    send("PATCH", &format!("/api/v1/namespaces/{}", strict.namespace), &level).unwrap();
    let create = |spec: &Value| {
        send("POST", &strict.path("pods?dryRun=All"), &json!({"metadata": {"name": "p"}, "spec": spec}))
    };
    let lax = json!({"containers": [{"name": "c", "image": "x"}]});
    until("the level to be enforced", || create(&lax).is_err(), |&is_refused| is_refused);
    create(&spec).unwrap();

    autoscaler.await_demand("a");
    nodes.real("a", 1);
    let runs =
        |pod: &Value| containers(pod).any(|status| status["ready"] == true && status["restartCount"] == 0);
    until("it to run", || placeholders(&space), |pods| pods.iter().any(runs));
    autoscaler.await_demand("b");
    nodes.real("b", 1);
    space.completes("train");
    assert_eq!(space.list("pods").len(), 2, "the kubelet refused a pod");
}

#[test]
fn placeholders_go_when_their_jobset_is_suspended_or_deleted_and_strict_has_none() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    space.create(&by_pool(&nodes, 1).named("strict").setting("admission", "strict"));
    space.admission("strict", |admission| admission.message.contains("found 0 of 1"));
    space.create(&by_pool(&nodes, 2));
    assert!(await_placeholders(&space, 4).iter().all(|pod| name(pod).starts_with("train")));
    for (suspend, left) in [(true, 0), (false, 4)] {
        space.patch("jobsets/train", json!({"spec": {"suspend": suspend}}));
        await_placeholders(&space, left);
    }
    space.delete("jobsets/train");
    await_placeholders(&space, 0);
}

#[test]
fn a_lost_node_is_replaced_whether_one_pod_or_the_whole_attempt_comes_back() {
    type Placed = fn(&Nodes, u32) -> JobSet;
    let control: Placed = |nodes, slices| by_leader(nodes, slices).unlabelled();
    for (placed, restarts) in
        [(by_pool as Placed, false), (by_pool, true), (by_selector, false), (control, true)]
    {
        let space = Space::new();
        let nodes = Nodes::new(&space);
        let (lost, kept) = (nodes.bare("a", 2).remove(0), nodes.bare("b", 2));
        space.create(&placed(&nodes, 2).spec("failurePolicy: {maxRestarts: 1}"));
        pools(&space, &nodes, "train", 4);

        let orphan = space.list(&format!("pods?fieldSelector=spec.nodeName={lost}")).remove(0);
        send("DELETE", &format!("/api/v1/nodes/{lost}"), &Value::Null).unwrap();
        if restarts {
            space.fail_job("train-w-0");
        } else {
            space.delete(&format!("pods/{}", name(&orphan)));
        }
        let autoscaler = Autoscaler(&nodes);
        autoscaler.await_demand("a");
        let used = || {
            list("/api/v1/pods")
                .iter()
                .filter(|pod| kept.iter().any(|node| pod["spec"]["nodeName"] == **node))
                .count()
        };
        until("the other pool to be kept", used, |&pods| pods == 2);
        autoscaler.add("a", 1);
        let mut pools = pools(&space, &nodes, "train", 4);
        pools.sort();
        assert_eq!(pools, ["a", "b"]);
        await_placeholders(&space, 0);
    }
}

#[test]
fn on_a_cluster_that_does_not_grow_placeholders_keep_nobody_out() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    nodes.bare("a", 2);
    space.create(&by_pool(&nodes, 2).named("large"));
    for policy in ["PreemptLowerPriority", "Never"] {
        await_bound_placeholders(&space, 2);
        let other = space.sibling();
        let neighbour = JobSet::new([nodes.host(Job::new("w", 1, 2), 1).pod(&other.urgency(policy))]);
        other.create(&neighbour.unlabelled());
        other.scheduled("train", 2, 0);
    }
}

#[test]
fn a_placeholder_on_a_cordoned_node_asks_for_another() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    let autoscaler = Autoscaler(&nodes);
    space.create(&by_pool(&nodes, 2));
    let early = autoscaler.add("a", 2);
    await_bound_placeholders(&space, 2);
    let uids = |node: &str| {
        let on_node = placeholders(&space).into_iter().filter(|pod| pod["spec"]["nodeName"] == node);
        Vec::from_iter(on_node.map(|pod| pod["metadata"]["uid"].clone()))
    };
    let peer = uids(&early[1]);
    cordon(&early[0], true);
    until("it to leave", || uids(&early[0]), Vec::is_empty);
    // Giving up on the whole JobSet would also free that node.
    until("it to ask again", || placeholders(&space).len(), |&count| count == 4);
    assert_eq!(uids(&early[1]), peer);
    autoscaler.add("a", 1);
    autoscaler.add("b", 2);
    let mut pools = pools(&space, &nodes, "train", 4);
    pools.sort();
    assert_eq!(pools, ["a", "b"]);
}

/// The lab's scheduler ignores these resources, as it would for an extender.
#[test]
fn a_resource_that_no_node_lists_and_the_scheduler_ignores_fits() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    ["a", "b", "c"].into_iter().for_each(|pool| drop(nodes.bare(pool, 1)));
    for (name, key, value) in [
        ("placed", "exclusive-topology", "pool"),
        ("strict", "admission", "strict"),
        ("control", "admission", "off"),
    ] {
        let job = nodes
            .host(Job::new("w", 1, 1), 1)
            .main(&format!("resources: {{limits: {{extender.test/{name}-mem: '8'}}}}"));
        let jobset = JobSet::new([job]).named(name).setting(key, value);
        space.create(&if name == "control" { jobset.unlabelled() } else { jobset });
        space.scheduled(name, 1, 0);
    }
}

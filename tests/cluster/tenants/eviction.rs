//! What one tenant can take from another, beside what it could take without the label.

use barrier_tests::{
    history::is_bound,
    jobset::{Job, JobSet},
    lab::send,
    nodes::{Nodes, node},
    placement::{TAINT, ordinary_pod, placed_if, pools},
    space::Space,
    until,
};
use serde_json::{Value, json};

/// With the label and then without, each time with two namespaces that share some nodes.
fn two_tenants(scenario: impl Fn(bool, &Space, &Space, &Nodes)) {
    for is_labelled in [true, false] {
        let first = Space::new();
        scenario(is_labelled, &first, &first.sibling(), &Nodes::new(&first));
    }
}

#[test]
fn a_class_that_no_pod_has_neither_evicts_nor_protects() {
    two_tenants(|is_labelled, owner, rival, nodes| {
        nodes.bare("a", 1);
        let (job, denied) = (nodes.host(Job::new("w", 1, 1), 1), rival.priority(1000));
        let idle = Job::new("idle", 0, 1).pod(&denied);
        owner.create(&placed_if(is_labelled, JobSet::new([job.clone().pod(&owner.priority(100)), idle])));
        pools(owner, nodes, "train", 1);
        let pod = owner.pod("train");

        let class =
            json!({"scopeName": "PriorityClass", "operator": "In", "values": [denied.split(' ').nth(1)]});
        let spec = json!({"hard": {"pods": 0}, "scopeSelector": {"matchExpressions": [class]}});
        send("POST", &rival.path("resourcequotas"), &json!({"metadata": {"name": "q"}, "spec": spec}))
            .unwrap();
        until("the quota", || rival.get("resourcequotas/q"), |quota| quota["status"]["used"].is_object());
        let later = job.clone().pod(&denied).with("dependsOn: [{name: driver, status: Ready}]");
        let stages =
            JobSet::new([Job::new("driver", 1, 1).staying().setting("exclusive-topology", "none"), later]);
        rival.create(&if is_labelled { placed_if(true, stages) } else { stages.unlabelled() });
        assert!(rival.event("FailedCreate").contains("exceeded quota"));
        if is_labelled {
            rival.explains("train", &["exceeded quota"]);
        }
        assert_eq!(owner.pod("train")["metadata"]["uid"], pod["metadata"]["uid"]);
        assert_eq!(owner.events("Preempted"), [""; 0]);

        rival.delete("jobsets/train");
        rival.create(&placed_if(is_labelled, JobSet::new([job.pod(&rival.priority(500))]).named("urgent")));
        assert_eq!(pools(rival, nodes, "urgent", 1), ["a"]);
    });
}

#[test]
fn an_evicted_sweep_goes_on_from_the_index_that_was_stopped() {
    two_tenants(|is_labelled, owner, rival, nodes| {
        nodes.real("a", 1);
        let script = "note $JOB_COMPLETION_INDEX; [ $JOB_COMPLETION_INDEX != 2 ] || await go";
        let sweep = JobSet::new([nodes.host(Job::new("w", 1, 1).job("completions: 4").script(script), 1)]);
        // JobSet's own placement makes no pod of a later index once pod 0 has gone.
        owner.create(&if is_labelled { placed_if(true, sweep) } else { sweep.unlabelled() });
        owner.noted(" 2", 1);
        let urgent = nodes.host(Job::new("w", 1, 1), 1).pod(&rival.priority(100));
        rival.create(&placed_if(is_labelled, JobSet::new([urgent])));
        rival.completes("train");
        owner.open("go");
        owner.completes("train");
        let indexes: String = owner.notes().iter().filter_map(|note| note.chars().last()).collect();
        assert_eq!(indexes, "01223");
    });
}

#[test]
fn a_disruption_budget_turns_a_preemption_to_another_pool() {
    two_tenants(|is_labelled, owner, rival, nodes| {
        for (pool, name, priority) in [("a", "protected", 1), ("b", "other", 2)] {
            nodes.bare(pool, 1);
            let fields =
                format!("nodeSelector: {{pool: {}}}, {}", nodes.unique(pool), owner.priority(priority));
            ordinary_pod(owner, nodes, name, &fields);
        }
        owner
            .kubectl(&["create", "pdb", "one", "--selector=app=protected", "--min-available=1"], "")
            .unwrap();
        owner.kubectl(&["wait", "pdb/one", "--for=jsonpath={.status.expectedPods}=1"], "").unwrap();
        until("both to be bound", || owner.list("pods"), |pods| pods.iter().all(is_bound));
        let urgent = nodes.host(Job::new("w", 1, 1), 1).pod(&rival.priority(100));
        rival.create(&placed_if(is_labelled, JobSet::new([urgent])));
        assert_eq!(pools(rival, nodes, "train", 1), ["b"]);
    });
}

#[test]
fn one_placed_pod_closes_one_node_and_not_against_a_higher_priority() {
    two_tenants(|is_labelled, owner, rival, nodes| {
        let names = nodes.bare("a", 3);
        owner.limit_pods("one", 1, &[]);
        owner.create(&placed_if(is_labelled, JobSet::new([nodes.host(Job::new("w", 1, 1), 1)])));
        pools(owner, nodes, "train", 1);
        if is_labelled {
            let effect = |name: &String| {
                let taints = node(name)["spec"]["taints"].as_array().unwrap().clone();
                taints
                    .into_iter()
                    .find(|it| it["key"] == TAINT)
                    .map_or(Value::Null, |it| it["effect"].clone())
            };
            let used = owner.pod("train")["spec"]["nodeName"].clone();
            let wanted = names
                .iter()
                .map(|name| json!(if used == **name { "NoSchedule" } else { "PreferNoSchedule" }));
            until(
                "the taints",
                || Vec::from_iter(names.iter().map(effect)),
                |it| it.iter().cloned().eq(wanted.clone()),
            );
        }
        let urgent = rival.priority(1000);
        ["p0", "p1", "p2"].iter().for_each(|name| ordinary_pod(rival, nodes, name, &urgent));
        until("all three to be bound", || rival.list("pods"), |pods| pods.iter().all(is_bound));
    });
}

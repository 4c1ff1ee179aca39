//! Domains that a lower priority has, on the real scheduler.

use barrier_tests::{
    history::is_bound,
    jobset::{Job, JobSet},
    lab::{run, send},
    nodes::{Nodes, fragile},
    placement::pools,
    programs::program,
    space::Space,
    until,
};
use serde_json::json;

const LEADER: &str = "metadata: {annotations: {alpha.jobset.sigs.k8s.io/exclusive-topology: pool}}";

fn place(space: &Space, jobset: &JobSet) -> String {
    run(program("kubectl-barrier").args(["place", "-n", &space.namespace, "-f-"]), &space.manifest(jobset))
        .unwrap()
}

#[test]
fn a_pool_full_of_ordinary_pods_goes_to_a_higher_priority_as_under_jobsets_own_placement() {
    for is_labelled in [true, false] {
        let space = Space::new();
        let nodes = Nodes::new(&space);
        nodes.bare("a", 2);
        let job = nodes.host(Job::new("w", 1, 2), 1);
        let container =
            json!({"name": "c", "image": "x", "resources": {"limits": {"lab.test/accelerator": "12"}}});
        let spec = json!({"nodeSelector": {"pool": nodes.unique("a")}, "terminationGracePeriodSeconds": 0, "restartPolicy": "Never", "containers": [container]});
        send("POST", &space.path("pods"), &json!({"metadata": {"name": "web"}, "spec": spec})).unwrap();
        send(
            "POST",
            &space.path("jobs"),
            &json!({"metadata": {"name": "etl"}, "spec": {"template": {"spec": spec}}}),
        )
        .unwrap();
        until(
            "the pool to be full",
            || space.list("pods"),
            |pods| pods.len() == 2 && pods.iter().all(is_bound),
        );

        let urgent = JobSet::new([job.clone().pod(&space.urgency("PreemptLowerPriority"))]);
        if is_labelled {
            space.create(&JobSet::new([job]).named("equal").setting("exclusive-topology", "pool"));
            space.admission("equal", |admission| admission.message.contains("found 0 of 1"));
            let urgent = urgent.setting("exclusive-topology", "pool");
            let preview = place(&space, &urgent);
            assert!(
                preview.contains("would preempt among these pods") && preview.ends_with("/web\n"),
                "{preview}"
            );
            space.create(&urgent);
        } else {
            space.create(&urgent.with(LEADER).unlabelled());
        }
        assert_eq!(pools(&space, &nodes, "train", 2), ["a"]);
        assert!(space.get("pods/web").is_null());
    }
}

#[test]
fn a_running_jobset_is_evicted_whole_spends_no_restart_and_runs_again_where_without_the_label_it_fails() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    nodes.real("a", 1);
    let priority = space.urgency("PreemptLowerPriority");
    // Half a node for each pod, so the scheduler alone would take only one of the two.
    let low = JobSet::new([fragile(&nodes, "w", 2, 2).staying()]);
    let high = JobSet::new([fragile(&nodes, "w", 1, 2).staying().pod(&priority)]);
    let placed = |jobset: &JobSet, name| jobset.clone().named(name).setting("exclusive-topology", "pool");

    space.create(&placed(&low, "low"));
    space.started(2);
    space.create(&placed(&low, "equal"));
    space.admission("equal", |admission| admission.message.contains("claimed by"));
    let preview = place(&space, &placed(&high, "high"));
    assert!(
        preview.ends_with(&format!("evict these JobSets of a lower priority: {}/low\n", space.namespace)),
        "{preview}"
    );
    assert_eq!(space.events("Preempted"), [""; 0]);

    space.create(&placed(&high, "high"));
    let winner = space.started(3).remove(2);
    let name = format!("{}/high", space.namespace);
    assert_eq!(space.event("Preempted"), format!("preempted by {name}, whose priority is 100 against its 0"));
    space.admission("low", |admission| !admission.admitted && admission.message.contains(&name));
    space.scheduled("low", 0, 0);
    space.end(&winner["POD"], 0);
    assert!(space.started(5)[3..].iter().all(|start| start["POD"].starts_with("low")));
    space.delete("jobsets/equal");
    space.end("all", 0);
    space.completes("low");

    let control = space.sibling();
    control.create(&low.named("low").with(LEADER).unlabelled());
    control.started(2);
    control.create(&high.named("high").with(LEADER).unlabelled());
    control.ends("low", "Failed");
}

//! The queue, on the real scheduler and JobSet controller.

use barrier_kube::api::barrier::Phase;
use barrier_tests::{
    history::{History, Moment, is_bound, is_unschedulable, jobsets},
    jobset::{Job, JobSet},
    lab,
    nodes::{Nodes, fragile},
    queue::with_and_without_label,
    space::Space,
    until,
    webhook::Webhook,
};
use serde_json::{Value, json};

const FIVE: [&str; 5] = ["a", "b", "c", "d", "e"];

/// One node with room for `a_node` pods, and a way to make JobSets of so many for it.
fn one_node(space: &Space, a_node: u32) -> (Nodes, impl Fn(&Nodes, &str, u32) -> JobSet) {
    let nodes = Nodes::new(space);
    nodes.real("main", 1);
    (nodes, move |nodes: &Nodes, name: &str, pods| {
        JobSet::new([fragile(nodes, "w", pods, a_node).staying()]).named(name)
    })
}

fn finish(space: &Space, jobset: &str) {
    let pods = space.starts().into_iter().filter(|start| start["POD"].starts_with(&format!("{jobset}-")));
    pods.for_each(|start| space.end(&start["POD"], 0));
    space.completes(jobset);
}

/// JobSets with a pod that has a node and one that the scheduler has found none for.
fn partly_scheduled(moment: &Moment) -> usize {
    jobsets(moment, is_bound).intersection(&jobsets(moment, is_unschedulable)).count()
}

#[test]
fn five_pairs_pass_through_room_for_three() {
    for (policy, most_partly_scheduled) in [("ordered", 1), ("strict", 0)] {
        let space = Space::new();
        let (nodes, _) = one_node(&space, 3);
        let history = History::begin(&space);
        let pair =
            JobSet::new(["x", "y"].map(|name| fragile(&nodes, name, 1, 3))).setting("admission", policy);
        FIVE.iter().for_each(|name| drop(space.create(&pair.clone().named(name))));
        FIVE.iter().for_each(|name| space.completes(name));
        assert_eq!(history.pods_ever_created(), 10);
        assert!(
            history.moments().iter().all(|moment| partly_scheduled(moment) <= most_partly_scheduled),
            "{policy}"
        );
    }
}

#[test]
fn without_the_queue_they_deadlock() {
    let space = Space::new();
    let (nodes, _) = one_node(&space, 3);
    // The test's own gate lets every first part reach the scheduler before any second one.
    let parts = [
        fragile(&nodes, "x", 1, 3),
        fragile(&nodes, "y", 1, 3).pod("schedulingGates: [{name: lab.test/later}]"),
    ];
    FIVE.iter().for_each(|name| {
        drop(space.create(&JobSet::new(parts.clone()).named(name).setting("admission", "off")))
    });
    let count = |counts: fn(&Value) -> bool| space.list("pods").iter().filter(|pod| counts(pod)).count();
    until("the first parts to fill the node", || count(is_bound), |bound| *bound == 3);
    FIVE.iter().for_each(|name| {
        space.patch(
            &format!("pods/{}", lab::name(&space.pod(&format!("{name}-y")))),
            json!({"spec": {"schedulingGates": null}}),
        )
    });

    until("the scheduler to refuse all the rest", || count(is_unschedulable), |refused| *refused == 7);
    let arrived =
        || space.list("barriers").iter().filter(|barrier| barrier["status"]["arrived"] == 1).count();
    until("three JobSets to wait for their other half", arrived, |waiting| *waiting == 3);
    space.started(0);
}

#[test]
fn those_that_fit_run_side_by_side_and_the_rest_go_by_priority_then_age() {
    let space = Space::new();
    let (nodes, jobset) = one_node(&space, 4);
    space.create(&jobset(&nodes, "left", 2));
    space.create(&jobset(&nodes, "right", 2));
    space.started(4);

    let urgent =
        JobSet::new([fragile(&nodes, "w", 3, 4).staying().pod(&space.urgency("Never"))]).named("urgent");
    for (name, waiting, position) in [
        ("elder", jobset(&nodes, "elder", 3), 1),
        ("junior", jobset(&nodes, "junior", 3), 2),
        ("urgent", urgent, 1),
    ] {
        space.create(&waiting.setting("admission", "strict"));
        space.admission(name, |status| status.position == Some(position));
    }
    // Its place is known before its pods exist, and until they do the message says that instead.
    let place = format!(
        "number 3 in line: needs 9 lab.test/accelerator more; waits for {}/urgent, which is ahead and has reserved nodes that both can use",
        space.namespace
    );
    let status = space.status_of("junior", &place, |status| status.message == place);
    assert_eq!(status.phase, Phase::Queued);

    finish(&space, "left");
    finish(&space, "right");
    for (turn, name) in ["urgent", "elder", "junior"].into_iter().enumerate() {
        assert!(
            space.started(7 + 3 * turn)[4 + 3 * turn..].iter().all(|start| start["POD"].starts_with(name))
        );
        finish(&space, name);
    }
}

#[test]
fn one_without_nodes_shows_an_autoscaler_its_pods_and_delays_nobody() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    let history = History::begin(&space);
    space.create(&JobSet::new([Job::new("head", 1, 1), fragile(&nodes, "w", 2, 2)]));
    until(
        "pending pods",
        || space.list("pods").iter().filter(|pod| is_unschedulable(pod)).count(),
        |pending| *pending == 2,
    );
    space.create(&JobSet::new([Job::new("w", 1, 2)]).named("other"));
    space.completes("other");

    // A JobSet that does yield is the clock: the lab's yieldAfter has passed by then.
    let stuck = Job::new("stuck", 1, 1).pod("affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: pool, labelSelector: {matchLabels: {is: absent}}}]}}");
    let clock = space.sibling();
    clock.create(&JobSet::new([Job::new("w", 1, 1), stuck]).setting("admission", "strict"));
    assert!(clock.event("Yielded").ends_with("it is only partly scheduled"));
    drop(clock);

    nodes.real("new", 1);
    space.completes("train");
    assert_eq!(history.pods_ever_created(), 5);
}

#[test]
fn one_that_can_never_fit_yields_at_no_cost_but_a_released_one_never_does() {
    let space = Space::new();
    let (nodes, jobset) = one_node(&space, 4);
    // Released, and for ever short of its second stage.
    let stages = [
        fragile(&nodes, "w", 1, 4).staying(),
        fragile(&nodes, "next", 1, 4).on("nowhere").with("dependsOn: [{name: w, status: Ready}]"),
    ];
    space.create(&JobSet::new(stages).named("released"));
    let survivor = space.started(1).remove(0);
    space.create(&jobset(&nodes, "huge", 5));
    space.status_of("huge", "it to fill the node", |status| status.arrived == 3);

    for (turn, name) in ["small", "later"].into_iter().enumerate() {
        space.create(&jobset(&nodes, name, 2));
        space.started(3 + 2 * turn);
        finish(&space, name);
        space.status_of("huge", "it to be back", |status| {
            status.arrived == 3 && status.admission.as_ref().unwrap().yields == turn as i32 + 1
        });
    }
    let mut yields = space.events("Yielded");
    yields.sort();
    let because = |name| {
        format!(
            "gave up its node to {}/{name}, after 20s with no progress, as it cannot start itself",
            space.namespace
        )
    };
    assert_eq!(yields, ["later", "small"].map(because));
    let huge = space.get("jobsets/huge");
    assert!(
        huge["status"]["restarts"] == 0
            && huge["status"]["terminalState"].is_null()
            && space.get("jobs/huge-w-0")["status"]["failed"].is_null()
    );
    assert_eq!(lab::name(&space.pod("released-w")), &survivor["POD"]);
}

#[test]
fn a_big_one_is_not_starved_by_small_ones_that_would_fit() {
    for policy in ["ordered", "strict"] {
        let space = Space::new();
        let (nodes, jobset) = one_node(&space, 4);
        space.create(&jobset(&nodes, "first", 1));
        space.started(1);
        // One pod that needs the whole node, so its pending pod alone would keep nobody out.
        space.create(&JobSet::new([fragile(&nodes, "w", 1, 1)]).named("big").setting("admission", policy));
        space.admission("big", |status| status.position == Some(1));
        space.create(&jobset(&nodes, "second", 1));
        space.admission("second", |status| status.position == Some(2) && !status.admitted);
        finish(&space, "first");
        assert!(space.started(3)[1]["POD"].starts_with("big"), "{policy}");
    }
}

#[test]
fn the_first_pod_is_bound_while_the_last_is_still_being_created_as_without_the_label() {
    with_and_without_label(|space, is_labelled, create| {
        let (_webhook, delay) = Webhook::delaying_second_slices(space);
        create("train", &JobSet::new([Job::new("w", 2, 1)]));
        space.scheduled("train", 1, 0);
        if is_labelled {
            space.waiting(1, 2);
        }
        assert_eq!(space.live_pods("train").len(), 1);
        drop(delay);
        space.completes("train");
    });
}

#[test]
fn two_jobsets_whose_launchers_come_later_share_six_nodes() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    nodes.real("main", 6);
    let launcher = fragile(&nodes, "launcher", 1, 1).with("dependsOn: [{name: workers, status: Ready}]");
    let mpi = JobSet::new([fragile(&nodes, "workers", 3, 1).staying(), launcher])
        .spec("successPolicy: {operator: All, targetReplicatedJobs: [launcher]}");
    ["a", "b"].iter().for_each(|name| drop(space.create(&mpi.clone().named(name))));
    ["a", "b"].iter().for_each(|name| space.completes(name));
    assert_eq!(space.events("Yielded"), [""; 0]);
}

#[test]
fn two_jobsets_that_each_got_half_of_a_quota_both_complete() {
    let space = Space::new();
    // Each gets two of its four pods: first under a quota of its own, and then they share one of four.
    space.limit_pods("shared", 4, &[]);
    space.limit_pods("a", 2, &["Terminating"]);
    space.limit_pods("b", 2, &["NotTerminating"]);
    let job = Job::new("w", 1, 4).job("backoffLimit: 0");
    space.create(&JobSet::new([job.clone().pod("activeDeadlineSeconds: 3600")]).named("a"));
    space.create(&JobSet::new([job]).named("b"));
    space.admission("a", |status| status.message == "2 of its pods exceed the namespace's quota");
    let because = space.event("Yielded");
    assert!(because.starts_with(&format!("gave up the quota of its 2 pods to {}/a, ", space.namespace)));
    space.delete("resourcequotas/a");
    space.delete("resourcequotas/b");

    ["a", "b"].iter().for_each(|name| space.completes(name));
    assert!(
        space
            .list("jobs")
            .iter()
            .all(|job| job["metadata"]["finalizers"].is_null() && job["status"]["failed"].is_null())
    );
}

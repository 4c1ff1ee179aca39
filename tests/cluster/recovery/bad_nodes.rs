//! Nodes on which a command or a check fails.

use barrier_kube::api::barrier::Phase;
use barrier_tests::{
    jobset::{Job, JobSet, MODES},
    nodes::{Nodes, fragile},
    space::Space,
};

const CHECK: &str = "/witness check";

/// Without the label, the scheduler goes on picking that node.
fn preferring(job: Job, nodes: &[String]) -> Job {
    let term =
        format!("{{matchExpressions: [{{key: kubernetes.io/hostname, operator: In, values: {nodes:?}}}]}}");
    let preference =
        format!("preferredDuringSchedulingIgnoredDuringExecution: [{{weight: 100, preference: {term}}}]");
    job.pod(&format!("restartPolicy: Never, affinity: {{nodeAffinity: {{{preference}}}}}"))
}

#[test]
fn a_command_that_fails_on_one_node_is_moved_off_it_placed_or_not_where_without_the_label_it_fails() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    let (bad, good) = (nodes.real("a", 1), nodes.real("b", 1).remove(0));
    space.break_node(&bad[0]);
    let jobset = JobSet::new([preferring(fragile(&nodes, "w", 1, 2).staying(), &bad)])
        .spec("failurePolicy: {maxRestarts: 2}");
    space.create(&jobset.clone().named("control").unlabelled());
    space.create(&jobset);
    space.ends("control", "Failed");
    assert_eq!(space.started(6).iter().filter(|start| start["NODE"] == good).count(), 1);
    let history = space.barrier("history train").unwrap();
    assert_eq!(history.matches("    | Xid 79: GPU has fallen off the bus\n").count(), 2, "{history}");
    assert!(history.contains(&format!("{}   it was first to fail in rounds 1, 2", bad[0])), "{history}");

    space.end("all", 0);
    space.ends("train", "Completed");
    let placed = space.sibling();
    placed.break_node(&bad[0]);
    placed.create(&jobset.setting("exclusive-topology", "pool"));
    assert_eq!(placed.started(3)[2]["NODE"], good);
}

#[test]
fn pods_that_fail_their_check_on_two_nodes_are_replaced_in_every_mode_and_a_slice_moves_with_no_restart() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    let (bad, good) = (["a", "b"].map(|pool| nodes.real(pool, 1).remove(0)), nodes.real("c", 1).remove(0));
    bad.iter().for_each(|node| space.break_node(node));
    let any_exit =
        "podFailurePolicy: {rules: [{action: FailJob, onExitCodes: {operator: NotIn, values: [0]}}]}";
    let job = |mode| preferring(fragile(&nodes, mode, 1, 3).setting("mode", mode).job(any_exit), &bad);
    space.create(&JobSet::new(MODES.map(job)).setting("preflight", CHECK));
    space.completes("train");
    assert!(space.started(3).iter().all(|start| start["NODE"] == good));
    let avoided = space.phase(Phase::Finished).avoided_nodes;
    assert!(
        avoided.len() == 2
            && avoided
                .iter()
                .all(|node| node.message.ends_with("code 1\nXid 79: GPU has fallen off the bus")),
        "{avoided:?}"
    );

    space.create(
        &JobSet::new([fragile(&nodes, "w", 2, 2)])
            .named("placed")
            .setting("preflight", CHECK)
            .setting("exclusive-topology", "pool"),
    );
    space.completes("placed");
    assert!(space.started(5).iter().all(|start| start["NODE"] == good));
}

#[test]
fn a_check_that_fails_on_every_node_fails_the_jobset_and_is_blamed() {
    let space = Space::new();
    let jobset =
        JobSet::new([Job::new("w", 1, 1).job("backoffLimit: 0")]).spec("failurePolicy: {maxRestarts: 1}");
    space.create(&jobset.setting("preflight", "/witness door").setting("preflight-timeout", "1s"));
    space.ends("train", "Failed");
    let status =
        space.status("the end", |status| status.conditions.iter().any(|it| it.type_ == "JobSetEnded"));
    assert!(
        status.message.contains("look at the check itself: it did not end within 1s"),
        "{}",
        status.message
    );
    assert_eq!((status.avoided_nodes.len(), space.starts().len()), (0, 0));
}

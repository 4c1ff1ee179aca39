//! Situations in which the queue could make a JobSet worse, each beside its control without the label.

use barrier_tests::{
    devices::Devices,
    jobset::{Job, JobSet},
    lab::send,
    nodes::{Nodes, fragile},
    queue::{HOST_PORT, with_and_without_label, without_its_volume},
    space::{Space, Start},
    until,
};
use serde_json::json;

fn one_node(space: &Space) -> Nodes {
    let nodes = Nodes::new(space);
    nodes.real("main", 1);
    nodes
}

fn all_are_of(jobset: &str, starts: &[Start]) -> bool {
    starts.iter().all(|start| start["POD"].starts_with(jobset))
}

#[test]
fn of_two_that_have_split_the_nodes_the_first_gets_all() {
    for is_by_port in [true, false] {
        with_and_without_label(|space, is_labelled, create| {
            let (nodes, devices) = (Nodes::new(space), Devices::new(space));
            let names = nodes.bare("main", 6);
            names.iter().for_each(|node| devices.add_to(node));
            let taint_half = |taints| {
                for node in &names[3..] {
                    send("PATCH", &format!("/api/v1/nodes/{node}"), &json!({"spec": {"taints": taints}}))
                        .unwrap();
                }
            };
            let six = fragile(&nodes, "w", 6, 12);
            let six = if is_by_port { six.main(HOST_PORT) } else { devices.claimed_by(six) };
            // Only the second tolerates the taint, which makes the split certain.
            taint_half(json!([{"key": "later", "effect": "NoSchedule"}]));
            create("first", &JobSet::new([six.clone()]));
            space.scheduled("first", 3, 3);
            create("second", &JobSet::new([six.pod("tolerations: [{key: later, operator: Exists}]")]));
            space.scheduled("second", 3, 3);
            taint_half(json!([]));

            if is_labelled {
                space.scheduled("first", 6, 0);
                let why = "which is ahead in the queue and could not start beside it";
                assert_eq!(
                    space.event("Yielded"),
                    format!("gave up its 3 nodes to {}/first, {why}", space.namespace)
                );
            } else {
                let refusals = || serde_json::to_string(&space.live_pods("first")).unwrap();
                until("the scheduler to try again", refusals, |pods| {
                    pods.contains("6 node(s) didn't have free ports")
                        || pods.contains("6 cannot allocate all claims")
                });
                space.scheduled("first", 3, 3);
            }
        });
    }
}

#[test]
fn a_gang_that_loses_a_pod_is_whole_again_though_a_later_one_wants_the_same_port() {
    with_and_without_label(|space, is_labelled, create| {
        let nodes = Nodes::new(space);
        nodes.real("main", 3);
        let jobset = |pods| {
            let job = nodes.host(Job::new("w", 1, pods), 12).main(HOST_PORT).pod("restartPolicy: Never");
            JobSet::new([job.staying()])
        };
        create("first", &jobset(2));
        let lost = space.started(2).remove(0);
        create("later", &jobset(3));
        space.scheduled("later", 1, 2);
        space.end(&lost["POD"], 1);

        if is_labelled {
            assert!(all_are_of("first", &space.started(3)));
            assert!(space.event("Yielded").ends_with("/first, which was running and needs the room again"));
        } else {
            space.scheduled("later", 2, 1);
            space.scheduled("first", 1, 1);
        }
    });
}

#[test]
fn a_gang_restarts_on_its_nodes_though_a_later_one_waits_for_them() {
    with_and_without_label(|space, is_labelled, create| {
        let nodes = one_node(space);
        let jobset =
            JobSet::new([fragile(&nodes, "w", 3, 4).staying()]).spec("failurePolicy: {maxRestarts: 1}");
        create("first", &jobset);
        space.started(3);
        create("later", &jobset);
        space.scheduled("later", 1, 2);
        space.fail_job("first-w-0");

        if is_labelled {
            assert!(all_are_of("first", &space.started(6)));
            space.end("all", 0);
            space.completes("later");
        } else {
            space.scheduled("later", 3, 0);
            space.scheduled("first", 1, 2);
        }
    });
}

#[test]
fn an_urgent_one_preempts_behind_one_that_cannot_be_scheduled() {
    with_and_without_label(|space, _, create| {
        let nodes = one_node(space);
        create("low", &JobSet::new([fragile(&nodes, "w", 3, 3).staying()]));
        space.started(3);
        let stuck = fragile(&nodes, "w", 2, 12).main(&format!("{HOST_PORT}, resources: null"));
        create("stuck", &JobSet::new([stuck.staying()]));
        space.scheduled("stuck", 1, 1);
        create(
            "urgent",
            &JobSet::new([fragile(&nodes, "w", 2, 3).pod(&space.urgency("PreemptLowerPriority"))]),
        );
        space.completes("urgent");
        space.ends("low", "Failed");
        assert_eq!(space.events("Yielded"), [""; 0]);
    });
}

#[test]
fn four_whose_volume_claim_does_not_exist_do_not_hold_up_a_good_one() {
    with_and_without_label(|space, _, create| {
        let nodes = Nodes::new(space);
        nodes.bare("main", 2);
        let (job, broken) = (fragile(&nodes, "w", 2, 1), ["a", "b", "c", "d"]);
        broken.iter().for_each(|name| create(name, &JobSet::new([without_its_volume(job.clone())])));
        create("good", &JobSet::new([job]));
        space.scheduled("good", 2, 0);
        assert_eq!(space.events("Yielded"), [""; 0]);
        assert!(broken.iter().all(|name| space.live_pods(name).len() == 2));
    });
}

#[test]
fn two_drivers_whose_workers_share_a_quota_both_complete() {
    with_and_without_label(|space, is_labelled, create| {
        space.limit_pods("pods", 4, &[]);
        let workers =
            Job::new("w", 1, 3).job("backoffLimit: 0").with("dependsOn: [{name: driver, status: Ready}]");
        let workers = if is_labelled { workers } else { workers.staying() };
        let jobset = JobSet::new([Job::new("driver", 1, 1).job("backoffLimit: 0").late().staying(), workers])
            .spec("successPolicy: {operator: All, targetReplicatedJobs: [w]}");
        ["a", "b"].iter().for_each(|name| create(name, &jobset));
        ["a-driver", "b-driver"].iter().for_each(|pod| drop(space.pod(pod)));
        ["a", "b"].iter().for_each(|name| _ = space.open(name));

        if is_labelled {
            ["a", "b"].iter().for_each(|name| space.completes(name));
        } else {
            for job in ["a-w-0", "b-w-0"] {
                let refusals = || {
                    space.list(&format!("events?fieldSelector=reason=FailedCreate,involvedObject.name={job}"))
                };
                until("its pods to be refused", refusals, |events| !events.is_empty());
            }
            assert_eq!(space.started(4).iter().filter(|start| start["POD"].contains("driver")).count(), 2);
        }
    });
}

#[test]
fn nothing_is_kept_for_a_stage_that_waits_for_another_to_complete() {
    with_and_without_label(|space, _, create| {
        let nodes = one_node(space);
        let train = fragile(&nodes, "train", 2, 2).with("dependsOn: [{name: data, status: Complete}]");
        create("staged", &JobSet::new([Job::new("data", 1, 1).staying(), train]));
        space.started(1);
        create("other", &JobSet::new([fragile(&nodes, "w", 2, 2)]));
        space.completes("other");
        space.end("all", 0);
        space.completes("staged");
    });
}

#[test]
fn a_sweep_whose_pod_succeeds_does_not_take_its_node_back() {
    with_and_without_label(|space, _, create| {
        let nodes = one_node(space);
        create("sweep", &JobSet::new([fragile(&nodes, "w", 1, 2).job("completions: 100").staying()]));
        let first = space.started(1).remove(0);
        create("later", &JobSet::new([fragile(&nodes, "w", 2, 2)]));
        space.scheduled("later", 1, 1);
        space.end(&first["POD"], 0);
        space.completes("later");
        assert_eq!(space.events("Yielded"), [""; 0]);
    });
}

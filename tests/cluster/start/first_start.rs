//! The first start of a gang.

use barrier_kube::api::barrier::Phase;
use barrier_tests::{
    jobset::{Job, JobSet, MODES, witness},
    lab::{self, containers, name},
    late_slice,
    space::{Space, learnt, now},
    until,
};
use serde_json::Value;

#[test]
fn no_command_runs_until_the_second_slices_nodes_have_joined() {
    for mode in MODES {
        let space = Space::new();
        let run = late_slice::run(&space, mode);
        assert!(run.starts.iter().all(|start| start.time() > run.joined), "{mode}: {:#?}", run.starts);
        assert!(run.message.contains("second-0"), "{}", run.message);

        let leader = run.starts.iter().find(|start| start["POD"].starts_with("train-first-0-0")).unwrap();
        for start in &run.starts {
            let slice = u32::from(start["POD"].starts_with("train-second"));
            let index: u32 = start["JOB_COMPLETION_INDEX"].parse().unwrap();
            let seen = ["RANK", "SIZE", "SLICE", "SLICES", "RANK_IN_SLICE", "ROUND"]
                .map(|variable| learnt(std::slice::from_ref(start), variable)[0]);
            assert_eq!(seen, [2 * slice + index, 4, slice, 2, index, 1], "{mode}");
            assert_eq!(start["BARRIER_LEADER_ADDR"], leader["POD_IP"]);
        }
        assert_eq!(learnt(&run.starts, "RANK"), [0, 1, 2, 3]);

        let status = space.phase(Phase::Finished);
        assert_eq!((status.arrived, status.expected), (4, 4));
        space.kubectl(&["wait", "--for=condition=Released", "barrier/train"], "").unwrap();
        assert!(space.event("Released").starts_with("released 4 pods of gang first in round 1"));
        assert_eq!(space.restarts(), 0);
    }
}

#[test]
fn without_the_label_the_first_slice_starts_early() {
    let space = Space::new();
    let run = late_slice::run(&space, "control");
    assert_eq!(run.starts.iter().filter(|start| start.time() < run.joined).count(), 2);
    assert!(space.list("barriers").is_empty());
}

#[test]
fn nobody_starts_while_one_pods_image_is_missing() {
    let space = Space::new();
    let image = format!("lab/{}:1", space.namespace);
    for mode in MODES {
        let unlucky = Job::new("unlucky", 1, 1).main(&format!("image: '{image}', imagePullPolicy: Never"));
        space.create(&JobSet::new([Job::new("lucky", 1, 1), unlucky]).named(mode).setting("mode", mode));
    }
    for mode in MODES {
        let lacks_image = |pod: &Value| {
            containers(pod).any(|status| status["state"]["waiting"]["reason"] == "ErrImageNeverPull")
        };
        until("the kubelet to miss the image", || space.pod(&format!("{mode}-unlucky")), lacks_image);
        space.status_of(mode, "the other pod to arrive", |status| {
            (status.phase, status.arrived) == (Phase::Waiting, 1)
        });
    }
    let loaded = now();
    lab::load_witness(&image);
    assert!(space.started(6).iter().all(|start| start.time() > loaded));
}

#[test]
fn a_killed_member_stops_counting_and_its_successor_is_waited_for() {
    for mode in MODES {
        let space = Space::new();
        // The door holds the successor. A killed sidecar is back at once, so there the pod is deleted.
        let victim = Job::new("victim", 1, 1).late().pod("restartPolicy: Never");
        space.create(
            &JobSet::new([Job::new("steady", 1, 1), victim, Job::new("last", 1, 1).late()])
                .setting("mode", mode),
        );
        space.open("train-victim");
        space.waiting(2, 3);
        space.close("train-victim");

        let pod = space.pod("train-victim");
        if mode == "sidecar" {
            space.delete_pod("train-victim");
        } else {
            lab::signal(&pod, if mode == "exec" { "main" } else { "jobset-barrier" }, "KILL");
        }
        space.waiting(1, 3);
        space.open("train-last");
        space.waiting(2, 3);
        let starts = space.open_to_start("train-victim", 0, 3);
        assert!(starts.iter().all(|start| start["POD"] != *name(&pod)));
    }
}

#[test]
fn a_waiting_agent_logs_its_progress() {
    let space = Space::new();
    space.create(&JobSet::new([Job::new("early", 1, 1), Job::new("last", 1, 2).late()]));
    space.waiting(1, 3);
    let pod = space.pod("train-early");
    let log = || space.kubectl(&["logs", name(&pod), "--container=main"], "").unwrap_or_default();
    until("the agent's log", log, |log| {
        log.starts_with("waiting ")
            && log.contains(": 1 of 3 arrived\n  last-0  2 in an init container: container door is running\n")
    });
}

#[test]
fn a_pod_that_loses_one_of_its_members_for_good_is_replaced() {
    let space = Space::new();
    let mut pair = Job::new("pair", 1, 1).pod("restartPolicy: Never");
    pair.pod_mut()["containers"].as_array_mut().unwrap().push(witness("second", &[]));
    space.create(&JobSet::new([pair, Job::new("last", 1, 1).late()]));
    space.waiting(1, 2);
    let pod = space.pod("train-pair");
    lab::signal(&pod, "second", "KILL");
    space.waiting(0, 2);
    assert!(space.open_to_start("train-last", 0, 3).iter().all(|start| start["POD"] != *name(&pod)));
}

//! `deploy/examples/pytorch`, through each way of being stopped.

use std::fs;

use barrier_kube::api::barrier::Phase;
use barrier_tests::{
    checkout,
    jobset::{Job, JobSet},
    lab::{self, name},
    nodes::Nodes,
    space::Space,
    until, yaml,
};
use serde_json::{Value, json};

/// The lab has neither the image nor a shared file system, so the host's PyTorch and a host directory stand in.
/// The number of steps is read from a file at each start.
fn for_the_lab(mut jobset: Value, nodes: &Nodes) -> JobSet {
    let mut lab = nodes.host(Job::new("w", 1, 1).python(""), 1);
    let (lab, pod) =
        (lab.pod_mut(), &mut jobset["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["spec"]);
    let join = |list: &mut Value, more: &Value| {
        list.as_array_mut().unwrap().extend(more.as_array().unwrap().clone())
    };
    pod["nodeSelector"] = lab["nodeSelector"].clone();
    pod["volumes"][1] = json!({"name": "checkpoints", "hostPath": {"path": "SHARED"}});
    join(&mut pod["volumes"], &lab["volumes"]);
    let (main, model) = (&mut pod["containers"][0], &lab["containers"][0]);
    join(&mut main["volumeMounts"], &model["volumeMounts"]);
    ["image", "env", "resources"].into_iter().for_each(|key| main[key] = model[key].clone());
    main["command"][2] =
        main["command"][2].as_str().unwrap().replace("=50000", "=$(</checkpoints/steps)").into();
    JobSet(jobset)
}

#[test]
fn the_pytorch_example_resumes_from_the_step_at_which_it_was_stopped_and_completes_once() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    nodes.real("a", 3);
    let example = checkout("deploy/examples/pytorch");
    let rendered = space.kubectl(&["kustomize", example.to_str().unwrap()], "").unwrap();
    let [script, claim, jobset] = rendered.split("\n---\n").collect::<Vec<_>>()[..] else {
        panic!("{rendered}")
    };
    for object in [script, claim] {
        space.kubectl(&["create", "-f-"], object).unwrap();
    }
    fs::write(space.file("steps"), "100000000").unwrap();
    space.create(&for_the_lab(yaml(jobset), &nodes));

    let log = || fs::read_to_string(space.file("rank-0.log")).unwrap_or_default();
    let steps = |words: &str| -> Vec<u64> {
        log().lines().filter_map(|line| line.strip_prefix(words)?.split(' ').next()?.parse().ok()).collect()
    };
    let trains_after = |resumptions: usize| {
        let has_gone_on = |_: &String| {
            let resumed = steps("resumed from step ");
            resumed.len() == resumptions && steps("step ").last() > resumed.last()
        };
        until("it to train", log, has_gone_on);
        space.health("True", "NoPodLost");
    };

    trains_after(0);
    let writer = space.pod("train-workers-0-0");
    let node = writer["spec"]["nodeName"].as_str().unwrap();
    lab::kubectl("default", &["drain", node, "--delete-emptydir-data", "--ignore-daemonsets"], "").unwrap();
    trains_after(1);
    assert_ne!(name(&space.pod("train-workers-0-0")), name(&writer));

    space.patch("jobsets/train", json!({"spec": {"suspend": true}}));
    until("the pods to go", || space.list("pods").len(), |&count| count == 0);
    space.patch("jobsets/train", json!({"spec": {"suspend": false}}));
    trains_after(2);

    let last = steps("step ").last().unwrap() + 2000;
    fs::write(space.file("steps"), last.to_string()).unwrap();
    space.barrier("restart train").unwrap();
    assert_eq!(space.ends("train", "Completed")["status"]["restarts"], 0);

    // Each run has saved, as its last act, the step from which the next goes on.
    let log = log();
    log.lines()
        .filter(|line| line.starts_with("saved") || line.starts_with("resumed"))
        .for_each(|line| println!("{line}"));
    let runs: Vec<_> = log.split("resumed from step ").collect();
    assert_eq!(runs.len(), 4, "{log}");
    for pair in runs.windows(2) {
        let said = pair[0].lines().rfind(|line| line.starts_with("step ") || line.starts_with("saved step "));
        assert_eq!(said, Some(&*format!("saved step {}", pair[1].lines().next().unwrap())), "{log}");
    }
    assert_eq!(steps("step "), Vec::from_iter((1..=last / 100).map(|hundreds| hundreds * 100)), "{log}");
    assert_eq!(steps("finished at step "), [last], "{log}");
    assert!(space.phase(Phase::Finished).history.iter().all(|round| round.killed.is_empty()));
}

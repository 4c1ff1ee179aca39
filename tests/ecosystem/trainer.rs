//! TrainJobs under Kubeflow Trainer's real controller, in a labelled namespace.

use std::process::Command;

use barrier_kube::api::barrier::Phase;
use barrier_tests::{
    jobset::{Job, JobSet},
    lab::{self, Outage, PRODUCT, lab, name, run, send},
    nodes::Nodes,
    space::{Space, learnt},
    until, yaml,
};
use serde_json::{Value, json};

use crate::kueue::create_queue;

fn prepare(space: Space) -> Space {
    lab(&["trainer"]);
    space.opt_in(json!({}));
    space
}

fn node() -> Job {
    Job::new("node", 1, 1).staying()
}

/// A TrainJob of two pods, with a runtime of its own. `metadata` is for its JobSet, and `more` is merged in.
fn create(space: &Space, name: &str, job: Job, metadata: &str, more: &str) {
    let mut job = job.job("parallelism: null, completions: null").main("name: node");
    job.0["template"]["metadata"] =
        json!({"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}});
    let jobset: Value = serde_json::from_str(&space.manifest(&JobSet::new([job]))).unwrap();
    let object = |kind, spec| json!({"apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    let template = json!({"metadata": yaml(&format!("{{{metadata}}}")), "spec": jobset["spec"]});
    let runtime =
        object("TrainingRuntime", json!({"mlPolicy": {"numNodes": 1, "torch": {}}, "template": template}));
    send("POST", &space.path("trainingruntimes"), &runtime).unwrap();
    let spec = json!({"runtimeRef": {"kind": "TrainingRuntime", "name": name}, "trainer": {"numNodes": 2}});
    let mut train_job = object("TrainJob", spec);
    json_patch::merge(&mut train_job, &yaml(&format!("{{{more}}}")));
    // Its webhook looks the runtime up in a cache.
    barrier_tests::eventually("the TrainJob", || send("POST", &space.path("trainjobs"), &train_job));
}

fn suspend(space: &Space, object: &str, is_suspended: bool) {
    space.patch(object, json!({"spec": {"suspend": is_suspended}}));
}

fn await_pods(space: &Space, jobset: &str, count: usize) {
    let pods = || space.list(&format!("pods?labelSelector=jobset.sigs.k8s.io/jobset-name={jobset}")).len();
    until(&format!("{count} pods of {jobset}"), pods, |found| *found == count);
}

fn await_completion(space: &Space, name: &str) {
    let conditions = || space.get(&format!("trainjobs/{name}"))["status"]["conditions"].clone();
    let is_complete = |it: &Value| it["type"] == "Complete" && it["status"] == "True";
    until("the TrainJob to complete", conditions, |all| {
        all.as_array().is_some_and(|all| all.iter().any(is_complete))
    });
}

/// Both starts must wait for the second pod.
fn start_together_twice(space: &Space, set_suspended: impl Fn(bool)) {
    space.open("train-node-0-0");
    for earlier in [0, 2] {
        space.waiting(1, 2);
        assert_eq!(learnt(&space.open_to_start("train-node-0-1", earlier, 2), "RANK"), [0, 1]);
        if earlier == 0 {
            set_suspended(true);
            space.phase(Phase::Suspended);
            await_pods(space, "train", 0);
            space.close("train-node-0-1");
            set_suspended(false);
        }
    }
    space.end("all", 0);
    await_completion(space, "train");
}

#[test]
fn a_train_job_starts_together_is_suspended_and_resumed_and_completes() {
    for mode in ["exec", "sidecar"] {
        let space = prepare(Space::new());
        create(
            &space,
            "train",
            node().late(),
            &format!("annotations: {{jobset-barrier.dev/mode: {mode}}}"),
            "",
        );
        start_together_twice(&space, |is_suspended| suspend(&space, "trainjobs/train", is_suspended));
    }
}

#[test]
fn kueue_admits_evicts_and_readmits_a_train_job() {
    let space = prepare(Space::new());
    lab(&["kueue"]);
    let nodes = Nodes::new(&space);
    nodes.real("a", 1);
    create_queue(&space, &format!("{{nodeLabels: {{pool: {}}}}}", nodes.unique("a")));
    // What Kueue's webhook would add, which the lab does not run.
    let queued = "metadata: {labels: {kueue.x-k8s.io/queue-name: team}}, spec: {suspend: true, runtimePatches: \
        [{manager: kueue.x-k8s.io/manager, trainingRuntimeSpec: {template: {spec: {}}}}]}";
    create(&space, "train", nodes.host(node().late(), 2), "", queued);
    space.admission("train", |it| it.message == "not queued here, as it is managed by Kueue");
    start_together_twice(&space, |is_suspended| {
        let workload = format!("workloads/{}", name(&space.list("workloads")[0]));
        space.patch(&workload, json!({"spec": {"active": !is_suspended}}));
    });
}

#[test]
fn with_no_server_only_mode_exec_needs_its_jobset_suspended_by_hand() {
    let space = prepare(Space::alone());
    let others = ["control", "sidecar", "init"];
    create(&space, "control", node(), "labels: {jobset-barrier.dev/enabled: 'false'}", "");
    for mode in ["sidecar", "init", "exec"] {
        create(&space, mode, node(), &format!("annotations: {{jobset-barrier.dev/mode: {mode}}}"), "");
    }
    space.started(8);
    let set_all = |is_suspended| {
        for name in others.into_iter().chain(["exec"]) {
            suspend(&space, &format!("trainjobs/{name}"), is_suspended);
        }
    };
    let suspend_all = |complaint: &str| {
        set_all(true);
        others.iter().for_each(|name| await_pods(&space, name, 0));
        let events =
            || space.list("events?fieldSelector=involvedObject.kind=TrainJob,involvedObject.name=exec");
        until(complaint, events, |events| {
            events.iter().any(|it| it["message"].to_string().contains(complaint))
        });
        await_pods(&space, "exec", 2);
        suspend(&space, "jobsets/exec", true);
        await_pods(&space, "exec", 0);
    };

    let outage = Outage::begin();
    suspend_all("update.jobset-barrier.dev");
    drop(outage);
    set_all(false);
    space.started(16);

    run(Command::new("helm").args(["uninstall", PRODUCT, "--namespace", PRODUCT]), "").unwrap();
    suspend_all("vjobset.kb.io");
    space.delete("jobsets/exec");
    set_all(false);
    space.started(24);
    space.end("all", 0);
    others.into_iter().chain(["exec"]).for_each(|name| await_completion(&space, name));
    lab(&["chart"]);
    lab::await_servers(2);
}

#[test]
fn a_train_job_has_spares_through_a_suspension_unless_kueue_has_counted_it_without_them() {
    let (space, spares) = (prepare(Space::new()), "annotations: {jobset-barrier.dev/spares: '1'}");
    let await_spare = || space.status("its spare", |it| it.spares.as_ref().is_some_and(|it| it.ready == 1));
    create(&space, "train", node(), spares, "");
    space.started(2);
    await_spare();
    suspend(&space, "trainjobs/train", true);
    await_pods(&space, "train", 0);
    suspend(&space, "trainjobs/train", false);
    space.started(4);
    await_pods(&space, "train", 3);
    await_spare();
    space.end("all", 0);
    await_completion(&space, "train");

    create(
        &space,
        "queued",
        node(),
        spares,
        "metadata: {labels: {kueue.x-k8s.io/queue-name: team}}, spec: {suspend: true}",
    );
    let events =
        || space.list("events?fieldSelector=involvedObject.kind=TrainJob,involvedObject.name=queued");
    until("the refusal", events, |all| {
        all.iter().any(|it| it["message"].to_string().contains("Kueue has counted"))
    });
}

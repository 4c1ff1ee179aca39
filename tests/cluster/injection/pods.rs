//! Injection leaves a pod as it was in all that its owner can see.

use barrier_tests::{
    jobset::{Job, JobSet, MODES, witness},
    lab::{name, send},
    nodes::{Nodes, node},
    space::{Space, Start, learnt},
    until,
};
use serde_json::{Value, json};

/// One ReplicatedJob for each mode, named after it, and "skip" as the control.
fn in_every_mode(job: impl Fn(&str) -> Job) -> JobSet {
    JobSet::new(MODES.into_iter().chain(["skip"]).map(|mode| job(mode).setting("mode", mode)))
}

#[test]
fn a_command_gets_the_same_arguments_signals_and_exit_code_as_without_us() {
    let space = Space::new();
    space.create(
        &in_every_mode(|mode| {
            let mut job = Job::new(mode, 1, 1)
                .staying()
                .job("backoffLimitPerIndex: 0, completions: 1")
                .pod("restartPolicy: Never");
            let main = &mut job.pod_mut()["containers"][0];
            main["command"] = json!(["/witness", "--", "--help"]);
            main["args"] =
                json!(["$(CONTAINER)", "$$(CONTAINER)", "$(UNSET)", "", "two words", "--container=x"]);
            main["env"].as_array_mut().unwrap().extend(
                ["BARRIER_TIMEOUT", "BARRIER_SERVER"].map(|name| json!({"name": name, "value": "600"})),
            );
            job
        })
        .spec("failurePolicy: {maxRestarts: 0}"),
    );
    let starts = space.started(4);
    let seen = |start: &Start| {
        ["args", "pid", "signals", "descriptors", "BARRIER_TIMEOUT"].map(|key| start[key].to_owned())
    };
    let control = starts.iter().find(|start| start["POD"].starts_with("train-skip")).unwrap();
    assert_eq!(
        &control["args"],
        r#"["/witness", "--", "--help", "main", "$(CONTAINER)", "$(UNSET)", "", "two words", "--container=x"]"#
    );
    starts.iter().for_each(|start| assert_eq!(seen(start), seen(control)));

    let wrapped = &starts.iter().find(|start| start["POD"].starts_with("train-exec")).unwrap()["POD"];
    space.end(wrapped, 42);
    let exit_code = || {
        space.get(&format!("pods/{wrapped}"))["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"].clone()
    };
    assert_eq!(until("the exit code", exit_code, Value::is_number), 42);
}

#[test]
fn sigterm_reaches_the_command() {
    let space = Space::new();
    let script =
        "trap 'echo nanos=2 >>/shared/starts; exit' TERM; echo nanos=1 >>/shared/starts; sleep 600 & wait";
    let job = Job::new("w", 1, 1)
        .pod("terminationGracePeriodSeconds: 600")
        .main(&format!("image: 'lab/busybox:1', command: [sh, -c, \"{script}\"]"));
    space.create(&JobSet::new([job]));
    space.started(1);
    space.delete("jobsets/train");
    assert_eq!(&space.started(2)[1]["nanos"], "2");
}

#[test]
fn every_container_of_an_unusual_pod_is_held() {
    let space = Space::new();
    let crowded = |mode| {
        let mut job =
            Job::new(mode, 1, 1).late().setting("mode", mode).pod("automountServiceAccountToken: false");
        let mut second = witness("second", &[]);
        second["securityContext"] = json!({"runAsUser": 1234, "readOnlyRootFilesystem": true});
        let sidecar = json!({"name": "own-sidecar", "image": "lab/busybox:1", "restartPolicy": "Always"});
        job.pod_mut()["containers"].as_array_mut().unwrap().push(second);
        job.pod_mut()["initContainers"].as_array_mut().unwrap().push(sidecar);
        job
    };
    let others = [
        Job::new("args", 1, 1).main("command: null, args: [only]"),
        Job::new("host", 1, 1).pod("hostNetwork: true"),
        Job::new("last", 1, 1).late(),
    ];
    for mode in MODES {
        space.open(&format!("train-{mode}"));
    }
    space.create(&JobSet::new(MODES.map(crowded).into_iter().chain(others)));
    space.waiting(5, 6);
    assert_eq!(learnt(&space.open_to_start("train-last", 0, 9), "RANK"), [0, 0, 1, 1, 2, 2, 3, 4, 5]);
    space.ends("train", "Completed");
}

#[test]
fn a_held_pod_is_not_ready_and_its_own_probes_sleep() {
    let space = Space::new();
    // Each probe would kill the container within a second of running before the command.
    let probe = "{exec: {command: [test, -e, /tmp/running]}, periodSeconds: 1, failureThreshold: 1, initialDelaySeconds: 3}";
    let probed = |name, probes: String| {
        let command = "command: [sh, -c, 'touch /tmp/running; echo nanos=$(date +%s)999999999 >>/shared/starts; sleep 600']";
        Job::new(name, 1, 1).main(&format!("image: 'lab/busybox:1', {command}, {probes}, readinessProbe: {{exec: {{command: ['true']}}, periodSeconds: 1}}"))
    };
    let jobs = [
        probed("live", format!("livenessProbe: {probe}")),
        probed("starting", format!("startupProbe: {probe}")),
        Job::new("last", 1, 1).late(),
    ];
    space.create(&JobSet::new(jobs));
    space.waiting(2, 3);
    // The same probe on a pod that is not held is the clock.
    space.create(
        &JobSet::new([Job::new("w", 1, 1)
            .main(&format!("image: 'lab/busybox:1', command: [sleep, '600'], livenessProbe: {probe}"))])
        .named("clock")
        .unlabelled(),
    );
    space.event("Killing");
    space.delete("jobsets/clock");

    let main = |pod: &str| space.pod(pod)["status"]["containerStatuses"][0].clone();
    let pods = ["train-live", "train-starting"];
    pods.iter().for_each(|pod| assert_eq!(main(pod)["ready"], false));
    space.open_to_start("train-last", 0, 3);
    pods.iter().for_each(|pod| {
        assert_eq!(until("readiness", || main(pod), |main| main["ready"] == true)["restartCount"], 0)
    });
}

#[test]
fn the_qos_class_and_the_resource_names_stay() {
    let space = Space::new();
    for (jobset, resources, class) in [
        ("accelerator", "limits: {example.com/accelerator: 1}", "BestEffort"),
        ("guaranteed", "limits: {cpu: 100m, memory: 64Mi}", "Guaranteed"),
        ("burstable", "requests: {memory: 64Mi}", "Burstable"),
    ] {
        space.create(
            &in_every_mode(|mode| {
                Job::new(mode, 1, 1).on("nowhere").main(&format!("resources: {{{resources}}}"))
            })
            .named(jobset),
        );
        let requested = |pod: &Value| {
            let containers = ["initContainers", "containers"]
                .into_iter()
                .flat_map(|key| pod["spec"][key].as_array().into_iter().flatten());
            let names = containers
                .flat_map(|container| container["resources"]["requests"].as_object().into_iter().flatten());
            names.map(|(name, _)| name.clone()).collect::<std::collections::BTreeSet<_>>()
        };
        let control = space.pod(&format!("{jobset}-skip"));
        for pod in MODES.map(|mode| space.pod(&format!("{jobset}-{mode}"))) {
            assert_eq!(
                (pod["status"]["qosClass"].as_str(), requested(&pod)),
                (Some(class), requested(&control)),
                "{}",
                name(&pod)
            );
        }
    }
}

#[test]
fn a_restricted_guaranteed_pod_still_passes_and_runs() {
    let space = Space::new();
    let enforce = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    send("PATCH", &format!("/api/v1/namespaces/{}", space.namespace), &enforce).unwrap();
    let context = "securityContext: {runAsNonRoot: true, runAsUser: 1000, allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, \
        capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}";
    let main = format!("{context}, volumeMounts: null, resources: {{limits: {{cpu: 100m, memory: 64Mi}}}}");
    space.create(&in_every_mode(|mode| Job::new(mode, 1, 1).pod("volumes: null").main(&main)));
    space.ends("train", "Completed");
    let logs = space
        .kubectl(&["logs", "--container=main", "--selector=job-name,job-name!=train-skip-0"], "")
        .unwrap();
    let starts: Vec<_> = logs.lines().filter(|line| line.starts_with("nanos=")).map(Start::parse).collect();
    assert_eq!(learnt(&starts, "RANK"), [0, 1, 2]);
}

#[test]
fn a_pod_that_fills_its_node_still_fits_under_a_limit_ranges_default() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    let cpu = node(&nodes.real("a", 1)[0])["status"]["allocatable"]["cpu"].clone();
    let limits = json!([{"type": "Container", "defaultRequest": {"cpu": "900m"}}]);
    send("POST", &space.path("limitranges"), &json!({"metadata": {"name": "a"}, "spec": {"limits": limits}}))
        .unwrap();
    for mode in ["skip"].into_iter().chain(MODES) {
        let job =
            nodes.host(Job::new("w", 1, 1), 1).main(&format!("resources: {{requests: {{cpu: {cpu}}}}}"));
        space.create(&JobSet::new([job]).named(mode).setting("mode", mode));
        space.ends(mode, "Completed");
    }
}

#[test]
fn a_pod_with_a_read_only_volume_on_run_is_held_and_runs() {
    let space = Space::new();
    let mut job = Job::new("mounting", 1, 1).pod("automountServiceAccountToken: false");
    let pod = job.pod_mut();
    pod["volumes"].as_array_mut().unwrap().push(json!({"name": "run", "emptyDir": {}}));
    let mount = json!({"name": "run", "mountPath": "/run", "readOnly": true});
    pod["containers"][0]["volumeMounts"].as_array_mut().unwrap().push(mount);
    space.create(&JobSet::new([job.clone()]).named("control").unlabelled());
    space.ends("control", "Completed");

    let jobset = JobSet::new([job, Job::new("last", 1, 1).late()]);
    let create = |jobset: &JobSet| space.kubectl(&["create", "-f-"], &space.manifest(jobset));
    let refusal = create(&jobset.clone().in_place()).unwrap_err();
    assert!(
        refusal.contains("mounts a read-only volume on \"/run\"") && refusal.contains("change that"),
        "{refusal}"
    );
    assert!(create(&jobset).unwrap().contains("it is held, but has neither /run/jobset-barrier/env"));
    space.waiting(1, 2);
    space.open_to_start("train", 1, 2);
    space.ends("train", "Completed");
}

#[test]
fn an_init_container_that_waits_for_a_held_peer_is_named_with_a_fix_that_works() {
    let space = Space::new();
    let jobset = |name: &str, mode: &str| {
        let mut launcher = Job::new("launcher", 1, 1).setting("mode", mode);
        let mut waiting = witness("wait-for-workers", &[]);
        let script = format!("until grep -q POD={name}-workers /shared/starts; do sleep 1; done");
        (waiting["image"], waiting["command"]) = (json!("lab/busybox:1"), json!(["sh", "-c", script]));
        launcher.pod_mut()["initContainers"] = json!([waiting]);
        JobSet::new([launcher, Job::new("workers", 1, 2)]).named(name)
    };
    space.create(&jobset("train", "auto"));
    space.create(&jobset("control", "auto").unlabelled());
    space.create(&jobset("fixed", "skip"));
    ["control", "fixed"].iter().for_each(|name| drop(space.ends(name, "Completed")));

    let advice =
        "may be waiting for a held peer's command or DNS name: if so, set mode skip on its ReplicatedJob";
    let event = space.event("MayWaitForPeer");
    let named = [name(&space.pod("train-launcher")), "wait-for-workers", advice].map(|it| event.contains(it));
    assert_eq!(named, [true; 3], "{event}");
    assert_eq!(space.status("the advice", |status| status.message.contains(advice)).arrived, 2);
    space.explains("train", &["launcher-0", advice]);
}

//! JobSets that run the witness.

use serde_json::{Value, json};

use crate::{lab::WITNESS, yaml};

pub const MODES: [&str; 3] = ["exec", "sidecar", "init"];

#[derive(Clone)]
pub struct JobSet(pub Value);

#[derive(Clone)]
pub struct Job(pub Value);

impl JobSet {
    /// Named "train", with the label and nothing else of ours.
    pub fn new(jobs: impl IntoIterator<Item = Job>) -> Self {
        Self(json!({
            "apiVersion": "jobset.x-k8s.io/v1alpha2",
            "kind": "JobSet",
            "metadata": {"name": "train", "labels": {"jobset-barrier.dev/enabled": "true"}},
            "spec": {"replicatedJobs": jobs.into_iter().map(|job| job.0).collect::<Vec<_>>()},
        }))
    }

    /// One pod that arrives, and one that is late. Both stay.
    pub fn one_late() -> Self {
        Self::new([Job::new("early", 1, 1).staying(), Job::new("late", 1, 1).late().staying()])
    }

    pub fn in_place(self) -> Self {
        self.setting("restart", "in-place")
    }

    pub fn named(self, name: &str) -> Self {
        self.with(&format!("metadata: {{name: {name}}}"))
    }

    pub fn unlabelled(self) -> Self {
        self.with("metadata: {labels: null}")
    }

    pub fn setting(self, key: &str, value: &str) -> Self {
        self.with(&format!("metadata: {{annotations: {{jobset-barrier.dev/{key}: '{value}'}}}}"))
    }

    pub fn spec(self, fields: &str) -> Self {
        self.with(&format!("spec: {{{fields}}}"))
    }

    /// Merges in a YAML document.
    pub fn with(mut self, patch: &str) -> Self {
        json_patch::merge(&mut self.0, &yaml(patch));
        self
    }
}

impl Job {
    /// A ReplicatedJob on the pool "shared", whose pods note their start and end.
    pub fn new(name: &str, replicas: u32, pods: u32) -> Self {
        let pod = json!({
            "nodeSelector": {"pool": "shared"},
            "terminationGracePeriodSeconds": 1,
            "containers": [witness("main", &[])],
            // A space fills in the path.
            "volumes": [{"name": "shared", "hostPath": {"path": "SHARED"}}],
        });
        Self(
            json!({"name": name, "replicas": replicas, "template": {"spec": {"parallelism": pods, "completions": pods, "template": {"spec": pod}}}}),
        )
    }

    /// Its pods are scheduled, but get no further until the space opens their door.
    pub fn late(mut self) -> Self {
        self.pod_mut()["initContainers"] = json!([witness("door", &["door"])]);
        self
    }

    /// Its commands run until the space ends them.
    pub fn staying(self) -> Self {
        self.env("STAY", "1")
    }

    /// Its main container runs a shell script, in which `note WORDS` tells the space and `await DOOR` waits for it.
    pub fn script(mut self, script: &str) -> Self {
        let prelude = "note() { echo $POD $* >>/shared/notes; }; await() { until [ -e /shared/open/$1 ]; do sleep 0.1; done; }";
        let main = &mut self.pod_mut()["containers"][0];
        (main["image"], main["command"]) =
            (json!("lab/busybox:1"), json!(["sh", "-c", format!("{prelude}\n{script}")]));
        self
    }

    /// Its main container runs a program of the host's Python environment, in `tests/workloads`.
    pub fn python(mut self, command: &str) -> Self {
        let python = std::env::var("LAB_PYTHON")
            .expect("THIS TEST NEEDS THE PYTHON ENVIRONMENT: set LAB_PYTHON, as in docs/testing.md");
        let workloads = crate::checkout("tests/workloads").canonicalize().unwrap();
        let pod = self.pod_mut();
        let basics = ["/lib", "/lib64", "/usr/lib", "/bin/sh", "/bin/bash", "/bin/tee"]
            .into_iter()
            .filter(|path| std::path::Path::new(path).exists());
        for (number, path) in basics.chain([&*python, workloads.to_str().unwrap()]).enumerate() {
            let name = format!("host-{number}");
            push(&mut pod["volumes"], json!({"name": name, "hostPath": {"path": path}}));
            push(
                &mut pod["containers"][0]["volumeMounts"],
                json!({"name": name, "mountPath": path, "readOnly": true}),
            );
        }
        push(&mut pod["volumes"], json!({"name": "tmp", "emptyDir": {}}));
        push(&mut pod["containers"][0]["volumeMounts"], json!({"name": "tmp", "mountPath": "/tmp"}));
        pod["containers"][0]["command"] = command.split(' ').collect();
        pod["containers"][0]["workingDir"] = json!(workloads);
        self.env("PATH", &format!("{python}/bin:/bin")).env("USER", "trainer").env("HOME", "/tmp")
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        push(&mut self.pod_mut()["containers"][0]["env"], json!({"name": name, "value": value}));
        self
    }

    pub fn on(self, pool: &str) -> Self {
        self.pod(&format!("nodeSelector: {{pool: {pool}}}"))
    }

    pub fn setting(self, key: &str, value: &str) -> Self {
        self.merge(
            "/template",
            &format!("metadata: {{annotations: {{jobset-barrier.dev/{key}: '{value}'}}}}"),
        )
    }

    pub fn with(self, fields: &str) -> Self {
        self.merge("", fields)
    }

    pub fn job(self, fields: &str) -> Self {
        self.merge("/template/spec", fields)
    }

    pub fn pod(self, fields: &str) -> Self {
        self.merge("/template/spec/template/spec", fields)
    }

    pub fn main(self, fields: &str) -> Self {
        self.merge("/template/spec/template/spec/containers/0", fields)
    }

    pub fn pod_mut(&mut self) -> &mut Value {
        &mut self.0["template"]["spec"]["template"]["spec"]
    }

    fn merge(mut self, pointer: &str, fields: &str) -> Self {
        json_patch::merge(self.0.pointer_mut(pointer).unwrap(), &yaml(&format!("{{{fields}}}")));
        self
    }
}

/// A slice of one pod in each mode.
pub fn in_every_mode() -> JobSet {
    JobSet::new(MODES.map(|mode| Job::new(mode, 1, 1).setting("mode", mode)))
}

/// Eight ranks: a slice of one pod in `sidecar`, one in `init`, and one of two in `exec`.
pub fn stepping() -> JobSet {
    JobSet::new(MODES.map(|mode| {
        let job = Job::new(mode, 1, if mode == "exec" { 2 } else { 1 }).setting("mode", mode);
        job.python("python steps.py").env("STEPS", "1000").staying()
    }))
}

fn push(list: &mut Value, item: Value) {
    list.as_array_mut().unwrap().push(item);
}

pub fn witness(name: &str, args: &[&str]) -> Value {
    let from = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    json!({
        "name": name,
        "image": WITNESS,
        "command": ["/witness"],
        "args": args,
        "env": [from("POD", "metadata.name"), from("POD_IP", "status.podIP"), from("NODE", "spec.nodeName"), {"name": "CONTAINER", "value": name}],
        "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
    })
}

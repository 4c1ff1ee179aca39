//! The init containers that injection adds.

use std::{collections::BTreeSet, time::Duration};

use barrier_core::{Framework, pod_files::AGENT};
use barrier_kube::api::names::{GATE_CONTAINER, PREFLIGHT_CONTAINER};
use serde_json::{Value, json};

use crate::{
    additions::AGENT_IN_IMAGE,
    json::{append, items, set},
    model::Installation,
    resources,
    volumes::mounts,
    words::{container_flag, framework_flag, release_probe, unexpanded},
};

pub struct Helpers<'a> {
    containers: &'a [Value],
    first: &'a Value,
    installation: &'a Installation,
    resources: Value,
}

impl<'a> Helpers<'a> {
    pub fn new(pod: &'a Value, installation: &'a Installation) -> Self {
        let resources = resources::for_init_container(pod, &installation.limit_ranges);
        Self { containers: items(pod, "containers"), first: &pod["containers"][0], installation, resources }
    }

    pub fn install(&self) -> Value {
        self.in_agent_image("jobset-barrier-install", json!([AGENT_IN_IMAGE, "install"]))
    }

    /// The check sees what the first container will. The devices of an init container pass on to the main ones, so the pod
    /// asks for no more.
    pub fn preflight(&self, command: &str, timeout: Duration) -> Value {
        let limit = format!("--limit={}ms", timeout.as_millis());
        let command = json!([
            AGENT,
            "preflight",
            container_flag(PREFLIGHT_CONTAINER),
            limit,
            "--",
            unexpanded(command)
        ]);
        let mut check = json!({"name": PREFLIGHT_CONTAINER, "command": command});
        let inherited = [
            "image",
            "imagePullPolicy",
            "env",
            "envFrom",
            "workingDir",
            "resources",
            "securityContext",
            "volumeMounts",
            "volumeDevices",
        ];
        copy(self.first, &inherited, &mut check);
        append(&mut check, "volumeMounts", mounts());
        check
    }

    /// The kubelet pulls a main image only after the gate opens, unless an init container needs it first.
    pub fn pre_pulls(&self) -> impl Iterator<Item = Value> {
        // `auto` stands for an image that Istio fills in.
        let mut seen = BTreeSet::from(["auto"]);
        let firsts = self
            .containers
            .iter()
            .filter(move |it| it["image"].as_str().is_some_and(|image| seen.insert(image)));
        firsts.enumerate().map(|(number, container)| {
            let mut pull =
                self.beside(container, &format!("jobset-barrier-pull-{number}"), json!([AGENT, "noop"]));
            copy(container, &["image", "imagePullPolicy"], &mut pull);
            pull
        })
    }

    pub fn init_gate(&self, framework: Option<Framework>) -> Value {
        let mut gate = self.gate("wait");
        append(&mut gate, "command", Vec::from_iter(framework.map(|it| framework_flag(it).into())));
        gate
    }

    pub fn sidecar_gate(&self, resources: Value) -> Value {
        let mut gate = self.gate("sidecar");
        gate["restartPolicy"] = json!("Always");
        gate["startupProbe"] = release_probe(AGENT_IN_IMAGE, GATE_CONTAINER, None);
        gate["resources"] = resources;
        gate
    }

    fn gate(&self, verb: &str) -> Value {
        self.in_agent_image(GATE_CONTAINER, json!([AGENT_IN_IMAGE, verb, container_flag(GATE_CONTAINER)]))
    }

    fn in_agent_image(&self, name: &str, command: Value) -> Value {
        let mut container = self.beside(self.first, name, command);
        container["image"] = json!(self.installation.image);
        if let Some(policy) = &self.installation.pull_policy {
            container["imagePullPolicy"] = json!(policy);
        }
        container
    }

    /// Our container has the restrictions of `model` and none of its privileges, so a policy that admits `model` admits ours.
    fn beside(&self, model: &Value, name: &str, command: Value) -> Value {
        let (theirs, mut ours) = (&model["securityContext"], Value::Null);
        let same = ["runAsUser", "runAsGroup", "runAsNonRoot", "readOnlyRootFilesystem", "seccompProfile"];
        copy(theirs, &same, &mut ours);
        if theirs["allowPrivilegeEscalation"] == false {
            set(&mut ours, "allowPrivilegeEscalation", false.into());
        }
        if let dropped @ [_, ..] = items(&theirs["capabilities"], "drop") {
            set(&mut ours, "capabilities", json!({"drop": dropped}));
        }
        let mut container =
            json!({"name": name, "command": command, "resources": self.resources, "volumeMounts": mounts()});
        if !ours.is_null() {
            container["securityContext"] = ours;
        }
        container
    }
}

fn copy(from: &Value, keys: &[&str], to: &mut Value) {
    for key in keys.iter().filter(|&key| !from[key].is_null()) {
        set(to, key, from[key].clone());
    }
}

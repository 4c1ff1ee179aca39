//! What injection adds to one pod template, as a value that can be taken out and put back.

use std::collections::{BTreeMap, BTreeSet};

use barrier_core::pod_files::{AGENT, POD_IP};
use barrier_kube::api::names::{GATE_CONTAINER, PULL_SECRETS, SCHEDULING_GATE};
use serde_json::{Value, json};

use crate::{
    json::{append, extract, field, items, items_mut, remove, remove_entry, set},
    liveness,
};

pub const STATE_VOLUME: &str = "jobset-barrier";
pub const CONFIG_VOLUME: &str = "jobset-barrier-config";
/// Where the image keeps the agent.
pub const AGENT_IN_IMAGE: &str = "/barrier-agent";

/// An annotation that holds a list, and our entry in it.
type Listing = (&'static str, &'static str);

pub const LISTED: [Listing; 2] = [
    // Istio's proxy may start after the gate, so the agent must go around it.
    ("traffic.sidecar.istio.io/excludeOutboundPorts", "7600"),
    // Any other emptyDir keeps Cluster Autoscaler from removing the node.
    ("cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes", STATE_VOLUME),
];

#[derive(Debug, Default)]
pub struct Additions {
    pub init_containers: Vec<Value>,
    /// The name of the user's init container that ours go before. With `None` they go last.
    pub before: Option<Value>,
    pub volumes: Vec<Value>,
    pub scheduling_gates: Vec<Value>,
    pub containers: Vec<ContainerAdditions>,
    pub pull_secrets: Vec<String>,
    /// An earlier release added fewer, and its JobSets must stay as they are.
    pub listed: Vec<Listing>,
}

#[derive(Debug)]
pub struct ContainerAdditions {
    pub name: Value,
    /// Goes before the command.
    pub wrapper: Vec<Value>,
    pub startup_probe: Option<Value>,
    pub liveness_wrapper: Vec<Value>,
    pub env: Vec<Value>,
    pub mounts: Vec<Value>,
}

impl Additions {
    /// Takes any injection, whole or partial, out of a pod template.
    pub fn take(template: &mut Value) -> Self {
        let added = template["metadata"]["annotations"][PULL_SECRETS].as_str().unwrap_or_default();
        let pull_secrets: Vec<_> = added.split_terminator(',').map(str::to_owned).collect();
        let Some(pod) = template.get_mut("spec") else { return Self::default() };
        // Without this, whatever looks like ours is the user's own.
        let mounts = ["initContainers", "containers"]
            .into_iter()
            .flat_map(|key| items(pod, key))
            .flat_map(|container| items(container, "volumeMounts"));
        if !items(pod, "volumes").iter().chain(mounts).any(|volume| volume["name"] == CONFIG_VOLUME) {
            return Self::default();
        }
        let is_our_container = |container: &Value| {
            container["name"].as_str().is_some_and(|name| name.starts_with(GATE_CONTAINER))
                && runs_the_agent(container)
        };
        let ours: BTreeSet<_> = pull_secrets.iter().map(String::as_str).collect();
        extract(pod, "imagePullSecrets", |secret| {
            secret["name"].as_str().is_some_and(|it| ours.contains(it))
        });
        let from_ours = items(pod, "initContainers").iter().skip_while(|it| !is_our_container(it));
        let mut taken = Self {
            before: from_ours.filter(|it| !is_our_container(it)).map(|it| it["name"].clone()).next(),
            listed: Vec::new(),
            pull_secrets,
            init_containers: extract(pod, "initContainers", is_our_container),
            volumes: extract(pod, "volumes", names_our_volume),
            scheduling_gates: extract(pod, "schedulingGates", |gate| gate["name"] == SCHEDULING_GATE),
            containers: items_mut(pod, "containers").iter_mut().map(ContainerAdditions::take).collect(),
        };
        template.get_mut("metadata").and_then(|metadata| remove_entry(metadata, "annotations", PULL_SECRETS));
        taken.listed.extend(LISTED.into_iter().filter(|&listing| set_listed(template, listing, false)));
        taken
    }

    pub fn add_to(self, template: &mut Value) {
        if self.volumes.is_empty() {
            return;
        }
        for listing in self.listed {
            set_listed(template, listing, true);
        }
        if !self.pull_secrets.is_empty() {
            set(
                field(field(template, "metadata"), "annotations"),
                PULL_SECRETS,
                self.pull_secrets.join(",").into(),
            );
        }
        let pod = field(template, "spec");
        append(pod, "imagePullSecrets", self.pull_secrets.iter().map(|name| json!({"name": name})).collect());
        let place =
            items(pod, "initContainers").iter().position(|it| Some(&it["name"]) == self.before.as_ref());
        let count = self.init_containers.len();
        append(pod, "initContainers", self.init_containers);
        place.inspect(|&place| items_mut(pod, "initContainers")[place..].rotate_right(count));
        append(pod, "volumes", self.volumes);
        append(pod, "schedulingGates", self.scheduling_gates);
        let mut by_name: BTreeMap<_, _> =
            self.containers.into_iter().map(|it| (it.name.to_string(), it)).collect();
        for container in items_mut(pod, "containers") {
            if let Some(additions) = by_name.remove(&container["name"].to_string()) {
                additions.add_to(container);
            }
        }
    }
}

impl ContainerAdditions {
    fn take(container: &mut Value) -> Self {
        let command = items(container, "command");
        let is_wrapped = runs_the_agent(container)
            && command.get(2).and_then(Value::as_str).is_some_and(|flag| flag.starts_with("--container="));
        let length = command
            .iter()
            .position(|word| word == "--")
            .filter(|_| is_wrapped)
            .map_or(0, |dashes| dashes + 1);
        let wrapper = container
            .get_mut("command")
            .and_then(Value::as_array_mut)
            .map(|command| command.drain(..length).collect());
        let has_our_probe = runs_the_agent(&container["startupProbe"]["exec"]);
        Self {
            name: container["name"].clone(),
            wrapper: wrapper.unwrap_or_default(),
            startup_probe: has_our_probe.then(|| remove(container, "startupProbe")).flatten(),
            liveness_wrapper: liveness::take(container),
            env: extract(container, "env", |variable| variable["name"] == POD_IP),
            mounts: extract(container, "volumeMounts", names_our_volume),
        }
    }

    fn add_to(self, container: &mut Value) {
        if !self.wrapper.is_empty() {
            let command =
                self.wrapper.into_iter().chain(items(container, "command").iter().cloned()).collect();
            set(container, "command", command);
        }
        if let Some(probe) = self.startup_probe.filter(|_| container["startupProbe"].is_null()) {
            set(container, "startupProbe", probe);
        }
        liveness::add(self.liveness_wrapper, container);
        append(container, "env", self.env);
        append(container, "volumeMounts", self.mounts);
    }
}

fn runs_the_agent(container_or_probe: &Value) -> bool {
    matches!(container_or_probe["command"][0].as_str(), Some(AGENT | AGENT_IN_IMAGE))
}

pub fn names_our_volume(volume_or_mount: &Value) -> bool {
    matches!(volume_or_mount["name"].as_str(), Some(STATE_VOLUME | CONFIG_VOLUME))
}

/// Puts our entry last in an annotation's list, or takes it out. Returns whether it was there.
fn set_listed(template: &mut Value, (key, ours): Listing, is_listed: bool) -> bool {
    let listed = template["metadata"]["annotations"][key].as_str().unwrap_or_default().split(',');
    let (found, theirs): (Vec<_>, Vec<_>) =
        listed.filter(|entry| !entry.is_empty()).partition(|entry| entry.trim() == ours);
    let was_listed = !found.is_empty();
    let entries = theirs.into_iter().chain(is_listed.then_some(ours)).collect::<Vec<_>>().join(",");
    if !was_listed && !is_listed {
        return false;
    }
    if !entries.is_empty() {
        set(field(field(template, "metadata"), "annotations"), key, entries.into());
    } else if let Some(metadata) = template.get_mut("metadata") {
        remove_entry(metadata, "annotations", key);
        if metadata.as_object().is_some_and(|fields| fields.is_empty()) {
            remove(template, "metadata");
        }
    }
    was_listed
}

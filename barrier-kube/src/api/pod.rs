//! Pods and pod templates.

use std::{collections::BTreeMap, net::IpAddr};

use barrier_core::{pod_files::PREFLIGHT_FAILED, text::last_lines};
use k8s_openapi::{
    api::core::v1::Toleration,
    apimachinery::pkg::apis::meta::v1::{OwnerReference, Time},
};
use kube::{Resource, ResourceExt, api::ObjectMeta};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    job::{Condition, holds},
    names::{
        ASKS_FOR, LET_GO, NAMED_DOMAIN, NUDGED, PLACEHOLDER_OF, PREFLIGHT_CONTAINER, REVISION,
        SCHEDULING_GATE, upstream,
    },
    quantity::Quantity,
    scheduling::{Affinity, DeviceClaim, Port, Present, SpreadConstraint, Volume},
    time::from_api,
};

/// How much of a termination message is kept, in bytes.
const MESSAGE_BYTES: usize = 1000;
const DISRUPTION: &str = "DisruptionTarget";
const RESTARTING: &str = "AllContainersRestarting";

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = "k8s_openapi::api::core::v1::Pod")]
#[serde(default)]
pub struct Pod {
    pub metadata: ObjectMeta,
    pub spec: PodSpec,
    pub status: PodStatus,
    /// Those that [`Self::trim`] has dropped, as `KEY=VALUE,`. A map would take several times the memory.
    #[serde(skip)]
    pub other_labels: Box<str>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PodTemplate {
    pub metadata: TemplateMeta,
    pub spec: PodSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct TemplateMeta {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub init_containers: Vec<Container>,
    pub containers: Vec<Container>,
    pub restart_policy: Option<String>,
    pub node_name: Option<String>,
    pub node_selector: BTreeMap<String, String>,
    pub affinity: Affinity,
    pub tolerations: Vec<Toleration>,
    pub resources: Requirements,
    pub overhead: Amounts,
    pub priority: i32,
    pub priority_class_name: String,
    pub preemption_policy: Option<String>,
    pub scheduler_name: String,
    pub scheduling_gates: Vec<SchedulingGate>,
    pub host_network: bool,
    pub volumes: Vec<Volume>,
    pub resource_claims: Vec<DeviceClaim>,
    pub topology_spread_constraints: Vec<SpreadConstraint>,
    /// Either puts the pod into a gang of Kubernetes' own.
    pub workload_ref: Option<Present>,
    pub scheduling_group: Option<Present>,
}

pub type Amounts = BTreeMap<String, Quantity>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Requirements {
    pub requests: Amounts,
    pub limits: Amounts,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct SchedulingGate {
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub command: Vec<String>,
    pub ports: Vec<Port>,
    pub resources: Requirements,
    pub restart_policy: Option<String>,
    pub restart_policy_rules: Vec<RestartRule>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RestartRule {
    pub action: String,
    pub exit_codes: ExitCodes,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExitCodes {
    /// Only in a Job's `podFailurePolicy`.
    pub container_name: Option<String>,
    /// `In` or `NotIn`.
    pub operator: String,
    pub values: Vec<i32>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    /// Why the kubelet rejected or evicted it.
    pub reason: String,
    pub message: String,
    #[serde(rename = "podIP")]
    pub pod_ip: String,
    /// Where the scheduler is making room for it.
    pub nominated_node_name: String,
    pub start_time: Option<Time>,
    pub conditions: Vec<Condition>,
    pub init_container_statuses: Vec<ContainerStatus>,
    pub container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    /// The container runs, and its startup probe has passed since it last started.
    pub started: Option<bool>,
    pub restart_count: i32,
    pub state: ContainerState,
    pub last_state: ContainerState,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    pub waiting: Option<Waiting>,
    pub running: Option<Running>,
    pub terminated: Option<Terminated>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Waiting {
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Running {
    pub started_at: Option<Time>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Terminated {
    pub exit_code: i32,
    pub reason: String,
    pub message: String,
    pub finished_at: Option<Time>,
}

impl Pod {
    /// Drops what nothing reads. A server holds every pod of the cluster.
    pub fn trim(&mut self) {
        use upstream::*;
        let (metadata, spec) = (&mut self.metadata, &mut self.spec);
        let read = [
            JOBSET_NAME,
            JOBSET_UID,
            REPLICATED_JOB,
            JOB_INDEX,
            RESTART_ATTEMPT,
            JOB_UID,
            ASKS_FOR,
            super::names::SPARE_FOR,
        ];
        let others = metadata.labels.iter().flatten().filter(|(key, _)| !read.contains(&key.as_str()));
        self.other_labels = others.flat_map(|(key, value)| [key, "=", value, ","]).collect::<String>().into();
        keep_only(&mut metadata.labels, &read);
        keep_only(&mut metadata.annotations, &[COMPLETION_INDEX, PLACEHOLDER_OF, NAMED_DOMAIN, REVISION]);
        (metadata.generate_name, metadata.finalizers) = (None, None);
        metadata.owner_references.iter_mut().for_each(Vec::shrink_to_fit);
        self.status.conditions.retain(|condition| match condition.kind.as_str() {
            "PodScheduled" => condition.status != "True",
            kind => [DISRUPTION, RESTARTING].contains(&kind) && condition.status == "True",
        });
        self.status.conditions.shrink_to_fit();
        for containers in [&mut spec.init_containers, &mut spec.containers] {
            containers.shrink_to_fit();
            for container in containers {
                container.command = container.command.drain(..).take(1).collect();
                container.ports.retain(|port| port.host_port != 0);
                container.ports.shrink_to_fit();
            }
        }
        let is_in_a_jobset = metadata.labels.as_ref().is_some_and(|labels| labels.contains_key(JOBSET_UID));
        for statuses in [&mut self.status.init_container_statuses, &mut self.status.container_statuses] {
            statuses.retain(|_| is_in_a_jobset);
            statuses.shrink_to_fit();
            // The agent bounds a check's message itself, and its start must stay.
            let theirs = statuses.iter_mut().filter(|status| status.name != PREFLIGHT_CONTAINER);
            let ends =
                theirs.flat_map(|status| [&mut status.state.terminated, &mut status.last_state.terminated]);
            ends.flatten().for_each(|end| end.message = last_lines(&end.message, MESSAGE_BYTES).to_owned());
        }
        spec.tolerations.retain(|_| is_in_a_jobset || spec.node_name.is_none());
        spec.tolerations.shrink_to_fit();
        spec.volumes.retain(|volume| is_in_a_jobset && *volume != Volume::default());
        spec.volumes.shrink_to_fit();
    }

    pub fn all_labels(&self) -> BTreeMap<String, String> {
        let others = self.other_labels.split(',').filter_map(|label| label.split_once('='));
        others.map(|(key, value)| (key.to_owned(), value.to_owned())).chain(self.labels().clone()).collect()
    }

    /// The pod is terminating or has finished, and that is never undone.
    pub fn is_over(&self) -> bool {
        self.metadata.deletion_timestamp.is_some() || self.has_finished()
    }

    pub fn has_finished(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    /// Who is ending it, if that is neither its Job nor a plain deletion.
    pub fn disruption(&self) -> Option<&Condition> {
        holds(&self.status.conditions, &[DISRUPTION])
    }

    /// When its deletion was asked for. The deletion timestamp is the end of the grace period.
    pub fn deleted_at(&self) -> Option<barrier_core::Time> {
        let end = from_api(self.metadata.deletion_timestamp.as_ref()?).0.as_secs();
        let grace = self.metadata.deletion_grace_period_seconds.and_then(|grace| grace.try_into().ok());
        Some(barrier_core::Time::from_secs(end.saturating_sub(grace.unwrap_or_default())))
    }

    /// Whether the kubelet will run the container again, now that it has ended with `exit_code`.
    pub fn will_restart(&self, name: &str, exit_code: i32) -> bool {
        let all = || self.spec.init_containers.iter().chain(&self.spec.containers);
        let restarts_all = |container: &Container| {
            let end =
                self.container_status(&container.name).and_then(|status| status.state.terminated.as_ref());
            end.and_then(|end| container.action_on(end.exit_code)) == Some("RestartAllContainers")
        };
        let own = all().find(|container| container.name == name);
        let policy =
            own.and_then(|own| own.restart_policy.as_deref()).or(self.spec.restart_policy.as_deref());
        policy == Some("Always")
            || (policy == Some("OnFailure") && exit_code != 0)
            || own.is_some_and(|own| own.action_on(exit_code) == Some("Restart"))
            || holds(&self.status.conditions, &[RESTARTING]).is_some()
            || all().any(restarts_all)
    }

    /// `None` until its preflight check has ended. The error says how that failed, with its last lines.
    pub fn preflight(&self) -> Option<Result<(), &str>> {
        let end = self.container_status(PREFLIGHT_CONTAINER)?.state.terminated.as_ref();
        Some(end.filter(|end| end.exit_code == 0)?.message.strip_prefix(PREFLIGHT_FAILED).map_or(Ok(()), Err))
    }

    /// The pod has been taken from its Job in order to be replaced.
    pub fn is_detached(&self) -> bool {
        let is_jobset = |owner: &OwnerReference| Some(&owner.uid) == self.labels().get(upstream::JOBSET_UID);
        controller(&self.metadata).is_none() && self.owner_references().iter().any(is_jobset)
    }

    /// A strategic patch after which its Job makes another pod, and counts this one's end as no failure.
    /// The JobSet owns it instead, in case it is then never deleted.
    pub fn detaching(&self) -> Value {
        let label = |key| self.labels().get(key);
        let (name, uid) = (label(upstream::JOBSET_NAME), label(upstream::JOBSET_UID));
        let jobset = json!({"apiVersion": upstream::API_VERSION, "kind": "JobSet", "name": name, "uid": uid});
        let job = controller_uid(&self.metadata).map(|job| json!({"$patch": "delete", "uid": job}));
        json!({"metadata": {
            "uid": self.metadata.uid,
            "labels": {upstream::JOB_UID: null, upstream::LEGACY_JOB_UID: null},
            "ownerReferences": job.into_iter().chain([jobset]).collect::<Value>(),
            "$deleteFromPrimitiveList/finalizers": [upstream::JOB_TRACKING],
        }})
    }

    /// A patch after which its JobSet's Service, which lists terminating pods too, no longer gives out its address.
    pub fn unlisting(&self) -> Value {
        json!({"metadata": {"uid": self.metadata.uid, "labels": {upstream::JOBSET_NAME: null}}})
    }

    /// The pod is gated no longer, or never was, and is not over.
    pub fn is_ungated(&self) -> bool {
        self.spec.gate().is_none() && !self.is_over()
    }

    /// The scheduler has found no node for it, not even by preemption.
    pub fn is_refused(&self) -> bool {
        self.spec.node_name.is_none()
            && self.status.nominated_node_name.is_empty()
            && self.refusal().is_some()
    }

    /// The scheduler's refusal would stand if every other pod were gone. Its message is the only sign of
    /// that, so one that is worded otherwise counts as a refusal that another pod may be the cause of.
    pub fn is_refused_outright(&self) -> bool {
        self.refusal().is_some_and(|message| {
            let on_every_node = message.rsplit(": ").next().filter(|reasons| !reasons.contains(','));
            // The scheduler never preempts for a DRA device, even if other pods hold the devices.
            let lacks_device = message.contains("cannot allocate all claims");
            self.lacks_volume()
                || (on_every_node.is_some_and(|it| it.contains("Preemption is not helpful")) && !lacks_device)
        })
    }

    /// The scheduler refuses it on any node, for want of a volume claim.
    pub fn lacks_volume(&self) -> bool {
        self.refusal()
            .is_some_and(|why| why.contains("persistentvolumeclaim \"") || why.contains("unbound immediate"))
    }

    fn refusal(&self) -> Option<&str> {
        let refusal = self.status.conditions.iter().find(|condition| condition.reason == "Unschedulable");
        refusal.map(|condition| condition.message.as_str())
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.status.pod_ip.parse().ok()
    }

    pub fn completion_index(&self) -> Option<u32> {
        self.annotations().get(upstream::COMPLETION_INDEX)?.parse().ok()
    }

    /// A strategic patch that lifts our gate, and gives its agent `order`. It also makes the kubelet refresh the pod's files.
    pub fn letting_go(&self, order: Option<&str>, second: i64) -> Value {
        let mut patch = json!({"metadata": {"annotations": {NUDGED: second.to_string()}}});
        order.inspect(|order| patch["metadata"]["annotations"][LET_GO] = json!(order));
        if self.spec.gate().is_some() {
            patch["spec"] = json!({"schedulingGates": [{"name": SCHEDULING_GATE, "$patch": "delete"}]});
        }
        patch
    }

    pub fn container_status(&self, name: &str) -> Option<&ContainerStatus> {
        self.status
            .container_statuses
            .iter()
            .chain(&self.status.init_container_statuses)
            .find(|status| status.name == name)
    }
}

impl PodSpec {
    /// Where our scheduling gate is among its gates.
    pub fn gate(&self) -> Option<usize> {
        self.scheduling_gates.iter().position(|gate| gate.name == SCHEDULING_GATE)
    }

    /// The nodes that lifting its gate has excluded by name.
    pub fn added_exclusions(&self, template: &Self) -> Vec<&String> {
        let is_past_gate = template.gate().is_some() && self.gate().is_none();
        let is_added = |node: &&String| is_past_gate && template.excluded_nodes().all(|own| own != *node);
        self.excluded_nodes().filter(is_added).collect()
    }

    fn excluded_nodes(&self) -> impl Iterator<Item = &String> {
        let terms = self.affinity.node_affinity.required.iter().flat_map(|it| &it.node_selector_terms);
        let fields = terms.flat_map(|term| term.match_fields.iter().flatten());
        fields.filter(|field| field.operator == "NotIn").flat_map(|field| field.values.iter().flatten())
    }

    pub fn may_preempt(&self) -> bool {
        self.preemption_policy.as_deref() != Some("Never")
    }
}

impl ExitCodes {
    pub fn matches(&self, code: i32) -> bool {
        self.values.contains(&code) == (self.operator == "In")
    }
}

impl Container {
    /// The action of the first restart rule that matches.
    fn action_on(&self, exit_code: i32) -> Option<&str> {
        self.restart_policy_rules
            .iter()
            .find(|rule| rule.exit_codes.matches(exit_code))
            .map(|rule| rule.action.as_str())
    }

    pub fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }
}

pub(crate) fn keep_only(entries: &mut Option<BTreeMap<String, String>>, keys: &[&str]) {
    let kept = entries.take().into_iter().flatten().filter(|(key, _)| keys.contains(&key.as_str()));
    *entries = Some(kept.collect::<BTreeMap<_, _>>()).filter(|kept| !kept.is_empty());
}

/// Empty for an object that was never stored.
pub fn uid(metadata: &ObjectMeta) -> &str {
    metadata.uid.as_deref().unwrap_or_default()
}

pub fn controller(metadata: &ObjectMeta) -> Option<&OwnerReference> {
    metadata.owner_references.as_deref()?.iter().find(|owner| owner.controller == Some(true))
}

pub fn controller_uid(metadata: &ObjectMeta) -> Option<&str> {
    controller(metadata).map(|owner| owner.uid.as_str())
}

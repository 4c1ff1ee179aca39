//! Our own objects (`jobset-barrier.dev/v1alpha1`). The chart's CRDs are generated from these types.

use std::{collections::BTreeMap, fmt};

use barrier_core::text::some_of;
use k8s_openapi::{
    ByteString,
    apimachinery::pkg::apis::meta::v1::{Condition, MicroTime, Time},
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    account::Account,
    cause::Cause,
    history::{AvoidedNode, Round},
    remedy::RemedyStep,
    time::milliseconds,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "jobset-barrier.dev",
    version = "v1alpha1",
    kind = "Barrier",
    doc = "How far the start of the JobSet of the same name has come.",
    namespaced,
    status = "BarrierStatus",
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Arrived", "type": "integer", "jsonPath": ".status.arrived"}"#,
    printcolumn = r#"{"name": "Expected", "type": "integer", "jsonPath": ".status.expected"}"#,
    printcolumn = r#"{"name": "Spares", "type": "integer", "jsonPath": ".status.spares.ready"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message"}"#
)]
pub struct BarrierSpec {
    /// An operator's order to end one round. `kubectl barrier release` and `abort` set it.
    #[serde(default, rename = "override", skip_serializing_if = "Option::is_none")]
    pub order: Option<Order>,
    /// An operator's order to restart a gang in place. `kubectl barrier restart` sets it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart: Option<RestartOrder>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RestartOrder {
    /// As in status.gangs.
    pub gang: String,
    /// The round to stop. It has no effect on any other.
    pub round: i64,
    /// Who gives it and why, in their own words, for the Event.
    #[serde(default)]
    #[schemars(length(max = 500))]
    pub note: String,
    /// Replace all the gang's pods too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub new_pods: bool,
    /// Nodes that the JobSet is to leave and avoid. One that has none of its pods is passed over.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub avoid: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Order {
    pub action: Action,
    /// As in status.gangs.
    pub gang: String,
    /// It has no effect on any other round.
    pub round: i64,
    /// Who gives it and why, in their own words, for the Event.
    #[serde(default)]
    #[schemars(length(max = 500))]
    pub note: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Action {
    Release,
    Abort,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BarrierStatus {
    pub phase: Phase,
    /// Seats that must be filled, in all gangs.
    pub expected: i32,
    /// Seats that are filled, in all gangs. After a release, those that are not lost.
    pub arrived: i32,
    /// What the phase is due to.
    #[serde(default)]
    pub message: String,
    /// One for each stage of the JobSet.
    #[serde(default)]
    pub gangs: Vec<GangStatus>,
    /// How the queue treats the JobSet. Absent if its pods have no scheduling gate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub admission: Option<AdmissionStatus>,
    /// The domains that its slices have. At most 256 are listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub domains: Vec<Domain>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spares: Option<SparesStatus>,
    /// The last spec.override that ended a round.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub obeyed: Option<Order>,
    /// The last 20 rounds, the oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Round>,
    /// At most 64 for a failed check, beside those that the history points to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub avoided_nodes: Vec<AvoidedNode>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<Account>,
    /// Released is true while no gang waits. Healthy appears with the first release, and is false from the loss
    /// of a pod until its gang is whole again. JobSetEnded appears with the last update.
    #[serde(default)]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Queued,
    #[default]
    Waiting,
    Released,
    Suspended,
    Failed,
    Finished,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionStatus {
    /// The policy in force: ordered, strict or off.
    pub policy: String,
    /// Its pods may be scheduled.
    pub admitted: bool,
    /// While it does not fit, its place among the JobSets that want the same nodes. The first is 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position: Option<i32>,
    /// The JobSet that it is delayed for, as NAMESPACE/NAME, or "another namespace".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waits_for: Option<String>,
    /// What it lacks, or who queues it instead.
    #[serde(default)]
    pub message: String,
    /// How often it has given its nodes or quota back.
    #[serde(default)]
    pub yields: i32,
}

/// Pods, or slices under exclusive-topology.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SparesStatus {
    pub wanted: i32,
    /// Those that have their nodes and images, and have passed the preflight check.
    pub ready: i32,
    /// Of all that have nodes.
    pub accelerators: i64,
}

/// The nodes whose label `key` has this value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Domain {
    /// A slice, like workers-0, or "jobset".
    pub owner: String,
    pub key: String,
    pub value: String,
}

/// The pods that start together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GangStatus {
    /// The name of its first ReplicatedJob.
    pub name: String,
    pub replicated_jobs: Vec<String>,
    pub phase: Phase,
    /// The round that is awaited, or else the last that ended. The first is 1.
    pub round: i64,
    pub expected: i32,
    pub arrived: i32,
    /// The open round's first arrival, or the start of an agent that never connected. A timeout counts from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_since: Option<Time>,
    #[serde(default)]
    pub message: String,
    /// Why seats are empty, the most first. At most 12 are listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<Missing>,
    /// One for each slice. If the JobSet has more than 256, neighbours share one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub slices: Vec<SliceStatus>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeline: Option<Timeline>,
    /// Which pod it has lost and how, until it is whole again.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub lost: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<StandingError>,
}

/// An error that keeps a seat empty, and that waiting is unlikely to mend.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StandingError {
    /// Like ImageError.
    pub cause: String,
    pub slice: String,
    /// Empty if the seat has no pod.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub pod: String,
    #[serde(default)]
    pub message: String,
    /// When it began, moved on by the length of each pause.
    pub since: Time,
    /// Its clock stands since then, as the pod has gone or is pulling again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paused: Option<Time>,
}

/// Like `pod train-w-0-0-x7k2p, with an image error: container main: ErrImagePull`.
impl fmt::Display for StandingError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cause, slice, pod, message, .. } = self;
        let who = if pod.is_empty() { format!("a pod of {slice}") } else { format!("pod {pod}") };
        write!(out, "{who}, {}: {message}", Cause::named(cause).map_or(cause.as_str(), |cause| cause.words()))
    }
}

impl StandingError {
    /// `None` while it is paused.
    pub fn stands_since(&self) -> Option<barrier_core::Time> {
        self.paused.is_none().then(|| super::time::from_api(&self.since))
    }
}

/// Seats that are empty for the same reason.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Missing {
    /// Like Unschedulable. Later releases may add causes.
    pub cause: String,
    pub seats: i32,
    /// The first few slices that they are in.
    pub slices: Vec<String>,
    /// How many slices they are in.
    pub slice_count: i32,
    /// One of their pods, if they have any.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub pod: String,
    /// About that pod, in Kubernetes' words where it has any.
    #[serde(default)]
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SliceStatus {
    /// Like workers-3, or workers-0..workers-31.
    pub name: String,
    pub expected: i32,
    /// Empty seats, by cause.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub missing: BTreeMap<String, i32>,
    /// When its last pod reached the scheduler, then got a node, then arrived, as far as it has come.
    /// In milliseconds from timeline.began.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub milestones: Vec<i64>,
}

/// The course of the round in `round`, as the coordinator saw it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Timeline {
    pub began: MicroTime,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<MicroTime>,
    /// The pod that arrived last, once the round has ended.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub last_to_arrive: String,
    /// The accelerators of the pods that are held now.
    pub held_accelerators: i64,
    /// The accelerator time spent held, up to countedAt. It has grown at the rate of heldAccelerators since.
    pub accelerator_milliseconds: i64,
    pub counted_at: MicroTime,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "jobset-barrier.dev",
    version = "v1alpha1",
    kind = "BarrierRecord",
    doc = "Who was released, kept so that a new coordinator honours it. For the coordinator's use alone.",
    namespaced
)]
pub struct BarrierRecordSpec {
    /// The term of the leader that may write it.
    pub epoch: i64,
    /// Empty until a round has ended.
    #[serde(default)]
    #[schemars(with = "String")]
    pub data: ByteString,
}

pub const RELEASED: &str = "Released";
pub const HEALTHY: &str = "Healthy";
pub const ENDED: &str = "JobSetEnded";

impl BarrierStatus {
    /// Whether they differ in what the replacement of a pod waits for: an avoided node, or a round that gets new pods.
    pub fn differ_in_remedies(one: Option<&Self>, other: Option<&Self>) -> bool {
        let [one, other] = [one, other].map(|status| {
            let gets_new_pods =
                |round: &&Round| round.remedy.as_ref().is_some_and(|it| it.is(RemedyStep::NewPods));
            let renewed = status.and_then(|status| status.history.iter().rfind(gets_new_pods));
            (status.map_or(&[][..], |status| &status.avoided_nodes), renewed.map(|it| (&it.gang, it.round)))
        });
        one != other
    }
}

impl Barrier {
    /// The status says that the JobSet has ended.
    pub fn is_final(&self) -> bool {
        self.status
            .as_ref()
            .is_some_and(|status| status.conditions.iter().any(|condition| condition.type_ == ENDED))
    }
}

impl Missing {
    /// Like `workers-0, workers-1 and 5 more`.
    pub fn whose(&self) -> String {
        let unnamed = usize::try_from(self.slice_count).unwrap_or(0).saturating_sub(self.slices.len());
        let names = self.slices.iter().map(String::as_str).chain(std::iter::repeat_n("", unnamed));
        some_of(names, self.slices.len())
    }

    /// Like `8 unschedulable`.
    pub fn what(&self) -> String {
        format!(
            "{} {}",
            self.seats,
            Cause::named(&self.cause).map_or(self.cause.as_str(), |cause| cause.words())
        )
    }
}

/// Like `8 unschedulable: 0/24 nodes are available`.
impl fmt::Display for Missing {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}{}", self.what(), if self.message.is_empty() { "" } else { ": " }, self.message)
    }
}

impl Timeline {
    pub fn accelerator_milliseconds_at(&self, now: &MicroTime) -> i64 {
        let since = milliseconds(&self.counted_at, now).saturating_mul(self.held_accelerators);
        self.accelerator_milliseconds.saturating_add(since)
    }

    /// In milliseconds, up to `now` if the round is open.
    pub fn length(&self, now: &MicroTime) -> i64 {
        milliseconds(&self.began, self.ended.as_ref().unwrap_or(now))
    }
}

impl GangStatus {
    /// Its round has not ended.
    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Queued | Phase::Waiting)
    }

    /// The round is open, and the gang does not wait for an earlier stage.
    pub fn is_due(&self) -> bool {
        self.is_open()
            && (self.arrived > 0
                || self.missing.iter().any(|missing| missing.cause != Cause::JobNotCreated.name()))
    }
}

#[cfg(test)]
mod tests {
    use kube::CustomResourceExt;

    use super::*;

    #[test]
    fn the_charts_crds_match_the_types() {
        let crds = [Barrier::crd(), BarrierRecord::crd(), crate::api::ledger::BarrierLedger::crd()].map(
            |mut crd| {
                // The server that an uninstall leaves behind still needs them.
                crd.metadata.annotations = Some([("helm.sh/resource-policy".into(), "keep".into())].into());
                serde_saphyr::to_string(&crd).unwrap()
            },
        );
        let generated =
            format!("# Generated from the types in barrier-kube by `make generate`.\n{}", crds.join("---\n"));
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/helm/jobset-barrier/templates/crds.yaml");
        if std::env::var_os("GENERATE").is_some() {
            std::fs::write(path, &generated).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == generated, "{path} is stale: run `make generate`");
    }
}

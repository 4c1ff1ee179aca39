//! The parts of a pod's spec that only the scheduler cares for.

use k8s_openapi::api::core::v1::{NodeSelector, PodAffinityTerm};
use serde::Deserialize;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    /// A JSON patch can add only to what exists, and must not replace that.
    #[serde(skip_deserializing, default = "is_set")]
    pub is_set: bool,
    pub node_affinity: Required<Option<NodeSelector>>,
    pub pod_affinity: Required<Vec<PodAffinityTerm>>,
    pub pod_anti_affinity: Required<Vec<PodAffinityTerm>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Required<T: Default> {
    #[serde(skip_deserializing, default = "is_set")]
    pub is_set: bool,
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: T,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    pub preferred: Option<Vec<Present>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SpreadConstraint {
    pub when_unsatisfiable: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub container_port: i32,
    pub host_port: i32,
    pub protocol: Option<String>,
    #[serde(rename = "hostIP")]
    pub host_ip: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub persistent_volume_claim: Option<VolumeClaim>,
    pub ephemeral: Option<Present>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeClaim {
    pub claim_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceClaim {
    /// Absent for a claim that pods share.
    pub resource_claim_template_name: Option<String>,
}

/// Called only for an object that is there. One that is absent gets [`Default`].
fn is_set() -> bool {
    true
}

/// An object of which only its presence matters.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Present {}

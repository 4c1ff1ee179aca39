//! Cluster Autoscaler's ProvisioningRequests (`autoscaling.x-k8s.io/v1`).

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::resource::impl_resource;

/// GKE's flex-start. It takes one PodSet, and grows one node pool.
pub const GKE_QUEUED: &str = "queued-provisioning.gke.io";
/// The taint of its nodes. GKE adds the toleration and the selector only to a pod that is created as a consumer.
pub const GKE_TAINT: &str = "cloud.google.com/gke-queued";
pub const GKE_SELECTOR: &str = "autoscaling.gke.io/provisioning-request";
/// GKE checks and completes a PodTemplate only if it has this label.
pub const GKE_WARDEN: &str = "cloud.google.com/apply-warden-policies";
/// Cluster Autoscaler's own class. It puts all the pods into one node group.
pub const ATOMIC: &str = "best-effort-atomic-scale-up.autoscaling.x-k8s.io";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ProvisioningRequest {
    pub metadata: ObjectMeta,
    pub spec: ProvisioningSpec,
    pub status: ProvisioningStatus,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProvisioningSpec {
    pub provisioning_class_name: String,
    pub pod_sets: Vec<PodSet>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub parameters: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSet {
    pub pod_template_ref: TemplateName,
    pub count: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TemplateName {
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProvisioningStatus {
    pub conditions: Vec<Condition>,
    pub provisioning_class_details: BTreeMap<String, String>,
}

impl ProvisioningRequest {
    /// The condition which says that it holds no capacity, and never will again.
    pub fn ending(&self) -> Option<&Condition> {
        ["Failed", "CapacityRevoked", "BookingExpired"].into_iter().find_map(|kind| self.holds(kind))
    }

    pub fn is_provisioned(&self) -> bool {
        self.holds("Provisioned").is_some()
    }

    /// It is provisioned, and has not ended since.
    pub fn is_booked(&self) -> bool {
        self.is_provisioned() && self.ending().is_none()
    }

    /// Nodes that are in use outlast the booking.
    pub fn may_have_nodes(&self) -> bool {
        self.is_provisioned() && self.ending().is_none_or(|ending| ending.type_ == "BookingExpired")
    }

    /// What its controller says of it while it is pending.
    pub fn progress(&self) -> Option<&str> {
        let said =
            |kind| self.condition(kind).map(|it| it.message.as_str()).filter(|message| !message.is_empty());
        said("Provisioned").or_else(|| said("Accepted"))
    }

    /// The value of [`GKE_SELECTOR`] on the nodes that it has got.
    pub fn node_label(&self) -> Option<&String> {
        self.status.provisioning_class_details.get("ResizeRequestName")
    }

    pub fn has_template(&self, name: &str) -> bool {
        self.spec.pod_sets.iter().any(|set| set.pod_template_ref.name == name)
    }

    fn holds(&self, kind: &str) -> Option<&Condition> {
        self.condition(kind).filter(|condition| condition.status == "True")
    }

    fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.type_ == kind)
    }
}

impl_resource!(
    ProvisioningRequest,
    "autoscaling.x-k8s.io",
    "v1",
    "provisioningrequests",
    NamespaceResourceScope
);

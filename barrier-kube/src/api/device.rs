//! Dynamic resource allocation (`resource.k8s.io/v1`).

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::resource::impl_resource;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DeviceClass {
    pub metadata: ObjectMeta,
    pub spec: DeviceClassSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceClassSpec {
    pub selectors: Vec<DeviceSelector>,
    /// Pods may ask for its devices by this name in their requests.
    pub extended_resource_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DeviceSelector {
    pub cel: Cel,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Cel {
    pub expression: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResourceSlice {
    pub metadata: ObjectMeta,
    pub spec: ResourceSliceSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceSliceSpec {
    pub driver: String,
    /// Absent for devices that several nodes can reach.
    pub node_name: Option<String>,
    pub pool: Pool,
    pub devices: Vec<Device>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pool {
    pub name: String,
    pub generation: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Device {
    pub name: String,
    /// Each value is like `{"string": "gpu"}`. A name with no domain has the driver's.
    pub attributes: BTreeMap<String, Value>,
    /// The device is one way to partition a larger device.
    pub consumes_counters: Option<IgnoredAny>,
    pub allow_multiple_allocations: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResourceClaimTemplate {
    pub metadata: ObjectMeta,
    pub spec: ClaimTemplateSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ClaimTemplateSpec {
    pub spec: ClaimSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ClaimSpec {
    pub devices: DeviceClaim,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DeviceClaim {
    pub requests: Vec<DeviceRequest>,
    pub constraints: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DeviceRequest {
    /// Absent if it lists alternatives.
    pub exactly: Option<ExactRequest>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExactRequest {
    pub device_class_name: String,
    pub selectors: Option<IgnoredAny>,
    /// `ExactCount` or `All`.
    pub allocation_mode: String,
    pub count: Option<i64>,
    /// The request takes no device from anybody.
    pub admin_access: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResourceClaim {
    pub metadata: ObjectMeta,
    pub status: ClaimStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ClaimStatus {
    pub allocation: Allocation,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Allocation {
    pub devices: AllocatedDevices,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct AllocatedDevices {
    pub results: Vec<AllocatedDevice>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AllocatedDevice {
    pub driver: String,
    pub pool: String,
    pub device: String,
    pub admin_access: bool,
}

impl_resource!(DeviceClass, "resource.k8s.io", "v1", "deviceclasses", ClusterResourceScope);
impl_resource!(ResourceSlice, "resource.k8s.io", "v1", "resourceslices", ClusterResourceScope);
impl_resource!(
    ResourceClaimTemplate,
    "resource.k8s.io",
    "v1",
    "resourceclaimtemplates",
    NamespaceResourceScope
);
impl_resource!(ResourceClaim, "resource.k8s.io", "v1", "resourceclaims", NamespaceResourceScope);

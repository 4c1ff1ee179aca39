//! What the chart installs with its default values, so that no check can drift from it.

use k8s_openapi::api::{admissionregistration::v1::MutatingWebhook, rbac::v1::PolicyRule};
use kube::api::ObjectMeta;
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Object {
    pub kind: String,
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub rules: Vec<PolicyRule>,
    #[serde(default)]
    pub webhooks: Vec<MutatingWebhook>,
}

pub fn objects() -> anyhow::Result<Vec<Object>> {
    Ok(serde_saphyr::from_multiple(include_str!("../../../deploy/manifests/install/server.yaml"))?)
}

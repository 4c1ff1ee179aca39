//! The Event that a Job gets when one of its pods cannot be created.

use kube::{Resource, api::ObjectMeta};
use serde::Deserialize;

pub const FIELD_SELECTOR: &str = "reason=FailedCreate,involvedObject.kind=Job";

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = "k8s_openapi::api::core::v1::Event")]
#[serde(default, rename_all = "camelCase")]
pub struct PodRefusal {
    pub metadata: ObjectMeta,
    pub involved_object: Subject,
    pub message: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Subject {
    pub uid: String,
}

impl PodRefusal {
    pub fn is_for_quota(&self) -> bool {
        self.message.contains("exceeded quota")
    }
}

//! The Events that tell what no object's status does.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Resource, api::ObjectMeta};
use serde::Deserialize;

use crate::admission::Creation;

/// A Job's pod cannot be created.
pub const FAILED_CREATE: &str = "FailedCreate";
/// A JobSet's Job cannot be created.
pub const JOB_CREATION_FAILED: &str = "JobCreationFailed";
pub const FAILED_MOUNT: &str = "FailedMount";
pub const PULLING: &str = "Pulling";
/// A pull has failed, or the kubelet backs off from it.
pub const FAILED: &str = "Failed";
/// Cluster Autoscaler's and Karpenter's word that a node is coming for a pod.
pub const NODE_IS_COMING: [&str; 2] = ["TriggeredScaleUp", "Nominated"];
/// With the kind of object that each is about.
pub const WATCHED: [(&str, &str); 7] = [
    (JOB_CREATION_FAILED, "JobSet"),
    (FAILED_CREATE, "Job"),
    (FAILED_MOUNT, "Pod"),
    (PULLING, "Pod"),
    (FAILED, "Pod"),
    (NODE_IS_COMING[0], "Pod"),
    (NODE_IS_COMING[1], "Pod"),
];

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = "k8s_openapi::api::core::v1::Event")]
#[serde(default, rename_all = "camelCase")]
pub struct CoreEvent {
    pub metadata: ObjectMeta,
    pub involved_object: Subject,
    pub reason: String,
    pub message: String,
    pub last_timestamp: Option<Time>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Subject {
    pub uid: String,
    /// Like `spec.containers{main}`.
    pub field_path: String,
}

impl CoreEvent {
    /// What a [`FAILED_CREATE`] says of the Job's missing pods.
    pub fn creation(&self) -> Creation {
        match &self.message {
            message if message.contains("exceeded quota") => Creation::OverQuota,
            // JobSet's own placement refuses followers for as long as their leader has no node.
            message if message.contains("leader pod") => Creation::UnderWay,
            _ => Creation::Refused,
        }
    }

    pub fn is_about(&self, container: &str) -> bool {
        self.involved_object.field_path.ends_with(&format!("{{{container}}}"))
    }
}

//! What a diagnosis is made from.

use std::sync::Arc;

use barrier_core::{Time, gang::SliceProgress};
use barrier_kube::{
    api::{event::CoreEvent, job::Job, pod::Pod},
    messages::AdmissionReport,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;

#[derive(Default)]
pub struct SliceFacts {
    pub name: String,
    pub progress: SliceProgress,
    pub job: Option<Arc<Job>>,
    /// The latest refusal to create one of its pods.
    pub refusal: Option<Arc<CoreEvent>>,
    /// The latest refusal to create a Job of its JobSet, if it has no Job.
    pub job_refusal: Option<Arc<CoreEvent>>,
    /// Describes a pod of it, of any attempt, that is stuck Terminating.
    pub stuck: Option<String>,
    pub last_created: Option<meta::Time>,
    /// Its newest pod that has failed or is terminating.
    pub last_lost: Option<Arc<Pod>>,
    pub absentees: Vec<Absentee>,
}

/// A live pod that holds no seat.
#[derive(Default)]
pub struct Absentee {
    pub pod: Arc<Pod>,
    pub was_connected: bool,
    /// Its agent reports a command that has yet to end.
    pub is_stopping: bool,
    /// Its gang is past the restart limit, so an agent whose command has failed exits.
    pub has_given_up: bool,
    pub node_trouble: Option<String>,
    pub pulling: Option<Arc<CoreEvent>>,
    pub failed: Option<Arc<CoreEvent>>,
    pub failed_mount: Option<Arc<CoreEvent>>,
}

#[derive(Default)]
pub struct Surroundings {
    pub now: Time,
    /// Agents have had time to find this coordinator.
    pub is_settled: bool,
    pub report: Option<AdmissionReport>,
    /// Why the gang is not due yet, if that is so.
    pub awaited: Option<String>,
}

//! What the operator has set.

use std::time::Duration;

use barrier_kube::api::{
    names::{ASKS_FOR, STATUS_TAINT},
    pod::Pod,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;

use super::timeouts::Timeouts;

#[derive(Clone, Debug)]
pub struct PlannerConfig {
    pub topology_keys: Vec<String>,
    /// The key of the taint on claimed nodes, if they get one.
    pub taint: Option<&'static str>,
    pub timeouts: Timeouts,
    /// A JobSet may take domains from pods and JobSets of a lower priority.
    pub preempt: bool,
    /// In the whole cluster. With none, no autoscaler is asked for domains.
    pub max_placeholders: usize,
    /// ProvisioningRequests may be made.
    pub provisions: bool,
    pub server: Server,
    pub role: Role,
}

/// What placeholder pods take from this installation.
#[derive(Clone, Debug, Default)]
pub struct Server {
    pub namespace: String,
    pub image: String,
    pub pull_policy: Option<String>,
    pub pull_secrets: Vec<String>,
    /// Its Service, with which the placeholders go on an uninstall, even if no server is left to delete them.
    pub owner: Option<OwnerReference>,
}

/// What a server is for. Only one for the whole cluster keeps a ledger, and can queue and place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Cluster,
    /// The operator has turned the queue and placement off. Gates only keep pods off bad nodes.
    GatesOnly,
    /// The server serves one namespace or one JobSet, and lets every JobSet through.
    Scoped,
    /// After an uninstall: every gate is lifted, and every node given back.
    Retiring,
}

impl PlannerConfig {
    pub const MAX_PLACEHOLDERS: usize = 10_000;

    /// With the chart's other defaults.
    pub fn new(topology_keys: Vec<String>, yield_after: Duration) -> Self {
        Self {
            topology_keys,
            taint: Some(STATUS_TAINT),
            timeouts: Timeouts::all(yield_after),
            preempt: true,
            max_placeholders: Self::MAX_PLACEHOLDERS,
            provisions: true,
            server: Server::default(),
            role: Role::Cluster,
        }
    }

    /// The UID of the JobSet that the pod is a placeholder of. A tenant can set the label, but not in our namespace.
    pub fn placeholder_of<'a>(&self, pod: &'a Pod) -> Option<&'a str> {
        let is_ours =
            self.role != Role::Scoped && pod.metadata.namespace.as_ref() == Some(&self.server.namespace);
        is_ours.then(|| pod.labels().get(ASKS_FOR)).flatten().map(String::as_str)
    }
}

//! What injection is given, and what it answers.

use std::{collections::BTreeMap, fmt};

use barrier_kube::api::{limit_range::LimitRange, quota::ResourceQuota};

/// What the operator has chosen, and what holds in the JobSet's namespace.
#[derive(Clone, Debug, Default)]
pub struct Installation {
    /// The agent's.
    pub image: String,
    pub pull_policy: Option<String>,
    pub pull_secrets: Vec<String>,
    /// The pull secrets of each of [`service_accounts`], which Kubernetes gives only to a pod that names none itself.
    pub account_secrets: BTreeMap<String, Vec<String>>,
    pub limit_ranges: Vec<LimitRange>,
    pub quotas: Vec<ResourceQuota>,
    /// The node labels by which domains may be claimed.
    pub topology_keys: Vec<String>,
    /// The queue and placement are off.
    pub lacks_planner: bool,
    /// No nodes are to be asked for.
    pub lacks_scale_up: bool,
    /// The system that queues the object which owns the JobSet.
    pub owners_queue: Option<&'static str>,
    /// The namespace's users have a ConfigMap of the name that ours usually has.
    pub is_config_map_taken: bool,
}

pub type Warnings = Vec<String>;

/// Why a JobSet is refused, one problem a line.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub struct Refusal(pub Vec<String>);

impl From<String> for Refusal {
    fn from(problem: String) -> Self {
        Self(vec![problem])
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.join("\n"))
    }
}

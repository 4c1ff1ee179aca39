//! What recovery hands to the status.

use barrier_kube::api::history::{AvoidedNode, Round};

use super::stuck::StuckPod;

/// What a review has found, for the status.
#[derive(Clone, Default)]
pub struct Findings {
    pub history: Vec<Round>,
    pub avoided_nodes: Vec<AvoidedNode>,
    /// For each gang: its latest round that was released.
    pub latest: Vec<Option<Round>>,
    /// For each gang: which of its running members has no stream.
    pub out_of_reach: Vec<Option<String>>,
    pub stuck: Vec<StuckPod>,
    /// The calls that keep failing, and the pods that must end before a restart in place.
    pub troubles: Vec<String>,
}

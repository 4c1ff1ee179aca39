//! What placeholder pods are to ask an autoscaler for.

use std::sync::Arc;

/// Placeholders that an owner is to have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeDemand {
    pub owner: String,
    pub key: String,
    pub target: Target,
    /// How many it takes.
    pub pods: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// One for each of its pods, in one domain.
    Domain(Arc<Choice>),
    /// This many, in the domain that it has.
    Room { value: String, pods: u32 },
    /// One for each pod of a ProvisioningRequest, on the nodes that it has got.
    Keep { value: String },
}

/// The domains that placeholders may ask for.
#[derive(Debug, PartialEq, Eq)]
pub struct Choice {
    /// Empty for all.
    pub allowed: Vec<String>,
    /// Claimed or in use.
    pub taken: Vec<String>,
    /// Tried in vain a while ago.
    pub given_up: Vec<String>,
}

impl Choice {
    pub fn is_open(&self, value: &String) -> bool {
        (self.allowed.is_empty() || self.allowed.contains(value)) && !self.taken.contains(value)
    }
}

//! What the operator has set.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Rules {
    pub topology_keys: Vec<String>,
    pub taint: bool,
    pub yield_after: Duration,
    pub role: Role,
}

/// What a server is for. Only one for the whole cluster keeps a ledger, and can queue and place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Cluster,
    /// It serves one namespace or one JobSet, and lets every JobSet through.
    Scoped,
    /// After an uninstall: every gate is lifted, and every node given back.
    Retiring,
}

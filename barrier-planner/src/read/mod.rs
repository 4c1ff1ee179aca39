//! Makes the facts that the rules read from a snapshot of the cluster.

pub mod bad_nodes;
pub mod candidate;
pub mod claims;
pub mod constraints;
pub mod domains;
pub mod exits;
pub mod extenders;
pub mod inventory;
pub mod jobset;
pub mod node_index;
pub mod other_queues;
pub mod outsiders;
pub mod placeholders;
pub mod provision;
pub mod sample_pods;
pub mod snapshot;
pub mod spares;
pub mod usage;

//! The types that the steps of a pass share.

pub mod cluster;
pub mod config;
pub mod jobset;
pub mod memory;
pub mod node_demand;
pub mod proposal;
pub mod reasons;
pub mod spares;
pub mod timeouts;

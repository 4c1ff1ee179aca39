//! The objects that we read and store. This module imports no other of the crate.
//!
//! The JobSet, Job and Pod types hold only the fields that are read, and are never written back.

pub mod account;
pub mod barrier;
pub mod cause;
pub mod child;
pub mod device;
pub mod disruption_budget;
pub mod event;
pub mod health;
pub mod history;
pub mod job;
pub mod jobset;
pub mod ledger;
pub mod limit_range;
pub mod names;
pub mod node;
pub mod node_pool;
pub mod pod;
pub mod provisioning;
pub mod quantity;
pub mod quota;
pub mod remedy;
mod resource;
pub mod scheduling;
pub mod shape;
pub mod time;
pub mod volume;

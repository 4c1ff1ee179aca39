//! What Kubernetes objects mean to the barrier. Pure functions and types: nothing here does I/O.
//!
//! The JobSet, Job and Pod types hold only the fields that are read, and are never written back.

pub mod barrier;
pub mod child;
pub mod diagnosis;
pub mod dispatch;
pub mod inject;
pub mod job;
pub mod jobset;
pub mod layout;
pub mod ledger;
pub mod names;
pub mod node;
pub mod notice;
pub mod pod;
pub mod quantity;
pub mod seats;
pub mod settings;
mod shape;
#[cfg(test)]
mod testing;

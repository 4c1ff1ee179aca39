//! What Kubernetes objects mean to the barrier. Pure functions and types: nothing here does I/O.

pub mod api;
pub mod coordinator;
pub mod fenced;
pub mod inject;
pub mod messages;
pub mod planner;
pub mod request;
pub mod retry;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod testing;
pub mod workload;

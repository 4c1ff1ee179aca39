//! What Kubernetes objects mean to the barrier. Pure functions and types: nothing here does I/O.

pub mod api;
pub mod coordinator;
pub mod inject;
pub mod planner;
#[cfg(test)]
mod testing;
pub mod workload;

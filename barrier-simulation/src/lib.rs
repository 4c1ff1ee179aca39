//! The real coordinators, planner, fencing and supervisors, among models of Kubernetes and of commands. A seed
//! gives the same run every time. docs/testing.md says what is modelled, and what is checked.

#![cfg(test)]

mod api_server;
mod autoscaler;
mod calls;
mod cluster;
mod commands;
mod controllers;
mod evictions;
mod faults;
mod kubelets;
mod leader;
mod model;
mod placeholders;
mod promises;
mod scheduler;
mod spec;
mod supervised;
mod supervisors;
mod table;
mod tests;
mod work;
mod world;

/// The server's. Much of a run's time goes into allocating.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

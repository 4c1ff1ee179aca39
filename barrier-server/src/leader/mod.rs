//! What only the leader runs.

pub mod agent_config;
pub mod coordinator;
pub mod coordinators;
pub mod planner;

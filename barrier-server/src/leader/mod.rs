//! What only the leader runs. It feeds the coordinators and the planner, and carries out their effects.

pub mod agent_config;
pub mod calls;
mod coordinator;
pub mod coordinators;
mod planner;
mod supervised;
pub mod term;
mod uninjected;

use std::sync::Arc;

use agent_config::AgentConfig;
use barrier_planner::Planner;
use coordinators::Coordinators;
use term::Term;
use tokio::task::JoinSet;

/// Leads until `lease` completes.
pub async fn lead(
    term: Term,
    lease: impl Future<Output = ()>,
    coordinators: &Arc<Coordinators>,
    planner: Planner,
    agent_config: &AgentConfig,
) {
    // A task of its own, so that no pass delays the Lease's renewal.
    let mut planning = JoinSet::new();
    planning.spawn(planner::run(planner, term.clone(), coordinators.clone()));
    tokio::select! {
        () = lease => {}
        never = coordinators.supervise(&term) => match never {},
        never = agent_config.publish(&term) => match never {},
        never = uninjected::warn(&term) => match never {},
        Some(Err(ended)) = planning.join_next() => term::rethrow(ended),
    }
}

//! Whether pods fit nodes and domains. The scheduler knows more rules, so a fit is an estimate.

pub mod capacity;
pub mod estimate;
pub mod harm;
pub mod memo;
pub mod node_set;
mod pack;
pub mod placement;
mod preemption;
pub mod quota;
#[cfg(test)]
pub mod testing;

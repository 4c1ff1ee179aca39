//! Whether pods fit nodes and domains. The scheduler knows more rules, so a fit is an estimate.

pub mod capacity;
mod pack;
pub mod placement;
#[cfg(test)]
pub mod testing;

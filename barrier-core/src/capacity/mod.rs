//! Whether pods fit nodes, as far as requests, selectors, node affinity and taints say. Pod affinity,
//! spread constraints, host ports and volumes are not counted, so a fit is an estimate.

mod node;
mod nodes;
mod pack;
mod resources;
#[cfg(test)]
pub(crate) mod testing;

pub use node::{Node, Operator, Pods, Requirement, Shape, Taint, Toleration};
pub use nodes::{Capacity, CapacityFor, Nodes, Tenant, Usage};
pub use pack::Packing;
pub use resources::Resources;

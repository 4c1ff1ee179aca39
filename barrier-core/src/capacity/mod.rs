//! Whether pods fit nodes, as far as requests, selectors, node affinity, taints and priorities say. Host
//! ports and devices count as resources. The scheduler knows more, so a fit is an estimate.

mod node;
mod nodes;
mod pack;
mod resources;
#[cfg(test)]
pub(crate) mod testing;

pub use node::{Affinity, Node, Operator, Pods, Requirement, Shape, Taint, Toleration};
pub use nodes::{Capacity, CapacityFor, Nodes, Tenant, Usage};
pub use pack::Packing;
pub use resources::{ONE_A_NODE, Resources, describe};

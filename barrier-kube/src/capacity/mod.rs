//! What nodes offer and pods ask for: requests, selectors, node affinity and taints. Host ports and devices count
//! as resources.

mod node;
mod resources;

pub use node::{Affinity, Node, Operator, Pods, Requirement, Shape, Taint, Toleration};
pub use resources::{ONE_A_NODE, Resources, describe};

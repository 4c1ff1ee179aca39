//! Who holds which seat, and which pods are lost. This step only observes: it decides nothing, and makes no call.

pub mod agents;
pub mod loss;
pub mod members;
pub mod record;
pub mod refusal;
pub mod released;
mod state;
pub mod suspects;
pub mod termination;
pub mod watch;
pub use state::{Seats, pod_id};

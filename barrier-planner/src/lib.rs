//! Admission and placement for the whole cluster, as a state machine with no I/O.
//!
//! Its owner passes every [`Input`] to [`Planner::handle`], carries out each [`Effect`] from
//! [`Planner::poll`], and sends a [`Snapshot`] at [`Planner::deadline`]. A pass acts only on what the
//! ledger already holds, and starts from the cluster as it is, so the next one mends a crash at any step.
//!
//! A pass flows one way: `read`, `decide`, `act`. To change a rule of the queue, open its file in `decide/rules`.

mod act;
mod decide;
mod fit;
mod model;
mod pass;
mod planner;
mod preview;
mod read;
#[cfg(test)]
mod tests;
mod tracker;
mod unseen;

pub use model::{
    config::{PlannerConfig, Role, Server},
    reasons::{GateReason, MoveCause, NoReservation, YieldCause},
    timeouts::Timeouts,
};
pub use pass::Pass;
pub use planner::{Effect, Input, Planner};
pub use preview::{NodeSource, Preview, preview};
pub use read::other_queues::queue_of;
pub use read::{candidate::Candidate, snapshot::Snapshot};

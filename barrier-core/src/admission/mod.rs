//! Lets JobSets through whole, so that half-scheduled ones never block each other.
//!
//! There is one order, and three rules. `queue` holds a JobSet only for a named reason. `reservation`
//! says when a JobSet has earned the room that is kept for it. `deadlock` finds JobSets that block each
//! other from what the scheduler refuses, and has them yield. docs/admission.md explains all three.
//!
//! [`decide`] looks at the whole cluster afresh each time. Its caller stores each [`Entry`] before acting
//! on it, and hands each [`Memory`] back in the next pass.

mod deadlock;
mod estimate;
mod node_set;
mod pass;
mod queue;
mod quota;
mod request;
mod reservation;

pub use pass::Cluster;
pub use quota::{Limit, Quota};
pub use request::{Activity, AfterYield, Creation, Entry, Memory, Part, Policy, Request, Verdict};

/// A verdict for each request. Tenants in `cluster` refer to requests by their index.
pub fn decide(requests: &[Request], cluster: Cluster) -> Vec<Verdict> {
    let mut pass = pass::Pass::new(requests, cluster);
    queue::admit(&mut pass);
    deadlock::resolve(&mut pass);
    pass.verdicts
}

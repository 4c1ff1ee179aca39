//! Lets JobSets through whole, so that half-scheduled ones never block each other.
//!
//! There is one order, and three rules. `queue` holds a JobSet only for a named reason. `reservation`
//! says when a JobSet has earned the room that is kept for it. `deadlock` finds JobSets that block each
//! other from what the scheduler refuses, and has them yield. docs/concepts/admission.md explains all three.
//!
//! A JobSet that lacks domains may take them by `eviction` or ask for them by `scale_up`, and `moves` takes
//! a slice out of a domain in which the scheduler refuses it. docs/reference/placement.md explains those.
//! `avoidance` keeps a JobSet off the nodes that have failed it.
//!
//! [`decide`] looks at the whole cluster afresh each time. Its caller stores each [`Entry`] before acting
//! on it, and hands each [`Memory`] back in the next pass.

mod avoidance;
mod deadlock;
mod estimate;
mod eviction;
mod memo;
mod moves;
mod node_set;
mod pass;
mod queue;
mod quota;
mod request;
mod reservation;
mod scale_up;
mod strikes;

pub use avoidance::BadNode;
use barrier_kube::admission::Claim;
use eviction::Eviction;
pub use pass::Cluster;
pub use quota::{Limit, Quota};
pub use request::{Activity, Memory, Part, Provisioning, Request, Verdict};
pub use scale_up::{Ask, Choice, Placeholders, Target};

use crate::fit::placement::NoPlan;

/// A verdict for each request. Tenants in `cluster` refer to requests by their index.
pub fn decide(requests: &[Request], cluster: Cluster) -> Vec<Verdict> {
    let choices = avoidance::choose(requests, &cluster).unwrap_or_default();
    let avoiding: Vec<_> =
        requests.iter().zip(&choices).map(|(request, choice)| request.without(&choice.nodes)).collect();
    let mut pass = pass::Pass::new(if choices.is_empty() { requests } else { &avoiding }, cluster);
    queue::admit(&mut pass);
    eviction::carry_out(&mut pass);
    moves::leave_refusing_domains(&mut pass);
    choices
        .into_iter()
        .enumerate()
        .for_each(|(index, choice)| moves::leave_bad_nodes(&mut pass, index, choice));
    deadlock::resolve(&mut pass);
    pass.verdicts
}

/// What a JobSet would get if it were the only one that waits.
pub struct Outlook {
    pub claims: Result<Vec<Claim>, NoPlan>,
    /// The JobSets that would be evicted for those claims, by index.
    pub victims: Vec<usize>,
    /// If some of a lower priority are in its way all the same.
    pub why_no_victims: Option<String>,
}

pub fn outlook(requests: &[Request], cluster: Cluster, index: usize) -> Outlook {
    let pass = pass::Pass::new(requests, cluster);
    let estimate = pass.question(index).estimate(&pass.cluster.current, &Default::default());
    let mut outlook = Outlook { claims: estimate.claims, victims: Vec::new(), why_no_victims: None };
    match (!estimate.fit.has_room()).then(|| eviction::choose(&pass, index)) {
        Some(Eviction::Of(victims, estimate)) => {
            (outlook.claims, outlook.victims) = (estimate.claims, victims)
        }
        Some(Eviction::Withheld(why)) => outlook.why_no_victims = Some(why),
        Some(Eviction::NobodyInTheWay) | None => {}
    }
    outlook
}

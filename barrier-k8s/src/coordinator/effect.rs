//! What a coordinator asks its owner to do.

use std::time::Duration;

use barrier_core::{
    Time,
    gang::{Assignment, MemberId},
};

use super::{seats::Refusal, status::StatusDraft};
use crate::{
    messages::CoordinatorState,
    request::{JobSetEvent, Request},
};

pub enum Effect {
    /// Answer it with [`Input::Reply`].
    Call(Request),
    Release {
        gang: usize,
        members: Vec<(MemberId, Assignment)>,
    },
    /// Ends a member's stream.
    Refuse {
        gang: usize,
        member: MemberId,
        refusal: Refusal,
    },
    Announce(Announcement),
    /// Finish the draft apart from this coordinator: for a large gang that takes long enough to delay a release.
    Diagnose(Box<StatusDraft>),
    Event(JobSetEvent),
    /// For the planner.
    Report(CoordinatorState),
    /// For the metrics: a gang that was whole has lost a pod.
    PodLost {
        cause: String,
    },
    /// For the metrics. `outcome` is the reason of the round's Event, and a release has `waited`.
    RoundEnded {
        outcome: &'static str,
        waited: Option<Duration>,
        decided: Time,
    },
}

/// How far a gang's round has come, for its waiting members.
#[derive(Clone, Debug, PartialEq)]
pub struct Announcement {
    pub gang: usize,
    pub arrived: u32,
    pub expected: u32,
    pub detail: String,
}

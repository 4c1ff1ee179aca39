//! What a coordinator asks its owner to do.

use std::time::Duration;

use barrier_core::{
    Time,
    gang::{Assignment, MemberId, Order, StopCause},
};
use barrier_kube::{
    call::{ApiCall, JobSetEvent},
    messages::CoordinatorState,
};

use crate::{seats::refusal::Refusal, status::StatusDraft};

pub enum Effect {
    /// Answer it with [`Input::Reply`].
    Call(ApiCall),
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
    /// For a supervised member. It is about that member's last report.
    Order {
        gang: usize,
        member: MemberId,
        order: Order,
    },
    /// The named barriers of this round of the gang fail.
    Stopped {
        gang: usize,
        round: u64,
        cause: StopCause,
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
    /// For the metrics: a gang has failed three times in a row within an hour.
    CrashLoop,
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

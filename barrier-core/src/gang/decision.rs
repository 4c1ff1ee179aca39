//! How a round can end.

use std::time::Duration;

use super::{facts::JobId, run_state::StopCause, slice::Slice};
use crate::restart::RestartLimit;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    Released {
        round: u64,
        seats: usize,
        waited: Duration,
        /// An operator did not wait for these seats.
        left_empty: u32,
    },
    /// Members that the rule does not hold go, with no round of their own.
    Passed,
    /// So many pods under [`super::Rejoin::Alone`] go without the peers that they have long lacked.
    WentOn(usize),
    Failed(Failure),
    /// The commands of `round` are to stop, and to start again in place.
    Stopped {
        round: u64,
        cause: StopCause,
        message: String,
    },
    /// The commands that have ended with 0 have done the gang's work, and their agents exit.
    Finished,
    /// It is past this limit, so the agents whose commands have failed exit.
    GivenUp(RestartLimit),
}

/// An attempt that must fail. It stands until its Job has been replaced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub reason: FailureReason,
    pub message: String,
    /// The Job to fail. One is enough: the JobSet's failure policy does the rest.
    pub slice: usize,
    pub job: JobId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureReason {
    TimedOut,
    OutOfStep,
    Aborted,
    PreflightFailed,
    NoProgress,
    RestartLimit,
}

/// An operator's way to end a round.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Override {
    /// Those who wait go without the rest.
    Release,
    /// The attempt fails, with this message.
    Abort(String),
}

/// The owner's finding that a wait has lasted too long to be worth more of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Overdue {
    /// In a gang that has run, the newcomers under [`super::Rejoin::Alone`] go on.
    Peer,
    /// Unless a command runs, the attempt fails with this message, through the slice of this name.
    Error { slice: String, message: String },
}

impl Decision {
    /// Whether it uses up a round's number.
    pub fn ends_a_wait(&self) -> bool {
        matches!(self, Self::Released { .. } | Self::Failed(_))
    }

    pub fn is_by_operator(&self) -> bool {
        matches!(
            self,
            Self::Released { left_empty: 1.., .. }
                | Self::Failed(Failure { reason: FailureReason::Aborted, .. })
        )
    }
}

impl Failure {
    pub(super) fn stands(&self, slices: &[Slice]) -> bool {
        slices[self.slice].spec.job.is_some_and(|current| current.job == self.job)
    }
}

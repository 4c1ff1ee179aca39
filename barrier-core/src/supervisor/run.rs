//! One run of the command, from its start until the next.

use std::time::Duration;

use super::model::StopSignal;
use crate::Time;

/// What a shell gives for a process that SIGTERM has ended.
pub const TERMINATED: u8 = 143;

#[derive(Clone, Debug, Default)]
pub struct Run {
    pub round: u64,
    pub last_progress: Time,
    /// When the agent last got SIGTERM or SIGINT, unless the command is known to have ignored that.
    pub signalled_at: Option<Time>,
    pub has_had_quit: bool,
    /// A signal that is not passed on yet, and the latest time for that.
    pub held_signal: Option<(StopSignal, Time)>,
    pub stop: Option<Stop>,
    /// The command was silent when it was told to stop.
    pub has_hung: bool,
    /// A later round has been released.
    pub is_stale: bool,
    /// How and when the command itself ended.
    pub outcome: Option<(Outcome, Time)>,
    /// See [`super::Status::failed_worker`].
    pub failed_worker: Option<(u8, Time)>,
    pub killed_at: Option<Time>,
    pub processes: Processes,
    pub check: Check,
}

/// The check of the node that follows a failure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Check {
    #[default]
    NotBegun,
    Running,
    Done,
}

/// An order to stop.
#[derive(Clone, Copy, Debug)]
pub struct Stop {
    pub at: Time,
    pub grace: Duration,
    /// The command got SIGTERM for it.
    pub has_signalled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// With 0, before anybody asked it to stop.
    Succeeded,
    Failed(u8),
    /// After it was asked.
    Stopped(u8),
}

/// The command and its descendants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Processes {
    #[default]
    Alive,
    /// Since then, the agent knows that one cannot be killed.
    Unkillable(Time),
    Gone(Time),
}

impl Run {
    /// How and when the command ended, if nobody had asked it to.
    pub fn own_exit(&self) -> Option<(u8, Time)> {
        match self.outcome? {
            (Outcome::Stopped(_), _) => None,
            (outcome, at) => Some((outcome.code(), at)),
        }
    }

    pub fn is_ordered_to_stop(&self) -> bool {
        self.stop.is_some() || self.is_stale
    }

    /// The command has succeeded, and the gang has not been stopped since.
    pub fn is_done(&self) -> bool {
        matches!(self.outcome, Some((Outcome::Succeeded, _))) && !self.is_ordered_to_stop()
    }

    /// For an agent that exits without having been told to. Only work that is done gives 0.
    pub fn exit_code(&self) -> u8 {
        match self.outcome {
            Some((outcome, _)) if outcome != Outcome::Succeeded || self.is_done() => outcome.code(),
            _ => TERMINATED,
        }
    }

    /// Since when there is nothing left to do for its processes.
    pub fn over_since(&self) -> Option<Time> {
        match self.processes {
            Processes::Alive => None,
            Processes::Unkillable(since) | Processes::Gone(since) => Some(since),
        }
    }
}

impl Outcome {
    pub fn of(code: u8, was_asked_to_stop: bool) -> Self {
        match code {
            _ if was_asked_to_stop => Self::Stopped(code),
            0 => Self::Succeeded,
            _ => Self::Failed(code),
        }
    }

    /// Many programs exit with 0 on SIGTERM, which a Job would count as their work being complete.
    pub fn code(self) -> u8 {
        match self {
            Self::Succeeded => 0,
            Self::Stopped(0) => TERMINATED,
            Self::Failed(code) | Self::Stopped(code) => code,
        }
    }
}

//! The state of a supervised gang between its releases.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    Exit,
    commands::{Commands, ExitHandling},
    facts::{MemberId, PodId},
    stacks::{Hang, Stack},
};
use crate::{restart::RestartLimit, time::Time};

/// The slice of each, and the round that last released it.
pub(super) type Departed = BTreeMap<PodId, (usize, u64)>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// `Some` if it restarts in place.
    pub in_place: Option<RestartLimit>,
    pub progress_timeout: Option<Duration>,
    /// Until a round's first progress, if that may take longer.
    pub first_progress_timeout: Option<Duration>,
    /// The slices whose success ends its work, if that does not take all.
    pub deciding_slices: BTreeSet<usize>,
    /// The success of any one of those is enough.
    pub is_one_enough: bool,
    /// By slice: the time from SIGTERM to SIGKILL after a crash or a hang, where that is set.
    pub restart_graces: Vec<Option<Duration>>,
    /// A full round is released only after [`Gang::approve`](super::Gang::approve), as the owner may replace pods first.
    pub needs_approval: bool,
}

/// Of a gang that restarts in place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum RunState {
    #[default]
    Idle,
    Running,
    Stopped(StopCause),
    /// It has stopped, and has no restart left.
    GivenUp,
    Finished,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopCause {
    CommandFailed,
    Silent,
    /// A container has ended, and its agent with it.
    Killed,
    /// A pod was taken away, or its node is lost.
    Removed,
    Operator,
    /// A member has come or is going, and why is not known yet.
    Changed,
    /// A pod is to leave its node, though nothing has failed yet.
    BadNode,
}

impl StopCause {
    pub const ALL: [Self; 7] = [
        Self::CommandFailed,
        Self::Silent,
        Self::Killed,
        Self::Removed,
        Self::Operator,
        Self::Changed,
        Self::BadNode,
    ];
}

/// Each decision starts it afresh, so that an approval is never older than the last change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Approval {
    #[default]
    None,
    Wanted,
    Given,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Supervision {
    pub policy: Policy,
    pub state: RunState,
    /// The round that `state` is about.
    pub round: u64,
    /// Commands of this round, and of earlier ones, must stop.
    pub stopped_round: u64,
    /// The restarts that count against the limit.
    pub restarts: Vec<Time>,
    pub departed: Departed,

    // The rest is not stored.
    pub commands: Commands,
    pub ending: Ending,
    /// Pods that are being deleted, and whose kubelets are stopping them.
    pub terminating: BTreeSet<PodId>,
    /// Members of those pods that may not have had their SIGTERM, as while a `preStop` hook runs.
    pub unsignalled: BTreeSet<MemberId>,
    /// Those whose order to stop waits for that, so that all can save together.
    pub withheld: BTreeSet<MemberId>,
    /// When a member last came, went or succeeded. Each of those counts as progress.
    pub last_change: Time,
    /// When `round` was released, if this leader did that.
    pub released_at: Time,
    /// The next round is not released before this.
    pub release_after: Option<Time>,
    /// When a gang that is silent now counts as hung.
    pub hung_at: Option<Time>,
    pub restart_order: Option<(u64, String)>,
    pub may_have_finished: bool,
    pub approval: Approval,
    /// Whose orders may have changed.
    pub due: BTreeSet<MemberId>,
}

/// What is known of how the latest round ends.
#[derive(Clone, Debug, Default)]
pub(super) struct Ending {
    /// The command that ended first, whose code decides whether the restart counts.
    pub first_failure: Option<(MemberId, Exit)>,
    /// The same, but that a launcher's failure dates from its first worker's.
    pub first_to_fail: Option<(MemberId, Exit)>,
    pub is_failure_news: bool,
    pub loss: Option<(StopCause, String)>,
    /// Those that have been told to end. Their peers' failures may be due to that.
    pub leavers: BTreeSet<MemberId>,
    /// By slice, those whose commands have succeeded, even if they are gone since. Each has its completion index.
    pub succeeded: BTreeMap<usize, BTreeMap<MemberId, Option<u32>>>,
    /// The replacements of such members, which have nothing to run.
    pub stand_ins: BTreeSet<MemberId>,
    /// The latest success in the deciding slices.
    pub last_deciding_success: Time,
    /// Those that are known to have outlived their commands.
    pub survivors: BTreeSet<MemberId>,
    /// Why it was stopped, for the agents' logs.
    pub reason: String,
    /// From when the gang is found to be hung until it is stopped for that.
    pub inquiry: Option<Inquiry>,
    pub hang: Option<Hang>,
}

/// An order to take stacks, which all get before any is stopped. A rank's end would wake its peers.
#[derive(Clone, Debug)]
pub(super) struct Inquiry {
    pub id: u64,
    /// The gang's last progress, and the limit that it has passed since.
    pub since: Time,
    pub timeout: Duration,
    pub until: Time,
    pub awaited: BTreeSet<MemberId>,
    pub stacks: BTreeMap<MemberId, Vec<Stack>>,
}

impl Ending {
    pub fn is_failure_ignored(&self) -> bool {
        self.first_failure.as_ref().is_some_and(|(_, exit)| exit.handling == ExitHandling::Ignored)
    }
}

//! What supervised members say of their commands.

use std::collections::BTreeMap;

use super::{MemberId, Nonce, PodId, stacks::Inspection};
use crate::{Fingerprint, Time};

/// All that a member knows. A later one replaces it, so a new coordinator needs only the last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    /// New for each wait, and kept while the command of that wait runs.
    pub nonce: Nonce,
    /// That of its latest command, or 0.
    pub round: u64,
    pub state: CommandState,
    /// How that command ended, if nobody had told it to.
    pub exit: Option<Exit>,
    /// Its first worker's failure. That says who is named, and no more, as a wrapper may change the code or ignore it.
    pub failed_worker: Option<Box<Exit>>,
    /// Its agent sent SIGKILL in that round.
    pub was_killed: bool,
    /// How the preflight check failed when it was run again after that round, with its last lines.
    pub failed_check: Option<String>,
    /// `None` unless its command is silent, and its agent can take stacks.
    pub inspection: Option<Inspection>,
    pub pace: Pace,
    /// The last round before `round` in which its command failed, and how. Only a stream's first report has it.
    pub earlier_failure: Option<Box<(u64, Exit)>>,
}

/// The progress of a member's command, or of the one that it waits to start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pace {
    #[default]
    Unwatched,
    /// It has shown none in this round.
    Awaited,
    Recent,
    /// It has shown none since then, which is some time ago but may be within the timeout.
    Quiet(Time),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandState {
    /// No process of it is left, and it wants a seat.
    Waiting,
    Running,
    /// It has shown no progress since then, which is the timeout or longer.
    Silent(Time),
    /// Its agent has got a signal to end within the last grace period, and will do so with it.
    Leaving,
    /// A process has outlived SIGKILL.
    Unkillable,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exit {
    pub code: i32,
    pub at: Time,
    pub details: ExitDetails,
    pub handling: ExitHandling,
}

/// What an agent has found out about its command's end.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExitDetails {
    /// The command's last lines.
    pub stderr: String,
    /// The kernel killed one of the container's processes for memory while the command ran.
    pub ran_out_of_memory: bool,
}

/// What the Job's `podFailurePolicy` says of an exit code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ExitHandling {
    #[default]
    Counted,
    /// It is retried, and counts against no limit.
    Ignored,
    /// It is not retried.
    Fatal,
}

/// The reports of the members that are connected, with sums that make a decision cost O(1).
#[derive(Clone, Debug, Default)]
pub(super) struct Commands {
    /// Each with whether it is about a command that the gang has released, from a pod that is still the gang's.
    reports: BTreeMap<MemberId, (Report, bool)>,
    /// Those that do not wait. Some process of theirs may be alive.
    pub unstopped: i64,
    /// Of the released ones, those that show progress, and those that do not.
    pub active: i64,
    pub silent: i64,
    /// Those of the silent that are known to have shown none in this round.
    pub starting: i64,
    /// Of all the released that do not wait, those of which that is known, and those that are known to have shown some.
    pub awaited: i64,
    pub progressed: i64,
    /// By slice, the released ones that have ended with 0.
    succeeded: BTreeMap<usize, i64>,
}

impl Commands {
    /// Returns the report that it replaces.
    pub fn set(&mut self, member: MemberId, report: Report, is_released: bool) -> Option<Report> {
        let old = self.remove(member);
        self.count(member, &report, is_released, 1);
        self.reports.insert(member, (report, is_released));
        old
    }

    pub fn remove(&mut self, member: MemberId) -> Option<Report> {
        let (report, is_released) = self.reports.remove(&member)?;
        self.count(member, &report, is_released, -1);
        Some(report)
    }

    pub fn get(&self, member: MemberId) -> Option<&Report> {
        self.reports.get(&member).map(|(report, _)| report)
    }

    pub fn iter(&self) -> impl Iterator<Item = (MemberId, &Report)> + Clone {
        self.reports.iter().map(|(&member, (report, _))| (member, report))
    }

    pub fn of_pod(&self, slice: usize, pod: PodId) -> impl Iterator<Item = (MemberId, &Report)> {
        let [first, last] = [0, usize::MAX].map(|container| MemberId { slice, pod, container });
        self.reports.range(first..=last).map(|(&member, (report, _))| (member, report))
    }

    pub fn succeeded(&self, slice: usize) -> i64 {
        self.succeeded.get(&slice).copied().unwrap_or_default()
    }

    /// Those that [`Self::succeeded`] counts.
    pub fn successes(&self, slice: usize) -> impl Iterator<Item = &MemberId> {
        let first = MemberId { slice, pod: Fingerprint([0; _]), container: 0 };
        let reports = self.reports.range(first..).take_while(move |(member, _)| member.slice == slice);
        reports
            .filter(|(_, (report, is_released))| *is_released && report.has_succeeded())
            .map(|(member, _)| member)
    }

    /// The pod's commands no longer count as the gang's, though they may still run.
    pub fn disown(&mut self, slice: usize, pod: PodId) {
        for (member, report) in Vec::from_iter(self.of_pod(slice, pod).map(|(id, it)| (id, it.clone()))) {
            self.set(member, report, false);
        }
    }

    fn count(&mut self, member: MemberId, report: &Report, is_released: bool, times: i64) {
        self.unstopped += times * i64::from(report.state != CommandState::Waiting);
        match report.pace {
            _ if !is_released || report.state == CommandState::Waiting => {}
            Pace::Unwatched => {}
            Pace::Awaited => self.awaited += times,
            Pace::Recent | Pace::Quiet(_) => self.progressed += times,
        }
        match (report.state, report.exit.as_ref().map(|exit| exit.code)) {
            _ if !is_released => {}
            (_, Some(0)) => *self.succeeded.entry(member.slice).or_default() += times,
            (CommandState::Running | CommandState::Leaving, None) => self.active += times,
            (CommandState::Silent(_), None) => {
                self.silent += times;
                self.starting += times * i64::from(report.pace == Pace::Awaited);
            }
            _ => {}
        }
    }
}

impl Report {
    pub fn has_succeeded(&self) -> bool {
        self.exit.as_ref().is_some_and(|exit| exit.code == 0)
    }

    /// Its command has ended by itself, and not with 0.
    pub fn failure(&self) -> Option<&Exit> {
        self.exit.as_ref().filter(|exit| exit.code != 0)
    }
}

//! When a gang counts as hung. In a collective all ranks stall together, and most never print.

use std::time::Duration;

use super::{
    CommandState, Decision, FailureReason, Gang, MemberId, Pace, Report,
    run_state::{Inquiry, RunState},
    slice::Member,
    stacks::{Hang, Suspicion},
};
use crate::{
    Time,
    text::{printable, some_of},
    time::Brief,
};

/// Lets commands that were waiting for a paused coordinator show progress again.
const CONFIRMED_AFTER: Duration = Duration::from_millis(500);
/// Whatever a member says that it needs for its stacks.
const LONGEST_INQUIRY: Duration = Duration::from_secs(120);

impl Gang {
    /// After a decision that is due to a hang.
    pub fn hang(&self) -> Option<&Hang> {
        self.supervision.ending.hang.as_ref()
    }

    /// Its commands are watched for progress, and none has shown any in this round.
    pub fn is_starting(&self) -> bool {
        self.supervision.commands.awaited > 0 && self.supervision.commands.progressed == 0
    }

    /// Zero while some member has not said that it is quiet. `None` unless commands run that are watched.
    pub fn time_without_progress(&self, now: Time) -> Option<Duration> {
        let running = self.reports().filter(|(_, report)| report.state != CommandState::Waiting);
        let times = running.filter_map(|(_, report)| match (report.pace, report.state) {
            (Pace::Quiet(since), _) | (_, CommandState::Silent(since)) => Some(now.since(since)),
            (Pace::Recent, _) => Some(Duration::ZERO),
            (Pace::Awaited | Pace::Unwatched, _) => None,
        });
        let released =
            Some(self.supervision.released_at).filter(|&at| self.is_starting() && at > Time::default());
        times.min().or(released.map(|at| now.since(at)))
    }

    /// Starts or stops the clock of a hang. Call before each decision.
    pub(super) fn watch_silence(&mut self, now: Time) {
        let is_watched = !self.suspended
            && self.failure.is_none()
            && matches!(self.state(), RunState::Idle | RunState::Running)
            && self.counts.waiting == 0;
        let (timeout, this) = (self.progress_limit(), &mut self.supervision);
        this.ending.inquiry.take_if(|_| {
            !is_watched || timeout.is_none() || this.commands.active + this.commands.silent == 0
        });
        // What `on-hang` makes a command print is no progress.
        if let Some(inquiry) = &this.ending.inquiry {
            this.hung_at = Some(if inquiry.awaited.is_empty() { now } else { inquiry.until });
            return;
        }
        let is_silent = timeout.is_some() && this.commands.active == 0 && this.commands.silent > 0;
        let is_starting = this.commands.starting == this.commands.silent;
        let since = if is_starting { this.last_change.max(this.released_at) } else { this.last_change };
        let due = this.hung_at.unwrap_or(now + CONFIRMED_AFTER).max(since + timeout.unwrap_or_default());
        this.hung_at = (is_watched && is_silent).then_some(due);
    }

    fn progress_limit(&self) -> Option<Duration> {
        let (policy, commands) = (&self.supervision.policy, &self.supervision.commands);
        let first = policy.first_progress_timeout.filter(|_| commands.starting == commands.silent);
        policy.progress_timeout.map(|timeout| timeout.max(first.unwrap_or_default()))
    }

    pub(super) fn note_stacks(&mut self, member: MemberId, report: &Report) {
        let Some(inquiry) = &mut self.supervision.ending.inquiry else { return };
        let answer = report.inspection.as_ref().filter(|it| it.id == inquiry.id);
        if (answer.is_some() || report.exit.is_some()) && inquiry.awaited.remove(&member) {
            inquiry.stacks.extend(answer.map(|it| (member, it.stacks.clone())));
        }
    }

    /// For a gang that does not restart in place, or cannot just now.
    pub(super) fn fail_if_hung(&mut self, now: Time) -> Option<Decision> {
        let message = self.find_hang(now)?;
        let first = self.hang()?.suspects.first();
        let first =
            first.and_then(|(member, _)| Some((member.slice, self.slices[member.slice].spec.job?.job)));
        Some(self.fail(first.or(self.find_late_job())?, FailureReason::NoProgress, message))
    }

    /// Says so once the gang is hung and its stacks have been taken, and notes the suspects.
    pub(super) fn find_hang(&mut self, now: Time) -> Option<String> {
        self.supervision.hung_at.filter(|&due| due <= now)?;
        let inquiry = self.supervision.ending.inquiry.take().or_else(|| self.inquire(now))?;
        if !inquiry.awaited.is_empty() && now < inquiry.until {
            self.supervision.hung_at = Some(inquiry.until);
            self.supervision.due.extend(&inquiry.awaited);
            self.supervision.ending.inquiry = Some(inquiry);
            return None;
        }
        let stacks =
            inquiry.stacks.iter().flat_map(|(&member, stacks)| stacks.iter().map(move |it| (member, it)));
        // Slices are named like workers-3.
        let kind = |it: MemberId| {
            (
                self.slices.get(it.slice).and_then(|slice| Some(slice.spec.name.rsplit_once('-')?.0)),
                it.container,
            )
        };
        let (mut hang, members) =
            (Hang::of(inquiry.since, stacks, kind), Vec::from_iter(self.released_members()));
        let unheard: Vec<_> = members
            .iter()
            .filter(|&&it| self.is_out_of_reach(it))
            .map(|&it| (it, Suspicion::OutOfReach))
            .collect();
        match members[..] {
            _ if !unheard.is_empty() => hang.suspects = unheard,
            [only] if hang.suspects.is_empty() => hang.suspects.push((only, Suspicion::Alone)),
            _ => {}
        }
        let named = hang.suspects.iter().filter_map(|(member, why)| {
            let what = match why {
                Suspicion::OutOfReach => "is out of reach".into(),
                Suspicion::Alone => return None,
                Suspicion::Differs(stack) => printable(&stack.describe(), 200),
            };
            Some(format!("{} {what}", self.describe(*member)))
        });
        let named = Some(some_of(named, 2)).filter(|it| !it.is_empty()).map(|it| format!(", and {it}"));
        self.supervision.ending.hang = Some(hang);
        Some(format!(
            "no command has shown progress for {}{}",
            Brief(inquiry.timeout),
            named.unwrap_or_default()
        ))
    }

    fn inquire(&self, now: Time) -> Option<Inquiry> {
        let silent = self.supervision.commands.iter().filter_map(|(member, report)| match report.state {
            CommandState::Silent(since) => Some((member, since, report.inspection.as_ref())),
            _ => None,
        });
        let able = silent.clone().filter_map(|(member, _, inspection)| Some((member, inspection?.within)));
        Some(Inquiry {
            id: (now.0.as_micros() as u64).max(1),
            since: silent.map(|(_, since, _)| since).max()?,
            timeout: self.progress_limit()?,
            until: now
                + able.clone().map(|(_, within)| within).max().unwrap_or_default().min(LONGEST_INQUIRY),
            awaited: able.map(|(member, _)| member).collect(),
            stacks: Default::default(),
        })
    }

    /// Under `recreate`, an agent exits with its command.
    fn is_out_of_reach(&self, member: MemberId) -> bool {
        self.supervision.commands.get(member).is_none()
            && self.occupant(member).is_some_and(|it| it.runs(member.container))
    }

    fn released_members(&self) -> impl Iterator<Item = MemberId> {
        let slices = self.slices.iter().enumerate();
        let occupants =
            slices.flat_map(|(slice, it)| it.occupants.iter().map(move |(&pod, it)| (slice, pod, it)));
        occupants.flat_map(|(slice, pod, occupant)| {
            let released =
                occupant.members.iter().enumerate().filter(|(_, it)| matches!(it, Member::Released(_)));
            released.map(move |(container, _)| MemberId { slice, pod, container })
        })
    }
}

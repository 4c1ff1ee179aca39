//! When a gang counts as hung. In a collective all ranks stall together, and most never print.

use std::time::Duration;

use super::{CommandState, Decision, FailureReason, Gang, MemberId, run_state::RunState, slice::Member};
use crate::{Time, text::some_of, time::Brief};

/// Lets commands that were waiting for a paused coordinator show progress again.
const CONFIRMED_AFTER: Duration = Duration::from_millis(500);
/// Those that fell silent this close together cannot be told apart.
const AT_ONCE: Duration = Duration::from_millis(250);

impl Gang {
    /// After a decision that is due to a hang: who fell silent first, and when. `None` is for one that is out of reach.
    pub fn silent_first(&self) -> &[(MemberId, Option<Time>)] {
        &self.supervision.ending.silent_first
    }

    /// Starts or stops the clock of a hang. Call before each decision.
    pub(super) fn watch_silence(&mut self, now: Time) {
        let is_watched = !self.suspended
            && self.failure.is_none()
            && matches!(self.state(), RunState::Idle | RunState::Running)
            && self.counts.waiting == 0;
        let this = &mut self.supervision;
        let is_silent =
            this.policy.progress_timeout.is_some() && this.commands.active == 0 && this.commands.silent > 0;
        let earliest = this.last_change + this.policy.progress_timeout.unwrap_or_default();
        let due = this.hung_at.unwrap_or(now + CONFIRMED_AFTER).max(earliest);
        this.hung_at = (is_watched && is_silent).then_some(due);
    }

    /// For a gang that does not restart in place, or cannot just now.
    pub(super) fn fail_if_hung(&mut self, now: Time) -> Option<Decision> {
        let message = self.find_hang(now)?;
        let first = self
            .silent_first()
            .first()
            .and_then(|(member, _)| Some((member.slice, self.slices[member.slice].spec.job?.job)));
        Some(self.fail(first.or(self.find_late_job())?, FailureReason::NoProgress, message))
    }

    /// Says so if the gang is hung, and notes the suspects.
    pub(super) fn find_hang(&mut self, now: Time) -> Option<String> {
        self.supervision.hung_at.filter(|&due| due <= now)?;
        let mut suspects: Vec<_> =
            self.released_members().filter_map(|member| self.silence_of(member)).collect();
        suspects.sort_by_key(|&(member, since)| {
            (since, self.place_of(member.slice, member.pod).map(|it| it.rank))
        });
        let first = suspects.first().and_then(|&(_, since)| since);
        suspects.retain(|&(_, since)| since <= first.map(|first| first + AT_ONCE));
        let names = some_of(suspects.iter().map(|&(member, _)| self.describe(member)), 3);
        self.supervision.ending.silent_first = suspects;
        let timeout = Brief(self.supervision.policy.progress_timeout?);
        Some(format!("no command has shown progress for {timeout}, and {names} fell silent first"))
    }

    fn silence_of(&self, member: MemberId) -> Option<(MemberId, Option<Time>)> {
        match self.supervision.commands.get(member).map(|report| report.state) {
            Some(CommandState::Silent(since)) => Some((member, Some(since))),
            Some(_) => None,
            // Under `recreate`, an agent exits with its command.
            None => self.occupant(member)?.runs(member.container).then_some((member, None)),
        }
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

//! How a round ends.

use std::collections::BTreeSet;

use super::{
    Gang, JobId, MemberId, OpenRound, Phase, Presence, Rejoin,
    decision::{Decision, Failure, FailureReason, Overdue, Override},
    facts::PodId,
    ranks::{Extension, Ranks},
    run_state::Approval,
    slice::{Counts, Slice},
};
use crate::{Time, time::Brief};

impl Gang {
    /// Ends the round if it is due. After `Some`, store the record and call [`Gang::stored`].
    pub fn decide(&mut self, now: Time) -> Option<Decision> {
        if self.to_notify.is_some() {
            return None;
        }
        let approval = std::mem::take(&mut self.supervision.approval);
        self.failure.take_if(|failure| !failure.stands(&self.slices));
        self.supervision.release_after.take_if(|due| *due <= now);
        self.keep_clock(now);
        self.watch_silence(now);
        // Drop an override that cannot apply now, so that it does not release pods that arrive later.
        let order = self.pending_override.take().filter(|(round, _)| *round == self.next_round());
        let overdue = self.pending_overdue.take().filter(|(round, _)| *round == self.next_round());
        let fault = self.pending_fault.take();
        if self.suspended || self.failure.is_some() {
            return None;
        }
        if let Some(fault) = fault.filter(|fault| fault.stands(&self.slices)) {
            return Some(self.fail((fault.slice, fault.job), fault.reason, fault.message));
        }

        let ending = self.end_run(now).or_else(|| self.fail_if_hung(now));
        if let Some(decision) = ending.or_else(|| self.obey(order?.1, now)) {
            return Some(decision);
        }

        let counts = self.counts;
        let beside_peers = counts.running > 0;
        if counts.unrankable_slices > 0 {
            return self.fail_for_lost_ranks();
        }
        if !self.is_record_unwritable && (counts.passing > 0 || (counts.free > 0 && beside_peers)) {
            self.release(|slice, pod| {
                slice.is_later_wave(pod) || (slice.spec.rejoin == Rejoin::Free && beside_peers)
            });
            self.open.take_if(|_| self.counts.waiting == 0);
            return Some(Decision::Passed);
        }
        if (counts.in_step > 0 && beside_peers) || (counts.out_of_step > 0 && counts.expected > 1) {
            return self.fail_out_of_step();
        }
        // A surplus pod that has not arrived again may still run its command.
        let is_full = counts.unfilled_slices == 0 && !(self.is_stopped() && counts.present > counts.arrived);
        if !self.is_record_unwritable && counts.waiting > 0 && is_full && !self.awaits_old_commands() {
            let refusal = self.fail_if_short().or_else(|| self.give_up_if_spent(now));
            let may_release = !self.is_paused && self.short_slices().is_empty();
            return refusal.or_else(|| may_release.then(|| self.release_if_approved(approval, now))?);
        }
        // All run with no round of this run: they were bypassed, or a suspension never reached them.
        if counts.unfilled_slices == 0 && counts.unreleased_slices > 0 && beside_peers {
            self.mark_released();
        }
        if self.round_deadline().is_some_and(|deadline| deadline <= now) {
            return self.time_out();
        }
        self.end_wait(overdue?.1)
    }

    fn end_wait(&mut self, overdue: Overdue) -> Option<Decision> {
        match overdue {
            Overdue::Peer if self.may_go_on() && !self.is_record_unwritable => {
                let pods = self.release(|slice, _| slice.spec.rejoin == Rejoin::Alone);
                self.open.take_if(|_| self.counts.waiting == 0);
                Some(Decision::WentOn(pods))
            }
            Overdue::Error { slice, message }
                if self.counts.running == 0 && self.counts.unfilled_slices > 0 =>
            {
                let named = self.slices.iter().position(|it| it.spec.name == slice);
                let named = named.and_then(|number| Some((number, self.slices[number].spec.job?.job)));
                Some(self.fail(named.or(self.find_late_job())?, FailureReason::TimedOut, message))
            }
            _ => None,
        }
    }

    /// Whether the gang has run, and a member waits that needs no peer to start again with it.
    pub fn may_go_on(&self) -> bool {
        let waits_alone = |slice: &Slice| slice.spec.rejoin == Rejoin::Alone && slice.counts().waiting > 0;
        self.counts.released_slices > 0 && self.slices.iter().any(waits_alone)
    }

    /// Whether the last decision would have been a release, but for [`Self::approve`].
    pub fn awaits_approval(&self) -> bool {
        self.supervision.approval == Approval::Wanted
    }

    /// Lets the next decision release the round.
    pub fn approve(&mut self) {
        self.supervision.approval = Approval::Given;
    }

    fn release_if_approved(&mut self, approval: Approval, now: Time) -> Option<Decision> {
        if approval == Approval::Given || !self.supervision.policy.needs_approval {
            return Some(self.release_round(now));
        }
        self.supervision.approval = Approval::Wanted;
        // Pods that the owner replaces have the whole timeout.
        self.open.iter_mut().for_each(|open| open.was_stopping = true);
        None
    }

    /// When to call [`Gang::decide`] even if nothing changes.
    pub fn deadline(&self) -> Option<Time> {
        [self.round_deadline(), self.supervision.hung_at, self.supervision.release_after]
            .into_iter()
            .flatten()
            .min()
    }

    fn round_deadline(&self) -> Option<Time> {
        let open = self.open?;
        Some((open.since + self.timeout?).max(open.grace))
    }

    /// Carries on the clock of a round that an earlier owner opened at `since`. Members have until
    /// `grace` to reconnect before an overdue round times out.
    pub fn resume_clock(&mut self, since: Time, grace: Time) {
        self.open = self.open_round(since, |slice| slice.spec.job.is_some());
        if let Some(open) = &mut self.open {
            open.grace = grace;
        }
    }

    /// Starts the clock of `round`, unless it runs, for a member that is known to wait and has not arrived.
    pub fn start_clock(&mut self, round: u64, since: Time) {
        if self.open.is_none() && round == self.next_round() {
            self.open = self
                .open_round(since, |slice| slice.spec.job.is_some() && slice.counts().unfilled_slices > 0);
        }
    }

    fn obey(&mut self, order: Override, now: Time) -> Option<Decision> {
        match order {
            Override::Release => {
                (self.counts.waiting > 0 && !self.is_record_unwritable && !self.awaits_old_commands())
                    .then(|| self.release_round(now))
            }
            Override::Abort(_) if self.progress().phase != Phase::Waiting => None,
            Override::Abort(message) => {
                Some(self.fail(self.find_late_job()?, FailureReason::Aborted, message))
            }
        }
    }

    fn keep_clock(&mut self, now: Time) {
        // With nobody held, a timeout could only kill work that runs, as after an operator's bypass.
        let is_moot =
            self.counts.waiting == 0 && (self.counts.unfilled_slices == 0 || self.counts.running > 0);
        let stopped = self.suspended || self.failure.is_some() || is_moot;
        let slices = &self.slices;
        self.open.take_if(|open| stopped || slices[open.opener].run() != open.run);
        if self.open.is_none() && !stopped && self.counts.waiting > 0 {
            self.open = self.open_round(now, |slice| slice.counts().waiting > 0);
        }
        // Commands that are being stopped have a deadline of their own, and may need all of it to save.
        let is_stopping = self.is_stopped() && self.has_old_commands();
        if let Some((open, timeout)) = self.open.as_mut().zip(self.timeout) {
            if is_stopping || open.was_stopping {
                open.grace = open.grace.max(now + timeout);
            }
            open.was_stopping = is_stopping;
        }
    }

    fn open_round(&self, since: Time, is_opener: impl Fn(&Slice) -> bool) -> Option<OpenRound> {
        let opener = self.slices.iter().position(is_opener)?;
        Some(OpenRound { since, grace: since, was_stopping: false, opener, run: self.slices[opener].run() })
    }

    fn release_round(&mut self, now: Time) -> Decision {
        self.rounds += 1;
        let waited = self.open.take().map(|open| now.since(open.since)).unwrap_or_default();
        let left_empty = u32::try_from(self.counts.expected - self.counts.arrived).unwrap_or_default();
        self.begin_run(now);
        let seats = self.release(|_, _| true);
        self.mark_released();
        Decision::Released { round: self.rounds, seats, waited, left_empty }
    }

    pub(super) fn mark_released(&mut self) {
        for number in 0..self.slices.len() {
            if self.slices[number].released_run != self.slices[number].run() {
                self.change_slice(number, |slice| slice.revise(|slice| slice.released_run = slice.run()));
            }
        }
    }

    /// Releases the waiting members of the pods that `goes` picks, and counts those pods.
    fn release(&mut self, goes: impl Fn(&Slice, &Presence) -> bool) -> usize {
        let round = self.rounds;
        let extensions = self.lay_out_ranks(self.slices.iter().any(|slice| slice.has_ranks_in_use(&goes)));
        let mut to_notify = Vec::new();
        for number in 0..self.slices.len() {
            self.change_slice(number, |slice| {
                let released = slice.release(round, &goes).into_iter();
                to_notify.extend(released.map(|(pod, container)| MemberId { slice: number, pod, container }));
            });
        }
        let seats = to_notify.chunk_by(|a, b| (a.slice, a.pod) == (b.slice, b.pod)).count();
        self.ranks = Ranks::new(&self.slices, extensions, |_, slice| slice.first_address());
        self.to_notify = Some(to_notify.into_iter().collect());
        seats
    }

    fn fail_out_of_step(&mut self) -> Option<Decision> {
        let has_newcomer = |counts: Counts| counts.in_step > 0 || counts.out_of_step > 0;
        let culprit = self.slices.iter().find(|slice| has_newcomer(slice.counts()))?;
        let message = format!(
            "a pod of {} started again while its peers ran on, and rejoin is gang, so all restart in step",
            culprit.spec.name
        );
        // Failing a Job in which nothing runs would change nothing where only that Job is restarted.
        let must_restart = |counts: Counts| counts.running > 0 || counts.out_of_step > 0;
        let victim = self
            .find_job(|counts| has_newcomer(counts) && must_restart(counts))
            .or_else(|| self.find_job(must_restart))?;
        Some(self.fail(victim, FailureReason::OutOfStep, message))
    }

    /// Its members would be told a size that they can never reach.
    fn fail_if_short(&mut self) -> Option<Decision> {
        let cannot_be_remade =
            |&number: &usize| !self.restarts_in_place() || self.slices[number].spec.has_failed_seats;
        let number = self.short_slices().into_iter().find(cannot_be_remade)?;
        let short = &self.slices[number];
        let message = format!(
            "{} of the {} pods of {} have finished and do not start again, and {}, so all restart in step",
            short.spec.width - short.spec.wanted,
            short.spec.width,
            short.spec.name,
            if self.restarts_in_place() { "a restart in place needs all" } else { "rejoin is gang" }
        );
        let victim =
            short.spec.job.map(|run| (number, run.job)).or(self.find_job(|counts| counts.in_step > 0))?;
        Some(self.fail(victim, FailureReason::OutOfStep, message))
    }

    /// For a gang that restarts in place and is ready to, but for these slices. Each lacks a pod that its Job has
    /// counted as complete, so the owner has that Job made again.
    pub fn slices_to_remake(&self) -> Vec<usize> {
        let is_ready = self.restarts_in_place()
            && !self.suspended
            && self.failure.is_none()
            && self.to_notify.is_none()
            && self.counts.unfilled_slices == 0
            && self.supervision.commands.unstopped == 0;
        let short = if is_ready { self.short_slices() } else { Vec::new() };
        short.into_iter().filter(|&number| !self.slices[number].spec.has_failed_seats).collect()
    }

    /// Those whose finished pods the waiting members need.
    fn short_slices(&self) -> Vec<usize> {
        let waits = |slice: &&Slice| slice.counts().in_step > 0;
        let groups: BTreeSet<_> = self.slices.iter().filter(waits).map(|slice| &slice.spec.group).collect();
        let is_short = |slice: &Slice| slice.is_short() && groups.contains(&slice.spec.group);
        (0..self.slices.len()).filter(|&number| is_short(&self.slices[number])).collect()
    }

    /// Any rank that the newcomer got could be one that a running peer has.
    fn fail_for_lost_ranks(&mut self) -> Option<Decision> {
        let victim = self.find_job(|counts| counts.unrankable_slices > 0)?;
        let message = format!(
            "a pod of {} needs a rank, and those of its running peers were lost with the record, so all restart in step",
            self.slices[victim.0].spec.name
        );
        Some(self.fail(victim, FailureReason::OutOfStep, message))
    }

    fn time_out(&mut self) -> Option<Decision> {
        let progress = self.progress();
        let message = format!(
            "timed out after {} with {} of {} arrived; missing: {}",
            Brief(self.timeout?),
            progress.arrived,
            progress.expected,
            if self.explanation.is_empty() { self.describe_shortfalls() } else { self.explanation.clone() }
        );
        let Some(victim) = self.find_late_job() else {
            self.open = None;
            return None;
        };
        Some(self.fail(victim, FailureReason::TimedOut, message))
    }

    /// So that a failure policy's targets apply to the one at fault.
    pub(super) fn find_late_job(&self) -> Option<(usize, JobId)> {
        self.find_job(|counts| counts.unfilled_slices > 0).or_else(|| self.find_job(|_| true))
    }

    fn find_job(&self, wanted: impl Fn(Counts) -> bool) -> Option<(usize, JobId)> {
        let slices = self.slices.iter().enumerate().filter(|(_, slice)| wanted(slice.counts()));
        slices.filter_map(|(number, slice)| Some((number, slice.spec.job?.job))).next()
    }

    pub(super) fn fail(
        &mut self,
        (slice, job): (usize, JobId),
        reason: FailureReason,
        message: String,
    ) -> Decision {
        let failure = Failure { reason, message, slice, job };
        self.rounds += 1;
        self.open = None;
        self.to_notify = Some(Default::default());
        self.failure = Some(failure.clone());
        Decision::Failed(failure)
    }
}

impl Gang {
    /// The pods that the record has a release for.
    pub fn released_pods(&self, slice: usize) -> impl Iterator<Item = PodId> {
        let occupants = self.slices.get(slice).into_iter().flat_map(|slice| &slice.occupants);
        occupants.filter(|(_, occupant)| occupant.place.is_some()).map(|(&pod, _)| pod)
    }

    /// Gives every seat a rank. With `keeps_ranks`, none that has one gets another.
    pub(super) fn lay_out_ranks(&mut self, keeps_ranks: bool) -> Vec<Extension> {
        if !keeps_ranks {
            self.slices.iter_mut().for_each(|slice| slice.released_width = slice.spec.width);
            return Vec::new();
        }
        let mut extensions: Vec<_> = self.ranks.extensions().cloned().collect();
        let mut widths: Vec<_> = self.slices.iter().map(|slice| slice.released_width).collect();
        extensions.iter().for_each(|extension| widths[extension.slice] = extension.seats.end);
        let seats = self.slices.iter().zip(widths).map(|(slice, width)| width..slice.spec.width);
        let grown = seats.enumerate().filter(|(_, seats)| !seats.is_empty());
        extensions.extend(grown.map(|(slice, seats)| Extension { slice, seats }));
        extensions
    }
}

//! When a gang that restarts in place stops, starts again, finishes or gives up.

use std::time::Duration;

use super::{
    CommandState, Decision, FailureReason, Gang, MemberId, StopCause,
    run_state::{Ending, RunState},
    slice::Member,
};
use crate::{Time, restart::describe_exit, text::printable};

/// No limit ends the restarts for an exit code that is ignored, so they must not come in a storm.
const SHORTEST_IGNORED_ROUND: Duration = Duration::from_secs(1);

impl Gang {
    /// Ends a round whose commands run, if it has failed or its work is done.
    pub(super) fn end_run(&mut self, now: Time) -> Option<Decision> {
        let state = self.state();
        let may_have_finished = std::mem::take(&mut self.supervision.may_have_finished);
        // Whatever has been lost meanwhile, work that is done is not run again.
        if may_have_finished && self.has_finished(state) {
            return Some(self.finish());
        }
        if state != RunState::Running {
            return None;
        }
        // A restart that could not be stored is left to the rule, which fails the attempt.
        let (cause, message) = self.why_stop(now).filter(|_| !self.is_record_unwritable)?;
        Some(self.stop(cause, message))
    }

    /// Ends the work of a running gang whose absent members nobody can ask how their commands ended. Call
    /// [`Gang::stored`] next.
    pub fn finish(&mut self) -> Decision {
        self.connected().into_iter().for_each(|(member, _)| self.set_member(member, |_| Member::Absent));
        self.set_stopped(false);
        self.open = None;
        self.enter(RunState::Finished);
        Decision::Finished
    }

    /// Whether the next round must wait. Any command of an earlier round is told to stop.
    pub(super) fn awaits_old_commands(&mut self) -> bool {
        if self.has_old_commands() && self.supervision.stopped_round != self.rounds {
            self.supervision.stopped_round = self.rounds;
            self.review_orders();
        }
        self.has_old_commands() || self.supervision.release_after.is_some()
    }

    pub(super) fn has_old_commands(&self) -> bool {
        let this = &self.supervision;
        self.restarts_in_place() && (this.commands.unstopped > 0 || !this.terminating.is_empty())
    }

    /// For a full round. It is decided only now, as a member that never came back shows that its node was at fault.
    pub(super) fn give_up_if_spent(&mut self, now: Time) -> Option<Decision> {
        let limit = self.supervision.policy.in_place?;
        self.supervision.restarts.retain(|&restart| restart + limit.within > now);
        if self.state() == RunState::GivenUp && self.counts.unreleased_slices == 0 {
            let message = format!("the gang is past its restart-limit of {limit}: failing the attempt");
            return Some(self.fail(self.find_late_job()?, FailureReason::RestartLimit, message));
        }
        if !self.is_restart_charged() || self.supervision.restarts.len() < limit.count as usize {
            return None;
        }
        self.enter(RunState::GivenUp);
        let failed = self.reports().filter(|(member, report)| self.must_exit(*member, report));
        for member in Vec::from_iter(failed.map(|(member, _)| member)) {
            self.set_member(member, |_| Member::Absent);
        }
        Some(Decision::GivenUp(limit))
    }

    /// Call as a round is released, before its slices are marked so.
    pub(super) fn begin_run(&mut self, now: Time) {
        if self.is_restart_charged() {
            self.supervision.restarts.push(now);
        }
        self.set_stopped(false);
        self.prune_departed();
        let this = &mut self.supervision;
        (this.round, this.released_at, this.ending) = (self.rounds, now, Ending::default());
        if this.policy.in_place.is_some() {
            this.state = RunState::Running;
        }
    }

    pub(super) fn set_stopped(&mut self, is_stopped: bool) {
        for number in 0..self.slices.len() {
            if self.slices[number].is_stopped != is_stopped {
                self.change_slice(number, |slice| slice.revise(|slice| slice.set_stopped(is_stopped)));
            }
        }
    }

    /// If a Job is new, JobSet has already counted this failure as a restart.
    fn is_restart_charged(&self) -> bool {
        self.has_failed() && self.counts.unreleased_slices == 0
    }

    fn why_stop(&mut self, now: Time) -> Option<(StopCause, String)> {
        let Ending { loss, first_failure, leavers, .. } = &self.supervision.ending;
        let order = self.supervision.restart_order.as_ref();
        Some(match (loss, first_failure, order.filter(|(round, _)| *round == self.supervision.round)) {
            (Some(loss), ..) => loss.clone(),
            (_, Some(_), _) if !leavers.is_empty() => {
                (StopCause::Changed, "a member is being terminated".into())
            }
            (_, Some((member, exit)), _) => {
                (StopCause::CommandFailed, format!("{} {}", self.describe(*member), describe_exit(exit.code)))
            }
            (.., Some((_, words))) => (StopCause::Operator, words.clone()),
            _ if self.counts.waiting > 0 => (StopCause::Changed, "a new member has arrived".into()),
            _ => (StopCause::Silent, self.find_hang(now)?),
        })
    }

    fn stop(&mut self, cause: StopCause, message: String) -> Decision {
        self.supervision.stopped_round = self.rounds;
        self.supervision.ending.reason.clone_from(&message);
        self.supervision.ending.inquiry = None;
        if self.supervision.ending.is_failure_ignored() {
            let earliest = Some(self.supervision.released_at + SHORTEST_IGNORED_ROUND);
            self.supervision.release_after = self.supervision.release_after.max(earliest);
        }
        self.set_stopped(true);
        let waiting =
            self.reports().filter(|(_, report)| report.state == CommandState::Waiting && report.round == 0);
        for (member, nonce) in Vec::from_iter(waiting.map(|(member, report)| (member, report.nonce))) {
            self.arrive(member, nonce);
        }
        self.enter(RunState::Stopped(cause));
        Decision::Stopped { round: self.supervision.round, cause, message }
    }

    fn enter(&mut self, state: RunState) {
        (self.supervision.state, self.to_notify) = (state, Some(Default::default()));
        self.review_orders();
    }

    fn has_finished(&self, state: RunState) -> bool {
        let this = &self.supervision;
        let is_none_left =
            this.commands.active + this.commands.silent == 0 && this.ending.first_failure.is_none();
        let have_all_succeeded = || is_none_left && (0..self.slices.len()).all(|slice| self.is_done(slice));
        match state {
            RunState::Running | RunState::Stopped(StopCause::CommandFailed) => {
                have_all_succeeded() || self.has_met_success_policy()
            }
            RunState::Stopped(_) => have_all_succeeded(),
            RunState::Idle | RunState::GivenUp | RunState::Finished => false,
        }
    }

    /// After a failure or a loss, or while a member is being terminated, a command may exit with 0 only because it
    /// has given up or saved its work.
    fn has_met_success_policy(&self) -> bool {
        let (policy, ending) = (&self.supervision.policy, &self.supervision.ending);
        let mut are_done = policy.deciding_slices.iter().map(|&slice| self.is_done(slice));
        !policy.deciding_slices.is_empty()
            && ending.loss.is_none()
            && ending.leavers.is_empty()
            && ending.first_failure.as_ref().is_none_or(|(_, exit)| exit.at >= ending.last_deciding_success)
            && if policy.is_one_enough { are_done.any(|it| it) } else { are_done.all(|it| it) }
    }

    /// Either this leader has heard of every seat's success, or each pod that the Job still wants or has shows one.
    fn is_done(&self, number: usize) -> bool {
        let Some(slice) = self.slices.get(number) else { return false };
        let (this, members) = (&self.supervision, |seats: u32| seats as usize * slice.spec.members_per_seat);
        let heard = this.ending.succeeded.get(&number).map_or(0, |members| members.len());
        let is_here = |member: &&MemberId| member.slice == number && self.is_present(**member);
        let stand_ins = this.ending.stand_ins.iter().filter(is_here).count();
        // A stream can outlast its pod, whose success the Job has then counted already.
        let are_shown = |wanted: usize| {
            this.commands.succeeded(number) as usize + stand_ins >= wanted
                && this.commands.successes(number).filter(is_here).count() + stand_ins >= wanted
        };
        // A pod that is being scaled away may have succeeded, while one that stays was stopped.
        let is_in_doubt = self.is_stopped() && slice.spec.width < slice.released_width;
        // After its first success a work queue wants no pod, while the others still work.
        let unfinished = slice.spec.wanted.max(slice.counts().present as u32);
        heard >= members(slice.spec.width.max(slice.released_width))
            || (!is_in_doubt && are_shown(members(unfinished)))
    }

    /// Like `train-w-0-1-x7k2p (rank 1)`.
    pub fn describe(&self, member: MemberId) -> String {
        let name = self.occupant(member).map(|it| it.name()).filter(|name| !name.is_empty());
        let rank = self.place_of(member.slice, member.pod).map(|told| format!(" (rank {})", told.rank));
        format!("{}{}", printable(name.unwrap_or("a member"), 100), rank.unwrap_or_default())
    }
}

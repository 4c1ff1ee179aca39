//! When a gang that restarts in place stops, starts again, finishes or gives up.

use super::{
    Decision, FailureReason, Gang, MemberId,
    slice::Member,
    supervision::{Ending, Stage, StopCause},
};
use crate::{Time, restart::describe_exit, text::printable};

impl Gang {
    /// Ends a round whose commands run, if it has failed or its work is done.
    pub(super) fn end_run(&mut self, now: Time) -> Option<Decision> {
        if self.stage() != Stage::Running {
            return None;
        }
        // A restart that could not be stored is left to the rule, which fails the attempt.
        if let Some((cause, message)) = self.why_stop(now).filter(|_| !self.is_blocked) {
            return Some(self.stop(cause, message));
        }
        (std::mem::take(&mut self.supervision.may_have_finished) && self.has_finished()).then(|| {
            self.enter(Stage::Finished);
            Decision::Finished
        })
    }

    /// Whether a command of an earlier round may still run. If so, it is told to stop.
    pub(super) fn awaits_old_commands(&mut self) -> bool {
        let this = &mut self.supervision;
        let awaits =
            this.policy.in_place.is_some() && (this.commands.unstopped > 0 || !this.terminating.is_empty());
        if awaits && std::mem::replace(&mut this.stopped_round, self.rounds) != self.rounds {
            self.review_orders();
        }
        awaits
    }

    /// For a full round. It is decided only now, as a member that never came back shows that its node was at fault.
    pub(super) fn give_up_if_spent(&mut self, now: Time) -> Option<Decision> {
        let limit = self.supervision.policy.in_place?;
        self.supervision.restarts.retain(|&restart| restart + limit.within > now);
        if self.stage() == Stage::GivenUp && self.counts.unreleased_slices == 0 {
            let message = format!("the gang is past its restart-limit of {limit}: failing the attempt");
            return Some(self.fail(self.find_late_job()?, FailureReason::RestartLimit, message));
        }
        if !self.is_restart_charged() || self.supervision.restarts.len() < limit.count as usize {
            return None;
        }
        self.enter(Stage::GivenUp);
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
        let this = &mut self.supervision;
        (this.round, this.ending) = (self.rounds, Ending::default());
        if this.policy.in_place.is_some() {
            this.stage = Stage::Running;
        }
    }

    pub(super) fn set_stopped(&mut self, is_stopped: bool) {
        for number in 0..self.slices.len() {
            if self.slices[number].is_stopped != is_stopped {
                self.change_slice(number, |slice| slice.revise(|slice| slice.set_stopped(is_stopped)));
            }
        }
    }

    /// A new Job means that the JobSet has paid for it.
    fn is_restart_charged(&self) -> bool {
        use StopCause::{Crashed, Killed, Silent};
        matches!(self.stage(), Stage::Stopped(Crashed | Silent | Killed))
            && self.counts.unreleased_slices == 0
    }

    fn why_stop(&mut self, now: Time) -> Option<(StopCause, String)> {
        let Ending { loss, first_failure, has_leaver, .. } = &self.supervision.ending;
        let order = self.supervision.restart_order.as_ref();
        Some(match (loss, first_failure, order.filter(|(round, _)| *round == self.supervision.round)) {
            (Some(loss), ..) => loss.clone(),
            (_, Some(_), _) if *has_leaver => (StopCause::Changed, "a member is being terminated".into()),
            (_, Some((member, exit)), _) => {
                (StopCause::Crashed, format!("{} {}", self.describe(*member), describe_exit(exit.code)))
            }
            (.., Some((_, words))) => (StopCause::Operator, words.clone()),
            _ if self.counts.waiting > 0 => (StopCause::Changed, "a new member has arrived".into()),
            _ => (StopCause::Silent, self.find_hang(now)?),
        })
    }

    fn stop(&mut self, cause: StopCause, message: String) -> Decision {
        self.supervision.stopped_round = self.rounds;
        self.supervision.ending.reason.clone_from(&message);
        self.set_stopped(true);
        self.enter(Stage::Stopped(cause));
        Decision::Stopped { round: self.supervision.round, cause, message }
    }

    fn enter(&mut self, stage: Stage) {
        (self.supervision.stage, self.to_notify) = (stage, Some(Default::default()));
        self.review_orders();
    }

    fn has_finished(&self) -> bool {
        let (policy, commands) = (&self.supervision.policy, &self.supervision.commands);
        let is_done = |number: usize| {
            let spec = self.slices.get(number).map(|slice| &slice.spec);
            spec.is_some_and(|it| {
                commands.succeeded(number) >= i64::from(it.wanted) * it.members_per_seat as i64
            })
        };
        let mut deciding = policy.deciding_slices.iter().copied();
        match () {
            () if policy.deciding_slices.is_empty() => {
                commands.active == 0 && (0..self.slices.len()).all(is_done)
            }
            () if policy.is_one_enough => deciding.any(is_done),
            () => deciding.all(is_done),
        }
    }

    /// Like `train-w-0-1-x7k2p (rank 1)`.
    pub fn describe(&self, member: MemberId) -> String {
        let name = self.occupant(member).map(|it| it.name()).filter(|name| !name.is_empty());
        let rank = self.place_of(member.slice, member.pod).map(|told| format!(" (rank {})", told.rank));
        format!("{}{}", printable(name.unwrap_or("a member"), 100), rank.unwrap_or_default())
    }
}

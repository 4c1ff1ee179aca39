//! Acts on what has gone wrong: it keeps the history, blames nodes, replaces pods and fails attempts.
//!
//! The Barrier's status is its only store. A new leader reads it, and finds the rest in the pods.

mod approval;
mod attempt;
mod bad_nodes;
mod blame;
mod calls;
mod deletion;
pub mod findings;
mod history;
mod in_place;
mod in_step;
mod preflight;
mod reach;
mod remedy;
mod replacement;
mod restart;
pub mod step;
pub mod stuck;
#[cfg(test)]
mod tests;

use std::time::Duration;

use approval::Approvals;
use attempt::AttemptFailer;
use bad_nodes::BadNodes;
use barrier_core::{
    Time,
    gang::{Decision, Failure, FailureReason, Phase, StopCause},
    text::printable,
};
use barrier_kube::{
    api::{
        history::{COMMAND_FAILED, COMPLETED, LossCause, POD_LOST, RESTARTED, Round},
        job::holds,
        remedy::{Remedy, RemedyReason, RemedyStep},
    },
    call::{ApiCall, Reply},
};
use calls::Calls;
use deletion::Deletion;
use findings::Findings;
use history::History;
use kube::ResourceExt;
use preflight::Checks;
use reach::Reach;
use restart::{Known, Restarts};
use step::Step;

use crate::{
    effect::Effect,
    rounds::{EndedRound, event_reason},
    seats::{
        loss::Loss,
        released::{losses_so_far, losses_to_nodes, lost_seats},
        suspects::MAX_SUSPECTS,
    },
};

/// Pods become overdue, and refused calls are due again, with no event to tell of it.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
/// The same for a gang that waits, in which a pod may have failed its check.
const IDLE_REVIEW_INTERVAL: Duration = Duration::from_secs(2);
/// A review looks at every pod, so the pause between two grows with the JobSet.
const PAUSE_PER_POD: Duration = Duration::from_micros(25);
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Recovery {
    history: History,
    checks: Checks,
    calls: Calls,
    /// Apart from the other calls, as a pod's name is removed right after the call that replaces it.
    unlistings: Calls,
    nodes: BadNodes,
    reach: Reach,
    restarts: Restarts,
    approvals: Approvals,
    deletions: Vec<Deletion>,
    /// When a review is due even if nothing changes.
    next_review: Option<Time>,
    pause_until: Time,
    /// Nothing has changed since the last review.
    is_reviewed: bool,
    findings: Findings,
    attempts: AttemptFailer,
    has_begun: bool,
    /// A gang has been told of a loss that stops it.
    has_stopped_gang: bool,
}

impl Recovery {
    pub fn deadline(&self, may_review: bool, now: Time) -> Option<Time> {
        let review = (may_review && !self.is_reviewed).then_some(self.pause_until);
        let deletions = self.deletions.iter().map(|deletion| deletion.due);
        deletions
            .chain(self.approvals.deadline(now))
            .chain(self.next_review)
            .chain(review)
            .chain(self.attempts.deadline(now))
            .min()
    }

    /// `None` until the latest change has been reviewed.
    pub fn findings(&self) -> Option<&Findings> {
        self.is_reviewed.then_some(&self.findings)
    }

    /// As it is now, with the number of entries that this leader has added.
    pub fn history(&self) -> (&[Round], usize) {
        (self.history.rounds(), self.history.added)
    }

    pub fn take_reply(&mut self, reply: Reply, step: &mut Step) {
        match reply.request {
            ApiCall::UnlistPod(_) => self.unlistings.take_reply(reply, step),
            _ if self.attempts.calls.has_sent(&reply.request) => self.attempts.calls.take_reply(reply, step),
            _ => self.calls.take_reply(reply, step),
        }
    }

    /// Takes in what has happened since the last input, at a cost that does not grow with the gang. Returns
    /// whether a gang has a new decision to make.
    pub fn advance(&mut self, ended: Vec<EndedRound>, step: &mut Step) -> bool {
        if !self.has_begun {
            self.has_begun = true;
            self.take_over(step);
        }
        for (gang, round, failed) in std::mem::take(&mut step.seats.first_failures) {
            self.history.explain(&step.seats.layout.gangs[gang].name, round, COMMAND_FAILED, vec![failed]);
            step.seats.note_change();
        }
        for (gang, round, failed, at) in std::mem::take(&mut step.seats.earlier_failures) {
            self.history.recall_failure(&step.seats.layout.gangs[gang].name, round, failed, at);
        }
        for (gang, round, pod) in std::mem::take(&mut step.seats.kills) {
            self.history.add_kill(&step.seats.layout.gangs[gang].name, round, pod);
        }
        for (part, place) in step.used_spares {
            let gang = step.seats.layout.find(part, 0).map(|id| &step.seats.layout.gangs[id.gang].name);
            if let Some(round) = gang.and_then(|gang| self.history.add_spare(gang, place)) {
                step.warn("SpareUsed", (round, place), format!("a spare gives {place} to {part}"));
            }
        }
        let mut losses = std::mem::take(&mut step.seats.losses);
        // The block may have ended by the time that such a deletion would be judged.
        losses.retain(|loss| !step.is_release_blocked || !loss.lost.is(LossCause::Deleted));
        for loss in losses {
            self.take_loss(loss, step);
        }
        for deletion in std::mem::take(&mut self.deletions) {
            let (slice, layout) = (deletion.loss.slice, &step.seats.layout);
            let has_failed = step.seats.job(slice).is_some_and(|job| job.has_failed());
            // A Job that fails deletes its other pods.
            let latest = self.history.latest(&layout.gangs[slice.gang].name);
            let is_consequence =
                has_failed && latest.is_some_and(|round| !round.suspects.is_empty() || round.hang.is_some());
            if step.now < deletion.due && !has_failed && ended.is_empty() {
                self.deletions.push(deletion);
            } else if !is_consequence && !deletion.was_meant(step) {
                self.record(deletion.loss, step);
            }
        }
        ended.into_iter().for_each(|round| self.take_round(round, step));
        self.attempts.advance(&mut self.history, step);
        let known =
            &mut Known { history: &mut self.history, checks: &mut self.checks, nodes: &mut self.nodes };
        let is_approved = self.approvals.advance(&mut self.restarts, known, step);
        if self.next_review.take_if(|due| *due <= step.now).is_some() {
            step.seats.note_change();
        }
        std::mem::take(&mut self.has_stopped_gang) || is_approved
    }

    pub fn note_change(&mut self) {
        self.is_reviewed = false;
    }

    /// Acts on all that needs a look at every pod, if anything has changed and the pause is over. Returns whether it did.
    pub fn review_if_due(&mut self, step: &mut Step) -> bool {
        if self.is_reviewed || step.now < self.pause_until {
            return false;
        }
        let pause = PAUSE_PER_POD.saturating_mul(step.seats.workload.pods().len() as u32);
        self.pause_until = step.now + pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.findings = self.review(step);
        // What the review itself has changed is in its findings.
        step.seats.take_changed();
        self.is_reviewed = true;
        self.approvals.note_review();
        true
    }

    fn review(&mut self, step: &mut Step) -> Findings {
        for loss in losses_to_nodes(step.seats, step.now) {
            self.record(loss, step);
        }
        for gang in 0..step.seats.gangs.len() {
            self.follow_gang(gang, step);
        }
        self.nodes.review(&self.history, step);
        self.reach.review(step);
        let (mut remedies, mut deadlines) = (Vec::new(), Vec::from_iter(self.reach.deadline(step.now)));
        for gang in 0..step.seats.gangs.len() {
            let known =
                &mut Known { history: &mut self.history, checks: &mut self.checks, nodes: &mut self.nodes };
            restart::take_order(gang, known, step);
            deadlines.extend(self.restarts.leave_unhealthy_nodes(gang, known, step));
            remedies.extend(restart::replacements(gang, &self.history, step));
        }

        let stuck = stuck::find(step.seats, step.now);
        let mut calls = self.checks.review(&self.history, step);
        calls.extend(
            stuck.iter().filter(|pod| pod.is_due_for_force).map(|it| ApiCall::ForceDeletePod(it.pod.clone())),
        );
        calls.extend(replacement::calls(&self.reach, step));
        calls.extend(remedies);
        let awaited = replacement::awaited(step);
        let is_settling = !step.is_settled
            && (!step.seats.node_troubles.is_empty()
                || step.seats.gangs.iter().any(|gang| gang.restarts_in_place()));
        let pods = step.seats.workload.pods().values();
        let is_leaving = pods.clone().any(|pod| pod.metadata.deletion_timestamp.is_some());
        // An earlier call got only as far as its patch. While the release is blocked, the planner deletes them.
        let detached = pods.filter(|pod| !pod.is_over() && pod.is_detached() && !step.is_release_blocked);
        calls.extend(detached.cloned().map(ApiCall::ReplacePod));
        let is_busy =
            is_leaving || is_settling || awaited.is_some() || self.checks.is_waiting || !calls.is_empty();
        let is_waiting = step.seats.gangs.iter().any(|gang| gang.progress().phase == Phase::Waiting)
            && step.seats.jobset().ending().is_none();
        let interval =
            if is_busy { Some(REVIEW_INTERVAL) } else { is_waiting.then_some(IDLE_REVIEW_INTERVAL) };
        self.next_review = interval.map(|interval| step.now + interval).into_iter().chain(deadlines).min();
        self.calls.make(calls, step);
        self.unlistings.make(replacement::unlistings(step.seats), step);

        Findings {
            history: self.history.rounds().to_vec(),
            avoided_nodes: self.nodes.list(&self.checks.nodes, step),
            latest: step.seats.layout.gangs.iter().map(|it| self.history.latest(&it.name).cloned()).collect(),
            out_of_reach: (0..step.seats.gangs.len())
                .map(|gang| self.reach.describe(gang, step.now))
                .collect(),
            stuck,
            troubles: [
                self.attempts.calls.trouble(),
                self.calls.trouble(),
                self.unlistings.trouble(),
                awaited,
            ]
            .into_iter()
            .flatten()
            .chain(self.approvals.reasons())
            .collect(),
        }
    }

    fn take_over(&mut self, step: &mut Step) {
        let Some(shown) = step.shown else { return };
        self.history = History::new(shown.history.clone());
        self.checks = Checks::new(&shown.avoided_nodes);
        self.nodes = BadNodes::new(&shown.avoided_nodes);
        for gang in 0..step.seats.gangs.len() {
            let name = &step.seats.layout.gangs[gang].name;
            let Some(since) = self.history.latest(name).and_then(history::released_at) else { continue };
            for loss in losses_so_far(step.seats, gang, since, step.now) {
                self.take_loss(loss, step);
            }
        }
    }

    fn take_loss(&mut self, loss: Loss, step: &mut Step) {
        if !loss.lost.is(LossCause::Deleted) {
            return self.record(loss, step);
        }
        if self.deletions.iter().filter(|it| it.loss.slice.gang == loss.slice.gang).count() <= MAX_SUSPECTS {
            self.deletions.extend(Deletion::new(loss, step));
        }
    }

    /// For a gang that restarts in place, whose agents' reports have a finer order than the pods' statuses.
    /// Returns whether the history is still to take the loss as usual.
    fn weigh(&mut self, loss: &Loss, step: &mut Step) -> bool {
        let name = step.seats.layout.gangs[loss.slice.gang].name.clone();
        if in_place::is_late(loss, step) {
            self.history.explain(&name, loss.round.saturating_sub(1), POD_LOST, vec![loss.lost.clone()]);
            step.seats.note_change();
            return false;
        }
        // Its cause was settled when the gang was full again. A new leader must not take a replaced pod for that.
        let has_remedy = restart::stopped_round(loss.slice.gang, &self.history, step.seats)
            .is_some_and(|it| it.remedy.is_some());
        if has_remedy || in_place::is_after_success(loss, step) {
            return false;
        }
        let is_cause = in_place::stop_for(loss, step);
        self.has_stopped_gang |= is_cause;
        let Some(latest) = self.history.latest(&name) else { return false };
        // A pod that an earlier round has left behind is no part of this one.
        if (1..latest.round as u64).contains(&loss.round) {
            return false;
        }
        if latest.outcome == POD_LOST || !step.seats.gangs[loss.slice.gang].is_stopped() {
            return true;
        }
        let is_first =
            is_cause || (latest.suspects.is_empty() && step.seats.gangs[loss.slice.gang].was_killed());
        if is_first {
            self.history.explain(&name, loss.round, POD_LOST, Vec::new());
        }
        is_first
    }

    fn record(&mut self, loss: Loss, step: &mut Step) {
        if step.seats.gangs[loss.slice.gang].restarts_in_place() && !self.weigh(&loss, step) {
            return;
        }
        let Loss { slice, round, lost, .. } = loss;
        let Some(added) = self.history.add_loss(&step.seats.layout.gangs[slice.gang].name, round, lost)
        else {
            return;
        };
        step.effects.extend(added.is_first.then(|| Effect::PodLost { cause: added.lost.cause.clone() }));
        step.warn(POD_LOST, (&added.lost.pod, &added.lost.cause, &added.lost.at), added.lost.to_string());
        step.seats.note_change();
    }

    fn take_round(
        &mut self,
        EndedRound { gang, round, waited, decision, hang }: EndedRound,
        step: &mut Step,
    ) {
        let entry = step.entry(gang, round, Some(waited));
        match decision {
            Decision::Failed(Failure { reason, message, .. }) => {
                if reason == FailureReason::PreflightFailed {
                    self.checks.nodes.clear();
                }
                if let Some(hang) = hang.filter(|_| self.history.latest(&entry.gang).is_some()) {
                    return self.history.add_hang(&entry.gang, hang, step.now);
                }
                self.history.add_failure(entry, event_reason(reason), &message, step.now);
            }
            Decision::Released { seats, .. } => {
                if seats >= step.seats.gangs[gang].progress().expected as usize {
                    self.history.end(&entry.gang, RESTARTED, "", step.now);
                }
                step.effects.extend(self.history.is_crash_loop(&entry.gang).then_some(Effect::CrashLoop));
                self.history.add_release(entry, step.now);
            }
            Decision::Stopped { round, cause, message } => {
                match self.history.latest(&entry.gang).filter(|it| it.outcome == COMMAND_FAILED) {
                    Some(_) => self.history.end(&entry.gang, COMMAND_FAILED, "", step.now),
                    None => self.history.end(&entry.gang, RESTARTED, &message, step.now),
                }
                hang.into_iter().for_each(|hang| self.history.add_hang(&entry.gang, hang, step.now));
                // The history also knows the node, and what the command said.
                let latest = self.history.latest(&entry.gang);
                let why = match (cause, latest.map(|it| &it.suspects[..])) {
                    (StopCause::CommandFailed, _) => latest.and_then(Round::describe_loss).unwrap_or(message),
                    (StopCause::Silent, Some([only])) => format!("{message}, on node {}", only.node),
                    _ => message,
                };
                step.warn(
                    "Restarting",
                    (gang, round),
                    format!("restarting round {round} in place, as {why}"),
                );
            }
            Decision::GivenUp(limit) => {
                let message = format!(
                    "the gang is past its restart-limit of {limit}, so the JobSet's failure policy decides"
                );
                let remedy = Remedy::new(
                    RemedyStep::FailurePolicy,
                    RemedyReason::LimitSpent,
                    format!("the restart-limit of {limit} is spent"),
                );
                self.history.set_remedy(&entry.gang, entry.round, remedy);
                step.warn("RestartLimit", (gang, round), message);
            }
            Decision::WentOn(pods) => {
                let message = format!(
                    "{pods} of its pods went on without peers that could not start, as rejoin is alone"
                );
                step.warn("WentOn", (gang, step.now.0.as_secs()), message);
            }
            Decision::Passed | Decision::Finished => {}
        }
    }

    /// Ends the gang's entry if its run is over, and begins one if it runs whole with none.
    fn follow_gang(&mut self, number: usize, step: &mut Step) {
        let (gang, name) = (&step.seats.gangs[number], &step.seats.layout.gangs[number].name);
        let (progress, ending) = (gang.progress(), why_over(number, step));
        if let Some((outcome, message)) = &ending {
            if self.deletions.iter().all(|deletion| deletion.loss.slice.gang != number) {
                self.history.end(name, outcome, message, step.now);
            }
            return;
        }
        let latest = self.history.latest(name);
        let is_unlisted = latest.is_none_or(|latest| u64::try_from(latest.round) != Ok(progress.round));
        let is_whole_again = || {
            latest.is_some_and(|latest| latest.ended.is_some())
                && step.seats.layout.slices_of(number).all(|id| lost_seats(step.seats, id) == 0)
        };
        if progress.phase == Phase::Released
            && gang.has_running_members()
            && (is_unlisted || is_whole_again())
        {
            // The last leader has restarted it, and has not written that down.
            if gang.restarts_in_place() {
                self.history.end(name, RESTARTED, "", step.now);
            }
            self.history.add_release(step.entry(number, progress.round, None), step.now);
        } else if let Some(ended) = latest.filter(|latest| latest.outcome == POD_LOST)
            && let Some(fault) = in_step::early_restart(number, ended, step.seats)
        {
            step.seats.gangs[number].set_fault(fault);
        }
    }
}

/// An outcome and its message, if the gang's commands have ended or are being stopped.
fn why_over(gang: usize, step: &Step) -> Option<(&'static str, String)> {
    let (seats, jobset) = (&*step.seats, step.seats.jobset());
    let mut jobs = seats.layout.slices_of(gang).map(|id| seats.job(id));
    let failed = jobs.clone().flatten().find_map(|job| {
        let failure = holds(&job.status.conditions, &["Failed", "FailureTarget"])?;
        Some(format!("Job {}: {}", job.name_any(), printable(&failure.message, 300)))
    });
    Some(match (jobset.ending(), failed) {
        (Some(ending), _) if ending.kind == COMPLETED => (COMPLETED, String::new()),
        (_, Some(message)) => ("JobFailed", message),
        (Some(ending), _) => ("JobSetFailed", printable(&ending.message, 300)),
        _ if jobs.all(|job| job.is_some_and(|job| job.has_succeeded())) => (COMPLETED, String::new()),
        _ if jobset.spec.suspend => ("Suspended", String::new()),
        _ if step.is_release_blocked && seats.gangs[gang].has_started() => ("Preempted", String::new()),
        _ if seats.layout.slices_of(gang).all(|id| !seats.gangs[gang].is_released(id.slice))
            && !seats.gangs[gang].has_started() =>
        {
            (RESTARTED, String::new())
        }
        _ => return None,
    })
}

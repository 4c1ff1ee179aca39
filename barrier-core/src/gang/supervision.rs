//! A gang whose agents stay as their commands' parents: what they report, and what is known of the round's end.

use super::{
    Arrival, Gang, MemberId, PodId, Policy, Presence,
    commands::{CommandState, Exit, Pace, Report},
    run_state::{RunState, StopCause},
    slice::Member,
};
use crate::Time;

impl Gang {
    pub fn set_policy(&mut self, policy: Policy) {
        if self.supervision.policy != policy {
            (self.supervision.policy, self.supervision.hung_at) = (policy, None);
            self.review_orders();
        }
    }

    /// An operator's order to restart that round, with the words for it.
    pub fn set_restart_order(&mut self, order: Option<(u64, String)>) {
        self.supervision.restart_order = order;
    }

    /// A pod that its kubelet is stopping gets no order to stop, and no round is released while there is one.
    pub fn set_terminating(&mut self, slice: usize, pod: PodId, is_terminating: bool) {
        let this = &mut self.supervision;
        let has_changed =
            if is_terminating { this.terminating.insert(pod) } else { this.terminating.remove(&pod) };
        if has_changed {
            this.due.extend(this.commands.of_pod(slice, pod).map(|(member, _)| member));
        }
    }

    pub fn is_terminating(&self, pod: PodId) -> bool {
        self.supervision.terminating.contains(&pod)
    }

    /// Takes a supervised member's report, and seats it if it waits. Only one that waits can get `NoSeat`.
    pub fn report(&mut self, member: MemberId, report: Report, now: Time) -> Arrival {
        let known = self.supervision.commands.get(member);
        // The agent sent this report before it heard of the release.
        if known.is_some_and(|it| it.nonce == report.nonce && it.state != CommandState::Waiting)
            && report.state == CommandState::Waiting
        {
            // Each report withdraws the member's last order, which may have been to stop.
            self.supervision.due.insert(member);
            return self.assignment(member).map_or(Arrival::Waiting, Arrival::Released);
        }
        // A command may have been waiting for this coordinator, or be working out of its sight.
        if (known.is_none() && report.state != CommandState::Waiting) || report.has_succeeded() {
            self.supervision.last_change = now;
        }
        if self.is_present(member) {
            self.adopt(member, &report);
        }
        // Its kubelet may not report the container's end before the next round has begun.
        if report.round == 0 && matches!(self.member(member), Member::Released(old) if old != report.nonce) {
            let message = format!("{} was killed and has started again", self.describe(member));
            self.note_loss((member.slice, member.pod), 0, StopCause::Killed, &message);
        }
        // An order that this coordinator does not know of has stopped the command, and the member will never wait again.
        if report.state == CommandState::Unkillable && report.exit.is_none() && self.is_running() {
            let message =
                format!("{} was stopped and has a process that cannot be killed", self.describe(member));
            self.note_loss((member.slice, member.pod), report.round, StopCause::Removed, &message);
        }
        self.note_ending(member, &report);
        self.note_stacks(member, &report);
        self.supervision.due.insert(member);

        let nonce = report.nonce;
        // Stopping a round takes its releases back.
        let is_released = self.member(member) == Member::Released(nonce)
            || (self.is_present(member) && report.round == self.supervision.round);
        let waits = report.state == CommandState::Waiting;
        if waits && report.round == 0 && self.replaces_a_success(member) {
            self.supervision.ending.stand_ins.insert(member);
            self.supervision.may_have_finished = true;
        }
        // A stand-in takes its seat if the gang is stopped.
        let has_no_work =
            self.is_finished() || (self.is_running() && self.supervision.ending.stand_ins.contains(&member));
        let wants_seat = waits && !has_no_work && !self.must_exit(member, &report);
        self.supervision.commands.set(member, report, is_released);
        let arrival = if wants_seat { self.arrive(member, nonce) } else { Arrival::Waiting };
        match &arrival {
            Arrival::Released(told) => self.note_started(member, told.round),
            Arrival::NoSeat => _ = self.supervision.commands.remove(member),
            Arrival::Waiting => {}
        }
        arrival
    }

    /// A supervised member's stream has closed.
    pub fn disconnect(&mut self, member: MemberId, now: Time) {
        self.leave(member);
        self.supervision.ending.inquiry.iter_mut().for_each(|inquiry| _ = inquiry.awaited.remove(&member));
        // Under `recreate`, an agent exits with its command.
        if self.supervision.commands.remove(member).is_some_and(|it| it.state != CommandState::Waiting) {
            // Its pod may have been scaled away, and all the others be done.
            (self.supervision.last_change, self.supervision.may_have_finished) = (now, true);
        }
    }

    /// A pod of `round` is lost, as `message` says. Returns whether that came before any command's failure.
    pub fn note_loss(
        &mut self,
        (slice, pod): (usize, PodId),
        round: u64,
        cause: StopCause,
        message: &str,
    ) -> bool {
        // A pod that the record does not know has no round.
        let is_of_this_round = round == self.supervision.round || round == 0;
        if !is_of_this_round || self.has_outlived_its_commands(slice, pod) || self.has_succeeded(slice, pod) {
            return false;
        }
        let (state, had_failed, this) = (self.state(), self.has_failed(), &mut self.supervision);
        match state {
            RunState::Running if this.ending.loss.is_none() => {
                this.ending.loss = Some((cause, message.into()))
            }
            // The commands that failed meanwhile only missed their peer.
            RunState::Stopped(StopCause::CommandFailed | StopCause::Changed) => {
                this.state = RunState::Stopped(cause)
            }
            RunState::Stopped(StopCause::Silent) if cause == StopCause::Removed => {
                this.state = RunState::Stopped(cause)
            }
            _ => return false,
        }
        // The commands that are being stopped have another grace period now.
        if self.has_failed() != had_failed {
            self.review_orders();
        }
        true
    }

    /// Has the next decision stop a running round, so that a pod can leave its node.
    pub fn stop_for_node(&mut self, message: String) {
        if self.is_running() {
            self.supervision.ending.loss.get_or_insert((StopCause::BadNode, message));
        }
    }

    /// The round that was last released.
    pub fn latest_round(&self) -> u64 {
        self.supervision.round
    }

    /// That round was ended by an exit code which the Job's policy says to ignore.
    pub fn is_failure_ignored(&self) -> bool {
        self.supervision.ending.is_failure_ignored()
    }

    /// Whether all the pod's commands of the latest round have ended with 0, before anybody asked them to stop.
    pub fn has_succeeded(&self, slice: usize, pod: PodId) -> bool {
        let done = self.supervision.ending.succeeded.get(&slice);
        self.members_of(slice, pod).all(|member| done.is_some_and(|done| done.contains_key(&member)))
    }

    pub(super) fn has_outlived_its_commands(&self, slice: usize, pod: PodId) -> bool {
        self.members_of(slice, pod).all(|member| self.supervision.ending.survivors.contains(&member))
    }

    fn members_of(&self, slice: usize, pod: PodId) -> impl Iterator<Item = MemberId> + use<> {
        let containers = self.slices.get(slice).map_or(0, |slice| slice.spec.members_per_seat);
        (0..containers).map(move |container| MemberId { slice, pod, container })
    }

    /// Whether a newcomer to a running gang has the seat of a member whose command has succeeded.
    fn replaces_a_success(&self, member: MemberId) -> bool {
        let is_resized = self.slices.get(member.slice).is_none_or(|it| it.spec.width != it.released_width);
        let found = self.presence(member).zip(self.supervision.ending.succeeded.get(&member.slice));
        let Some((pod, done)) = found.filter(|_| self.is_running() && !is_resized) else { return false };
        // A pod with no index may replace any of its Job's pods, also one whose work is not done.
        let is_replaced = |(&old, &index): (&MemberId, &Option<u32>)| {
            index.is_some()
                && (old.container, index) == (member.container, pod.index)
                && !self.is_present(old)
        };
        done.contains_key(&member) || done.iter().any(is_replaced)
    }

    /// The command whose failure stopped the round, each time that more is known of it.
    pub fn take_first_failure(&mut self) -> Option<(MemberId, Exit)> {
        let is_cause = self.state() == RunState::Stopped(StopCause::CommandFailed) && !self.is_storing();
        let ending = &mut self.supervision.ending;
        (is_cause && std::mem::take(&mut ending.is_failure_news)).then(|| ending.first_to_fail.clone())?
    }

    pub fn restarts_in_place(&self) -> bool {
        self.supervision.policy.in_place.is_some()
    }

    /// Its last round has been stopped, and the next is not released yet.
    pub fn is_stopped(&self) -> bool {
        matches!(self.state(), RunState::Stopped(_) | RunState::GivenUp)
    }

    /// It has been stopped, and a command or a pod has yet to end.
    pub fn is_stopping(&self) -> bool {
        self.is_stopped() && self.has_old_commands()
    }

    /// It has been stopped, and has no restart left.
    pub fn has_given_up(&self) -> bool {
        self.state() == RunState::GivenUp
    }

    /// Whether the latest round follows `round`, in a restart since `time` that counted against the limit.
    pub fn was_restarted_for_a_failure(&self, round: u64, time: Time) -> bool {
        // The record keeps whole seconds.
        let is_since = |restart: &Time| restart.0.as_secs() + 1 >= time.0.as_secs();
        self.supervision.round == round.saturating_add(1)
            && self.supervision.restarts.last().is_some_and(is_since)
    }

    /// It restarts in place, and its last round has been neither stopped nor finished.
    pub fn is_running(&self) -> bool {
        self.state() == RunState::Running
    }

    /// Its work is done.
    pub fn is_finished(&self) -> bool {
        self.state() == RunState::Finished
    }

    /// It has been stopped as a container has ended.
    pub fn was_killed(&self) -> bool {
        self.state() == RunState::Stopped(StopCause::Killed)
    }

    /// Of the members that are connected.
    pub fn reports(&self) -> impl Iterator<Item = (MemberId, &Report)> {
        self.supervision.commands.iter()
    }

    pub fn states_of(&self, slice: usize, pod: PodId) -> impl Iterator<Item = CommandState> {
        self.supervision.commands.of_pod(slice, pod).map(|(_, report)| report.state)
    }

    /// Those of the pod's members that are connected, and took part in the latest round.
    pub fn reports_of(&self, slice: usize, pod: PodId) -> impl Iterator<Item = &Report> {
        let reports = self.supervision.commands.of_pod(slice, pod).map(|(_, report)| report);
        reports.filter(|report| report.round == self.supervision.round)
    }

    /// A state lasts only as long as a Job that it was for.
    pub(super) fn state(&self) -> RunState {
        if self.counts.released_slices > 0 { self.supervision.state } else { RunState::Idle }
    }

    /// It counts as running from the moment that it is told to, which saves a report.
    pub(super) fn note_started(&mut self, member: MemberId, round: u64) {
        if let Some(&Report { nonce, pace, .. }) = self.supervision.commands.get(member) {
            let running = Report {
                nonce,
                round,
                state: CommandState::Running,
                exit: None,
                failed_worker: None,
                was_killed: false,
                failed_check: None,
                inspection: None,
                pace: if pace == Pace::Unwatched { pace } else { Pace::Awaited },
                earlier_failure: None,
            };
            self.supervision.commands.set(member, running, true);
        }
    }

    /// Believes a member as to a round that was lost with the record, or with a standalone coordinator.
    fn adopt(&mut self, member: MemberId, report: &Report) {
        let round = report.round.min(u32::MAX.into());
        // The lost round may have the number of one that this coordinator has failed.
        let known = if self.restarts_in_place() { self.supervision.round } else { self.rounds };
        if round > known {
            (self.rounds, self.supervision.round) = (self.rounds.max(round), round);
        }
        let is_unknown = report.state != CommandState::Waiting
            && self.member(member) != Member::Released(report.nonce)
            && round > self.supervision.stopped_round;
        if !is_unknown || self.is_stopped() {
            return;
        }
        self.set_member(member, |_| Member::Released(report.nonce));
        if self.restarts_in_place() && self.state() == RunState::Idle {
            (self.supervision.state, self.supervision.round) = (RunState::Running, round);
            self.mark_released();
        }
    }

    fn note_ending(&mut self, member: MemberId, report: &Report) {
        if report.round != self.supervision.round || report.round == 0 {
            return;
        }
        let index = self.presence(member).and_then(|pod| pod.index);
        let ending = &mut self.supervision.ending;
        let has_stayed = report.state != CommandState::Leaving && ending.leavers.remove(&member);
        ending.leavers.extend((report.state == CommandState::Leaving).then_some(member));
        if let Some(exit) = report.exit.as_ref().filter(|exit| exit.code == 0) {
            ending.succeeded.entry(member.slice).or_default().entry(member).or_insert(index);
            if self.supervision.policy.deciding_slices.contains(&member.slice) {
                ending.last_deciding_success = ending.last_deciding_success.max(exit.at);
            }
        }
        self.supervision.may_have_finished |= has_stayed || report.has_succeeded();
        if report.state == CommandState::Waiting || report.failure().is_some() {
            ending.survivors.insert(member);
        }
        // A member's second report may have more of its output.
        let replaces = |exit: &Exit, first: &Option<(MemberId, Exit)>| {
            first.as_ref().is_none_or(|(first, known)| match *first == member {
                true => exit.details != known.details,
                false => exit.at < known.at,
            })
        };
        if let Some(exit) = report.failure().filter(|exit| replaces(exit, &ending.first_failure)) {
            ending.first_failure = Some((member, exit.clone()));
        }
        let worker = report.failed_worker.as_deref();
        let Some(exit) = report.failure().or(worker) else { return };
        let dated = Exit { at: worker.unwrap_or(exit).at, ..exit.clone() };
        if replaces(&dated, &ending.first_to_fail) {
            (ending.first_to_fail, ending.is_failure_news) = (Some((member, dated)), true);
        }
    }

    pub(super) fn is_present(&self, member: MemberId) -> bool {
        self.presence(member).is_some()
    }

    fn presence(&self, member: MemberId) -> Option<&Presence> {
        self.occupant(member)?.presence.as_ref()
    }

    pub(super) fn member(&self, member: MemberId) -> Member {
        self.occupant(member).and_then(|it| it.members.get(member.container).copied()).unwrap_or_default()
    }
}

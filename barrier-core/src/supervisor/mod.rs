//! The decisions of an agent that stays as its command's parent. The agent and the simulation run this same code.
//!
//! Its owner passes every [`Input`] to [`Supervisor::handle`], carries out each [`Action`] from
//! [`Supervisor::poll`], reports [`Supervisor::status`] when [`Supervisor::take_news`] says so, and sends
//! [`Input::Tick`] at [`Supervisor::deadline`].

mod model;
mod run;
#[cfg(test)]
mod tests;

use std::{collections::VecDeque, time::Duration};

pub use model::{Action, ExitCause, Input, Link, Settings, Status, StopSignal};
use run::{Check, Outcome, Processes, Run, Stop};

use crate::{
    Time,
    gang::{CommandState, Order},
    restart::describe_exit,
    text::printable,
    time::Brief,
};

/// For what a command leaves behind when it ends by itself. Its container's end would kill that at once.
pub const LEFTOVER_GRACE: Duration = Duration::from_secs(5);
/// A process that frees a device's memory can take this long to die.
const UNKILLABLE_AFTER: Duration = Duration::from_secs(60);
/// With no command and no coordinator for this long, the agent exits and so gives its node back.
const HAND_OVER_AFTER: Duration = Duration::from_secs(60);
/// A stop signal waits for the coordinator's answer for a tenth of the grace period, and at most this long.
const LONGEST_HOLD: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub struct Supervisor {
    settings: Settings,
    now: Time,
    nonce: u64,
    /// It wants a seat.
    is_waiting: bool,
    is_spare: bool,
    /// The latest.
    run: Option<Run>,
    /// When it heard that its pod is being deleted.
    deleted_at: Option<Time>,
    out_of_reach_since: Option<Time>,
    /// How the agent exits, once its command's processes are gone.
    exit: Option<(ExitCause, Option<u8>)>,
    has_exited: bool,
    /// What the coordinator was last told, or takes for granted.
    reported: Option<Status>,
    actions: VecDeque<Action>,
}

impl Supervisor {
    /// `nonce` is random, and not zero.
    pub fn new(settings: Settings, nonce: u64, now: Time) -> Self {
        Self {
            settings,
            now,
            nonce,
            is_waiting: true,
            is_spare: false,
            run: None,
            deleted_at: None,
            out_of_reach_since: Some(now),
            exit: None,
            has_exited: false,
            reported: None,
            actions: VecDeque::new(),
        }
    }

    pub fn handle(&mut self, input: Input, now: Time) {
        if self.has_exited {
            return;
        }
        self.now = now;
        match input {
            Input::Released(round) => self.start(round),
            Input::Order(order) => self.take_order(order),
            Input::Link(link) => self.take_link(link),
            Input::Signal(signal) => self.take_signal(signal),
            Input::WorkerFailed(code, at) => self.note_failed_worker(code, at),
            Input::CommandEnded(code) => self.end_command(code),
            Input::ProcessesGone => self.change_run(|run| run.processes = Processes::Gone(now)),
            Input::KillRefused => self.give_up_killing(),
            Input::Checked => self.change_run(|run| run.check = Check::Done),
            Input::Progress(at) => self.change_run(|run| run.last_progress = at),
            Input::Bypass => self.bypass(),
            Input::Tick => {}
        }
        self.act_on_deadlines();
        self.wait_or_exit();
    }

    pub fn poll(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn deadline(&self) -> Option<Time> {
        let grace = self.settings.termination_grace;
        let of_run = self.live_run().map(|run| {
            [
                run.held_signal.map(|(_, due)| due),
                run.signalled_at.map(|at| at + grace),
                self.silent_from(run),
                run.killed_at.map(|at| at + UNKILLABLE_AFTER).or(self.kill_due(run)),
            ]
        });
        let all = of_run.into_iter().flatten().flatten().chain(self.hand_over().map(|(due, _)| due));
        all.filter(|&due| due > self.now).min()
    }

    pub fn status(&self) -> Status {
        Status {
            nonce: self.nonce,
            round: self.run.as_ref().map_or(0, |run| run.round),
            state: self.state(),
            exit: self.run.as_ref().and_then(Run::own_exit),
            failed_worker: self.run.as_ref().and_then(|run| run.failed_worker),
            was_killed: self.run.as_ref().is_some_and(|run| run.killed_at.is_some()),
            is_spare: self.is_spare,
        }
    }

    /// The command runs, and has had no order to stop.
    pub fn is_command_at_work(&self) -> bool {
        self.live_run().is_some_and(|run| run.outcome.is_none() && !run.is_ordered_to_stop())
    }

    /// An exit of the command would now say nothing of whether its work is done.
    pub fn is_asked_to_stop(&self) -> bool {
        let is_asked = |run: &Run| run.signalled_at.is_some() || run.is_ordered_to_stop();
        self.deleted_at.is_some() || self.run.as_ref().is_some_and(is_asked)
    }

    /// Whether the status has changed in a way that the coordinator does not know of.
    pub fn take_news(&mut self) -> bool {
        let status = Some(self.status());
        let is_news = self.reported != status;
        self.reported = status;
        is_news
    }

    fn start(&mut self, round: u64) {
        if self.is_waiting {
            (self.is_waiting, self.is_spare) = (false, false);
            self.run = Some(Run { round, last_progress: self.now, ..Run::default() });
            self.reported = Some(self.status());
            self.actions.push_back(Action::Start);
        }
    }

    fn take_order(&mut self, order: Order) {
        match order {
            Order::Proceed { progress_timeout } => self.settings.progress_timeout = progress_timeout,
            // It changes nothing here, and the agent carries it out.
            Order::Inspect(_) => {}
            Order::StandBy => {
                self.is_spare = true;
                self.reported = Some(self.status());
            }
            // It has missed a release, and the coordinator takes its command to run until it waits anew.
            Order::Stop { .. } | Order::Kill if self.is_waiting => self.wait_again(),
            Order::Stop { why, is_after_failure, restart_grace } => {
                let grace = restart_grace.or(self.settings.restart_grace).filter(|_| is_after_failure);
                self.stop(&why, grace.unwrap_or(self.settings.termination_grace));
            }
            Order::Kill => self.change_run(|run| (run.is_stale, run.held_signal) = (true, None)),
            Order::Deleted => _ = self.deleted_at.get_or_insert(self.now),
            Order::Exit => {
                let outcome = self.run.as_ref().and_then(|run| run.outcome);
                self.exit_later(ExitCause::Ended, Some(outcome.map_or(0, |(outcome, _)| outcome.code())));
            }
        }
        self.pass_on_signal();
    }

    /// An order that is given again can change the grace period, but not when that began.
    fn stop(&mut self, why: &str, grace: Duration) {
        let (now, is_signal_live) = (self.now, self.is_signal_recent() || self.deleted_at.is_some());
        let is_silent = matches!(self.state(), CommandState::Silent(_));
        let Some(run) = self.run.as_mut().filter(|_| !self.is_waiting) else { return };
        run.has_hung |= is_silent;
        if let Some(stop) = &mut run.stop {
            stop.grace = grace;
            return;
        }
        run.signalled_at.take_if(|_| !is_signal_live && run.outcome.is_none());
        // Many programs take a second signal as an order to give up their checkpoint.
        let has_signalled = run.outcome.is_none() && run.signalled_at.is_none();
        run.stop = Some(Stop { at: now, grace, has_signalled });
        let what = if run.processes == Processes::Alive { "stopping the command" } else { "restarting" };
        self.log(format!("{what}, as {}", printable(why, 600)));
        self.actions.extend(has_signalled.then_some(Action::Signal(StopSignal::Terminate)));
    }

    fn take_link(&mut self, link: Link) {
        if link == Link::Opened {
            self.out_of_reach_since = None;
            return;
        }
        self.out_of_reach_since.get_or_insert(self.now);
        if link == Link::Refused {
            let failure = self.run.as_ref().and_then(Run::own_exit).filter(|&(code, _)| code != 0);
            self.exit_later(ExitCause::Refused, failure.filter(|_| !self.settings.is_in_pod).map(|it| it.0));
            self.stop("it has lost its seat", self.settings.termination_grace);
        }
        if link != Link::Broken {
            self.pass_on_signal();
        }
    }

    fn take_signal(&mut self, signal: StopSignal) {
        let now = self.now;
        let Some(run) = self.run.as_mut().filter(|_| !self.is_waiting) else {
            return self.exit_later(ExitCause::Signalled(signal), Some(128 + signal as u8));
        };
        // It more often asks for a dump of the stacks than for an end.
        if signal == StopSignal::Quit && run.outcome.is_none() && self.deleted_at.is_none() {
            run.has_had_quit = true;
            return self.actions.push_back(Action::Signal(signal));
        }
        let is_repeated = run.signalled_at.replace(now).is_some();
        if let Some((outcome, _)) = run.outcome {
            let code =
                if matches!(outcome, Outcome::Failed(_)) { 128 + signal as u8 } else { run.exit_code() };
            self.exit_later(ExitCause::Ended, Some(code));
            // No kubelet will end what the command has left.
            if is_repeated && !self.settings.is_in_pod {
                self.stop("it has been told to end again", self.settings.termination_grace);
            }
            return;
        }
        if signal == StopSignal::Terminate && run.stop.is_some_and(|stop| stop.has_signalled) {
            return;
        }
        // When a node that was cut off comes back, its kubelet may be quicker than the coordinator's order to
        // kill. The command would then write a stale checkpoint beside a later round.
        let is_held = self.settings.is_in_pod && self.settings.restarts;
        let hold =
            if is_held { LONGEST_HOLD.min(self.settings.termination_grace / 10) } else { Duration::ZERO };
        self.pass_on_signal();
        self.change_run(|run| run.held_signal = Some((signal, now + hold)));
    }

    fn pass_on_signal(&mut self) {
        let held = self.run.as_mut().and_then(|run| run.held_signal.take());
        self.actions.extend(held.map(|(signal, _)| Action::Signal(signal)));
    }

    fn note_failed_worker(&mut self, code: u8, at: Time) {
        let is_deleted = self.deleted_at.is_some();
        self.change_run(|run| {
            let is_leaving = is_deleted || run.is_stale || run.signalled_at.is_some();
            let is_own = !is_leaving && run.stop.is_none_or(|stop| at < stop.at);
            run.failed_worker = is_own.then_some((code, at));
        });
    }

    fn end_command(&mut self, code: u8) {
        let (is_deleted, is_asked) = (self.deleted_at.is_some(), self.is_asked_to_stop());
        let Some(run) = self.run.as_mut().filter(|run| run.outcome.is_none()) else { return };
        let is_signalled =
            run.signalled_at.is_some() || (run.has_had_quit && code == 128 + StopSignal::Quit as u8);
        let outcome = Outcome::of(code, is_signalled || is_asked);
        (run.outcome, run.held_signal) = (Some((outcome, self.now)), None);
        run.failed_worker.take_if(|_| outcome == Outcome::Succeeded);
        // A command that had to be killed has ignored the signal.
        let is_last = !self.settings.restarts || is_deleted || (is_signalled && run.killed_at.is_none());
        self.actions.extend(run.killed_at.is_none().then_some(Action::TerminateDescendants));
        if is_last {
            self.exit_later(ExitCause::Ended, Some(outcome.code()));
        }
        match outcome {
            Outcome::Stopped(0) if is_last => self
                .log("the command exited with 0 after it was asked to stop, so its work is not done".into()),
            Outcome::Succeeded if !is_last => {
                self.log("the command has ended with 0, and waits for its peers".into())
            }
            Outcome::Failed(code) if !is_last => {
                self.log(format!("the command {}", describe_exit(code.into())))
            }
            _ => {}
        }
    }

    fn bypass(&mut self) {
        match &self.run {
            Some(run) if !matches!(run.processes, Processes::Gone(_)) => {}
            Some(run) if run.is_done() || matches!(run.outcome, Some((Outcome::Failed(_), _))) => {
                self.exit_later(ExitCause::Ended, Some(run.exit_code()))
            }
            _ => {
                self.has_exited = true;
                self.actions.push_back(Action::Exec);
            }
        }
    }

    fn act_on_deadlines(&mut self) {
        let is_due = |due: Option<Time>, now| due.is_some_and(|due| due <= now);
        if let Some((_, patience)) = self.hand_over().filter(|&(due, _)| due <= self.now) {
            let has_code = |run: &&Run| self.settings.is_in_pod || run.exit_code() != run::TERMINATED;
            let code = self.run.as_ref().filter(has_code).map(Run::exit_code);
            self.exit_later(ExitCause::OutOfReach(patience), code);
        }
        // By now a kubelet would have killed the container, so the signal was somebody else's and was ignored.
        if !self.is_signal_recent() && self.is_known_not_deleted() {
            self.change_run(|run| _ = run.signalled_at.take_if(|_| run.outcome.is_none()));
        }
        let Some(run) = self.live_run() else { return };
        if is_due(run.killed_at.map(|at| at + UNKILLABLE_AFTER), self.now) {
            self.give_up_killing();
        } else if run.killed_at.is_none() && is_due(self.kill_due(run), self.now) {
            self.kill();
        } else if is_due(run.held_signal.map(|(_, due)| due), self.now) {
            self.pass_on_signal();
        }
    }

    fn kill(&mut self) {
        let Some(run) = &mut self.run else { return };
        (run.killed_at, run.held_signal) = (Some(self.now), None);
        let why = match (run.own_exit(), run.stop) {
            _ if run.is_stale => "a later round has been released, so its checkpoint would be stale".into(),
            (None, Some(stop)) => format!("its grace period of {} is over", Brief(stop.grace)),
            _ => "they have outlived it".into(),
        };
        self.log(format!("sending SIGKILL to the command's processes, as {why}"));
        self.actions.push_back(Action::Kill);
    }

    fn give_up_killing(&mut self) {
        if self.live_run().is_some() {
            let now = self.now;
            self.change_run(|run| run.processes = Processes::Unkillable(now));
            self.log("a process of the command cannot be killed, so no other can start here".into());
        }
    }

    /// Once nothing is left to do for the processes.
    fn wait_or_exit(&mut self) {
        if self.has_exited || self.live_run().is_some() {
            return;
        }
        let to_restart = self.run.as_ref().filter(|run| !self.is_waiting && !run.is_done());
        match to_restart.map(|run| (run.processes, run.exit_code())) {
            Some((Processes::Gone(_), _)) if self.exit.is_none() => self.check_or_wait(),
            // Only in a pod does the coordinator replace such a member.
            Some((_, code)) if !self.settings.is_in_pod => self.exit_later(ExitCause::Unkillable, Some(code)),
            _ => {}
        }
        if let Some((cause, code)) = self.exit {
            self.has_exited = true;
            self.actions.push_back(Action::Exit { cause, code });
        }
    }

    fn check_or_wait(&mut self) {
        let has_failed = |run: &&mut Run| {
            matches!(run.outcome, Some((Outcome::Failed(_), _)))
                || run.has_hung
                || run.failed_worker.is_some()
        };
        match self
            .run
            .as_mut()
            .filter(has_failed)
            .filter(|_| self.settings.checks_node)
            .map(|run| &mut run.check)
        {
            Some(check @ Check::NotBegun) => {
                *check = Check::Running;
                self.actions.push_back(Action::Check);
            }
            Some(Check::Running) => {}
            Some(Check::Done) | None => self.wait_again(),
        }
    }

    fn wait_again(&mut self) {
        (self.is_waiting, self.nonce) = (true, self.nonce.wrapping_add(1).max(1));
    }

    fn state(&self) -> CommandState {
        let Some(run) = self.run.as_ref().filter(|_| !self.is_waiting) else { return CommandState::Waiting };
        if let Processes::Unkillable(_) = run.processes {
            CommandState::Unkillable
        } else if run.own_exit().is_none() && self.is_signal_recent() {
            CommandState::Leaving
        } else if self.silent_from(run).is_some_and(|due| due <= self.now) {
            CommandState::Silent(run.last_progress)
        } else {
            CommandState::Running
        }
    }

    fn is_signal_recent(&self) -> bool {
        let signalled_at = self.run.as_ref().and_then(|run| run.signalled_at);
        signalled_at.is_some_and(|at| self.now < at + self.settings.termination_grace)
    }

    /// It is in a pod, and the coordinator would have said if that were being deleted.
    fn is_known_not_deleted(&self) -> bool {
        self.settings.is_in_pod && self.deleted_at.is_none() && self.out_of_reach_since.is_none()
    }

    /// A signal alone sets the command no deadline: whoever sent it decides on SIGKILL.
    fn kill_due(&self, run: &Run) -> Option<Time> {
        if run.is_stale {
            return Some(self.now);
        }
        let grace = self.settings.termination_grace;
        let signalled = run.signalled_at;
        let ordered = run.stop.map(|stop| match (self.deleted_at, signalled) {
            // Its kubelet should have killed it by then.
            (Some(_), Some(at)) => at + grace,
            (deleted, _) => {
                (stop.at + stop.grace).max(signalled.or(deleted).map_or(stop.at, |at| at + grace))
            }
        });
        // The signal has ended the command, and no kubelet is going to end the rest.
        let is_abandoned = run.outcome.is_some() && self.is_known_not_deleted();
        let abandoned = signalled.filter(|_| is_abandoned && run.stop.is_none()).map(|at| at + grace);
        [ordered, abandoned, run.own_exit().map(|(_, at)| at + LEFTOVER_GRACE)].into_iter().flatten().min()
    }

    fn silent_from(&self, run: &Run) -> Option<Time> {
        let is_working = run.own_exit().is_none() && !run.is_ordered_to_stop() && self.deleted_at.is_none();
        self.settings.progress_timeout.filter(|_| is_working).map(|timeout| run.last_progress + timeout)
    }

    /// When it gives up on its coordinator, and after how long.
    fn hand_over(&self) -> Option<(Time, Duration)> {
        let (since, timeout) = (self.out_of_reach_since?, self.settings.timeout);
        let (since, patience) = match &self.run {
            None => (since, timeout?),
            Some(run) => {
                (since.max(run.over_since()?), HAND_OVER_AFTER.min(timeout.unwrap_or(Duration::MAX)))
            }
        };
        Some((since + patience, patience))
    }

    fn live_run(&self) -> Option<&Run> {
        self.run.as_ref().filter(|run| run.processes == Processes::Alive)
    }

    fn change_run(&mut self, change: impl FnOnce(&mut Run)) {
        if let Some(run) = &mut self.run {
            change(run);
        }
    }

    /// The first cause stands.
    fn exit_later(&mut self, cause: ExitCause, code: Option<u8>) {
        self.exit.get_or_insert((cause, code));
    }

    fn log(&mut self, line: String) {
        self.actions.push_back(Action::Log(line));
    }
}

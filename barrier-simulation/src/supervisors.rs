//! Does for the real [`Supervisor`] what the agent does: feeds it, and carries out its actions. It decides nothing.

use std::time::Duration;

use barrier_core::{
    Time,
    gang::{self, Assignment, CommandState, Exit, ExitDetails, ExitHandling, Order, Report},
    supervisor::{Action, Input, Link, StopSignal},
};

use crate::{
    cluster::Cluster,
    commands::{Command, End, Habits},
    kubelets::{Kubelets, Process},
    model::{Mistake, State},
    supervised::Supervised,
    table::Id,
};

impl Process {
    pub fn report(&self) -> Option<Report> {
        let supervised = self.supervised.as_ref()?;
        let (status, failed_check) = (supervised.agent.status(), &supervised.failed_check);
        let exit = |(code, at): (u8, Time)| Exit {
            code: code.into(),
            at,
            details: ExitDetails { stderr: "boom".into(), ..ExitDetails::default() },
            handling: ExitHandling::Counted,
        };
        Some(Report {
            nonce: gang::Nonce::of(status.nonce.to_be_bytes()),
            round: status.round,
            state: status.state,
            exit: status.exit.map(exit),
            was_killed: status.was_killed,
            failed_check: failed_check.clone(),
            inspection: None,
            pace: Default::default(),
            earlier_failure: None,
            failed_worker: None,
        })
    }

    /// The stream that it believes to be open.
    pub fn link(&self) -> Option<u64> {
        match (&self.state, &self.supervised) {
            (_, Some(supervised)) => supervised.link,
            (State::Waiting(number), None) => Some(*number),
            _ => None,
        }
    }

    pub fn command(&self) -> Option<&Command> {
        self.supervised.as_ref()?.command.as_ref()
    }
}

impl Kubelets {
    /// Ends a supervised command by itself. Does nothing if none runs in the pod.
    pub fn end_command(&mut self, cluster: &mut Cluster, pod: Id, code: u8) {
        if let Some(command) = self.command_mut(pod).filter(|it| !it.is_saving()) {
            command.end_at(cluster.now, if code == 0 { End::Finished } else { End::Crashed(code) });
            self.run_supervisor(cluster, pod);
        }
    }

    pub fn silence_command(&mut self, cluster: &Cluster, pod: Id) {
        if let Some(command) = self.command_mut(pod) {
            command.hang(cluster.now);
            self.work.note_failure(cluster.pod_origins[pod].of.jobset);
        }
    }

    /// As a kubelet or a person would. Commands ignore all but SIGTERM.
    pub fn signal(&mut self, cluster: &mut Cluster, pod: Id, signal: StopSignal) {
        let Some(supervised) = self.supervised_mut(pod) else { return };
        // The agent's client tries again at once when a signal comes.
        supervised.retry_at = supervised.retry_at.min(cluster.now);
        supervised.owed_sigterms += u32::from(signal == StopSignal::Terminate);
        supervised.command.iter_mut().for_each(|it| it.note_request_to_stop(cluster.now));
        self.feed(cluster, pod, Input::Signal(signal));
    }

    pub fn release(&mut self, cluster: &mut Cluster, pod: Id, told: Assignment) {
        match self.supervised_mut(pod) {
            Some(supervised) => {
                let round = supervised.release.insert(told).round;
                self.feed(cluster, pod, Input::Released(round));
            }
            None => self.processes.get_mut(&pod).unwrap().state = State::Running(told),
        }
    }

    pub fn obey(&mut self, cluster: &mut Cluster, pod: Id, mut order: Order) {
        if let (Order::Stop { is_after_failure, restart_grace, .. }, Some(Mistake::KillAtOnce)) =
            (&mut order, self.mistake)
        {
            (*is_after_failure, *restart_grace) = (true, Some(Duration::ZERO));
        }
        if let Some(command) = self.command_mut(pod) {
            command.was_ordered |= matches!(order, Order::Stop { .. } | Order::Kill);
            if matches!(order, Order::Stop { .. } | Order::Kill | Order::Deleted) {
                command.note_request_to_stop(cluster.now);
            }
        }
        self.feed(cluster, pod, Input::Order(order));
    }

    /// A try to connect has succeeded, or a report has been taken.
    pub fn keep_link(&mut self, cluster: &mut Cluster, pod: Id, stream: u64) {
        match self.supervised_mut(pod) {
            Some(supervised) => {
                (supervised.link, supervised.has_news) = (Some(stream), false);
                self.feed(cluster, pod, Input::Link(Link::Opened));
            }
            None => self.processes.get_mut(&pod).unwrap().state = State::Waiting(stream),
        }
    }

    pub fn lose_link(&mut self, cluster: &mut Cluster, pod: Id, retry_at: Time) {
        let process = self.processes.get_mut(&pod).unwrap();
        match &mut process.supervised {
            Some(supervised) => {
                supervised.retry_at = retry_at;
                let link = if supervised.link.take().is_some() { Link::Broken } else { Link::Unreachable };
                self.feed(cluster, pod, Input::Link(link));
            }
            None if matches!(process.state, State::Running(_)) => {}
            None => process.state = State::Connecting(retry_at),
        }
    }

    pub fn is_restarting(&self) -> bool {
        let mut all = self.processes.values().filter_map(|process| process.supervised.as_ref());
        all.any(|it| {
            it.command.as_ref().is_some_and(Command::is_saving)
                || (it.owed_sigterms > 0 && it.link.is_some())
                || (it.has_news && it.link.is_some())
        })
    }

    /// Lets time pass for a command and its agent.
    pub(super) fn run_supervisor(&mut self, cluster: &mut Cluster, pod: Id) {
        let Some(supervised) = self.processes.get_mut(&pod).and_then(|it| it.supervised.as_mut()) else {
            return;
        };
        let mut progress = None;
        if let Some(command) = &mut supervised.command {
            for (input, at) in command.advance(cluster.now) {
                if let Input::CommandEnded(_) = input {
                    self.work.note_end(cluster, pod, command);
                    if let Some((_, End::Crashed(code))) = command.end {
                        self.faults
                            .note_crash(cluster, pod, code)
                            .into_iter()
                            .for_each(|case| self.work.count(case));
                    }
                    let origin = cluster.pod_origins[pod];
                    self.finished.extend(
                        (command.end == Some((at, End::Finished))).then_some((origin.job, origin.index)),
                    );
                }
                supervised.agent.handle(input, at);
            }
            progress = Some(Input::Progress(command.silent_since.unwrap_or(cluster.now)));
        }
        self.feed(cluster, pod, progress.unwrap_or(Input::Tick));
    }

    fn feed(&mut self, cluster: &mut Cluster, pod: Id, input: Input) {
        let Some(supervised) = self.supervised_mut(pod) else { return };
        supervised.agent.handle(input, cluster.now);
        while let Some(action) = self.supervised_mut(pod).and_then(|it| it.agent.poll()) {
            self.carry_out(cluster, pod, action);
        }
        let Some(process) = self.processes.get_mut(&pod) else { return };
        let supervised = process.supervised.as_mut().unwrap();
        let status = supervised.agent.status();
        if supervised.agent.take_news() {
            supervised.has_news = true;
            match status.state {
                CommandState::Leaving => self.work.count("leaving"),
                CommandState::Unkillable => self.work.count("unkillable"),
                CommandState::Silent(_) => self.work.count("silent"),
                CommandState::Waiting | CommandState::Running => {}
            }
        }
        process.nonce = status.nonce;
        process.state = match (status.state, supervised.link) {
            (CommandState::Waiting, Some(stream)) => State::Waiting(stream),
            (CommandState::Waiting, None) => State::Connecting(supervised.retry_at),
            _ => State::Running(supervised.command.as_ref().unwrap().told.clone()),
        };
    }

    fn carry_out(&mut self, cluster: &mut Cluster, pod: Id, action: Action) {
        let (supervised, now) =
            (self.processes.get_mut(&pod).unwrap().supervised.as_mut().unwrap(), cluster.now);
        let mut inputs = Vec::new();
        match (action, &mut supervised.command) {
            (Action::Start, command) => {
                self.work.check_start(cluster, pod);
                let grace = cluster.termination_grace();
                let habits = if cluster.dice.is_stormy {
                    Habits::random(&mut cluster.dice.rng, grace)
                } else {
                    self.habits
                };
                let runs_for =
                    Duration::from_secs(cluster.specs[cluster.pod_origins[pod].of.jobset].runs_for);
                let command = command.insert(Command::start(
                    supervised.release.take().unwrap(),
                    habits,
                    now + runs_for,
                ));
                if let Some((after, code)) =
                    self.faults.fate(cluster, pod).filter(|(after, _)| *after < runs_for)
                {
                    command.end_at(now + after, End::Crashed(code));
                }
                (supervised.owed_sigterms, supervised.failed_check) = (0, None);
            }
            (Action::Check, _) => {
                let is_faulty = cluster.machines[cluster.pod_origins[pod].node.unwrap()].is_faulty;
                supervised.failed_check = is_faulty.then(|| "it exited with code 1\nXid 79".into());
                inputs.push(Input::Checked);
            }
            (Action::Signal(StopSignal::Terminate), Some(command)) => {
                self.work.check_sigterm(cluster, pod, command, supervised.owed_sigterms > 0);
                supervised.owed_sigterms = supervised.owed_sigterms.saturating_sub(1);
                command.take_sigterm(now);
            }
            (Action::TerminateDescendants, Some(command)) => inputs.extend(command.terminate_leftover()),
            (Action::Kill, Some(command)) => {
                self.work.check_kill(cluster, pod, command);
                self.work.count("killed");
                inputs = command.kill(now);
            }
            (Action::Exit { code, .. }, command) => {
                let mut code = code.unwrap();
                if let (Some((_, End::CutShort(0))), Some(Mistake::ExitWithTheCommandsCode)) =
                    (command.as_ref().and_then(|it| it.end), self.mistake)
                {
                    code = 0;
                }
                self.work.check_exit(pod, command.as_ref(), code);
                return self.end_container(cluster, pod, code.into());
            }
            _ => {}
        }
        inputs.into_iter().for_each(|input| supervised.agent.handle(input, now));
    }

    pub fn supervised_mut(&mut self, pod: Id) -> Option<&mut Supervised> {
        self.processes.get_mut(&pod)?.supervised.as_mut()
    }

    pub fn command_mut(&mut self, pod: Id) -> Option<&mut Command> {
        self.supervised_mut(pod)?.command.as_mut()
    }
}

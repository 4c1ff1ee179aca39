//! Stays as a command's parent. [`Supervisor`] decides, and this connects it to processes, signals and the coordinator.

mod child;
mod hook;
mod inspect;
mod memory;
mod procfs;
mod progress;
mod signals;
mod stacks;
mod traceback;
mod tree;
mod worker;

use std::{
    fs,
    io::{self, IsTerminal},
    pin::Pin,
    time::Duration,
};

use barrier_client::{
    Error, Event, Release,
    supervised::{Answer, Clock, Conversation, GangOptions, News, Report},
};
use barrier_core::{
    gang::{
        CommandState, ExitDetails, Order, Pace,
        stacks::{Inspection, Stack},
    },
    supervisor::{Action, ExitCause, Input, Link, Settings, StopSignal, Supervisor},
    time::Brief,
};
use child::Child;
use hook::UnconfirmedSuccess;
pub use progress::Pattern;
use rustix::process::Signal;
use signals::Signals;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};

use crate::{
    cli::{Seat, SuperviseArgs},
    command::Pending,
    exit::{FAILED, Failure, NO_COORDINATOR, USAGE, cannot_start},
    hold::{self, block_on},
    log::{self, WaitLog},
    preflight, resolver, state, variables,
};

/// How often to look at a command's progress.
const PROGRESS_TICK: Duration = Duration::from_millis(100);
/// How often to look for processes to stop. The agent is not told when it adopts one.
const STOPPING_TICK: Duration = Duration::from_millis(250);
/// How long the last output may take to be passed on, before the next round and before the agent exits.
const FLUSH: Duration = Duration::from_secs(1);
const LAST_FLUSH: Duration = Duration::from_secs(30);
/// A pause in the progress is reported after a quarter of the timeout, or after this.
const LONGEST_UNREPORTED_PAUSE: Duration = Duration::from_secs(30);

struct Parent<'a> {
    seat: &'a Seat,
    args: &'a SuperviseArgs,
    supervisor: Supervisor,
    clock: Clock,
    reports: watch::Sender<Report>,
    log: WaitLog,
    /// The last that the coordinator sent.
    release: Release,
    last_error: Option<Error>,
    /// The latest run, which is kept after its end for its output.
    child: Option<Child>,
    /// The supervisor hears of that end only once it is known whether the command had been asked to stop.
    unconfirmed: Option<UnconfirmedSuccess>,
    /// It came after that end, so the supervisor hears of it after that too.
    later_news: Option<News>,
    /// What its processes get, whenever one has ended and at each tick.
    stopping: Option<Stopping>,
    /// The file exists that lets the liveness probe through.
    is_marked_running: bool,
    last_tick: Option<Instant>,
    /// The check of the node, while it runs.
    check: Option<Check<'a>>,
    /// An order to take stacks, while it is carried out.
    inspecting: Option<Inspecting<'a>>,
    /// These three are of the latest run.
    inspected: Option<(u64, Vec<Stack>)>,
    ran_out_of_memory: bool,
    failed_check: Option<String>,
}

type Check<'a> = Pin<Box<dyn Future<Output = io::Result<Option<String>>> + 'a>>;

type Inspecting<'a> = Pin<Box<dyn Future<Output = (u64, Vec<Stack>)> + 'a>>;

#[derive(Clone, Copy)]
enum Stopping {
    Terminate,
    Kill,
}

/// Returns the code to exit with, which is the command's if that is what ends the agent.
pub fn run(seat: &Seat, args: &SuperviseArgs) -> Result<u8, Failure> {
    match &seat.container {
        Some(name) => {
            [state::marker(name), state::running_marker(name)].iter().for_each(|it| _ = fs::remove_file(it))
        }
        None => resolver::keep_to_built_in_modules(),
    }
    if args.command.is_empty() {
        return Err(Failure::new(USAGE, "supervise needs a command: barrier-agent supervise -- COMMAND..."));
    }
    Pending::new(&args.command)?;
    block_on(async {
        let (signals, parent) = (Signals::listen().map_err(cannot_start)?, Parent::new(seat, args));
        let (news, received) = mpsc::channel(1);
        let conversation = Conversation {
            member: &seat.member,
            options: GangOptions {
                limit: args.restart_limit,
                progress_timeout: args.progress_timeout,
                first_progress_timeout: args.first_progress_timeout,
            },
            clock: parent.clock,
            reports: parent.reports.subscribe(),
            news,
        };
        tokio::select! {
            biased;
            code = parent.run(signals, received) => code,
            never = conversation.run() => match never {},
        }
    })
}

impl<'a> Parent<'a> {
    fn new(seat: &'a Seat, args: &'a SuperviseArgs) -> Self {
        let settings = Settings {
            restarts: !args.once,
            is_in_pod: seat.container.is_some(),
            checks_node: args.preflight.is_some(),
            termination_grace: args.termination_grace(),
            restart_grace: args.restart_grace,
            progress_timeout: args.progress_timeout,
            timeout: seat.timeout,
        };
        let clock = Clock::start();
        let mut supervisor = Supervisor::new(settings, fastrand::u64(1..), clock.now());
        // A stream opens with the latest report.
        supervisor.take_news();
        Self {
            seat,
            args,
            reports: watch::Sender::new(Report {
                status: supervisor.status(),
                details: ExitDetails::default(),
                failed_check: None,
                inspection: None,
                pace: pace(args, None, clock),
                earlier_failure: None,
            }),
            supervisor,
            clock,
            log: WaitLog::new(),
            release: Release::default(),
            last_error: None,
            child: None,
            unconfirmed: None,
            later_news: None,
            stopping: None,
            is_marked_running: false,
            last_tick: None,
            check: None,
            inspecting: None,
            inspected: None,
            ran_out_of_memory: false,
            failed_check: None,
        }
    }

    async fn run(mut self, mut signals: Signals, mut news: mpsc::Receiver<News>) -> Result<u8, Failure> {
        loop {
            let due = self.next_tick();
            tokio::select! {
                biased;
                signal = signals.next() => self.take_signal(signal).await,
                Some(news) = news.recv(), if self.unconfirmed.is_none() => self.take_news(news).await,
                Some(result) = async { Some(self.check.as_mut()?.await) } => self.take_check(result),
                Some(found) = async { Some(self.inspecting.as_mut()?.await) } => (self.inspecting, self.inspected) = (None, Some(found)),
                Some(()) = async { sleep_until(due?).await; Some(()) } => self.tick(),
            }
            self.confirm_success().await;
            while let Some(action) = self.supervisor.poll() {
                if let Some(code) = self.carry_out(action).await? {
                    return Ok(code);
                }
            }
            self.report();
        }
    }

    async fn take_signal(&mut self, signal: Signal) {
        match (signals::as_stop_signal(signal), self.live_child()) {
            _ if signal == Signal::CHILD => {
                self.reap().await;
                self.go_on_stopping();
            }
            (Some(signal), _) => self.handle(Input::Signal(signal)),
            (None, Some(child)) => child.tree.signal(signal, false),
            (None, None) if signal == Signal::HUP => self.handle(Input::Signal(StopSignal::Terminate)),
            (None, None) => {}
        }
    }

    async fn take_news(&mut self, news: News) {
        // A command that has ended just before an order was not asked to, and may have been the first to fail.
        self.reap().await;
        match news {
            _ if self.unconfirmed.is_some() => self.later_news = Some(news),
            News::Opened => self.handle(Input::Link(Link::Opened)),
            News::Broken(error) => self.take_error(Link::Broken, error),
            News::Unreachable(error) => self.take_error(Link::Unreachable, error),
            News::Refused(error) => self.take_error(Link::Refused, error),
            News::Answer(nonce, _) if nonce != self.supervisor.status().nonce => {}
            News::Answer(_, Answer::Progress(progress)) => self.log.record(Event::Progress(progress)),
            News::Answer(_, Answer::Release(release)) => {
                self.handle(Input::Released(release.round));
                self.release = release;
            }
            News::Answer(_, Answer::Order(Order::Inspect(id))) => {
                if self.inspecting.is_none() && self.inspected.as_ref().is_none_or(|(done, _)| *done != id) {
                    self.inspecting = Some(Box::pin(inspect::run(id, self.args.on_hang.as_deref())));
                }
            }
            News::Answer(_, Answer::Order(order)) => {
                if order == Order::StandBy {
                    self.log.note("the gang has all its members, so this one stands by as a spare".into());
                }
                self.handle(Input::Order(order));
            }
        }
    }

    /// A check that the agent could not start says nothing of the node.
    fn take_check(&mut self, result: io::Result<Option<String>>) {
        (self.check, self.failed_check) = (None, result.unwrap_or_default());
        self.handle(Input::Checked);
    }

    fn take_error(&mut self, link: Link, error: Error) {
        if link != Link::Refused && self.live_child().is_none() {
            self.log.record(Event::Retrying(error.clone()));
        }
        self.last_error = Some(error);
        self.handle(Input::Link(link));
    }

    fn next_tick(&mut self) -> Option<Instant> {
        let (is_stopping, is_confirming) = (self.stopping.is_some(), self.unconfirmed.is_some());
        let pause = match self.live_child() {
            _ if is_confirming => Some(STOPPING_TICK),
            None => Some(hold::TICK),
            Some(child) if child.is_watched() => Some(PROGRESS_TICK),
            Some(_) => is_stopping.then_some(STOPPING_TICK),
        };
        let periodic = pause.map(|pause| self.last_tick.map_or_else(Instant::now, |last| last + pause));
        periodic.into_iter().chain(self.supervisor.deadline().map(|due| self.clock.instant_of(due))).min()
    }

    fn tick(&mut self) {
        self.last_tick = Some(Instant::now());
        match self.live_child().map(Child::last_progress) {
            _ if self.unconfirmed.is_some() => self.handle(Input::Progress(self.clock.now())),
            Some(Some(at)) => self.handle(Input::Progress(self.clock.time_of(at))),
            None if hold::bypass(self.seat, self.args.framework).is_some() => self.handle(Input::Bypass),
            None => self.log.remind(),
            Some(None) => {}
        }
        self.go_on_stopping();
        self.handle(Input::Tick);
    }

    async fn reap(&mut self) {
        // The check waits for its own process.
        let Some(child) = self.child.as_mut().filter(|_| self.check.is_none()) else { return };
        let (was_empty, code) = (child.tree.is_empty(), child.tree.reap());
        match code {
            Some(0) if self.args.has_pre_stop_hook => {
                self.unconfirmed = Some(UnconfirmedSuccess::new(self.args.termination_grace()))
            }
            Some(code) => {
                self.ran_out_of_memory = code != 0 && child.ran_out_of_memory();
                if let Some((code, at)) = child.failed_worker.read() {
                    self.handle(Input::WorkerFailed(code, self.clock.time_of(at)));
                }
                self.handle(Input::CommandEnded(code));
            }
            None => {}
        }
        if !was_empty && self.unconfirmed.is_none() {
            self.note_if_gone().await;
        }
    }

    async fn confirm_success(&mut self) {
        let is_settled =
            |it: &mut UnconfirmedSuccess| self.supervisor.is_asked_to_stop() || it.is_confirmed();
        let Some(success) = self.unconfirmed.take_if(is_settled) else { return };
        // A peer may have failed since, only for want of this command.
        self.supervisor.handle(Input::CommandEnded(0), self.clock.time_of(success.at));
        self.handle(Input::Tick);
        self.note_if_gone().await;
        if let Some(news) = self.later_news.take() {
            self.take_news(news).await;
        }
    }

    async fn note_if_gone(&mut self) {
        if let Some(child) = self.child.as_mut().filter(|child| child.tree.is_empty()) {
            child.flush(FLUSH).await;
            self.log = WaitLog::new();
            self.handle(Input::ProcessesGone);
        }
    }

    fn go_on_stopping(&mut self) {
        match (self.stopping, self.live_child()) {
            (Some(Stopping::Terminate), Some(child)) => child.tree.terminate_top_most(),
            (Some(Stopping::Kill), Some(child)) if !child.tree.kill_all() => self.handle(Input::KillRefused),
            _ => {}
        }
    }

    /// Returns the code to exit with, if it is time to.
    async fn carry_out(&mut self, action: Action) -> Result<Option<u8>, Failure> {
        match action {
            Action::Start => {
                self.log.released(&self.release);
                // The last run's progress file has the same name.
                (self.child, self.stopping, self.failed_check) = (None, None, None);
                (self.inspecting, self.inspected) = (None, None);
                let command = self.command(Some(&self.release))?;
                self.child = Some(Child::start(command, self.seat, self.args)?);
                self.is_marked_running = true;
            }
            Action::Signal(signal) => {
                let is_typed = signal != StopSignal::Terminate && io::stdin().is_terminal();
                self.child.iter().for_each(|child| child.tree.signal(signals::of(signal), is_typed));
            }
            Action::TerminateDescendants => {
                self.stopping = Some(Stopping::Terminate);
                if self.live_child().is_some() {
                    log::line(format_args!(
                        "barrier-agent: stopping the processes that the command has left"
                    ));
                }
                self.child.iter_mut().for_each(|child| child.tree.terminate_top_most());
            }
            Action::Kill => {
                self.stopping = Some(Stopping::Kill);
                self.go_on_stopping();
            }
            Action::Check => {
                log::line(format_args!("barrier-agent: running the preflight check again"));
                let check = self.args.preflight.as_ref().zip(self.args.preflight_limit);
                self.check =
                    check.map(|(line, limit)| Box::pin(preflight::find_failure(line, limit)) as Check);
            }
            Action::Log(line) => log::line(format_args!("barrier-agent: {line}")),
            Action::Exec => {
                let release = hold::bypass(self.seat, self.args.framework).and_then(hold::announce);
                return Err(self.command(release.as_ref())?.exec(Vec::new()));
            }
            Action::Exit { cause, code } => {
                if let Some(child) = self.child.as_mut() {
                    child.flush(if child.tree.is_empty() { LAST_FLUSH } else { FLUSH }).await;
                }
                return self.exit(cause, code).map(Some);
            }
        }
        Ok(None)
    }

    fn exit(&mut self, cause: ExitCause, code: Option<u8>) -> Result<u8, Failure> {
        let no_answer = || Failure::new(NO_COORDINATOR, "the coordinator does not answer");
        let error = self.last_error.take().map_or_else(no_answer, Failure::from);
        let message = match cause {
            ExitCause::Ended => return Ok(code.unwrap_or(FAILED)),
            ExitCause::Signalled(signal) => {
                format!("stopped by signal {} while no command ran", signal as u8)
            }
            ExitCause::Unkillable => "a process of the command cannot be killed".into(),
            ExitCause::OutOfReach(time) => format!("gave up after {}: {}", Brief(time), error.message),
            ExitCause::Refused => error.message,
        };
        Err(Failure::new(code.unwrap_or(error.code), message))
    }

    fn report(&mut self) {
        if self.is_marked_running && (self.unconfirmed.is_some() || !self.supervisor.is_command_at_work()) {
            self.seat.container.iter().for_each(|name| _ = fs::remove_file(state::running_marker(name)));
            self.is_marked_running = false;
        }
        let (status, is_news) = (self.supervisor.status(), self.supervisor.take_news());
        let is_silent = matches!(status.state, CommandState::Silent(_));
        let child = self.child.as_ref().filter(|it| !it.tree.is_empty());
        let pace = pace(self.args, child, self.clock);
        let inspection = child.filter(|_| is_silent || self.inspected.is_some()).map(|_| {
            let (id, stacks) = self.inspected.clone().unwrap_or_default();
            Inspection { within: inspect::longest(self.args.on_hang.as_deref()), id, stacks }
        });
        self.reports.send_if_modified(|report| {
            let is_answer = inspection
                .as_ref()
                .is_some_and(|it| report.inspection.as_ref().map_or(0, |old| old.id) != it.id);
            let has_new_pace = pace != report.pace && self.supervisor.is_command_at_work();
            if report.status.round != status.round && report.status.exit.is_some_and(|(code, _)| code != 0) {
                report.earlier_failure = Some((report.status, report.details.clone()));
            }
            (report.inspection, report.pace) = (inspection, pace);
            (report.status, report.failed_check) = (status, self.failed_check.clone());
            if let Some((child, (_, at))) =
                self.child.as_ref().filter(|_| is_news).zip(status.exit.or(status.failed_worker))
            {
                report.details = ExitDetails {
                    stderr: child.last_lines(self.clock.instant_of(at)),
                    ran_out_of_memory: self.ran_out_of_memory,
                };
            }
            is_news || is_answer || has_new_pace
        });
    }

    /// It also tells the probes that the wait is over.
    fn command(&self, release: Option<&Release>) -> Result<Pending, Failure> {
        let mut command = Pending::new(&self.args.command)?;
        command.0.envs(variables::for_command(self.seat, release, self.args.framework));
        if let Some(name) = &self.seat.container {
            state::mark(&state::running_marker(name));
            // Its age says when the other probes may begin.
            Some(state::marker(name)).filter(|marker| !marker.exists()).inspect(|marker| state::mark(marker));
        }
        Ok(command)
    }

    fn live_child(&mut self) -> Option<&mut Child> {
        self.child.as_mut().filter(|child| !child.tree.is_empty())
    }

    fn handle(&mut self, input: Input) {
        self.supervisor.handle(input, self.clock.now());
    }
}

fn pace(args: &SuperviseArgs, child: Option<&Child>, clock: Clock) -> Pace {
    let Some(timeout) = args.progress_timeout else { return Pace::Unwatched };
    match child.and_then(Child::known_progress) {
        None => Pace::Awaited,
        Some(at) if at.elapsed() < LONGEST_UNREPORTED_PAUSE.min(timeout / 4) => Pace::Recent,
        Some(at) => Pace::Quiet(clock.time_of(at)),
    }
}

//! One run of the command, from its start until all its processes are gone.

use std::{
    fs,
    io::{self, IsTerminal},
    path::Path,
    time::Duration,
};

use barrier_client::{
    Release,
    supervised::{Exit, Order, State},
};
use barrier_core::{
    pod_files::STATE_DIR,
    restart::{DEFAULT_GRACE, STDERR_BYTES, describe_exit},
    text::printable,
};
use rustix::process::Signal;
use tokio::time::{Instant, sleep_until, timeout};

use super::{Supervisor, next_order, progress::Progress, refused, signals, tree::Tree};
use crate::{
    exit::{FAILED, Failure, TERMINATED},
    hold::cannot_start,
    log,
    output::Copier,
    state,
};

const TICK: Duration = Duration::from_millis(100);
/// What a command leaves behind has this long before SIGTERM, so that a `tee` can pass on its last lines.
const LAST_WORDS: Duration = Duration::from_millis(100);
/// A process that frees a device's memory can take this long to die.
const UNKILLABLE_AFTER: Duration = Duration::from_secs(60);
/// How long the last output may take to be passed on, before the next round and before the agent exits.
const FLUSH: Duration = Duration::from_secs(1);
const LAST_FLUSH: Duration = Duration::from_secs(30);

pub enum End {
    /// The agent exits with this code.
    Exit(u8),
    /// The command has ended with 0, and its peers may not have.
    Succeeded,
    Restart,
}

pub struct Round<'a, 'b> {
    agent: &'a mut Supervisor<'b>,
    tree: Tree,
    stderr: Copier,
    /// Standard output is read only to see progress.
    watched: Option<(Progress, Copier)>,
    is_silent: bool,
    /// The agent has been told to end. Whoever did so decides on SIGKILL.
    is_leaving: bool,
    /// When the processes get SIGTERM, until they have, and when they get SIGKILL.
    term_at: Option<Instant>,
    kill_at: Option<Instant>,
    is_unkillable: bool,
    is_stopped: bool,
    /// How it ended, if nobody had told it to.
    own_exit: Option<(u8, Instant)>,
}

impl<'a, 'b> Round<'a, 'b> {
    pub async fn run(agent: &'a mut Supervisor<'b>, release: &Release) -> Result<End, Failure> {
        let mut round = Self::start(agent, release)?;
        round.supervise().await?;
        round.finish().await
    }

    fn start(agent: &'a mut Supervisor<'b>, release: &Release) -> Result<Self, Failure> {
        let mut command = agent.command(Some(release))?;
        let watch = |_| {
            let file = match &agent.seat.container {
                Some(name) => Path::new(STATE_DIR).join(format!("progress-{name}")),
                None => std::env::temp_dir().join(format!("jobset-barrier-progress-{}", std::process::id())),
            };
            let progress = Progress::new(agent.args.progress_pattern.clone(), file)?;
            let (stdout, writer) = Copier::start(io::stdout(), 0, Some(progress.scanner()))?;
            command.0.env("BARRIER_PROGRESS_FILE", &progress.file).stdout(writer);
            Ok((progress, stdout))
        };
        let watched = agent.args.progress_timeout.map(watch).transpose().map_err(cannot_start)?;
        let scanner = watched.as_ref().map(|(progress, _)| progress.scanner());
        let (stderr, writer) = Copier::start(io::stderr(), STDERR_BYTES, scanner).map_err(cannot_start)?;
        let tree = Tree::start(command.0.stderr(writer)).map_err(|error| command.cannot_run(&error))?;
        Ok(Self {
            agent,
            tree,
            stderr,
            watched,
            is_silent: false,
            is_leaving: false,
            term_at: None,
            kill_at: None,
            is_unkillable: false,
            is_stopped: false,
            own_exit: None,
        })
    }

    /// Returns once no process is left.
    async fn supervise(&mut self) -> Result<(), Failure> {
        let (mut changes, mut tick) = (self.agent.state.subscribe(), Instant::now() + TICK);
        while self.reap() {
            let has_clock = self.watched.is_some() || self.kill_at.is_some();
            tokio::select! {
                biased;
                signal = self.agent.signals.next() => self.take_signal(signal)?,
                Some(order) = next_order(&mut changes, self.agent.state), if !self.is_stopped => self.take_order(order),
                Some(_) = refused(&mut self.agent.refusal), if self.kill_at.is_none() => self.stop(Duration::ZERO),
                () = sleep_until(tick), if has_clock => {
                    tick = Instant::now() + TICK;
                    self.check_progress();
                    self.terminate_if_due();
                    self.kill_if_due()?;
                }
            }
        }
        Ok(())
    }

    /// Returns whether any process is left.
    fn reap(&mut self) -> bool {
        let has_processes = self.tree.reap();
        let Some(code) = self.tree.exit_code.filter(|_| self.kill_at.is_none()) else { return has_processes };
        if self.is_leaving || self.agent.args.once {
            // As when a container's first process ends.
            self.kill_at = Some(Instant::now());
            self.tree.signal_all(&[Signal::KILL]);
            return has_processes;
        }
        self.own_exit = Some((code, Instant::now()));
        // The peers need not wait for what it has left behind.
        if has_processes && code != 0 {
            self.report_exit();
        }
        self.stop(LAST_WORDS);
        has_processes
    }

    fn take_signal(&mut self, signal: Signal) -> Result<(), Failure> {
        if signals::ends(signal) {
            if self.is_unkillable {
                return Err(Failure::new(TERMINATED, "stopped, with a process left that cannot be killed"));
            }
            self.is_leaving = true;
            self.agent.state.send_modify(State::set_leaving);
        }
        let is_typed = io::stdin().is_terminal() && [Signal::INT, Signal::QUIT].contains(&signal);
        if signal != Signal::CHILD {
            self.tree.forward(signal, is_typed);
        }
        Ok(())
    }

    fn take_order(&mut self, order: Order) {
        self.is_stopped = true;
        match order {
            Order::Stop(why) => {
                log::line(format_args!("barrier-agent: stopping the command, as {}", printable(&why, 600)))
            }
            // The next wait takes it up.
            order => self.agent.state.send_modify(|state| state.order = Some(order)),
        }
        // A command that has failed just before the order is among those that may have been first.
        if self.reap() && self.kill_at.is_none() && !self.is_leaving {
            self.stop(Duration::ZERO);
        }
    }

    fn stop(&mut self, delay: Duration) {
        self.agent.seat.container.iter().for_each(|name| _ = fs::remove_file(state::running_marker(name)));
        let (due, grace) = (Instant::now() + delay, self.agent.args.restart_grace.unwrap_or(DEFAULT_GRACE));
        (self.term_at, self.kill_at) = (Some(due), Some(due + grace));
        self.terminate_if_due();
    }

    fn terminate_if_due(&mut self) {
        if self.term_at.take_if(|due| *due <= Instant::now()).is_some() {
            // One that is stopped would not act on SIGTERM.
            self.tree.signal_all(&[Signal::TERM, Signal::CONT]);
        }
    }

    fn kill_if_due(&mut self) -> Result<(), Failure> {
        let is_spared = self.is_leaving && self.tree.exit_code.is_none();
        let Some(due) = self.kill_at.filter(|&due| due <= Instant::now() && !is_spared) else {
            return Ok(());
        };
        let is_hopeless = !self.tree.signal_all(&[Signal::KILL]) || due.elapsed() >= UNKILLABLE_AFTER;
        if !is_hopeless || self.is_unkillable {
            return Ok(());
        }
        let message = "a process of the command cannot be killed";
        // Nobody else would replace it.
        if self.agent.seat.container.is_none() || self.is_leaving || self.agent.args.once {
            let code = self.tree.exit_code.filter(|&code| code != 0 || self.agent.seat.container.is_some());
            return Err(Failure::new(code.unwrap_or(FAILED), message));
        }
        log::line(format_args!("barrier-agent: {message}, so this pod must be replaced"));
        self.is_unkillable = true;
        self.agent.state.send_modify(State::set_unkillable);
        Ok(())
    }

    fn check_progress(&mut self) {
        let is_running = self.kill_at.is_none() && !self.is_leaving;
        let Some(((progress, _), limit)) = self.watched.as_mut().zip(self.agent.args.progress_timeout) else {
            return;
        };
        let silent_since = Some(progress.last()).filter(|last| last.elapsed() >= limit);
        if is_running && std::mem::replace(&mut self.is_silent, silent_since.is_some()) != self.is_silent {
            self.agent.state.send_modify(|state| state.set_silent(silent_since));
        }
    }

    fn exit(&self) -> Option<Exit> {
        self.own_exit.map(|(code, at)| Exit { code, at, stderr: self.stderr.last_lines() })
    }

    fn report_exit(&self) {
        self.exit().into_iter().for_each(|exit| self.agent.state.send_modify(|state| state.set_exit(exit)));
    }

    async fn finish(mut self) -> Result<End, Failure> {
        let is_last = self.is_leaving || self.agent.args.once;
        let flushed = async {
            self.stderr.finish().await;
            if let Some((_, stdout)) = &mut self.watched {
                stdout.finish().await;
            }
        };
        let may_be_last = is_last || self.own_exit.is_some_and(|(code, _)| code == 0);
        let _ = timeout(if may_be_last { LAST_FLUSH } else { FLUSH }, flushed).await;
        if is_last {
            return Ok(End::Exit(self.tree.exit_code.unwrap_or(FAILED)));
        }
        match self.own_exit {
            Some((0, _)) if !self.is_stopped => {
                self.report_exit();
                return Ok(End::Succeeded);
            }
            Some((code @ 1.., _)) => {
                log::line(format_args!("barrier-agent: the command {}", describe_exit(code.into())))
            }
            _ => {}
        }
        self.agent.state.send_modify(|state| state.exit = self.exit());
        Ok(End::Restart)
    }
}

//! Stays as a command's parent: starts it for each round, stops it when the gang does, and says how it is.

mod progress;
mod round;
mod signals;
mod tree;

use std::{cell::RefCell, fs};

use barrier_client::{
    Release,
    supervised::{Order, State, Terms, converse},
};
use barrier_core::text::printable;
pub use progress::{Pattern, Scanner};
use round::{End, Round};
use rustix::process::Signal;
use signals::Signals;
use tokio::sync::watch;

use crate::{
    cli::{Seat, SuperviseArgs},
    command::Pending,
    exit::{Failure, USAGE},
    hold::{block_on, bypass, cannot_start},
    log::{self, WaitLog},
    resolver, state, variables,
};

struct Supervisor<'a> {
    seat: &'a Seat,
    args: &'a SuperviseArgs,
    state: &'a watch::Sender<State>,
    /// Why the member can have no seat any longer.
    refusal: watch::Receiver<Option<barrier_client::Error>>,
    log: &'a RefCell<WaitLog>,
    signals: Signals,
}

/// What ends a wait.
enum News {
    Order(Order),
    Bypass,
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
        let (state, log) = (&watch::Sender::new(State::waiting()), &RefCell::new(WaitLog::new()));
        let (refuse, refusal) = watch::channel(None);
        let terms = Terms { limit: args.restart_limit, progress_timeout: args.progress_timeout };
        let connection = async {
            let error = converse(&seat.member, terms, state, |event| log.borrow_mut().record(event)).await;
            refuse.send_replace(Some(error));
            std::future::pending().await
        };
        let signals = Signals::listen().map_err(cannot_start)?;
        tokio::select! {
            biased;
            code = Supervisor { seat, args, state, refusal, log, signals }.run() => code,
            never = connection => never,
        }
    })
}

impl Supervisor<'_> {
    async fn run(mut self) -> Result<u8, Failure> {
        loop {
            let news = self.wait().await;
            let code = self.state.borrow().exit.as_ref().map(|exit| exit.code);
            let release = match (news, code) {
                (Ok(News::Order(Order::Start(release))), _) => release,
                (Ok(News::Order(Order::Stop(why))), _) => {
                    log::line(format_args!("barrier-agent: restarting, as {}", printable(&why, 600)));
                    self.wait_again();
                    continue;
                }
                (Ok(News::Order(Order::Leave)), _) | (Ok(News::Bypass), Some(_)) => {
                    return Ok(code.unwrap_or_default());
                }
                (Ok(News::Bypass), None) => return Err(self.command(None)?.exec(Vec::new())),
                (Err(failure), Some(code @ 1..))
                    if self.refusal.borrow().is_some() && self.seat.container.is_none() =>
                {
                    return Err(Failure { code, ..failure });
                }
                (Err(failure), _) => return Err(failure),
            };
            self.log.replace(WaitLog::new()).released(&release);
            match Round::run(&mut self, &release).await? {
                End::Exit(code) => return Ok(code),
                End::Succeeded => log::line(format_args!(
                    "barrier-agent: the command has ended with 0, and waits for its peers"
                )),
                End::Restart => self.wait_again(),
            }
        }
    }

    /// While no command runs.
    async fn wait(&mut self) -> Result<News, Failure> {
        let mut changes = self.state.subscribe();
        let mut bypassed = std::pin::pin!(bypass(self.seat, self.log));
        loop {
            tokio::select! {
                biased;
                signal = self.signals.next() => if signals::ends(signal) || signal == Signal::HUP {
                    let message = format!("stopped by signal {} while no command ran", signal.as_raw());
                    return Err(Failure::new(128 + signal.as_raw() as u8, message));
                },
                Some(order) = next_order(&mut changes, self.state) => return Ok(News::Order(order)),
                Some(error) = refused(&mut self.refusal) => return Err(error.into()),
                () = &mut bypassed => return Ok(News::Bypass),
            }
        }
    }

    fn wait_again(&self) {
        self.log.replace(WaitLog::new());
        self.state.send_modify(State::wait_again);
    }

    /// It also tells the startup probe that the wait is over.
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
}

async fn next_order(changes: &mut watch::Receiver<State>, state: &watch::Sender<State>) -> Option<Order> {
    let order = changes.wait_for(|state| state.order.is_some()).await.ok()?.order.clone();
    state.send_modify(|state| state.order = None);
    order
}

async fn refused(
    refusal: &mut watch::Receiver<Option<barrier_client::Error>>,
) -> Option<barrier_client::Error> {
    refusal.wait_for(Option::is_some).await.ok()?.clone()
}

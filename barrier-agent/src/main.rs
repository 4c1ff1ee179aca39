//! Holds a process until its whole gang can start, then gets out of the way.

mod cli;
mod command;
mod exit;
mod hold;
mod log;
mod preflight;
mod resolver;
mod state;
mod variables;

use std::{process::ExitCode, time::Duration};

use cli::{Action, Cli};
use exit::Failure;

fn main() -> ExitCode {
    match run(Cli::from_arguments()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            log::line(format_args!("barrier-agent: {}", failure.message));
            ExitCode::from(failure.code)
        }
    }
}

fn run(Cli { action, seat }: Cli) -> Result<(), Failure> {
    match action {
        Action::Wait => hold::wait(&seat.resolve()?),
        Action::Sidecar => hold::sidecar(&seat.resolve()?),
        Action::Exec { command, framework } => hold::exec(&seat.resolve()?, &command, framework),
        Action::Relay { socket } => hold::relay(&socket),
        Action::Install => state::install(),
        Action::Probe { after } => state::probe(seat.container(), Duration::from_secs(after.into())),
        Action::Preflight { limit, report, line } => hold::preflight(&line, limit, &report),
        Action::Noop => Ok(()),
        Action::Pause => hold::pause(),
    }
}

//! Holds a process until its whole gang can start. Then it gets out of the way, or stays to restart it.

mod arguments;
mod cli;
mod command;
mod exit;
mod hold;
mod liveness;
mod log;
mod output;
mod preflight;
mod resolver;
mod state;
mod supervise;
mod variables;

use std::{process::ExitCode, time::Duration};

use cli::{Action, Cli};
use exit::Failure;

fn main() -> ExitCode {
    match run(Cli::from_arguments()) {
        Ok(code) => ExitCode::from(code),
        Err(failure) => {
            log::line(format_args!("barrier-agent: {}", failure.message));
            ExitCode::from(failure.code)
        }
    }
}

fn run(Cli { action, seat }: Cli) -> Result<u8, Failure> {
    let done = match action {
        Action::Supervise(args) => return supervise::run(&seat.resolve()?, &args),
        Action::Live(probe) => liveness::probe(seat.container(), &probe),
        Action::Wait { framework } => hold::wait(&seat.resolve()?, framework),
        Action::Sidecar => hold::sidecar(&seat.resolve()?),
        Action::Exec { command, framework } => hold::exec(&seat.resolve()?, &command, framework),
        Action::Export { command, framework } => hold::export(&seat.resolve()?, &command, framework),
        Action::Relay { socket } => hold::relay(&socket),
        Action::Install => state::install(),
        Action::Probe { after } => state::probe(seat.container(), Duration::from_secs(after.into())),
        Action::Preflight { limit, report, line } => hold::preflight(&line, limit, &report),
        Action::Noop => Ok(()),
        Action::Pause => hold::pause(),
    };
    done.map(|()| 0)
}

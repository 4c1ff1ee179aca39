//! `kubectl barrier`.

mod cluster;
mod inject;
mod manifest;
mod place;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use barrier_core::text::printable;
use clap::{Parser, Subcommand};

/// Works with JobSets that start all at once.
#[derive(Parser)]
#[command(name = "kubectl-barrier", bin_name = "kubectl barrier", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: cluster::Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Print manifests with the agent added to their JobSets, as the webhook would. Needs no cluster
    Inject(inject::Args),
    /// Show each slice's domain if a JobSet were created now, or why each domain does not fit. Changes nothing
    Place(inject::Args),
}

struct Output {
    text: String,
    succeeded: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Cli { command, connection } = Cli::parse();
    let result = match command {
        Command::Inject(args) => inject::run(&args).map(Output::from),
        Command::Place(args) => place::run(&args, &connection).await,
    };
    match result.and_then(Output::print) {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => {}
        Err(error) => complain("error", &format!("{error:#}")),
    }
    ExitCode::FAILURE
}

impl Output {
    fn print(self) -> anyhow::Result<bool> {
        match io::stdout().write_all(self.text.as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(self.succeeded),
        }
    }
}

impl From<String> for Output {
    fn from(text: String) -> Self {
        Self { text, succeeded: true }
    }
}

fn complain(kind: &str, text: &str) {
    let lines: Vec<_> = text.lines().map(|line| printable(line, 1000)).collect();
    let _ = writeln!(io::stderr(), "{kind}: {}", lines.join("\n  "));
}

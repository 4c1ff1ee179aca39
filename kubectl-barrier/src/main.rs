//! `kubectl barrier`.

mod inject;
mod manifest;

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
}

#[derive(Subcommand)]
enum Command {
    /// Print manifests with the agent added to their JobSets, as the webhook would. Needs no cluster
    Inject(inject::Args),
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Inject(args) => inject::run(&args),
    };
    let written = result.and_then(|output| match io::stdout().write_all(output.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    });
    let Err(error) = written else { return ExitCode::SUCCESS };
    complain("error", &format!("{error:#}"));
    ExitCode::FAILURE
}

fn complain(kind: &str, text: &str) {
    let lines: Vec<_> = text.lines().map(|line| printable(line, 1000)).collect();
    let _ = writeln!(io::stderr(), "{kind}: {}", lines.join("\n  "));
}

//! The barrier's coordinator, and the webhook that adds its agent to JobSets.

mod cli;
mod clock;
mod cluster;
mod kube;
mod leader;
mod metrics;
mod process;
mod retire;
mod rpc;
mod standalone;
mod webhook;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> ExitCode {
    let cli = cli::Cli::parse();
    process::prepare(cli.log_format);
    let result = if cli.standalone { standalone::run(cli).await } else { cluster::run(cli).await };
    process::conclude(result)
}

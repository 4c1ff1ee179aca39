//! The barrier's coordinator, and the webhook that adds its agent to JobSets.

mod circles;
mod cli;
mod clock;
mod cluster;
mod coordinator;
mod dispatcher;
mod grpc;
mod listen;
mod lobby;
mod metrics;
mod process;
mod room;
mod standalone;
mod tls;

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

//! `kubectl barrier`.

mod bypass;
mod clean_up;
mod cluster;
mod complete;
mod data;
mod dedicated;
mod doctor;
mod inject;
mod installed;
mod manifest;
mod order;
mod other_namespaces;
mod output;
mod place;
mod restart;
mod show;
mod version;
mod view;
mod watch;
mod yaml;

use std::process::ExitCode;

use barrier_kube::api::barrier::Action;
use clap::{CommandFactory, Parser, Subcommand};
use output::{Output, complain};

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
    /// Say who is missing and why
    Status(show::StatusArgs),
    /// Show the seats filling up, and exit with 0 once the JobSet is released
    Watch {
        name: String,
        /// Go on after the release, to show lost pods and restarts, until the JobSet ends
        #[arg(short, long)]
        follow: bool,
    },
    /// List the last rounds, why each ended and which pod failed first, and the nodes that are avoided
    History(show::HistoryArgs),
    /// Show a JobSet's whole life, and where each slice's time went in the latest round
    Timeline(show::TimelineArgs),
    /// Let the pods that are held start without the rest
    Release {
        #[command(flatten)]
        order: order::Args,
        /// Need no coordinator: let go the pods that the JobSet has now. Only under a framework do they get ranks
        #[arg(long, conflicts_with_all = ["gang", "reason"])]
        bypass: bool,
    },
    /// Fail the attempt that waits. The JobSet's failure policy decides what follows
    Abort(order::Args),
    /// Stop all of a gang's commands and start them again, by default in the same pods. Needs the setting restart: in-place
    Restart(restart::Args),
    #[command(hide = true)]
    Complete { words: Vec<String> },
    /// Print manifests with the agent added to their JobSets, as the webhook would. Needs no cluster
    Inject {
        #[command(flatten)]
        args: inject::Args,
        /// Also print a coordinator for each JobSet, so that no cluster-wide server is needed
        #[arg(long)]
        dedicated: bool,
    },
    /// Show where a JobSet would go, whom it would preempt, or what it would ask for. Changes nothing
    Place(inject::Args),
    /// Check the installation from end to end, and say how to fix what fails. Runs a JobSet of one pod in the namespace
    Doctor(doctor::Args),
    /// After the server is gone: take its taints, labels, gates, finalizers and webhook out of the cluster
    CleanUp,
    /// Show the plug-in's version and the server's
    Version(version::Args),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Cli { command, connection } = Cli::parse();
    let result = match command {
        Command::Status(args) => show::status(&args, &connection).await.map(Output::from),
        Command::Watch { name, follow } => watch::run(&name, follow, &connection).await.map(Output::from),
        Command::History(args) => show::history(&args, &connection).await.map(Output::from),
        Command::Timeline(args) => show::timeline(&args, &connection).await.map(Output::from),
        Command::Release { order, bypass: true } => {
            bypass::run(&order.name, &connection).await.map(Output::from)
        }
        Command::Release { order, .. } => {
            order::run(Action::Release, &order, &connection).await.map(Output::from)
        }
        Command::Abort(order) => order::run(Action::Abort, &order, &connection).await.map(Output::from),
        Command::Restart(order) => restart::run(&order, &connection).await.map(Output::from),
        Command::Complete { words } => Ok(complete::run(Cli::command(), &words).await.into()),
        Command::Inject { args, dedicated } => inject::run(&args, dedicated).map(Output::from),
        Command::Place(args) => place::run(&args, &connection).await,
        Command::Doctor(args) => doctor::run(&args, &connection).await,
        Command::CleanUp => clean_up::run(&connection).await.map(Output::from),
        Command::Version(args) => version::run(&args, &connection).await,
    };
    match result.and_then(Output::print) {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => {}
        Err(error) => complain("error", &format!("{error:#}")),
    }
    ExitCode::FAILURE
}

//! `kubectl barrier version`.

use anyhow::Context;
use barrier_core::text::{printable, quoted};

use crate::{
    cluster::Connection,
    installed::{self, Location},
    output::Output,
};

pub const OWN: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct Args {
    /// Show only the plug-in's, which needs no cluster
    #[arg(long)]
    client: bool,
    #[command(flatten)]
    location: Location,
}

pub async fn run(args: &Args, connection: &Connection) -> anyhow::Result<Output> {
    let client = Output::from(format!("Client: {OWN}\n"));
    if args.client {
        return Ok(client);
    }
    // First, so that it shows even if the cluster does not answer.
    client.print()?;
    let client = connection.client().await?;
    let namespace = args.location.namespace(&client).await;
    let leader = installed::leader(&client, &namespace).await?.with_context(|| {
        format!("no server leads in the namespace {}: run kubectl barrier doctor", quoted(&namespace))
    })?;
    let version = leader.version.as_deref().unwrap_or("unknown");
    Ok(format!("Server: {}\n", printable(version, 100)).into())
}

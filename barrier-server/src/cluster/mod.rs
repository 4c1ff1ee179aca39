//! The server in a cluster. Every replica watches and serves the webhook; the leader coordinates.

mod agent_config;
pub mod api;
mod authority;
pub mod cache;
pub mod events;
mod identity;
mod leader;
pub mod roster;
pub mod store;
mod watch;
mod webhook;

use std::{convert::Infallible, sync::Arc, time::Duration};

use agent_config::AgentConfig;
use anyhow::{Context, bail};
use authority::Authority;
use axum::{Router, http::StatusCode, routing::get};
use barrier_k8s::{inject::Installation, names::PORT};
use cache::Cache;
use kube::Client;
use leader::Election;
use roster::Roster;
use tokio::{sync::watch as signal, task::JoinSet};

use crate::{
    cli::Cli,
    coordinator::Term,
    dispatcher, grpc, listen,
    metrics::{self, METRICS},
    process,
};

/// How long the webhook is still served after SIGTERM, while the Service forgets this replica.
const DRAIN: Duration = Duration::from_secs(3);

pub async fn run(cli: Cli) -> anyhow::Result<()> {
    let termination = process::termination()?;
    let client = api::connect()
        .await
        .context("found no cluster: run in a pod, set KUBECONFIG, or pass --standalone")?;
    let election = Arc::new(Election::new(client.clone(), &cli.cluster.name, cli.cluster.pod_name.clone()));
    let mut tasks = JoinSet::new();
    tokio::select! {
        result = serve(&cli, client, &election, &mut tasks) => match result? {},
        () = termination => {}
    }
    METRICS.leader.set(0);
    tracing::info!("shutting down");
    tokio::join!(election.resign(), tokio::time::sleep(DRAIN));
    Ok(())
}

async fn serve(
    cli: &Cli,
    client: Client,
    election: &Election,
    tasks: &mut JoinSet<Infallible>,
) -> anyhow::Result<Infallible> {
    let (args, rules) = (&cli.cluster, cli.cluster.rules());
    let awaited = signal::Sender::new(Some("its certificate authority"));
    tasks.spawn(listen::serve(
        listen::bind(args.http_listen.as_deref(), 8080).await?,
        None,
        probes(awaited.subscribe()).merge(metrics::routes()),
    ));

    let authority = Authority::load_or_create(&client, &args.name).await?;
    let tls = authority.acceptor()?;
    if let Some(image) = args.agent_image.clone() {
        let routes = webhook::routes(
            client.clone(),
            Installation {
                image,
                pull_policy: args.agent_pull_policy.clone(),
                topology_keys: rules.topology_keys.clone(),
            },
        );
        tasks.spawn(listen::serve(
            listen::bind(args.webhook_listen.as_deref(), 9443).await?,
            Some(tls.clone()),
            routes,
        ));
        awaited.send_replace(Some("its webhook configuration"));
        tasks.spawn(
            webhook::keep_trusted(client.clone(), args.name.clone(), authority.certificate.clone()).await,
        );
    }

    awaited.send_replace(Some("its Service"));
    let agent_config = AgentConfig::discover(&client, &args.name, &authority).await;
    awaited.send_replace(Some("the first list of JobSets, Jobs, pods and nodes"));
    let cache = Arc::new(Cache::default());
    watch::start(&client, args, &cache, tasks).await;

    let roster = Arc::new(Roster::new(client.clone(), cache.clone()));
    let listener = listen::bind(cli.listen.as_deref(), PORT).await?;
    tracing::info!("listening on {}", listener.local_addr()?);
    tasks.spawn(listen::serve(listener, Some(tls), grpc::routes(roster.clone()).await?));
    awaited.send_replace(None);

    let (events, publisher) = events::channel(client.clone(), election.identity.clone());
    tasks.spawn(publisher);
    let lead = async {
        loop {
            METRICS.leader.set(0);
            let tenure = election.win().await;
            METRICS.leader.set(1);
            let term = Term {
                client: client.clone(),
                cache: cache.clone(),
                events: events.clone(),
                epoch: tenure.epoch,
            };
            tokio::select! {
                () = election.keep(tenure) => {}
                never = roster.supervise(&term) => match never {},
                never = dispatcher::run(&term, &roster, &args.name, &rules) => match never {},
                never = agent_config.publish(&term) => match never {},
            }
        }
    };
    tokio::select! {
        never = lead => never,
        Some(Err(error)) = tasks.join_next() => bail!("a vital task died: {error}"),
    }
}

fn probes(awaited: signal::Receiver<Option<&'static str>>) -> Router {
    let ready = async move || match *awaited.borrow() {
        Some(what) => (StatusCode::SERVICE_UNAVAILABLE, format!("waiting for {what}\n")),
        None => (StatusCode::OK, "ok\n".to_owned()),
    };
    Router::new().route("/healthz", get(async || "ok\n")).route(
        "/readyz",
        get(move || {
            let ready = ready.clone();
            async move { ready().await }
        }),
    )
}

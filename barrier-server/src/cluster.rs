//! The server in a cluster. Every replica watches and serves the webhook; the leader coordinates.

use std::{
    convert::Infallible,
    io,
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, bail};
use axum::{Router, http::StatusCode, routing::get};
use barrier_kube::api::names::PORT;
use barrier_planner::Planner;
use kube::Client;
use tokio::{
    runtime::{Builder, Handle},
    sync::watch as signal,
    task::JoinSet,
};

use crate::{
    cli::Cli,
    clock,
    kube::{
        api,
        authority::{Authority, Source},
        cache::Cache,
        events,
        lease::Election,
        service::OwnService,
        trust::Trust,
        watch,
    },
    leader::{self, agent_config::AgentConfig, coordinators::Coordinators, term::Term},
    metrics::{self, METRICS},
    process, retire,
    rpc::{
        grpc,
        listen::{self, Transport},
    },
    webhook,
};

/// How long the webhook is still served after SIGTERM, while the Service forgets this replica.
const DRAIN: Duration = Duration::from_secs(3);

pub async fn run(cli: Cli) -> anyhow::Result<()> {
    let termination = process::termination()?;
    let client = api::connect()
        .await
        .context("found no cluster: run in a pod, set KUBECONFIG, or pass --standalone")?;
    let (mut tasks, election) = (JoinSet::new(), OnceLock::new());
    tokio::select! {
        result = serve(&cli, client, &election, &mut tasks) => match result? {},
        () = termination => {}
    }
    METRICS.leader.set(0);
    tracing::info!("shutting down");
    if let Some(election) = election.get() {
        let hand_over = async {
            election.resign().await;
            election.follow().await
        };
        let _ = tokio::time::timeout(DRAIN, hand_over).await;
    }
    Ok(())
}

async fn serve(
    cli: &Cli,
    client: Client,
    election: &OnceLock<Election>,
    tasks: &mut JoinSet<Infallible>,
) -> anyhow::Result<Infallible> {
    let args = &cli.cluster;
    let awaited = signal::Sender::new(Some("its Service"));
    let http = listen::bind(args.http_listen.as_deref(), 8080).await?;
    let running = Arc::new(OnceLock::<Arc<Coordinators>>::new());
    let figures = {
        let running = running.clone();
        move || running.get().map(|it| it.figures()).unwrap_or_default()
    };
    let metrics = metrics::routes(args.metrics_token_file.clone(), figures);
    tasks.spawn(listen::serve(http, Transport::Plain, probes(awaited.subscribe()).merge(metrics)));
    let service = OwnService::find(&client, args.retire.as_ref().unwrap_or(&args.name), args.dedicated).await;

    awaited.send_replace(Some("its certificate"));
    let server_name = format!("{}.{}.svc", args.name, client.default_namespace());
    let own_ca = || Source::OwnCa(Box::new(service.metadata(&format!("{}-ca", args.name))));
    let authority = Authority::load(
        &client,
        args.tls_secret.clone().map_or_else(own_ca, Source::Supplied),
        server_name.clone(),
    )
    .await;
    let (tls, bundle) = (authority.served.acceptor()?, authority.bundle.subscribe());
    let agent_config = AgentConfig {
        owners: service.metadata(&args.name).owner_references,
        address: service.address,
        server_name,
        bundle,
    };

    let cache = Arc::new(Cache::new(args.dedicated));
    let mut trust = None;
    if let Some(installation) = args.installation() {
        let listener = listen::bind(args.webhook_listen.as_deref(), 9443).await?;
        let trust = trust.insert(Trust::new(client.clone(), &args.name, args.patch_webhook));
        let routes = webhook::routes(client.clone(), cache.clone(), installation, trust.clone());
        tasks.spawn(listen::serve(listener, Transport::Tls(tls.clone()), routes));
        awaited.send_replace(Some("its webhook configuration"));
        let bundle = authority.bundle.borrow().clone();
        trust.establish(&bundle).await;
    }
    tasks.spawn(authority.keep_fresh(trust));

    awaited.send_replace(Some("the first list of JobSets, Jobs, pods and nodes"));
    watch::start(&client, args, &cache, tasks).await;

    let listener = listen::bind(cli.listen.as_deref(), PORT).await?;
    let bound = listener.local_addr()?;
    let address = args.pod_ip.map(|ip| SocketAddr::new(ip, bound.port()));
    let election = election.get_or_init(|| {
        Election::new(client.clone(), service.metadata(&args.name), args.pod_name.clone(), address)
    });
    // A client of its own, whose connections may then live among the agents'.
    let coordinators =
        Arc::new(Coordinators::new(api::connect().await?, cache.clone(), election.lead.clone()));
    running.get_or_init(|| coordinators.clone());
    tracing::info!("listening on {bound}");
    tasks.spawn_on(
        listen::serve(listener, Transport::Tls(tls), grpc::routes(coordinators.clone()).await?),
        agents_threads()?,
    );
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
                yield_after: args.yield_after,
                states: Arc::default(),
            };
            let rules = args.rules(client.default_namespace(), service.reference.clone());
            let planner = Planner::new(rules, &args.name, tenure.epoch, clock::now());
            leader::lead(term, election.keep(tenure), &coordinators, planner, &agent_config).await;
        }
    };
    tokio::select! {
        never = lead => never,
        Some(never) = async { Some(retire::when_done(&client, &cache, &coordinators, args.retire.as_ref()?, &args.name).await) } => match never {},
        Some(Err(error)) = tasks.join_next() => bail!("a vital task died: {error}"),
    }
}

/// Threads for the process's whole life, so that a storm of agents never queues ahead of the Lease or the probes.
fn agents_threads() -> io::Result<&'static Handle> {
    let runtime = Builder::new_multi_thread().thread_name("agents").enable_all().build()?;
    Ok(Box::leak(Box::new(runtime)).handle())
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

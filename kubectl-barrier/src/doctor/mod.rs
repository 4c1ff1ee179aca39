//! `kubectl barrier doctor`. Each check gives one verdict, and none stops the others.

mod certificate;
mod chart;
mod daemon_sets;
mod leftovers;
mod model;
mod policy;
mod rights;
mod server;
mod trial;
mod versions;
mod webhook;

use anyhow::{Context, ensure};
use barrier_core::text::{printable, quoted};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
pub use model::Args;
use model::{Cluster, Verdict, failed, skip};

use crate::{
    cluster::{Connection, call, has_code},
    output::Output,
};

#[derive(Default)]
struct Report {
    failures: usize,
    warnings: usize,
    skipped: usize,
}

pub async fn run(args: &Args, connection: &Connection) -> anyhow::Result<Output> {
    let client = connection.client().await?;
    let kubernetes = call(client.apiserver_version()).await.context("cannot reach the cluster")?;
    if let Some(node) = &args.node {
        // A tenant may not read nodes.
        let found = call(Api::<Node>::all(client.clone()).get_metadata_opt(node)).await;
        ensure!(!matches!(found, Ok(None)), "there is no node {}: see kubectl get nodes", quoted(node));
    }
    let cluster = Cluster { server_namespace: args.location.namespace(&client).await, client };

    let mut report = Report::default();
    report.add("Kubernetes", Ok(versions::kubernetes(&kubernetes.git_version)))?;
    let has_jobset = report.add("JobSet", versions::jobset(&cluster).await)?;
    let has_server = report.add("servers", server::replicas(&cluster).await)?;
    if has_jobset {
        report.add("leftovers", leftovers::check(&cluster).await)?;
        // With nothing installed, every other check would fail for that one reason.
        if !matches!(cluster.deployment().await, Ok(None)) {
            check_installation(&cluster, args, has_server, &mut report).await?;
        }
    }
    let Report { failures, warnings, skipped } = report;
    Ok(Output {
        text: format!("{failures} failed, {warnings} warned, {skipped} skipped\n"),
        succeeded: failures == 0,
    })
}

async fn check_installation(
    cluster: &Cluster,
    args: &Args,
    has_server: bool,
    report: &mut Report,
) -> anyhow::Result<()> {
    let has_crds = report.add("CRDs", versions::crds(cluster).await)?;
    report.add("rights", rights::check(cluster).await)?;
    report.add("policy", policy::check(cluster).await)?;
    let leader = if has_server { server::leader(cluster).await } else { skip("it needs a server") };
    let has_leader = report.add("leader", leader)? && has_server;
    report.add(
        "version",
        if has_leader { versions::server(cluster).await } else { skip("it needs a leader") },
    )?;
    report.add("certificate", certificate::check(cluster).await)?;
    let mut image = None;
    report.add("webhook", webhook::check(cluster, &mut image).await)?;
    report.add("DaemonSets", daemon_sets::check(cluster).await)?;
    // Last, as it takes over SIGINT and SIGTERM for good.
    let trial = match image.filter(|_| has_crds && has_leader) {
        Some(image) => trial::run(cluster, args, &image).await,
        None => skip("it needs the CRDs, a leader and the webhook"),
    };
    report.add("agent", trial).map(drop)
}

impl Report {
    /// Prints the verdict at once, as later checks may take a while. Returns false if it is a failure.
    fn add(&mut self, check: &str, outcome: anyhow::Result<Verdict>) -> anyhow::Result<bool> {
        let verdict = outcome.unwrap_or_else(|error| match has_code(&error, 403) {
            true => {
                let refusal = error.to_string();
                Verdict::Skipped(
                    refusal
                        .split_once(" cannot ")
                        .map_or(refusal.clone(), |(_, what)| format!("you may not {what}")),
                )
            }
            false => {
                failed(format!("the check broke off: {error:#}"), "fix any failure above, and try again")
            }
        });
        let (mark, text, fix) = match &verdict {
            Verdict::Passed(text) => ("ok", text, None),
            Verdict::Skipped(why) => ("skip", why, None),
            Verdict::Warning { problem, fix } => ("WARN", problem, Some(fix)),
            Verdict::Failed { problem, fix } => ("FAIL", problem, Some(fix)),
        };
        let mut lines = format!("{mark:<5} {check:<12} {}\n", printable(text, 1000));
        lines.extend(fix.map(|fix| format!("{:<18} fix: {}\n", "", printable(fix, 1000))));
        Output::from(lines).print()?;

        let has_failed = matches!(verdict, Verdict::Failed { .. });
        self.failures += usize::from(has_failed);
        self.warnings += usize::from(matches!(verdict, Verdict::Warning { .. }));
        self.skipped += usize::from(matches!(verdict, Verdict::Skipped(_)));
        Ok(!has_failed)
    }
}

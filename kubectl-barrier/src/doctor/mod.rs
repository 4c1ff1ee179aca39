//! `kubectl barrier doctor`. Each check gives one verdict, and none stops the others.

mod daemon_sets;
mod leftovers;
mod rights;
mod server;
mod trial;
mod versions;
mod webhook;

use std::time::Duration;

use anyhow::Context;
use barrier_core::{text::printable, time::parse_duration};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{Api, Client};

use crate::{
    Output,
    cluster::{Connection, call, has_code},
    installed::{Location, NAME},
};

const REAPPLY: &str = "restore the chart's objects with helm upgrade --reset-then-reuse-values --force-conflicts, or apply install.yaml again";

#[derive(clap::Args)]
pub struct Args {
    /// Run the trial pod on this node, whatever its taints [default: any node with no taint]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// How long the trial pod may take to pull the agent's image and reach the server
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    location: Location,
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Passed(String),
    /// It affects only some JobSets, or only later.
    Warning {
        problem: String,
        fix: String,
    },
    Failed {
        problem: String,
        fix: String,
    },
    Skipped(String),
}

/// The client's default namespace is the user's.
struct Cluster {
    client: Client,
    server_namespace: String,
}

#[derive(Default)]
struct Report {
    failures: usize,
    skipped: usize,
}

pub async fn run(args: &Args, connection: &Connection) -> anyhow::Result<Output> {
    let client = connection.client().await?;
    let kubernetes = call(client.apiserver_version()).await.context("cannot reach the cluster")?;
    let cluster = Cluster { server_namespace: args.location.namespace(&client).await, client };

    let mut report = Report::default();
    report.add("Kubernetes", Ok(versions::kubernetes(&kubernetes.git_version)))?;
    let has_jobset = report.add("JobSet", versions::jobset(&cluster).await)?;
    let has_crds = report.add("CRDs", versions::crds(&cluster).await)?;
    let has_server = report.add("servers", server::replicas(&cluster).await)?;
    let leader = if has_server { server::leader(&cluster).await } else { skip("it needs a server") };
    let has_leader = report.add("leader", leader)? && has_server;
    report.add("version", versions::server(&cluster).await)?;
    report.add("rights", rights::check(&cluster).await)?;
    report.add("certificate", webhook::certificate(&cluster).await)?;
    let mut image = None;
    let injection = if has_jobset {
        webhook::injection(&cluster, args, &mut image).await
    } else {
        skip("it needs JobSet")
    };
    report.add("webhook", injection)?;
    let trial = match image.filter(|_| has_crds && has_leader) {
        Some(image) => trial::run(&cluster, args, &image).await,
        None => skip("it needs the CRDs, a leader and the webhook"),
    };
    report.add("agent", trial)?;
    report.add("DaemonSets", daemon_sets::check(&cluster).await)?;
    report.add(
        "leftovers",
        if has_jobset { leftovers::check(&cluster).await } else { skip("it needs JobSet") },
    )?;

    let text = match (report.failures, report.skipped) {
        (0, 0) => "No check failed.\n".into(),
        (0, skipped) => format!("No check failed, but {skipped} could not be made.\n"),
        (failures, _) => format!("{failures} of the checks failed. Fix the first one first.\n"),
    };
    Ok(Output { text, succeeded: report.failures == 0 })
}

impl Report {
    /// Prints the verdict at once, as later checks may take a while. Returns false if it is a failure.
    fn add(&mut self, check: &str, outcome: anyhow::Result<Verdict>) -> anyhow::Result<bool> {
        let verdict = outcome.unwrap_or_else(|error| match has_code(&error, 403) {
            true => Verdict::Skipped(format!("{error:#}")),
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
        self.skipped += usize::from(matches!(verdict, Verdict::Skipped(_)));
        Ok(!has_failed)
    }
}

impl Cluster {
    async fn deployment(&self) -> anyhow::Result<Option<Deployment>> {
        call(Api::namespaced(self.client.clone(), &self.server_namespace).get_opt(NAME)).await
    }
}

/// The value of a flag that the chart gives the server. The last one wins.
fn flag<'a>(deployment: &'a Deployment, name: &str) -> Option<&'a str> {
    let pod = deployment.spec.as_ref()?.template.spec.as_ref()?;
    let args = pod.containers.iter().find(|container| container.name == "server")?.args.as_ref()?;
    args.iter().rev().find_map(|arg| arg.strip_prefix(name)?.strip_prefix('='))
}

fn failed(problem: impl Into<String>, fix: impl Into<String>) -> Verdict {
    Verdict::Failed { problem: problem.into(), fix: fix.into() }
}

fn warning(problem: impl Into<String>, fix: impl Into<String>) -> Verdict {
    Verdict::Warning { problem: problem.into(), fix: fix.into() }
}

fn skip(why: &str) -> anyhow::Result<Verdict> {
    Ok(Verdict::Skipped(why.into()))
}

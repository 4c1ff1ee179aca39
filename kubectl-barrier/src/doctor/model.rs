//! What the checks share.

use std::time::Duration;

use barrier_core::time::parse_duration;
use k8s_openapi::api::apps::v1::Deployment;
use kube::{Api, Client};

use crate::{
    cluster::call,
    installed::{Location, NAME},
};

pub const REAPPLY: &str = "restore the chart's objects with helm upgrade --reset-then-reuse-values --force-conflicts, or apply install.yaml again";

#[derive(clap::Args)]
pub struct Args {
    /// Run the trial pod on this node, whatever its taints [default: any node with no taint]
    #[arg(long, value_name = "NAME")]
    pub node: Option<String>,
    /// How long the trial pod may take to pull the agent's image and reach the server
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_duration)]
    pub timeout: Duration,
    #[command(flatten)]
    pub location: Location,
}

pub enum Verdict {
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
pub struct Cluster {
    pub client: Client,
    pub server_namespace: String,
}

impl Cluster {
    pub async fn deployment(&self) -> anyhow::Result<Option<Deployment>> {
        call(Api::namespaced(self.client.clone(), &self.server_namespace).get_opt(NAME)).await
    }
}

pub fn failed(problem: impl Into<String>, fix: impl Into<String>) -> Verdict {
    Verdict::Failed { problem: problem.into(), fix: fix.into() }
}

pub fn warning(problem: impl Into<String>, fix: impl Into<String>) -> Verdict {
    Verdict::Warning { problem: problem.into(), fix: fix.into() }
}

pub fn skip(why: &str) -> anyhow::Result<Verdict> {
    Ok(Verdict::Skipped(why.into()))
}

//! `kubectl barrier inject`.

use std::path::PathBuf;

use anyhow::Context;
use barrier_inject::{Installation, on_create};
use barrier_kube::{api::names::ENABLED, workload::topology::DEFAULT_TOPOLOGY_KEYS};
use serde_json::Value;

use crate::{
    dedicated,
    manifest::{self, Document, Namespace, Namespaces, is_jobset},
};

const API_VERSION: &str = "jobset.x-k8s.io/v1alpha2";

#[derive(clap::Args)]
pub struct Args {
    /// A file of YAML or JSON, or - for standard input. May be repeated
    #[arg(short, long, value_name = "FILE", required = true)]
    pub filename: Vec<PathBuf>,
    /// The agent's image. A cluster's webhook replaces it with its own
    #[arg(long, env = "BARRIER_AGENT_IMAGE", value_name = "IMAGE", default_value = concat!("jobset-barrier:", env!("CARGO_PKG_VERSION")))]
    agent_image: String,
    /// Secrets that pull it. A pod that names any gets none from its ServiceAccount
    #[arg(long, env = "BARRIER_AGENT_PULL_SECRETS", value_name = "NAMES", value_delimiter = ',')]
    agent_pull_secrets: Vec<String>,
    /// The chart's placement.topologyKeys, if the operator has changed them
    #[arg(long, env = "BARRIER_TOPOLOGY_KEYS", value_name = "KEYS", value_delimiter = ',', default_values = DEFAULT_TOPOLOGY_KEYS, hide_default_value = true)]
    topology_keys: Vec<String>,
}

impl Args {
    pub fn installation(&self) -> Installation {
        Installation {
            image: self.agent_image.clone(),
            pull_secrets: self.agent_pull_secrets.clone(),
            topology_keys: self.topology_keys.clone(),
            ..Installation::default()
        }
    }
}

/// Gives all of the output or none, so that a pipe to `kubectl apply` never applies half.
pub fn run(args: &Args, is_dedicated: bool) -> anyhow::Result<String> {
    let mut documents = manifest::read_all(&args.filename)?;
    let namespaces = manifest::namespaces(&mut documents);
    let installation = args.installation();
    let (mut found, mut servers) = (false, Vec::new());
    for document in &mut documents {
        for jobset in document.objects().into_iter().filter(|object| is_dedicated && is_jobset(object)) {
            servers.extend(dedicated::server_for(jobset, &installation));
        }
        found |= inject_all(document, &namespaces, &installation)?;
    }
    if !found {
        crate::output::complain("warning", "found no JobSet: all is passed through as it is");
    }
    // After the rest, which may make their namespace.
    let servers = servers.iter().map(|object| Ok(serde_saphyr::to_string(object)?));
    Ok(documents
        .iter()
        .map(Document::to_yaml)
        .chain(servers)
        .collect::<anyhow::Result<Vec<_>>>()?
        .join("---\n"))
}

/// Returns whether the document holds a JobSet.
fn inject_all(
    document: &mut Document,
    namespaces: &Namespaces,
    installation: &Installation,
) -> anyhow::Result<bool> {
    let origin = document.origin.clone();
    let mut found = false;
    for jobset in document.objects().into_iter().filter(|object| is_jobset(object)) {
        found = true;
        let subject = format!("{origin}: JobSet {}", manifest::name(jobset));
        for warning in inject(jobset, namespaces, installation).context(subject.clone())? {
            crate::output::complain("warning", &format!("{subject}: {warning}"));
        }
    }
    Ok(found)
}

/// Running this command is an opt-in, and the label keeps the webhook from undoing it.
pub fn inject(
    jobset: &mut Value,
    namespaces: &Namespaces,
    installation: &Installation,
) -> anyhow::Result<Vec<String>> {
    anyhow::ensure!(
        jobset["spec"]["replicatedJobs"].is_array(),
        "it has no list in spec.replicatedJobs: check the indentation"
    );
    anyhow::ensure!(
        jobset["kind"] == "JobSet" && jobset["apiVersion"] == API_VERSION,
        "write kind: JobSet and apiVersion: {API_VERSION}"
    );
    anyhow::ensure!(
        ["name", "generateName"].iter().any(|key| jobset["metadata"][key].is_string()),
        "it has no metadata.name"
    );
    let labels = &mut jobset["metadata"]["labels"];
    if (labels.is_object() || labels.is_null()) && labels[ENABLED].is_null() {
        labels[ENABLED] = "true".into();
    }
    let unknown = Namespace::default();
    let namespace =
        namespaces.get(&jobset["metadata"]["namespace"].as_str().map(str::to_owned)).unwrap_or(&unknown);
    let installation = Installation { limit_ranges: namespace.limit_ranges.clone(), ..installation.clone() };
    Ok(on_create(jobset, &namespace.metadata, &installation)?)
}

//! Finding the cluster's server.

use barrier_kube::api::names::SERVER_VERSION;
use k8s_openapi::api::{
    admissionregistration::v1::MutatingWebhookConfiguration, apps::v1::Deployment, coordination::v1::Lease,
};
use kube::{Api, Client, ResourceExt};

use crate::cluster::call;

/// Of all the installation's objects, and by default of their namespace.
pub const NAME: &str = "jobset-barrier";

#[derive(clap::Args)]
pub struct Location {
    /// The server's namespace [default: the one that its webhook names, or else jobset-barrier]
    #[arg(long, value_name = "NAME")]
    server_namespace: Option<String>,
}

impl Location {
    pub async fn namespace(&self, client: &Client) -> String {
        if let Some(namespace) = &self.server_namespace {
            return namespace.clone();
        }
        // Most users may not read it.
        let webhooks = webhook_configuration(client).await.ok().flatten().and_then(|found| found.webhooks);
        let service = webhooks.into_iter().flatten().find_map(|webhook| webhook.client_config.service);
        service.map_or(NAME.into(), |service| service.namespace)
    }
}

pub async fn webhook_configuration(client: &Client) -> anyhow::Result<Option<MutatingWebhookConfiguration>> {
    call(Api::all(client.clone()).get_opt(NAME)).await
}

/// The value of a flag that the chart gives the server. The last one wins.
pub fn flag<'a>(deployment: &'a Deployment, name: &str) -> Option<&'a str> {
    let pod = deployment.spec.as_ref()?.template.spec.as_ref()?;
    let args = pod.containers.iter().find(|container| container.name == "server")?.args.as_ref()?;
    args.iter().rev().find_map(|arg| arg.strip_prefix(name)?.strip_prefix('='))
}

/// Whether the server puts marks on nodes, and so has the right to take them off.
pub fn marks_nodes(deployment: &Deployment) -> bool {
    flag(deployment, "--planner") != Some("false") && flag(deployment, "--topology-keys") != Some("")
}

/// The Lease's holder, which may have died since it last renewed it.
#[derive(PartialEq)]
pub struct Leader {
    pub pod: String,
    /// `None` if the Lease does not state it for this holder.
    pub version: Option<String>,
    /// Changes with each renewal.
    pub revision: Option<String>,
}

pub async fn leader(client: &Client, namespace: &str) -> anyhow::Result<Option<Leader>> {
    let lease = call(Api::<Lease>::namespaced(client.clone(), namespace).get_opt(NAME)).await?;
    Ok(lease.and_then(|lease| {
        let pod = lease.spec.as_ref()?.holder_identity.clone().filter(|pod| !pod.is_empty())?;
        let stated = lease.annotations().get(SERVER_VERSION);
        let version = stated.and_then(|text| text.strip_prefix(&pod)?.strip_prefix(' ')).map(str::to_owned);
        Some(Leader { pod, version, revision: lease.resource_version() })
    }))
}

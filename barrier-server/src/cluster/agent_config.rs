//! The ConfigMap that tells a namespace's agents where the coordinator is.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use anyhow::Context;
use barrier_core::pod_files::{CA, SERVER, SERVER_NAME};
use barrier_k8s::names::{CONFIG_MAP, PORT};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::{
    api::{ApiError, MANAGER, Retry, call},
    authority::Authority,
};
use crate::coordinator::Term;

pub struct AgentConfig(BTreeMap<&'static str, String>);

impl AgentConfig {
    /// Agents get the Service's IP, as pods on the host's network often have no cluster DNS.
    pub async fn discover(client: &Client, name: &str, authority: &Authority) -> Self {
        let services = Api::<Service>::default_namespaced(client.clone());
        let cluster_ip = || async {
            let address =
                call(services.get(name)).await?.spec.and_then(|spec| spec.cluster_ip?.parse::<IpAddr>().ok());
            address.context("it has no cluster IP")
        };
        let address =
            SocketAddr::new(Retry::new(format!("use the Service {name}")).until_done(cluster_ip).await, PORT);
        Self(
            [
                (SERVER, address.to_string()),
                (SERVER_NAME, authority.server_name.clone()),
                (CA, authority.certificate.clone()),
            ]
            .into(),
        )
    }

    /// Keeps it right in every namespace that has a live JobSet of ours. Other keys are left alone.
    pub async fn publish(&self, term: &Term) -> Infallible {
        let mut changes = term.cache.roster_changed.subscribe();
        let mut retry = Retry::new(format!("write the ConfigMap {CONFIG_MAP}"));
        loop {
            let writes = futures::stream::iter(self.stale_namespaces(term))
                .map(|namespace| self.write(&term.client, namespace));
            let results: Vec<_> = writes.buffer_unordered(8).collect().await;
            if let Some(error) = results.into_iter().find_map(Result::err) {
                retry.after(error).await;
                continue;
            }
            retry.reset();
            tokio::time::sleep(Duration::from_millis(100)).await;
            let _ = changes.changed().await;
        }
    }

    fn stale_namespaces(&self, term: &Term) -> BTreeSet<String> {
        let objects = term.cache.lock();
        let is_current = |namespace: &String| {
            let data = objects.agent_configs.get(namespace).and_then(|config| config.data.as_ref());
            data.is_some_and(|data| self.0.iter().all(|(key, value)| data.get(*key) == Some(value)))
        };
        let live = objects.injected().filter(|(_, jobset)| jobset.ending().is_none());
        live.filter_map(|(_, jobset)| jobset.namespace()).filter(|namespace| !is_current(namespace)).collect()
    }

    async fn write(&self, client: &Client, namespace: String) -> Result<(), ApiError> {
        let config = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": CONFIG_MAP, "labels": {"app.kubernetes.io/managed-by": MANAGER}},
            "data": self.0,
        });
        let maps = Api::<ConfigMap>::namespaced(client.clone(), &namespace);
        call(maps.patch(CONFIG_MAP, &PatchParams::apply(MANAGER).force(), &Patch::Apply(config)))
            .await
            .map(drop)
    }
}

//! The ConfigMap that tells a namespace's agents where the coordinator is.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    net::SocketAddr,
    time::Duration,
};

use barrier_core::pod_files::{CA, SERVER, SERVER_NAME};
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams},
};
use serde_json::json;
use tokio::sync::watch;

use super::term::Term;
use crate::kube::api::{ApiError, MANAGER, Retry, call};

pub struct AgentConfig {
    pub metadata: ObjectMeta,
    pub address: SocketAddr,
    pub server_name: String,
    pub bundle: watch::Receiver<String>,
}

type Data = BTreeMap<&'static str, String>;

impl AgentConfig {
    /// Keeps it right in every namespace that has a live JobSet of ours. Other keys are left alone.
    pub async fn publish(&self, term: &Term) -> Infallible {
        let (mut changes, mut bundle) = (term.cache.jobsets_changed.subscribe(), self.bundle.clone());
        let mut retry = Retry::new("write the agents' ConfigMap");
        loop {
            let ca = bundle.borrow_and_update().clone();
            let data =
                [(SERVER, self.address.to_string()), (SERVER_NAME, self.server_name.clone()), (CA, ca)]
                    .into();
            let writes = futures::stream::iter(stale_namespaces(term, &data))
                .map(|namespace| self.write(&term.client, namespace, &data));
            let results: Vec<_> = writes.buffer_unordered(8).collect().await;
            if let Some(error) = results.into_iter().find_map(Result::err) {
                retry.after(error).await;
                continue;
            }
            retry.reset();
            tokio::time::sleep(Duration::from_millis(100)).await;
            tokio::select! {
                _ = changes.changed() => {}
                Ok(()) = bundle.changed() => {}
            }
        }
    }

    async fn write(&self, client: &Client, namespace: String, data: &Data) -> Result<(), ApiError> {
        let mut config =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": self.metadata, "data": data});
        config["metadata"]["labels"] = json!({"app.kubernetes.io/managed-by": MANAGER});
        let (maps, name) =
            (Api::<ConfigMap>::namespaced(client.clone(), &namespace), self.metadata.name.as_deref());
        call(maps.patch(
            name.unwrap_or_default(),
            &PatchParams::apply(MANAGER).force(),
            &Patch::Apply(config),
        ))
        .await
        .map(drop)
    }
}

fn stale_namespaces(term: &Term, wanted: &Data) -> BTreeSet<String> {
    let (objects, configs) = (term.cache.lock(), term.cache.agent_configs.lock());
    let is_current = |namespace: &String| {
        let data = configs.get(namespace).and_then(|config| config.data.as_ref());
        data.is_some_and(|data| wanted.iter().all(|(key, value)| data.get(*key) == Some(value)))
    };
    let live = objects.to_coordinate().filter(|(_, jobset)| jobset.ending().is_none());
    live.filter_map(|(_, jobset)| jobset.namespace()).filter(|namespace| !is_current(namespace)).collect()
}

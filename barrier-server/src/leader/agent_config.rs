//! The ConfigMap that tells a namespace's agents where the coordinator is.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    net::SocketAddr,
    time::Duration,
};

use barrier_core::pod_files::{CA, SERVER, SERVER_NAME};
use barrier_kube::{api::names::CONFIG_MAP, retry::FailureKind};
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, ObjectMeta, Patch, PatchParams},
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
                .map(|namespace| write(&term.client, namespace, &self.metadata, &data, false));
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
}

/// Why a namespace's quota or policy would keep out the cluster's ConfigMap, if it has none yet.
pub async fn refusal(client: &Client, namespace: &str) -> Option<String> {
    let maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    let ours = ListParams::default().fields(&format!("metadata.name={CONFIG_MAP}"));
    call(maps.list_metadata(&ours)).await.ok().filter(|found| found.items.is_empty())?;
    let metadata = ObjectMeta { name: Some(CONFIG_MAP.into()), ..ObjectMeta::default() };
    let trial = write(client, namespace.into(), &metadata, &Data::new(), true).await;
    Some(trial.err()?.to_failure()).filter(|it| it.kind == FailureKind::Refused).map(|it| it.message)
}

async fn write(
    client: &Client,
    namespace: String,
    metadata: &ObjectMeta,
    data: &Data,
    dry_run: bool,
) -> Result<(), ApiError> {
    let mut config = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
    config["metadata"]["labels"] = json!({"app.kubernetes.io/managed-by": MANAGER});
    let (maps, name) = (Api::<ConfigMap>::namespaced(client.clone(), &namespace), metadata.name.as_deref());
    let params = PatchParams { dry_run, ..PatchParams::apply(MANAGER).force() };
    call(maps.patch(name.unwrap_or_default(), &params, &Patch::Apply(config))).await.map(drop)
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

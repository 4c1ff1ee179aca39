//! The ConfigMap that tells a namespace's agents where the coordinator is. A user may have one of the same name.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use barrier_core::pod_files::{BYPASS, CA, SERVER, SERVER_NAME};
use barrier_kube::retry::FailureKind;
use futures::StreamExt;
use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::json;
use tokio::sync::watch;

use super::term::Term;
use crate::kube::{
    api::{ApiError, MANAGER, Retry, call},
    cache::Cache,
};

/// The documented uninstall deletes the ConfigMaps that have this label.
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

pub struct AgentConfig {
    pub owners: Option<Vec<OwnerReference>>,
    pub address: SocketAddr,
    pub server_name: String,
    pub bundle: watch::Receiver<String>,
}

/// A ConfigMap's place, and what is there.
pub struct Slot {
    namespace: String,
    name: String,
    stored: Option<Arc<ConfigMap>>,
}

type Data = BTreeMap<&'static str, String>;

impl AgentConfig {
    /// Keeps it right for every live JobSet of ours. Other keys are left alone.
    pub async fn publish(&self, term: &Term) -> Infallible {
        let (mut changes, mut bundle) = (term.cache.jobsets_changed.subscribe(), self.bundle.clone());
        let mut retry = Retry::new("write the agents' ConfigMap");
        loop {
            let ca = bundle.borrow_and_update().clone();
            let data =
                [(SERVER, self.address.to_string()), (SERVER_NAME, self.server_name.clone()), (CA, ca)]
                    .into();
            let writes = futures::stream::iter(stale(&term.cache, &data))
                .map(|slot| slot.write(&term.client, &self.owners, &data, false));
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

impl Slot {
    /// Asks the API server unless the cache has one of ours, as a user's may have come with the JobSet.
    pub async fn read(client: &Client, cache: &Cache, namespace: &str, name: &str) -> Result<Self, ApiError> {
        let mut slot = Self::cached(cache, (namespace.into(), name.into()));
        if slot.stored.is_none() || slot.is_taken() {
            let named = ListParams::default().fields(&format!("metadata.name={name}"));
            slot.stored = call(Api::namespaced(client.clone(), namespace).list(&named))
                .await?
                .items
                .pop()
                .map(Arc::new);
        }
        Ok(slot)
    }

    fn cached(cache: &Cache, key: (String, String)) -> Self {
        Self { stored: cache.agent_configs.lock().get(&key).cloned(), namespace: key.0, name: key.1 }
    }

    /// It holds something of a user's. One with only a bypass was made for our agents.
    pub fn is_taken(&self) -> bool {
        self.stored.as_ref().is_some_and(|stored| {
            let binary = stored.binary_data.iter().flat_map(BTreeMap::keys);
            let keys: Vec<_> = stored.data.iter().flat_map(BTreeMap::keys).chain(binary).collect();
            let has_only_our_keys =
                keys.iter().all(|key| [SERVER, SERVER_NAME, CA, BYPASS].contains(&key.as_str()));
            !(has_only_our_keys && (has_our_label(stored) || keys == [BYPASS]))
        })
    }

    /// Why the namespace's quota or policy would keep the ConfigMap out, if there is none yet.
    pub async fn refusal(self, client: &Client) -> Option<String> {
        if self.stored.is_some() {
            return None;
        }
        let name = self.name.clone();
        let failure = self.write(client, &None, &Data::new(), true).await.err()?.to_failure();
        (failure.kind == FailureKind::Refused).then(|| {
            format!(
                "its pods need the ConfigMap {name}, which cannot be made ({}): allow it in this namespace",
                failure.message
            )
        })
    }

    /// A user's ConfigMap that pods mount all the same gains our keys. It loses no value, and gets no label or owner.
    async fn write(
        self,
        client: &Client,
        owners: &Option<Vec<OwnerReference>>,
        data: &Data,
        dry_run: bool,
    ) -> Result<(), ApiError> {
        let mut metadata = json!({"name": self.name});
        let mut params = PatchParams { dry_run, ..PatchParams::apply(MANAGER) };
        if !self.is_taken() {
            metadata["labels"] = json!({MANAGED_BY: MANAGER});
            owners.iter().for_each(|owners| metadata["ownerReferences"] = json!(owners));
            if let Some(stored) = &self.stored {
                (metadata["resourceVersion"], params.force) = (json!(stored.resource_version()), true);
            }
        }
        let config = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        let maps = Api::<ConfigMap>::namespaced(client.clone(), &self.namespace);
        call(maps.patch(&self.name, &params, &Patch::Apply(config))).await.map(drop)
    }
}

fn has_our_label(config: &ConfigMap) -> bool {
    config.labels().get(MANAGED_BY).is_some_and(|manager| manager == MANAGER)
}

fn stale(cache: &Cache, wanted: &Data) -> Vec<Slot> {
    let mut keys: BTreeSet<_> = {
        let objects = cache.lock();
        let live = objects.to_coordinate().filter(|(_, jobset)| jobset.ending().is_none());
        live.filter_map(|(_, jobset)| Some((jobset.namespace()?, jobset.config_map()))).collect()
    };
    keys.retain(|key| {
        let data =
            cache.agent_configs.lock().get(key).and_then(|config| config.data.clone()).unwrap_or_default();
        wanted.iter().any(|(key, value)| data.get(*key) != Some(value))
    });
    // A user may have added to one of ours, which the uninstall must then spare.
    let labelled: Vec<_> = cache
        .agent_configs
        .lock()
        .iter()
        .filter(|(_, it)| has_our_label(it))
        .map(|(key, _)| key.clone())
        .collect();
    keys.extend(labelled.into_iter().filter(|key| Slot::cached(cache, key.clone()).is_taken()));
    keys.into_iter().map(|key| Slot::cached(cache, key)).collect()
}

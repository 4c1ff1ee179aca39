//! What an injection needs to know of a JobSet's namespace.
//!
//! A script may change a namespace and create its JobSet in the same instant, which a watch could miss, so the API
//! server is asked. JobSets that come meanwhile get the cache's answer, if the last read has found it right: in a burst,
//! their reads would queue behind the leader's writes.

use std::{
    collections::{HashMap, HashSet},
    fmt::Debug,
    sync::Arc,
    time::{Duration, Instant},
};

use barrier_kube::api::{limit_range::LimitRange, quota::ResourceQuota};
use k8s_openapi::{NamespaceResourceScope, api::core::v1::Namespace};
use kube::{
    Api, Client, Resource,
    api::{ListParams, ObjectMeta},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use crate::kube::{
    api::{ApiError, call},
    cache::Cache,
};

/// A watch can fall behind with no sign of it.
const TRUSTED_FOR: Duration = Duration::from_secs(2);

pub struct Namespaces {
    client: Client,
    cache: Arc<Cache>,
    being_read: Mutex<HashSet<String>>,
    /// When a read last found the cache right.
    confirmed: Mutex<HashMap<String, Instant>>,
}

pub struct Contents {
    pub metadata: ObjectMeta,
    pub limit_ranges: Vec<LimitRange>,
    pub quotas: Vec<ResourceQuota>,
}

/// Ends when dropped, also if the API server hangs up on the review.
struct Reading<'a>(&'a Namespaces, &'a str);

impl Namespaces {
    pub fn new(client: Client, cache: Arc<Cache>) -> Self {
        Self { client, cache, being_read: Mutex::default(), confirmed: Mutex::default() }
    }

    pub async fn get(&self, name: &str) -> Result<Contents, String> {
        let reading = self.being_read.lock().insert(name.into()).then(|| Reading(self, name));
        let is_trusted = || self.confirmed.lock().get(name).is_some_and(|time| time.elapsed() < TRUSTED_FOR);
        if let Some(contents) = (reading.is_none() && is_trusted()).then(|| self.cached(name)).flatten() {
            return Ok(contents);
        }
        let contents = self.read(name).await?;
        let is_right = self.cached(name).is_some_and(|cached| cached.versions().eq(contents.versions()));
        let mut confirmed = self.confirmed.lock();
        confirmed.retain(|other, time| other != name && time.elapsed() < TRUSTED_FOR);
        confirmed.extend(is_right.then(|| (name.into(), Instant::now())));
        Ok(contents)
    }

    fn cached(&self, name: &str) -> Option<Contents> {
        let catalog = self.cache.lock().catalog.clone();
        Some(Contents {
            metadata: catalog.namespaces.get("", name)?.metadata.clone(),
            limit_ranges: catalog.limit_ranges.in_namespace(name).cloned().collect(),
            quotas: catalog.quotas.in_namespace(name).cloned().collect(),
        })
    }

    async fn read(&self, name: &str) -> Result<Contents, String> {
        let namespaces = Api::<Namespace>::all(self.client.clone());
        let (namespace, ranges, quotas) =
            tokio::join!(call(namespaces.get_metadata(name)), self.list(name), self.list(name));
        Ok(Contents {
            metadata: namespace.map_err(|error| format!("cannot read the Namespace: {error}"))?.metadata,
            limit_ranges: ranges.map_err(|error| format!("cannot list the LimitRanges: {error}"))?,
            // They bear only on a warning.
            quotas: quotas.unwrap_or_default(),
        })
    }

    async fn list<K>(&self, namespace: &str) -> Result<Vec<K>, ApiError>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned,
    {
        Ok(call(Api::namespaced(self.client.clone(), namespace).list(&ListParams::default())).await?.items)
    }
}

impl Contents {
    /// Not those of quotas, which change with every pod.
    fn versions(&self) -> impl Iterator<Item = &Option<String>> {
        let ranges = self.limit_ranges.iter().map(|range| &range.metadata);
        ranges.chain([&self.metadata]).map(|metadata| &metadata.resource_version)
    }
}

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        self.0.being_read.lock().remove(self.1);
    }
}

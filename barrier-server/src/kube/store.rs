//! An object that only the leader writes, by compare-and-swap under its epoch.

use std::fmt::Debug;

use anyhow::ensure;
use barrier_k8s::api::{
    barrier::BarrierRecord,
    ledger::{self, BarrierLedger},
};
use kube::{Api, Resource, ResourceExt, api::PostParams};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::Semaphore;

use super::api::{Retry, call};

/// The API server queues only some hundreds of our calls, and past that it refuses those for the Lease too.
static CALLS: Semaphore = Semaphore::const_new(64);

pub trait Fenced: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned {
    fn epoch(&self) -> i64;

    /// Takes over what an earlier leader stored.
    fn inherit(&mut self, stored: Self) -> anyhow::Result<()>;
}

pub struct Store<K> {
    api: Api<K>,
    /// With the resource version last seen, or none if it does not exist.
    object: K,
}

impl<K: Fenced> Store<K> {
    /// Writes the epoch of `fresh` beside what is stored: from then on, no write of an earlier leader can succeed.
    pub async fn claim(api: Api<K>, fresh: K) -> anyhow::Result<Self> {
        let mut store = Self { api, object: fresh };
        if let Some(stored) = store.reread().await? {
            store.object.inherit(stored)?;
        }
        store.swap().await?;
        Ok(store)
    }

    pub fn get(&self) -> &K {
        &self.object
    }

    /// Returns once the change is stored. If a later leader has taken over, that is never.
    pub async fn write(&mut self, change: impl FnOnce(&mut K)) {
        change(&mut self.object);
        let Err(mut error) = self.swap().await else { return };
        let mut retry = Retry::new(format!("store the {}", K::kind(&())));
        loop {
            retry.after(&error).await;
            // The write may have landed with its reply lost, or somebody may have edited the object.
            let again = async {
                self.reread().await?;
                self.swap().await
            };
            match again.await {
                Ok(()) => return,
                Err(next) => error = next,
            }
        }
    }

    async fn reread(&mut self) -> anyhow::Result<Option<K>> {
        let _turn = CALLS.acquire().await;
        let stored = call(self.api.get_opt(&self.object.name_any())).await?;
        let epoch = stored.as_ref().map_or(0, K::epoch);
        ensure!(epoch <= self.object.epoch(), "a later leader (epoch {epoch}) has taken over");
        self.object.meta_mut().resource_version = stored.as_ref().and_then(K::resource_version);
        Ok(stored)
    }

    async fn swap(&mut self) -> anyhow::Result<()> {
        let (params, _turn) = (PostParams::default(), CALLS.acquire().await);
        let stored = match self.object.resource_version() {
            Some(_) => call(self.api.replace(&self.object.name_any(), &params, &self.object)).await?,
            None => call(self.api.create(&params, &self.object)).await?,
        };
        self.object.meta_mut().resource_version = stored.resource_version();
        Ok(())
    }
}

impl Fenced for BarrierRecord {
    fn epoch(&self) -> i64 {
        self.spec.epoch
    }

    fn inherit(&mut self, stored: Self) -> anyhow::Result<()> {
        self.spec.data = stored.spec.data;
        Ok(())
    }
}

impl Fenced for BarrierLedger {
    fn epoch(&self) -> i64 {
        self.spec.epoch
    }

    fn inherit(&mut self, stored: Self) -> anyhow::Result<()> {
        let version = stored.spec.version;
        ensure!(
            version <= ledger::VERSION,
            "it has format version {version}, which is newer than this release: upgrade the server"
        );
        self.spec.job_sets = stored.spec.job_sets;
        Ok(())
    }
}

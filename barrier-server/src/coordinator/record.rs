//! A JobSet's BarrierRecord, written by compare-and-swap under the leader's epoch.

use anyhow::ensure;
use barrier_k8s::{
    barrier::{BarrierRecord, BarrierRecordSpec},
    jobset::JobSet,
};
use k8s_openapi::ByteString;
use kube::{Api, ResourceExt, api::PostParams};

use super::Term;
use crate::cluster::api::{Retry, call, owned_by, unique_name};

pub struct Store {
    records: Api<BarrierRecord>,
    /// With the resource version last seen, or none if it does not exist.
    record: BarrierRecord,
}

impl Store {
    /// Returns what is stored, having written our epoch beside it: from then on, no write of an
    /// earlier leader can succeed.
    pub async fn claim(term: &Term, jobset: &JobSet) -> anyhow::Result<(Self, Vec<u8>)> {
        let spec = BarrierRecordSpec { epoch: term.epoch, data: ByteString::default() };
        let record = BarrierRecord { metadata: owned_by(jobset, unique_name(jobset)), spec };
        let mut store = Self {
            records: Api::namespaced(term.client.clone(), &jobset.namespace().unwrap_or_default()),
            record,
        };
        let stored = store.reread().await?;
        store.record.spec.data = stored.clone();
        store.swap().await?;
        Ok((store, stored.0))
    }

    /// Returns once `data` is stored. If a later leader has taken over, that is never.
    pub async fn write(&mut self, data: Vec<u8>) {
        self.record.spec.data = ByteString(data);
        let Err(mut error) = self.swap().await else { return };
        let mut retry = Retry::new("store the record");
        loop {
            retry.after(&error).await;
            // The write may have landed with its reply lost, or somebody may have edited the object.
            match async {
                self.reread().await?;
                self.swap().await
            }
            .await
            {
                Ok(()) => return,
                Err(next) => error = next,
            }
        }
    }

    async fn reread(&mut self) -> anyhow::Result<ByteString> {
        let stored = call(self.records.get_opt(&self.record.name_any())).await?;
        let (version, spec) =
            stored.map(|stored| (stored.metadata.resource_version, stored.spec)).unwrap_or_default();
        ensure!(spec.epoch <= self.record.spec.epoch, "a later leader (epoch {}) has taken over", spec.epoch);
        self.record.metadata.resource_version = version;
        Ok(spec.data)
    }

    async fn swap(&mut self) -> anyhow::Result<()> {
        let params = PostParams::default();
        let stored = match self.record.metadata.resource_version {
            Some(_) => call(self.records.replace(&self.record.name_any(), &params, &self.record)).await?,
            None => call(self.records.create(&params, &self.record)).await?,
        };
        self.record.metadata.resource_version = stored.metadata.resource_version;
        Ok(())
    }
}

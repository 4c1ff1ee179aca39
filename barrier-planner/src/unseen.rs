//! JobSets that the ledger names and that this leader's watch has not shown. A watch may lag, so each
//! keeps what it has until the API server says that it is gone.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use barrier_core::Time;
use barrier_kube::{
    api::{jobset::JobSet, ledger::LedgerEntry, pod::uid},
    call::ApiCall,
    workload::{Uid, Workload, WorkloadId},
};
use kube::api::ObjectMeta;

use crate::{
    act::ledger::Ledger,
    read::{candidate::Candidate, snapshot::Observed},
};

const ASK_AGAIN_AFTER: Duration = Duration::from_secs(5);

/// By UID: a JobSet with only its name, and when to ask for it.
#[derive(Default)]
pub struct Unseen(BTreeMap<Uid, (Arc<JobSet>, Time)>);

impl Unseen {
    pub fn all_of(rows: &[LedgerEntry]) -> Self {
        let named = |row: &LedgerEntry| {
            let (namespace, name) = row.name.split_once('/')?;
            let (namespace, name, uid) = (Some(namespace.into()), Some(name.into()), Some(row.uid.clone()));
            let jobset = JobSet {
                metadata: ObjectMeta { namespace, name, uid, ..ObjectMeta::default() },
                ..JobSet::default()
            };
            Some((row.uid.as_str().into(), (Arc::new(jobset), Time::default())))
        };
        Self(rows.iter().filter_map(named).collect())
    }

    pub fn forget_seen(&mut self, workloads: &[Observed]) {
        for observed in workloads.iter().filter(|observed| observed.workload.has_jobset()) {
            self.0.remove(&observed.id.uid);
        }
    }

    pub fn candidates(&self, ledger: &Ledger) -> impl Iterator<Item = Candidate> {
        self.0.iter().map(|(uid, (jobset, _))| Candidate {
            id: WorkloadId::of(jobset),
            workload: Arc::new(Workload::new(jobset.clone())),
            is_paused: true,
            entry: ledger.entry(uid),
            ..Candidate::default()
        })
    }

    pub fn requests(&self, now: Time) -> impl Iterator<Item = ApiCall> {
        self.0
            .values()
            .filter(move |(_, due)| *due <= now)
            .map(|(jobset, _)| ApiCall::FindJobSet(jobset.clone()))
    }

    pub fn take_answer(&mut self, jobset: &JobSet, exists: bool, now: Time) {
        if !exists {
            self.0.remove(uid(&jobset.metadata));
        } else if let Some((_, due)) = self.0.get_mut(uid(&jobset.metadata)) {
            *due = now + ASK_AGAIN_AFTER;
        }
    }
}

//! What a leader's tasks share until it steps down.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use barrier_kube::{messages::CoordinatorState, workload::WorkloadId};
use kube::Client;
use parking_lot::Mutex;
use tokio::{sync::Notify, task::JoinError};

use crate::kube::{cache::Cache, events::Events};

#[derive(Clone)]
pub struct Term {
    pub client: Client,
    pub cache: Arc<Cache>,
    pub events: Events,
    pub epoch: i64,
    pub yield_after: Duration,
    pub states: Arc<StateQueue>,
}

/// Each coordinator's latest state that the planner has not read.
#[derive(Default)]
pub struct StateQueue {
    unread: Mutex<BTreeMap<WorkloadId, CoordinatorState>>,
    pub changed: Notify,
}

impl StateQueue {
    pub fn send(&self, id: &WorkloadId, state: CoordinatorState) {
        self.unread.lock().insert(id.clone(), state);
        self.changed.notify_one();
    }

    pub fn take(&self) -> BTreeMap<WorkloadId, CoordinatorState> {
        std::mem::take(&mut self.unread.lock())
    }
}

/// A task that panicked may have left any state behind. A new process starts from what is stored.
pub fn rethrow(ended: JoinError) {
    if let Ok(panic) = ended.try_into_panic() {
        std::panic::resume_unwind(panic);
    }
}

//! Shares what the watches have seen, and wakes those whom a change concerns.

use std::{collections::HashMap, sync::Arc};

use barrier_kube::workload::{
    WorkloadId,
    objects::{ClusterObjects, Indexed},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, watch};

/// An object's old and new version.
pub type Change<K> = (Option<Arc<K>>, Option<Arc<K>>);

#[derive(Default)]
pub struct Cache {
    objects: Mutex<ClusterObjects>,
    /// Locked after `objects`, where both are.
    subscribers: Mutex<HashMap<WorkloadId, Arc<Notify>>>,
    /// By namespace and name.
    pub agent_configs: Mutex<HashMap<(String, String), Arc<ConfigMap>>>,
    /// JobSets came, went or ended, or an agents' ConfigMap changed.
    pub jobsets_changed: watch::Sender<()>,
    pub planner_input_changed: watch::Sender<()>,
}

impl Cache {
    pub fn new(is_dedicated: bool) -> Self {
        Self { objects: Mutex::new(ClusterObjects::new(is_dedicated)), ..Self::default() }
    }

    pub fn lock(&self) -> MutexGuard<'_, ClusterObjects> {
        self.objects.lock()
    }

    /// Applies the changes in one step.
    pub fn apply<K: Indexed>(&self, changes: Vec<Change<K>>) {
        let (mut objects, subscribers) = (self.lock(), self.subscribers.lock());
        if changes.iter().any(|(old, new)| K::concerns_planner(old.as_deref(), new.as_deref())) {
            self.planner_input_changed.send_replace(());
        }
        for (old, new) in changes {
            if K::affects_coordinators(old.as_deref(), new.as_deref()) {
                self.jobsets_changed.send_replace(());
            }
            let changed = objects.apply(old, new);
            changed.iter().filter_map(|id| subscribers.get(id)).for_each(|wake| wake.notify_one());
        }
    }

    pub fn apply_agent_configs(&self, changes: Vec<Change<ConfigMap>>) {
        let mut configs = self.agent_configs.lock();
        for (old, new) in changes {
            old.and_then(|old| configs.remove(&(old.namespace()?, old.name_any())));
            configs.extend(new.and_then(|new| Some(((new.namespace()?, new.name_any()), new))));
        }
        self.jobsets_changed.send_replace(());
    }

    /// Starts noting a workload's changes, for [`ClusterObjects::take_changes`].
    pub fn subscribe(&self, id: &WorkloadId, wake: Arc<Notify>) {
        let mut objects = self.lock();
        objects.subscribe(id);
        self.subscribers.lock().insert(id.clone(), wake);
    }

    pub fn unsubscribe(&self, id: &WorkloadId) {
        let mut objects = self.lock();
        objects.unsubscribe(id);
        self.subscribers.lock().remove(id);
    }
}

//! What the watches have seen, grouped by JobSet.

mod kinds;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use barrier_k8s::{
    api::{barrier::Barrier, event::CoreEvent, job::Job, jobset::JobSet, node::Node, pod::Pod},
    planner::AdmissionReport,
};
use k8s_openapi::api::core::v1::ConfigMap;
pub use kinds::Cached;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, watch};

pub type Uid = String;
/// A JobSet's namespace and UID. An object in another namespace cannot pass for one of its own.
pub type WorkloadKey = (String, Uid);

#[derive(Default)]
pub struct Cache {
    objects: Mutex<Objects>,
    /// JobSets came, went or ended, or an agents' ConfigMap changed.
    pub jobsets_changed: watch::Sender<()>,
    pub anything_changed: watch::Sender<()>,
}

#[derive(Default)]
pub struct Objects {
    /// This server has a JobSet to itself, which other servers leave alone.
    is_dedicated: bool,
    pub families: HashMap<WorkloadKey, WorkloadObjects>,
    pub pods: HashMap<Uid, Arc<Pod>>,
    /// By name.
    pub nodes: HashMap<String, Arc<Node>>,
    /// The latest of each reason, for each object.
    events: HashMap<String, HashMap<Uid, Arc<CoreEvent>>>,
    /// By namespace.
    pub agent_configs: HashMap<String, Arc<ConfigMap>>,
}

/// A JobSet and what belongs to it. The watches run apart, so any part may show first.
#[derive(Default)]
pub struct WorkloadObjects {
    pub jobset: Option<Arc<JobSet>>,
    pub barrier: Option<Arc<Barrier>>,
    pub jobs: HashMap<Uid, Arc<Job>>,
    pub pods: HashMap<Uid, Arc<Pod>>,
    /// From the dispatcher.
    pub report: Option<AdmissionReport>,
    follower: Option<Follower>,
}

/// A coordinator's unread changes. An object is listed once, however often it changes.
struct Follower {
    wake: Arc<Notify>,
    jobs: HashSet<Uid>,
    pods: HashSet<Uid>,
}

/// `None` stands for an object that is gone.
#[derive(Default)]
pub struct ChangeSet {
    pub jobset: Option<Arc<JobSet>>,
    pub barrier: Option<Arc<Barrier>>,
    pub jobs: Vec<(Uid, Option<Arc<Job>>)>,
    pub pods: Vec<(Uid, Option<Arc<Pod>>)>,
}

impl Cache {
    pub fn new(is_dedicated: bool) -> Self {
        Self { objects: Mutex::new(Objects { is_dedicated, ..Objects::default() }), ..Self::default() }
    }

    pub fn lock(&self) -> MutexGuard<'_, Objects> {
        self.objects.lock()
    }

    /// Applies pairs of old and new versions in one step.
    pub fn apply<K: Cached>(&self, changes: impl IntoIterator<Item = (Option<Arc<K>>, Option<Arc<K>>)>) {
        let mut objects = self.lock();
        if K::CONCERNS_ADMISSION {
            self.anything_changed.send_replace(());
        }
        for (old, new) in changes {
            if K::affects_jobsets(old.as_deref(), new.as_deref()) {
                self.jobsets_changed.send_replace(());
            }
            let (old_family, new_family) =
                (old.as_deref().and_then(K::family), new.as_deref().and_then(K::family));
            if let Some(old) = old {
                objects.file(old_family.as_ref(), &old, false);
            }
            if let Some(new) = new {
                objects.file(new_family.as_ref(), &new, true);
            }
            if let Some(key) =
                old_family.filter(|key| objects.families.get(key).is_some_and(WorkloadObjects::is_empty))
            {
                objects.families.remove(&key);
            }
        }
    }

    pub fn set_reports(&self, mut reports: HashMap<WorkloadKey, AdmissionReport>) {
        for (key, family) in &mut self.lock().families {
            let report = reports.remove(key);
            if family.report != report {
                family.report = report;
                family.wake();
            }
        }
    }

    /// Starts noting a family's changes, with all that it has now as the first.
    pub fn follow(&self, key: &WorkloadKey, wake: Arc<Notify>) {
        if let Some(family) = self.lock().families.get_mut(key) {
            let (jobs, pods) = (family.jobs.keys().cloned().collect(), family.pods.keys().cloned().collect());
            family.follower = Some(Follower { wake, jobs, pods });
        }
    }

    pub fn unfollow(&self, key: &WorkloadKey, wake: &Arc<Notify>) {
        if let Some(family) = self.lock().families.get_mut(key) {
            family.follower.take_if(|follower| Arc::ptr_eq(&follower.wake, wake));
        }
    }

    pub fn take_changes(&self, key: &WorkloadKey) -> ChangeSet {
        let mut objects = self.lock();
        let Some(WorkloadObjects { jobset, barrier, jobs, pods, follower: Some(follower), .. }) =
            objects.families.get_mut(key)
        else {
            return ChangeSet::default();
        };
        ChangeSet {
            jobset: jobset.clone(),
            barrier: barrier.clone(),
            jobs: look_up(&mut follower.jobs, jobs),
            pods: look_up(&mut follower.pods, pods),
        }
    }
}

fn look_up<K>(changed: &mut HashSet<Uid>, objects: &HashMap<Uid, Arc<K>>) -> Vec<(Uid, Option<Arc<K>>)> {
    std::mem::take(changed).into_iter().map(|uid| (uid.clone(), objects.get(&uid).cloned())).collect()
}

impl Objects {
    /// The JobSets that hold our agent, are this server's, and are not being deleted.
    pub fn injected(&self) -> impl Iterator<Item = (&WorkloadKey, &Arc<JobSet>)> {
        let jobsets = self.families.iter().filter_map(|(key, family)| Some((key, family.jobset.as_ref()?)));
        jobsets.filter(|(_, jobset)| {
            jobset.is_injected()
                && jobset.is_dedicated() == self.is_dedicated
                && jobset.metadata.deletion_timestamp.is_none()
        })
    }

    pub fn event(&self, reason: &str, about: &str) -> Option<&Arc<CoreEvent>> {
        self.events.get(reason)?.get(about)
    }

    fn file<K: Cached>(&mut self, family: Option<&WorkloadKey>, object: &Arc<K>, present: bool) {
        let value = present.then(|| object.clone());
        object.index(self, value.clone());
        if let Some(key) = family {
            let family = self.families.entry(key.clone()).or_default();
            object.join(family, value);
            family.wake();
        }
    }
}

impl WorkloadObjects {
    pub fn wake(&self) {
        if let Some(follower) = &self.follower {
            follower.wake.notify_one();
        }
    }

    fn is_empty(&self) -> bool {
        self.jobset.is_none() && self.barrier.is_none() && self.jobs.is_empty() && self.pods.is_empty()
    }
}

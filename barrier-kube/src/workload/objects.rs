//! What the watches have seen, grouped by JobSet.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kube::{Resource, ResourceExt};

use super::{
    Uid, Workload, WorkloadId,
    catalog::{Catalog, Listed},
};
use crate::api::{
    barrier::{Barrier, BarrierStatus},
    child::Child,
    event::CoreEvent,
    job::Job,
    jobset::JobSet,
    names::{ASKS_FOR, ENABLED, SPARE_FOR, upstream},
    node::{Node, NodeState, NodeTrouble},
    pod::{Pod, controller_uid, uid},
};

#[derive(Default)]
pub struct ClusterObjects {
    /// This server has a JobSet to itself, which other servers leave alone.
    is_dedicated: bool,
    pub workloads: BTreeMap<WorkloadId, WorkloadObjects>,
    pub pods: BTreeMap<Uid, Arc<Pod>>,
    /// Those of `pods` that have the label of a placeholder, in any namespace.
    pub placeholders: BTreeMap<Uid, Arc<Pod>>,
    /// By name.
    pub nodes: BTreeMap<String, Arc<Node>>,
    pub catalog: Catalog,
    /// The latest of each reason, for each object.
    events: BTreeMap<String, BTreeMap<String, Arc<CoreEvent>>>,
}

#[derive(Default)]
pub struct WorkloadObjects {
    /// Shared with a planner's pass, and copied if it changes meanwhile.
    pub workload: Arc<Workload>,
    pub barrier: Option<Arc<Barrier>>,
    /// How many of its pods each node has.
    nodes: BTreeMap<String, usize>,
    /// Present while a coordinator reads the changes.
    unread: Option<Unread>,
}

/// An object is listed once, however often it changes.
#[derive(Default)]
struct Unread {
    jobs: BTreeSet<Uid>,
    pods: BTreeSet<Uid>,
    nodes: BTreeMap<String, NodeState>,
}

/// The JobSet and its Barrier as they are, and the Jobs and pods that have changed. `None` is one that is gone.
#[derive(Default)]
pub struct ChangeSet {
    pub jobset: Option<Arc<JobSet>>,
    pub barrier: Option<Arc<Barrier>>,
    pub jobs: Vec<(Uid, Option<Arc<Job>>)>,
    pub pods: Vec<(Uid, Option<Arc<Pod>>)>,
    /// The nodes that may have changed. One that no longer has a pod of the workload shows as well.
    pub nodes: BTreeMap<String, NodeState>,
}

impl ClusterObjects {
    pub fn new(is_dedicated: bool) -> Self {
        Self { is_dedicated, ..Self::default() }
    }

    /// Replaces one version of an object by the next. Returns the workloads that this changes.
    pub fn apply<K: Indexed>(&mut self, old: Option<Arc<K>>, new: Option<Arc<K>>) -> Vec<WorkloadId> {
        let bystanders = K::tell_workloads(self, old.as_deref(), new.as_deref());
        let [former, id] = [&old, &new].map(|object| object.as_deref().and_then(K::workload));
        // Anybody may change a label, and that of a spare says where the object is kept.
        let [was_spare, is_spare] =
            [&old, &new].map(|it| it.as_ref().is_some_and(|it| it.labels().contains_key(SPARE_FOR)));
        let former = former.filter(|former| Some(former) != id.as_ref() || was_spare != is_spare);
        if let Some(object) = new.as_ref().or(old.as_ref()) {
            object.index(self, new.clone());
        }
        if let Some((former, old)) = former.as_ref().zip(old)
            && let Some(objects) = self.workloads.get_mut(former)
        {
            old.add_to(objects, None);
            if objects.is_empty() {
                self.workloads.remove(former);
            }
        }
        if let Some((id, new)) = id.clone().zip(new) {
            new.add_to(self.workloads.entry(id).or_default(), Some(new.clone()));
        }
        [former, id].into_iter().flatten().chain(bystanders).collect()
    }

    /// Whether the JobSet holds our agent, is this server's, and is not being deleted.
    pub fn serves(&self, jobset: &JobSet) -> bool {
        jobset.is_injected()
            && jobset.is_dedicated() == self.is_dedicated
            && jobset.metadata.deletion_timestamp.is_none()
    }

    /// The JobSets that need a coordinator. One that has ended does until its Barrier says so.
    pub fn to_coordinate(&self) -> impl Iterator<Item = (&WorkloadId, &Arc<JobSet>)> {
        self.workloads.iter().filter_map(|(id, objects)| {
            let jobset = objects.workload.jobset();
            let is_done =
                jobset.ending().is_some() && objects.barrier.as_deref().is_some_and(Barrier::is_final);
            (self.serves(jobset) && !is_done).then_some((id, jobset))
        })
    }

    pub fn event(&self, reason: &str, about: &str) -> Option<&Arc<CoreEvent>> {
        self.events.get(reason)?.get(about)
    }

    /// Starts noting a workload's changes, with all that it has now as the first.
    pub fn subscribe(&mut self, id: &WorkloadId) {
        if let Some(WorkloadObjects { workload, unread, .. }) = self.workloads.get_mut(id) {
            *unread = Some(Unread {
                jobs: workload.jobs().keys().cloned().collect(),
                pods: workload.pods().keys().cloned().collect(),
                nodes: BTreeMap::new(),
            });
        }
    }

    pub fn unsubscribe(&mut self, id: &WorkloadId) {
        if let Some(objects) = self.workloads.get_mut(id) {
            objects.unread = None;
        }
    }

    pub fn take_changes(&mut self, id: &WorkloadId) -> ChangeSet {
        let Some(WorkloadObjects { workload, barrier, unread: Some(unread), .. }) =
            self.workloads.get_mut(id)
        else {
            return ChangeSet::default();
        };
        let (pods, mut nodes) =
            (look_up(&mut unread.pods, workload.pods()), std::mem::take(&mut unread.nodes));
        let in_use = pods
            .iter()
            .filter_map(|(_, pod)| self.nodes.get_key_value(pod.as_ref()?.spec.node_name.as_ref()?));
        nodes.extend(in_use.map(|(name, node)| (name.clone(), node.state())));
        ChangeSet {
            jobset: workload.has_jobset().then(|| workload.jobset().clone()),
            barrier: barrier.clone(),
            jobs: look_up(&mut unread.jobs, workload.jobs()),
            pods,
            nodes,
        }
    }
}

fn look_up<K>(changed: &mut BTreeSet<Uid>, objects: &BTreeMap<Uid, Arc<K>>) -> Vec<(Uid, Option<Arc<K>>)> {
    std::mem::take(changed).into_iter().map(|uid| (uid.clone(), objects.get(&uid).cloned())).collect()
}

impl WorkloadObjects {
    fn is_empty(&self) -> bool {
        let workload = &self.workload;
        !workload.has_jobset()
            && self.barrier.is_none()
            && workload.jobs().is_empty()
            && workload.pods().is_empty()
            && workload.spare_jobs.is_empty()
            && workload.spare_pods.is_empty()
    }
}

/// A kind that [`ClusterObjects`] keeps. `value` is the object to put in, or `None` to take it out.
pub trait Indexed: Resource + Sized {
    /// Whether the change calls for a pass of the planner, which otherwise makes one a second.
    fn concerns_planner(_old: Option<&Self>, _new: Option<&Self>) -> bool {
        true
    }

    fn workload(&self) -> Option<WorkloadId> {
        id_in(self, controller_uid(self.meta())?)
    }

    /// Drops what nothing reads.
    fn trim(&mut self) {}

    fn add_to(&self, _: &mut WorkloadObjects, _value: Option<Arc<Self>>) {}

    fn index(&self, _: &mut ClusterObjects, _value: Option<Arc<Self>>) {}

    /// For a change that concerns workloads which the object is no part of. Returns those.
    fn tell_workloads(_: &mut ClusterObjects, _old: Option<&Self>, _new: Option<&Self>) -> Vec<WorkloadId> {
        Vec::new()
    }

    /// Whether the change may start or stop a coordinator.
    fn affects_coordinators(_old: Option<&Self>, _new: Option<&Self>) -> bool {
        false
    }
}

fn id_in(object: &impl Resource, jobset_uid: &str) -> Option<WorkloadId> {
    Some(WorkloadId { uid: jobset_uid.into(), namespace: object.meta().namespace.as_deref()?.into() })
}

impl Indexed for JobSet {
    fn workload(&self) -> Option<WorkloadId> {
        Some(WorkloadId::of(self))
    }

    fn add_to(&self, objects: &mut WorkloadObjects, value: Option<Arc<Self>>) {
        Arc::make_mut(&mut objects.workload).set_jobset(value.unwrap_or_default());
    }

    fn affects_coordinators(old: Option<&Self>, new: Option<&Self>) -> bool {
        let state = |jobset: &Self| {
            let (is_labelled, is_deleted) =
                (jobset.labels().contains_key(ENABLED), jobset.metadata.deletion_timestamp.is_some());
            (is_labelled, jobset.is_injected(), jobset.ending().is_some(), is_deleted)
        };
        old.map(state) != new.map(state)
    }
}

impl Indexed for Barrier {
    fn concerns_planner(old: Option<&Self>, new: Option<&Self>) -> bool {
        let [old, new] = [old, new].map(|barrier| barrier?.status.as_ref());
        BarrierStatus::differ_in_remedies(old, new)
    }

    fn add_to(&self, objects: &mut WorkloadObjects, value: Option<Arc<Self>>) {
        objects.barrier = value;
    }

    fn affects_coordinators(old: Option<&Self>, new: Option<&Self>) -> bool {
        old.map(Barrier::is_final) != new.map(Barrier::is_final)
    }
}

impl Indexed for Job {
    fn add_to(&self, objects: &mut WorkloadObjects, value: Option<Arc<Self>>) {
        let id = Uid::from(uid(&self.metadata));
        if self.spare_for().is_some() {
            return put(&mut Arc::make_mut(&mut objects.workload).spare_jobs, id, value);
        }
        if let Some(unread) = &mut objects.unread {
            unread.jobs.insert(id.clone());
        }
        Arc::make_mut(&mut objects.workload).set_job(id, value);
    }
}

impl Indexed for Pod {
    fn workload(&self) -> Option<WorkloadId> {
        id_in(self, self.labels().get(upstream::JOBSET_UID)?)
    }

    fn trim(&mut self) {
        Pod::trim(self);
    }

    fn add_to(&self, objects: &mut WorkloadObjects, value: Option<Arc<Self>>) {
        let id = Uid::from(uid(&self.metadata));
        if self.spare_for().is_some() {
            return put(&mut Arc::make_mut(&mut objects.workload).spare_pods, id, value);
        }
        if let Some(unread) = &mut objects.unread {
            unread.pods.insert(id.clone());
        }
        let node = value.as_ref().and_then(|pod| pod.spec.node_name.clone());
        node.into_iter().for_each(|node| *objects.nodes.entry(node).or_default() += 1);
        let old = Arc::make_mut(&mut objects.workload).set_pod(id, value);
        if let Some(node) = old.as_ref().and_then(|pod| pod.spec.node_name.as_ref())
            && let Some(count) = objects.nodes.get_mut(node)
        {
            *count -= 1;
            if *count == 0 {
                objects.nodes.remove(node);
                objects
                    .unread
                    .iter_mut()
                    .for_each(|unread| drop(unread.nodes.insert(node.clone(), NodeState::default())));
            }
        }
    }

    fn index(&self, objects: &mut ClusterObjects, value: Option<Arc<Self>>) {
        let id = uid(&self.metadata);
        match value.clone().filter(|pod| pod.labels().contains_key(ASKS_FOR)) {
            Some(placeholder) => objects.placeholders.insert(id.into(), placeholder),
            None => objects.placeholders.remove(id),
        };
        put(&mut objects.pods, id.into(), value);
    }
}

impl Indexed for Node {
    fn trim(&mut self) {
        Node::trim(self);
    }

    fn index(&self, objects: &mut ClusterObjects, value: Option<Arc<Self>>) {
        put(&mut objects.nodes, self.name_any(), value);
    }

    fn tell_workloads(
        objects: &mut ClusterObjects,
        old: Option<&Self>,
        new: Option<&Self>,
    ) -> Vec<WorkloadId> {
        let deleted = || {
            let message = "it has been deleted".into();
            let trouble = Some(NodeTrouble { is_unreachable: false, is_fenced: true, message });
            NodeState { trouble, ..NodeState::default() }
        };
        let state = new.map_or_else(deleted, Node::state);
        let Some(name) =
            new.or(old).filter(|_| old.map(Node::state).as_ref() != Some(&state)).map(Node::name_any)
        else {
            return Vec::new();
        };
        let on_it = objects.workloads.iter_mut().filter(|(_, workload)| workload.nodes.contains_key(&name));
        let tell = |(id, workload): (&WorkloadId, &mut WorkloadObjects)| {
            workload.unread.as_mut()?.nodes.insert(name.clone(), state.clone());
            Some(id.clone())
        };
        on_it.filter_map(tell).collect()
    }
}

impl<K: Listed> Indexed for K {
    fn workload(&self) -> Option<WorkloadId> {
        None
    }

    fn index(&self, objects: &mut ClusterObjects, value: Option<Arc<Self>>) {
        K::of(&mut objects.catalog).set(self, value);
    }
}

impl Indexed for CoreEvent {
    fn concerns_planner(_: Option<&Self>, _: Option<&Self>) -> bool {
        false
    }

    fn index(&self, objects: &mut ClusterObjects, value: Option<Arc<Self>>) {
        let (about, events) =
            (&self.involved_object.uid, objects.events.entry(self.reason.clone()).or_default());
        // An older one must neither replace the latest, as in a relist, nor take it along when it expires.
        let is_latest = |latest: &Arc<Self>| match value {
            Some(_) => latest.last_timestamp <= self.last_timestamp,
            None => latest.metadata.uid == self.metadata.uid,
        };
        if events.get(about).is_none_or(is_latest) {
            put(events, about.clone(), value);
        }
    }
}

fn put<I: Ord, K>(map: &mut BTreeMap<I, Arc<K>>, key: I, value: Option<Arc<K>>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

//! Where the cache files each kind of object.

use std::{collections::HashMap, sync::Arc};

use barrier_k8s::api::{
    barrier::Barrier,
    event::CoreEvent,
    job::Job,
    jobset::JobSet,
    names::upstream,
    node::Node,
    pod::{Pod, controller_uid},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Resource, ResourceExt};

use super::{Objects, WorkloadKey, WorkloadObjects};

/// A kind that the cache keeps. `value` is the object to file, or `None` to take it out.
pub trait Cached: Resource + Sized {
    /// A change must wake the dispatcher, which otherwise looks once a second.
    const CONCERNS_ADMISSION: bool = true;

    fn family(&self) -> Option<WorkloadKey> {
        Some((self.namespace()?, controller_uid(self.meta())?.to_owned()))
    }

    fn trim(&mut self) {}

    fn join(&self, _: &mut WorkloadObjects, _value: Option<Arc<Self>>) {}

    fn index(&self, _: &mut Objects, _value: Option<Arc<Self>>) {}

    fn affects_jobsets(_old: Option<&Self>, _new: Option<&Self>) -> bool {
        false
    }
}

impl Cached for JobSet {
    fn family(&self) -> Option<WorkloadKey> {
        Some((self.namespace()?, self.uid()?))
    }

    fn join(&self, family: &mut WorkloadObjects, value: Option<Arc<Self>>) {
        family.jobset = value;
    }

    fn affects_jobsets(old: Option<&Self>, new: Option<&Self>) -> bool {
        let report = |jobset: &Self| {
            (jobset.is_injected(), jobset.ending().is_some(), jobset.metadata.deletion_timestamp.is_some())
        };
        old.map(report) != new.map(report)
    }
}

impl Cached for Barrier {
    const CONCERNS_ADMISSION: bool = false;

    fn join(&self, family: &mut WorkloadObjects, value: Option<Arc<Self>>) {
        family.barrier = value;
    }

    fn affects_jobsets(old: Option<&Self>, new: Option<&Self>) -> bool {
        old.map(Barrier::is_final) != new.map(Barrier::is_final)
    }
}

impl Cached for Job {
    fn join(&self, family: &mut WorkloadObjects, value: Option<Arc<Self>>) {
        let uid = self.uid().unwrap_or_default();
        if let Some(follower) = &mut family.follower {
            follower.jobs.insert(uid.clone());
        }
        put(&mut family.jobs, uid, value);
    }
}

impl Cached for Pod {
    fn trim(&mut self) {
        Pod::trim(self);
    }

    fn family(&self) -> Option<WorkloadKey> {
        Some((self.namespace()?, self.labels().get(upstream::JOBSET_UID)?.clone()))
    }

    fn join(&self, family: &mut WorkloadObjects, value: Option<Arc<Self>>) {
        let uid = self.uid().unwrap_or_default();
        if let Some(follower) = &mut family.follower {
            follower.pods.insert(uid.clone());
        }
        put(&mut family.pods, uid, value);
    }

    fn index(&self, objects: &mut Objects, value: Option<Arc<Self>>) {
        put(&mut objects.pods, self.uid().unwrap_or_default(), value);
    }
}

impl Cached for Node {
    fn trim(&mut self) {
        Node::trim(self);
    }

    fn index(&self, objects: &mut Objects, value: Option<Arc<Self>>) {
        put(&mut objects.nodes, self.name_any(), value);
    }
}

impl Cached for CoreEvent {
    const CONCERNS_ADMISSION: bool = false;

    fn index(&self, objects: &mut Objects, value: Option<Arc<Self>>) {
        let (about, events) =
            (&self.involved_object.uid, objects.events.entry(self.reason.clone()).or_default());
        // An older one must neither replace the latest, as in a relist, nor take it along when it expires.
        let is_latest = |latest: &Arc<Self>| match value {
            Some(_) => latest.last_timestamp <= self.last_timestamp,
            None => latest.uid() == self.uid(),
        };
        if events.get(about).is_none_or(is_latest) {
            put(events, about.clone(), value);
        }
    }
}

impl Cached for ConfigMap {
    fn family(&self) -> Option<WorkloadKey> {
        None
    }

    fn index(&self, objects: &mut Objects, value: Option<Arc<Self>>) {
        put(&mut objects.agent_configs, self.namespace().unwrap_or_default(), value);
    }

    fn affects_jobsets(_: Option<&Self>, _: Option<&Self>) -> bool {
        true
    }
}

fn put<K>(map: &mut HashMap<String, Arc<K>>, key: String, value: Option<Arc<K>>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

//! Takes the snapshot that a pass plans on.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Instant,
};

use barrier_k8s::{
    api::{
        event::FAILED_CREATE,
        job::Job,
        jobset::JobSet,
        ledger::LedgerEntry,
        names::{PARKED, upstream},
        pod::{Pod, controller, controller_uid},
    },
    planner::{Candidate, Snapshot, queue_of},
};
use futures::StreamExt;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};

use crate::{
    kube::{
        api::call,
        cache::{Cached, Objects, Uid, WorkloadKey, WorkloadObjects},
    },
    leader::{coordinator::Term, coordinators::Coordinators},
};

#[derive(Default)]
pub struct Surveyor {
    /// Pods whose gate was lifted, until the watch shows it.
    lifted: HashSet<Uid>,
    /// By JobSet.
    progress: HashMap<Uid, (Milestone, Instant)>,
    owners_queues: HashMap<Uid, Option<&'static str>>,
}

/// Any change in this is progress.
#[derive(PartialEq)]
struct Milestone {
    pods: usize,
    bound: usize,
    admitted: bool,
    yields: u32,
}

/// A Job that holds our finalizer, and what it has left behind.
pub struct ParkedJob {
    pub family: WorkloadKey,
    pub job: Arc<Job>,
    pub pods: Vec<Arc<Pod>>,
}

pub fn key_of(jobset: &JobSet) -> WorkloadKey {
    jobset.family().unwrap_or_default()
}

impl Surveyor {
    pub async fn survey(
        &mut self,
        term: &Term,
        coordinators: &Coordinators,
        ledger: &[LedgerEntry],
    ) -> (Snapshot, Vec<ParkedJob>) {
        let (mut snapshot, parked) = self.copy(&term.cache.lock());
        snapshot.nodes.sort_unstable_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        snapshot.candidates.sort_unstable_by(|a, b| a.jobset.metadata.uid.cmp(&b.jobset.metadata.uid));
        self.look_at_owners(term, &snapshot.candidates).await;

        let entries: HashMap<_, _> = ledger.iter().map(|entry| (entry.uid.as_str(), entry)).collect();
        let mut earlier = std::mem::take(&mut self.progress);
        for candidate in &mut snapshot.candidates {
            let key = key_of(&candidate.jobset);
            candidate.entry = entries.get(key.1.as_str()).map(|entry| entry.entry()).unwrap_or_default();
            candidate.owners_queue = self.owners_queues.get(&key.1).copied().flatten();
            candidate.started =
                coordinators.coordinator(&key).and_then(|coordinator| coordinator.has_started());

            let live = || candidate.pods.iter().filter(|pod| !pod.is_over());
            let bound = live().filter(|pod| pod.spec.node_name.is_some()).count();
            let milestone = Milestone {
                pods: live().count(),
                bound,
                admitted: candidate.entry.admitted,
                yields: candidate.entry.yields,
            };
            let since = earlier
                .remove(&key.1)
                .filter(|(last, _)| *last == milestone)
                .map_or_else(Instant::now, |(_, since)| since);
            candidate.stalled = since.elapsed();
            self.progress.insert(key.1, (milestone, since));
        }
        (snapshot, parked)
    }

    pub fn note_lifted(&mut self, pods: Vec<Uid>) {
        self.lifted.extend(pods);
    }

    fn copy(&mut self, objects: &Objects) -> (Snapshot, Vec<ParkedJob>) {
        self.lifted.retain(|uid| objects.pods.get(uid).is_some_and(|pod| pod.spec.gate().is_some()));
        let mut snapshot =
            Snapshot { nodes: objects.nodes.values().cloned().collect(), ..Snapshot::default() };
        for (key, jobset) in objects.injected() {
            let Some(family) = objects.families.get(key).filter(|family| needs_nodes(jobset, family)) else {
                continue;
            };
            let is_over_quota =
                |job: &&Uid| objects.event(FAILED_CREATE, job).is_some_and(|refusal| refusal.is_for_quota());
            snapshot.candidates.push(Candidate {
                jobset: jobset.clone(),
                jobs: family.jobs.values().cloned().collect(),
                pods: family.pods.values().cloned().collect(),
                lifted: family.pods.keys().filter(|pod| self.lifted.contains(*pod)).cloned().collect(),
                over_quota: family.jobs.keys().filter(is_over_quota).cloned().collect(),
                ..Candidate::default()
            });
        }
        if !snapshot.candidates.is_empty() {
            snapshot.pods = objects.pods.values().cloned().collect();
        }

        let mut parked = Vec::new();
        for (key, family) in &objects.families {
            for (uid, job) in family
                .jobs
                .iter()
                .filter(|(_, job)| job.finalizers().iter().any(|finalizer| finalizer == PARKED))
            {
                let pods = family.pods.values().filter(|pod| {
                    pod.labels().get(upstream::JOB_UID) == Some(uid)
                        && pod.metadata.deletion_timestamp.is_none()
                });
                parked.push(ParkedJob {
                    family: key.clone(),
                    job: job.clone(),
                    pods: pods.cloned().collect(),
                });
            }
        }
        (snapshot, parked)
    }

    /// A TrainJob's JobSet does not show that Kueue manages the TrainJob. Each owner is read once.
    async fn look_at_owners(&mut self, term: &Term, candidates: &[Candidate]) {
        let live: HashSet<_> = candidates.iter().filter_map(|candidate| candidate.jobset.uid()).collect();
        self.owners_queues.retain(|uid, _| live.contains(uid));
        let unknown = candidates
            .iter()
            .map(|candidate| candidate.jobset.clone())
            .filter(|jobset| !self.owners_queues.contains_key(&key_of(jobset).1));
        let lookups: Vec<_> = unknown.map(|jobset| owners_queue(term, jobset)).collect();
        let found: Vec<_> = futures::stream::iter(lookups).buffer_unordered(16).collect().await;
        self.owners_queues.extend(found.into_iter().flatten());
    }
}

fn needs_nodes(jobset: &JobSet, family: &WorkloadObjects) -> bool {
    let is_its_own =
        |pod: &Pod| controller_uid(&pod.metadata).is_some_and(|job| family.jobs.contains_key(job));
    // If it is resumed before these are deleted, they stay in their domains.
    let runs_on = |pod: &Arc<Pod>| is_its_own(pod) && !pod.is_over() && pod.spec.gate().is_none();
    let has_stopped = jobset.spec.suspend && !family.pods.values().any(runs_on);
    let may_run_elsewhere = jobset.foreign_manager().is_some() && family.jobs.is_empty();
    jobset.is_gated() && jobset.ending().is_none() && !has_stopped && !may_run_elsewhere
}

/// `None` if the owner is to be read again.
async fn owners_queue(term: &Term, jobset: Arc<JobSet>) -> Option<(Uid, Option<&'static str>)> {
    let (namespace, uid) = key_of(&jobset);
    let Some(owner) = controller(&jobset.metadata) else { return Some((uid, None)) };
    let (group, version) = owner.api_version.split_once('/').unwrap_or(("", &owner.api_version));
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &owner.kind));
    match call(
        Api::<DynamicObject>::namespaced_with(term.client.clone(), &namespace, &kind)
            .get_metadata(&owner.name),
    )
    .await
    {
        Ok(owner) => Some((uid, queue_of(owner.labels()))),
        // A kind that the chart does not let us read, or an owner with a malformed name.
        Err(error) if error.has_code(&[400, 403, 404]) || !error.may_pass() => Some((uid, None)),
        Err(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use barrier_k8s::api::names::SCHEDULING_GATE;
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn a_suspended_jobset_keeps_its_nodes_until_its_pods_are_being_deleted() {
        let gated = json!({"spec": {"schedulingGates": [{"name": SCHEDULING_GATE}]}});
        let jobs = json!([{"name": "w", "template": {"spec": {"template": gated}}}]);
        let jobset = from_value(json!({"spec": {"suspend": true, "replicatedJobs": jobs}})).unwrap();
        let needs_them = |mut pod: Value, job: &str| {
            let owner =
                json!({"apiVersion": "batch/v1", "kind": "Job", "name": "w", "uid": job, "controller": true});
            pod["metadata"]["ownerReferences"] = json!([owner]);
            let mut family = WorkloadObjects::default();
            family.jobs.insert("its-own".into(), Arc::default());
            family.pods.insert("a".into(), from_value(pod).unwrap());
            needs_nodes(&jobset, &family)
        };
        let deleted = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}});
        let bound = json!({"spec": {"nodeName": "n"}});
        assert!(!needs_them(bound.clone(), "another"), "no suspension ends that pod");
        assert_eq!([bound, deleted, gated].map(|pod| needs_them(pod, "its-own")), [true, false, false]);
    }
}

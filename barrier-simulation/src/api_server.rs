//! Answers the calls of a leader as the API server would.

use std::sync::Arc;

use barrier_kube::{
    api::{
        barrier::{Barrier, BarrierSpec},
        job::Job,
        names::{
            ASKS_FOR, NUDGED, PARKED,
            upstream::{JOBSET_NAME, JOBSET_UID},
        },
        pod::PodSpec,
        time::to_api,
    },
    call::{ApiCall, JobChange, MarkNode, Response, UngatePod},
    fenced::{Step, Verb},
    retry::Failure,
    workload::objects::Indexed,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use serde_json::json;

use crate::{
    cluster::Cluster,
    placeholders,
    table::{Id, Table, id_of},
};

pub fn failure(code: u16) -> Failure {
    Failure::from_status(Some(code), &format!("status {code}"))
}

/// `checks_versions` is false only for a planted mistake.
pub fn serve(cluster: &mut Cluster, request: &ApiCall, checks_versions: bool) -> Result<Response, Failure> {
    match request {
        ApiCall::Record(step) => {
            let jobset = step.object.metadata.owner_references.as_ref().unwrap()[0].uid[1..].parse().unwrap();
            let mut stored = cluster.records.remove(&jobset);
            let result = fenced(cluster, &mut stored, step, checks_versions);
            cluster.records.extend(stored.clone().map(|record| (jobset, record)));
            return result.map(|()| stored.map(Box::new).map_or(Response::Absent, Response::Record));
        }
        ApiCall::Ledger(step) => {
            let mut stored = cluster.ledger.take();
            let result = fenced(cluster, &mut stored, step, checks_versions);
            cluster.ledger.clone_from(&stored);
            return result.map(|()| stored.map(Box::new).map_or(Response::Absent, Response::Ledger));
        }
        ApiCall::ReadOwner(_) => return Ok(Response::Labels(Default::default())),
        ApiCall::FindJobSet(jobset) if cluster.jobsets.get(id_of(&jobset.metadata)).is_none() => {
            return Ok(Response::Absent);
        }
        ApiCall::FindJobSet(_) => {}
        ApiCall::WriteStatus { jobset, barrier_uid, status } => {
            let id = id_of(&jobset.metadata);
            if cluster.barriers.get(id).is_none() && barrier_uid.is_none() {
                let mut metadata = jobset.owned_metadata(format!("s{id}"));
                metadata.uid = Some(format!("b{id}"));
                cluster.barriers.put(id, Barrier { metadata, spec: BarrierSpec::default(), status: None });
            }
            cluster.barriers.get(id).ok_or(failure(404))?;
            cluster.barriers.update(id, |barrier| barrier.status = Some((**status).clone()));
        }
        ApiCall::ChangeJob(job, JobChange::Yield | JobChange::Park) if has_changed(&cluster.jobs, job) => {
            return Err(failure(409));
        }
        ApiCall::DetachPod(pod) if has_changed(&cluster.pods, pod) => return Err(failure(409)),
        ApiCall::ChangeJob(job, change) => change_job(cluster, id_of(&job.metadata), *change)?,
        ApiCall::CreatePlaceholder(placeholder) => placeholders::create(cluster, placeholder),
        ApiCall::CreateProvisioningRequest { .. } | ApiCall::DeleteProvisioningRequest(_) => {
            return Err(failure(404));
        }
        ApiCall::DeletePod(pod) if pod.labels().contains_key(ASKS_FOR) => {
            cluster.placeholders.get(id_of(&pod.metadata)).ok_or(failure(404))?;
            cluster.placeholders.remove(id_of(&pod.metadata));
        }
        ApiCall::DeletePod(pod) => {
            cluster.pods.get(id_of(&pod.metadata)).ok_or(failure(404))?;
            cluster.delete_pod(id_of(&pod.metadata));
        }
        ApiCall::ReplacePod(pod) | ApiCall::DetachPod(pod) => {
            cluster.pods.get(id_of(&pod.metadata)).ok_or(failure(404))?;
            let jobset =
                OwnerReference { uid: pod.labels()[JOBSET_UID].clone(), ..OwnerReference::default() };
            cluster
                .pods
                .update(id_of(&pod.metadata), |pod| pod.metadata.owner_references = Some(vec![jobset]));
            if let ApiCall::ReplacePod(_) = request {
                cluster.delete_pod(id_of(&pod.metadata));
            }
        }
        ApiCall::ForceDeletePod(pod) => {
            cluster.pods.get(id_of(&pod.metadata)).ok_or(failure(404))?;
            cluster.pods.remove(id_of(&pod.metadata));
        }
        ApiCall::UnlistPod(pod) => {
            cluster.pods.get(id_of(&pod.metadata)).ok_or(failure(404))?;
            cluster.pods.update(id_of(&pod.metadata), |pod| _ = pod.labels_mut().remove(JOBSET_NAME));
        }
        ApiCall::UngatePod(ungate) => ungate_pod(cluster, ungate)?,
        ApiCall::MarkNode(mark) => mark_node(cluster, mark)?,
    }
    Ok(Response::Done)
}

fn has_changed<K: Indexed + Clone>(table: &Table<K>, seen: &Arc<K>) -> bool {
    table.get(id_of(seen.meta())).is_some_and(|stored| stored.resource_version() != seen.resource_version())
}

fn fenced<K: Resource + Clone>(
    cluster: &mut Cluster,
    stored: &mut Option<K>,
    step: &Step<K>,
    checks_versions: bool,
) -> Result<(), Failure> {
    match (step.verb, stored.as_ref().map(K::meta)) {
        (Verb::Read, _) => return Ok(()),
        (Verb::Replace, None) => return Err(failure(404)),
        (_, Some(old)) if checks_versions && old.resource_version != step.object.meta().resource_version => {
            return Err(failure(409));
        }
        _ => {}
    }
    cluster.fenced_writes += 1;
    let metadata = stored.insert((*step.object).clone()).meta_mut();
    metadata.resource_version = Some(cluster.fenced_writes.to_string());
    metadata.creation_timestamp.get_or_insert(to_api(cluster.now));
    Ok(())
}

fn change_job(cluster: &mut Cluster, id: Id, change: JobChange) -> Result<(), Failure> {
    if cluster.jobs.get(id).is_none() {
        let has_successor =
            cluster.jobs.ids().into_iter().any(|other| cluster.job_origins[other] == cluster.job_origins[id]);
        return Err(failure(match change {
            _ if !has_successor => 404,
            JobChange::Delete | JobChange::Yield => 409,
            _ => 422,
        }));
    }
    let now = to_api(cluster.now);
    match change {
        JobChange::Fail => cluster.jobs.update(id, |job| job.spec.active_deadline_seconds = Some(1)),
        JobChange::Delete | JobChange::Yield if !cluster.jobs[id].is_parked() => cluster.jobs.remove(id),
        JobChange::Delete | JobChange::Yield => {
            cluster.jobs.update(id, |job| job.metadata.deletion_timestamp = Some(now))
        }
        JobChange::Park => {
            cluster.jobs.update(id, |job| {
                (job.metadata.finalizers, job.metadata.deletion_timestamp) =
                    (Some(vec![PARKED.into()]), Some(now));
            });
            for pod in cluster.pods.ids().into_iter().filter(|&pod| cluster.pod_origins[pod].job == id) {
                cluster.pods.update(pod, |pod| pod.metadata.owner_references = None);
            }
        }
        JobChange::Unpark => cluster.jobs.update(id, |job| job.metadata.finalizers = None),
        JobChange::Nudge(second) => cluster.jobs.update(id, |job: &mut Job| {
            job.metadata.annotations = Some([(NUDGED.into(), second.to_string())].into());
        }),
    }
    Ok(())
}

fn ungate_pod(cluster: &mut Cluster, ungate: &UngatePod) -> Result<(), Failure> {
    let id = id_of(&ungate.pod.metadata);
    let pod = cluster.pods.get(id).ok_or(failure(404))?;
    let gates: Vec<_> = pod.spec.scheduling_gates.iter().map(|gate| json!({"name": gate.name})).collect();
    let spec = json!({"schedulingGates": gates, "nodeSelector": pod.spec.node_selector, "tolerations": pod.spec.tolerations});
    let mut patched = json!({"metadata": {"uid": pod.metadata.uid}, "spec": spec});
    json_patch::patch(&mut patched, &ungate.patch()).map_err(|_| failure(422))?;
    let PodSpec { scheduling_gates, node_selector, tolerations, affinity, .. } =
        PodSpec::deserialize(&patched["spec"]).unwrap();
    cluster.pods.update(id, |pod| {
        pod.spec = PodSpec {
            scheduling_gates,
            node_selector,
            tolerations,
            affinity,
            ..std::mem::take(&mut pod.spec)
        };
    });
    Ok(())
}

fn mark_node(cluster: &mut Cluster, mark: &MarkNode) -> Result<(), Failure> {
    let (id, patch) = (id_of(&mark.node.metadata), mark.patch());
    let node = cluster.nodes.get(id).ok_or(failure(404))?;
    if patch["metadata"]["resourceVersion"].as_str() != node.metadata.resource_version.as_deref() {
        return Err(failure(409));
    }
    json_patch::merge(&mut cluster.machines[id].json, &patch);
    cluster.store_node(id);
    Ok(())
}

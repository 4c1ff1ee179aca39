//! The one place that makes the calls which the coordinators and the planner ask for. It decides nothing,
//! and retries nothing.

use std::fmt::Debug;

use barrier_kube::{
    api::{
        barrier::{Barrier, BarrierSpec, BarrierStatus},
        job::Job,
        jobset::JobSet,
        names::{NUDGED, PARKED, upstream::JOB_TRACKING},
        node::Node,
        pod::{Pod, controller, controller_uid},
        provisioning::ProvisioningRequest,
    },
    call::{ApiCall, JobChange, Reply, Response},
    fenced::{Step, Verb},
    retry::FailureKind,
};
use k8s_openapi::{NamespaceResourceScope, api::core::v1::PodTemplate};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{
        ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, ObjectMeta, Patch,
        PostParams, Preconditions,
    },
};
use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::{
    kube::api::{ApiError, call, call_unless, patch_params, requested_pause},
    metrics::METRICS,
};

/// The API server queues only some hundreds of our calls, and past that it refuses those for the Lease too.
static FENCED_CALLS: Semaphore = Semaphore::const_new(64);
/// For all JobSets together, so that statuses do not crowd out releases.
static STATUS_WRITES: Semaphore = Semaphore::const_new(16);

pub async fn make(client: Client, request: ApiCall) -> Reply {
    let result = Box::pin(send(&client, &request)).await.map_err(|error| error.to_failure());
    // The object has gone or changed, which is routine, and its watch will tell.
    let is_routine = |kind| {
        matches!(kind, FailureKind::NotFound | FailureKind::Conflict)
            && !matches!(request, ApiCall::Record(_) | ApiCall::Ledger(_))
    };
    if let Some(failure) = result.as_ref().err().filter(|failure| !is_routine(failure.kind)) {
        METRICS.api_errors.inc();
        tracing::warn!(namespace = request.object().namespace, "{}", request.explain(failure));
    }
    // It stays in flight meanwhile, which holds back the calls behind it too.
    if result.as_ref().is_err_and(|failure| failure.kind == FailureKind::Unavailable) {
        tokio::time::sleep(requested_pause()).await;
    }
    Reply { request, result }
}

async fn send(client: &Client, request: &ApiCall) -> Result<Response, ApiError> {
    let (name, params) = (request.object().name.as_deref().unwrap_or_default(), patch_params());
    match request {
        ApiCall::Record(step) => {
            return Ok(fenced(api_of(client, &*step.object), step)
                .await?
                .map_or(Response::Absent, Response::Record));
        }
        ApiCall::Ledger(step) => {
            return Ok(fenced(Api::all(client.clone()), step)
                .await?
                .map_or(Response::Absent, Response::Ledger));
        }
        ApiCall::ReadOwner(jobset) => return read_owner(client, jobset).await,
        ApiCall::FindJobSet(jobset) => return find_jobset(client, jobset).await,
        ApiCall::WriteStatus { jobset, barrier_uid, status } => {
            write_status(client, jobset, barrier_uid, status).await?
        }
        ApiCall::ChangeJob(job, change) => change_job(client, job, *change).await?,
        ApiCall::DeletePod(pod) => delete_pod(client, pod, None, DeleteParams::default()).await?,
        ApiCall::ReplacePod(pod) => {
            delete_pod(client, pod, Some(pod.detaching()), DeleteParams::default()).await?
        }
        ApiCall::DetachPod(pod) => {
            // A pod that has succeeded since it was seen must stay in its Job, to be counted.
            let mut patch = pod.detaching();
            patch["metadata"]["resourceVersion"] = json!(pod.resource_version());
            call(api_of(client, &**pod).patch(name, &params, &Patch::Strategic(patch))).await?;
        }
        ApiCall::ForceDeletePod(pod) => {
            // Under `podReplacementPolicy: Failed`, the Job controller would keep it until its kubelet reports.
            let untrack = json!({"metadata": {"uid": pod.uid(), "$deleteFromPrimitiveList/finalizers": [JOB_TRACKING]}});
            delete_pod(client, pod, Some(untrack), DeleteParams::default().grace_period(0)).await?
        }
        ApiCall::UnlistPod(pod) => {
            call(api_of(client, &**pod).patch(name, &params, &Patch::Merge(pod.unlisting()))).await?;
        }
        ApiCall::UngatePod(ungate) => {
            call(api_of(client, &*ungate.pod).patch(name, &params, &Patch::Json::<()>(ungate.patch())))
                .await?;
        }
        ApiCall::MarkNode(mark) => {
            call(Api::<Node>::all(client.clone()).patch(name, &params, &Patch::Merge(mark.patch()))).await?;
        }
        ApiCall::CreatePlaceholder(placeholder) => {
            create::<Pod>(client, &placeholder.metadata, &placeholder.object()).await?
        }
        ApiCall::CreateProvisioningRequest { request, templates } => {
            for template in templates {
                create::<PodTemplate>(client, &request.metadata, template).await?;
            }
            let (version, kind) = (ProvisioningRequest::api_version(&()), ProvisioningRequest::kind(&()));
            let object = json!({"apiVersion": version, "kind": kind, "metadata": request.metadata, "spec": request.spec});
            create::<ProvisioningRequest>(client, &request.metadata, &object).await?
        }
        ApiCall::DeleteProvisioningRequest(request) => {
            let params = DeleteParams::default().preconditions(only(&**request));
            call(api_of(client, &**request).delete(name, &params)).await?;
        }
    }
    Ok(Response::Done)
}

async fn fenced<K: Resource + Clone + Debug + Serialize + DeserializeOwned>(
    api: Api<K>,
    step: &Step<K>,
) -> Result<Option<Box<K>>, ApiError> {
    let (name, params, _turn) = (step.object.name_any(), PostParams::default(), FENCED_CALLS.acquire().await);
    let stored = match step.verb {
        Verb::Read => call(api.get_opt(&name)).await?,
        Verb::Create => Some(call(api.create(&params, &step.object)).await?),
        Verb::Replace => Some(call(api.replace(&name, &params, &step.object)).await?),
    };
    Ok(stored.map(Box::new))
}

/// In the namespace of `metadata`. Names are derived from what the object is for, so one that exists will do.
async fn create<K: Resource<DynamicType = ()>>(
    client: &Client,
    metadata: &ObjectMeta,
    object: &Value,
) -> Result<(), ApiError> {
    let path = K::url_path(&(), metadata.namespace.as_deref());
    let request =
        kube::core::Request::new(path).create(&PostParams::default(), object.to_string().into_bytes());
    call_unless(&[409], async {
        client.request::<IgnoredAny>(request.map_err(kube::Error::BuildRequest)?).await
    })
    .await
}

/// After a strategic patch, if there is one. Without its finalizer the pod may be gone by itself.
async fn delete_pod(
    client: &Client,
    pod: &Pod,
    patch: Option<Value>,
    params: DeleteParams,
) -> Result<(), ApiError> {
    let (pods, name) = (api_of(client, pod), pod.name_any());
    let mut harmless = &[][..];
    if let Some(patch) = patch {
        call(pods.patch(&name, &patch_params(), &Patch::Strategic(patch))).await?;
        harmless = &[404];
    }
    call_unless(harmless, pods.delete(&name, &params.preconditions(only(pod)))).await
}

async fn change_job(client: &Client, job: &Job, change: JobChange) -> Result<(), ApiError> {
    let (jobs, name) = (api_of(client, job), job.name_any());
    let patch = async |mut patch: Value| {
        patch["metadata"]["uid"] = json!(job.uid());
        call(jobs.patch(&name, &patch_params(), &Patch::Strategic(patch))).await.map(drop)
    };
    let delete = async |params: DeleteParams, resource_version| {
        call(jobs.delete(&name, &params.preconditions(Preconditions { resource_version, ..only(job) })))
            .await
            .map(drop)
    };
    match change {
        // A Job that was resumed before its controller saw it suspended has no start time, and stays 0 seconds old.
        JobChange::Fail => {
            patch(json!({"spec": {"activeDeadlineSeconds": u8::from(job.status.start_time.is_some())}})).await
        }
        JobChange::Delete => delete(DeleteParams::background(), None).await,
        JobChange::Yield => delete(DeleteParams::background(), job.resource_version()).await,
        JobChange::Park => {
            patch(json!({"metadata": {"finalizers": [PARKED], "resourceVersion": job.resource_version()}}))
                .await?;
            delete(DeleteParams::orphan(), None).await
        }
        JobChange::Unpark => {
            // If it has been deleted since it was seen, it must stay until its pods are gone.
            let version = job.resource_version().filter(|_| job.metadata.deletion_timestamp.is_none());
            let mut unpark = json!({"metadata": {"$deleteFromPrimitiveList/finalizers": [PARKED]}});
            version.into_iter().for_each(|version| unpark["metadata"]["resourceVersion"] = version.into());
            patch(unpark).await
        }
        JobChange::Nudge(second) => {
            patch(json!({"metadata": {"annotations": {NUDGED: second.to_string()}}})).await
        }
    }
}

async fn write_status(
    client: &Client,
    jobset: &JobSet,
    barrier_uid: &Option<String>,
    status: &BarrierStatus,
) -> Result<(), ApiError> {
    let barriers = Api::<Barrier>::namespaced(client.clone(), &jobset.namespace().unwrap_or_default());
    let _turn = STATUS_WRITES.acquire().await;
    let uid = match barrier_uid {
        Some(uid) => Some(uid.clone()),
        None => create_barrier(&barriers, jobset).await?,
    };
    let operations = json!([{"op": "test", "path": "/metadata/uid", "value": uid}, {"op": "add", "path": "/status", "value": status}]);
    let patch = Patch::Json::<()>(serde_json::from_value(operations).unwrap_or_default());
    call(barriers.patch_status(&jobset.name_any(), &patch_params(), &patch)).await.map(drop)
}

/// Returns its UID. Only metadata is read, as the rest of one that exists may not decode.
async fn create_barrier(barriers: &Api<Barrier>, jobset: &JobSet) -> Result<Option<String>, ApiError> {
    let name = jobset.name_any();
    let barrier =
        Barrier { metadata: jobset.owned_metadata(name.clone()), spec: BarrierSpec::default(), status: None };
    let create = async || Ok(call(barriers.create(&PostParams::default(), &barrier)).await?.uid());
    // A quota refuses with 403 before the name is found to be taken, so that too may mean that one exists.
    let failure: ApiError = match create().await {
        Err(failure) if ApiError::has_code(&failure, &[403, 409]) => failure,
        other => return other,
    };
    let found = call(barriers.get_metadata_opt(&name)).await?.ok_or(failure)?;
    if controller_uid(&found.metadata) == jobset.metadata.uid.as_deref() {
        return Ok(found.uid());
    }
    // That of an earlier JobSet of this name, which the garbage collector has not reached.
    call(barriers.delete(&name, &DeleteParams::default().preconditions(only(&found)))).await?;
    create().await
}

async fn read_owner(client: &Client, jobset: &JobSet) -> Result<Response, ApiError> {
    let Some(owner) = controller(&jobset.metadata) else { return Ok(Response::Absent) };
    let (group, version) = owner.api_version.split_once('/').unwrap_or(("", &owner.api_version));
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &owner.kind));
    let owners =
        Api::<DynamicObject>::namespaced_with(client.clone(), &jobset.namespace().unwrap_or_default(), &kind);
    match call(owners.get_metadata(&owner.name)).await {
        Ok(owner) => Ok(Response::Labels(owner.labels().clone())),
        // The chart lets us read only some kinds.
        Err(error) if error.has_code(&[403]) => Ok(Response::Absent),
        Err(error) => Err(error),
    }
}

/// By a list, which needs no right beyond those of the watch.
async fn find_jobset(client: &Client, jobset: &JobSet) -> Result<Response, ApiError> {
    let named = ListParams::default().fields(&format!("metadata.name={}", jobset.name_any()));
    let found = call(api_of(client, jobset).list_metadata(&named)).await?;
    Ok(if found.iter().any(|found| found.metadata.uid == jobset.metadata.uid) {
        Response::Done
    } else {
        Response::Absent
    })
}

fn api_of<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(
    client: &Client,
    object: &K,
) -> Api<K> {
    Api::namespaced(client.clone(), &object.namespace().unwrap_or_default())
}

fn only(object: &impl ResourceExt) -> Preconditions {
    Preconditions { uid: object.uid(), resource_version: None }
}

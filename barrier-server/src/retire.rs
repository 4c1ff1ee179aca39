//! The server that `helm uninstall` leaves behind. Stored JobSets have our gate and our agent in their
//! immutable templates, so it serves them until the last has ended, and then deletes itself.

use std::{convert::Infallible, time::Duration};

use k8s_openapi::api::{
    admissionregistration::v1::MutatingWebhookConfiguration,
    apps::v1::Deployment,
    core::v1::{Service, ServiceAccount},
    networking::v1::NetworkPolicy,
    rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding},
};
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, Patch},
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::sleep;

use crate::{
    kube::{
        api::{ApiError, Retry, call, call_unless, patch_params},
        cache::Cache,
    },
    leader::coordinators::Coordinators,
};

const LOOK: Duration = Duration::from_secs(1);

/// `ours` names all its objects, and `successor` those of a new installation.
pub async fn when_done(
    client: &Client,
    cache: &Cache,
    coordinators: &Coordinators,
    ours: &str,
    successor: &str,
) -> Infallible {
    loop {
        sleep(LOOK).await;
        if is_succeeded(client, successor).await.unwrap_or(false)
            || (coordinators.is_idle() && is_clean(cache))
        {
            break;
        }
    }
    tracing::info!("nothing needs this server any more: deleting it");
    Retry::new("delete this server").until_done(|| delete(client, ours)).await;
    std::future::pending().await
}

async fn is_succeeded(client: &Client, name: &str) -> Result<bool, ApiError> {
    let Some(installed) =
        call(Api::<MutatingWebhookConfiguration>::all(client.clone()).get_opt(name)).await?
    else {
        return Ok(false);
    };
    // One in another namespace has a Lease of its own, so the two would both lead.
    let mut services =
        installed.webhooks.into_iter().flatten().filter_map(|webhook| webhook.client_config.service);
    if services.any(|service| service.namespace != client.default_namespace()) {
        return Ok(true);
    }
    let deployment = call(Api::<Deployment>::default_namespaced(client.clone()).get_opt(name)).await?;
    Ok(deployment.and_then(|deployment| deployment.status?.available_replicas) > Some(0))
}

fn is_clean(cache: &Cache) -> bool {
    let objects = cache.lock();
    let mut jobs = objects
        .workloads
        .values()
        .flat_map(|objects| objects.workload.jobs().values().chain(objects.workload.spare_jobs().values()));
    objects.nodes.values().all(|node| node.bears(None)) && !jobs.any(|job| job.is_parked())
}

/// Each deletion would take a right that the next one needs, so all are made to depend on one object.
async fn delete(client: &Client, name: &str) -> Result<(), ApiError> {
    let roles = Api::<ClusterRole>::all(client.clone());
    let owner = call(roles.get(name)).await?.owner_ref(&());
    let patch = serde_json::json!({"metadata": {"ownerReferences": [owner]}});
    adopt(Api::<ClusterRoleBinding>::all(client.clone()), name, &patch).await?;
    adopt(Api::<Role>::default_namespaced(client.clone()), name, &patch).await?;
    adopt(Api::<RoleBinding>::default_namespaced(client.clone()), name, &patch).await?;
    adopt(Api::<ServiceAccount>::default_namespaced(client.clone()), name, &patch).await?;
    adopt(Api::<NetworkPolicy>::default_namespaced(client.clone()), name, &patch).await?;
    adopt(Api::<Service>::default_namespaced(client.clone()), name, &patch).await?;
    adopt(Api::<Deployment>::default_namespaced(client.clone()), name, &patch).await?;
    call(roles.delete(name, &DeleteParams::background())).await.map(drop)
}

async fn adopt<K: Clone + DeserializeOwned + std::fmt::Debug>(
    api: Api<K>,
    name: &str,
    patch: &Value,
) -> Result<(), ApiError> {
    call_unless(&[404], api.patch(name, &patch_params(), &Patch::Merge(patch))).await
}

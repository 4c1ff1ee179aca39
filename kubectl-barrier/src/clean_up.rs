//! `kubectl barrier clean-up`, for a cluster whose server went without retiring.

use std::{collections::BTreeSet, fmt::Debug, sync::Arc};

use anyhow::ensure;
use barrier_core::text::some_of;
use barrier_kube::{
    api::{
        job::Job,
        names::{PARKED, upstream},
        node::Node,
        pod::{Pod, uid},
    },
    call::UngatePod,
};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::{admissionregistration::v1::MutatingWebhookConfiguration, apps::v1::Deployment};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::{
    cluster::{Connection, call, has_code, list, live_jobsets},
    installed::{NAME, marks_nodes},
};

/// How often a node is read again if its kubelet changes it under the patch.
const TRIES: usize = 5;

pub async fn run(connection: &Connection) -> anyhow::Result<String> {
    let client = &connection.client().await?;
    let is_installed = is_installed(client).await?;
    // JobSet itself may be gone too.
    let live =
        live_jobsets(client).await.or_else(|error| has_code(&error, 404).then(BTreeSet::new).ok_or(error))?;
    let nodes = unmark(client, &live).await?;
    if is_installed {
        return Ok(format!("cleared {nodes} nodes, and left the rest to the server\n"));
    }
    let webhooks = Api::<MutatingWebhookConfiguration>::all(client.clone());
    let webhooks = usize::from(done(call(webhooks.delete(NAME, &DeleteParams::default())).await)?);
    let (jobs, pods) = (unpark(client).await?, ungate(client).await?);
    let mut text =
        format!("cleared {nodes} nodes, {pods} pods, {jobs} Jobs and {webhooks} webhook configurations\n");
    if !live.is_empty() {
        text += &format!(
            "These JobSets keep their agent and their gate: {}\n\
             Create them again, or let their pods go with: kubectl barrier release --bypass NAME\n",
            some_of(&live, 20)
        );
    }
    Ok(text)
}

/// Fails for a server that cleans up by itself. One whose placement is off may lack the right to unmark nodes.
async fn is_installed(client: &Client) -> anyhow::Result<bool> {
    let ours = ListParams::default().labels(&format!("app.kubernetes.io/name in ({NAME}, {NAME}-retiring)"));
    let mut is_installed = false;
    for deployment in list(&Api::<Deployment>::all(client.clone()), ours).await? {
        let (name, namespace) = (deployment.name_any(), deployment.namespace().unwrap_or_default());
        let runs = deployment.status.as_ref().and_then(|status| status.available_replicas) > Some(0);
        if name == NAME || runs {
            ensure!(
                !marks_nodes(&deployment),
                "{name} is still installed in the namespace {namespace}, and cleans up by itself: run this once it is gone"
            );
            is_installed = true;
        }
    }
    Ok(is_installed)
}

async fn unmark(client: &Client, live: &BTreeSet<String>) -> anyhow::Result<usize> {
    let nodes = Api::<Node>::all(client.clone());
    let kept = |node: &Node| node.marks_to_keep(|jobset| live.contains(jobset));
    let mut marked = list(&nodes, ListParams::default()).await?;
    marked.retain(|node| !node.bears(kept(node).as_ref()));
    each(&marked, async |node| {
        let (name, params) = (node.name_any(), PatchParams::default());
        let patch = async |node: &Node| {
            call(nodes.patch(&name, &params, &Patch::Merge(node.patch_for(kept(node).as_ref())))).await
        };
        let mut outcome = patch(node).await;
        for _ in 1..TRIES {
            if outcome.as_ref().is_err_and(|error| has_code(error, 409)) {
                outcome = patch(&call(nodes.get(&name)).await?).await;
            }
        }
        done(outcome)
    })
    .await
}

/// A parked Job has let go of its pods, so nothing else would delete them.
async fn unpark(client: &Client) -> anyhow::Result<usize> {
    let mut jobs =
        list(&Api::<Job>::all(client.clone()), ListParams::default().labels(upstream::JOBSET_NAME)).await?;
    jobs.retain(|job| job.is_parked());
    each(&jobs, async |job| {
        if job.metadata.deletion_timestamp.is_some() {
            let its = ListParams::default().labels(&format!("{}={}", upstream::JOB_UID, uid(&job.metadata)));
            call(beside::<Pod>(client, job).delete_collection(&DeleteParams::default(), &its)).await?;
        }
        let patch = Patch::Strategic(json!({"metadata": {"$deleteFromPrimitiveList/finalizers": [PARKED]}}));
        done(call(beside::<Job>(client, job).patch(&job.name_any(), &PatchParams::default(), &patch)).await)
    })
    .await
}

async fn ungate(client: &Client) -> anyhow::Result<usize> {
    let pending = ListParams::default().fields("spec.nodeName=,status.phase=Pending");
    let mut pods = list(&Api::<Pod>::all(client.clone()), pending).await?;
    pods.retain(|pod| pod.spec.gate().is_some() && !pod.is_over());
    each(&pods, async |pod| {
        let ungate = UngatePod {
            pod: pod.clone(),
            to: None,
            consumes: None,
            is_flex_start: false,
            avoids: Arc::new([]),
            last_choice: None,
        };
        let patch = Patch::Json::<()>(ungate.patch());
        done(call(beside::<Pod>(client, pod).patch(&pod.name_any(), &PatchParams::default(), &patch)).await)
    })
    .await
}

/// Returns how many it has changed.
async fn each<T>(objects: &[T], change: impl AsyncFn(&T) -> anyhow::Result<bool>) -> anyhow::Result<usize> {
    let changes = futures::stream::iter(objects).map(|object| change(object)).buffer_unordered(16);
    changes.try_fold(0, async |count, is_changed| Ok(count + usize::from(is_changed))).await
}

/// False if the object is gone.
fn done<T>(outcome: anyhow::Result<T>) -> anyhow::Result<bool> {
    outcome.map(|_| true).or_else(|error| has_code(&error, 404).then_some(false).ok_or(error))
}

fn beside<K>(client: &Client, object: &Arc<impl Resource>) -> Api<K>
where
    K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>
        + Clone
        + Debug
        + DeserializeOwned,
{
    Api::namespaced(client.clone(), &object.namespace().unwrap_or_default())
}

//! The server's replicas, and their leader.

use std::time::Duration;

use barrier_core::text::some_of;
use barrier_kube::api::pod::Pod;
use k8s_openapi::api::apps::v1::Deployment;
use kube::{Api, ResourceExt, api::ListParams};
use tokio::time::{Instant, sleep};

use super::model::{Cluster, Verdict, failed, warning};
use crate::{
    cluster::{call, list, live_jobsets},
    installed::{self, NAME},
};

/// Longer than a dead leader's Lease lasts.
const ELECTION: Duration = Duration::from_secs(13);
const POLL: Duration = Duration::from_millis(250);

pub async fn replicas(cluster: &Cluster) -> anyhow::Result<Verdict> {
    let namespace = &cluster.server_namespace;
    let Some(deployment) = cluster.deployment().await? else {
        return not_installed(cluster).await;
    };
    let wanted = deployment.spec.and_then(|spec| spec.replicas).unwrap_or(1);
    if wanted == 0 {
        let fix = format!("kubectl scale deployment {NAME} --namespace {namespace} --replicas 2");
        return Ok(failed("the Deployment is scaled to 0", fix));
    }
    let status = deployment.status.unwrap_or_default();
    let ready = status.ready_replicas.unwrap_or(0);
    let count = format!("{} of {wanted} are ready in the namespace {namespace}", ready.min(wanted));
    // During a rollout that is stuck, the old replicas are still ready.
    if ready >= wanted && status.unavailable_replicas.unwrap_or(0) == 0 {
        return Ok(Verdict::Passed(count));
    }

    let selector = format!("app.kubernetes.io/name={NAME}");
    let pods = Api::<Pod>::namespaced(cluster.client.clone(), namespace);
    let pods = list(&pods, ListParams::default().labels(&selector)).await?;
    let refusal = status.conditions.into_iter().flatten().find(|it| it.type_ == "ReplicaFailure");
    let why = pods.iter().find_map(|pod| obstacle(pod)).or(refusal.and_then(|it| it.message));
    let problem = format!(
        "{count}{}: {}",
        if ready >= wanted { ", but a newer one is not" } else { "" },
        why.as_deref().unwrap_or("a replica is still starting")
    );
    let pods = format!("--namespace {namespace} --selector {selector}");
    let fix = format!(
        "see kubectl describe pods {pods}, and kubectl logs {pods}, which says what a replica waits for"
    );
    Ok(if ready == 0 { failed(problem, fix) } else { warning(problem, fix) })
}

async fn not_installed(cluster: &Cluster) -> anyhow::Result<Verdict> {
    let (client, namespace) = (&cluster.client, &cluster.server_namespace);
    let deployments = Api::<Deployment>::namespaced(client.clone(), namespace);
    if call(deployments.get_metadata_opt(&format!("{NAME}-retiring"))).await?.is_none() {
        let problem = format!("it is not installed: the namespace {namespace} has no Deployment {NAME}");
        return Ok(failed(problem, "install the chart, or pass --server-namespace"));
    }
    let left = some_of(live_jobsets(client).await?, 10);
    Ok(failed(
        format!("it is being uninstalled, and {NAME}-retiring stays for these JobSets: {left}"),
        "let them end or delete them, or install the chart again",
    ))
}

fn obstacle(pod: &Pod) -> Option<String> {
    let unscheduled =
        pod.status.conditions.iter().find(|it| it.kind == "PodScheduled" && it.status != "True");
    let waiting = pod.status.container_statuses.iter().find_map(|status| status.state.waiting.as_ref());
    let why = unscheduled
        .map(|it| it.message.clone())
        .or(waiting.map(|it| format!("{} {}", it.reason, it.message)));
    Some(format!("pod {}: {}", pod.name_any(), why?.trim_end()))
}

/// Waits to see the Lease change, as this machine's clock may differ from the leader's.
pub async fn leader(cluster: &Cluster) -> anyhow::Result<Verdict> {
    let namespace = &cluster.server_namespace;
    let look = || installed::leader(&cluster.client, namespace);
    let (first, deadline) = (look().await?, Instant::now() + ELECTION);
    while Instant::now() < deadline {
        sleep(POLL).await;
        let now = look().await?;
        if let Some(leader) = now.as_ref().filter(|_| now != first) {
            return Ok(Verdict::Passed(format!("{} renews its Lease", leader.pod)));
        }
    }
    let problem = match first {
        Some(leader) => format!("{} has stopped renewing the Lease, and no replica has taken it", leader.pod),
        None => "no server holds the Lease".into(),
    };
    let logs = format!("kubectl logs --namespace {namespace} --selector app.kubernetes.io/name={NAME}");
    Ok(failed(problem, format!("see the check of rights, and {logs}")))
}

//! A JobSet of one pod, which pulls the agent's image and passes the barrier as any other would.

use std::time::Duration;

use barrier_core::time::Brief;
use barrier_kube::api::{
    barrier::{Barrier, BarrierStatus, Missing, Phase},
    cause::Cause,
    jobset::JobSet,
    names::{ENABLED, PORT, PREFIX},
};
use k8s_openapi::api::core::v1::{LimitRange, Pod};
use kube::{
    Api, Resource, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, ListParams, LogParams, PostParams},
};
use serde_json::{Value, json};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{Instant, sleep},
};

use super::model::{Args, Cluster, Verdict, failed};
use crate::cluster::{call, list};

const POLL: Duration = Duration::from_millis(300);
/// They override the Namespace's, with which the trial could claim a node pool or wait in the queue.
const SETTINGS: [(&str, &str); 10] = [
    ("mode", "exec"),
    ("admission", "off"),
    ("exclusive-topology", "none"),
    ("domains", "any"),
    ("provisioning-class", "none"),
    ("preflight", "none"),
    ("framework", "none"),
    ("restart", "recreate"),
    ("progress-timeout", "none"),
    ("timeout", "none"),
];

pub fn jobsets(cluster: &Cluster) -> Api<DynamicObject> {
    Api::default_namespaced_with(cluster.client.clone(), &ApiResource::erase::<JobSet>(&()))
}

/// It passes the restricted Pod Security level.
pub fn manifest(image: &str) -> anyhow::Result<DynamicObject> {
    let pod = json!({
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [{
            "name": "main",
            "image": image,
            "command": ["/barrier-agent", "noop"],
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        }],
    });
    let job = json!({"backoffLimit": 0, "template": {"spec": pod}});
    let settings: Value =
        SETTINGS.into_iter().map(|(key, value)| (format!("{PREFIX}{key}"), value)).collect();
    Ok(serde_json::from_value(json!({
        "apiVersion": JobSet::api_version(&()),
        "kind": "JobSet",
        "metadata": {"generateName": "barrier-doctor-", "labels": {ENABLED: "true"}, "annotations": settings},
        "spec": {"ttlSecondsAfterFinished": 60, "replicatedJobs": [{"name": "trial", "template": {"spec": job}}]},
    }))?)
}

pub async fn run(cluster: &Cluster, args: &Args, image: &str) -> anyhow::Result<Verdict> {
    let mut jobset = manifest(image)?;
    let job = &mut jobset.data["spec"]["replicatedJobs"][0]["template"]["spec"];
    // With the time to live, this removes it if the plug-in is killed.
    job["activeDeadlineSeconds"] = args.timeout.as_secs().saturating_add(30).min(i32::MAX as u64).into();
    let (pod, amounts) = (&mut job["template"]["spec"], amounts(cluster).await);
    pod["containers"][0]["resources"] = json!({"requests": amounts, "limits": amounts});
    if let Some(node) = &args.node {
        let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
        pod["affinity"] = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
        pod["tolerations"] = json!([{"operator": "Exists"}]);
    }

    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let jobsets = jobsets(cluster);
    let name = call(jobsets.create(&PostParams::default(), &jobset)).await?.name_any();
    let interrupted = || Ok(failed("the trial was interrupted", "run it again"));
    let verdict = tokio::select! {
        verdict = follow(cluster, &name, args.timeout) => verdict,
        _ = interrupt.recv() => interrupted(),
        _ = terminate.recv() => interrupted(),
    };
    if let Err(error) = call(jobsets.delete(&name, &DeleteParams::background())).await {
        crate::output::complain("warning", &format!("cannot delete the JobSet {name}: {error}"));
    }
    verdict
}

/// Stated, as a quota may demand. A LimitRange's default request lies within its bounds, so that goes first.
async fn amounts(cluster: &Cluster) -> Value {
    let ranges =
        list(&Api::<LimitRange>::default_namespaced(cluster.client.clone()), ListParams::default()).await;
    let ranges = ranges.unwrap_or_default();
    let items = || ranges.iter().flat_map(|range| &range.spec).flat_map(|spec| &spec.limits);
    let amount = |(resource, otherwise): (&'static str, &str)| {
        let given = items().flat_map(|item| &item.default_request).chain(items().flat_map(|item| &item.min));
        let given = given.filter_map(|amounts| amounts.get(resource)).next();
        (resource, given.map_or(otherwise, |amount| &amount.0).to_owned())
    };
    [("cpu", "100m"), ("memory", "64Mi")].into_iter().map(amount).collect()
}

async fn follow(cluster: &Cluster, name: &str, timeout: Duration) -> anyhow::Result<Verdict> {
    let (barriers, started) = (Api::<Barrier>::default_namespaced(cluster.client.clone()), Instant::now());
    loop {
        let status = call(barriers.get_opt(name)).await?.and_then(|barrier| barrier.status);
        let is_late = started.elapsed() >= timeout;
        match status {
            Some(status) if status.history.iter().any(|round| round.released.is_some()) => {
                let namespace = cluster.client.default_namespace();
                return Ok(Verdict::Passed(format!(
                    "a pod in the namespace {namespace} got its image and was released"
                )));
            }
            Some(status) if is_late || is_hopeless(&status) => return Ok(explain(cluster, &status).await),
            None if is_late => {
                let problem = format!("the server did not report on a new JobSet within {}", Brief(timeout));
                return Ok(failed(
                    problem,
                    "see the check of rights, the server's log, and any quota on barriers in the namespace",
                ));
            }
            _ => sleep(POLL).await,
        }
    }
}

fn missing(status: &BarrierStatus) -> Option<(Option<Cause>, &Missing)> {
    let missing = status.gangs.first()?.missing.first()?;
    Some((Cause::named(&missing.cause), missing))
}

fn is_hopeless(status: &BarrierStatus) -> bool {
    matches!(status.phase, Phase::Failed | Phase::Finished)
        || matches!(missing(status), Some((Some(Cause::ImageError | Cause::JobRefused), _)))
        || matches!(missing(status), Some((Some(Cause::PodNotCreated), it)) if it.message.contains("forbidden"))
}

async fn explain(cluster: &Cluster, status: &BarrierStatus) -> Verdict {
    if status.phase == Phase::Suspended {
        return Verdict::Skipped(
            "a queue such as Kueue keeps the trial suspended: name another namespace with -n".into(),
        );
    }
    let Some((cause, missing)) = missing(status) else {
        return failed(format!("the trial was not released: {}", status.message), "read the server's log");
    };
    let mut problem =
        format!("1 pod {}: {}", cause.map(Cause::words).unwrap_or(&missing.cause), missing.message);
    let fix = match cause {
        Some(Cause::ImageError) => {
            "correct the chart's image values. If the registry is private, set image.pullSecrets and copy those Secrets into this namespace".into()
        }
        Some(Cause::NotConnected | Cause::ConnectionLost) => {
            let pods = Api::<Pod>::default_namespaced(cluster.client.clone());
            let last_line = LogParams { container: Some("main".into()), tail_lines: Some(1), ..LogParams::default() };
            if let Ok(line) = call(pods.logs(&missing.pod, &last_line)).await {
                problem = format!("{problem} (its log: {})", line.trim());
            }
            format!("let this namespace reach port {PORT} of the server's Service and pods: check NetworkPolicies and any mesh")
        }
        Some(Cause::Unschedulable | Cause::Scheduling | Cause::NodeNotReady) => "name a node that has room, with --node".into(),
        Some(Cause::Pulling | Cause::Starting) => "allow longer with --timeout, or try another node with --node".into(),
        Some(Cause::JobNotCreated) => "get JobSet's controller running".into(),
        Some(Cause::JobRefused | Cause::PodNotCreated) => "lift the quota or the policy that refuses it, or name another namespace with -n".into(),
        _ => format!("see the cause {} in the runbook", missing.cause),
    };
    failed(problem, fix)
}

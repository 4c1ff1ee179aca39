//! The webhook, which the API server is made to call in dry runs.

use kube::api::{DynamicObject, PostParams};

use super::{
    chart,
    model::{Cluster, REAPPLY, Verdict, failed, warning},
    trial,
};
use crate::{
    cluster::{call, has_code},
    installed::{self, NAME},
};

/// Sets `image` to the agent's, if the webhook adds one.
pub async fn check(cluster: &Cluster, image: &mut Option<String>) -> anyhow::Result<Verdict> {
    let absent = absent_webhooks(cluster).await?;
    if !absent.is_empty() {
        return Ok(failed(format!("these are not configured: {}", absent.join(", ")), REAPPLY));
    }

    let namespace = cluster.client.default_namespace();
    let mut jobset = trial::manifest(NAME)?;
    *image = match dry_run(cluster, &jobset).await {
        Ok(image) => image,
        Err(error) => return explain(error),
    };
    let Some(image) = image else {
        return Ok(failed(
            format!("a JobSet with the label would not be held in the namespace {namespace}"),
            format!(
                "run kubectl edit mutatingwebhookconfiguration {NAME}, and remove the selector that leaves it out"
            ),
        ));
    };

    // A user's JobSet, unlike the trial, takes the Namespace's settings.
    jobset.metadata.annotations = None;
    Ok(match dry_run(cluster, &jobset).await {
        Ok(Some(_)) => Verdict::Passed(format!("it adds the agent {image} in the namespace {namespace}")),
        Ok(None) => warning(
            format!("the settings of the Namespace {namespace} leave a JobSet with no agent"),
            "unless that is meant, remove its annotation jobset-barrier.dev/mode",
        ),
        Err(error) => explain(error)?,
    })
}

/// None for a user who may not read their configuration.
async fn absent_webhooks(cluster: &Cluster) -> anyhow::Result<Vec<String>> {
    let stored = match installed::webhook_configuration(&cluster.client).await {
        Err(error) if has_code(&error, 403) => return Ok(Vec::new()),
        found => found?.and_then(|configuration| configuration.webhooks).unwrap_or_default(),
    };
    let ours = chart::objects()?.into_iter().flat_map(|object| object.webhooks).map(|webhook| webhook.name);
    Ok(ours.filter(|name| stored.iter().all(|webhook| webhook.name != *name)).collect())
}

/// Returns the image of the agent that was added.
async fn dry_run(cluster: &Cluster, jobset: &DynamicObject) -> anyhow::Result<Option<String>> {
    let params = PostParams { dry_run: true, ..PostParams::default() };
    let jobset = call(trial::jobsets(cluster).create(&params, jobset)).await?;
    let pod = &jobset.data["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["spec"];
    let containers = pod["initContainers"].as_array().into_iter().flatten();
    let mut ours = containers.filter(|it| it["name"].as_str().is_some_and(|name| name.starts_with(NAME)));
    Ok(ours.find_map(|container| container["image"].as_str()).map(str::to_owned))
}

/// The API server tells these cases apart only in its words.
fn explain(error: anyhow::Error) -> anyhow::Result<Verdict> {
    let problem = error.to_string();
    let fix = if has_code(&error, 403) && problem.contains("cannot create resource") {
        return Err(error);
    } else if has_code(&error, 404) {
        "name a namespace that exists, with -n"
    } else if !problem.contains("jobset-barrier.dev") {
        "this is not our webhook's refusal: check JobSet's controller, and the namespace's policies and quota"
    } else if problem.contains("could not be asked") {
        "let the API server call the webhooks inject-*: see the server's log, and keep tools such as Argo CD from reverting their path"
    } else if !problem.contains("failed calling webhook") {
        "correct the Namespace's annotation or quota that this names"
    } else if problem.contains("x509") {
        "see the check of the certificate. A supplied one must be for the name jobset-barrier.NAMESPACE.svc"
    } else {
        "get a server running. If one runs, let the API server reach its webhook's port, 9443 by default: \
         check firewalls and networkPolicy.apiServer, or set hostNetwork"
    };
    Ok(failed(problem, fix))
}

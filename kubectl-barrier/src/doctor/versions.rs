//! Kubernetes, JobSet, our CRDs and the server's version.

use barrier_core::text::some_of;
use barrier_kube::api::{
    barrier::{Barrier, BarrierRecord},
    jobset::JobSet,
    ledger::BarrierLedger,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, CustomResourceExt, Resource, ResourceExt};
use serde_json::{Value, json};

use super::model::{Cluster, REAPPLY, Verdict, failed, skip, warning};
use crate::{
    cluster::{call, has_code},
    installed, version,
};

const OLDEST_KUBERNETES: (u32, u32) = (1, 30);

/// `version` is like `v1.34.3-gke.1`.
pub fn kubernetes(version: &str) -> Verdict {
    let mut numbers = version.trim_start_matches('v').split(['.', '-', '+']).map(|part| part.parse().ok());
    let (major, minor) = OLDEST_KUBERNETES;
    match numbers.next().flatten().zip(numbers.next().flatten()) {
        Some(found) if found >= OLDEST_KUBERNETES => Verdict::Passed(version.into()),
        Some(_) => failed(format!("{version} is too old"), format!("upgrade to {major}.{minor} or later")),
        None => Verdict::Skipped(format!("cannot read the version {version}")),
    }
}

pub async fn jobset(cluster: &Cluster) -> anyhow::Result<Verdict> {
    let api = JobSet::api_version(&());
    match call(cluster.client.list_api_group_resources(&api)).await {
        Ok(_) => Ok(Verdict::Passed(format!("{api} is served"))),
        Err(error) if has_code(&error, 404) => {
            Ok(failed(format!("{api} is not served"), "install JobSet 0.9 or later"))
        }
        Err(error) => Err(error),
    }
}

pub async fn crds(cluster: &Cluster) -> anyhow::Result<Verdict> {
    let api = Api::<CustomResourceDefinition>::all(cluster.client.clone());
    let (mut absent, mut lacking) = (Vec::new(), Vec::new());
    for ours in [Barrier::crd(), BarrierRecord::crd(), BarrierLedger::crd()] {
        match call(api.get_opt(&ours.name_any())).await? {
            Some(stored) => {
                lacking.extend(missing_fields(&ours.spec.names.kind, &schema(&ours), &schema(&stored)))
            }
            None => absent.push(ours.name_any()),
        }
    }
    Ok(if !absent.is_empty() {
        failed(format!("not installed: {}", absent.join(", ")), REAPPLY)
    } else if !lacking.is_empty() {
        let problem = format!("they are older than this plug-in, and drop {}", some_of(lacking, 3));
        warning(problem, format!("if the server's version is the plug-in's, {REAPPLY}"))
    } else {
        Verdict::Passed("all 3 are installed".into())
    })
}

fn schema(crd: &CustomResourceDefinition) -> Value {
    let version = crd.spec.versions.iter().find(|version| version.name == Barrier::version(&()));
    json!(version.and_then(|version| version.schema.as_ref()?.open_api_v3_schema.as_ref()))
}

/// The API server drops a field that its schema lacks, without a word.
fn missing_fields(path: &str, ours: &Value, stored: &Value) -> Vec<String> {
    if ours["items"].is_object() {
        return missing_fields(path, &ours["items"], &stored["items"]);
    }
    let mut missing = Vec::new();
    for (name, field) in ours["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        match stored["properties"].get(name) {
            Some(stored) => missing.extend(missing_fields(&path, field, stored)),
            None => missing.push(path),
        }
    }
    missing
}

pub async fn server(cluster: &Cluster) -> anyhow::Result<Verdict> {
    let Some(leader) = installed::leader(&cluster.client, &cluster.server_namespace).await? else {
        return skip("it needs a leader");
    };
    let own = version::OWN;
    Ok(match leader.version.as_deref().unwrap_or("unknown") {
        version if version == own => Verdict::Passed(format!("the server and the plug-in are {own}")),
        version => warning(
            format!("the plug-in is {own}, and the server is {version}"),
            "upgrade the older one: until then, a check here may ask too much or too little",
        ),
    })
}

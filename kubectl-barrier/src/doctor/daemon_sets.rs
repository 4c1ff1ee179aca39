//! DaemonSets that the taint on a claimed node would keep out.

use barrier_core::text::some_of;
use barrier_kube::api::names::{OWNER, STATUS_TAINT};
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::Toleration};
use kube::{Api, ResourceExt, api::ListParams};

use super::model::{Cluster, Verdict, skip, warning};
use crate::{
    cluster::list,
    installed::{flag, marks_nodes},
};

pub async fn check(cluster: &Cluster) -> anyhow::Result<Verdict> {
    let Some(deployment) = cluster.deployment().await? else { return skip("it needs the Deployment") };
    if !marks_nodes(&deployment) || flag(&deployment, "--taint") == Some("false") {
        return Ok(Verdict::Passed("claimed nodes are not tainted".into()));
    }
    let key = if flag(&deployment, "--status-taint") == Some("false") { OWNER } else { STATUS_TAINT };
    let all = list(&Api::<DaemonSet>::all(cluster.client.clone()), ListParams::default()).await?;
    let lacking: Vec<_> = all
        .iter()
        .filter(|set| !tolerations(set).any(|toleration| covers(toleration, key)))
        .map(|set| format!("{}/{}", set.namespace().unwrap_or_default(), set.name_any()))
        .collect();
    Ok(match lacking.is_empty() {
        true => Verdict::Passed(format!("none is kept off claimed nodes, of {}", all.len())),
        false => warning(
            format!(
                "these get no new pod on a node that exclusive placement has claimed: {}",
                some_of(lacking, 10)
            ),
            format!("give those that such nodes need the toleration {{key: {key}, operator: Exists}}"),
        ),
    })
}

fn tolerations(set: &DaemonSet) -> impl Iterator<Item = &Toleration> {
    set.spec.iter().flat_map(|spec| &spec.template.spec).flat_map(|pod| &pod.tolerations).flatten()
}

/// The taint's value differs with its owner, so only `Exists` will do.
fn covers(toleration: &Toleration, key: &str) -> bool {
    let allows = |field: &Option<String>, value| ["", value].contains(&field.as_deref().unwrap_or_default());
    toleration.operator.as_deref() == Some("Exists")
        && allows(&toleration.key, key)
        && allows(&toleration.effect, "NoSchedule")
}

//! `kubectl barrier release --bypass`, which works through the API server and the kubelets alone.

mod ranks;

use std::time::Duration;

use anyhow::bail;
use barrier_core::pod_files::BYPASS;
use barrier_kube::{
    api::{
        jobset::JobSet,
        names::{LET_GO, SPARE_FOR, upstream},
        pod::Pod,
    },
    workload::settings::Settings,
};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::{api::core::v1::ConfigMap, jiff::Timestamp};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, Patch, PatchParams},
};
use serde_json::json;

use crate::cluster::{self, Connection, call};

/// How long pods that need ranks get to be bound and to have addresses, in seconds.
const PATIENCE: usize = 30;

pub async fn run(name: &str, connection: &Connection) -> anyhow::Result<String> {
    let client = connection.client().await?;
    let jobset = cluster::jobset(&client, name).await?;
    let (name, api) = (jobset.name_any(), Api::<Pod>::default_namespaced(client.clone()));
    let own = ListParams::default().labels(&format!(
        "{}={},!{SPARE_FOR}",
        upstream::JOBSET_UID,
        jobset.uid().unwrap_or_default()
    ));
    let live = async || {
        anyhow::Ok(Vec::from_iter(
            cluster::list(&api, own.clone()).await?.into_iter().filter(|pod| !pod.is_over()),
        ))
    };
    let has_framework =
        jobset.spec.replicated_jobs.iter().any(|job| Settings::of(&jobset, job).framework.is_some());

    // The typed JobSet leaves volumes' sources out.
    let jobsets =
        Api::<DynamicObject>::default_namespaced_with(client.clone(), &ApiResource::erase::<JobSet>(&()));
    let is_listed = !call(jobsets.get(&name)).await?.data["spec"].to_string().contains(LET_GO);
    if is_listed && has_framework {
        bail!(
            "{name} has a framework, and agents too old to take ranks from a bypass, so each pod would train alone: create it again"
        );
    }
    prepare_config_map(&client, &jobset, is_listed).await?;

    let mut pods = live().await?;
    let_go(&api, pods.iter().map(|pod| (&**pod, (!has_framework).then_some(ranks::WITHOUT_RANKS)))).await?;
    if is_listed {
        return Ok(format!(
            "{name}: let {} pods go, with no BARRIER_* variables\n\
             Its agents are of an earlier release, so its later pods are not held either, until the key {BYPASS} is removed from the ConfigMap {}.\n",
            pods.len(),
            jobset.config_map()
        ));
    }
    if has_framework {
        let mut orders = ranks::orders(&jobset, &pods);
        if orders.is_err() {
            crate::output::complain("note", "waiting for every pod to have an address, which the ranks need");
        }
        for _ in 0..PATIENCE {
            if orders.is_ok() {
                break;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
            pods = live().await?;
            let_go(&api, pods.iter().filter(|pod| pod.spec.gate().is_some()).map(|pod| (&**pod, None)))
                .await?;
            orders = ranks::orders(&jobset, &pods);
        }
        let_go(&api, orders?.iter().map(|(pod, lines)| (*pod, Some(lines.as_str())))).await?;
    }
    Ok(format!(
        "{name}: let {} pods go, with {}\nIts later pods are held as usual: while no coordinator runs, run this again for them.\n",
        pods.len(),
        if has_framework { "ranks by their indexes" } else { "no BARRIER_* variables" }
    ))
}

/// No pod starts without the ConfigMap. `is_listed` is by UID, so that a later JobSet of this name is held.
async fn prepare_config_map(client: &Client, jobset: &JobSet, is_listed: bool) -> anyhow::Result<()> {
    let (name, uid) = (jobset.config_map(), jobset.uid().filter(|_| is_listed).unwrap_or_default());
    let maps = Api::<ConfigMap>::default_namespaced(client.clone());
    let stored = call(maps.get_opt(&name)).await?;
    let listed = stored.as_ref().and_then(|it| it.data.as_ref()?.get(BYPASS)).map_or("", String::as_str);
    if stored.is_none() || !listed.contains(&uid) {
        let metadata =
            json!({"name": name, "resourceVersion": stored.as_ref().and_then(ConfigMap::resource_version)});
        let data = json!({BYPASS: format!("{listed} {uid}").trim()});
        let patch = Patch::Apply(
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}),
        );
        call(maps.patch(&name, &PatchParams::apply("kubectl-barrier").force(), &patch)).await?;
    }
    Ok(())
}

/// Lifts each pod's gate, and gives its agent the order if there is one.
async fn let_go(api: &Api<Pod>, orders: impl Iterator<Item = (&Pod, Option<&str>)>) -> anyhow::Result<()> {
    let send = async |(pod, order): (&Pod, Option<&str>)| {
        let patch = Patch::Strategic(pod.letting_go(order, Timestamp::now().as_second()));
        match api.patch(&pod.name_any(), &PatchParams::default(), &patch).await {
            Err(kube::Error::Api(gone)) if gone.code == 404 => Ok(()),
            other => other.map(drop),
        }
    };
    futures::stream::iter(orders).map(|it| call(send(it))).buffer_unordered(16).try_collect().await
}

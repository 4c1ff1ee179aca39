//! `kubectl barrier release --bypass`, which works through the API server and the kubelets alone.

use barrier_core::pod_files::BYPASS;
use barrier_kube::api::{names::upstream, pod::Pod};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::{api::core::v1::ConfigMap, jiff::Timestamp};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::json;

use crate::cluster::{self, Connection, call};

pub async fn run(name: &str, connection: &Connection) -> anyhow::Result<String> {
    let client = connection.client().await?;
    let jobset = cluster::jobset(&client, name).await?;
    let (name, uid, config_map) = (jobset.name_any(), jobset.uid().unwrap_or_default(), jobset.config_map());

    // By UID, so that a later JobSet of this name is held.
    let maps = Api::<ConfigMap>::default_namespaced(client.clone());
    let stored = call(maps.get_opt(&config_map)).await?.unwrap_or_default();
    let listed = stored.data.as_ref().and_then(|data| data.get(BYPASS)).map_or("", String::as_str);
    if !listed.contains(&uid) {
        let metadata = json!({"name": config_map, "resourceVersion": stored.resource_version()});
        let data = json!({BYPASS: format!("{listed} {uid}").trim()});
        let patch = Patch::Apply(
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}),
        );
        call(maps.patch(&config_map, &PatchParams::apply("kubectl-barrier").force(), &patch)).await?;
    }

    let api = Api::<Pod>::default_namespaced(client);
    let pods =
        cluster::list(&api, ListParams::default().labels(&format!("{}={uid}", upstream::JOBSET_UID))).await?;
    let live: Vec<_> = pods.iter().filter(|pod| !pod.is_over()).collect();
    let let_go = async |pod: &Pod| {
        let patch = Patch::Strategic(pod.letting_go(Timestamp::now().as_second()));
        match api.patch(&pod.name_any(), &PatchParams::default(), &patch).await {
            Err(kube::Error::Api(gone)) if gone.code == 404 => Ok(()),
            other => other.map(drop),
        }
    };
    futures::stream::iter(&live)
        .map(|pod| call(let_go(pod)))
        .buffer_unordered(16)
        .try_collect::<()>()
        .await?;
    Ok(format!(
        "{name}: let {} pods go, with no BARRIER_* variables\n\
         Its later pods are not held either, until the key {BYPASS} is removed from the ConfigMap {config_map}.\n\
         While no coordinator runs, run this again to lift their scheduling gates.\n",
        live.len()
    ))
}

//! Our two volumes, and the mounts of the user's that leave no place for them.

use std::{collections::BTreeSet, path::Path};

use barrier_core::{
    pod_files::{self, AUDIENCE, CONFIG_DIR, STATE_DIR},
    text::quoted,
};
use barrier_kube::api::names::{LET_GO, upstream};
use serde_json::{Value, json};

use crate::{
    additions::{CONFIG_VOLUME, STATE_VOLUME},
    json::items,
};

const ALWAYS_READ_ONLY: [&str; 5] = ["configMap", "secret", "downwardAPI", "projected", "image"];

pub fn ours(config_map: &str) -> Vec<Value> {
    let label =
        |path, label| json!({"path": path, "fieldRef": {"fieldPath": format!("metadata.labels['{label}']")}});
    let let_go = json!({"path": pod_files::LET_GO, "fieldRef": {"fieldPath": format!("metadata.annotations['{LET_GO}']")}});
    let sources = json!([
        {"serviceAccountToken": {"audience": AUDIENCE, "expirationSeconds": 3600, "path": pod_files::TOKEN}},
        {"configMap": {"name": config_map}},
        {"downwardAPI": {"items": [label(pod_files::JOBSET, upstream::JOBSET_NAME), label(pod_files::JOBSET_UID, upstream::JOBSET_UID), let_go]}},
    ]);
    vec![
        json!({"name": STATE_VOLUME, "emptyDir": {}}),
        json!({"name": CONFIG_VOLUME, "projected": {"sources": sources}}),
    ]
}

pub fn mounts() -> Vec<Value> {
    vec![
        json!({"name": STATE_VOLUME, "mountPath": STATE_DIR}),
        json!({"name": CONFIG_VOLUME, "mountPath": CONFIG_DIR, "readOnly": true}),
    ]
}

/// The names of a pod's volumes that are read-only however they are mounted.
pub struct ReadOnly<'a>(BTreeSet<&'a str>);

impl<'a> ReadOnly<'a> {
    pub fn of(pod: &'a Value) -> Self {
        let is_read_only = |volume: &&Value| {
            let mut sources = volume.as_object().into_iter().flatten().filter(|(_, it)| it.is_object());
            sources
                .any(|(kind, source)| ALWAYS_READ_ONLY.contains(&kind.as_str()) || source["readOnly"] == true)
        };
        Self(items(pod, "volumes").iter().filter(is_read_only).filter_map(|it| it["name"].as_str()).collect())
    }

    /// Why our volumes cannot be mounted in the container, as words that follow its name.
    pub fn obstacle(&self, container: &Value) -> Option<String> {
        items(container, "volumeMounts").iter().find_map(|mount| {
            let written = mount["mountPath"].as_str()?;
            // In most images /var/run is a link to /run.
            let path = Path::new("/").join(written);
            let path =
                path.strip_prefix("/var/run").map_or(path.clone(), |rest| Path::new("/run").join(rest));
            let is_parent = Path::new(STATE_DIR).starts_with(&path);
            let is_read_only =
                mount["readOnly"] == true || mount["name"].as_str().is_some_and(|name| self.0.contains(name));
            let what = match () {
                () if [STATE_DIR, CONFIG_DIR].iter().any(|ours| path.starts_with(ours)) => "a volume",
                // The runtime could not make our mount points in it.
                () if is_parent && is_read_only => "a read-only volume",
                // Our mounts would reach the host, and from there the node's other pods.
                () if is_parent && mount["mountPropagation"] == "Bidirectional" => "a bidirectional volume",
                () => return None,
            };
            Some(format!("mounts {what} on {}, where the agent's files go", quoted(written)))
        })
    }
}

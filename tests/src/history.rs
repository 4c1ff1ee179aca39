//! Every change to a namespace's pods, for what must never be true even for a moment.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    process::{Child, Command},
};

use serde_json::Value;
use tempfile::NamedTempFile;

use crate::{lab::name, space::Space, until};

/// Watches from the start, as the API server soon forgets old changes.
pub struct History<'a> {
    space: &'a Space,
    watch: Child,
    log: NamedTempFile,
}

/// The pods that are neither over nor gone, by name.
pub type Moment = BTreeMap<String, Value>;

impl<'a> History<'a> {
    /// Call before the namespace has pods.
    pub fn begin(space: &'a Space) -> Self {
        let (since, log) = (version(&space.get("pods")), NamedTempFile::new().unwrap());
        let path = space.path(&format!("pods?watch=1&resourceVersion={since}"));
        let watch =
            Command::new("kubectl").args(["get", "--raw", &path]).stdout(log.reopen().unwrap()).spawn();
        Self { space, watch: watch.unwrap(), log }
    }

    pub fn moments(&self) -> Vec<Moment> {
        let newest = self.space.list("pods").iter().map(version).max();
        let seen = || self.events().last().map(|event| version(&event["object"]));
        until("the watch to catch up", seen, |seen| *seen >= newest);
        let mut moment = Moment::new();
        let replay = |event: &Value| {
            let pod = &event["object"];
            if event["type"] == "DELETED" || !crate::lab::is_live(pod) {
                moment.remove(name(pod));
            } else {
                moment.insert(name(pod).to_owned(), pod.clone());
            }
            moment.clone()
        };
        self.events().iter().map(replay).collect()
    }

    /// The last line may be incomplete.
    fn events(&self) -> Vec<Value> {
        let log = fs::read(&self.log).unwrap();
        let events: Vec<Value> =
            serde_json::Deserializer::from_slice(&log).into_iter().map_while(Result::ok).collect();
        events.iter().for_each(|event| assert_ne!(event["type"], "ERROR", "{event}"));
        events
    }

    pub fn pods_ever_created(&self) -> usize {
        self.moments().iter().flat_map(Moment::keys).collect::<BTreeSet<_>>().len()
    }
}

impl Drop for History<'_> {
    fn drop(&mut self) {
        let _ = self.watch.kill().and_then(|()| self.watch.wait());
    }
}

fn version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

/// The JobSets that have a pod that `counts`.
pub fn jobsets(moment: &Moment, counts: impl Fn(&Value) -> bool) -> BTreeSet<&str> {
    moment
        .values()
        .filter(|pod| counts(pod))
        .filter_map(|pod| pod["metadata"]["labels"]["jobset.sigs.k8s.io/jobset-name"].as_str())
        .collect()
}

pub fn is_bound(pod: &Value) -> bool {
    pod["spec"]["nodeName"].is_string()
}

pub fn is_unschedulable(pod: &Value) -> bool {
    pod["status"]["conditions"]
        .as_array()
        .is_some_and(|conditions| conditions.iter().any(|condition| condition["reason"] == "Unschedulable"))
}

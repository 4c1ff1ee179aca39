//! Every change to a namespace's pods, for what must never be true even for a moment.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::{lab::name, space::Space};

pub struct History<'a> {
    space: &'a Space,
    since: String,
}

/// The pods that are neither over nor gone, by name.
pub type Moment = BTreeMap<String, Value>;

impl<'a> History<'a> {
    /// Call before the namespace has pods.
    pub fn begin(space: &'a Space) -> Self {
        Self { space, since: space.get("pods")["metadata"]["resourceVersion"].as_str().unwrap().to_owned() }
    }

    /// Replays the API server's own record of changes.
    pub fn moments(&self) -> Vec<Moment> {
        let path = self.space.path(&format!("pods?watch=1&timeoutSeconds=2&resourceVersion={}", self.since));
        let mut moment = Moment::new();
        let replay = |line: &str| {
            let event: Value = serde_json::from_str(line).unwrap();
            assert_ne!(event["type"], "ERROR", "{event}");
            let pod = &event["object"];
            if event["type"] == "DELETED" || !crate::lab::is_live(pod) {
                moment.remove(name(pod));
            } else {
                moment.insert(name(pod).to_owned(), pod.clone());
            }
            moment.clone()
        };
        self.space.kubectl(&["get", "--raw", &path], "").unwrap().lines().map(replay).collect()
    }

    pub fn pods_ever_created(&self) -> usize {
        self.moments().iter().flat_map(Moment::keys).collect::<BTreeSet<_>>().len()
    }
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

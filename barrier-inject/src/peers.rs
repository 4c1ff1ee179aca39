//! Finds an init container that waits for a held peer, as a launcher's does for its workers' ports.

use std::{collections::HashMap, sync::LazyLock};

use barrier_kube::{
    api::{jobset::JobSet, names::upstream},
    workload::{
        layout::prerequisites,
        settings::{Mode, Settings},
    },
};
use regex::{Captures, Regex};
use serde_json::Value;

use crate::json::items;

/// Stands for a variable whose value is not known.
const UNKNOWN: &str = "\0";
/// These bound what a manifest can make the webhook do.
const LONGEST_VALUE: usize = 128;
const MOST_VARIABLES: usize = 1024;

/// As the kubelet or a shell expands them.
static VARIABLE: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?-u)\$+(?:\((\w+)\)|\{(\w+)(?::?-[\w.-]*)?\}|(\w+))").ok());

/// The host names of the pods that are held with those of one ReplicatedJob.
pub struct Peers<'a> {
    jobset: &'a JobSet,
    name: &'a str,
    own: &'a str,
    replicated_jobs: Vec<&'a str>,
}

impl<'a> Peers<'a> {
    pub fn of(jobset: &'a JobSet, number: usize) -> Self {
        let (jobs, after) = (&jobset.spec.replicated_jobs, prerequisites(jobset, number));
        let is_peer = |&other: &usize| {
            jobs[other].replicas() > 0
                && prerequisites(jobset, other) == after
                && Settings::of(jobset, &jobs[other]).mode != Mode::Skip
        };
        Self {
            jobset,
            name: jobset.metadata.name.as_deref().unwrap_or(UNKNOWN),
            own: &jobs[number].name,
            replicated_jobs: (0..jobs.len()).filter(is_peer).map(|other| &*jobs[other].name).collect(),
        }
    }

    /// The ReplicatedJob whose pod an ordinary init container names in its command or its arguments.
    pub fn named_by(&self, container: &Value) -> Option<&'a str> {
        let mut values = HashMap::new();
        for variable in items(container, "env") {
            let mut value = match variable["value"].as_str() {
                Some(value) => expand(value, &values),
                None => {
                    self.field(variable["valueFrom"]["fieldRef"]["fieldPath"].as_str().unwrap_or_default())
                }
            };
            if value.len() > LONGEST_VALUE {
                value = self.named_in(&value).map_or(UNKNOWN.into(), |job| format!("{}-{job}-0", self.name));
            }
            values.insert(variable["name"].as_str().unwrap_or_default(), value);
        }
        let words =
            ["command", "args"].iter().flat_map(|key| items(container, key)).filter_map(Value::as_str);
        self.named_in(&expand(&Vec::from_iter(words).join(" "), &values))
    }

    fn field(&self, path: &str) -> String {
        match () {
            () if path.contains(upstream::JOBSET_NAME) => self.name.into(),
            () if path.contains(upstream::REPLICATED_JOB) => self.own.into(),
            () if path.contains("jobset.sigs.k8s.io/coordinator")
                && let Some(coordinator) = &self.jobset.spec.coordinator =>
            {
                format!("{}-{}-0", self.name, coordinator.replicated_job)
            }
            () => UNKNOWN.into(),
        }
    }

    /// A host name starts with JOBSET-REPLICATEDJOB-INDEX. The index may be a variable, a range or a format.
    fn named_in(&self, text: &str) -> Option<&'a str> {
        let is_in_a_name = |c: char| c.is_ascii_alphanumeric() || "-\0${%[".contains(c);
        let text = text.replace("//", " ").replace("/dev/tcp/", " ");
        // What follows any other slash is a path.
        let words = text.split(|c| !is_in_a_name(c) && c != '/').filter_map(|path| path.split('/').next());
        let mut rests = words.filter_map(|word| {
            let word = word.trim_start_matches(['[', '{']);
            word.strip_prefix(self.name).or(word.strip_prefix(UNKNOWN))?.strip_prefix('-')
        });
        rests.find_map(|rest| {
            let is_named = |job: &&str| {
                let index = rest.strip_prefix(*job).and_then(|rest| rest.strip_prefix('-'));
                index.is_some_and(|index| index.starts_with(|c: char| !c.is_ascii_alphabetic()))
            };
            self.replicated_jobs.iter().copied().find(is_named)
        })
    }
}

fn expand(text: &str, values: &HashMap<&str, String>) -> String {
    let value = |found: &Captures| {
        let name = found.iter().skip(1).flatten().next().map(|name| name.as_str());
        name.and_then(|name| values.get(name)).map_or(UNKNOWN, String::as_str).to_owned()
    };
    VARIABLE
        .as_ref()
        .map_or(text.into(), |variable| variable.replacen(text, MOST_VARIABLES, value).into_owned())
}

//! The main job: two slices of two pods, where the second slice's nodes join late.

use std::time::Duration;

use crate::{
    jobset::{Job, JobSet},
    lab::lab,
    space::{Space, Start, now},
};

pub struct Run {
    /// What the Barrier said while the nodes were missing.
    pub message: String,
    /// When the last of them began to join.
    pub joined: Duration,
    pub starts: Vec<Start>,
}

/// `mode` is one of the three, or else "control", for a JobSet without the label.
pub fn run(space: &Space, mode: &str) -> Run {
    let late_pool = format!("late-{}", space.namespace);
    let one_a_node = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: \
        [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {jobset.sigs.k8s.io/replicatedjob-name: second}}}]}}";
    let second =
        if mode == "control" { Job::new("second", 1, 2) } else { Job::new("second", 1, 2).pod(one_a_node) };
    let jobset = JobSet::new([Job::new("first", 1, 2), second.on(&late_pool)]);
    space.create(&match mode {
        "control" => jobset.unlabelled(),
        "exec" => jobset,
        _ => jobset.setting("mode", mode),
    });

    let mut message = String::new();
    if mode == "control" {
        space.started(2);
    } else {
        message = space.waiting(2, 4).message;
        lab(&["node", &format!("{late_pool}-a"), &format!("pool={late_pool}")]);
        space.waiting(3, 4);
    }
    let joined = now();
    lab(&["node", &format!("{late_pool}-b"), &format!("pool={late_pool}")]);
    let starts = space.started(4);
    space.ends("train", "Completed");
    Run { message, joined, starts }
}

impl Run {
    /// From the first start to the last.
    pub fn spread(&self) -> Duration {
        self.starts[self.starts.len() - 1].time() - self.starts[0].time()
    }
}

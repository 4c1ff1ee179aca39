//! The labels that JobSet gives its Jobs and their pods alike.

use kube::ResourceExt;

use super::{job::Job, names::upstream, pod::Pod};

pub trait Child: ResourceExt {
    /// The ReplicatedJob that it stands by for, if it is a spare or a Job of those.
    fn spare_for(&self) -> Option<&String> {
        self.meta().labels.as_ref()?.get(super::names::SPARE_FOR)
    }

    /// Its ReplicatedJob, and its Job's index there.
    fn position(&self) -> Option<(&str, u32)> {
        let labels = self.labels();
        Some((labels.get(upstream::REPLICATED_JOB)?, labels.get(upstream::JOB_INDEX)?.parse().ok()?))
    }

    fn is_of(&self, replicated_job: &str) -> bool {
        self.position().is_some_and(|(name, _)| name == replicated_job)
    }

    fn attempt(&self) -> i32 {
        self.labels()
            .get(upstream::RESTART_ATTEMPT)
            .and_then(|attempt| attempt.parse().ok())
            .unwrap_or_default()
    }
}

impl Child for Job {}
impl Child for Pod {}

//! Jobs, and how many pods their controller runs.

use barrier_core::gang::JobId;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Resource, api::ObjectMeta};
use serde::Deserialize;

use super::names::PARKED;

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = "k8s_openapi::api::batch::v1::Job")]
#[serde(default)]
pub struct Job {
    pub metadata: ObjectMeta,
    pub spec: JobSpec,
    pub status: JobStatus,
}

/// Without its pod template.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobSpec {
    pub parallelism: Option<i32>,
    pub completions: Option<i32>,
    pub completion_mode: Option<String>,
    pub suspend: bool,
    pub active_deadline_seconds: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobStatus {
    /// Set afresh when the Job is resumed.
    pub start_time: Option<Time>,
    pub succeeded: i32,
    pub ready: Option<i32>,
    pub completed_indexes: Indexes,
    pub failed_indexes: Indexes,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    #[serde(rename = "lastTransitionTime")]
    pub since: Option<k8s_openapi::apimachinery::pkg::apis::meta::v1::Time>,
}

/// Sorted ranges, written like `1,3-5`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "String")]
pub struct Indexes(Vec<(u32, u32)>);

impl Job {
    /// As a record names it.
    pub fn id(&self) -> JobId {
        JobId::of(self.metadata.uid.as_deref().unwrap_or_default())
    }

    pub fn has_succeeded(&self) -> bool {
        holds(&self.status.conditions, &["Complete", "SuccessCriteriaMet"]).is_some()
    }

    pub fn has_failed(&self) -> bool {
        holds(&self.status.conditions, &["Failed", "FailureTarget"]).is_some()
    }

    /// Deleting it would lose finished work, or hide a failure from the JobSet's policy.
    pub fn has_results(&self) -> bool {
        !self.has_succeeded()
            && (self.status.succeeded > 0 || self.status.failed_indexes.len() > 0 || self.has_failed())
    }

    /// The Job has failed, and its pods are gone.
    pub fn has_finished_failing(&self) -> bool {
        holds(&self.status.conditions, &["Failed"]).is_some()
    }

    /// The Job holds the finalizer that keeps JobSet from making it again.
    pub fn is_parked(&self) -> bool {
        self.metadata.finalizers.iter().flatten().any(|finalizer| finalizer == PARKED)
    }

    /// Whether the controller would run a pod with this index.
    pub fn needs_index(&self, index: u32) -> bool {
        let in_range = self.spec.completions.is_none_or(|completions| index < count(completions));
        in_range
            && !self.status.completed_indexes.contains(index)
            && !self.status.failed_indexes.contains(index)
    }

    /// How many pods would run at once if none had failed for good.
    pub fn full_strength(&self) -> u32 {
        let failed = if self.has_succeeded() { 0 } else { self.status.failed_indexes.len() };
        self.wanted().saturating_add(failed).min(self.spec.width())
    }

    /// How many pods the controller still wants at once.
    pub fn wanted(&self) -> u32 {
        let status = &self.status;
        let finished = if self.spec.is_indexed() {
            status.completed_indexes.len().saturating_add(status.failed_indexes.len())
        } else {
            count(status.succeeded)
        };
        match self.spec.completions {
            _ if self.has_succeeded() => 0,
            Some(completions) => self.spec.width().min(count(completions).saturating_sub(finished)),
            // A work queue gets no new pod after its first success.
            None if finished > 0 => 0,
            None => self.spec.width(),
        }
    }
}

impl JobSpec {
    /// How many pods run at once when none has finished.
    pub fn width(&self) -> u32 {
        let parallelism = self.parallelism.unwrap_or(1);
        count(self.completions.map_or(parallelism, |completions| completions.min(parallelism)))
    }

    pub fn has_waves(&self) -> bool {
        self.completions.is_some_and(|completions| count(completions) > self.width())
    }

    /// JobSet makes that the default.
    pub fn is_indexed(&self) -> bool {
        self.completion_mode.as_deref() != Some("NonIndexed")
    }
}

/// The first of `kinds` that is true.
pub fn holds<'a>(conditions: &'a [Condition], kinds: &[&str]) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.status == "True" && kinds.contains(&condition.kind.as_str()))
}

pub(crate) fn count(number: i32) -> u32 {
    u32::try_from(number).unwrap_or_default()
}

impl Indexes {
    fn contains(&self, index: u32) -> bool {
        let range = self.0.partition_point(|&(_, last)| last < index);
        self.0.get(range).is_some_and(|&(first, _)| first <= index)
    }

    fn len(&self) -> u32 {
        self.0
            .iter()
            .fold(0, |sum, &(first, last)| sum.saturating_add(last.saturating_sub(first)).saturating_add(1))
    }
}

impl From<String> for Indexes {
    fn from(text: String) -> Self {
        let range = |range: &str| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            Some((first.parse().ok()?, last.parse().ok()?))
        };
        Self(text.split(',').filter_map(range).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn a_job_wants_the_pods_that_its_controller_would_run() {
        for (job, wanted) in [
            ("spec: {}", 1),
            ("spec: {parallelism: 0, completions: 4}", 0),
            ("spec: {parallelism: 8, completions: 2}", 2),
            ("{spec: {parallelism: 4, completions: 9}, status: {completedIndexes: '0-2'}}", 4),
            (
                "{spec: {parallelism: 4, completions: 6}, status: {completedIndexes: '0,2-3', failedIndexes: '5'}}",
                2,
            ),
            (
                "{spec: {parallelism: 4, completions: 4, completionMode: NonIndexed}, status: {succeeded: 1}}",
                3,
            ),
            ("{spec: {parallelism: 4, completionMode: NonIndexed}, status: {succeeded: 1}}", 0),
            (
                "{spec: {parallelism: 4}, status: {conditions: [{type: SuccessCriteriaMet, status: 'True'}]}}",
                0,
            ),
        ] {
            assert_eq!(yaml::<Job>(job).wanted(), wanted, "{job}");
        }
    }

    #[test]
    fn finished_indexes_are_not_needed() {
        let job: Job =
            yaml("{spec: {completions: 7}, status: {completedIndexes: '0,2-3', failedIndexes: '5'}}");
        assert_eq!((0..9).filter(|&index| job.needs_index(index)).collect::<Vec<_>>(), [1, 4, 6]);
    }
}

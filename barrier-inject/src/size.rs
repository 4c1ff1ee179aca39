//! Bounds on what a JobSet may expand to, so that time and memory stay in proportion to its own size.

use barrier_kube::api::{jobset::JobSet, names::PREFIX};
use kube::ResourceExt;
use serde_json::Value;

/// The API server takes no larger object.
const MAX_ADDED_BYTES: usize = 3 << 20;
const MAX_SETTINGS_BYTES: usize = 16 << 20;

/// What has been added to one JobSet so far.
#[derive(Default)]
pub struct AddedBytes(usize);

impl AddedBytes {
    pub fn count<'a>(&mut self, values: impl IntoIterator<Item = &'a Value>) -> Result<(), String> {
        self.0 += values.into_iter().map(|value| value.to_string().len()).sum::<usize>();
        if self.is_too_many() {
            return Err(format!(
                "the agent would add more than {} MiB to the JobSet, which Kubernetes cannot store: use replicas in place of many ReplicatedJobs, or fewer containers",
                MAX_ADDED_BYTES >> 20
            ));
        }
        Ok(())
    }

    pub fn is_too_many(&self) -> bool {
        self.0 > MAX_ADDED_BYTES
    }
}

/// Each ReplicatedJob reads all of the JobSet's settings.
pub fn check_settings(jobset: &JobSet) -> Result<(), String> {
    let bytes =
        |(key, value): (&String, &String)| if key.starts_with(PREFIX) { key.len() + value.len() } else { 1 };
    let (shared, jobs) =
        (jobset.annotations().iter().map(bytes).sum::<usize>(), jobset.spec.replicated_jobs.len());
    if shared.saturating_mul(jobs) > MAX_SETTINGS_BYTES {
        return Err(format!(
            "{shared} bytes of settings for each of {jobs} ReplicatedJobs come to more than {} MiB: use replicas in place of many ReplicatedJobs, or shorten the settings",
            MAX_SETTINGS_BYTES >> 20
        ));
    }
    Ok(())
}

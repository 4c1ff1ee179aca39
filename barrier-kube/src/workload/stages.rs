//! Which ReplicatedJobs run at the same time. All are given by their index in the spec.

use std::collections::BTreeSet;

use super::layout::prerequisites;
use crate::api::jobset::JobSet;

/// For each ReplicatedJob, those that are sure to be complete before it starts.
pub struct Stages(Vec<BTreeSet<usize>>);

impl Stages {
    pub fn of(jobset: &JobSet) -> Self {
        let jobs = &jobset.spec.replicated_jobs;
        let mut before: Vec<BTreeSet<usize>> = Vec::new();
        for number in 0..jobs.len() {
            let mut complete = BTreeSet::new();
            for dependency in prerequisites(jobset, number) {
                let Some(earlier) = jobs[..number].iter().position(|job| job.name == dependency.name) else {
                    continue;
                };
                complete.extend(&before[earlier]);
                complete.extend((dependency.status == "Complete").then_some(earlier));
            }
            before.push(complete);
        }
        Self(before)
    }

    /// The ReplicatedJobs that run together now. A complete one stays among them until another has waited for it,
    /// so that it keeps its domain.
    pub fn present(&self, complete: &BTreeSet<usize>) -> BTreeSet<usize> {
        let due = || (0..self.0.len()).filter(|&job| self.0[job].is_subset(complete));
        let past: BTreeSet<_> = due().flat_map(|job| &self.0[job]).collect();
        due().filter(|job| !past.contains(job)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn stages_overlap_unless_one_waits_for_another_to_complete() {
        let stages = Stages::of(&yaml(
            "spec: {replicatedJobs: [{name: data}, {name: monitor},
              {name: workers, dependsOn: [{name: data, status: Complete}]}, {name: launcher, dependsOn: [{name: workers, status: Ready}]}]}",
        ));
        assert_eq!(stages.present(&[].into()), [0, 1].into());
        assert_eq!(stages.present(&[1].into()), [0, 1].into());
        assert_eq!(stages.present(&[0].into()), [1, 2, 3].into());
    }
}

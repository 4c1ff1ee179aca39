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

    /// The sets that are still to run together, the present one first. One that is complete stays in
    /// that until another has waited for it, so that it keeps its domain.
    pub fn phases(&self, complete: &BTreeSet<usize>) -> Vec<Vec<usize>> {
        let (due, later): (Vec<_>, Vec<_>) = self.0.iter().partition(|before| before.is_subset(complete));
        let past: BTreeSet<_> = due.into_iter().flatten().copied().collect();
        let milestones: BTreeSet<BTreeSet<_>> = later.into_iter().map(|before| before | complete).collect();
        let phase = |done: &BTreeSet<usize>, gone: &BTreeSet<usize>| {
            (0..self.0.len()).filter(|job| self.0[*job].is_subset(done) && !gone.contains(job)).collect()
        };
        [phase(complete, &past)].into_iter().chain(milestones.iter().map(|done| phase(done, done))).collect()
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
        assert_eq!(stages.phases(&[].into()), [vec![0, 1], vec![1, 2, 3]]);
        assert_eq!(stages.phases(&[1].into()), [vec![0, 1], vec![2, 3]]);
        assert_eq!(stages.phases(&[0].into()), [vec![1, 2, 3]]);
    }
}

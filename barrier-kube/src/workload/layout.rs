//! How a JobSet divides into gangs and slices. Only its immutable fields count, so this never changes.

use std::collections::{BTreeSet, HashMap};

use barrier_core::gang::record::{MAX_MEMBERS, MAX_SEATS, MAX_SLICES};

use super::seats::Hold;
use crate::api::jobset::{Dependency, JobSet};

#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub gangs: Vec<GangLayout>,
    /// For each held ReplicatedJob: where its first slice is, and how many it has.
    places: HashMap<String, (SliceId, u32)>,
}

#[derive(Clone, Debug)]
pub struct GangLayout {
    /// The name of the gang's first ReplicatedJob.
    pub name: String,
    pub parts: Vec<Part>,
    pub slices: Vec<SliceLayout>,
    /// What JobSet waits for before it makes this gang's Jobs.
    pub after: BTreeSet<Dependency>,
}

/// A ReplicatedJob in a gang.
#[derive(Clone, Debug)]
pub struct Part {
    /// Its index in `spec.replicatedJobs`.
    pub replicated_job: usize,
    pub name: String,
    pub hold: Hold,
}

#[derive(Clone, Copy, Debug)]
pub struct SliceLayout {
    pub part: usize,
    pub job_index: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SliceId {
    pub gang: usize,
    pub slice: usize,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "it has {count} {what} to hold, and the limit is {limit}: split it, or leave ReplicatedJobs out with jobset-barrier.dev/mode: skip"
)]
pub struct TooLarge {
    what: &'static str,
    count: u64,
    limit: u64,
}

impl Layout {
    /// ReplicatedJobs that wait for the same things get their Jobs at the same time, and none of
    /// them waits for another, so they form one gang.
    pub fn of(jobset: &JobSet) -> Result<Self, TooLarge> {
        check_size(jobset)?;
        let mut layout = Self::default();
        for (number, job) in jobset.spec.replicated_jobs.iter().enumerate() {
            let Some(hold) = Hold::of(job.pod()).filter(|_| job.replicas() > 0) else { continue };
            let after = prerequisites(jobset, number);
            let gang = layout.gangs.iter().position(|gang| gang.after == after).unwrap_or_else(|| {
                layout.gangs.push(GangLayout {
                    name: job.name.clone(),
                    parts: Vec::new(),
                    slices: Vec::new(),
                    after,
                });
                layout.gangs.len() - 1
            });
            let GangLayout { parts, slices, .. } = &mut layout.gangs[gang];
            layout.places.insert(job.name.clone(), (SliceId { gang, slice: slices.len() }, job.replicas()));
            slices.extend((0..job.replicas()).map(|job_index| SliceLayout { part: parts.len(), job_index }));
            parts.push(Part { replicated_job: number, name: job.name.clone(), hold });
        }
        Ok(layout)
    }

    pub fn find(&self, replicated_job: &str, job_index: u32) -> Option<SliceId> {
        let &(first, replicas) = self.places.get(replicated_job)?;
        (job_index < replicas)
            .then_some(SliceId { gang: first.gang, slice: first.slice + job_index as usize })
    }

    pub fn slices(&self) -> impl Iterator<Item = SliceId> {
        (0..self.gangs.len()).flat_map(|gang| self.slices_of(gang))
    }

    pub fn slices_of(&self, gang: usize) -> impl Iterator<Item = SliceId> + Clone + use<> {
        (0..self.gangs[gang].slices.len()).map(move |slice| SliceId { gang, slice })
    }

    pub fn part(&self, id: SliceId) -> &Part {
        let gang = &self.gangs[id.gang];
        &gang.parts[gang.slices[id.slice].part]
    }

    /// Like `workers-3`.
    pub fn slice_name(&self, id: SliceId) -> String {
        format!("{}-{}", self.part(id).name, self.gangs[id.gang].slices[id.slice].job_index)
    }
}

/// What JobSet waits for before it makes the Jobs of its `number`th ReplicatedJob.
pub fn prerequisites(jobset: &JobSet, number: usize) -> BTreeSet<Dependency> {
    let jobs = &jobset.spec.replicated_jobs;
    let in_order = jobset.spec.startup_policy.startup_policy_order == "InOrder";
    let previous = jobs[..number]
        .last()
        .filter(|_| in_order)
        .map(|job| Dependency { name: job.name.clone(), status: "Ready".into() });
    jobs[number].depends_on.iter().cloned().chain(previous).collect()
}

fn check_size(jobset: &JobSet) -> Result<(), TooLarge> {
    let (mut slices, mut seats, mut members) = (0_u64, 0_u64, 0_u64);
    for job in &jobset.spec.replicated_jobs {
        let Some(hold) = Hold::of(job.pod()) else { continue };
        let pods = u64::from(job.replicas()) * u64::from(job.job().width());
        slices += u64::from(job.replicas());
        seats = seats.saturating_add(pods);
        members = members.saturating_add(pods.saturating_mul(hold.members() as u64));
    }
    let sizes =
        [("Jobs", slices, MAX_SLICES), ("pods", seats, MAX_SEATS), ("containers", members, MAX_MEMBERS)];
    sizes.into_iter().try_for_each(
        |(what, count, limit)| if count > limit { Err(TooLarge { what, count, limit }) } else { Ok(()) },
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    const HELD: &str = "template: {spec: {template: {spec: {initContainers: [{name: jobset-barrier}]}}}}";

    fn gangs(order: &str, jobs: &[&str]) -> Result<Vec<Vec<String>>, TooLarge> {
        let jobs: Vec<_> = jobs.iter().map(|job| format!("{{{}}}", job.replace("HELD", HELD))).collect();
        let jobset = yaml(&format!(
            "spec: {{startupPolicy: {{startupPolicyOrder: {order}}}, replicatedJobs: [{}]}}",
            jobs.join(",")
        ));
        let layout = Layout::of(&jobset)?;
        let names =
            |gang| layout.slices().filter(|id| id.gang == gang).map(|id| layout.slice_name(id)).collect();
        Ok((0..layout.gangs.len()).map(names).collect())
    }

    #[test]
    fn jobs_with_the_same_prerequisites_form_one_gang() {
        let jobs = [
            "name: a, replicas: 2, HELD",
            "name: b, dependsOn: [{name: a, status: Ready}], HELD",
            "name: c, dependsOn: [{name: a, status: Complete}], HELD",
            "name: d, dependsOn: [{name: a, status: Ready}], HELD",
            "name: e, HELD",
            "name: none, replicas: 0, HELD",
            "name: skipped",
        ];
        assert_eq!(
            gangs("AnyOrder", &jobs).unwrap(),
            [vec!["a-0", "a-1", "e-0"], vec!["b-0", "d-0"], vec!["c-0"]]
        );
    }

    #[test]
    fn in_order_makes_a_gang_of_each() {
        assert_eq!(
            gangs("InOrder", &["name: a, HELD", "name: skipped", "name: b, HELD"]).unwrap(),
            [["a-0"], ["b-0"]]
        );
    }

    #[test]
    fn a_jobset_past_the_limits_is_refused_before_any_memory_is_spent() {
        let error = gangs("AnyOrder", &["name: a, replicas: 2000000000, HELD"]).unwrap_err();
        assert!(error.to_string().starts_with("it has 2000000000 Jobs to hold, and the limit is 8192"));
    }
}

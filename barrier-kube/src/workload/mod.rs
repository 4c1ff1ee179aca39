//! What a JobSet, its Jobs and its pods mean together. The coordinator, the planner, the diagnosis and
//! the plug-in all take the current attempt from here.

pub mod catalog;
pub mod layout;
pub mod objects;
pub mod seats;
mod setting_values;
pub mod settings;
pub mod stages;
pub mod topology;

use std::{collections::BTreeMap, sync::Arc};

use barrier_core::gang::record::MAX_SLICES;

use crate::api::{
    child::Child,
    job::Job,
    jobset::{JobSet, ReplicatedJob},
    pod::{Pod, controller_uid, uid},
};

pub type Uid = Arc<str>;

/// A JobSet's UID and namespace. An object in another namespace cannot pass for one of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkloadId {
    pub uid: Uid,
    pub namespace: Arc<str>,
}

/// Kept up to date change by change. The watches run apart, so any part may show first.
#[derive(Clone, Debug, Default)]
pub struct Workload {
    /// An empty one until it has been seen.
    jobset: Arc<JobSet>,
    /// The latest that the JobSet or any Job has shown, as either watch may be ahead.
    attempt: i32,
    jobs: BTreeMap<Uid, Arc<Job>>,
    /// The Jobs of that attempt that are not being deleted, by ReplicatedJob and index.
    current: BTreeMap<String, BTreeMap<u32, Arc<Job>>>,
    pods: BTreeMap<Uid, Arc<Pod>>,
    /// By their Job, which may not have been seen yet.
    pods_by_job: BTreeMap<Uid, BTreeMap<Uid, Arc<Pod>>>,
    /// These are in none of the above.
    spare_jobs: BTreeMap<Uid, Arc<Job>>,
    spare_pods: BTreeMap<Uid, Arc<Pod>>,
}

/// A Job of the current attempt, which may not exist yet, and its live pods.
pub struct Slice<'a> {
    /// Like `workers-3`.
    pub name: String,
    pub job: Option<&'a Arc<Job>>,
    pub pods: Vec<&'a Arc<Pod>>,
    pub has_succeeded_pods: bool,
}

/// Counts of its Jobs and pods. A workload makes progress when they change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    jobs: usize,
    live: usize,
    bound: usize,
    leaving: usize,
}

impl Slice<'_> {
    pub fn wanted(&self, template: &ReplicatedJob) -> u32 {
        template.wanted(self.job.map(Arc::as_ref))
    }
}

impl WorkloadId {
    pub fn of(jobset: &JobSet) -> Self {
        Self {
            uid: uid(&jobset.metadata).into(),
            namespace: jobset.metadata.namespace.as_deref().unwrap_or_default().into(),
        }
    }
}

impl Workload {
    pub fn new(jobset: Arc<JobSet>) -> Self {
        Self { attempt: jobset.status.restarts, jobset, ..Self::default() }
    }

    /// Returns the Jobs that are current no longer.
    pub fn set_jobset(&mut self, jobset: Arc<JobSet>) -> Vec<Arc<Job>> {
        self.jobset = jobset;
        self.advance_to(self.jobset.status.restarts)
    }

    /// `None` stands for a Job that is gone. Returns the Jobs that are current no longer.
    pub fn set_job(&mut self, id: Uid, job: Option<Arc<Job>>) -> Vec<Arc<Job>> {
        let old = match &job {
            Some(job) => self.jobs.insert(id, job.clone()),
            None => self.jobs.remove(&id),
        };
        let mut retired = Vec::new();
        if let Some((name, index)) = old.as_deref().filter(|old| self.is_current(old)).and_then(Job::position)
        {
            retired.extend(self.current.get_mut(name).and_then(|jobs| jobs.remove(&index)));
        }
        let job =
            job.filter(|job| job.attempt() >= self.attempt && job.metadata.deletion_timestamp.is_none());
        if let Some((job, (name, index))) = job.as_ref().and_then(|job| Some((job, job.position()?))) {
            retired.retain(|old| old.position() != job.position());
            retired.extend(self.advance_to(job.attempt()));
            retired.extend(self.current.entry(name.to_owned()).or_default().insert(index, job.clone()));
        }
        retired
    }

    /// `None` stands for a pod that is gone. Returns its earlier version.
    pub fn set_pod(&mut self, id: Uid, pod: Option<Arc<Pod>>) -> Option<Arc<Pod>> {
        let old = match &pod {
            Some(pod) => self.pods.insert(id.clone(), pod.clone()),
            None => self.pods.remove(&id),
        };
        let [former, job] = [&old, &pod].map(|pod| controller_uid(&pod.as_ref()?.metadata));
        if let Some(former) = former.filter(|_| former != job)
            && let Some(siblings) = self.pods_by_job.get_mut(former)
        {
            siblings.remove(&id);
            if siblings.is_empty() {
                self.pods_by_job.remove(former);
            }
        }
        if let Some((job, pod)) = job.zip(pod.clone()) {
            self.pods_by_job.entry(job.into()).or_default().insert(id, pod);
        }
        old
    }

    fn advance_to(&mut self, attempt: i32) -> Vec<Arc<Job>> {
        if attempt <= self.attempt {
            return Vec::new();
        }
        self.attempt = attempt;
        std::mem::take(&mut self.current).into_values().flat_map(BTreeMap::into_values).collect()
    }

    pub fn jobset(&self) -> &Arc<JobSet> {
        &self.jobset
    }

    pub fn has_jobset(&self) -> bool {
        self.jobset.metadata.uid.is_some()
    }

    pub fn attempt(&self) -> i32 {
        self.attempt
    }

    /// Of any attempt.
    pub fn jobs(&self) -> &BTreeMap<Uid, Arc<Job>> {
        &self.jobs
    }

    /// Of any attempt.
    pub fn pods(&self) -> &BTreeMap<Uid, Arc<Pod>> {
        &self.pods
    }

    pub fn spare_jobs(&self) -> &BTreeMap<Uid, Arc<Job>> {
        &self.spare_jobs
    }

    pub fn spare_pods(&self) -> &BTreeMap<Uid, Arc<Pod>> {
        &self.spare_pods
    }

    pub fn current_job(&self, replicated_job: &str, index: u32) -> Option<&Arc<Job>> {
        self.current.get(replicated_job)?.get(&index)
    }

    pub fn current_jobs(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.current.values().flat_map(BTreeMap::values)
    }

    pub fn is_current(&self, job: &Job) -> bool {
        let current = job.position().and_then(|(name, index)| self.current_job(name, index));
        current.is_some_and(|current| current.metadata.uid == job.metadata.uid)
    }

    /// Also those that are over.
    pub fn pods_of(&self, job: &Job) -> impl Iterator<Item = &Arc<Pod>> + Clone + use<'_> {
        self.pods_by_job.get(uid(&job.metadata)).into_iter().flat_map(BTreeMap::values)
    }

    /// Whether deleting the Job would lose finished work. A pod shows its success before its Job does.
    pub fn has_results(&self, job: &Job) -> bool {
        job.has_succeeded()
            || job.has_results()
            || self.pods_of(job).any(|pod| pod.status.phase == "Succeeded")
    }

    /// The current attempt's pods that are not over.
    pub fn live_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.current_jobs().flat_map(|job| self.pods_of(job)).filter(|pod| !pod.is_over())
    }

    /// By ReplicatedJob.
    pub fn slices(&self) -> Vec<Vec<Slice<'_>>> {
        self.jobset.spec.replicated_jobs.iter().map(|template| self.slices_of(template).collect()).collect()
    }

    pub fn slices_of<'a>(&'a self, template: &'a ReplicatedJob) -> impl Iterator<Item = Slice<'a>> {
        // A skipped ReplicatedJob is not held to the limit on slices.
        (0..template.replicas().min(MAX_SLICES as u32)).map(|index| {
            let job = self.current_job(&template.name, index);
            let pods =
                job.into_iter().flat_map(|job| self.pods_of(job)).filter(|pod| !pod.is_over()).collect();
            // A pod shows its success before its Job does.
            let has_succeeded_pods = job.is_some_and(|job| {
                job.status.succeeded > 0 || self.pods_of(job).any(|pod| pod.status.phase == "Succeeded")
            });
            Slice { name: format!("{}-{index}", template.name), job, pods, has_succeeded_pods }
        })
    }

    /// The pods that still take up room, and are terminating or of a Job that is current no longer.
    pub fn leaving_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        let is_current = |pod: &Pod| {
            let job = controller_uid(&pod.metadata).and_then(|job| self.jobs.get(job));
            job.is_some_and(|job| self.is_current(job))
        };
        let on_nodes = self.pods.values().filter(|pod| pod.spec.node_name.is_some() && !pod.has_finished());
        on_nodes.filter(move |pod| pod.is_over() || !is_current(pod))
    }

    pub fn progress(&self) -> Progress {
        Progress {
            jobs: self.current_jobs().count(),
            live: self.live_pods().count(),
            bound: self.live_pods().filter(|pod| pod.spec.node_name.is_some()).count(),
            leaving: self.leaving_pods().count(),
        }
    }

    /// Whether its pods have our scheduling gate, and it is neither over nor stopped by a suspension.
    pub fn needs_nodes(&self) -> bool {
        let jobset = &self.jobset;
        // If it is resumed before these are deleted, they stay in their domains.
        let has_ungated_pods =
            || self.jobs.values().flat_map(|job| self.pods_of(job)).any(|pod| pod.is_ungated());
        let has_stopped = jobset.spec.suspend && !has_ungated_pods();
        let may_run_elsewhere = jobset.foreign_manager().is_some() && self.jobs.is_empty();
        jobset.is_gated() && jobset.ending().is_none() && !has_stopped && !may_run_elsewhere
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    const GATED: &str = "spec: {schedulingGates: [{name: jobset-barrier.dev/admission}]}";

    fn job(uid: &str, index: u32, attempt: u32) -> Option<Arc<Job>> {
        let prefix = "jobset.sigs.k8s.io";
        Some(yaml(&format!(
            "metadata: {{uid: {uid}, labels: {{{prefix}/replicatedjob-name: w, {prefix}/job-index: '{index}', {prefix}/restart-attempt: '{attempt}'}}}}"
        )))
    }

    #[test]
    fn the_attempt_is_the_latest_that_either_watch_has_shown_and_never_goes_back() {
        let mut workload = Workload::default();
        let mut set = |id: &str, job| {
            let retired = workload.set_job(id.into(), job);
            let names = |jobs: Vec<&Arc<Job>>| jobs.iter().map(|job| uid(&job.metadata)).collect::<String>();
            [names(retired.iter().collect()), names(workload.current_jobs().collect())]
        };
        assert_eq!(set("a", job("a", 0, 0)), ["", "a"]);
        assert_eq!(set("a", job("a", 0, 0)), ["", "a"]);
        assert_eq!(set("b", job("b", 0, 0)), ["a", "b"], "made again under the same name");
        assert_eq!(set("a", None), ["", "b"]);
        assert_eq!(set("c", job("c", 1, 1)), ["b", "c"]);
        assert_eq!(set("c", None), ["c", ""]);
        assert_eq!(set("b", job("b", 0, 0)), ["", ""]);
    }

    #[test]
    fn a_suspended_jobset_keeps_its_nodes_until_its_pods_are_being_deleted() {
        let needs_them = |metadata: &str, spec: &str, owner: &str| {
            let mut workload = Workload::new(yaml(&format!(
                "spec: {{suspend: true, replicatedJobs: [{{name: w, template: {{spec: {{template: {{{GATED}}}}}}}}}]}}"
            )));
            workload.set_job("own".into(), job("own", 0, 0));
            let owner =
                format!("{{apiVersion: batch/v1, kind: Job, name: w, uid: {owner}, controller: true}}");
            workload.set_pod(
                "a".into(),
                yaml(&format!("{{metadata: {{ownerReferences: [{owner}], {metadata}}}, {spec}}}")),
            );
            workload.needs_nodes()
        };
        assert!(needs_them("", "spec: {nodeName: n1}", "own"));
        assert!(!needs_them("", "spec: {nodeName: n1}", "another"), "no suspension ends that pod");
        assert!(!needs_them("deletionTimestamp: '2026-01-01T00:00:00Z'", "", "own"));
        assert!(!needs_them("", GATED, "own"));
    }
}

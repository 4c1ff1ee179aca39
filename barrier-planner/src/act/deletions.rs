//! Which Jobs a verdict takes off their nodes, and by which calls. No Job that has results is deleted.

use std::{collections::BTreeSet, sync::Arc};

use barrier_core::gang::{JobId, record::Header};
use barrier_kube::{
    api::{child::Child, job::Job},
    call::{ApiCall, JobChange},
};

use super::outcome::Outcome;
use crate::model::{
    proposal::{Deletion, Verdict},
    reasons::YieldCause,
};

pub fn jobs_of(outcome: &Outcome, verdict: &Verdict) -> BTreeSet<JobId> {
    let unfinished = outcome.inventory.unfinished_jobs.iter();
    let jobs: Vec<_> = match &verdict.deletion {
        Some(Deletion::Yield(YieldCause::Evicted(_, priorities))) => {
            let parts = outcome.parts().iter().filter(|part| part.is_evicted_below(priorities.evictor));
            let names: BTreeSet<_> = parts.map(|part| &*part.name).collect();
            unfinished.filter(|job| job.position().is_some_and(|(name, _)| names.contains(name))).collect()
        }
        Some(Deletion::Yield(_) | Deletion::FinishYield) => unfinished.collect(),
        Some(Deletion::Move(owners, _)) => {
            owners.iter().flat_map(|owner| outcome.inventory.unfinished_jobs_of(owner)).collect()
        }
        None => Vec::new(),
    };
    jobs.into_iter().map(|job| job.id()).collect()
}

/// What is left to do for the Jobs whose release is blocked. Empty once they have given up their nodes.
pub fn calls(Outcome { candidate, .. }: &Outcome, block: &Header, parks: bool) -> Vec<ApiCall> {
    let workload = &candidate.workload;
    // The next pod of a Job that runs in waves may succeed at any moment, even within its grace period.
    let is_kept =
        |job: &&Arc<Job>| workload.has_results(job) || (block.eviction.is_some() && job.spec.has_waves());
    let jobs = workload.current_jobs().filter(|job| block.yielding_jobs.contains(&job.id()));
    let (kept, deleted): (Vec<_>, Vec<_>) = jobs.partition(is_kept);
    // All are detached before any is stopped. A peer that then exits would otherwise count against its Job.
    let pods = kept
        .into_iter()
        .filter(|job| !job.has_failed() && !job.has_succeeded())
        .flat_map(|job| workload.pods_of(job));
    let attached = pods.filter(|pod| !pod.is_over() && !candidate.is_behind_gate(pod));
    let detachments: Vec<_> = attached.cloned().map(ApiCall::DetachPod).collect();
    if !detachments.is_empty() {
        return detachments;
    }
    let change = if parks { JobChange::Park } else { JobChange::Yield };
    let detached = workload.pods().values().filter(|pod| !pod.is_over() && pod.is_detached());
    let jobs = deleted.into_iter().map(|job| ApiCall::ChangeJob(job.clone(), change));
    jobs.chain(detached.cloned().map(ApiCall::DeletePod)).collect()
}

/// Whether one of the Jobs has been deleted, or has lost a pod, so that leaving the rest would save no work.
pub fn have_begun(Outcome { candidate, .. }: &Outcome, block: &Header) -> bool {
    let workload = &candidate.workload;
    let current = workload.current_jobs().filter(|job| block.yielding_jobs.contains(&job.id()));
    current.count() < block.yielding_jobs.len() || workload.pods().values().any(|pod| pod.is_detached())
}

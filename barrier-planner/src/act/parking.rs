//! Jobs that yielded their quota, or whose spares are not wanted, and that our finalizer keeps JobSet from making again.

use std::{collections::BTreeSet, sync::Arc};

use barrier_core::Time;
use barrier_kube::{
    api::{
        child::Child,
        job::Job,
        names::{NUDGED, upstream},
        pod::{controller, uid},
    },
    call::{ApiCall, JobChange},
};
use kube::ResourceExt;

use super::outcome::Outcome;
use crate::read::snapshot::Observed;

const NUDGE_SECONDS: u64 = 2;

pub fn requests(workloads: &[Observed], outcomes: &[Outcome], now: Time) -> Vec<ApiCall> {
    let parked: BTreeSet<_> = outcomes
        .iter()
        .filter(|outcome| outcome.verdict().entry.parked.is_some())
        .map(|outcome| &outcome.candidate.id)
        .collect();
    let mut requests = Vec::new();
    let spares = BTreeSet::from_iter(outcomes.iter().flat_map(spares_to_park).map(|job| uid(&job.metadata)));
    for Observed { id, workload, .. } in workloads {
        let due = workload.spare_jobs().values().filter(|job| spares.contains(uid(&job.metadata)));
        let due = due.filter(|job| job.metadata.deletion_timestamp.is_none());
        requests.extend(due.map(|job| ApiCall::ChangeJob(job.clone(), JobChange::Park)));
        for job in
            workload.jobs().values().chain(workload.spare_jobs().values()).filter(|job| job.is_parked())
        {
            let is_deleted = job.metadata.deletion_timestamp.is_some();
            let left = workload.pods().values().chain(workload.spare_pods().values()).filter(|pod| {
                pod.labels().get(upstream::JOB_UID).is_some_and(|owner| owner == uid(&job.metadata))
                    && pod.metadata.deletion_timestamp.is_none()
            });
            let orphans = left.clone().filter(|pod| is_deleted && controller(&pod.metadata).is_none());
            requests.extend(orphans.map(|pod| ApiCall::DeletePod(pod.clone())));
            // Whoever else deletes the Job cancels the order to let go of its pods.
            let lets_go = job.metadata.finalizers.iter().flatten().any(|finalizer| finalizer == "orphan");
            if is_deleted && !lets_go && left.clone().any(|pod| controller(&pod.metadata).is_some()) {
                requests.push(ApiCall::ChangeJob(job.clone(), JobChange::Park));
            }
            if !parked.contains(id)
                && !spares.contains(uid(&job.metadata))
                && (!is_deleted || left.count() == 0)
            {
                requests.push(ApiCall::ChangeJob(job.clone(), JobChange::Unpark));
            }
        }
    }

    // The Job controller backs off for up to a minute after a refusal, which outlasts the parking.
    let (namespaces, second): (BTreeSet<_>, _) =
        (parked.iter().map(|id| &id.namespace).collect(), now.0.as_secs());
    let recipients = outcomes.iter().filter(|outcome| {
        let is_freed = namespaces.contains(&outcome.candidate.id.namespace)
            || outcome.verdict().spares.iter().any(|plan| plan.is_parked || !plan.handovers.is_empty());
        outcome.verdict().entry.parked.is_none() && is_freed
    });
    let due = recipients.flat_map(|outcome| &outcome.inventory.starved_jobs).filter(|job| {
        let last = job.annotations().get(NUDGED).and_then(|at| at.parse::<u64>().ok());
        last.is_none_or(|last| last.abs_diff(second) >= NUDGE_SECONDS)
    });
    requests.extend(due.map(|job| ApiCall::ChangeJob(job.clone(), JobChange::Nudge(second))));
    requests
}

/// Those of an earlier attempt must go, for JobSet to make the next.
fn spares_to_park(outcome: &Outcome) -> impl Iterator<Item = &Arc<Job>> {
    let workload = &outcome.candidate.workload;
    workload.spare_jobs().values().filter(|job| {
        let mut plans = outcome.queued().spares.iter().zip(&outcome.verdict().spares);
        let is_due = plans.any(|(spares, plan)| plan.is_parked && job.spare_for() == Some(&spares.part));
        job.attempt() >= workload.attempt() && (is_due || (outcome.candidate.is_paused && job.is_parked()))
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use barrier_kube::{
        api::{jobset::JobSet, names::PARKED},
        testing::yaml,
        workload::{Workload, WorkloadId},
    };

    use super::*;

    #[test]
    fn a_parked_job_goes_only_after_its_pods_however_it_was_deleted() {
        let owned = "ownerReferences: [{apiVersion: batch/v1, kind: Job, name: j, uid: j, controller: true}]";
        for (finalizer, pod, wanted) in [
            ("orphan", Some(owned), vec![]),
            ("", Some(owned), vec![Some(JobChange::Park)]),
            ("", Some(""), vec![None]),
            ("", None, vec![Some(JobChange::Unpark)]),
        ] {
            let jobset: Arc<JobSet> =
                Arc::new(yaml("{metadata: {name: s, uid: s}, spec: {replicatedJobs: []}}"));
            let mut workload = Workload::new(jobset.clone());
            let job = format!(
                "{{metadata: {{uid: j, deletionTimestamp: '2026-01-01T00:00:00Z', finalizers: [{PARKED}, {finalizer}]}}, spec: {{}}}}"
            );
            workload.set_job("j".into(), Some(yaml(&job)));
            let pod =
                pod.map(|owner| format!("{{metadata: {{labels: {{{}: j}}, {owner}}}}}", upstream::JOB_UID));
            workload.set_pod("p".into(), pod.map(|pod| yaml(&pod)));
            let (id, workload) = (WorkloadId::of(&jobset), Arc::new(workload));
            let observed = Observed {
                id,
                workload,
                is_candidate: false,
                refusals: Default::default(),
                bad_nodes: Vec::new(),
                last_choice: None,
                error_since: None,
                node_promised: None,
            };
            let change = |request| match request {
                ApiCall::ChangeJob(_, change) => Some(change),
                ApiCall::DeletePod(_) => None,
                other => panic!("{other:?}"),
            };
            assert_eq!(
                Vec::from_iter(requests(&[observed], &[], Time::default()).into_iter().map(change)),
                wanted
            );
        }
    }
}

//! Jobs that yielded their quota, and that our finalizer keeps JobSet from making again.

use std::collections::BTreeSet;

use barrier_core::Time;
use kube::ResourceExt;

use super::{pass::Outcome, snapshot::Observed};
use crate::{
    api::{
        names::{NUDGED, upstream},
        pod::{controller, uid},
    },
    request::{JobChange, Request},
};

const NUDGE_SECONDS: u64 = 2;

pub fn requests(workloads: &[Observed], outcomes: &[Outcome], now: Time) -> Vec<Request> {
    let parked: BTreeSet<_> = outcomes
        .iter()
        .filter(|outcome| outcome.verdict.parked)
        .map(|outcome| &outcome.candidate.id)
        .collect();
    let mut requests = Vec::new();
    for Observed { id, workload, .. } in workloads {
        for job in workload.jobs().values().filter(|job| job.is_parked()) {
            let is_deleted = job.metadata.deletion_timestamp.is_some();
            let left = workload.pods().values().filter(|pod| {
                pod.labels().get(upstream::JOB_UID).is_some_and(|owner| owner == uid(&job.metadata))
                    && pod.metadata.deletion_timestamp.is_none()
            });
            let orphans = left.clone().filter(|pod| is_deleted && controller(&pod.metadata).is_none());
            requests.extend(orphans.map(|pod| Request::DeletePod(pod.clone())));
            if !parked.contains(id) && (!is_deleted || left.count() == 0) {
                requests.push(Request::ChangeJob(job.clone(), JobChange::Unpark));
            }
        }
    }

    // The Job controller backs off for up to a minute after a refusal, which outlasts the parking.
    let (namespaces, second): (BTreeSet<_>, _) =
        (parked.iter().map(|id| &id.namespace).collect(), now.0.as_secs());
    let recipients = outcomes
        .iter()
        .filter(|outcome| !outcome.verdict.parked && namespaces.contains(&outcome.candidate.id.namespace));
    let due = recipients.flat_map(|outcome| &outcome.demand.starved_jobs).filter(|job| {
        let last = job.annotations().get(NUDGED).and_then(|at| at.parse::<u64>().ok());
        last.is_none_or(|last| last.abs_diff(second) >= NUDGE_SECONDS)
    });
    requests.extend(due.map(|job| Request::ChangeJob(job.clone(), JobChange::Nudge(second))));
    requests
}

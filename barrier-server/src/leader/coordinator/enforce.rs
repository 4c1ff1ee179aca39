//! Fails an attempt by failing a Job. The agents just wait for SIGTERM, as failure policies often
//! read their exit codes as the user's errors.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use barrier_core::gang::{Failure, FailureReason};
use barrier_k8s::{api::job::Job, workload::layout::SliceId};
use kube::{Api, ResourceExt, api::Patch};
use serde_json::json;

use super::{Coordinator, seating::Seating};
use crate::{
    clock,
    kube::{
        api::{Retry, call_unless, patch_params},
        events::Severity,
    },
};

/// A Job counts as failed only once its pods are gone, which on a dead node is never. After this
/// long, one whose pods are known to answer is failed too.
const SECOND_JOB_AFTER: Duration = Duration::from_secs(60);

struct Order {
    /// Names the gang and round.
    occasion: String,
    failure: Failure,
    job: Arc<Job>,
    second_job: Option<Arc<Job>>,
}

pub async fn keep_enforcing(coordinator: &Coordinator) -> Infallible {
    let mut changes = coordinator.changed.subscribe();
    // When each order's second Job is due, until that has been failed.
    let mut under_way = HashMap::new();
    loop {
        let orders = coordinator.seating(|seating| orders(seating)).unwrap_or_default();
        under_way.retain(|occasion, _| orders.iter().any(|order| order.occasion == *occasion));
        for Order { occasion, failure, job, second_job } in orders {
            let Some(second_due) = under_way.get_mut(&occasion) else {
                coordinator.event(
                    Severity::Warning,
                    event_reason(failure.reason),
                    &occasion,
                    &failure.message,
                );
                fail(coordinator, &job).await;
                under_way.insert(occasion, Some(clock::now() + SECOND_JOB_AFTER));
                continue;
            };
            if let (Some(_), Some(job)) = (second_due.take_if(|due| *due <= clock::now()), second_job) {
                fail(coordinator, &job).await;
            }
        }
        tokio::select! {
            _ = changes.changed() => {}
            () = clock::until(under_way.values().flatten().min().copied()) => {}
        }
    }
}

pub fn event_reason(reason: FailureReason) -> &'static str {
    match reason {
        FailureReason::TimedOut => "TimedOut",
        FailureReason::OutOfStep => "OutOfStep",
        FailureReason::Aborted => "Aborted",
    }
}

fn orders(seating: &Seating) -> Vec<Order> {
    let orders = seating.rooms.iter().enumerate().filter_map(|(gang, room)| {
        let failure = room.gang.failure()?.clone();
        let job = |slice| seating.jobs.get(&SliceId { gang, slice }).cloned();
        let second_job = room.gang.waiting_slices().filter(|&slice| slice != failure.slice).find_map(job);
        Some(Order {
            occasion: format!("{gang}-{}", room.gang.progress().round),
            job: job(failure.slice)?,
            second_job,
            failure,
        })
    });
    orders.collect()
}

async fn fail(coordinator: &Coordinator, job: &Job) {
    let jobs = Api::<Job>::namespaced(coordinator.term.client.clone(), &coordinator.key.0);
    // A Job that was resumed before its controller saw it suspended has no start time, and stays 0 seconds old.
    let seconds = u8::from(job.status.start_time.is_some());
    // The UID keeps the patch off a successor of the same name.
    let patch =
        Patch::Merge(json!({"metadata": {"uid": job.uid()}, "spec": {"activeDeadlineSeconds": seconds}}));
    let (name, params) = (job.name_any(), patch_params());
    let attempt = || call_unless(&[404, 409, 422], jobs.patch(&name, &params, &patch));
    Retry::new(format!("fail the Job {name}")).until_done(attempt).await;
}

//! Carries a plan out, with bounded concurrency. What is left over or fails is planned again.

use std::collections::HashSet;

use barrier_k8s::{
    api::{
        job::Job,
        names::{NUDGED, PARKED},
        node::Node,
        pod::{Pod, controller},
    },
    planner::{MarkNode, Outcome, Plan, Snapshot, UngatePod},
};
use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, Patch, Preconditions},
};
use serde_json::{Value, json};

use super::survey::{ParkedJob, key_of};
use crate::{
    clock,
    kube::{
        api::{ApiError, call, call_unless, patch_params},
        cache::{Uid, WorkloadKey},
    },
    leader::{coordinator::Term, coordinators::Coordinators},
};

const CONCURRENCY: usize = 32;
/// For each kind of write in a pass, so that one large JobSet does not hold up the others.
const BATCH: usize = 1024;
/// The object has gone or changed, and the watch will tell.
const OVERTAKEN: &[u16] = &[404, 409];
const NUDGE_SECONDS: u64 = 2;

pub struct Actions<'a> {
    term: &'a Term,
    coordinators: &'a Coordinators,
    snapshot: &'a Snapshot,
    plan: Plan,
    parked: Vec<ParkedJob>,
}

#[derive(Default)]
pub struct Report {
    pub lifted: Vec<Uid>,
    /// Set only if nothing at all succeeded, so that one bad object does not slow the rest.
    pub error: Option<ApiError>,
    succeeded: bool,
}

impl<'a> Actions<'a> {
    pub fn new(
        term: &'a Term,
        coordinators: &'a Coordinators,
        snapshot: &'a Snapshot,
        plan: Plan,
        parked: Vec<ParkedJob>,
    ) -> Self {
        Self { term, coordinators, snapshot, plan, parked }
    }

    pub async fn run(self) -> Report {
        let mut report = Report::default();
        let unready = self.mark_nodes(&mut report).await;
        self.lift_gates(&unready, &mut report).await;
        self.make_yield(&mut report).await;
        self.tend_parked_jobs(&mut report).await;
        if let Some(error) = report.error.take_if(|_| report.succeeded) {
            tracing::warn!("an admission or placement write failed, and will be tried again: {error}");
        }
        report
    }

    /// Returns the marks that some node still lacks.
    async fn mark_nodes(&self, report: &mut Report) -> HashSet<&str> {
        let nodes = Api::<Node>::all(self.term.client.clone());
        let markings = &self.plan.markings;
        let mark = async |marking: &MarkNode| {
            call(nodes.patch(&marking.node.name_any(), &patch_params(), &Patch::Merge(marking.patch()))).await
        };
        let done = report.of(markings.iter().take(BATCH).map(&mark).collect()).await;
        let failed = markings.iter().enumerate().filter(|(index, _)| done.get(*index) != Some(&true));
        failed.filter_map(|(_, marking)| marking.owner()).collect()
    }

    async fn lift_gates(&self, unready: &HashSet<&str>, report: &mut Report) {
        let is_ready = |lift: &&UngatePod| lift.after().is_none_or(|mark| !unready.contains(mark));
        let mut lifts: Vec<_> = self
            .plan
            .outcomes
            .iter()
            .flat_map(|outcome| outcome.lifts.iter().filter(is_ready).enumerate())
            .collect();
        lifts.sort_by_key(|(turn, _)| *turn);
        lifts.truncate(BATCH);
        let done = report.of(lifts.iter().map(|(_, lift)| self.lift(lift)).collect()).await;
        report.lifted = lifts
            .iter()
            .zip(done)
            .filter(|(_, done)| *done)
            .filter_map(|((_, lift), _)| lift.pod.uid())
            .collect();
    }

    async fn lift(&self, lift: &UngatePod) -> Result<Pod, ApiError> {
        call(self.api(&*lift.pod).patch(
            &lift.pod.name_any(),
            &patch_params(),
            &Patch::Json::<()>(lift.patch()),
        ))
        .await
    }

    /// Deleting a Job spends no restart, where deleting its pods would spend its `backoffLimit`.
    async fn make_yield(&self, report: &mut Report) {
        for (candidate, outcome) in self
            .snapshot
            .candidates
            .iter()
            .zip(&self.plan.outcomes)
            .filter(|(_, outcome)| outcome.verdict.yields_now)
        {
            let deleted = report
                .of(outcome
                    .unfinished_jobs
                    .iter()
                    .map(|job| self.delete_job(job, outcome.verdict.parked))
                    .collect())
                .await;
            if let Some(coordinator) =
                self.coordinators.coordinator(&key_of(&candidate.jobset)).filter(|_| !deleted.contains(&true))
            {
                coordinator.cancel_yield();
            }
        }
    }

    /// A parked Job lingers, so it first lets go of its pods: it would count their deletion as failures.
    async fn delete_job(&self, job: &Job, parks: bool) -> Result<(), ApiError> {
        if parks {
            self.patch_job(job, json!({"finalizers": [PARKED]})).await?;
        }
        let params = if parks { DeleteParams::orphan() } else { DeleteParams::background() };
        call(self.api(job).delete(&job.name_any(), &params.preconditions(only(job)))).await.map(drop)
    }

    async fn tend_parked_jobs(&self, report: &mut Report) {
        let outcomes = || {
            self.snapshot
                .candidates
                .iter()
                .map(|candidate| key_of(&candidate.jobset))
                .zip(&self.plan.outcomes)
        };
        let parked: HashSet<_> =
            outcomes().filter(|(_, outcome)| outcome.verdict.parked).map(|(key, _)| key).collect();
        let is_deleted = |left: &&ParkedJob| left.job.metadata.deletion_timestamp.is_some();

        let orphans = self
            .parked
            .iter()
            .filter(is_deleted)
            .flat_map(|left| &left.pods)
            .filter(|pod| controller(&pod.metadata).is_none());
        report.of(orphans.take(BATCH).map(|pod| self.delete_pod(pod)).collect()).await;

        let is_due =
            |left: &&ParkedJob| !parked.contains(&left.family) && (left.pods.is_empty() || !is_deleted(left));
        let releases =
            self.parked.iter().filter(is_due).map(|left| {
                self.patch_job(&left.job, json!({"$deleteFromPrimitiveList/finalizers": [PARKED]}))
            });
        report.of(releases.take(BATCH).collect()).await;

        // The Job controller backs off for up to a minute after a refusal, which outlasts the parking.
        let now = clock::now().0.as_secs();
        let is_heir = |(key, outcome): &(WorkloadKey, &Outcome)| {
            !outcome.verdict.parked && parked.iter().any(|(namespace, _)| *namespace == key.0)
        };
        let is_stale = |job: &&std::sync::Arc<Job>| {
            job.annotations()
                .get(NUDGED)
                .and_then(|at| at.parse::<u64>().ok())
                .is_none_or(|at| at.abs_diff(now) >= NUDGE_SECONDS)
        };
        let starved =
            outcomes().filter(is_heir).flat_map(|(_, outcome)| &outcome.starved_jobs).filter(is_stale);
        report
            .of(starved
                .take(BATCH)
                .map(|job| self.patch_job(job, json!({"annotations": {NUDGED: now.to_string()}})))
                .collect())
            .await;
    }

    async fn delete_pod(&self, pod: &Pod) -> Result<(), ApiError> {
        call_unless(
            OVERTAKEN,
            self.api(pod).delete(&pod.name_any(), &DeleteParams::default().preconditions(only(pod))),
        )
        .await
    }

    async fn patch_job(&self, job: &Job, mut metadata: Value) -> Result<Job, ApiError> {
        metadata["uid"] = json!(job.uid());
        call(self.api(job).patch(
            &job.name_any(),
            &patch_params(),
            &Patch::Strategic(json!({"metadata": metadata})),
        ))
        .await
    }

    fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self, object: &K) -> Api<K> {
        Api::namespaced(self.term.client.clone(), &object.namespace().unwrap_or_default())
    }
}

fn only(object: &impl ResourceExt) -> Preconditions {
    Preconditions { uid: object.uid(), resource_version: None }
}

impl Report {
    /// Runs the writes, and says of each whether it succeeded.
    async fn of<T>(&mut self, writes: Vec<impl Future<Output = Result<T, ApiError>>>) -> Vec<bool> {
        let results: Vec<_> = futures::stream::iter(writes)
            .buffered(CONCURRENCY)
            .map(|result| result.map(drop))
            .collect()
            .await;
        let note = |result: Result<(), ApiError>| match result {
            Ok(()) => {
                self.succeeded = true;
                true
            }
            Err(error) => {
                if !error.has_code(OVERTAKEN) {
                    self.error = Some(error);
                }
                false
            }
        };
        results.into_iter().map(note).collect()
    }
}

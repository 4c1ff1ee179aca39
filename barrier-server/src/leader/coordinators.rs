//! Runs one coordinator for each JobSet while this replica leads, and takes callers to theirs.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use barrier_core::text::quoted;
use barrier_kube::{
    api::{names::upstream, pod::Pod},
    workload::{WorkloadId, objects::Indexed},
};
use barrier_proto::v1::{Attach, JoinRequest, Supervisor};
use kube::{Client, ResourceExt};
use parking_lot::RwLock;
use tokio::{
    sync::watch,
    task::{AbortHandle, JoinSet},
    time::timeout,
};
use tonic::Status;
use tracing::Instrument;

use super::{
    coordinator::CoordinatorHandle,
    supervised::SupervisedMember,
    term::{Term, rethrow},
};
use crate::{
    kube::{
        cache::Cache,
        identity::{BoundPod, Verifier},
        lease::Lead,
    },
    metrics::JobSetFigures,
    rpc::{
        grpc::{Backend, Caller},
        join_streams::JoinStream,
        rank_groups::Attachment,
        supervise::Orders,
    },
};

/// During a change of leader, callers are kept waiting: backing off would cost them longer.
const HOLD: Duration = Duration::from_secs(5);

pub struct Coordinators {
    lead: watch::Sender<Lead>,
    cache: Arc<Cache>,
    verifier: Verifier,
    /// `None` unless this replica leads.
    running: RwLock<Option<HashMap<WorkloadId, Running>>>,
}

struct Running {
    /// The JobSet's.
    name: String,
    coordinator: Arc<CoordinatorHandle>,
    task: AbortHandle,
}

/// Stops every coordinator when the term ends.
struct StepDown<'a>(&'a Coordinators);

impl Coordinators {
    pub fn new(client: Client, cache: Arc<Cache>, lead: watch::Sender<Lead>) -> Self {
        Self { lead, cache, verifier: Verifier::new(client), running: RwLock::default() }
    }

    pub async fn supervise(&self, term: &Term) -> Infallible {
        let _step_down = StepDown(self);
        let mut changes = self.cache.jobsets_changed.subscribe();
        let mut tasks = JoinSet::new();
        loop {
            self.reconcile(term, &mut tasks);
            self.lead.send_replace(Lead::Here);
            tokio::select! {
                _ = changes.changed() => {}
                Some(Err(ended)) = tasks.join_next() => rethrow(ended),
            }
        }
    }

    fn reconcile(&self, term: &Term, tasks: &mut JoinSet<Infallible>) {
        let wanted: HashMap<_, _> =
            self.cache.lock().to_coordinate().map(|(id, jobset)| (id.clone(), jobset.clone())).collect();
        let mut running = self.running.write();
        let running = running.get_or_insert_default();
        running
            .extract_if(|id, _| !wanted.contains_key(id))
            .for_each(|(_, it)| it.coordinator.record_totals());
        for (id, jobset) in wanted {
            running.entry(id.clone()).or_insert_with(|| {
                let name = jobset.name_any();
                let span = tracing::info_span!("jobset", name = format!("{}/{name}", id.namespace));
                let coordinator = Arc::new(CoordinatorHandle::new(id, jobset, term.clone()));
                Running { task: tasks.spawn(coordinator.clone().run().instrument(span)), coordinator, name }
            });
        }
    }

    /// Whether no JobSet is left that could still need a coordinator.
    pub fn is_idle(&self) -> bool {
        self.running.read().as_ref().is_some_and(HashMap::is_empty)
    }

    pub fn figures(&self) -> Vec<JobSetFigures> {
        let all = Vec::from_iter(
            self.running.read().iter().flatten().map(|(_, it)| (it.coordinator.clone(), it.name.clone())),
        );
        all.iter().filter_map(|(coordinator, name)| coordinator.figures(name)).collect()
    }

    pub(super) fn get(&self, id: &WorkloadId) -> Option<Arc<CoordinatorHandle>> {
        Some(self.running.read().as_ref()?.get(id)?.coordinator.clone())
    }

    async fn authenticate(&self, caller: &Caller) -> Result<BoundPod, Status> {
        let bound = self.verifier.pod(caller.token.as_deref()).await?;
        caller.permit.authenticated();
        self.await_lead().await?;
        Ok(bound)
    }

    async fn identify(
        &self,
        bound: &BoundPod,
        gang: &str,
    ) -> Result<(Arc<CoordinatorHandle>, Arc<Pod>), Status> {
        let pod = self.cache.lock().pods.get(&*bound.uid).cloned().ok_or_else(unseen)?;
        let owner = pod.labels().get(upstream::JOBSET_NAME);
        // A replaced pod loses that label with its DNS name, and may still have a command to kill.
        if owner.map_or(!pod.is_over(), |owner| owner != gang) {
            let owner = owner.map_or("no JobSet".to_owned(), |name| format!("JobSet {}", quoted(name)));
            return Err(Status::permission_denied(format!(
                "pod {} belongs to {owner}, not to {}",
                pod.name_any(),
                quoted(gang)
            )));
        }
        let coordinator = pod.workload().and_then(|id| self.get(&id));
        let coordinator = coordinator.ok_or_else(|| {
            Status::unavailable("this pod's JobSet has ended or is gone, or has not been seen yet")
        })?;
        let _ = timeout(HOLD, coordinator.opened()).await;
        Ok((coordinator, pod))
    }

    /// For a pod that the watch does not show. One that was deleted by force may still run its command.
    async fn identify_by_record(
        &self,
        bound: &BoundPod,
        gang: &str,
    ) -> Result<(Arc<CoordinatorHandle>, Arc<Pod>), Status> {
        let is_named = |(id, running): &(&WorkloadId, &Running)| {
            *id.namespace == bound.namespace && running.name == gang
        };
        let found = self.running.read().iter().flatten().find(is_named).map(|(_, it)| it.coordinator.clone());
        let coordinator = found.ok_or_else(unseen)?;
        let _ = timeout(HOLD, coordinator.opened()).await;
        let pod = coordinator
            .with(|state| state.coordinator.recall_pod(&bound.uid))
            .flatten()
            .ok_or_else(unseen)?;
        Ok((coordinator, Arc::new(pod)))
    }

    async fn await_lead(&self) -> Result<(), Status> {
        let _ = timeout(HOLD, self.lead.subscribe().wait_for(|lead| *lead != Lead::Unsettled)).await;
        let leader = match *self.lead.borrow() {
            Lead::Here => return Ok(()),
            Lead::Unsettled => return Err(Status::unavailable("no replica leads just now")),
            Lead::Elsewhere(leader) => leader,
        };
        let mut status = Status::unavailable("this replica is not the leader");
        if let Some(address) = leader.and_then(|leader| leader.to_string().parse().ok()) {
            status.metadata_mut().insert(barrier_proto::LEADER_KEY, address);
        }
        Err(status)
    }
}

impl Backend for Coordinators {
    type Supervised = SupervisedMember;

    async fn seat(self: &Arc<Self>, caller: Caller, request: JoinRequest) -> Result<JoinStream, Status> {
        let found = async { self.identify(&self.authenticate(&caller).await?, &request.gang).await }.await;
        let seated =
            found.and_then(|(coordinator, pod)| coordinator.join(&pod, &request.member, request.nonce));
        seated.inspect_err(
            |refusal| tracing::debug!(caller = %caller.address, "not seated: {}", refusal.message()),
        )
    }

    async fn attach(&self, caller: Caller, attach: Attach) -> Result<Attachment, Status> {
        let (coordinator, pod) = self.identify(&self.authenticate(&caller).await?, &attach.gang).await?;
        coordinator.attach(&pod, &attach)
    }

    async fn supervise(
        self: &Arc<Self>,
        caller: Caller,
        who: Supervisor,
    ) -> Result<(SupervisedMember, Orders), Status> {
        let bound = self.authenticate(&caller).await?;
        let is_seen = self.cache.lock().pods.contains_key(&*bound.uid);
        let (coordinator, pod) = match is_seen {
            true => self.identify(&bound, &who.gang).await?,
            false => self.identify_by_record(&bound, &who.gang).await?,
        };
        Ok(SupervisedMember::new(coordinator, pod, who.member))
    }
}

fn unseen() -> Status {
    Status::unavailable("the coordinator has not seen this pod yet")
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
        self.coordinator.close();
    }
}

impl Drop for StepDown<'_> {
    fn drop(&mut self) {
        self.0.lead.send_replace(Lead::Unsettled);
        *self.0.running.write() = None;
    }
}

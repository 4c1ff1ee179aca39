//! Keeps a JobSet's Barrier object true.

use std::{convert::Infallible, sync::Arc, time::Duration};

use barrier_k8s::api::{
    barrier::{Barrier, BarrierSpec, BarrierStatus},
    pod::controller_uid,
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PostParams, Preconditions},
};
use serde_json::json;
use tokio::{
    sync::{Semaphore, watch},
    time::sleep,
};

use super::Coordinator;
use crate::kube::api::{ApiError, Retry, call, owned_by, patch_params};

const WRITE_INTERVAL: Duration = Duration::from_secs(1);
/// For all JobSets together, so that statuses do not crowd out releases and the Lease at the API server.
static WRITES: Semaphore = Semaphore::const_new(16);

/// It compares with what the watch shows, and the watch wakes it, so it always ends on the true value.
pub async fn keep_reporting(
    coordinator: &Coordinator,
    mut observed: watch::Receiver<Option<Arc<BarrierStatus>>>,
) -> Infallible {
    let barriers = Api::namespaced(coordinator.term.client.clone(), &coordinator.key.0);
    let mut changes = coordinator.changed.subscribe();
    let mut retry = Retry::new("write the Barrier");
    // The last write, and the version that the watch showed before it.
    let mut written = None;
    loop {
        let barrier = current(coordinator);
        let shown = barrier.as_ref().and_then(|barrier| barrier.status.as_ref());
        let version = barrier.as_ref().and_then(|barrier| barrier.resource_version());
        let status = observed.borrow_and_update().clone();
        let is_news = |status: &Arc<BarrierStatus>| match &written {
            Some((last, before)) if *before == version => last != status,
            _ => shown != Some(status),
        };
        if let Some(status) = status.filter(is_news) {
            let turn = WRITES.acquire().await;
            // It runs from the write's start, or a slow API server would delay the next one twice over.
            let interval = sleep(WRITE_INTERVAL);
            let outcome = write(coordinator, &barriers, barrier.clone(), &status).await;
            drop(turn);
            if let Err(error) = outcome {
                written = None;
                tokio::join!(retry.after(error), interval);
                continue;
            }
            // With no Barrier before, its deletion could not be told from a watch that lags.
            written = version.is_some().then_some((status, version));
            retry.reset();
            interval.await;
            continue;
        }
        // Comparing costs O(slices), so it must not run for each arrival.
        sleep(WRITE_INTERVAL / 20).await;
        tokio::select! {
            _ = observed.changed() => {}
            _ = changes.changed() => {}
        }
    }
}

pub fn current(coordinator: &Coordinator) -> Option<Arc<Barrier>> {
    coordinator.term.cache.lock().families.get(&coordinator.key)?.barrier.clone()
}

async fn write(
    coordinator: &Coordinator,
    barriers: &Api<Barrier>,
    seen: Option<Arc<Barrier>>,
    status: &BarrierStatus,
) -> Result<(), ApiError> {
    let uid = match seen {
        Some(barrier) => barrier.uid(),
        None => create(coordinator, barriers).await?.uid(),
    };
    let operations = vec![
        json_patch::PatchOperation::Test(json_patch::TestOperation {
            path: json_patch::jsonptr::PointerBuf::from_tokens(["metadata", "uid"]),
            value: json!(uid),
        }),
        json_patch::PatchOperation::Add(json_patch::AddOperation {
            path: json_patch::jsonptr::PointerBuf::from_tokens(["status"]),
            value: json!(status),
        }),
    ];
    let patch = Patch::Json::<()>(json_patch::Patch(operations));
    call(barriers.patch_status(&coordinator.jobset.name_any(), &patch_params(), &patch)).await.map(drop)
}

async fn create(coordinator: &Coordinator, barriers: &Api<Barrier>) -> Result<Barrier, ApiError> {
    let name = coordinator.jobset.name_any();
    match call(barriers.get_opt(&name)).await? {
        Some(ours) if controller_uid(&ours.metadata) == Some(&coordinator.key.1) => return Ok(ours),
        // That of an earlier JobSet of this name, which the garbage collector has not reached.
        Some(stale) => {
            let only_that_one = DeleteParams::default()
                .preconditions(Preconditions { uid: stale.uid(), resource_version: None });
            call(barriers.delete(&name, &only_that_one)).await?;
        }
        None => {}
    }
    let barrier =
        Barrier { metadata: owned_by(&coordinator.jobset, name), spec: BarrierSpec::default(), status: None };
    call(barriers.create(&PostParams::default(), &barrier)).await
}

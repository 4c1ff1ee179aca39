//! The mutating webhook on JobSets.
//!
//! An injection tells of its namespace, so only the [secret path](crate::kube::trust) gets one. The open path serves
//! updates, which read nothing, and refuses a new JobSet that the secret path has not seen.

mod namespaces;

use std::sync::Arc;

use axum::{
    Json, Router,
    body::Body,
    extract::{Path, State},
    http::StatusCode,
    routing::post,
};
use barrier_inject::{Installation, Refusal, Warnings};
use barrier_kube::api::names::{CONFIG_MAP, OTHER_CONFIG_MAP};
use barrier_kube::{
    call::{ApiCall, Response},
    retry::FailureKind,
};
use futures::StreamExt;
use k8s_openapi::{ByteString, api::core::v1::ServiceAccount};
use kube::{Api, Client, api::ObjectMeta};
use namespaces::{Contents, Namespaces};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{
    kube::{
        api::{ApiError, call},
        cache::Cache,
        trust::{INJECT_PATH, Trust},
    },
    leader::agent_config::Slot,
    leader::calls,
    metrics::METRICS,
};

/// An object and its old version, each at the API server's limit of 3 MiB.
const MAX_BODY_BYTES: usize = 7 << 20;
/// For all the bodies that are being read or reviewed, each with what its values take once parsed.
const BUDGET_BYTES: usize = 64 << 20;
const BYTES_A_VALUE: usize = size_of::<Value>();
const MAX_ACCOUNTS: usize = 16;
/// Tells the chart's later webhooks that a JobSet has been reviewed. The API server sets its own generation afterwards.
const REVIEWED_GENERATION: i64 = -1;
const NOT_REVIEWED: &str =
    "the server could not be asked to add the agent: try again, and if that fails run kubectl barrier doctor";

struct Webhook {
    client: Client,
    cache: Arc<Cache>,
    namespaces: Namespaces,
    budget: Semaphore,
    installation: Installation,
    trust: Trust,
}

#[derive(Deserialize)]
struct Review {
    request: Request,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    uid: String,
    namespace: String,
    object: Value,
    old_object: Option<Value>,
}

pub fn routes(client: Client, cache: Arc<Cache>, installation: Installation, trust: Trust) -> Router {
    let namespaces = Namespaces::new(client.clone(), cache.clone());
    let webhook =
        Webhook { client, cache, namespaces, budget: Semaphore::new(BUDGET_BYTES), installation, trust };
    let routes = Router::new().route(&format!("{INJECT_PATH}{{secret}}"), post(review));
    routes.route("/mutate", post(review)).with_state(Arc::new(webhook))
}

type Rejection = (StatusCode, String);

async fn read(body: Body, budget: &Semaphore) -> Result<(Review, Option<SemaphorePermit<'_>>), Rejection> {
    let (mut chunks, mut bytes, mut spent) = (body.into_data_stream(), Vec::new(), None::<SemaphorePermit>);
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
        if bytes.len() + chunk.len() > MAX_BODY_BYTES {
            return Err((StatusCode::PAYLOAD_TOO_LARGE, format!("a review may have {MAX_BODY_BYTES} bytes")));
        }
        let busy = |_| {
            (StatusCode::SERVICE_UNAVAILABLE, format!("the {BUDGET_BYTES} bytes for reviews are used up"))
        };
        let values = chunk.iter().filter(|byte| b",[{".contains(byte)).count();
        let more = budget.try_acquire_many((chunk.len() + values * BYTES_A_VALUE) as u32).map_err(busy)?;
        match &mut spent {
            Some(all) => all.merge(more),
            None => spent = Some(more),
        }
        bytes.extend(chunk);
    }
    let review = serde_json::from_slice(&bytes)
        .map_err(|error| (StatusCode::BAD_REQUEST, format!("this is no AdmissionReview: {error}")))?;
    Ok((review, spent))
}

async fn review(
    State(webhook): State<Arc<Webhook>>,
    secret: Option<Path<String>>,
    body: Body,
) -> Result<Json<Value>, Rejection> {
    let is_api_server = match secret {
        Some(Path(secret)) => webhook.trust.is_secret(&secret).await,
        None => false,
    };
    let (Review { request }, _spent) =
        read(body, &webhook.budget).await.inspect_err(|_| METRICS.refused("limit"))?;
    let mut jobset = request.object.clone();
    let mut response = match webhook.mutate(&request, &mut jobset, is_api_server).await {
        Ok(warnings) => {
            let patch = json!(json_patch::diff(&request.object, &jobset)).to_string();
            json!({"allowed": true, "warnings": warnings, "patchType": "JSONPatch", "patch": ByteString(patch.into_bytes())})
        }
        Err((code, message)) => json!({"allowed": false, "status": {"code": code, "message": message}}),
    };
    response["uid"] = request.uid.into();
    Ok(Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})))
}

impl Webhook {
    async fn mutate(
        &self,
        request: &Request,
        jobset: &mut Value,
        is_api_server: bool,
    ) -> Result<Warnings, (u16, String)> {
        let outcome = match &request.old_object {
            Some(stored) => barrier_inject::on_update(jobset, stored),
            None if is_api_server => self.create(&request.namespace, jobset).await?,
            None => return Err((503, NOT_REVIEWED.into())),
        };
        outcome.inspect_err(|_| METRICS.refused("webhook")).map_err(|refusal| (400, refusal.0.join("; ")))
    }

    async fn create(
        &self,
        namespace: &str,
        jobset: &mut Value,
    ) -> Result<Result<Warnings, Refusal>, (u16, String)> {
        let slot = async |name| {
            let slot = Slot::read(&self.client, &self.cache, namespace, name).await;
            slot.map_err(|error| (503, format!("cannot look for the ConfigMap {name}: {error}")))
        };
        let ((metadata, mut installation), usual) =
            tokio::try_join!(self.read_namespace(namespace, jobset), slot(CONFIG_MAP))?;
        installation.is_config_map_taken = usual.is_taken();
        let mut outcome = barrier_inject::on_create(jobset, &metadata, &installation);
        if outcome.is_ok() && barrier_inject::has_spares(jobset) {
            installation.owners_queue = self.owners_queue(namespace, jobset).await?;
            outcome = barrier_inject::on_create(jobset, &metadata, &installation);
        }
        if outcome.is_ok() && barrier_inject::needs_config_map(jobset) {
            let slot = if usual.is_taken() { slot(OTHER_CONFIG_MAP).await? } else { usual };
            if let Some(why) = slot.refusal(&self.client).await {
                return Ok(Err(why.into()));
            }
        }
        if let Some(metadata) = jobset.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.insert("generation".into(), REVIEWED_GENERATION.into());
        }
        Ok(outcome)
    }

    async fn owners_queue(
        &self,
        namespace: &str,
        jobset: &Value,
    ) -> Result<Option<&'static str>, (u16, String)> {
        let Ok(mut jobset) = barrier_inject::read(jobset) else { return Ok(None) };
        jobset.metadata.namespace = Some(namespace.into());
        match calls::make(self.client.clone(), ApiCall::ReadOwner(jobset.into())).await.result {
            Ok(Response::Labels(labels)) => Ok(barrier_planner::queue_of(&labels)),
            Err(failure) if failure.kind == FailureKind::Unavailable => {
                Err((503, format!("cannot read the JobSet's owner: {}", failure.message)))
            }
            _ => Ok(None),
        }
    }

    async fn read_namespace(
        &self,
        name: &str,
        jobset: &Value,
    ) -> Result<(ObjectMeta, Installation), (u16, String)> {
        let Contents { metadata, limit_ranges, quotas } =
            self.namespaces.get(name).await.map_err(|why| (503, why))?;
        let installation = self.with_accounts(name, jobset).await;
        let installation =
            installation.map_err(|error| (503, format!("cannot read a ServiceAccount: {error}")))?;
        Ok((metadata, Installation { limit_ranges, quotas, ..installation }))
    }

    async fn with_accounts(&self, namespace: &str, jobset: &Value) -> Result<Installation, ApiError> {
        let mut installation = self.installation.clone();
        if installation.pull_secrets.is_empty() {
            return Ok(installation);
        }
        let accounts = Api::<ServiceAccount>::namespaced(self.client.clone(), namespace);
        for name in barrier_inject::service_accounts(jobset).into_iter().take(MAX_ACCOUNTS) {
            let secrets = call(accounts.get_opt(&name)).await?.and_then(|account| account.image_pull_secrets);
            installation
                .account_secrets
                .insert(name, secrets.into_iter().flatten().map(|secret| secret.name).collect());
        }
        Ok(installation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_endless_body_or_one_too_many_is_refused_and_gives_its_bytes_back() {
        let endless = || {
            Body::from_stream(futures::stream::repeat(Ok::<_, std::convert::Infallible>(vec![b' '; 1 << 20])))
        };
        let budget = Semaphore::new(BUDGET_BYTES);
        let refusal = async |body| read(body, &budget).await.err().unwrap().0;
        assert_eq!(refusal(endless()).await, StatusCode::PAYLOAD_TOO_LARGE);
        assert_eq!(refusal(Body::from("[]")).await, StatusCode::BAD_REQUEST);
        assert_eq!(refusal(Body::from("0,".repeat(3 << 20))).await, StatusCode::SERVICE_UNAVAILABLE);
        let _others = budget.try_acquire_many(BUDGET_BYTES as u32 - 1).unwrap();
        assert_eq!(refusal(endless()).await, StatusCode::SERVICE_UNAVAILABLE);
    }
}

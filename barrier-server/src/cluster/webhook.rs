//! The mutating webhook on JobSets.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    routing::post,
};
use barrier_k8s::inject::{self, Installation, Warnings};
use k8s_openapi::{
    ByteString,
    api::{admissionregistration::v1::MutatingWebhookConfiguration, core::v1::Namespace},
};
use kube::{Api, Client, api::Patch};
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{ApiError, Retry, call, patch_params};
use crate::metrics::METRICS;

/// An object and its old version, each at the API server's limit of 3 MiB.
const MAX_BODY_BYTES: usize = 7 << 20;
const TRUST_CHECK: Duration = Duration::from_secs(10);

struct Webhook {
    namespaces: Api<Namespace>,
    installation: Installation,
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

pub fn routes(client: Client, installation: Installation) -> Router {
    let webhook = Arc::new(Webhook { namespaces: Api::all(client), installation });
    Router::new()
        .route("/mutate", post(review))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(webhook)
}

async fn review(State(webhook): State<Arc<Webhook>>, Json(Review { request }): Json<Review>) -> Json<Value> {
    let mut jobset = request.object.clone();
    let mut response = match webhook.mutate(&request, &mut jobset).await {
        Ok(warnings) => {
            let patch = json!(json_patch::diff(&request.object, &jobset)).to_string();
            json!({"allowed": true, "warnings": warnings, "patchType": "JSONPatch", "patch": ByteString(patch.into_bytes())})
        }
        Err((code, message)) => json!({"allowed": false, "status": {"code": code, "message": message}}),
    };
    response["uid"] = request.uid.into();
    Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}

impl Webhook {
    async fn mutate(&self, request: &Request, jobset: &mut Value) -> Result<Warnings, (u16, String)> {
        let outcome = match &request.old_object {
            Some(stored) => inject::on_update(jobset, stored),
            None => {
                // Read afresh: a script may label a Namespace and create its JobSet in the same instant.
                let namespace = call(self.namespaces.get_metadata(&request.namespace)).await;
                let namespace =
                    namespace.map_err(|error| (503, format!("cannot read the Namespace: {error}")))?;
                inject::on_create(jobset, &namespace.metadata, &self.installation)
            }
        };
        outcome.inspect_err(|_| METRICS.refused("webhook")).map_err(|refusal| (400, refusal.0.join("; ")))
    }
}

/// Puts our CA into the webhook configuration, then returns a task that keeps it there.
pub async fn keep_trusted(client: Client, name: String, ca: String) -> impl Future<Output = Infallible> {
    let configurations = Api::all(client);
    let what = format!("put the CA into the MutatingWebhookConfiguration {name}");
    let ca = ByteString(ca.into_bytes());
    Retry::new(&what).until_done(|| trust(&configurations, &name, &ca)).await;
    async move {
        loop {
            tokio::time::sleep(TRUST_CHECK).await;
            Retry::new(&what).until_done(|| trust(&configurations, &name, &ca)).await;
        }
    }
}

async fn trust(
    configurations: &Api<MutatingWebhookConfiguration>,
    name: &str,
    ca: &ByteString,
) -> Result<(), ApiError> {
    let webhooks = call(configurations.get(name)).await?.webhooks.unwrap_or_default();
    let untrusting = webhooks.iter().filter(|webhook| webhook.client_config.ca_bundle.as_ref() != Some(ca));
    let patches: Vec<_> =
        untrusting.map(|webhook| json!({"name": webhook.name, "clientConfig": {"caBundle": ca}})).collect();
    if !patches.is_empty() {
        call(configurations.patch(name, &patch_params(), &Patch::Strategic(json!({"webhooks": patches}))))
            .await?;
    }
    Ok(())
}

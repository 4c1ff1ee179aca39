//! How the API server and the webhook know each other: by our CA, and by a secret path that only the API server calls.
//!
//! A managed API server presents no certificate. The path is only in webhooks whose failures are ignored, because the
//! API server quotes the address of any other to the user whose request has failed.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow};
use barrier_core::Fingerprint;
use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{MutatingWebhook, MutatingWebhookConfiguration},
};
use kube::{Api, Client, ResourceExt, api::Patch};
use parking_lot::RwLock;
use serde_json::json;
use tokio::sync::Mutex;

use super::api::{Retry, call, patch_params};

/// What the secret follows in the path.
pub const INJECT_PATH: &str = "/inject/";
/// Callers with a wrong secret cause a read of the configuration this often at most.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Trust {
    configurations: Api<MutatingWebhookConfiguration>,
    name: String,
    may_patch: bool,
    secret: Arc<RwLock<Option<String>>>,
    looked: Arc<Mutex<Option<Instant>>>,
}

impl Trust {
    pub fn new(client: Client, name: &str, may_patch: bool) -> Self {
        Self {
            configurations: Api::all(client),
            name: name.into(),
            may_patch,
            secret: Arc::default(),
            looked: Arc::default(),
        }
    }

    /// Each rendering of the chart may make up a new secret.
    pub async fn is_secret(&self, presented: &str) -> bool {
        if self.is_known(presented) {
            return true;
        }
        let mut looked = self.looked.lock().await;
        if looked.is_none_or(|at| at.elapsed() >= LOOK_AGAIN_AFTER) {
            let webhooks = call(self.configurations.get(&self.name)).await.ok().and_then(|it| it.webhooks);
            if let Some(stored) = webhooks.iter().flatten().find_map(secret_of) {
                *self.secret.write() = Some(stored.to_owned());
            }
            *looked = Some(Instant::now());
        }
        self.is_known(presented)
    }

    fn is_known(&self, presented: &str) -> bool {
        let equals = |secret: &String| {
            aws_lc_rs::constant_time::verify_slices_are_equal(secret.as_bytes(), presented.as_bytes()).is_ok()
        };
        self.secret.read().as_ref().is_some_and(equals)
    }

    pub async fn establish(&self, bundle: &str) {
        Retry::new(format!("use the MutatingWebhookConfiguration {}", self.name))
            .until_done(|| self.set(bundle))
            .await;
    }

    /// Learns the secret, and puts it and the CA where they are missing.
    pub async fn set(&self, bundle: &str) -> anyhow::Result<()> {
        let configuration = call(self.configurations.get(&self.name)).await?;
        let webhooks = configuration.webhooks.as_deref().unwrap_or_default();
        let stored = webhooks.iter().find_map(secret_of).map(str::to_owned);
        if !self.may_patch {
            *self.secret.write() = Some(stored.context("it has no secret path: upgrade the chart")?);
            return Ok(());
        }
        let known = stored.or_else(|| self.secret.read().clone());
        let secret = known.map_or_else(new_secret, Ok)?;
        *self.secret.write() = Some(secret.clone());

        let bundle = ByteString(bundle.into());
        let patch = |webhook: &MutatingWebhook| {
            let mut config = json!({"caBundle": bundle});
            let lacks_path =
                webhook.failure_policy.as_deref() == Some("Ignore") && secret_of(webhook) != Some(&secret);
            if lacks_path {
                config["service"] = json!({"path": format!("{INJECT_PATH}{secret}")});
            }
            let is_stale = lacks_path || webhook.client_config.ca_bundle.as_ref() != Some(&bundle);
            is_stale.then(|| json!({"name": webhook.name, "clientConfig": config}))
        };
        let patches: Vec<_> = webhooks.iter().filter_map(patch).collect();
        if !patches.is_empty() {
            // Of replicas that race, one sets its secret, and the others read it on their next try.
            let metadata = json!({"resourceVersion": configuration.resource_version()});
            let patch = Patch::Strategic(json!({"metadata": metadata, "webhooks": patches}));
            call(self.configurations.patch(&self.name, &patch_params(), &patch)).await?;
        }
        Ok(())
    }
}

fn secret_of(webhook: &MutatingWebhook) -> Option<&str> {
    webhook.client_config.service.as_ref()?.path.as_ref()?.strip_prefix(INJECT_PATH)
}

fn new_secret() -> anyhow::Result<String> {
    let mut bytes = [0; 16];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| anyhow!("the system gives no random numbers"))?;
    Ok(Fingerprint::<16>::of(bytes).to_string())
}

//! The CA bundle in the webhook's configuration.

use k8s_openapi::{ByteString, api::admissionregistration::v1::MutatingWebhookConfiguration};
use kube::{Api, Client, api::Patch};
use serde_json::json;

use super::api::{ApiError, Retry, call, patch_params};

/// Tells the API server which CA to trust.
pub struct Trust {
    configurations: Api<MutatingWebhookConfiguration>,
    name: String,
}

impl Trust {
    pub async fn establish(client: Client, name: &str, bundle: &str) -> Self {
        let trust = Self { configurations: Api::all(client), name: name.into() };
        Retry::new(format!("put the CA into the MutatingWebhookConfiguration {name}"))
            .until_done(|| trust.set(bundle))
            .await;
        trust
    }

    pub async fn set(&self, bundle: &str) -> Result<(), ApiError> {
        let bundle = ByteString(bundle.into());
        let webhooks = call(self.configurations.get(&self.name)).await?.webhooks.unwrap_or_default();
        let untrusting =
            webhooks.iter().filter(|webhook| webhook.client_config.ca_bundle.as_ref() != Some(&bundle));
        let patches: Vec<_> = untrusting
            .map(|webhook| json!({"name": webhook.name, "clientConfig": {"caBundle": bundle}}))
            .collect();
        if !patches.is_empty() {
            call(self.configurations.patch(
                &self.name,
                &patch_params(),
                &Patch::Strategic(json!({"webhooks": patches})),
            ))
            .await?;
        }
        Ok(())
    }
}

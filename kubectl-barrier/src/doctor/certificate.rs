//! The certificate that the webhook and the gRPC port share.

use k8s_openapi::{
    api::core::v1::Secret,
    jiff::{SignedDuration, Timestamp},
};
use kube::Api;
use x509_parser::pem::Pem;

use super::model::{Cluster, REAPPLY, Verdict, failed, skip, warning};
use crate::{
    cluster::call,
    installed::{self, NAME, flag},
};

/// cert-manager renews a certificate of 90 days when 30 are left.
const SOON: SignedDuration = SignedDuration::from_hours(7 * 24);

pub async fn check(cluster: &Cluster) -> anyhow::Result<Verdict> {
    let Some(configuration) = installed::webhook_configuration(&cluster.client).await? else {
        return Ok(failed(
            format!("there is no MutatingWebhookConfiguration {NAME} to hold its CA"),
            REAPPLY,
        ));
    };
    let Some(deployment) = cluster.deployment().await? else { return skip("it needs the Deployment") };
    let own = format!("{NAME}-ca");
    let (name, ca_key, renew) = match flag(&deployment, "--tls-secret") {
        Some(name) => (
            name,
            "ca.crt",
            "put a valid tls.crt, tls.key and ca.crt into it, which the servers read within seconds",
        ),
        None => {
            (own.as_str(), "tls.crt", "delete any Secret of that name, and a running server makes a new one")
        }
    };
    let secrets = Api::<Secret>::namespaced(cluster.client.clone(), &cluster.server_namespace);
    let data = call(secrets.get_opt(name)).await?.and_then(|secret| secret.data).unwrap_or_default();
    let read = |key: &str| data.get(key).map(|pem| certificates(&pem.0)).unwrap_or_default();
    let (served, authorities) = (read("tls.crt"), read(ca_key));
    let Some((ca, (_, expiry))) = authorities.first().zip(served.first()) else {
        return Ok(failed(format!("the Secret {name} is missing, or lacks a certificate"), renew));
    };

    let expiry = *expiry.min(&ca.1);
    let (left, day) = (expiry.duration_since(Timestamp::now()), expiry.strftime("%Y-%m-%d"));
    if left.is_negative() {
        return Ok(failed(format!("the certificate in the Secret {name} expired on {day}"), renew));
    }
    let mut bundles = configuration.webhooks.into_iter().flatten().map(|it| it.client_config.ca_bundle);
    if !bundles.all(|bundle| certificates(&bundle.unwrap_or_default().0).contains(ca)) {
        return Ok(failed(
            format!("the webhook's caBundle lacks the CA of the Secret {name}"),
            "a running server writes it within seconds, unless cert-manager or tls.caBundle is to. If a tool such as Argo CD reverts that, have it ignore the field",
        ));
    }
    Ok(match left < SOON {
        true => warning(format!("the certificate in the Secret {name} expires on {day}"), renew),
        false => Verdict::Passed(format!("the webhook trusts the Secret {name}, valid until {day}")),
    })
}

/// Each one's bytes, and when it expires.
fn certificates(pem: &[u8]) -> Vec<(Vec<u8>, Timestamp)> {
    let read = |block: Pem| {
        let expiry = block.parse_x509().ok()?.validity().not_after.timestamp();
        // Some CAs write the last second of 9999, which is past the range of a Timestamp.
        Some((block.contents, Timestamp::from_second(expiry).unwrap_or(Timestamp::MAX)))
    };
    Pem::iter_from_buffer(pem).map_while(Result::ok).filter_map(read).collect()
}

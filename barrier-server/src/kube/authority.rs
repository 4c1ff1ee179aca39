//! The server's certificate and the CA that callers trust, from a Secret that is read again and again.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::sign::CertifiedKey;
use tokio::{sync::watch, time::sleep};

use super::{
    api::{Retry, call},
    trust::Trust,
};
use crate::rpc::tls::{Served, certified_key};

const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";
const CA: &str = "ca.crt";
const REREAD: Duration = Duration::from_secs(5);
/// How long a replaced CA stays trusted, for replicas that still serve its certificate.
const OVERLAP: Duration = Duration::from_secs(60);

pub enum Source {
    /// A CA of our own, made if it is missing, from which each replica issues its certificate.
    OwnCa(Box<ObjectMeta>),
    /// The name of a Secret that somebody else keeps, such as cert-manager.
    Supplied(String),
}

pub struct Authority {
    secret: SecretReader,
    read: Data,
    ca: String,
    replaced: Option<(String, Instant)>,
    pub served: Arc<Served>,
    /// The PEM certificates that callers are to trust.
    pub bundle: watch::Sender<String>,
}

struct SecretReader {
    secrets: Api<Secret>,
    source: Source,
    server_name: String,
}

type Data = BTreeMap<String, ByteString>;

impl Authority {
    pub async fn load(client: &Client, source: Source, server_name: String) -> Self {
        let secret = SecretReader { secrets: Api::default_namespaced(client.clone()), source, server_name };
        let load = async || {
            let data = secret.read().await?;
            secret.open(&data).map(|opened| (data, opened))
        };
        let (read, (key, ca)) = secret.retry().until_done(load).await;
        Self {
            secret,
            read,
            served: Served::new(key),
            bundle: watch::Sender::new(ca.clone()),
            ca,
            replaced: None,
        }
    }

    /// Follows the Secret, and keeps the bundle in the webhook's configuration. A bad Secret changes nothing.
    pub async fn keep_fresh(mut self, webhook: Option<Trust>) -> Infallible {
        let mut retry = self.secret.retry();
        loop {
            sleep(REREAD).await;
            match self.refresh(webhook.as_ref()).await {
                Ok(()) => retry.reset(),
                Err(error) => retry.after(format!("{error:#}")).await,
            }
        }
    }

    async fn refresh(&mut self, webhook: Option<&Trust>) -> anyhow::Result<()> {
        let data = self.secret.read().await;
        let changed = data
            .and_then(|data| (data != self.read).then(|| Ok((self.secret.open(&data)?, data))).transpose());
        if let Ok(Some(((_, ca), _))) = &changed
            && *ca != self.ca
        {
            self.replaced = Some((std::mem::replace(&mut self.ca, ca.clone()), Instant::now()));
        }
        self.replaced.take_if(|(_, since)| since.elapsed() > OVERLAP);
        let bundle = format!("{}{}", self.ca, self.replaced.as_ref().map_or("", |(old, _)| old));
        // Trusted first, served second.
        if let Some(webhook) = webhook {
            webhook.set(&bundle).await?;
        }
        self.bundle.send_if_modified(|published| std::mem::replace(published, bundle.clone()) != bundle);
        if let Some(((key, _), data)) = changed? {
            self.served.replace(key);
            self.read = data;
            tracing::info!("serving a new certificate");
        }
        Ok(())
    }
}

impl SecretReader {
    fn retry(&self) -> Retry {
        Retry::new(format!("use the Secret {}", self.name()))
    }

    fn name(&self) -> &str {
        match &self.source {
            Source::OwnCa(metadata) => metadata.name.as_deref().unwrap_or_default(),
            Source::Supplied(name) => name,
        }
    }

    async fn read(&self) -> anyhow::Result<Data> {
        let secret = match (call(self.secrets.get_opt(self.name())).await?, &self.source) {
            (Some(secret), _) => secret,
            // Of replicas that race, one creates it and the others read it on their next try.
            (None, Source::OwnCa(metadata)) => {
                call(self.secrets.create(&PostParams::default(), &new_ca(metadata)?)).await?
            }
            (None, Source::Supplied(_)) => anyhow::bail!("it does not exist"),
        };
        Ok(secret.data.unwrap_or_default())
    }

    /// The certificate to serve, and its CA.
    fn open(&self, data: &Data) -> anyhow::Result<(Arc<CertifiedKey>, String)> {
        let field = |key: &str| {
            let text = data
                .get(key)
                .and_then(|bytes| str::from_utf8(&bytes.0).ok())
                .filter(|text| text.contains("-----BEGIN"));
            text.map(|text| format!("{}\n", text.trim_end()))
                .with_context(|| format!("it has no PEM text in {key}"))
        };
        match self.source {
            Source::Supplied(_) => Ok((certified_key(&field(CERTIFICATE)?, &field(KEY)?)?, field(CA)?)),
            Source::OwnCa(_) => {
                let issue =
                    || anyhow::Ok((self.issue(&field(CERTIFICATE)?, &field(KEY)?)?, field(CERTIFICATE)?));
                issue().map_err(|error| anyhow::anyhow!("{error}: delete it to get a new CA"))
            }
        }
    }

    /// The certificate does not expire: its key lives only in memory, beside that of the CA itself.
    fn issue(&self, ca: &str, ca_key: &str) -> anyhow::Result<Arc<CertifiedKey>> {
        let issuer = Issuer::from_ca_cert_pem(ca, KeyPair::from_pem(ca_key)?)?;
        let mut params = CertificateParams::new([self.server_name.clone()])?;
        params.distinguished_name.push(DnType::CommonName, "jobset-barrier");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        certified_key(&params.signed_by(&key, &issuer)?.pem(), &key.serialize_pem())
    }
}

fn new_ca(metadata: &ObjectMeta) -> anyhow::Result<Secret> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "jobset-barrier CA");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let key = new_key()?;
    let fields = [(CERTIFICATE, params.self_signed(&key)?.pem()), (KEY, key.serialize_pem())];
    Ok(Secret {
        metadata: metadata.clone(),
        type_: Some("kubernetes.io/tls".into()),
        data: Some(fields.map(|(key, pem)| (key.to_owned(), ByteString(pem.into_bytes()))).into()),
        ..Secret::default()
    })
}

/// rcgen's default is P-384, which makes a handshake several times as dear.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

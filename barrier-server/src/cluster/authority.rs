//! The certificate authority, kept in a Secret that all replicas share.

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
use tokio_rustls::TlsAcceptor;

use super::api::{Retry, call};
use crate::listen;

const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";

pub struct Authority {
    /// In PEM format.
    pub certificate: String,
    key: String,
    /// The Service's DNS name.
    pub server_name: String,
}

impl Authority {
    pub async fn load_or_create(client: &Client, name: &str) -> anyhow::Result<Self> {
        let secrets = Api::<Secret>::default_namespaced(client.clone());
        let secret_name = format!("{name}-ca");
        let fresh = new_secret(&secret_name)?;
        // Of replicas that race, one creates it and the others read it on their next try.
        let load = || async {
            match call(secrets.get_opt(&secret_name)).await? {
                Some(secret) => Ok(secret),
                None => call(secrets.create(&PostParams::default(), &fresh)).await,
            }
        };
        let data = Retry::new(format!("load the Secret {secret_name}"))
            .until_done(load)
            .await
            .data
            .unwrap_or_default();
        let field = |key: &str| {
            let text = data.get(key).and_then(|bytes| String::from_utf8(bytes.0.clone()).ok());
            text.with_context(|| {
                format!("the Secret {secret_name} has no PEM text in {key}: delete it to get a new CA")
            })
        };
        Ok(Self {
            certificate: field(CERTIFICATE)?,
            key: field(KEY)?,
            server_name: format!("{name}.{}.svc", client.default_namespace()),
        })
    }

    /// The certificate does not expire: its key lives only in memory, beside that of the CA itself.
    pub fn acceptor(&self) -> anyhow::Result<TlsAcceptor> {
        let issuer =
            KeyPair::from_pem(&self.key).and_then(|key| Issuer::from_ca_cert_pem(&self.certificate, key));
        let issuer = issuer.context("the CA's Secret is damaged: delete it to get a new CA")?;
        let mut params = CertificateParams::new([self.server_name.clone()])?;
        params.distinguished_name.push(DnType::CommonName, "jobset-barrier");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        listen::tls(params.signed_by(&key, &issuer)?.pem().as_bytes(), key.serialize_pem().as_bytes())
    }
}

fn new_secret(name: &str) -> anyhow::Result<Secret> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "jobset-barrier CA");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let key = KeyPair::generate()?;
    let fields = [(CERTIFICATE, params.self_signed(&key)?.pem()), (KEY, key.serialize_pem())];
    Ok(Secret {
        metadata: ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() },
        type_: Some("kubernetes.io/tls".into()),
        data: Some(fields.map(|(key, pem)| (key.to_owned(), ByteString(pem.into_bytes()))).into()),
        ..Secret::default()
    })
}

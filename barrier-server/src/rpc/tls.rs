//! A server certificate that can be replaced while it is served.

use std::sync::Arc;

use anyhow::Context;
use aws_lc_rs::signature::Ed25519KeyPair;
use barrier_core::token;
use parking_lot::RwLock;
use rcgen::{CertificateParams, DnType, KeyPair};
use rustls::{
    CipherSuite, ServerConfig,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio_rustls::TlsAcceptor;

#[derive(Debug)]
pub struct Served(RwLock<Arc<CertifiedKey>>);

pub fn certified_key(chain_pem: &str, key_pem: &str) -> anyhow::Result<Arc<CertifiedKey>> {
    let chain = CertificateDer::pem_slice_iter(chain_pem.as_bytes()).collect::<Result<Vec<_>, _>>().ok();
    let chain = chain.filter(|chain| !chain.is_empty()).context("the certificate is not in PEM format")?;
    let key =
        PrivateKeyDer::from_pem_slice(key_pem.as_bytes()).context("the private key is not in PEM format")?;
    Ok(Arc::new(
        CertifiedKey::from_der(chain, key, &default_provider())
            .context("the key does not suit the certificate")?,
    ))
}

/// See [`barrier_core::token`].
pub fn key_of_token(token: &str) -> anyhow::Result<Arc<CertifiedKey>> {
    let key = Ed25519KeyPair::from_seed_unchecked(&token::key_seed(token))?.to_pkcs8v1()?;
    let (key, mut params) =
        (KeyPair::try_from(key.as_ref())?, CertificateParams::new([token::SERVER_NAME.into()])?);
    params.distinguished_name.push(DnType::CommonName, token::SERVER_NAME);
    certified_key(&params.self_signed(&key)?.pem(), &key.serialize_pem())
}

impl Served {
    pub fn new(key: Arc<CertifiedKey>) -> Arc<Self> {
        Arc::new(Self(RwLock::new(key)))
    }

    /// Open connections are not affected.
    pub fn replace(&self, key: Arc<CertifiedKey>) {
        *self.0.write() = key;
    }

    pub fn acceptor(self: &Arc<Self>) -> anyhow::Result<TlsAcceptor> {
        let mut provider = default_provider();
        // Most processors have instructions for SHA-256, and none for the SHA-384 that clients would choose.
        provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
        let builder = ServerConfig::builder_with_provider(Arc::new(provider));
        let mut config = builder
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(self.clone());
        config.ignore_client_order = true;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        // Agents never resume a session.
        config.send_tls13_tickets = 0;
        Ok(TlsAcceptor::from(Arc::new(config)))
    }
}

impl ResolvesServerCert for Served {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        Some(self.0.read().clone())
    }
}

//! The members' side of [`barrier_core::token`].

use std::{error::Error, io};

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use barrier_core::token::{SERVER_NAME, key_seed};
use rustls::pki_types::TrustAnchor;
use tonic::transport::ClientTlsConfig;

/// In DER, the start of a name that is only the common name [`SERVER_NAME`], and of an Ed25519 public key.
const BEFORE_NAME: &[u8] = b"\x31\x21\x30\x1f\x06\x03\x55\x04\x03\x0c\x18";
const BEFORE_KEY: &[u8] = b"\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

pub fn config(token: &str) -> Option<ClientTlsConfig> {
    let key = Ed25519KeyPair::from_seed_unchecked(&key_seed(token)).ok()?;
    Some(ClientTlsConfig::new().domain_name(SERVER_NAME).trust_anchor(TrustAnchor {
        subject: [BEFORE_NAME, SERVER_NAME.as_bytes()].concat().into(),
        subject_public_key_info: [BEFORE_KEY, key.public_key().as_ref()].concat().into(),
        name_constraints: None,
    }))
}

/// Whether a connection has failed because the server has another key.
pub fn is_mismatch(error: &(dyn Error + 'static)) -> bool {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    let mut of_tls = causes.filter_map(|error| error.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref());
    of_tls.any(|error| matches!(error, rustls::Error::InvalidCertificate(_)))
}

//! The members' side of [`barrier_core::token`].

use std::io;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use barrier_core::token::{SERVER_NAME, key_seed};
use rustls::{RootCertStore, pki_types::TrustAnchor};

use crate::channel::Tls;

/// In DER, the start of a name that is only the common name [`SERVER_NAME`], and of an Ed25519 public key.
const BEFORE_NAME: &[u8] = b"\x31\x21\x30\x1f\x06\x03\x55\x04\x03\x0c\x18";
const BEFORE_KEY: &[u8] = b"\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

pub fn config(token: &str) -> Option<Tls> {
    let key = Ed25519KeyPair::from_seed_unchecked(&key_seed(token)).ok()?;
    let anchor = TrustAnchor {
        subject: [BEFORE_NAME, SERVER_NAME.as_bytes()].concat().into(),
        subject_public_key_info: [BEFORE_KEY, key.public_key().as_ref()].concat().into(),
        name_constraints: None,
    };
    Some(Tls { roots: RootCertStore::from_iter([anchor]).into(), name: SERVER_NAME.try_into().ok()? })
}

/// Whether a connection has failed because the server has another key.
pub fn is_mismatch(error: &io::Error) -> bool {
    matches!(error.get_ref().and_then(|it| it.downcast_ref()), Some(rustls::Error::InvalidCertificate(_)))
}

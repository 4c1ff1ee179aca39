//! A standalone coordinator with no certificate serves TLS with an Ed25519 key that its token determines. A member
//! trusts that key alone, so it sends the token only to a server that has it already.

use sha2::{Digest, Sha256};

/// The certificate's subject and its only name.
pub const SERVER_NAME: &str = "token.jobset-barrier.dev";

/// Anyone who connects gets the public key, and can then try tokens against it at leisure.
pub const SHORTEST: usize = 16;

pub fn key_seed(token: &str) -> [u8; 32] {
    Sha256::new().chain_update(SERVER_NAME).chain_update([0]).chain_update(token).finalize().into()
}

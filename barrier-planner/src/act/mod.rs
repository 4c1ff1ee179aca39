//! Carries out the verdicts: the handshake of a yield, the ledger, and only then the calls.

pub mod calls;
pub mod deletions;
pub mod gates;
pub mod handshake;
pub mod ledger;
pub mod marks;
pub mod outbox;
pub mod outcome;
pub mod parking;
pub mod placeholders;
pub mod provisioning;
pub mod replacements;
pub mod spares;

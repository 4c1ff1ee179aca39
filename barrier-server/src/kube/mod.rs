//! The client, the watches and their cache, the Lease, Events, tokens and certificates.

pub mod api;
pub mod authority;
pub mod cache;
pub mod events;
pub mod identity;
pub mod lease;
pub mod service;
pub mod trust;
mod uncached;
pub mod watch;

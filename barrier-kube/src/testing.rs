//! Helpers for the tests of every crate that uses this one.

#![allow(clippy::unwrap_used)]

use proptest::test_runner::{Config, RngSeed};
use serde::de::DeserializeOwned;

pub fn yaml<T: DeserializeOwned>(text: &str) -> T {
    serde_json::from_value(serde_saphyr::from_str(text).unwrap()).unwrap()
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

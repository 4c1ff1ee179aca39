//! Opens what released versions stored, with today's code and no cluster. README.md says how it was made.

mod barriers;
mod jobsets;
mod ledger;
mod nodes;
mod records;

use barrier_tests::released::golden;
use serde::{Serialize, de::DeserializeOwned};

/// Reads a golden file, and checks that writing it back loses and changes nothing.
#[track_caller]
fn open<K: Serialize + DeserializeOwned>(name: &str) -> K {
    let stored = golden(name);
    let object: K = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(serde_json::to_value(&object).unwrap(), stored, "{name} changes when it is written back");
    object
}

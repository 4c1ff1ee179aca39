//! Has the Job of a gang that restarts in place count a deleted pod by its exit code.
//!
//! A container whose command has succeeded waits for its peers. By default a Job counts a pod as failed the moment
//! that it is deleted, so an eviction would then fail the Job, or have finished work run again. Under
//! `podReplacementPolicy: Failed` the agent's exit with 0 counts, even while no coordinator runs. The coordinator
//! replaces any other deleted pod at once, as the Job would have.

use barrier_kube::api::{jobset::FAILED_POLICY, names::ADDED_REPLACEMENT_POLICY};
use serde_json::Value;

use crate::json::{field, remove, remove_entry, set};

const KEY: &str = "podReplacementPolicy";

/// `template` is a Job template. A policy of the user's stays, and a `podFailurePolicy` implies this one.
pub fn add(template: &mut Value) {
    if template["spec"][KEY].is_null() && template["spec"]["podFailurePolicy"].is_null() {
        set(field(template, "spec"), KEY, FAILED_POLICY.into());
        set(field(field(template, "metadata"), "annotations"), ADDED_REPLACEMENT_POLICY, "true".into());
    }
}

pub fn is_added(template: &Value) -> bool {
    !template["metadata"]["annotations"][ADDED_REPLACEMENT_POLICY].is_null()
}

pub fn take(template: &mut Value) {
    if !is_added(template) {
        return;
    }
    remove_entry(&mut template["metadata"], "annotations", ADDED_REPLACEMENT_POLICY);
    if template["metadata"].as_object().is_some_and(|fields| fields.is_empty()) {
        remove(template, "metadata");
    }
    if template["spec"][KEY] == FAILED_POLICY {
        remove(&mut template["spec"], KEY);
    }
}

//! A condition of the Barrier's status.

use barrier_core::Time;
use barrier_kube::api::{barrier::BarrierStatus, time::to_api};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

/// With `None` for `holds`, its status is Unknown.
pub fn condition(
    kind: &str,
    holds: Option<bool>,
    reason: String,
    message: String,
    shown: &BarrierStatus,
    now: Time,
) -> Condition {
    let status = holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
    let unchanged = shown.conditions.iter().find(|old| old.type_ == kind && old.status == status);
    Condition {
        type_: kind.into(),
        status: status.into(),
        reason,
        message,
        last_transition_time: unchanged.map_or_else(|| to_api(now), |old| old.last_transition_time.clone()),
        observed_generation: None,
    }
}

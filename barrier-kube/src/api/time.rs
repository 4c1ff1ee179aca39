//! Our time and the API server's.

use barrier_core::Time;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1 as meta, jiff};

/// In whole seconds, as the API server keeps it.
pub fn to_api(time: Time) -> meta::Time {
    meta::Time(jiff::Timestamp::from_second(time.0.as_secs() as i64).unwrap_or_default())
}

pub fn from_api(time: &meta::Time) -> Time {
    Time::from_secs(time.0.as_second().try_into().unwrap_or_default())
}

/// In whole milliseconds.
pub fn to_api_micro(time: Time) -> meta::MicroTime {
    meta::MicroTime(jiff::Timestamp::from_millisecond(time.0.as_millis() as i64).unwrap_or_default())
}

/// Zero if `to` is the earlier.
pub fn milliseconds(from: &meta::MicroTime, to: &meta::MicroTime) -> i64 {
    to.0.as_millisecond().saturating_sub(from.0.as_millisecond()).max(0)
}

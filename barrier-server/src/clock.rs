//! The wall clock as it was at start-up, advanced by the monotonic one.

use std::{
    sync::LazyLock,
    time::{Instant, SystemTime},
};

use barrier_core::Time;
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;

static START: LazyLock<(Instant, Time)> =
    LazyLock::new(|| (Instant::now(), Time(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())));

pub fn now() -> Time {
    START.1 + START.0.elapsed()
}

/// Never completes without a deadline.
pub async fn until(deadline: Option<Time>) {
    match deadline {
        Some(deadline) => tokio::time::sleep(deadline.since(now())).await,
        None => std::future::pending().await,
    }
}

/// In whole seconds, as the API server keeps it.
pub fn to_api(time: Time) -> meta::Time {
    meta::Time(jiff::Timestamp::from_second(time.0.as_secs() as i64).unwrap_or_default())
}

pub fn from_api(time: &meta::Time) -> Time {
    Time::from_secs(time.0.as_second().try_into().unwrap_or_default())
}

//! The wall clock as it was at start-up, advanced by the monotonic one.

use std::{
    sync::LazyLock,
    time::{Instant, SystemTime},
};

use barrier_core::Time;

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

//! Harnesses for tests that run the real programs, alone or on the cluster of `tests/lab`.

pub mod autoscaler;
pub mod certificates;
pub mod cut;
pub mod devices;
pub mod history;
pub mod jobset;
pub mod lab;
pub mod late_slice;
pub mod nodes;
pub mod placement;
pub mod programs;
pub mod proxy;
pub mod queue;
pub mod released;
mod report;
pub mod scripts;
pub mod space;
pub mod watch;
pub mod webhook;

use std::{
    fmt::Debug,
    path::PathBuf,
    sync::LazyLock,
    thread::sleep,
    time::{Duration, Instant},
};

use tokio::runtime::Runtime;

/// Only a failing test waits this long.
const WAIT_LIMIT: Duration = Duration::from_secs(150);

/// Polls until `check` gives `Ok`. A failure shows the last `Err`.
#[track_caller]
pub fn eventually<T, E: Debug>(what: &str, mut check: impl FnMut() -> Result<T, E>) -> T {
    let started = Instant::now();
    loop {
        match check() {
            Ok(value) => return value,
            Err(last) => {
                assert!(started.elapsed() < WAIT_LIMIT, "gave up waiting for {what}; last seen: {last:#?}")
            }
        }
        sleep((started.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_millis(300)));
    }
}

/// Polls until what `look` gives satisfies `wanted`.
#[track_caller]
pub fn until<T: Debug>(what: &str, mut look: impl FnMut() -> T, wanted: impl Fn(&T) -> bool) -> T {
    eventually(what, || {
        let seen = look();
        if wanted(&seen) { Ok(seen) } else { Err(seen) }
    })
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    RUNTIME.block_on(work)
}

/// A path from the top of the checkout.
pub fn checkout(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

pub fn yaml(text: &str) -> serde_json::Value {
    serde_saphyr::from_str(text).unwrap()
}

//! Runs the client's tasks: on the thread that waits, and while Python computes, on one of its own.
//!
//! With only the second, each arrival and each answer would have to wake another thread.

use std::{io, pin::pin, sync::Arc, thread, time::Duration};

use pyo3::{PyResult, Python};
use tokio::{
    runtime::{Builder, Runtime},
    sync::watch,
    time::timeout,
};

/// How soon a wait notices Ctrl-C.
const SIGNAL_CHECK: Duration = Duration::from_millis(50);
/// The background thread takes over once no wait has shown itself for this long.
const STAND_BY: Duration = SIGNAL_CHECK.saturating_mul(2);

pub struct Driver {
    runtime: Arc<Detached>,
    waits: watch::Sender<()>,
}

/// A name look-up that hangs must not hold up Python.
struct Detached(Option<Runtime>);

impl Driver {
    pub fn start() -> io::Result<Self> {
        let runtime = Arc::new(Detached(Some(Builder::new_current_thread().enable_all().build()?)));
        let ((waits, mut seen), background) = (watch::channel(()), runtime.clone());
        thread::Builder::new().name("jobset-barrier".into()).spawn(move || {
            while background.get().block_on(seen.changed()).is_ok() {
                thread::sleep(STAND_BY);
                while seen.has_changed().unwrap_or(false) {
                    seen.mark_unchanged();
                    thread::sleep(STAND_BY);
                }
            }
        })?;
        Ok(Self { runtime, waits })
    }

    /// For a call that only spawns tasks.
    pub fn spawning<T>(&self, call: impl FnOnce() -> T) -> T {
        let _context = self.runtime.get().enter();
        call()
    }

    pub fn run<T: Send>(&self, py: Python<'_>, work: impl Future<Output = T> + Send) -> PyResult<T> {
        let mut work = pin!(work);
        loop {
            self.waits.send_replace(());
            match py.detach(|| self.runtime.get().block_on(async { timeout(SIGNAL_CHECK, &mut work).await }))
            {
                Ok(done) => return Ok(done),
                Err(_) => py.check_signals()?,
            }
        }
    }
}

impl Detached {
    fn get(&self) -> &Runtime {
        self.0.as_ref().expect("it is only taken when dropped")
    }
}

impl Drop for Detached {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

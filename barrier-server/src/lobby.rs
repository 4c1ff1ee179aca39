//! Bounds what callers cost before they have shown a token.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::AbortHandle,
};

use crate::metrics::METRICS;

const MAX_CONNECTIONS: u64 = 16_384;
pub const MAX_CALLS: usize = 4096;

/// One listener's connections that have not authenticated. Past the limit the oldest is closed, so
/// that idle ones cannot keep a member out.
pub struct Lobby {
    /// By age.
    strangers: Mutex<BTreeMap<u64, Option<AbortHandle>>>,
    arrivals: AtomicU64,
    limit: usize,
    calls: Arc<Semaphore>,
}

/// One connection.
pub struct Guest {
    lobby: Arc<Lobby>,
    number: u64,
    is_known: AtomicBool,
}

/// One call.
#[derive(Clone)]
pub struct Pass(Arc<(Arc<Guest>, Mutex<Option<OwnedSemaphorePermit>>)>);

impl Lobby {
    pub fn new() -> Arc<Self> {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Arc::new(Self {
            strangers: Mutex::default(),
            arrivals: AtomicU64::new(0),
            limit: MAX_CONNECTIONS.min(descriptors - descriptors / 8) as usize,
            calls: Arc::new(Semaphore::new(MAX_CALLS)),
        })
    }

    pub fn receive<F: Future<Output = ()> + Send + 'static>(
        self: &Arc<Self>,
        serve: impl FnOnce(Arc<Guest>) -> F,
    ) {
        if self.strangers.lock().len() >= self.limit {
            self.evict();
        }
        let number = self.arrivals.fetch_add(1, Ordering::Relaxed);
        self.strangers.lock().insert(number, None);
        METRICS.connections.inc();
        let task =
            tokio::spawn(serve(Arc::new(Guest { lobby: self.clone(), number, is_known: false.into() })));
        self.strangers.lock().entry(number).and_modify(|slot| *slot = Some(task.abort_handle()));
    }

    /// Returns whether there was one to close.
    pub fn evict(&self) -> bool {
        let Some((_, Some(task))) = self.strangers.lock().pop_first() else { return false };
        METRICS.refused("connection");
        task.abort();
        true
    }
}

impl Guest {
    /// `None` if too many calls of strangers are under way. The oldest stranger then makes way for the next try.
    pub fn call(self: &Arc<Self>) -> Option<Pass> {
        let permit = match self.is_known.load(Ordering::Relaxed) {
            true => None,
            false => Some(
                self.lobby.calls.clone().try_acquire_owned().inspect_err(|_| _ = self.lobby.evict()).ok()?,
            ),
        };
        Some(Pass(Arc::new((self.clone(), Mutex::new(permit)))))
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.lobby.strangers.lock().remove(&self.number);
        METRICS.connections.dec();
    }
}

impl Pass {
    pub fn is_a_strangers(&self) -> bool {
        self.0.1.lock().is_some()
    }

    /// The call's token is good, so its connection leaves the lobby.
    pub fn authenticated(&self) {
        let (guest, permit) = &*self.0;
        permit.lock().take();
        if !guest.is_known.swap(true, Ordering::Relaxed) {
            guest.lobby.strangers.lock().remove(&guest.number);
        }
    }
}

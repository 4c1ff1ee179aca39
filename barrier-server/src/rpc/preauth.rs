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
    task::{AbortHandle, yield_now},
};

use crate::metrics::METRICS;

const MAX_CONNECTIONS: u64 = 16_384;
pub const MAX_CALLS: usize = 4096;
/// How many handshakes may be ahead of other work.
const TURNS: usize = 16;

/// One listener's connections that have not authenticated. Past the limit the oldest is closed, so
/// that idle ones cannot keep a member out.
pub struct PreauthLimiter {
    /// By age.
    unauthenticated: Mutex<BTreeMap<u64, Option<AbortHandle>>>,
    arrivals: AtomicU64,
    limit: usize,
    calls: Arc<Semaphore>,
    turns: Semaphore,
}

/// One connection.
pub struct Connection {
    pub limiter: Arc<PreauthLimiter>,
    number: u64,
    is_known: AtomicBool,
}

/// One call.
#[derive(Clone)]
pub struct CallPermit(Arc<(Arc<Connection>, Mutex<Option<OwnedSemaphorePermit>>)>);

impl PreauthLimiter {
    pub fn new() -> Arc<Self> {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self::with_limit(MAX_CONNECTIONS.min(descriptors - descriptors / 8) as usize)
    }

    fn with_limit(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            unauthenticated: Mutex::default(),
            arrivals: AtomicU64::new(0),
            limit,
            calls: Arc::new(Semaphore::new(MAX_CALLS)),
            turns: Semaphore::new(TURNS),
        })
    }

    pub async fn receive<F: Future<Output = ()> + Send + 'static>(
        self: &Arc<Self>,
        serve: impl FnOnce(Arc<Connection>) -> F,
    ) {
        if self.is_full() {
            self.await_queue().await;
        }
        if self.is_full() {
            self.evict();
        }
        let number = self.arrivals.fetch_add(1, Ordering::Relaxed);
        self.unauthenticated.lock().insert(number, None);
        METRICS.connections.inc();
        let task = tokio::spawn(serve(Arc::new(Connection {
            limiter: self.clone(),
            number,
            is_known: false.into(),
        })));
        self.unauthenticated.lock().entry(number).and_modify(|slot| *slot = Some(task.abort_handle()));
    }

    /// Handshakes queue apart, or thousands at once would delay the keepalives of those who have a seat.
    pub async fn take_turn(&self) {
        let _turn = self.turns.acquire().await;
        yield_now().await;
    }

    /// Returns whether there was a connection to close.
    pub async fn make_room(&self) -> bool {
        self.await_queue().await;
        self.evict()
    }

    /// Comes before an eviction, since in a storm the oldest is the next to be served.
    async fn await_queue(&self) {
        // So that those just accepted are ahead too.
        yield_now().await;
        self.take_turn().await;
    }

    fn is_full(&self) -> bool {
        self.unauthenticated.lock().len() >= self.limit
    }

    fn evict(&self) -> bool {
        let Some((_, Some(task))) = self.unauthenticated.lock().pop_first() else { return false };
        METRICS.refused("connection");
        task.abort();
        true
    }
}

impl Connection {
    /// `None` if too many unauthenticated calls are under way. The oldest such connection then makes way for the next try.
    pub fn call(self: &Arc<Self>) -> Option<CallPermit> {
        let permit = match self.is_known.load(Ordering::Relaxed) {
            true => None,
            false => Some(
                self.limiter
                    .calls
                    .clone()
                    .try_acquire_owned()
                    .inspect_err(|_| _ = self.limiter.evict())
                    .ok()?,
            ),
        };
        Some(CallPermit(Arc::new((self.clone(), Mutex::new(permit)))))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.limiter.unauthenticated.lock().remove(&self.number);
        METRICS.connections.dec();
    }
}

impl CallPermit {
    pub fn is_unauthenticated(&self) -> bool {
        self.0.1.lock().is_some()
    }

    /// The call's token is good, so its connection no longer counts against the limit.
    pub fn authenticated(&self) {
        let (connection, permit) = &*self.0;
        permit.lock().take();
        if !connection.is_known.swap(true, Ordering::Relaxed) {
            connection.limiter.unauthenticated.lock().remove(&connection.number);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn a_storm_larger_than_the_limit_is_served_whole() {
        let (limiter, mut outcomes) = (PreauthLimiter::with_limit(100), Vec::new());
        for _ in 0..1000 {
            let (served, outcome) = oneshot::channel();
            let member = async move |connection: Arc<Connection>| {
                connection.limiter.take_turn().await;
                connection.call().unwrap().authenticated();
                served.send(()).unwrap();
            };
            limiter.receive(member).await;
            outcomes.push(outcome);
        }
        assert_eq!(join_all(outcomes).await.iter().flatten().count(), 1000);
    }

    #[tokio::test]
    async fn only_unauthenticated_callers_run_out_of_calls() {
        let limiter = PreauthLimiter::with_limit(100);
        let connection = |number| {
            METRICS.connections.inc();
            Arc::new(Connection { limiter: limiter.clone(), number, is_known: false.into() })
        };
        let (member, stranger) = (connection(0), connection(1));
        member.call().unwrap().authenticated();
        let calls: Vec<_> = std::iter::from_fn(|| stranger.call()).collect();
        assert_eq!((calls.len(), member.call().is_some()), (MAX_CALLS, true));
        drop(calls);
        assert!(stranger.call().is_some());
    }
}

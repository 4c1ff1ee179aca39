//! The Kubernetes objects that the barrier reads and writes, and the calls that carry them. Nothing here does I/O.

pub mod admission;
pub mod api;
pub mod call;
pub mod capacity;
pub mod fenced;
pub mod messages;
pub mod outbox;
pub mod retry;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod workload;

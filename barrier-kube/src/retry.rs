//! Why a call to the API server failed, and when to try it again.

use std::time::Duration;

use barrier_core::{Time, text::printable};

const SHORTEST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(4);
/// After this long without a failure, the delays start short again.
const RESET_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    NotFound,
    /// The object has changed, and its watch will show how.
    Conflict,
    /// By RBAC, a quota, an admission policy or validation. It had no effect, and waiting may not help.
    Refused,
    /// No clear answer came, so it may have taken effect.
    Unavailable,
}

impl Failure {
    pub fn new(kind: FailureKind, message: &str) -> Self {
        Self { kind, message: printable(message, 300) }
    }

    /// `code` is the HTTP status, if there was an answer.
    pub fn from_status(code: Option<u16>, message: &str) -> Self {
        let kind = match code {
            Some(404) => FailureKind::NotFound,
            Some(409) => FailureKind::Conflict,
            Some(401 | 408 | 429) => FailureKind::Unavailable,
            Some(400..500) => FailureKind::Refused,
            _ => FailureKind::Unavailable,
        };
        Self::new(kind, message)
    }
}

/// The delays between the tries of one object's call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    pub failures: u32,
    /// No try before this.
    pub until: Time,
}

impl Backoff {
    pub fn fail(&mut self, now: Time) {
        if now.since(self.until) > RESET_AFTER {
            self.failures = 0;
        }
        let delay = (SHORTEST_DELAY * (1 << self.failures.min(6))).min(LONGEST_DELAY);
        // The clock's low bits are the jitter, so that a simulated run can be repeated.
        let jitter = delay * (now.0.subsec_micros() % 64) / 128;
        (self.failures, self.until) = (self.failures.saturating_add(1), now + delay + jitter);
    }
}

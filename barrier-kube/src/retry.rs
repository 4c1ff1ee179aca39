//! Why a call to the API server failed, and when to try it again.

use std::time::Duration;

use barrier_core::{Time, text::printable, time::doubled};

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

/// The tries of one call: whether one is in flight, when the next is due, and why they fail.
#[derive(Clone, Debug, Default)]
pub struct Tries {
    is_in_flight: bool,
    failures: u32,
    not_before: Time,
    /// The time of the first failure since the last success, and the latest failure.
    failing: Option<(Time, Failure)>,
}

impl Tries {
    /// `None` while a try is in flight.
    pub fn next(&self) -> Option<Time> {
        (!self.is_in_flight).then_some(self.not_before)
    }

    pub fn is_due(&self, now: Time) -> bool {
        self.next().is_some_and(|due| due <= now)
    }

    pub fn is_in_flight(&self) -> bool {
        self.is_in_flight
    }

    /// How many have failed of late.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// The latest failure, unless a success has followed it.
    pub fn failure(&self) -> Option<&Failure> {
        self.failing.as_ref().map(|(_, failure)| failure)
    }

    pub fn failing_for(&self, now: Time) -> Duration {
        self.failing.as_ref().map_or(Duration::ZERO, |(since, _)| now.since(*since))
    }

    pub fn send(&mut self) {
        self.is_in_flight = true;
    }

    /// The call was answered, but another must follow before it counts as a success.
    pub fn continue_with_another(&mut self) {
        self.is_in_flight = false;
    }

    pub fn succeed(&mut self) {
        (self.is_in_flight, self.failing) = (false, None);
    }

    pub fn fail(&mut self, failure: Failure, now: Time) {
        if now.since(self.not_before) > RESET_AFTER {
            self.failures = 0;
        }
        let delay = doubled(SHORTEST_DELAY, self.failures, 6).min(LONGEST_DELAY);
        // The clock's low bits are the jitter, so that a simulated run can be repeated.
        let jitter = delay * (now.0.subsec_micros() % 64) / 128;
        let since = self.failing.as_ref().map_or(now, |(since, _)| *since);
        *self = Self {
            is_in_flight: false,
            failures: self.failures.saturating_add(1),
            not_before: now + delay + jitter,
            failing: Some((since, failure)),
        };
    }
}

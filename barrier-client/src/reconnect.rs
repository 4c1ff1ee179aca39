//! When and where to try again after a connection has failed.

use std::{net::SocketAddr, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::Error;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// Jitter can double it.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Reconnect {
    /// The leader that the last refusal named, for the next try.
    pub leader: Option<SocketAddr>,
    pauses: ExponentialBackoff,
}

impl Default for Reconnect {
    fn default() -> Self {
        let pauses = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE);
        Self { leader: None, pauses: pauses.with_jitter().without_max_times().build() }
    }
}

impl Reconnect {
    /// A coordinator has answered, so the pauses start short again.
    pub fn reset_pauses(&mut self) {
        self.pauses = Self::default().pauses;
    }

    /// Returns whether `error` names a leader that is to be tried at once. That happens only once in a row, as two
    /// replicas may name each other.
    pub fn follow_redirect(&mut self, error: &Error) -> bool {
        let is_first = self.leader.is_none() && error.leader.is_some();
        self.leader = error.leader;
        is_first
    }

    pub fn next_pause(&mut self) -> Duration {
        self.pauses.next().unwrap_or(LONGEST_PAUSE)
    }
}

//! A `preStop` hook can make a command save and exit with 0 before the kubelet sends SIGTERM. If the kubelet ends the
//! pod of its own accord, as under node pressure, the API shows nothing of that until the containers have ended.

use std::time::Duration;

use rustix::process::Pid;
use tokio::time::Instant;

use super::procfs;

/// How long the kubelet may take from the end of a hook to its SIGTERM.
const SIGNAL_DELAY: Duration = Duration::from_secs(1);

/// An exit with 0 that is a success only if no SIGTERM follows.
pub struct UnconfirmedSuccess {
    pub at: Instant,
    /// An `exec` hook looks like any other process that was started from outside.
    possible_hooks: Vec<Pid>,
    due: Instant,
    /// The kubelet waits no longer for a hook.
    latest: Instant,
}

impl UnconfirmedSuccess {
    pub fn new(termination_grace: Duration) -> Self {
        let now = Instant::now();
        Self {
            at: now,
            possible_hooks: procfs::others_in_container(),
            due: now + SIGNAL_DELAY,
            latest: now + termination_grace + SIGNAL_DELAY,
        }
    }

    /// Whether a hook that ran at the exit would have been followed by its SIGTERM by now.
    pub fn is_confirmed(&mut self) -> bool {
        let now = Instant::now();
        if !self.possible_hooks.is_empty() {
            self.possible_hooks.retain(|&pid| procfs::is_in_container(pid));
            self.due = now + SIGNAL_DELAY;
        }
        now >= self.due.min(self.latest)
    }
}

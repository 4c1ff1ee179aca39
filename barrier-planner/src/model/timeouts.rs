//! How long the rules wait.

use std::time::Duration;

use barrier_core::time::doubled;

/// Pods that are being created or scheduled count for this long after the last that was.
pub const PROGRESS_WITHIN: Duration = Duration::from_secs(15);
/// JobSets count as blocking each other once none has made progress for this long.
pub const SETTLED_AFTER: Duration = Duration::from_secs(3);
/// The scheduler backs off from a refused pod for up to ten seconds.
pub const SCHEDULER_RETRY: Duration = Duration::from_secs(12);
/// The watches run apart, so a refusal may show before the pod that explains it.
pub const WATCH_SKEW: Duration = Duration::from_secs(1);
/// Parking needs a finalizer, so it is kept short.
pub const LONGEST_PARKING: Duration = Duration::from_secs(60);

/// The six meanings of the chart's `admission.yieldAfter`.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// A JobSet that makes no progress for this long has stalled.
    pub stall: Duration,
    /// The unit of the back-off after a yield.
    pub back_off: Duration,
    /// How long room is kept for a stage that waits for another to be Ready.
    pub later_stage: Duration,
    /// How long the nodes of a gang that restarts are kept for it.
    pub restart: Duration,
    /// How long an autoscaler may take over the next node.
    pub scale_up: Duration,
    /// How long a node or a domain that has failed a JobSet is left before it is tried again.
    pub retry: Duration,
}

impl Timeouts {
    pub fn all(yield_after: Duration) -> Self {
        let it = yield_after;
        Self { stall: it, back_off: it, later_stage: it, restart: it, scale_up: it, retry: it }
    }

    /// The pause after a JobSet's yield to nobody: half of the unit after the first, doubling up to 16 units.
    pub fn after_yields(&self, yields: u32) -> Duration {
        doubled(self.back_off, yields, 6) / 4
    }
}

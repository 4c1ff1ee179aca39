//! Tells a pod that somebody took from its gang from one that went because its Job was told to stop.

use std::time::Duration;

use barrier_core::Time;
use barrier_kube::api::{job::holds, pod::controller_uid};

use super::step::Step;
use crate::seats::{loss::Loss, released::lost_seats};

/// The watches run apart, so a pod's deletion may show before the suspension or the restart that it is due to.
const WATCH_SKEW: Duration = Duration::from_millis(500);

pub struct Deletion {
    pub loss: Loss,
    /// Unless it has turned out to be meant by then, it is a loss.
    pub due: Time,
    /// How many pods its Job ran at once.
    width: u32,
}

impl Deletion {
    /// `None` if its slice has all the pods that it should have.
    pub fn new(loss: Loss, step: &Step) -> Option<Self> {
        let width = step.seats.job(loss.slice)?.spec.width();
        (lost_seats(step.seats, loss.slice) > 0).then_some(Self { loss, due: step.now + WATCH_SKEW, width })
    }

    /// Whether its Job is suspended, replaced, failed by a deadline or scaled down.
    pub fn was_meant(&self, step: &Step) -> bool {
        let (seats, pod) = (&*step.seats, self.loss.pod.as_ref());
        let job = seats.job(self.loss.slice);
        let job = job
            .filter(|job| pod.is_none_or(|pod| controller_uid(&pod.metadata) == job.metadata.uid.as_deref()));
        let Some(job) = job else { return true };
        let is_stopped = match holds(&job.status.conditions, &["Failed", "FailureTarget"]) {
            Some(failure) => failure.reason == "DeadlineExceeded",
            None => seats.jobset().ending().is_some(),
        };
        is_stopped
            || seats.jobset().spec.suspend
            || job.spec.suspend
            || step.is_release_blocked
            || job.spec.width() < self.width
    }
}

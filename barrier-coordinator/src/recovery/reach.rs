//! The members of a gang that restarts in place whose containers run, and whose agents have no stream.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use barrier_core::{Time, gang::PodId, text::some_of};
use barrier_kube::{api::pod::Pod, workload::layout::SliceId};
use kube::ResourceExt;

use super::step::Step;
use crate::seats::pod_id;

/// An agent whose stream has broken connects again sooner than this.
const SHOWN_AFTER: Duration = Duration::from_secs(2);
/// A stopped gang waits this long for such an agent. By then a dead node is marked as not ready, so the pod's kubelet
/// is there to stop it.
const REPLACED_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Reach(BTreeMap<PodId, Absence>);

struct Absence {
    slice: SliceId,
    pod: Arc<Pod>,
    /// Since when it has been absent, in the gang's present state.
    since: Time,
    is_stopped: bool,
}

impl Reach {
    pub fn review(&mut self, step: &Step) {
        let (seats, before) = (&*step.seats, std::mem::take(&mut self.0));
        for (number, gang) in seats.gangs.iter().enumerate() {
            let is_watched = step.is_settled && (gang.is_running() || gang.is_stopped());
            for (slice, pod) in seats.live_pods_of(number).take_while(|_| is_watched) {
                let (id, is_stopped) = (pod_id(pod), gang.is_stopped());
                let statuses = seats
                    .layout
                    .part(slice)
                    .hold
                    .containers()
                    .iter()
                    .filter_map(|name| pod.container_status(name));
                let running = statuses.filter(|status| status.state.running.is_some()).count();
                if running > gang.states_of(slice.slice, id).count()
                    && gang.place_of(slice.slice, id).is_some()
                    && seats.trouble_of(pod).is_none()
                {
                    let since = before
                        .get(&id)
                        .filter(|it| it.is_stopped == is_stopped)
                        .map_or(step.now, |it| it.since);
                    self.0.insert(id, Absence { slice, pod: pod.clone(), since, is_stopped });
                }
            }
        }
    }

    /// When an absence has next lasted long enough to matter.
    pub fn deadline(&self, now: Time) -> Option<Time> {
        self.0.values().map(Absence::due).filter(|&due| due > now).min()
    }

    /// For a gang that runs.
    pub fn describe(&self, gang: usize, now: Time) -> Option<String> {
        let absent = self.0.values().filter(|it| it.slice.gang == gang && !it.is_stopped && it.due() <= now);
        let describe = |it: &Absence| {
            format!(
                "pod {} on node {}",
                it.pod.name_any(),
                it.pod.spec.node_name.as_deref().unwrap_or_default()
            )
        };
        let mut names: Vec<_> = absent.map(describe).collect();
        names.sort_unstable();
        (!names.is_empty()).then(|| format!("the coordinator cannot reach {}", some_of(names, 2)))
    }

    /// Whether a restart has waited for the pod's agent for long enough.
    pub fn is_overdue(&self, pod: &Pod, now: Time) -> bool {
        self.0.get(&pod_id(pod)).is_some_and(|it| it.is_stopped && it.due() <= now)
    }
}

impl Absence {
    fn due(&self) -> Time {
        self.since + if self.is_stopped { REPLACED_AFTER } else { SHOWN_AFTER }
    }
}

//! Works out who is missing and why, for the status, the agents' logs, Events and metrics.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use barrier_core::{Time, text::some_of, time::Brief};
use barrier_k8s::api::barrier::{BarrierStatus, GangStatus};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{Coordinator, report, status::Snapshot};
use crate::{
    clock,
    kube::events::Severity,
    metrics::{METRICS, Share},
};

const LEAST_PAUSE: Duration = Duration::from_millis(200);
/// A busy machine makes a look seem dear, and the status must keep up all the same.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// Nodes, Events and the passing of time do not wake a coordinator.
const SECOND_LOOK: Duration = Duration::from_secs(2);
const ANNOUNCE_INTERVAL: Duration = Duration::from_secs(1);
const FIRST_EVENT: Duration = Duration::from_secs(15);
const LONGEST_EVENT_GAP: Duration = Duration::from_secs(3600);
const LINES_FOR_AGENTS: usize = 4;

pub async fn keep_observing(
    coordinator: &Coordinator,
    observed: watch::Sender<Option<Arc<BarrierStatus>>>,
) -> Infallible {
    let mut changes = coordinator.changed.subscribe();
    let mut status =
        Arc::new(report::current(coordinator).and_then(|barrier| barrier.status.clone()).unwrap_or_default());
    let (opened, mut announce_at) = (clock::now(), Time::default());
    let (mut share, mut shared_at) = (Share::default(), opened);
    let mut reminders = Reminders::default();
    loop {
        let (now, started) = (clock::now(), Instant::now());
        changes.mark_unchanged();
        let Some(mut snapshot) = coordinator.seating(|seating| Snapshot::of(seating)).flatten() else {
            let _ = changes.changed().await;
            continue;
        };
        snapshot.look_around(&coordinator.term.cache.lock(), &coordinator.key);
        // Apart, as a large gang takes long enough to delay its release.
        let before = status.clone();
        let copied = started.elapsed();
        let compose = move || {
            let started = Instant::now();
            (Arc::new(snapshot.compose(&before, now, now.since(opened))), copied + started.elapsed())
        };
        let cost;
        (status, cost) = tokio::task::spawn_blocking(compose).await.unwrap_or((status, copied));
        observed.send_if_modified(|last| last.replace(status.clone()).as_ref() != Some(&status));

        METRICS
            .accelerator_seconds
            .inc_by(share.held_accelerators() as f64 * now.since(shared_at).as_secs_f64());
        (share, shared_at) = (share_of(&status), now);
        reminders.consider(coordinator, &status, now);
        let is_announced = now >= announce_at;
        if let Some(pause) = tell_members(coordinator, &status, is_announced).filter(|_| is_announced) {
            announce_at = now + pause.max(ANNOUNCE_INTERVAL);
        }

        sleep((cost * 5).clamp(LEAST_PAUSE, LONGEST_PAUSE)).await;
        let next_look = if is_announced { now + SECOND_LOOK } else { announce_at.min(now + SECOND_LOOK) };
        tokio::select! {
            _ = changes.changed() => {}
            () = clock::until(Some(next_look)), if status.gangs.iter().any(|gang| gang.is_open() || !is_announced) => {}
        }
    }
}

/// Returns how long to wait before announcing again.
fn tell_members(coordinator: &Coordinator, status: &BarrierStatus, announce: bool) -> Option<Duration> {
    coordinator.seating(|seating| {
        let pauses = seating.rooms.iter_mut().zip(&status.gangs).map(|(room, gang)| {
            room.gang.set_explanation(explanation(gang));
            let lines = gang
                .missing
                .iter()
                .take(LINES_FOR_AGENTS)
                .map(|missing| format!("{}  {missing}", missing.whose()));
            let detail = match room.gang.failure() {
                Some(failure) => format!("{}; waiting to be stopped", failure.message),
                None => lines.collect::<Vec<_>>().join("\n"),
            };
            if announce { room.announce(detail) } else { Duration::ZERO }
        });
        pauses.max().unwrap_or_default()
    })
}

fn explanation(gang: &GangStatus) -> String {
    some_of(gang.missing.iter().map(|missing| format!("{} ({missing})", missing.whose())), 2)
}

fn share_of(status: &BarrierStatus) -> Share {
    let open = || status.gangs.iter().filter(|gang| gang.is_open());
    let mut missing = BTreeMap::new();
    for (cause, seats) in open().flat_map(|gang| &gang.slices).flat_map(|slice| &slice.missing) {
        *missing.entry(cause.clone()).or_default() += i64::from(*seats);
    }
    let held = open().filter_map(|gang| gang.timeline.as_ref()).map(|timeline| timeline.held_accelerators);
    Share::new(open().count() as i64, held.fold(0, i64::saturating_add), missing)
}

/// Events about a long wait: each after twice the pause before it, and only if the causes have changed.
#[derive(Default)]
struct Reminders {
    next: Option<(Time, Duration)>,
    causes: Vec<String>,
}

impl Reminders {
    fn consider(&mut self, coordinator: &Coordinator, status: &BarrierStatus, now: Time) {
        let Some(gang) = status.gangs.iter().find(|gang| gang.is_due()) else {
            *self = Self::default();
            return;
        };
        let (due, gap) = *self.next.get_or_insert((now + FIRST_EVENT, FIRST_EVENT));
        let causes: Vec<_> = gang.missing.iter().take(2).map(|missing| missing.cause.clone()).collect();
        if now < due || causes == self.causes {
            return;
        }
        let gap = (gap * 2).min(LONGEST_EVENT_GAP);
        (self.next, self.causes) = (Some((now + gap, gap)), causes);
        let waited = gang
            .waiting_since
            .as_ref()
            .map(|since| format!(" after {}", Brief(now.since(clock::from_api(since)))));
        let message = format!(
            "{} of {} arrived{}; missing: {}",
            gang.arrived,
            gang.expected,
            waited.unwrap_or_default(),
            explanation(gang)
        );
        coordinator.event(Severity::Normal, "Waiting", &now.0.as_secs().to_string(), &message);
    }
}

//! When to work out the status, write it, tell the members, and record an Event about a long wait.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use barrier_core::{Time, gang::time_to_notify, text::some_of, time::Brief};
use barrier_kube::{
    api::{
        barrier::{Barrier, BarrierStatus, GangStatus, Missing},
        jobset::JobSet,
        time::from_api,
    },
    call::{ApiCall, JobSetEvent, Severity},
    retry::{Failure, Tries},
};

use super::draft::Status;
use crate::{
    effect::{Announcement, Effect},
    seats::Seats,
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
/// Caps the pause: CPU contention inflates the measured cost of building a status.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// Nodes, Events and the passing of time do not wake a coordinator.
const REFRESH_INTERVAL: Duration = Duration::from_secs(2);
const ANNOUNCE_INTERVAL: Duration = Duration::from_secs(1);
const WRITE_INTERVAL: Duration = Duration::from_secs(1);
const FIRST_EVENT: Duration = Duration::from_secs(15);
const LONGEST_EVENT_GAP: Duration = Duration::from_secs(3600);
const LINES_FOR_AGENTS: usize = 4;

#[derive(Default)]
pub struct Reporter {
    /// The latest status that was worked out.
    status: Option<Arc<BarrierStatus>>,
    /// When the draft that is out was started.
    drafting: Option<Time>,
    /// When the next draft is wanted, and the earliest that it may start.
    draft_due: Option<Time>,
    pause_until: Time,
    announced: Vec<Announcement>,
    announce_at: Time,
    reminders: Reminders,
    peer_waits: Vec<usize>,
    /// The status or the Barrier has changed, so the two are to be compared.
    may_differ: bool,
    /// The last write, and the version that the watch showed before it.
    written: Option<(Arc<BarrierStatus>, String)>,
    write_at: Time,
    tries: Tries,
}

impl Reporter {
    pub fn note_change(&mut self) {
        self.draft_due = Some(Time::default());
    }

    pub fn note_barrier(&mut self) {
        self.may_differ = true;
    }

    pub fn deadline(&self, may_draft: bool) -> Option<Time> {
        self.next_draft().filter(|_| may_draft).into_iter().chain(self.next_comparison()).min()
    }

    fn next_comparison(&self) -> Option<Time> {
        self.tries
            .next()
            .filter(|_| self.may_differ && self.status.is_some())
            .map(|due| due.max(self.write_at))
    }

    fn next_draft(&self) -> Option<Time> {
        self.draft_due.filter(|_| self.drafting.is_none()).map(|due| due.max(self.pause_until))
    }

    /// Returns whether one is to be made now.
    pub fn start_draft(&mut self, now: Time) -> bool {
        let is_due = self.next_draft().is_some_and(|due| due <= now);
        if is_due {
            (self.drafting, self.draft_due) = (Some(now), None);
        }
        is_due
    }

    /// The status whose clocks the next one carries on.
    pub fn last_status(&self, barrier: Option<&Barrier>) -> Arc<BarrierStatus> {
        self.status.clone().unwrap_or_else(|| {
            Arc::new(barrier.and_then(|barrier| barrier.status.clone()).unwrap_or_default())
        })
    }

    pub fn take_status(
        &mut self,
        Status { status, peer_waits, .. }: Status,
        obstacle: Option<&str>,
        seats: &Seats,
        now: Time,
        effects: &mut VecDeque<Effect>,
    ) {
        let started = self.drafting.take().unwrap_or(now);
        self.pause_until = now + (now.since(started) * 5).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        effects.extend(self.reminders.consider(seats.jobset(), &status, now).map(Effect::Event));
        let new_waits = peer_waits.iter().filter(|gang| !self.peer_waits.contains(gang));
        effects.extend(
            new_waits.filter_map(|&gang| peer_wait(seats.jobset(), &status, gang)).map(Effect::Event),
        );
        self.peer_waits = peer_waits;

        let is_open = status.gangs.iter().any(GangStatus::is_open);
        let mut due = is_open.then_some(started + REFRESH_INTERVAL);
        if now >= self.announce_at {
            self.announce(&status, obstacle, seats, now, effects);
        } else {
            due = due.into_iter().chain([self.announce_at]).min();
        }
        self.draft_due = self.draft_due.into_iter().chain(due).min();
        self.may_differ |= self.status.as_ref() != Some(&status);
        // The replacement of pods waits for this write.
        if BarrierStatus::differ_in_remedies(self.status.as_deref(), Some(&status)) {
            self.write_at = now;
        }
        self.status = Some(status);
    }

    fn announce(
        &mut self,
        status: &BarrierStatus,
        obstacle: Option<&str>,
        seats: &Seats,
        now: Time,
        effects: &mut VecDeque<Effect>,
    ) {
        let mut pause = ANNOUNCE_INTERVAL;
        let before = std::mem::take(&mut self.announced);
        for (number, (gang, shown)) in seats.gangs.iter().zip(&status.gangs).enumerate() {
            let lines = shown
                .missing
                .iter()
                .take(LINES_FOR_AGENTS)
                .map(|missing| format!("{}  {missing}", missing.whose()));
            let detail = match gang.failure() {
                Some(failure) => format!("{}; waiting to be stopped", failure.message),
                None => obstacle.map(str::to_owned).into_iter().chain(lines).collect::<Vec<_>>().join("\n"),
            };
            let progress = gang.progress();
            let announcement =
                Announcement { gang: number, arrived: progress.arrived, expected: progress.expected, detail };
            if before.get(number) != Some(&announcement) {
                pause = pause.max(time_to_notify(gang.waiting_members()));
            }
            self.announced.push(announcement.clone());
            effects.push_back(Effect::Announce(announcement));
        }
        self.announce_at = now + pause;
    }

    /// Compares with what the watch shows, and runs again when that changes, so the last write is always right.
    pub fn next_write(
        &mut self,
        jobset: &Arc<JobSet>,
        barrier: Option<&Barrier>,
        now: Time,
    ) -> Option<ApiCall> {
        let status = self.status.as_ref().filter(|_| self.next_comparison().is_some_and(|due| due <= now))?;
        let version = barrier.and_then(|barrier| barrier.metadata.resource_version.as_ref());
        let is_news = match &self.written {
            Some((last, before)) if Some(before) == version => last != status,
            _ => barrier.and_then(|barrier| barrier.status.as_ref()) != Some(status),
        };
        if !is_news {
            self.may_differ = false;
            return None;
        }
        // With no Barrier before, its deletion could not be told from a watch that lags.
        self.written = version.map(|version| (status.clone(), version.clone()));
        // From the write's start, or a slow API server would delay the next one twice over.
        self.write_at = now + WRITE_INTERVAL;
        self.tries.send();
        let barrier_uid = barrier.and_then(|barrier| barrier.metadata.uid.clone());
        Some(ApiCall::WriteStatus { jobset: jobset.clone(), barrier_uid, status: status.clone() })
    }

    pub fn take_reply(&mut self, failure: Option<Failure>, now: Time) {
        let Some(failure) = failure else { return self.tries.succeed() };
        self.tries.fail(failure, now);
        self.written = None;
    }
}

impl Status {
    /// Who is missing from each gang and why, for the message of a timeout.
    pub fn explanations(&self, obstacle: Option<&str>) -> impl Iterator<Item = String> {
        self.status.gangs.iter().map(move |gang| {
            let causes =
                [explanation(gang), obstacle.map(|why| format!("a record ({why})")).unwrap_or_default()];
            causes.into_iter().filter(|cause| !cause.is_empty()).collect::<Vec<_>>().join(", ")
        })
    }
}

fn explanation(gang: &GangStatus) -> String {
    some_of(gang.missing.iter().map(|missing| format!("{} ({missing})", missing.whose())), 2)
}

/// One Event a round, whose name makes the API server refuse a second.
fn peer_wait(jobset: &Arc<JobSet>, status: &BarrierStatus, number: usize) -> Option<JobSetEvent> {
    let gang = status.gangs.get(number).filter(|gang| gang.is_open())?;
    let Missing { pod, message, .. } = gang.missing.first()?;
    let message = format!("pod {pod} stays in an init container while its peers are held: {message}");
    Some(JobSetEvent::warning(jobset, "MayWaitForPeer", format!("{number}-{}", gang.round), message))
}

/// Events about a long wait: each after twice the pause before it, and only if the causes have changed.
#[derive(Default)]
struct Reminders {
    next: Option<(Time, Duration)>,
    causes: Vec<String>,
}

impl Reminders {
    fn consider(&mut self, jobset: &Arc<JobSet>, status: &BarrierStatus, now: Time) -> Option<JobSetEvent> {
        let Some(gang) = status.gangs.iter().find(|gang| gang.is_due()) else {
            *self = Self::default();
            return None;
        };
        let (due, gap) = *self.next.get_or_insert((now + FIRST_EVENT, FIRST_EVENT));
        let causes: Vec<_> = gang.missing.iter().take(2).map(|missing| missing.cause.clone()).collect();
        if now < due || causes == self.causes {
            return None;
        }
        let gap = (gap * 2).min(LONGEST_EVENT_GAP);
        (self.next, self.causes) = (Some((now + gap, gap)), causes);
        let waited =
            gang.waiting_since.as_ref().map(|since| format!(" after {}", Brief(now.since(from_api(since)))));
        let (arrived, expected) = (gang.arrived, gang.expected);
        let message = format!(
            "{arrived} of {expected} arrived{}; missing: {}",
            waited.unwrap_or_default(),
            explanation(gang)
        );
        let occasion = now.0.as_secs().to_string();
        Some(JobSetEvent {
            jobset: jobset.clone(),
            severity: Severity::Normal,
            reason: "Waiting",
            occasion,
            message,
        })
    }
}

//! Admission and placement for the whole cluster, as a state machine with no I/O.
//!
//! Its owner passes every [`Input`] to [`Planner::handle`], carries out each [`Effect`] from
//! [`Planner::poll`], and sends a [`Snapshot`] at [`Planner::deadline`]. A pass acts only on what the
//! ledger already holds, and starts from the cluster as it is, so the next one mends a crash at any step.

pub mod admission;
mod bad_nodes;
mod calls;
mod candidate;
mod claims;
mod constraints;
mod demand;
mod exits;
pub mod fit;
mod ledger;
mod likeness;
mod marks;
mod node_index;
mod other_queues;
mod outbox;
mod parking;
mod pass;
mod placeholders;
mod preview;
mod provisioning;
mod rules;
mod snapshot;
#[cfg(test)]
mod tests;
mod tracker;
mod unseen;
mod usage;
mod yields;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use barrier_core::Time;
use barrier_kube::{
    admission::Entry,
    api::barrier::AdmissionStatus,
    messages::{AdmissionReport, CoordinatorState, Directive},
    request::{JobChange, JobSetEvent, Reply, Request, Response},
    retry::FailureKind,
    workload::{WorkloadId, objects::Indexed},
};
use calls::Calls;
pub use candidate::Candidate;
use ledger::Ledger;
use outbox::Outbox;
use pass::Outcome;
pub use pass::Pass;
pub use preview::{Asks, Preview, preview};
pub use rules::{Role, Rules, Server};
pub use snapshot::Snapshot;
use tracker::Tracker;
use unseen::Unseen;

/// Back-offs and stalls end with no event to tell of it.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);

pub enum Input {
    /// A watch has shown a change, which brings the deadline forward.
    Changed,
    Snapshot(Snapshot),
    Coordinator(WorkloadId, CoordinatorState),
    Reply(Reply),
}

pub enum Effect {
    /// Answer it with [`Input::Reply`].
    Call(Request),
    Direct(WorkloadId, Directive),
    Event(JobSetEvent),
}

pub struct Planner {
    rules: Rules,
    ledger: Ledger,
    outbox: Outbox,
    trackers: BTreeMap<WorkloadId, Tracker>,
    unseen: Unseen,
    coordinators: BTreeMap<WorkloadId, CoordinatorState>,
    /// What each coordinator was last told.
    directives: BTreeMap<WorkloadId, Directive>,
    effects: VecDeque<Effect>,
    now: Time,
    last_pass: Time,
    urgency: Urgency,
}

/// How soon the next pass is wanted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    Routine,
    Changed,
    /// Writes wait for it.
    Now,
}

impl Planner {
    /// `name` is that of the BarrierLedger.
    pub fn new(rules: Rules, name: &str, epoch: i64, now: Time) -> Self {
        Self {
            ledger: Ledger::new(name, epoch, rules.role),
            rules,
            outbox: Outbox::default(),
            trackers: BTreeMap::new(),
            unseen: Unseen::default(),
            coordinators: BTreeMap::new(),
            directives: BTreeMap::new(),
            effects: VecDeque::new(),
            now,
            last_pass: now,
            urgency: Urgency::Now,
        }
    }

    /// Lets a test fill the ledger with a few JobSets.
    pub fn set_ledger_limit(&mut self, bytes: usize) {
        self.ledger.max_bytes = bytes;
    }

    pub fn handle(&mut self, input: Input, now: Time) {
        self.now = now;
        match input {
            Input::Changed => self.urgency = self.urgency.max(Urgency::Changed),
            Input::Snapshot(snapshot) => {
                (self.last_pass, self.urgency) = (now, Urgency::Routine);
                if self.ledger.allows_pass() {
                    self.pass(&snapshot);
                } else if let Some(why) = self.ledger.obstacle() {
                    self.report_no_ledger(&snapshot, why);
                }
            }
            Input::Coordinator(id, state) => self.take_coordinator_state(id, state),
            Input::Reply(reply) => self.take_reply(reply),
        }
    }

    pub fn poll(&mut self) -> Option<Effect> {
        if let Some(effect) = self.effects.pop_front() {
            return Some(effect);
        }
        let request = self.ledger.poll(self.now).or_else(|| self.outbox.poll(self.now))?;
        if let Request::UngatePod(ungate) = &request
            && let Some(tracker) = self.tracker_of(&*ungate.pod)
        {
            tracker.note_ungate_sent(&ungate.pod);
        }
        Some(Effect::Call(request))
    }

    pub fn deadline(&self) -> Time {
        let pause = match self.urgency {
            Urgency::Now => Duration::ZERO,
            // While writes are queued, the changes are mostly their echo.
            Urgency::Changed if self.ledger.allows_pass() && !self.outbox.has_queued_calls() => {
                SHORTEST_PAUSE
            }
            Urgency::Changed | Urgency::Routine => LONGEST_PAUSE,
        };
        self.ledger.deadline().into_iter().fold(self.last_pass + pause, Time::min)
    }

    fn take_coordinator_state(&mut self, id: WorkloadId, state: CoordinatorState) {
        let urgency =
            if matches!(state, CoordinatorState::Holding(_)) { Urgency::Now } else { Urgency::Changed };
        self.urgency = self.urgency.max(urgency);
        if state == CoordinatorState::Unknown {
            self.coordinators.remove(&id);
        } else if self.coordinators.insert(id.clone(), state).is_none() {
            // It may not have existed when it was last told.
            self.effects
                .extend(self.directives.get(&id).cloned().map(|directive| Effect::Direct(id, directive)));
        }
    }

    fn take_reply(&mut self, Reply { request, result }: Reply) {
        let now = self.now;
        if let Request::Ledger(_) = request {
            let was_claimed = self.ledger.is_claimed();
            if self.ledger.take_reply(result, now) {
                self.urgency = Urgency::Now;
                self.effects.extend(
                    self.trackers
                        .values_mut()
                        .filter_map(|tracker| tracker.pending_event.take())
                        .map(Effect::Event),
                );
                if !was_claimed {
                    self.unseen = Unseen::all_of(self.ledger.rows());
                }
            }
            return;
        }
        let failure = result.as_ref().err();
        self.outbox.finish(&request, failure, now);
        match &request {
            Request::UngatePod(ungate) => {
                self.tracker_of(&*ungate.pod)
                    .into_iter()
                    .for_each(|tracker| tracker.note_ungate_answered(&ungate.pod, failure));
            }
            Request::ChangeJob(job, JobChange::Delete | JobChange::Park)
                if failure.is_some_and(|failure| failure.kind != FailureKind::NotFound) =>
            {
                self.tracker_of(&**job)
                    .into_iter()
                    .for_each(|tracker| tracker.yielding.note_failed_deletion(now));
            }
            Request::ReadOwner(jobset) => {
                self.tracker_of(&**jobset).into_iter().for_each(|tracker| tracker.take_owner(&result));
                self.urgency = self.urgency.max(Urgency::Changed);
            }
            Request::FindJobSet(jobset) if failure.is_none() => {
                self.unseen.take_answer(jobset, !matches!(result, Ok(Response::Absent)), now);
            }
            _ => {}
        }
    }

    fn tracker_of(&mut self, object: &impl Indexed) -> Option<&mut Tracker> {
        self.trackers.get_mut(&object.workload()?)
    }

    fn pass(&mut self, snapshot: &Snapshot) {
        let (rules, now) = (self.rules.clone(), self.now);
        let mut candidates = self.candidates(snapshot);
        let strays = placeholders::hand_out(&snapshot.placeholders, &mut candidates, &rules);
        let mut pass =
            Pass::decide(&snapshot.nodes, &snapshot.pods, &snapshot.catalog, candidates, &rules, now);

        let (is_stored, mut must_store) = (self.ledger.is_stored(), false);
        for outcome in &mut pass.outcomes {
            let Some(tracker) = self.trackers.get_mut(&outcome.candidate.id) else { continue };
            let coordinator =
                self.coordinators.get(&outcome.candidate.id).unwrap_or(&CoordinatorState::Unknown);
            tracker.remember(outcome, now);
            let step = tracker.yielding.apply(outcome, coordinator, is_stored, now);
            must_store |= step.must_store;
            tracker.pending_event = step.event;
        }
        self.ledger.store(&mut pass.outcomes, must_store);

        let granted: Vec<_> = pass.outcomes.iter().map(|outcome| self.granted(outcome)).collect();
        let writes = pass.writes(&granted);
        self.outbox.begin_pass(writes.marks, now);
        let each = pass.outcomes.iter().zip(&granted).zip(writes.ungates).zip(pass.placeholder_changes(now));
        let mut calls: Vec<_> = each
            .map(|(((outcome, granted), ungates), placeholders)| {
                self.calls_for(outcome, granted, ungates, placeholders)
            })
            .collect();
        self.push_in_turns(&mut calls);
        for request in parking::requests(&snapshot.workloads, &pass.outcomes, now)
            .into_iter()
            .chain(self.unseen.requests(now))
            .chain(strays)
            .chain(provisioning::unneeded(snapshot, rules.role == Role::Retiring))
        {
            self.outbox.push(request, now);
        }
        self.direct(&pass.outcomes, &granted, calls);
    }

    fn candidates(&mut self, snapshot: &Snapshot) -> Vec<Candidate> {
        self.unseen.forget_seen(&snapshot.workloads);
        let mut earlier = std::mem::take(&mut self.trackers);
        let mut candidates: Vec<_> = self.unseen.candidates(&self.ledger).collect();
        for observed in snapshot.workloads.iter().filter(|observed| observed.is_candidate) {
            let id = &observed.id;
            let mut tracker = earlier.remove(id).unwrap_or_else(|| Tracker::new(observed, self.now));
            let coordinator = self.coordinators.get(id).unwrap_or(&CoordinatorState::Unknown);
            candidates.push(tracker.candidate(observed, self.ledger.entry(&id.uid), coordinator, self.now));
            self.trackers.insert(id.clone(), tracker);
        }
        candidates.sort_by(|a, b| a.id.cmp(&b.id));
        candidates
    }

    fn granted(&self, Outcome { candidate, verdict, .. }: &Outcome) -> Entry {
        if candidate.is_paused {
            Entry::default()
        } else {
            self.ledger.granted(&candidate.id.uid, &verdict.entry)
        }
    }

    fn direct(&mut self, outcomes: &[Outcome], granted: &[Entry], calls: Vec<Calls>) {
        let mut directives = BTreeMap::new();
        for ((outcome, granted), Calls { trouble, note, .. }) in outcomes.iter().zip(granted).zip(calls) {
            let id = &outcome.candidate.id;
            let Some(tracker) = self.trackers.get_mut(id) else { continue };
            self.effects.extend(
                tracker.note_trouble(&outcome.candidate, trouble.as_ref(), self.now).map(Effect::Event),
            );
            let awaits_ledger =
                tracker.pending_event.is_some() || ledger::gains(granted, &outcome.verdict.entry);
            let report = match self.ledger.obstacle().filter(|_| awaits_ledger) {
                Some(why) => Some(outcome.report(granted, Some(why), note)),
                // The status shows only what is stored, and the next pass is a moment away.
                None if awaits_ledger || outcome.candidate.is_paused => {
                    self.directives.get(id).and_then(|last| last.report.clone())
                }
                None => Some(outcome.report(granted, trouble, note)),
            };
            let (hold, is_release_paused) =
                (tracker.yielding.hold_request(), outcome.verdict.is_release_paused);
            directives.insert(id.clone(), Directive { report, hold, is_release_paused });
        }
        self.send(directives);
    }

    fn report_no_ledger(&mut self, snapshot: &Snapshot, message: String) {
        let admission = AdmissionStatus { message, ..AdmissionStatus::default() };
        let directive = Directive {
            report: Some(AdmissionReport { admission, ..AdmissionReport::default() }),
            ..Directive::default()
        };
        let candidates = snapshot.workloads.iter().filter(|observed| observed.is_candidate);
        let gated =
            candidates.filter(|observed| observed.workload.live_pods().any(|pod| pod.spec.gate().is_some()));
        self.send(gated.map(|observed| (observed.id.clone(), directive.clone())).collect());
    }

    fn send(&mut self, directives: BTreeMap<WorkloadId, Directive>) {
        let mut before = std::mem::replace(&mut self.directives, directives);
        for (id, directive) in &self.directives {
            if before.remove(id).as_ref() != Some(directive) {
                self.effects.push_back(Effect::Direct(id.clone(), directive.clone()));
            }
        }
        self.effects.extend(before.into_keys().map(|id| Effect::Direct(id, Directive::default())));
    }
}

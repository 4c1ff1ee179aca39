//! The state machine, which runs a pass on each snapshot and follows up its calls.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use barrier_core::Time;
use barrier_kube::{
    admission::Entry,
    api::barrier::AdmissionStatus,
    call::{ApiCall, JobChange, JobSetEvent, Reply, Response, UngatePod},
    messages::{AdmissionReport, CoordinatorState, Directive},
    retry::{Failure, FailureKind},
    workload::{WorkloadId, objects::Indexed},
};

use crate::{
    act::{
        calls::{Calls, calls_for, push_in_turns},
        ledger::{self, Ledger},
        outbox::PlannerOutbox,
        outcome::Outcome,
        parking,
        placeholders::group::Changes,
        provisioning,
    },
    model::config::{PlannerConfig, Role},
    pass::Pass,
    read::{candidate::Candidate, placeholders, snapshot::Snapshot},
    tracker::Tracker,
    unseen::Unseen,
};

/// Back-offs and stalls end with no event to tell of it.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// While nothing changes and no JobSet lacks a node, a large cluster is looked at less often.
const QUIET_PAUSE_A_POD: Duration = Duration::from_millis(1);
const LONGEST_QUIET_PAUSE: Duration = Duration::from_secs(5);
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
    Call(ApiCall),
    Direct(WorkloadId, Directive),
    Event(JobSetEvent),
}

pub struct Planner {
    config: PlannerConfig,
    ledger: Ledger,
    outbox: PlannerOutbox,
    trackers: BTreeMap<WorkloadId, Tracker>,
    unseen: Unseen,
    coordinators: BTreeMap<WorkloadId, CoordinatorState>,
    /// What each coordinator was last told.
    directives: BTreeMap<WorkloadId, Directive>,
    effects: VecDeque<Effect>,
    now: Time,
    last_pass: Time,
    routine_pause: Duration,
    urgency: Urgency,
}

/// How soon the next pass is wanted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    Routine,
    Changed,
    /// Writes wait for the next pass.
    Now,
}

impl Planner {
    /// `name` is that of the BarrierLedger.
    pub fn new(config: PlannerConfig, name: &str, epoch: i64, now: Time) -> Self {
        Self {
            ledger: Ledger::new(name, epoch, config.role),
            config,
            outbox: PlannerOutbox::default(),
            trackers: BTreeMap::new(),
            unseen: Unseen::default(),
            coordinators: BTreeMap::new(),
            directives: BTreeMap::new(),
            effects: VecDeque::new(),
            now,
            last_pass: now,
            routine_pause: LONGEST_PAUSE,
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
                (self.last_pass, self.urgency, self.routine_pause) = (now, Urgency::Routine, LONGEST_PAUSE);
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
        let request = self.ledger.poll(self.now).or_else(|| self.outbox.calls.poll(self.now))?;
        if let ApiCall::UngatePod(ungate) = &request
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
            Urgency::Changed if self.ledger.allows_pass() && !self.outbox.calls.has_queued_calls() => {
                SHORTEST_PAUSE
            }
            Urgency::Changed => LONGEST_PAUSE,
            Urgency::Routine => self.routine_pause,
        };
        self.ledger.deadline().into_iter().fold(self.last_pass + pause, Time::min)
    }

    fn take_coordinator_state(&mut self, id: WorkloadId, state: CoordinatorState) {
        let urgency = if matches!(state, CoordinatorState::ReleaseBlocked(_)) {
            Urgency::Now
        } else {
            Urgency::Changed
        };
        self.urgency = self.urgency.max(urgency);
        if state == CoordinatorState::Unknown {
            self.coordinators.remove(&id);
        } else if self.coordinators.insert(id.clone(), state).is_none() {
            // The coordinator may not have existed when its last directive was sent.
            self.effects
                .extend(self.directives.get(&id).cloned().map(|directive| Effect::Direct(id, directive)));
        }
    }

    fn take_reply(&mut self, Reply { request, result }: Reply) {
        let now = self.now;
        if let ApiCall::Ledger(_) = request {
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
            ApiCall::UngatePod(ungate) => {
                self.tracker_of(&*ungate.pod)
                    .into_iter()
                    .for_each(|tracker| tracker.note_ungate_answered(&ungate.pod, failure));
            }
            ApiCall::ChangeJob(job, JobChange::Yield | JobChange::Park) => {
                self.note_deletion(&**job, failure)
            }
            ApiCall::DetachPod(pod) => self.note_deletion(&**pod, failure),
            ApiCall::DeletePod(pod) if pod.is_detached() => self.note_deletion(&**pod, failure),
            ApiCall::ReadOwner(jobset) => {
                self.tracker_of(&**jobset).into_iter().for_each(|tracker| tracker.take_owner(&result));
                self.urgency = self.urgency.max(Urgency::Changed);
            }
            ApiCall::FindJobSet(jobset) if failure.is_none() => {
                self.unseen.take_answer(jobset, !matches!(result, Ok(Response::Absent)), now);
            }
            _ => {}
        }
    }

    fn note_deletion(&mut self, object: &impl Indexed, failure: Option<&Failure>) {
        let (now, has_failed) =
            (self.now, failure.is_some_and(|failure| failure.kind != FailureKind::NotFound));
        if let Some(tracker) = self.tracker_of(object).filter(|_| has_failed) {
            tracker.handshake.note_failed_deletion(now);
        }
    }

    fn tracker_of(&mut self, object: &impl Indexed) -> Option<&mut Tracker> {
        self.trackers.get_mut(&object.workload()?)
    }

    fn pass(&mut self, snapshot: &Snapshot) {
        let (config, now) = (self.config.clone(), self.now);
        let mut candidates = self.candidates(snapshot);
        let queue = candidates
            .iter()
            .filter(|it| !it.workload.jobset().spec.suspend)
            .map(|it| it.id.uid.clone())
            .collect();
        let strays = placeholders::hand_out(&snapshot.placeholders, &mut candidates, &config);
        let mut pass =
            Pass::decide(&snapshot.nodes, &snapshot.pods, &snapshot.catalog, candidates, &config, now);

        let (is_stored, mut must_store) = (self.ledger.is_stored(), false);
        for outcome in &mut pass.outcomes {
            let Some(tracker) = self.trackers.get_mut(&outcome.candidate.id) else { continue };
            let coordinator =
                self.coordinators.get(&outcome.candidate.id).unwrap_or(&CoordinatorState::Unknown);
            tracker.remember(outcome, now);
            let step = tracker.handshake.step(outcome, coordinator, is_stored, &queue, &config.timeouts, now);
            step.proposal.into_iter().for_each(|proposal| outcome.propose(proposal));
            must_store |= step.must_store;
            tracker.pending_event = step.event;
        }
        self.ledger.store(&mut pass.outcomes, must_store);

        let granted: Vec<_> = pass.outcomes.iter().map(|outcome| self.granted(outcome)).collect();
        let writes = pass.writes(&granted);
        self.outbox.begin_pass(writes.marks, now);
        let each = pass.outcomes.iter().zip(&granted).zip(writes.ungates).zip(pass.placeholder_changes());
        let mut calls: Vec<_> = each
            .zip(writes.spares)
            .map(|((((outcome, granted), ungates), placeholders), spares)| {
                self.calls_for(outcome, granted, ungates, placeholders).with_spares(spares)
            })
            .collect();
        push_in_turns(&mut calls, &mut self.outbox, now);
        for request in parking::requests(&snapshot.workloads, &pass.outcomes, now)
            .into_iter()
            .chain(self.unseen.requests(now))
            .chain(strays.into_iter().map(ApiCall::DeletePod))
            .chain(provisioning::unneeded(snapshot, config.role == Role::Retiring))
        {
            self.outbox.push(request, now);
        }
        self.direct(&pass.outcomes, &granted, calls);
        if !pass.is_busy && !self.outbox.calls.has_queued_calls() {
            let pause = QUIET_PAUSE_A_POD * snapshot.pods.len() as u32;
            self.routine_pause = pause.clamp(LONGEST_PAUSE, LONGEST_QUIET_PAUSE);
        }
    }

    fn calls_for(
        &mut self,
        outcome: &Outcome,
        granted: &Entry,
        ungates: Vec<UngatePod>,
        placeholders: Changes,
    ) -> Calls {
        let Some(tracker) = self.trackers.get_mut(&outcome.candidate.id) else { return Calls::default() };
        let coordinator = self.coordinators.get(&outcome.candidate.id).unwrap_or(&CoordinatorState::Unknown);
        if let Some(read) = tracker.owner_read(&outcome.candidate) {
            self.outbox.push(read, self.now);
        }
        let mut calls = calls_for(
            outcome,
            granted,
            ungates,
            placeholders,
            &tracker.handshake,
            coordinator,
            &self.outbox,
            self.now,
        );
        self.effects
            .extend(calls.event.take().and_then(|event| tracker.unless_recorded(event)).map(Effect::Event));
        calls
    }

    fn candidates(&mut self, snapshot: &Snapshot) -> Vec<Candidate> {
        self.unseen.forget_seen(&snapshot.workloads);
        let mut earlier = std::mem::take(&mut self.trackers);
        let mut candidates: Vec<_> = self.unseen.candidates(&self.ledger).collect();
        for observed in snapshot.workloads.iter().filter(|observed| observed.is_candidate) {
            let id = &observed.id;
            let mut tracker =
                earlier.remove(id).unwrap_or_else(|| Tracker::new(observed, self.config.role, self.now));
            let coordinator = self.coordinators.get(id).unwrap_or(&CoordinatorState::Unknown);
            candidates.push(tracker.candidate(observed, self.ledger.entry(&id.uid), coordinator, self.now));
            self.trackers.insert(id.clone(), tracker);
        }
        candidates.sort_by(|a, b| a.id.cmp(&b.id));
        candidates
    }

    fn granted(&self, outcome: &Outcome) -> Entry {
        let (candidate, verdict) = (&outcome.candidate, outcome.verdict());
        if candidate.is_paused {
            Entry::default()
        } else {
            self.ledger.granted(&candidate.id.uid, &verdict.entry)
        }
    }

    fn direct(&mut self, outcomes: &[Outcome], granted: &[Entry], calls: Vec<Calls>) {
        let mut directives = BTreeMap::new();
        for ((outcome, granted), Calls { trouble, note, spares, .. }) in
            outcomes.iter().zip(granted).zip(calls)
        {
            let id = &outcome.candidate.id;
            let Some(tracker) = self.trackers.get_mut(id) else { continue };
            self.effects.extend(
                tracker.note_trouble(&outcome.candidate, trouble.as_ref(), self.now).map(Effect::Event),
            );
            let awaits_ledger =
                tracker.pending_event.is_some() || ledger::gains(granted, &outcome.verdict().entry);
            let report = match self.ledger.obstacle().filter(|_| awaits_ledger) {
                Some(why) => Some(outcome.report(granted, Some(why), note, &self.config.timeouts)),
                // The status shows only what is stored, and the next pass is a moment away.
                None if awaits_ledger || outcome.candidate.is_paused => {
                    self.directives.get(id).and_then(|last| last.report.clone())
                }
                None => Some(outcome.report(granted, trouble, note, &self.config.timeouts)),
            };
            let report = report.map(|report| AdmissionReport { spares, ..report });
            let (block, is_release_paused) =
                (tracker.handshake.block_request(), outcome.verdict().is_release_paused);
            directives.insert(id.clone(), Directive { report, block, is_release_paused });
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

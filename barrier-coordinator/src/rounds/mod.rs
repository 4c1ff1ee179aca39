//! Decides rounds, and whether a yield may block the release, and stores each decision before anybody hears of it.

pub mod overdue;
pub mod overrides;

use std::{collections::VecDeque, time::Duration};

use barrier_core::{
    Time,
    gang::{Decision, FailureReason, Gang, record::Header},
    text::printable,
    time::Brief,
};
use barrier_kube::{
    api::{
        barrier::{BarrierRecord, BarrierRecordSpec, BarrierStatus, Phase},
        history::{Hang, LostPod, NO_PROGRESS, PREFLIGHT_FAILED},
        jobset::JobSet,
        time::from_api,
    },
    call::{ApiCall, JobSetEvent, Response, Severity},
    fenced::Fenced,
    messages::{BlockRequest, CoordinatorState, Directive, Stops},
    retry::Failure,
};
use overrides::Overrides;

use crate::{
    effect::Effect,
    seats::{
        Seats,
        agents::CONNECT_GRACE,
        members::refuse_all,
        record::{prepare_record, restore},
        suspects::{hang, note_first_failure},
    },
};

/// How long members get to find a new leader before an overdue round times out.
const RECONNECT_GRACE: Duration = Duration::from_secs(20);
/// How long an eviction waits for the Jobs of a gang that has finished to complete. Deleting them would run it again.
const TIME_TO_COMPLETE: Duration = Duration::from_secs(60);

pub struct Rounds {
    pub state: RecordState,
    pub overrides: Overrides,
    /// The rounds that the history has yet to take in.
    pub ended: Vec<EndedRound>,
    record: Fenced<BarrierRecord>,
    header: Header,
    opened: Time,
    /// A Job of `header` is current.
    is_release_blocked: bool,
    /// While an eviction waits for a gang that has finished.
    eviction_due: Option<Time>,
    /// The record has been written, or is being written, since a Job became due to be made again.
    has_written_for_remake: bool,
    has_reported_loss: bool,
}

pub enum RecordState {
    /// The record is being claimed.
    Opening,
    Stored,
    /// Nothing more is decided until this write is stored.
    Storing(Pending),
    /// The record cannot be stored, for this reason. Members take their seats, and a round can only fail.
    Unwritable(String),
}

pub struct EndedRound {
    pub gang: usize,
    pub round: u64,
    pub waited: Duration,
    pub decision: Decision,
    /// If it ended for one, with the suspects.
    pub hang: Option<(Hang, Vec<LostPod>)>,
}

#[derive(Default)]
pub struct Pending {
    /// By gang.
    decisions: Vec<(usize, Decision)>,
    decided: Time,
    /// Each gang's first arrival, in case the decisions must be taken back.
    clocks: Vec<Option<Time>>,
}

impl Rounds {
    pub fn new(jobset: &JobSet, epoch: i64, now: Time) -> Self {
        let spec = BarrierRecordSpec { epoch, ..BarrierRecordSpec::default() };
        Self {
            state: RecordState::Opening,
            overrides: Overrides::default(),
            ended: Vec::new(),
            record: Fenced::claim(BarrierRecord {
                metadata: jobset.owned_metadata(jobset.unique_name()),
                spec,
            }),
            header: Header::default(),
            opened: now,
            is_release_blocked: false,
            eviction_due: None,
            has_written_for_remake: false,
            has_reported_loss: false,
        }
    }

    pub fn has_read_record(&self) -> bool {
        self.record.stored().is_some()
    }

    /// The gangs show no decision that may yet be taken back, so they can be reported.
    pub fn is_steady(&self) -> bool {
        matches!(self.state, RecordState::Stored | RecordState::Unwritable(_))
    }

    pub fn is_deciding(&self, seats: &Seats) -> bool {
        self.is_steady() && !self.is_release_blocked && seats.jobset().ending().is_none()
    }

    /// Agents have had time to find this coordinator.
    pub fn is_settled(&self, now: Time) -> bool {
        now >= self.opened + CONNECT_GRACE
    }

    pub fn is_release_blocked(&self) -> bool {
        self.is_release_blocked
    }

    pub fn may_remake_jobs(&self) -> bool {
        self.has_written_for_remake && !self.is_release_blocked && matches!(self.state, RecordState::Stored)
    }

    pub fn obstacle(&self) -> Option<&str> {
        if let RecordState::Unwritable(why) = &self.state { Some(why) } else { None }
    }

    /// `None` if what was last reported stands.
    pub fn state_for_planner(&self, seats: &Seats, now: Time) -> Option<CoordinatorState> {
        Some(match self.state {
            RecordState::Opening => return None,
            RecordState::Storing(_) if self.is_release_blocked || !seats.has_started() => return None,
            // Where the record is frozen nobody can be released either, so blocking the release needs no write.
            RecordState::Unwritable(_) if !self.record.is_frozen(now) => CoordinatorState::Unknown,
            _ if self.is_release_blocked => CoordinatorState::ReleaseBlocked(self.header.clone()),
            // It must not yield, and has earned no place among the gangs that restart either.
            _ if seats.has_failed_unreleased() => CoordinatorState::Unknown,
            _ if seats.is_partly_started() => CoordinatorState::PartlyStarted,
            _ if seats.has_started() => CoordinatorState::Started,
            _ => CoordinatorState::NotStarted,
        })
    }

    pub fn deadline(&self, seats: &Seats, now: Time) -> Option<Time> {
        let is_deciding = self.is_deciding(seats);
        let timeouts = seats.gangs.iter().filter_map(Gang::deadline);
        let settling = self.overrides.is_pending().then_some(self.opened + CONNECT_GRACE);
        let all = timeouts.chain(settling).chain(self.eviction_due);
        all.filter(|&due| is_deciding && due > now).chain(self.record.deadline()).min()
    }

    pub fn advance(
        &mut self,
        seats: &mut Seats,
        directive: &Directive,
        now: Time,
        effects: &mut VecDeque<Effect>,
    ) {
        if self.is_steady() {
            if seats.jobset().ending().is_some() {
                refuse_all(seats);
            } else {
                let is_paused = directive.is_release_paused && !seats.has_started();
                for gang in 0..seats.gangs.len() {
                    let is_early = seats.unreleased_dependency(gang).is_some();
                    seats.gangs[gang].set_paused(is_paused || is_early);
                }
                self.follow_block_request(seats, &directive.block, now);
                self.report_loss(seats, effects);
                if self.is_steady() && !self.is_release_blocked {
                    self.decide(seats, now, effects);
                    self.write_before_remake(seats);
                }
            }
        }
        for (gang, it) in seats.gangs.iter_mut().enumerate() {
            effects.extend(it.take_orders().into_iter().map(|(member, order)| Effect::Order {
                gang,
                member,
                order,
            }));
        }
        effects.extend(self.record.poll(now).map(|step| Effect::Call(ApiCall::Record(step))));
    }

    fn follow_block_request(&mut self, seats: &mut Seats, request: &BlockRequest, now: Time) {
        self.is_release_blocked = seats.has_current_job(&self.header.yielding_jobs);
        let evicts_finished_work = matches!(request, BlockRequest::Begin { block, stops: Stops::Everything }
            if seats.has_finished_gang(&block.yielding_jobs));
        self.eviction_due = evicts_finished_work.then(|| self.eviction_due.unwrap_or(now + TIME_TO_COMPLETE));
        let may_begin = |stops: Stops| match stops {
            _ if seats.watch_is_behind_record() => false,
            Stops::Everything => self.eviction_due.is_none_or(|due| due <= now),
            _ if seats.has_unheard_commands() => false,
            Stops::Nothing => !seats.has_started(),
            Stops::EarlyStage => !seats.has_started() || seats.is_partly_started(),
        };
        self.header = match request {
            BlockRequest::Begin { block, stops }
                if !self.is_release_blocked
                    && seats.has_current_job(&block.yielding_jobs)
                    && may_begin(*stops) =>
            {
                (**block).clone()
            }
            BlockRequest::End if self.is_release_blocked => {
                seats.forget_emptied_slices(&self.header.yielding_jobs);
                Header::default()
            }
            _ => return,
        };
        self.is_release_blocked = !self.is_release_blocked;
        self.store(seats, Pending::default());
    }

    fn decide(&mut self, seats: &mut Seats, now: Time, effects: &mut VecDeque<Effect>) {
        self.overrides.pass_on(seats, self.is_settled(now));
        let mut pending = Pending { decided: now, ..Pending::default() };
        for number in 0..seats.gangs.len() {
            // Before the release of the next round forgets it.
            note_first_failure(seats, number);
            let gang = &mut seats.gangs[number];
            let since = gang.waiting_since();
            let Some(decision) = gang.decide(now) else { continue };
            pending.clocks.resize(seats.gangs.len(), None);
            pending.clocks[number] = since.or(Some(now));
            pending.decisions.push((number, decision));
            prepare_record(seats, number);
        }
        if pending.decisions.is_empty() {
            return;
        }
        if let RecordState::Unwritable(_) = self.state {
            // These can only end the gang's work. Waiting for their write would leave the nodes held for ever.
            return self.deliver(pending, seats, effects);
        }
        self.header = Header::default();
        self.store(seats, pending);
    }

    /// Deleting a Job has no epoch. A deposed leader cannot write, and so deletes no Job that its successor has released.
    fn write_before_remake(&mut self, seats: &Seats) {
        let is_due = seats.gangs.iter().any(|gang| !gang.slices_to_remake().is_empty());
        if !std::mem::replace(&mut self.has_written_for_remake, is_due) && is_due {
            self.store(seats, Pending::default());
        }
    }

    fn store(&mut self, seats: &Seats, pending: Pending) {
        self.record.write(|record| record.spec.data.0 = self.header.encode(&seats.gangs));
        if let RecordState::Stored = self.state {
            self.state = RecordState::Storing(pending);
        }
    }

    pub fn take_reply(
        &mut self,
        result: Result<Response, Failure>,
        seats: &mut Seats,
        shown: Option<&BarrierStatus>,
        now: Time,
        effects: &mut VecDeque<Effect>,
    ) {
        let had_read_record = self.has_read_record();
        let answer =
            result.map(|response| if let Response::Record(record) = response { Some(*record) } else { None });
        if self.record.handle(answer, now) {
            match std::mem::replace(&mut self.state, RecordState::Stored) {
                RecordState::Storing(pending) => self.deliver(pending, seats, effects),
                _ if had_read_record => {}
                _ => self.open(seats, shown, now, effects),
            }
        } else if let Some(failure) = self.record.obstacle() {
            let name = seats.jobset().unique_name();
            let why = format!(
                "nobody can be released, as the BarrierRecord {name} cannot be stored: {}",
                failure.message
            );
            self.note_unwritable(why, seats, shown, now, effects);
        }
        let is_record_unwritable = self.obstacle().is_some();
        seats.gangs.iter_mut().for_each(|gang| gang.set_record_unwritable(is_record_unwritable));
    }

    /// Takes over from the claimed record, and from the clocks in the last status.
    fn open(
        &mut self,
        seats: &mut Seats,
        shown: Option<&BarrierStatus>,
        now: Time,
        effects: &mut VecDeque<Effect>,
    ) {
        let agreed = std::mem::take(&mut self.header);
        self.opened = now;
        self.restore(seats, now, effects);
        self.resume(seats, shown, now);
        // The planner was told that the release is blocked while the record could not be written.
        if seats.has_current_job(&agreed.yielding_jobs) {
            self.header.yielding_jobs.extend(agreed.yielding_jobs);
            self.header.eviction = agreed.eviction;
            self.store(seats, Pending::default());
        }
    }

    fn restore(&mut self, seats: &mut Seats, now: Time, effects: &mut VecDeque<Effect>) {
        let Some(record) = self.record.stored() else { return };
        let created = record.metadata.creation_timestamp.as_ref().map(from_api).unwrap_or_default();
        let restored = restore(seats, &record.spec.data.0, created, now);
        seats.gangs.iter_mut().for_each(|gang| gang.await_departed(self.opened + CONNECT_GRACE));
        self.header = Header::decode(&record.spec.data.0).unwrap_or_default();
        if let Some(error) = restored.error {
            self.has_reported_loss = true;
            effects.push_back(Effect::Event(JobSetEvent::warning(
                seats.jobset(),
                "RecordLost",
                "0".into(),
                error.to_string(),
            )));
        }
        let released = restored.released.into_iter().enumerate().filter(|(_, members)| !members.is_empty());
        effects.extend(released.map(|(gang, members)| Effect::Release { gang, members }));
    }

    fn resume(&mut self, seats: &mut Seats, shown: Option<&BarrierStatus>, now: Time) {
        let shown = shown.map_or(&[][..], |status| &status.gangs);
        self.overrides.expect(shown.iter().map(|gang| gang.arrived).collect());
        for (number, shown) in shown.iter().enumerate().take(seats.gangs.len()) {
            let slices = seats.layout.slices_of(number);
            let started = slices.filter_map(|id| seats.job(id)?.status.start_time.clone()).min();
            let has_ended = matches!(shown.phase, Phase::Released | Phase::Failed);
            let gang = &mut seats.gangs[number];
            if gang.next_round() == 1 {
                gang.resume_rounds(
                    u32::try_from(shown.round.saturating_sub((!has_ended).into())).unwrap_or_default(),
                );
            }
            let is_same_round = i64::try_from(gang.next_round()) == Ok(shown.round);
            let since = shown
                .waiting_since
                .as_ref()
                .filter(|since| started.is_some_and(|started| started <= **since));
            if let Some(since) = since.filter(|_| is_same_round) {
                gang.resume_clock(from_api(since), now + RECONNECT_GRACE);
            }
        }
    }

    fn note_unwritable(
        &mut self,
        why: String,
        seats: &mut Seats,
        shown: Option<&BarrierStatus>,
        now: Time,
        effects: &mut VecDeque<Effect>,
    ) {
        match std::mem::replace(&mut self.state, RecordState::Unwritable(why.clone())) {
            RecordState::Unwritable(_) => return,
            RecordState::Opening => self.resume(seats, shown, now),
            RecordState::Storing(pending) if !pending.decisions.is_empty() => {
                self.take_back(pending, seats, now, effects)
            }
            RecordState::Stored | RecordState::Storing(_) => {}
        }
        let occasion = self.record.wanted().spec.epoch.to_string();
        effects.push_back(Effect::Event(JobSetEvent::warning(
            seats.jobset(),
            "RecordRefused",
            occasion,
            why,
        )));
    }

    /// Nobody has heard of the decisions. If their write did land, a later leader honours them instead.
    fn take_back(&mut self, pending: Pending, seats: &mut Seats, now: Time, effects: &mut VecDeque<Effect>) {
        let clocks: Vec<_> = seats
            .gangs
            .iter()
            .zip(pending.clocks)
            .map(|(gang, since)| since.or(gang.waiting_since()))
            .collect();
        let rounds: Vec<_> = seats.gangs.iter().map(Gang::next_round).collect();
        self.restore(seats, now, effects);
        for (number, gang) in seats.gangs.iter_mut().enumerate() {
            let ended_one =
                pending.decisions.iter().any(|(of, decision)| *of == number && decision.ends_a_wait());
            // Rounds that failed while the record was unwritable are in no record.
            gang.resume_rounds(u32::try_from(rounds[number] - 1 - u64::from(ended_one)).unwrap_or_default());
            clocks[number].into_iter().for_each(|since| gang.resume_clock(since, since));
        }
        self.overrides.take_back();
        self.store(seats, Pending::default());
    }

    fn deliver(&mut self, pending: Pending, seats: &mut Seats, effects: &mut VecDeque<Effect>) {
        if pending.decisions.iter().any(|(_, decision)| decision.is_by_operator()) {
            self.overrides.note_obeyed();
        }
        for (gang, _) in &pending.decisions {
            effects.push_back(Effect::Release { gang: *gang, members: seats.gangs[*gang].stored() });
        }
        for (gang, decision) in pending.decisions {
            self.ended.push(EndedRound {
                gang,
                round: seats.gangs[gang].next_round() - 1,
                waited: pending.decided.since(pending.clocks[gang].unwrap_or(pending.decided)),
                hang: hang(seats, gang, &decision),
                decision: decision.clone(),
            });
            let (outcome, waited) = match decision {
                Decision::Passed | Decision::WentOn(_) | Decision::Finished | Decision::GivenUp(_) => {
                    continue;
                }
                Decision::Stopped { round, cause, .. } => {
                    effects.push_back(Effect::Stopped { gang, round, cause });
                    continue;
                }
                Decision::Failed(failure) => (event_reason(failure.reason), None),
                Decision::Released { round, seats: pods, waited, left_empty } => {
                    let event = self.release_event(seats, (gang, round), pods, waited, left_empty);
                    let outcome = event.reason;
                    effects.push_back(Effect::Event(event));
                    (outcome, Some(waited))
                }
            };
            effects.push_back(Effect::RoundEnded { outcome, waited, decided: pending.decided });
        }
        seats.note_change();
    }

    fn release_event(
        &self,
        seats: &Seats,
        (gang, round): (usize, u64),
        pods: usize,
        waited: Duration,
        left_empty: u32,
    ) -> JobSetEvent {
        let (name, plural) = (&seats.layout.gangs[gang].name, if pods == 1 { "" } else { "s" });
        let mut message =
            format!("released {pods} pod{plural} of gang {name} in round {round}, after {}", Brief(waited));
        let (severity, reason) = if left_empty == 0 {
            (Severity::Normal, "Released")
        } else {
            let note =
                self.overrides.obeyed.as_ref().map(|order| printable(&order.note, 500)).unwrap_or_default();
            message += &format!(", without {left_empty} more, on an operator's order: {note}");
            (Severity::Warning, "Overridden")
        };
        JobSetEvent {
            jobset: seats.jobset().clone(),
            severity,
            reason,
            occasion: format!("{gang}-{round}"),
            message,
        }
    }

    fn report_loss(&mut self, seats: &Seats, effects: &mut VecDeque<Effect>) {
        if self.has_reported_loss || !seats.gangs.iter().any(Gang::has_unrecorded_pods) {
            return;
        }
        self.has_reported_loss = true;
        let message = "its BarrierRecord was lost while pods run, and with it their ranks. They run on, but cannot \
            use named barriers again, and replacing a pod of a NonIndexed Job restarts the attempt";
        let created = self.record.stored().and_then(|record| record.metadata.creation_timestamp.as_ref());
        let occasion = created.map(from_api).unwrap_or_default().0.as_secs().to_string();
        effects.push_back(Effect::Event(JobSetEvent::warning(
            seats.jobset(),
            "RecordLost",
            occasion,
            message.into(),
        )));
    }
}

pub fn event_reason(reason: FailureReason) -> &'static str {
    match reason {
        FailureReason::TimedOut => "TimedOut",
        FailureReason::OutOfStep => barrier_kube::api::history::OUT_OF_STEP,
        FailureReason::Aborted => "Aborted",
        FailureReason::PreflightFailed => PREFLIGHT_FAILED,
        FailureReason::NoProgress => NO_PROGRESS,
        FailureReason::RestartLimit => "RestartLimit",
    }
}

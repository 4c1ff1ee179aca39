//! One JobSet's barrier, as a state machine with no I/O.
//!
//! Its owner passes every [`Input`] to [`Coordinator::handle`], carries out each [`Effect`] from
//! [`Coordinator::poll`] before the next join, and sends [`Input::Tick`] at [`Coordinator::deadline`].

mod attempt;
pub mod diagnosis;
mod effect;
mod overrides;
mod report;
mod rounds;
mod seats;
mod status;

use std::{collections::VecDeque, sync::Arc};

use attempt::AttemptFailer;
use barrier_core::{
    Time,
    gang::{MemberId, Membership},
};
pub use effect::{Announcement, Effect};
use report::Reporter;
use rounds::{RecordState, Rounds};
use seats::Seats;
pub use seats::{Joined, RankInfo, Refusal, RefusalKind};
pub use status::StatusDraft;

use crate::{
    api::{
        barrier::{Barrier, BarrierStatus},
        jobset::JobSet,
        pod::Pod,
    },
    messages::{CoordinatorState, Directive},
    request::{JobSetEvent, Reply, Request},
    workload::{
        layout::{Layout, SliceId},
        objects::ChangeSet,
    },
};

pub enum Input {
    Changed(ChangeSet),
    /// The stream that last joined as this member has closed.
    Left {
        gang: usize,
        member: MemberId,
    },
    Directive(Directive),
    Reply(Reply),
    /// The answer to [`Effect::Diagnose`].
    Status(Arc<BarrierStatus>),
    Tick,
}

pub struct Coordinator {
    seats: Seats,
    rounds: Rounds,
    failer: AttemptFailer,
    reporter: Reporter,
    barrier: Option<Arc<Barrier>>,
    directive: Directive,
    reported: CoordinatorState,
    effects: VecDeque<Effect>,
    now: Time,
    /// An input has come since the last decision.
    has_news: bool,
}

impl Coordinator {
    /// The error is the Event that says why the JobSet cannot have one.
    pub fn new(jobset: Arc<JobSet>, epoch: i64, now: Time) -> Result<Self, JobSetEvent> {
        let layout = Layout::of(&jobset).map_err(|too_large| {
            let message = format!("the JobSet cannot be coordinated: {too_large}");
            JobSetEvent::warning(&jobset, "TooLarge", "0".into(), message)
        })?;
        Ok(Self {
            rounds: Rounds::new(&jobset, epoch, now),
            seats: Seats::new(jobset, layout),
            failer: AttemptFailer::default(),
            reporter: Reporter::default(),
            barrier: None,
            directive: Directive::default(),
            reported: CoordinatorState::Unknown,
            effects: VecDeque::new(),
            now,
            has_news: true,
        })
    }

    pub fn handle(&mut self, input: Input, now: Time) {
        (self.now, self.has_news) = (now, true);
        match input {
            Input::Changed(mut changes) => {
                let barrier = changes.barrier.take();
                if barrier.as_ref().map(Arc::as_ptr) != self.barrier.as_ref().map(Arc::as_ptr) {
                    self.rounds
                        .overrides
                        .set(barrier.as_ref().and_then(|barrier| barrier.spec.order.as_ref()));
                    self.reporter.note_barrier();
                    self.barrier = barrier;
                }
                self.seats.apply(changes);
            }
            Input::Left { gang, member } => self.seats.leave(gang, member),
            Input::Directive(directive) => {
                self.directive = directive;
                self.reporter.note_change();
            }
            Input::Reply(Reply { request: Request::Record(_), result }) => {
                let shown = self.barrier.as_ref().and_then(|barrier| barrier.status.as_ref());
                self.rounds.take_reply(result, &mut self.seats, shown, now, &mut self.effects);
                self.reporter.note_change();
            }
            Input::Reply(Reply { request: Request::WriteStatus { .. }, result }) => {
                self.reporter.take_reply(result.is_ok(), now);
            }
            Input::Reply(reply) => {
                self.failer.take_reply(reply, &self.seats, now, &mut self.effects);
                self.reporter.note_change();
            }
            Input::Status(status) => {
                let obstacle = self.rounds.obstacle();
                self.reporter.take_status(status, obstacle, &mut self.seats, now, &mut self.effects);
            }
            Input::Tick => {}
        }
    }

    /// Seats a member, in place of any other process. Unlike an input, it is answered at once.
    pub fn join(&mut self, pod: &Pod, container: &str, nonce: u64, now: Time) -> Result<Joined, Refusal> {
        (self.now, self.has_news) = (now, true);
        self.check_open()?;
        self.seats.join(pod, container, nonce)
    }

    pub fn poll(&mut self) -> Option<Effect> {
        if self.effects.is_empty() && std::mem::take(&mut self.has_news) {
            self.advance();
        }
        // Refusals go first: one that is older than a release may be about the same member.
        let refusal = self.seats.refusals.pop_front();
        refusal
            .map(|(gang, member, refusal)| Effect::Refuse { gang, member, refusal })
            .or_else(|| self.effects.pop_front())
    }

    pub fn deadline(&self) -> Option<Time> {
        let report = self.reporter.deadline(self.rounds.is_steady());
        [self.rounds.deadline(&self.seats, self.now), self.failer.deadline(self.now), report]
            .into_iter()
            .flatten()
            .min()
    }

    fn advance(&mut self) {
        let (seats, now, effects) = (&mut self.seats, self.now, &mut self.effects);
        self.rounds.advance(seats, &self.directive, now, effects);
        self.failer.advance(seats, now, effects);

        let state = self.rounds.state_for_planner(seats, now);
        if let Some(state) = state.filter(|state| *state != self.reported) {
            self.reported = state.clone();
            effects.push_back(Effect::Report(state));
        }

        if seats.take_changed() {
            self.reporter.note_change();
        }
        let barrier = self.barrier.as_deref();
        if self.rounds.is_steady() && self.reporter.start_draft(now) {
            let planners = self.directive.report.as_ref().and_then(|report| report.trouble.clone());
            let troubles = [self.rounds.obstacle().map(str::to_owned), self.failer.trouble(), planners];
            let context = status::Context {
                now,
                is_settled: self.rounds.is_settled(now),
                report: self.directive.report.clone(),
                obeyed: self.rounds.overrides.obeyed.clone(),
                trouble: troubles.into_iter().flatten().collect::<Vec<_>>().join("; "),
                before: self.reporter.last_status(barrier),
            };
            effects.push_back(Effect::Diagnose(Box::new(StatusDraft::of(seats, context))));
        }
        effects.extend(self.reporter.next_write(seats.jobset(), barrier, now).map(Effect::Call));
    }

    /// True until the record has been read, or found to be out of reach.
    pub fn is_opening(&self) -> bool {
        matches!(self.rounds.state, RecordState::Opening)
    }

    pub fn gangs(&self) -> usize {
        self.seats.gangs.len()
    }

    /// The address of the pod in `spec.coordinator`, which goes into every release.
    pub fn leader_address(&self) -> Option<&str> {
        self.seats.leader_address.as_deref()
    }

    /// What the pod was told in `round`, for named barriers.
    pub fn rank_of(&self, pod: &Pod, round: u64) -> Result<RankInfo, Refusal> {
        self.check_open()?;
        if !self.rounds.has_read_record() {
            return Err(Refusal::not_now("the JobSet's record cannot be read"));
        }
        self.seats.rank_of(pod, round)
    }

    pub fn membership(&self, slice: SliceId, round: u64) -> Membership {
        self.seats.gangs[slice.gang].membership(slice.slice, round)
    }

    fn check_open(&self) -> Result<(), Refusal> {
        if self.is_opening() { Err(Refusal::not_now("the JobSet's coordinator is starting")) } else { Ok(()) }
    }
}

//! One JobSet's barrier, as a state machine with no I/O.
//!
//! Its owner passes every [`Input`] to [`Coordinator::handle`], carries out each [`Effect`] from
//! [`Coordinator::poll`] before the next join, and sends [`Input::Tick`] at [`Coordinator::deadline`].

mod attempt;
pub mod diagnosis;
mod effect;
mod health;
mod overrides;
mod recovery;
mod refusal;
mod report;
mod rounds;
mod seats;
mod status;
mod supervised;

use std::{collections::VecDeque, sync::Arc};

use attempt::AttemptFailer;
use barrier_core::{
    Time,
    gang::{MemberId, Membership, Report},
};
use barrier_kube::{
    api::{
        barrier::Barrier,
        jobset::JobSet,
        pod::{Pod, uid},
    },
    messages::{CoordinatorState, Directive},
    request::{JobChange, JobSetEvent, Reply, Request},
    workload::{
        layout::{Layout, SliceId},
        objects::ChangeSet,
    },
};
pub use effect::{Announcement, Effect};
use recovery::{Recovery, Step};
pub use refusal::{Refusal, RefusalKind};
use report::Reporter;
use rounds::{RecordState, Rounds};
use seats::Seats;
pub use seats::{Joined, RankInfo};
pub use status::{Status, StatusDraft};

pub enum Input {
    Changed(ChangeSet),
    /// The stream that last joined as this member has closed.
    Left {
        gang: usize,
        member: MemberId,
    },
    /// The same, for a supervised member.
    Disconnected {
        gang: usize,
        member: MemberId,
    },
    Directive(Directive),
    Reply(Reply),
    /// The answer to [`Effect::Diagnose`].
    Status(Status),
    Tick,
}

pub struct Coordinator {
    seats: Seats,
    rounds: Rounds,
    failer: AttemptFailer,
    recovery: Recovery,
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
            recovery: Recovery::default(),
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
                    let avoided = [&barrier, &self.barrier]
                        .map(|it| Some(&it.as_ref()?.status.as_ref()?.avoided_nodes));
                    // Pods that failed their check wait for that.
                    if avoided[0] != avoided[1] {
                        self.reporter.note_change();
                    }
                    self.reporter.note_barrier();
                    self.barrier = barrier;
                }
                self.seats.apply(changes, now);
            }
            Input::Left { gang, member } => self.seats.leave(gang, member),
            Input::Disconnected { gang, member } => self.seats.disconnect(gang, member, now),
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
            Input::Reply(
                reply @ Reply {
                    request:
                        Request::ReplacePod(_)
                        | Request::ForceDeletePod(_)
                        | Request::ChangeJob(_, JobChange::Delete),
                    ..
                },
            ) => {
                self.recover(|recovery, step| recovery.take_reply(reply, step));
                self.reporter.note_change();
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

    /// The gang and the member that a supervised container speaks for.
    pub fn member_of(&self, pod: &Pod, container: &str) -> Result<(usize, MemberId), Refusal> {
        let id = self.seats.slice_by_labels(pod).map_or_else(|| self.seats.slice_of_member(pod), Ok)?;
        Ok((id.gang, self.seats.member(id, pod, container)?))
    }

    /// For a supervised member whose pod the watch does not show. `None` if the record does not know it either.
    pub fn recall_pod(&self, uid: &str) -> Option<Pod> {
        self.seats.recall_pod(uid)
    }

    /// As [`Self::join`], for each report of a supervised member.
    pub fn report(
        &mut self,
        pod: &Pod,
        container: &str,
        report: Report,
        now: Time,
    ) -> Result<Joined, Refusal> {
        (self.now, self.has_news) = (now, true);
        self.check_open()?;
        // A stream outlasts many versions of its pod.
        let latest = self.seats.workload.pods().get(uid(&pod.metadata)).cloned();
        self.seats.report(latest.as_deref().unwrap_or(pod), container, report, now)
    }

    pub fn poll(&mut self) -> Option<Effect> {
        while self.effects.is_empty() && std::mem::take(&mut self.has_news) {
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
        [
            self.rounds.deadline(&self.seats, self.now),
            self.failer.deadline(self.now),
            self.recovery.deadline(),
            self.seats.next_grace_end(),
            report,
        ]
        .into_iter()
        .flatten()
        .min()
    }

    fn advance(&mut self) {
        let (seats, now, effects) = (&mut self.seats, self.now, &mut self.effects);
        seats.end_grace_periods(now);
        seats.pass_on_restart(self.barrier.as_ref().and_then(|barrier| barrier.spec.restart.as_ref()));
        self.rounds.advance(seats, &self.directive, now, effects);
        self.failer.advance(seats, now, effects);

        let state = self.rounds.state_for_planner(seats, now);
        if let Some(state) = state.filter(|state| *state != self.reported) {
            self.reported = state.clone();
            effects.push_back(Effect::Report(state));
        }

        if !self.is_opening() {
            let ended = std::mem::take(&mut self.rounds.ended);
            // A loss may stop a gang, which the next decision acts on.
            self.has_news |= self.recover(|recovery, step| recovery.advance(ended, step));
        }
        if self.seats.take_changed() {
            self.reporter.note_change();
        }
        if self.rounds.is_steady() && self.reporter.start_draft(now) {
            self.draft_status();
        }
        let write = self.reporter.next_write(self.seats.jobset(), self.barrier.as_deref(), now);
        self.effects.extend(write.map(Effect::Call));
    }

    fn draft_status(&mut self) {
        let findings = self.recover(Recovery::review);
        // The review may have found a fault, which the next decision acts on.
        self.has_news = true;
        let planners = self.directive.report.as_ref().and_then(|report| report.trouble.clone());
        let troubles = [
            self.rounds.obstacle().map(str::to_owned),
            self.failer.trouble(),
            findings.trouble.clone(),
            findings.awaited.clone(),
            planners,
        ];
        let context = status::Context {
            now: self.now,
            is_settled: self.rounds.is_settled(self.now),
            report: self.directive.report.clone(),
            obeyed: self.rounds.overrides.obeyed.clone(),
            trouble: troubles.into_iter().flatten().collect::<Vec<_>>().join("; "),
            findings,
            before: self.reporter.last_status(self.barrier.as_deref()),
        };
        self.effects.push_back(Effect::Diagnose(Box::new(StatusDraft::of(&self.seats, context))));
    }

    fn recover<T>(&mut self, act: impl FnOnce(&mut Recovery, &mut Step) -> T) -> T {
        let mut step = Step {
            seats: &mut self.seats,
            shown: self.barrier.as_ref().and_then(|barrier| barrier.status.as_ref()),
            is_holding: self.rounds.is_holding(),
            is_settled: self.rounds.is_settled(self.now),
            now: self.now,
            effects: &mut self.effects,
        };
        act(&mut self.recovery, &mut step)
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

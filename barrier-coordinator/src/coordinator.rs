//! The state machine, which runs the four steps in their order.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use barrier_core::{
    Time,
    gang::{MemberId, Membership, Report},
};
use barrier_kube::{
    api::{
        account::Account,
        barrier::{Barrier, BarrierStatus},
        jobset::JobSet,
        pod::{Pod, uid},
    },
    call::{ApiCall, JobSetEvent, Reply, Severity},
    messages::{CoordinatorState, Directive},
    workload::{
        layout::{Layout, SliceId},
        objects::ChangeSet,
    },
};

use crate::{
    effect::Effect,
    recovery::{Recovery, findings::Findings, step::Step},
    rounds::{RecordState, Rounds, overdue, overrides::pass_on_restart},
    seats::{
        Seats,
        members::{self, Joined, RankInfo},
        refusal::Refusal,
        termination::end_grace_periods,
        watch::{apply, new_seats},
    },
    status::{Accountant, Context, Reporter, Status, StatusDraft},
};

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
    recovery: Recovery,
    reporter: Reporter,
    accountant: Accountant,
    barrier: Option<Arc<Barrier>>,
    directive: Directive,
    reported: CoordinatorState,
    effects: VecDeque<Effect>,
    yield_after: Duration,
    now: Time,
    /// An input has come since the last decision.
    has_news: bool,
}

impl Coordinator {
    /// The error is the Event that says why the JobSet cannot have one.
    pub fn new(
        jobset: Arc<JobSet>,
        epoch: i64,
        yield_after: Duration,
        now: Time,
    ) -> Result<Self, JobSetEvent> {
        let layout = Layout::of(&jobset).map_err(|too_large| {
            let message = format!("the JobSet cannot be coordinated: {too_large}");
            JobSetEvent::warning(&jobset, "TooLarge", "0".into(), message)
        })?;
        Ok(Self {
            rounds: Rounds::new(&jobset, epoch, now),
            seats: new_seats(jobset, layout),
            recovery: Recovery::default(),
            reporter: Reporter::default(),
            accountant: Accountant::default(),
            barrier: None,
            directive: Directive::default(),
            reported: CoordinatorState::Unknown,
            effects: VecDeque::new(),
            yield_after,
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
                    // A pod is replaced only once the status shows why.
                    let [new, old] = [&barrier, &self.barrier].map(|it| it.as_ref()?.status.as_ref());
                    if BarrierStatus::differ_in_remedies(new, old) {
                        self.seats.note_change();
                    }
                    self.reporter.note_barrier();
                    self.barrier = barrier;
                }
                apply(&mut self.seats, changes, now);
            }
            Input::Left { gang, member } => members::leave(&mut self.seats, gang, member),
            Input::Disconnected { gang, member } => members::disconnect(&mut self.seats, gang, member, now),
            Input::Directive(directive) => {
                self.directive = directive;
                self.seats.note_change();
            }
            Input::Reply(Reply { request: ApiCall::Record(_), result }) => {
                let shown = self.barrier.as_ref().and_then(|barrier| barrier.status.as_ref());
                self.rounds.take_reply(result, &mut self.seats, shown, now, &mut self.effects);
                self.seats.note_change();
            }
            Input::Reply(Reply { request: ApiCall::WriteStatus { .. }, result }) => {
                self.reporter.take_reply(result.err(), now);
            }
            Input::Reply(reply) => {
                self.recover(|recovery, step| recovery.take_reply(reply, step));
                self.seats.note_change();
            }
            Input::Status(mut status) => {
                self.accountant.take_sample(status.sample.clone(), self.rounds.is_settled(now));
                self.advance_account();
                Arc::make_mut(&mut status.status).account.clone_from(&self.accountant.account);
                let obstacle = self.rounds.obstacle();
                for (gang, explanation) in self.seats.gangs.iter_mut().zip(status.explanations(obstacle)) {
                    gang.set_explanation(explanation);
                }
                overdue::pass_on(&mut self.seats, &status.status, self.yield_after, now);
                self.reporter.take_status(status, obstacle, &self.seats, now, &mut self.effects);
            }
            Input::Tick => {}
        }
    }

    /// Seats a member, in place of any other process. Unlike an input, a join is answered at once.
    pub fn join(&mut self, pod: &Pod, container: &str, nonce: u64, now: Time) -> Result<Joined, Refusal> {
        (self.now, self.has_news) = (now, true);
        self.check_open()?;
        members::join(&mut self.seats, pod, container, nonce)
    }

    /// The gang and the member that a supervised container speaks for.
    pub fn member_of(&self, pod: &Pod, container: &str) -> Result<(usize, MemberId), Refusal> {
        let id =
            self.seats.slice_by_labels(pod).map_or_else(|| members::slice_of_member(&self.seats, pod), Ok)?;
        Ok((id.gang, members::member_id(&self.seats, id, pod, container)?))
    }

    /// For a supervised member whose pod the watch does not show. `None` if the record does not know it either.
    pub fn recall_pod(&self, uid: &str) -> Option<Pod> {
        members::recall_pod(&self.seats, uid)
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
        members::report(&mut self.seats, latest.as_deref().unwrap_or(pod), container, report, now)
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
        let is_steady = self.rounds.is_steady();
        let deadlines = [
            self.seats.next_grace_end(),
            self.rounds.deadline(&self.seats, self.now),
            self.recovery.deadline(is_steady, self.now),
            self.reporter.deadline(is_steady && self.recovery.findings().is_some()),
        ];
        deadlines.into_iter().flatten().min()
    }

    fn advance(&mut self) {
        end_grace_periods(&mut self.seats, self.now);
        self.advance_rounds();
        if !self.is_opening() {
            self.advance_recovery();
        }
        self.advance_status();
    }

    fn advance_rounds(&mut self) {
        pass_on_restart(
            &mut self.seats,
            self.barrier.as_ref().and_then(|barrier| barrier.spec.restart.as_ref()),
        );
        self.rounds.advance(&mut self.seats, &self.directive, self.now, &mut self.effects);
        let state = self.rounds.state_for_planner(&self.seats, self.now);
        if let Some(state) = state.filter(|state| *state != self.reported) {
            self.reported = state.clone();
            self.effects.push_back(Effect::Report(state));
        }
    }

    /// Recovery may stop a gang or find a fault, which the rounds then decide on.
    fn advance_recovery(&mut self) {
        let ended = std::mem::take(&mut self.rounds.ended);
        self.has_news |= self.recover(|recovery, step| recovery.advance(ended, step));
        if self.seats.take_changed() {
            self.recovery.note_change();
        }
        if self.rounds.is_steady() && self.recover(Recovery::review_if_due) {
            self.has_news = true;
            self.reporter.note_change();
        }
    }

    /// Returns whether it has changed.
    fn advance_account(&mut self) -> bool {
        let shown = self.barrier.as_ref().and_then(|barrier| barrier.status.as_ref());
        self.accountant.advance(&self.seats, self.recovery.history(), shown, self.now)
    }

    fn advance_status(&mut self) {
        if self.rounds.is_steady() && self.advance_account() {
            self.reporter.note_change();
        }
        if let Some(findings) = self.recovery.findings().filter(|_| self.rounds.is_steady())
            && self.reporter.start_draft(self.now)
        {
            self.effects.push_back(Effect::Diagnose(Box::new(self.draft_status(findings))));
        }
        let write = self.reporter.next_write(self.seats.jobset(), self.barrier.as_deref(), self.now);
        self.effects.extend(write.map(Effect::Call));
    }

    fn draft_status(&self, findings: &Findings) -> StatusDraft {
        let planners = self.directive.report.as_ref().and_then(|report| report.trouble.as_deref());
        let troubles = self
            .rounds
            .obstacle()
            .into_iter()
            .chain(findings.troubles.iter().map(String::as_str))
            .chain(planners);
        let context = Context {
            now: self.now,
            is_settled: self.rounds.is_settled(self.now),
            report: self.directive.report.clone(),
            obeyed: self.rounds.overrides.obeyed.clone(),
            trouble: troubles.collect::<Vec<_>>().join("; "),
            findings: findings.clone(),
            before: self.reporter.last_status(self.barrier.as_deref()),
        };
        StatusDraft::of(&self.seats, context)
    }

    fn recover<T>(&mut self, act: impl FnOnce(&mut Recovery, &mut Step) -> T) -> T {
        let mut step = Step {
            is_deciding: self.rounds.is_deciding(&self.seats),
            seats: &mut self.seats,
            shown: self.barrier.as_ref().and_then(|barrier| barrier.status.as_ref()),
            order: self.barrier.as_ref().and_then(|barrier| barrier.spec.restart.as_ref()),
            ways_out: self.directive.report.as_ref().map(|report| &report.ways_out),
            used_spares: self
                .directive
                .report
                .as_ref()
                .and_then(|it| it.spares.as_ref())
                .map_or(&[], |it| &it.used),
            is_release_blocked: self.rounds.is_release_blocked(),
            may_remake_jobs: self.rounds.may_remake_jobs(),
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

    pub fn account(&self, now: Time) -> Option<Account> {
        self.accountant.at(now)
    }

    /// As the status shows them.
    pub fn avoided_nodes(&self) -> Vec<String> {
        let status = self.reporter.last_status(self.barrier.as_deref());
        status.avoided_nodes.iter().map(|node| node.name.clone()).collect()
    }

    /// Of the gang that has gone longest without any. `None` unless one that runs is watched for progress.
    pub fn time_without_progress(&self, now: Time) -> Option<Duration> {
        self.seats.gangs.iter().filter_map(|gang| gang.time_without_progress(now)).max()
    }

    /// For when the JobSet has ended or is deleted.
    pub fn totals(&self, now: Time) -> Option<JobSetEvent> {
        let (jobset, message) = (self.seats.jobset().clone(), self.accountant.summary(now)?);
        Some(JobSetEvent {
            jobset,
            severity: Severity::Normal,
            reason: "Totals",
            occasion: "0".into(),
            message,
        })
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
        members::rank_of(&self.seats, pod, round)
    }

    pub fn membership(&self, slice: SliceId, round: u64) -> Membership {
        self.seats.gangs[slice.gang].membership(slice.slice, round)
    }

    fn check_open(&self) -> Result<(), Refusal> {
        if self.is_opening() { Err(Refusal::not_now("the JobSet's coordinator is starting")) } else { Ok(()) }
    }
}

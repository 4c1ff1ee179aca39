//! A standalone gang that restarts in place. A member's stream is the only sign that it exists.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    time::Duration,
};

use barrier_core::{
    Time,
    gang::{
        Arrival, CommandState, Decision, FailureReason, Gang, JobId, JobRun, Life, MemberId, PodId, Policy,
        Presence, Rejoin, Report, SliceSpec, StopCause,
    },
    restart::{RestartLimit, describe_exit},
    text::{printable, quoted, some_of},
    time::{Brief, LONGEST_WAIT},
};
use barrier_proto::v1::{Progress, Supervisor};
use tonic::Status;

use crate::rpc::{
    join_streams::{JoinStream, JoinStreams},
    supervise::{OrderSender, OrderStreams},
};

/// How long a member whose command runs has to come back, before the others are stopped.
const RECONNECT_GRACE: Duration = Duration::from_secs(3);

pub struct SupervisedGang {
    name: String,
    gang: Gang,
    terms: Terms,
    waits: JoinStreams,
    orders: OrderStreams,
    members: HashMap<MemberId, Known>,
    /// Those with no stream, by when they count as lost.
    away: BTreeSet<(Time, MemberId)>,
    /// Why it has ended, for members that hear of it late.
    verdict: Option<Status>,
    is_finished: bool,
    /// Rounds whose named barriers its owner is to fail.
    pub stopped_rounds: Vec<u64>,
}

/// What all members must agree on.
#[derive(Clone, PartialEq)]
pub struct Terms {
    size: u32,
    limit: RestartLimit,
    progress_timeout: Option<Duration>,
}

struct Known {
    process: u64,
    state: CommandState,
    lost_at: Option<Time>,
}

/// One stream.
pub struct Caller {
    pub who: Supervisor,
    pub terms: Terms,
    pub address: IpAddr,
    pub stream: OrderSender,
    pub is_seated: bool,
}

impl Terms {
    pub fn of(who: &Supervisor) -> Result<Self, Status> {
        let limit = RestartLimit::new(who.restart_limit, duration(who.restart_window_ms).unwrap_or_default());
        let wrong =
            || format!("the restart limit must be at most {} in a minute or longer", RestartLimit::MOST);
        let limit = limit.ok_or_else(|| Status::invalid_argument(wrong()))?;
        Ok(Self { size: who.size, limit, progress_timeout: duration(who.progress_timeout_ms) })
    }

    fn describe(&self) -> String {
        let timeout = self.progress_timeout.map(|timeout| format!(" --progress-timeout {}", Brief(timeout)));
        format!("--size {} --restart-limit {}{}", self.size, self.limit, timeout.unwrap_or_default())
    }
}

impl Caller {
    fn member(&self) -> MemberId {
        MemberId { slice: 0, pod: PodId::of(&self.who.member), container: 0 }
    }
}

impl SupervisedGang {
    pub fn new(first: &Caller) -> Self {
        let (Terms { size, limit, progress_timeout }, run) = (first.terms.clone(), JobId::of(""));
        let mut gang = Gang::new([SliceSpec {
            width: size,
            wanted: size,
            members_per_seat: 1,
            rejoin: Rejoin::Gang,
            job: Some(JobRun { job: run, run }),
            ..SliceSpec::default()
        }]);
        gang.set_policy(Policy { in_place: Some(limit), progress_timeout, ..Policy::default() });
        gang.set_timeout(duration(first.who.timeout_ms));
        Self {
            name: quoted(&first.who.gang),
            gang,
            terms: first.terms.clone(),
            waits: JoinStreams::with_round_id(),
            orders: OrderStreams::default(),
            members: HashMap::new(),
            away: BTreeSet::new(),
            verdict: None,
            is_finished: false,
            stopped_rounds: Vec::new(),
        }
    }

    /// No member is left, so its name is free for a new gang.
    pub fn is_idle(&self) -> bool {
        self.members.is_empty()
    }

    pub fn is_over(&self, round: u64) -> bool {
        let last = self.gang.next_round() - 1;
        round < last || (round == last && self.gang.is_stopped())
    }

    pub fn report(
        &mut self,
        caller: &mut Caller,
        report: Report,
        now: Time,
    ) -> Result<Option<JoinStream>, Status> {
        self.verdict.clone().map_or(Ok(()), Err)?;
        let (member, state) = (caller.member(), report.state);
        if !caller.is_seated {
            self.admit(caller, &report, now)?;
        } else if !self.orders.holds(member, &caller.stream) {
            return Ok(None);
        }
        caller.stream.withdraw();
        self.members.insert(member, Known { process: caller.who.process, state, lost_at: None });
        let missed = match self.gang.report(member, report, now) {
            Arrival::Released(told) => Some(self.waits.release(&told, None)),
            Arrival::Waiting | Arrival::NoSeat => None,
        };
        let wait =
            (state == CommandState::Waiting).then(|| self.waits.open(member, missed, self.gang.progress()).1);
        self.advance(now);
        Ok(wait)
    }

    pub fn disconnect(&mut self, caller: &Caller, now: Time) {
        let member = caller.member();
        if !self.orders.close(member, &caller.stream) {
            return;
        }
        let may_run = self.runs(member) && !self.is_finished;
        self.waits.refuse(member, || Status::cancelled(""));
        self.gang.disconnect(member, now);
        match self.members.get_mut(&member).filter(|known| may_run && known.state != CommandState::Leaving) {
            Some(known) => _ = self.away.insert((*known.lost_at.insert(now + RECONNECT_GRACE), member)),
            None => self.lose(member),
        }
        self.advance(now);
    }

    /// Returns the least pause before the next tick, and when it is due.
    pub fn tick(&mut self, now: Time) -> (Duration, Option<Time>) {
        while let Some(&(_, member)) = self.away.first().filter(|(lost_at, _)| *lost_at <= now) {
            self.away.pop_first();
            self.lose(member);
        }
        let waiting = self.gang.holders().into_iter().map(|name| printable(name, 40));
        self.gang.set_explanation(format!("all but {}", some_of(waiting, 16)));
        self.advance(now);
        let progress = self.gang.progress();
        let progress =
            Progress { arrived: progress.arrived, expected: progress.expected, detail: String::new() };
        let due = self.gang.deadline().into_iter().chain(self.away.first().map(|&(lost_at, _)| lost_at));
        (self.waits.announce(progress), due.min().filter(|_| self.verdict.is_none()))
    }

    fn admit(&mut self, caller: &mut Caller, report: &Report, now: Time) -> Result<(), Status> {
        if caller.terms != self.terms {
            let (theirs, ours) = (caller.terms.describe(), self.terms.describe());
            let message = format!(
                "members disagree on gang {}: this one has {theirs}, and the others {ours}",
                self.name
            );
            return Err(Status::failed_precondition(message));
        }
        let member = caller.member();
        let rival =
            self.members.get(&member).filter(|it| it.process != caller.who.process && it.lost_at.is_none());
        let has_no_room =
            self.members.len() >= self.terms.size as usize && !self.members.contains_key(&member);
        match (has_no_room || rival.is_some(), report.state) {
            (false, _) if report.round > 0 || !self.is_finished => {}
            (true, CommandState::Waiting) if rival.is_some() && !self.runs(member) => {}
            (_, CommandState::Waiting) => {
                return Err(Status::unavailable(
                    "another process has this seat, or the gang has all its members",
                ));
            }
            _ => return Err(Status::aborted("superseded: another process has taken this member's seat")),
        }
        if self.orders.open(member, &caller.stream) {
            self.gang.disconnect(member, now);
        }
        if let Some(lost_at) = self.members.get(&member).and_then(|known| known.lost_at) {
            self.away.remove(&(lost_at, member));
        }
        let presence = Presence::standalone(&caller.who.member, caller.address, Life::FirstProcess);
        self.gang.observe(0, member.pod, Some(presence));
        caller.is_seated = true;
        Ok(())
    }

    fn runs(&self, member: MemberId) -> bool {
        self.gang.states_of(0, member.pod).any(|state| state != CommandState::Waiting)
    }

    fn lose(&mut self, member: MemberId) {
        let message = format!("{} is gone", self.gang.describe(member));
        self.gang.note_loss((0, member.pod), 0, StopCause::Removed, &message);
        self.gang.forget(0, member.pod);
        self.members.remove(&member);
    }

    fn advance(&mut self, now: Time) {
        while self.verdict.is_none() {
            self.log_first_failure();
            let Some(decision) = self.gang.decide(now) else { break };
            self.waits.deliver(self.gang.stored(), None);
            match decision {
                Decision::Released { round, seats, .. } => {
                    tracing::info!(gang = self.name, "released {seats} members in round {round}");
                }
                Decision::Stopped { round, message, .. } => {
                    tracing::warn!(gang = self.name, "restarting round {round} in place, as {message}");
                    self.stopped_rounds.push(round);
                }
                Decision::GivenUp(limit) => {
                    self.end(Status::aborted(format!("the gang is past its restart limit of {limit}")));
                }
                Decision::Failed(failure) if failure.reason == FailureReason::TimedOut => {
                    self.end(Status::deadline_exceeded(failure.message));
                }
                Decision::Failed(failure) => self.end(Status::aborted(failure.message)),
                Decision::Finished => self.is_finished = true,
                Decision::Passed => {}
            }
        }
        self.gang.take_orders().into_iter().for_each(|(member, order)| self.orders.send(member, order));
    }

    fn log_first_failure(&mut self) {
        if let Some((member, exit)) = self.gang.take_first_failure() {
            let (who, said) = (self.gang.describe(member), printable(&exit.stderr, 1000));
            tracing::warn!(
                gang = self.name,
                stderr = said,
                "first to fail: {who} {}",
                describe_exit(exit.code)
            );
        }
    }

    fn end(&mut self, verdict: Status) {
        tracing::warn!(gang = self.name, "{}", verdict.message());
        self.orders.refuse_all(&verdict);
        self.members.clear();
        self.away.clear();
        self.verdict = Some(verdict);
    }
}

fn duration(milliseconds: u64) -> Option<Duration> {
    (milliseconds > 0).then(|| Duration::from_millis(milliseconds).min(LONGEST_WAIT))
}

//! A standalone gang that restarts in place. A member's stream is the only sign that it exists.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    time::Duration,
};

use barrier_core::{
    Time,
    gang::{
        Arrival, CommandState, Decision, FailureReason, JobId, JobRun, Life, MemberId, Order, PodId, Policy,
        Presence, Rejoin, Report, SliceSpec, StopCause, record::MAX_SEATS,
    },
    restart::{RestartLimit, describe_exit},
    text::{printable, some_of},
    time::Brief,
    time::from_wire,
};
use barrier_proto::v1::Supervisor;
use tonic::Status;

use super::{
    driver::{Driver, slice_of},
    seating::{self, Applicant, Origin, RETURN_WITHIN, Seat, State, Vacancy, Verdict},
};
use crate::rpc::{
    join_streams::JoinStream,
    supervise::{OrderSender, OrderStreams},
};

/// How long a member whose command runs has to come back, before the others are stopped.
const RECONNECT_GRACE: Duration = Duration::from_secs(3);
pub struct SupervisedGang {
    driver: Driver,
    options: GangOptions,
    /// Those of members, and of displaced processes.
    orders: OrderStreams,
    spares: OrderStreams,
    members: HashMap<MemberId, Known>,
    /// Those with no stream, by when they count as lost.
    away: BTreeSet<(Time, MemberId)>,
    /// Why it has ended, for members that hear of it late.
    verdict: Option<Status>,
    origin: Origin,
    created: Time,
    /// The spares have been told of the seat that is free now.
    has_called_spares: bool,
    /// Rounds whose named barriers its owner is to fail.
    pub stopped_rounds: Vec<u64>,
}

/// What all members must agree on.
#[derive(Clone, PartialEq)]
pub struct GangOptions {
    size: u32,
    limit: RestartLimit,
    progress_timeout: Option<Duration>,
    first_progress_timeout: Option<Duration>,
}

struct Known {
    process: u64,
    state: CommandState,
    /// The last round in which it sent SIGKILL.
    killed_in: u64,
    lost_at: Option<Time>,
}

/// One stream.
pub struct Caller {
    pub who: Supervisor,
    pub options: GangOptions,
    pub address: IpAddr,
    pub stream: OrderSender,
    /// `None` until its first report has been taken.
    pub role: Option<Role>,
    pub is_spare: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Member,
    Spare,
    Displaced,
}

impl GangOptions {
    pub fn of(who: &Supervisor) -> Result<Self, Status> {
        let limit =
            RestartLimit::new(who.restart_limit, from_wire(who.restart_window_ms).unwrap_or_default());
        let wrong =
            || format!("the restart limit must be at most {} in a minute or longer", RestartLimit::MOST);
        let limit = limit.ok_or_else(|| Status::invalid_argument(wrong()))?;
        Ok(Self {
            size: who.size,
            limit,
            progress_timeout: from_wire(who.progress_timeout_ms),
            first_progress_timeout: from_wire(who.first_progress_timeout_ms),
        })
    }

    fn describe(&self) -> String {
        let timeout = self.progress_timeout.map(|timeout| format!(" --progress-timeout {}", Brief(timeout)));
        let first = self
            .first_progress_timeout
            .map(|timeout| format!(" --first-progress-timeout {}", Brief(timeout)));
        format!(
            "--size {} --restart-limit {}{}{}",
            self.size,
            self.limit,
            timeout.unwrap_or_default(),
            first.unwrap_or_default()
        )
    }
}

impl Caller {
    /// Only a member goes by its ID, which several processes may have.
    fn id_as(&self, role: Role) -> MemberId {
        let pod = if role == Role::Member {
            PodId::of(&self.who.member)
        } else {
            PodId::of(self.who.process.to_be_bytes())
        };
        MemberId { slice: 0, pod, container: 0 }
    }
}

impl SupervisedGang {
    pub fn new(first: &Caller, now: Time) -> Self {
        let (GangOptions { size, limit, progress_timeout, first_progress_timeout }, run) =
            (first.options.clone(), JobId::of(""));
        let slice = SliceSpec { rejoin: Rejoin::Gang, job: Some(JobRun { job: run, run }), ..slice_of(size) };
        let mut driver = Driver::new(&first.who.gang, slice);
        driver.gang.set_policy(Policy {
            in_place: Some(limit),
            progress_timeout,
            first_progress_timeout,
            ..Policy::default()
        });
        driver.gang.set_timeout(from_wire(first.who.timeout_ms));
        Self {
            driver,
            options: first.options.clone(),
            orders: OrderStreams::default(),
            spares: OrderStreams::default(),
            members: HashMap::new(),
            away: BTreeSet::new(),
            verdict: None,
            origin: Origin::Unknown,
            created: now,
            has_called_spares: false,
            stopped_rounds: Vec::new(),
        }
    }

    /// Nobody is left, so its name is free for a new gang.
    pub fn is_idle(&self) -> bool {
        self.members.is_empty() && self.orders.len() + self.spares.len() == 0
    }

    pub fn is_over(&self, round: u64) -> bool {
        let last = self.driver.gang.next_round() - 1;
        round < last || (round == last && self.driver.gang.is_stopped())
    }

    pub fn report(
        &mut self,
        caller: &mut Caller,
        report: Report,
        now: Time,
    ) -> Result<Option<JoinStream>, Status> {
        self.verdict.clone().map_or(Ok(()), Err)?;
        let role = caller.role.map_or_else(|| self.admit(caller, &report, now), Ok)?;
        caller.role = Some(role);
        let member = caller.id_as(role);
        let wait = match role {
            Role::Spare => None,
            _ if !self.orders.holds(member, &caller.stream) => None,
            Role::Member => self.hear_member(caller, report, now),
            Role::Displaced if report.state == CommandState::Waiting => return Err(superseded()),
            Role::Displaced => {
                self.driver.gang.report(member, Report { exit: None, ..report }, now);
                None
            }
        };
        self.advance(now);
        Ok(wait)
    }

    pub fn disconnect(&mut self, caller: &Caller, now: Time) {
        let Some((role, member)) = caller.role.map(|role| (role, caller.id_as(role))) else { return };
        let streams = if role == Role::Spare { &mut self.spares } else { &mut self.orders };
        if !streams.close(member, &caller.stream) || role == Role::Spare {
            return;
        }
        let may_run = self.runs(member) && !self.driver.gang.is_finished();
        self.driver.waits.refuse(member, || Status::cancelled(""));
        self.driver.gang.disconnect(member, now);
        match self.members.get_mut(&member) {
            Some(known) if may_run && known.state != CommandState::Leaving => {
                self.away.insert((*known.lost_at.insert(now + RECONNECT_GRACE), member));
            }
            Some(_) => self.lose(member),
            None => {}
        }
        self.advance(now);
    }

    /// Returns the least pause before the next tick, and when it is due.
    pub fn tick(&mut self, now: Time) -> (Duration, Option<Time>) {
        while let Some(&(_, member)) = self.away.first().filter(|(lost_at, _)| *lost_at <= now) {
            self.away.pop_first();
            self.lose(member);
        }
        self.driver.gang.set_explanation(format!("all but {}", self.driver.arrived()));
        self.advance(now);
        let due =
            self.driver.gang.deadline().into_iter().chain(self.away.first().map(|&(lost_at, _)| lost_at));
        let due = due.chain(Some(self.members_due_by()).filter(|&due| due > now));
        (self.driver.announce(), due.min().filter(|_| self.verdict.is_none()))
    }

    fn admit(&mut self, caller: &Caller, report: &Report, now: Time) -> Result<Role, Status> {
        if caller.options != self.options {
            let (theirs, ours) = (caller.options.describe(), self.options.describe());
            let message = format!(
                "members disagree on gang {}: this one has {theirs}, and the others {ours}",
                self.driver.name
            );
            return Err(Status::failed_precondition(message));
        }
        match self.origin {
            Origin::Unknown if report.round > 0 => self.take_over(now),
            // A newcomer may be the next step of a member that has finished, and must not restart the others' last.
            Origin::EarlierServer(_) => self.advance(now),
            Origin::Unknown | Origin::ThisServer => {}
        }
        let may_run = report.state != CommandState::Waiting;
        let last_round = self.driver.gang.next_round() - 1;
        // It is left from another gang of this name, and no order of this one would stop it.
        let is_foreign = self.origin == Origin::ThisServer && report.round > last_round;
        let applicant = Applicant { may_run, has_run: report.round > 0, is_spare: caller.is_spare };
        match seating::decide(applicant, self.vacancy(self.seat_for(caller)), now) {
            _ if is_foreign => Err(superseded()),
            Verdict::Later(why) => Err(Status::unavailable(why)),
            Verdict::Member => {
                self.seat(caller, now);
                Ok(Role::Member)
            }
            Verdict::Spare if self.spares.len() as u64 >= MAX_SEATS => {
                Err(Status::resource_exhausted(format!("the gang is at its limit of {MAX_SEATS} spares")))
            }
            Verdict::Spare => {
                self.spares.open(caller.id_as(Role::Spare), &caller.stream);
                let order = if self.driver.gang.is_finished() { Order::Exit } else { Order::StandBy };
                self.spares.send(caller.id_as(Role::Spare), order);
                Ok(Role::Spare)
            }
            Verdict::Displaced if report.round >= last_round && !self.driver.gang.is_stopped() => {
                Err(superseded())
            }
            Verdict::Displaced => {
                self.orders.open(caller.id_as(Role::Displaced), &caller.stream);
                Ok(Role::Displaced)
            }
        }
    }

    /// A member has come from an earlier server. Those that came before it are new, and may have taken its peers' seats.
    fn take_over(&mut self, now: Time) {
        self.origin = Origin::EarlierServer(now);
        for member in std::mem::take(&mut self.members).into_keys() {
            let why = || Status::unavailable("the server has restarted, and a gang of this name runs");
            self.orders.refuse(member, why());
            self.driver.waits.refuse(member, why);
            self.driver.gang.disconnect(member, now);
            self.driver.gang.forget(0, member.pod);
        }
    }

    fn seat_for(&self, caller: &Caller) -> Seat {
        let member = caller.id_as(Role::Member);
        match self.members.get(&member) {
            Some(known) if known.process == caller.who.process => Seat::Own,
            Some(_)
                if self.runs(member)
                    || (self.driver.gang.is_running() && self.driver.gang.has_succeeded(0, member.pod)) =>
            {
                Seat::Taken
            }
            Some(_) if caller.is_spare => Seat::Taken,
            Some(_) => Seat::Yielding,
            None => self.seat_for_newcomer(),
        }
    }

    fn seat_for_newcomer(&self) -> Seat {
        if self.members.len() < self.options.size as usize { Seat::Free } else { Seat::Taken }
    }

    fn vacancy(&self, seat: Seat) -> Vacancy {
        let state = match () {
            () if self.driver.gang.is_finished() => State::Finished,
            () if self.driver.gang.is_running() => State::Running,
            () => State::Waiting,
        };
        Vacancy { seat, state, origin: self.origin }
    }

    fn seat(&mut self, caller: &Caller, now: Time) {
        let member = caller.id_as(Role::Member);
        if self.orders.open(member, &caller.stream) {
            self.driver.gang.disconnect(member, now);
        }
        if let Some(lost_at) = self.members.get(&member).and_then(|known| known.lost_at) {
            self.away.remove(&(lost_at, member));
        }
        let presence = Presence::standalone(&caller.who.member, caller.address, Life::FirstProcess);
        self.driver.gang.observe(0, member.pod, Some(presence));
    }

    fn hear_member(&mut self, caller: &Caller, report: Report, now: Time) -> Option<JoinStream> {
        let (member, state) = (caller.id_as(Role::Member), report.state);
        let mut killed_in = self.members.get(&member).map_or(0, |known| known.killed_in);
        if report.was_killed && killed_in != report.round {
            killed_in = report.round;
            let who = self.driver.gang.describe(member);
            tracing::warn!(
                gang = self.driver.name,
                "{who} sent SIGKILL to its processes of round {killed_in}"
            );
        }
        caller.stream.withdraw();
        self.members.insert(member, Known { process: caller.who.process, state, killed_in, lost_at: None });
        let missed = match self.driver.gang.report(member, report, now) {
            Arrival::Released(told) => Some(self.driver.waits.release(&told, None)),
            Arrival::Waiting | Arrival::NoSeat => None,
        };
        (state == CommandState::Waiting)
            .then(|| self.driver.waits.open(member, missed, self.driver.gang.progress()).1)
    }

    fn runs(&self, member: MemberId) -> bool {
        self.driver.gang.states_of(0, member.pod).any(|state| state != CommandState::Waiting)
    }

    fn lose(&mut self, member: MemberId) {
        let message = format!("{} is gone", self.driver.gang.describe(member));
        if self.driver.gang.is_running() && self.driver.gang.has_succeeded(0, member.pod) {
            tracing::info!(gang = self.driver.name, "{message}, after its command had succeeded");
        }
        self.driver.gang.note_loss((0, member.pod), 0, StopCause::Removed, &message);
        self.driver.gang.forget(0, member.pod);
        self.members.remove(&member);
        self.has_called_spares = false;
    }

    fn advance(&mut self, now: Time) {
        while self.verdict.is_none() {
            self.log_first_failure();
            let Some(decision) =
                self.driver.decide(now, |_, _| ()).or_else(|| self.finish_without_absentees(now))
            else {
                break;
            };
            match decision {
                Decision::Released { .. } => self.origin = Origin::ThisServer,
                Decision::Stopped { round, message, .. } => {
                    tracing::warn!(
                        gang = self.driver.name,
                        "restarting round {round} in place, as {message}"
                    );
                    self.log_stacks();
                    self.stopped_rounds.push(round);
                }
                Decision::GivenUp(limit) => {
                    self.end(Status::aborted(format!("the gang is past its restart limit of {limit}")));
                }
                Decision::Failed(failure) if failure.reason == FailureReason::TimedOut => {
                    self.end(Status::deadline_exceeded(failure.message));
                }
                Decision::Failed(failure) => self.end(Status::aborted(failure.message)),
                Decision::Finished => self.spares.send_to_all(&Order::Exit),
                Decision::Passed | Decision::WentOn(_) => {}
            }
        }
        self.driver
            .gang
            .take_orders()
            .into_iter()
            .for_each(|(member, order)| self.orders.send(member, order));
        self.review_spares(now);
    }

    /// An earlier server may have told the other members that all had succeeded, and died before it told these.
    fn finish_without_absentees(&mut self, now: Time) -> Option<Decision> {
        let is_due = matches!(self.origin, Origin::EarlierServer(since) if now >= since + RETURN_WITHIN);
        let have_succeeded =
            || self.members.keys().all(|member| self.driver.gang.has_succeeded(0, member.pod));
        (is_due && self.driver.gang.is_running() && have_succeeded()).then(|| {
            let decision = self.driver.gang.finish();
            // Nothing is stored standalone, so the decision holds at once.
            self.driver.gang.stored();
            decision
        })
    }

    fn review_spares(&mut self, now: Time) {
        let spare = Applicant { may_run: false, has_run: false, is_spare: true };
        let is_free = seating::decide(spare, self.vacancy(self.seat_for_newcomer()), now) == Verdict::Member;
        if self.origin == Origin::Unknown && now >= self.members_due_by() {
            self.spares.refuse_all(&Status::aborted("the gang that this spare stood by for is gone"));
        } else if is_free && !self.has_called_spares {
            self.spares.refuse_all(&Status::unavailable("a seat has become free"));
        }
        self.has_called_spares = is_free;
    }

    /// For a gang that an earlier server may have released.
    fn members_due_by(&self) -> Time {
        (if let Origin::EarlierServer(since) = self.origin { since } else { self.created }) + RETURN_WITHIN
    }

    fn log_stacks(&self) {
        let gang = &self.driver.gang;
        for group in gang.hang().iter().flat_map(|hang| &hang.groups) {
            let members = some_of(group.members.iter().map(|&(member, _)| gang.describe(member)), 3);
            tracing::warn!(
                gang = self.driver.name,
                "{} in {}, such as {members}",
                group.count,
                printable(&group.frames, 1000)
            );
        }
    }

    fn log_first_failure(&mut self) {
        if let Some((member, exit)) = self.driver.gang.take_first_failure() {
            let (who, said) = (self.driver.gang.describe(member), printable(&exit.details.stderr, 1000));
            tracing::warn!(
                gang = self.driver.name,
                stderr = said,
                "first to fail: {who} {}",
                describe_exit(exit.code)
            );
        }
    }

    fn end(&mut self, verdict: Status) {
        tracing::warn!(gang = self.driver.name, "{}", verdict.message());
        self.orders.refuse_all(&verdict);
        self.spares.refuse_all(&verdict);
        self.members.clear();
        self.away.clear();
        self.verdict = Some(verdict);
    }
}

fn superseded() -> Status {
    Status::aborted("superseded: another process has taken this member's seat")
}

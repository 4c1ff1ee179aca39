//! One standalone gang. Nothing says who still runs, so every round needs every member.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use barrier_core::{
    Time,
    gang::{Arrival, Assignment, Gang, Life, MemberId, Nonce, PodId, Presence, Report, SliceSpec},
    time::Brief,
    time::from_wire,
};
use barrier_proto::v1::{JoinRequest, Release};
use tonic::Status;

use super::{
    driver::{Driver, slice_of},
    journal::{self, Journal, StoredRelease},
    supervised::{Caller, SupervisedGang},
};
use crate::rpc::join_streams::{JoinStream, JoinStreams, Ticket};

/// How long a member that lost its connection can still learn how its round ended.
const MEMORY: Duration = Duration::from_secs(600);

pub struct StandaloneGang {
    driver: Driver,
    size: u32,
    waiting: HashMap<MemberId, Waiter>,
    deadlines: BTreeSet<(Time, MemberId)>,
    last_round: Option<Ended>,
    journal: Arc<Journal>,
    /// Its name as members give it.
    key: String,
    /// The last release of an earlier server.
    inherited: Option<StoredRelease>,
    last_used: Time,
    /// A name is in use by members that are supervised, or by others, but not by both at once.
    pub supervised: Option<SupervisedGang>,
}

/// Set aside whole, as taking it apart would compete with the release.
struct Ended {
    members: HashMap<MemberId, Waiter>,
    verdict: Result<Gang, Status>,
}

struct Waiter {
    nonce: u64,
    since: Time,
    deadline: Option<Time>,
}

impl StandaloneGang {
    pub fn new(name: &str, journal: Arc<Journal>, now: Time) -> Self {
        Self {
            driver: Driver::new(name, SliceSpec::default()),
            supervised: None,
            size: 0,
            waiting: HashMap::new(),
            deadlines: BTreeSet::new(),
            last_round: None,
            inherited: journal.load(name),
            journal,
            key: name.to_owned(),
            last_used: now,
        }
    }

    pub fn join(
        &mut self,
        request: &JoinRequest,
        address: IpAddr,
        now: Time,
    ) -> Result<(Option<Ticket>, JoinStream), Status> {
        let member = MemberId { slice: 0, pod: PodId::of(&request.member), container: 0 };
        if let Some(verdict) = self.missed_verdict(member, request.nonce) {
            return Ok((None, JoinStream::over(verdict?)));
        }
        if request.journal != 0 && request.journal != self.journal.id() {
            return Err(Status::aborted(
                "the server was replaced during this wait, and cannot know whether the last one released this member's peers: start all members again",
            ));
        }
        self.supervised.take_if(|gang| gang.is_idle());
        if self.supervised.is_some() {
            return Err(self.mixed_verbs());
        }
        self.agree_on(request.size)?;
        self.last_used = now;

        self.driver.gang.observe(
            0,
            member.pod,
            Some(Presence::standalone(&request.member, address, Life::Pending)),
        );
        if self.driver.gang.arrive(member, Nonce::of(request.nonce.to_be_bytes())) != Arrival::Waiting {
            return Err(Status::internal("the member has no seat"));
        }
        let (ticket, wait) = self.driver.waits.open(member, None, self.driver.gang.progress());
        let deadline = from_wire(request.timeout_ms).map(|timeout| now + timeout);
        self.stop_waiting(member);
        self.deadlines.extend(deadline.map(|deadline| (deadline, member)));
        self.waiting.insert(member, Waiter { nonce: request.nonce, since: now, deadline });

        let store = |waits: &JoinStreams, released: &[(MemberId, Assignment)]| {
            if let Some((_, first)) = released.iter().find(|(_, told)| told.rank == 0) {
                self.journal.store(&self.key, waits.release(first, None), processes(released, &self.waiting));
            }
        };
        if self.driver.decide(now, store).is_some() {
            self.end_round(Ok(()));
        }
        Ok((Some(ticket), wait))
    }

    pub fn report(
        &mut self,
        caller: &mut Caller,
        report: Report,
        now: Time,
    ) -> Result<Option<JoinStream>, Status> {
        if !self.waiting.is_empty() {
            return Err(self.mixed_verbs());
        }
        self.last_used = now;
        let is_new = caller.role.is_none() && !caller.is_spare && report.round == 0;
        self.supervised.take_if(|gang| gang.is_idle() && is_new);
        self.supervised.get_or_insert_with(|| SupervisedGang::new(caller, now)).report(caller, report, now)
    }

    pub fn disconnect(&mut self, caller: &Caller, now: Time) {
        self.last_used = now;
        self.supervised.iter_mut().for_each(|gang| gang.disconnect(caller, now));
    }

    pub fn leave(&mut self, ticket: Ticket, now: Time) {
        if self.driver.waits.close(ticket) {
            self.driver.gang.forget(0, ticket.member.pod);
            self.stop_waiting(ticket.member);
            self.last_used = now;
        }
    }

    /// Returns the least pause before the next tick and when it is due, or `None` to be forgotten.
    pub fn tick(&mut self, now: Time) -> Option<(Duration, Time)> {
        if let Some(gang) = self.supervised.as_mut().filter(|gang| !gang.is_idle()) {
            let (pause, due) = gang.tick(now);
            self.last_used = now;
            return Some((pause, due.unwrap_or(now + MEMORY)));
        }
        if self.deadlines.first().is_some_and(|&(deadline, _)| deadline <= now) {
            self.time_out(now);
        }
        if self.waiting.is_empty() {
            let expiry = self.last_used + MEMORY;
            let has_memories =
                self.last_round.is_some() || self.inherited.is_some() || self.supervised.is_some();
            return (now < expiry && has_memories).then_some((Duration::ZERO, expiry));
        }
        let due = self.deadlines.first().map_or(now + MEMORY, |&(deadline, _)| deadline);
        Some((self.driver.announce(), due))
    }

    pub fn idle_since(&self) -> Option<Time> {
        (self.waiting.is_empty() && self.supervised.as_ref().is_none_or(SupervisedGang::is_idle))
            .then_some(self.last_used)
    }

    /// Drops what it has stored too.
    pub fn forget(self) {
        self.journal.remove(&self.key);
    }

    fn mixed_verbs(&self) -> Status {
        let message =
            format!("members disagree on gang {}: run all of them with supervise, or none", self.driver.name);
        Status::failed_precondition(message)
    }

    fn agree_on(&mut self, size: u32) -> Result<(), Status> {
        if size == self.size {
            return Ok(());
        }
        if !self.waiting.is_empty() {
            return Err(Status::failed_precondition(format!(
                "members disagree on the size of gang {}: this one says {size}, and those that wait ({}) say {}",
                self.driver.name,
                self.driver.arrived(),
                self.size
            )));
        }
        self.size = size;
        self.driver.gang.set_slice(0, slice_of(size));
        Ok(())
    }

    fn time_out(&mut self, now: Time) {
        let first_arrival = self.waiting.values().map(|waiter| waiter.since).min().unwrap_or(now);
        // Members send what is left of their timeout, which is a little less than what was typed.
        let waited = now.since(first_arrival) + Duration::from_millis(50);
        let message = format!(
            "timed out after {}: {} of {} arrived: {}",
            Brief(waited),
            self.waiting.len(),
            self.size,
            self.driver.arrived()
        );
        tracing::warn!(gang = self.driver.name, "{message}");
        let status = Status::deadline_exceeded(message);
        self.driver.waits.refuse_all(&status);
        self.end_round(Err(status));
        self.last_used = now;
    }

    fn end_round(&mut self, verdict: Result<(), Status>) {
        let (gang, members) = (self.driver.gang.vacate(), std::mem::take(&mut self.waiting));
        self.last_round = Some(Ended { members, verdict: verdict.map(|()| gang) });
        self.deadlines.clear();
    }

    /// `None` unless this very process was in the last round.
    fn missed_verdict(&self, member: MemberId, nonce: u64) -> Option<Result<Release, Status>> {
        if let Some(release) =
            self.inherited.as_ref().and_then(|stored| stored.of(journal::process(member, nonce)))
        {
            return Some(Ok(release));
        }
        let ended = self.last_round.as_ref()?;
        ended.members.get(&member).filter(|waiter| waiter.nonce == nonce)?;
        Some(match &ended.verdict {
            Ok(gang) => Ok(self.driver.waits.release(&gang.place_of(0, member.pod)?, None)),
            Err(status) => Err(status.clone()),
        })
    }

    fn stop_waiting(&mut self, member: MemberId) {
        if let Some(deadline) = self.waiting.remove(&member).and_then(|waiter| waiter.deadline) {
            self.deadlines.remove(&(deadline, member));
        }
    }
}

/// The [`journal::process`] of each rank.
fn processes(released: &[(MemberId, Assignment)], waiting: &HashMap<MemberId, Waiter>) -> Vec<u64> {
    let mut processes = vec![0; released.len()];
    for (member, told) in released {
        if let Some((process, waiter)) = processes.get_mut(told.rank as usize).zip(waiting.get(member)) {
            *process = journal::process(*member, waiter.nonce);
        }
    }
    processes
}

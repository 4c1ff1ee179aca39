//! A gang and the open streams of its waiting members.

use std::{collections::BTreeMap, time::Duration};

use barrier_core::gang::{Arrival, Assignment, Gang, MemberId, Nonce};
use barrier_proto::v1::{Progress, Release};
use tokio::sync::{oneshot, watch};
use tonic::Status;

/// Progress goes to every waiting member, so large gangs hear it less often.
const PROGRESS_MESSAGES_A_SECOND: u64 = 2_000;

pub struct JoinStreams {
    pub gang: Gang,
    /// Overrides the address of rank 0.
    pub leader: Option<String>,
    /// Goes into every release.
    pub round_id: String,
    /// In the order in which the gang names those that it releases.
    waiters: BTreeMap<MemberId, Waiter>,
    tickets: u64,
    has_newcomers: bool,
    progress: watch::Sender<Progress>,
}

struct Waiter {
    ticket: u64,
    verdict: oneshot::Sender<Result<Release, Status>>,
}

/// One stream's claim to a seat. A stream that was displaced must not unseat its successor.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub member: MemberId,
    number: u64,
}

/// What a member's stream listens to.
pub struct JoinStream {
    pub first: Option<Progress>,
    pub progress: watch::Receiver<Progress>,
    /// How long after the first member this one hears of progress, as a burst would hold up all else.
    pub lag: Duration,
    pub verdict: oneshot::Receiver<Result<Release, Status>>,
    /// Called when the stream ends, for whatever reason.
    pub on_close: Option<Box<dyn FnOnce() + Send>>,
}

impl JoinStreams {
    pub fn new(gang: Gang) -> Self {
        Self {
            gang,
            leader: None,
            round_id: String::new(),
            waiters: BTreeMap::new(),
            tickets: 0,
            has_newcomers: false,
            progress: watch::Sender::default(),
        }
    }

    /// `None` if the member's pod holds no seat.
    pub fn enter(&mut self, member: MemberId, nonce: u64) -> Option<(Ticket, JoinStream)> {
        let released = match self.gang.arrive(member, Nonce::of(nonce.to_be_bytes())) {
            Arrival::NoSeat => return None,
            Arrival::Waiting => None,
            Arrival::Released(assignment) => Some(self.release(&assignment)),
        };
        self.dismiss(member, || Status::aborted("superseded: another process has joined as the same member"));
        self.tickets += 1;
        self.has_newcomers = true;
        let ticket = Ticket { member, number: self.tickets };
        if let Some(release) = released {
            return Some((ticket, JoinStream::over(release)));
        }
        let (verdict, receiver) = oneshot::channel();
        self.waiters.insert(member, Waiter { ticket: ticket.number, verdict });
        let first = Some(self.current_progress(String::new()));
        let lag = self.time_to_tell_all();
        Some((
            ticket,
            JoinStream { first, progress: self.progress.subscribe(), lag, verdict: receiver, on_close: None },
        ))
    }

    /// Returns whether the stream still held its seat.
    pub fn exit(&mut self, ticket: Ticket) -> bool {
        let holds_seat =
            self.waiters.get(&ticket.member).is_some_and(|waiter| waiter.ticket == ticket.number);
        if holds_seat {
            self.waiters.remove(&ticket.member);
            self.gang.leave(ticket.member);
        }
        holds_seat
    }

    /// Call once the gang's record is stored.
    pub fn deliver(&mut self) {
        let released = self.gang.stored().into_iter();
        let mut waiters: Vec<_> = released
            .filter_map(|(member, assignment)| Some((self.waiters.remove(&member)?, assignment)))
            .collect();
        // Connections lie in memory in the order of their arrival, so that is the quickest to wake them in.
        waiters.sort_unstable_by_key(|(waiter, _)| waiter.ticket);
        for (waiter, assignment) in waiters {
            let _ = waiter.verdict.send(Ok(self.release(&assignment)));
        }
    }

    /// Ends a member's stream. The gang is not told.
    pub fn dismiss(&mut self, member: MemberId, why: impl FnOnce() -> Status) {
        if let Some(waiter) = self.waiters.remove(&member) {
            let _ = waiter.verdict.send(Err(why()));
        }
    }

    pub fn dismiss_all(&mut self, why: &Status) {
        for (member, waiter) in std::mem::take(&mut self.waiters) {
            self.gang.leave(member);
            let _ = waiter.verdict.send(Err(why.clone()));
        }
    }

    /// Tells the members how far the round has come, and returns how long to wait before the next time.
    pub fn announce(&mut self, detail: String) -> Duration {
        let progress = self.current_progress(detail);
        // A newcomer has heard only a count, and perhaps one from a passing dip.
        let is_news = std::mem::take(&mut self.has_newcomers) || *self.progress.borrow() != progress;
        if !is_news {
            return Duration::ZERO;
        }
        self.progress.send_replace(progress);
        self.time_to_tell_all()
    }

    fn time_to_tell_all(&self) -> Duration {
        Duration::from_millis(self.waiters.len() as u64 * 1000 / PROGRESS_MESSAGES_A_SECOND)
    }

    fn current_progress(&self, detail: String) -> Progress {
        let progress = self.gang.progress();
        Progress { arrived: progress.arrived, expected: progress.expected, detail }
    }

    pub fn release(&self, assignment: &Assignment) -> Release {
        let &Assignment { round, rank, size, slice, slices, rank_in_slice, leader } = assignment;
        let first = leader.map(|ip| ip.to_string()).unwrap_or_default();
        let (leader_addr, rank0_addr) = match &self.leader {
            Some(chosen) if *chosen != first => (chosen.clone(), first),
            _ => (first, String::new()),
        };
        Release {
            round,
            rank,
            size,
            slice,
            slices,
            rank_in_slice,
            leader_addr,
            round_id: self.round_id.clone(),
            rank0_addr,
        }
    }
}

impl JoinStream {
    /// For a member that was released before it reconnected.
    pub fn over(release: Release) -> Self {
        let (verdict, receiver) = oneshot::channel();
        let _ = verdict.send(Ok(release));
        Self {
            first: None,
            progress: watch::Sender::default().subscribe(),
            lag: Duration::ZERO,
            verdict: receiver,
            on_close: None,
        }
    }
}

impl Drop for JoinStream {
    fn drop(&mut self) {
        if let Some(on_close) = self.on_close.take() {
            on_close();
        }
    }
}

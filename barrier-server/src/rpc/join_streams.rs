//! The open streams of one gang's waiting members.

use std::{collections::BTreeMap, time::Duration};

use barrier_core::gang::{self, Assignment, MemberId, time_to_notify};
use barrier_proto::v1::{Progress, Release};
use tokio::sync::{oneshot, watch};
use tonic::Status;

#[derive(Default)]
pub struct JoinStreams {
    /// Goes into every release.
    round_id: String,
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
    /// For a coordinator whose count of rounds does not outlast it.
    pub fn with_round_id() -> Self {
        Self { round_id: format!("{:016x}", fastrand::u64(..)), ..Self::default() }
    }

    /// For a member that the gang has seated, in place of any other process's stream.
    pub fn open(
        &mut self,
        member: MemberId,
        missed_release: Option<Release>,
        progress: gang::Progress,
    ) -> (Ticket, JoinStream) {
        self.refuse(member, || Status::aborted("superseded: another process has joined as the same member"));
        self.tickets += 1;
        self.has_newcomers = true;
        let ticket = Ticket { member, number: self.tickets };
        if let Some(release) = missed_release {
            return (ticket, JoinStream::over(release));
        }
        let (verdict, receiver) = oneshot::channel();
        self.waiters.insert(member, Waiter { ticket: ticket.number, verdict });
        let first =
            Some(Progress { arrived: progress.arrived, expected: progress.expected, detail: String::new() });
        let lag = time_to_notify(self.waiters.len());
        (
            ticket,
            JoinStream { first, progress: self.progress.subscribe(), lag, verdict: receiver, on_close: None },
        )
    }

    /// Returns whether the stream still held its seat, which the gang must then be told.
    pub fn close(&mut self, ticket: Ticket) -> bool {
        let holds_seat =
            self.waiters.get(&ticket.member).is_some_and(|waiter| waiter.ticket == ticket.number);
        if holds_seat {
            self.waiters.remove(&ticket.member);
        }
        holds_seat
    }

    pub fn deliver(&mut self, released: Vec<(MemberId, Assignment)>, leader: Option<&str>) {
        let mut waiters: Vec<_> = released
            .into_iter()
            .filter_map(|(member, assignment)| Some((self.waiters.remove(&member)?, assignment)))
            .collect();
        // Connections lie in memory in the order of their arrival, so that is the quickest to wake them in.
        waiters.sort_unstable_by_key(|(waiter, _)| waiter.ticket);
        for (waiter, assignment) in waiters {
            let _ = waiter.verdict.send(Ok(self.release(&assignment, leader)));
        }
    }

    pub fn refuse(&mut self, member: MemberId, why: impl FnOnce() -> Status) {
        if let Some(waiter) = self.waiters.remove(&member) {
            let _ = waiter.verdict.send(Err(why()));
        }
    }

    pub fn refuse_all(&mut self, why: &Status) {
        for waiter in std::mem::take(&mut self.waiters).into_values() {
            let _ = waiter.verdict.send(Err(why.clone()));
        }
    }

    /// Tells the members how far the round has come, and returns how long that takes.
    pub fn announce(&mut self, progress: Progress) -> Duration {
        // A newcomer has heard only a count, and perhaps one from a passing dip.
        let is_news = std::mem::take(&mut self.has_newcomers) || *self.progress.borrow() != progress;
        if !is_news {
            return Duration::ZERO;
        }
        self.progress.send_replace(progress);
        time_to_notify(self.waiters.len())
    }

    /// `chosen_leader` overrides the address of rank 0.
    pub fn release(&self, assignment: &Assignment, chosen_leader: Option<&str>) -> Release {
        let &Assignment { round, rank, size, slice, slices, rank_in_slice, leader } = assignment;
        let first = leader.map(|ip| ip.to_string()).unwrap_or_default();
        let (leader_addr, rank0_addr) = match chosen_leader {
            Some(chosen) if chosen != first => (chosen.to_owned(), first),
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

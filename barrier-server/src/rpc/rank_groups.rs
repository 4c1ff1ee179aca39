//! The rank groups of named barriers that a coordinator hosts, and the open streams of their ranks.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use barrier_core::{
    Time,
    gang::Membership,
    named::{Arrival, Ending, Link, MAX_OPEN_MEETINGS, Misuse, Outcome, RankGroup},
    restart::round_is_over,
    time::from_wire,
};
use barrier_proto::v1::{self, Attach, MeetResponse, Scope, meet_request::Event, meet_response};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc},
    time::{sleep, timeout},
};
use tonic::Status;

use crate::clock;

const TICK: Duration = Duration::from_millis(50);
const MEMBERSHIP_INTERVAL: Duration = Duration::from_millis(500);
/// How long a rank group with no streams still knows who has left it.
const MEMORY: Duration = Duration::from_secs(600);

/// Dropping it ends every stream.
pub struct RankGroups {
    by_key: Arc<Mutex<HashMap<Key, Arc<Host>>>>,
    limit: usize,
}

/// The group, its size, the round and the cohort.
type Key = (String, u32, u64, String);

/// Where a caller belongs, as its backend knows.
pub struct RankInfo<R> {
    /// Names its group among all that share these rank groups.
    pub group: String,
    pub seat: u32,
    pub size: u32,
    pub name: String,
    /// Gives `None` once the backend has closed.
    pub membership: R,
}

struct Host {
    state: Mutex<State>,
    busy: Arc<Notify>,
}

struct State {
    rank_group: RankGroup,
    streams: HashMap<Link, Stream>,
    attached: u64,
    last_used: Time,
}

struct Stream {
    answers: mpsc::Sender<Answer>,
    /// In the order of attaching, which also tells it from a stream that it displaced.
    number: u64,
}

type Answer = Result<Arc<MeetResponse>, Box<Status>>;

/// One stream's place in a rank group. Dropping it counts as a broken connection.
pub struct Attachment {
    host: Weak<Host>,
    link: Link,
    number: u64,
    pub answers: mpsc::Receiver<Answer>,
}

impl RankGroups {
    pub fn new(limit: usize) -> Self {
        Self { by_key: Arc::default(), limit }
    }

    pub fn attach<R>(&self, rank: RankInfo<R>, attach: &Attach) -> Result<Attachment, Status>
    where
        R: Fn() -> Option<Membership> + Send + 'static,
    {
        let key = (rank.group, rank.size, attach.round, attach.cohort.clone());
        let mut by_key = self.by_key.lock();
        if !by_key.contains_key(&key) {
            self.make_room(&mut by_key)?;
            let membership = (rank.membership)().ok_or_else(stepping_down)?;
            let state = State {
                rank_group: RankGroup::new(membership, clock::now()),
                streams: HashMap::new(),
                attached: 0,
                last_used: clock::now(),
            };
            let host = Arc::new(Host { state: Mutex::new(state), busy: Arc::default() });
            let (rank_groups, ours) = (Arc::downgrade(&self.by_key), key.clone());
            let tending = tend(Arc::downgrade(&host), host.busy.clone(), rank.membership, move || {
                rank_groups.upgrade().map(|rank_groups| {
                    rank_groups.lock().extract_if(|key, host| *key == ours && host.is_stale()).count()
                });
            });
            tokio::spawn(tending);
            by_key.insert(key.clone(), host);
        }
        let host = &by_key[&key];
        let link = Link { seat: rank.seat, local_rank: attach.only_local_rank };
        let mut state = host.state.lock();
        state.rank_group.attach(link, attach.local_ranks.max(1), &rank.name).map_err(refusal)?;

        // A stream reads on only when its answers have been sent, so they cannot outnumber its meetings.
        let (sender, answers) = mpsc::channel(MAX_OPEN_MEETINGS + 2);
        state.attached += 1;
        let number = state.attached;
        if let Some(old) = state.streams.insert(link, Stream { answers: sender, number }) {
            let _ = old.answers.try_send(Err(Box::new(Status::aborted(
                "superseded: another process speaks for the same ranks",
            ))));
        }
        Ok(Attachment { host: Arc::downgrade(host), link, number, answers })
    }

    /// Fails the meetings of `round`, in the groups that `is_of_gang` picks.
    pub fn end_round(&self, round: u64, is_of_gang: impl Fn(&str) -> bool) {
        let mut by_key = self.by_key.lock();
        for (_, host) in by_key.extract_if(|(group, _, of, _), _| *of == round && is_of_gang(group)) {
            for stream in host.state.lock().streams.values() {
                let _ = stream.answers.try_send(Err(Box::new(Status::aborted(round_is_over(round)))));
            }
        }
    }

    pub fn close(&self) {
        self.by_key.lock().clear();
    }

    fn make_room(&self, by_key: &mut HashMap<Key, Arc<Host>>) -> Result<(), Status> {
        if by_key.len() < self.limit {
            return Ok(());
        }
        let idle = by_key.iter().filter_map(|(key, host)| Some((host.idle_since()?, key)));
        let (_, oldest) = idle.min().ok_or_else(|| {
            Status::resource_exhausted(format!(
                "named barriers are in use by {} sets of ranks, which is the limit",
                self.limit
            ))
        })?;
        by_key.remove(&oldest.clone());
        Ok(())
    }
}

/// Ticks while meetings are open, until the rank group is dropped.
async fn tend(
    host: Weak<Host>,
    busy: Arc<Notify>,
    membership: impl Fn() -> Option<Membership>,
    forget_if_stale: impl Fn(),
) {
    let mut membership_due = Time::default();
    loop {
        let Some(host) = host.upgrade() else { return };
        let now = clock::now();
        if now >= membership_due {
            membership_due = now + MEMBERSHIP_INTERVAL;
            let needs_membership = host.state.lock().rank_group.needs_membership();
            if let Some(membership) = needs_membership.then(&membership).flatten() {
                host.state.lock().rank_group.update_membership(membership);
            }
        }
        let is_busy = {
            let mut state = host.state.lock();
            state.rank_group.tick(now).into_iter().for_each(|ending| state.tell(ending));
            state.rank_group.is_busy()
        };
        drop(host);
        if !is_busy && timeout(MEMORY, busy.notified()).await.is_err() {
            forget_if_stale();
        }
        sleep(TICK).await;
    }
}

impl Host {
    fn idle_since(&self) -> Option<Time> {
        let state = self.state.lock();
        state.streams.is_empty().then_some(state.last_used)
    }

    fn is_stale(&self) -> bool {
        self.idle_since().is_some_and(|since| since + MEMORY <= clock::now())
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.busy.notify_one();
    }
}

impl State {
    fn tell(&mut self, Ending { meeting, outcome, links }: Ending) {
        let scope = if meeting.is_in_slice() { Scope::Slice } else { Scope::Gang };
        let answer = Arc::new(MeetResponse {
            meeting: Some(v1::Meeting {
                name: meeting.name.to_string(),
                scope: scope.into(),
                sequence: meeting.sequence,
            }),
            outcome: Some(match (*outcome).clone() {
                Outcome::Passed(value) => meet_response::Outcome::Passed(value),
                Outcome::TimedOut(text) => meet_response::Outcome::TimedOut(text),
                Outcome::Broken(text) => meet_response::Outcome::Broken(text),
            }),
        });
        let mut streams: Vec<_> = links.iter().filter_map(|link| self.streams.get(link)).collect();
        // As in a release, the order in which they lie in memory.
        streams.sort_unstable_by_key(|stream| stream.number);
        for stream in streams {
            let _ = stream.answers.try_send(Ok(answer.clone()));
        }
    }

    fn hear(&mut self, link: Link, event: Event) -> Result<(), Status> {
        let read = |meeting: Option<v1::Meeting>| {
            let meeting = meeting.unwrap_or_default();
            let scope =
                Scope::try_from(meeting.scope).map_err(|_| Status::invalid_argument("no such scope"))?;
            self.rank_group
                .meeting(link, &meeting.name, scope == Scope::Slice, meeting.sequence)
                .map_err(refusal)
        };
        let ending = match event {
            Event::Attach(_) => return Err(Status::invalid_argument("a stream attaches only once")),
            Event::Depart(depart) => self.rank_group.depart(link, &depart.local_ranks).map(|()| None),
            Event::Arrive(v1::Arrive { meeting, local_ranks, value, timeout_ms }) => {
                let timeout = from_wire(timeout_ms);
                self.rank_group.arrive(
                    link,
                    Arrival { meeting: read(meeting)?, local_ranks, value, timeout },
                    clock::now(),
                )
            }
            Event::Recall(MeetResponse { meeting, outcome }) => {
                let outcome = match outcome {
                    Some(meet_response::Outcome::Passed(value)) => Outcome::Passed(value),
                    Some(meet_response::Outcome::TimedOut(text)) => Outcome::TimedOut(text),
                    Some(meet_response::Outcome::Broken(text)) => Outcome::Broken(text),
                    None => return Ok(()),
                };
                self.rank_group.recall(read(meeting)?, outcome, clock::now())
            }
        };
        if let Some(ending) = ending.map_err(refusal)? {
            self.tell(ending);
        }
        Ok(())
    }
}

impl Attachment {
    pub fn hear(&self, event: Event) -> Result<(), Status> {
        let heard = self.with_state(|state| state.hear(self.link, event));
        self.host.upgrade().inspect(|host| host.busy.notify_one());
        heard.unwrap_or(Ok(()))
    }

    /// Closes the link, with its ranks still alive, unless an answer is due.
    pub fn try_finish(&self) -> bool {
        let finish = |state: &mut State| {
            let is_done = !state.rank_group.is_waiting(self.link) && self.answers.is_empty();
            if is_done {
                state.rank_group.detach(self.link);
                state.streams.remove(&self.link);
            }
            is_done
        };
        self.with_state(finish) == Some(true)
    }

    /// `None` if this stream has been displaced, or the rank group closed.
    fn with_state<T>(&self, action: impl FnOnce(&mut State) -> T) -> Option<T> {
        let host = self.host.upgrade()?;
        let mut state = host.state.lock();
        state.streams.get(&self.link).filter(|stream| stream.number == self.number)?;
        state.last_used = clock::now();
        Some(action(&mut state))
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.with_state(|state| {
            state.streams.remove(&self.link);
            state.rank_group.lose(self.link, clock::now());
        });
    }
}

pub fn stepping_down() -> Status {
    Status::unavailable("the coordinator is stepping down")
}

fn refusal(misuse: Misuse) -> Status {
    match misuse {
        Misuse::Disagreement(..) => Status::failed_precondition(misuse.to_string()),
        Misuse::Replacement => Status::aborted(misuse.to_string()),
        _ => Status::invalid_argument(misuse.to_string()),
    }
}

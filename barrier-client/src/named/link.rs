//! A `Meet` stream that outlasts its connections: each new one is told all that matters.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    pin::pin,
    time::Duration,
};

use barrier_core::named::RECALLED;
use barrier_proto::v1::{Arrive, Attach, Depart, MeetRequest, MeetResponse, Meeting, meet_request::Event};
use futures::{SinkExt, StreamExt};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep, sleep_until, timeout},
};

use super::route::{Route, Wire};
use crate::{Error, ErrorKind, member::timeout_ms, reconnect::Reconnect};

/// How long an arrival waits for the seat's other ranks, so that one message serves all.
const GATHER: Duration = Duration::from_millis(50);
const FAREWELL: Duration = Duration::from_secs(2);

/// The stream ends when the last clone is dropped.
#[derive(Clone)]
pub struct Link {
    orders: mpsc::Sender<Order>,
    trouble: watch::Receiver<Option<Error>>,
}

enum Order {
    Arrive(Meeting, u32, Waiter, Vec<u8>, Option<Instant>),
    Depart(u32),
    Recall(MeetResponse),
}

type Waiter = oneshot::Sender<MeetResponse>;

struct Task {
    attach: Attach,
    orders: mpsc::Receiver<Order>,
    pending: HashMap<Meeting, Pending>,
    /// By scope, the latest first.
    recent: BTreeMap<i32, VecDeque<MeetResponse>>,
    departed: BTreeSet<u32>,
    gathered_by: Option<Instant>,
}

#[derive(Default)]
struct Pending {
    waiters: Vec<Waiter>,
    ranks: BTreeSet<u32>,
    value: Vec<u8>,
    deadline: Option<Instant>,
    is_sent: bool,
}

impl Link {
    /// The future must be run, and gives the error that ended the stream for good, if any.
    pub fn new(route: Route, attach: Attach) -> (Self, impl Future<Output = Result<(), Error>>) {
        let (orders, received) = mpsc::channel(64);
        let (report, trouble) = watch::channel(None);
        let task = Task {
            attach,
            orders: received,
            pending: HashMap::new(),
            recent: BTreeMap::new(),
            departed: BTreeSet::new(),
            gathered_by: None,
        };
        (Self { orders, trouble }, task.run(route, report))
    }

    pub async fn arrive(
        &self,
        meeting: Meeting,
        local_rank: u32,
        value: Vec<u8>,
        deadline: Option<Instant>,
    ) -> Result<MeetResponse, Error> {
        let (waiter, answer) = oneshot::channel();
        let _ = self.orders.send(Order::Arrive(meeting, local_rank, waiter, value, deadline)).await;
        answer.await.map_err(|_| {
            self.trouble().unwrap_or_else(|| Error::new(ErrorKind::Aborted, "the runtime has shut down"))
        })
    }

    pub async fn depart(&self, local_rank: u32) {
        let _ = self.orders.send(Order::Depart(local_rank)).await;
    }

    pub async fn recall(&self, answer: MeetResponse) {
        let _ = self.orders.send(Order::Recall(answer)).await;
    }

    /// Why there is no connection just now.
    pub fn trouble(&self) -> Option<Error> {
        self.trouble.borrow().clone()
    }
}

impl Task {
    async fn run(mut self, mut route: Route, report: watch::Sender<Option<Error>>) -> Result<(), Error> {
        let mut reconnect = Reconnect::default();
        loop {
            let Some(opened) = self.meanwhile(route.open(self.attach.clone())).await else { return Ok(()) };
            let error = match opened {
                Ok(wire) => {
                    report.send_replace(None);
                    reconnect.reset_pauses();
                    let Err(error) = self.converse(wire).await else { return Ok(()) };
                    error
                }
                Err(error) => error,
            };
            report.send_replace(Some(error.clone()));
            if route.is_final(&error) {
                return Err(error);
            }
            self.meanwhile(sleep(reconnect.next_pause())).await;
            if self.orders.is_closed() {
                return Ok(());
            }
        }
    }

    /// Takes orders while there is no connection. `None` if no more can come, and `work` drags on.
    async fn meanwhile<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                done = &mut work => return Some(done),
                order = self.orders.recv() => match order {
                    Some(order) => drop(self.take(order)),
                    // Peers should still hear that the ranks have gone.
                    None => return timeout(FAREWELL, work).await.ok(),
                },
            }
        }
    }

    async fn converse(&mut self, mut wire: Wire) -> Result<(), Error> {
        let mut news = self.all_that_matters();
        loop {
            for event in news {
                wire.requests.send(MeetRequest { event: Some(event) }).await?;
            }
            news = tokio::select! {
                biased;
                answer = wire.answers.next() => {
                    self.learn(answer.ok_or_else(|| Error::new(ErrorKind::Unreachable, "the coordinator closed the stream"))??);
                    Vec::new()
                }
                Some(()) = async { sleep_until(self.gathered_by?).await; Some(()) } => self.unsent_arrivals(),
                order = self.orders.recv() => match order {
                    Some(order) => Vec::from_iter(self.take(order)),
                    None => break,
                },
            };
        }
        let farewell = async {
            wire.requests.send(MeetRequest { event: Some(Event::Depart(Depart::default())) }).await?;
            wire.requests.close().await?;
            Ok::<_, Error>(wire.answers.count().await)
        };
        let _ = timeout(FAREWELL, farewell).await;
        Ok(())
    }

    /// Returns what to send at once.
    fn take(&mut self, order: Order) -> Option<Event> {
        match order {
            Order::Depart(rank) => {
                self.departed.insert(rank).then(|| Event::Depart(Depart { local_ranks: vec![rank] }))
            }
            Order::Recall(answer) => self.learn(answer.clone()).then_some(Event::Recall(answer)),
            Order::Arrive(meeting, rank, waiter, value, deadline) => {
                if let Some(answer) = self.answer_to(&meeting) {
                    let _ = waiter.send(answer.clone());
                    return None;
                }
                // Waits that were given up need no resending.
                self.pending.retain(|_, pending| {
                    pending.waiters.retain(|waiter| !waiter.is_closed());
                    !pending.waiters.is_empty()
                });
                let pending = self.pending.entry(meeting.clone()).or_default();
                pending.waiters.push(waiter);
                pending.ranks.insert(rank);
                pending.deadline = pending.deadline.into_iter().chain(deadline).min();
                pending.is_sent = false;
                if rank == 0 {
                    pending.value = value;
                }
                if self.attach.only_local_rank.is_some()
                    || pending.ranks.len() == self.attach.local_ranks as usize
                {
                    return Some(pending.arrival(meeting));
                }
                self.gathered_by.get_or_insert_with(|| Instant::now() + GATHER);
                None
            }
        }
    }

    /// Returns whether it is news.
    fn learn(&mut self, answer: MeetResponse) -> bool {
        let Some(meeting) = answer.meeting.as_ref().filter(|meeting| self.answer_to(meeting).is_none())
        else {
            return false;
        };
        for waiter in self.pending.remove(meeting).unwrap_or_default().waiters {
            let _ = waiter.send(answer.clone());
        }
        let recent = self.recent.entry(meeting.scope().into()).or_default();
        recent.truncate(RECALLED - 1);
        recent.push_front(answer);
        true
    }

    fn answer_to(&self, meeting: &Meeting) -> Option<&MeetResponse> {
        self.recent.get(&meeting.scope)?.iter().find(|answer| answer.meeting.as_ref() == Some(meeting))
    }

    fn all_that_matters(&mut self) -> Vec<Event> {
        self.pending.values_mut().for_each(|pending| pending.is_sent = false);
        let recalls = self.recent.values().flat_map(|recent| recent.iter().rev()).cloned().map(Event::Recall);
        let departure = (!self.departed.is_empty())
            .then(|| Event::Depart(Depart { local_ranks: self.departed.iter().copied().collect() }));
        let mut events: Vec<_> = recalls.chain(departure).collect();
        events.extend(self.unsent_arrivals());
        events
    }

    fn unsent_arrivals(&mut self) -> Vec<Event> {
        self.gathered_by = None;
        let unsent = self.pending.iter_mut().filter(|(_, pending)| !pending.is_sent);
        unsent.map(|(meeting, pending)| pending.arrival(meeting.clone())).collect()
    }
}

impl Pending {
    fn arrival(&mut self, meeting: Meeting) -> Event {
        self.is_sent = true;
        Event::Arrive(Arrive {
            meeting: Some(meeting),
            local_ranks: self.ranks.iter().copied().collect(),
            value: self.value.clone(),
            timeout_ms: timeout_ms(self.deadline),
        })
    }
}

//! The open streams of one gang's supervised members. While a member waits, its stream holds a [`JoinStream`] too.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use barrier_core::{
    Time,
    gang::stacks::{Inspection, MOST_STACKS, STACK_BYTES, Stack},
    gang::{CommandState, Exit, ExitDetails, ExitHandling, MemberId, Nonce, Order, Pace, Report},
    restart::STDERR_BYTES,
    text::last_lines,
};
use barrier_proto::v1::{
    self, StopTerms, SuperviseRequest, SuperviseResponse, join_response, supervise_response::Event,
};
use futures::StreamExt;
use tokio::sync::watch;
use tonic::{Status, Streaming};

use super::{
    answers::{Answers, Sent, as_seen_through, next},
    join_streams::JoinStream,
    rank_groups::stepping_down,
};
use crate::clock;

/// One stream's way to its gang. Dropping it counts as a broken connection.
pub trait Supervised: Send + 'static {
    /// Returns the wait that the report begins, if it begins one.
    fn report(&mut self, report: Report, is_spare: bool) -> Result<Option<JoinStream>, Status>;
}

/// The latest order. An earlier one that was not sent yet no longer matters.
pub type Orders = watch::Receiver<Option<Result<Order, Status>>>;

#[derive(Default)]
pub struct OrderStreams(BTreeMap<MemberId, OrderSender>);

#[derive(Clone, Default)]
pub struct OrderSender(watch::Sender<Option<Result<Order, Status>>>);

impl OrderSender {
    pub fn subscribe(&self) -> Orders {
        self.0.subscribe()
    }

    /// Call under the gang's lock, before a report: an order that was not sent yet is about the report before it.
    pub fn withdraw(&self) {
        self.0.send_if_modified(|order| order.take_if(|order| order.is_ok()).is_some());
    }
}

impl OrderStreams {
    /// In place of any other stream of the member. Returns whether there was one.
    pub fn open(&mut self, member: MemberId, stream: &OrderSender) -> bool {
        let old = self.0.insert(member, stream.clone());
        let why = || Status::aborted("superseded: another process has joined as the same member");
        old.map(|old| old.0.send_replace(Some(Err(why())))).is_some()
    }

    pub fn holds(&self, member: MemberId, stream: &OrderSender) -> bool {
        self.0.get(&member).is_some_and(|open| open.0.same_channel(&stream.0))
    }

    /// Returns whether the stream still spoke for the member, which the gang must then be told.
    pub fn close(&mut self, member: MemberId, stream: &OrderSender) -> bool {
        self.holds(member, stream) && self.0.remove(&member).is_some()
    }

    pub fn send(&self, member: MemberId, order: Order) {
        self.0.get(&member).map(|stream| stream.0.send_replace(Some(Ok(order))));
    }

    pub fn send_to_all(&self, order: &Order) {
        self.0.keys().for_each(|&member| self.send(member, order.clone()));
    }

    pub fn refuse(&mut self, member: MemberId, why: Status) {
        self.0.remove(&member).map(|stream| stream.0.send_replace(Some(Err(why))));
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn refuse_all(&mut self, why: &Status) {
        std::mem::take(&mut self.0)
            .into_values()
            .for_each(|stream| _ = stream.0.send_replace(Some(Err(why.clone()))));
    }
}

impl Drop for OrderStreams {
    fn drop(&mut self) {
        self.refuse_all(&stepping_down());
    }
}

pub struct Conversation<S> {
    member: S,
    orders: Orders,
    requests: Streaming<SuperviseRequest>,
    local: IpAddr,
    /// That of the last report.
    nonce: u64,
    wait: Option<(JoinStream, Sent)>,
}

impl<S: Supervised> Conversation<S> {
    pub fn begin(
        (member, orders): (S, Orders),
        first: SuperviseRequest,
        requests: Streaming<SuperviseRequest>,
        local: IpAddr,
    ) -> Result<Answers<SuperviseResponse>, Status> {
        let mut this = Self { member, orders, requests, local, nonce: 0, wait: None };
        this.hear(first)?;
        let answers = futures::stream::try_unfold(this, async |mut this| {
            let response = this.next_response().await?;
            Ok(response.map(|response| (SuperviseResponse { nonce: this.nonce, ..response }, this)))
        });
        Ok(answers.boxed())
    }

    /// `None` once the member has closed its side.
    async fn next_response(&mut self) -> Result<Option<SuperviseResponse>, Status> {
        loop {
            // A release goes before the order to stop that may follow it.
            tokio::select! {
                biased;
                Some(event) = wait_for_news(&mut self.wait) => return Ok(Some(response(match event? {
                    join_response::Event::Progress(progress) => Event::Progress(progress),
                    join_response::Event::Release(release) => Event::Release(as_seen_through(self.local, release)),
                }))),
                Ok(()) = self.orders.changed() => {
                    if let Some(order) = self.orders.borrow_and_update().clone().transpose()? {
                        return Ok(Some(write(order)));
                    }
                }
                request = self.requests.message() => match request? {
                    Some(request) => self.hear(request)?,
                    None => return Ok(None),
                },
            }
        }
    }

    fn hear(&mut self, request: SuperviseRequest) -> Result<(), Status> {
        if request.nonce == 0 {
            return Err(Status::invalid_argument(
                "the nonce is zero: set it to a new random number for each wait",
            ));
        }
        self.nonce = request.nonce;
        let is_spare = request.is_spare;
        self.wait =
            self.member.report(read(request, clock::now()), is_spare)?.map(|wait| (wait, Sent::Nothing));
        Ok(())
    }
}

async fn wait_for_news(
    wait: &mut Option<(JoinStream, Sent)>,
) -> Option<Result<join_response::Event, Status>> {
    let (stream, sent) = wait.as_mut()?;
    let event = next(stream, sent).await;
    match &event {
        Ok(join_response::Event::Progress(progress)) => *sent = Sent::Progress(progress.clone()),
        _ => *wait = None,
    }
    Some(event)
}

fn response(event: Event) -> SuperviseResponse {
    SuperviseResponse { event: Some(event), ..SuperviseResponse::default() }
}

fn write(order: Order) -> SuperviseResponse {
    let milliseconds = |time: Option<Duration>| time.map_or(0, |time| time.as_millis() as u64);
    let stop = |why, terms| SuperviseResponse { stop_terms: Some(terms), ..response(Event::Stop(why)) };
    match order {
        Order::Proceed { progress_timeout } => {
            response(Event::Proceed(v1::Proceed { progress_timeout_ms: milliseconds(progress_timeout) }))
        }
        Order::Stop { why, is_after_failure: after_failure, restart_grace } => stop(
            why,
            StopTerms { at_once: false, after_failure, restart_grace_ms: milliseconds(restart_grace) },
        ),
        Order::Kill => stop(
            "a later round has been released".into(),
            StopTerms { at_once: true, ..StopTerms::default() },
        ),
        Order::Inspect(id) => response(Event::Inspect(id)),
        Order::Deleted => response(Event::Deleted(v1::Deleted {})),
        Order::Exit => response(Event::Leave(v1::Leave {})),
        Order::StandBy => response(Event::StandBy(v1::StandBy {})),
    }
}

fn read_inspection(v1::Inspection { within_ms, id, stacks }: v1::Inspection) -> Inspection {
    let stack = |v1::Stack { rank, frames }| Stack {
        rank,
        frames: frames[..frames.floor_char_boundary(STACK_BYTES)].into(),
    };
    let stacks = stacks.into_iter().take(MOST_STACKS).map(stack).collect();
    Inspection { within: Duration::from_millis(within_ms), id, stacks }
}

fn read(request: SuperviseRequest, now: Time) -> Report {
    let ago = |age: Duration| Time(now.0.saturating_sub(age));
    let exit = |exit: v1::CommandExit| Exit {
        code: exit.code,
        at: ago(Duration::from_micros(exit.age_us)),
        details: ExitDetails {
            stderr: last_lines(&exit.stderr, STDERR_BYTES).into(),
            ran_out_of_memory: exit.out_of_memory,
        },
        handling: ExitHandling::Counted,
    };
    Report {
        nonce: Nonce::of(request.nonce.to_be_bytes()),
        round: request.round,
        state: match request.state() {
            v1::CommandState::Waiting => CommandState::Waiting,
            v1::CommandState::Unspecified | v1::CommandState::Running => CommandState::Running,
            v1::CommandState::Silent => CommandState::Silent(ago(Duration::from_millis(request.silent_ms))),
            v1::CommandState::Leaving => CommandState::Leaving,
            v1::CommandState::Unkillable => CommandState::Unkillable,
        },
        exit: request.exit.map(exit),
        failed_worker: request.failed_worker.map(exit).map(Box::new),
        pace: match request.pace {
            None => Pace::Unwatched,
            Some(v1::Pace { has_progressed: false, .. }) => Pace::Awaited,
            Some(v1::Pace { quiet_ms: 0, .. }) => Pace::Recent,
            Some(v1::Pace { quiet_ms, .. }) => Pace::Quiet(ago(Duration::from_millis(quiet_ms))),
        },
        earlier_failure: request.earlier_failure.and_then(|it| Some(Box::new((it.round, exit(it.exit?))))),
        was_killed: request.was_killed,
        inspection: request.inspection.map(read_inspection),
        failed_check: (!request.failed_check.is_empty())
            .then(|| request.failed_check.chars().take(STDERR_BYTES).collect()),
    }
}

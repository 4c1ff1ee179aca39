//! The calls that the last pass wants made. Each object is retried by itself, and each namespace has its
//! own share of the calls in flight, so that what is refused or hangs holds up nothing else.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use barrier_core::Time;
use barrier_kube::{
    api::pod::uid,
    request::{MarkNode, Request, UngatePod},
    retry::{Backoff, Failure, FailureKind},
};

const MAX_IN_FLIGHT: usize = 96;
const MAX_IN_A_LANE: usize = 32;
/// A write for an object that has just changed is refused too, so failures are reported only once
/// there have been more than this many, or they have gone on for this long.
const QUIET_FAILURES: u32 = 2;
const QUIET_FOR: Duration = Duration::from_secs(10);

/// An object that was created may be deleted before any pass sees it, so it is created again after this long.
const CREATE_AGAIN_AFTER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Outbox {
    /// By their object: see [`key`].
    calls: BTreeMap<String, Call>,
    lanes: BTreeMap<LaneKey, Lane>,
    /// By the mark that their domain's nodes must have first.
    awaiting_marks: BTreeMap<String, AwaitingMarks>,
    in_flight: usize,
    pass: u64,
}

/// Whether its calls are reads, and their namespace.
type LaneKey = (bool, String);

#[derive(Default)]
struct Lane {
    queue: VecDeque<Request>,
    in_flight: usize,
}

#[derive(Default)]
pub struct AwaitingMarks {
    unmarked_nodes: usize,
    ungates: Vec<UngatePod>,
    pub trouble: Option<String>,
}

struct Call {
    /// As it was last sent.
    request: Request,
    state: CallState,
    backoff: Backoff,
    /// When the first try since the last success was sent.
    since: Time,
    /// Why it keeps failing. It stays while the next try is in flight, or the status would flicker.
    trouble: Option<String>,
    /// The last pass that wanted it.
    pass: u64,
}

enum CallState {
    InFlight,
    /// The watch has yet to show it.
    Done,
    Failed,
}

impl Outbox {
    /// Drops the calls that the last pass did not get to, and queues the marks of this one.
    pub fn begin_pass(&mut self, marks: Vec<MarkNode>, now: Time) {
        self.calls.retain(|_, call| call.pass == self.pass || matches!(call.state, CallState::InFlight));
        self.pass += 1;
        self.lanes.retain(|_, lane| lane.in_flight > 0);
        self.lanes.values_mut().for_each(|lane| lane.queue.clear());
        self.awaiting_marks.clear();
        for mark in marks {
            let is_done = self.calls.get(uid(&mark.node.metadata)).is_some_and(|call| {
                let is_same =
                    matches!(&call.request, Request::MarkNode(sent) if sent.owner() == mark.owner());
                is_same
                    && matches!(call.state, CallState::Done)
                    && call.is_for(&mark.node.metadata.resource_version)
            });
            let owner = mark.owner().filter(|_| !is_done).map(str::to_owned);
            let trouble = self.push(Request::MarkNode(mark), now);
            if let Some(owner) = owner {
                let awaiting = self.awaiting_marks.entry(owner).or_default();
                awaiting.unmarked_nodes += 1;
                awaiting.trouble = awaiting.trouble.take().or(trouble);
            }
        }
    }

    /// Queues a call, unless its object has one in flight, or is unchanged since one that succeeded or
    /// backs off. Returns why it keeps being refused, if it does.
    pub fn push(&mut self, request: Request, now: Time) -> Option<String> {
        if let Request::UngatePod(ungate) = &request
            && let Some(awaiting) = ungate.after().and_then(|mark| self.awaiting_marks.get_mut(mark))
        {
            awaiting.ungates.push(ungate.clone());
            return awaiting.trouble.clone();
        }
        let (mut is_due, mut trouble) = (true, None);
        if let Some(call) = self.calls.get_mut(key(&request)) {
            call.pass = self.pass;
            let has_changed = !call.is_for(&request.object().resource_version);
            is_due = match &call.state {
                CallState::InFlight => false,
                CallState::Done if request.object().uid.is_none() => {
                    now.since(call.since) >= CREATE_AGAIN_AFTER
                }
                CallState::Done => has_changed,
                CallState::Failed => has_changed || now >= call.backoff.until,
            };
            trouble.clone_from(&call.trouble);
        }
        if is_due {
            self.lanes.entry(lane_of(&request)).or_default().queue.push_back(request);
        }
        trouble
    }

    /// `None` once the nodes of the pod's domain are marked.
    pub fn awaited_marks(&self, ungate: &UngatePod) -> Option<&AwaitingMarks> {
        self.awaiting_marks.get(ungate.after()?)
    }

    /// Whether the call has succeeded, or keeps being refused.
    pub fn is_settled(&self, request: &Request) -> bool {
        self.calls
            .get(key(request))
            .is_some_and(|call| matches!(call.state, CallState::Done) || call.trouble.is_some())
    }

    pub fn has_queued_calls(&self) -> bool {
        self.lanes.values().any(|lane| !lane.queue.is_empty())
    }

    pub fn poll(&mut self, now: Time) -> Option<Request> {
        if self.in_flight >= MAX_IN_FLIGHT {
            return None;
        }
        loop {
            let open = self
                .lanes
                .values_mut()
                .filter(|lane| lane.in_flight < MAX_IN_A_LANE && !lane.queue.is_empty());
            let lane = open.min_by_key(|lane| lane.in_flight)?;
            let request = lane.queue.pop_front()?;
            let earlier = self.calls.get(key(&request));
            // One pass may want two calls for one object. The next pass makes the second.
            if earlier.is_some_and(|call| matches!(call.state, CallState::InFlight)) {
                continue;
            }
            let failed = earlier.filter(|call| matches!(call.state, CallState::Failed));
            let (backoff, since, trouble) = failed.map_or((Backoff::default(), now, None), |call| {
                (call.backoff, call.since, call.trouble.clone())
            });
            let call = Call {
                request: request.clone(),
                state: CallState::InFlight,
                backoff,
                since,
                trouble,
                pass: self.pass,
            };
            self.calls.insert(key(&request).to_owned(), call);
            (lane.in_flight, self.in_flight) = (lane.in_flight + 1, self.in_flight + 1);
            return Some(request);
        }
    }

    pub fn finish(&mut self, request: &Request, failure: Option<&Failure>, now: Time) {
        let Some(call) = self.calls.get_mut(key(request)) else { return };
        self.in_flight -= 1;
        self.lanes.entry(lane_of(request)).and_modify(|lane| lane.in_flight -= 1);
        if let Some(failure) = failure {
            call.backoff.fail(now);
            call.state = CallState::Failed;
            let is_lasting = call.backoff.failures > QUIET_FAILURES || now.since(call.since) >= QUIET_FOR;
            call.trouble =
                (is_lasting && failure.kind != FailureKind::Conflict).then(|| request.explain(failure));
            return;
        }
        (call.state, call.trouble) = (CallState::Done, None);
        match request {
            Request::MarkNode(mark) if call.pass == self.pass => self.note_marked(mark, now),
            Request::ReadOwner(_) | Request::FindJobSet(_) => drop(self.calls.remove(key(request))),
            _ => {}
        }
    }

    fn note_marked(&mut self, mark: &MarkNode, now: Time) {
        let Some(owner) = mark.owner() else { return };
        let Some(awaiting) = self.awaiting_marks.get_mut(owner) else { return };
        awaiting.unmarked_nodes -= 1;
        if awaiting.unmarked_nodes == 0 {
            let ungates = self.awaiting_marks.remove(owner).into_iter().flat_map(|awaiting| awaiting.ungates);
            ungates.for_each(|ungate| drop(self.push(Request::UngatePod(ungate), now)));
        }
    }
}

impl Call {
    fn is_for(&self, version: &Option<String>) -> bool {
        self.request.object().resource_version == *version
    }
}

/// The UID of its object, or the name of one that is to be created, which has a part of its JobSet's UID.
fn key(request: &Request) -> &str {
    request.object().uid.as_deref().or(request.object().name.as_deref()).unwrap_or_default()
}

fn lane_of(request: &Request) -> LaneKey {
    let is_read = matches!(request, Request::ReadOwner(_) | Request::FindJobSet(_));
    (is_read, request.object().namespace.clone().unwrap_or_default())
}

//! Runs one JobSet's [`Coordinator`], and connects it to its members' streams.

use std::{convert::Infallible, sync::Arc};

use barrier_coordinator::{
    Announcement, Coordinator, Effect, Input, Joined, Refusal, RefusalKind, StatusDraft,
};
use barrier_core::Time;
use barrier_kube::{
    api::{jobset::JobSet, pod::Pod},
    call::ApiCall,
    messages::CoordinatorState,
    workload::WorkloadId,
};
use barrier_proto::v1::{Attach, Progress};
use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
};
use tonic::Status;
use tracing::Instrument;

use super::{
    calls,
    term::{Term, rethrow},
};
use crate::{
    clock,
    metrics::{JobSetFigures, METRICS, Share},
    rpc::{
        join_streams::{JoinStream, JoinStreams, Ticket},
        rank_groups::{Attachment, RankGroups, RankInfo},
        supervise::OrderStreams,
    },
};

/// Each group, round and cohort of a JobSet has a rank group.
const MAX_RANK_GROUPS: usize = 1024;

pub struct CoordinatorHandle {
    id: WorkloadId,
    term: Term,
    /// `None` once it is closed, or if the JobSet cannot have a coordinator.
    state: Mutex<Option<State>>,
    rank_groups: RankGroups,
    /// Its task has work, or a new deadline.
    wake: Arc<Notify>,
    is_opening: watch::Sender<bool>,
}

pub(super) struct State {
    pub coordinator: Coordinator,
    /// One for each gang.
    pub streams: Vec<JoinStreams>,
    pub orders: Vec<OrderStreams>,
    /// The gangs and rounds whose named barriers its task is to fail. It cannot be done under this lock.
    stopped: Vec<(usize, u64)>,
    /// For its task to start. The coordinator asks for one of each kind at a time.
    calls: Vec<ApiCall>,
    draft: Option<Box<StatusDraft>>,
    /// When its task will next look by itself.
    deadline: Option<Time>,
}

impl CoordinatorHandle {
    pub fn new(id: WorkloadId, jobset: Arc<JobSet>, term: Term) -> Self {
        let coordinator = Coordinator::new(jobset, term.epoch, term.yield_after, clock::now())
            .map_err(|event| term.events.record(event));
        let state = coordinator.ok().map(|coordinator| State {
            streams: (0..coordinator.gangs()).map(|_| JoinStreams::default()).collect(),
            orders: (0..coordinator.gangs()).map(|_| OrderStreams::default()).collect(),
            stopped: Vec::new(),
            coordinator,
            calls: Vec::new(),
            draft: None,
            deadline: None,
        });
        let wake = Arc::<Notify>::default();
        term.cache.subscribe(&id, wake.clone());
        let rank_groups = RankGroups::new(MAX_RANK_GROUPS);
        Self { id, term, state: Mutex::new(state), rank_groups, wake, is_opening: watch::Sender::new(true) }
    }

    pub async fn run(self: Arc<Self>) -> Infallible {
        let (mut answers, mut share, mut input) = (JoinSet::new(), Share::default(), Input::Tick);
        loop {
            if let Input::Status(status) = &input {
                share.update(&status.status, clock::now());
            }
            self.send(input);
            let work = self.state.lock().as_mut().map(|state| {
                state.deadline = state.coordinator.deadline();
                let is_opening = state.coordinator.is_opening();
                self.is_opening.send_if_modified(|was| std::mem::replace(was, is_opening) != is_opening);
                (
                    std::mem::take(&mut state.calls),
                    std::mem::take(&mut state.stopped),
                    state.draft.take(),
                    state.deadline,
                )
            });
            let (requests, stopped, draft, deadline) = work.unwrap_or_default();
            for (gang, round) in stopped {
                self.rank_groups.end_round(round, |group| group.starts_with(&format!("{gang}/")));
            }
            for request in requests {
                let reply = calls::make(self.term.client.clone(), request);
                answers.spawn(async { Input::Reply(reply.await) }.in_current_span());
            }
            if let Some(mut draft) = draft {
                draft.look_up(&self.term.cache.lock());
                answers.spawn_blocking(move || Input::Status(draft.finish()));
            }
            input = tokio::select! {
                biased;
                Some(answer) = answers.join_next() => answer.map_err(rethrow).unwrap_or(Input::Tick),
                () = self.wake.notified() => Input::Tick,
                () = clock::until(deadline) => Input::Tick,
            };
        }
    }

    /// Returns once the record has been read, or found to be out of reach.
    pub async fn opened(&self) {
        let _ = self.is_opening.subscribe().wait_for(|is_opening| !is_opening).await;
    }

    pub fn send(&self, input: Input) {
        self.with(|state| state.coordinator.handle(input, clock::now()));
    }

    pub fn join(self: Arc<Self>, pod: &Pod, container: &str, nonce: u64) -> Result<JoinStream, Status> {
        let joined = self.with(|state| {
            let joined = state.coordinator.join(pod, container, nonce, clock::now())?;
            Ok((joined.gang, state.open(joined)))
        });
        let (gang, (ticket, mut stream)) = joined.ok_or_else(closed)?.map_err(status)?;
        stream.on_close = Some(Box::new(move || {
            self.with(|state| {
                if state.streams[gang].close(ticket) {
                    state.coordinator.handle(Input::Left { gang, member: ticket.member }, clock::now());
                }
            });
        }));
        Ok(stream)
    }

    pub fn attach(self: Arc<Self>, pod: &Pod, attach: &Attach) -> Result<Attachment, Status> {
        let round = attach.round;
        let rank =
            self.with(|state| state.coordinator.rank_of(pod, round)).ok_or_else(closed)?.map_err(status)?;
        let (handle, slice) = (Arc::downgrade(&self), rank.slice);
        let membership =
            move || Some(handle.upgrade()?.state.lock().as_ref()?.coordinator.membership(slice, round));
        let (seat, size) = (rank.assignment.rank, rank.assignment.size);
        let attachment = self
            .rank_groups
            .attach(RankInfo { group: rank.group, seat, size, name: pod.name_any(), membership }, attach)?;
        // It may have been closed meanwhile.
        self.state.lock().as_ref().map(|_| attachment).ok_or_else(closed)
    }

    pub fn figures(&self, name: &str) -> Option<JobSetFigures> {
        let (state, now) = (self.state.lock(), clock::now());
        let coordinator = &state.as_ref()?.coordinator;
        let totals = JobSetFigures::new(self.id.namespace.clone(), name.into(), &coordinator.account(now)?);
        let (without_progress, avoided_nodes) =
            (coordinator.time_without_progress(now), coordinator.avoided_nodes());
        Some(JobSetFigures { without_progress, avoided_nodes, ..totals })
    }

    /// For a JobSet that has ended or is deleted.
    pub fn record_totals(&self) {
        let event = self.state.lock().as_ref().and_then(|state| state.coordinator.totals(clock::now()));
        event.into_iter().for_each(|event| self.term.events.record(event));
    }

    /// Ends every stream, so that the members look for the next leader.
    pub fn close(&self) {
        *self.state.lock() = None;
        self.term.cache.unsubscribe(&self.id);
        self.term.states.send(&self.id, CoordinatorState::Unknown);
        self.rank_groups.close();
    }

    /// Applies all that the watches have seen, runs `action`, and carries out the effects under the same lock:
    /// an effect for a member must not reach a process that joins in its place afterwards.
    pub(super) fn with<T>(&self, action: impl FnOnce(&mut State) -> T) -> Option<T> {
        let mut state = self.state.lock();
        let state = state.as_mut()?;
        let changes = self.term.cache.lock().take_changes(&self.id);
        state.coordinator.handle(Input::Changed(changes), clock::now());
        let result = action(state);
        self.carry_out_effects(state);
        let is_sooner =
            state.coordinator.deadline().is_some_and(|new| state.deadline.is_none_or(|old| new < old));
        if is_sooner || !state.calls.is_empty() || state.draft.is_some() || !state.stopped.is_empty() {
            self.wake.notify_one();
        }
        Some(result)
    }

    fn carry_out_effects(&self, state: &mut State) {
        while let Some(effect) = state.coordinator.poll() {
            match effect {
                Effect::Call(request) => state.calls.push(request),
                Effect::Diagnose(draft) => state.draft = Some(draft),
                Effect::Release { gang, members } => {
                    state.streams[gang].deliver(members, state.coordinator.leader_address())
                }
                Effect::Refuse { gang, member, refusal } => {
                    state.streams[gang].refuse(member, || status(refusal))
                }
                Effect::Order { gang, member, order } => state.orders[gang].send(member, order),
                Effect::Stopped { gang, round, cause } => {
                    METRICS.restarting(cause);
                    state.stopped.push((gang, round));
                }
                Effect::Announce(Announcement { gang, arrived, expected, detail }) => {
                    state.streams[gang].announce(Progress { arrived, expected, detail });
                }
                Effect::Event(event) => self.term.events.record(event),
                Effect::Report(report) => self.term.states.send(&self.id, report),
                Effect::CrashLoop => _ = METRICS.crash_loops.inc(),
                Effect::PodLost { cause } => METRICS.pod_lost(cause),
                Effect::RoundEnded { outcome, waited, decided } => {
                    waited.inspect(|_| {
                        METRICS.release_seconds.observe(clock::now().since(decided).as_secs_f64())
                    });
                    METRICS.round_ended(outcome, waited);
                }
            }
        }
    }
}

impl State {
    pub fn open(&mut self, joined: Joined) -> (Ticket, JoinStream) {
        let streams = &mut self.streams[joined.gang];
        let release =
            joined.missed_release.map(|missed| streams.release(&missed, self.coordinator.leader_address()));
        streams.open(joined.member, release, joined.progress)
    }
}

pub(super) fn status(Refusal { kind, message }: Refusal) -> Status {
    match kind {
        RefusalKind::NotNow => Status::unavailable(message),
        RefusalKind::NotAMember => Status::permission_denied(message),
        RefusalKind::Over => Status::aborted(message),
        RefusalKind::PodIsBroken => Status::failed_precondition(message),
    }
}

pub(super) fn closed() -> Status {
    Status::unavailable("the JobSet's coordinator is not running")
}

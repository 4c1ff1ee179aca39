//! One JobSet's coordinator. Deciding, observing, reporting and enforcing run side by side, so that
//! only the write of the record stands between the last arrival and the release.

mod enforce;
mod observe;
mod report;
mod seating;
mod status;

use std::{convert::Infallible, sync::Arc, time::Instant};

use barrier_core::{
    gang::{Decision, record::RecordError},
    text::printable,
    time::Brief,
};
use barrier_k8s::{
    api::{
        barrier::{BarrierRecord, BarrierRecordSpec},
        jobset::JobSet,
        pod::Pod,
    },
    workload::layout::Layout,
};
use barrier_proto::v1::Attach;
use k8s_openapi::ByteString;
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use seating::{Seating, Step};
use tokio::sync::{Notify, watch};
use tonic::Status;

use crate::{
    clock,
    kube::{
        api::{Retry, owned_by, unique_name},
        cache::{Cache, WorkloadKey},
        events::{Events, Severity},
        store::Store,
    },
    metrics::METRICS,
    rpc::{
        join_streams::{JoinStream, JoinStreams},
        rank_groups::{Attachment, RankGroups, RankInfo},
    },
};

/// Each group, round and cohort of a JobSet has a rank group.
const MAX_RANK_GROUPS: usize = 1024;

/// What a leader works with until it steps down.
#[derive(Clone)]
pub struct Term {
    pub client: Client,
    pub cache: Arc<Cache>,
    pub events: Events,
    pub epoch: i64,
}

pub struct Coordinator {
    key: WorkloadKey,
    /// As first seen. Its identity and layout never change.
    jobset: Arc<JobSet>,
    term: Term,
    state: Mutex<State>,
    rank_groups: RankGroups,
    /// There may be something to decide.
    wake: Arc<Notify>,
    /// There may be something to show.
    changed: watch::Sender<()>,
}

enum State {
    Starting,
    Open(Box<Seating>),
    Closed,
}

impl Coordinator {
    pub fn new(key: WorkloadKey, jobset: Arc<JobSet>, term: Term) -> Self {
        Self {
            key,
            jobset,
            term,
            state: Mutex::new(State::Starting),
            rank_groups: RankGroups::new(MAX_RANK_GROUPS),
            wake: Arc::default(),
            changed: watch::Sender::default(),
        }
    }

    pub async fn run(self: Arc<Self>) -> Infallible {
        let layout = match Layout::of(&self.jobset) {
            Ok(layout) => layout,
            Err(too_large) => {
                self.event(
                    Severity::Warning,
                    "TooLarge",
                    "0",
                    &format!("the JobSet cannot be coordinated: {too_large}"),
                );
                return std::future::pending().await;
            }
        };
        let store = Retry::new("take over the record").until_done(|| self.open(&layout)).await;
        let (observed, to_report) = watch::channel(None);
        tokio::select! {
            biased;
            never = self.decide(store) => never,
            never = observe::keep_observing(&self, observed) => never,
            never = enforce::keep_enforcing(&self) => never,
            never = report::keep_reporting(&self, to_report) => never,
        }
    }

    /// Returns once the record has been read.
    pub async fn started(&self) {
        let mut changes = self.changed.subscribe();
        while matches!(*self.state.lock(), State::Starting) {
            let _ = changes.changed().await;
        }
    }

    pub fn seat(self: Arc<Self>, pod: &Pod, container: &str, nonce: u64) -> Result<JoinStream, Status> {
        let seated = self.caught_up(|seating| seating.enter(pod, container, nonce));
        let (gang, ticket, mut wait) = seated.ok_or_else(starting)??;
        self.wake.notify_one();
        wait.on_close = Some(Box::new(move || {
            if self.seating(|seating| seating.rooms[gang].exit(ticket)) == Some(true) {
                self.wake.notify_one();
            }
        }));
        Ok(wait)
    }

    pub fn attach(self: Arc<Self>, pod: &Pod, attach: &Attach) -> Result<Attachment, Status> {
        let round = attach.round;
        let (id, group, place) =
            self.caught_up(|seating| seating.place_of(pod, round)).ok_or_else(starting)??;
        let coordinator = Arc::downgrade(&self);
        let membership = move || {
            coordinator.upgrade()?.seating(|seating| seating.rooms[id.gang].gang.membership(id.slice, round))
        };
        let rank = RankInfo { group, seat: place.rank, size: place.size, name: pod.name_any(), membership };
        let attachment = self.rank_groups.attach(rank, attach)?;
        // It may have been closed meanwhile.
        self.seating(|_| attachment).ok_or_else(starting)
    }

    /// `None` until the record has been read.
    pub fn has_started(&self) -> Option<bool> {
        self.caught_up(|seating| seating.has_started())
    }

    /// Unless it has started, releases nobody until one of its Jobs has been deleted.
    pub fn hold_for_yield(&self) -> bool {
        let hold = |seating: &mut Seating| {
            seating.yielding =
                !seating.has_started() && seating.jobs.values().any(|job| !job.has_succeeded());
            !seating.has_started()
        };
        self.caught_up(hold) == Some(true)
    }

    pub fn cancel_yield(&self) {
        self.seating(|seating| seating.yielding = false);
        self.wake.notify_one();
    }

    /// Ends every stream, so that the members look for the next leader.
    pub fn close(&self) {
        *self.state.lock() = State::Closed;
        self.term.cache.unfollow(&self.key, &self.wake);
        self.rank_groups.close();
    }

    async fn open(&self, layout: &Layout) -> anyhow::Result<Store<BarrierRecord>> {
        let spec = BarrierRecordSpec { epoch: self.term.epoch, data: ByteString::default() };
        let fresh = BarrierRecord { metadata: owned_by(&self.jobset, unique_name(&self.jobset)), spec };
        let store = Store::claim(Api::namespaced(self.term.client.clone(), &self.key.0), fresh).await?;
        let mut seating = Seating::new(self.jobset.clone(), layout.clone());
        match seating.restore(&store.get().spec.data.0) {
            Ok(()) => {}
            // Pods' statuses still show who runs, so the JobSet can go on.
            Err(error @ RecordError::Damaged) => {
                self.event(Severity::Warning, "RecordLost", "0", &error.to_string())
            }
            Err(error) => return Err(error.into()),
        }
        let mut state = self.state.lock();
        if let State::Starting = *state {
            self.term.cache.follow(&self.key, self.wake.clone());
            seating.apply(self.term.cache.take_changes(&self.key));
            seating.resume(report::current(self).and_then(|barrier| barrier.status.clone()), clock::now());
            *state = State::Open(Box::new(seating));
        }
        Ok(store)
    }

    async fn decide(&self, mut store: Store<BarrierRecord>) -> Infallible {
        loop {
            let Step { decisions, record, deadline } =
                self.caught_up(|seating| seating.decide(clock::now())).unwrap_or_default();
            if let Some(record) = record {
                let decided = Instant::now();
                store.write(|stored| stored.spec.data = ByteString(record)).await;
                self.seating(|seating| seating.rooms.iter_mut().for_each(JoinStreams::deliver));
                decisions.iter().for_each(|(gang, decision)| self.record(*gang, decision, decided));
                continue;
            }
            self.changed.send_replace(());
            tokio::select! {
                () = self.wake.notified() => {}
                () = clock::until(deadline) => {}
            }
        }
    }

    fn record(&self, gang: usize, decision: &Decision, decided: Instant) {
        let (round, seats, waited, left_empty) = match *decision {
            Decision::Released { round, seats, waited, left_empty } => (round, seats, waited, left_empty),
            Decision::Failed(ref failure) => {
                return METRICS.round_ended(enforce::event_reason(failure.reason), None);
            }
            Decision::Passed => return,
        };
        let facts = self.seating(|seating| (seating.layout.gangs[gang].name.clone(), seating.obeyed.clone()));
        let (name, order) = facts.unwrap_or_default();
        let mut message = format!(
            "released {seats} pod{} of gang {name} in round {round}, after {}",
            if seats == 1 { "" } else { "s" },
            Brief(waited)
        );
        let (severity, reason) = if left_empty == 0 {
            (Severity::Normal, "Released")
        } else {
            let note = order.map(|order| printable(&order.note, 500)).unwrap_or_default();
            message += &format!(", without {left_empty} more, on an operator's order: {note}");
            (Severity::Warning, "Overridden")
        };
        METRICS.release_seconds.observe(decided.elapsed().as_secs_f64());
        METRICS.round_ended(reason, Some(waited));
        self.event(severity, reason, &format!("{gang}-{round}"), &message);
    }

    fn event(&self, severity: Severity, reason: &str, occasion: &str, message: &str) {
        self.term.events.record(&self.jobset, severity, reason, occasion, message);
    }

    /// Like [`Self::seating`], with all that the watches have seen applied first.
    fn caught_up<T>(&self, action: impl FnOnce(&mut Seating) -> T) -> Option<T> {
        self.seating(|seating| {
            seating.apply(self.term.cache.take_changes(&self.key));
            action(seating)
        })
    }

    fn seating<T>(&self, action: impl FnOnce(&mut Seating) -> T) -> Option<T> {
        match &mut *self.state.lock() {
            State::Open(seating) => Some(action(seating)),
            State::Starting | State::Closed => None,
        }
    }
}

fn starting() -> Status {
    Status::unavailable("the JobSet's coordinator is starting")
}

//! What the planner remembers of one candidate from pass to pass. A new leader starts it afresh.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use barrier_core::Time;
use barrier_kube::{
    admission::Entry,
    api::pod::{Pod, controller, uid},
    call::{ApiCall, JobSetEvent, Response},
    messages::CoordinatorState,
    retry::{Failure, FailureKind},
    workload::{Progress, Uid},
};

use crate::{
    act::{handshake::Handshake, outcome::Outcome},
    model::{config::Role, memory::Memory},
    read::{
        candidate::{Candidate, Ungating},
        other_queues::queue_of,
        snapshot::Observed,
    },
};

/// How long a JobSet waits for the read of its owner, before it is queued as if it had none.
const OWNER_WAIT: Duration = Duration::from_secs(3);

pub struct Tracker {
    pub handshake: Handshake,
    memory: Memory,
    /// The Event of a yield that is not stored yet.
    pub pending_event: Option<JobSetEvent>,
    /// The occasion of the last Event of each reason that a state gives rise to.
    recorded: BTreeMap<&'static str, String>,
    /// Since when one of its writes has been refused.
    refused_since: Option<Time>,
    /// Any change in these is progress. With the time of the last.
    stall_clock: ((Progress, bool, u32), Time),
    owner: Owner,
    ungating: Arc<BTreeMap<Uid, Ungating>>,
}

/// A TrainJob's JobSet does not show that Kueue manages the TrainJob, so each owner is read once.
enum Owner {
    Unread { since: Time },
    QueuedBy(Option<&'static str>),
}

impl Tracker {
    pub fn new(observed: &Observed, role: Role, now: Time) -> Self {
        let has_owner = role == Role::Cluster && controller(&observed.workload.jobset().metadata).is_some();
        Self {
            handshake: Handshake::None,
            memory: Memory::default(),
            pending_event: None,
            recorded: BTreeMap::new(),
            refused_since: None,
            stall_clock: (Default::default(), now),
            owner: if has_owner { Owner::Unread { since: now } } else { Owner::QueuedBy(None) },
            ungating: Arc::default(),
        }
    }

    pub fn candidate(
        &mut self,
        observed: &Observed,
        entry: Entry,
        coordinator: &CoordinatorState,
        now: Time,
    ) -> Candidate {
        let Observed { id, workload, refusals, bad_nodes, last_choice, .. } = observed;
        let progress = (workload.progress(), entry.admitted, entry.yields);
        if progress != self.stall_clock.0 {
            self.stall_clock = (progress, now);
        }
        Arc::make_mut(&mut self.ungating)
            .retain(|pod, _| workload.pods().get(pod).is_some_and(|pod| pod.spec.gate().is_some()));
        let (owners_queue, is_paused) = match self.owner {
            Owner::Unread { since } => (None, now < since + OWNER_WAIT),
            Owner::QueuedBy(queue) => (queue, false),
        };
        Candidate {
            id: id.clone(),
            workload: workload.clone(),
            ungating: self.ungating.clone(),
            refusals: refusals.clone(),
            bad_nodes: bad_nodes.clone(),
            last_choice: last_choice.clone(),
            error_since: observed.error_since,
            node_promised: observed.node_promised,
            owners_queue,
            is_paused,
            is_preview: false,
            is_left_alone: matches!(self.handshake, Handshake::Abandoned { .. }),
            awaits_exits: false,
            placeholders: Vec::new(),
            activity: self.handshake.activity(coordinator),
            stalled: now.since(self.stall_clock.1),
            entry,
            memory: self.memory.clone(),
        }
    }

    /// Takes over what a pass has found out.
    pub fn remember(&mut self, outcome: &Outcome, now: Time) {
        self.memory.clone_from(&outcome.verdict().memory);
        if outcome.candidate.awaits_exits {
            self.stall_clock.1 = now;
        }
    }

    /// Passes an Event on once, however many passes make it.
    pub fn unless_recorded(&mut self, event: JobSetEvent) -> Option<JobSetEvent> {
        let last = self.recorded.insert(event.reason, event.occasion.clone());
        (last.as_ref() != Some(&event.occasion)).then_some(event)
    }

    /// One Event for as long as writes keep being refused.
    pub fn note_trouble(
        &mut self,
        candidate: &Candidate,
        trouble: Option<&String>,
        now: Time,
    ) -> Option<JobSetEvent> {
        let since = self.refused_since.take().unwrap_or(now);
        let (message, occasion) = (trouble?.clone(), since.0.as_secs().to_string());
        self.refused_since = Some(since);
        self.unless_recorded(JobSetEvent::warning(
            candidate.workload.jobset(),
            "WriteRefused",
            occasion,
            message,
        ))
    }

    pub fn owner_read(&self, candidate: &Candidate) -> Option<ApiCall> {
        matches!(self.owner, Owner::Unread { .. })
            .then(|| ApiCall::ReadOwner(candidate.workload.jobset().clone()))
    }

    pub fn take_owner(&mut self, result: &Result<Response, Failure>) {
        self.owner = match result {
            Ok(Response::Labels(labels)) => Owner::QueuedBy(queue_of(labels)),
            Err(failure) if failure.kind == FailureKind::Unavailable => return,
            // It is gone, or of a kind that the chart does not let us read.
            _ => Owner::QueuedBy(None),
        };
    }

    pub fn note_ungate_sent(&mut self, pod: &Pod) {
        Arc::make_mut(&mut self.ungating).entry(uid(&pod.metadata).into()).or_insert(Ungating::InFlight);
    }

    pub fn note_ungate_answered(&mut self, pod: &Pod, failure: Option<&Failure>) {
        let (ungating, pod) = (Arc::make_mut(&mut self.ungating), uid(&pod.metadata));
        match failure.map(|failure| failure.kind) {
            None => drop(ungating.insert(pod.into(), Ungating::Done)),
            Some(FailureKind::Unavailable) => drop(ungating.insert(pod.into(), Ungating::Uncertain)),
            Some(_) if ungating.get(pod) == Some(&Ungating::InFlight) => drop(ungating.remove(pod)),
            Some(_) => {}
        }
    }
}

//! What a rule may propose for a JobSet, and the verdict that the proposals come to.

use std::collections::{BTreeMap, BTreeSet};

use barrier_core::text::some_of;
use barrier_kube::{
    admission::{Claim, Entry},
    capacity::Resources,
    messages::WayOut,
};

use super::{
    memory::Memory,
    node_demand::NodeDemand,
    reasons::{GateReason, MoveCause, NoReservation, Note, Other, Shortage, YieldCause},
    spares::SparePlan,
    timeouts::Timeouts,
};
use crate::fit::capacity::Usage;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Proposal {
    /// Let its pods through, to these domains.
    Admit(Vec<Claim>),
    Gate(GateReason),
    Reserve(Reservation),
    /// Keep other pods off these nodes of its domains. The rest are only discouraged.
    Close(BTreeSet<usize>),
    /// Evict these JobSets for it. With none, it waits for pods of a lower priority that are leaving already.
    Evict(Vec<Other>),
    AskForNodes(Vec<NodeDemand>),
    /// Keep the pods that are let through off these nodes.
    Avoid(Vec<String>),
    /// For the coordinator: which of the bad nodes that its pods are on they could leave.
    Offer(BTreeMap<String, WayOut>),
    /// For each of its ReplicatedJobs that has spares.
    Spares(Vec<SparePlan>),
    /// Take its unfinished pods off their nodes.
    Yield(YieldCause),
    /// The same, for a yield that the ledger already holds.
    FinishYield,
    /// Delete the Jobs of these owners alone, so that they get other domains.
    Move(Vec<String>, MoveCause),
    /// End the wait that follows a yield, or pass it on to another JobSet.
    EndWait(Option<Other>),
    /// Let its parked Jobs come back.
    Unpark,
    /// Do not release it, even if every seat is filled. With the gang whose nodes it has taken, if that is known.
    PauseRelease(Option<Other>),
    Remember(Box<Memory>),
    /// For the status: from 1, among the JobSets that lack room on the same nodes.
    Place(u32),
    Lacks(Shortage),
    Note(Note),
    /// Change nothing in this pass, as the coordinator or the ledger is not ready for it.
    Postpone(Option<Note>),
    /// The yield of an earlier pass, for which the coordinator has since blocked the release.
    Agreed(Box<Verdict>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reservation {
    pub state: State,
    pub room: Usage,
    pub quota: Resources,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// The JobSet needs no more nodes, or is outside the queue.
    #[default]
    Idle,
    /// The JobSet fits, and room is reserved while its pods are created and bound.
    Starting,
    /// The JobSet lacks nodes that running work will free, and those are reserved.
    WaitingForNodes,
    /// The same, for quota.
    WaitingForQuota,
    /// The JobSet waits for another, or backs off.
    Behind,
    /// The JobSet cannot start, and no end of running work is known to change that.
    Stuck(NoReservation),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// What the ledger is to hold.
    pub entry: Entry,
    pub memory: Memory,
    pub reservation: Reservation,
    /// See [`Proposal::Close`]. With `None` its nodes stay as they are.
    pub closed_nodes: Option<BTreeSet<usize>>,
    pub gated_for: Vec<GateReason>,
    pub deletion: Option<Deletion>,
    /// See [`Proposal::Evict`].
    pub victims: Option<Vec<Other>>,
    pub demands: Vec<NodeDemand>,
    pub spares: Vec<SparePlan>,
    pub avoided_nodes: Vec<String>,
    pub ways_out: BTreeMap<String, WayOut>,
    pub is_release_paused: bool,
    /// The restarting gang whose nodes the JobSet has taken.
    pub displaced: Option<Other>,
    pub place: Option<u32>,
    pub shortage: Option<Shortage>,
    pub notes: Vec<Note>,
}

/// Why some of a JobSet's Jobs are to be deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Deletion {
    Yield(YieldCause),
    FinishYield,
    /// For these owners.
    Move(Vec<String>, MoveCause),
}

impl Proposal {
    pub fn gate(&self) -> Option<&GateReason> {
        if let Self::Gate(reason) = self { Some(reason) } else { None }
    }
}

impl State {
    pub fn has_reservation(&self) -> bool {
        matches!(self, Self::Starting | Self::WaitingForNodes | Self::WaitingForQuota)
    }

    pub fn is_stuck(&self) -> bool {
        matches!(self, Self::Stuck(_))
    }
}

impl Verdict {
    pub fn is_gated(&self) -> bool {
        !self.gated_for.is_empty()
    }

    pub fn lacks_domain(&self) -> bool {
        self.gated_for.contains(&GateReason::NoDomain)
    }

    pub fn awaits_provisioning(&self) -> bool {
        self.gated_for.contains(&GateReason::Provisioning)
    }

    pub fn yields_now(&self) -> bool {
        matches!(self.deletion, Some(Deletion::Yield(_) | Deletion::FinishYield))
    }

    /// An eviction is a yield that also stops commands that run.
    pub fn is_evicted(&self) -> bool {
        matches!(self.deletion, Some(Deletion::Yield(YieldCause::Evicted(..))))
    }

    /// The JobSet that this one is delayed for.
    pub fn waits_for(&self) -> Option<&Other> {
        if let Some(Deletion::Yield(cause)) = &self.deletion {
            return cause.to();
        }
        let scale_up = self
            .notes
            .iter()
            .find_map(|note| if let Note::ScaleUpAfter(other) = note { Some(other) } else { None });
        self.displaced.as_ref().or(self.gated_for.iter().find_map(GateReason::waits_for)).or(scale_up)
    }

    /// For the status and for Events.
    pub fn message(&self, timeouts: &Timeouts) -> Option<String> {
        let mut parts: Vec<_> = match (&self.deletion, &self.displaced, &self.victims) {
            (Some(Deletion::Yield(cause)), ..) => return Some(cause.message(timeouts, self.entry.yields)),
            (_, Some(gang), _) => {
                return Some(format!(
                    "waits for {}, which is ahead and is getting its nodes back",
                    gang.name
                ));
            }
            (Some(Deletion::Move(_, cause)), ..) => return Some(cause.to_string()),
            (.., Some(victims)) if victims.is_empty() => {
                vec!["waits for the pods of a lower priority that are leaving".into()]
            }
            (.., Some(victims)) => vec![format!(
                "preempting {}, of a lower priority",
                some_of(victims.iter().map(|it| &it.name), 3)
            )],
            _ => self
                .shortage
                .iter()
                .map(Shortage::to_string)
                .chain(self.gated_for.iter().filter_map(GateReason::message))
                .collect(),
        };
        parts.extend(self.notes.iter().map(Note::to_string));
        if !parts.is_empty() && !self.avoided_nodes.is_empty() {
            parts.push(format!("it avoids {}", some_of(&self.avoided_nodes, 3)));
        }
        (!parts.is_empty()).then(|| parts.join("; "))
    }
}

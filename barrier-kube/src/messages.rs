//! All that the planner and a coordinator tell each other. Each message replaces the one before it.
//!
//! A yield is a handshake. The planner asks the coordinator to block the release. Unless more commands run than
//! the request allows, the coordinator stores the Jobs in its record, which binds every later leader too, and answers
//! [`CoordinatorState::ReleaseBlocked`]. The planner then stores the ledger, and only after that deletes the Jobs.
//! A Job that has results stays, and loses its pods instead. The planner then ends the block.

use std::collections::BTreeMap;

use barrier_core::gang::record::Header;

use crate::api::barrier::{AdmissionStatus, Domain, SparesStatus};

/// From a coordinator to the planner.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum CoordinatorState {
    /// No coordinator runs, it cannot store its record, or the attempt is failing before any release.
    #[default]
    Unknown,
    NotStarted,
    /// An early stage runs, and a later one has Jobs and has not started.
    PartlyStarted,
    Started,
    /// The coordinator releases nobody while one of the header's Jobs is current.
    ReleaseBlocked(Header),
}

/// From the planner to a coordinator.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Directive {
    /// `None` if the JobSet is not in the queue's care.
    pub report: Option<AdmissionReport>,
    pub block: BlockRequest,
    /// The JobSet may have taken the nodes of a gang that restarts, so it is not released unless it has started.
    pub is_release_paused: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum BlockRequest {
    #[default]
    None,
    Begin {
        block: Box<Header>,
        stops: Stops,
    },
    /// No more Jobs or pods are to be deleted.
    End,
}

/// Which commands may be running when the release is blocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stops {
    Nothing,
    /// The JobSet may have [partly started](CoordinatorState::PartlyStarted).
    EarlyStage,
    /// For an eviction.
    Everything,
}

/// What a Barrier shows of admission and placement.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AdmissionReport {
    pub admission: AdmissionStatus,
    pub domains: Vec<Domain>,
    pub lacks_domain: bool,
    /// Which of the planner's writes for the JobSet keeps failing, and why.
    pub trouble: Option<String>,
    /// For each avoided node that the Barrier shows to be in use.
    pub ways_out: BTreeMap<String, WayOut>,
    pub spares: Option<SparesReport>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SparesReport {
    pub status: SparesStatus,
    /// The nodes or domains that are being handed over, each after the ReplicatedJob that gets it.
    pub used: Vec<(String, String)>,
}

/// Whether the JobSet's pods on a node would find another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WayOut {
    None,
    Open,
    /// It is open, but so many nodes have a bad condition that the health agent is more likely at fault.
    InDoubt,
}

//! What a gang is told about the world. None of it comes from what a member claims.

use std::{net::IpAddr, sync::Arc};

use crate::Fingerprint;

/// A pod, by its UID.
pub type PodId = Fingerprint<6>;
/// One life of one process.
pub type Nonce = Fingerprint<4>;
/// A Job, or one run of it.
pub type JobId = Fingerprint<4>;

/// Where a member waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MemberId {
    pub slice: usize,
    pub pod: PodId,
    /// Which of the pod's members: a pod has several when each container waits for itself.
    pub container: usize,
}

/// What becomes of a newcomer beside peers that still run from an earlier round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Rejoin {
    /// It waits until every seat is held again, and the peers run on.
    #[default]
    Alone,
    /// The attempt fails, so that all restart in step.
    Gang,
    /// It is not held.
    Free,
}

/// One Job of a gang.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SliceSpec {
    pub name: String,
    /// Ranks run across the slices of one group.
    pub group: String,
    /// How many pods it runs at once when none has finished.
    pub width: u32,
    /// How many of those seats the Job controller will still fill.
    pub wanted: u32,
    /// Some of its seats have failed for good.
    pub has_failed_seats: bool,
    pub members_per_seat: usize,
    /// It has more completions than seats.
    pub has_waves: bool,
    pub rejoin: Rejoin,
    /// Absent until the Job of the current attempt exists, and once it has succeeded.
    pub job: Option<JobRun>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobRun {
    pub job: JobId,
    /// Also changes when the Job is resumed.
    pub run: JobId,
}

/// A pod that may hold a seat: bound, not terminating, and of the current Job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Presence {
    pub name: Arc<str>,
    /// Its completion index, in an Indexed Job.
    pub index: Option<u32>,
    pub address: IpAddr,
    /// One for each member of the seat.
    pub lives: Vec<Life>,
    /// A main container was restarted behind a gate that it does not pass again.
    pub restarted_unheld: bool,
    /// It is older than the record, so a release that it had may be missing there.
    pub predates_record: bool,
}

impl Presence {
    /// For a member that is in no pod, and has a seat to itself.
    pub fn standalone(name: &str, address: IpAddr, life: Life) -> Self {
        Self {
            name: name.into(),
            index: None,
            address,
            lives: vec![life],
            restarted_unheld: false,
            predates_record: false,
        }
    }
}

/// What the command behind a member is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    /// It has not started, or it will start again: its member is to be waited for.
    Pending,
    /// Its container has only ever had one process, so it runs if that member was released.
    FirstProcess,
    Running,
    /// It is over for good while the rest of its pod lives on.
    Ended,
}

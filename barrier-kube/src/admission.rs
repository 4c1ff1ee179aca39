//! What the settings and the ledger say of a JobSet's admission.

use std::{collections::BTreeSet, sync::Arc};

use barrier_core::Time;

/// All that a tenant is told of whose a pod or a reservation outside its namespace is.
pub const ANOTHER_NAMESPACE: &str = "another namespace";

/// How messages name a JobSet outside the reader's namespace. Whoever may read the ledger finds the UID there.
pub fn anonymous(uid: &str) -> String {
    format!("a JobSet in {ANOTHER_NAMESPACE} ({})", &uid[..uid.floor_char_boundary(8)])
}

/// What becomes of a JobSet that does not fit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Policy {
    /// The JobSet goes all the same unless one ahead has a reservation, so that autoscalers and preemption see its pods.
    #[default]
    Ordered,
    Strict,
    /// The JobSet never queues, though it may wait for domains.
    Off,
}

/// Why pods that are wanted do not exist.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Creation {
    #[default]
    UnderWay,
    Refused,
    OverQuota,
}

/// What is stored of a JobSet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    /// Its pods may be scheduled: those of a placed slice once it has a claim.
    pub admitted: bool,
    /// The JobSet has started before, so it is ahead of first starts.
    pub has_run: bool,
    /// That of its pods, for while it has none. Zero if that is not known.
    pub priority: i32,
    pub claims: Vec<Claim>,
    pub yields: u32,
    /// When the JobSet last yielded.
    pub yielded: Option<Time>,
    /// The wait that follows that yield, until it is over.
    pub after_yield: Option<AfterYield>,
    /// Since when its deleted Jobs have been kept from coming back, as their pods would take quota again.
    pub parked: Option<Time>,
}

impl Entry {
    /// The JobSet has yielded, and has not been admitted since.
    pub fn is_yielding(&self) -> bool {
        !self.admitted && self.yielded.is_some()
    }

    pub fn claim_of(&self, owner: &str) -> Option<&Claim> {
        self.claims.iter().find(|claim| claim.owner == owner)
    }

    /// Gives up the admission and the claims that `other` lacks.
    pub fn narrow(&mut self, other: Option<&Self>) {
        self.admitted &= other.is_some_and(|other| other.admitted);
        let claims = other.into_iter().flat_map(|other| &other.claims);
        let shared: BTreeSet<_> = claims.map(|claim| (&claim.owner, &claim.key, &claim.value)).collect();
        self.claims.retain(|claim| shared.contains(&(&claim.owner, &claim.key, &claim.value)));
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AfterYield {
    /// The JobSet of this UID.
    WaitFor(Arc<str>),
    /// The JobSet yielded to nobody, only to try afresh.
    BackOff,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub owner: String,
    pub key: String,
    pub value: String,
    pub since: Time,
}

//! Why a JobSet stays gated, has no reservation, or has its Jobs deleted. Each such enum is a list of rules:
//! `make generate` writes its variants' comments into docs/reference/admission.md.

use std::{fmt, sync::Arc, time::Duration};

use barrier_core::{text::some_of, time::Brief};
use barrier_kube::admission::{ANOTHER_NAMESPACE, Claim};

use super::timeouts::Timeouts;

/// Declares an enum, and gives it the name and the comment of each variant as `ROWS`.
macro_rules! with_rows {
    (pub enum $name:ident { $($(#[doc = $line:literal])+ $variant:ident $(($($field:ty),+))?,)+ }) => {
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum $name { $($(#[doc = $line])+ $variant $(($($field),+))?,)+ }

        impl $name {
            pub const ROWS: &[(&str, &str)] = &[$((stringify!($variant), concat!($($line),+))),+];
        }
    };
}

/// Another JobSet, as one JobSet may know of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Other {
    pub uid: Arc<str>,
    /// For messages. Like `team/train`, unless it is in another namespace than the reader.
    pub name: Arc<str>,
    /// For `waitsFor`.
    pub short_name: Arc<str>,
}

with_rows! {
    pub enum GateReason {
        /// It has yielded to another JobSet, which does not have its nodes yet
        YieldedTo(Other),
        /// The same, for a JobSet of a higher priority
        DisplacedBy(Other),
        /// It has yielded to nobody, and backs off
        BackOff(Duration),
        /// It has yielded, and its pods are still being deleted
        Yielding,
        /// It waits for its ProvisioningRequest
        Provisioning,
        /// Some of its pods do not exist and [may not come](#before-all-pods-exist), so the others would only keep nodes idle
        MissingPods,
        /// One of its slices can get no domain
        NoDomain,
        /// Its policy is `strict`, and it lacks room or quota
        Strict,
        /// Its slices could get domains, but its other pods lack room, and may need those very nodes
        UnplacedPodsLackRoom,
        /// It lacks room, and a JobSet ahead has reserved nodes that both can use
        NodesReserved(Other),
        /// It lacks quota, and a JobSet ahead has reserved that quota
        QuotaReserved(Other),
        /// Its fit or that of a JobSet ahead is unknown, and the scheduler has yet to answer for the one ahead
        OneAtATime(Other),
    }
}

with_rows! {
    pub enum NoReservation {
        /// It is larger than the cluster, or than its namespace's quota
        TooLarge,
        /// It cannot yield, and its own running pods leave no room for the rest
        InItsOwnWay,
        /// What it lacks is held by a stuck JobSet, which has already yielded to it without effect
        YieldFailed,
        /// Stuck JobSets of a higher priority leave no room for it, and do not yield as they would preempt it again
        ShutOut,
        /// It has waited for `yieldAfter` behind pods that belong to no Job, and so may never end
        BehindJoblessPods,
        /// One of its pods has had an [error](waits.md) for `yieldAfter`
        StandingError,
        /// Its pods name a volume claim that does not exist
        MissingVolume,
        /// The scheduler refuses a pod for which the estimate sees room
        RefusedDespiteRoom,
        /// Its pods cannot be created, or the scheduler has not answered in 15 s
        NoProgress,
        /// It waits for its ProvisioningRequest
        Provisioning,
    }
}

with_rows! {
    pub enum YieldCause {
        /// A JobSet of a higher priority [evicts](placement.md#priority) it | At once | That JobSet
        Evicted(Other, Priorities),
        /// It has taken the nodes of a running gang that restarts. It is not released meanwhile, for `yieldAfter` at most | At once | That gang
        ToRestartingGang(Other, Holding),
        /// A JobSet ahead cannot start beside it | 3 s | That JobSet
        ToOneAhead(Other, Holding),
        /// It cannot start itself, and holds what any other JobSet needs | `yieldAfter` | That JobSet, and the others that were waiting by then
        Stalled(Other, Holding),
        /// It [cannot become whole](waits.md), and a pod outside the queue would fit on its nodes | `yieldAfter` | A back-off
        ToWaitingPod,
        /// Its policy is `strict`, and it is partly scheduled | `yieldAfter` | A back-off
        PartlyScheduled,
        /// Its own pods leave no room for the rest | `yieldAfter` | A back-off
        LandedBadly,
        /// The same may be so, as the scheduler refuses the rest where the estimate sees room. Four tries at most | `yieldAfter` | A back-off
        MayHaveLandedBadly,
        /// Its domains no longer fit it, while others do | `yieldAfter` | A back-off
        DomainsNoLongerFit,
        /// Its ProvisioningRequest has ended before every pod had a node | 3 s | A back-off
        ProvisioningLapsed,
    }
}

with_rows! {
    pub enum MoveCause {
        /// The scheduler [refuses a slice](placement.md#a-domain-that-the-scheduler-refuses) in a domain that has room for it
        Refused(Vec<Claim>),
        /// A slice's domain is too small without the nodes that the JobSet [avoids](recovery.md#bad-nodes)
        BadNodes(Vec<Claim>),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Priorities {
    pub evictor: i32,
    pub victim: i32,
}

impl Other {
    pub fn is_foreign(&self) -> bool {
        *self.short_name == *ANOTHER_NAMESPACE
    }
}

/// What a JobSet gives up when it yields to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holding {
    Nodes(usize),
    /// The quota of so many pods.
    Quota(u32),
}

/// What a JobSet lacks, whether or not it is gated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shortage {
    NoPods,
    PodsOverQuota(u32),
    PodsNotCreated(u32),
    Volume(String),
    /// In the estimate's words.
    Room(String),
    Quota(String),
}

/// More that the status says of a JobSet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Note {
    NoEviction(NoEviction),
    /// Placeholders do not know why a slice was refused, so a new domain would be no better.
    NoScaleUpAfterRefusal,
    ScaleUpAfter(Other),
    /// So many placeholders do not fit what is left of this limit.
    TooManyPlaceholders(usize, usize),
    /// Its placeholders have brought no node, so it has none for this long.
    ScaleUpBacksOff(Duration),
    Parked,
    LedgerFull,
    Uninstalled,
}

/// Why a JobSet evicts none of a lower priority.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NoEviction {
    OtherQueue,
    TurnedOff,
    NeverPreempts,
    Provisioning,
    LacksMoreThanNodes,
    RefusedDespiteRoom,
    UnknownFit,
    WouldStillLack(String),
}

impl GateReason {
    pub fn waits_for(&self) -> Option<&Other> {
        match self {
            Self::YieldedTo(other)
            | Self::DisplacedBy(other)
            | Self::NodesReserved(other)
            | Self::QuotaReserved(other)
            | Self::OneAtATime(other) => Some(other),
            _ => None,
        }
    }

    /// `None` if the JobSet's [`Shortage`] says it all.
    pub fn message(&self) -> Option<String> {
        let which = match self {
            Self::YieldedTo(_) => "it yielded to",
            Self::DisplacedBy(_) => "has a higher priority and took its place",
            Self::NodesReserved(_) => "is ahead and has reserved nodes that both can use",
            Self::QuotaReserved(_) => "is ahead and has reserved quota",
            Self::OneAtATime(_) => "is ahead and is being scheduled on nodes that both can use",
            Self::BackOff(pause) => {
                return Some(format!("yielded, and tries afresh after {}", Brief(*pause)));
            }
            Self::Yielding => return Some("yielding to other JobSets".into()),
            Self::Provisioning
            | Self::MissingPods
            | Self::NoDomain
            | Self::Strict
            | Self::UnplacedPodsLackRoom => return None,
        };
        Some(format!("waits for {}, which {which}", self.waits_for()?.name))
    }
}

impl YieldCause {
    /// `None` for a yield to nobody.
    pub fn to(&self) -> Option<&Other> {
        match self {
            Self::Evicted(other, _)
            | Self::ToRestartingGang(other, _)
            | Self::ToOneAhead(other, _)
            | Self::Stalled(other, _) => Some(other),
            _ => None,
        }
    }

    pub fn holding(&self) -> Option<Holding> {
        match self {
            Self::ToRestartingGang(_, held) | Self::ToOneAhead(_, held) | Self::Stalled(_, held) => {
                Some(*held)
            }
            _ => None,
        }
    }

    /// `yields` counts this yield too.
    pub fn message(&self, timeouts: &Timeouts, yields: u32) -> String {
        let (stall, pause) = (Brief(timeouts.stall), Brief(timeouts.after_yields(yields)));
        let afresh =
            |why| format!("gave up its nodes to try afresh in {pause}: no progress for {stall}, and {why}");
        match self {
            Self::Evicted(other, _) if other.is_foreign() => {
                format!("preempted by {}, which has a higher priority", other.name)
            }
            Self::Evicted(Other { name, .. }, Priorities { evictor, victim }) => {
                format!("preempted by {name}, whose priority is {evictor} against its {victim}")
            }
            Self::ToRestartingGang(Other { name, .. }, held) => {
                format!("gave up {held} to {name}, which was running and needs the room again")
            }
            Self::ToOneAhead(Other { name, .. }, held) => {
                format!("gave up {held} to {name}, which is ahead in the queue and could not start beside it")
            }
            Self::Stalled(Other { name, .. }, held) => {
                format!("gave up {held} to {name}, after {stall} with no progress, as it cannot start itself")
            }
            Self::ToWaitingPod => afresh("another pod waits for them"),
            Self::PartlyScheduled => afresh("it is only partly scheduled"),
            Self::LandedBadly => afresh("its own pods leave no room for the rest"),
            Self::MayHaveLandedBadly => afresh("its own pods may be in the way of the rest"),
            Self::DomainsNoLongerFit => afresh("its domains no longer fit it, while others do"),
            Self::ProvisioningLapsed => {
                "gave up its nodes to ask again: its ProvisioningRequest ended before every pod had one"
                    .into()
            }
        }
    }
}

impl fmt::Display for MoveCause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Refused(claims) | Self::BadNodes(claims)) = self;
        let places = some_of(claims.iter().map(|it| format!("{} in {}={}", it.owner, it.key, it.value)), 3);
        match self {
            Self::Refused(_) => {
                write!(out, "trying other domains, as the scheduler refused {places} though there is room")
            }
            Self::BadNodes(_) => write!(out, "trying other domains, as {places} has too few good nodes"),
        }
    }
}

impl fmt::Display for Holding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nodes(0) | Self::Quota(0) => write!(out, "its turn"),
            Self::Nodes(1) => write!(out, "its node"),
            Self::Nodes(nodes) => write!(out, "its {nodes} nodes"),
            Self::Quota(1) => write!(out, "the quota of its pod"),
            Self::Quota(pods) => write!(out, "the quota of its {pods} pods"),
        }
    }
}

impl fmt::Display for Shortage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoPods => write!(out, "it has no pods yet"),
            Self::PodsOverQuota(count) => write!(out, "{count} of its pods exceed the namespace's quota"),
            Self::PodsNotCreated(count) => write!(out, "{count} of its pods have not been created"),
            Self::Volume(name) => write!(out, "its volume claim {name} was not found"),
            Self::Room(lack) => write!(out, "{lack}"),
            Self::Quota(lack) => write!(out, "needs {lack} more of the namespace's quota"),
        }
    }
}

impl fmt::Display for Note {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoEviction(why) => why.fmt(out),
            Self::NoScaleUpAfterRefusal => {
                write!(out, "no new domain is asked for, as the scheduler refused it in another")
            }
            Self::ScaleUpAfter(other) => {
                write!(out, "waits for {}, which is ahead and has asked for new nodes", other.name)
            }
            Self::TooManyPlaceholders(wanted, most) => write!(
                out,
                "cannot ask for nodes: {wanted} placeholder pods would exceed the cluster's placement.maxPlaceholders of {most}"
            ),
            Self::ScaleUpBacksOff(pause) => {
                write!(out, "no node came for its placeholder pods, so it asks again after {}", Brief(*pause))
            }
            Self::LedgerFull => {
                write!(out, "the coordinator's ledger is full: it goes when other JobSets have ended")
            }
            Self::Parked => write!(
                out,
                "it has yielded its quota, and its Jobs come back once that has room for all its pods"
            ),
            Self::Uninstalled => write!(out, "jobset-barrier has been uninstalled"),
        }
    }
}

impl fmt::Display for NoEviction {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("it evicts no JobSet of a lower priority, as ")?;
        out.write_str(match self {
            Self::OtherQueue => "another queue manages it",
            Self::TurnedOff => "placement.preempt is off",
            Self::NeverPreempts => "its preemptionPolicy is Never",
            Self::Provisioning => "it has a provisioning-class",
            Self::LacksMoreThanNodes => "it lacks more than nodes",
            Self::RefusedDespiteRoom => "the scheduler has refused it where there was room",
            Self::UnknownFit => "its pods have scheduling rules that are not estimated, such as pod affinity or a topology spread",
            Self::WouldStillLack(lack) => return write!(out, "it would still not fit ({lack})"),
        })
    }
}

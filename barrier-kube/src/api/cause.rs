//! Why a seat is empty.

/// In the order in which a pod meets them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    StuckTerminating,
    JobNotCreated,
    JobRefused,
    JobFailed,
    PodNotCreated,
    Queued,
    NoDomain,
    Scheduling,
    Unschedulable,
    NodeNotReady,
    Starting,
    Pulling,
    ImageError,
    ConfigError,
    InitRunning,
    InitCrashing,
    PreflightFailed,
    Crashing,
    Stopping,
    NotConnected,
    ConnectionLost,
}

/// How far a pod has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Milestone {
    Queued,
    Scheduling,
    /// On a node: pulling, and running its init containers.
    Pulling,
    Held,
}

impl Cause {
    pub const ALL: [Self; 21] = [
        Self::StuckTerminating,
        Self::JobNotCreated,
        Self::JobRefused,
        Self::JobFailed,
        Self::PodNotCreated,
        Self::Queued,
        Self::NoDomain,
        Self::Scheduling,
        Self::Unschedulable,
        Self::NodeNotReady,
        Self::Starting,
        Self::Pulling,
        Self::ImageError,
        Self::ConfigError,
        Self::InitRunning,
        Self::InitCrashing,
        Self::PreflightFailed,
        Self::Crashing,
        Self::Stopping,
        Self::NotConnected,
        Self::ConnectionLost,
    ];

    /// As in a status and in a metric's label.
    pub fn name(self) -> String {
        format!("{self:?}")
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|cause| cause.name() == name)
    }

    /// To follow a number of pods.
    pub fn words(self) -> &'static str {
        match self {
            Self::JobNotCreated => "with no Job",
            Self::StuckTerminating => "behind a pod that is stuck Terminating",
            Self::JobRefused => "of a Job that was refused",
            Self::JobFailed => "of a failed Job",
            Self::PodNotCreated => "not created",
            Self::Queued => "queued",
            Self::NoDomain => "with no domain",
            Self::Scheduling => "being scheduled",
            Self::Unschedulable => "unschedulable",
            Self::NodeNotReady => "on a node that is not ready",
            Self::Starting => "starting",
            Self::Pulling => "pulling",
            Self::ImageError => "with an image error",
            Self::ConfigError => "with a config error",
            Self::InitRunning => "in an init container",
            Self::InitCrashing => "with a crashing init container",
            Self::PreflightFailed => "with a failed preflight check",
            Self::Crashing => "crashing",
            Self::Stopping => "stopping the last round's command",
            Self::NotConnected => "running but never connected",
            Self::ConnectionLost => "with the connection lost",
        }
    }

    pub fn milestone(self) -> Milestone {
        match self {
            _ if self <= Self::NoDomain => Milestone::Queued,
            _ if self <= Self::Unschedulable => Milestone::Scheduling,
            _ => Milestone::Pulling,
        }
    }

    /// Waiting is unlikely to mend it.
    pub fn is_fault(self) -> bool {
        matches!(self, Self::StuckTerminating | Self::JobRefused | Self::JobFailed)
            || matches!(self, Self::NodeNotReady | Self::ImageError | Self::ConfigError)
            || (self >= Self::InitCrashing && self != Self::Stopping)
    }
}

//! What was done about the end of a round.

use std::fmt;

use barrier_core::text::printable;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Remedy {
    /// Restart, NewPods, OtherNode or FailurePolicy. Later releases may add steps.
    pub step: String,
    /// Why, like FailedAtOnce or BadNode. Later releases may add reasons.
    pub reason: String,
    #[serde(default)]
    pub message: String,
    /// The nodes that the gang leaves.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
    /// Under rejoin: gang, how much of the backoffLimit this attempt has spent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retries: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemedyStep {
    /// Start the commands again.
    Restart,
    /// New pods for the whole gang.
    NewPods,
    /// New pods for those on bad nodes.
    OtherNode,
    FailurePolicy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemedyReason {
    /// Nothing points to a node or to stale pods.
    NoEvidence,
    /// The exit code is one that the Job's policy says to ignore.
    Requested,
    /// A stage that the gang depends on was not whole.
    StageDown,
    /// The same failure came on another node too.
    FollowsThePod,
    NowhereToGo,
    /// Right after a restart, and far sooner than before.
    FailedAtOnce,
    /// Twice in a row, each time as soon as it had started.
    KeepsFailing,
    Operator,
    /// The gang does not restart in place, and must restart in step.
    InStep,
    BadNode,
    LimitSpent,
}

impl Remedy {
    pub fn new(step: RemedyStep, reason: RemedyReason, message: impl Into<String>) -> Self {
        Self {
            step: format!("{step:?}"),
            reason: format!("{reason:?}"),
            message: message.into(),
            ..Self::default()
        }
    }

    pub fn is(&self, step: RemedyStep) -> bool {
        self.step == format!("{step:?}")
    }

    pub fn is_for(&self, reason: RemedyReason) -> bool {
        self.reason == format!("{reason:?}")
    }
}

/// Like `new pods: an operator has asked for them`.
impl fmt::Display for Remedy {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match () {
            () if self.is(RemedyStep::Restart) => "a restart in place",
            () if self.is(RemedyStep::NewPods) => "new pods",
            () if self.is(RemedyStep::OtherNode) => "another node",
            () if self.is(RemedyStep::FailurePolicy) => "the JobSet's failure policy",
            () => &self.step,
        };
        let colon = if self.message.is_empty() { "" } else { ": " };
        out.write_str(&printable(&format!("{what}{colon}{}", self.message), 1000))
    }
}

//! What a Barrier remembers of past rounds and of bad nodes.

use std::fmt;

use barrier_core::text::{printable, some_of};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::remedy::Remedy;

/// One round of one gang. A gang that becomes whole again with no new round gets another entry of the same number.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Round {
    pub gang: String,
    pub round: i64,
    /// How often the JobSet had been restarted.
    pub attempt: i32,
    /// From its first arrival to its release or its failure, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waited_milliseconds: Option<i64>,
    /// Absent if it failed before a release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub released: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<Time>,
    /// Why it ended, like PodLost, TimedOut or Completed. Empty while it runs. Later releases may add outcomes.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub outcome: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The pods that may have failed first. If there is only one, it did. After a hang, those whose stacks differ from most. At most 4 are listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub suspects: Vec<LostPod>,
    /// There are more suspects than are listed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_more_suspects: bool,
    /// The pods whose agents sent SIGKILL to end this round, so that a checkpoint may be missing. At most 4 are listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub killed: Vec<String>,
    /// There are more of those than are listed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_more_killed: bool,
    /// What was done to run the gang again. Absent where that is left to the Job or the JobSet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<Remedy>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hang: Option<Hang>,
    /// The nodes or domains that spares gave to the gang after this round. At most 4 are listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spares: Vec<String>,
}

/// Where the processes of a hung gang stood.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Hang {
    /// The gang's last progress.
    pub since: Time,
    /// The most common first, and then the rarest. At most 4 are listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stacks: Vec<StackGroup>,
    /// How many processes have a stack that is not listed.
    pub unlisted: u32,
}

/// The processes that have one stack.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StackGroup {
    pub count: u32,
    /// The innermost first.
    pub frames: String,
    /// The first three.
    pub processes: Vec<Process>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Process {
    /// The one that a launcher has given it, or else its pod's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    pub pod: String,
    pub node: String,
}

/// A released pod that has failed or is gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LostPod {
    /// Empty if it went while no coordinator ran.
    #[serde(default)]
    pub pod: String,
    #[serde(default)]
    pub node: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// Exited, OutOfMemory, Evicted, Preempted, NodeNotReady, Deleted or Silent. Later releases may add causes.
    pub cause: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// What happened to it, to follow its name.
    #[serde(default)]
    pub message: String,
    /// The end of its container's termination message. For a supervised command, the Python exception that ended it, or the end of its output.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub termination_message: String,
    pub at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LossCause {
    Exited,
    OutOfMemory,
    Evicted,
    Preempted,
    NodeNotReady,
    Deleted,
    Silent,
}

/// A node that this JobSet's new pods keep off where they can.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AvoidedNode {
    pub name: String,
    /// PreflightFailed, FirstToFail, ExitCode, Operator, Condition or Unschedulable. Later releases may add reasons.
    pub reason: String,
    /// The ReplicatedJob whose preflight check it failed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub replicated_job: String,
    pub failures: i32,
    /// The last of those.
    pub at: Time,
    /// For a check, with its last lines.
    #[serde(default)]
    pub message: String,
    /// A pod of the JobSet is on it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_in_use: bool,
    /// That pod would find no other node.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_no_way_out: bool,
}

/// Outcomes of a [`Round`], and reasons of an [`AvoidedNode`].
pub const COMPLETED: &str = "Completed";
pub const REJOINED: &str = "Rejoined";
pub const RESTARTED: &str = "Restarted";
pub const OUT_OF_STEP: &str = "OutOfStep";
pub const POD_LOST: &str = "PodLost";
pub const COMMAND_FAILED: &str = "CommandFailed";
pub const NO_PROGRESS: &str = "NoProgress";
pub const PREFLIGHT_FAILED: &str = "PreflightFailed";
pub const FIRST_TO_FAIL: &str = "FirstToFail";
pub const EXIT_CODE: &str = "ExitCode";
pub const OPERATOR: &str = "Operator";
pub const CONDITION: &str = "Condition";
pub const UNSCHEDULABLE: &str = "Unschedulable";

impl LossCause {
    pub const ALL: [Self; 7] = [
        Self::Exited,
        Self::OutOfMemory,
        Self::Evicted,
        Self::Preempted,
        Self::NodeNotReady,
        Self::Deleted,
        Self::Silent,
    ];

    /// As in a status and in a metric's label.
    pub fn name(self) -> String {
        format!("{self:?}")
    }
}

impl LostPod {
    pub fn is(&self, cause: LossCause) -> bool {
        self.cause == cause.name()
    }
}

/// Like `pod train-w-0-1-x7k2p (rank 1) on node n1 exited with code 1`.
impl fmt::Display for LostPod {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let who = if self.pod.is_empty() { "a pod".into() } else { format!("pod {}", self.pod) };
        let rank = self.rank.map(|rank| format!(" (rank {rank})")).unwrap_or_default();
        let node = if self.node.is_empty() { String::new() } else { format!(" on node {}", self.node) };
        out.write_str(&printable(&format!("{who}{rank}{node} {}", self.message), 600))
    }
}

impl Round {
    /// Its outcome, or how its pod was lost where that says more.
    pub fn cause(&self) -> &str {
        let first =
            self.suspects.first().filter(|lost| self.outcome == POD_LOST || lost.is(LossCause::OutOfMemory));
        first.map_or(&self.outcome, |lost| &lost.cause)
    }

    /// A crash or a hang ended it.
    pub fn has_failed(&self) -> bool {
        let causes = [LossCause::Exited, LossCause::OutOfMemory, LossCause::Silent];
        self.hang.is_some()
            || self.suspects.first().is_some_and(|lost| causes.into_iter().any(|cause| lost.is(cause)))
    }

    /// `None` if it lost no pod.
    pub fn describe_loss(&self) -> Option<String> {
        match &self.suspects[..] {
            [] => self.hang.as_ref().map(|_| "it hung, and no rank stood out".into()),
            [first] => {
                let said = first.termination_message.lines().last().map(|line| {
                    // PyTorch's prefix has the process's rank, which is not the pod's.
                    let by_rank = line.strip_prefix("[rank").and_then(|rest| rest.split_once("]: "));
                    printable(
                        &by_rank.map_or(line.into(), |(rank, said)| {
                            format!("its process of rank {rank} raised {said}")
                        }),
                        200,
                    )
                });
                Some(format!("{first}{}", said.map(|line| format!(": {line}")).unwrap_or_default()))
            }
            suspects => Some(format!("it is not known which failed first: {}", some_of(suspects, 2))),
        }
    }
}

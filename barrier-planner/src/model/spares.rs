//! One ReplicatedJob's spares, and what is to become of them.

use crate::fit::capacity::Usage;

#[derive(Clone, Debug, Default)]
pub struct Spares {
    /// The name of the ReplicatedJob that they stand by for.
    pub part: String,
    /// The label of their domains, if they stand by for slices.
    pub key: Option<String>,
    /// How many Jobs they have, and how many pods each of those.
    pub slices: u32,
    pub width: u32,
    /// Those that are not terminating.
    pub pods: Vec<Spare>,
    /// The nodes of those that are.
    pub leaving: Vec<usize>,
    /// The same for the gang's own pods, unless they make way for others. A restart would lose those nodes to rivals.
    pub vacated: Vec<usize>,
    /// How many of the gang's pods have no node, and can still be sent to a spare's or have been.
    pub lacking: u32,
    /// The nodes that are marked for those pods. That mark is all that is stored of a hand-over.
    pub marked: Vec<usize>,
}

impl Spares {
    pub fn is_short(&self) -> bool {
        (self.pods.iter().filter(|spare| spare.node.is_some()).count() as u64)
            < u64::from(self.slices) * u64::from(self.width)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Spare {
    pub slice: u32,
    pub is_gated: bool,
    pub node: Option<usize>,
    /// The domain that it has been sent to, if it stands by for a slice.
    pub domain: Option<String>,
    pub is_ready: bool,
    pub has_failed_check: bool,
}

/// Spares are given by their index in [`Spares::pods`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SparePlan {
    /// Each with its domain.
    pub let_through: Vec<(usize, Option<String>)>,
    pub replaced: Vec<usize>,
    /// These go once their nodes are marked for the gang.
    pub used: Vec<usize>,
    /// The nodes to mark for the gang's pods, each with whether it has room yet.
    pub handovers: Vec<(usize, bool)>,
    /// Their Jobs are to make no pods.
    pub is_parked: bool,
    /// What is kept from the JobSets behind.
    pub room: Usage,
    /// The nodes of that room on which spares are about to be.
    pub awaited: Vec<usize>,
}

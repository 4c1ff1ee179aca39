//! Who belongs to a rank group.

use std::{
    collections::{BTreeSet, HashMap},
    ops::Range,
    sync::Arc,
};

use crate::text::printable;

/// The seats of one group in one round, by rank.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    /// Where each slice ends, in rising order.
    pub slice_ends: Vec<u32>,
    pub names: HashMap<u32, Arc<str>>,
    /// Seats whose holder of that round is known to be over.
    pub ended: BTreeSet<u32>,
}

impl Membership {
    pub fn size(&self) -> u32 {
        self.slice_ends.last().copied().unwrap_or_default()
    }

    pub(crate) fn slice_of(&self, seat: u32) -> Range<u32> {
        let slice = self.slice_ends.partition_point(|&end| end <= seat);
        let start = slice.checked_sub(1).map_or(0, |before| self.slice_ends[before]);
        start..self.slice_ends.get(slice).copied().unwrap_or(start)
    }

    /// Like `rank 5 (train-w-1, local rank 1)`. `width` is how many ranks each seat has, if all agree.
    pub(crate) fn describe(&self, seat: u32, local_rank: Option<u32>, width: Option<u32>) -> String {
        let name = self.names.get(&seat).map(|name| printable(name, 63));
        let first = |width: u32| u64::from(seat) * u64::from(width);
        let (who, local_rank) = match (width, local_rank) {
            (Some(1), _) => (format!("rank {seat}"), None),
            (Some(width), Some(local)) => (format!("rank {}", first(width) + u64::from(local)), local_rank),
            (Some(width), None) => {
                (format!("ranks {}-{}", first(width), first(width) + u64::from(width) - 1), None)
            }
            (None, _) => (format!("seat {seat}"), local_rank),
        };
        let details: Vec<_> =
            name.into_iter().chain(local_rank.map(|local| format!("local rank {local}"))).collect();
        if details.is_empty() { who } else { format!("{who} ({})", details.join(", ")) }
    }
}

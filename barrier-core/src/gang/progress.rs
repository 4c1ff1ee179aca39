//! What a gang shows of itself.

use std::{fmt, time::Duration};

use super::{Gang, PodId, slice::Slice};
use crate::{
    Time,
    text::{natural_key, some_of},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Waiting,
    Released,
    Suspended,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub phase: Phase,
    /// The round that is awaited, or else the last that ended.
    pub round: u64,
    pub arrived: u32,
    pub expected: u32,
    /// The open round's first arrival.
    pub since: Option<Time>,
}

/// A slice with empty seats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shortfall<'a> {
    pub slice: usize,
    pub name: &'a str,
    pub missing: u32,
}

/// Counts of seats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SliceProgress {
    pub expected: u32,
    pub arrived: u32,
    /// Those of the arrived that wait, and do not run yet.
    pub held: u32,
}

/// Progress goes to every waiting member, at 500 messages a second, so large gangs hear it less often.
pub fn time_to_notify(members: usize) -> Duration {
    Duration::from_millis(members as u64 * 2)
}

impl Gang {
    pub fn progress(&self) -> Progress {
        let count = |count: i64| u32::try_from(count).unwrap_or(u32::MAX);
        let waiting = Progress {
            phase: Phase::Waiting,
            round: self.next_round(),
            arrived: count(self.counts.arrived),
            expected: count(self.counts.expected),
            since: self.waiting_since(),
        };
        if self.failure().is_some() {
            return Progress { phase: Phase::Failed, round: self.rounds, ..waiting };
        }
        if self.suspended {
            return Progress { phase: Phase::Suspended, ..waiting };
        }
        if self.open.is_some()
            || self.counts.waiting > 0
            || self.counts.unreleased_slices > 0
            || self.is_stopped()
        {
            return waiting;
        }
        let seats = count(self.slices.iter().map(|slice| i64::from(slice.spec.width)).sum());
        Progress { phase: Phase::Released, round: self.rounds, arrived: seats, expected: seats, since: None }
    }

    /// Whether a command runs, or has been told to. Once all have ended and are held again, the gang has no
    /// work to lose, and it must be free to yield: two such gangs could wait for each other's nodes for ever.
    /// One that restarts in place waits for no node unless it has lost a pod.
    pub fn has_started(&self) -> bool {
        let is_restarting = self.is_stopped()
            && (self.supervision.commands.unstopped > 0 || self.counts.present >= self.counts.expected);
        self.counts.running > 0 || self.counts.released > 0 || is_restarting
    }

    /// Whether any command is known to run.
    pub fn has_running_members(&self) -> bool {
        self.counts.running > 0
    }

    /// Whether the slice's Job has been released since it last started or was resumed.
    pub fn is_released(&self, slice: usize) -> bool {
        self.slices.get(slice).is_some_and(Slice::is_released)
    }

    /// Whether a command runs from a release that the record has lost.
    pub fn has_unrecorded_pods(&self) -> bool {
        self.counts.unrecorded > 0
    }

    pub fn waiting_members(&self) -> usize {
        self.counts.waiting as usize
    }

    /// The open round's first arrival.
    pub fn waiting_since(&self) -> Option<Time> {
        self.open.map(|open| open.since)
    }

    pub fn next_round(&self) -> u64 {
        self.rounds + 1
    }

    pub fn slices(&self) -> impl Iterator<Item = SliceProgress> {
        self.slices.iter().map(|slice| {
            let counts = slice.counts();
            let held = counts.waiting as usize / slice.spec.members_per_seat.max(1);
            SliceProgress {
                expected: counts.expected as u32,
                arrived: counts.arrived as u32,
                held: held as u32,
            }
        })
    }

    pub fn holds_seat(&self, slice: usize, pod: PodId) -> bool {
        self.slices.get(slice).and_then(|slice| slice.holder(slice.occupants.get(&pod)?)).is_some()
    }

    pub fn shortfalls(&self) -> impl Iterator<Item = Shortfall<'_>> {
        self.slices.iter().enumerate().filter_map(|(number, slice)| {
            let counts = slice.counts();
            let missing = (counts.expected - counts.arrived) as u32;
            (missing > 0).then_some(Shortfall { slice: number, name: &slice.spec.name, missing })
        })
    }

    /// `workers-1 (2 pods), workers-4 (1 pod)`, of bounded length.
    pub fn describe_shortfalls(&self) -> String {
        some_of(self.shortfalls(), 5)
    }

    /// The names of the pods that hold a seat, in natural order.
    pub fn holders(&self) -> Vec<&str> {
        let holders =
            self.slices.iter().flat_map(|slice| slice.occupants.values().filter_map(|it| slice.holder(it)));
        let mut names: Vec<_> = holders.map(|holder| &*holder.name).collect();
        names.sort_by_cached_key(|name| natural_key(name));
        names
    }
}

impl fmt::Display for Shortfall<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} ({} pod{})", self.name, self.missing, if self.missing == 1 { "" } else { "s" })
    }
}

//! Domains that are passed over for a while.

use std::{collections::BTreeMap, time::Duration};

use barrier_core::Time;

const MOST_FOR_A_KEY: usize = 1024;

/// All end together, some time after the last was added. So however many domains there are, each gets its turn.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Strikes {
    /// Sorted.
    domains: BTreeMap<String, Vec<String>>,
    last: Time,
    /// How often they have ended. Each time doubles how long they last, up to 16 times.
    rounds: u32,
}

impl Strikes {
    pub fn of(&self, key: &str) -> &[String] {
        self.domains.get(key).map_or(&[], Vec::as_slice)
    }

    pub fn is_empty(&self) -> bool {
        self.domains.is_empty()
    }

    pub fn add(&mut self, key: &str, value: &str, now: Time) {
        let values = self.domains.entry(key.to_owned()).or_default();
        if let Err(place) = values.binary_search_by(|known| known.as_str().cmp(value))
            && values.len() < MOST_FOR_A_KEY
        {
            values.insert(place, value.to_owned());
            self.last = now;
        }
    }

    pub fn have_lasted(&self, time: Duration, now: Time) -> bool {
        !self.is_empty() && now.since(self.last) >= time
    }

    pub fn expire(&mut self, after: Duration, now: Time) {
        if self.have_lasted(after.saturating_mul(1 << self.rounds.min(4)), now) {
            self.domains.clear();
            self.rounds = self.rounds.saturating_add(1);
        }
    }
}

//! What the rules have seen of a JobSet over time. It is not stored, so a new leader does without it.

use std::{collections::BTreeMap, time::Duration};

use barrier_core::{Time, time::doubled};

const MOST_DOMAINS_FOR_A_KEY: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    /// Whether all the pods that are due have nodes, and since when that has been so.
    pub whole: Option<(bool, Time)>,
    pub refusal: Option<Refusal>,
    /// Since the JobSet was last whole, the scheduler has refused a pod that the estimate had room for.
    pub was_misjudged: bool,
    /// How many yields in a row have not let this JobSet start, and when the last of them ended.
    pub failed_yields: Option<(u32, Time)>,
    /// The JobSet's last yield was to one behind it in the queue.
    pub yielded_out_of_order: bool,
    /// By owner, the domains in which the scheduler has refused it.
    pub refused_domains: SkippedDomains,
    /// When one of its slices was last refused in a domain that had no room for it.
    pub lacked_room: Option<Time>,
    /// The nodes on which a spare has failed its check, or has proved to be of no use.
    pub failed_spares: std::collections::BTreeSet<String>,
    pub scale_up: Option<ScaleUp>,
    /// How often in a row its placeholders have been dropped for bringing no node, and when that last was.
    pub failed_scale_ups: Option<(u32, Time)>,
}

/// How the scheduler's refusal of a pod compares with the estimate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The estimate has had no room for the pod either, since then.
    Explained(Time),
    /// The estimate has room, and the scheduler has until then to try again.
    Doubted(Time),
    /// Something else is wrong. That stands until more than this many pods are bound.
    Unexplained(usize),
}

/// The course of a JobSet's wait for an autoscaler.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScaleUp {
    pub since: Time,
    /// When the last node came that one of its placeholders got.
    pub grown: Option<Time>,
    /// By key: domains that did not grow, or that other pods need.
    pub given_up: SkippedDomains,
}

/// Domains that are passed over for a while. All expire together, some time after the last was added, so each
/// domain gets a try however many there are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SkippedDomains {
    /// Sorted.
    domains: BTreeMap<String, Vec<String>>,
    last: Time,
    /// Each expiry doubles how long the next domains are passed over, up to 16 times.
    expiries: u32,
}

impl Memory {
    pub fn is_refused_despite_room(&self) -> bool {
        matches!(self.refusal, Some(Refusal::Unexplained(_)))
    }
}

impl SkippedDomains {
    pub fn of(&self, key: &str) -> &[String] {
        self.domains.get(key).map_or(&[], Vec::as_slice)
    }

    pub fn is_empty(&self) -> bool {
        self.domains.is_empty()
    }

    pub fn add(&mut self, key: &str, value: &str, now: Time) {
        let values = self.domains.entry(key.to_owned()).or_default();
        if let Err(place) = values.binary_search_by(|known| known.as_str().cmp(value))
            && values.len() < MOST_DOMAINS_FOR_A_KEY
        {
            values.insert(place, value.to_owned());
            self.last = now;
        }
    }

    pub fn have_lasted(&self, time: Duration, now: Time) -> bool {
        !self.is_empty() && now.since(self.last) >= time
    }

    pub fn expire(&mut self, after: Duration, now: Time) {
        if self.have_lasted(doubled(after, self.expiries, 4), now) {
            self.domains.clear();
            self.expiries = self.expiries.saturating_add(1);
        }
    }
}

//! A JobSet with its verdict, and what its Barrier shows of that.

use barrier_core::text::natural_key;
use barrier_kube::{
    admission::{Claim, Entry, Policy},
    api::barrier::{AdmissionStatus, Domain},
    messages::AdmissionReport,
};

use crate::{
    decide::settle::Decision,
    model::{
        jobset::{Part, QueuedJobSet},
        proposal::{Proposal, Verdict},
        timeouts::Timeouts,
    },
    read::{candidate::Candidate, inventory::Inventory},
};

const LISTED_DOMAINS: usize = 256;

pub struct Outcome {
    pub candidate: Candidate,
    pub inventory: Inventory,
    queued: QueuedJobSet,
    decision: Decision,
}

impl Outcome {
    pub fn new(candidate: Candidate, inventory: Inventory, queued: QueuedJobSet, decision: Decision) -> Self {
        Self { candidate, inventory, queued, decision }
    }

    pub fn parts(&self) -> &[Part] {
        &self.queued.parts
    }

    pub fn queued(&self) -> &QueuedJobSet {
        &self.queued
    }

    pub fn verdict(&self) -> &Verdict {
        self.decision.verdict()
    }

    /// The handshake and the ledger have their say through the same precedence as the rules.
    pub fn propose(&mut self, proposal: Proposal) {
        self.decision.add(&self.queued, vec![proposal]);
    }

    /// `trouble` says which of its writes is refused, and `asked` how nodes are being asked for.
    pub fn report(
        &self,
        granted: &Entry,
        trouble: Option<String>,
        asked: Option<String>,
        timeouts: &Timeouts,
    ) -> AdmissionReport {
        let (verdict, inventory) = (self.verdict(), &self.inventory);
        let policy = match self.queued.policy {
            Policy::Ordered => "ordered",
            Policy::Strict => "strict",
            Policy::Off => "off",
        };
        let asked = asked.filter(|_| trouble.is_none());
        let reason = inventory.cannot_place.clone().or(verdict.message(timeouts));
        let domain = |claim: &Claim| Domain {
            owner: claim.owner.clone(),
            key: claim.key.clone(),
            value: claim.value.clone(),
        };
        let mut domains: Vec<_> =
            granted.claims.iter().map(domain).chain(inventory.leaders_domains.iter().cloned()).collect();
        domains.sort_by_cached_key(|domain| natural_key(&domain.owner));
        domains.truncate(LISTED_DOMAINS);
        let count = |count: u32| i32::try_from(count).unwrap_or(i32::MAX);
        let admission = AdmissionStatus {
            policy: policy.into(),
            admitted: granted.admitted,
            position: verdict.place.map(count),
            waits_for: verdict.waits_for().map(|other| other.short_name.to_string()),
            message: [
                trouble.clone(),
                reason,
                asked,
                inventory.not_queued.clone(),
                inventory.ignored.map(str::to_owned),
            ]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join("; "),
            yields: count(verdict.entry.yields),
        };
        AdmissionReport {
            admission,
            domains,
            lacks_domain: verdict.lacks_domain(),
            trouble,
            ways_out: verdict.ways_out.clone(),
            spares: None,
        }
    }
}

//! The planner's memory: what is stored of each JobSet, and what may be acted on meanwhile.

use std::collections::{BTreeMap, BTreeSet};

use barrier_core::Time;
use barrier_kube::{
    admission::Entry,
    api::ledger::{BarrierLedger, BarrierLedgerSpec, LedgerEntry, VERSION},
    call::{ApiCall, Response},
    fenced::Fenced,
    retry::Failure,
};

use super::outcome::Outcome;
use crate::model::{config::Role, proposal::Proposal, reasons::Note};

/// Below etcd's limit of 1.5 MiB for an object.
pub const MAX_BYTES: usize = 1_300_000;

pub struct Ledger {
    /// `None` where it is kept in memory only.
    fenced: Option<Fenced<BarrierLedger>>,
    /// As last acknowledged, by UID.
    stored: BTreeMap<String, Entry>,
    /// What holds whether or not the writes since then have landed.
    certain: BTreeMap<String, Entry>,
    pub max_bytes: usize,
}

impl Ledger {
    pub fn new(name: &str, epoch: i64, role: Role) -> Self {
        let fresh = BarrierLedger::new(
            name,
            BarrierLedgerSpec { version: VERSION, epoch, ..BarrierLedgerSpec::default() },
        );
        let fenced = (role == Role::Cluster).then(|| Fenced::claim(fresh));
        Self { fenced, stored: BTreeMap::new(), certain: BTreeMap::new(), max_bytes: MAX_BYTES }
    }

    pub fn is_claimed(&self) -> bool {
        self.fenced.as_ref().is_none_or(|fenced| fenced.stored().is_some())
    }

    pub fn is_stored(&self) -> bool {
        self.fenced.as_ref().is_none_or(Fenced::is_stored)
    }

    /// A pass waits for a write's first answer, and not for its retries.
    pub fn allows_pass(&self) -> bool {
        self.is_claimed()
            && self
                .fenced
                .as_ref()
                .is_none_or(|fenced| fenced.is_stored() || (fenced.is_retrying() && !fenced.is_superseded()))
    }

    pub fn obstacle(&self) -> Option<String> {
        let failure = self.fenced.as_ref()?.obstacle()?;
        Some(format!("the BarrierLedger cannot be stored: {}", failure.message))
    }

    pub fn entry(&self, uid: &str) -> Entry {
        self.stored.get(uid).cloned().unwrap_or_default()
    }

    pub fn rows(&self) -> &[LedgerEntry] {
        self.fenced.as_ref().and_then(Fenced::stored).map_or(&[], |ledger| &ledger.spec.job_sets)
    }

    /// The part of `wanted` that is sure to be stored, and so may be acted on.
    pub fn granted(&self, uid: &str, wanted: &Entry) -> Entry {
        let mut granted = wanted.clone();
        granted.narrow(self.certain.get(uid));
        granted
    }

    /// Starts storing the verdicts' entries, if they are new or `is_forced`. If they would not fit,
    /// nobody gains anything in this pass.
    pub fn store(&mut self, outcomes: &mut [Outcome], is_forced: bool) {
        let Some(fenced) = &mut self.fenced else {
            self.stored = outcomes
                .iter()
                .map(|outcome| (outcome.candidate.id.uid.to_string(), outcome.verdict().entry.clone()))
                .collect();
            return self.certain.clone_from(&self.stored);
        };
        let before = &fenced.wanted().spec.job_sets;
        let mut wanted = rows(outcomes);
        if wanted != *before && serde_json::to_vec(&wanted).is_ok_and(|bytes| bytes.len() > self.max_bytes) {
            for outcome in outcomes
                .iter_mut()
                .filter(|outcome| gains(&outcome.candidate.entry, &outcome.verdict().entry))
            {
                outcome.propose(Proposal::Postpone(Some(Note::LedgerFull)));
            }
            wanted = rows(outcomes);
        }
        if wanted != *before || is_forced {
            let entries = by_uid(&wanted);
            self.certain.iter_mut().for_each(|(uid, certain)| certain.narrow(entries.get(uid)));
            fenced.write(|ledger| ledger.spec.job_sets = wanted);
        }
    }

    pub fn poll(&mut self, now: Time) -> Option<ApiCall> {
        self.fenced.as_mut()?.poll(now).map(ApiCall::Ledger)
    }

    pub fn deadline(&self) -> Option<Time> {
        self.fenced.as_ref()?.deadline()
    }

    /// Returns whether all that was wanted is now stored.
    pub fn take_reply(&mut self, result: Result<Response, Failure>, now: Time) -> bool {
        let answer =
            result.map(|response| if let Response::Ledger(ledger) = response { Some(*ledger) } else { None });
        let is_stored = self.fenced.as_mut().is_some_and(|fenced| fenced.handle(answer, now));
        if is_stored {
            self.stored = by_uid(self.rows());
            self.certain.clone_from(&self.stored);
        }
        is_stored
    }
}

fn by_uid(rows: &[LedgerEntry]) -> BTreeMap<String, Entry> {
    let entry = |row: &LedgerEntry| {
        let mut entry = row.entry();
        entry.claims.sort_by(|a, b| a.owner.cmp(&b.owner));
        (row.uid.clone(), entry)
    };
    rows.iter().map(entry).collect()
}

fn rows(outcomes: &[Outcome]) -> Vec<LedgerEntry> {
    // A status does not name a JobSet of another namespace, so the plug-in looks its name up here.
    let awaited = outcomes.iter().filter_map(|outcome| outcome.verdict().waits_for());
    let unnamed: BTreeSet<_> = awaited.filter(|other| other.is_foreign()).map(|other| &other.uid).collect();
    let stored = outcomes
        .iter()
        .filter(|it| it.verdict().entry != Entry::default() || unnamed.contains(&it.candidate.id.uid));
    stored
        .map(|it| LedgerEntry::new(it.candidate.name(), it.candidate.id.uid.to_string(), &it.verdict().entry))
        .collect()
}

/// Whether `new` is admitted, or has a claim, where `old` is or has not.
pub fn gains(old: &Entry, new: &Entry) -> bool {
    let mut kept = new.clone();
    kept.narrow(Some(old));
    kept != *new
}

//! The leader's one loop for admission and placement: look, plan, store, act. Every action follows
//! from the ledger and the cluster as they are, so a crash at any step is mended by the next pass.

mod actions;
mod survey;

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use actions::Actions;
use barrier_core::Time;
use barrier_k8s::{
    api::ledger::{self, BarrierLedger, BarrierLedgerSpec, LedgerEntry},
    planner::{self, Plan, Rules, Snapshot},
};
use kube::{Api, ResourceExt};
use survey::{Surveyor, key_of};
use tokio::time::{Instant, sleep, timeout};

use super::{coordinator::Term, coordinators::Coordinators};
use crate::{
    cli::ClusterArgs,
    clock,
    kube::{api::Retry, events::Severity, store::Store},
};

/// Back-offs and stalls end with no event to tell of it.
const TICK: Duration = Duration::from_secs(1);
const LEAST_PAUSE: Duration = Duration::from_millis(50);
/// Below etcd's limit of 1.5 MiB for an object.
const MAX_LEDGER_BYTES: usize = 1_300_000;

/// A server for part of the cluster keeps no ledger: it lets every JobSet through.
enum Ledger {
    Stored(Box<Store<BarrierLedger>>),
    InMemory(Vec<LedgerEntry>),
}

pub async fn run(term: &Term, coordinators: &Coordinators, args: &ClusterArgs) -> Infallible {
    let rules = &args.rules();
    let planner = if args.retire.is_some() { planner::wind_down } else { planner::plan };
    let mut ledger = Ledger::open(term, &args.name, rules).await;
    let mut changes = term.cache.anything_changed.subscribe();
    let mut surveyor = Surveyor::default();
    let mut retry = Retry::new("act on admission and placement");
    loop {
        changes.mark_unchanged();
        let (snapshot, leftovers) = surveyor.survey(term, coordinators, ledger.entries()).await;
        let planning = Instant::now();
        let (snapshot, mut plan) = make_plan(planner, snapshot, rules.clone()).await;
        let pause = LEAST_PAUSE.max(planning.elapsed() * 3);

        if hold_yielders(coordinators, &snapshot, &plan) {
            let entries = fit_into_ledger(ledger.entries(), &snapshot, &mut plan);
            ledger.store(entries).await;
            publish(term, &snapshot, &plan);
            let report = Actions::new(term, coordinators, &snapshot, plan, leftovers).run().await;
            surveyor.note_lifted(report.lifted);
            if let Some(error) = report.error {
                retry.after(error).await;
                continue;
            }
            retry.reset();
        }
        sleep(pause).await;
        let _ = timeout(TICK, changes.changed()).await;
    }
}

async fn make_plan(
    planner: fn(&Snapshot, &Rules, Time) -> Plan,
    snapshot: Snapshot,
    rules: Rules,
) -> (Arc<Snapshot>, Plan) {
    let snapshot = Arc::new(snapshot);
    let shared = snapshot.clone();
    match tokio::task::spawn_blocking(move || planner(&shared, &rules, clock::now())).await {
        Ok(plan) => (snapshot, plan),
        Err(error) => match error.try_into_panic() {
            Ok(panic) => std::panic::resume_unwind(panic),
            Err(_shutting_down) => std::future::pending().await,
        },
    }
}

/// Stops the coordinators of those that yield from releasing. If one just has, the plan is void.
fn hold_yielders(coordinators: &Coordinators, snapshot: &Snapshot, plan: &Plan) -> bool {
    let yielders =
        snapshot.candidates.iter().zip(&plan.outcomes).filter(|(_, outcome)| outcome.verdict.yields_now);
    let held: Vec<_> =
        yielders.map(|(candidate, _)| coordinators.coordinator(&key_of(&candidate.jobset))).collect();
    let all_held = held
        .iter()
        .all(|coordinator| coordinator.as_ref().is_some_and(|coordinator| coordinator.hold_for_yield()));
    if !all_held {
        held.iter().flatten().for_each(|coordinator| coordinator.cancel_yield());
    }
    all_held
}

/// The entries to store. If they would not fit, nobody gains anything in this pass.
fn fit_into_ledger(stored: &[LedgerEntry], snapshot: &Snapshot, plan: &mut Plan) -> Vec<LedgerEntry> {
    let entries = |plan: &Plan| {
        let remembered = snapshot
            .candidates
            .iter()
            .zip(&plan.outcomes)
            .filter(|(_, outcome)| outcome.verdict.entry != Default::default());
        let entry = |(candidate, outcome): (&planner::Candidate, &planner::Outcome)| {
            let (namespace, uid) = key_of(&candidate.jobset);
            LedgerEntry::new(
                format!("{namespace}/{}", candidate.jobset.name_any()),
                uid,
                &outcome.verdict.entry,
            )
        };
        remembered.map(entry).collect::<Vec<_>>()
    };
    let wanted = entries(plan);
    if wanted == stored || serde_json::to_vec(&wanted).is_ok_and(|bytes| bytes.len() <= MAX_LEDGER_BYTES) {
        return wanted;
    }
    plan.markings.retain(|marking| marking.owner().is_none());
    for (candidate, outcome) in snapshot.candidates.iter().zip(&mut plan.outcomes) {
        if outcome.verdict.entry != candidate.entry && outcome.verdict.entry.admitted {
            outcome.verdict.entry = candidate.entry.clone();
            outcome.lifts.clear();
            outcome.report.domains.clear();
            outcome.report.admission.admitted = candidate.entry.admitted;
            outcome.report.admission.message =
                "the coordinator's ledger is full: it goes when other JobSets have ended".into();
        }
    }
    entries(plan)
}

fn publish(term: &Term, snapshot: &Snapshot, plan: &Plan) {
    let outcomes = || snapshot.candidates.iter().zip(&plan.outcomes);
    term.cache.set_reports(
        outcomes()
            .map(|(candidate, outcome)| (key_of(&candidate.jobset), outcome.report.clone()))
            .collect::<HashMap<_, _>>(),
    );
    for (candidate, outcome) in
        outcomes().filter(|(candidate, outcome)| outcome.verdict.entry.yields > candidate.entry.yields)
    {
        let (number, reason) =
            (outcome.verdict.entry.yields, outcome.verdict.reason.as_deref().unwrap_or_default());
        let occasion = format!("{number}-{}", clock::now().0.as_secs());
        term.events.record(&candidate.jobset, Severity::Warning, "Yielded", &occasion, reason);
    }
}

impl Ledger {
    async fn open(term: &Term, name: &str, rules: &Rules) -> Self {
        if !rules.sees_cluster {
            return Self::InMemory(Vec::new());
        }
        let fresh = BarrierLedger::new(
            name,
            BarrierLedgerSpec { version: ledger::VERSION, epoch: term.epoch, job_sets: Vec::new() },
        );
        let claim = || Store::claim(Api::all(term.client.clone()), fresh.clone());
        Self::Stored(Box::new(Retry::new("take over the BarrierLedger").until_done(claim).await))
    }

    fn entries(&self) -> &[LedgerEntry] {
        match self {
            Self::Stored(store) => &store.get().spec.job_sets,
            Self::InMemory(entries) => entries,
        }
    }

    async fn store(&mut self, entries: Vec<LedgerEntry>) {
        match self {
            _ if entries == self.entries() => {}
            Self::Stored(store) => store.write(|ledger| ledger.spec.job_sets = entries).await,
            Self::InMemory(kept) => *kept = entries,
        }
    }
}

#[cfg(test)]
mod tests {
    use barrier_core::{
        admission::{Entry, Verdict},
        placement::Claim,
    };
    use barrier_k8s::planner::{AdmissionReport, Candidate, Outcome};

    use super::*;

    #[test]
    fn a_full_ledger_keeps_what_it_has_and_admits_no_more() {
        let admitted = |claims| {
            let claim =
                Claim { owner: "o".repeat(1000), key: "k".into(), value: "v".into(), since: Time::default() };
            Entry { admitted: true, claims: vec![claim; claims], ..Entry::default() }
        };
        let (running, large) = (admitted(1), admitted(MAX_LEDGER_BYTES / 1000));
        let candidates =
            [running.clone(), Entry::default()].map(|entry| Candidate { entry, ..Candidate::default() });
        let snapshot = Snapshot { candidates: candidates.into(), ..Snapshot::default() };
        let outcome = |entry| Outcome {
            verdict: Verdict { entry, ..Verdict::default() },
            report: AdmissionReport::default(),
            lifts: Vec::new(),
            unfinished_jobs: Vec::new(),
            starved_jobs: Vec::new(),
        };
        let mut plan = Plan { outcomes: [running.clone(), large].map(outcome).into(), markings: Vec::new() };

        assert_eq!(fit_into_ledger(&[], &snapshot, &mut plan).len(), 1);
        let [kept, queued] = &plan.outcomes[..] else { unreachable!() };
        assert_eq!((&kept.verdict.entry, &queued.verdict.entry), (&running, &Entry::default()));
        assert!(queued.report.admission.message.contains("ledger is full"));
    }
}

use barrier_core::Time;
use barrier_kube::{
    admission::AfterYield,
    api::ledger::{BarrierLedger, LedgerEntry},
};

use crate::open;

#[test]
fn the_ledger_has_its_admissions_claims_and_yields() {
    let ledger = open::<BarrierLedger>("v1/ledger").spec;
    assert_eq!((ledger.version, ledger.epoch), (1, 1_798_315_912_313_155));

    let entries: Vec<_> = ledger.job_sets.iter().map(LedgerEntry::entry).collect();
    let states: Vec<_> = entries.iter().map(|it| (it.admitted, it.has_run, it.yields, it.yielded)).collect();
    let (placed, running) = ((true, false, 0, None), (true, true, 0, None));
    assert_eq!(states, [placed, placed, (false, false, 1, Some(Time::from_secs(1_798_315_955))), running]);

    let claims = entries.iter().flat_map(|entry| &entry.claims);
    assert_eq!(
        claims.map(|it| (&*it.owner, &*it.key, &*it.value, it.since)).collect::<Vec<_>>(),
        [
            ("w-0", "pool", "test-11683-3-a", Time::from_secs(1_798_315_932)),
            ("w-0", "pool", "test-11683-3-b", Time::from_secs(1_798_315_933)),
        ]
    );
}

#[test]
fn entries_are_the_same_after_a_pass_through_the_queues_own_type() {
    let stored =
        ["v1/ledger", "v1-recovery/ledger"].map(|name| open::<BarrierLedger>(name).spec.job_sets).concat();
    let rewrite = |old: &LedgerEntry| LedgerEntry::new(old.name.clone(), old.uid.clone(), &old.entry());
    assert_eq!(stored.iter().map(rewrite).collect::<Vec<_>>(), stored);
}

#[test]
fn a_yield_to_nobody_keeps_its_back_off() {
    let entry = open::<BarrierLedger>("v1-recovery/ledger").spec.job_sets[0].entry();
    assert_eq!(
        (entry.yielded, entry.after_yield),
        (Some(Time::from_secs(1_798_844_947)), Some(AfterYield::BackOff))
    );
}

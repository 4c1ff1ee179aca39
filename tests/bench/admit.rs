//! From their creation until all their pods are bound, for JobSets that fit. Also what that asks of the API server.

use std::{thread::sleep, time::Duration};

use barrier_tests::{jobset::JobSet, space::Space};

use crate::{
    fleet::{self, NODES},
    report::Report,
    rounds,
    servers::Traffic,
};

const SMALL_JOBSETS: usize = 200;
const IDLE: Duration = Duration::from_secs(60);

pub fn run(report: &mut Report) {
    let space = Space::new();
    fleet::add_nodes(NODES);
    fleet::settle();
    let traffic = Traffic::begin();
    sleep(IDLE);
    traffic.report(report, "idle");

    let large = vec![JobSet::new([fleet::job("w", 10, NODES as u32 / 10, 1)])];
    let small = |number| JobSet::new([fleet::job("w", 1, 2, 1)]).named(&format!("small-{number}"));
    let small = (0..SMALL_JOBSETS).map(small).collect();
    let mut worst = 0.0_f64;
    for (name, ours, pods) in [("large", large, NODES), ("small", small, 2 * SMALL_JOBSETS)] {
        let changed = |change: fn(JobSet) -> JobSet| Vec::from_iter(ours.iter().cloned().map(change));
        let (plain, ungated) = (changed(JobSet::unlabelled), changed(|it| it.setting("admission", "off")));
        let mut admit = |jobsets: &[JobSet], busy: Option<&str>| {
            fleet::settle();
            let traffic = Traffic::begin();
            let took = fleet::bind(&space, jobsets, pods).0;
            busy.into_iter().for_each(|name| traffic.report(report, name));
            fleet::clear(&space);
            eprintln!("{took:.1?}");
            took
        };
        // Once: the agent alone, with no gate, is the least that any way to admit could cost.
        let floor = admit(&ungated, None);
        let round = |round| [admit(&ours, (round == 0).then_some(name)), admit(&plain, None)];
        let times: Vec<_> = (0..rounds()).map(round).collect();
        let keys = ["", "_plain"].map(|side| format!("admit_{name}{side}_ms"));
        let [ours, plain] = report.medians(keys.each_ref().map(String::as_str), &times);
        report.median(&format!("admit_{name}_no_gate_ms"), [floor]);
        worst = worst.max(ours / plain);
    }
    report.set("admit_vs_plain", worst);
}

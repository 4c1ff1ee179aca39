//! From their creation until all their pods are bound, for JobSets that fit. Also what that asks of the API server.

use std::{thread::sleep, time::Duration};

use barrier_tests::{jobset::JobSet, space::Space};

use crate::{
    fleet::{self, Limits, NODES},
    report::Report,
    rounds,
    servers::Traffic,
};

const SMALL_JOBSETS: usize = 200;
const IDLE: Duration = Duration::from_secs(60);

pub fn large(report: &mut Report, limits: Limits) {
    race(report, "admit", limits, &[JobSet::new([fleet::job("w", 20, 30, 1)])], 600);
}

pub fn small(report: &mut Report, limits: Limits) {
    race(report, "admit_small", limits, &small_jobsets(), 2 * SMALL_JOBSETS);
}

pub fn traffic(report: &mut Report) {
    let space = Space::new();
    fleet::add_nodes(NODES);
    fleet::settle();
    let traffic = Traffic::begin();
    sleep(IDLE);
    traffic.report(report, "idle");
    let large = vec![JobSet::new([fleet::job("w", 10, NODES as u32 / 10, 1)])];
    for (name, jobsets, pods) in [("large", large, NODES), ("small", small_jobsets(), 2 * SMALL_JOBSETS)] {
        fleet::settle();
        let traffic = Traffic::begin();
        fleet::bind(&space, &jobsets, pods);
        traffic.report(report, name);
        fleet::clear(&space);
    }
}

fn small_jobsets() -> Vec<JobSet> {
    let small = |number| JobSet::new([fleet::job("w", 1, 2, 1)]).named(&format!("small-{number}"));
    (0..SMALL_JOBSETS).map(small).collect()
}

fn race(report: &mut Report, name: &str, limits: Limits, ours: &[JobSet], pods: usize) {
    let (space, name) = (Space::new(), format!("{name}{}", limits.infix()));
    fleet::add_nodes(NODES);
    let plain = Vec::from_iter(ours.iter().cloned().map(JobSet::unlabelled));
    let round = |_| [ours, &plain].map(|jobsets| limits.bind(&space, jobsets, pods).0);
    let times: Vec<_> = (0..rounds()).map(round).collect();
    let [ours, plain] = report.medians([&format!("{name}_ms"), &format!("{name}_plain_ms")], &times);
    report.set(&format!("{name}_vs_plain"), ours / plain);
}

//! How long a small gang goes without a leader, and how long a silent member is still counted.

use std::time::{Duration, Instant};

use barrier_tests::{
    cut::Cut,
    jobset::{Job, JobSet},
    lab::{self, PRODUCT},
    space::Space,
};

use crate::{
    agents::{self, Crowd},
    fleet,
    report::Report,
};

const PODS: u32 = 64;
const TRIES: usize = 3;

pub fn run(report: &mut Report) {
    let space = Space::new();
    fleet::add_nodes(8);
    let (_, pods) = fleet::bind(&space, &[JobSet::new([fleet::job("w", 1, PODS, 8)])], PODS as usize);
    let mut crowd = Crowd::default();
    crowd.add(agents::seats(&space, &pods)[1..].iter().flatten());
    crowd.seated();
    let mut worst = |key, strike: &dyn Fn() -> Duration| {
        let times: Vec<_> = (0..TRIES).map(|_| (strike(), lab::await_servers(2)).0).collect();
        eprintln!("{key}: {times:.1?}");
        report.set(key, times.iter().max().unwrap().as_secs_f64());
    };
    let back_after = |since: Instant| *crowd.seated().seatings.last().unwrap() - since;

    worst("failover_rolling_s", &|| {
        lab::kubectl(PRODUCT, &["rollout", "restart", "deployment", PRODUCT], "").unwrap();
        lab::await_rollout();
        // The lead may change hands twice. Each gap lasts from a first loss until all are back.
        let (tally, members) = (crowd.seated(), PODS as usize - 1);
        let gaps = tally.losses.chunks(members).zip(tally.seatings.chunks(members));
        gaps.map(|(losses, seatings)| seatings[seatings.len() - 1] - losses[0]).max().unwrap()
    });
    worst("failover_sigkill_s", &|| {
        let (leader, killed) = (lab::leader(), Instant::now());
        lab::signal(&leader, "server", "KILL");
        back_after(killed)
    });
    worst("failover_partition_s", &|| {
        let leader = lab::leader();
        let (cut_at, _cut) = (Instant::now(), Cut::off(&leader));
        back_after(cut_at)
    });
    drop(crowd);
    fleet::clear(&space);

    space.create(&JobSet::new([
        Job::new("frozen", 1, 1),
        Job::new("cut", 1, 1),
        Job::new("late", 1, 1).late(),
    ]));
    space.waiting(2, 3);
    let (frozen, cut, struck) = (space.pod("train-frozen"), space.pod("train-cut"), Instant::now());
    let _cut = (lab::signal(&frozen, "main", "STOP"), Cut::off(&cut));
    space.waiting(0, 3);
    report.set("uncounted_s", struck.elapsed().as_secs_f64());
}

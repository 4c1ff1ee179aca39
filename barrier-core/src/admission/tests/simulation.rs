//! Random clusters and arrivals. `SEEDS=100000 cargo test --release simulation` runs more of them.

use fastrand::Rng;

use super::world::{Job, World, YIELD_AFTER};
use crate::{
    admission::Policy,
    capacity::testing::{node, pods},
};

const MAX_TICKS: u64 = 30_000;

fn random_world(seed: u64) -> World {
    let rng = &mut Rng::with_seed(seed);
    let pools = ["a", "b", "c"];
    let nodes =
        (0..rng.u32(2..=8)).map(|_| node("n", rng.u32(1..=4), &[("pool", pools[rng.usize(..3)])])).collect();
    let random_job = |_| {
        let part = |rng: &mut Rng| {
            pods(rng.u32(1..=3), rng.u32(1..=2), &[("pool", pools[rng.usize(..3)])][..rng.usize(..=1)])
        };
        Job {
            parts: (0..rng.u32(1..=2)).map(|_| part(rng)).collect(),
            placed: rng.u8(..5) == 0,
            policy: if rng.u8(..3) == 0 { Policy::Strict } else { Policy::Ordered },
            priority: (rng.u8(..5) == 0).into(),
            arrives: rng.u64(..60),
            runs_for: rng.u64(1..50),
            cursed: rng.u8(..15) == 0,
            has_launcher: false,
        }
    };
    let jobs = (0..2 + seed % 9).map(random_job).collect();
    let mut world = World::new(nodes, jobs, seed);
    if seed.is_multiple_of(4) {
        world.quota = 8;
    }
    world
}

#[test]
fn every_jobset_that_fits_the_empty_cluster_runs_after_few_yields() {
    let seeds = std::env::var("SEEDS").map_or(400, |seeds| seeds.parse().unwrap());
    let mut yields = Vec::new();
    for seed in 0..seeds {
        let mut world = random_world(seed);
        world.now = 60;
        let runnable: Vec<_> = (0..world.jobs.len())
            .filter(|&index| !world.jobs[index].cursed && world.fits_alone(index))
            .collect();
        world.now = 0;
        while let Some(waiting) = runnable.iter().find(|&&index| world.states[index].finished.is_none()) {
            assert!(world.now < MAX_TICKS, "seed {seed}: JobSet {waiting} never ran:\n{world}");
            world.tick();
        }
        // The scheduler may fragment a JobSet's own nodes any number of times, so what holds for each
        // is a rate: five short back-offs, and then one yield for each of the longest.
        let allowed = 6 + world.now / (16 * YIELD_AFTER);
        assert!(
            world.yields().iter().all(|&count| u64::from(count) <= allowed),
            "seed {seed}: too many yields:\n{world}"
        );
        yields.extend(runnable.iter().map(|&index| world.yields()[index]));
    }
    yields.sort_unstable();
    let [median, p99, most] = [50, 99, 100].map(|percent| yields[(yields.len() - 1) * percent / 100]);
    println!("{} JobSets ran. Yields: median {median}, 99th percentile {p99}, most {most}", yields.len());
    assert!(median == 0 && p99 <= 5 && most > 0);
}

//! The gang, admission and placement code under faults. A seed gives the same run every time:
//! `SEED=7 cargo test every_promise` repeats one, and `make soak` runs a million.
//!
//! Around that code stand models: of Kubernetes and the agents in `world`, and of the server in `leader`.

mod coordinator;
mod leader;
mod store;
mod world;

use std::{env, panic, thread};

use world::World;

const STORMY_TICKS: usize = 60;
const CALM_TICKS: usize = 3000;

/// A mistake that the model of the server makes on purpose, to show that it would be found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mistake {
    ReleaseBeforeTheWrite,
    CountADeadMember,
    WriteWithoutFencing,
}

/// The promise that was broken, and how.
pub type Broken = String;

fn run(seed: u64, mistake: Option<Mistake>) -> Result<World, Broken> {
    let mut world = World::new(seed, mistake);
    for _ in 0..STORMY_TICKS {
        world.strike();
        world.tick()?;
    }
    world.heal();
    for _ in 0..CALM_TICKS {
        world.tick()?;
        if world.is_done() {
            return Ok(world);
        }
    }
    Err(format!("promises 4 and 5: not every JobSet ran and gave its nodes back: {:?}", world.cluster))
}

#[test]
fn every_promise_holds_through_faults_and_every_jobset_runs_once_they_end() {
    let number = |name| env::var(name).ok().map(|text: String| text.parse::<u64>().unwrap());
    let seeds = number("SEED").map_or(0..number("SEEDS").unwrap_or(3000), |seed| seed..seed + 1);
    let check = |seed| match panic::catch_unwind(|| run(seed, None)) {
        Ok(Ok(world)) => world.releases(),
        Ok(Err(broken)) => panic!("SEED={seed}: {broken}"),
        Err(_) => panic!("SEED={seed} panicked"),
    };
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let releases: usize = thread::scope(|scope| {
        let share = |first| seeds.clone().skip(first).step_by(threads);
        let workers: Vec<_> = (0..threads)
            .map(share)
            .map(|seeds| scope.spawn(move || seeds.map(check).sum::<usize>()))
            .collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).sum()
    });
    println!("{} seeds, {releases} releases", seeds.count());
}

#[test]
fn the_simulation_finds_each_mistake_that_it_is_given() {
    for (mistake, promise) in [
        (Mistake::ReleaseBeforeTheWrite, "promise 2"),
        (Mistake::CountADeadMember, "promise 1"),
        (Mistake::WriteWithoutFencing, "promise 2"),
    ] {
        let caught =
            (0..3000).find(|&seed| run(seed, Some(mistake)).is_err_and(|broken| broken.starts_with(promise)));
        println!("{mistake:?} is caught by seed {caught:?}");
        assert!(caught.is_some(), "{mistake:?} went unnoticed");
    }
}

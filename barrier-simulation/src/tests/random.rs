//! Random clusters under random faults. `SEED=7 cargo test every_promise` repeats one run.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use barrier_core::{gang::Rejoin, supervisor::StopSignal};
use barrier_kube::{
    admission::Policy,
    api::barrier::{Action, Order, RestartOrder},
    call::ApiCall,
};
use fastrand::Rng;

use super::seeds::{for_each_seed, percentiles, seeds};
use crate::{
    autoscaler::NodeGroup,
    calls::Fate,
    leader::Kind,
    model::YIELD_AFTER,
    model::{Broken, Mistake},
    spec::{FATAL, IGNORED, JobSetSpec, NodeSpec, PartSpec, Rule, jobset},
    world::World,
};

const POOLS: [&str; 3] = ["a", "b", "c"];
const STORMY_STEPS: usize = 80;
/// A deposed leader steps down within seconds. This allows for a pause of its process.
const DEPOSED_FOR: u64 = 15;
/// In seconds. The longest back-off after a yield is 16 times `YIELD_AFTER`.
const LONGEST_CALM: u64 = 10_000;

#[test]
fn every_promise_holds_through_faults_and_every_jobset_runs_once_they_end() {
    let seeds = seeds(600);
    let run = |seed| run_storm(seed, None).map(|world| (world.promises.starts, world.kubelets.work.seen));
    let (mut starts, mut seen) = (0, BTreeMap::<_, usize>::new());
    for (started, cases) in for_each_seed(seeds.clone(), run) {
        starts += started;
        cases.into_iter().for_each(|(case, count)| *seen.entry(case).or_default() += count);
    }
    println!("{} seeds, {starts} commands started, {seen:?}", seeds.clone().count());
    let rare = ["fatal", "faulty", "killed", "leaving", "silent", "stale", "unkillable"];
    assert!(seeds.count() < 600 || rare.iter().all(|case| seen.contains_key(case)), "{seen:?}");
}

#[test]
fn the_simulation_finds_each_mistake_that_it_is_given() {
    for (mistake, promise) in [
        (Mistake::ReleaseBeforeTheWrite, "promise 2"),
        (Mistake::CountADeadMember, "promise 1"),
        (Mistake::WriteWithoutFencing, "promise 2"),
        (Mistake::ReleaseBeforeAllHaveStopped, "promise 10"),
        (Mistake::KillAtOnce, "promise 11"),
        (Mistake::ExitWithTheCommandsCode, "promise 11"),
        (Mistake::NeverReplace, "promise 12"),
    ] {
        let is_caught =
            |&seed: &u64| run_storm(seed, Some(mistake)).is_err_and(|broken| broken.starts_with(promise));
        let caught = (0..3000).find(is_caught);
        println!("{mistake:?} is caught by seed {caught:?}");
        assert!(caught.is_some(), "{mistake:?} went unnoticed");
    }
}

#[test]
fn a_seed_gives_the_same_run_every_time() {
    let outcome = |seed| run_storm(seed, None).map(|world| (world.cluster.version(), world.to_string()));
    (0..20).for_each(|seed| assert_eq!(outcome(seed), outcome(seed)));
}

#[test]
fn every_jobset_that_fits_the_empty_cluster_runs_after_few_yields() {
    let run = |seed| {
        let mut world = crowded_world(seed);
        let runnable: Vec<_> = (0..world.cluster.specs.len()).filter(|&id| fits_alone(&world, id)).collect();
        run_until(&mut world, |world| runnable.iter().all(|&id| world.is_complete(id)))?;
        // The scheduler may fragment a JobSet's own nodes any number of times, so what holds for each
        // is a rate: five short back-offs, and then one yield for each of the longest.
        let allowed = 6 + world.cluster.elapsed() / (16 * YIELD_AFTER);
        match world.yields().iter().all(|&count| count as u64 <= allowed) {
            true => Ok(runnable.iter().map(|&id| world.yields()[id]).collect::<Vec<_>>()),
            false => Err(format!("too many yields\n{world}")),
        }
    };
    let yields = for_each_seed(seeds(150), run).concat();
    let [median, p99, most] = percentiles(yields.clone());
    println!("{} JobSets ran. Yields: median {median}, 99th percentile {p99}, most {most}", yields.len());
    assert!(median == 0 && p99 <= 5);
}

fn run_until(world: &mut World, is_done: impl Fn(&World) -> bool) -> Result<(), Broken> {
    while !is_done(world) {
        world.step().map_err(|broken| format!("{broken}\n{world}"))?;
        if world.cluster.elapsed() > LONGEST_CALM {
            return Err(format!(
                "promises 4 and 5: a JobSet never ran, or a node was never given back\n{world}"
            ));
        }
    }
    Ok(())
}

fn run_storm(seed: u64, mistake: Option<Mistake>) -> Result<World, Broken> {
    let mut world = small_world(seed);
    (world.mistake, world.cluster.dice.is_stormy) = (mistake, true);
    world.calls.ignores_versions = mistake == Some(Mistake::WriteWithoutFencing);
    let mut elected = 0;
    for _ in 0..STORMY_STEPS {
        strike(&mut world, &mut elected);
        world.step().map_err(|broken| format!("{broken}\n{world}"))?;
    }
    (world.cluster.dice.is_stormy, world.calls.interference, world.deposed) = (false, None, None);
    match &mut world.leader {
        Some(leader) => leader.stalled.clear(),
        None => world.elect(0, &[]),
    }
    let is_done = |world: &World| {
        (0..world.cluster.specs.len()).all(|id| world.is_complete(id))
            && world.owners().iter().all(Option::is_none)
            && world.placeholders() == 0
    };
    // With a mistake, only what is broken soon counts.
    let soon = if mistake == Some(Mistake::NeverReplace) { 200 } else { 100 };
    run_until(&mut world, |world| is_done(world) || (mistake.is_some() && world.cluster.elapsed() > soon))?;
    world.check_accounts()?;
    Ok(world)
}

/// Perhaps one fault. `elected` is when the leader was.
fn strike(world: &mut World, elected: &mut u64) {
    world.deposed.take_if(|_| world.cluster.elapsed() >= *elected + DEPOSED_FOR);
    let World { cluster, kubelets, calls, promises, .. } = world;
    let rng = &mut cluster.dice.rng;
    let (pod, jobset) = (rng.choice(kubelets.processes.keys()).copied(), rng.choice(cluster.jobsets.ids()));
    let kind = rng.choice([Kind::JobSet, Kind::Job, Kind::Pod, Kind::Node, Kind::Barrier]).unwrap();
    match (rng.u8(..96), pod, jobset) {
        (0, ..) => world.leader = None,
        (1..4, ..) => {
            *elected = cluster.elapsed();
            world.elect(6, &[]);
        }
        (4..8, ..) if world.leader.is_none() => world.elect(6, &[]),
        (8, ..) => world.leader.iter_mut().for_each(|leader| leader.stalled = vec![kind]),
        (9..13, ..) => world.leader.iter_mut().for_each(|leader| leader.stalled.clear()),
        (13, ..) => {
            let (picked, fate) =
                (rng.u8(..5), rng.choice([Fate::Refused(403), Fate::Refused(422), Fate::Delayed]));
            let is_picked = move |request: &ApiCall| match request {
                ApiCall::Record(_) => picked == 0,
                ApiCall::Ledger(_) => picked == 1,
                ApiCall::ChangeJob(..) => picked == 2,
                ApiCall::MarkNode(_) => picked == 3,
                _ => picked == 4,
            };
            calls.interference = Some(Box::new(move |_, request| fate.filter(|_| is_picked(request))));
        }
        (14..18, ..) => calls.interference = None,
        (18, ..) if rng.bool() => cluster.ledger = None,
        (19, _, Some(jobset)) if rng.bool() => {
            cluster.records.remove(&jobset);
            promises.without_record.insert(jobset);
            kubelets.work.excused.insert(jobset);
        }
        (20, _, Some(jobset)) => cluster.barriers.remove(jobset),
        (21, _, Some(jobset)) if cluster.jobsets[jobset].ending().is_none() => {
            cluster.jobsets.update(jobset, |jobset| jobset.status.restarts += 1);
        }
        (22, _, Some(jobset)) if cluster.barriers.get(jobset).is_some() => {
            let order =
                Order { action: Action::Abort, gang: "p0".into(), round: rng.i64(1..3), note: String::new() };
            cluster.barriers.update(jobset, |barrier| barrier.spec.order = Some(order));
        }
        (23..26, Some(pod), _) => kubelets.crash(cluster, pod),
        (26..28, Some(pod), _) if cluster.pods.get(pod).is_some() => cluster.delete_pod(pod),
        (fault @ 28..34, Some(pod), _) if kubelets.processes[&pod].link().is_some() => {
            let retry_at = cluster.now + Duration::from_secs(2);
            kubelets.lose_link(cluster, pod, retry_at);
            let leaders =
                [&mut world.leader, &mut world.deposed].into_iter().flatten().filter(|_| fault < 31);
            leaders.for_each(|leader| leader.silence_stream(pod, cluster.now));
        }
        (34..36, _, Some(jobset)) if cluster.jobsets[jobset].ending().is_none() => {
            cluster.resize(jobset, 3 - cluster.specs[jobset].parts[0].width);
            promises.resized.insert(jobset);
            kubelets.work.excused.insert(jobset);
        }
        (36..41, Some(pod), _) => kubelets.end_command(cluster, pod, 1),
        (41..44, Some(pod), _) => kubelets.end_command(cluster, pod, 0),
        (44, Some(pod), _) => kubelets.end_command(cluster, pod, FATAL),
        (45, Some(pod), _) => kubelets.end_command(cluster, pod, IGNORED),
        (46..48, Some(pod), _) => {
            let signal = rng.choice([StopSignal::Terminate, StopSignal::Interrupt, StopSignal::Quit]);
            kubelets.signal(cluster, pod, signal.unwrap());
        }
        (48..51, _, Some(jobset)) if cluster.specs[jobset].progress_timeout.is_some() => {
            let pods = Vec::from_iter(kubelets.running(cluster, jobset).map(|(pod, _)| pod));
            pods.into_iter().for_each(|pod| kubelets.silence_command(cluster, pod));
        }
        // All are preempted at once.
        (51, _, Some(jobset)) if cluster.specs[jobset].is_supervised() => {
            Vec::from_iter(cluster.live_pods(jobset).map(|it| it.0))
                .into_iter()
                .for_each(|pod| cluster.delete_pod(pod));
        }
        // A pod that is being stopped is deleted by force.
        (52..56, Some(pod), _)
            if cluster.pods.get(pod).is_some_and(|it| it.is_over())
                && kubelets.processes[&pod].supervised.is_some() =>
        {
            cluster.pods.remove(pod);
            kubelets.work.forget_success(pod);
        }
        (56, _, Some(jobset)) if cluster.barriers.get(jobset).is_some() => {
            let (round, new_pods, node) = (rng.i64(1..4), rng.bool(), usize::from(rng.u8(..12)));
            let is_used =
                cluster.pod_origins.iter().any(|it| it.of.jobset == jobset && it.node == Some(node));
            cluster.machines.get_mut(node).into_iter().for_each(|machine| machine.is_named |= is_used);
            let avoid = vec![format!("n{node}")];
            let order = RestartOrder { gang: "p0".into(), round, new_pods, avoid, note: String::new() };
            cluster.barriers.update(jobset, |barrier| barrier.spec.restart = Some(order));
        }
        (57, ..) if cluster.machines[0].is_faulty => {
            let is_bad = rng.bool();
            cluster.report_health(0, is_bad);
        }
        _ => {}
    }
}

/// Three pools of two nodes, and up to three JobSets that each fit alone. For some seeds an autoscaler makes two of the pools.
fn small_world(seed: u64) -> World {
    let rng = &mut Rng::with_seed(seed);
    let (is_in_place, is_watched) = (seed % 4 == 3, matches!(seed % 8, 2 | 3));
    let (has_preflight, has_silent_fault, leaves_stale_files) =
        (seed.is_multiple_of(7), is_in_place && seed % 7 == 1, is_in_place && seed % 7 == 2);
    // Any lower limit would end a crash loop before promise 12 is tested.
    let restart_limit = if has_silent_fault || leaves_stale_files { 100 } else { seed as u32 / 4 % 4 };
    let random_jobset = |_| {
        let part = PartSpec {
            slices: rng.u32(1..=2),
            width: rng.u32(1..=2),
            cpus: 1,
            is_placed: rng.u8(..3) == 0,
            ..PartSpec::default()
        };
        let has_exit_rules = is_in_place && rng.u8(..3) == 0;
        JobSetSpec {
            namespace: if rng.bool() { "team" } else { "other" },
            policy: if rng.u8(..3) == 0 { Policy::Strict } else { Policy::Ordered },
            rejoin: if rng.bool() { Rejoin::Gang } else { Rejoin::Alone },
            timeout: (rng.u8(..4) == 0).then(|| rng.u64(10..60)),
            priority: (rng.u8(..4) == 0).into(),
            arrives: rng.u64(..10),
            runs_for: rng.u64(1..15),
            jobs_late_by: if rng.u8(..4) == 0 { rng.u64(..8) } else { 0 },
            is_indexed: rng.u8(..3) > 0,
            restarts_containers: rng.bool() && !has_exit_rules,
            has_owner: rng.u8(..8) == 0,
            has_preflight,
            leaves_stale_files,
            // A rival may hold the good nodes while it waits, and then only the failure policy ends a crash loop.
            max_restarts: (has_silent_fault && !seed.is_multiple_of(3)).then_some(20),
            restart_limit: is_in_place.then_some(restart_limit),
            restart_grace: (is_in_place && rng.bool()).then_some(1),
            progress_timeout: is_watched.then(|| rng.u64(3..10)),
            has_exit_rules,
            spares: (seed % 11 < 4).into(),
            ..jobset([part])
        }
    };
    let jobsets: Vec<_> = (0..1 + seed % 3).map(random_jobset).collect();
    // No autoscaler sees a JobSet under `strict`.
    let grows = seed % 5 < 2 && jobsets.iter().all(|spec| spec.policy == Policy::Ordered);
    let (fixed, grown) = POOLS.split_at(if grows { 1 } else { POOLS.len() });
    let node = |pool: &&'static str| NodeSpec { pool, cpus: 1 };
    let mut world = World::new(Vec::from_iter(fixed.repeat(2).iter().map(node)), jobsets, seed);
    world.autoscaler.groups =
        grown.iter().map(|pool| NodeGroup { node: node(pool), size: 2, delay: rng.u64(..10) }).collect();
    world.cluster.grace = Duration::from_secs(if is_in_place || is_watched { rng.u64(..8) } else { 0 });
    world.cluster.pods_a_step = if seed.is_multiple_of(3) { 1 } else { usize::MAX };
    // Only where it leaves room.
    world.cluster.machines[0].is_faulty = (has_preflight || has_silent_fault) && !grows;
    world
}

/// Up to ten JobSets of any shape. Some can never run.
fn crowded_world(seed: u64) -> World {
    let rng = &mut Rng::with_seed(seed);
    let nodes: Vec<_> = (0..rng.u32(2..=8))
        .map(|_| NodeSpec { cpus: rng.u32(1..=4), pool: rng.choice(POOLS).unwrap() })
        .collect();
    let random_jobset = |_| {
        let random_part = |rng: &mut Rng| PartSpec {
            slices: 1,
            width: rng.u32(1..=3),
            cpus: rng.u32(1..=2),
            pool: rng.choice(POOLS).filter(|_| rng.bool()),
            ..PartSpec::default()
        };
        let mut parts: Vec<_> = (0..rng.u32(1..=2)).map(|_| random_part(rng)).collect();
        parts[0].is_placed = rng.u8(..5) == 0;
        parts[0].rule = (rng.u8(..15) == 0).then_some(Rule::HiddenVeto);
        JobSetSpec {
            policy: if rng.u8(..3) == 0 { Policy::Strict } else { Policy::Ordered },
            priority: (rng.u8(..5) == 0).into(),
            // Nobody gets the nodes of one that would preempt them again.
            preempts: false,
            arrives: rng.u64(..60),
            runs_for: rng.u64(1..50),
            ..jobset(parts)
        }
    };
    let jobsets: Vec<_> = (0..2 + seed % 9).map(random_jobset).collect();
    let mut world = World::new(nodes, jobsets, seed);
    if seed.is_multiple_of(4) {
        world.cluster.limit_pods(8);
    }
    world
}

/// By trying every way to put its pods on the empty nodes.
fn fits_alone(world: &World, id: usize) -> bool {
    fn fits(pods: &[(&PartSpec, Option<&str>)], nodes: &mut [NodeSpec], own_pool: Option<&str>) -> bool {
        let Some(((part, pool), others)) = pods.split_first() else { return true };
        (0..nodes.len()).any(|node| {
            let NodeSpec { pool: has, cpus } = nodes[node];
            if cpus < part.cpus
                || pool.is_some_and(|pool| pool != has)
                || part.is_placed != (own_pool == Some(has))
            {
                return false;
            }
            nodes[node].cpus -= part.cpus;
            let rest_fits = fits(others, nodes, own_pool);
            nodes[node].cpus += part.cpus;
            rest_fits
        })
    }
    let parts = &world.cluster.specs[id].parts;
    let pods: Vec<_> = parts.iter().flat_map(|part| vec![(part, part.pool); part.width as usize]).collect();
    let mut nodes: Vec<_> = world.cluster.machines.iter().map(|machine| machine.spec).collect();
    let own_pools: BTreeSet<_> = POOLS.iter().map(|&pool| parts[0].is_placed.then_some(pool)).collect();
    parts[0].rule.is_none() && own_pools.into_iter().any(|own_pool| fits(&pods, &mut nodes, own_pool))
}

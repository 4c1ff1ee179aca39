//! Promise 8: each seed runs with the label and without, and only the scheduler judges what can run.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use barrier_kube::{admission::Policy, api::pod::Pod};
use fastrand::Rng;

use super::{
    room::fits_beside,
    scenario::FOR_EVER,
    seeds::{for_each_seed, percentiles, seeds},
};
use crate::{
    autoscaler::NodeGroup,
    cluster::PodOrigin,
    model::{Broken, YIELD_AFTER},
    scheduler,
    spec::{After, JobSetSpec, NAMESPACES, NodeSpec, PartSpec, Rule, jobset, nodes, ordinary},
    table::Id,
    world::World,
};

const POOLS: [&str; 2] = ["a", "b"];
/// In seconds, as are the others.
const CONTROL_ENDS: u64 = 600;
const LABELLED_ENDS: u64 = 6000;
/// A JobSet that fits only if the scheduler happens to pack it well may need more tries than that time allows.
const MANY_TRIES: usize = 10;
/// A status may be out of date for this long.
const STATUS_LAG: u64 = 5;

struct Mix {
    nodes: Vec<NodeSpec>,
    groups: Vec<NodeGroup>,
    jobsets: Vec<JobSetSpec>,
    quota: Option<usize>,
    grace: u64,
    waits_for_peers: bool,
    /// By the second in which they happen.
    incidents: BTreeMap<u64, Incident>,
}

#[derive(Clone, Copy)]
enum Incident {
    Restart(Id),
    Crash(Id),
    Drain(Id),
    Uncordon(Id),
    LoseNode(Id),
}

#[derive(Default)]
struct Comparison {
    /// For each JobSet that completes without the label: its yields, and how much later it is whole with it.
    yields: Vec<usize>,
    delays: Vec<i64>,
    only_with_label: usize,
    /// See [`is_shut_out`].
    shut_out: usize,
}

#[test]
fn whatever_runs_without_the_label_runs_with_it_and_waits_only_for_one_ahead() {
    let (yields, delays, gained, shut_out) = compare_all(Mix::random);
    assert!(yields[0] == 0 && delays[0] <= 1 && gained > shut_out);
}

/// Without the label, JobSet's own placement gives each slice its pool.
#[test]
fn whatever_runs_without_the_label_gets_its_domains_with_it_by_scale_up_or_preemption() {
    let (yields, _, gained, shut_out) = compare_all(Mix::with_domains);
    assert!(yields[0] == 0 && gained > shut_out);
}

/// With broken images, agents that never connect, ordinary pods as rivals, and some of those that never end.
#[test]
fn whatever_runs_without_the_label_runs_beside_labelled_jobsets_that_never_can() {
    let (_, _, gained, shut_out) = compare_all(Mix::with_hopeless);
    assert!(gained > shut_out);
}

/// Percentiles of yields and of added seconds, how many ran only with the label, and how many were shut out.
fn compare_all(mix: fn(u64) -> Mix) -> ([usize; 3], [i64; 3], usize, usize) {
    let all = for_each_seed(seeds(60), |seed| compare(&mix(seed), seed));
    let yields: Vec<_> = all.iter().flat_map(|one| one.yields.clone()).collect();
    let delays = percentiles(all.iter().flat_map(|one| one.delays.clone()).collect());
    let (count, yields) = (yields.len(), percentiles(yields));
    let [gained, shut_out] = [|one: &Comparison| one.only_with_label, |one: &Comparison| one.shut_out]
        .map(|count| all.iter().map(count).sum::<usize>());
    println!(
        "{} seeds: {count} JobSets ran both ways, {gained} only with the label, {shut_out} were shut out",
        all.len()
    );
    println!("median, 99th percentile, worst: yields {yields:?}, added seconds {delays:?}");
    (yields, delays, gained, shut_out)
}

fn compare(mix: &Mix, seed: u64) -> Result<Comparison, Broken> {
    let control = mix.run(seed, false, |world| {
        !world.completed().contains(&false) || world.cluster.elapsed() >= CONTROL_ENDS
    })?;
    // With no route to the server, a JobSet needs the label to be unable to run.
    let has_route = |id: Id| mix.jobsets[id].parts.iter().all(|part| part.rule != Some(Rule::NoRoute));
    let wanted: Vec<_> =
        (0..mix.jobsets.len()).filter(|&id| control.is_complete(id) && has_route(id)).collect();
    let world = mix.run(seed, true, |world| {
        let elapsed = world.cluster.elapsed();
        let is_done = elapsed >= control.cluster.elapsed() && wanted.iter().all(|&id| world.is_complete(id));
        let tries_afresh = |&id: &Id| !world.is_complete(id) && world.yields()[id] >= MANY_TRIES;
        is_done
            || (elapsed >= LABELLED_ENDS && !wanted.iter().any(tries_afresh))
            || elapsed >= 5 * LABELLED_ENDS
    })?;
    let only_with_label = (0..mix.jobsets.len()).filter(|id| world.is_complete(*id) && !wanted.contains(id));
    let mut comparison = Comparison { only_with_label: only_with_label.count(), ..Comparison::default() };
    for id in wanted {
        if world.is_complete(id) {
            let [with, without] =
                [&world, &control].map(|it| it.kubelets.first_whole[&id].0.as_millis() as i64);
            comparison.delays.push((with - without + 500).div_euclid(1000));
            comparison.yields.push(world.yields()[id]);
        } else if is_shut_out(&world, id) {
            comparison.shut_out += 1;
        } else {
            return Err(format!("promise 8: s{id} runs only without the label\n{world}"));
        }
    }
    Ok(comparison)
}

/// The limit of the promise: JobSets that never end hold what it needs, and no yield can take that from
/// them, as they have started or would preempt it. Without the label it merely came before they did.
/// Or the scheduler has put a stage that now runs where it leaves no room for the next.
fn is_shut_out(world: &World, id: Id) -> bool {
    let specs = &world.cluster.specs;
    let stays = |other: Id| {
        let preempts = specs[other].preempts && specs[other].priority > specs[id].priority;
        other != id && !world.is_complete(other) && (preempts || !world.running(other).is_empty())
    };
    let (staying, is_placed) = (
        Vec::from_iter((0..specs.len()).filter(|&other| stays(other))),
        specs[id].parts.iter().any(|part| part.is_placed),
    );
    (!is_placed && !fits_beside(&world.cluster, id, &staying))
        || (!world.running(id).is_empty() && scheduler::is_in_its_own_way(&world.cluster, id))
}

impl Mix {
    fn random(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let nodes =
            (0..rng.u32(3..=8)).map(|_| NodeSpec { cpus: rng.u32(1..=4), pool: rng.choice(POOLS).unwrap() });
        let nodes: Vec<_> = nodes.collect();
        let jobsets: Vec<_> = (0..2 + seed % 7).map(|_| random_jobset(rng)).collect();
        let mut incidents = BTreeMap::new();
        for _ in 0..rng.u8(..4) {
            let (time, jobset, node) = (rng.u64(5..90), rng.usize(..jobsets.len()), rng.usize(..nodes.len()));
            incidents.extend(match rng.u8(..3) {
                0 => vec![(time, Incident::Restart(jobset))],
                1 => vec![(time, Incident::Crash(jobset))],
                _ => vec![(time, Incident::Drain(node)), (100 + time, Incident::Uncordon(node))],
            });
        }
        let quota = (rng.u8(..4) == 0).then(|| rng.usize(4..=8));
        Self {
            nodes,
            groups: Vec::new(),
            jobsets,
            quota,
            grace: rng.u64(..4),
            waits_for_peers: rng.bool(),
            incidents,
        }
    }

    fn with_hopeless(seed: u64) -> Self {
        let (mut mix, rng) = (Self::random(seed), &mut Rng::with_seed(!seed));
        for jobset in &mut mix.jobsets {
            let flaw = rng.choice([None, None, None, Some(Rule::BadImage), Some(Rule::NoRoute)]).unwrap();
            let part = rng.choice(&mut jobset.parts).unwrap();
            part.rule = flaw.or(part.rule);
        }
        for _ in 0..rng.u8(1..=3) {
            let runs_for = if rng.u8(..3) == 0 { FOR_EVER } else { rng.u64(1..50) };
            mix.jobsets.push(ordinary(rng.u32(1..=2), rng.u64(..90), runs_for));
        }
        // A pod that a quota refuses does not exist, so nothing shows that it waits.
        Self { quota: None, ..mix }
    }

    /// Up to two pools that are there, and up to four that an autoscaler makes.
    fn with_domains(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let fixed = &POOLS[..rng.usize(..=2)];
        let nodes: Vec<_> = fixed.iter().flat_map(|pool| nodes(rng.usize(1..=3), pool, 1)).collect();
        let group = |&pool| NodeGroup {
            node: NodeSpec { pool, cpus: 1 },
            size: rng.usize(2..=3),
            delay: rng.u64(1..40),
        };
        let groups: Vec<_> = ["w", "x", "y", "z"][..seed as usize % 5].iter().map(group).collect();
        let random_jobset = |_| {
            let is_placed = rng.u8(..4) > 0;
            let only = rng.choice(fixed).filter(|_| is_placed && rng.u8(..6) == 0);
            let slices = if only.is_some() { 1 } else { rng.u32(1..=3) };
            let part = PartSpec {
                slices,
                width: rng.u32(1..=2),
                cpus: 1,
                is_placed,
                rule: only.map(|pool| Rule::HiddenPool(pool)),
                ..PartSpec::default()
            };
            JobSetSpec { parts: vec![part], policy: Policy::Ordered, ..random_jobset(rng) }
        };
        let jobsets: Vec<_> = (0..1 + seed % 4).map(random_jobset).collect();
        let incidents = BTreeMap::from([
            (rng.u64(5..90), Incident::Restart(rng.usize(..jobsets.len()))),
            (rng.u64(5..90), Incident::LoseNode(nodes.len() + rng.usize(..4))),
        ]);
        Self {
            nodes,
            groups,
            jobsets,
            quota: None,
            grace: rng.u64(..4),
            waits_for_peers: rng.bool(),
            incidents,
        }
    }

    fn run(&self, seed: u64, is_labelled: bool, is_done: impl Fn(&World) -> bool) -> Result<World, Broken> {
        let jobsets = self
            .jobsets
            .iter()
            .map(|spec| JobSetSpec { is_labelled: is_labelled && !spec.is_ordinary, ..spec.clone() });
        let mut world = World::new(self.nodes.clone(), Vec::from_iter(jobsets), seed);
        world.leader.take_if(|_| !is_labelled);
        world.autoscaler.groups.clone_from(&self.groups);
        world.cluster.grace = Duration::from_secs(self.grace);
        world.kubelets.waits_for_peers = self.waits_for_peers;
        self.quota.inspect(|&pods| world.cluster.limit_pods(pods));
        let (mut incidents, mut waits) = (self.incidents.clone(), Waits::default());
        while !is_done(&world) {
            let now = world.cluster.elapsed();
            incidents.extract_if(..=now, |_, _| true).for_each(|(_, incident)| incident.strike(&mut world));
            world.step().and_then(|()| waits.check(&world)).map_err(|broken| format!("{broken}\n{world}"))?;
        }
        Ok(world)
    }
}

fn random_jobset(rng: &mut Rng) -> JobSetSpec {
    let random_part = |rng: &mut Rng| PartSpec {
        slices: 1,
        width: rng.u32(1..=3),
        cpus: rng.u32(1..=2),
        pool: rng.choice(POOLS).filter(|_| rng.u8(..3) == 0),
        rule: match rng.u8(..36) {
            0..3 => Some(Rule::HostPort),
            3..5 => Some(Rule::Spread),
            5..7 => Some(Rule::HiddenExclusion),
            7 => Some(Rule::MissingVolume),
            8 => Some(Rule::HiddenVeto),
            9 => Some(Rule::Forbidden),
            _ => None,
        },
        ..PartSpec::default()
    };
    let mut parts: Vec<_> = (0..rng.u32(1..=2)).map(|_| random_part(rng)).collect();
    if let [_, last] = &mut parts[..] {
        let stage = After::Complete(rng.u64(1..30));
        last.after = rng.choice([None, None, Some(After::Ready), Some(stage)]).unwrap();
    }
    JobSetSpec {
        namespace: rng.choice(NAMESPACES).unwrap(),
        policy: if rng.u8(..5) == 0 { Policy::Strict } else { Policy::Ordered },
        priority: rng.choice([0, 0, 0, 0, 1, 2]).unwrap(),
        preempts: rng.u8(..4) > 0,
        arrives: rng.u64(..60) * u64::from(rng.u8(..4) > 0),
        runs_for: rng.u64(1..50),
        ..jobset(parts)
    }
}

impl Incident {
    fn strike(self, world: &mut World) {
        match self {
            Self::Restart(id) if !world.running(id).is_empty() && !world.is_complete(id) => {
                world.cluster.jobsets.update(id, |jobset| jobset.status.restarts += 1)
            }
            Self::Restart(_) => {}
            Self::Crash(id) => {
                world.running(id).first().inspect(|&&pod| world.kubelets.crash(&mut world.cluster, pod));
            }
            Self::Drain(node) => world.cluster.drain(node, true),
            Self::Uncordon(node) => world.cluster.drain(node, false),
            Self::LoseNode(node) if world.cluster.nodes.get(node).is_some() => {
                world.cluster.remove_node(node)
            }
            Self::LoseNode(_) => {}
        }
    }
}

/// Checks that pods stay gated under `ordered` only for a JobSet ahead, which the status names.
#[derive(Default)]
struct Waits {
    has_run: Vec<Id>,
    attempts: BTreeMap<Id, Attempts>,
    /// By JobSet: since when it has been gated with no such reason.
    unexplained: BTreeMap<Id, u64>,
}

/// What has come of a JobSet's tries to get its pods and nodes.
#[derive(Default)]
struct Attempts {
    jobs: Vec<Id>,
    /// Since when the scheduler or the API server has been refusing a pod of those Jobs.
    refused_since: Option<u64>,
    was_ever_refused: bool,
    /// The Jobs before them were refused for `YIELD_AFTER`.
    has_stalled: bool,
}

impl Attempts {
    fn follow(&mut self, jobs: Vec<Id>, is_refused: bool, now: u64) {
        if self.jobs.iter().any(|job| !jobs.contains(job))
            && let Some(since) = self.refused_since.take()
        {
            self.has_stalled = now - since >= YIELD_AFTER;
        }
        self.jobs = jobs;
        self.refused_since = self.refused_since.or(Some(now)).filter(|_| is_refused);
        self.was_ever_refused |= is_refused;
    }
}

impl Waits {
    fn check(&mut self, world: &World) -> Result<(), Broken> {
        let (cluster, now) = (&world.cluster, world.cluster.elapsed());
        for id in cluster.jobsets.ids() {
            if !self.has_run.contains(&id) && !world.running(id).is_empty() {
                self.has_run.push(id);
            }
            let spec = &cluster.specs[id];
            let first_stage = (0..spec.parts.len()).filter(|&part| spec.parts[part].after.is_none());
            let mut jobs = cluster.jobs.ids();
            jobs.retain(|&job| {
                cluster.job_origins[job].jobset == id
                    && cluster.jobs[job].metadata.deletion_timestamp.is_none()
            });
            let due = jobs.iter().map(|&job| cluster.jobs[job].wanted()).sum::<u32>();
            let has_all_pods = cluster.live_pods(id).count() as u32
                >= due.max(first_stage.map(|part| spec.seats(part)).sum());
            let is_gated = has_all_pods && world.ungated(id) == 0 && spec.policy == Policy::Ordered;
            let is_flawed =
                spec.parts.iter().any(|part| matches!(part.rule, Some(Rule::BadImage | Rule::NoRoute)));
            let is_whole = has_all_pods && world.bound(id) == cluster.live_pods(id).count();
            let attempts = self.attempts.entry(id).or_default();
            attempts.follow(jobs, !is_whole && !is_gated, now);
            let was_refused = attempts.was_ever_refused;
            // It asks for nodes, has been refused in the domains that it has tried, or waits for its victims to leave.
            let is_asking = || {
                let is_placed = |id: Id| cluster.specs[id].parts.iter().any(|part| part.is_placed);
                let is_victim = |(_, pod, origin): (Id, &Pod, &PodOrigin)| {
                    let other = origin.of.jobset;
                    origin.node.is_some()
                        && pod.is_over()
                        && cluster.specs[other].priority < spec.priority
                        && (is_placed(id) || is_placed(other))
                };
                world.has_placeholders(id)
                    || world.admission_message(id).contains("no node came for its placeholder pods")
                    || (is_placed(id) && was_refused)
                    || (spec.preempts && cluster.all_pods().any(is_victim))
            };
            // An error's clock goes on after a yield, so the next yield may come at once.
            let is_known_to_fail = is_flawed && world.yields()[id] > 0;
            if !is_gated
                || is_known_to_fail
                || is_asking()
                || world.is_complete(id)
                || self.is_explained(world, id)
            {
                self.unexplained.remove(&id);
            } else if now - *self.unexplained.entry(id).or_insert(now) > STATUS_LAG {
                return Err(format!("promise 8: s{id} waits, but for no JobSet ahead of it"));
            }
        }
        Ok(())
    }

    fn is_explained(&self, world: &World, id: Id) -> bool {
        // A JobSet whose driver a yield has stopped is a first start again.
        let is_staged = world.cluster.specs[id].parts.iter().any(|part| part.after == Some(After::Ready));
        let started_over = (is_staged && world.yields()[id] > 0).then_some(id);
        let place = |id: Id| {
            let spec = &world.cluster.specs[id];
            (Reverse(spec.priority), !self.has_run.contains(&id) || started_over == Some(id), spec.arrives)
        };
        let named = world.status(id).admission.and_then(|status| status.waits_for);
        let named = named.and_then(|name| match name.as_str() {
            "another namespace" => {
                world.admission_message(id).rsplit_once("namespace (s")?.1.split(')').next()?.parse().ok()
            }
            _ => name.split_once("/s")?.1.parse().ok(),
        });
        let is_ahead = named.is_some_and(|other| !world.is_complete(other) && place(other) <= place(id));
        // One that could not start in all that time was not running without the label either.
        is_ahead || self.attempts[&id].has_stalled
    }
}

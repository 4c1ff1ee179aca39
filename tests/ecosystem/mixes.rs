//! Promise 8 on the real scheduler: seeded mixes of JobSets, each run with the label and without.
//! `SEED=7` repeats one.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    env, thread,
    time::{Duration, Instant},
};

use barrier_tests::{
    jobset::{Job, JobSet},
    lab::{self, name},
    nodes::Nodes,
    queue::{HOST_PORT, without_its_volume},
    space::Space,
    until,
};
use fastrand::Rng;
use serde_json::{Value, json};

const MIXES: u64 = 30;
const POOLS: usize = 3;
const POLL: Duration = Duration::from_millis(400);
/// A JobSet has run once all its commands have run at once for this long.
const RUNS_FOR: Duration = Duration::from_secs(2);
/// The control is over once no pod has come or gone for this long. The Job controller pauses for 10 s
/// after a lost pod.
const AT_REST_AFTER: Duration = Duration::from_secs(14);
const GIVE_UP_AFTER: Duration = Duration::from_secs(240);
/// A status may be out of date for this long.
const STATUS_LAG: Duration = Duration::from_secs(10);
const SPREAD: &str = "topologySpreadConstraints: [{maxSkew: 1, topologyKey: kubernetes.io/hostname, \
    whenUnsatisfiable: DoNotSchedule, labelSelector: {}, matchLabelKeys: [job-name]}]";

struct Member {
    name: String,
    jobset: JobSet,
    arrives: Duration,
    is_urgent: bool,
    is_broken: bool,
    first_pods: usize,
    /// The pods whose commands stay.
    seats: usize,
    /// What strikes it when it is first whole.
    incident: Option<Incident>,
}

#[derive(Clone, Copy)]
enum Incident {
    Restart,
    Drain,
}

#[derive(Default)]
struct Outcome {
    is_created: bool,
    has_started: bool,
    first_whole: Option<Duration>,
    whole_since: Option<Duration>,
    /// Pods that an incident has struck, and that may not show it yet.
    struck: BTreeSet<String>,
    has_run: bool,
    yields: i64,
    unexplained_since: Option<Duration>,
}

#[test]
fn whatever_runs_without_the_label_runs_with_it_and_waits_only_for_one_ahead() {
    let seeds = env::var("SEED").map_or(0..MIXES, |seed| seed.parse().map(|seed| seed..seed + 1).unwrap());
    let home = Space::alone();
    let spaces: Vec<_> = (0..POOLS).map(|_| home.sibling()).collect();
    let (urgency, namespaces) = (home.urgency("PreemptLowerPriority"), spaces.iter().map(Nodes::new));
    let pairs: Vec<_> = thread::scope(|scope| {
        let share = |(first, nodes): (usize, Nodes)| {
            let (seeds, urgency) = (seeds.clone().skip(first).step_by(POOLS), &urgency);
            scope.spawn(move || {
                nodes.real("main", 3);
                seeds.flat_map(|seed| compare(&nodes, urgency, seed)).collect::<Vec<_>>()
            })
        };
        let workers: Vec<_> = namespaces.enumerate().map(share).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });

    let gained = pairs.iter().filter(|(without, with)| with.has_run && !without.has_run).count();
    let both = || pairs.iter().filter(|(without, _)| without.has_run);
    let millis = |outcome: &Outcome| outcome.first_whole.unwrap().as_millis() as i64;
    let percentiles = |mut values: Vec<i64>| {
        values.sort_unstable();
        [50, 99, 100].map(|percent| values[(values.len() - 1) * percent / 100])
    };
    println!("{} JobSets ran both ways, and {gained} only with the label", both().count());
    println!(
        "median, 99th percentile, worst: yields {:?}, added milliseconds {:?}",
        percentiles(both().map(|(_, with)| with.yields).collect()),
        percentiles(both().map(|(without, with)| millis(with) - millis(without)).collect())
    );
}

/// For each JobSet, how it fares without the label and with it.
fn compare(nodes: &Nodes, urgency: &str, seed: u64) -> Vec<(Outcome, Outcome)> {
    let rng = &mut Rng::with_seed(seed);
    let members: Vec<_> =
        (0..rng.u32(3..=5)).map(|number| random_member(rng, nodes, urgency, number)).collect();
    let quota = (rng.u8(..4) == 0).then(|| rng.u32(6..=8));
    println!("SEED={seed}");
    let control = run(&members, quota, false, |outcomes, _, at_rest| {
        at_rest >= AT_REST_AFTER
            || members.iter().zip(outcomes).all(|(member, it)| member.is_broken || it.has_run)
    });
    let labelled = run(&members, quota, true, |outcomes, elapsed, at_rest| {
        let missing = (0..members.len()).find(|&number| control[number].has_run && !outcomes[number].has_run);
        assert!(
            elapsed < GIVE_UP_AFTER || missing.is_none(),
            "SEED={seed}: {missing:?} runs only without the label"
        );
        let is_over = members.iter().zip(outcomes).all(|(member, it)| member.is_broken || it.has_run);
        missing.is_none() && (is_over || at_rest >= AT_REST_AFTER || elapsed >= GIVE_UP_AFTER)
    });
    control.into_iter().zip(labelled).collect()
}

/// For three nodes with room for two pods each.
fn random_member(rng: &mut Rng, nodes: &Nodes, urgency: &str, number: u32) -> Member {
    let (kind, width) = (rng.u8(..12), rng.u32(2..=3));
    let (is_broken, is_urgent) = (kind < 2, kind >= 2 && rng.u8(..5) == 0);
    let job = |name, pods| {
        let job = nodes.host(Job::new(name, 1, pods).job("backoffLimit: 100"), 2);
        if is_urgent { job.pod(urgency) } else { job }
    };
    let after = |status| format!("dependsOn: [{{name: x, status: {status}}}]");
    let (jobs, first_pods, seats) = match kind {
        0 => (vec![without_its_volume(job("x", width).staying())], width, width),
        1 => (vec![job("x", 4).main(HOST_PORT).staying()], 4, 4),
        2..4 => (vec![job("x", width).main(HOST_PORT).staying()], width, width),
        4 => (vec![job("x", width + 1).pod(SPREAD).staying()], width + 1, width + 1),
        5..7 => {
            (vec![job("x", 1).staying(), job("y", width + 1).staying().with(&after("Ready"))], 1, width + 2)
        }
        7 => (vec![job("x", 1), job("y", width + 1).staying().with(&after("Complete"))], 1, width + 1),
        _ => (vec![job("x", width).staying(), job("y", 2).staying()], width + 2, width + 2),
    };
    let name = format!("s{number}");
    Member {
        jobset: JobSet::new(jobs).named(&name).spec("failurePolicy: {maxRestarts: 5}"),
        name,
        arrives: Duration::from_millis(u64::from(number) * 1100 * u64::from(rng.u8(..3) > 0)),
        is_urgent,
        is_broken,
        first_pods: first_pods as usize,
        seats: seats as usize,
        incident: [Incident::Restart, Incident::Drain].get(rng.usize(..12)).copied(),
    }
}

/// `is_over` is told how long the run has lasted, and how long no pod has changed.
fn run(
    members: &[Member],
    quota: Option<u32>,
    is_labelled: bool,
    is_over: impl Fn(&[Outcome], Duration, Duration) -> bool,
) -> Vec<Outcome> {
    let space = Space::beside_another();
    quota.inspect(|&pods| space.limit_pods("pods", pods, &[]));
    let mut outcomes: Vec<_> = members.iter().map(|_| Outcome::default()).collect();
    let (began, mut last_change) = (Instant::now(), (BTreeMap::new(), Duration::ZERO));
    let mut cordoned: Vec<(String, Duration)> = Vec::new();
    while !is_over(&outcomes, began.elapsed(), began.elapsed() - last_change.1) || !cordoned.is_empty() {
        let (now, pods) = (began.elapsed(), space.list("pods"));
        let started: BTreeSet<_> = space.starts().iter().map(|start| start["POD"].to_owned()).collect();
        let layout = pods.iter().map(|pod| (name(pod).to_owned(), pod["spec"]["nodeName"].clone())).collect();
        if layout != last_change.0 {
            last_change = (layout, now);
        }
        cordoned.extract_if(.., |(_, until)| now >= *until).for_each(|(node, _)| cordon(&node, false));
        for (number, member) in members.iter().enumerate() {
            let own = pods.iter().filter(|pod| lab::is_live(pod) && name(pod).starts_with(&member.name));
            let own: Vec<_> = own.collect();
            if is_labelled && !outcomes[number].has_run {
                check_wait(&space, members, &mut outcomes, number, &own, now);
            }
            let outcome = &mut outcomes[number];
            if !outcome.is_created && now >= member.arrives {
                outcome.is_created = true;
                space.create(&if is_labelled {
                    member.jobset.clone()
                } else {
                    member.jobset.clone().unlabelled()
                });
            }
            let running =
                own.iter().filter(|pod| started.contains(name(pod)) && !outcome.struck.contains(name(pod)));
            outcome.has_started |= running.clone().count() > 0;
            if outcome.has_run || running.count() < member.seats {
                outcome.whole_since = None;
            } else if outcome.first_whole.is_none() {
                outcome.first_whole = Some(now);
                let last = own[own.len() - 1];
                outcome.struck.extend(member.incident.map(|_| name(last).to_owned()));
                match member.incident {
                    Some(Incident::Restart) => {
                        space.fail_job(last["metadata"]["labels"]["job-name"].as_str().unwrap())
                    }
                    Some(Incident::Drain) => cordoned.push((drain(&space, last), now + 2 * RUNS_FOR)),
                    None => {}
                }
            } else if now - *outcome.whole_since.get_or_insert(now) >= RUNS_FOR {
                outcome.has_run = true;
                space.delete(&format!("jobsets/{}", member.name));
            }
        }
        thread::sleep(POLL);
    }
    space.kubectl(&["delete", "jobsets,jobs", "--all", "--wait=false"], "").unwrap();
    until("the pods to go", || space.list("pods").len(), |count| *count == 0);
    outcomes
}

/// Pods stay gated only for a JobSet ahead, which the status names, or after a yield.
fn check_wait(
    space: &Space,
    members: &[Member],
    outcomes: &mut [Outcome],
    number: usize,
    pods: &[&Value],
    now: Duration,
) {
    let admission = &space.get(&format!("barriers/{}", members[number].name))["status"]["admission"];
    let place = |number: usize| {
        // Ages are in whole seconds, so two that come within one may be in either order.
        (Reverse(members[number].is_urgent), !outcomes[number].has_started, members[number].arrives)
    };
    let named = admission["waitsFor"].as_str().and_then(|name| name.split_once("/s")?.1.parse().ok());
    let is_explained = named.is_some_and(|other: usize| {
        !outcomes[other].has_run && (place(other) <= place(number) || members[number].is_broken)
    });
    let is_gated = pods.len() >= members[number].first_pods
        && pods.iter().all(|pod| pod["spec"]["schedulingGates"].is_array());
    let outcome = &mut outcomes[number];
    outcome.yields = outcome.yields.max(admission["yields"].as_i64().unwrap_or_default());
    if is_gated && !is_explained {
        let waited = now - *outcome.unexplained_since.get_or_insert(now);
        assert!(waited < STATUS_LAG, "s{number} waits, but for no JobSet ahead of it: {admission}");
    } else {
        outcome.unexplained_since = None;
    }
}

/// Drains the pod's node, and returns its name.
fn drain(space: &Space, pod: &Value) -> String {
    let node = pod["spec"]["nodeName"].as_str().unwrap();
    cordon(node, true);
    lab::send("DELETE", &space.path(&format!("pods?fieldSelector=spec.nodeName={node}")), &Value::Null)
        .unwrap();
    node.to_owned()
}

fn cordon(node: &str, is_cordoned: bool) {
    lab::send("PATCH", &format!("/api/v1/nodes/{node}"), &json!({"spec": {"unschedulable": is_cordoned}}))
        .unwrap();
}

//! The whole path through Kubernetes: one JobSet of 5,000 pods with 16,000 members, or 500 small ones.

use std::{
    fs,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use barrier_tests::{
    jobset::{Job, JobSet, witness},
    lab::{self, PRODUCT, name},
    programs::resident_bytes,
    space::Space,
};
use serde_json::Value;

use crate::{
    agents::{self, Crowd, Seat},
    fleet::{self, NODES},
    report::Report,
    rounds,
    servers::{awaited_writes, cpu_percent, process},
    supervisors::Supervisors,
};

const PODS: usize = 5000;
const ARRIVAL_INTERVAL: Duration = Duration::from_millis(5);
const STATUS_ROUNDS: usize = 5;
const SMALL_JOBSETS: usize = 500;
/// In the message of a failed try: a refusal, or a keepalive or a handshake that was not answered.
const SIGNS_OF_OVERLOAD: [&str; 6] =
    ["limit", "too many", "in time", "operation timed out", "handshake timeout", "deadline"];

pub fn run(report: &mut Report) {
    let space = Space::new();
    fleet::add_nodes(NODES);
    measure_nodes(report);

    let leader = lab::leader();
    let follower = lab::servers().into_iter().find(|server| name(server) != name(&leader)).unwrap();
    let before = resident_bytes(process(&follower));
    let (took, pods) = fleet::bind(&space, &[large()], PODS);
    report.set("bind_5k_s", took.as_secs_f64());
    let seats = agents::seats(&space, &pods);
    fleet::settle();
    report.set(
        "server_kb_per_pod",
        (resident_bytes(process(&follower)) - before) as f64 / 1000.0 / PODS as f64,
    );

    let (last, most) = seats.split_last().unwrap();
    measure_status(report, &space, most);
    let crowd = measure_storms(report, most);
    space.waiting(PODS as i32 - 1, PODS as i32);
    measure_release(report, crowd, last);
    fleet::clear(&space);
}

/// The same JobSet under `restart: in-place`, after one of 2 pods.
pub fn supervised(report: &mut Report) {
    let space = Space::new();
    fleet::add_nodes(NODES);
    let mut most_writes = 0.0_f64;
    for (jobset, pods) in [(JobSet::new([with_containers("a", 1, 2, 1)]), 2), (large(), PODS)] {
        let pods = fleet::bind(&space, &[jobset.in_place()], pods).1;
        let mut supervisors = Supervisors::start(agents::seats(&space, &pods).concat());
        fleet::settle();
        if pods.len() == PODS {
            report.set("supervised_cpu_percent", cpu_percent(process(&lab::leader())));
        }
        let key = format!("restart_{}_pods_ms", pods.len());
        most_writes = most_writes.max(awaited_writes(|| _ = report.median(&key, [supervisors.crash()])));
        drop(supervisors);
        fleet::clear(&space);
    }
    report.set("api_writes_per_restart", most_writes);
}

pub fn many(report: &mut Report) {
    let space = &Space::new();
    fleet::add_nodes(NODES);
    let small = |number| JobSet::new([fleet::job("w", 2, 1, 8)]).named(&format!("small-{number}"));
    let (took, pods) =
        fleet::bind(space, &(0..SMALL_JOBSETS).map(small).collect::<Vec<_>>(), 2 * SMALL_JOBSETS);
    report.set("bind_500_jobsets_s", took.as_secs_f64());
    let seats = agents::seats(space, &pods);
    fleet::settle();
    let (mut crowd, arrived) = (Crowd::default(), Instant::now());
    crowd.add(seats.iter().flatten());
    report.set("release_500_jobsets_s", (crowd.released() - arrived).as_secs_f64());
    fleet::clear(space);
}

fn measure_release(report: &mut Report, mut crowd: Crowd, last: &Seat) {
    let writes = awaited_writes(|| {
        let arrived = Instant::now();
        crowd.add(last);
        report.set("release_5k_pods_ms", (crowd.released() - arrived).as_secs_f64() * 1000.0);
    });
    report.set("api_writes_per_release", writes);
}

/// Against a fresh replica that watches no nodes, as memory that was freed would be used again.
fn measure_nodes(report: &mut Report) {
    let fresh = |setting: &str| {
        lab::kubectl(PRODUCT, &["set", "env", "deployment", PRODUCT, setting], "").unwrap();
        lab::await_rollout();
        lab::servers().iter().map(|server| resident_bytes(process(server))).min().unwrap() as f64
    };
    let without = fresh("BARRIER_NAMESPACE=default");
    report.set("server_idle_mb", without / 1e6);
    report.set("server_kb_per_node", (fresh("BARRIER_NAMESPACE-") - without) / 1000.0 / NODES as f64);
}

fn large() -> JobSet {
    JobSet::new([with_containers("a", 40, 100, 3), with_containers("b", 10, 100, 4)])
}

fn with_containers(name: &str, slices: u32, pods: u32, containers: usize) -> Job {
    let mut job = fleet::job(name, slices, pods, 8);
    let more = (1..containers).map(|number| witness(&format!("more-{number}"), &[]));
    job.pod_mut()["containers"].as_array_mut().unwrap().extend(more);
    job
}

/// Over all rounds together, as in one a single slow write makes the 99th percentile.
fn measure_status(report: &mut Report, space: &Space, seats: &[Seat]) {
    let percentile = |delays: &mut [Duration], percent: usize| {
        delays.select_nth_unstable(delays.len() * percent / 100).1.as_secs_f64() * 1000.0
    };
    let mut delays = Vec::new();
    for _ in 0..rounds().min(STATUS_ROUNDS) {
        let mut round = status_delays(space, seats);
        eprintln!("status p99: {:.0} ms", percentile(&mut round, 99));
        delays.extend(round);
        space.waiting(0, PODS as i32);
        fleet::settle();
    }
    report.set("status_p50_ms", percentile(&mut delays, 50));
    report.set("status_p99_ms", percentile(&mut delays, 99));
}

/// The nth seat whose last member begins to connect, against the first status that counts n.
fn status_delays(space: &Space, seats: &[Seat]) -> Vec<Duration> {
    let (mut crowd, mut arrivals, mut shown) = (Crowd::default(), Vec::new(), Vec::new());
    crowd.add(seats.iter().flat_map(|seat| &seat[1..]));
    crowd.seated();
    fleet::settle();
    let statuses = fleet::watch(&space.path("barriers?fieldSelector=metadata.name=train"));

    thread::scope(|scope| {
        scope.spawn(|| {
            for barrier in statuses {
                let arrived = barrier["status"]["arrived"].as_u64().unwrap_or_default() as usize;
                shown.resize(arrived.max(shown.len()), Instant::now());
                if arrived == seats.len() {
                    return;
                }
            }
        });
        for seat in seats {
            arrivals.push(Instant::now());
            crowd.add(&seat[..1]);
            sleep(ARRIVAL_INTERVAL);
        }
    });
    shown.iter().zip(arrivals).map(|(shown, arrival)| *shown - arrival).collect()
}

fn measure_storms(report: &mut Report, seats: &[Seat]) -> Crowd {
    // All agents share one address here, so a port that once led to the old leader is soon used again.
    fs::write("/proc/sys/net/netfilter/nf_conntrack_tcp_timeout_syn_sent", "1").unwrap();
    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/{PRODUCT}/leases/{PRODUCT}");
    let terms = || lab::get(&lease)["spec"]["leaseTransitions"].as_f64().unwrap();
    let (mut crowd, first_term, started) = (Crowd::default(), terms(), Instant::now());
    crowd.add(seats.iter().flatten());
    let connecting = crowd.seated();
    report.set("storm_connect_s", (*connecting.seatings.last().unwrap() - started).as_secs_f64());

    let leader = lab::leader();
    report.set("idle_cpu_percent", cpu_percent(process(&leader)));
    report.set("server_16k_mb", resident_bytes(process(&leader)) as f64 / 1e6);
    fleet::patiently(|| {
        let tally = crowd.tally.lock();
        tally.seatings.len() >= tally.losses.len()
    });
    let idle = std::mem::take(&mut *crowd.tally.lock());

    let evictions = |server: &Value| lab::metric(server, "refusals_total{reason=\"connection\"}").unwrap();
    let evicted_before = evictions(&leader);
    lab::kubectl(PRODUCT, &["delete", "pod", name(&leader), "--wait=false"], "").unwrap();
    let again = crowd.seated();
    report.set("storm_failover_s", (*again.seatings.last().unwrap() - again.losses[0]).as_secs_f64());
    report.set("storm_leases_lost", terms() - first_term - 1.0);
    eprintln!("failed tries: {:#?}", [&connecting.failures, &idle.failures, &again.failures]);
    // Those that were cut off as the old leader left, or that still dialled it, are not the new one's doing.
    let dropped =
        connecting.losses.len() + idle.losses.len() + again.losses.len() - seats.iter().flatten().count();
    let is_refusal = |(why, _): &(&String, &usize)| SIGNS_OF_OVERLOAD.iter().any(|sign| why.contains(sign));
    let refusals = again.failures.iter().filter(is_refusal).chain(&connecting.failures).chain(&idle.failures);
    let refused: usize = refusals.map(|(_, count)| count).sum();
    report.set("storm_failures", (dropped + refused) as f64 + evicted_before + evictions(&lab::leader()));
    report.set("storm_retries", again.failures.values().sum::<usize>() as f64);
    lab::await_servers(2);
    crowd
}

//! From a crash until the last command runs again, on real kubelets, and what the agent costs as a parent.

use std::{
    io,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use barrier_tests::{
    jobset::{Job, JobSet},
    lab,
    programs::resident_bytes,
    space::{Space, now},
    until,
};

use crate::{
    fanout::{Ours, shipped},
    report::Report,
    rounds, start,
};

const PODS: usize = 4;
const POOL: &str = "usual";
const NODES: [&str; 2] = ["usual-1", "usual-2"];
/// A command that fails sooner would count as failing at once, and get new pods and a back-off.
const WORKS_FOR: Duration = Duration::from_secs(4);
const IN_A_ROW: usize = 3;
const OUTPUT_BYTES: u64 = 1_000_000_000;
const LINE: &str =
    "2026-01-01 00:00:00 INFO a line of a log that is about as long as most, and is no sign of progress";

pub fn run(report: &mut Report) {
    lab::prepare();
    lab::lab(&["in-place-image"]);
    NODES.iter().for_each(|node| _ = lab::lab(&["node", node, &format!("pool={POOL}"), "default-back-off"]));
    let mean = |times: &[Duration]| times[..IN_A_ROW].iter().sum::<Duration>() / IN_A_ROW as u32;
    let round = |_| {
        let (ours, peer) = (crashes("in-place", 5), crashes("peer", IN_A_ROW));
        [mean(&ours), mean(&peer), ours[0], ours[4], peer[0], crashes("recreate", 1)[0]]
    };
    let keys = ["mean", "peer_mean", "first", "fifth", "peer_first", "recreate"]
        .map(|it| format!("restart_{it}_ms"));
    let times: Vec<_> = (0..rounds()).map(round).collect();
    let [ours, peer, ..] = report.medians(keys.each_ref().map(String::as_str), &times);
    report.set("restart_vs_in_place", ours / peer);
    NODES.iter().for_each(|node| _ = lab::lab(&["remove", node]));
}

fn crashes(side: &str, count: usize) -> Vec<Duration> {
    let (space, job) = (Space::new(), Job::new("w", 1, PODS as u32).on(POOL).staying());
    if side == "peer" {
        start::create_in_place(&space, [job]);
    } else {
        let jobset = JobSet::new([job.job("backoffLimit: 0").pod("restartPolicy: Never")]);
        space.create(&jobset.setting("restart", side).spec("failurePolicy: {maxRestarts: 1}"));
    }
    let crash = |number: usize| {
        let starts = space.started(PODS * number);
        let_it_work(&space);
        // The nodes take turns, as one that failed twice would be left.
        let node = NODES[number % NODES.len()];
        space.end(&starts.iter().rfind(|start| &start["NODE"] == node).unwrap()["POD"], 1);
        space.started(PODS * (number + 1)).pop().unwrap().time() - space.last_end()
    };
    let times = (1..=count).map(crash).collect();
    crate::fleet::clear(&space);
    times
}

/// Waits until all pods are Ready, and their commands have run for a while.
pub fn let_it_work(space: &Space) {
    let ready = || space.get("jobsets/train")["status"]["replicatedJobsStatus"][0]["ready"].clone();
    until("all to be Ready", ready, |ready| *ready == 1);
    thread::sleep((space.starts().pop().unwrap().time() + WORKS_FOR).saturating_sub(now()));
}

/// A gigabyte of lines that match no pattern goes through a pipe as fast as it can.
pub fn output(report: &mut Report) {
    let (ours, mut most_memory) = (Ours::start(), 0);
    let watching = ["supervise", "--progress-timeout=1h", r"--progress-pattern=^step \d+ loss"];
    let sides: [(&[&str], _); 4] = [(&["exec"], 1), (&["supervise"], 1), (&["supervise"], 2), (&watching, 1)];
    let mut time = |gang: String, (flags, descriptor): (&[&str], u8)| {
        let script = format!("yes '{LINE}' | head -c {OUTPUT_BYTES} >&{descriptor}; read end; true");
        let (reader, writer) = io::pipe().unwrap();
        let mut agent = Command::new(shipped("barrier-agent"));
        agent.args(flags).args(["--size=1", "--", "sh", "-c", &script]).envs(ours.variables(&gang));
        let mut agent =
            agent.stdin(Stdio::piped()).stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        let started = Instant::now();
        io::copy(&mut io::Read::take(&reader, OUTPUT_BYTES), &mut io::sink()).unwrap();
        let elapsed = started.elapsed();
        most_memory = most_memory.max(resident_bytes(agent.id()));
        assert!(agent.wait().unwrap().success());
        elapsed
    };
    let times: Vec<_> = (0..rounds())
        .map(|round| std::array::from_fn(|side| time(format!("g{round}-{side}"), sides[side])))
        .collect();
    report.medians(["output_exec_ms", "output_stdout_ms", "output_stderr_ms", "output_pattern_ms"], &times);
    report.set("supervisor_rss_mb", most_memory as f64 / 1e6);
}

//! From the start of the last pod's agent to the last main command, on real kubelets.

use std::time::Duration;

use barrier_core::time::parse_duration;
use barrier_tests::{
    jobset::{Job, JobSet},
    lab::{self, name},
    space::Space,
    until,
};
use serde_json::json;

use crate::{report::Report, rounds};

const EARLY: usize = 3;
const PEER: &str = "in_place";

pub fn run(report: &mut Report) {
    lab::prepare();
    lab::lab(&["in-place-image"]);
    let sides = ["exec", PEER, "sidecar", "init"];
    let starts: Vec<_> = (0..rounds()).map(|_| sides.map(start)).collect();
    let mut medians = |suffix: &str, figure: fn(Start) -> Duration| {
        let keys = sides.map(|side| format!("start_{side}{suffix}"));
        let times: Vec<_> = starts.iter().map(|round| round.map(figure)).collect();
        report.medians(keys.each_ref().map(String::as_str), &times)
    };
    medians("_spread_ms", |start| start.spread);
    let [ours, peer, ..] = medians("_ms", |start| start.delay);
    report.set("start_vs_in_place", ours / peer);
}

#[derive(Clone, Copy)]
struct Start {
    delay: Duration,
    /// From the first main command to the last.
    spread: Duration,
}

fn start(side: &str) -> Start {
    let space = Space::new();
    let jobs = [Job::new("early", 1, EARLY as u32), Job::new("late", 1, 1).late()].map(Job::staying);
    if side == PEER {
        create_in_place(&space, jobs);
        let arrived = || {
            space
                .list("pods")
                .iter()
                .filter(|pod| pod["metadata"]["annotations"].to_string().contains("in-place-restart-attempt"))
                .count()
        };
        until("its agents to report", arrived, |arrived| *arrived == EARLY);
    } else {
        space.create(&JobSet::new(jobs).setting("mode", side));
        space.waiting(EARLY as i32, EARLY as i32 + 1);
    }
    until("its address", || space.pod("train-late"), |pod| pod["status"]["podIP"].is_string());
    let starts = space.open_to_start("train", 0, EARLY + 1);
    let (first, last) = (starts[0].time(), starts[EARLY].time());

    let (late, container) =
        (space.pod("train-late"), if matches!(side, "exec" | PEER) { "main" } else { "jobset-barrier" });
    let logs = || space.kubectl(&["logs", name(&late), "--timestamps", "--container", container], "");
    let log = barrier_tests::eventually("the log", logs);
    // Its agent starts with a line, and ours says in its last how long ago it began.
    let line = log.lines().find(|line| side == PEER || line.contains("released after")).unwrap();
    let words: Vec<_> = line.split(' ').collect();
    let logged = Duration::try_from(words[0].parse::<jiff::Timestamp>().unwrap().as_duration()).unwrap();
    let waited =
        if side == PEER { Duration::ZERO } else { parse_duration(words[3].trim_end_matches(':')).unwrap() };
    space.end("all", 0);
    crate::fleet::clear(&space);
    // The log's clock is read a little late.
    Start { delay: last.saturating_sub(logged - waited).max(waited), spread: last - first }
}

pub fn create_in_place<const JOBS: usize>(space: &Space, jobs: [Job; JOBS]) {
    space
        .kubectl(&["create", "role", "agent", "--verb=get,list,watch,patch", "--resource=pods,jobsets"], "")
        .unwrap();
    space
        .kubectl(
            &[
                "create",
                "rolebinding",
                "agent",
                "--role=agent",
                &format!("--serviceaccount={}:default", space.namespace),
            ],
            "",
        )
        .unwrap();
    let wrap = |job: Job| {
        let job =
            job.job("backoffLimit: 2147483647, podReplacementPolicy: Failed").pod("restartPolicy: OnFailure");
        let mut job = job.main("image: 'lab/in-place:1', command: [in-place-restart-agent]");
        let pod_name = json!({"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}});
        job.pod_mut()["containers"][0]["env"].as_array_mut().unwrap().push(pod_name);
        job.env("JOBSET_NAME", "train").env("SHELL", "/bin/sh").env("WORKER_COMMAND", "witness")
    };
    space.create(
        &JobSet::new(jobs.map(wrap))
            .unlabelled()
            .spec("failurePolicy: {maxRestarts: 3, restartStrategy: InPlaceRestart}"),
    );
}

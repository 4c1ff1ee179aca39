//! What the lab's servers use and ask for, as seen from outside.

use std::{
    collections::HashMap,
    fs,
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use barrier_tests::{lab, until};
use serde_json::Value;

use crate::report::Report;

/// A whole number of every keepalive's interval.
const IDLE: Duration = Duration::from_secs(24);

/// The host's number for a server's process.
pub fn process(server: &Value) -> u32 {
    let id = server["status"]["containerStatuses"][0]["containerID"].as_str().unwrap();
    lab::lab(&["pid", server["spec"]["nodeName"].as_str().unwrap(), id]).trim().parse().unwrap()
}

/// The share of a core that the process takes over the next seconds.
pub fn cpu_percent(process: u32) -> f64 {
    let ticks = || {
        let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>()
    };
    let a_second: f64 = lab::run(Command::new("getconf").arg("CLK_TCK"), "").unwrap().trim().parse().unwrap();
    let before = ticks();
    sleep(IDLE);
    100.0 * (ticks() - before) / a_second / IDLE.as_secs_f64()
}

/// How many of the leader's writes during `action` members waited for.
pub fn awaited_writes(action: impl FnOnce()) -> f64 {
    let leader = lab::leader();
    let writes = || -> HashMap<_, _> {
        let samples = until("its metrics", || lab::metrics(&leader), |samples| !samples.is_empty());
        samples.into_iter().filter(|(sample, _)| sample.starts_with("api_writes_total")).collect()
    };
    let before = writes();
    action();
    let since: Vec<_> =
        writes().into_iter().map(|(sample, count)| (count - before[&sample], sample)).collect();
    eprintln!("writes meanwhile: {since:?}");
    // Other tasks write these, before the release or after it, and no member waits for them.
    let beside = ["leases", "barriers", "events", "barrierledgers"].map(|resource| format!("{resource:?}"));
    let awaited = since.iter().filter(|(_, sample)| !beside.iter().any(|resource| sample.contains(resource)));
    awaited.map(|(count, _)| count).sum()
}

/// Of both replicas together, while no agent is connected.
pub struct Traffic {
    since: Instant,
    requests: f64,
    bytes: f64,
}

impl Traffic {
    pub fn begin() -> Self {
        // Nothing else on the lab uses a ServiceAccount.
        let metrics = lab::kubectl("default", &["get", "--raw", "/metrics"], "").unwrap();
        let ours = "apiserver_flowcontrol_dispatched_requests_total{flow_schema=\"service-accounts\"";
        let requests = metrics.lines().find(|line| line.starts_with(ours)).unwrap().rsplit(' ').next();
        let bytes = |server: &Value| {
            let devices = fs::read_to_string(format!("/proc/{}/net/dev", process(server))).unwrap();
            let line = devices.lines().find_map(|line| line.trim().strip_prefix("eth0:")).unwrap();
            // Received and sent.
            line.split_whitespace().step_by(8).map(|bytes| bytes.parse::<f64>().unwrap()).sum::<f64>()
        };
        let bytes = lab::servers().iter().map(bytes).sum();
        Self { since: Instant::now(), requests: requests.unwrap().parse().unwrap(), bytes }
    }

    pub fn report(&self, report: &mut Report, name: &str) {
        let end = Self::begin();
        let minutes = (end.since - self.since).as_secs_f64() / 60.0;
        report.set(&format!("api_{name}_requests_a_minute"), (end.requests - self.requests) / minutes);
        report.set(&format!("api_{name}_mb_a_minute"), (end.bytes - self.bytes) / 1e6 / minutes);
    }
}

//! Prometheus metrics. Every label in this file takes its values from a short list, never from a name.

mod named;

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, LazyLock, atomic::AtomicU64},
    time::Duration,
};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::{
    Router,
    http::{
        HeaderMap,
        header::{AUTHORIZATION, CONTENT_TYPE},
    },
    routing::get,
};
use barrier_core::{Time, gang::StopCause};
use barrier_kube::api::{barrier::BarrierStatus, cause::Cause, history::LossCause};
pub use named::JobSetFigures;
use named::Named;
use prometheus_client::{
    encoding::text::{encode, encode_registry},
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use tonic::{Code, Status};

const PREFIX: &str = "jobset_barrier";
const WRITTEN: [&str; 11] = [
    "barriers",
    "barrierrecords",
    "barrierledgers",
    "jobs",
    "pods",
    "nodes",
    "events",
    "leases",
    "configmaps",
    "tokenreviews",
    "other",
];
const REFUSALS: [&str; 6] = ["unauthenticated", "forbidden", "invalid", "limit", "webhook", "connection"];
const OUTCOMES: [&str; 8] = [
    "Released",
    "Overridden",
    "TimedOut",
    "OutOfStep",
    "Aborted",
    "PreflightFailed",
    "NoProgress",
    "RestartLimit",
];

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

type Labelled<M> = Family<[(&'static str, String); 1], M>;

pub struct Metrics {
    registry: Registry,
    pub leader: Gauge,
    pub connections: Gauge,
    pub api_errors: Counter,
    accelerator_seconds: Counter<f64, AtomicU64>,
    pub release_seconds: Histogram,
    wait_seconds: Histogram,
    waiting_gangs: Gauge,
    unhealthy_gangs: Gauge,
    avoided_nodes: Gauge,
    avoided_nodes_in_use: Gauge,
    pub crash_loops: Counter,
    losses: Labelled<Counter>,
    restarts: Labelled<Counter>,
    held_accelerators: Gauge,
    missing_seats: Labelled<Gauge>,
    rounds: Labelled<Counter>,
    refusals: Labelled<Counter>,
    api_writes: Labelled<Counter>,
}

/// One JobSet's part of the gauges, which is taken back when it is dropped.
#[derive(Default)]
pub struct Share {
    waiting_gangs: i64,
    unhealthy_gangs: i64,
    avoided_nodes: i64,
    avoided_nodes_in_use: i64,
    held_accelerators: i64,
    missing_seats: BTreeMap<String, i64>,
    updated: Time,
}

/// `jobsets` is asked for a caller that has the token in that file.
pub fn routes(
    token_file: Option<PathBuf>,
    jobsets: impl Fn() -> Vec<JobSetFigures> + Send + Sync + 'static,
) -> Router {
    let format = [(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
    let jobsets = Arc::new(jobsets);
    let scrape = async move |headers: HeaderMap| {
        let presented = headers.get(AUTHORIZATION).and_then(|it| it.as_bytes().strip_prefix(b"Bearer "));
        // Kubernetes may fill the file in after the server has started.
        let is_trusted = presented.zip(token_file).is_some_and(|(presented, file)| {
            let token = std::fs::read(file).unwrap_or_default();
            !presented.is_empty() && verify_slices_are_equal(token.trim_ascii(), presented).is_ok()
        });
        (format, METRICS.text(is_trusted.then(|| jobsets())))
    };
    Router::new().route("/metrics", get(scrape))
}

impl Metrics {
    fn new() -> Self {
        let mut registry = Registry::with_prefix(PREFIX);
        macro_rules! register {
            ($name:literal, $help:literal, $metric:expr) => {{
                let metric = $metric;
                registry.register($name, $help, Clone::clone(&metric));
                metric
            }};
        }
        let seconds = |least, count| Histogram::new(exponential_buckets(least, 2.0, count));
        Self {
            leader: register!("leader", "Whether this replica leads", Gauge::default()),
            connections: register!("connections", "Open connections", Gauge::default()),
            api_errors: register!(
                "api_errors",
                "Calls to the API server that had to be retried",
                Counter::default()
            ),
            accelerator_seconds: register!(
                "accelerator_held_seconds",
                "Accelerator time spent held",
                Counter::default()
            ),
            release_seconds: register!(
                "release_seconds",
                "From the decision to release until every stream has it",
                seconds(0.001, 15)
            ),
            wait_seconds: register!(
                "wait_seconds",
                "From a round's first arrival to its release",
                seconds(0.5, 16)
            ),
            waiting_gangs: register!("waiting_gangs", "Gangs that are queued or waiting", Gauge::default()),
            unhealthy_gangs: register!(
                "unhealthy_gangs",
                "Gangs that have lost a pod and are not whole again",
                Gauge::default()
            ),
            avoided_nodes: register!(
                "avoided_nodes",
                "Nodes that JobSets avoid, once for each JobSet",
                Gauge::default()
            ),
            avoided_nodes_in_use: register!(
                "avoided_nodes_in_use",
                "Those of them that still have a pod of that JobSet",
                Gauge::default()
            ),
            crash_loops: register!(
                "crash_loops",
                "Failures that were their gang's third in a row within an hour, or a later one",
                Counter::default()
            ),
            losses: register!(
                "losses",
                "Times that a whole gang has lost a pod",
                at_zero("cause", LossCause::ALL.map(LossCause::name))
            ),
            restarts: register!(
                "restarts",
                "Rounds that were stopped to be restarted in place",
                at_zero("cause", StopCause::ALL.map(|cause| format!("{cause:?}")))
            ),
            held_accelerators: register!(
                "held_accelerators",
                "Accelerators of the pods that are held",
                Gauge::default()
            ),
            missing_seats: register!(
                "missing_seats",
                "Empty seats of waiting gangs",
                at_zero("cause", Cause::ALL.map(Cause::name))
            ),
            rounds: register!("rounds", "Rounds that have ended", at_zero("outcome", OUTCOMES)),
            refusals: register!(
                "refusals",
                "Calls, connections and JobSets that were refused",
                at_zero("reason", REFUSALS)
            ),
            api_writes: register!(
                "api_writes",
                "Writes sent to the API server",
                at_zero("resource", WRITTEN)
            ),
            registry,
        }
    }

    /// `outcome` is the reason of the round's Event.
    pub fn round_ended(&self, outcome: &str, waited: Option<Duration>) {
        self.rounds.get_or_create(&[("outcome", outcome.into())]).inc();
        waited.into_iter().for_each(|waited| self.wait_seconds.observe(waited.as_secs_f64()));
    }

    pub fn pod_lost(&self, cause: String) {
        self.losses.get_or_create(&[("cause", cause)]).inc();
    }

    pub fn restarting(&self, cause: StopCause) {
        self.restarts.get_or_create(&[("cause", format!("{cause:?}"))]).inc();
    }

    pub fn refused(&self, reason: &'static str) {
        self.refusals.get_or_create(&[("reason", reason.into())]).inc();
    }

    /// "Not now" is no refusal.
    pub fn answered(&self, status: &Status) {
        match status.code() {
            Code::Unauthenticated => self.refused("unauthenticated"),
            Code::PermissionDenied => self.refused("forbidden"),
            Code::InvalidArgument | Code::FailedPrecondition => self.refused("invalid"),
            Code::ResourceExhausted => self.refused("limit"),
            _ => {}
        }
    }

    pub fn api_write(&self, path: &str) {
        // After /api/v1 or /apis/GROUP/VERSION, and perhaps /namespaces/NAME.
        let mut segments = path.split('/').skip(if path.starts_with("/apis/") { 4 } else { 3 });
        let resource = segments
            .next()
            .and_then(|first| if first == "namespaces" { segments.nth(1) } else { Some(first) });
        let resource = resource.filter(|resource| WRITTEN.contains(resource)).unwrap_or("other");
        self.api_writes.get_or_create(&[("resource", resource.into())]).inc();
    }

    fn text(&self, jobsets: Option<Vec<JobSetFigures>>) -> String {
        let (mut text, mut named) = (String::new(), Registry::with_prefix(PREFIX));
        jobsets.into_iter().for_each(|jobsets| named.register_collector(Box::new(Named::new(jobsets))));
        let _ = encode_registry(&mut text, &named);
        let _ = encode(&mut text, &self.registry);
        text
    }
}

/// So that a rate has a sample from before the first event.
fn at_zero<M: Default>(
    label: &'static str,
    values: impl IntoIterator<Item = impl Into<String>>,
) -> Labelled<M> {
    let family = Labelled::default();
    values.into_iter().for_each(|value| drop(family.get_or_create(&[(label, value.into())])));
    family
}

impl Share {
    /// Also counts the accelerator time that was held since the last update.
    pub fn update(&mut self, status: &BarrierStatus, now: Time) {
        METRICS
            .accelerator_seconds
            .inc_by(self.held_accelerators as f64 * now.since(self.updated).as_secs_f64());
        let open = || status.gangs.iter().filter(|gang| gang.is_open());
        let mut missing_seats = BTreeMap::new();
        for (cause, seats) in open().flat_map(|gang| &gang.slices).flat_map(|slice| &slice.missing) {
            *missing_seats.entry(cause.clone()).or_default() += i64::from(*seats);
        }
        let held =
            open().filter_map(|gang| gang.timeline.as_ref()).map(|timeline| timeline.held_accelerators);
        let held_accelerators = held.fold(0, i64::saturating_add);
        let share = Self {
            waiting_gangs: open().count() as i64,
            unhealthy_gangs: status.gangs.iter().filter(|gang| !gang.lost.is_empty()).count() as i64,
            avoided_nodes: status.avoided_nodes.len() as i64,
            avoided_nodes_in_use: status.avoided_nodes.iter().filter(|node| node.is_in_use).count() as i64,
            held_accelerators,
            missing_seats,
            updated: now,
        };
        share.add(1);
        *self = share;
    }

    fn add(&self, sign: i64) {
        METRICS.waiting_gangs.inc_by(sign * self.waiting_gangs);
        METRICS.unhealthy_gangs.inc_by(sign * self.unhealthy_gangs);
        METRICS.avoided_nodes.inc_by(sign * self.avoided_nodes);
        METRICS.avoided_nodes_in_use.inc_by(sign * self.avoided_nodes_in_use);
        METRICS.held_accelerators.inc_by(sign * self.held_accelerators);
        for (cause, seats) in &self.missing_seats {
            METRICS.missing_seats.get_or_create(&[("cause", cause.clone())]).inc_by(sign * seats);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.add(-1);
    }
}

#[cfg(test)]
mod tests {
    use barrier_kube::api::account::Total;

    use super::*;

    fn jobset(name: &str) -> JobSetFigures {
        JobSetFigures {
            namespace: "team".into(),
            name: name.into(),
            totals: Vec::new(),
            restarts: [("Evicted".into(), 2), ("\"} 1\nforged".into(), 1)].into(),
            without_progress: Some(Duration::ZERO),
            avoided_nodes: vec!["n1".into()],
        }
    }

    #[test]
    fn the_jobsets_that_cost_most_have_series_and_a_status_cannot_forge_one() {
        let mut jobsets = Vec::from_iter((0..1500).map(|number| jobset(&format!("j{number}"))));
        jobsets[1499].totals.push(Total {
            state: "Hung".into(),
            accelerator_milliseconds: 1500,
            ..Total::default()
        });
        let text = Metrics::new().text(Some(jobsets));
        assert_eq!(
            text.lines().filter(|line| line.starts_with("jobset_barrier_jobset_restarts")).count(),
            1000
        );
        for line in [
            r#"jobset_barrier_jobset_accelerator_seconds{namespace="team",name="j1499",state="Hung"} 1.5"#,
            r#"jobset_barrier_node_avoided_by_jobsets{node="n1"} 1500"#,
            "jobset_barrier_jobsets_left_out 500",
        ] {
            assert!(text.lines().any(|it| it == line), "{line}");
        }
        assert!(!text.contains("forged") && !Metrics::new().text(None).contains("jobset_seconds"));
    }

    #[test]
    fn every_metric_in_the_alerts_the_dashboard_and_the_manual_exists() {
        let served = Metrics::new().text(Some(vec![jobset("train")]));
        let is_served = |name: &str| served.lines().any(|line| line.split([' ', '{']).next() == Some(name));
        for file in [
            "deploy/helm/jobset-barrier/files/alerts.yaml",
            "deploy/helm/jobset-barrier/files/dashboard.json",
            "docs/reference/metrics.md",
        ] {
            let text = std::fs::read_to_string(format!("{}/../{file}", env!("CARGO_MANIFEST_DIR"))).unwrap();
            let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            let names: Vec<_> = words.filter(|word| word.starts_with("jobset_barrier_")).collect();
            assert!(names.len() > 3, "{file} uses only {names:?}");
            assert_eq!(names.into_iter().find(|name| !is_served(name)), None, "{file}");
        }
    }

    #[test]
    fn every_metric_is_in_the_manual() {
        let manual = include_str!("../../../docs/reference/metrics.md");
        let served = Metrics::new().text(Some(vec![jobset("train")]));
        let names: Vec<_> =
            served.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
        assert!(names.len() > 10);
        assert_eq!(names.into_iter().find(|name| !manual.contains(&format!("| `{name}"))), None);
    }

    #[test]
    fn a_write_is_counted_by_its_resource_and_never_by_a_name() {
        let metrics = Metrics::new();
        for path in [
            "/api/v1/namespaces/jobs/pods/nodes",
            "/apis/x/v1/namespaces/a/barriers/b/status",
            "/api/v1/secrets/pods",
        ] {
            metrics.api_write(path);
        }
        let text = metrics.text(None);
        let mut counted: Vec<_> = text
            .lines()
            .filter(|line| line.ends_with("} 1"))
            .filter_map(|line| line.split('"').nth(1))
            .collect();
        counted.sort_unstable();
        assert_eq!(counted, ["barriers", "other", "pods"]);
    }
}

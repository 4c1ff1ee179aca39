//! The metrics whose labels name a JobSet or a node. Tenants can reach the port, so these are only for who has the token.

use std::{cmp::Reverse, collections::BTreeMap, fmt, sync::Arc, time::Duration};

use barrier_kube::api::account::{Account, State, Total};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, gauge::ConstGauge},
};

/// Those that have had the most accelerator time, and those that the most JobSets avoid.
const MOST_JOBSETS: usize = 1000;
const MOST_NODES: usize = 1000;
const MOST_CAUSES: usize = 32;

#[derive(Debug)]
pub struct JobSetFigures {
    pub namespace: Arc<str>,
    pub name: String,
    pub totals: Vec<Total>,
    pub restarts: BTreeMap<String, i64>,
    pub without_progress: Option<Duration>,
    pub avoided_nodes: Vec<String>,
}

impl JobSetFigures {
    /// `account` is counted up to now.
    pub fn new(namespace: Arc<str>, name: String, account: &Account) -> Self {
        let (totals, restarts) = (account.all_totals(), account.interruptions());
        Self { namespace, name, totals, restarts, without_progress: None, avoided_nodes: Vec::new() }
    }
}

#[derive(Debug)]
pub struct Named(Vec<JobSetFigures>);

impl Named {
    pub fn new(mut jobsets: Vec<JobSetFigures>) -> Self {
        jobsets.sort_by_cached_key(|it| {
            let all = Total::sum(&it.totals);
            Reverse((all.accelerator_milliseconds, all.milliseconds))
        });
        Self(jobsets)
    }

    /// The series of each JobSet, each with one more label or none.
    fn series<M>(&self, of: impl Fn(&JobSetFigures) -> Vec<(Option<Label>, M)>) -> Vec<(Vec<Label>, M)> {
        let of_one = |it: &JobSetFigures| {
            let own = [("namespace", it.namespace.to_string()), ("name", it.name.clone())];
            of(it).into_iter().map(move |(more, metric)| (own.iter().cloned().chain(more).collect(), metric))
        };
        self.0.iter().take(MOST_JOBSETS).flat_map(of_one).collect()
    }
}

type Label = (&'static str, String);

impl Collector for Named {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        // Gauges, as time that seemed to be running is moved once a hang is found.
        let by_state = |amount: fn(&Total) -> i64| {
            self.series(|it| {
                let sums = BTreeMap::from_iter(Total::by_state(&it.totals));
                let seconds = |state| sums.get(&state).map_or(0, amount) as f64 / 1000.0;
                State::ALL
                    .map(|state| (Some(("state", state.name())), ConstGauge::new(seconds(state))))
                    .into()
            })
        };
        family(&mut out, "jobset_seconds", "A JobSet's life, by state.", by_state(|it| it.milliseconds))?;
        let costs = by_state(|it| it.accelerator_milliseconds);
        family(&mut out, "jobset_accelerator_seconds", "Its accelerator time, by state.", costs)?;

        let restarts = self.series(|it| {
            let counts = it.restarts.iter().take(MOST_CAUSES);
            counts.map(|(cause, &count)| (Some(("cause", cause.clone())), ConstGauge::new(count))).collect()
        });
        family(&mut out, "jobset_restarts", "Its rounds that were cut short, by cause.", restarts)?;
        let pauses = self.series(|it| {
            Vec::from_iter(it.without_progress.map(|time| (None, ConstGauge::new(time.as_secs_f64()))))
        });
        family(&mut out, "jobset_seconds_since_progress", "The time since its last progress.", pauses)?;

        let left_out = ConstGauge::new(self.0.len().saturating_sub(MOST_JOBSETS) as i64);
        left_out.encode(out.encode_descriptor(
            "jobsets_left_out",
            "JobSets that have no series.",
            None,
            MetricType::Gauge,
        )?)?;

        let mut nodes = BTreeMap::<_, i64>::new();
        self.0.iter().flat_map(|it| &it.avoided_nodes).for_each(|node| *nodes.entry(node).or_default() += 1);
        let mut nodes = Vec::from_iter(nodes);
        nodes.sort_by_key(|(_, count)| Reverse(*count));
        let nodes = nodes
            .into_iter()
            .take(MOST_NODES)
            .map(|(node, count)| (vec![("node", node.clone())], ConstGauge::new(count)));
        family(&mut out, "node_avoided_by_jobsets", "How many JobSets avoid a node.", nodes.collect())
    }
}

fn family<M: EncodeMetric>(
    out: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    series: Vec<(Vec<Label>, M)>,
) -> fmt::Result {
    let mut family = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
    // The encoder escapes nothing, and causes and nodes are read back from a status.
    let is_plain = |(_, value): &Label| {
        value.len() <= 253 && value.bytes().all(|it| it.is_ascii_alphanumeric() || b".-".contains(&it))
    };
    let mut plain = series.iter().filter(|(labels, _)| labels.iter().all(is_plain));
    plain.try_for_each(|(labels, metric)| metric.encode(family.encode_family(labels)?))
}

//! When a Pending placeholder whose list of domains is out of date is made again.

use std::time::Duration;

use barrier_core::{Fingerprint, Time};

/// Cluster Autoscaler passes over new pods.
const SHORTEST: Duration = Duration::from_secs(60);
/// Of specs, in the whole cluster. Each is written three times: when it is created, refused and deleted.
const BYTES_A_SECOND: u64 = 38_000;

/// `bytes` is the size of all the cluster's placeholders. Each has a turn of its own in the time that those take.
pub fn is_refresh_due(name: &str, created: Time, bytes: usize, now: Time) -> bool {
    let period = (bytes as u64 / BYTES_A_SECOND).max(1);
    let turn = u64::from_str_radix(&Fingerprint::<4>::of(name).to_string(), 16).unwrap_or_default();
    let turns = |time: Time| (time.0.as_secs() + turn) / period;
    now >= created + SHORTEST && (period == 1 || turns(now) > turns(created + SHORTEST))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use barrier_kube::capacity::{Operator, Requirement};

    use super::*;
    use crate::{model::config::PlannerConfig, read::sample_pods::SamplePods};

    /// Every list is out of date all the time.
    #[test]
    fn at_the_limits_placeholders_write_under_10_mb_a_minute() {
        let taken = (0..1000).map(|pool| format!("tpu-v5p-256-pool-us-east5-{pool:04}")).collect();
        let barred = [Requirement {
            key: Some("cloud.google.com/gke-nodepool".into()),
            operator: Operator::NotIn(taken),
        }];
        let sample = SamplePods { shape: Arc::default(), pod: Arc::default(), count: 1 };
        let bytes = sample.spec(&Default::default(), &barred).to_string().len();
        let mut pods = Vec::from_iter(
            (0..PlannerConfig::MAX_PLACEHOLDERS).map(|it| (format!("train-w-{it}"), Time::default())),
        );
        let all = bytes * pods.len();
        let mut written_by = |minute: u64| {
            let now = Time::from_secs(60 * minute);
            let due = pods.iter_mut().filter(|(name, created)| is_refresh_due(name, *created, all, now));
            due.map(|(_, created)| *created = now).count() * 3 * bytes
        };
        let most = (1..=160).map(&mut written_by).max().unwrap();
        println!(
            "{} MB of placeholders, and at most {:.1} MB written in a minute",
            all / 1_000_000,
            most as f64 / 1e6
        );
        assert!(most < 10_000_000 && pods.iter().all(|(_, created)| *created > Time::default()), "{most}");
    }
}

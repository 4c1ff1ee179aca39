//! The figures, kept in one file across the parts of a run.

use std::{env, fs, time::Duration};

use serde_json::{Map, Value};

/// The most that each may be.
const TARGETS: [(&str, f64); 36] = [
    ("next_step_vs_torchrun", 0.2),
    ("next_step_vs_forked", 1.0),
    ("restart_vs_in_place", 0.1),
    ("restart_vs_torchrun", 0.25),
    ("leave_node_vs_recreate", 1.5),
    ("evictions_vs_recreate", 1.5),
    ("spare_vs_recreate", 0.25),
    ("spare_ms", 5000.0),
    ("crashes_to_leave", 2.0),
    ("crashes_to_leave_at_once", 3.0),
    ("restart_growth_10x", 1.3),
    ("api_writes_per_restart", 2.0),
    ("admit_vs_plain", 1.05),
    ("admit_small_vs_plain", 1.1),
    ("queue_growth_10x", 3.0),
    ("idle_cpu_percent", 10.0),
    ("release_vs_tcpstore", 1.2),
    ("ranks_vs_tcpstore", 0.25),
    ("growth_10x", 1.3),
    ("start_vs_in_place", 0.5),
    ("place_vs_leader", 1.0),
    ("plan_15k_ms", 100.0),
    ("api_writes_per_release", 1.0),
    ("server_kb_per_member", 32.0),
    ("agent_rss_mb", 5.0),
    ("supervisor_rss_mb", 5.0),
    ("restart_first_ms", 1000.0),
    ("restart_fifth_ms", 1000.0),
    ("agent_binary_mb", 6.0),
    ("status_p99_ms", 2000.0),
    ("failover_rolling_s", 3.0),
    ("failover_sigkill_s", 15.0),
    ("failover_partition_s", 15.0),
    ("uncounted_s", 20.0),
    ("storm_failures", 0.0),
    ("storm_leases_lost", 0.0),
];

pub struct Report(Map<String, Value>);

impl Report {
    pub fn open() -> Self {
        Self(fs::read(path()).map(|bytes| serde_json::from_slice(&bytes).unwrap()).unwrap_or_default())
    }

    pub fn set(&mut self, key: &str, value: f64) {
        eprintln!("{key} = {value:.3}");
        self.0.insert(key.into(), ((value * 1000.0).round() / 1000.0).into());
        fs::write(path(), serde_json::to_string_pretty(&self.0).unwrap() + "\n").unwrap();
    }

    /// Notes and returns the median, in milliseconds.
    pub fn median(&mut self, key: &str, samples: impl IntoIterator<Item = Duration>) -> f64 {
        let mut samples: Vec<_> = samples.into_iter().map(|sample| sample.as_secs_f64() * 1000.0).collect();
        samples.sort_by(f64::total_cmp);
        eprintln!("{key}: {samples:.1?}");
        self.set(key, samples[samples.len() / 2]);
        samples[samples.len() / 2]
    }

    /// The same for sides that took turns, with a key for each.
    pub fn medians<const SIDES: usize>(
        &mut self,
        keys: [&str; SIDES],
        rounds: &[[Duration; SIDES]],
    ) -> [f64; SIDES] {
        std::array::from_fn(|side| self.median(keys[side], rounds.iter().map(|round| round[side])))
    }

    /// Those that have been measured: the key, its value and its target.
    pub fn against_targets(&self) -> impl Iterator<Item = (&str, f64, f64)> {
        TARGETS.into_iter().filter_map(|(key, target)| Some((key, self.0.get(key)?.as_f64()?, target)))
    }

    pub fn print(&self) {
        println!("{:<30}{:>12}{:>10}", "KEY", "MEASURED", "AT MOST");
        for (key, value, target) in self.against_targets() {
            println!(
                "{key:<30}{value:>12.2}{target:>10}  {}",
                if value <= target { "met" } else { "MISSED" }
            );
        }
        for (key, value) in self.0.iter().filter(|(key, _)| TARGETS.iter().all(|(target, _)| target != key)) {
            println!("{key:<30}{:>12.2}", value.as_f64().unwrap());
        }
    }
}

fn path() -> String {
    env::var("BENCH_JSON").unwrap()
}

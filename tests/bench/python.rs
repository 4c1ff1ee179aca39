//! Python's `wait` between processes that each have a connection, against PyTorch's two barriers, on loopback.

use std::{env, process::Command, time::Duration};

use barrier_tests::{checkout, lab};

use crate::{fanout::Ours, report::Report, rounds};

pub fn run(report: &mut Report) {
    let ours = Ours::start();
    for ranks in [8, 80] {
        let time = |round: usize, kind: &str| {
            let mut python = Command::new(env::var("LAB_PYTHON").unwrap() + "/bin/python");
            python.arg(checkout("tests/workloads/meetings.py")).args([kind, &ranks.to_string()]);
            let printed = lab::run(python.envs(ours.variables(&format!("g{ranks}-{round}"))), "").unwrap();
            Duration::from_nanos(printed.lines().find_map(|line| line.parse().ok()).expect(&printed))
        };
        let times: Vec<_> =
            (0..rounds()).map(|round| ["ours", "store", "gloo"].map(|it| time(round, it))).collect();
        let keys = ["", "_tcpstore", "_gloo"].map(|side| format!("python_wait_{ranks}{side}_ms"));
        report.medians(keys.each_ref().map(String::as_str), &times);
    }
}

//! How long the API server waits for our webhook, and for JobSet's own on the same JobSets.

use barrier_tests::{
    jobset::JobSet,
    lab::{self, send},
    space::Space,
};
use serde_json::Value;

use crate::{fleet, report::Report};

const JOBSETS: usize = 200;
const WEBHOOKS: [(&str, &str); 2] =
    [("ours", "inject-create.jobset-barrier.dev"), ("jobset", "mjobset.kb.io")];

pub fn run(report: &mut Report) {
    let space = Space::new();
    let jobsets = |parts: usize| -> Vec<Value> {
        let jobset = JobSet::new((0..parts).map(|part| fleet::job(&format!("w{part}"), 1, 2, 1)));
        let manifest = |number| space.manifest(&jobset.clone().named(&format!("s{number}")));
        (0..JOBSETS).map(|number| serde_json::from_str(&manifest(number)).unwrap()).collect()
    };
    let path = space.path("jobsets");
    let create =
        |query: &str, jobset: &Value| send("POST", &format!("{path}{query}"), jobset).map(drop).unwrap();
    create("", &serde_json::from_str(&space.manifest(&JobSet::new([fleet::job("w", 1, 1, 1)]))).unwrap());
    for parts in [2, 20] {
        let jobsets = jobsets(parts);
        during(report, &format!("{parts}_parts"), || jobsets.iter().for_each(|it| create("?dryRun=All", it)));
    }
    let jobsets = jobsets(1);
    during(report, "burst", || _ = fleet::in_parallel(&jobsets, |it| create("", it)));
    fleet::clear(&space);
}

fn during(report: &mut Report, name: &str, action: impl FnOnce()) {
    let totals = || {
        let metrics = lab::kubectl("default", &["get", "--raw", "/metrics"], "").unwrap();
        let total = |kind: &str, webhook: &str| -> f64 {
            let sample = format!(
                "apiserver_admission_webhook_admission_duration_seconds_{kind}{{name=\"{webhook}\",operation=\"CREATE\""
            );
            let lines = metrics.lines().filter(|line| line.starts_with(&sample));
            lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
        };
        WEBHOOKS.map(|(_, webhook)| (total("sum", webhook), total("count", webhook)))
    };
    fleet::settle();
    let before = totals();
    action();
    for (((side, _), before), after) in WEBHOOKS.into_iter().zip(before).zip(totals()) {
        report
            .set(&format!("webhook_{name}_{side}_ms"), 1000.0 * (after.0 - before.0) / (after.1 - before.1));
    }
}

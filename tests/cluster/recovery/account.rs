//! Where a JobSet's time has gone, beside the test's own clock.

use std::time::Duration;

use barrier_tests::{
    jobset::{Job, JobSet},
    lab::{self, Outage},
    nodes::Nodes,
    space::{Space, now},
    until,
};
use serde_json::{Value, json};

/// In seconds, with the accelerator-seconds.
fn spent(space: &Space, state: &str, cause: &str) -> (f64, f64) {
    let history: Value = serde_json::from_str(&space.barrier("history train -o json").unwrap()).unwrap();
    let totals = history["account"]["totals"].as_array().unwrap().iter();
    let matching = totals.filter(|it| {
        [("state", state), ("cause", cause)].iter().all(|(key, value)| value.is_empty() || it[key] == *value)
    });
    let sum = |key: &str| matching.clone().map(|it| it[key].as_f64().unwrap() / 1000.0).sum();
    (sum("milliseconds"), sum("acceleratorMilliseconds"))
}

#[track_caller]
fn assert_near(seconds: f64, expected: Duration, within: f64) {
    assert!((seconds - expected.as_secs_f64()).abs() <= within, "{seconds}s, not {expected:?}");
}

#[test]
fn a_slow_start_a_hang_and_a_crash_that_both_servers_missed_are_in_the_account_and_its_event() {
    let space = Space::alone();
    let nodes = Nodes::new(&space);
    nodes.real("a", 1);
    let script = "note started; await warm; while :; do \
        [ -e /shared/open/quiet ] && [ $BARRIER_ROUND = 1 ] || echo step; \
        if rm /shared/open/crash-$BARRIER_RANK 2>&-; then echo 'disk is full' >&2; exit 3; fi; sleep 0.1; done";
    let jobset = JobSet::new([nodes.host(Job::new("w", 1, 2).script(script), 2)]).in_place();
    let created = now();
    space.create(&jobset.setting("progress-timeout", "5s").setting("first-progress-timeout", "10m"));
    space.noted("started", 2);
    let released = now();
    until("a slow start", || spent(&space, "Starting", "Start").0, |&seconds| seconds > 4.0);
    let warm = space.open("warm");
    until("some work", || spent(&space, "Running", "").0, |&seconds| seconds > 3.0);
    let quiet = space.open("quiet");
    space.noted("started", 4);
    let restarted = now();
    let running = space.status("its second round", |it| {
        it.history.len() == 2 && it.account.as_ref().unwrap().state == "Running"
    });
    assert_near(spent(&space, "Starting", "Start").0, warm - released, 1.0);
    let (hung, cost) = spent(&space, "Hung", "NoProgress");
    assert_near(hung, restarted - quiet, 1.5);
    assert_near(cost / 12.0, Duration::from_secs_f64(hung), 0.1);

    // A round that failed at once would get new pods.
    until("more work", || spent(&space, "Running", "").0, |&seconds| seconds > 9.0);
    // The status is put back, as if the leader had died before it could write of the crash.
    space.open("crash-1");
    let crashed = space.noted("started", 6).into_iter().find(|pod| pod.starts_with("train-w-0-1")).unwrap();
    let outage = Outage::begin();
    space.patch("barriers/train/status", json!({"status": running}));
    drop(outage);
    let status =
        space.status("the crash", |it| it.history.get(1).is_some_and(|round| !round.suspects.is_empty()));
    let (round, first) = (&status.history[1], &status.history[1].suspects[0]);
    assert_eq!(
        (&*round.outcome, &first.pod, first.termination_message.trim()),
        ("CommandFailed", &crashed, "disk is full")
    );

    let (before, life, after) = (now(), spent(&space, "", "").0, now());
    // Kubernetes gives the time of creation in whole seconds.
    assert!(
        ((before - created).as_secs_f64() - 1.0..(after - created).as_secs_f64() + 1.0).contains(&life),
        "{life}"
    );
    let timeline = space.barrier("timeline train").unwrap();
    assert!(timeline.contains("2 rounds cut short") && timeline.contains("NoProgress"), "{timeline}");
    assert!(space.barrier("history train").unwrap().contains("ACCELERATOR-HOURS"));
    let names_a_jobset =
        lab::metrics(&lab::leader()).into_keys().find(|name| name.contains(&space.namespace));
    assert_eq!(names_a_jobset, None);

    space.delete("jobsets/train");
    let totals = space.event("Totals");
    assert!(totals.contains("CommandFailed (1x)") && totals.contains("NoProgress (1x)"), "{totals}");
}

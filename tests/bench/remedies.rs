//! From a bad node or an eviction until every command runs again, on real kubelets. The peer is the same JobSet with
//! no label and a `backoffLimit` of 0, which JobSet recreates.

use std::time::Duration;

use barrier_tests::{
    jobset::{Job, JobSet, witness},
    lab,
    nodes::{Nodes, cordon, report_health},
    space::{Space, now},
};
use serde_json::json;

use crate::{fleet, report::Report, restart::let_it_work, rounds};

const PODS: usize = 2;
const EVICTIONS: usize = 5;

pub fn run(report: &mut Report) {
    lab::prepare();
    let owner = Space::new();
    let nodes = Nodes::new(&owner);
    nodes.real("a", PODS + 1);
    let sides = |measure: fn(&Space, bool) -> Duration| {
        let round =
            |_| [true, false].map(|is_ours| on_cluster(&nodes, is_ours, |space| measure(space, is_ours)));
        Vec::from_iter((0..rounds()).map(round))
    };
    let [ours, peer] = report.medians(["leave_node_ms", "leave_node_recreate_ms"], &sides(leave_node));
    report.set("leave_node_vs_recreate", ours / peer);
    let [ours, peer] = report.medians(["evictions_ms", "evictions_recreate_ms"], &sides(worst_eviction));
    report.set("evictions_vs_recreate", ours / peer);
    for (key, fails_at_once) in [("crashes_to_leave", false), ("crashes_to_leave_at_once", true)] {
        let counts =
            (0..rounds()).map(|_| on_cluster(&nodes, true, |space| crashes_to_leave(space, fails_at_once)));
        report.set(key, counts.max().unwrap_or_default() as f64);
    }
}

/// Each side has three nodes for two pods. An init container stands for a pull, and takes 20 s the first time on a node.
pub fn spares(report: &mut Report) {
    lab::prepare();
    let owner = Space::new();
    let nodes = Nodes::new(&owner);
    nodes.real("a", PODS + 1);
    let measure = |is_ours: bool| {
        let mut job = nodes
            .host(Job::new("w", 1, PODS as u32).staying(), 1)
            .pod("restartPolicy: Never, terminationGracePeriodSeconds: 1");
        let mut pull = witness("pull", &[]);
        let script = "[ -e /shared/pulled-$NODE ] || sleep 20; touch /shared/pulled-$NODE";
        (pull["image"], pull["command"]) = (json!("lab/busybox:1"), json!(["sh", "-c", script]));
        job.pod_mut()["initContainers"] = json!([pull]);
        let jobset = match is_ours {
            true => JobSet::new([job]).in_place().setting("spares", "1"),
            false => JobSet::new([job.job("backoffLimit: 0")]).unlabelled(),
        };
        let space = Space::beside_another();
        space.create(&jobset.spec("failurePolicy: {maxRestarts: 1}"));
        space.started(PODS);
        let_it_work(&space);
        if is_ours {
            space.status("its spare", |status| status.spares.as_ref().is_some_and(|it| it.ready == 1));
        }
        let took = leave_node(&space, is_ours);
        fleet::clear(&space);
        took
    };
    let times = Vec::from_iter((0..rounds()).map(|_| [true, false].map(measure)));
    let [ours, peer] = report.medians(["spare_ms", "spare_recreate_ms"], &times);
    report.set("spare_vs_recreate", ours / peer);
}

fn on_cluster<T>(nodes: &Nodes, is_ours: bool, measure: impl Fn(&Space) -> T) -> T {
    let job = nodes
        .host(Job::new("w", 1, PODS as u32).staying(), 1)
        .pod("restartPolicy: Never, terminationGracePeriodSeconds: 1");
    let jobset = match is_ours {
        true => JobSet::new([job]).in_place(),
        false => JobSet::new([job.job("backoffLimit: 0")]).unlabelled(),
    };
    let space = Space::beside_another();
    space.create(&jobset.spec(&format!("failurePolicy: {{maxRestarts: {EVICTIONS}}}")));
    space.started(PODS);
    let_it_work(&space);
    let result = measure(&space);
    fleet::clear(&space);
    result
}

fn leave_node(space: &Space, is_ours: bool) -> Duration {
    let before = space.starts();
    let (node, event) = (&before[0]["NODE"], now());
    report_health(node, true);
    cordon(node, true);
    space.end(&before[0]["POD"], 1);
    let after = space.started(2 * PODS).split_off(PODS);
    assert!(after.iter().all(|start| &start["NODE"] != node));
    assert!(
        !is_ours || after.iter().any(|start| start["POD"] == before[1]["POD"]),
        "its peer was replaced too"
    );
    report_health(node, false);
    cordon(node, false);
    after[PODS - 1].time() - event
}

fn worst_eviction(space: &Space, _: bool) -> Duration {
    let evict = |number: usize| {
        let event = now();
        space.evict("train-w-0-1");
        let took = space.started(PODS * (number + 1)).pop().unwrap().time() - event;
        let_it_work(space);
        took
    };
    (1..=EVICTIONS).map(evict).max().unwrap()
}

/// Nothing but the crashes shows that the node is bad.
fn crashes_to_leave(space: &Space, fails_at_once: bool) -> usize {
    let bad = space.starts().remove(0);
    if fails_at_once {
        space.break_node(&bad["NODE"]);
    }
    for crashes in 1.. {
        let mut last = space.round(crashes, PODS).into_iter();
        let Some(there) = last.find(|start| start["NODE"] == bad["NODE"]) else {
            return crashes as usize - 1;
        };
        if !fails_at_once {
            let_it_work(space);
            space.end(&there["POD"], 1);
        }
    }
    unreachable!()
}

use barrier_kube::api::node::{Marks, Node};
use barrier_tests::released::golden;
use serde_json::{Value, json};

/// Each file, its node's name and pool, and the marks that it has.
fn claimed() -> [(Value, &'static str, &'static str, Marks); 4] {
    let marks = |owner: &str, claimed_by: &str, job: Option<&str>| {
        Marks {
        owner: owner.into(),
        claimed_by: claimed_by.into(),
        namespaced_job: job.map(Into::into),
        taint: serde_json::from_value(match job {
            Some(_) => json!({"key": "alpha.jobset.sigs.k8s.io/no-schedule", "value": "jobset-barrier", "effect": "NoSchedule"}),
            None => json!({"key": "jobset-barrier.dev/owner", "value": owner, "effect": "NoSchedule"}),
        })
        .unwrap(),
    }
    };
    let ours = marks("placed.w-0.84f0ea08", "test-11683-3/placed w-0", None);
    let jobsets =
        marks("selector.w-0.89b1da43", "test-11683-3/selector w-0", Some("test-11683-3_selector-w-0"));
    [
        (golden("v1/node-claimed"), "test-11683-3-n0", "test-11683-3-a", ours),
        (golden("v1/node-claimed-by-selector"), "test-11683-3-n2", "test-11683-3-b", jobsets),
        (
            golden("v1-recovery/node-claimed"),
            "test-26911-5-n0",
            "test-26911-5-a",
            marks("placed.w-0.e9e760aa", "test-26911-5/placed w-0", None),
        ),
        (
            golden("v1-recovery/node-claimed-by-selector"),
            "test-26911-5-n2",
            "test-26911-5-b",
            marks("selector.w-0.e90b7c10", "test-26911-5/selector w-0", Some("test-26911-5_selector-w-0")),
        ),
    ]
}

fn read(node: &Value) -> Node {
    serde_json::from_value(node.clone()).unwrap()
}

fn marked(node: &Value, marks: Option<&Marks>) -> Value {
    let mut patched = node.clone();
    json_patch::merge(&mut patched, &read(node).patch_for(marks));
    patched
}

#[test]
fn marks_are_recognised_as_ours_and_marking_again_changes_nothing() {
    for (stored, _, _, marks) in claimed() {
        let node = read(&stored);
        assert!(node.bears(Some(&marks)) && !node.bears(None), "{marks:?}");
        assert_eq!(node.reserved_by_hand(), None);
        assert_eq!(marked(&stored, Some(&marks)), stored);
    }
}

#[test]
fn giving_a_node_back_takes_off_every_mark_and_nothing_else() {
    for (stored, name, pool, _) in claimed() {
        let node = marked(&stored, None);
        let labels = json!({"kubernetes.io/hostname": name, "pool": pool, "rack": name, "scenario": name.rsplit_once("-n").unwrap().0});
        assert_eq!(node["metadata"]["labels"], labels);
        assert_eq!(node["metadata"]["annotations"], json!({"node.alpha.kubernetes.io/ttl": "0"}));
        assert_eq!(node["spec"]["taints"], json!([{"key": "theirs", "effect": "PreferNoSchedule"}]));
    }
}

#[test]
fn a_released_taint_is_replaced_by_todays() {
    let key = "status-taint.cluster-autoscaler.kubernetes.io/jobset-barrier";
    for (stored, _, _, marks) in claimed() {
        let node = marked(&stored, Some(&marks.tainted(key, true)));
        let keys: Vec<_> =
            node["spec"]["taints"].as_array().unwrap().iter().map(|taint| &taint["key"]).collect();
        assert_eq!(keys, ["theirs", key]);
    }
}

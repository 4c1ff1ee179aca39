//! ProvisioningRequests, against the real CRD. The scenario plays their controller, and takes only what the real ones do.

use barrier_tests::{
    autoscaler::Autoscaler,
    history::is_unschedulable,
    jobset::{Job, JobSet},
    lab::{name, send},
    nodes::{Nodes, fragile},
    placement::{by_pool, placeholders, pools},
    space::Space,
    until,
};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

const CLASS: &str = "check-capacity.autoscaling.x-k8s.io";
const ATOMIC: &str = "best-effort-atomic-scale-up.autoscaling.x-k8s.io";
const FLEX_START: &str = "queued-provisioning.gke.io";
const FLEX_LABEL: &str = "autoscaling.gke.io/provisioning-request";
const CONSUMES: &str = "autoscaling.x-k8s.io/consume-provisioning-request";

#[track_caller]
fn request(space: &Space, number: u32) -> Value {
    let is_it = |all: &Vec<Value>| matches!(&all[..], [only] if name(only).ends_with(&format!("-{number}")));
    until(&format!("request {number} alone"), || space.list("provisioningrequests"), is_it).remove(0)
}

/// Sets its conditions, as of so many seconds ago.
fn answer(space: &Space, request: &Value, conditions: &[(&str, &str)], message: &str, ago: i64) {
    let time = Timestamp::now() - SignedDuration::from_secs(ago);
    let condition = |(kind, status): &(&str, &str)| json!({"type": kind, "status": status, "reason": "Scripted", "message": message, "lastTransitionTime": format!("{time:.0}")});
    let status = json!({"status": {"conditions": Vec::from_iter(conditions.iter().map(condition))}});
    space.patch(&format!("provisioningrequests/{}/status", name(request)), status);
}

/// Does what GKE does: adds tainted nodes to one pool for the request's one PodSet. Returns how many.
#[track_caller]
fn flex_start(space: &Space, nodes: &Nodes, request: &Value, pool: &str) -> usize {
    let [set] = &request["spec"]["podSets"].as_array().unwrap()[..] else {
        panic!("GKE takes one PodSet: {request}")
    };
    let template = space.get(&format!("podtemplates/{}", set["podTemplateRef"]["name"].as_str().unwrap()));
    assert_eq!(template["metadata"]["labels"]["cloud.google.com/apply-warden-policies"], "true");
    // Scenarios run side by side, and GKE's label names one request.
    let label = format!("{}-{pool}", nodes.scenario);
    let taint = json!({"key": "cloud.google.com/gke-queued", "value": "true", "effect": "NoSchedule"});
    let added = nodes.bare(pool, set["count"].as_u64().unwrap() as usize);
    for node in &added {
        let patch = json!({"metadata": {"labels": {FLEX_LABEL: label}}, "spec": {"taints": [taint]}});
        send("PATCH", &format!("/api/v1/nodes/{node}"), &patch).unwrap();
    }
    let details = json!({"status": {"provisioningClassDetails": {"ResizeRequestName": label}}});
    space.patch(&format!("provisioningrequests/{}/status", name(request)), details);
    answer(space, request, &[("Provisioned", "True")], "", 0);
    added.len()
}

fn are_gated(space: &Space) -> bool {
    space.live_pods("train").iter().all(|pod| pod["spec"]["schedulingGates"].is_array())
}

#[test]
fn the_whole_gang_is_asked_for_again_until_it_is_provisioned_and_then_its_pods_consume_that() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    let head = nodes.host(Job::new("head", 1, 1), 2).setting("exclusive-topology", "none");
    let mut jobset = by_pool(&nodes, 2).setting("provisioning-class", CLASS);
    jobset.0["spec"]["replicatedJobs"].as_array_mut().unwrap().push(head.0);
    space.create(&jobset);

    let first = request(&space, 1);
    let pod_set = |set: &Value| {
        let template =
            space.get(&format!("podtemplates/{}", set["podTemplateRef"]["name"].as_str().unwrap()));
        let spec = &template["template"]["spec"];
        json!([
            set["count"],
            spec["containers"][0]["resources"]["requests"],
            spec["nodeSelector"]["scenario"]
        ])
    };
    let sets: Value = first["spec"]["podSets"].as_array().unwrap().iter().map(pod_set).collect();
    let asking = |count, amount| json!([count, {"lab.test/accelerator": amount}, nodes.scenario]);
    assert_eq!(
        (&first["spec"]["provisioningClassName"], sets),
        (&json!(CLASS), json!([asking(4, "12"), asking(1, "6")]))
    );

    answer(&space, &first, &[("Accepted", "True"), ("Provisioned", "False")], "waiting for stock", 0);
    space.status("its message", |status| status.message.contains("waiting for stock"));
    answer(&space, &first, &[("Failed", "True")], "out of quota", -3600);
    space.status("its failure", |status| {
        status.message.contains("ended as Failed: out of quota; asking again 10s after")
    });
    assert!(space.event("ProvisioningFailed").contains("out of quota"));
    request(&space, 1);
    answer(&space, &first, &[("Failed", "True")], "out of quota", 10);

    let second = request(&space, 2);
    answer(&space, &second, &[("Provisioned", "True"), ("BookingExpired", "True")], "too late", -3600);
    space.status("a longer pause", |status| {
        status.message.contains("BookingExpired: too late; asking again 20s after")
    });
    answer(&space, &second, &[("Provisioned", "True"), ("BookingExpired", "True")], "too late", 20);

    let third = request(&space, 3);
    [("a", 2), ("b", 2), ("c", 1)].into_iter().for_each(|(pool, count)| drop(nodes.bare(pool, count)));
    answer(&space, &third, &[("Accepted", "True")], "nearly there", 0);
    space.status("its message", |status| status.message.contains("nearly there"));
    assert!(are_gated(&space) && placeholders(&space).is_empty());
    answer(&space, &third, &[("Provisioned", "True")], "", 0);
    assert_eq!(pools(&space, &nodes, "train", 5), ["c", "a", "b"]);
    for pod in space.live_pods("train") {
        let annotations = &pod["metadata"]["annotations"];
        assert_eq!(
            [&annotations[CONSUMES], &annotations["autoscaling.x-k8s.io/provisioning-class-name"]],
            [name(&third), CLASS]
        );
    }

    space.patch("jobsets/train", json!({"spec": {"suspend": true}}));
    until("the request to go", || space.list("provisioningrequests"), Vec::is_empty);
}

#[test]
fn a_later_stage_that_has_room_consumes_no_request_that_was_not_for_it() {
    let space = Space::new();
    let after = Job::new("w", 1, 4).staying().with("dependsOn: [{name: prepare, status: Complete}]");
    space.create(&JobSet::new([Job::new("prepare", 1, 1), after]).setting("provisioning-class", CLASS));
    answer(&space, &request(&space, 1), &[("Provisioned", "True")], "", 0);
    space.started(5);
    assert!(space.live_pods("train").iter().all(|pod| pod["metadata"]["annotations"][CONSUMES].is_null()));
}

#[test]
fn pods_whose_nodes_never_came_are_made_again_for_a_new_request_and_without_the_setting_there_is_none() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    let jobset = JobSet::new([fragile(&nodes, "w", 2, 1)]).setting("admission", "off");
    space.create(&jobset.clone().named("control"));
    space.scheduled("control", 0, 2);
    space.delete("jobsets/control");

    space.create(&jobset.setting("provisioning-class", CLASS));
    let consumers = |request: &Value| {
        let consumes =
            |pod: &&Value| is_unschedulable(pod) && pod["metadata"]["annotations"][CONSUMES] == name(request);
        until(
            "its consumers",
            || space.live_pods("train").iter().filter(consumes).count(),
            |&pods| pods == 2,
        );
    };
    let first = request(&space, 1);
    assert!(name(&first).starts_with("train") && are_gated(&space));
    answer(&space, &first, &[("Provisioned", "True")], "", 0);
    consumers(&first);
    answer(&space, &first, &[("Provisioned", "True"), ("BookingExpired", "True")], "", 60);
    let second = request(&space, 2);
    answer(&space, &second, &[("Provisioned", "True")], "", 0);
    consumers(&second);
    assert_eq!(space.get("jobsets/train")["status"]["restarts"], 0);
}

#[test]
fn flex_start_gets_one_pod_set_for_pods_that_are_alike_and_a_replacement_tolerates_its_nodes() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    let jobs = [
        nodes.host(Job::new("leader", 1, 1), 1),
        nodes.host(Job::new("w", 1, 2), 1),
        Job::new("launcher", 1, 1),
    ];
    let jobset = JobSet::new(jobs).setting("provisioning-class", FLEX_START);
    space.create(&jobset.setting("provisioning-parameters", "maxRunDurationSeconds=3600"));
    let only = request(&space, 1);
    assert_eq!(only["spec"]["parameters"], json!({"maxRunDurationSeconds": "3600"}));
    assert_eq!(flex_start(&space, &nodes, &only, "a"), 3);
    space.scheduled("train", 4, 0);
    assert_eq!(space.pod("train-w")["spec"]["nodeSelector"][FLEX_LABEL], format!("{}-a", nodes.scenario));
    assert!(space.pod("train-launcher")["spec"]["nodeSelector"][FLEX_LABEL].is_null());

    answer(&space, &only, &[("Provisioned", "True"), ("BookingExpired", "True")], "", 0);
    let lost = space.pod("train-w-0-1");
    space.delete_pod("train-w-0-1");
    until(
        "its replacement",
        || space.pod("train-w-0-1"),
        |pod| name(pod) != name(&lost) && pod["spec"]["nodeName"].is_string(),
    );
    request(&space, 1);
}

#[test]
fn flex_start_gets_a_request_for_each_slice_that_wants_a_pool_and_early_nodes_are_kept() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    space.create(&by_pool(&nodes, 2).setting("provisioning-class", FLEX_START));
    let requests = until("two requests", || space.list("provisioningrequests"), |all| all.len() == 2);
    assert_eq!(flex_start(&space, &nodes, &requests[0], "a"), 2);
    space.admission("train", |admission| {
        admission.message.contains(name(&requests[1])) && !admission.message.contains("more")
    });
    // Once the booking expires, the autoscaler removes each node that no pod keeps.
    let keeps_a_node = |pod: &&Value| {
        pod["spec"]["nodeName"].is_string()
            && pod["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false"
    };
    until(
        "two nodes to be kept",
        || placeholders(&space).iter().filter(keeps_a_node).count(),
        |&pods| pods == 2,
    );
    answer(&space, &requests[0], &[("Provisioned", "True"), ("BookingExpired", "True")], "", 3600);
    answer(&space, &requests[1], &[("Accepted", "True")], "nearly there", 0);
    space.admission("train", |admission| admission.message.contains("nearly there"));
    assert!(are_gated(&space));

    flex_start(&space, &nodes, &requests[1], "b");
    assert_eq!(pools(&space, &nodes, "train", 4), ["a", "b"]);
    let names = |requests: &[Value]| Vec::from_iter(requests.iter().map(|it| name(it).to_owned()));
    assert_eq!(names(&space.list("provisioningrequests")), names(&requests));
    until("the placeholders to go", || placeholders(&space), Vec::is_empty);
}

#[test]
fn the_atomic_class_grows_one_group_so_placeholders_ask_for_several_pools() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    space.create(&by_pool(&nodes, 2).setting("provisioning-class", ATOMIC));
    space.admission("train", |admission| admission.message.contains("grows one node group"));
    ["a", "b"].into_iter().for_each(|pool| drop(Autoscaler(&nodes).add(pool, 2)));
    assert_eq!(pools(&space, &nodes, "train", 4), ["a", "b"]);
    assert_eq!(space.list("provisioningrequests"), [Value::Null; 0]);
}

//! What the scheduler or the API server refuses of a placement.

use barrier_tests::{
    history::is_bound,
    jobset::JobSet,
    lab::{kubectl, send},
    nodes::{Nodes, fragile},
    placement::{by_pool, pools},
    space::Space,
    until,
};
use serde_json::json;

#[test]
fn a_slice_finds_the_only_pool_that_has_its_data_and_spends_no_restart() {
    for is_labelled in [true, false] {
        let space = Space::new();
        let nodes = Nodes::new(&space);
        ["a", "b", "c"].into_iter().for_each(|pool| drop(nodes.bare(pool, 2)));
        let spec = json!({"nodeSelector": {"pool": nodes.unique("c")}, "terminationGracePeriodSeconds": 0, "containers": [{"name": "c", "image": "x"}]});
        send(
            "POST",
            &space.path("pods"),
            &json!({"metadata": {"name": "data", "labels": {"app": "data"}}, "spec": spec}),
        )
        .unwrap();
        until("the data to have a node", || space.get("pods/data"), is_bound);

        let term = "{topologyKey: pool, labelSelector: {matchLabels: {app: data}}}";
        let job = fragile(&nodes, "w", 2, 1).pod(&format!(
            "affinity: {{podAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{term}]}}}}"
        ));
        let jobset = JobSet::new([job]);
        space.create(&if is_labelled {
            jobset.setting("exclusive-topology", "pool")
        } else {
            jobset.unlabelled()
        });
        assert_eq!(pools(&space, &nodes, "train", 2), ["c"]);
        let status = space.get("jobsets/train")["status"].clone();
        assert!(status["restarts"] == 0 && status["terminalState"].is_null(), "{status}");
        assert_eq!(space.events("DomainRefused").len(), if is_labelled { 2 } else { 0 });
    }
}

/// Until it is dropped, the API server refuses the coordinator's updates of the scenario's nodes or pods.
struct Freeze(String);

impl Freeze {
    fn begin(space: &Space, resource: &str, is_the_scenarios: &str) -> Self {
        let name = &space.namespace;
        let policy = json!({
            "matchConstraints": {"resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": [resource]}]},
            "matchConditions": [{"name": "scenario", "expression": is_the_scenarios}],
            "validations": [{"expression": "request.userInfo.groups.all(group, group != 'system:serviceaccounts:jobset-barrier')", "message": "frozen for the audit"}],
        });
        let object = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        let binding = json!({"policyName": name, "validationActions": ["Deny"]});
        let freeze = Self(format!(
            "{}\n{}",
            object("ValidatingAdmissionPolicy", policy),
            object("ValidatingAdmissionPolicyBinding", binding)
        ));
        kubectl(name, &["create", "-f-"], &freeze.0).unwrap();
        freeze
    }
}

impl Drop for Freeze {
    fn drop(&mut self) {
        let _ = kubectl("default", &["delete", "-f-"], &self.0);
    }
}

#[test]
fn a_refused_patch_of_a_node_or_a_pod_is_quoted_in_the_status_and_an_event() {
    for (resource, action) in [("nodes", "cannot mark the node"), ("pods", "cannot lift the scheduling gate")]
    {
        let space = Space::new();
        let nodes = Nodes::new(&space);
        let node = nodes.bare("a", 2).remove(0);
        let probe = json!({"metadata": {"name": "probe"}, "spec": {"schedulingGates": [{"name": "held"}], "containers": [{"name": "c", "image": "x"}]}});
        send("POST", &space.path("pods"), &probe).unwrap();
        let (object, condition) = match resource {
            "nodes" => (format!("node/{node}"), format!("request.name.startsWith('{}')", nodes.unique(""))),
            _ => ("pod/probe".into(), format!("request.namespace == '{}'", space.namespace)),
        };
        let freeze = Freeze::begin(&space, resource, &condition);
        // Not as the server itself, which the chart's own policy might refuse first.
        let impersonation = "--as=probe";
        let patch = || {
            space.kubectl(
                &[
                    "patch",
                    &object,
                    impersonation,
                    "--as-group=system:masters",
                    "--as-group=system:serviceaccounts:jobset-barrier",
                    "--dry-run=server",
                    "-p",
                    "{}",
                ],
                "",
            )
        };
        let _ = until("the policy to apply", patch, |result| {
            result.as_ref().is_err_and(|error| error.contains("frozen"))
        });

        space.create(&by_pool(&nodes, 1));
        let quotes = |message: &str| message.contains(action) && message.contains("frozen for the audit");
        space.status("the refusal", |status| quotes(&status.message));
        assert!(quotes(&space.event("WriteRefused")));
        drop(freeze);
        pools(&space, &nodes, "train", 2);
        space.status("the refusal to go", |status| !status.message.contains(action));
    }
}

//! A coordinator for one JobSet, in the JobSet's own namespace.

use barrier_core::gang::Rejoin;
use barrier_inject::Installation;
use barrier_kube::{
    api::names::{self, DEDICATED, PORT},
    workload::settings::Settings,
};
use serde_json::{Value, json};

/// Marks `jobset` as dedicated, and returns its server's objects. Injection refuses one that is malformed.
pub fn server_for(jobset: &mut Value, installation: &Installation) -> Vec<Value> {
    let typed = barrier_inject::read(jobset).unwrap_or_default();
    let settings: Vec<_> = typed.spec.replicated_jobs.iter().map(|job| Settings::of(&typed, job)).collect();
    let Some(metadata) = jobset.get_mut("metadata").filter(|metadata| metadata.is_object()) else {
        return Vec::new();
    };
    if metadata["annotations"].is_object() || metadata["annotations"].is_null() {
        metadata["annotations"][DEDICATED] = "true".into();
    }
    let owner = metadata["name"].as_str().unwrap_or_default();
    let name = names::dedicated(owner);
    let labels =
        json!({"app.kubernetes.io/name": "jobset-barrier-dedicated", "app.kubernetes.io/instance": name});
    let object = |version: &str, kind: &str, fields: Value| {
        let mut object =
            json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "labels": labels}});
        if let Some(namespace) = metadata.get("namespace") {
            object["metadata"]["namespace"] = namespace.clone();
        }
        fields.as_object().into_iter().flatten().for_each(|(key, value)| object[key] = value.clone());
        object
    };
    let rbac = "rbac.authorization.k8s.io";
    let binding = json!({"roleRef": {"apiGroup": rbac, "kind": "Role", "name": name}, "subjects": [{"kind": "ServiceAccount", "name": name}]});
    let template = json!({"metadata": {"labels": labels, "annotations": {"sidecar.istio.io/inject": "false"}}, "spec": pod(owner, &name, installation)});
    vec![
        object("v1", "ServiceAccount", json!({})),
        object(&format!("{rbac}/v1"), "Role", json!({"rules": rules(owner, &name, &settings)})),
        object(&format!("{rbac}/v1"), "RoleBinding", binding),
        object(
            "v1",
            "Service",
            json!({"spec": {"selector": labels, "ports": [{"name": "grpc", "port": PORT, "appProtocol": "tcp"}]}}),
        ),
        object(
            "apps/v1",
            "Deployment",
            json!({"spec": {"selector": {"matchLabels": labels}, "template": template}}),
        ),
    ]
}

fn rules(jobset: &str, name: &str, settings: &[Settings]) -> Vec<Value> {
    let replaces_pods = settings.iter().any(|it| it.restarts_in_place);
    let remakes_jobs = replaces_pods || settings.iter().any(|it| it.rejoin() == Rejoin::Gang);
    let (ours, ca) = ("jobset-barrier.dev", format!("{name}-ca"));
    let rules = [
        ("jobset.x-k8s.io", "jobsets", Some(jobset), "list watch"),
        ("batch", "jobs", None, if remakes_jobs { "list watch patch delete" } else { "list watch patch" }),
        ("", "pods events", None, "list watch"),
        ("events.k8s.io", "events", None, "create"),
        (ours, "barriers", Some(jobset), "get list watch delete"),
        (ours, "barriers/status", Some(jobset), "patch"),
        (ours, "barriers barrierrecords", None, "create"),
        (ours, "barrierrecords", None, "get update"),
        ("", "configmaps", Some(name), "list watch create patch"),
        ("", "services", Some(name), "get"),
        ("", "secrets", Some(&ca), "get"),
        ("", "secrets", None, "create"),
        ("coordination.k8s.io", "leases", Some(name), "get update"),
        ("coordination.k8s.io", "leases", None, "create"),
    ];
    let rule = |(group, resources, only, verbs): (&str, &str, Option<&str>, &str)| {
        let mut rule = json!({"apiGroups": [group], "resources": resources.split(' ').collect::<Value>(), "verbs": verbs.split(' ').collect::<Value>()});
        only.into_iter().for_each(|name| rule["resourceNames"] = json!([name]));
        rule
    };
    // For a remedy, or for a process that cannot be killed.
    rules.into_iter().chain(replaces_pods.then_some(("", "pods", None, "patch delete"))).map(rule).collect()
}

fn pod(jobset: &str, name: &str, installation: &Installation) -> Value {
    let from = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let probe =
        |path| json!({"httpGet": {"path": path, "port": 8080}, "periodSeconds": 2, "timeoutSeconds": 5});
    json!({
        "serviceAccountName": name,
        "enableServiceLinks": false,
        "imagePullSecrets": installation.pull_secrets.iter().map(|name| json!({"name": name})).collect::<Value>(),
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [{
            "name": "server",
            "image": installation.image,
            "command": ["/barrier-server", format!("--jobset=$(NAMESPACE)/{jobset}"), "--dedicated", format!("--name={name}")],
            "env": [from("NAMESPACE", "metadata.namespace"), from("BARRIER_POD_NAME", "metadata.name"), from("BARRIER_POD_IP", "status.podIP")],
            "readinessProbe": probe("/readyz"),
            "livenessProbe": probe("/healthz"),
            "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}},
            "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
        }],
    })
}

//! What the server's own account may do.

use std::collections::BTreeSet;

use barrier_tests::{
    jobset::{Job, JobSet},
    lab::{PRODUCT, kubectl, name, render},
    nodes::Nodes,
    space::Space,
    until,
};
use serde_json::Value;

const SERVER: &str = "--as=system:serviceaccount:jobset-barrier:jobset-barrier";

/// In a dry run. An administrator may do each thing, so a refusal is for the account alone.
#[track_caller]
fn is_allowed(namespace: &str, arguments: &[&str], input: &str) -> bool {
    let arguments = [arguments, &["--dry-run=server"]].concat();
    kubectl(namespace, &arguments, input).unwrap();
    let outcome = kubectl(namespace, &[&arguments[..], &[SERVER]].concat(), input);
    outcome
        .inspect_err(|why| assert!(why.contains("jobset-barrier may") || why.contains("cannot"), "{why}"))
        .is_ok()
}

#[test]
fn the_server_may_change_only_its_own_fields_of_what_has_opted_in() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    let node = format!("node/{}", nodes.bare("a", 1)[0]);
    let mut job = nodes.host(Job::new("w", 1, 1), 1);
    space.create(&JobSet::new([job.clone()]).named("plain").unlabelled());
    job = job.pod("schedulingGates: [{name: example.com/theirs}]");
    space.create(&JobSet::new([job]));
    until("our gate to go", || space.pod("train").to_string(), |pod| !pod.contains("dev/admission"));
    until("the ConfigMap", || space.get("configmaps/jobset-barrier"), Value::is_object);
    let [ours, plain] = ["train", "plain"].map(|prefix| format!("pod/{}", name(&space.pod(prefix))));
    let (ours, plain, node, webhooks) =
        (&*ours, &*plain, &*node, "mutatingwebhookconfiguration/jobset-barrier");

    let note = "metadata: {annotations: {jobset-barrier.dev/nudged: '1'}}";
    let owner = "metadata: {ownerReferences: [{apiVersion: v1, kind: Node, name: gone, uid: gone}]}";
    let theirs = "{key: theirs, effect: PreferNoSchedule}";
    let hook = |fields: &str| format!("webhooks: [{{name: create.jobset-barrier.dev, {fields}}}]");
    for (object, patch, is_its_work) in [
        (ours, note, true),
        (plain, note, false),
        (ours, "spec: {containers: [{name: main, image: other}]}", false),
        (ours, "spec: {schedulingGates: null}", false),
        (ours, "spec: {nodeSelector: {more: 'yes'}}", false),
        (ours, "metadata: {labels: {app: database}}", false),
        (ours, "metadata: {annotations: {theirs: 'no'}}", false),
        ("job/train-w-0", "spec: {activeDeadlineSeconds: 1}", true),
        ("job/plain-w-0", "spec: {activeDeadlineSeconds: 1}", false),
        ("job/train-w-0", "spec: {parallelism: 9, completions: 9}", false),
        (
            node,
            &format!("spec: {{taints: [{theirs}, {{key: jobset-barrier.dev/owner, effect: NoSchedule}}]}}"),
            true,
        ),
        (node, &format!("spec: {{taints: [{theirs}, {{key: other, effect: NoExecute}}]}}"), false),
        (node, "spec: {taints: []}", false),
        (node, "spec: {unschedulable: true}", false),
        (node, "metadata: {labels: {pool: other}}", false),
        (node, owner, false),
        ("configmap/jobset-barrier", "data: {server: other}", true),
        ("configmap/jobset-barrier", "data: {bypass: '*'}", false),
        ("configmap/kube-root-ca.crt", "data: {server: other}", false),
        (webhooks, &hook("clientConfig: {caBundle: YQ==}"), true),
        (webhooks, &hook("clientConfig: {service: {name: other}}"), false),
        (webhooks, &hook("clientConfig: {service: null, url: 'https://127.0.0.1/'}"), false),
        (
            webhooks,
            &hook("rules: [{apiGroups: [''], apiVersions: [v1], resources: [pods], operations: [CREATE]}]"),
            false,
        ),
    ] {
        assert_eq!(
            is_allowed(&space.namespace, &["patch", object, "--patch", patch], ""),
            is_its_work,
            "{object} {patch}"
        );
    }
    for (object, is_its_work) in
        [(ours, true), (plain, false), ("job/train-w-0", true), ("job/plain-w-0", false), (node, false)]
    {
        assert_eq!(is_allowed(&space.namespace, &["delete", object], ""), is_its_work, "{object}");
    }

    let pod = |spec: &str, container: &str| {
        format!(
            "kind: Pod\napiVersion: v1\nmetadata: {{name: p, labels: {{jobset-barrier.dev/asks-for: x}}}}\n\
             spec: {{priorityClassName: jobset-barrier-placeholder, containers: [{{name: c, image: c, {container}}}], {spec}}}"
        )
    };
    let object =
        |kind: &str, rest: &str| format!("kind: {kind}\napiVersion: v1\nmetadata: {{name: other}}\n{rest}");
    for (namespace, manifest, is_its_work) in [
        (PRODUCT, pod("", ""), true),
        (&space.namespace, pod("", ""), false),
        (PRODUCT, pod("hostPID: true", ""), false),
        (PRODUCT, pod("serviceAccountName: jobset-barrier", ""), false),
        (PRODUCT, pod("volumes: [{name: v, hostPath: {path: /}}]", ""), false),
        (PRODUCT, pod("volumes: [{name: v, secret: {secretName: s}}]", ""), false),
        (PRODUCT, pod("", "envFrom: [{secretRef: {name: s}}]"), false),
        (PRODUCT, pod("", "securityContext: {capabilities: {add: [SYS_ADMIN]}}"), false),
        (PRODUCT, object("Secret", ""), false),
        (PRODUCT, object("Lease", "").replace("v1", "coordination.k8s.io/v1"), false),
        (
            &space.namespace,
            object("PodTemplate", "template: {spec: {containers: [{name: c, image: c}]}}"),
            false,
        ),
    ] {
        assert_eq!(is_allowed(namespace, &["create", "-f-"], &manifest), is_its_work, "{manifest}");
    }
    for object in ["secrets", "configmap/kube-root-ca.crt"] {
        assert!(space.kubectl(&["get", object, SERVER], "").unwrap_err().contains("Forbidden"));
    }
}

/// Like `patch nodes`, of the installed server's roles.
fn rights(values: &str) -> BTreeSet<String> {
    let text = render(&["--show-only", "templates/rbac.yaml", "--set-json", values]).unwrap();
    let roles: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();
    let words = |list: &Value| {
        Vec::from_iter(list.as_array().into_iter().flatten().map(|it| it.as_str().unwrap().to_owned()))
    };
    let rules = roles.iter().filter(|it| name(it) == PRODUCT).flat_map(|it| it["rules"].as_array()).flatten();
    let of_rule = |rule: &Value| {
        let resources = words(&rule["resources"]);
        Vec::from_iter(
            words(&rule["verbs"])
                .iter()
                .flat_map(|verb| resources.iter().map(move |it| format!("{verb} {it}"))),
        )
    };
    rules.flat_map(of_rule).collect()
}

#[test]
fn a_feature_that_is_off_takes_its_rights_with_it() {
    let asking = ["create pods", "create podtemplates", "create provisioningrequests"];
    let of_certificate = ["create secrets", "patch mutatingwebhookconfigurations"];
    let all = rights("{}");
    for (values, gone) in [
        (r#"{"placement": {"topologyKeys": []}}"#, &["patch nodes"][..]),
        (r#"{"placement": {"maxPlaceholders": 0}}"#, &asking[..1]),
        (r#"{"placement": {"scaleUp": "false"}}"#, &asking),
        (r#"{"tls": {"secretName": "s"}}"#, &of_certificate[..1]),
        (r#"{"tls": {"secretName": "s", "caBundle": "pem"}}"#, &of_certificate),
        (r#"{"tls": {"certManager": {"enabled": true, "issuerRef": {"name": "ca"}}}}"#, &of_certificate),
        (
            r#"{"planner": {"enabled": false}}"#,
            &[&asking[..], &["patch nodes", "update barrierledgers"]].concat(),
        ),
    ] {
        let left = rights(values);
        assert!(
            gone.iter().all(|right| all.contains(*right) && !left.contains(*right)),
            "{values}: {left:?}"
        );
    }
}

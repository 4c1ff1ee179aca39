//! What the server's own account may do.

use std::collections::BTreeSet;

use barrier_tests::{
    jobset::{Job, JobSet},
    lab::{PRODUCT, WEBHOOKS, name, render, send_as},
    nodes::Nodes,
    space::Space,
    until, yaml,
};
use serde_json::Value;

const SERVER: &str = "system:serviceaccount:jobset-barrier:jobset-barrier";
const POLICY: &str = "ValidatingAdmissionPolicy";

/// In a dry run. `None` if it is allowed, and else whether the policy refuses it, rather than RBAC.
#[track_caller]
fn is_refused_by_policy(method: &str, path: &str, body: &str) -> Option<bool> {
    let (path, body) = (format!("{path}?dryRun=All"), yaml(&format!("{{{body}}}")));
    let body = if method == "DELETE" { Value::Null } else { body };
    let refusal = send_as(Some(SERVER), method, &path, &body).err()?.message;
    assert!(refusal.contains("jobset-barrier may") || refusal.contains("\" cannot "), "{refusal}");
    Some(refusal.contains(POLICY))
}

#[test]
fn the_server_may_change_only_its_own_fields_of_what_has_opted_in() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    let node = format!("/api/v1/nodes/{}", nodes.bare("a", 1)[0]);
    let mut job = nodes.host(Job::new("w", 1, 1), 1);
    space.create(&JobSet::new([job.clone()]).named("plain").unlabelled());
    job = job.pod("schedulingGates: [{name: example.com/theirs}]");
    space.create(&JobSet::new([job]));
    until("our gate to go", || space.pod("train").to_string(), |pod| !pod.contains("dev/admission"));
    until("the ConfigMap", || space.get("configmaps/jobset-barrier"), Value::is_object);
    let [ours, plain] =
        ["train", "plain"].map(|prefix| space.path(&format!("pods/{}", name(&space.pod(prefix)))));
    let [job, plain_job, config] =
        ["jobs/train-w-0", "jobs/plain-w-0", "configmaps/jobset-barrier"].map(|it| space.path(it));
    let (ours, plain, job, plain_job, config, node, webhooks) =
        (&*ours, &*plain, &*job, &*plain_job, &*config, &*node, WEBHOOKS);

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
        (job, "spec: {activeDeadlineSeconds: 1}", true),
        (plain_job, "spec: {activeDeadlineSeconds: 1}", false),
        (job, "spec: {suspend: true}", false),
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
        (config, "data: {server: other}", true),
        (config, "data: {bypass: '*'}", false),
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
            is_refused_by_policy("PATCH", object, patch),
            (!is_its_work).then_some(true),
            "{object} {patch}"
        );
    }
    for (object, refusal) in
        [(ours, None), (plain, Some(true)), (job, None), (plain_job, Some(true)), (node, Some(false))]
    {
        assert_eq!(is_refused_by_policy("DELETE", object, ""), refusal, "{object}");
    }

    let pod = |spec: &str, container: &str| {
        format!(
            "metadata: {{name: p, labels: {{jobset-barrier.dev/asks-for: x}}}}, \
             spec: {{priorityClassName: jobset-barrier-placeholder, containers: [{{name: c, image: c, {container}}}], {spec}}}"
        )
    };
    let own = |kind: &str| format!("/api/v1/namespaces/{PRODUCT}/{kind}");
    let named = || "metadata: {name: other}".to_owned();
    for (path, manifest, refusal) in [
        (own("pods"), pod("", ""), None),
        (space.path("pods"), pod("", ""), Some(false)),
        (own("pods"), pod("hostPID: true", ""), Some(true)),
        (own("pods"), pod("serviceAccountName: jobset-barrier", ""), Some(true)),
        (own("pods"), pod("volumes: [{name: v, hostPath: {path: /}}]", ""), Some(true)),
        (own("pods"), pod("volumes: [{name: v, secret: {secretName: s}}]", ""), Some(true)),
        (own("pods"), pod("", "envFrom: [{secretRef: {name: s}}]"), Some(true)),
        (own("pods"), pod("", "securityContext: {capabilities: {add: [SYS_ADMIN]}}"), Some(true)),
        (own("secrets"), named(), Some(true)),
        (own("leases").replace("api/", "apis/coordination.k8s.io/"), named(), Some(true)),
        (
            space.path("podtemplates"),
            named() + ", template: {spec: {containers: [{name: c, image: c}]}}",
            Some(true),
        ),
    ] {
        assert_eq!(is_refused_by_policy("POST", &path, &manifest), refusal, "{manifest}");
    }
    let theirs = space.path("configmaps/kube-root-ca.crt");
    assert_eq!(is_refused_by_policy("PATCH", &theirs, "data: {server: other}"), Some(false));
    for path in [own("secrets"), space.path("secrets"), theirs] {
        assert_eq!(send_as(Some(SERVER), "GET", &path, &Value::Null).unwrap_err().code, 403);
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

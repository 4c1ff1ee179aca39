//! The chart's values, and upgrading it.

use barrier_tests::{
    jobset::JobSet,
    lab::{self, PRODUCT, WEBHOOKS, get, kubectl, render, send},
    space::Space,
    until,
};
use serde_json::json;

#[test]
fn a_misspelt_value_is_refused_by_name() {
    for path in [
        "replica",
        "image.digets",
        "placement.taints",
        "ports.webhooks",
        "resources.request",
        "tls.certManager.enable",
    ] {
        let refusal = render(&["--set", &format!("{path}=1")]).unwrap_err();
        assert!(
            refusal.contains(&format!("'{}' not allowed", path.rsplit('.').next().unwrap())),
            "{refusal}"
        );
    }
    render(&["--set", "global.anything=1,enabled=true"]).expect("what a parent chart passes down");
}

#[test]
fn a_value_that_would_crash_the_server_is_refused_and_a_tag_of_digits_stays_whole() {
    for (value, named) in [
        ("placement.taint=null", "taint"),
        ("placement=null", "placement"),
        ("image.repository=null", "repository"),
        ("admission.yieldAfter=0s", "yieldAfter"),
        ("ports.http=9443", "ports.webhook and ports.http must differ"),
        ("ports.webhook=7600", "ports.webhook and ports.http must differ"),
    ] {
        let refusal = render(&["--set", value]).unwrap_err();
        assert!(refusal.contains(named) && !refusal.contains("nil pointer"), "{refusal}");
    }
    assert!(render(&["--set-json", "image.tag=20260101"]).unwrap().contains("=jobset-barrier:20260101\n"));
}

#[test]
fn an_upgrade_keeps_what_another_controller_added_to_the_selector_and_applies_an_operators_values() {
    let space = Space::alone();
    let _restore = lab::Restore;
    let pod = &lab::servers()[0]["spec"];
    assert_eq!((&pod["priority"], &pod["preemptionPolicy"]), (&json!(1_000_000_000), &json!("Never")));

    // As AKS does.
    let theirs = json!({"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]});
    let mut webhooks = get(WEBHOOKS)["webhooks"].clone();
    for selector in
        webhooks.as_array_mut().unwrap().iter_mut().map(|webhook| &mut webhook["namespaceSelector"])
    {
        let ours = selector["matchExpressions"].as_array().cloned().unwrap_or_default();
        selector["matchExpressions"] = ours.into_iter().chain([theirs.clone()]).collect();
    }
    send("PATCH", &format!("{WEBHOOKS}?fieldManager=admissionsenforcer"), &json!({"webhooks": webhooks}))
        .unwrap();
    let blind = render(&["--show-only", "templates/webhook.yaml"]).unwrap();
    let control = kubectl(
        PRODUCT,
        &["apply", "--server-side", "--field-manager=helm", "--dry-run=server", "-f-"],
        &blind,
    );
    let refusal = control.unwrap_err();
    assert!(refusal.contains("conflicts with \"admissionsenforcer\""), "{refusal}");

    // The lab's nodes share one host's ports.
    let values = json!({
        "replicas": 1, "hostNetwork": true, "ports": {"webhook": 9450, "http": 8090}, "logLevel": "debug",
        "commonLabels": {"team": "platform"}, "podLabels": {"tier": "control"}, "podAnnotations": {"note": "a: b"},
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 7, "preference": {}}]}},
        "topologySpreadConstraints": [{"maxSkew": 2, "topologyKey": "rack", "whenUnsatisfiable": "ScheduleAnyway"}],
        "extraArgs": ["--log-format=json"], "extraEnv": [{"name": "TZ", "value": "UTC"}],
    });
    lab::try_upgrade(&["--set-json", &values.to_string()]).unwrap();
    assert_eq!(get(WEBHOOKS)["webhooks"], webhooks);
    assert_eq!(get(WEBHOOKS)["metadata"]["labels"]["team"], "platform");
    kubectl(PRODUCT, &["rollout", "status", "deployment", PRODUCT], "").unwrap();
    lab::await_servers(1);

    let server = lab::servers().remove(0);
    let (metadata, pod) = (&server["metadata"], &server["spec"]);
    assert_eq!(
        [&metadata["labels"]["team"], &metadata["labels"]["tier"], &metadata["annotations"]["note"]],
        ["platform", "control", "a: b"]
    );
    assert_eq!(
        (&server["status"]["podIP"], &pod["affinity"]),
        (&server["status"]["hostIP"], &values["affinity"])
    );
    let spread = &pod["topologySpreadConstraints"][0];
    assert_eq!(
        (&spread["maxSkew"], &spread["labelSelector"]["matchLabels"]),
        (&json!(2), &json!({"app.kubernetes.io/name": PRODUCT}))
    );
    let variables = pod["containers"][0]["env"].as_array().unwrap();
    assert!(variables.contains(&values["extraEnv"][0]));
    assert!(variables.contains(&json!({"name": "BARRIER_LOG", "value": "warn,barrier_server=debug"})));

    space.create(&JobSet::one_late());
    space.waiting(1, 2);
    space.open_to_start("train", 0, 2);
    until(
        "a log in JSON",
        || kubectl(PRODUCT, &["logs", lab::name(&server)], "").unwrap(),
        |log| log.contains(r#""message":"leading""#),
    );
}

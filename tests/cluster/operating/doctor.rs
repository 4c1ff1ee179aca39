//! `kubectl barrier doctor`, with each fault that it knows provoked.

use barrier_tests::{
    certificates::supply_certificate,
    cut::Cut,
    jobset::JobSet,
    lab::{self, PRODUCT, WEBHOOKS, get, kubectl, send},
    nodes::Nodes,
    placement::{TAINT, by_pool, pools},
    programs::Process,
    space::Space,
    until, yaml,
};
use rustix::process::Signal;
use serde_json::{Value, json};

const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/jobset-barrier/leases/jobset-barrier";
const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// One line for each check, with its fix.
#[derive(Debug)]
struct Report(Vec<String>);

impl Report {
    fn of(output: Result<String, String>) -> Self {
        let text = output.as_ref().unwrap_or_else(|text| text);
        assert_eq!(output.is_err(), text.contains("FAIL "), "the exit code is wrong for:\n{text}");
        let text = text.replace("\n    ", " ");
        Self(text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect())
    }

    /// `start` is like `FAIL leader`.
    fn has(&self, start: &str, words: &[&str]) -> bool {
        self.0.iter().any(|line| line.starts_with(start) && words.iter().all(|word| line.contains(word)))
    }

    #[track_caller]
    fn says(&self, start: &str, words: &[&str]) -> &Self {
        assert!(self.has(start, words), "no {start:?} with {words:?} in {self:#?}");
        self
    }

    fn passed(&self) -> usize {
        self.0.iter().filter(|line| line.starts_with("ok ")).count()
    }
}

fn doctor(space: &Space, flags: &str) -> Report {
    Report::of(space.barrier(format!("doctor {flags}").trim_end()))
}

#[track_caller]
fn await_verdict(space: &Space, start: &str, words: &[&str]) -> Report {
    until(start, || doctor(space, ""), |report| report.has(start, words))
}

#[track_caller]
fn await_health(space: &Space) {
    until("every check to pass", || doctor(space, ""), |report| report.passed() == 13);
}

fn daemon_set(space: &Space, name: &str, tolerations: &str) {
    let pod = format!(
        "{{nodeSelector: {{pool: none}}, tolerations: [{tolerations}], containers: [{{name: c, image: c}}]}}"
    );
    let spec = format!(
        "{{selector: {{matchLabels: {{app: {name}}}}}, template: {{metadata: {{labels: {{app: {name}}}}}, spec: {pod}}}}}"
    );
    send("POST", &space.path("daemonsets"), &yaml(&format!("{{metadata: {{name: {name}}}, spec: {spec}}}")))
        .unwrap();
}

#[test]
fn a_sound_installation_passes_among_placed_and_gated_jobsets_and_a_namespaces_faults_are_named() {
    let space = Space::alone();
    let (neighbour, nodes) = (space.sibling(), Nodes::new(&space));
    nodes.bare("a", 2);
    neighbour.create(&by_pool(&nodes, 1));
    pools(&neighbour, &nodes, "train", 2);
    neighbour.create(&by_pool(&nodes, 1).named("queued"));
    neighbour.explains("queued", &["with no domain"]);
    space.opt_in(
        json!({"jobset-barrier.dev/exclusive-topology": "pool", "jobset-barrier.dev/restart": "in-place"}),
    );
    let restricted = "pod-security.kubernetes.io/enforce=restricted";
    space.kubectl(&["label", "namespace", &space.namespace, restricted], "").unwrap();
    daemon_set(&space, "all", "{operator: Exists}");
    daemon_set(&space, "ours", &format!("{{key: {TAINT}, operator: Exists, effect: NoSchedule}}"));
    await_health(&space);
    assert_eq!(space.list("jobsets"), [] as [Value; 0]);
    let version = env!("CARGO_PKG_VERSION");
    assert_eq!(space.barrier("version").unwrap(), format!("Client: {version}\nServer: {version}\n"));

    Report::of(space.as_tenant("doctor --node shared-1"))
        .says("skip rights", &["you may not get resource"])
        .says("ok agent", &[])
        .says("0 failed, 0 warned,", &[]);

    daemon_set(&space, "logs", &format!("{{key: {TAINT}, operator: Exists, effect: NoExecute}}"));
    let state_version = |version: &str| {
        let stated = format!("{} {version}", lab::name(&lab::leader()));
        send("PATCH", LEASE, &json!({"metadata": {"annotations": {"jobset-barrier.dev/version": stated}}}))
            .unwrap();
    };
    state_version("0.0.1");
    let cut = Cut::port(7600);
    let report = doctor(&space, "--timeout 15s");
    drop(cut);
    state_version(version);
    let only_logs = format!("claimed: {}/logs fix:", space.namespace);
    report
        .says("WARN DaemonSets", &[&only_logs, &format!("{{key: {TAINT}, operator: Exists}}")])
        .says("WARN version", &["the server is 0.0.1", "fix: upgrade"])
        .says("FAIL agent", &["never connected", "fix: let this namespace reach port 7600"]);
    ["all", "ours", "logs"].iter().for_each(|name| space.delete(&format!("daemonsets/{name}")));
    let full = nodes.bare("b", 1).remove(0);
    send(
        "PATCH",
        &format!("/api/v1/nodes/{full}/status"),
        &json!({"status": {"allocatable": {"cpu": "1m"}}}),
    )
    .unwrap();
    doctor(&space, &format!("--node {full} --timeout 5s"))
        .says("FAIL agent", &["unschedulable", "fix: name a node"]);
    assert!(space.barrier("doctor --node absent").unwrap_err().contains("there is no node \"absent\""));
}

#[test]
fn a_namespaces_own_settings_and_limits_count_and_an_interrupted_trial_is_deleted() {
    let space = Space::alone();
    let range =
        "{metadata: {name: least}, spec: {limits: [{type: Container, min: {cpu: 200m, memory: 128Mi}}]}}";
    send("POST", &space.path("limitranges"), &yaml(range)).unwrap();
    let annotate = |annotations: Value| {
        let path = format!("/api/v1/namespaces/{}", space.namespace);
        send("PATCH", &path, &json!({"metadata": {"annotations": annotations}})).unwrap();
    };
    annotate(json!({"jobset-barrier.dev/exclusive-topology": "zone"}));
    await_verdict(&space, "FAIL webhook", &["\"zone\"", "fix: correct the Namespace's annotation"])
        .says("ok agent", &[]);
    annotate(json!({"jobset-barrier.dev/exclusive-topology": null, "jobset-barrier.dev/mode": "skip"}));
    await_verdict(&space, "WARN webhook", &["with no agent", "fix:"]);

    let nodes = Nodes::new(&space);
    let mut stuck =
        Process::spawn(&mut space.plug_in(&format!("doctor --timeout 10m --node {}", nodes.bare("a", 1)[0])));
    until("the trial", || space.list("jobsets").len(), |count| *count == 1);
    stuck.signal(Signal::INT);
    assert_eq!((stuck.exit_code(), space.list("jobsets").len()), (1, 0));

    space.kubectl(&["create", "quota", "none", "--hard=pods=0"], "").unwrap();
    await_verdict(&space, "FAIL agent", &["exceeded quota", "fix: lift the quota"]);
}

#[test]
fn a_wrong_image_a_certificate_that_runs_out_and_a_stuck_rollout_are_named() {
    let space = Space::alone();
    let _restore = lab::Restore;
    supply_certificate(3);
    lab::upgrade("tls.secretName=supplied,extraArgs={--agent-image=absent:1}");
    await_verdict(&space, "FAIL agent", &["image error", "absent:1", "fix: correct the chart's image"])
        .says("WARN certificate", &["Secret supplied expires on", "fix: put a valid tls.crt"]);

    supply_certificate(-2);
    lab::try_upgrade(&["--set", "image.tag=absent"]).unwrap();
    let is_named = |report: &Report| {
        report.has("FAIL webhook", &["x509", "fix: see the check of the certificate"])
            && report.has("WARN servers", &["Pull", "fix: see kubectl describe pods"])
    };
    until("both faults", || doctor(&space, "--timeout 1s"), is_named)
        .says("FAIL certificate", &["expired on"]);
}

#[test]
fn lost_rights_an_outage_deleted_objects_and_leftovers_are_named_and_the_fix_mends_them() {
    let space = Space::alone();
    let (_restore, nodes) = (lab::Restore, Nodes::new(&space));
    let role = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{PRODUCT}/roles/{PRODUCT}");
    let mut rules = get(&role)["rules"].as_array().unwrap().clone();
    rules.retain(|rule| rule["verbs"] != json!(["get", "update"]));
    send("PATCH", &role, &json!({"rules": rules})).unwrap();
    let history = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/history";
    send(
        "PATCH",
        &format!("{CRDS}/barriers.jobset-barrier.dev"),
        &json!([{"op": "remove", "path": history}]),
    )
    .unwrap();
    await_verdict(&space, "FAIL leader", &["has stopped renewing", "fix: see the check of rights"])
        .says(
            "FAIL rights",
            &["may not get leases jobset-barrier, update leases jobset-barrier fix: restore"],
        )
        .says("WARN CRDs", &["drop Barrier.status.history fix:"]);

    kubectl(PRODUCT, &["scale", "deployment", PRODUCT, "--replicas=0"], "").unwrap();
    lab::await_servers(0);
    send("PATCH", WEBHOOKS, &json!([{"op": "remove", "path": "/webhooks/1/clientConfig/caBundle"}])).unwrap();
    send("DELETE", &format!("{CRDS}/barrierledgers.jobset-barrier.dev"), &Value::Null).unwrap();
    let node = nodes.bare("a", 1).remove(0);
    space.kubectl(&["taint", "node", &node, "jobset-barrier.dev/owner=gone:NoSchedule"], "").unwrap();
    let gated = "{metadata: {name: copied}, spec: {schedulingGates: [{name: jobset-barrier.dev/admission}], containers: [{name: c, image: c}]}}";
    send("POST", &space.path("pods"), &yaml(gated)).unwrap();
    await_verdict(&space, "FAIL CRDs", &["not installed: barrierledgers.jobset-barrier.dev fix: restore"])
        .says("FAIL servers", &["scaled to 0", "fix: kubectl scale"])
        .says("FAIL certificate", &["caBundle lacks the CA", "fix: a running server writes it"])
        .says("FAIL webhook", &["failed calling webhook", "fix: get a server running"])
        .says(
            "FAIL leftovers",
            &[&node, &format!("{}/copied", space.namespace), "kubectl barrier clean-up", "delete the pods"],
        );

    space.delete("pods/copied");
    drop(nodes);
    let elsewhere = json!({"matchLabels": {"elsewhere": "true"}});
    send(
        "PATCH",
        WEBHOOKS,
        &json!([0, 2].map(
            |it| json!({"op": "add", "path": format!("/webhooks/{it}/namespaceSelector"), "value": elsewhere})
        )),
    )
    .unwrap();
    await_verdict(&space, "FAIL webhook", &["would not be held", "remove the selector"]);
    send(
        "PATCH",
        WEBHOOKS,
        &json!([{"op": "remove", "path": "/webhooks/3"}, {"op": "remove", "path": "/webhooks/2"}, {"op": "remove", "path": "/webhooks/0"}]),
    )
    .unwrap();
    kubectl(PRODUCT, &["delete", "validatingadmissionpolicybinding", PRODUCT], "").unwrap();
    let fix = "helm upgrade --reset-then-reuse-values --force-conflicts";
    doctor(&space, "")
        .says("WARN policy", &["may change any pod", fix])
        .says("FAIL webhook", &["create.jobset-barrier.dev, namespace.jobset-barrier.dev fix:", fix]);

    lab::try_upgrade(&["--force-conflicts"]).unwrap();
    lab::await_rollout();
    await_health(&space);
    space.create(&JobSet::one_late());
    space.waiting(1, 2);
}

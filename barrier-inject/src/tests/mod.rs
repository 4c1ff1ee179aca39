mod harmless;
mod in_place;
mod mangled;
mod peers;
mod spares;
mod updates;

use barrier_kube::testing::yaml;
use serde_json::json;

use super::*;

const PLAIN: &str = "containers: [{name: main, image: train, command: [python, train.py], args: [--fast]}]";

fn installation(image: &str) -> Installation {
    Installation {
        image: image.into(),
        topology_keys: vec!["rack".into(), "pool".into()],
        ..Installation::default()
    }
}

fn jobset(mode: &str, pod: &str) -> Value {
    json!({
        "metadata": {"name": "train", "labels": {ENABLED: "true"}, "annotations": {"jobset-barrier.dev/mode": mode}},
        "spec": {"futureField": 1, "replicatedJobs": [
            {"name": "workers", "template": {"spec": {"template": {"spec": yaml::<Value>(&format!("{{{pod}}}"))}}}},
        ]},
    })
}

fn create(mut jobset: Value) -> Result<Value, Refusal> {
    on_create(&mut jobset, &ObjectMeta::default(), &installation("agent:1")).map(|_| jobset)
}

fn pod(jobset: &Value) -> &Value {
    &jobset["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["spec"]
}

fn injected(mode: &str, spec: &str) -> Value {
    pod(&create(jobset(mode, spec)).unwrap()).clone()
}

fn init_names(pod: &Value) -> Vec<&str> {
    items(pod, "initContainers").iter().map(|container| container["name"].as_str().unwrap()).collect()
}

#[test]
fn exec_wraps_the_command_and_leaves_the_arguments() {
    let pod = injected("auto", PLAIN);
    let main = &pod["containers"][0];
    assert_eq!(
        main["command"],
        json!(["/run/jobset-barrier/barrier-agent", "exec", "--container=main", "--", "python", "train.py"])
    );
    assert_eq!(main["args"], json!(["--fast"]));
    assert_eq!(init_names(&pod), ["jobset-barrier-install"]);
}

#[test]
fn what_exec_cannot_hold_gets_a_sidecar_or_a_refusal() {
    for container in
        ["args: [x]", "command: [x], startupProbe: {}", "command: [x], lifecycle: {postStart: {}}"]
    {
        let spec = format!("containers: [{{name: main, image: train, {container}}}]");
        assert_eq!(injected("auto", &spec)["initContainers"][2]["restartPolicy"], "Always");
        assert!(create(jobset("exec", &spec)).unwrap_err().to_string().ends_with("use mode sidecar"));
    }
}

#[test]
fn a_framework_is_passed_to_the_agent_or_refused_where_it_cannot_work() {
    let with_torch = |mode, spec, more: &str| {
        let mut jobset = jobset(mode, spec);
        jobset["metadata"]["annotations"]["jobset-barrier.dev/framework"] = json!("torch");
        json_patch::merge(&mut jobset["spec"]["replicatedJobs"][0]["template"]["spec"], &yaml(more));
        create(jobset)
    };
    let stored = with_torch("auto", PLAIN, "{}").unwrap();
    assert_eq!(pod(&stored)["containers"][0]["command"][3], "--framework=torch");
    assert_eq!(create(stored.clone()), Ok(stored));
    assert!(with_torch("skip", PLAIN, "completions: 2").is_ok());
    for (mode, spec, more, fix) in [
        ("sidecar", PLAIN, "{}", "only mode exec can"),
        ("auto", "containers: [{name: main}]", "{}", "container \"main\" has no command"),
        ("auto", PLAIN, "completions: 2", "make completions equal to parallelism"),
    ] {
        assert!(with_torch(mode, spec, more).unwrap_err().to_string().contains(fix), "{fix}");
    }
}

#[test]
fn the_agents_pull_secret_does_not_cost_a_pod_those_of_its_account() {
    let account_secrets = [("default".to_owned(), vec!["accounts".to_owned()])].into();
    let private =
        Installation { pull_secrets: vec!["agents".into()], account_secrets, ..installation("agent:1") };
    for (own, all) in [
        ("", "accounts agents"),
        (", imagePullSecrets: [{name: own}]", "own agents"),
        (", imagePullSecrets: [{name: agents}]", "agents"),
    ] {
        let original = jobset("exec", &format!("{PLAIN}{own}"));
        let (mut stored, mut update) = (original.clone(), original.clone());
        on_create(&mut stored, &ObjectMeta::default(), &private).unwrap();
        let names =
            items(pod(&stored), "imagePullSecrets").iter().map(|secret| secret["name"].as_str().unwrap());
        assert_eq!(names.collect::<Vec<_>>().join(" "), all);
        on_update(&mut update, &stored).unwrap();
        assert_eq!(update, stored);
        strip(&mut stored);
        assert_eq!(stored, original);
    }
}

#[test]
fn a_dedicated_jobset_reads_its_own_config_map_and_is_never_gated() {
    let mut jobset = jobset("exec", PLAIN);
    jobset["metadata"]["annotations"][DEDICATED] = json!("true");
    let pod = pod(&create(jobset.clone()).unwrap()).clone();
    assert!(pod["schedulingGates"].is_null() && pod["volumes"].to_string().contains("train-barrier"));
    jobset["metadata"]["annotations"]["jobset-barrier.dev/exclusive-topology"] = json!("rack");
    assert!(create(jobset).unwrap_err().to_string().contains("neither queue nor place"));
}

#[test]
fn the_gate_comes_last_after_one_pull_of_each_image() {
    let spec = "initContainers: [{name: own}], containers: [{name: a, image: x}, {name: b, image: x}, {name: c, image: auto}, {name: d, image: z}]";
    let expected =
        ["own", "jobset-barrier-install", "jobset-barrier-pull-0", "jobset-barrier-pull-1", "jobset-barrier"];
    assert_eq!(init_names(&injected("init", spec)), expected);
}

#[test]
fn a_liveness_delay_counts_from_the_release() {
    let pod = injected(
        "exec",
        "containers: [{name: main, command: [x], livenessProbe: {initialDelaySeconds: 120}}]",
    );
    assert_eq!(pod["containers"][0]["startupProbe"]["exec"]["command"][3], "--after=120");
}

#[test]
fn stripping_restores_the_original_and_injecting_again_changes_nothing() {
    for mode in ["exec", "sidecar", "init", "skip"] {
        let original = jobset(mode, &format!("{PLAIN}, volumes: [{{name: data}}], futureField: true"));
        let mut once = create(original.clone()).unwrap();
        assert_eq!(create(once.clone()).unwrap(), once);
        strip(&mut once);
        assert_eq!(once, original);
    }
}

#[test]
fn a_meshs_excluded_ports_are_kept() {
    let ports = "/spec/replicatedJobs/0/template/spec/template/metadata/annotations/traffic.sidecar.istio.io~1excludeOutboundPorts";
    let mut jobset = create(jobset("exec", PLAIN)).unwrap();
    *jobset.pointer_mut(ports).unwrap() = json!("29500");
    assert_eq!(create(jobset).unwrap().pointer(ports).unwrap(), "29500,7600");
}

#[test]
fn a_namespace_opts_in_and_a_jobset_opts_out() {
    let namespace = yaml(
        "{labels: {jobset-barrier.dev/enabled: 'true'}, annotations: {jobset-barrier.dev/timeout: 5m, other: x}}",
    );
    let admit = |labels: Value| {
        let mut jobset = create(jobset("auto", PLAIN)).unwrap();
        jobset["metadata"]["labels"] = labels;
        on_create(&mut jobset, &namespace, &installation("agent:1")).map(|_| jobset)
    };
    assert_eq!(
        admit(json!({})).unwrap()["metadata"]["annotations"][DEFAULTS],
        r#"{"jobset-barrier.dev/timeout":"5m"}"#
    );
    assert_eq!(pod(&admit(json!({ENABLED: "false"})).unwrap()), pod(&jobset("auto", PLAIN)));
    assert!(admit(json!({ENABLED: "no"})).unwrap_err().to_string().contains("did you mean \"false\"?"));
}

#[test]
fn a_setting_on_the_pod_template_is_refused() {
    let mut jobset = jobset("auto", PLAIN);
    jobset["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["metadata"] =
        json!({"annotations": {"jobset-barrier.dev/mode": "skip"}});
    assert!(create(jobset).unwrap_err().to_string().contains("jobset-barrier.dev/mode is not read here"));
}

#[test]
fn a_users_own_agent_and_volume_are_not_taken_for_ours() {
    let own = "containers: [{name: main, command: [/barrier-agent, exec, --server=x:1, '--', train]}], volumes: [{name: jobset-barrier}]";
    assert_eq!(injected("skip", own), *pod(&jobset("skip", own)));
    assert!(create(jobset("exec", own)).unwrap_err().to_string().ends_with("rename yours"));
}

#[test]
fn pods_are_gated_unless_there_is_nothing_to_wait_for() {
    let is_gated = |settings: &str, spec: &str| {
        let mut jobset = jobset("exec", spec);
        jobset["metadata"]["annotations"] = yaml(&format!("{{{}}}", settings.replace("@", PREFIX)));
        create(jobset)
            .map(|jobset| !pod(&jobset)["schedulingGates"].is_null())
            .map_err(|refusal| refusal.to_string())
    };
    assert_eq!(is_gated("", PLAIN), Ok(true));
    assert_eq!(is_gated("", &format!("{PLAIN}, nodeName: n1")), Ok(false));
    assert_eq!(is_gated("@admission: 'off'", PLAIN), Ok(false));
    assert_eq!(is_gated("@admission: 'off', @exclusive-topology: rack", PLAIN), Ok(true));
    for (settings, problem) in [
        ("@exclusive-topology: zone", "the operator allows: rack, pool"),
        ("@domains: a", "needs jobset-barrier.dev/exclusive-topology"),
        ("@exclusive-topology: rack, alpha.jobset.sigs.k8s.io/exclusive-topology: rack", "keep one"),
    ] {
        assert!(is_gated(settings, PLAIN).unwrap_err().contains(problem), "{settings}");
    }
}

#[test]
fn a_deadline_that_runs_in_the_queue_gets_a_warning() {
    let warnings = |admission: &str, pointer: &str| {
        let mut jobset = jobset("exec", PLAIN);
        jobset["metadata"]["annotations"]["jobset-barrier.dev/admission"] = admission.into();
        jobset.pointer_mut(pointer).unwrap()["activeDeadlineSeconds"] = 600.into();
        on_create(&mut jobset, &ObjectMeta::default(), &installation("agent:1")).unwrap().concat()
    };
    let job = "/spec/replicatedJobs/0/template/spec";
    assert!(warnings("ordered", job).contains("the activeDeadlineSeconds of ReplicatedJob workers:"));
    assert!(warnings("strict", "/spec").contains("the activeDeadlineSeconds of the JobSet:"));
    assert_eq!(warnings("off", job), "");
    assert_eq!(warnings("ordered", &format!("{job}/template/spec")), "");
}

#[test]
fn a_preflight_check_sees_what_the_first_container_will_and_adds_nothing_to_the_pods_requests() {
    let first =
        "name: main, image: train, command: [x], ports: [{containerPort: 1}], env: [{name: A, value: b}],
        resources: {limits: {cpu: 4, nvidia.com/gpu: 8}}, volumeMounts: [{name: data, mountPath: /data}]";
    let mut original =
        jobset("auto", &format!("containers: [{{{first}}}, {{name: other, image: o, command: [z]}}]"));
    let annotations = &mut original["metadata"]["annotations"];
    annotations["jobset-barrier.dev/preflight"] = json!("test $(hostname) != $A\r\n");
    annotations["jobset-barrier.dev/admission"] = json!("off");
    let stored = create(original.clone()).unwrap();
    let (check, main) = (&pod(&stored)["initContainers"][1], &pod(&stored)["containers"][0]);
    assert_eq!(items(check, "command")[3..], ["--limit=300000ms", "--", "test $$(hostname) != $$A"]);
    assert!(
        ["image", "env", "resources", "volumeMounts"].iter().all(|key| check[key] == main[key]),
        "{check}"
    );
    assert!(check["ports"].is_null() && read(&stored).unwrap().is_gated());
    let requests = |jobset: &Value| read(jobset).unwrap().spec.replicated_jobs[0].pod().requests();
    assert_eq!(requests(&stored), requests(&original));
    assert_eq!(create(stored.clone()).unwrap(), stored);

    original["metadata"]["annotations"]["jobset-barrier.dev/preflight"] = json!("true");
    assert!(
        on_update(&mut original, &stored).unwrap_err().to_string().contains("preflight cannot be changed")
    );
}

fn in_place(mode: &str, pod: &str, more: &str) -> Value {
    let mut jobset = jobset(mode, pod);
    jobset["metadata"]["annotations"]["jobset-barrier.dev/restart"] = json!("in-place");
    json_patch::merge(&mut jobset["spec"]["replicatedJobs"][0], &yaml(more));
    jobset
}

#[test]
fn a_setting_whose_feature_is_off_is_refused_with_the_charts_value() {
    let no_planner = Installation { lacks_planner: true, topology_keys: Vec::new(), ..installation("a") };
    let no_scale_up = Installation { lacks_scale_up: true, ..installation("a") };
    let selector =
        "alpha.jobset.sigs.k8s.io/exclusive-topology: zone, alpha.jobset.sigs.k8s.io/node-selector: 'true'";
    for (settings, refused) in [
        ("jobset-barrier.dev/admission: strict", [true, false]),
        ("jobset-barrier.dev/exclusive-topology: pool", [true, false]),
        ("jobset-barrier.dev/provisioning-class: flex", [true, true]),
        ("jobset-barrier.dev/restart: in-place, jobset-barrier.dev/preflight: check", [false, false]),
        (selector, [false, false]),
    ] {
        let is_refused = |(installation, value): (&Installation, &str)| {
            let mut jobset = jobset("auto", PLAIN);
            jobset["metadata"]["annotations"] = yaml(&format!("{{{settings}}}"));
            let outcome = on_create(&mut jobset, &ObjectMeta::default(), installation);
            assert!(outcome.is_ok() || !installation.lacks_planner || refused[0], "{outcome:?}");
            outcome.is_err_and(|refusal| refusal.to_string().contains(value))
        };
        let cases = [(&no_planner, "planner.enabled is false"), (&no_scale_up, "placement.scaleUp is false")];
        assert_eq!(cases.map(is_refused), refused, "{settings}");
    }
}

#[test]
fn where_the_config_maps_name_is_taken_pods_mount_another_and_keep_their_gate() {
    let (plain, usual) = (jobset("auto", PLAIN), installation("a"));
    let taken = Installation { is_config_map_taken: true, ..usual.clone() };
    let mut stored = plain.clone();
    on_create(&mut stored, &ObjectMeta::default(), &taken).unwrap();
    let text = stored.to_string();
    assert!(
        text.contains(r#""configMap":{"name":"jobset-barrier.dev"}"#) && text.contains("schedulingGates")
    );

    let mut applied_again = plain;
    on_update(&mut applied_again, &stored).unwrap();
    assert_eq!(applied_again, stored);
    on_create(&mut stored, &ObjectMeta::default(), &usual).unwrap();
    assert!(stored.to_string().contains(r#""configMap":{"name":"jobset-barrier"}"#));
}

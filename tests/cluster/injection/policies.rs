//! Random pods, with the label and without, before the API server's own admission.

use std::collections::BTreeSet;

use barrier_kube::api::quantity::Quantity;
use barrier_tests::{
    jobset::{Job, JobSet},
    lab::send,
    space::Space,
    until, yaml,
};
use fastrand::Rng;
use serde_json::{Value, json};

const PODS_A_NAMESPACE: u64 = 40;
const LEVELS: [&str; 3] = ["privileged", "baseline", "restricted"];
const LIMIT_RANGES: [&str; 10] = [
    "",
    "{type: Container, defaultRequest: {cpu: 900m}}",
    "{type: Container, default: {cpu: 2, memory: 1Gi}}",
    "{type: Container, min: {cpu: 500m, memory: 128Mi}}",
    "{type: Container, min: {cpu: 1}, max: {cpu: 4, memory: 4Gi}}",
    "{type: Container, default: {cpu: 1, memory: 1Gi}, maxLimitRequestRatio: {cpu: 2, memory: 4}}",
    "{type: Container, default: {ephemeral-storage: 5Gi}, max: {lab.test/gpu: 8}}",
    "{type: Pod, max: {cpu: 2, memory: 2Gi}}",
    "{type: Pod, maxLimitRequestRatio: {cpu: 1}}, {type: Container, default: {cpu: 1}}",
    "{type: Container, maxLimitRequestRatio: {ephemeral-storage: 2}}",
];
const RESTRICTED: &str = "allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}";
const NOT_ROOT: &str = "runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}";

#[test]
fn a_pod_that_is_admitted_without_the_label_is_admitted_with_it_and_asks_for_no_more() {
    let first = Space::new();
    for (number, limits) in LIMIT_RANGES.into_iter().enumerate() {
        let space = first.sibling();
        let limits = yaml(&format!("[{limits}]"));
        let range = json!({"metadata": {"name": "a"}, "spec": {"limits": limits}});
        send("POST", &space.path("limitranges"), &range).unwrap();
        let mut admitted = 0;
        // Each level is stricter than the last, so that its arrival can be seen.
        for (step, level) in LEVELS.into_iter().enumerate() {
            enforce(&space, level);
            let base = (number * LEVELS.len() + step) as u64 * PODS_A_NAMESPACE;
            admitted +=
                (base..base + PODS_A_NAMESPACE).filter(|&seed| compare(&space, seed, &limits)).count();
        }
        assert!(
            (5..LEVELS.len() * PODS_A_NAMESPACE as usize).contains(&admitted),
            "{admitted} under {limits}"
        );
    }
}

fn enforce(space: &Space, level: &str) {
    let labels = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}});
    send("PATCH", &format!("/api/v1/namespaces/{}", space.namespace), &labels).unwrap();
    // Within every LimitRange, which is asked first.
    let resources = "{limits: {cpu: 1, memory: 1Gi, ephemeral-storage: 1Gi}}";
    let on_host =
        yaml(&format!("{{hostPID: true, containers: [{{name: a, image: a, resources: {resources}}}]}}"));
    let refusal = || admit(space, &on_host).err().unwrap_or_default();
    until(level, refusal, |refusal| level == "privileged" || refusal.contains(level));
}

/// Returns whether the pod is admitted without the label.
fn compare(space: &Space, seed: u64, limits: &Value) -> bool {
    let mut rng = Rng::with_seed(seed);
    let (spec, mode) = (pod(&mut rng), pick(&mut rng, &["auto", "auto", "init", "sidecar"]));
    let Ok(control) = admit(space, &spec) else { return false };
    let case = format!("seed {seed}, mode {mode}, under {limits}: {spec}");
    let is_dropped = spec["resources"].is_object() && control["spec"]["resources"].is_null();
    if is_dropped && mode == "sidecar" {
        return true;
    }
    // Beside a pod's own resources ours declares only what the main containers do, so a default CPU stays whole.
    let keeps_default_cpu = spec["resources"].is_object()
        && spec["containers"].as_array().unwrap().iter().any(|it| it["resources"]["limits"]["cpu"].is_null());
    let mut job = Job::new("w", 1, 1);
    *job.pod_mut() = spec;
    let jobset = JobSet::new([job]).setting("mode", mode);
    let jobset = match send("POST", &space.path("jobsets?dryRun=All"), &jobset.0) {
        Err(refusal) if mode == "sidecar" && refusal.message.ends_with("use mode init") => return true,
        created => created.expect(&case),
    };
    let held = admit(space, &jobset["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["spec"])
        .expect(&case);
    assert_eq!(held["status"]["qosClass"], control["status"]["qosClass"], "{case}");
    assert!(security_fields(&held).is_subset(&security_fields(&control)), "{case}");

    let minimum = |name| amount(&limits[0]["min"][name]);
    for (name, little) in
        [("cpu", 100), ("memory", 64 * (1000 << 20)), ("ephemeral-storage", 1000), ("lab.test/gpu", 0)]
    {
        let allowed = if mode == "sidecar" { little.max(minimum(name)) } else { 0 };
        for kind in ["requests", "limits"] {
            let added = total(&held, kind, name) - total(&control, kind, name);
            assert!((0..=allowed).contains(&added), "{added} more {kind} of {name}: {case}");
        }
    }
    let is_ours = |container: &&Value| container["name"].as_str().unwrap().starts_with("jobset-barrier");
    let ours: Vec<_> = containers(&held, "initContainers").iter().filter(is_ours).collect();
    let may_be_pinned = held["status"]["qosClass"] == "Guaranteed" && !keeps_default_cpu;
    let is_pinned = |container: &&Value| {
        let cpu = amount(&container["resources"]["limits"]["cpu"]);
        may_be_pinned && cpu % 1000 == 0 && cpu > minimum("cpu")
    };
    assert!(!ours.is_empty() && !ours.iter().any(is_pinned), "{case}");
    true
}

fn admit(space: &Space, spec: &Value) -> Result<Value, String> {
    send("POST", &space.path("pods?dryRun=All"), &json!({"metadata": {"name": "a"}, "spec": spec}))
        .map_err(|status| status.message)
}

fn pod(rng: &mut Rng) -> Value {
    let all_on_container = format!("{RESTRICTED}, {NOT_ROOT}, runAsUser: 1000, readOnlyRootFilesystem: true");
    let (pod_security, security) = pick(
        rng,
        &[
            ("", ""),
            ("runAsUser: 0", "capabilities: {add: [IPC_LOCK]}"),
            (NOT_ROOT, RESTRICTED),
            ("", &all_on_container),
        ],
    );
    let shared = resources(rng);
    let container = |rng: &mut Rng, name: &str, more: &str| {
        let resources = if rng.u8(..4) > 0 { shared.clone() } else { resources(rng) };
        format!(
            "{{name: {name}, image: {name}, resources: {resources}, securityContext: {{{security}}}, {more}}}"
        )
    };
    let command = pick(rng, &["command: [x]", "args: [x]"]);
    let main: Vec<_> =
        ["a", "b"][..rng.usize(1..=2)].iter().map(|name| container(rng, name, command)).collect();
    let init =
        pick(rng, &[None, None, Some(""), Some("restartPolicy: Always")]).map(|it| container(rng, "c", it));
    let whole = ["limits: {cpu: 4, memory: 4Gi}", "limits: {memory: 4Gi}", "requests: {cpu: 4}"];
    let whole = whole.get(rng.usize(..12)).map_or(String::new(), |it| format!("resources: {{{it}}}"));
    yaml(&format!(
        "{{securityContext: {{{pod_security}}}, initContainers: [{}], containers: [{}], {whole}}}",
        init.unwrap_or_default(),
        main.join(", ")
    ))
}

fn resources(rng: &mut Rng) -> Value {
    let mut resources = json!({});
    let shape = rng.u8(..4);
    for (name, amounts) in [
        ("cpu", ["0", "500m", "1", "2"]),
        ("memory", ["32Mi", "256Mi", "1Gi", "2Gi"]),
        ("ephemeral-storage", ["1Gi", "1Gi", "1Gi", "2Gi"]),
    ] {
        let low = rng.usize(..4);
        let (request, limit) = match if rng.u8(..4) > 0 { shape } else { rng.u8(..4) } {
            0 => (None, None),
            1 => (Some(low), None),
            2 => (None, Some(low)),
            _ => (Some(low), Some(rng.usize(low..4))),
        };
        for (kind, step) in [("requests", request), ("limits", limit)] {
            step.into_iter().for_each(|step| resources[kind][name] = amounts[step].into());
        }
    }
    if rng.bool() {
        resources["limits"]["lab.test/gpu"] = "1".into();
    }
    resources
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// As the scheduler and a quota count it.
fn total(pod: &Value, kind: &str, name: &str) -> i128 {
    let of = |owner: &Value| amount(&owner["resources"][kind][name]);
    if of(&pod["spec"]) > 0 {
        return of(&pod["spec"]);
    }
    let (mut sidecars, mut peak) = (0, 0);
    for container in containers(pod, "initContainers") {
        peak = peak.max(sidecars + of(container));
        sidecars += if container["restartPolicy"] == "Always" { of(container) } else { 0 };
    }
    peak.max(sidecars + containers(pod, "containers").iter().map(of).sum::<i128>())
}

fn security_fields(pod: &Value) -> BTreeSet<&String> {
    let all = containers(pod, "initContainers").iter().chain(containers(pod, "containers"));
    all.filter_map(|container| container["securityContext"].as_object())
        .flat_map(|fields| fields.keys())
        .collect()
}

fn containers<'a>(pod: &'a Value, key: &str) -> &'a [Value] {
    pod["spec"][key].as_array().map_or(&[], Vec::as_slice)
}

fn amount(value: &Value) -> i128 {
    Quantity::from_json(value).unwrap_or_default().0
}

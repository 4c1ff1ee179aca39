//! A pod that runs without the agent runs with it, or admission says why not.

use super::*;

/// The pod and the warnings, for one container with no command. `limits` are the items of a LimitRange.
fn admit(mode: &str, container: &str, pod_fields: &str, limits: &str) -> Result<(Value, String), String> {
    let mut jobset =
        jobset(mode, &format!("containers: [{{name: main, image: x, {container}}}], {pod_fields}"));
    let limit_ranges = vec![yaml(&format!("spec: {{limits: [{limits}]}}"))];
    let warnings =
        on_create(&mut jobset, &ObjectMeta::default(), &Installation { limit_ranges, ..installation("a") });
    Ok((pod(&jobset).clone(), warnings.map_err(|refusal| refusal.to_string())?.concat()))
}

fn both(amounts: &str) -> String {
    format!("requests: {{{amounts}}}, limits: {{{amounts}}}")
}

#[test]
fn our_containers_ask_for_the_least_that_is_legal() {
    const DEFAULT: &str = "{type: Container, defaultRequest: {cpu: 900m}}";
    for (theirs, limits, init, sidecar) in [
        ("limits: {nvidia.com/gpu: 8}", "", "", ""),
        ("requests: {cpu: 4}", "", "requests: {cpu: '4'}", "requests: {cpu: '0'}"),
        ("", DEFAULT, "", "requests: {cpu: '0'}"),
        ("requests: {cpu: 0}", DEFAULT, "requests: {cpu: '0'}", "requests: {cpu: '0'}"),
        (
            "limits: {memory: 1Gi}",
            "",
            "limits: {memory: 1024Mi}",
            "requests: {memory: '0'}, limits: {memory: 64Mi}",
        ),
        ("", "{type: Container, min: {cpu: 250m}}", "", "requests: {cpu: 250m}"),
        (
            "limits: {cpu: 8, memory: 1Gi}",
            "",
            "requests: {cpu: 7999m}, limits: {cpu: 7999m, memory: 1024Mi}",
            &both("cpu: 100m, memory: 64Mi"),
        ),
        ("limits: {cpu: 1}", "{type: Container, min: {cpu: 1}}", "limits: {cpu: '1'}", &both("cpu: '1'")),
        (
            "",
            "{type: Container, default: {cpu: 2}, maxLimitRequestRatio: {cpu: 2}}",
            &both("cpu: 1999m"),
            &both("cpu: 100m"),
        ),
        ("", "{type: Container, max: {a.io/gpu: 8}}", &both("a.io/gpu: '0'"), &both("a.io/gpu: '0'")),
    ] {
        let (pod, _) = admit("sidecar", &format!("resources: {{{theirs}}}"), "", limits).unwrap();
        let ours: Vec<_> = items(&pod, "initContainers").iter().map(|it| it["resources"].clone()).collect();
        assert_eq!(
            ours,
            [init, init, sidecar].map(|it| yaml::<Value>(&format!("{{{it}}}"))),
            "{theirs}; {limits}"
        );
    }
}

#[test]
fn ours_declare_nothing_new_in_a_pod_with_resources_of_its_own() {
    let (own, default) = ("resources: {limits: {memory: 4Gi}}", "{type: Container, default: {cpu: 2}}");
    let (pod, _) = admit("auto", "", own, default).unwrap();
    let ours: Vec<_> = items(&pod, "initContainers").iter().map(|it| &it["resources"]).collect();
    assert_eq!(ours, [&json!({}); 3]);
}

#[test]
fn a_sidecar_that_costs_anything_is_added_only_on_request() {
    let is_sidecar = |pod: &Value| pod["initContainers"][2]["restartPolicy"] == "Always";
    let (minimum, pod_max) = ("{type: Container, min: {cpu: 500m}}", "{type: Pod, max: {cpu: 2}}");
    assert!(is_sidecar(&admit("auto", "resources: {requests: {cpu: 2}}", "", "").unwrap().0));
    for (theirs, limits) in [("limits: {cpu: 2}", ""), ("", minimum), ("limits: {cpu: 2}", pod_max)] {
        let (pod, warnings) = admit("auto", &format!("resources: {{{theirs}}}"), "", limits).unwrap();
        assert_eq!(
            (is_sidecar(&pod), &pod["initContainers"][2]["command"][1], &*warnings),
            (false, &json!("wait"), "")
        );
    }
    assert!(admit("sidecar", "", "", minimum).unwrap().1.contains("add 500m of cpu to each pod: mode init"));
    for (container, pod, limits) in [
        ("resources: {limits: {cpu: 2}}", "", pod_max),
        ("", "resources: {limits: {cpu: 2}}", minimum),
        ("resources: {limits: {a.io/gpu: 8}}", "", "{type: Container, min: {a.io/gpu: 1}}"),
    ] {
        assert!(admit("sidecar", container, pod, limits).unwrap_err().ends_with("use mode init"));
    }
}

#[test]
fn a_gang_that_exceeds_a_quota_even_alone_is_warned_of() {
    for (mode, quota, expected) in [
        ("init", "hard: {pods: 2, requests.cpu: 4, limits.cpu: 4, configmaps: 0}", None),
        ("skip", "hard: {pods: 1}", None),
        ("init", "hard: {pods: 1}, scopes: [BestEffort]", None),
        ("init", "hard: {pods: 1}", Some("needs 2 pod slots at once")),
        ("init", "hard: {requests.cpu: 3}", Some("ResourceQuota \"team\" allows 3 cpu: raise that")),
        ("sidecar", "hard: {limits.cpu: 4}", Some("needs 4200m limits.cpu at once")),
    ] {
        let mut jobset = jobset(mode, "containers: [{name: a, image: a, resources: {limits: {cpu: 2}}}]");
        jobset["spec"]["replicatedJobs"][0]["replicas"] = 2.into();
        let quotas = vec![yaml(&format!("{{metadata: {{name: team}}, spec: {{{quota}}}}}"))];
        let installation = Installation { quotas, ..installation("a") };
        let said = on_create(&mut jobset, &ObjectMeta::default(), &installation).unwrap().concat();
        assert!(expected.map_or(said.is_empty(), |it| said.contains(it)), "{mode}, {quota}: {said}");
    }
}

#[test]
fn our_containers_have_the_pods_restrictions_and_no_other_security_field() {
    let strict = "{runAsUser: 7, runAsNonRoot: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}";
    for (theirs, ours) in [
        ("null", "null"),
        ("{privileged: true, allowPrivilegeEscalation: true, capabilities: {add: [IPC_LOCK]}}", "null"),
        (strict, strict),
    ] {
        let (pod, _) = admit("sidecar", &format!("securityContext: {theirs}"), "", "").unwrap();
        let contexts: Vec<_> =
            items(&pod, "initContainers").iter().map(|it| &it["securityContext"]).collect();
        assert_eq!(contexts, [&yaml::<Value>(ours); 3]);
    }
}

#[test]
fn a_container_with_no_place_for_our_mounts_is_held_without_them() {
    for (mount, volume, is_in_the_way) in [
        ("mountPath: /run, readOnly: true", "emptyDir: {}", true),
        ("mountPath: /var/run/", "configMap: {name: c}", true),
        ("mountPath: //run", "persistentVolumeClaim: {claimName: c, readOnly: true}", true),
        ("mountPath: /run, mountPropagation: Bidirectional", "hostPath: {path: /run}", true),
        ("mountPath: /run/jobset-barrier", "emptyDir: {}", true),
        ("mountPath: /run", "emptyDir: {}", false),
        ("mountPath: /run/secrets", "secret: {secretName: s}", false),
        ("mountPath: /runner, readOnly: true", "emptyDir: {}", false),
    ] {
        let container = format!("command: [x], volumeMounts: [{{name: v, {mount}}}]");
        let admit = |mode| admit(mode, &container, &format!("volumes: [{{name: v, {volume}}}]"), "");
        let (pod, warnings) = admit("auto").unwrap();
        let mounts = items(&pod["containers"][0], "volumeMounts").len();
        let signs =
            [mounts == 1, init_names(&pod).contains(&"jobset-barrier"), warnings.contains("it is held, but")];
        assert_eq!(signs, [is_in_the_way; 3], "{mount}");
        assert_eq!(admit("exec").is_err_and(|it| it.ends_with("use mode sidecar")), is_in_the_way);
    }
}

#[test]
fn a_pod_that_the_agent_would_break_is_refused_with_the_fix() {
    for (pod, fix) in [
        ("os: {name: windows}", "set its mode to skip"),
        ("initContainers: [{name: jobset-barrier-install}]", "rename yours"),
    ] {
        assert!(admit("auto", "", pod, "").unwrap_err().ends_with(fix));
    }
}

#[test]
fn our_volume_joins_those_that_cluster_autoscaler_may_evict() {
    const KEY: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
    let metadata = "/spec/replicatedJobs/0/template/spec/template/metadata";
    let mut original = jobset("exec", PLAIN);
    original["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["metadata"] =
        json!({"annotations": {KEY: "cache"}});
    let mut stored = create(original.clone()).unwrap();
    assert_eq!(stored.pointer(metadata).unwrap()["annotations"][KEY], "cache,jobset-barrier");
    strip(&mut stored);
    assert_eq!(stored, original);
}

use barrier_kube::api::jobset::Replacement;

use super::*;

#[test]
fn a_liveness_probe_goes_through_the_agent_and_comes_back_whole() {
    for (handler, words) in [
        ("exec: {command: [check, --, '$(X)']}", "-- check -- $(X)"),
        ("tcpSocket: {port: 81}", r#"--port=81 --host= --was={"tcpSocket":{"port":81}} --"#),
        (
            "httpGet: {port: web, path: /$a, httpHeaders: [{name: A, value: b}]}",
            "--port=80 --host= --path=/$$a --header=A: b",
        ),
    ] {
        let spec = format!(
            "containers: [{{name: main, command: [x], ports: [{{name: web, containerPort: 80}}], livenessProbe: {{{handler}, initialDelaySeconds: 9}}}}]"
        );
        let original = in_place("auto", &spec, "{}");
        let stored = create(original.clone()).unwrap();
        let probe = &pod(&stored)["containers"][0]["livenessProbe"];
        let command: Vec<_> =
            items(&probe["exec"], "command").iter().map(|word| word.as_str().unwrap()).collect();
        assert!(
            command[1..].join(" ").starts_with(&format!("live --container=main --after=9 {words}")),
            "{command:?}"
        );
        assert_eq!(probe.as_object().unwrap().len(), 2);
        let address = &pod(&stored)["containers"][0]["env"][0]["valueFrom"]["fieldRef"]["fieldPath"];
        assert_eq!(address == "status.podIP", !handler.starts_with("exec"));

        let (mut stripped, mut applied) = (stored.clone(), original.clone());
        strip(&mut stripped);
        on_update(&mut applied, &stored).unwrap();
        assert_eq!((stripped, pod(&applied)), (original, pod(&stored)));
    }
}

#[test]
fn a_job_counts_a_deleted_pod_by_its_exit_code_unless_it_has_a_policy_of_its_own() {
    for (job, policy, replacement) in [
        ("", json!("Failed"), Replacement::ByCoordinator),
        ("podReplacementPolicy: Failed", json!("Failed"), Replacement::OnceEnded),
        ("podReplacementPolicy: TerminatingOrFailed", json!("TerminatingOrFailed"), Replacement::AtOnce),
        ("podFailurePolicy: {rules: [{action: Ignore}]}", Value::Null, Replacement::OnceEnded),
    ] {
        let mut original = in_place("auto", PLAIN, &format!("template: {{spec: {{{job}}}}}"));
        let stored = create(original.clone()).unwrap();
        assert_eq!(stored["spec"]["replicatedJobs"][0]["template"]["spec"]["podReplacementPolicy"], policy);
        assert_eq!(read(&stored).unwrap().spec.replicated_jobs[0].replacement(), replacement);
        on_update(&mut original, &stored).unwrap();
        assert_eq!(original["spec"], stored["spec"]);
    }
}

#[test]
fn the_grace_and_the_progress_timeout_can_change_unless_they_are_on_the_agents_command_line() {
    let mut jobset = in_place("auto", PLAIN, "{}");
    jobset["metadata"]["annotations"]["jobset-barrier.dev/progress-timeout"] = json!("1m");
    let stored = create(jobset).unwrap();
    let earlier =
        stored.to_string().replace("--termination-grace=30s", "--restart-grace=10000ms").parse().unwrap();
    for (stored, key, value, refusal) in [
        (&stored, "restart-grace", "5s", ""),
        (&stored, "progress-timeout", "5m", ""),
        (&stored, "progress-timeout", "none", "progress-timeout cannot be changed to or from none"),
        (&earlier, "restart-grace", "5s", "restart-grace cannot be changed on"),
        (&earlier, "progress-timeout", "5m", "progress-timeout cannot be changed on"),
    ] {
        let mut changed: Value = stored.clone();
        changed["metadata"]["annotations"][format!("jobset-barrier.dev/{key}")] = json!(value);
        let said = on_update(&mut changed, stored).err().map(|it| it.to_string()).unwrap_or_default();
        assert!(said.contains(refusal) && said.is_empty() == refusal.is_empty(), "{key} {value}: {said}");
    }
}

#[test]
fn what_cannot_restart_in_place_is_refused_with_the_fix() {
    let probed =
        |handler| format!("containers: [{{name: main, command: [x], livenessProbe: {{{handler}}}}}]");
    let second = |more: &str| {
        let mut jobset = in_place("auto", PLAIN, "{}");
        let jobs = jobset["spec"]["replicatedJobs"].as_array_mut().unwrap();
        for name in ["b", "c"] {
            jobs.push(jobs[0].clone());
            jobs.last_mut().unwrap()["name"] = json!(name);
        }
        json_patch::merge(&mut jobs[2], &yaml(more));
        jobset
    };
    for (jobset, fix) in [
        (in_place("sidecar", PLAIN, "{}"), "only in mode exec"),
        (
            in_place("auto", "containers: [{name: main}]", "{}"),
            "has no command: change that, or set restart to recreate",
        ),
        (in_place("auto", &probed("grpc: {port: 1}"), "{}"), "has a gRPC liveness probe"),
        (in_place("auto", &probed("httpGet: {port: 1, scheme: HTTPS}"), "{}"), "plain httpGet"),
        (in_place("auto", PLAIN, "template: {spec: {completions: 2}}"), "make completions equal"),
        (in_place("auto", PLAIN, "template: {spec: {successPolicy: {}}}"), "use the JobSet's"),
        (
            second("template: {metadata: {annotations: {jobset-barrier.dev/restart: recreate}}}"),
            "set it on the JobSet",
        ),
        (second("dependsOn: [{name: b, status: Complete}]"), "let it depend on all"),
    ] {
        let refusal = create(jobset).unwrap_err().to_string();
        assert!(refusal.contains(fix), "{refusal}");
    }
}

#[test]
fn a_jobset_whose_agents_exec_is_not_supervised_whatever_its_settings_say() {
    let stored = create(jobset("auto", PLAIN)).unwrap();
    let mut changed = stored.clone();
    changed["metadata"]["annotations"]["jobset-barrier.dev/restart"] = json!("in-place");
    assert!(!Layout::of(&read(&changed).unwrap()).unwrap().gangs[0].parts[0].hold.is_supervised);
    assert!(on_update(&mut changed, &stored).unwrap_err().to_string().contains("restart cannot be changed"));
}

#[test]
fn a_pattern_with_no_timeout_gets_a_warning() {
    let mut jobset = jobset("auto", PLAIN);
    jobset["metadata"]["annotations"]["jobset-barrier.dev/progress-pattern"] = json!("step");
    let warnings = on_create(&mut jobset, &ObjectMeta::default(), &installation("agent:1")).unwrap();
    assert!(matches!(&warnings[..], [only] if only.contains("needs jobset-barrier.dev/progress-timeout")));
}

//! Init containers that wait for a held peer.

use super::*;

fn with_init(init: &str) -> Value {
    jobset("auto", &format!("initContainers: [{{name: fetch}}, {{name: wait, {init}}}], {PLAIN}"))
}

#[test]
fn a_pod_is_held_before_an_init_container_that_names_a_peer() {
    let from_label = "{name: SET, valueFrom: {fieldRef: {fieldPath: \"metadata.labels['jobset.sigs.k8s.io/jobset-name']\"}}}";
    let hosts = Vec::from_iter((0..99).map(|pod| format!("train-workers-0-{pod}"))).join(",");
    for (init, is_early) in [
        ("command: [nc, -z, train-workers-0-1.train, '22']", true),
        ("args: ['--address=http://train-workers-0-0:6379']", true),
        ("command: [sh, -c, 'for i in 0 1; do ssh train-workers-0-$i true; done']", true),
        ("command: [sh, -c, 'ping train-workers-{0..3}-0']", true),
        (&format!("env: [{from_label}], args: ['$(SET)-workers-0-0']"), true),
        (
            &format!(
                "env: [{from_label}, {{name: H, value: '$(SET)-workers-0-0'}}], command: [sh, -c, 'nc ${{H}} 22']"
            ),
            true,
        ),
        (&format!("env: [{{name: ALL, value: '{hosts}'}}], command: [sh, -c, 'wait-for $ALL']"), true),
        ("command: [sh, -c, 'nc $FROM_A_CONFIG_MAP-workers-0-0 22']", true),
        ("command: [bash, -c, 'echo >/dev/tcp/train-workers-0-0/22']", true),
        ("command: [aws, s3, sync, 's3://bucket/train-workers-$INDEX', /data/train-workers-0]", false),
        ("env: [{name: H, value: train-workers-0-0}], command: [fetch]", false),
        (
            "command: [nc, pretrain-workers-0-0, other-train-workers-0-0, train-workers-data, train-head-0-0]",
            false,
        ),
        ("env: [{name: SET, value: other}], args: ['$(SET)-workers-0-0']", false),
        ("restartPolicy: Always, command: [nc, train-workers-0-0]", false),
    ] {
        let mut jobset = with_init(init);
        let warnings = on_create(&mut jobset, &ObjectMeta::default(), &installation("agent:1")).unwrap();
        let early = ["fetch", "jobset-barrier-install", "jobset-barrier-pull-0", "jobset-barrier", "wait"];
        let expected = if is_early { &early[..] } else { &["fetch", "wait", "jobset-barrier-install"] };
        assert_eq!(init_names(pod(&jobset)), expected, "{init}");
        assert_eq!(warnings.iter().any(|it| it.contains("so the pod is held before it")), is_early, "{init}");
    }
}

#[test]
fn applying_the_manifest_again_keeps_the_gate_in_its_place() {
    let manifest = with_init("command: [nc, train-workers-0-0]");
    let (stored, mut applied) = (create(manifest.clone()).unwrap(), manifest);
    on_update(&mut applied, &stored).unwrap();
    assert_eq!((&applied, &create(stored.clone()).unwrap()), (&stored, &stored));
}

#[test]
fn a_supervised_pod_keeps_its_agent_and_is_warned() {
    let mut jobset = with_init("command: [nslookup, train-workers-0-0]");
    jobset["metadata"]["annotations"]["jobset-barrier.dev/restart"] = json!("in-place");
    let warnings = on_create(&mut jobset, &ObjectMeta::default(), &installation("agent:1")).unwrap();
    assert_eq!(init_names(pod(&jobset)), ["fetch", "wait", "jobset-barrier-install"]);
    assert!(warnings.iter().any(|it| it.contains("wait in the main container instead")), "{warnings:?}");
}

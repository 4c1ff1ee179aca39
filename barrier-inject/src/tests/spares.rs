use super::*;

const POD: &str = "initContainers: [{name: fetch, image: tools, command: [fetch]}], containers: [{name: main, image: train, \
    command: [python], args: [train.py], livenessProbe: {tcpSocket: {port: 1}}, resources: {limits: {nvidia.com/gpu: 8}}}]";

fn with_spares(mode: &str, change: &str) -> Value {
    let mut jobset = jobset(mode, POD);
    jobset["metadata"]["annotations"]["jobset-barrier.dev/spares"] = "2".into();
    let job = &mut jobset["spec"]["replicatedJobs"][0]["template"]["spec"];
    (job["parallelism"], job["completions"], job["template"]["metadata"]) =
        (4.into(), 4.into(), yaml("labels: {app: train}"));
    json_patch::merge(&mut jobset, &yaml(&format!("{{{change}}}")));
    jobset
}

#[test]
fn a_spare_asks_for_what_its_gang_does_runs_no_command_and_decides_nothing() {
    for mode in ["exec", "sidecar", "init"] {
        let jobset = create(with_spares(mode, "")).unwrap();
        let spares = &jobset["spec"]["replicatedJobs"][1];
        let template = &spares["template"]["spec"]["template"];
        let main = &template["spec"]["containers"][0];
        assert_eq!(main["command"], json!(["/run/jobset-barrier/barrier-agent", "pause"]));
        assert_eq!(
            (&main["image"], &main["resources"]),
            (&json!("train"), &pod(&jobset)["containers"][0]["resources"])
        );
        assert!(["args", "livenessProbe", "startupProbe"].iter().all(|key| main[key].is_null()));
        assert!(
            init_names(&template["spec"]).contains(&"fetch")
                && !init_names(&template["spec"]).contains(&"jobset-barrier")
        );
        assert_eq!(spares["groupName"], "spares");
        assert_eq!(template["metadata"]["labels"], json!({"jobset-barrier.dev/spare-for": "workers"}));
        assert_eq!([&spares["replicas"], &spares["template"]["spec"]["parallelism"]], [1, 2]);
        assert_eq!(
            jobset["spec"]["successPolicy"],
            json!({"operator": "All", "targetReplicatedJobs": ["workers"]})
        );
    }
    let placed =
        create(with_spares("auto", "metadata: {annotations: {jobset-barrier.dev/exclusive-topology: pool}}"))
            .unwrap();
    let spares = &placed["spec"]["replicatedJobs"][1];
    assert_eq!([&spares["replicas"], &spares["template"]["spec"]["parallelism"]], [2, 4]);
}

#[test]
fn spares_are_added_once_and_outlast_an_update_from_the_manifest() {
    let stored = create(with_spares("auto", "")).unwrap();
    assert_eq!(create(stored.clone()).unwrap(), stored);
    for mut update in [with_spares("auto", ""), stored.clone()] {
        on_update(&mut update, &stored).unwrap();
        assert_eq!(update, stored);
    }
    let mut more = with_spares("auto", "metadata: {annotations: {jobset-barrier.dev/spares: '3'}}");
    assert!(on_update(&mut more, &stored).unwrap_err().to_string().contains("spares cannot be changed"));
}

#[test]
fn where_spares_cannot_work_the_refusal_says_why() {
    let refusal = |mut jobset: Value, change: fn(&mut Installation)| {
        let mut installation = installation("agent:1");
        change(&mut installation);
        on_create(&mut jobset, &ObjectMeta::default(), &installation).unwrap_err().to_string()
    };
    let mut under_kueue = with_spares("auto", "");
    under_kueue["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["metadata"]["annotations"] =
        json!({"kueue.x-k8s.io/podset-required-topology": "rack"});
    let by_leader =
        with_spares("auto", "metadata: {annotations: {alpha.jobset.sigs.k8s.io/exclusive-topology: pool}}");
    let mut reads_the_size = with_spares("auto", "");
    let label = json!({"fieldRef": {"fieldPath": "metadata.labels['jobset.sigs.k8s.io/global-replicas']"}});
    reads_the_size["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["spec"]["containers"][0]["env"] =
        json!([{"name": "SLICES", "valueFrom": label}]);
    for (refusal, why) in [
        (refusal(reads_the_size, |_| ()), "global-replicas, which a pod reads"),
        (refusal(with_spares("auto", ""), |it| it.lacks_planner = true), "planner.enabled is false"),
        (refusal(with_spares("auto", ""), |it| it.owners_queue = Some("Kueue")), "Kueue has counted"),
        (refusal(under_kueue, |_| ()), "Kueue's topology gate"),
        (
            refusal(with_spares("auto", "spec: {startupPolicy: {startupPolicyOrder: InOrder}}"), |_| ()),
            "InOrder would wait",
        ),
        (refusal(by_leader, |_| ()), "JobSet's own exclusive-topology"),
    ] {
        assert!(
            refusal.contains(why) && refusal.ends_with("set jobset-barrier.dev/spares to 0"),
            "{refusal}"
        );
    }
}

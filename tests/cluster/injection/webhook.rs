//! Opting in, and updating a JobSet that has.

use std::fs;

use barrier_tests::{
    checkout,
    jobset::{Job, JobSet, MODES},
    lab::{run, send},
    programs::program,
    space::Space,
    until,
    webhook::Webhook,
    yaml,
};
use serde_json::json;

#[test]
fn jobsets_that_come_in_a_burst_are_injected_as_one_that_comes_alone() {
    let space = Space::new();
    let limits =
        json!([{"type": "Container", "min": {"memory": "77Mi"}, "defaultRequest": {"memory": "99Mi"}}]);
    send("POST", &space.path("limitranges"), &json!({"metadata": {"name": "a"}, "spec": {"limits": limits}}))
        .unwrap();
    space.opt_in(json!({"jobset-barrier.dev/mode": "sidecar"}));
    let jobset = yaml(&space.manifest(&JobSet::new([Job::new("w", 1, 1)]).unlabelled()));
    let path = space.path("jobsets?dryRun=All");
    let create = || send("POST", &path, &jobset).unwrap()["spec"].take();
    let alone = create();
    assert!(alone.to_string().contains("77Mi"), "{alone}");
    std::thread::scope(|scope| {
        for burst in Vec::from_iter((0..16).map(|_| scope.spawn(create))) {
            assert_eq!(burst.join().unwrap(), alone);
        }
    });
}

#[test]
fn a_namespace_opts_in_with_defaults_that_a_jobset_overrides() {
    let space = Space::new();
    space.opt_in(json!({"jobset-barrier.dev/mode": "init", "jobset-barrier.dev/timeout": "1s"}));
    let jobset = JobSet::new([Job::new("early", 1, 1), Job::new("absent", 1, 1).late()]).unlabelled();
    assert!(space.create(&jobset).to_string().contains("jobset-barrier-pull-0"));
    assert!(
        space
            .create(&jobset.clone().named("own").setting("mode", "exec").spec("suspend: true"))
            .to_string()
            .contains("--container=main")
    );
    let out = jobset
        .named("out")
        .spec("suspend: true")
        .with("metadata: {labels: {jobset-barrier.dev/enabled: 'false'}}");
    assert!(!space.create(&out).to_string().contains("barrier-agent"));
    assert!(space.event("TimedOut").starts_with("timed out after 1s"));
}

#[test]
fn mistakes_are_refused_or_warned_of_with_their_fix() {
    let space = Space::new();
    let jobset = JobSet::new([Job::new("w", 1, 1)]).spec("suspend: true");
    let apply = |jobset: JobSet| space.kubectl(&["apply", "-f-"], &space.manifest(&jobset));
    assert!(
        apply(jobset.clone().setting("timout", "90s"))
            .unwrap_err()
            .contains("did you mean jobset-barrier.dev/timeout?")
    );
    let misspelt =
        jobset.clone().unlabelled().with("metadata: {labels: {jobset-barrier.dev/enable: 'true'}}");
    assert!(apply(misspelt).unwrap().contains("did you mean jobset-barrier.dev/enabled?"));
    assert!(apply(jobset.clone()).unwrap_err().contains(
        "cannot be added to a JobSet that exists, as its pod templates are immutable: delete the JobSet"
    ));

    apply(jobset.named("held")).unwrap();
    let annotate = |setting| space.kubectl(&["annotate", "--overwrite", "jobset/held", setting], "");
    assert!(annotate("jobset-barrier.dev/timeout=90").unwrap_err().contains("write 90s for seconds"));
    assert!(annotate("jobset-barrier.dev/mode=init").unwrap_err().contains("cannot be changed"));
}

#[test]
fn the_offline_injection_is_the_webhooks() {
    let space = Space::new();
    let tricky = "args: ['y', 'no', '0644', '1e3', '1_000', '0x1F', '1:30', '2026-01-01', '~', '', ' a', \"a\\n  b\\n\\n\", '# c', '<<', '=']";
    let jobs = MODES.map(|mode| Job::new(mode, 1, 1).setting("mode", mode).main(tricky));
    let manifest = space.manifest(&JobSet::new(jobs).spec("suspend: true"));
    let offline = run(program("kubectl-barrier").args(["inject", "-f", "-"]), &manifest).unwrap();
    let admitted = |manifest: &str| {
        yaml(&space.kubectl(&["create", "--dry-run=server", "-ojson", "-f-"], manifest).unwrap())["spec"]
            .clone()
    };
    assert_eq!(admitted(&offline), admitted(&manifest));
    space.kubectl(&["apply", "-f-"], &offline).unwrap();
    space.kubectl(&["apply", "-f-"], &offline).unwrap();
}

#[test]
fn the_examples_run() {
    let space = Space::new();
    let examples: Vec<_> =
        fs::read_dir(checkout("deploy/examples")).unwrap().map(|entry| entry.unwrap().path()).collect();
    let mut names = Vec::new();
    for example in examples {
        // A directory is a whole job, with a scenario of its own.
        if example.is_dir() {
            continue;
        }
        let text = fs::read_to_string(&example).unwrap();
        // Those that need special nodes are run by the scenarios that make them.
        if text.contains("exclusive-topology") {
            continue;
        }
        let text = text.replace("image: busybox:1", "image: lab/busybox:1").replace(
            "              containers:",
            "              nodeSelector: {pool: shared}\n              containers:",
        );
        space.kubectl(&["create", "-f-"], &text).unwrap();
        names.push(example.file_stem().unwrap().to_str().unwrap().to_owned());
    }
    assert!(names.len() >= 3);
    for name in names {
        space.ends(&name, "Completed");
        let logs = space
            .kubectl(
                &["logs", "--container=main", &format!("--selector=jobset.sigs.k8s.io/jobset-name={name}")],
                "",
            )
            .unwrap();
        assert!(
            logs.lines().any(|line| line.contains("rank 0 of ") && !line.starts_with("released")),
            "{name}: {logs}"
        );
    }
}

#[test]
fn a_label_that_a_later_webhook_adds_is_reported_with_the_fix() {
    let space = Space::new();
    let label =
        json!([{"op": "add", "path": "/metadata/labels", "value": {"jobset-barrier.dev/enabled": "true"}}]);
    let _later = Webhook::patching_jobsets(&space, &label);
    let jobset = JobSet::new([Job::new("w", 1, 1)]).unlabelled();
    let dry_run =
        || space.kubectl(&["create", "--dry-run=server", "-oyaml", "-f-"], &space.manifest(&jobset));
    until("the later webhook", || dry_run().unwrap_or_else(|error| error), |out| out.contains("enabled: "));
    assert!(!space.create(&jobset).to_string().contains("barrier-agent"));
    for message in [space.event("NotInjected"), space.barrier("status train").unwrap_err()] {
        assert!(message.contains("but no barrier") && message.contains("label its Namespace"), "{message}");
    }

    space.opt_in(json!({}));
    space.create(&JobSet::one_late().unlabelled().named("again"));
    space.status_of("again", "a held pod", |status| status.arrived == 1);
    assert_eq!(space.events("NotInjected").len(), 1);
}

#[test]
fn a_quota_that_would_keep_a_gang_waiting_is_named_at_once() {
    let space = Space::new();
    let quota = json!({"metadata": {"name": "team"}, "spec": {"hard": {"configmaps": 0, "pods": 1}}});
    send("POST", &space.path("resourcequotas"), &quota).unwrap();
    let jobset = JobSet::new([Job::new("w", 1, 2)]);
    let create = |jobset: &JobSet, dry_run| {
        space.kubectl(&["create", dry_run, "-f-"], &space.manifest(jobset)).unwrap_or_else(|error| error)
    };
    let refusal = until(
        "the quota",
        || create(&jobset, "--dry-run=server"),
        |out| out.contains("exceeded quota: team"),
    );
    assert!(refusal.contains("its pods need the ConfigMap jobset-barrier"), "{refusal}");
    space.create(&jobset.clone().named("control").unlabelled());
    space.ends("control", "Completed");

    space.patch("resourcequotas/team", json!({"spec": {"hard": {"configmaps": 2}}}));
    let warning = until("the raise", || create(&jobset, "--dry-run=none"), |out| out.contains("created"));
    assert!(warning.contains("needs 2 pod slots at once") && warning.contains("raise that"), "{warning}");
    space.patch("resourcequotas/team", json!({"spec": {"hard": {"pods": 2}}}));
    space.ends("train", "Completed");
}

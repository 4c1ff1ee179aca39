//! Opting in, and updating a JobSet that has.

use std::{fs, process::Command};

use barrier_k8s::barrier::Phase;
use barrier_tests::{
    checkout, eventually,
    jobset::{Job, JobSet, MODES},
    lab::{self, PRODUCT, run, send},
    programs::program,
    space::{Space, learnt},
    until, yaml,
};
use serde_json::{Value, json};

fn in_every_mode() -> JobSet {
    JobSet::new(MODES.map(|mode| Job::new(mode, 1, 1).setting("mode", mode)))
}

/// Without the empty fields that JobSet's own webhook adds on create.
fn templates(space: &Space, jobset: &str) -> Value {
    yaml(
        &space.get(&format!("jobsets/{jobset}"))["spec"]["replicatedJobs"]
            .to_string()
            .replace(r#","resources":{}"#, ""),
    )
}

fn opt_in(space: &Space, annotations: Value) {
    let patch =
        json!({"metadata": {"labels": {"jobset-barrier.dev/enabled": "true"}, "annotations": annotations}});
    send("PATCH", &format!("/api/v1/namespaces/{}", space.namespace), &patch).unwrap();
    // The API server matches namespaces against a cache of its own.
    let probe = space.manifest(&JobSet::new([Job::new("w", 1, 1)]).unlabelled());
    until(
        "the opt-in",
        || space.kubectl(&["create", "--dry-run=server", "-oyaml", "-f-"], &probe).unwrap(),
        |out| out.contains("barrier-agent"),
    );
}

#[test]
fn a_namespace_opts_in_with_defaults_that_a_jobset_overrides() {
    let space = Space::new();
    opt_in(&space, json!({"jobset-barrier.dev/mode": "init", "jobset-barrier.dev/timeout": "1s"}));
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

/// Gives the agent's image another name for the same bytes, and returns that.
fn upgrade_agent_image() -> String {
    let deployment = format!("/apis/apps/v1/namespaces/{PRODUCT}/deployments/{PRODUCT}");
    let image = lab::get(&deployment)["spec"]["template"]["spec"]["containers"][0]["image"]
        .as_str()
        .unwrap()
        .to_owned();
    let repository =
        if image.starts_with("library/") { PRODUCT.to_owned() } else { format!("library/{PRODUCT}") };
    let mut helm = Command::new("helm");
    helm.args([
        "upgrade",
        PRODUCT,
        "--namespace",
        PRODUCT,
        "--reuse-values",
        "--set",
        &format!("image.repository={repository}"),
    ]);
    run(helm.arg(checkout("deploy/helm/jobset-barrier")), "").unwrap();
    lab::kubectl(PRODUCT, &["rollout", "status", "deployment", PRODUCT], "").unwrap();
    lab::await_servers(2);
    format!("{repository}:{}", image.rsplit(':').next().unwrap())
}

#[test]
fn every_way_of_applying_again_wraps_once_also_after_an_upgrade() {
    let space = Space::alone();
    let ways = [
        ("client", &["apply", "-f-"][..]),
        ("server", &["apply", "--server-side", "--force-conflicts", "-f-"]),
    ];
    let apply = |(name, arguments): (&str, &[&str]), revision: u32, suspend: bool| {
        let jobset = in_every_mode()
            .named(name)
            .spec(&format!("suspend: {suspend}"))
            .with(&format!("metadata: {{annotations: {{revision: '{revision}'}}}}"));
        space.kubectl(arguments, &space.manifest(&jobset)).unwrap();
        templates(&space, name)
    };
    let stored = ways.map(|way| apply(way, 1, true));
    assert_eq!(ways.map(|way| apply(way, 2, true)), stored);
    let copy_as = |name: &str| {
        let copy = space
            .kubectl(&["get", "jobset/client", "-oyaml"], "")
            .unwrap()
            .replace("\n  name: client\n", &format!("\n  name: {name}\n"));
        space.kubectl(&["create", "-f-"], &copy).unwrap();
        templates(&space, name)
    };
    assert_eq!(copy_as("before"), stored[0]);

    // A gang waits through the rolling upgrade.
    let waiting = space.sibling();
    waiting.create(&JobSet::new([Job::new("early", 1, 1), Job::new("last", 1, 1).late()]));
    waiting.waiting(1, 2);
    let image = upgrade_agent_image();
    waiting.open_to_start("train", 0, 2);
    assert_eq!(waiting.restarts(), 0);

    let copy = copy_as("after");
    assert_eq!(copy[0]["template"]["spec"]["template"]["spec"]["initContainers"][0]["image"], image);
    assert_eq!(
        copy.to_string().matches("barrier-agent").count(),
        stored[0].to_string().matches("barrier-agent").count()
    );
    assert_eq!(ways.map(|way| apply(way, 3, false)), stored);
    space.patch("jobsets/after", json!({"spec": {"suspend": false}}));
    assert_eq!(learnt(&space.started(9), "RANK"), [0, 0, 0, 1, 1, 1, 2, 2, 2]);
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
fn without_a_server_the_cluster_goes_on_and_an_operator_can_let_pods_go() {
    let space = Space::alone();
    let held = JobSet::new([Job::new("early", 1, 1), Job::new("absent", 1, 1).late()]);
    space.create(&held);
    space.create(&in_every_mode().named("idle").spec("suspend: true"));
    space.waiting(1, 2);
    space.status_of("idle", "suspension", |status| status.phase == Phase::Suspended);

    struct Restore;
    impl Drop for Restore {
        fn drop(&mut self) {
            lab::scale_servers(2);
        }
    }
    let _restore = Restore;
    lab::scale_servers(0);
    let create =
        |jobset: JobSet| space.kubectl(&["create", "-f-"], &space.manifest(&jobset.spec("suspend: true")));
    eventually("the webhook to be down", || {
        create(held.clone().with("metadata: {name: null, generateName: refused-}")).err().ok_or(())
    });
    create(held.named("plain").unlabelled()).unwrap();
    space.patch("jobsets/idle", json!([{"op": "add", "path": "/spec/replicatedJobs/0/template/spec/template/spec/nodeSelector/pool", "value": "nowhere"}]));
    space.patch("jobsets/idle", json!({"spec": {"suspend": false}}));
    space.patch("jobsets/idle", json!({"spec": {"suspend": true}}));
    space.kubectl(&["delete", "jobset/idle", "--cascade=foreground"], "").unwrap();

    space.started(0);
    space.patch("configmaps/jobset-barrier", json!({"data": {"bypass": "train"}}));
    assert!(!space.started(1)[0].0.contains_key("BARRIER_RANK"));
}

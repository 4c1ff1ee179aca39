//! What an operator sees and does through kubectl.

use std::{collections::BTreeSet, fs};

use barrier_kube::api::barrier::Phase;
use barrier_tests::{
    jobset::{Job, JobSet},
    lab::{self, run},
    nodes::Nodes,
    programs::{Process, program},
    space::{Space, learnt},
    until, yaml,
};
use serde_json::json;

fn one_late() -> JobSet {
    JobSet::new([Job::new("early", 1, 2).staying(), Job::new("late", 1, 1).late().staying()])
}

#[test]
fn watch_and_kubectl_wait_end_on_the_release_and_the_timeline_names_the_last_pod() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    nodes.real("a", 1);
    let jobs =
        [Job::new("early", 1, 2), Job::new("late", 1, 1).late()].map(|job| nodes.host(job.staying(), 3));
    space.create(
        &JobSet::new(jobs).setting("exclusive-topology", "pool").setting("exclusive-scope", "jobset"),
    );
    let mut watch = Process::spawn(&mut space.plug_in("watch train"));
    until(
        "the count",
        || watch.stdout(),
        |shown| shown.contains("2 of 3 pods arrived\n  late-0   1 in an init container"),
    );
    space.explains("train", &["jobset", &format!("pool={}", nodes.unique("a"))]);
    let table =
        space.kubectl(&["get", "barriers"], "").unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        table.starts_with("NAME PHASE ARRIVED EXPECTED SPARES AGE MESSAGE train Waiting 2 3 "),
        "{table}"
    );
    assert!(table.contains("missing: late-0 (1 in an init container)"), "{table}");
    let timeline = || yaml(&space.barrier("timeline train -o json").unwrap())[0].clone();
    until("accelerator time to add up", timeline, |course| {
        course["acceleratorSecondsHeld"].as_i64() >= Some(8)
    });

    space.open("train");
    space.kubectl(&["wait", "--for=condition=Released", "--timeout=150s", "barrier/train"], "").unwrap();
    assert_eq!(watch.exit_code(), 0);
    assert!(watch.stdout().contains("train: released in round 1") && !watch.stdout().contains('\x1b'));
    let (course, late) = (timeline(), space.pod("train-late"));
    assert_eq!(course["lastToArrive"], lab::name(&late));
    assert!(course["slices"][0]["heldMs"].as_i64() > course["slices"][1]["heldMs"].as_i64(), "{course}");

    let picture = tempfile::NamedTempFile::new().unwrap();
    space.barrier(&format!("timeline jobset/train --svg {}", picture.path().display())).unwrap();
    assert!(fs::read_to_string(picture.path()).unwrap().contains(lab::name(&late)));
    assert!(space.barrier("status -A").unwrap().contains(&format!("{}/train: released", space.namespace)));
    assert_eq!(yaml(&space.barrier("status -o yaml").unwrap())["items"][0]["status"]["phase"], "Released");
    assert!(space.barrier("status absent").unwrap_err().contains("has no JobSet \"absent\""));
    let complete = |words: &[&str]| run(program("kubectl_complete-barrier").args(words), "").unwrap();
    assert_eq!(complete(&["watch", "-n", &space.namespace, "t"]), "train\n:4\n");
    assert_eq!(
        [complete(&["ti"]), complete(&["status", "-o", "j"]), complete(&["release", "--by"])],
        ["timeline\n:4\n", "json\n:4\n", "--bypass\n:4\n"]
    );
}

#[test]
fn release_needs_the_right_and_lets_those_go_who_wait() {
    let space = Space::new();
    space.create(&one_late());
    space.waiting(2, 3);
    let grant = |role: &str| {
        space.kubectl(&["create", "rolebinding", role, "--clusterrole", role, "--user=ada"], "").unwrap()
    };
    let mut config = yaml(&fs::read_to_string(std::env::var("KUBECONFIG").unwrap()).unwrap());
    config["users"][0]["user"]["as"] = json!("ada");
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(file.path(), config.to_string()).unwrap();
    let release =
        || space.barrier(&format!("release train --reason=enough --kubeconfig={}", file.path().display()));

    space.kubectl(&["create", "role", "jobsets", "--verb=get", "--resource=jobsets"], "").unwrap();
    space.kubectl(&["create", "rolebinding", "jobsets", "--role=jobsets", "--user=ada"], "").unwrap();
    grant("jobset-barrier-view");
    until("a refusal", release, |done| done.as_ref().is_err_and(|error| error.contains("cannot patch")))
        .unwrap_err();
    space.started(0);
    grant("jobset-barrier-override");
    assert_eq!(
        until("the release", release, Result::is_ok).unwrap(),
        "train: released round 1 with 2 of 3 pods\n"
    );
    assert_eq!(learnt(&space.started(2), "SIZE"), [3, 3]);
    assert!(space.event("Overridden").ends_with("without 1 more, on an operator's order: ada: enough"));
    assert_eq!(space.phase(Phase::Released).arrived, 2);
    assert!(release().unwrap_err().contains("no round is open"));
    assert_eq!(learnt(&space.open_to_start("train", 2, 1), "ROUND"), [2]);
}

#[test]
fn abort_fails_one_attempt_and_watch_fails_with_the_jobset() {
    let space = Space::new();
    space.create(&one_late().spec("failurePolicy: {maxRestarts: 1}"));
    let mut watch = Process::spawn(&mut space.plug_in("watch train"));
    for round in [1, 2] {
        space.status("the round", |status| {
            (status.phase, status.arrived, status.gangs[0].round) == (Phase::Waiting, 2, round)
        });
        assert!(space.barrier("abort train").unwrap().contains(&format!("aborted round {round}")));
    }
    assert_eq!(space.ends("train", "Failed")["status"]["restarts"], 1);
    assert_eq!((watch.exit_code(), &*space.event("Aborted")), (1, "aborted by an operator: admin"));
    assert!(watch.stderr().contains("aborted by an operator") && space.starts().is_empty());
}

#[test]
fn status_writes_are_batched_and_end_on_the_true_count_and_metrics_show_the_wait() {
    let space = Space::new();
    let since = space.get("barriers")["metadata"]["resourceVersion"].as_str().unwrap().to_owned();
    let started = std::time::Instant::now();
    // In the queue, its status would also change when another scenario's gang restarts on these nodes.
    let jobs = [Job::new("early", 3, 3), Job::new("late", 1, 1).late()];
    space.create(&JobSet::new(jobs).setting("admission", "off"));
    space.waiting(9, 10);
    space.explains("train", &["in an init container"]);
    let missing = || lab::metric(&lab::leader(), "missing_seats{cause=\"InitRunning\"}");
    until("the leader's metrics", missing, |seats| *seats >= Some(1.0));

    // The watch stays open for some seconds in which nothing changes.
    let settled = space.get("barriers/train");
    let seconds = started.elapsed().as_secs() as usize + 1;
    let path = space.path(&format!("barriers?watch=1&timeoutSeconds=5&resourceVersion={since}"));
    let changes = space.kubectl(&["get", "--raw", &path], "").unwrap();
    let statuses: Vec<_> = changes
        .lines()
        .map(|line| yaml(line)["object"]["status"].to_string())
        .filter(|status| status != "null")
        .collect();
    assert!(
        statuses.len() <= seconds && BTreeSet::from_iter(&statuses).len() > 1,
        "{} writes in {seconds} s",
        statuses.len()
    );
    assert_eq!(space.get("barriers/train"), settled);
}

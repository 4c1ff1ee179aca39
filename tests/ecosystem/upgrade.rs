//! From each released commit to the checkout, with JobSets in every state.

use barrier_kube::api::barrier::Phase;
use barrier_tests::{
    history::is_bound,
    jobset::{Job, JobSet, MODES},
    lab::{self, LEDGER, containers, get, name},
    nodes::Nodes,
    placement::{TAINT, pools},
    released::{self, CA_SECRET, Released, assert_golden_shapes},
    space::{Space, Start, learnt},
    until,
    watch::Watch,
    yaml,
};
use serde_json::{Value, json};

const CLIENT_SIDE: &[&str] = &["apply", "-f-"];
const SERVER_SIDE: &[&str] = &["apply", "--server-side", "-f-"];

#[test]
fn jobsets_that_run_wait_or_queue_live_through_an_upgrade_from_each_released_commit() {
    released::commits().iter().for_each(|commit| upgrade_from(commit));
}

fn upgrade_from(commit: &str) {
    let running = Space::alone();
    let released = Released::install(commit);
    let (held, queued, nodes) = (running.sibling(), running.sibling(), Nodes::new(&running));

    // The released version runs one JobSet in the only pool, queues a second, and holds a third.
    nodes.real("a", 1);
    let originals = [
        (&running, CLIENT_SIDE, in_a_pool(&nodes)),
        (&queued, SERVER_SIDE, in_a_pool(&nodes)),
        (&held, CLIENT_SIDE, every_mode_and_one_late()),
    ];
    apply(&originals[0]);
    let running_pods = Untouched::once_running(&running);
    let stored_specs = originals.each_ref().map(apply);
    assert_eq!(pools(&running, &nodes, "train", 2), ["a"]);
    is_queued(&queued);
    held.waiting(3, 4);
    assert_golden_shapes(&held);
    let ledger = Watch::begin(LEDGER);
    let running_claim = Claimed::watch(&running, &nodes, "a");
    let shared =
        [CA_SECRET.to_owned(), held.path("configmaps/jobset-barrier")].map(|path| Watch::begin(&path));

    released.upgrade();
    await_takeover();
    assert_eq!(originals.each_ref().map(apply), stored_specs);
    is_queued(&queued);
    held.waiting(3, 4);
    assert_eq!(agent_images(&held), [released::IMAGE; 4]);
    let starts = held.open_to_start("train", 0, 4);
    assert_eq!(
        ["exec", "sidecar", "init", "late"].map(|job| rank(&starts, &format!("train-{job}-"))),
        ["0", "1", "2", "3"]
    );
    assert_eq!(
        (learnt(&starts, "ROUND"), learnt(&starts, "SIZE"), held.restarts()),
        (vec![1; 4], vec![4; 4], 0)
    );

    nodes.real("b", 1);
    let first_round = queued.started(2);
    assert_eq!(pools(&queued, &nodes, "train", 2), ["b"]);
    assert_eq!((learnt(&first_round, "RANK"), learnt(&first_round, "ROUND")), (vec![0, 1], vec![1, 1]));
    let queued_claim = Claimed::watch(&queued, &nodes, "b");

    // Two more, which the new version injects.
    let (new_held, new_queued) = (running.sibling(), running.sibling());
    new_held.create(&every_mode_and_one_late());
    new_queued.create(&in_a_pool(&nodes));
    new_held.waiting(3, 4);
    is_queued(&new_queued);
    assert_eq!(agent_images(&new_held), vec![lab::image(); 4]);
    [&running, &held, &queued].iter().for_each(|space| drop(space.phase(Phase::Released)));
    for (space, words) in [
        (&running, "released in round 1"),
        (&held, "released in round 1"),
        (&queued, &format!("pool={}", nodes.unique("b"))),
        (&new_held, "3 of 4 pods arrived"),
        (&new_queued, "2 with no domain"),
    ] {
        until(
            &format!("the released plug-in to say {words:?}"),
            || released.barrier(space, "status train").unwrap(),
            |text| text.contains(words),
        );
    }
    let all = released.barrier(&running, "status -A").unwrap();
    for space in [&running, &held, &queued, &new_held, &new_queued] {
        assert!(all.contains(&format!("{}/train", space.namespace)), "{all}");
    }

    running_claim.assert_shown();
    queued_claim.assert_shown();
    running_pods.assert_so();
    running_claim.assert_kept(&ledger);
    queued_claim.assert_kept(&ledger);
    // A version changes with every write.
    shared
        .iter()
        .for_each(|watch| watch.assert_constant(|object| object["metadata"]["resourceVersion"].clone()));

    // The Job is NonIndexed, so only the released server's record says which rank is free and which round is next.
    let starts = running.starts();
    running.delete_pod(&starts.iter().find(|start| &start["BARRIER_RANK"] == "1").unwrap()["POD"]);
    let replacement = running.started(3).remove(2);
    assert_eq!(
        (&replacement["BARRIER_RANK"], &replacement["BARRIER_ROUND"], running.restarts()),
        ("1", "2", 0)
    );
    assert_eq!(learnt(&new_held.open_to_start("train", 0, 4), "RANK"), [0, 1, 2, 3]);
    is_queued(&new_queued);

    // The new server also ends a claim that the released one made, and hands its domain on.
    running.delete("jobsets/train");
    assert_eq!(learnt(&new_queued.started(2), "RANK"), [0, 1]);
    assert_eq!(pools(&new_queued, &nodes, "train", 2), ["a"]);
}

/// Two pods that take half of a pool's one node, so that only the claim keeps a second such JobSet out.
fn in_a_pool(nodes: &Nodes) -> JobSet {
    let job = Job::new("w", 1, 2).job("completionMode: NonIndexed").staying();
    JobSet::new([nodes.host(job, 4)]).setting("exclusive-topology", "pool").setting("rejoin", "alone")
}

fn every_mode_and_one_late() -> JobSet {
    let early = MODES.map(|mode| Job::new(mode, 1, 1).setting("mode", mode));
    JobSet::new(early.into_iter().chain([Job::new("late", 1, 1).late()]).map(Job::staying))
}

/// Returns the spec as it is then stored, without the empty fields that JobSet's own webhook adds on create.
#[track_caller]
fn apply((space, arguments, jobset): &(&Space, &[&str], JobSet)) -> Value {
    space.kubectl(arguments, &space.manifest(jobset)).unwrap();
    let spec = space.get("jobsets/train")["spec"].to_string();
    yaml(&spec.replace(r#","resources":{}"#, "").replace(r#""metadata":{},"#, ""))
}

/// Waits until one of the servers that run now leads, and has written its epoch to the ledger.
fn await_takeover() {
    let path = "/apis/coordination.k8s.io/v1/namespaces/jobset-barrier/leases/jobset-barrier";
    let is_held = |lease: &Value| lab::servers().iter().any(|server| lease["holderIdentity"] == name(server));
    let lease = until("a new server to hold the Lease", || get(path)["spec"].take(), is_held);
    let acquired: jiff::Timestamp = lease["acquireTime"].as_str().unwrap().parse().unwrap();
    until("its epoch", || get(LEDGER), |ledger| ledger["spec"]["epoch"] == acquired.as_microsecond());
}

#[track_caller]
fn is_queued(space: &Space) {
    space.phase(Phase::Queued);
    let pods = until("both pods", || space.list("pods"), |pods| pods.len() == 2);
    assert!(!pods.iter().any(is_bound) && space.starts().is_empty(), "{pods:#?}");
}

/// For each pod, the image of the first container that is not the scenario's own.
fn agent_images(space: &Space) -> Vec<String> {
    let image = |pod: &Value| {
        let mut images = pod["spec"]["initContainers"].as_array().unwrap().iter().map(|init| &init["image"]);
        images.find(|image| *image != lab::WITNESS).unwrap().as_str().unwrap().to_owned()
    };
    space.list("pods").iter().map(image).collect()
}

#[track_caller]
fn rank<'a>(starts: &'a [Start], prefix: &str) -> &'a str {
    &starts.iter().find(|start| start["POD"].starts_with(prefix)).unwrap()["BARRIER_RANK"]
}

/// A running gang of two, whose pods and containers must stay the very same.
struct Untouched<'a> {
    space: &'a Space,
    before: Vec<Value>,
}

impl<'a> Untouched<'a> {
    fn once_running(space: &'a Space) -> Self {
        space.started(2);
        let is_ready = |pod: &Value| pod["status"]["containerStatuses"][0]["ready"] == true;
        until("both pods to be ready", || space.list("pods"), |pods| pods.iter().all(is_ready));
        Self { space, before: Self::lives(space) }
    }

    fn assert_so(&self) {
        assert_eq!(Self::lives(self.space), self.before);
        assert_eq!((self.space.starts().len(), self.space.restarts()), (2, 0));
        let status = self.space.phase(Phase::Released);
        assert_eq!((status.gangs[0].round, status.arrived), (1, 2));
    }

    fn lives(space: &Space) -> Vec<Value> {
        let life = |pod: &Value| {
            let states: Vec<_> =
                containers(pod).map(|status| [&status["containerID"], &status["state"]]).collect();
            json!([pod["metadata"]["uid"], pod["metadata"]["deletionTimestamp"], states])
        };
        space.list("pods").iter().map(life).collect()
    }
}

/// A JobSet's claim on a pool of one node, which must not lapse even for a moment.
struct Claimed {
    jobset: String,
    node: Watch,
    barrier: Watch,
}

impl Claimed {
    fn watch(space: &Space, nodes: &Nodes, pool: &str) -> Self {
        let (jobset, pool) = (format!("{}/train", space.namespace), nodes.unique(pool));
        let node = lab::list(&format!("/api/v1/nodes?labelSelector=pool={pool}")).remove(0);
        assert_eq!(node["metadata"]["annotations"]["jobset-barrier.dev/claimed-by"], format!("{jobset} w-0"));
        assert_eq!(node["spec"]["taints"][0]["effect"], "NoSchedule");
        space.status("the domain", |status| status.domains.iter().map(|domain| &domain.value).eq([&pool]));
        let node = Watch::begin(&format!("/api/v1/nodes/{}", name(&node)));
        Self { jobset, node, barrier: Watch::begin(&space.path("barriers/train")) }
    }

    fn assert_shown(&self) {
        self.barrier.assert_constant(|barrier| barrier["status"]["domains"].clone());
    }

    fn assert_kept(&self, ledger: &Watch) {
        self.node.assert_constant(|node| {
            let claimed_by = &node["metadata"]["annotations"]["jobset-barrier.dev/claimed-by"];
            json!([node["metadata"]["labels"], claimed_by, node["spec"]["taints"][0]["effect"]])
        });
        let taints = self.node.versions().pop().unwrap()["spec"]["taints"].take();
        assert_eq!((&taints[0]["key"], &taints[1]), (&json!(TAINT), &Value::Null));

        // A claim that was dropped and made again would have another `since`.
        let claim = |ledger: &Value| {
            let entry =
                ledger["spec"]["jobSets"].as_array()?.iter().find(|entry| entry["name"] == self.jobset)?;
            let claim = entry["claims"].get(0)?;
            Some(["owner", "key", "value", "since"].map(|field| claim[field].clone()))
        };
        let mut claims: Vec<_> = ledger.versions().iter().map(claim).skip_while(Option::is_none).collect();
        claims.dedup();
        assert_eq!(claims.len(), 1, "the claim of {} went through: {claims:#?}", self.jobset);
    }
}

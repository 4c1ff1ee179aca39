//! The leader and the API server fail at the worst moments. No start is early, no gang splits, and no
//! container restarts.

use std::{thread::sleep, time::Duration};

use barrier_kube::api::barrier::Phase;
use barrier_tests::{
    cut::Cut,
    jobset::{Job, JobSet},
    lab::{self, PRODUCT, lab},
    nodes::Nodes,
    placement::{await_placeholders, by_pool, pools},
    space::{Space, learnt, pods_of},
    until,
};
use serde_json::Value;

fn kill_leader() {
    let lease = || lab::get(&format!("/apis/coordination.k8s.io/v1/namespaces/{PRODUCT}/leases/{PRODUCT}"));
    let (leader, term) = (lab::leader(), lease()["spec"]["acquireTime"].clone());
    lab::signal(&leader, "server", "KILL");
    until("the next leader", lease, |lease| lease["spec"]["acquireTime"] != term);
    lab::await_servers(2);
}

#[test]
fn the_leader_is_killed_before_during_and_after_a_release() {
    let space = Space::alone();
    space.create(&JobSet::new(
        [Job::new("deaf", 1, 1), Job::new("early", 1, 1), Job::new("late", 1, 1).late()].map(Job::staying),
    ));
    space.waiting(2, 3);
    // The next leader takes these placeholders over, and deletes them when the pool comes.
    let (growing, uids) = (space.sibling(), |pods: Vec<Value>| {
        Vec::from_iter(pods.iter().map(|pod| pod["metadata"]["uid"].clone()))
    });
    let nodes = Nodes::new(&growing);
    growing.create(&by_pool(&nodes, 1));
    let placeholders = uids(await_placeholders(&growing, 2));
    kill_leader();
    space.waiting(2, 3);
    assert_eq!(uids(await_placeholders(&growing, 2)), placeholders);
    nodes.bare("a", 2);
    pools(&growing, &nodes, "train", 2);
    await_placeholders(&growing, 0);

    // It is still counted, and its release is lost on the way, so the leader dies having told only some.
    let deaf = space.pod("train-deaf");
    let log = || space.kubectl(&["logs", lab::name(&deaf), "--container=main", "--tail=2"], "").unwrap();
    until("it to be seated again", log, |log| log.contains("2 of 3 arrived"));
    let cut = Cut::to(&deaf);
    space.open_to_start("train", 0, 2);
    kill_leader();
    space.started(2);
    drop(cut);
    let starts = space.started(3);
    assert_eq!((learnt(&starts, "ROUND"), learnt(&starts, "RANK")), (vec![1, 1, 1], vec![0, 1, 2]));

    kill_leader();
    space.end("all", 0);
    space.ends("train", "Completed");
    assert_eq!(
        (space.phase(Phase::Finished).gangs[0].round, space.started(3).len(), space.restarts()),
        (1, 3, 0)
    );
}

#[test]
fn agents_leave_a_leader_that_is_cut_off() {
    let space = Space::alone();
    space.create(&JobSet::one_late());
    space.waiting(1, 2);
    let cut = Cut::off(&lab::leader());
    space.open_to_start("train", 0, 2);
    assert_eq!(space.restarts(), 0);
    drop(cut);
    lab::await_servers(2);
}

#[test]
fn nobody_starts_while_the_api_server_is_down_for_a_minute_and_its_new_key_is_trusted() {
    let space = Space::alone();
    space.create(&JobSet::one_late());
    space.waiting(1, 2);
    let restarts = || {
        lab::servers()
            .iter()
            .map(|server| server["status"]["containerStatuses"][0]["restartCount"].clone())
            .collect::<Vec<_>>()
    };
    let before = restarts();
    lab(&["api", "stop"]);
    space.open("train");
    // The length of the fault, not a wait for anything.
    sleep(Duration::from_secs(60));
    let early = space.starts();
    lab(&["api", "start"]);
    assert!(early.is_empty(), "{early:?}");
    assert_eq!(learnt(&space.started(2), "ROUND"), [1, 1]);
    lab::await_servers(2);
    assert_eq!((space.restarts(), restarts()), (0, before));

    space.create(&JobSet::new([Job::new("w", 2, 1)]).named("rotated"));
    space.ends("rotated", "Completed");
    assert_eq!(lab::metric(&lab::leader(), "api_writes_total{resource=\"tokenreviews\"}"), Some(0.0));
}

#[test]
fn a_crash_in_an_outage_restarts_the_gang_in_place_afterwards_and_a_failover_meanwhile_splits_nothing() {
    let space = Space::alone();
    space.create(&JobSet::new([Job::new("w", 1, 3).staying()]).in_place());
    let original = space.started(3);
    space.health("True", "NoPodLost");
    let outage = lab::Outage::begin();
    space.end(&original[1]["POD"], 9);
    let log = |start: usize| space.log(&original[start]["POD"]);
    until("it to look for a coordinator", || log(1), |log| log.contains("retrying"));
    assert!(!log(0).contains("stopping"));

    // It holds the restart open.
    let frozen = space.pod(&original[2]["POD"]);
    lab::signal(&frozen, "main", "STOP");
    drop(outage);
    space.waiting(2, 3);
    kill_leader();
    space.started(3);
    lab::signal(&frozen, "main", "CONT");
    let again = space.started(6).split_off(3);
    assert_eq!((learnt(&again, "ROUND"), pods_of(&again)), (vec![2, 2, 2], pods_of(&original)));
    assert_eq!(space.ended_rounds(1)[0].suspects[0].pod, original[1]["POD"]);
}

//! Commands that are stopped, or that finish, while the leader changes or none runs.

use barrier_tests::{
    jobset::{Job, JobSet},
    lab::{self, Outage, PRODUCT, name},
    space::Space,
    until,
};

#[test]
fn with_no_coordinator_a_gang_that_has_succeeded_completes_though_one_of_its_pods_is_evicted() {
    let space = Space::alone();
    let probe = "livenessProbe: {tcpSocket: {port: 8000}, periodSeconds: 1, failureThreshold: 1, initialDelaySeconds: 2, timeoutSeconds: 30}";
    let job = Job::new("w", 1, 2).staying().env("SERVE", "8000").main(probe);
    let job = job.job("backoffLimit: 0").pod("restartPolicy: Never, terminationGracePeriodSeconds: 30");
    space.create(&JobSet::new([job]).in_place());
    let evicted = space.started(2)[1]["POD"].to_owned();
    let _outage = Outage::begin();
    space.end("all", 0);
    until("it to succeed", || space.log(&evicted), |log| log.contains("waits for its peers"));
    space.evict(&evicted);
    space.ends("train", "Completed");
    space.started(2);
}

#[test]
fn a_new_leader_starts_no_round_beside_the_command_of_a_pod_that_was_deleted_by_force() {
    let space = Space::alone();
    // It writes until it is killed, which is long after a new leader has settled in.
    let script = "note started; [ $BARRIER_ROUND = 1 ] || await never; trap 'note signalled' TERM; while :; do note writes; sleep 0.2; done";
    let job =
        Job::new("w", 1, 1).script(script).pod("restartPolicy: Never, terminationGracePeriodSeconds: 25");
    space.create(&JobSet::new([job]).in_place());
    let (first, leader) = (space.noted("started", 1).remove(0), lab::leader());
    space.delete_pod(&first);
    space.noted("signalled", 1);
    space.kubectl(&["delete", "pod", &first, "--force", "--wait=false"], "").unwrap();
    lab::kubectl(PRODUCT, &["delete", "pod", name(&leader), "--wait=false"], "").unwrap();

    space.noted("started", 2);
    lab::await_servers(2);
    space.health("True", "NoPodLost");
    assert!(space.notes().last().unwrap().ends_with(" started"), "{:#?}", space.notes());
}

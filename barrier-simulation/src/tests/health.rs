//! What the status says once a released gang has lost a pod, and how the gang gets going again.

use barrier_core::gang::Rejoin;
use barrier_kube::{
    api::barrier::{HEALTHY, Phase},
    call::ApiCall,
};

use super::scenario::FOR_EVER;
use crate::{
    calls::Fate,
    spec::{JobSetSpec, PartSpec, jobset, placed, pods, pools},
    world::World,
};

/// Two pools of two nodes, and a JobSet that runs.
fn running(part: PartSpec, change: impl Fn(JobSetSpec) -> JobSetSpec) -> World {
    let seats = (part.slices * part.width) as usize;
    let mut world =
        World::new(pools(&["a", "b"], 2), [change(JobSetSpec { runs_for: FOR_EVER, ..jobset([part]) })], 0);
    world.kubelets.waits_for_peers = true;
    world.until(10, "it is healthy", |world| world.running(0).len() == seats && health(world).0 == "True");
    world.run(5);
    world
}

/// The condition's status and reason.
fn health(world: &World) -> (String, String) {
    let condition = world.status(0).conditions.into_iter().find(|condition| condition.type_ == HEALTHY);
    condition.map(|condition| (condition.status, condition.reason)).unwrap_or_default()
}

fn outcomes(world: &World) -> Vec<String> {
    world.status(0).history.iter().map(|round| format!("{} {}", round.round, round.outcome)).collect()
}

#[test]
fn a_node_that_is_not_ready_shows_at_once_and_no_longer_once_it_is_back() {
    let mut world = running(pods(2), |spec| spec);
    let node = world.nodes(0)[1];
    world.cluster.lose_node(node, "Unknown");
    world.until(1, "it shows", |world| health(world) == ("False".into(), "NodeNotReady".into()));
    let status = world.status(0);
    assert_eq!((status.phase, status.arrived, status.expected), (Phase::Released, 1, 2));
    assert!(
        status.message.contains(&format!("on node n{node} is lost, as the node is not ready")),
        "{world}"
    );
    assert_eq!(status.gangs[0].missing[0].cause, "NodeNotReady");

    world.cluster.lose_node(node, "True");
    world.until(2, "it is well", |world| health(world).0 == "True" && world.status(0).arrived == 2);
    assert_eq!(outcomes(&world), ["1 PodLost", "1 "]);

    world.run(2);
    world.cluster.lose_node(node, "Unknown");
    world.until(2, "it shows again", |world| health(world).0 == "False");
    assert_eq!(world.avoided(0), [""; 0], "one round counts once");
}

#[test]
fn a_restart_waits_for_a_stuck_pod_and_only_one_on_an_unreachable_node_is_forced() {
    for (ready, force_delete_after, is_forced) in
        [("Unknown", Some(20), true), ("Unknown", None, false), ("False", Some(20), false)]
    {
        let mut world =
            running(placed(1, 2), |spec| JobSetSpec { is_fragile: true, force_delete_after, ..spec });
        let (crashes, hangs) = (world.running(0)[0], world.running(0)[1]);
        let node = world.cluster.pod_origins[hangs].node.unwrap();
        world.cluster.lose_node(node, ready);
        world.kubelets.crash(&mut world.cluster, crashes);
        let stuck = format!(
            "pod s000-p0-0-{}-{hangs} is stuck Terminating on node n{node}",
            world.cluster.pod_origins[hangs].index
        );
        world.until(2, "it is named", |world| world.status(0).message.contains(&stuck));
        world.throughout(15, "it waits", |world| world.cluster.pods.get(hangs).is_some());
        world.run(30);
        assert_eq!(
            (world.pools(0) == ["b", "b"], world.events(0, "ForceDeleted").len()),
            (is_forced, is_forced.into()),
            "{world}"
        );
    }
}

#[test]
fn a_refused_forced_deletion_is_quoted() {
    let mut world = running(pods(1), |spec| JobSetSpec { force_delete_after: Some(1), ..spec });
    world.interfere(Fate::Refused(403), |request| matches!(request, ApiCall::ForceDeletePod(_)));
    let (pod, node) = (world.running(0)[0], world.nodes(0)[0]);
    world.cluster.lose_node(node, "Unknown");
    world.cluster.delete_pod(pod);
    world.until(5, "it is quoted", |world| {
        world.events(0, "WriteRefused").concat().contains("cannot force-delete the pod")
    });
}

#[test]
fn the_history_outlives_its_leader_and_a_new_one_finds_what_happened_meanwhile() {
    let mut world = running(pods(2), |spec| JobSetSpec { restarts_containers: true, ..spec });
    let [first, second] = world.running(0)[..] else { panic!("{world}") };
    world.kubelets.crash(&mut world.cluster, first);
    world.until(5, "it runs again", |world| outcomes(world) == ["1 PodLost", "2 "]);
    world.run(3);

    world.leader = None;
    world.kubelets.crash(&mut world.cluster, second);
    world.run(3);
    world.fail_over(&[]);
    world.until(5, "it runs again", |world| outcomes(world) == ["1 PodLost", "2 PodLost", "3 "]);
    world.run(3);

    world.leader = None;
    world.cluster.delete_pod(first);
    world.run(3);
    world.fail_over(&[]);
    world.until(5, "it runs again", |world| outcomes(world).len() == 4);
    let history = world.status(0).history;
    let firsts =
        history.iter().flat_map(|round| &round.suspects).map(|lost| (lost.rank.unwrap(), &*lost.cause));
    let rank = |pod: usize| world.cluster.pod_origins[pod].index;
    assert_eq!(
        Vec::from_iter(firsts),
        [(rank(first), "Exited"), (rank(second), "Exited"), (rank(first), "Deleted")]
    );
}

#[test]
fn pods_that_go_with_a_restart_or_an_eviction_are_not_lost() {
    let mut world = running(placed(2, 2), |spec| spec);
    world.cluster.jobsets.update(0, |jobset| jobset.status.restarts += 1);
    world.until(10, "it runs again", |world| outcomes(world).len() == 2);
    world.add_jobset(JobSetSpec { priority: 1, ..jobset([placed(2, 2)]) });
    world.until(30, "it runs again", |world| outcomes(world).len() == 3);
    assert_eq!(outcomes(&world), ["1 Restarted", "2 Preempted", "3 "]);
    assert_eq!(world.events(0, "PodLost"), [""; 0]);
}

#[test]
fn a_drained_slice_runs_again_in_the_spare_pool_under_gang_and_its_peers_run_on_under_alone() {
    for (rejoin, pools) in [(Rejoin::Gang, &["b", "b"][..]), (Rejoin::Alone, &["a"])] {
        let mut world = running(placed(1, 2), |spec| JobSetSpec { rejoin, ..spec });
        world.cluster.drain(0, true);
        world.run(10);
        assert_eq!((&*world.pools(0), world.restarts(0)), (pools, 0), "{world}");
    }
}

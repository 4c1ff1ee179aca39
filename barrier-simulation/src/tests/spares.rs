//! Spares, on a full cluster.

use std::time::Duration;

use barrier_kube::api::account::State;

use super::scenario::FOR_EVER;
use crate::{
    spec::{After, JobSetSpec, NodeSpec, PartSpec, jobset, nodes, ordinary, placed, pods, pools},
    table::Id,
    world::World,
};

const BAD_NODE: u8 = 43;

fn with_spares(part: PartSpec, spares: u32) -> JobSetSpec {
    JobSetSpec {
        runs_for: FOR_EVER,
        restart_limit: Some(9),
        bad_node_exit_code: Some(BAD_NODE),
        spares,
        ..jobset([part])
    }
}

/// Returns once its spares are ready.
fn running(
    nodes: Vec<NodeSpec>,
    spec: JobSetSpec,
    rivals: impl IntoIterator<Item = JobSetSpec>,
    seed: u64,
) -> World {
    let wanted = spec.spares as i32;
    let mut world = World::new(nodes, Vec::from_iter([spec].into_iter().chain(rivals)), seed);
    (world.kubelets.waits_for_peers, world.cluster.grace) = (true, Duration::from_secs(1));
    world.until(20, "its spares are ready", |world| world.ready_spares() == wanted);
    world.run(30);
    world
}

impl World {
    fn ready_spares(&self) -> i32 {
        self.status(0).spares.unwrap_or_default().ready
    }

    fn spare_nodes(&self) -> Vec<Id> {
        let spares =
            self.cluster.all_pods().filter(|(_, pod, origin)| origin.of.is_spare() && !pod.is_over());
        spares.filter_map(|(.., origin)| origin.node).collect()
    }
}

#[test]
fn a_spare_gives_its_node_to_the_gang_and_to_no_rival_whenever_the_leader_changes() {
    for steps in 0..40 {
        // One with an owner waits until that has been read, and a rival would go first.
        let rival = JobSetSpec { runs_for: FOR_EVER, arrives: steps % 2 * 5, ..jobset([pods(2)]) };
        let gang = JobSetSpec { has_owner: steps % 2 == 1, ..with_spares(pods(2), 1) };
        let mut world = running(nodes(3, "a", 1), gang, [rival, ordinary(1, 15, FOR_EVER)], steps);
        let (spare, bad, peer) = (world.spare_nodes()[0], world.node_of(0), world.pod_of(1));
        world.end(0, BAD_NODE);
        (0..steps).for_each(|_| world.step().unwrap());
        world.fail_over(&[]);
        world.runs_round(20, 2);
        assert_eq!((world.node_of(0), world.pod_of(1)), (spare, peer), "{steps}\n{world}");
        world.until(10, "the mark is gone", |world| world.owners().iter().all(Option::is_none));
        assert!(!world.spare_nodes().contains(&bad) && world.restarts(0) == 0, "{world}");
    }
}

#[test]
fn a_lost_node_is_made_up_for_and_the_used_spare_comes_back_with_the_next_node() {
    let mut world = running(nodes(3, "a", 1), with_spares(pods(2), 1), [], 0);
    let (spare, lost) = (world.spare_nodes()[0], world.node_of(1));
    world.cluster.machines[lost].is_dead = true;
    world.cluster.lose_node(lost, "Unknown");
    world.runs_round(30, 2);
    world.run(5);
    assert_eq!((world.node_of(1), world.ready_spares()), (spare, 0));
    assert_eq!(world.status(0).history[0].spares, [format!("n{spare}")]);
    world.cluster.add_node(nodes(1, "a", 1)[0]);
    world.until(10, "it is made again", |world| world.ready_spares() == 1);
    assert_eq!(world.status(0).account.unwrap().state, State::Running.name());
}

#[test]
fn a_slice_of_spares_takes_over_a_slice_whose_pool_has_lost_its_room() {
    for is_lost in [false, true] {
        let rival = JobSetSpec { runs_for: FOR_EVER, ..jobset([placed(1, 2)]) };
        let mut world = running(pools(&["a", "b", "c"], 2), with_spares(placed(2, 2), 1), [rival], 0);
        let pool = |world: &World, node: Id| world.cluster.machines[node].spec.pool;
        let (warm, peers, bad) =
            (pool(&world, world.spare_nodes()[0]), [2, 3].map(|it| world.pod_of(it)), world.node_of(0));
        if is_lost {
            world.cluster.machines[bad].is_dead = true;
            world.cluster.lose_node(bad, "Unknown");
        } else {
            world.end(0, BAD_NODE);
        }
        world.runs_round(40, 2);
        assert_eq!([0, 1].map(|rank| pool(&world, world.node_of(rank))), [warm; 2], "{world}");
        assert_eq!([2, 3].map(|it| world.pod_of(it)), peers);
        world.run(2);
        assert_eq!(world.status(0).history[0].spares, [warm]);
    }
}

#[test]
fn a_gang_starts_with_no_room_or_quota_for_spares_and_they_give_way_to_a_jobset_ahead() {
    let mut tight = World::new(nodes(2, "a", 1), [with_spares(pods(2), 2)], 0);
    tight.cluster.limit_pods(2);
    tight.runs_round(5, 1);

    let urgent = JobSetSpec { priority: 1, arrives: 60, runs_for: 20, ..jobset([pods(1)]) };
    let mut world =
        running(nodes(3, "a", 1), with_spares(pods(2), 1), [JobSetSpec { preempts: false, ..urgent }], 0);
    let gang = world.running(0);
    world.until(90, "it has run", |world| world.is_complete(1));
    world.until(10, "the spare is back", |world| world.ready_spares() == 1);
    assert_eq!(world.running(0), gang);
}

#[test]
fn a_spare_that_fails_its_check_tries_another_node_and_the_gang_never_goes_there() {
    let mut world =
        World::new(nodes(1, "a", 1), [JobSetSpec { has_preflight: true, ..with_spares(pods(1), 1) }], 0);
    world.runs_round(10, 1);
    world.cluster.add_node(nodes(1, "a", 1)[0]);
    world.cluster.machines[1].is_faulty = true;
    world.run(30);
    assert_eq!((world.ready_spares(), world.spare_nodes()), (0, vec![]));
    world.cluster.add_node(nodes(1, "a", 1)[0]);
    world.until(10, "it is ready", |world| world.ready_spares() == 1);
    assert_eq!(world.spare_nodes(), [2]);
}

#[test]
fn spares_leave_their_nodes_and_quota_to_the_next_stage() {
    let later = PartSpec { after: Some(After::Complete(30)), ..pods(3) };
    let mut world =
        World::new(nodes(3, "a", 1), [JobSetSpec { spares: 1, runs_for: 10, ..jobset([pods(2), later]) }], 0);
    world.cluster.limit_pods(3);
    world.until(20, "it is ready", |world| world.ready_spares() == 1);
    world.until(60, "all is done", |world| world.is_complete(0));
    world.until(10, "no Job is left behind", |world| {
        world.cluster.jobs.objects.values().all(|job| !job.is_parked())
    });
}

#[test]
fn all_the_pods_of_a_lost_node_follow_the_spares_that_share_another() {
    let mut world = World::new(nodes(1, "a", 3), [with_spares(pods(3), 3), ordinary(1, 40, FOR_EVER)], 0);
    world.runs_round(10, 1);
    world.cluster.add_node(nodes(1, "a", 3)[0]);
    world.until(10, "they are ready", |world| world.ready_spares() == 3);
    world.run(50);
    world.end(0, BAD_NODE);
    world.runs_round(10, 2);
    assert_eq!(world.nodes(0), [1; 3]);
}

#[test]
fn after_an_uninstall_spares_hold_no_nodes() {
    let world = running(nodes(3, "a", 1), with_spares(pods(2), 1), [], 0);
    let mut world = world.configured(|config| config.role = barrier_planner::Role::Retiring);
    world.until(10, "it is gone", |world| world.spare_nodes().is_empty());
    world.throughout(30, "none comes", |world| world.spare_nodes().is_empty());
}

#[test]
fn a_gang_that_gets_new_pods_keeps_its_good_nodes_from_rivals_and_one_that_finishes_uses_no_spare() {
    let spec = JobSetSpec {
        rejoin: barrier_core::gang::Rejoin::Gang,
        runs_for: 100,
        spares: 1,
        ..jobset([pods(2)])
    };
    let mut world = running(nodes(3, "a", 1), spec, [ordinary(1, 15, FOR_EVER)], 0);
    world.cluster.grace = Duration::from_secs(5);
    let (drained, mut expected) = (world.node_of(0), vec![world.node_of(1), world.spare_nodes()[0]]);
    expected.sort_unstable();
    world.cluster.drain(drained, true);
    world.until(30, "it runs again", |world| world.nodes(0) == expected);

    let mut world = running(nodes(3, "a", 1), with_spares(pods(2), 1), [], 0);
    (0..2).for_each(|rank| world.end(rank, 0));
    world.until(10, "it is complete", |world| world.is_complete(0));
    assert_eq!(world.events(0, "SpareUsed"), [""; 0]);
}

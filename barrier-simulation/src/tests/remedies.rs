//! What is done when a plain restart does not help.

use barrier_core::gang::Rejoin;
use barrier_kube::{
    api::{
        barrier::{HEALTHY, RestartOrder},
        names::upstream::JOBSET_NAME,
    },
    call::ApiCall,
};
use kube::ResourceExt;

use super::{in_place::running, scenario::FOR_EVER};
use crate::{
    calls::Fate,
    spec::{After, JobSetSpec, PartSpec, jobset, placed, pods, pools},
    table::Id,
    world::World,
};

fn patient(spec: JobSetSpec) -> JobSetSpec {
    JobSetSpec { restart_limit: Some(50), ..spec }
}

impl World {
    /// Each as its step and its reason.
    fn remedies(&mut self) -> Vec<String> {
        self.run(3);
        let remedies = self.status(0).history.into_iter().filter_map(|round| round.remedy);
        remedies.map(|remedy| format!("{} {}", remedy.step, remedy.reason)).collect()
    }

    pub fn node_of(&self, rank: u32) -> Id {
        self.cluster.pod_origins[self.pod_of(rank)].node.unwrap()
    }

    /// Crashes the rank's command, waits for `round`, and lets that run for a while.
    #[track_caller]
    fn crash_into(&mut self, rank: u32, code: u8, round: u64) {
        self.end(rank, code);
        self.runs_round(30, round);
        self.run(12);
    }
}

#[test]
fn a_node_that_is_first_to_fail_twice_is_left_and_the_other_pods_stay() {
    for part in [pods(3), placed(1, 3)] {
        let mut world = running(part, patient);
        let (bad, peers) = (world.node_of(2), [0, 1].map(|rank| world.pod_of(rank)));
        world.crash_into(2, 1, 2);
        assert_eq!(world.node_of(2), bad);
        world.crash_into(2, 1, 3);
        assert!(world.node_of(2) != bad && peers == [0, 1].map(|rank| world.pod_of(rank)), "{world}");
        assert_eq!(world.remedies(), ["Restart NoEvidence", "OtherNode BadNode"]);
        assert_eq!(
            world.events(0, "Remedy"),
            [format!(
                "after round 2, another node: leaving node n{bad} (it was first to fail in rounds 1, 2)"
            )]
        );
    }
}

#[test]
fn a_slice_that_fills_its_domain_moves_whole() {
    let mut world = running(placed(1, 4), patient);
    world.crash_into(2, 1, 2);
    world.crash_into(2, 1, 3);
    assert_eq!((world.pools(0), world.restarts(0)), (vec!["b"; 4], 0));
}

#[test]
fn a_fault_in_the_program_moves_one_pod_once_however_long_it_goes_on() {
    let mut world = running(pods(2), patient);
    (2..40).for_each(|round| world.crash_into(1, 1, round));
    assert_eq!((world.cluster.pod_origins.len(), world.avoided(0).len()), (3, 0), "{world}");
    assert_eq!(world.remedies().last().unwrap(), "Restart FollowsThePod");
}

#[test]
fn one_piece_of_evidence_is_enough_from_a_cordon_a_condition_an_exit_code_or_a_check() {
    type Sign = fn(&mut World, Id);
    let signs: [(Sign, u8); 4] = [
        (|world, node| world.cluster.cordon(node, true), 1),
        (|world, node| world.cluster.report_health(node, true), 1),
        (|_, _| (), 43),
        (|world, node| world.cluster.machines[node].is_faulty = true, 1),
    ];
    for (sign, code) in signs {
        let change = |spec| JobSetSpec { bad_node_exit_code: Some(43), has_preflight: true, ..patient(spec) };
        let mut world = running(pods(2), change);
        let (bad, peer) = (world.node_of(1), world.pod_of(0));
        sign(&mut world, bad);
        world.crash_into(1, code, 2);
        assert!(world.node_of(1) != bad && world.pod_of(0) == peer, "{world}");
        assert_eq!(world.remedies(), ["OtherNode BadNode"]);
    }
}

#[test]
fn a_hang_blames_a_node_only_in_a_gang_of_one_pod_or_if_it_fails_its_check() {
    for (width, has_preflight, hangs, leaves) in
        [(2, false, 3, false), (1, false, 2, true), (2, true, 1, true)]
    {
        let mut world = running(pods(width), |spec| JobSetSpec {
            has_preflight,
            progress_timeout: Some(20),
            ..patient(spec)
        });
        let bad = world.node_of(0);
        world.cluster.machines[bad].is_faulty = has_preflight;
        for round in 2..2 + hangs {
            for rank in 0..width {
                world.kubelets.silence_command(&world.cluster, world.pod_of(rank));
                world.run(1);
            }
            world.runs_round(40, round);
            world.run(12);
        }
        assert_eq!(world.node_of(0) != bad, leaves, "{world}");
    }
}

#[test]
fn a_program_that_always_says_that_its_node_is_bad_moves_twice() {
    let mut world = running(pods(1), |spec| JobSetSpec { bad_node_exit_code: Some(43), ..patient(spec) });
    (2..30).for_each(|round| world.crash_into(0, 43, round));
    assert_eq!(world.cluster.pod_origins.len(), 3, "{world}");
}

#[test]
fn a_condition_does_not_stop_a_gang_that_is_finishing() {
    let mut world = running(pods(2), patient);
    let node = world.node_of(1);
    world.end(1, 0);
    world.cluster.report_health(node, true);
    world.run(100);
    world.runs_round(0, 1);
}

#[test]
fn with_nowhere_to_go_the_gang_runs_where_it_is_and_says_so() {
    let mut world = running(pods(8), patient);
    let (bad, before) = (world.node_of(1), world.running(0));
    world.cluster.cordon(bad, true);
    world.crash_into(1, 1, 2);
    assert_eq!((world.running(0), world.remedies()), (before, vec!["Restart NowhereToGo".into()]));
    let node = &world.status(0).avoided_nodes[0];
    assert_eq!((&*node.message, node.is_in_use), ("it is cordoned", true));
}

#[test]
fn a_condition_ends_a_round_after_a_minute_unless_it_passes_or_many_nodes_have_it() {
    for (bad, lasts, leaves) in [(1, 100, true), (1, 30, false), (2, 100, false)] {
        let mut world = running(pods(2), |spec| JobSetSpec { restart_limit: Some(0), ..spec });
        let nodes = world.nodes(0);
        nodes[..bad].iter().for_each(|&node| world.cluster.report_health(node, true));
        world.run(lasts.min(58));
        world.runs_round(0, 1);
        world.cluster.report_health(nodes[0], lasts > 60);
        world.run(20);
        world.runs_round(0, 1 + u64::from(leaves));
        assert_eq!((world.nodes(0).contains(&nodes[0]), world.restarts(0)), (!leaves, 0), "{world}");
    }
}

#[test]
fn stale_files_cost_two_restarts_and_blame_no_node() {
    let mut world = running(pods(2), |spec| JobSetSpec { leaves_stale_files: true, ..spec });
    let before = world.running(0);
    world.crash_into(1, 1, 3);
    assert!(world.running(0).iter().all(|pod| !before.contains(pod)), "{world}");
    assert_eq!(world.remedies(), ["Restart NoEvidence", "NewPods FailedAtOnce"]);
    assert_eq!((world.events(0, "NodeAvoided").len(), world.restarts(0)), (0, 0));
    let prefers =
        |rank| world.cluster.pods[world.pod_of(rank)].spec.affinity.node_affinity.preferred.is_some();
    assert_eq!([0, 1].map(prefers), [false, true]);
    // Both have counted.
    world.end(0, 2);
    world.until(30, "the limit is spent", |world| world.restarts(0) == 1);
}

#[test]
fn a_new_leader_finishes_a_remedy_at_whatever_step_it_takes_over() {
    for (is_stale, steps) in
        [false, true].into_iter().flat_map(|is_stale| (0..40).map(move |steps| (is_stale, steps)))
    {
        let mut world = running(pods(3), |spec| JobSetSpec { leaves_stale_files: is_stale, ..patient(spec) });
        let (pod, node) = (world.pod_of(1), world.node_of(1));
        world.cluster.machines[node].is_faulty = !is_stale;
        world.end(1, if is_stale { 1 } else { 79 });
        (0..steps).for_each(|_| world.step().unwrap());
        world.fail_over(&[]);
        world.run(60);
        assert!(
            world.running(0).len() == 3 && !world.running(0).contains(&pod),
            "after {steps} steps: {world}"
        );
        assert_eq!((world.restarts(0), world.events(0, "PodLost")), (0, Vec::new()), "after {steps} steps");
    }
}

#[test]
fn a_gang_runs_as_it_is_if_its_pods_cannot_be_replaced() {
    let mut world = running(pods(2), patient);
    world.interfere(Fate::Refused(403), |request| matches!(request, ApiCall::ReplacePod(_)));
    let node = world.node_of(1);
    world.cluster.cordon(node, true);
    world.crash_into(1, 1, 2);
    assert!(world.events(0, "WriteRefused")[0].contains("cannot replace the pod"));
}

#[test]
fn an_operator_can_order_new_pods_and_name_a_node_at_no_charge() {
    for new_pods in [false, true] {
        let mut world = running(pods(2), |spec| JobSetSpec { restart_limit: Some(0), ..spec });
        let (bad, peer) = (world.node_of(1), world.pod_of(0));
        let order = RestartOrder {
            gang: "p0".into(),
            round: 1,
            note: "ann".into(),
            new_pods,
            avoid: vec![format!("n{bad}"), "no such".into()],
        };
        world.cluster.barriers.update(0, |barrier| barrier.spec.restart = Some(order));
        world.runs_round(30, 2);
        assert_eq!((world.nodes(0).contains(&bad), world.pod_of(0) != peer), (false, new_pods));
        assert_eq!((world.avoided(0), world.restarts(0)), (vec![format!("n{bad}")], 0));
    }
}

#[test]
fn rounds_that_fail_at_once_back_off() {
    let mut world = running(pods(1), patient);
    let mut starts = Vec::new();
    for round in 2..10 {
        world.end(0, 1);
        world.runs_round(40, round);
        starts.push(world.cluster.elapsed());
    }
    let pauses: Vec<_> = starts.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(
        pauses[3..].iter().zip([4, 8, 16, 32]).all(|(&pause, due)| pause.abs_diff(due) <= 1),
        "{pauses:?}"
    );
}

#[test]
fn a_launcher_does_not_restart_while_its_worker_is_being_replaced() {
    let launcher = PartSpec { after: Some(After::Ready), pool: Some("b"), ..pods(1) };
    let spec = JobSetSpec {
        runs_for: FOR_EVER,
        restart_limit: Some(2),
        ..jobset([PartSpec { pool: Some("a"), ..pods(1) }, launcher])
    };
    let mut world = World::new(pools(&["a", "b"], 1), [spec], 0);
    world.kubelets.waits_for_peers = true;
    world.until(20, "both run", |world| world.running(0).len() == 2);
    let launcher = world.running(0)[1];
    world.cluster.drain(0, true);
    world.run(1);
    world.kubelets.end_command(&mut world.cluster, launcher, 1);
    world.throughout(60, "it waits", |world| world.running(0).is_empty());
    assert!(world.status(0).message.contains("waiting for p0, on which it depends"), "{world}");
    world.cluster.drain(0, false);
    world.until(20, "both run again", |world| {
        world.running(0).len() == 2 && world.running(0).contains(&launcher)
    });
}

#[test]
fn a_member_out_of_reach_shows_and_is_replaced_only_if_a_restart_waits_for_it() {
    let mut world = running(pods(2), patient);
    let frozen = world.pod_of(1);
    world.cut_link(frozen, FOR_EVER);
    let reason =
        |world: &World| world.status(0).conditions.into_iter().find(|it| it.type_ == HEALTHY).unwrap().reason;
    world.until(4, "it shows", |world| reason(world) == "OutOfReach");
    world.throughout(100, "it runs on", |world| world.running(0).contains(&frozen));
    world.end(0, 1);
    world.runs_round(90, 2);
    assert!(world.events(0, "PodReplaced")[0].contains("its agent does not answer"), "{world}");
}

#[test]
fn a_replaced_pod_that_stays_terminating_loses_its_name() {
    let mut world = running(pods(2), patient);
    let (lost, node) = (world.pod_of(1), world.node_of(1));
    world.cluster.lose_node(node, "Unknown");
    world.runs_round(10, 2);
    world.run(2);
    assert!(!world.cluster.pods[lost].labels().contains_key(JOBSET_NAME));
}

fn in_step() -> World {
    let spec = JobSetSpec {
        runs_for: FOR_EVER,
        rejoin: Rejoin::Gang,
        restarts_containers: true,
        ..jobset([PartSpec { slices: 2, ..pods(1) }])
    };
    let mut world = World::new(pools(&["a"], 4), [spec], 0);
    (world.kubelets.waits_for_peers, world.cluster.grace) = (true, std::time::Duration::from_secs(10));
    world.until(10, "it runs", |world| world.running(0).len() == 2);
    world.run(3);
    world
}

/// Also checks that no command starts beside one of the round before.
#[track_caller]
fn runs_in_new_pods(world: &mut World, old: &[Id]) {
    world.until(400, "all run in new pods", |world| {
        world.running(0).iter().filter(|pod| !old.contains(pod)).count() == 2
    });
    let is_alive =
        |pod: &Id| world.kubelets.processes.contains_key(pod) && world.cluster.pods.get(*pod).is_some();
    assert!(!old.iter().any(is_alive), "{world}");
    world.run(3);
}

#[test]
fn under_rejoin_gang_only_crashes_spend_the_backoff_limit_and_then_the_jobsets_policy_decides() {
    let mut world = in_step();
    for loss in 0..15 {
        let old = world.running(0);
        match loss {
            0..8 => world.cluster.delete_pod(old[0]),
            _ => world.kubelets.crash(&mut world.cluster, old[0]),
        }
        let since = world.cluster.elapsed();
        runs_in_new_pods(&mut world, &old);
        assert!(
            loss != 13 || world.cluster.elapsed() - since >= 320,
            "the sixth retry backs off as the Job's would"
        );
        assert_eq!(world.restarts(0), i32::from(loss == 14), "after loss {loss}: {world}");
        world.fail_over(&[]);
        world.run(2);
    }
}

#[test]
fn under_rejoin_gang_a_pod_on_a_dead_node_needs_no_forced_deletion() {
    let mut world = in_step();
    let (old, node) = (world.running(0), world.node_of(1));
    world.cluster.lose_node(node, "Unknown");
    world.cluster.delete_pod(world.pod_of(1));
    runs_in_new_pods(&mut world, &old);
    assert_eq!(world.restarts(0), 0);
}

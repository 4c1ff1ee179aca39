//! Gangs that restart in place, and gangs that hang.

use std::time::Duration;

use barrier_kube::{
    api::{barrier::RestartOrder, history::Round},
    call::ApiCall,
};

use super::scenario::FOR_EVER;
use crate::{
    calls::Fate,
    commands::Habits,
    leader::Kind,
    spec::{JobSetSpec, PartSpec, jobset, placed, pods, pools},
    table::Id,
    world::World,
};

/// Two pools of four nodes, and a JobSet that runs, with two restarts an hour.
pub fn running(part: PartSpec, change: impl Fn(JobSetSpec) -> JobSetSpec) -> World {
    running_with(Habits::default(), part, change)
}

/// The same, with commands of these habits. The grace period is 20 s.
pub fn running_with(habits: Habits, part: PartSpec, change: impl Fn(JobSetSpec) -> JobSetSpec) -> World {
    let spec = change(JobSetSpec { runs_for: FOR_EVER, restart_limit: Some(2), ..jobset([part]) });
    let mut world = World::new(pools(&["a", "b"], 4), [spec], 0);
    (world.kubelets.waits_for_peers, world.kubelets.habits) = (true, habits);
    world.cluster.grace = Duration::from_secs(20);
    world.runs_round(10, 1);
    world.run(12);
    world
}

impl World {
    #[track_caller]
    pub fn runs_round(&mut self, seconds: u64, round: u64) {
        self.until(seconds, &format!("all run round {round}"), |world| {
            let rounds = world.kubelets.running(&world.cluster, 0).filter(|(_, told)| told.round == round);
            rounds.count() == world.cluster.specs[0].seats(0) as usize
        });
    }

    pub fn pod_of(&self, rank: u32) -> Id {
        self.kubelets.running(&self.cluster, 0).find(|(_, told)| told.rank == rank).unwrap().0
    }

    pub fn end(&mut self, rank: u32, code: u8) {
        let pod = self.pod_of(rank);
        self.kubelets.end_command(&mut self.cluster, pod, code);
    }

    /// Waits until the first JobSet runs, and has its Job count rank 1 as complete while its peers run on.
    pub fn finish_rank_1(&mut self) {
        self.runs_round(10, 1);
        let pod = self.pod_of(1);
        self.end(1, 0);
        self.cluster.delete_pod(pod);
        self.until(10, "its Job has counted it", |world| world.cluster.jobs[0].status.succeeded == 1);
    }

    /// Its agent reaches no coordinator for this long.
    pub fn cut_link(&mut self, pod: Id, seconds: u64) {
        let retry_at = self.cluster.now + Duration::from_secs(seconds);
        self.kubelets.supervised_mut(pod).unwrap().cut_until = retry_at;
        self.kubelets.lose_link(&mut self.cluster, pod, retry_at);
    }

    /// Each round's outcome, and its suspects' ranks and causes.
    pub fn endings(&mut self) -> Vec<String> {
        self.run(2);
        let describe = |round: &Round| {
            let suspects =
                round.suspects.iter().map(|lost| format!(" {} {}", lost.rank.unwrap(), lost.cause));
            round.outcome.clone() + &suspects.collect::<String>()
        };
        self.status(0).history.iter().map(describe).collect()
    }
}

#[test]
fn crashes_at_once_make_one_round_in_the_same_pods_for_two_writes_at_any_size() {
    for width in [2, 8] {
        let mut world = running(pods(width), |spec| spec);
        let (pods, writes, pod_writes) =
            (world.running(0), world.cluster.fenced_writes, world.cluster.pods.version());
        world.end(1, 3);
        world.cluster.now = world.cluster.now + Duration::from_millis(1);
        world.end(0, 1);
        world.runs_round(3, 2);
        assert_eq!(world.endings(), ["CommandFailed 1 Exited", ""], "{world}");
        assert_eq!((world.running(0), world.restarts(0)), (pods, 0));
        assert_eq!((world.cluster.fenced_writes - writes, world.cluster.pods.version()), (2, pod_writes));
    }
}

#[test]
fn a_rank_that_has_succeeded_restarts_too_and_the_jobset_completes_once_all_have() {
    let mut world = running(pods(2), |spec| spec);
    world.end(0, 0);
    world.throughout(5, "it waits for its peer", |world| world.running(0).len() == 2);
    world.end(1, 1);
    world.runs_round(3, 2);
    (0..2).for_each(|rank| world.end(rank, 0));
    world.until(3, "both have exited", |world| world.is_complete(0));
}

#[test]
fn past_the_limit_the_container_exits_and_the_attempt_fails_whatever_its_backoff_limit() {
    for (is_fragile, restarts_containers) in [(true, false), (false, false), (false, true)] {
        let mut world = running(pods(2), |spec| JobSetSpec { is_fragile, restarts_containers, ..spec });
        for round in 2..4 {
            world.end(round as u32 % 2, 1);
            world.runs_round(3, round);
            // The count is stored.
            world.fail_over(&[]);
            world.run(12);
        }
        let pod = world.pod_of(1);
        world.end(1, 1);
        world.until(3, "its container exits", |world| {
            world.cluster.pods[pod].status.container_statuses[0].state.terminated.is_some()
        });
        world.until(10, "the JobSet restarts", |world| world.restarts(0) == 1 && world.running(0).len() == 2);
        assert!(world.events(0, "RestartLimit")[0].contains("2/1h"));
    }
}

#[test]
fn a_lost_node_is_not_charged_though_a_peer_crashes_first_and_its_pod_is_replaced() {
    let mut world = running(pods(3), |spec| JobSetSpec { restart_limit: Some(0), ..spec });
    let (survivors, node) =
        ([0, 1].map(|rank| world.pod_of(rank)), world.cluster.pod_origins[world.pod_of(2)].node);
    world.cluster.machines[node.unwrap()].is_dead = true;
    world.end(0, 1);
    world.run(40);
    assert_eq!((world.running(0).len(), world.waiting(0)), (0, 2));
    world.cluster.lose_node(node.unwrap(), "Unknown");
    world.runs_round(3, 2);
    assert_eq!(([0, 1].map(|rank| world.pod_of(rank)), world.restarts(0)), (survivors, 0));
    assert_eq!(world.endings(), ["PodLost 2 NodeNotReady", ""]);
}

#[test]
fn a_gang_runs_on_if_only_a_kubelet_is_lost_or_if_no_member_is_in_reach() {
    for is_cut_off in [false, true] {
        let mut world = running(pods(2), |spec| spec);
        for (pod, node) in world.running(0).into_iter().zip(world.nodes(0)) {
            if is_cut_off {
                world.cut_link(pod, 60);
            }
            world.run(1);
            world.cluster.machines[node].json["status"]["conditions"][0]["status"] = "Unknown".into();
        }
        world.nodes(0).into_iter().for_each(|node| world.cluster.store_node(node));
        world.run(30);
        world.runs_round(0, 1);
    }
}

#[test]
fn the_next_round_waits_out_a_deleted_pods_command_also_under_a_new_leader() {
    let mut world = running(pods(2), |spec| JobSetSpec { restart_limit: Some(0), ..spec });
    let (kept, deleted) = (world.pod_of(0), world.pod_of(1));
    world.kubelets.command_mut(deleted).unwrap().habits.saves_for = None;
    world.cluster.delete_pod(deleted);
    world.until(3, "it says so", |world| {
        world.waiting(0) == 2 && world.status(0).message.contains("to terminate")
    });
    world.cut_link(deleted, 60);
    world.fail_over(&[]);
    world.throughout(15, "none starts", |world| world.running(0).is_empty());
    world.runs_round(6, 2);
    assert_eq!((world.pod_of(0), world.endings()), (kept, vec!["PodLost 1 Deleted".into(), "".into()]));
}

#[test]
fn a_container_that_is_back_before_its_kubelet_reports_its_end_is_charged_and_named_in_its_own_round() {
    let mut world =
        running(pods(2), |spec| JobSetSpec { restarts_containers: true, restart_limit: Some(1), ..spec });
    let pod = world.pod_of(1);
    world.leader.as_mut().unwrap().stalled = vec![Kind::Pod];
    world.kubelets.crash(&mut world.cluster, pod);
    world.runs_round(3, 2);
    world.leader.as_mut().unwrap().stalled.clear();
    assert_eq!(world.endings(), ["PodLost 1 Exited", ""]);
    world.end(0, 1);
    world.until(10, "the limit is spent", |world| world.restarts(0) == 1);
}

#[test]
fn a_drained_slice_moves_to_the_spare_pool() {
    let mut world = running(placed(1, 4), |spec| spec);
    world.cluster.drain(0, true);
    world.until(60, "it has moved", |world| world.pools(0) == ["b"; 4]);
}

#[test]
fn failures_while_no_coordinator_runs_are_acted_on_in_their_order() {
    let mut world = running(pods(3), |spec| spec);
    world.leader = None;
    world.end(2, 1);
    world.run(3);
    world.end(0, 1);
    world.run(3);
    assert_eq!(world.running(0).len(), 1);
    world.fail_over(&[]);
    world.runs_round(2, 2);
    assert_eq!(world.endings(), ["CommandFailed 2 Exited", ""]);
}

#[test]
fn a_gang_whose_record_is_lost_still_restarts_and_one_whose_record_is_refused_fails_its_attempt() {
    let mut world = running(pods(2), |spec| spec);
    world.cluster.records.clear();
    world.fail_over(&[]);
    world.run(5);
    world.end(0, 1);
    world.runs_round(3, 2);

    world.interfere(Fate::Refused(403), |request| matches!(request, ApiCall::Record(_)));
    world.end(0, 1);
    world.until(30, "the JobSet restarts", |world| world.restarts(0) == 1);
}

#[test]
fn an_operators_order_restarts_one_round_and_is_not_charged() {
    let mut world = running(pods(2), |spec| JobSetSpec { restart_limit: Some(0), ..spec });
    let order = RestartOrder { gang: "p0".into(), round: 1, note: "ann".into(), ..RestartOrder::default() };
    world.cluster.barriers.update(0, |barrier| barrier.spec.restart = Some(order));
    world.runs_round(3, 2);
    assert_eq!(world.endings(), ["Restarted", ""]);
    assert_eq!(world.status(0).history[0].message, "an operator has ordered it: ann");
}

#[test]
fn a_gang_is_hung_once_all_are_silent_and_its_coordinator_has_been_there_for_the_timeout() {
    for restart_limit in [Some(2), None] {
        let mut world =
            running(pods(3), |spec| JobSetSpec { restart_limit, progress_timeout: Some(10), ..spec });
        let is_left_alone = |world: &World| world.status(0).history.len() == 1 && world.running(0).len() == 3;
        for rank in [2, 1] {
            world.kubelets.silence_command(&world.cluster, world.pod_of(rank));
            world.throughout(15, "one that writes is enough", is_left_alone);
        }
        world.leader = None;
        world.kubelets.silence_command(&world.cluster, world.pod_of(0));
        world.run(30);
        world.fail_over(&[]);
        world.throughout(9, "it has time to recover", is_left_alone);
        world.until(3, "it is acted on", |world| world.status(0).history[0].ended.is_some());
        world.until(5, "it runs again", |world| world.status(0).history.len() == 2);
        assert_eq!(world.endings(), ["NoProgress", ""]);
        assert_eq!(world.restarts(0), i32::from(restart_limit.is_none()));
    }
}

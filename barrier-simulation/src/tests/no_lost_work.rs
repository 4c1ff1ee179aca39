//! Promise 11, one case at a time.

use std::time::Duration;

use barrier_core::supervisor::StopSignal;
use barrier_kube::{
    api::{barrier::RestartOrder, names::upstream::OUT_OF_SERVICE},
    call::ApiCall,
};
use serde_json::json;

use super::{
    in_place::{running, running_with},
    scenario::FOR_EVER,
};
use crate::{
    calls::Fate,
    commands::{End, Habits, Leftover},
    leader::Kind,
    spec::{IGNORED, JobSetSpec, PartSpec, jobset, placed, pods, pools},
    table::Id,
    world::World,
};

const SAVES: Habits =
    Habits { saves_for: Some(Duration::from_secs(15)), code_after_saving: 0, leftover: None };
const IGNORES_SIGTERM: Habits = Habits { saves_for: None, ..SAVES };

impl World {
    fn end_of(&self, pod: Id) -> Option<End> {
        Some(self.kubelets.processes.get(&pod)?.command()?.end?.1)
    }

    #[track_caller]
    fn completes_with(&mut self, seconds: u64, starts: usize) {
        self.until(seconds, "it is complete", |world| world.is_complete(0));
        assert_eq!((self.promises.starts, self.restarts(0)), (starts, 0), "{self}");
    }

    fn set(&mut self, change: impl FnOnce(&mut JobSetSpec)) {
        change(&mut self.cluster.specs[0]);
        let annotations = self.cluster.specs[0].object().metadata.annotations;
        self.cluster.jobsets.update(0, |jobset| jobset.metadata.annotations = annotations);
    }
}

#[test]
fn peers_have_the_pods_grace_period_after_an_eviction_or_by_hand_and_the_restart_grace_after_a_crash() {
    let order = RestartOrder { gang: "p0".into(), round: 1, ..RestartOrder::default() };
    for (event, end, killed) in [("eviction", 0, 0), ("order", 0, 0), ("crash", 137, 1)] {
        let mut world = running_with(SAVES, pods(2), |spec| JobSetSpec { timeout: Some(5), ..spec });
        // On a JobSet that runs.
        world.set(|spec| spec.restart_grace = Some(2));
        let peer = world.pod_of(0);
        match event {
            "eviction" => world.cluster.delete_pod(world.pod_of(1)),
            "order" => world.cluster.barriers.update(0, |barrier| barrier.spec.restart = Some(order.clone())),
            _ => world.end(1, 1),
        }
        world.until(17, "the peer has ended", |world| world.end_of(peer).is_some());
        assert_eq!(world.end_of(peer), Some(End::CutShort(end)), "{event}");
        world.runs_round(3, 2);
        world.run(2);
        assert_eq!(world.status(0).history[0].killed.len(), killed, "{event}");
    }
}

#[test]
fn a_stopped_gang_yields_only_once_a_command_that_was_out_of_reach_has_ended() {
    let mut world = running(PartSpec { pool: Some("a"), ..pods(4) }, |spec| spec);
    world.kubelets.waits_for_peers = false;
    let [unheard, drained] = [0, 1].map(|rank| world.pod_of(rank));
    world.cut_link(unheard, 50);
    world.cluster.drain(world.cluster.pod_origins[drained].node.unwrap(), true);
    world.add_jobset(JobSetSpec { priority: 1, preempts: false, ..jobset([pods(7)]) });
    world.throughout(45, "its command runs on", |world| world.end_of(unheard).is_none());
    world.until(60, "it has yielded", |world| world.yields()[0] == 1);
}

#[test]
fn a_deleted_pod_has_its_replacement_while_it_still_saves() {
    let mut world = running_with(SAVES, pods(2), |spec| spec);
    let deleted = world.pod_of(1);
    world.cluster.delete_pod(deleted);
    world.until(3, "the replacement waits", |world| world.waiting(0) == 1);
    assert_eq!(world.end_of(deleted), None);
}

#[test]
fn commands_that_all_exit_with_0_on_sigterm_run_again() {
    for restart_limit in [Some(2), None] {
        let mut world = running_with(SAVES, pods(2), |spec| JobSetSpec {
            restart_limit,
            progress_timeout: Some(100),
            ..spec
        });
        world.running(0).into_iter().for_each(|pod| world.cluster.delete_pod(pod));
        world.runs_round(20, 2);
        assert!(world.cluster.completed.is_empty());
    }
}

#[test]
fn a_silent_peer_has_the_whole_timeout_after_the_only_rank_that_logs_has_succeeded() {
    for restart_limit in [Some(2), None] {
        let mut world =
            running(pods(2), |spec| JobSetSpec { restart_limit, progress_timeout: Some(10), ..spec });
        world.kubelets.silence_command(&world.cluster, world.pod_of(1));
        world.run(30);
        world.end(0, 0);
        world.run(8);
        world.end(1, 0);
        world.completes_with(3, 2);
    }
}

#[test]
fn the_progress_timeout_of_a_running_gang_can_be_raised_and_lowered() {
    let mut world = running(pods(2), |spec| JobSetSpec { progress_timeout: Some(20), ..spec });
    world.running(0).into_iter().for_each(|pod| world.kubelets.silence_command(&world.cluster, pod));
    world.set(|spec| spec.progress_timeout = Some(1000));
    world.run(100);
    world.runs_round(0, 1);
    world.set(|spec| spec.progress_timeout = Some(5));
    world.runs_round(3, 2);
    // The next round has it too.
    world.running(0).into_iter().for_each(|pod| world.kubelets.silence_command(&world.cluster, pod));
    world.runs_round(8, 3);
}

#[test]
fn a_pod_that_is_evicted_after_its_command_has_succeeded_counts_as_complete() {
    for (is_fragile, has_leader, is_peer_done) in
        (0..8).map(|case| (case & 1 > 0, case & 2 > 0, case & 4 > 0))
    {
        let mut world = running(pods(2), |spec| JobSetSpec { is_fragile, ..spec });
        let evicted = world.pod_of(1);
        world.leader.take_if(|_| !has_leader);
        world.end(1, 0);
        world.run(1);
        if is_peer_done {
            world.end(0, 0);
        }
        world.cluster.delete_pod(evicted);
        world.run(10);
        world.fail_over(&[]);
        world.run(20);
        if !is_peer_done {
            world.end(0, 0);
        }
        world.completes_with(3, 2);
    }
}

#[test]
fn a_deleted_pod_whose_agent_is_gone_before_the_next_review_is_still_taken_from_its_job() {
    let mut world = running(pods(2), |spec| spec);
    world.cluster.grace = std::time::Duration::from_secs(30);
    world.cluster.machines.iter_mut().for_each(|machine| machine.is_kubelet_stopped = true);
    // The first deletion begins the pause between two reviews.
    let deleted = [world.pod_of(0), world.pod_of(1)];
    for pod in deleted {
        world.cluster.delete_pod(pod);
        world.step().unwrap();
    }
    world.cut_link(deleted[1], 1000);
    world.run(2);
    assert!(deleted.iter().all(|&pod| world.cluster.pods[pod].is_detached()), "{world}");
}

#[test]
fn a_gang_that_was_stopped_for_a_pod_of_unknown_fate_finishes_once_that_has_succeeded() {
    let mut world = running(pods(2), |spec| spec);
    let evicted = world.pod_of(1);
    world.cut_link(evicted, 1000);
    (0..2).for_each(|rank| world.end(rank, 0));
    world.cluster.machines[world.cluster.pod_origins[evicted].node.unwrap()].is_kubelet_stopped = true;
    world.cluster.delete_pod(evicted);
    world.until(3, "it is stopped", |world| world.waiting(0) == 1);
    world.cluster.machines.iter_mut().for_each(|machine| machine.is_kubelet_stopped = false);
    world.completes_with(3, 2);
}

#[test]
fn the_replacement_of_a_pod_that_is_lost_after_its_success_runs_only_if_the_gang_restarts() {
    for (loss, code) in ["node", "forced", "container"].into_iter().flat_map(|loss| [(loss, 0), (loss, 1)]) {
        let mut world =
            running(pods(2), |spec| JobSetSpec { restarts_containers: true, timeout: Some(10), ..spec });
        let lost = world.pod_of(1);
        world.end(1, 0);
        world.run(1);
        match loss {
            "node" => world.cluster.lose_node(world.cluster.pod_origins[lost].node.unwrap(), "Unknown"),
            "forced" => world.cluster.pods.remove(lost),
            _ => world.kubelets.crash(&mut world.cluster, lost),
        }
        world.throughout(30, "its peer works on", |world| world.running(0).len() == 1);
        world.end(0, code);
        if code == 0 { world.completes_with(5, 2) } else { world.runs_round(5, 2) }
    }
}

#[test]
fn a_restart_gets_back_a_pod_that_its_job_has_counted_as_complete_and_spends_none_of_the_jobsets() {
    for part in [pods(2), PartSpec { slices: 2, ..pods(1) }] {
        let mut world = running(part, |spec| spec);
        world.end(1, 0);
        world.running(0).into_iter().for_each(|pod| world.cluster.delete_pod(pod));
        world.runs_round(10, 2);
        assert_eq!((world.restarts(0), world.events(0, "JobRemade").is_empty()), (0, false));
    }
}

#[test]
fn only_a_leader_that_can_still_write_the_record_makes_a_job_again() {
    let mut world = running_with(SAVES, pods(2), |spec| spec);
    world.finish_rank_1();
    let order = RestartOrder { gang: "p0".into(), round: 1, ..RestartOrder::default() };
    world.cluster.barriers.update(0, |barrier| barrier.spec.restart = Some(order));
    world.run(5);
    world.interfere(Fate::Delayed, |call| matches!(call, ApiCall::Record(_)));
    world.throughout(25, "its Job stays", |world| world.cluster.jobs.get(0).is_some());
    world.calls.interference = None;
    world.runs_round(30, 2);
}

#[test]
fn the_success_of_the_deciding_part_stands_if_it_came_before_a_failure_that_was_heard_first() {
    for is_success_first in [true, false] {
        let spec = JobSetSpec {
            runs_for: FOR_EVER,
            restart_limit: Some(2),
            is_decided_by_first_part: true,
            is_fragile: true,
            ..jobset([pods(1), pods(1)])
        };
        let mut world = World::new(pools(&["a"], 2), [spec], 0);
        world.until(10, "both run", |world| world.running(0).len() == 2);
        world.run(12);
        world.cut_link(world.pod_of(0), 5);
        for (rank, code) in if is_success_first { [(0, 0), (1, 1)] } else { [(1, 1), (0, 0)] } {
            world.end(rank, code);
            world.run(1);
        }
        match is_success_first {
            true => world.completes_with(10, 2),
            false => world.until(10, "both run again", |world| world.promises.starts == 4),
        }
    }
}

#[test]
fn an_exit_code_that_the_job_ignores_spends_no_restart_and_makes_no_storm() {
    let mut world =
        running(pods(2), |spec| JobSetSpec { has_exit_rules: true, restart_limit: Some(0), ..spec });
    let began = world.cluster.elapsed();
    for round in 2..12 {
        world.end(1, IGNORED);
        world.runs_round(3, round);
    }
    assert!(world.restarts(0) == 0 && world.cluster.elapsed() >= began + 8);
}

#[test]
fn with_no_coordinator_commands_that_have_ended_give_their_nodes_back() {
    let mut world = running(pods(2), |spec| spec);
    world.leader = None;
    (0..2).for_each(|rank| world.end(rank, 0));
    world.throughout(55, "they wait for one", |world| !world.is_complete(0));
    world.completes_with(10, 2);
}

#[test]
fn a_command_that_succeeds_and_leaves_an_unkillable_process_finishes() {
    let habits = Habits { leftover: Some(Leftover::Unkillable), ..SAVES };
    let mut world = running_with(habits, pods(2), |spec| spec);
    (0..2).for_each(|rank| world.end(rank, 0));
    world.completes_with(8, 2);
}

#[test]
fn a_pod_out_of_reach_is_replaced_under_the_policy_failed_only_once_its_node_is_known_to_be_off() {
    for way_out in ["taint", "deletion", "setting"] {
        let mut world = running(pods(2), |spec| JobSetSpec { has_exit_rules: true, ..spec });
        let (lost, node) = (world.pod_of(1), world.cluster.pod_origins[world.pod_of(1)].node.unwrap());
        world.cluster.lose_node(node, "Unknown");
        // After six, the attempt fails for a standing error.
        world.throughout(5 * crate::model::YIELD_AFTER, "it is not replaced", |world| {
            !world.cluster.pods[lost].is_over()
        });
        let message = world.status(0).message;
        assert!(
            ["delete the Node", OUT_OF_SERVICE, "force-delete-after"].iter().all(|it| message.contains(it)),
            "{message}"
        );
        match way_out {
            "taint" => {
                world.cluster.machines[node].json["spec"]["taints"] =
                    json!([{"key": OUT_OF_SERVICE, "effect": "NoExecute"}]);
                world.cluster.store_node(node);
            }
            "deletion" => world.cluster.nodes.remove(node),
            _ => world.set(|spec| spec.force_delete_after = Some(60)),
        }
        world.runs_round(4, 2);
    }
}

#[test]
fn a_command_whose_node_comes_back_beside_a_later_round_is_killed_and_never_gets_sigterm() {
    for is_deleted_by_force in [false, true] {
        let mut world = running_with(SAVES, pods(2), |spec| spec);
        let (lost, node) = (world.pod_of(1), world.cluster.pod_origins[world.pod_of(1)].node.unwrap());
        world.cut_link(lost, 1000);
        world.cluster.machines[node].is_kubelet_stopped = true;
        world.cluster.machines[node].json["status"]["conditions"][0]["status"] = "Unknown".into();
        world.cluster.store_node(node);
        world.runs_round(60, 2);
        world.fail_over(&[]);
        world.run(20);

        world.kubelets.supervised_mut(lost).unwrap().cut_until = world.cluster.now;
        world.kubelets.signal(&mut world.cluster, lost, StopSignal::Terminate);
        if is_deleted_by_force {
            world.cluster.pods.remove(lost);
            world.leader.as_mut().unwrap().watch(&mut world.cluster, 0);
        }
        world.until(3, "it is killed", |world| {
            let command = world.kubelets.processes.get(&lost).and_then(|process| process.command());
            assert!(command.is_none_or(|command| command.last_sigterm.is_none()));
            command.is_none_or(|command| !command.has_processes())
        });
    }
}

#[test]
fn a_new_leader_waits_for_the_command_of_a_pod_that_was_deleted_by_force() {
    // The old leader may or may not have seen the deletion.
    for stalled in [vec![], vec![Kind::Pod]] {
        let mut world = running(pods(2), |spec| spec);
        let deleted = world.pod_of(0);
        world.kubelets.command_mut(deleted).unwrap().habits = IGNORES_SIGTERM;
        world.leader.as_mut().unwrap().stalled = stalled;
        world.cluster.delete_pod(deleted);
        world.run(2);
        world.cluster.pods.remove(deleted);
        world.cut_link(deleted, 4);
        world.fail_over(&[]);
        world.until(30, "round 2 starts", |world| world.promises.starts > 2);
        assert!(!world.kubelets.processes.contains_key(&deleted), "{world}");
    }
}

#[test]
fn a_command_that_ignores_sigterm_is_killed_if_its_kubelet_stops_within_the_grace_period() {
    let mut world = running(pods(2), |spec| spec);
    let deleted = world.pod_of(1);
    world.kubelets.command_mut(deleted).unwrap().habits = IGNORES_SIGTERM;
    world.cluster.delete_pod(deleted);
    world.run(2);
    world.cluster.machines[world.cluster.pod_origins[deleted].node.unwrap()].is_kubelet_stopped = true;
    world.throughout(16, "it has its grace period", |world| world.end_of(deleted).is_none());
    world.runs_round(5, 2);
}

#[test]
fn a_gang_that_has_finished_is_left_to_complete_and_is_not_evicted() {
    let habits = Habits { leftover: Some(Leftover::IgnoresSigterm), ..Habits::default() };
    let mut world = running_with(habits, placed(2, 1), |spec| spec);
    (0..2).for_each(|rank| world.end(rank, 0));
    world.run(1);
    world.add_jobset(JobSetSpec { priority: 9, ..jobset([placed(1, 1)]) });
    world.until(10, "it is complete", |world| world.is_complete(0));
    assert_eq!(world.events(0, "Preempted"), [""; 0]);
    world.until(10, "the other runs", |world| world.running(1).len() == 1);
}

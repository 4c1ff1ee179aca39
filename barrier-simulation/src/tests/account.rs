//! The time account, beside what the simulated commands did.

use std::time::Duration;

use barrier_core::gang::Rejoin;
use barrier_kube::api::{
    account::{State, Total},
    time::{from_api, to_api_micro},
};

use super::scenario::FOR_EVER;
use crate::{
    commands::Habits,
    model::Broken,
    spec::{After, JobSetSpec, PartSpec, jobset, nodes, pods},
    table::Id,
    world::World,
};

impl World {
    fn totals(&self, jobset: Id) -> Vec<Total> {
        let mut account = self.status(jobset).account.unwrap();
        account.count(&to_api_micro(self.cluster.now));
        account.all_totals()
    }

    /// In seconds, of any cause if that is empty.
    #[track_caller]
    fn has_spent(&self, state: State, cause: &str, expected: std::ops::RangeInclusive<i64>) {
        let totals = self.totals(0);
        let matching =
            totals.iter().filter(|it| it.state == state.name() && (cause.is_empty() || it.cause == cause));
        let seconds = (Total::sum(matching).milliseconds + 500) / 1000;
        assert!(expected.contains(&seconds), "{state:?} for {seconds}s, not {expected:?}: {totals:#?}");
    }

    /// Each account is as long as its JobSet's life.
    pub fn check_accounts(&self) -> Result<(), Broken> {
        for id in 0..self.cluster.specs.len() {
            let Some((jobset, account)) = self.cluster.jobsets.get(id).zip(self.status(id).account) else {
                continue;
            };
            let end = if account.state.is_empty() {
                account.counted_at.0.as_millisecond()
            } else {
                self.cluster.now.0.as_millis() as i64
            };
            let age =
                end - from_api(jobset.metadata.creation_timestamp.as_ref().unwrap()).0.as_millis() as i64;
            let totals = self.totals(id);
            if Total::sum(&totals).milliseconds != age || totals.iter().any(|it| it.milliseconds < 0) {
                return Err(format!(
                    "JobSet {id} has lived for {age} ms, and its account is {account:#?}\n{self}"
                ));
            }
        }
        Ok(())
    }
}

#[test]
fn every_second_has_its_state_and_cause_through_thirty_rounds_and_changes_of_leader() {
    let spec = JobSetSpec {
        runs_for: FOR_EVER,
        restart_limit: Some(100),
        progress_timeout: Some(60),
        ..jobset([pods(2)])
    };
    let mut world = World::new(nodes(1, "a", 1), [spec], 0);
    let habits = Habits { saves_for: Some(Duration::from_secs(5)), ..Habits::default() };
    (world.kubelets.waits_for_peers, world.kubelets.habits) = (true, habits);
    world.cluster.grace = Duration::from_secs(20);
    world.run(40);
    let node = world.cluster.machines[0].spec;
    world.cluster.add_node(node);
    let (mut round, mut worked) = (0, 0);
    let mut work = |world: &mut World| {
        round += 1;
        world.runs_round(100, round);
        let started = world.cluster.now;
        world.run(100);
        worked += world.cluster.now.since(started).as_millis() as i64;
    };
    work(&mut world);
    for crash in 0..27 {
        world.end(crash % 2, 1);
        if crash % 9 == 4 {
            world.run(3);
            world.fail_over(&[]);
        }
        work(&mut world);
    }

    world.running(0).into_iter().for_each(|pod| world.kubelets.silence_command(&world.cluster, pod));
    work(&mut world);

    let drained = world.nodes(0)[0];
    world.cluster.drain(drained, true);
    world.run(29);
    world.cluster.drain(drained, false);
    work(&mut world);

    world.cluster.jobsets.update(0, |it| it.spec.suspend = true);
    world.run(25);
    world.fail_over(&[]);
    world.run(25);

    world.check_accounts().unwrap();
    // The simulation takes a step of up to a second to start a round's commands, and another to show their end.
    world.has_spent(State::Running, "", worked / 1000..=worked / 1000 + 2 * 30);
    world.has_spent(State::WaitingForNodes, "Start", 38..=42);
    world.has_spent(State::Stopping, "CommandFailed", 27 * 5..=27 * 6);
    world.has_spent(State::Hung, "NoProgress", 60..=62);
    world.has_spent(State::Suspended, "", 49..=50);
    let drain = Total::sum(world.totals(0).iter().filter(|it| it.cause == "Deleted"));
    assert!((28_000..32_000).contains(&drain.milliseconds), "{drain:?}");
    let counts = world.status(0).account.unwrap().interruptions();
    let expected = [("CommandFailed", 27), ("Deleted", 1), ("NoProgress", 1), ("Suspended", 1)];
    assert_eq!(Vec::from_iter(counts.iter().map(|(cause, count)| (&**cause, *count))), expected);
}

#[test]
fn the_life_before_an_account_is_kept_is_not_guessed_at() {
    let mut world = World::new(nodes(2, "a", 1), [JobSetSpec { runs_for: FOR_EVER, ..jobset([pods(2)]) }], 0);
    world.run(100);
    world.cluster.barriers.update(0, |it| it.status.as_mut().unwrap().account = None);
    world.fail_over(&[]);
    world.run(50);
    world.has_spent(State::Unrecorded, "", 100..=101);
    world.has_spent(State::Running, "", 49..=50);
}

#[test]
fn a_jobset_that_is_made_again_has_one_account_which_ends_with_it() {
    let mut world = World::new(
        nodes(3, "a", 1),
        [JobSetSpec { runs_for: 200, is_fragile: true, ..jobset([pods(2)]) }],
        0,
    );
    world.kubelets.waits_for_peers = true;
    world.run(100);
    world.kubelets.crash(&mut world.cluster, 0);
    world.until(400, "it has completed", |world| world.is_complete(0));
    world.run(100);
    world.check_accounts().unwrap();
    world.has_spent(State::Running, "", 297..=302);
    let account = world.status(0).account.unwrap();
    assert_eq!(account.interruptions().into_values().sum::<i64>(), 1);
    assert_eq!((account.rounds.len(), &*account.rounds[2].outcome), (3, "Completed"));
}

#[test]
fn a_gang_that_restarts_in_step_is_charged_once_and_for_its_loss() {
    let spec = JobSetSpec { runs_for: FOR_EVER, rejoin: Rejoin::Gang, ..jobset([pods(2)]) };
    let mut world = World::new(nodes(2, "a", 1), [spec], 0);
    world.run(30);
    world.cluster.drain(0, true);
    world.run(40);
    world.cluster.drain(0, false);
    world.run(30);
    world.has_spent(State::WaitingForNodes, "Deleted", 35..=42);
    assert_eq!(world.status(0).account.unwrap().interruptions(), [("Deleted".into(), 1)].into());
}

#[test]
fn a_stage_that_is_done_or_not_due_does_not_count_and_a_deleted_barrier_leaves_no_guess() {
    let later = PartSpec { after: Some(After::Complete(50)), ..pods(2) };
    let mut world =
        World::new(nodes(2, "a", 1), [JobSetSpec { runs_for: FOR_EVER, ..jobset([pods(1), later]) }], 0);
    world.run(100);
    world.has_spent(State::Running, "", 95..=100);
    world.leader = None;
    world.cluster.barriers.remove(0);
    world.fail_over(&[]);
    world.run(5);
    world.has_spent(State::Unrecorded, "", 100..=102);
}

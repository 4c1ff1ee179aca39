//! Domains that a lower priority has.

use barrier_kube::call::{ApiCall, JobChange};

use super::scenario::FOR_EVER;
use crate::{
    calls::Fate,
    spec::{JobSetSpec, PartSpec, Rule, jobset, placed, pods, pools},
    world::World,
};

fn low(part: PartSpec) -> JobSetSpec {
    JobSetSpec { runs_for: FOR_EVER, ..jobset([part]) }
}

fn urgent(part: PartSpec) -> JobSetSpec {
    JobSetSpec { priority: 9, arrives: 10, ..jobset([part]) }
}

fn preempted(world: &World) -> Vec<usize> {
    (0..world.cluster.specs.len()).filter(|&id| !world.events(id, "Preempted").is_empty()).collect()
}

#[test]
fn a_running_jobset_is_evicted_whole_spends_no_restart_and_runs_again() {
    for (victim, winner) in [(placed(2, 2), placed(1, 2)), (pods(4), placed(1, 2)), (placed(2, 2), pods(1))] {
        let mut world = World::new(pools(&["a", "b"], 2), [low(victim), urgent(winner)], 0);
        world.cluster.grace = std::time::Duration::from_secs(3);
        world.until(9, "the first runs", |world| world.running(0).len() == 4);
        world.until(18, "the second runs", |world| !world.running(1).is_empty());
        assert_eq!(world.running(0), [0; 0]);
        assert_eq!(
            world.events(0, "Preempted"),
            ["preempted by team/s001, whose priority is 9 against its 0"]
        );
        world.until(20, "the first runs again", |world| world.is_complete(1) && world.running(0).len() == 4);
        assert_eq!(world.restarts(0), 0);
    }
}

#[test]
fn nobody_is_evicted_by_an_equal_in_vain_on_a_guess_or_against_the_rules() {
    let (victim, winner) = (low(placed(1, 2)), urgent(placed(1, 2)));
    let pair = |victim: &JobSetSpec, winner| World::new(pools(&["a"], 2), [victim.clone(), winner], 0);
    let with_rule = |rule| urgent(PartSpec { rule: Some(rule), ..placed(1, 2) });
    for (mut world, why) in [
        (pair(&victim, JobSetSpec { priority: 0, ..winner.clone() }), "claimed by team/s000"),
        (pair(&victim, JobSetSpec { preempts: false, ..winner.clone() }), "its preemptionPolicy is Never"),
        (pair(&victim, JobSetSpec { is_kueues: true, ..winner.clone() }), "as another queue manages it"),
        (pair(&victim, urgent(placed(2, 2))), "still not fit (found 1 of 2"),
        (pair(&victim, JobSetSpec { parts: vec![placed(1, 2), pods(1)], ..winner.clone() }), "still not fit"),
        (pair(&victim, with_rule(Rule::MissingVolume)), "it lacks more than nodes"),
        (pair(&victim, with_rule(Rule::Forbidden)), "have not been created"),
        (pair(&victim, with_rule(Rule::Spread)), "rules that are not estimated"),
        (pair(&victim, winner.clone()).configured(|rules| rules.preempt = false), "placement.preempt is off"),
    ] {
        world.until(9, "the first runs", |world| world.running(0).len() == 2);
        let pods = world.running(0);
        world.throughout(90, "it runs on", |world| world.running(0) == pods);
        assert!(world.admission_message(1).contains(why), "{why}\n{world}");
    }
}

#[test]
fn a_long_grace_period_is_no_stall_so_the_preemptor_keeps_what_it_took() {
    let middle = JobSetSpec { priority: 5, ..low(placed(1, 2)) };
    let jobsets = [
        low(placed(2, 2)),
        JobSetSpec { arrives: 10, ..middle },
        JobSetSpec { arrives: 16, ..urgent(placed(2, 2)) },
    ];
    let mut world = World::new(pools(&["a", "b"], 2), jobsets, 0);
    world.cluster.grace = std::time::Duration::from_secs(90);
    world.until(110, "the highest runs", |world| world.running(2).len() == 4);
    assert_eq!((world.yields()[2], world.events(1, "Released").len()), (0, 0), "{world}");
}

#[test]
fn the_victims_are_the_fewest_of_the_lowest_priority() {
    let at = |priority, slices| JobSetSpec { priority, ..low(placed(slices, 1)) };
    for (running, wanted, victims) in [
        (vec![at(2, 1), at(1, 1), at(3, 2)], 1, vec![1]),
        (vec![at(1, 1), at(1, 2), at(1, 1)], 2, vec![1]),
        (vec![at(1, 3), at(1, 1)], 1, vec![1]),
        (vec![at(1, 1), at(2, 1), at(3, 2)], 2, vec![0, 1]),
        (vec![at(1, 1), at(2, 2), at(3, 1)], 2, vec![1]),
        (vec![at(1, 1), at(2, 1)], 3, vec![0]),
    ] {
        let winner = running.len();
        let mut world = World::new(
            pools(&["a", "b", "c", "d"], 1),
            [running, vec![urgent(placed(wanted, 1))]].concat(),
            0,
        );
        world.until(15, "the urgent one runs", |world| world.running(winner).len() == wanted as usize);
        assert_eq!(preempted(&world), victims, "{world}");
    }
}

#[test]
fn pods_of_a_lower_priority_are_preempted_only_where_no_pool_is_free() {
    let filler = JobSetSpec { is_labelled: false, ..low(PartSpec { pool: Some("a"), ..pods(1) }) };
    for (slices, pools_wanted) in [(1, vec!["b"]), (2, vec!["a", "b"]), (3, vec!["a", "b", "c"])] {
        let jobsets = [
            filler.clone(),
            JobSetSpec {
                parts: vec![PartSpec { pool: Some("c"), ..pods(1) }],
                priority: 5,
                ..filler.clone()
            },
            urgent(placed(slices, 1)),
        ];
        let mut world = World::new(pools(&["a", "b", "c"], 1), jobsets, 0);
        world.until(15, "it runs", |world| world.pools(2) == pools_wanted);
    }
}

#[test]
fn an_eviction_is_finished_by_the_next_leader_or_given_up_if_it_is_refused() {
    let deletes = |request: &ApiCall| matches!(request, ApiCall::ChangeJob(_, JobChange::Yield));
    let begun = || {
        let mut world = World::new(pools(&["a"], 2), [low(placed(1, 2)), urgent(placed(1, 2))], 0);
        world.interfere(Fate::Refused(403), deletes);
        world.until(15, "the eviction is stored", |world| preempted(world) == [0]);
        world
    };
    let mut world = begun();
    world.fail_over(&[]);
    world.calls.interference = None;
    world.until(10, "the second runs", |world| world.running(1).len() == 2);

    let mut world = begun();
    let pods = world.running(0);
    world.throughout(200, "the first runs on, alone", |world| {
        world.running(0) == pods && world.ungated(1) == 0
    });
    assert!(world.events(0, "WriteRefused")[0].contains("cannot delete the Job"));
}

use super::world::{Job, World, YIELD_AFTER};
use crate::{
    admission::Policy,
    capacity::{
        Pods,
        testing::{node, pods},
    },
};

const POLICIES: [Policy; 2] = [Policy::Ordered, Policy::Strict];

fn world(nodes: usize, size: u32, jobs: Vec<Job>, seed: u64) -> World {
    World::new((0..nodes).map(|_| node("n", size, &[("pool", "a")])).collect(), jobs, seed)
}

fn job(policy: Policy, parts: &[Pods]) -> Job {
    Job { parts: parts.to_vec(), policy, runs_for: 5, ..Job::default() }
}

fn finished(world: &World) -> Vec<bool> {
    world.states.iter().map(|state| state.finished.is_some()).collect()
}

#[test]
fn five_pairs_pass_through_room_for_three_without_a_yield() {
    for (policy, seed) in POLICIES.into_iter().flat_map(|policy| (0..20).map(move |seed| (policy, seed))) {
        let mut world = world(3, 1, vec![job(policy, &[pods(1, 1, &[]), pods(1, 1, &[])]); 5], seed);
        for _ in 0..60 {
            world.tick();
            assert!(world.partly_scheduled() <= usize::from(policy == Policy::Ordered));
        }
        assert_eq!((finished(&world), world.yields()), (vec![true; 5], vec![0; 5]));
    }
}

#[test]
fn without_the_queue_they_deadlock() {
    let deadlocks = (0..20).filter(|&seed| {
        let mut world = world(3, 1, vec![job(Policy::Off, &[pods(1, 1, &[]), pods(1, 1, &[])]); 5], seed);
        world.run(200);
        finished(&world).contains(&false)
    });
    assert!(deadlocks.count() > 0);
}

#[test]
fn those_that_fit_go_at_once_and_the_rest_learn_their_place_and_lack() {
    let sizes = [2, 2, 20, 6];
    let mut world = world(1, 8, sizes.map(|count| job(Policy::Strict, &[pods(count, 1, &[])])).into(), 0);
    world.tick();
    let told: Vec<_> = world
        .states
        .iter()
        .map(|state| (state.verdict.entry.admitted, state.verdict.place, state.verdict.reason.as_deref()))
        .collect();
    assert_eq!(
        told,
        [
            (true, None, None),
            (true, None, None),
            (false, Some(1), Some("needs 16 cpu more")),
            (false, Some(2), Some("needs 2 cpu more"))
        ]
    );
}

#[test]
fn a_jobset_without_nodes_goes_and_waits_and_delays_nobody() {
    let absent = |pool| job(Policy::Ordered, &[pods(1, 1, &[]), pods(2, 1, &[("pool", pool)])]);
    let mut world =
        world(2, 4, vec![absent("x"), absent("y"), absent("x"), job(Policy::Ordered, &[pods(4, 1, &[])])], 0);
    world.run(10 * YIELD_AFTER);
    assert_eq!(
        world.states.iter().map(|state| state.verdict.entry.admitted).collect::<Vec<_>>(),
        [true, true, false, true]
    );
    assert_eq!((finished(&world)[3], world.yields()), (true, vec![0; 4]));
}

#[test]
fn one_that_can_never_fit_yields_to_those_behind_it_and_backs_off() {
    let mut jobs = vec![job(Policy::Ordered, &[pods(5, 1, &[])])];
    jobs.extend(
        (1..100).map(|number| Job { arrives: number * 10, ..job(Policy::Ordered, &[pods(2, 1, &[])]) }),
    );
    let mut world = world(4, 1, jobs, 0);
    world.run(1100);
    assert!(!finished(&world)[1..].contains(&false));
    assert!((1..=7).contains(&world.yields()[0]), "{}", world.yields()[0]);
}

#[test]
fn a_big_one_is_not_starved_by_a_stream_of_small_ones() {
    for policy in POLICIES {
        let mut jobs: Vec<_> = (0..100)
            .map(|number| Job { arrives: number * 2, runs_for: 30, ..job(policy, &[pods(1, 1, &[])]) })
            .collect();
        jobs.push(Job { arrives: 21, ..job(policy, &[pods(2, 8, &[])]) });
        let mut world = world(2, 8, jobs, 0);
        world.run(70);
        assert_eq!((finished(&world)[100], world.yields()[100]), (true, 0), "{policy:?}");
    }
}

#[test]
fn higher_priority_goes_first() {
    for policy in POLICIES {
        let whole =
            |arrives, priority| Job { arrives, priority, runs_for: 10, ..job(policy, &[pods(2, 1, &[])]) };
        let mut world = world(3, 1, vec![whole(0, 0), whole(2, 0), whole(5, 1)], 0);
        world.run(100);
        assert!(world.states[2].started.unwrap() < world.states[1].started.unwrap());
    }
}

#[test]
fn a_launchers_node_is_kept_for_it() {
    for seed in 0..20 {
        let mpi = Job { has_launcher: true, ..job(Policy::Ordered, &[pods(3, 1, &[]), pods(1, 1, &[])]) };
        let mut world = world(6, 1, vec![mpi; 2], seed);
        world.run(YIELD_AFTER);
        assert_eq!(finished(&world), [true; 2]);
    }
}

#[test]
fn quota_that_holds_one_serves_all_in_turn_but_one_that_exceeds_it() {
    for seed in 0..20 {
        let mut world =
            world(8, 1, [5, 4, 4, 4].map(|count| job(Policy::Ordered, &[pods(count, 1, &[])])).into(), seed);
        world.quota = 4;
        world.run(30 * YIELD_AFTER);
        assert_eq!(finished(&world), [false, true, true, true], "seed {seed}:\n{world}");
    }
}

#[test]
fn one_that_the_scheduler_refuses_yields_if_another_waits_or_it_is_strict() {
    for (policy, others, yields) in [(Policy::Ordered, 0, 0), (Policy::Ordered, 1, 1), (Policy::Strict, 0, 1)]
    {
        let mut jobs = vec![Job { cursed: true, ..job(policy, &[pods(2, 1, &[])]) }];
        jobs.extend(vec![job(policy, &[pods(2, 1, &[])]); others]);
        let mut world = world(2, 1, jobs, 0);
        world.run(2 * YIELD_AFTER);
        assert_eq!(world.yields()[0], yields);
        assert!(!finished(&world)[1..].contains(&false));
    }
}

//! Promise 13: through us, a tenant can evict, close off and learn no more than its own pods could.

use barrier_kube::call::{ApiCall, JobChange};
use barrier_planner::Role;

use super::scenario::FOR_EVER;
use crate::{
    calls::Fate,
    model::YIELD_AFTER,
    spec::{After, JobSetSpec, PartSpec, Rule, jobset, placed, pods, pools},
    world::World,
};

fn lasting(parts: impl Into<Vec<PartSpec>>) -> JobSetSpec {
    JobSetSpec { runs_for: FOR_EVER, ..jobset(parts) }
}

fn rival(priority: i32, parts: impl Into<Vec<PartSpec>>) -> JobSetSpec {
    JobSetSpec { namespace: "other", priority, arrives: 10, ..lasting(parts) }
}

#[test]
fn a_stage_whose_pods_the_namespace_may_not_have_evicts_nobody() {
    let driver = PartSpec { pool: Some("b"), ..pods(1) };
    for (rule, evictions) in [(Some(Rule::Forbidden), 0), (None, 1)] {
        let workers = PartSpec { pool: Some("a"), after: Some(After::Ready), rule, ..placed(1, 2) };
        let first = lasting([PartSpec { pool: Some("a"), ..placed(1, 2) }]);
        let mut world = World::new(pools(&["a", "b"], 2), [first, rival(9, [driver.clone(), workers])], 0);
        world.run(100);
        assert_eq!(world.events(0, "Preempted").len(), evictions, "{world}");
    }
}

#[test]
fn an_eviction_leaves_a_job_its_finished_indexes() {
    let first = JobSetSpec { progress_timeout: Some(999), ..lasting([placed(1, 2)]) };
    let second = JobSetSpec { runs_for: 5, arrives: 20, ..rival(9, [placed(1, 2)]) };
    let mut world = World::new(pools(&["a"], 2), [first, second], 0);
    world.finish_rank_1();
    world.until(30, "the second has run", |world| world.is_complete(1));
    world.until(20, "the first runs again", |world| world.running(0).len() == 1);
    assert_eq!((world.cluster.jobs[0].status.succeeded, world.events(0, "Preempted").len()), (1, 1));
}

#[test]
fn a_claim_leaves_the_rest_of_its_pool_to_others_and_its_own_node_to_a_higher_priority() {
    for (priority, bound) in [(0, 2), (9, 3)] {
        let plain = JobSetSpec { is_labelled: false, ..rival(priority, [pods(3)]) };
        let mut world = World::new(pools(&["a"], 3), [lasting([placed(1, 1)]), plain], 0);
        world.run(20);
        assert_eq!(world.bound(1), bound, "{world}");
    }
}

#[test]
fn no_status_or_event_names_a_jobset_of_another_namespace() {
    let parts = || [pods(4), placed(2, 2), placed(1, 2)];
    for (first, second) in parts().into_iter().flat_map(|it| parts().map(|other| (it.clone(), other))) {
        for (priority, is_labelled) in [(0, true), (0, false), (9, true)] {
            let first = JobSetSpec { is_labelled, ..lasting([first.clone()]) };
            let third = JobSetSpec { arrives: 12, ..lasting([pods(1)]) };
            let jobsets = [first, rival(priority, [second.clone()]), third];
            let mut world = World::new(pools(&["a", "b"], 2), jobsets, 0);
            world.throughout(50, "no name leaks", |world| {
                let told = |id| {
                    let events =
                        world.events.iter().filter(|it| crate::table::id_of(&it.jobset.metadata) == id);
                    format!("{:?} {:?}", world.status(id), Vec::from_iter(events.map(|it| &it.message)))
                };
                !told(1).contains("team/") && !told(0).contains("other/") && !told(2).contains("other/")
            });
        }
    }
}

#[test]
fn the_next_leader_finishes_an_eviction_only_for_a_preemptor_that_is_still_there() {
    for is_gone in [false, true] {
        let mut world = World::new(pools(&["a"], 2), [lasting([placed(1, 2)]), rival(9, [placed(1, 2)])], 0);
        world.interfere(Fate::Refused(403), |call| matches!(call, ApiCall::ChangeJob(_, JobChange::Yield)));
        world.until(15, "the eviction is stored", |world| world.events(0, "Preempted").len() == 1);
        let pods = world.running(0);
        world.leader = None;
        if is_gone {
            world.cluster.jobsets.remove(1);
        }
        world.calls.interference = None;
        world.fail_over(&[]);
        world.run(60);
        assert_eq!(world.running(0), if is_gone { pods } else { vec![] }, "{world}");
        let events = ["Preempted", "PreemptionWithdrawn"].map(|reason| world.events(0, reason).len());
        assert_eq!(events, [1, is_gone.into()], "{world}");
    }
}

#[test]
fn neither_a_reservation_nor_another_queues_label_keeps_a_higher_priority_out() {
    let first = lasting([placed(1, 2)]);
    let (waiting, kueues) =
        (JobSetSpec { arrives: 5, ..first.clone() }, |spec| JobSetSpec { is_kueues: true, ..spec });
    for jobsets in [
        vec![JobSetSpec { is_labelled: false, ..rival(9, [pods(1)]) }, first.clone(), waiting],
        vec![rival(9, [placed(1, 1)]), kueues(first)],
        vec![rival(9, [placed(1, 1)]), kueues(lasting([pods(2)]))],
    ] {
        let mut world = World::new(pools(&["a"], 2), jobsets, 0);
        world.until(9, "the lower one runs", |world| world.running(1).len() == 2);
        world.until(10, "the higher one has a node", |world| world.bound(0) == 1);
    }
}

#[test]
fn a_stage_whose_pods_do_not_come_keeps_no_domain() {
    let later = PartSpec { after: Some(After::Ready), ..placed(2, 1) };
    let driver = |rule| PartSpec { cpus: 0, pool: Some("cpu"), rule, ..pods(1) };
    for (rule, quota, seconds) in [(Some(Rule::HiddenVeto), 9, YIELD_AFTER + 5), (None, 1, 12)] {
        let jobsets = [lasting([driver(rule), later.clone()]), rival(0, [placed(1, 1)])];
        let mut nodes = pools(&["a", "b"], 1);
        nodes.extend(crate::spec::nodes(1, "cpu", 0));
        let mut world = World::new(nodes, jobsets, 0);
        world.cluster.limit_pods(quota);
        world.until(seconds, "the other tenant's runs", |world| world.running(1).len() == 1);
    }
}

#[test]
fn a_placed_jobset_restarts_after_the_planner_is_turned_off() {
    let mut world = World::new(pools(&["a"], 2), [lasting([placed(1, 2)])], 0);
    world.until(9, "it runs", |world| world.running(0).len() == 2);
    let mut world = world.configured(|rules| rules.role = Role::GatesOnly);
    world.promises.claims_may_be_stale = true;
    world.until(5, "its marks are gone", |world| world.owners() == [None; 2]);
    world.cluster.jobsets.update(0, |it| it.status.restarts += 1);
    world.run(10);
    assert!(world.running(0).len() == 2 && world.admission_message(0).contains("planner.enabled"), "{world}");
}

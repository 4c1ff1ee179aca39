//! Named barriers in real pods, through the Python package.

use barrier_tests::{
    jobset::{Job, JobSet, stepping},
    lab::name,
    space::Space,
};

#[test]
fn named_barriers_work_in_every_mode_through_the_agents_and_cost_no_api_write() {
    let space = Space::new();
    space.create(&stepping());
    let mut starts = space.started(8);
    let records = space.list("barrierrecords");
    starts.sort_by_key(|start| start["rank"].to_owned());
    let column = |key| starts.iter().map(|start| &start[key]).collect::<String>();
    assert_eq!(
        [column("rank"), column("first_of_slice"), column("relays")],
        ["01234567", "00004466", "11111111"]
    );
    space.end("all", 0);
    assert!(space.started(16)[8..].iter().all(|end| end["steps"].parse::<u32>().unwrap() >= 1000));
    assert_eq!(space.list("barrierrecords"), records);
    space.ends("train", "Completed");
}

#[test]
fn a_pod_that_ends_before_its_first_barrier_fails_the_others_by_name() {
    let space = Space::new();
    let waiter = Job::new("waiter", 1, 1).python("python steps.py").env("STEPS", "1");
    space.create(&JobSet::new([waiter, Job::new("quitter", 1, 1).staying()]));
    space.started(3);
    space.end(name(&space.pod("train-quitter")), 0);
    for end in &space.started(5)[3..] {
        assert!(
            end["error"].starts_with("barrier \"step\": ranks 2-3 (") && end["error"].contains("quitter-0"),
            "{end:?}"
        );
    }
}

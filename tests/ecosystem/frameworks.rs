//! PyTorch and JAX in real pods.

mod example;

use barrier_tests::{
    jobset::{Job, JobSet},
    space::{Space, Start, learnt},
};

fn early_and_late(prepare: impl Fn(Job) -> Job) -> JobSet {
    JobSet::new([prepare(Job::new("early", 1, 2)), prepare(Job::new("late", 1, 2).late())])
}

/// The held JobSet waits from before the control starts until the control has timed out.
fn outwait_the_control(
    space: &Space,
    held: &JobSet,
    control: impl Fn(Job) -> Job,
    complaint: &str,
) -> Vec<Start> {
    space.create(held);
    space.waiting(2, 4);
    let fragile = |job| control(job).job("backoffLimit: 0").pod("restartPolicy: Never");
    space.create(&early_and_late(fragile).named("control").unlabelled());
    space.ends("control", "Failed");
    let logs = ["logs", "--selector=job-name=control-early-0", "--tail=-1", "--ignore-errors"];
    let logs = space.kubectl(&logs, "").unwrap();
    assert!(logs.contains(complaint), "{logs}");

    let starts = space.open_to_start("train", 0, 4);
    assert!(starts.iter().all(|start| &start["sum"] == "10"), "{starts:#?}");
    assert_eq!(space.restarts(), 0);
    starts
}

#[test]
fn a_bare_torchrun_outwaits_its_timeout_and_restarts_in_step_after_losing_a_pod() {
    let space = Space::new();
    let torchrun = |job: Job| job.python("torchrun torch_sum.py").env("PET_RDZV_CONF", "timeout=15");
    let held = early_and_late(|job| torchrun(job).staying()).setting("framework", "torch");
    let by_hand = |job: Job| {
        let flags = "--nnodes=4 --node-rank=$(JOB_COMPLETION_INDEX) --master-addr=control-early-0-0.control";
        job.python(&format!("torchrun {flags} --rdzv-conf=timeout=15 torch_sum.py"))
    };
    outwait_the_control(&space, &held.spec("failurePolicy: {maxRestarts: 3}"), by_hand, "imed out");

    space.delete_pod("train-late-0-1");
    let again = space.started(8).split_off(4);
    assert!(again.iter().all(|start| &start["sum"] == "10"), "{again:#?}");
    let rounds = learnt(&again, "ROUND");
    assert!(rounds[0] > 1 && rounds[0] == rounds[3], "{rounds:?}");
    space.end("all", 0);
    space.ends("train", "Completed");
}

#[test]
fn jax_makes_one_world_of_two_jobs_and_outwaits_its_timeout() {
    let space = Space::new();
    let jax = |job: Job| job.python("python jax_sum.py");
    let by_hand = |job| jax(job).env("BY_HAND", "control-early-0-0.control:8476");
    let held = early_and_late(jax).setting("framework", "jax");
    for start in outwait_the_control(&space, &held, by_hand, "DEADLINE_EXCEEDED") {
        let slice = u8::from(start["POD"].contains("late")).to_string();
        assert_eq!((&start["MEGASCALE_NUM_SLICES"], &start["MEGASCALE_SLICE_ID"]), ("2", &*slice));
        assert_eq!(start["MEGASCALE_COORDINATOR_ADDRESS"], start["BARRIER_LEADER_ADDR"]);
    }
    space.ends("train", "Completed");
}

#[test]
fn plain_torch_and_the_plug_in_find_rank_0_though_another_pod_is_the_coordinator() {
    let space = Space::new();
    let pair = |command| {
        JobSet::new([Job::new("w", 2, 1).python(command)])
            .spec("coordinator: {replicatedJob: w, jobIndex: 1}")
    };
    space.create(&pair("python torch_sum.py").setting("framework", "torch"));
    space.ends("train", "Completed");
    space.create(
        &pair("torchrun --rdzv-backend=jobset-barrier torch_sum.py")
            .setting("mode", "sidecar")
            .named("plug-in"),
    );
    space.ends("plug-in", "Completed");
    assert!(space.started(4).iter().all(|start| &start["sum"] == "3"));
}

#[test]
fn each_framework_resumes_from_its_checkpoint_in_the_same_pods_after_a_rank_is_killed() {
    for (framework, launcher) in [
        ("torch", "python"),
        ("torch", "torchrun"),
        ("torch", "barrier-torchrun"),
        ("jax", "python"),
        ("jax", "barrier-jax"),
    ] {
        let space = Space::new();
        let job =
            Job::new("w", 3, 1).python(&format!("{launcher} resume.py {framework}")).job("backoffLimit: 0");
        space.create(
            &JobSet::new([job]).in_place().setting("framework", framework).setting("restart-grace", "2s"),
        );
        assert_eq!(space.ends("train", "Completed")["status"]["restarts"], 0);
        for start in space.started(3) {
            // (1 + ... + 20) * (1 + 2 + 3). Rank 0 may be stopped before it has stored step 9.
            assert_eq!((&start["sum"], &start["BARRIER_ROUND"]), ("1260", "2"));
            assert!(["8", "9"].contains(&&start["resumed"]), "{start:#?}");
        }
    }
}

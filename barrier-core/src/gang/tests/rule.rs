use super::*;

const NOBODY: [u32; 0] = [];
const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn nobody_goes_before_the_last_seat_is_filled() {
    let (mut gang, [first, rest @ ..]) = two_by_two(Rejoin::Alone);
    for pod in rest {
        pod.arrive(&mut gang);
        assert_eq!(released(&mut gang), NOBODY);
    }
    assert_eq!(gang.describe_shortfalls(), "workers-0 (1 pod)");
    first.arrive(&mut gang);
    assert_eq!(released(&mut gang), [0, 1, 2, 3]);
    assert_eq!(gang.progress().phase, Phase::Released);
}

#[test]
fn a_member_that_leaves_before_release_is_not_counted() {
    let (mut gang, [a, b, c, d]) = two_by_two(Rejoin::Alone);
    for pod in [a, b, c] {
        pod.arrive(&mut gang);
    }
    gang.leave(a.member());
    d.arrive(&mut gang);
    assert_eq!(released(&mut gang), NOBODY);
    assert_eq!(gang.progress().arrived, 3);
}

#[test]
fn a_pod_that_is_not_present_fills_no_seat() {
    let mut gang = Gang::new([spec(0, 2)]);
    assert_eq!(gang.arrive(pod(0, 0).member(), Nonce::of("x")), Arrival::NoSeat);
    pod(0, 0).arrive(&mut gang);
    gang.observe(0, pod(0, 0).member().pod, None);
    pod(0, 1).arrive(&mut gang);
    assert_eq!(released(&mut gang), NOBODY);
}

#[test]
fn two_pods_of_one_index_fill_one_seat() {
    let mut gang = Gang::new([spec(0, 2)]);
    pod(0, 0).arrive(&mut gang);
    pod(0, 0).successor().arrive(&mut gang);
    assert_eq!(released(&mut gang), NOBODY);
}

#[test]
fn a_seat_needs_all_of_its_containers_but_one_that_ran_and_is_over_for_good() {
    let mut gang = Gang::new([SliceSpec { members_per_seat: 2, ..spec(0, 1) }]);
    let first = pod(0, 0).member();
    let show = |gang: &mut Gang, second| {
        gang.observe(
            0,
            first.pod,
            Some(Presence { lives: vec![Life::Pending, second], ..pod(0, 0).presence(second) }),
        )
    };
    show(&mut gang, Life::Pending);
    gang.arrive(first, Nonce::of("a"));
    assert_eq!(released(&mut gang), NOBODY);

    let mut died_early = gang.clone();
    show(&mut died_early, Life::Ended);
    assert_eq!(released(&mut died_early), NOBODY);
    assert!(died_early.is_broken(0, first.pod));

    gang.arrive(MemberId { container: 1, ..first }, Nonce::of("b"));
    assert_eq!(released(&mut gang), [0, 0]);
    show(&mut gang, Life::Ended);
    gang.arrive(first, Nonce::of("a again"));
    assert_eq!(released(&mut gang), [0]);
}

#[test]
fn a_released_process_runs_before_its_probe_says_so() {
    let (mut gang, pods @ [a, ..]) = two_by_two(Rejoin::Alone);
    pods.iter().for_each(|pod| pod.show(&mut gang, Life::FirstProcess));
    assert_eq!(gang.progress().arrived, 0);
    start(&mut gang, &pods);
    pods.iter().for_each(|pod| pod.show(&mut gang, Life::FirstProcess));
    a.arrive_as(&mut gang, "second process");
    assert_eq!(released(&mut gang), [0]);
}

#[test]
fn peers_that_run_without_a_record_count_as_released() {
    let (mut gang, pods @ [a, ..]) = two_by_two(Rejoin::Gang);
    pods.iter().for_each(|pod| pod.show(&mut gang, Life::Running));
    assert_eq!((gang.decide(NOW), gang.progress().phase), (None, Phase::Released));
    a.arrive(&mut gang);
    assert!(matches!(gang.decide(NOW), Some(Decision::Failed(_))));
}

#[test]
fn no_timeout_kills_pods_that_an_operator_let_go() {
    let mut gang = waiting_for_slice_1();
    for pod in [pod(0, 0), pod(0, 1)] {
        gang.leave(pod.member());
        pod.show(&mut gang, Life::Running);
    }
    assert_eq!(gang.decide(NOW + MINUTE), None);
}

#[test]
fn ranks_run_across_the_slices_of_a_group() {
    let in_group = |slice, width, group: &str| SliceSpec { group: group.into(), ..spec(slice, width) };
    let mut gang =
        Gang::new([in_group(0, 2, "a"), in_group(1, 1, "b"), in_group(2, 0, "a"), in_group(3, 1, "a")]);
    for pod in [pod(0, 0), pod(0, 1), pod(1, 0), pod(3, 0)] {
        pod.arrive(&mut gang);
    }
    released(&mut gang);
    let leader = |pod: Pod| Some(pod.presence(Life::Pending).address);
    let last = Assignment {
        round: 1,
        rank: 2,
        size: 3,
        slice: 1,
        slices: 2,
        rank_in_slice: 0,
        leader: leader(pod(0, 0)),
    };
    assert_eq!(pod(3, 0).arrive(&mut gang), Arrival::Released(last));
    let alone = Assignment {
        round: 1,
        rank: 0,
        size: 1,
        slice: 0,
        slices: 1,
        rank_in_slice: 0,
        leader: leader(pod(1, 0)),
    };
    assert_eq!(pod(1, 0).arrive(&mut gang), Arrival::Released(alone));
}

#[test]
fn a_replacement_without_an_index_takes_the_vacant_rank() {
    let mut gang = Gang::new([spec(0, 3)]);
    let arrive = |gang: &mut Gang, pod: Pod, life| {
        gang.observe(0, pod.member().pod, Some(Presence { index: None, ..pod.presence(life) }));
        gang.arrive(pod.member(), Nonce::of("x"));
    };
    (0..3).for_each(|index| arrive(&mut gang, pod(0, index), Life::Pending));
    assert_eq!(released(&mut gang), [0, 1, 2]);
    (0..3).for_each(|index| arrive(&mut gang, pod(0, index), Life::Running));
    pod(0, 1).delete(&mut gang);
    arrive(&mut gang, pod(0, 9), Life::Pending);
    assert_eq!(released(&mut gang), [1]);
}

#[test]
fn finished_seats_are_not_waited_for() {
    let mut gang = Gang::new([SliceSpec { wanted: 2, ..spec(0, 3) }]);
    for pod in [pod(0, 0), pod(0, 2)] {
        pod.arrive(&mut gang);
    }
    assert_eq!(released(&mut gang), [0, 2]);
}

#[test]
fn alone_newcomers_wait_for_each_other_and_not_for_running_peers() {
    let (mut gang, pods @ [.., c, d]) = two_by_two(Rejoin::Alone);
    start(&mut gang, &pods);
    for pod in [c, d] {
        pod.delete(&mut gang);
    }
    c.successor().arrive(&mut gang);
    assert_eq!(released(&mut gang), NOBODY);
    d.successor().arrive(&mut gang);
    assert_eq!(released(&mut gang), [2, 3]);
    assert_eq!(gang.progress().round, 2);
}

#[test]
fn a_free_newcomer_is_not_held() {
    let (mut gang, pods @ [.., c, d]) = two_by_two(Rejoin::Free);
    c.arrive(&mut gang);
    assert_eq!(released(&mut gang), NOBODY, "the first round holds everyone");
    start(&mut gang, &pods);
    for pod in [c, d] {
        pod.delete(&mut gang);
    }
    c.successor().arrive(&mut gang);
    assert_eq!(released(&mut gang), [2]);
}

#[test]
fn a_gang_newcomer_fails_the_attempt_until_its_job_is_replaced() {
    let (mut gang, pods @ [.., d]) = two_by_two(Rejoin::Gang);
    start(&mut gang, &pods);
    d.arrive_as(&mut gang, "second process");
    assert!(matches!(
        gang.decide(NOW),
        Some(Decision::Failed(Failure { reason: FailureReason::OutOfStep, slice: 1, .. }))
    ));
    assert_eq!(gang.failure(), None, "nobody acts on it before it is stored");
    assert_eq!(released(&mut gang), NOBODY);
    assert_eq!(gang.progress().phase, Phase::Failed);

    for pod in pods {
        pod.delete(&mut gang);
        gang.set_slice(
            pod.slice,
            SliceSpec { job: Some(job(pod.slice, 1)), rejoin: Rejoin::Gang, ..spec(pod.slice, 2) },
        );
    }
    start(&mut gang, &pods.map(Pod::successor));
}

#[test]
fn a_restarted_job_fails_the_next_one_that_still_runs() {
    let (mut gang, pods @ [.., c, d]) = two_by_two(Rejoin::Gang);
    start(&mut gang, &pods);
    for pod in [c, d] {
        pod.delete(&mut gang);
    }
    c.successor().arrive(&mut gang);
    assert!(matches!(gang.decide(NOW), Some(Decision::Failed(Failure { slice: 0, .. }))));
}

#[test]
fn gang_members_that_all_crashed_meet_in_one_round() {
    let (mut gang, pods) = two_by_two(Rejoin::Gang);
    start(&mut gang, &pods);
    for pod in pods {
        pod.show(&mut gang, Life::Pending);
    }
    for pod in pods {
        assert_eq!(released(&mut gang), NOBODY);
        pod.arrive_as(&mut gang, "second process");
    }
    assert_eq!(released(&mut gang), [0, 1, 2, 3]);
}

#[test]
fn a_restart_behind_the_gate_fails_a_gang_attempt_only() {
    for (rejoin, fails) in [(Rejoin::Gang, true), (Rejoin::Alone, false), (Rejoin::Free, false)] {
        let (mut gang, pods @ [a, ..]) = two_by_two(rejoin);
        start(&mut gang, &pods);
        gang.observe(
            0,
            a.member().pod,
            Some(Presence { restarted_unheld: true, ..a.presence(Life::Running) }),
        );
        assert_eq!(gang.decide(NOW).is_some(), fails, "{rejoin:?}");
    }
}

#[test]
fn waves_after_the_first_pass_until_the_job_is_resumed() {
    let waves = SliceSpec { has_waves: true, rejoin: Rejoin::Gang, ..spec(0, 2) };
    let mut gang = Gang::new([waves.clone()]);
    pod(0, 2).arrive(&mut gang);
    assert_eq!(released(&mut gang), NOBODY, "it stands in for an index that failed before the start");
    start(&mut gang, &[pod(0, 1), pod(0, 2)]);

    for pod in [pod(0, 1), pod(0, 2)] {
        pod.delete(&mut gang);
    }
    pod(0, 3).arrive(&mut gang);
    assert_eq!(released(&mut gang), [0]);

    pod(0, 3).delete(&mut gang);
    gang.set_slice(0, SliceSpec { job: Some(JobRun { run: JobId::of("resumed"), ..job(0, 0) }), ..waves });
    pod(0, 3).successor().arrive(&mut gang);
    assert_eq!(released(&mut gang), NOBODY);
}

fn waiting_for_slice_1() -> Gang {
    let (mut gang, [a, b, ..]) = two_by_two(Rejoin::Alone);
    gang.set_timeout(Some(MINUTE));
    for pod in [a, b] {
        pod.arrive(&mut gang);
    }
    assert_eq!(gang.decide(NOW), None);
    gang
}

#[test]
fn a_timeout_runs_from_the_first_arrival_and_blames_a_late_job() {
    let mut gang = waiting_for_slice_1();
    pod(1, 0).arrive(&mut gang);
    assert_eq!(gang.decide(NOW + MINUTE / 2), None);
    let Some(Decision::Failed(failure)) = gang.decide(NOW + MINUTE) else { panic!("no timeout") };
    assert_eq!(failure.message, "timed out after 1m with 3 of 4 arrived; missing: workers-1 (1 pod)");
    assert_eq!(failure.slice, 1);
    gang.stored();
    pod(1, 1).arrive(&mut gang);
    assert_eq!(released(&mut gang), NOBODY, "the attempt is over");
}

#[test]
fn an_operators_order_ends_its_own_round_and_no_other() {
    let mut gang = waiting_for_slice_1();
    gang.set_override(Some((2, Override::Release)));
    assert_eq!(released(&mut gang), NOBODY);
    gang.set_override(Some((1, Override::Release)));
    for suspended in [true, false] {
        gang.set_suspended(suspended);
        assert_eq!(released(&mut gang), NOBODY, "a suspension voids it");
    }
    gang.set_override(Some((1, Override::Release)));
    assert_eq!(released(&mut gang), [0, 1]);
    pod(1, 0).arrive(&mut gang);
    assert_eq!(released(&mut gang), NOBODY);

    gang.set_override(Some((2, Override::Abort("enough".into()))));
    gang.decide(NOW);
    gang.stored();
    let restored = record::restore(&[two_by_two(Rejoin::Alone).0], &record::encode([&gang])).unwrap();
    let failure = restored[0].failure().unwrap();
    assert_eq!((failure.reason, &*failure.message), (FailureReason::Aborted, "enough"));
}

#[test]
fn a_gang_has_started_from_its_release_until_no_command_is_left() {
    let (mut gang, pods) = two_by_two(Rejoin::Alone);
    pods.iter().for_each(|pod| _ = pod.arrive(&mut gang));
    assert_eq!((released(&mut gang).len(), gang.has_started()), (4, true));
    pods[0].delete(&mut gang);
    for pod in &pods[1..] {
        assert!(gang.has_started());
        pod.arrive_as(&mut gang, "second process");
    }
    assert!(!gang.has_started());
}

#[test]
fn no_timeout_runs_while_suspended() {
    let mut gang = waiting_for_slice_1();
    gang.set_suspended(true);
    assert_eq!(gang.decide(NOW + MINUTE * 5), None);
    gang.set_suspended(false);
    assert_eq!(gang.decide(NOW + MINUTE * 6), None);
    assert_eq!(gang.deadline(), Some(NOW + MINUTE * 7));
}

#[test]
fn a_new_attempt_has_a_new_clock() {
    let mut gang = waiting_for_slice_1();
    for pod in [pod(0, 0), pod(0, 1)] {
        pod.delete(&mut gang);
    }
    gang.set_slice(0, SliceSpec { job: Some(job(0, 1)), ..spec(0, 2) });
    assert_eq!(gang.decide(NOW + MINUTE * 5), None);
    assert_eq!(gang.deadline(), None);
}

#[test]
fn a_new_owner_keeps_the_clock_but_lets_members_reconnect() {
    let (mut gang, _) = two_by_two(Rejoin::Alone);
    gang.set_timeout(Some(MINUTE));
    gang.resume_clock(NOW, NOW + MINUTE * 9 + Duration::from_secs(20));
    assert_eq!(gang.decide(NOW + MINUTE * 9), None);
    assert!(matches!(gang.decide(NOW + MINUTE * 9 + MINUTE / 2), Some(Decision::Failed(_))));
}

#[test]
fn a_fixed_size_gang_of_which_a_pod_has_finished_fails_and_does_not_start_short() {
    for (finished, group, fails) in [(1, "", true), (2, "", true), (2, "another", false)] {
        let (mut gang, [a, b, c, _]) = two_by_two(Rejoin::Gang);
        let short =
            SliceSpec { rejoin: Rejoin::Gang, wanted: 2 - finished, group: group.into(), ..spec(1, 2) };
        gang.set_slice(1, SliceSpec { job: short.job.filter(|_| finished < 2), ..short });
        [a, b, c][..4 - finished as usize].iter().for_each(|pod| _ = pod.arrive(&mut gang));
        assert_eq!(matches!(gang.decide(NOW), Some(Decision::Failed(_))), fails, "{finished} {group}");
    }
}

#[test]
fn seats_that_are_added_beside_running_peers_get_the_ranks_after_theirs() {
    let (mut gang, pods) = two_by_two(Rejoin::Alone);
    start(&mut gang, &pods);
    (0..2).for_each(|slice| gang.set_slice(slice, spec(slice, 3)));
    let added = [pod(0, 2), pod(1, 2)];
    added.iter().for_each(|pod| _ = pod.arrive(&mut gang));
    assert_eq!(released(&mut gang), [4, 5]);
    assert_eq!(gang.membership(0, 2).names[&5], "workers-1-2".into());

    let fresh = Gang::new((0..2).map(|slice| spec(slice, 3)));
    let mut gang = record::restore(&[fresh], &record::encode([&gang])).unwrap().remove(0);
    let all = || pods.into_iter().chain(added);
    let told = all().map(|pod| gang.place_of(pod.slice, pod.member().pod).unwrap().rank);
    assert_eq!(Vec::from_iter(told), [0, 1, 2, 3, 4, 5]);

    all().for_each(|pod| pod.delete(&mut gang));
    all().for_each(|pod| _ = pod.successor().arrive(&mut gang));
    released(&mut gang);
    let told = all().map(|pod| gang.place_of(pod.slice, pod.successor().member().pod).unwrap().rank);
    assert_eq!(Vec::from_iter(told), [0, 1, 3, 4, 2, 5], "with no peer running they are in order again");
}

#[test]
fn a_replacement_keeps_its_rank_though_an_earlier_slice_has_shrunk() {
    let (mut gang, pods @ [_, b, _, d]) = two_by_two(Rejoin::Alone);
    start(&mut gang, &pods);
    gang.set_slice(0, spec(0, 1));
    for pod in [b, d] {
        pod.delete(&mut gang);
    }
    d.successor().arrive(&mut gang);
    assert_eq!(released(&mut gang), [3]);
}

#[test]
fn a_fault_that_the_owner_reports_fails_the_attempt_and_keeps_its_reason_in_the_record() {
    let mut gang = waiting_for_slice_1();
    let fault = Failure {
        reason: FailureReason::PreflightFailed,
        message: "no".into(),
        slice: 1,
        job: job(1, 0).job,
    };
    gang.set_fault(Failure { job: job(1, 7).job, ..fault.clone() });
    assert_eq!(gang.decide(NOW), None, "that Job is gone");
    gang.set_fault(fault.clone());
    assert_eq!(gang.decide(NOW), Some(Decision::Failed(fault.clone())));
    let restored = record::restore(&[two_by_two(Rejoin::Alone).0], &record::encode([&gang])).unwrap();
    assert_eq!(restored[0].failure(), Some(&fault));
}

#[test]
fn a_surplus_pod_without_an_index_waits_while_a_restarting_pod_has_the_only_rank() {
    let (mut gang, [first, surplus]) = (Gang::new([spec(0, 1)]), [pod(0, 0), pod(0, 1)]);
    let arrive = |gang: &mut Gang, pod: Pod| {
        gang.observe(0, pod.member().pod, Some(Presence { index: None, ..pod.presence(Life::Pending) }));
        gang.arrive(pod.member(), Nonce::of("x"));
    };
    arrive(&mut gang, first);
    assert_eq!(released(&mut gang), [0]);
    arrive(&mut gang, surplus);
    assert_eq!(released(&mut gang), [0; 0]);
    first.delete(&mut gang);
    assert_eq!(released(&mut gang), [0]);
}

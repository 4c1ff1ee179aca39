use super::*;

fn plain(round: u64, state: CommandState) -> Report {
    Report {
        nonce: Nonce::of("first process"),
        round,
        state,
        exit: None,
        failed_worker: None,
        was_killed: false,
        failed_check: None,
        inspection: None,
        pace: Default::default(),
        earlier_failure: None,
    }
}

fn exit(code: i32, at: Time) -> Exit {
    Exit { code, at, details: Default::default(), handling: ExitHandling::Counted }
}

fn report(gang: &mut Gang, pod: Pod, round: u64, state: CommandState) {
    gang.report(pod.member(), plain(round, state), NOW);
}

fn succeed(gang: &mut Gang, pod: Pod) {
    succeed_in(gang, pod, 1);
}

fn succeed_in(gang: &mut Gang, pod: Pod, round: u64) {
    gang.report(
        pod.member(),
        Report { exit: Some(exit(0, NOW)), ..plain(round, CommandState::Running) },
        NOW,
    );
}

fn running_in_place() -> (Gang, [Pod; 4]) {
    let (mut gang, pods) = two_by_two(Rejoin::Gang);
    gang.set_policy(Policy { in_place: Some(Default::default()), ..Policy::default() });
    for pod in pods {
        pod.show(&mut gang, Life::Running);
        report(&mut gang, pod, 0, CommandState::Waiting);
    }
    assert_eq!(released(&mut gang).len(), 4);
    (gang, pods)
}

#[test]
fn a_member_that_missed_its_release_is_told_to_stop_again_with_each_report() {
    let (mut gang, [missed, lost, ..]) = running_in_place();
    gang.note_loss((lost.slice, lost.member().pod), 1, StopCause::Removed, "it is gone");
    released(&mut gang);
    gang.take_orders();
    report(&mut gang, missed, 0, CommandState::Waiting);
    assert!(matches!(&gang.take_orders()[..], [(member, Order::Stop { .. })] if *member == missed.member()));
}

#[test]
fn an_earlier_workers_failure_changes_who_is_named_but_not_whether_the_restart_counts() {
    let (mut gang, [quick, slow, ..]) = running_in_place();
    let (running, later) = (plain(1, CommandState::Running), Time::from_secs(5));
    let ignored = Exit { handling: ExitHandling::Ignored, ..exit(42, later) };
    gang.report(quick.member(), Report { exit: Some(ignored.clone()), ..running.clone() }, later);
    assert!(matches!(gang.decide(later), Some(Decision::Stopped { .. })));
    gang.stored();
    assert_eq!(gang.take_first_failure(), Some((quick.member(), ignored)));
    let worker = exit(1, Time::from_secs(4));
    gang.report(slow.member(), Report { failed_worker: Some(worker.clone().into()), ..running }, later);
    assert_eq!(gang.take_first_failure(), Some((slow.member(), worker)));
    assert!(gang.is_failure_ignored());
}

#[test]
fn a_command_that_was_stopped_and_cannot_be_killed_ends_a_round_that_runs() {
    let (mut gang, [stuck, ..]) = running_in_place();
    report(&mut gang, stuck, 1, CommandState::Unkillable);
    assert!(matches!(gang.decide(NOW), Some(Decision::Stopped { round: 1, .. })));
}

#[test]
fn a_newcomer_with_no_index_is_not_taken_to_replace_the_pod_that_has_succeeded() {
    let (mut gang, [done, unfinished]) = (Gang::new([spec(0, 2)]), [pod(0, 0), pod(0, 1)]);
    gang.set_policy(Policy { in_place: Some(Default::default()), ..Policy::default() });
    let arrive = |gang: &mut Gang, pod: Pod| {
        gang.observe(0, pod.member().pod, Some(Presence { index: None, ..pod.presence(Life::Running) }));
        report(gang, pod, 0, CommandState::Waiting);
    };
    arrive(&mut gang, done);
    arrive(&mut gang, unfinished);
    assert_eq!(released(&mut gang).len(), 2);
    succeed(&mut gang, done);
    done.delete(&mut gang);
    unfinished.delete(&mut gang);
    gang.set_slice(0, SliceSpec { wanted: 1, ..spec(0, 2) });
    arrive(&mut gang, unfinished.successor());
    assert!(matches!(gang.decide(NOW), Some(Decision::Stopped { .. })));
}

#[test]
fn a_gang_that_is_scaled_down_to_its_finished_pods_finishes_once_the_other_has_gone() {
    let ways: [fn(&mut Gang, Pod); 2] =
        [|gang, pod| pod.delete(gang), |gang, pod| gang.disconnect(pod.member(), NOW)];
    for goes in ways {
        let (mut gang, [done @ .., surplus]) = running_in_place();
        done.into_iter().for_each(|pod| succeed(&mut gang, pod));
        gang.set_slice(1, SliceSpec { rejoin: Rejoin::Gang, ..spec(1, 1) });
        gang.observe(1, surplus.member().pod, None);
        assert_eq!(gang.decide(NOW), None);
        goes(&mut gang, surplus);
        assert_eq!(gang.decide(NOW), Some(Decision::Finished));
    }
}

#[test]
fn a_work_queue_does_not_finish_while_a_pod_is_only_out_of_reach() {
    let (mut gang, [done @ .., working]) = running_in_place();
    done.into_iter().for_each(|pod| succeed(&mut gang, pod));
    done[2].delete(&mut gang);
    gang.set_slice(1, SliceSpec { wanted: 0, rejoin: Rejoin::Gang, ..spec(1, 2) });
    gang.disconnect(working.member(), NOW);
    assert_eq!(gang.decide(NOW), None);
    succeed(&mut gang, working);
    assert_eq!(gang.decide(NOW), Some(Decision::Finished));
}

#[test]
fn a_success_that_its_job_has_counted_does_not_stand_for_a_lost_peer_as_well() {
    let (mut gang, [done @ .., lost]) = running_in_place();
    done.into_iter().for_each(|pod| succeed(&mut gang, pod));
    gang.disconnect(lost.member(), NOW);
    lost.delete(&mut gang);
    gang.observe(1, done[2].member().pod, None);
    gang.set_slice(1, SliceSpec { wanted: 1, rejoin: Rejoin::Gang, ..spec(1, 2) });
    assert_eq!(gang.decide(NOW), None);
}

#[test]
fn every_member_that_has_succeeded_exits_once_the_gang_has_finished_though_a_round_was_lost() {
    let (mut gang, [ahead, others @ ..]) = running_in_place();
    others.into_iter().for_each(|pod| succeed(&mut gang, pod));
    succeed_in(&mut gang, ahead, 2);
    assert_eq!(gang.decide(NOW), Some(Decision::Finished));
    gang.stored();
    assert_eq!(Vec::from_iter(gang.take_orders().into_iter().map(|(_, order)| order)), vec![Order::Exit; 4]);
}

#[test]
fn a_lost_round_finishes_though_this_coordinator_has_counted_as_far() {
    let (mut gang, pods) = running_in_place();
    gang.resume_rounds(2);
    pods.into_iter().for_each(|pod| succeed_in(&mut gang, pod, 2));
    assert_eq!(gang.decide(NOW), Some(Decision::Finished));
}

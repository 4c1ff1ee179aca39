use super::*;

/// After any settling.
const NOW: Time = Time(Duration::from_secs(10));

fn seat(seat: u32) -> Link {
    Link { seat, local_rank: None }
}

/// Two slices of two seats, of which the first `attached` have a link.
fn rank_group(width: u32, attached: u32) -> RankGroup {
    let mut rank_group =
        RankGroup::new(Membership { slice_ends: vec![2, 4], ..Membership::default() }, Time::default());
    (0..attached).for_each(|number| rank_group.attach(seat(number), width, &format!("n{number}")).unwrap());
    rank_group
}

/// A name that starts with "slice" is of one slice. The value is the seat's number.
fn arrive(rank_group: &mut RankGroup, link: Link, name: &str, local_ranks: &[u32]) -> Option<Ending> {
    let meeting = rank_group.meeting(link, name, name.starts_with("slice"), 0).unwrap();
    let timeout = Some(Duration::from_secs(60));
    let arrival = Arrival { meeting, local_ranks: local_ranks.into(), value: vec![link.seat as u8], timeout };
    rank_group.arrive(link, arrival, NOW).unwrap()
}

fn after(rank_group: &mut RankGroup, seconds: u64) -> Vec<Outcome> {
    rank_group
        .tick(NOW + Duration::from_secs(seconds))
        .iter()
        .map(|ending| (*ending.outcome).clone())
        .collect()
}

fn broken(text: &str) -> [Outcome; 1] {
    [Outcome::Broken(text.into())]
}

#[test]
fn a_meeting_passes_with_its_last_rank_and_its_first_ranks_value() {
    let mut rank_group = rank_group(2, 4);
    for (number, ranks) in [(3, &[][..]), (0, &[1]), (0, &[0, 0]), (1, &[]), (2, &[0])] {
        assert!(arrive(&mut rank_group, seat(number), "a", ranks).is_none());
    }
    let ending = arrive(&mut rank_group, seat(2), "a", &[1]).unwrap();
    assert_eq!((&*ending.outcome, ending.links.len()), (&Outcome::Passed(vec![0]), 4));
    assert_eq!(arrive(&mut rank_group, seat(1), "a", &[]).unwrap().links, [seat(1)], "a resend is answered");
}

#[test]
fn a_slice_meets_alone_and_outlives_another() {
    let mut rank_group = rank_group(1, 4);
    rank_group.depart(seat(0), &[]).unwrap();
    assert!(arrive(&mut rank_group, seat(3), "slice", &[]).is_none());
    assert_eq!(after(&mut rank_group, 1), []);
    assert_eq!(*arrive(&mut rank_group, seat(2), "slice", &[]).unwrap().outcome, Outcome::Passed(vec![2]));
}

#[test]
fn a_timeout_names_the_missing_ranks_and_a_straggler_hears_of_it() {
    let mut rank_group = rank_group(2, 3);
    for (number, ranks) in [(0, &[][..]), (1, &[0])] {
        arrive(&mut rank_group, seat(number), "a", ranks);
    }
    assert_eq!(after(&mut rank_group, 59), []);
    let text = "timed out after 1m waiting for rank 3 (n1, local rank 1), ranks 4-5 (n2), ranks 6-7";
    assert_eq!(after(&mut rank_group, 60), [Outcome::TimedOut(text.into())]);
    assert_eq!(*arrive(&mut rank_group, seat(2), "a", &[]).unwrap().outcome, Outcome::TimedOut(text.into()));
}

#[test]
fn a_rank_that_exits_while_it_waits_does_not_count() {
    let mut rank_group = rank_group(2, 4);
    arrive(&mut rank_group, seat(0), "slice", &[]);
    rank_group.depart(seat(0), &[1]).unwrap();
    assert!(arrive(&mut rank_group, seat(1), "slice", &[]).is_none());
    assert_eq!(after(&mut rank_group, 0), broken("rank 1 (n0, local rank 1) exited"));
}

#[test]
fn a_broken_line_is_uncounted_at_once_and_gone_unless_it_is_soon_back() {
    let mut rank_group = rank_group(1, 4);
    arrive(&mut rank_group, seat(0), "slice", &[]);
    rank_group.lose(seat(0), NOW);
    assert!(arrive(&mut rank_group, seat(1), "slice", &[]).is_none());
    assert_eq!(after(&mut rank_group, 2), []);
    assert_eq!(after(&mut rank_group, 3), broken("rank 0 (n0) exited, or lost the connection"));

    rank_group.attach(Link { seat: 0, local_rank: Some(0) }, 1, "n0").unwrap();
    arrive(&mut rank_group, seat(1), "slice 2", &[]);
    assert_eq!(after(&mut rank_group, 9), []);
}

#[test]
fn the_roll_tells_only_of_seats_without_a_line() {
    let mut rank_group = rank_group(1, 3);
    arrive(&mut rank_group, seat(0), "a", &[]);
    assert!(rank_group.needs_membership());
    rank_group.update_membership(Membership { ended: [1].into(), ..Membership::default() });
    assert_eq!(after(&mut rank_group, 0), []);
    rank_group.update_membership(Membership {
        ended: [1, 3].into(),
        names: [(3, "pod".into())].into(),
        ..Membership::default()
    });
    assert_eq!(after(&mut rank_group, 0), broken("rank 3 (pod) ended, or started again in a later round"));
}

#[test]
fn a_new_coordinator_learns_from_the_ranks_what_passed_and_who_should_be_there() {
    let mut rank_group = rank_group(1, 3);
    arrive(&mut rank_group, seat(1), "a", &[]);
    let meeting = rank_group.meeting(seat(2), "a", false, 0).unwrap();
    let ending = rank_group.recall(meeting, Outcome::Passed(vec![7]), NOW).unwrap().unwrap();
    assert_eq!((&*ending.outcome, ending.links), (&Outcome::Passed(vec![7]), vec![seat(1)]));

    arrive(&mut rank_group, seat(1), "b", &[]);
    assert_eq!(after(&mut rank_group, 29), []);
    assert_eq!(
        after(&mut rank_group, 30),
        broken("rank 3 did not come back after the coordinator restarted")
    );
}

#[test]
fn a_straggler_gets_past_meetings_that_have_been_forgotten() {
    let mut rank_group = rank_group(1, 4);
    for sequence in 0..100 {
        let meeting = rank_group.meeting(seat(0), "a", false, sequence).unwrap();
        rank_group.recall(meeting, Outcome::TimedOut(String::new()), NOW).unwrap();
    }
    let outcome = arrive(&mut rank_group, seat(1), "a", &[]).unwrap().outcome;
    assert_eq!(*outcome, Outcome::TimedOut("the other ranks have gone on, and met 99 more times".into()));
}

#[test]
fn a_new_circle_waits_for_recalls_before_it_fails_a_meeting() {
    let mut rank_group = rank_group(1, 4);
    rank_group.settled = NOW + Duration::from_secs(70);
    arrive(&mut rank_group, seat(0), "a", &[]);
    assert_eq!([69, 70].map(|seconds| after(&mut rank_group, seconds).len()), [0, 1]);
}

#[test]
fn a_replacement_within_a_round_is_refused_and_its_peers_are_told() {
    let mut rank_group = rank_group(1, 4);
    arrive(&mut rank_group, seat(0), "a", &[]);
    assert_eq!(rank_group.attach(seat(1), 1, "successor"), Err(Misuse::Replacement));
    assert_eq!(after(&mut rank_group, 0), broken("rank 1 (n1) exited"));
}

#[test]
fn misuse_is_refused() {
    let mut rank_group = rank_group(2, 1);
    assert_eq!(rank_group.attach(seat(4), 1, ""), Err(Misuse::NoSuchSeat(4, 4)));
    assert_eq!(rank_group.attach(seat(1), 1025, ""), Err(Misuse::Width(1025)));
    assert_eq!(rank_group.attach(seat(0), 3, "n0"), Err(Misuse::Disagreement(3, 2)));
    assert_eq!(rank_group.depart(seat(0), &[2]), Err(Misuse::NoSuchRank(2)));
    assert_eq!(rank_group.meeting(seat(0), "", false, 0), Err(Misuse::Name));
    for number in 0..MAX_OPEN_MEETINGS {
        arrive(&mut rank_group, seat(0), &number.to_string(), &[]);
    }
    let meeting = rank_group.meeting(seat(0), "one more", false, 0).unwrap();
    let arrival = Arrival { meeting, local_ranks: Vec::new(), value: Vec::new(), timeout: None };
    assert_eq!(rank_group.arrive(seat(0), arrival, NOW).unwrap_err(), Misuse::TooManyMeetings);
}

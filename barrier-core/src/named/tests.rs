use super::*;

/// After any settling.
const NOW: Time = Time(Duration::from_secs(10));

fn seat(seat: u32) -> Line {
    Line { seat, local_rank: None }
}

/// Two slices of two seats, of which the first `attached` have a line.
fn circle(width: u32, attached: u32) -> Circle {
    let mut circle = Circle::new(Roll { slice_ends: vec![2, 4], ..Roll::default() }, Time::default());
    (0..attached).for_each(|number| circle.attach(seat(number), width, &format!("n{number}")).unwrap());
    circle
}

/// A name that starts with "slice" is of one slice. The value is the seat's number.
fn arrive(circle: &mut Circle, line: Line, name: &str, local_ranks: &[u32]) -> Option<Ending> {
    let meeting = circle.meeting(line, name, name.starts_with("slice"), 0).unwrap();
    let timeout = Some(Duration::from_secs(60));
    let arrival = Arrival { meeting, local_ranks: local_ranks.into(), value: vec![line.seat as u8], timeout };
    circle.arrive(line, arrival, NOW).unwrap()
}

fn after(circle: &mut Circle, seconds: u64) -> Vec<Outcome> {
    circle.tick(NOW + Duration::from_secs(seconds)).iter().map(|ending| (*ending.outcome).clone()).collect()
}

fn broken(text: &str) -> [Outcome; 1] {
    [Outcome::Broken(text.into())]
}

#[test]
fn a_meeting_passes_with_its_last_rank_and_its_first_ranks_value() {
    let mut circle = circle(2, 4);
    for (number, ranks) in [(3, &[][..]), (0, &[1]), (0, &[0, 0]), (1, &[]), (2, &[0])] {
        assert!(arrive(&mut circle, seat(number), "a", ranks).is_none());
    }
    let ending = arrive(&mut circle, seat(2), "a", &[1]).unwrap();
    assert_eq!((&*ending.outcome, ending.lines.len()), (&Outcome::Passed(vec![0]), 4));
    assert_eq!(arrive(&mut circle, seat(1), "a", &[]).unwrap().lines, [seat(1)], "a resend is answered");
}

#[test]
fn a_slice_meets_alone_and_outlives_another() {
    let mut circle = circle(1, 4);
    circle.depart(seat(0), &[]).unwrap();
    assert!(arrive(&mut circle, seat(3), "slice", &[]).is_none());
    assert_eq!(after(&mut circle, 1), []);
    assert_eq!(*arrive(&mut circle, seat(2), "slice", &[]).unwrap().outcome, Outcome::Passed(vec![2]));
}

#[test]
fn a_timeout_names_the_missing_ranks_and_a_straggler_hears_of_it() {
    let mut circle = circle(2, 3);
    for (number, ranks) in [(0, &[][..]), (1, &[0])] {
        arrive(&mut circle, seat(number), "a", ranks);
    }
    assert_eq!(after(&mut circle, 59), []);
    let text = "timed out after 1m waiting for rank 3 (n1, local rank 1), ranks 4-5 (n2), ranks 6-7";
    assert_eq!(after(&mut circle, 60), [Outcome::TimedOut(text.into())]);
    assert_eq!(*arrive(&mut circle, seat(2), "a", &[]).unwrap().outcome, Outcome::TimedOut(text.into()));
}

#[test]
fn a_rank_that_exits_while_it_waits_does_not_count() {
    let mut circle = circle(2, 4);
    arrive(&mut circle, seat(0), "slice", &[]);
    circle.depart(seat(0), &[1]).unwrap();
    assert!(arrive(&mut circle, seat(1), "slice", &[]).is_none());
    assert_eq!(after(&mut circle, 0), broken("rank 1 (n0, local rank 1) exited"));
}

#[test]
fn a_broken_line_is_uncounted_at_once_and_gone_unless_it_is_soon_back() {
    let mut circle = circle(1, 4);
    arrive(&mut circle, seat(0), "slice", &[]);
    circle.lose(seat(0), NOW);
    assert!(arrive(&mut circle, seat(1), "slice", &[]).is_none());
    assert_eq!(after(&mut circle, 2), []);
    assert_eq!(after(&mut circle, 3), broken("rank 0 (n0) exited, or lost the connection"));

    circle.attach(Line { seat: 0, local_rank: Some(0) }, 1, "n0").unwrap();
    arrive(&mut circle, seat(1), "slice 2", &[]);
    assert_eq!(after(&mut circle, 9), []);
}

#[test]
fn the_roll_tells_only_of_seats_without_a_line() {
    let mut circle = circle(1, 3);
    arrive(&mut circle, seat(0), "a", &[]);
    assert!(circle.needs_roll());
    circle.update_roll(Roll { ended: [1].into(), ..Roll::default() });
    assert_eq!(after(&mut circle, 0), []);
    circle.update_roll(Roll { ended: [1, 3].into(), names: [(3, "pod".into())].into(), ..Roll::default() });
    assert_eq!(after(&mut circle, 0), broken("rank 3 (pod) ended, or started again in a later round"));
}

#[test]
fn a_new_coordinator_learns_from_the_ranks_what_passed_and_who_should_be_there() {
    let mut circle = circle(1, 3);
    arrive(&mut circle, seat(1), "a", &[]);
    let meeting = circle.meeting(seat(2), "a", false, 0).unwrap();
    let ending = circle.recall(meeting, Outcome::Passed(vec![7]), NOW).unwrap().unwrap();
    assert_eq!((&*ending.outcome, ending.lines), (&Outcome::Passed(vec![7]), vec![seat(1)]));

    arrive(&mut circle, seat(1), "b", &[]);
    assert_eq!(after(&mut circle, 29), []);
    assert_eq!(after(&mut circle, 30), broken("rank 3 did not come back after the coordinator restarted"));
}

#[test]
fn a_straggler_gets_past_meetings_that_have_been_forgotten() {
    let mut circle = circle(1, 4);
    for sequence in 0..100 {
        let meeting = circle.meeting(seat(0), "a", false, sequence).unwrap();
        circle.recall(meeting, Outcome::TimedOut(String::new()), NOW).unwrap();
    }
    let outcome = arrive(&mut circle, seat(1), "a", &[]).unwrap().outcome;
    assert_eq!(*outcome, Outcome::TimedOut("the other ranks have gone on, and met 99 more times".into()));
}

#[test]
fn a_new_circle_waits_for_recalls_before_it_fails_a_meeting() {
    let mut circle = circle(1, 4);
    circle.settled = NOW + Duration::from_secs(70);
    arrive(&mut circle, seat(0), "a", &[]);
    assert_eq!([69, 70].map(|seconds| after(&mut circle, seconds).len()), [0, 1]);
}

#[test]
fn a_replacement_within_a_round_is_refused_and_its_peers_are_told() {
    let mut circle = circle(1, 4);
    arrive(&mut circle, seat(0), "a", &[]);
    assert_eq!(circle.attach(seat(1), 1, "successor"), Err(Misuse::Replacement));
    assert_eq!(after(&mut circle, 0), broken("rank 1 (n1) exited"));
}

#[test]
fn misuse_is_refused() {
    let mut circle = circle(2, 1);
    assert_eq!(circle.attach(seat(4), 1, ""), Err(Misuse::NoSuchSeat(4, 4)));
    assert_eq!(circle.attach(seat(1), 1025, ""), Err(Misuse::Width(1025)));
    assert_eq!(circle.attach(seat(0), 3, "n0"), Err(Misuse::Disagreement(3, 2)));
    assert_eq!(circle.depart(seat(0), &[2]), Err(Misuse::NoSuchRank(2)));
    assert_eq!(circle.meeting(seat(0), "", false, 0), Err(Misuse::Name));
    for number in 0..MAX_OPEN_MEETINGS {
        arrive(&mut circle, seat(0), &number.to_string(), &[]);
    }
    let meeting = circle.meeting(seat(0), "one more", false, 0).unwrap();
    let arrival = Arrival { meeting, local_ranks: Vec::new(), value: Vec::new(), timeout: None };
    assert_eq!(circle.arrive(seat(0), arrival, NOW).unwrap_err(), Misuse::TooManyMeetings);
}

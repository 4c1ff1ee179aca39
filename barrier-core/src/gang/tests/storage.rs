use proptest::prelude::*;

use super::{record::*, *};

fn successor_of(gang: &Gang) -> Gang {
    restore(&[two_by_two(Rejoin::Alone).0], &encode([gang])).unwrap().remove(0)
}

#[test]
fn nobody_hears_of_a_release_before_it_is_stored() {
    let (mut gang, pods @ [a, ..]) = two_by_two(Rejoin::Alone);
    for pod in pods {
        pod.arrive(&mut gang);
    }
    assert!(gang.decide(NOW).is_some());
    gang.leave(a.member());
    assert_eq!(a.arrive(&mut gang), Arrival::Waiting);
    assert_eq!(gang.stored().len(), 4);
}

#[test]
fn a_successor_releases_the_same_process_and_holds_a_restarted_one() {
    let (mut gang, pods @ [a, b, ..]) = two_by_two(Rejoin::Alone);
    start(&mut gang, &pods);
    let mut successor = successor_of(&gang);
    assert!(matches!(a.arrive(&mut successor), Arrival::Released(_)));
    assert_eq!(b.arrive(&mut successor), b.arrive(&mut gang));
    assert_eq!(b.arrive_as(&mut successor, "second process"), Arrival::Waiting);
}

#[test]
fn the_version_1_record_still_opens() {
    let golden = include_bytes!("record-v1.bin");
    let mut gang = restore(&[two_by_two(Rejoin::Alone).0], golden).unwrap().remove(0);
    let leader = Some([10, 0, 0, 0].into());
    let expected = Assignment { round: 1, rank: 3, size: 4, slice: 1, slices: 2, rank_in_slice: 1, leader };
    assert_eq!(pod(1, 1).arrive(&mut gang), Arrival::Released(expected));
    assert_eq!(
        gang.failure().map(|failure| (failure.reason, failure.slice)),
        Some((FailureReason::OutOfStep, 0))
    );
}

#[test]
fn a_stored_failure_does_not_fall_on_the_next_attempts_job() {
    let next_attempt =
        Gang::new((0..2).map(|slice| SliceSpec { job: Some(job(slice, 1)), ..spec(slice, 2) }));
    assert_eq!(restore(&[next_attempt], include_bytes!("record-v1.bin")).unwrap()[0].failure(), None);
}

#[test]
fn a_record_from_a_newer_release_is_not_guessed_at() {
    assert_eq!(restore(&[], &[0x08, 0x02]).err(), Some(RecordError::TooNew(2)));
}

#[test]
fn the_largest_jobset_fits_one_object() {
    let width = (MAX_SEATS / MAX_SLICES) as u32;
    let doubled = ((MAX_MEMBERS - MAX_SEATS) / u64::from(width)) as usize;
    let members = |slice| if slice < doubled { 2 } else { 1 };
    let slices = 0..MAX_SLICES as usize;
    let mut gang = Gang::new(
        slices.clone().map(|slice| SliceSpec { members_per_seat: members(slice), ..spec(slice, width) }),
    );
    for pod in slices.flat_map(|slice| (0..width).map(move |index| pod(slice, index))) {
        pod.arrive(&mut gang);
        gang.arrive(MemberId { container: 1, ..pod.member() }, Nonce::of("second container"));
    }
    assert_eq!(released(&mut gang).len() as u64, MAX_MEMBERS);
    let base64_bytes = encode([&gang]).len().div_ceil(3) * 4;
    let etcd_limit = 1_572_864;
    assert!(base64_bytes + 16_384 < etcd_limit, "{base64_bytes} bytes");
}

proptest! {
    #![proptest_config(crate::testing::seeded(2000))]

    #[test]
    fn a_damaged_record_never_causes_a_panic(damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
        let mut bytes = include_bytes!("record-v1.bin").to_vec();
        for (position, byte) in damage {
            *position.get_mut(&mut bytes) = byte;
        }
        let (fresh, pods) = two_by_two(Rejoin::Alone);
        for mut gang in restore(&[fresh], &bytes).unwrap_or_default() {
            for pod in pods { pod.arrive(&mut gang); }
            prop_assert!(released(&mut gang).len() <= pods.len());
        }
    }
}

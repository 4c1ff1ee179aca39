use barrier_core::gang::{Assignment, FailureReason, Gang, JobId, JobRun, PodId, SliceSpec, record};
use barrier_kube::api::barrier::BarrierRecord;
use barrier_tests::released::golden;

use crate::open;

fn stored(name: &str) -> Vec<u8> {
    open::<BarrierRecord>(name).spec.data.0
}

/// The gang in `bytes`, which has a slice of `width` pods for each Job of `name`, and its encoding.
fn restore(name: &str, width: u32, bytes: &[u8]) -> (Gang, Vec<u8>) {
    let uids = golden(&format!("{name}-uids"));
    let slices = uids["jobs"].as_object().unwrap().values().map(|uid| {
        let job = JobId::of(uid.as_str().unwrap());
        let job = Some(JobRun { job, run: job });
        SliceSpec { width, wanted: width, members_per_seat: 1, job, ..SliceSpec::default() }
    });
    let gang = record::restore(&[Gang::new(slices)], bytes).unwrap().remove(0);
    let written = record::encode([&gang]);
    (gang, written)
}

#[test]
fn every_pod_of_a_released_gang_keeps_its_round_and_rank() {
    keeps_rounds_and_ranks("v1/record-released", [10, 77, 3, 8]);
    keeps_rounds_and_ranks("v1-recovery/record-released", [10, 77, 3, 2]);
}

fn keeps_rounds_and_ranks(name: &str, leader: [u8; 4]) {
    let uids = golden(&format!("{name}-uids"));
    let (gang, written) = restore(name, 2, &stored(name));
    assert_eq!(written, stored(name));
    let leader = Some(leader.into());
    for (pod, round, rank, slice, rank_in_slice) in [
        ("train-w-0-0", 1, 0, 0, 0),
        ("train-w-0-1", 1, 1, 0, 1),
        ("train-w-1-0", 1, 2, 1, 0),
        ("train-w-1-1", 2, 3, 1, 1),
    ] {
        assert_eq!(
            gang.place_of(slice as usize, PodId::of(uids["pods"][pod]["uid"].as_str().unwrap())),
            Some(Assignment { round, rank, size: 4, slice, slices: 2, rank_in_slice, leader }),
            "{pod}"
        );
    }
    assert_eq!((gang.next_round(), gang.failure()), (3, None));
}

#[test]
fn an_abort_still_stands_against_its_job() {
    ["v1/record-aborted", "v1-recovery/record-aborted"].into_iter().for_each(abort_stands);
}

fn abort_stands(name: &str) {
    // The bytes differ when it is written back: a gang that was never released gains an empty leader.
    let (read, written) = restore(name, 1, &stored(name));
    for gang in [read, restore(name, 1, &written).0] {
        let failure = gang.failure().unwrap();
        assert_eq!(
            (failure.reason, &*failure.message, failure.slice),
            (FailureReason::Aborted, "aborted by an operator: admin: drill", 1)
        );
        assert_eq!(gang.next_round(), 2);
    }
}

#[test]
fn a_hang_keeps_its_reason() {
    let name = "v1-recovery/record-hung";
    let (read, written) = restore(name, 1, &stored(name));
    for gang in [read, restore(name, 1, &written).0] {
        assert_eq!(gang.failure().unwrap().reason, FailureReason::NoProgress);
    }
}

#[test]
fn a_gang_that_has_restarted_in_place_keeps_its_round_and_is_written_back_whole() {
    let (name, uids) = ("v1-recovery/record-restarted", golden("v1-recovery/record-restarted-uids"));
    let (gang, written) = restore(name, 2, &stored(name));
    let told = gang.place_of(0, PodId::of(uids["pods"]["train-w-0-1"]["uid"].as_str().unwrap())).unwrap();
    assert_eq!((told.round, told.rank, gang.next_round()), (3, 1, 4));
    assert_eq!(written, stored(name));
}

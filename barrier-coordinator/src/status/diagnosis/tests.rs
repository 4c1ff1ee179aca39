use std::time::Duration;

use barrier_core::gang::SliceProgress;
use barrier_kube::{
    api::barrier::{GangStatus, Phase},
    testing::yaml,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

use super::{model::Absentee, timeline::Moment, *};

fn slice(name: &str, expected: u32, arrived: u32, pods: impl IntoIterator<Item = Arc<Pod>>) -> SliceFacts {
    SliceFacts {
        name: name.into(),
        progress: SliceProgress { expected, arrived, held: arrived },
        job: Some(Arc::default()),
        absentees: pods.into_iter().map(|pod| Absentee { pod, ..Absentee::default() }).collect(),
        ..SliceFacts::default()
    }
}

fn unschedulable(message: &str) -> Arc<Pod> {
    Arc::new(yaml(&format!(
        "status: {{conditions: [{{type: PodScheduled, status: 'False', message: \"{message}\"}}]}}"
    )))
}

#[test]
fn a_pod_is_judged_by_the_first_container_that_it_has_not_got_past() {
    const DONE: &str = "state: {terminated: {exitCode: 0}}";
    const DUE: &str = "state: {waiting: {reason: PodInitializing}}";
    let around = Surroundings { now: Time::from_secs(100), is_settled: true, ..Surroundings::default() };
    for (own, gate, cause) in [
        (DUE, DUE, Cause::Starting),
        ("state: {running: {}}", DUE, Cause::InitRunning),
        ("state: {running: {}}, lastState: {terminated: {exitCode: 3}}", DUE, Cause::InitCrashing),
        (
            "state: {running: {startedAt: '1970-01-01T00:00:05Z'}}, lastState: {terminated: {exitCode: 3}}",
            DUE,
            Cause::InitRunning,
        ),
        (DONE, "state: {waiting: {reason: ErrImageNeverPull}}", Cause::ImageError),
        (DONE, "state: {waiting: {reason: CreateContainerConfigError}}", Cause::ConfigError),
        (DONE, "state: {running: {startedAt: '1970-01-01T00:01:35Z'}}", Cause::Starting),
        (DONE, "state: {running: {startedAt: '1970-01-01T00:00:05Z'}}", Cause::NotConnected),
    ] {
        let spec =
            "nodeName: n1, initContainers: [{name: own}, {name: jobset-barrier}], containers: [{name: main}]";
        let statuses = format!("[{{name: own, {own}}}, {{name: jobset-barrier, {gate}}}]");
        let pod =
            Arc::new(yaml(&format!("{{spec: {{{spec}}}, status: {{initContainerStatuses: {statuses}}}}}")));
        assert_eq!(pod::cause(&Absentee { pod, ..Absentee::default() }, &around).0, cause, "{own}; {gate}");
    }
}

#[test]
fn a_peer_is_suspected_only_when_a_long_init_container_is_all_that_held_pods_wait_for() {
    let in_init = |name: &str, since: u32| -> Arc<Pod> {
        Arc::new(yaml(&format!(
            "{{spec: {{nodeName: n1, initContainers: [{{name: {name}}}]}}, status: {{initContainerStatuses: \
             [{{name: {name}, state: {{running: {{startedAt: '1970-01-01T00:00:{since}Z'}}}}}}]}}}}"
        )))
    };
    let around = Surroundings { now: Time::from_secs(60), ..Surroundings::default() };
    for (expected, arrived, pods, is_suspected) in [
        (3, 2, vec![in_init("own", 30)], true),
        (3, 1, vec![in_init("own", 10), in_init("own", 20)], true),
        (3, 2, vec![in_init("own", 31)], false),
        (3, 2, vec![in_init("jobset-barrier-preflight", 10)], false),
        (3, 1, vec![in_init("own", 10), unschedulable("full")], false),
        (3, 1, vec![in_init("own", 10)], false),
        (1, 0, vec![in_init("own", 10)], false),
    ] {
        let missing = diagnose(&[slice("w-0", expected, arrived, pods)], 1, &around).missing;
        assert_eq!(missing.iter().any(|it| it.message.contains("held peer")), is_suspected, "{missing:?}");
    }
}

#[test]
fn every_empty_seat_has_one_cause_and_slices_that_are_alike_share_a_line() {
    let pod = unschedulable("full\\e[2J");
    let slices: Vec<_> =
        (0..5).map(|number| slice(&format!("w-{number}"), 4, 1, [pod.clone(), pod.clone()])).collect();
    let diagnosis = diagnose(&slices, 1, &Surroundings::default());
    let lines: Vec<_> =
        diagnosis.missing.iter().map(|missing| format!("{} {missing}", missing.whose())).collect();
    assert_eq!(
        lines,
        [
            "w-0, w-1, w-2 and 2 more 10 unschedulable: full\\u{1b}[2J",
            "w-0, w-1, w-2 and 2 more 5 not created: the Job controller has not made them yet"
        ]
    );
}

#[test]
fn status_stays_small_with_65536_seats_that_each_have_their_own_story() {
    let story = |number| unschedulable(&format!("{number} {}", "x".repeat(2000)));
    let slices: Vec<_> =
        (0..8192).map(|number| slice(&format!("workers-{number}"), 8, 0, vec![story(number); 7])).collect();
    let Diagnosis { missing, slices, .. } = diagnose(&slices, 8192 / MAX_ROWS, &Surroundings::default());
    assert_eq!(missing.iter().map(|missing| missing.seats).sum::<i32>(), 65_536);
    assert_eq!((slices.len(), &*slices[1].name), (256, "workers-32..workers-63"));
    assert!(serde_json::to_vec(&(missing, slices)).unwrap().len() < 32 * 1024);
}

#[test]
fn a_timeline_notes_each_stage_and_stands_still_while_nothing_changes() {
    let step = |before: Option<&GangStatus>, second: u64, phase, cause: Option<Cause>, held_accelerators| {
        let slices = vec![SliceStatus {
            missing: cause.map(|cause| (cause.name(), 1)).into_iter().collect(),
            ..SliceStatus::default()
        }];
        let mut gang = GangStatus { phase, slices, ..GangStatus::default() };
        let now = Time(Duration::from_secs(100 + second));
        timeline::carry_on(
            &mut gang,
            before,
            &Moment { now, is_settled: true, held_accelerators, last_to_arrive: "p" },
        );
        gang
    };
    let queued = step(None, 0, Phase::Queued, Some(Cause::Queued), 0);
    let pending = step(Some(&queued), 2, Phase::Waiting, Some(Cause::Unschedulable), 4);
    assert_eq!(step(Some(&pending), 5, Phase::Waiting, Some(Cause::Unschedulable), 4), pending);
    let pulling = step(Some(&pending), 7, Phase::Waiting, Some(Cause::Pulling), 8);
    let held = step(Some(&pulling), 8, Phase::Waiting, None, 8);
    assert_eq!(
        step(Some(&held), 9, Phase::Waiting, Some(Cause::ConnectionLost), 8).slices[0].milestones,
        [2000, 7000, 8000]
    );
    let released = step(Some(&pulling), 10, Phase::Released, None, 0);
    assert_eq!(step(Some(&released), 60, Phase::Finished, None, 0).timeline, released.timeline);

    let (timeline, later) = (released.timeline.unwrap(), MicroTime(k8s_openapi::jiff::Timestamp::MAX));
    assert_eq!(released.slices[0].milestones, [2000, 7000, 10_000]);
    assert_eq!((timeline.length(&later), timeline.accelerator_milliseconds_at(&later)), (10_000, 44_000));
}

#[test]
fn only_accelerators_count_as_such() {
    let limits = "{cpu: 4, nvidia.com/gpu: 8, nvidia.com/gpumem: 900, google.com/tpu: 4, rdma/ib: 1}";
    let pod: Pod = yaml(&format!("spec: {{containers: [{{resources: {{limits: {limits}}}}}]}}"));
    assert_eq!(pod.spec.accelerators(), 12);
}

#[test]
fn an_errors_clock_stands_while_a_pull_runs_and_ends_with_the_recovery() {
    let failing = |name: &str| -> Arc<Pod> {
        Arc::new(yaml(&format!(
            "{{metadata: {{name: {name}}}, spec: {{nodeName: n1, containers: [{{name: main}}]}}, \
             status: {{containerStatuses: [{{name: main, state: {{waiting: {{reason: ImagePullBackOff}}}}}}]}}}}"
        )))
    };
    let event = |second| {
        let last_timestamp = Some(barrier_kube::api::time::to_api(Time::from_secs(second)));
        Some(Arc::new(barrier_kube::api::event::CoreEvent { last_timestamp, ..Default::default() }))
    };
    let mut before = None;
    for (now, pod, pulling, failed, expected) in [
        (10, "a", 9, 9, Some(10)),
        (50, "a", 40, 40, Some(10)),
        (60, "a", 60, 40, None),
        (1060, "a", 60, 1060, Some(1010)),
        // The Event of the next pull was throttled.
        (2000, "a", 60, 1060, None),
        (2100, "its-replacement", 2100, 2100, Some(1110)),
    ] {
        let mut slices = [slice("w-0", 2, 1, [failing(pod)])];
        (slices[0].absentees[0].pulling, slices[0].absentees[0].failed) = (event(pulling), event(failed));
        let around = Surroundings { now: Time::from_secs(now), is_settled: true, ..Surroundings::default() };
        before = error::carry_on(before.as_ref(), &diagnose(&slices, 1, &around).missing, &slices, &around);
        assert_eq!(before.as_ref().unwrap().stands_since(), expected.map(Time::from_secs), "at {now}");
    }
    let around = Surroundings { is_settled: true, ..Surroundings::default() };
    assert_eq!(error::carry_on(before.as_ref(), &[], &[slice("w-0", 2, 2, [])], &around), None);
}

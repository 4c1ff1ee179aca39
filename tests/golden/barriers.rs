use barrier_kube::api::barrier::{Action, Barrier, BarrierStatus, Phase};

use crate::open;

fn status(name: &str) -> BarrierStatus {
    open::<Barrier>(name).status.unwrap()
}

#[test]
fn a_queued_barrier_has_its_place_in_line() {
    let status = status("v1/barrier-queued");
    let admission = status.admission.unwrap();
    assert_eq!((status.phase, status.arrived, status.expected), (Phase::Queued, 0, 2));
    assert_eq!((&*admission.policy, admission.admitted, admission.position), ("ordered", false, Some(1)));
}

#[test]
fn a_placed_barrier_has_its_domain() {
    let domains = status("v1/barrier-placed").domains;
    let domains: Vec<_> = domains.iter().map(|it| (&*it.owner, &*it.key, &*it.value)).collect();
    assert_eq!(domains, [("w-0", "pool", "test-11683-3-a")]);
}

#[test]
fn a_waiting_barrier_has_who_is_missing_and_the_start_of_its_timeout() {
    let gang = status("v1/barrier-waiting").gangs.remove(0);
    assert_eq!((gang.phase, gang.round, gang.arrived, gang.expected), (Phase::Waiting, 1, 1, 2));
    assert_eq!(gang.waiting_since.unwrap().0.to_string(), "2026-12-26T20:12:07Z");
    assert_eq!((&*gang.missing[0].cause, &*gang.missing[0].slices[0]), ("InitRunning", "late-0"));
}

#[test]
fn a_released_barrier_has_its_round_and_is_not_final() {
    let barrier: Barrier = open("v1/barrier-released");
    assert!(!barrier.is_final());
    let gang = barrier.status.unwrap().gangs.remove(0);
    assert_eq!((gang.phase, gang.round, gang.arrived, gang.expected), (Phase::Released, 2, 4, 4));
}

#[test]
fn an_aborted_barrier_is_final_and_has_the_order_that_ended_it() {
    let barrier: Barrier = open("v1/barrier-aborted");
    assert!(barrier.is_final());
    let status = barrier.status.unwrap();
    let order = status.obeyed.unwrap();
    assert_eq!(status.phase, Phase::Failed);
    assert_eq!(
        (order.action, &*order.gang, order.round, &*order.note),
        (Action::Abort, "early", 1, "admin: drill")
    );
}

#[test]
fn the_barriers_with_the_fields_of_recovery_keep_their_phases() {
    let phases = ["queued", "waiting", "released", "aborted"]
        .map(|name| status(&format!("v1-recovery/barrier-{name}")).phase);
    assert_eq!(phases, [Phase::Queued, Phase::Waiting, Phase::Released, Phase::Failed]);
    assert_eq!(status("v1-recovery/barrier-placed").domains[0].value, "test-26911-5-a");
}

#[test]
fn a_restarted_barrier_has_its_history_and_the_node_that_it_avoids() {
    let BarrierStatus { history, avoided_nodes, .. } = status("v1-recovery/barrier-restarted");
    let rounds: Vec<_> = history.iter().map(|it| (it.round, &*it.outcome, it.suspects.len())).collect();
    assert_eq!(rounds, [(1, "CommandFailed", 1), (2, "CommandFailed", 1), (3, "", 0)]);
    let suspect = &history[1].suspects[0];
    assert_eq!((&*suspect.cause, suspect.exit_code, suspect.rank), ("Exited", Some(3), Some(1)));
    assert_eq!((&*avoided_nodes[0].name, &*avoided_nodes[0].reason), ("shared-2", "FirstToFail"));
}

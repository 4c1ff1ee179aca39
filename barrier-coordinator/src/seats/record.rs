//! Reads the gangs from a stored record, and readies them to be stored.

use std::collections::{BTreeMap, BTreeSet};

use barrier_core::{
    Time,
    gang::{Arrival, Assignment, Gang, MemberId, record},
};
use barrier_kube::api::child::Child;
use kube::ResourceExt;

use super::{
    Seats, pod_id,
    refusal::Refusal,
    state::empty_gangs,
    termination::follow_terminations,
    watch::{read_jobset, set_slice},
};

/// Replaces the gangs by those of a record, which is empty until a round has ended, and seats the
/// connected members again. Returns those that the record has released, by gang.
pub fn restore(seats: &mut Seats, stored: &[u8], created: Time, now: Time) -> Restored {
    let old = std::mem::replace(&mut seats.gangs, empty_gangs(&seats.layout));
    // A record is read into gangs that have their slices and no pods.
    seats.layout.slices().collect::<Vec<_>>().into_iter().for_each(|id| set_slice(seats, id));
    let restored = (!stored.is_empty()).then(|| record::restore(&seats.gangs, stored)).transpose();
    seats.recorded_since = seats.recorded_since.max(if restored.is_ok() { created } else { now });
    let error = restored.map(|gangs| gangs.map(|gangs| seats.gangs = gangs)).err();
    seats.unpruned = (0..seats.gangs.len()).collect();
    read_jobset(seats);
    find_leader(seats);
    follow_terminations(seats, now);

    let mut released = vec![Vec::new(); old.len()];
    for (gang, old) in old.iter().enumerate() {
        let mut arrivals = BTreeMap::from_iter(carry_reports(seats, gang, old, now));
        for (member, nonce) in old.connected() {
            arrivals.entry(member).or_insert_with(|| seats.gangs[gang].arrive(member, nonce));
        }
        for (member, arrival) in arrivals {
            match arrival {
                Arrival::Waiting => {}
                Arrival::Released(assignment) => released[gang].push((member, assignment)),
                Arrival::NoSeat => {
                    seats.refusals.push_back((gang, member, Refusal::not_now("this pod has lost its seat")))
                }
            }
        }
    }
    Restored { released, error }
}

/// Call after a gang's decision, before its record is encoded.
pub fn prepare_record(seats: &mut Seats, gang: usize) {
    // Not sooner: until then, a missing pod may be one that the watch has yet to show.
    if seats.unpruned.remove(&gang) {
        let alive: BTreeSet<_> = seats.workload.live_pods().map(|pod| pod_id(pod)).collect();
        seats.gangs[gang].retain_pods(|pod| alive.contains(&pod));
    }
    find_leader(seats);
}

/// The pod of `spec.coordinator` may be in any gang, or in none.
fn find_leader(seats: &mut Seats) {
    let jobset = seats.workload.jobset();
    let Some(wanted) = &jobset.spec.coordinator else { return };
    let pods = seats
        .workload
        .pods()
        .values()
        .filter(|pod| !pod.is_over() && pod.attempt() >= seats.workload.attempt());
    let leader = pods.filter(|pod| wanted.is(pod)).max_by_key(|pod| pod.creation_timestamp());
    let address = leader.and_then(|pod| pod.address()).map(|address| address.to_string());
    seats.leader_address = address.or_else(|| jobset.coordinator_host());
}

/// Gives a restored gang the reports that `old` had, and returns what became of each.
pub fn carry_reports(seats: &mut Seats, gang: usize, old: &Gang, now: Time) -> Vec<(MemberId, Arrival)> {
    let reports = old.reports();
    reports.map(|(member, report)| (member, seats.gangs[gang].report(member, report.clone(), now))).collect()
}

pub struct Restored {
    pub released: Vec<Vec<(MemberId, Assignment)>>,
    /// The gangs then start with no memory. Pods' statuses still show who runs.
    pub error: Option<record::RecordError>,
}

//! Who is missing from a gang and why, in a size that does not grow with the gang.

pub mod error;
pub mod model;
mod pod;
#[cfg(test)]
mod tests;
pub mod timeline;

use std::{collections::BTreeMap, sync::Arc};

use barrier_core::{Time, text::printable};
use barrier_kube::api::{
    barrier::{Missing, SliceStatus},
    cause::Cause,
    job::holds,
    pod::Pod,
};
use kube::ResourceExt;
use model::{SliceFacts, Surroundings};

/// For a whole JobSet.
pub const MAX_ROWS: usize = 256;
const MAX_LISTED: usize = 12;
const NAMED_SLICES: usize = 3;
const MAX_MESSAGE: usize = 300;
/// Ends the message of the first missing seats, and of their gang, once nothing else is missing.
pub const PEER_WAIT: &str = "it may be waiting for a held peer's command or DNS name: if so, set mode skip on its ReplicatedJob, or put that in a later stage with dependsOn";

#[derive(Debug, Default)]
pub struct Diagnosis {
    pub missing: Vec<Missing>,
    pub slices: Vec<SliceStatus>,
    /// The first missing seats may be waiting for a held peer.
    pub may_wait_for_peer: bool,
}

/// Seats of one slice with one cause, and the first of them by name.
struct Finding<'a> {
    seats: u32,
    pod: Option<&'a Pod>,
    message: String,
}

/// A row of the result stands for `slices_a_row` slices.
pub fn diagnose(slices: &[SliceFacts], slices_a_row: usize, around: &Surroundings) -> Diagnosis {
    let count = |seats: u32| i32::try_from(seats).unwrap_or(i32::MAX);
    let mut groups: BTreeMap<(Cause, String), Missing> = BTreeMap::new();
    let mut rows = Vec::new();
    for neighbours in slices.chunks(slices_a_row.max(1)) {
        let name = match neighbours {
            [first, .., last] => format!("{}..{}", first.name, last.name),
            _ => neighbours[0].name.clone(),
        };
        let mut row = SliceStatus { name, ..SliceStatus::default() };
        for slice in neighbours {
            row.expected += count(slice.progress.expected);
            for (cause, Finding { seats, pod, message }) in findings(slice, around) {
                *row.missing.entry(cause.name()).or_default() += count(seats);
                let message = printable(&message, MAX_MESSAGE);
                let group = groups.entry((cause, message.clone())).or_insert_with(|| Missing {
                    cause: cause.name(),
                    pod: pod.map(Pod::name_any).unwrap_or_default(),
                    message,
                    ..Missing::default()
                });
                group.seats += count(seats);
                group.slice_count += 1;
                group.slices.extend((group.slices.len() < NAMED_SLICES).then(|| slice.name.clone()));
            }
        }
        rows.push(row);
    }
    let mut missing = largest(groups.into_values().collect());
    let suspect = missing.first_mut().filter(|it| it.cause == Cause::InitRunning.name());
    let suspect = suspect.filter(|_| may_wait_for_peer(slices, around.now));
    let may_wait_for_peer = suspect.is_some();
    if let Some(suspect) = suspect {
        suspect.message = format!("{}; {PEER_WAIT}", suspect.message);
    }
    Diagnosis { missing, slices: rows, may_wait_for_peer }
}

/// Some pods are held, and all the others have long been in an init container of their own.
fn may_wait_for_peer(slices: &[SliceFacts], now: Time) -> bool {
    let only_init_is_left = |slice: &SliceFacts| {
        let staying = slice.absentees.iter().filter(|absentee| pod::stays_in_init(&absentee.pod, now));
        staying.count() >= slice.progress.expected.saturating_sub(slice.progress.arrived) as usize
    };
    slices.iter().any(|slice| slice.progress.held > 0) && slices.iter().all(only_init_is_left)
}

fn findings<'a>(slice: &'a SliceFacts, around: &Surroundings) -> BTreeMap<Cause, Finding<'a>> {
    let empty = slice.progress.expected.saturating_sub(slice.progress.arrived);
    let mut findings: BTreeMap<_, Finding> = BTreeMap::new();
    let mut absentees: Vec<_> = slice.absentees.iter().collect();
    absentees.sort_unstable_by_key(|absentee| &absentee.pod.metadata.name);
    let of_the_job = job_trouble(slice, around);
    // The pods of a Job that is not to run are on their way out.
    absentees.truncate(if of_the_job.is_none() { empty as usize } else { 0 });
    for absentee in &absentees {
        let (cause, message) = pod::cause(absentee, around);
        findings.entry(cause).or_insert(Finding { seats: 0, pod: Some(&absentee.pod), message }).seats += 1;
    }
    if let seats @ 1.. = empty - absentees.len() as u32 {
        let refusal = slice.refusal.as_ref().filter(|refusal| refusal.last_timestamp >= slice.last_created);
        let lost = slice.last_lost.as_ref().filter(|_| of_the_job.is_none() && refusal.is_none());
        let stuck = slice.stuck.clone().map(|message| (Cause::StuckTerminating, message));
        let (cause, message) = stuck.or(of_the_job).or(lost.map(pod::fate)).unwrap_or_else(|| {
            let message =
                refusal.map_or("the Job controller has not made them yet", |refusal| &refusal.message);
            (Cause::PodNotCreated, message.into())
        });
        findings.entry(cause).or_insert(Finding { seats: 0, pod: lost.map(Arc::as_ref), message }).seats +=
            seats;
    }
    findings
}

fn job_trouble(slice: &SliceFacts, around: &Surroundings) -> Option<(Cause, String)> {
    let Some(job) = slice.job.as_ref().filter(|job| !job.spec.suspend) else {
        return Some(match (&around.awaited, &slice.job_refusal) {
            (Some(awaited), _) => (Cause::JobNotCreated, awaited.clone()),
            (None, Some(refusal)) => (Cause::JobRefused, refusal.message.clone()),
            (None, None) => {
                (Cause::JobNotCreated, "JobSet's controller has not made or resumed it yet".into())
            }
        });
    };
    holds(&job.status.conditions, &["Failed", "FailureTarget"])
        .map(|failure| (Cause::JobFailed, failure.message.clone()))
}

/// Messages that name a pod or a node differ, and must not crowd another cause off the list.
fn largest(mut groups: Vec<Missing>) -> Vec<Missing> {
    groups.sort_by_key(|group| -group.seats);
    let mut listed: Vec<Missing> = Vec::new();
    for group in groups {
        let alike = listed.iter().filter(|other| other.cause == group.cause).count();
        match listed.iter_mut().rfind(|other| other.cause == group.cause) {
            Some(last) if alike >= NAMED_SLICES => {
                last.seats += group.seats;
                last.slice_count += group.slice_count;
                last.slices.extend(group.slices);
                last.slices.truncate(NAMED_SLICES);
            }
            _ => listed.push(group),
        }
    }
    listed.sort_by_key(|group| -group.seats);
    listed.truncate(MAX_LISTED);
    listed
}

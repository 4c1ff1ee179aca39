//! What a successor must know of a JobSet's gangs, as protobuf with one column for each field of a
//! seat. Fields may be added to the record and to a gang, where a release that does not know them keeps
//! them. Any other change needs a new [`VERSION`] and a migration.

use std::collections::BTreeSet;

use prost::{
    Message as _,
    encoding::{DecodeContext, decode_key, skip_field},
};

use super::{
    Failure, FailureReason, Gang, JobId, Nonce, PodId, StopCause,
    departed::{Departed, MAX_DEPARTED},
    ranks::{Extension, Ranks},
    slice::{Member, Occupant, Place, Slice},
    supervision::Stage,
};
use crate::{Time, restart::RestartLimit};

pub const VERSION: u32 = 1;

/// Within these limits a JobSet's record fits one Kubernetes object.
pub const MAX_SLICES: u64 = 8_192;
pub const MAX_SEATS: u64 = 65_536;
pub const MAX_MEMBERS: u64 = 100_000;

const POD_BYTES: usize = size_of::<PodId>();
const NONCE_BYTES: usize = size_of::<Nonce>();
const NOT_RELEASED: [u8; NONCE_BYTES] = [0; NONCE_BYTES];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error(
        "the record has format version {0}, and this release reads up to {VERSION}: upgrade the coordinator"
    )]
    TooNew(u32),
    #[error("the record is damaged, or belongs to a JobSet of another shape")]
    Damaged,
}

#[derive(prost::Message)]
struct Record {
    #[prost(uint32, tag = "1")]
    version: u32,
    /// Each is a [`GangRecord`].
    #[prost(bytes = "vec", repeated, tag = "2")]
    gangs: Vec<Vec<u8>>,
    #[prost(bytes = "vec", tag = "3")]
    yielding_jobs: Vec<u8>,
}

const LAST_RECORD_TAG: u32 = 3;
const LAST_GANG_TAG: u32 = 6;

/// What a record holds beside the gangs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// Jobs that a leader may delete at any time. Nobody is released while one of them is current.
    pub yielding_jobs: BTreeSet<JobId>,
    unknown_fields: Vec<u8>,
}

#[derive(prost::Message)]
struct GangRecord {
    #[prost(uint64, tag = "1")]
    rounds: u64,
    #[prost(message, repeated, tag = "2")]
    slices: Vec<SliceRecord>,
    /// An address for each group, or an empty string.
    #[prost(string, repeated, tag = "3")]
    leaders: Vec<String>,
    #[prost(message, optional, tag = "4")]
    failure: Option<FailureRecord>,
    #[prost(message, repeated, tag = "5")]
    extensions: Vec<ExtensionRecord>,
    #[prost(message, optional, tag = "6")]
    in_place: Option<InPlaceRecord>,
}

#[derive(prost::Message)]
struct InPlaceRecord {
    #[prost(uint32, tag = "1")]
    stage: u32,
    #[prost(uint64, tag = "2")]
    round: u64,
    #[prost(uint64, tag = "3")]
    stopped_round: u64,
    /// In seconds since the Unix epoch.
    #[prost(uint64, repeated, tag = "4")]
    restarts: Vec<u64>,
    /// The pods that have left and whose commands may still run, with the slice and the round of each.
    #[prost(bytes = "vec", tag = "5")]
    departed_pods: Vec<u8>,
    #[prost(uint32, repeated, tag = "6")]
    departed_slices: Vec<u32>,
    #[prost(uint64, repeated, tag = "7")]
    departed_rounds: Vec<u64>,
}

#[derive(prost::Message)]
struct ExtensionRecord {
    #[prost(uint32, tag = "1")]
    slice: u32,
    #[prost(uint32, tag = "2")]
    start: u32,
    #[prost(uint32, tag = "3")]
    end: u32,
}

#[derive(prost::Message)]
struct SliceRecord {
    #[prost(bytes = "vec", tag = "1")]
    released_run: Vec<u8>,
    #[prost(uint32, tag = "2")]
    released_width: u32,
    #[prost(bytes = "vec", tag = "3")]
    pods: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    nonces: Vec<u8>,
    /// How many rounds ago, which is nearly always one byte.
    #[prost(uint64, repeated, tag = "5")]
    ages: Vec<u64>,
    #[prost(uint32, repeated, tag = "6")]
    ranks: Vec<u32>,
}

#[derive(prost::Message)]
struct FailureRecord {
    #[prost(uint32, tag = "1")]
    reason: u32,
    #[prost(string, tag = "2")]
    message: String,
    #[prost(uint64, tag = "3")]
    slice: u64,
    #[prost(bytes = "vec", tag = "4")]
    job: Vec<u8>,
    /// If set, it stands for `reason`, which gets no new value as an earlier release could not read one.
    #[prost(uint32, optional, tag = "5")]
    later_reason: Option<u32>,
}

/// By their stored number. The last also stands for those that have none.
const REASONS: [FailureReason; 3] =
    [FailureReason::TimedOut, FailureReason::OutOfStep, FailureReason::Aborted];
const LATER_REASONS: [FailureReason; 3] =
    [FailureReason::PreflightFailed, FailureReason::NoProgress, FailureReason::RestartLimit];

/// By their stored number. The first also stands for those of a later release, as a restart is always safe.
const STAGES: [Stage; 9] = [
    Stage::Stopped(StopCause::Changed),
    Stage::Running,
    Stage::Finished,
    Stage::GivenUp,
    Stage::Stopped(StopCause::Crashed),
    Stage::Stopped(StopCause::Silent),
    Stage::Stopped(StopCause::Killed),
    Stage::Stopped(StopCause::Removed),
    Stage::Stopped(StopCause::Operator),
];

impl Header {
    pub fn decode(bytes: &[u8]) -> Result<Self, RecordError> {
        let jobs = decode(bytes)?.yielding_jobs;
        Ok(Self {
            yielding_jobs: jobs.chunks(size_of::<JobId>()).filter_map(JobId::from_slice).collect(),
            unknown_fields: fields_after(LAST_RECORD_TAG, bytes).ok_or(RecordError::Damaged)?,
        })
    }

    pub fn encode<'a>(&self, gangs: impl IntoIterator<Item = &'a Gang>) -> Vec<u8> {
        let with = |mut known: Vec<u8>, unknown: &[u8]| {
            known.extend(unknown);
            known
        };
        let gang = |gang: &Gang| with(encode_gang(gang).encode_to_vec(), &gang.unknown_fields);
        let record = Record {
            version: VERSION,
            gangs: gangs.into_iter().map(gang).collect(),
            yielding_jobs: self.yielding_jobs.iter().flat_map(|job| job.0).collect(),
        };
        with(record.encode_to_vec(), &self.unknown_fields)
    }
}

/// With an empty [`Header`].
pub fn encode<'a>(gangs: impl IntoIterator<Item = &'a Gang>) -> Vec<u8> {
    Header::default().encode(gangs)
}

/// Gives new gangs, which have their slices and no pods yet, the memory of their predecessors.
pub fn restore(gangs: &[Gang], bytes: &[u8]) -> Result<Vec<Gang>, RecordError> {
    let record = decode(bytes)?;
    if record.gangs.len() != gangs.len() {
        return Err(RecordError::Damaged);
    }
    let restored = gangs.iter().zip(record.gangs).map(|(gang, bytes)| {
        let gang = Gang { unknown_fields: fields_after(LAST_GANG_TAG, &bytes)?, ..gang.clone() };
        restore_gang(gang, GangRecord::decode(&*bytes).ok()?)
    });
    restored.collect::<Option<_>>().ok_or(RecordError::Damaged)
}

fn decode(bytes: &[u8]) -> Result<Record, RecordError> {
    let record = Record::decode(bytes).map_err(|_| RecordError::Damaged)?;
    if record.version > VERSION { Err(RecordError::TooNew(record.version)) } else { Ok(record) }
}

/// The fields of a message whose tags are above `last_known`, as they were encoded. prost drops them.
fn fields_after(last_known: u32, mut message: &[u8]) -> Option<Vec<u8>> {
    let mut fields = Vec::new();
    while !message.is_empty() {
        let start = message;
        let (tag, wire_type) = decode_key(&mut message).ok()?;
        skip_field(wire_type, tag, &mut message, DecodeContext::default()).ok()?;
        if tag > last_known {
            fields.extend(&start[..start.len() - message.len()]);
        }
    }
    Some(fields)
}

fn encode_gang(gang: &Gang) -> GangRecord {
    let extension =
        |it: &Extension| ExtensionRecord { slice: it.slice as u32, start: it.seats.start, end: it.seats.end };
    let departed = &gang.supervision.departed;
    GangRecord {
        rounds: gang.rounds,
        slices: gang.slices.iter().map(|slice| encode_slice(slice, gang.rounds)).collect(),
        leaders: gang
            .ranks
            .leaders()
            .map(|leader| leader.map(|ip| ip.to_string()).unwrap_or_default())
            .collect(),
        failure: gang.failure.as_ref().map(|failure| FailureRecord {
            reason: REASONS.iter().position(|reason| *reason == failure.reason).unwrap_or(REASONS.len() - 1)
                as u32,
            message: failure.message.clone(),
            slice: failure.slice as u64,
            job: failure.job.0.to_vec(),
            later_reason: LATER_REASONS
                .iter()
                .position(|reason| *reason == failure.reason)
                .map(|it| it as u32),
        }),
        extensions: gang.ranks.extensions().map(extension).collect(),
        in_place: STAGES.iter().position(|stage| *stage == gang.supervision.stage).map(|stage| {
            InPlaceRecord {
                stage: stage as u32,
                round: gang.supervision.round,
                stopped_round: gang.supervision.stopped_round,
                restarts: gang.supervision.restarts.iter().map(|time| time.0.as_secs()).collect(),
                departed_pods: departed.keys().flat_map(|pod| pod.0).collect(),
                departed_slices: departed.values().map(|&(slice, _)| slice as u32).collect(),
                departed_rounds: departed.values().map(|&(_, round)| round).collect(),
            }
        }),
    }
}

fn encode_slice(slice: &Slice, rounds: u64) -> SliceRecord {
    let mut record = SliceRecord {
        released_run: slice.released_run.map(|run| run.0.to_vec()).unwrap_or_default(),
        released_width: slice.released_width,
        ..SliceRecord::default()
    };
    for (pod, occupant) in &slice.occupants {
        let Some(place) = occupant.place else { continue };
        record.pods.extend(pod.0);
        record.nonces.extend(occupant.members.iter().flat_map(|member| match member {
            Member::Released(nonce) => nonce.0,
            _ => NOT_RELEASED,
        }));
        record.ages.push(rounds.saturating_sub(place.round));
        record.ranks.push(place.rank_in_slice);
    }
    record
}

fn restore_gang(mut gang: Gang, record: GangRecord) -> Option<Gang> {
    // No real gang comes near the limit, and counting on from one that did would overflow.
    if record.slices.len() != gang.slices.len() || record.rounds > u64::MAX / 2 {
        return None;
    }
    gang.rounds = record.rounds;
    for (number, stored) in record.slices.iter().enumerate() {
        let occupants = restore_occupants(stored, gang.slices[number].spec.members_per_seat, record.rounds)?;
        gang.change_slice(number, |slice| {
            slice.revise(|slice| {
                slice.released_run = JobId::from_slice(&stored.released_run);
                slice.released_width = stored.released_width;
                slice.occupants = occupants.into_iter().collect();
            });
        });
    }
    let extensions = restore_extensions(&record.extensions, &gang.slices);
    gang.ranks = Ranks::new(&gang.slices, extensions, |group, _| record.leaders.get(group)?.parse().ok());
    if let Some(in_place) = record.in_place {
        gang.supervision.departed = restore_departed(&in_place, gang.slices.len());
        let InPlaceRecord { stage, round, stopped_round, restarts, .. } = in_place;
        let (this, stage) = (&mut gang.supervision, *STAGES.get(stage as usize).unwrap_or(&STAGES[0]));
        (this.stage, this.round, this.stopped_round) = (stage, round, stopped_round);
        this.restarts = restarts.into_iter().take(RestartLimit::MOST as usize).map(Time::from_secs).collect();
        gang.set_stopped(matches!(stage, Stage::Stopped(_) | Stage::GivenUp));
    }
    if let Some(failure) = record.failure {
        let later = failure.later_reason.and_then(|reason| LATER_REASONS.get(reason as usize));
        gang.failure = Some(Failure {
            // The failure stands whatever its reason, and the message still tells that.
            reason: *later.or(REASONS.get(failure.reason as usize)).unwrap_or(&FailureReason::Aborted),
            message: failure.message,
            slice: usize::try_from(failure.slice).ok().filter(|&slice| slice < gang.slices.len())?,
            job: JobId::from_slice(&failure.job)?,
        });
    }
    Some(gang)
}

fn restore_departed(stored: &InPlaceRecord, slices: usize) -> Departed {
    let pods = stored.departed_pods.chunks(POD_BYTES).filter_map(PodId::from_slice);
    let places =
        stored.departed_slices.iter().map(|&slice| slice as usize).zip(stored.departed_rounds.clone());
    pods.zip(places).filter(|&(_, (slice, _))| slice < slices).take(MAX_DEPARTED).collect()
}

/// An earlier release may have laid the ranks out afresh since, and kept these as unknown fields.
fn restore_extensions(stored: &[ExtensionRecord], slices: &[Slice]) -> Vec<Extension> {
    let mut widths: Vec<_> = slices.iter().map(|slice| slice.released_width).collect();
    let follows = |&ExtensionRecord { slice, start, end }: &ExtensionRecord| {
        let width = widths.get_mut(slice as usize).filter(|width| **width == start && start < end)?;
        *width = end;
        Some(Extension { slice: slice as usize, seats: start..end })
    };
    stored.iter().filter(|stored| u64::from(stored.end) <= MAX_SEATS).filter_map(follows).collect()
}

fn restore_occupants(record: &SliceRecord, members: usize, rounds: u64) -> Option<Vec<(PodId, Occupant)>> {
    let seats = record.pods.chunks(POD_BYTES).enumerate().map(|(seat, pod)| {
        let nonces = record.nonces.get(seat * members * NONCE_BYTES..(seat + 1) * members * NONCE_BYTES)?;
        let members = nonces.chunks(NONCE_BYTES).map(|bytes| {
            Nonce::from_slice(bytes)
                .filter(|nonce| nonce.0 != NOT_RELEASED)
                .map_or(Member::Absent, Member::Released)
        });
        let place = Place {
            round: rounds.checked_sub(*record.ages.get(seat)?)?,
            rank_in_slice: *record.ranks.get(seat)?,
        };
        Some((
            PodId::from_slice(pod)?,
            Occupant { presence: None, members: members.collect(), place: Some(place) },
        ))
    });
    seats.collect()
}

//! What a successor must know of a JobSet's gangs, as protobuf with one column for each field of a
//! seat. Fields may be added. Any other change needs a new [`VERSION`] and a migration.

use std::collections::BTreeSet;

use prost::Message as _;

use super::{
    Failure, FailureReason, Gang, JobId, Nonce, PodId, StopCause,
    departed::MAX_DEPARTED,
    ranks::{Extension, Ranks},
    run_state::{Departed, RunState},
    slice::{Member, Occupant, Place, Slice},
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
    #[prost(message, repeated, tag = "2")]
    gangs: Vec<GangRecord>,
    #[prost(bytes = "vec", tag = "3")]
    yielding_jobs: Vec<u8>,
    #[prost(message, optional, tag = "4")]
    eviction: Option<Eviction>,
}

/// What a record holds beside the gangs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// Jobs that a leader may delete at any time. Nobody is released while one of them is current.
    pub yielding_jobs: BTreeSet<JobId>,
    /// Why, if their commands are to be stopped for another JobSet.
    pub eviction: Option<Eviction>,
}

#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Eviction {
    /// The UID of the JobSet that it is for.
    #[prost(string, tag = "1")]
    pub evictor: String,
    /// For the Event.
    #[prost(string, tag = "2")]
    pub message: String,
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
    state: u32,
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
    /// Read only: some stored records count the reasons after `Aborted` here, from 0.
    #[prost(uint32, optional, tag = "5")]
    reason_after_aborted: Option<u32>,
}

/// By their stored number.
const REASONS: [FailureReason; 6] = [
    FailureReason::TimedOut,
    FailureReason::OutOfStep,
    FailureReason::Aborted,
    FailureReason::PreflightFailed,
    FailureReason::NoProgress,
    FailureReason::RestartLimit,
];

/// By their stored number.
const RUN_STATES: [RunState; 10] = [
    RunState::Stopped(StopCause::Changed),
    RunState::Running,
    RunState::Finished,
    RunState::GivenUp,
    RunState::Stopped(StopCause::CommandFailed),
    RunState::Stopped(StopCause::Silent),
    RunState::Stopped(StopCause::Killed),
    RunState::Stopped(StopCause::Removed),
    RunState::Stopped(StopCause::Operator),
    RunState::Stopped(StopCause::BadNode),
];

impl Header {
    pub fn decode(bytes: &[u8]) -> Result<Self, RecordError> {
        let Record { yielding_jobs: jobs, eviction, .. } = decode(bytes)?;
        let yielding_jobs = jobs.chunks(size_of::<JobId>()).filter_map(JobId::from_slice).collect();
        Ok(Self { yielding_jobs, eviction })
    }

    pub fn encode<'a>(&self, gangs: impl IntoIterator<Item = &'a Gang>) -> Vec<u8> {
        let gangs = gangs.into_iter().map(encode_gang).collect();
        let yielding_jobs = self.yielding_jobs.iter().flat_map(|job| job.0).collect();
        Record { version: VERSION, gangs, yielding_jobs, eviction: self.eviction.clone() }.encode_to_vec()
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
    let restored = gangs.iter().zip(record.gangs).map(|(gang, stored)| restore_gang(gang.clone(), stored));
    restored.collect::<Option<_>>().ok_or(RecordError::Damaged)
}

fn decode(bytes: &[u8]) -> Result<Record, RecordError> {
    let record = Record::decode(bytes).map_err(|_| RecordError::Damaged)?;
    if record.version > VERSION { Err(RecordError::TooNew(record.version)) } else { Ok(record) }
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
            reason: REASONS.iter().position(|reason| *reason == failure.reason).unwrap_or_default() as u32,
            message: failure.message.clone(),
            slice: failure.slice as u64,
            job: failure.job.0.to_vec(),
            reason_after_aborted: None,
        }),
        extensions: gang.ranks.extensions().map(extension).collect(),
        in_place: RUN_STATES.iter().position(|state| *state == gang.supervision.state).map(|state| {
            InPlaceRecord {
                state: state as u32,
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
    let extensions = restore_extensions(&record.extensions, gang.slices.len())?;
    gang.ranks = Ranks::new(&gang.slices, extensions, |group, _| record.leaders.get(group)?.parse().ok());
    if let Some(in_place) = record.in_place {
        gang.supervision.departed = restore_departed(&in_place, gang.slices.len());
        let InPlaceRecord { state, round, stopped_round, restarts, .. } = in_place;
        let (this, state) = (&mut gang.supervision, *RUN_STATES.get(state as usize)?);
        (this.state, this.round, this.stopped_round) = (state, round, stopped_round);
        this.restarts = restarts.into_iter().take(RestartLimit::MOST as usize).map(Time::from_secs).collect();
        gang.set_stopped(matches!(state, RunState::Stopped(_) | RunState::GivenUp));
    }
    if let Some(failure) = record.failure {
        let reason = failure.reason_after_aborted.map_or(failure.reason as usize, |after| after as usize + 3);
        gang.failure = Some(Failure {
            reason: *REASONS.get(reason)?,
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

fn restore_extensions(stored: &[ExtensionRecord], slices: usize) -> Option<Vec<Extension>> {
    let restore = |&ExtensionRecord { slice, start, end }: &ExtensionRecord| {
        let is_sound = (slice as usize) < slices && start < end && u64::from(end) <= MAX_SEATS;
        is_sound.then_some(Extension { slice: slice as usize, seats: start..end })
    };
    stored.iter().map(restore).collect()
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

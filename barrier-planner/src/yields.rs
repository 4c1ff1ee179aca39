//! The planner's side of the handshake in [`barrier_kube::messages`].

use std::{collections::BTreeSet, time::Duration};

use barrier_core::{Time, gang::JobId};
use barrier_kube::{
    messages::{CoordinatorState, HoldRequest, Stops},
    request::{JobChange, JobSetEvent, Request},
};

use crate::{
    admission::{Activity, Verdict},
    pass::Outcome,
};

/// Deletions that keep failing are tried for this long.
const TRY_FOR: Duration = Duration::from_secs(40);
/// The hold then lasts this long, until every call of this leader or an earlier one has timed out.
const LAST_CALLS: Duration = Duration::from_secs(20);
/// A JobSet that could not be made to yield is left alone for this long.
const LEAVE_ALONE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub enum Yield {
    #[default]
    None,
    /// The verdict takes effect once the coordinator holds these Jobs.
    Asked {
        jobs: BTreeSet<JobId>,
        verdict: Verdict,
        stops: Stops,
    },
    /// The coordinator holds them, and the ledger is being stored. An earlier leader's hold has no verdict.
    Storing {
        verdict: Option<Verdict>,
        since: Time,
    },
    Deleting {
        parks: bool,
        failing_since: Option<Time>,
    },
    Abandoned {
        until: Time,
    },
}

impl Yield {
    /// Follows the coordinator and the ledger. Returns the verdict of a yield that
    /// has now been stored.
    fn advance(
        &mut self,
        coordinator: &CoordinatorState,
        is_ledger_stored: bool,
        now: Time,
    ) -> Option<Verdict> {
        let is_held = matches!(coordinator, CoordinatorState::Holding(_));
        let abandoned = Self::Abandoned { until: now + LEAVE_ALONE };
        let mut stored = None;
        *self = match std::mem::take(self) {
            Self::Abandoned { until } if now < until || is_held => Self::Abandoned { until },
            Self::Asked { verdict, .. } if is_held => Self::Storing { verdict: Some(verdict), since: now },
            asked @ Self::Asked { .. } if *coordinator == CoordinatorState::NotStarted => asked,
            asked @ Self::Asked { stops: Stops::EarlyStage, .. }
                if *coordinator == CoordinatorState::PartlyStarted =>
            {
                asked
            }
            asked @ Self::Asked { stops: Stops::Everything, .. }
                if *coordinator != CoordinatorState::Unknown =>
            {
                asked
            }
            _ if !is_held => Self::None,
            Self::Storing { verdict, .. } if is_ledger_stored => {
                stored = verdict;
                Self::Deleting {
                    parks: stored.as_ref().is_some_and(|verdict| verdict.entry.parked.is_some()),
                    failing_since: None,
                }
            }
            Self::Storing { since, .. } | Self::Deleting { failing_since: Some(since), .. }
                if now >= since + TRY_FOR + LAST_CALLS =>
            {
                abandoned
            }
            Self::None => Self::Storing { verdict: None, since: now },
            unchanged => unchanged,
        };
        stored
    }

    /// Overrules the outcome's verdict as far as the handshake requires.
    pub fn apply(
        &mut self,
        outcome: &mut Outcome,
        coordinator: &CoordinatorState,
        is_ledger_stored: bool,
        now: Time,
    ) -> Step {
        let was_storing = matches!(self, Self::Storing { .. });
        let stored = self.advance(coordinator, is_ledger_stored, now);
        if matches!(self, Self::Asked { jobs, verdict, .. } if *jobs != jobs_to_delete(outcome, verdict)) {
            *self = Self::None;
        }
        let jobs = jobs_to_delete(outcome, &outcome.verdict);
        if matches!(self, Self::None) && !jobs.is_empty() {
            let stops = match outcome.candidate.activity {
                _ if outcome.verdict.is_evicted => Stops::Everything,
                Activity::PartlyStarted => Stops::EarlyStage,
                _ => Stops::Nothing,
            };
            *self = Self::Asked { jobs, verdict: outcome.verdict.clone(), stops };
        }
        // A move changes no entry, so the pass's own stands.
        let mut move_reason = None;
        match self {
            Self::Asked { verdict, .. } if verdict.yields_now || outcome.verdict.yields_now => {
                outcome.keep_as_it_was()
            }
            Self::Storing { verdict: Some(verdict), .. } if verdict.yields_now => {
                outcome.verdict = verdict.clone()
            }
            Self::Storing { verdict: Some(verdict), .. } => move_reason.clone_from(&verdict.reason),
            Self::Deleting { parks, .. } => {
                *parks |= outcome.verdict.entry.parked.is_some();
                if let Some(verdict) = stored.filter(|verdict| verdict.yields_now) {
                    outcome.verdict = verdict;
                }
            }
            Self::None | Self::Asked { .. } | Self::Storing { .. } | Self::Abandoned { .. } => {}
        }
        let Outcome { candidate, verdict, .. } = outcome;
        let event = match verdict.entry.yields > candidate.entry.yields {
            true if verdict.is_evicted => Some(("Preempted", verdict.reason.clone().unwrap_or_default())),
            true => Some(("Yielded", verdict.reason.clone().unwrap_or_default())),
            false => move_reason.map(|message| ("DomainRefused", message)),
        };
        let event = event.map(|(reason, message)| {
            let occasion = format!("{}-{}", verdict.entry.yields, now.0.as_secs());
            JobSetEvent::warning(candidate.workload.jobset(), reason, occasion, message)
        });
        Step { must_store: !was_storing && matches!(self, Self::Storing { .. }), event }
    }

    /// What the queue may assume of the JobSet.
    pub fn activity(&self, coordinator: &CoordinatorState) -> Activity {
        match (coordinator, self) {
            (CoordinatorState::Started, _) => Activity::Started,
            (CoordinatorState::PartlyStarted, Self::Abandoned { .. }) => Activity::Started,
            (CoordinatorState::PartlyStarted, _) => Activity::PartlyStarted,
            (CoordinatorState::Unknown, _) | (_, Self::Abandoned { .. }) => Activity::Unknown,
            (CoordinatorState::NotStarted | CoordinatorState::Holding(_), _) => Activity::NotStarted,
        }
    }

    /// Its pods are about to be deleted, so none is let through.
    pub fn is_under_way(&self) -> bool {
        !matches!(self, Self::None | Self::Abandoned { .. })
    }

    pub fn hold_request(&self) -> HoldRequest {
        match self {
            Self::Asked { jobs, stops, .. } => HoldRequest::Begin { jobs: jobs.clone(), stops: *stops },
            Self::Abandoned { .. } => HoldRequest::Cancel,
            Self::None | Self::Storing { .. } | Self::Deleting { .. } => HoldRequest::None,
        }
    }

    /// Only Jobs that the coordinator holds are ever deleted.
    pub fn deletions(&self, outcome: &Outcome, coordinator: &CoordinatorState, now: Time) -> Vec<Request> {
        let (Self::Deleting { parks, failing_since }, CoordinatorState::Holding(held)) = (self, coordinator)
        else {
            return Vec::new();
        };
        let is_trying = failing_since.is_none_or(|since| now < since + TRY_FOR);
        let jobs =
            outcome.candidate.workload.current_jobs().filter(|job| is_trying && held.contains(&job.id()));
        jobs.map(|job| {
            Request::ChangeJob(job.clone(), if *parks { JobChange::Park } else { JobChange::Delete })
        })
        .collect()
    }

    pub fn note_failed_deletion(&mut self, now: Time) {
        if let Self::Deleting { failing_since, .. } = self {
            failing_since.get_or_insert(now);
        }
    }
}

fn jobs_to_delete(Outcome { candidate, demand, .. }: &Outcome, verdict: &Verdict) -> BTreeSet<JobId> {
    let jobs: Vec<_> = match () {
        () if verdict.is_evicted => {
            candidate.workload.current_jobs().filter(|job| !job.has_succeeded()).collect()
        }
        () if verdict.yields_now => demand.unfinished_jobs.iter().collect(),
        () => verdict.moves.iter().flat_map(|owner| demand.unfinished_jobs_of(owner)).collect(),
    };
    jobs.into_iter().map(|job| job.id()).collect()
}

pub struct Step {
    /// The ledger is to be written even if it is unchanged, which shows that this leader still leads.
    pub must_store: bool,
    /// To be recorded once the ledger is stored.
    pub event: Option<JobSetEvent>,
}

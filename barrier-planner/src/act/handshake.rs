//! The planner's side of the handshake in [`barrier_kube::messages`].

use std::{collections::BTreeSet, time::Duration};

use barrier_core::{Time, gang::JobId};
use barrier_kube::{
    call::{ApiCall, JobChange, JobSetEvent},
    messages::{BlockRequest, CoordinatorState, Stops},
};

use super::outcome::Outcome;
use crate::model::{
    jobset::Activity,
    proposal::{Deletion, Proposal, Verdict},
    timeouts::Timeouts,
};

/// Deletions that keep failing are tried for this long.
const TRY_FOR: Duration = Duration::from_secs(40);
/// The release then stays blocked for this long, until every call of this leader or an earlier one has timed out.
const LAST_CALLS: Duration = Duration::from_secs(20);
/// A JobSet that could not be made to yield is left alone for this long.
const LEAVE_ALONE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub enum Handshake {
    #[default]
    None,
    /// The verdict takes effect once the coordinator has blocked the release of these Jobs.
    Asked {
        jobs: BTreeSet<JobId>,
        verdict: Verdict,
        stops: Stops,
    },
    /// The release is blocked, and the ledger is being stored. There is no verdict if an earlier leader asked for it.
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

impl Handshake {
    /// Follows the coordinator and the ledger. Returns the verdict of a yield that
    /// has now been stored.
    fn advance(
        &mut self,
        coordinator: &CoordinatorState,
        is_ledger_stored: bool,
        now: Time,
    ) -> Option<Verdict> {
        let is_blocked = matches!(coordinator, CoordinatorState::ReleaseBlocked(_));
        let abandoned = Self::Abandoned { until: now + LEAVE_ALONE };
        let mut stored = None;
        *self = match std::mem::take(self) {
            Self::Abandoned { until } if now < until || is_blocked => Self::Abandoned { until },
            Self::Asked { verdict, .. } if is_blocked => Self::Storing { verdict: Some(verdict), since: now },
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
            _ if !is_blocked => Self::None,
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

    /// Proposes what the handshake requires: no yield takes effect before the coordinator has blocked the release, and
    /// none is given up after that.
    pub fn step(
        &mut self,
        outcome: &Outcome,
        coordinator: &CoordinatorState,
        is_ledger_stored: bool,
        timeouts: &Timeouts,
        now: Time,
    ) -> Step {
        let (was_storing, wanted) = (matches!(self, Self::Storing { .. }), outcome.verdict());
        let stored = self.advance(coordinator, is_ledger_stored, now);
        if matches!(self, Self::Asked { jobs, verdict, .. } if *jobs != jobs_to_delete(outcome, verdict)) {
            *self = Self::None;
        }
        let jobs = jobs_to_delete(outcome, wanted);
        if matches!(self, Self::None) && !jobs.is_empty() {
            let stops = match outcome.candidate.activity {
                _ if wanted.is_evicted() => Stops::Everything,
                Activity::PartlyStarted => Stops::EarlyStage,
                _ => Stops::Nothing,
            };
            *self = Self::Asked { jobs, verdict: wanted.clone(), stops };
        }
        if let Self::Deleting { parks, .. } = self {
            *parks |= wanted.entry.parked.is_some();
        }
        let storing = if let Self::Storing { verdict, .. } = &*self { verdict.as_ref() } else { None };
        // A move changes no entry, so for a move this pass's own verdict stands.
        let agreed = storing.or(stored.as_ref()).filter(|verdict| verdict.yields_now());
        let is_postponed =
            matches!(&*self, Self::Asked { verdict, .. } if verdict.yields_now() || wanted.yields_now());
        let settled = agreed.unwrap_or(wanted);
        let news = match settled.entry.yields > outcome.candidate.entry.yields {
            _ if is_postponed => None,
            true => Some((if settled.is_evicted() { "Preempted" } else { "Yielded" }, settled)),
            false => {
                storing.filter(|verdict| !verdict.yields_now()).map(|verdict| ("DomainRefused", verdict))
            }
        };
        let event = news.map(|(reason, verdict)| {
            let occasion = format!("{}-{}", settled.entry.yields, now.0.as_secs());
            JobSetEvent::warning(
                outcome.candidate.workload.jobset(),
                reason,
                occasion,
                verdict.message(timeouts).unwrap_or_default(),
            )
        });
        let agreed = agreed.map(|verdict| Proposal::Agreed(Box::new(verdict.clone())));
        Step {
            proposal: is_postponed.then_some(Proposal::Postpone(None)).or(agreed),
            must_store: !was_storing && matches!(self, Self::Storing { .. }),
            event,
        }
    }

    /// What the queue may assume of the JobSet.
    pub fn activity(&self, coordinator: &CoordinatorState) -> Activity {
        match (coordinator, self) {
            (CoordinatorState::Started, _) => Activity::Started,
            (CoordinatorState::PartlyStarted, Self::Abandoned { .. }) => Activity::Started,
            (CoordinatorState::PartlyStarted, _) => Activity::PartlyStarted,
            (CoordinatorState::Unknown, _) | (_, Self::Abandoned { .. }) => Activity::Unknown,
            (CoordinatorState::NotStarted | CoordinatorState::ReleaseBlocked(_), _) => Activity::NotStarted,
        }
    }

    /// The JobSet's pods are about to be deleted, so none is let through.
    pub fn is_under_way(&self) -> bool {
        !matches!(self, Self::None | Self::Abandoned { .. })
    }

    pub fn block_request(&self) -> BlockRequest {
        match self {
            Self::Asked { jobs, stops, .. } => BlockRequest::Begin { jobs: jobs.clone(), stops: *stops },
            Self::Abandoned { .. } => BlockRequest::Cancel,
            Self::None | Self::Storing { .. } | Self::Deleting { .. } => BlockRequest::None,
        }
    }

    /// Only Jobs whose release is blocked are ever deleted.
    pub fn deletions(&self, outcome: &Outcome, coordinator: &CoordinatorState, now: Time) -> Vec<ApiCall> {
        let (Self::Deleting { parks, failing_since }, CoordinatorState::ReleaseBlocked(blocked)) =
            (self, coordinator)
        else {
            return Vec::new();
        };
        let is_trying = failing_since.is_none_or(|since| now < since + TRY_FOR);
        let jobs =
            outcome.candidate.workload.current_jobs().filter(|job| is_trying && blocked.contains(&job.id()));
        jobs.map(|job| {
            ApiCall::ChangeJob(job.clone(), if *parks { JobChange::Park } else { JobChange::Delete })
        })
        .collect()
    }

    pub fn note_failed_deletion(&mut self, now: Time) {
        if let Self::Deleting { failing_since, .. } = self {
            failing_since.get_or_insert(now);
        }
    }
}

fn jobs_to_delete(Outcome { candidate, inventory, .. }: &Outcome, verdict: &Verdict) -> BTreeSet<JobId> {
    let jobs: Vec<_> = match &verdict.deletion {
        _ if verdict.is_evicted() => {
            candidate.workload.current_jobs().filter(|job| !job.has_succeeded()).collect()
        }
        Some(Deletion::Yield(_) | Deletion::FinishYield) => inventory.unfinished_jobs.iter().collect(),
        Some(Deletion::Move(owners, _)) => {
            owners.iter().flat_map(|owner| inventory.unfinished_jobs_of(owner)).collect()
        }
        None => Vec::new(),
    };
    jobs.into_iter().map(|job| job.id()).collect()
}

pub struct Step {
    pub proposal: Option<Proposal>,
    /// The ledger is to be written even if it is unchanged, which shows that this leader still leads.
    pub must_store: bool,
    /// To be recorded once the ledger is stored.
    pub event: Option<JobSetEvent>,
}

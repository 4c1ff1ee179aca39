//! The planner's side of the handshake in [`barrier_kube::messages`].

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use barrier_core::{
    Time,
    gang::record::{Eviction, Header},
};
use barrier_kube::{
    call::{ApiCall, JobSetEvent},
    messages::{BlockRequest, CoordinatorState, Stops},
};

use super::{deletions, outcome::Outcome};
use crate::model::{
    jobset::Activity,
    proposal::{Proposal, Verdict},
    timeouts::Timeouts,
};

/// Deletions that keep failing are tried for this long.
const TRY_FOR: Duration = Duration::from_secs(40);
/// The release then stays blocked for this long, until every call of this leader or an earlier one has timed out.
const LAST_CALLS: Duration = Duration::from_secs(20);
/// A JobSet that could not be made to yield is left alone for this long.
const LEAVE_ALONE: Duration = Duration::from_secs(60);
const WITHDRAWN: &str = "it runs on, as the JobSet that preempted it wants nodes no longer";

#[derive(Default)]
pub enum Handshake {
    #[default]
    None,
    /// The verdict takes effect once the coordinator has blocked the release of these Jobs.
    Asked {
        block: Header,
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
    /// The Jobs that stay have lost their pods, and the block is being ended.
    Ending,
    /// The block is being ended with Jobs left as they are, and no other begins until then.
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

    /// Stops an eviction that has taken nothing yet, if its evictor is gone, or if an earlier leader never stored it.
    /// Returns whether it has.
    fn withdraw(
        &mut self,
        outcome: &Outcome,
        coordinator: &CoordinatorState,
        queue: &BTreeSet<Arc<str>>,
        now: Time,
    ) -> bool {
        let is_needless =
            |block: &Header| block.eviction.as_ref().is_some_and(|it| !queue.contains(&*it.evictor));
        match (&*self, coordinator) {
            (Self::Asked { block, .. }, _) if is_needless(block) => *self = Self::None,
            (Self::Storing { .. } | Self::Deleting { .. }, CoordinatorState::ReleaseBlocked(block)) => {
                let is_unstored = matches!(self, Self::Storing { verdict: None, .. })
                    && block.eviction.is_some()
                    && !outcome.candidate.entry.is_yielding();
                if (is_needless(block) || is_unstored) && !deletions::have_begun(outcome, block) {
                    *self = Self::Abandoned { until: now };
                    return true;
                }
            }
            _ => {}
        }
        false
    }

    fn ask(&mut self, outcome: &Outcome, timeouts: &Timeouts) {
        let wanted = outcome.verdict();
        let yielding_jobs = deletions::jobs_of(outcome, wanted);
        if yielding_jobs.is_empty() {
            return;
        }
        let stops = match outcome.candidate.activity {
            _ if wanted.is_evicted() => Stops::Everything,
            Activity::PartlyStarted => Stops::EarlyStage,
            _ => Stops::Nothing,
        };
        let eviction = wanted.waits_for().filter(|_| wanted.is_evicted()).map(|evictor| Eviction {
            evictor: evictor.uid.to_string(),
            message: wanted.message(timeouts).unwrap_or_default(),
        });
        *self = Self::Asked { block: Header { yielding_jobs, eviction }, verdict: wanted.clone(), stops };
    }

    /// Proposes what the handshake requires: no yield takes effect before the coordinator has blocked the release, and
    /// only a needless eviction is given up after that. `queue` has the UIDs of the JobSets that want nodes.
    pub fn step(
        &mut self,
        outcome: &Outcome,
        coordinator: &CoordinatorState,
        is_ledger_stored: bool,
        queue: &BTreeSet<Arc<str>>,
        timeouts: &Timeouts,
        now: Time,
    ) -> Step {
        let (was_storing, wanted) = (matches!(self, Self::Storing { .. }), outcome.verdict());
        let stored = self.advance(coordinator, is_ledger_stored, now);
        if matches!(self, Self::Asked { block, verdict, .. } if block.yielding_jobs != deletions::jobs_of(outcome, verdict))
        {
            *self = Self::None;
        }
        let is_withdrawn = self.withdraw(outcome, coordinator, queue, now);
        if let Self::None = self {
            self.ask(outcome, timeouts);
        }
        let block =
            if let CoordinatorState::ReleaseBlocked(block) = coordinator { Some(block) } else { None };
        if let Self::Deleting { parks, .. } = self {
            *parks |= wanted.entry.parked.is_some();
            if block.is_some_and(|block| deletions::calls(outcome, block, false).is_empty()) {
                *self = Self::Ending;
            }
        }
        let storing = if let Self::Storing { verdict, .. } = &*self { verdict.as_ref() } else { None };
        // A move changes no entry, so for a move this pass's own verdict stands.
        let agreed = storing.or(stored.as_ref()).filter(|verdict| verdict.yields_now());
        let is_postponed =
            matches!(&*self, Self::Asked { verdict, .. } if verdict.yields_now() || wanted.yields_now());
        let (settled, old) = (agreed.unwrap_or(wanted), &outcome.candidate.entry);
        let inherited = block
            .and_then(|it| it.eviction.as_ref())
            .filter(|_| matches!(self, Self::Storing { verdict: None, .. }));
        let message = |verdict: &Verdict| verdict.message(timeouts).unwrap_or_default();
        // A yield's Event has the time of the yield, so that the next leader does not record a second.
        let news = match inherited {
            _ if is_withdrawn => old.is_yielding().then(|| ("PreemptionWithdrawn", WITHDRAWN.into(), old)),
            _ if is_postponed => None,
            Some(eviction) => Some(("Preempted", eviction.message.clone(), old)),
            None if settled.entry.yields > old.yields => Some((
                if settled.is_evicted() { "Preempted" } else { "Yielded" },
                message(settled),
                &settled.entry,
            )),
            None => storing.filter(|it| !it.yields_now()).map(|it| ("DomainRefused", message(it), &it.entry)),
        };
        let event = news.map(|(reason, message, entry)| {
            let at = entry.yielded.filter(|_| entry.is_yielding()).unwrap_or(now);
            let occasion = format!("{}-{}", entry.yields, at.0.as_secs());
            JobSetEvent::warning(outcome.candidate.workload.jobset(), reason, occasion, message)
        });
        let agreed = agreed.map(|verdict| Proposal::Agreed(Box::new(verdict.clone())));
        Step {
            proposal: is_postponed.then_some(Proposal::Postpone(None)).or(agreed),
            must_store: is_withdrawn || (!was_storing && matches!(self, Self::Storing { .. })),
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
            Self::Asked { block, stops, .. } => {
                BlockRequest::Begin { block: Box::new(block.clone()), stops: *stops }
            }
            Self::Ending | Self::Abandoned { .. } => BlockRequest::End,
            Self::None | Self::Storing { .. } | Self::Deleting { .. } => BlockRequest::None,
        }
    }

    /// Only Jobs whose release is blocked are ever deleted.
    pub fn deletions(&self, outcome: &Outcome, coordinator: &CoordinatorState, now: Time) -> Vec<ApiCall> {
        match (self, coordinator) {
            (Self::Deleting { parks, failing_since }, CoordinatorState::ReleaseBlocked(block))
                if failing_since.is_none_or(|since| now < since + TRY_FOR) =>
            {
                deletions::calls(outcome, block, *parks)
            }
            _ => Vec::new(),
        }
    }

    pub fn note_failed_deletion(&mut self, now: Time) {
        if let Self::Deleting { failing_since, .. } = self {
            failing_since.get_or_insert(now);
        }
    }
}

pub struct Step {
    pub proposal: Option<Proposal>,
    /// The ledger is to be written even if it is unchanged, which shows that this leader still leads.
    pub must_store: bool,
    /// To be recorded once the ledger is stored.
    pub event: Option<JobSetEvent>,
}

//! Which of one JobSet's calls may be made in this pass.

use std::collections::VecDeque;

use barrier_core::Time;
use barrier_kube::{
    admission::Entry,
    call::{ApiCall, JobSetEvent, UngatePod},
    messages::{CoordinatorState, SparesReport},
};

use super::{
    handshake::Handshake, ledger, outbox::PlannerOutbox, outcome::Outcome, placeholders, provisioning,
    replacements::replacements, spares::SpareWrites,
};

#[derive(Default)]
pub struct Calls {
    requests: VecDeque<ApiCall>,
    /// How nodes are being asked for.
    pub note: Option<String>,
    /// Why one of its calls keeps being refused.
    pub trouble: Option<String>,
    pub event: Option<JobSetEvent>,
    pub spares: Option<SparesReport>,
}

impl Calls {
    pub fn with_spares(mut self, writes: SpareWrites) -> Self {
        self.requests.extend(writes.calls);
        Self { spares: writes.report, ..self }
    }
}

#[expect(clippy::too_many_arguments)]
pub fn calls_for(
    outcome: &Outcome,
    granted: &Entry,
    mut ungates: Vec<UngatePod>,
    placeholders: placeholders::group::Changes,
    handshake: &Handshake,
    coordinator: &CoordinatorState,
    outbox: &PlannerOutbox,
    now: Time,
) -> Calls {
    let (inventory, verdict) = (&outcome.inventory, outcome.verdict());
    let provision = inventory
        .provision
        .as_ref()
        .map(|it| it.changes(verdict.awaits_provisioning(), inventory.has_all_pods, now));
    let provisioning::Changes { calls: requests, note, event } = provision.unwrap_or_default();
    let mut calls = Calls {
        requests: requests.into(),
        note: note.or(placeholders.note),
        trouble: None,
        event,
        spares: None,
    };

    // Placeholders keep their nodes until the claims are stored and marked. They go before the gates are lifted,
    // as a real pod that found one on its node would make an autoscaler add another.
    let deletions = placeholders.deletions;
    if !deletions.is_empty() {
        let mut unmarked = ungates.iter().filter_map(|ungate| outbox.awaited_marks(ungate)).peekable();
        if ledger::gains(granted, &verdict.entry) || unmarked.peek().is_some() {
            calls.trouble = unmarked.find_map(|marks| marks.trouble.clone());
            return calls;
        }
    }
    // Only the taint keeps its other pods out of its domains.
    if ungates.iter().any(|ungate| outbox.awaited_marks(ungate).is_some()) {
        ungates.retain(|ungate| ungate.to.is_some());
    }
    let are_gone = deletions.iter().all(|deletion| outbox.calls.is_settled(deletion));
    calls.requests.extend(deletions.into_iter().chain(placeholders.creations));
    if handshake.is_under_way() {
        calls.requests.extend(handshake.deletions(outcome, coordinator, now));
    } else if are_gone {
        calls.requests.extend(ungates.into_iter().map(ApiCall::UngatePod));
        calls.requests.extend(replacements(outcome));
    }
    calls
}

/// Queues one call of each JobSet at a time, so that a large one does not hold up the others.
pub fn push_in_turns(all: &mut [Calls], outbox: &mut PlannerOutbox, now: Time) {
    let mut unfinished: Vec<_> = all.iter_mut().collect();
    while !unfinished.is_empty() {
        unfinished.retain_mut(|calls| {
            let Some(request) = calls.requests.pop_front() else { return false };
            let trouble = outbox.push(request, now);
            calls.trouble = calls.trouble.take().or(trouble);
            true
        });
    }
}

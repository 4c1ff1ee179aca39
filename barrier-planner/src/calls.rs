//! Which of one JobSet's calls may be made in this pass.

use std::collections::VecDeque;

use barrier_kube::{
    admission::Entry,
    messages::CoordinatorState,
    request::{Request, UngatePod},
};

use crate::{Effect, Planner, bad_nodes, ledger, pass::Outcome, placeholders, provisioning};

#[derive(Default)]
pub struct Calls {
    requests: VecDeque<Request>,
    /// How nodes are being asked for.
    pub note: Option<String>,
    /// Why one of its calls keeps being refused.
    pub trouble: Option<String>,
}

impl Planner {
    pub(super) fn calls_for(
        &mut self,
        outcome: &Outcome,
        granted: &Entry,
        mut ungates: Vec<UngatePod>,
        placeholders: placeholders::Changes,
    ) -> Calls {
        let (Outcome { candidate, verdict, demand, .. }, now) = (outcome, self.now);
        let Some(tracker) = self.trackers.get_mut(&candidate.id) else { return Calls::default() };
        tracker.owner_read(candidate).into_iter().for_each(|read| drop(self.outbox.push(read, now)));
        let provision = demand
            .provision
            .as_ref()
            .map(|it| it.changes(verdict.awaits_provisioning, demand.has_all_pods, now));
        let provisioning::Changes { calls: requests, note, event } = provision.unwrap_or_default();
        self.effects.extend(event.and_then(|event| tracker.unless_recorded(event)).map(Effect::Event));
        let mut calls = Calls { requests: requests.into(), note: note.or(placeholders.note), trouble: None };

        // Placeholders keep their nodes until the claims are stored and marked. They go before the gates are lifted,
        // as a real pod that found one on its node would make an autoscaler add another.
        let deletions = placeholders.deletions;
        if !deletions.is_empty() {
            let mut unmarked =
                ungates.iter().filter_map(|ungate| self.outbox.awaited_marks(ungate)).peekable();
            if ledger::gains(granted, &verdict.entry) || unmarked.peek().is_some() {
                calls.trouble = unmarked.find_map(|marks| marks.trouble.clone());
                return calls;
            }
        }
        // Only the taint keeps its other pods out of its domains.
        if ungates.iter().any(|ungate| self.outbox.awaited_marks(ungate).is_some()) {
            ungates.retain(|ungate| ungate.to.is_some());
        }
        let are_gone = deletions.iter().all(|deletion| self.outbox.is_settled(deletion));
        calls.requests.extend(deletions.into_iter().chain(placeholders.creations));
        if tracker.yielding.is_under_way() {
            let coordinator = self.coordinators.get(&candidate.id).unwrap_or(&CoordinatorState::Unknown);
            calls.requests.extend(tracker.yielding.deletions(outcome, coordinator, now));
        } else if are_gone {
            calls.requests.extend(ungates.into_iter().map(Request::UngatePod));
            calls.requests.extend(bad_nodes::replacements(outcome));
        }
        calls
    }

    /// Queues one call of each JobSet at a time, so that a large one does not hold up the others.
    pub(super) fn push_in_turns(&mut self, all: &mut [Calls]) {
        let mut unfinished: Vec<_> = all.iter_mut().collect();
        while !unfinished.is_empty() {
            unfinished.retain_mut(|calls| {
                let Some(request) = calls.requests.pop_front() else { return false };
                let trouble = self.outbox.push(request, self.now);
                calls.trouble = calls.trouble.take().or(trouble);
                true
            });
        }
    }
}

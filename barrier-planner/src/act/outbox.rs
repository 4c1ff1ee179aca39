//! The planner's calls. A pod is sent to a domain only once that domain's nodes are marked.

use std::collections::BTreeMap;

use barrier_core::Time;
use barrier_kube::{
    call::{ApiCall, MarkNode, UngatePod},
    outbox::{Options, Outbox},
    retry::Failure,
};

const OPTIONS: Options = Options { max_in_flight: 96, max_in_a_namespace: 32, repeats_on_change: true };

pub struct PlannerOutbox {
    pub calls: Outbox,
    /// By the mark that their domain's nodes must have first.
    awaiting_marks: BTreeMap<String, AwaitingMarks>,
}

#[derive(Default)]
pub struct AwaitingMarks {
    unmarked_nodes: usize,
    ungates: Vec<UngatePod>,
    pub trouble: Option<String>,
}

impl Default for PlannerOutbox {
    fn default() -> Self {
        Self { calls: Outbox::new(OPTIONS), awaiting_marks: BTreeMap::new() }
    }
}

impl PlannerOutbox {
    pub fn begin_pass(&mut self, marks: Vec<MarkNode>, now: Time) {
        self.calls.begin_pass();
        self.awaiting_marks.clear();
        for mark in marks {
            let (owner, call) = (mark.owner().map(str::to_owned), ApiCall::MarkNode(mark));
            let is_done = matches!(self.calls.succeeded(&call), Some(ApiCall::MarkNode(sent)) if sent.owner() == owner.as_deref());
            let trouble = self.calls.push(call, now);
            if let Some(owner) = owner.filter(|_| !is_done) {
                let awaiting = self.awaiting_marks.entry(owner).or_default();
                awaiting.unmarked_nodes += 1;
                awaiting.trouble = awaiting.trouble.take().or(trouble);
            }
        }
    }

    /// Returns why the call, or a mark that it waits for, keeps failing.
    pub fn push(&mut self, call: ApiCall, now: Time) -> Option<String> {
        if let ApiCall::UngatePod(ungate) = &call
            && let Some(awaiting) = ungate.after().and_then(|mark| self.awaiting_marks.get_mut(mark))
        {
            awaiting.ungates.push(ungate.clone());
            return awaiting.trouble.clone();
        }
        self.calls.push(call, now)
    }

    /// `None` once the nodes of the pod's domain are marked.
    pub fn awaited_marks(&self, ungate: &UngatePod) -> Option<&AwaitingMarks> {
        self.awaiting_marks.get(ungate.after()?)
    }

    pub fn finish(&mut self, call: &ApiCall, failure: Option<&Failure>, now: Time) {
        self.calls.finish(call, failure, now);
        if let ApiCall::MarkNode(mark) = call
            && failure.is_none()
            && self.calls.is_wanted(call)
        {
            self.note_marked(mark, now);
        }
    }

    fn note_marked(&mut self, mark: &MarkNode, now: Time) {
        let Some(owner) = mark.owner() else { return };
        let Some(awaiting) = self.awaiting_marks.get_mut(owner) else { return };
        awaiting.unmarked_nodes -= 1;
        if awaiting.unmarked_nodes == 0 {
            let ungates = self.awaiting_marks.remove(owner).into_iter().flat_map(|awaiting| awaiting.ungates);
            ungates.for_each(|ungate| drop(self.push(ApiCall::UngatePod(ungate), now)));
        }
    }
}

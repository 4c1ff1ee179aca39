//! What every part of recovery works on.

use std::{collections::VecDeque, time::Duration};

use barrier_core::{Fingerprint, Time};
use barrier_kube::{
    api::{
        barrier::BarrierStatus,
        history::{AvoidedNode, Round},
    },
    call::JobSetEvent,
};

use crate::{effect::Effect, seats::Seats};

/// What the coordinator lends to recovery for one step.
pub struct Step<'a> {
    pub seats: &'a mut Seats,
    /// The status that the watch shows.
    pub shown: Option<&'a BarrierStatus>,
    /// The planner is deleting the JobSet's Jobs.
    pub is_release_blocked: bool,
    pub may_remake_jobs: bool,
    /// Agents have had time to find this coordinator.
    pub is_settled: bool,
    pub now: Time,
    pub effects: &'a mut VecDeque<Effect>,
}

impl Step<'_> {
    pub fn entry(&self, gang: usize, round: u64, waited: Option<Duration>) -> Round {
        Round {
            gang: self.seats.layout.gangs[gang].name.clone(),
            round: i64::try_from(round).unwrap_or(i64::MAX),
            attempt: self.seats.workload.attempt(),
            waited_milliseconds: waited.and_then(|waited| waited.as_millis().try_into().ok()),
            ..Round::default()
        }
    }

    pub fn note_avoided(&mut self, node: &AvoidedNode) {
        let message = format!("avoiding node {}: {}", node.name, node.message.replace('\n', ": "));
        self.warn("NodeAvoided", (&node.name, &node.at), message);
    }

    /// Records one Event for each `occasion`, even if another leader finds it again.
    pub fn warn(&mut self, reason: &'static str, occasion: impl serde::Serialize, message: String) {
        let occasion = Fingerprint::<6>::of(serde_json::json!(occasion).to_string()).to_string();
        let event = JobSetEvent::warning(self.seats.jobset(), reason, occasion, message);
        self.effects.push_back(Effect::Event(event));
    }
}

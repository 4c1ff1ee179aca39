//! What every part of recovery works on.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use barrier_core::{Fingerprint, Time};
use barrier_kube::{
    api::{
        barrier::{BarrierStatus, RestartOrder},
        history::{AvoidedNode, Round},
        remedy::Remedy,
        time::from_api,
    },
    call::JobSetEvent,
    messages::WayOut,
};

use super::history::History;
use crate::{effect::Effect, seats::Seats};

/// What the coordinator lends to recovery for one step.
pub struct Step<'a> {
    pub seats: &'a mut Seats,
    /// The status that the watch shows.
    pub shown: Option<&'a BarrierStatus>,
    pub order: Option<&'a RestartOrder>,
    /// The planner's answers, once it has reported.
    pub ways_out: Option<&'a BTreeMap<String, WayOut>>,
    /// The planner is deleting the JobSet's Jobs.
    /// See [`barrier_kube::messages::SparesReport`].
    pub used_spares: &'a [(String, String)],
    pub is_release_blocked: bool,
    pub may_remake_jobs: bool,
    /// The gangs have just been asked for their decisions.
    pub is_deciding: bool,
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

    /// `None` until the planner has answered. For pods that have no gate it gives no answer, and cannot keep them off a node.
    pub fn way_out(&self, node: &str) -> Option<WayOut> {
        if self.seats.jobset().is_gated() { self.ways_out?.get(node).copied() } else { Some(WayOut::None) }
    }

    /// A plain restart has no message, as it has its Event already.
    pub fn record_remedy(&mut self, history: &mut History, gang: &str, round: i64, remedy: Remedy) {
        if !remedy.message.is_empty() {
            self.warn(
                "Remedy",
                (gang, round, &remedy.reason, &remedy.nodes),
                format!("after round {round}, {remedy}"),
            );
        }
        history.set_remedy(gang, round, remedy);
        self.seats.note_change();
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

/// Why a full gang is not released yet.
#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub why: String,
    /// When it ends by itself.
    pub until: Option<Time>,
}

impl Hold {
    /// `None` once `pause` has passed since the round's end.
    pub fn back_off(ended: &Round, pause: Duration, now: Time) -> Option<Self> {
        let until = ended.ended.as_ref().map(|end| from_api(end) + pause).filter(|&until| now < until)?;
        Some(Self { why: "backing off, as its rounds fail soon after they start".into(), until: Some(until) })
    }
}

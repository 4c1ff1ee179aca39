//! An operator's orders to end a round, from the Barrier's `spec.override` and `spec.restart`.

use barrier_core::{gang::Override, text::printable};
use barrier_kube::{
    api::barrier::{Action, Order, RestartOrder},
    workload::layout::SliceId,
};

use crate::seats::{Seats, agents::agent_runs};

#[derive(Default)]
pub struct Overrides {
    state: State,
    /// How many seats of each gang the last leader showed as filled.
    arrived_before: Vec<i32>,
    /// The last order that ended a round.
    pub obeyed: Option<Order>,
}

#[derive(Default)]
enum State {
    #[default]
    None,
    Pending(Order),
    /// The gang has been given the order, which counts for one decision.
    PassedOn(Order),
}

impl Overrides {
    pub fn set(&mut self, order: Option<&Order>) {
        if order != self.order() {
            self.state = order.cloned().map_or(State::None, State::Pending);
        }
    }

    pub fn expect(&mut self, arrived_before: Vec<i32>) {
        self.arrived_before = arrived_before;
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.state, State::Pending(_))
    }

    /// Gives the order to its gang. Until `is_settled`, a release waits for the agents that have yet to
    /// find this leader: it is used up by one decision, and would leave them behind.
    pub fn pass_on(&mut self, seats: &mut Seats, is_settled: bool) {
        let State::Pending(order) = &self.state else { return };
        let Some(gang) = seats.layout.gangs.iter().position(|gang| gang.name == order.gang) else { return };
        let action = match order.action {
            Action::Release if !is_settled && self.awaits_agents(seats, gang) => return,
            Action::Release => Override::Release,
            Action::Abort => {
                Override::Abort(format!("aborted by an operator: {}", printable(&order.note, 500)))
            }
        };
        seats.gangs[gang].set_override(Some((order.round.try_into().unwrap_or_default(), action)));
        self.state = State::PassedOn(order.clone());
    }

    pub fn note_obeyed(&mut self) {
        if let State::PassedOn(order) = &self.state {
            self.obeyed = Some(order.clone());
        }
    }

    /// The decision could not be stored, so the order stands again.
    pub fn take_back(&mut self) {
        self.state = self.order().cloned().map_or(State::None, State::Pending);
    }

    fn order(&self) -> Option<&Order> {
        match &self.state {
            State::None => None,
            State::Pending(order) | State::PassedOn(order) => Some(order),
        }
    }

    fn awaits_agents(&self, seats: &Seats, gang: usize) -> bool {
        let arrived = i64::from(seats.gangs[gang].progress().arrived);
        let unfilled =
            seats.gangs[gang].shortfalls().map(|shortfall| SliceId { gang, slice: shortfall.slice });
        arrived < self.arrived_before.get(gang).map_or(1, |&before| before.max(1).into())
            || unfilled.flat_map(|id| seats.absentees(id)).any(|(_, pod)| agent_runs(pod))
    }
}

pub fn pass_on_restart(seats: &mut Seats, order: Option<&RestartOrder>) {
    for (gang, layout) in seats.gangs.iter_mut().zip(&seats.layout.gangs) {
        gang.set_restart_order(order.filter(|order| order.gang == layout.name).map(|order| {
            let words = format!("an operator has ordered it: {}", printable(&order.note, 500));
            (order.round.try_into().unwrap_or_default(), words)
        }));
    }
}

//! Lets a full gang be released once nothing more is to be done about its last round.

use std::collections::BTreeMap;

use barrier_core::Time;

use super::{
    in_step,
    restart::{Known, Restarts},
    step::{Hold, Step},
};

#[derive(Default)]
pub struct Approvals {
    /// By gang.
    holds: BTreeMap<usize, Hold>,
    /// A review has come since the holds were worked out.
    are_stale: bool,
}

impl Approvals {
    /// It looks at every pod of a gang that has become full, as the release would, and again only after each review.
    /// Returns whether it has approved any gang.
    pub fn advance(&mut self, restarts: &mut Restarts, known: &mut Known, step: &mut Step) -> bool {
        let (mut is_any_approved, are_stale) = (false, std::mem::take(&mut self.are_stale));
        for gang in 0..step.seats.gangs.len() {
            let is_full = step.is_deciding && step.seats.gangs[gang].awaits_approval();
            let stands = |hold: &Hold| !are_stale && hold.until.is_none_or(|until| step.now < until);
            if is_full && self.holds.get(&gang).is_some_and(stands) {
                continue;
            }
            let hold = match step.seats.gangs[gang].restarts_in_place() {
                _ if !is_full => None,
                true => restarts.hold(gang, known, step),
                false => in_step::hold(gang, known.history, step),
            };
            if self.holds.remove(&gang).map(|old| old.why).as_ref() != hold.as_ref().map(|new| &new.why) {
                step.seats.note_change();
            }
            if let Some(hold) = hold {
                self.holds.insert(gang, hold);
                continue;
            }
            restarts.forget(gang);
            if is_full {
                step.seats.gangs[gang].approve();
                is_any_approved = true;
            }
        }
        is_any_approved
    }

    pub fn note_review(&mut self) {
        self.are_stale = true;
    }

    pub fn deadline(&self, now: Time) -> Option<Time> {
        self.holds.values().filter_map(|hold| hold.until).filter(|&due| due > now).min()
    }

    /// For the status.
    pub fn reasons(&self) -> impl Iterator<Item = String> {
        self.holds.values().map(|hold| hold.why.clone())
    }
}

//! Pods that have left a gang which restarts in place, and whose commands may still run. A pod that is deleted by
//! force is gone from Kubernetes at once, so only the record lets a new leader know its agent.

use super::{Gang, PodId};
use crate::Time;

/// Each takes about 9 bytes of the record.
pub(super) const MAX_DEPARTED: usize = 4096;

impl Gang {
    /// The slice of a pod whose command may run, whether or not the pod still exists.
    pub fn slice_of_released(&self, pod: PodId) -> Option<usize> {
        let departed = self.supervision.departed.get(&pod).map(|&(slice, _)| slice);
        departed.or_else(|| self.slices.iter().position(|slice| slice.occupants.contains_key(&pod)))
    }

    /// The pod's status shows that its containers have ended.
    pub fn note_ended(&mut self, pod: PodId) {
        self.supervision.departed.remove(&pod);
    }

    /// For a new leader. If a pod of the last round is unaccounted for, its agent has until `deadline` to connect
    /// before the next round is released.
    pub fn await_departed(&mut self, deadline: Time) {
        let this = &self.supervision;
        let mut occupants = self.slices.iter().flat_map(|slice| slice.occupants.values());
        let is_any_missing = this.departed.values().any(|&(_, round)| round == this.round)
            || occupants.any(|it| it.place.is_some() && it.presence.is_none());
        if self.restarts_in_place() && is_any_missing {
            self.supervision.release_after = Some(deadline);
        }
    }

    /// Call before the pod's occupant is dropped.
    pub(super) fn note_departure(&mut self, slice: usize, pod: PodId) {
        let place = self.slices.get(slice).and_then(|it| it.occupants.get(&pod)?.place);
        let may_run = self.restarts_in_place() && !self.has_outlived_its_commands(slice, pod);
        if let Some(place) = place.filter(|_| may_run && self.supervision.departed.len() < MAX_DEPARTED) {
            self.supervision.departed.insert(pod, (slice, place.round));
        }
    }

    /// Makes room for those of the next round.
    pub(super) fn prune_departed(&mut self) {
        let this = &mut self.supervision;
        if this.departed.len() > MAX_DEPARTED / 2 {
            this.departed.retain(|_, &mut (_, round)| round == this.round);
        }
    }
}

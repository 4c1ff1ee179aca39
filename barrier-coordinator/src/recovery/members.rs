//! The pods that have been released, and which of those are lost.

use std::{collections::BTreeSet, sync::Arc};

use barrier_core::{Time, gang::Assignment};
use barrier_kube::{
    api::{
        history::{LossCause, LostPod},
        pod::Pod,
        time::{from_api, to_api},
    },
    workload::layout::SliceId,
};

use super::loss::{self, Loss};
use crate::seats::{Seats, pod_id};

impl Seats {
    /// Call before the change is applied, which unseats a pod that is lost.
    pub(crate) fn note_loss(&mut self, uid: &str, new: Option<&Arc<Pod>>, now: Time) {
        let Some(old) = self.workload.pods().get(uid) else { return };
        self.losses.extend(self.loss_of(new.unwrap_or(old), |containers| match new {
            Some(new) => loss::between(Some(old), new, containers, now),
            None => loss::of_last(old, now),
        }));
    }

    /// What a new leader finds of a gang that has been whole at `since`.
    pub(super) fn losses_so_far(&self, gang: usize, since: Time, now: Time) -> Vec<Loss> {
        let pods = self.workload.pods().values().filter(|pod| pod.status.phase != "Succeeded");
        let found = pods.filter_map(|pod| self.loss_of(pod, |held| loss::between(None, pod, held, now)));
        let is_news = |loss: &Loss| {
            from_api(&loss.lost.at) > since
                || loss.pod.as_ref().is_some_and(|pod| !self.is_sound(loss.slice, pod))
        };
        let mut losses: Vec<_> = found.filter(|loss| loss.slice.gang == gang && is_news(loss)).collect();
        losses.sort_by_key(|loss| loss.lost.at.clone());
        if losses.is_empty() {
            losses.extend(self.layout.slices_of(gang).find_map(|id| self.vanished_pod(id, now)));
        }
        losses
    }

    pub(super) fn losses_to_nodes(&self, now: Time) -> Vec<Loss> {
        let pods = self.workload.pods().values().take_while(|_| !self.node_troubles.is_empty());
        let on_troubled_node = |pod: &Arc<Pod>| {
            let (trouble, _) = self.node_troubles.get(pod.spec.node_name.as_ref()?)?;
            // One that was being deleted belongs to the round that it was deleted in.
            let at = pod.deleted_at().unwrap_or(now);
            self.loss_of(pod, |_| (!pod.has_finished()).then(|| loss::to_node(pod, trouble, at)))
        };
        pods.filter_map(on_troubled_node).collect()
    }

    /// How many of a released slice's seats have no pod that is well.
    pub(crate) fn lost_seats(&self, id: SliceId) -> u32 {
        let Some(job) = self.job(id) else { return 0 };
        let is_done = |pod: &Pod| {
            pod.status.phase == "Succeeded"
                && pod.completion_index().is_some_and(|index| job.needs_index(index))
        };
        // A pod shows its success before its Job does.
        let sound = self.pods_of(id).filter(|pod| self.is_sound(id, pod) || is_done(pod)).count();
        job.full_strength().saturating_sub(sound as u32)
    }

    /// It was released, and nothing is known to be wrong with it.
    pub(crate) fn is_sound(&self, id: SliceId, pod: &Pod) -> bool {
        let mut held = self.layout.part(id).hold.containers().iter();
        !pod.is_over()
            && self.release_of(pod).is_some()
            && pod.spec.node_name.as_ref().is_some_and(|node| !self.node_troubles.contains_key(node))
            && !held.any(|name| pod.container_status(name).is_some_and(loss::is_down))
    }

    fn loss_of(&self, pod: &Arc<Pod>, find: impl FnOnce(&[String]) -> Option<LostPod>) -> Option<Loss> {
        let (slice, told) = self.release_of(pod)?;
        let lost = LostPod {
            rank: told.as_ref().map(|told| told.rank),
            ..find(self.layout.part(slice).hold.containers())?
        };
        Some(Loss { slice, round: told.map_or(0, |told| told.round), pod: Some(pod.clone()), lost })
    }

    /// A pod that runs after a bypass was told nothing.
    fn release_of(&self, pod: &Pod) -> Option<(SliceId, Option<Assignment>)> {
        let (id, pod) = (self.slice_by_labels(pod)?, pod_id(pod));
        let gang = &self.gangs[id.gang];
        let told = gang.place_of(id.slice, pod).or_else(|| self.unseated.get(&pod).cloned());
        (told.is_some() || (gang.holds_seat(id.slice, pod) && !self.connected.contains(&pod)))
            .then_some((id, told))
    }

    /// One that only the record still knows.
    fn vanished_pod(&self, slice: SliceId, now: Time) -> Option<Loss> {
        let gang = &self.gangs[slice.gang];
        if !gang.is_released(slice.slice) || self.job(slice)?.spec.has_waves() || self.lost_seats(slice) == 0
        {
            return None;
        }
        let present: BTreeSet<_> = self.pods_of(slice).map(|pod| pod_id(pod)).collect();
        let told =
            gang.place_of(slice.slice, gang.released_pods(slice.slice).find(|pod| !present.contains(pod))?)?;
        let lost = LostPod {
            pod: String::new(),
            node: String::new(),
            rank: Some(told.rank),
            cause: LossCause::Deleted.name(),
            exit_code: None,
            message: format!("of {} went while no coordinator ran", self.layout.slice_name(slice)),
            termination_message: String::new(),
            at: to_api(now),
        };
        Some(Loss { slice, round: told.round, pod: None, lost })
    }
}

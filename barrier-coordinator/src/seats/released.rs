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

use super::{
    Seats,
    loss::{self, Loss},
    pod_id,
};

/// Call before the change is applied, which unseats a pod that is lost.
pub fn note_loss(seats: &mut Seats, uid: &str, new: Option<&Arc<Pod>>, now: Time) {
    let Some(old) = seats.workload.pods().get(uid) else { return };
    seats.losses.extend(loss_in_seat(seats, new.unwrap_or(old), |containers| match new {
        Some(new) => loss::between(Some(old), new, containers, now),
        None => loss::of_last(old, now),
    }));
}

/// What a new leader finds of a gang that has been whole at `since`.
pub fn losses_so_far(seats: &Seats, gang: usize, since: Time, now: Time) -> Vec<Loss> {
    let pods = seats.workload.pods().values().filter(|pod| pod.status.phase != "Succeeded");
    let found = pods.filter_map(|pod| loss_in_seat(seats, pod, |held| loss::between(None, pod, held, now)));
    let is_news = |loss: &Loss| {
        from_api(&loss.lost.at) > since
            || loss.pod.as_ref().is_some_and(|pod| !is_sound(seats, loss.slice, pod))
    };
    let mut losses: Vec<_> = found.filter(|loss| loss.slice.gang == gang && is_news(loss)).collect();
    losses.sort_by_key(|loss| loss.lost.at.clone());
    if losses.is_empty() {
        losses.extend(seats.layout.slices_of(gang).find_map(|id| vanished_pod(seats, id, now)));
    }
    losses
}

pub fn losses_to_nodes(seats: &Seats, now: Time) -> Vec<Loss> {
    let pods = seats.workload.pods().values().take_while(|_| !seats.node_troubles.is_empty());
    let on_troubled_node = |pod: &Arc<Pod>| {
        let (trouble, _) = seats.node_troubles.get(pod.spec.node_name.as_ref()?)?;
        // A pod that was being deleted belongs to the round that it was deleted in.
        let at = pod.deleted_at().unwrap_or(now);
        loss_in_seat(seats, pod, |_| (!pod.has_finished()).then(|| loss::to_node(pod, trouble, at)))
    };
    pods.filter_map(on_troubled_node).collect()
}

/// How many of a released slice's seats have no pod that is well.
pub fn lost_seats(seats: &Seats, id: SliceId) -> u32 {
    let Some(job) = seats.job(id) else { return 0 };
    let is_done = |pod: &Pod| {
        pod.status.phase == "Succeeded" && pod.completion_index().is_some_and(|index| job.needs_index(index))
    };
    // A pod shows its success before its Job does.
    let sound = seats.pods_of(id).filter(|pod| is_sound(seats, id, pod) || is_done(pod)).count();
    job.full_strength().saturating_sub(sound as u32)
}

/// The pod was released, and nothing is known to be wrong with it.
pub fn is_sound(seats: &Seats, id: SliceId, pod: &Pod) -> bool {
    let mut held = seats.layout.part(id).hold.containers().iter();
    !pod.is_over()
        && release_of(seats, pod).is_some()
        && pod.spec.node_name.as_ref().is_some_and(|node| !seats.node_troubles.contains_key(node))
        && !held.any(|name| pod.container_status(name).is_some_and(loss::is_down))
}

fn loss_in_seat(
    seats: &Seats,
    pod: &Arc<Pod>,
    find: impl FnOnce(&[String]) -> Option<LostPod>,
) -> Option<Loss> {
    let (slice, told) = release_of(seats, pod)?;
    let lost = LostPod {
        rank: told.as_ref().map(|told| told.rank),
        ..find(seats.layout.part(slice).hold.containers())?
    };
    Some(Loss { slice, round: told.map_or(0, |told| told.round), pod: Some(pod.clone()), lost })
}

/// A pod that runs after a bypass was told nothing.
fn release_of(seats: &Seats, pod: &Pod) -> Option<(SliceId, Option<Assignment>)> {
    let (id, pod) = (seats.slice_by_labels(pod)?, pod_id(pod));
    let gang = &seats.gangs[id.gang];
    let told = gang.place_of(id.slice, pod).or_else(|| seats.unseated.get(&pod).cloned());
    (told.is_some() || (gang.holds_seat(id.slice, pod) && !seats.connected.contains(&pod)))
        .then_some((id, told))
}

/// A released pod that is gone, and that only the record still knows.
fn vanished_pod(seats: &Seats, slice: SliceId, now: Time) -> Option<Loss> {
    let gang = &seats.gangs[slice.gang];
    if !gang.is_released(slice.slice) || seats.job(slice)?.spec.has_waves() || lost_seats(seats, slice) == 0 {
        return None;
    }
    let present: BTreeSet<_> = seats.pods_of(slice).map(|pod| pod_id(pod)).collect();
    let told =
        gang.place_of(slice.slice, gang.released_pods(slice.slice).find(|pod| !present.contains(pod))?)?;
    let lost = LostPod {
        pod: String::new(),
        node: String::new(),
        rank: Some(told.rank),
        cause: LossCause::Deleted.name(),
        exit_code: None,
        message: format!("of {} went while no coordinator ran", seats.layout.slice_name(slice)),
        termination_message: String::new(),
        at: to_api(now),
    };
    Some(Loss { slice, round: told.round, pod: None, lost })
}

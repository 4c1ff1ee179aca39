//! The supervised pods that their kubelets are still stopping. A restart in place waits for them.

use std::sync::Arc;

use barrier_core::Time;
use barrier_kube::{
    api::{
        pod::{Pod, uid},
        time::from_api,
    },
    workload::Uid,
};

use super::{Seats, pod_id};

/// A kubelet is believed to be stopping a pod until its containers have ended, its grace period has, or its node fails.
pub fn follow_termination(seats: &mut Seats, pod: &Pod, exists: bool, now: Time) {
    let Some(id) = seats.slice_by_labels(pod).filter(|id| seats.layout.part(*id).hold.is_supervised) else {
        return;
    };
    let grace_ends = pod.metadata.deletion_timestamp.as_ref().map(from_api);
    let may_run = |name: &String| pod.container_status(name).is_none_or(|it| it.state.terminated.is_none());
    let shows_running =
        |name: &String| pod.container_status(name).is_some_and(|it| it.state.running.is_some());
    let containers = seats.layout.part(id).hold.containers();
    let has_ended = pod.has_finished() || !containers.iter().any(may_run);
    // The garbage collector sets the phase Failed on the pods of a lost node, whose commands may run on.
    if has_ended && !containers.iter().any(shows_running) {
        seats.gangs[id.gang].note_ended(pod_id(pod));
    }
    let is_terminating = exists
        && !has_ended
        && grace_ends.map_or(pod.is_detached(), |end| now < end)
        && pod.spec.node_name.as_ref().is_some_and(|node| !seats.node_troubles.contains_key(node));
    seats.gangs[id.gang].set_terminating(id.slice, pod_id(pod), is_terminating);
    if let Some(key) = grace_ends.map(|end| (end, Uid::from(uid(&pod.metadata)))) {
        if is_terminating {
            seats.grace_ends.insert(key)
        } else {
            seats.grace_ends.remove(&key)
        };
    }
}

pub fn follow_terminations(seats: &mut Seats, now: Time) {
    let is_supervised =
        seats.layout.gangs.iter().flat_map(|gang| &gang.parts).any(|part| part.hold.is_supervised);
    let pods = seats.workload.pods().values().take_while(|_| is_supervised);
    let leaving: Vec<Arc<Pod>> = pods.filter(|pod| pod.is_over() || pod.is_detached()).cloned().collect();
    leaving.iter().for_each(|pod| follow_termination(seats, pod, true, now));
}

pub fn end_grace_periods(seats: &mut Seats, now: Time) {
    while seats.next_grace_end().is_some_and(|end| end <= now) {
        let pod = seats.grace_ends.pop_first().and_then(|(_, uid)| seats.workload.pods().get(&uid).cloned());
        pod.into_iter().for_each(|pod| follow_termination(seats, &pod, true, now));
    }
}

//! The pods that a claim's taint or a hopeless gang may be keeping from a node.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use barrier_kube::api::child::Child;
use barrier_kube::api::{names::upstream, pod::Pod};
use kube::ResourceExt;

use super::{node_index::NodeIndex, placeholders::created};
use crate::model::{cluster::Outsider, config::PlannerConfig, jobset::QueuedJobSet};

/// Each kind is tried on every claimed node. A namespace has a share of its own, so that it cannot crowd out another.
const MOST_KINDS_IN_A_NAMESPACE: usize = 16;

pub fn find(
    index: &NodeIndex,
    pods: &[Arc<Pod>],
    queue: &[QueuedJobSet],
    config: &PlannerConfig,
) -> Vec<Outsider> {
    let owners = queue.iter().filter(|jobset| !jobset.entry.claims.is_empty());
    let lowest = match queue.iter().any(|jobset| jobset.may_be_hopeless(config.timeouts.stall)) {
        true => Some(i32::MIN),
        false => owners.map(|jobset| jobset.priority).min(),
    };
    let Some(lowest) = lowest else { return Vec::new() };
    let mut pending: Vec<_> =
        pods.iter().filter(|pod| pod.spec.node_name.is_none() && pod.spec.priority > lowest).collect();
    pending
        .retain(|pod| pod.is_ungated() && pod.spare_for().is_none() && config.placeholder_of(pod).is_none());
    // A pod for which others are being preempted must not be the one that is left out.
    pending.sort_by_key(|pod| (pod.is_refused(), Reverse(pod.spec.priority), created(pod)));
    let jobsets: HashMap<_, _> =
        queue.iter().enumerate().map(|(number, it)| ((&*it.namespace, &*it.uid), number)).collect();
    let mut by_namespace = BTreeMap::<_, Vec<Outsider>>::new();
    for pod in pending {
        let nominated = index.named(&pod.status.nominated_node_name);
        if nominated.is_none() && (!pod.is_refused() || pod.lacks_volume()) {
            continue;
        }
        let namespace = pod.metadata.namespace.as_deref().unwrap_or_default();
        let jobset =
            pod.labels().get(upstream::JOBSET_UID).and_then(|uid| jobsets.get(&(namespace, uid.as_str())));
        let new = Outsider {
            jobset: jobset.copied(),
            shape: Arc::new(index.constraints.shape(&pod.spec, namespace, &pod.all_labels())),
            priority: pod.spec.priority,
            may_preempt: pod.spec.may_preempt(),
            refused: nominated.is_none().into(),
            since: created(pod),
            nominated: Vec::from_iter(nominated),
        };
        let kinds = by_namespace.entry(namespace).or_default();
        let has_room = kinds.len() < MOST_KINDS_IN_A_NAMESPACE || nominated.is_some();
        let kind = |it: &Outsider| (it.jobset, it.priority, it.may_preempt);
        match kinds.iter_mut().find(|known| kind(known) == kind(&new) && known.shape == new.shape) {
            Some(known) => {
                known.refused += new.refused;
                known.nominated.extend(new.nominated);
            }
            None => kinds.extend(has_room.then_some(new)),
        }
    }
    by_namespace.into_values().flatten().collect()
}

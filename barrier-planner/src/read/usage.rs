//! Counts the cluster's pods: against the nodes, and against their namespaces' quotas.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use barrier_core::Time;
use barrier_kube::{
    api::{
        names::upstream,
        pod::{Pod, controller},
    },
    capacity::Resources,
};
use kube::ResourceExt;

use super::node_index::NodeIndex;
use crate::{
    fit::{
        capacity::{Capacity, Tenant},
        quota::{Limit, Quota},
    },
    model::{cluster::Cluster, config::PlannerConfig, jobset::QueuedJobSet},
};

/// Placeholders take no room, as they make way for any JobSet that can go.
pub fn cluster<'a>(
    index: &'a NodeIndex,
    pods: &[Arc<Pod>],
    queue: &[QueuedJobSet],
    config: &PlannerConfig,
    now: Time,
) -> Cluster<'a> {
    let (jobsets, constraints) = (by_uid(queue), &index.constraints);
    let highest = queue.iter().flat_map(|queued| &queued.parts).filter_map(|part| part.preempts_below).max();
    let (mut current, mut when_drained) = (Capacity::new(&index.nodes), Capacity::new(&index.nodes));
    let quotas = of_quotas(index, pods, queue);
    let pods = pods.iter().filter(|pod| config.placeholder_of(pod).is_none());
    for (node, pod) in pods.filter_map(|pod| Some((index.node_of(pod)?, pod))) {
        let (namespace, jobset) =
            (pod.metadata.namespace.as_deref().unwrap_or_default(), jobset_of(pod, &jobsets));
        let job = controller(&pod.metadata).filter(|owner| owner.kind == "Job");
        // A JobSet in the queue is evicted whole. Once that has begun, its pods count like any others.
        let priority = if jobset.is_none() || pod.is_over() { pod.spec.priority } else { i32::MAX };
        let tenant =
            job.map(|job| Tenant { jobset, name: format!("{namespace}/{}", job.name).into(), priority });
        let (usage, devices) =
            (constraints.usage(&pod.spec, namespace), constraints.claimed_devices(&pod.spec, namespace));
        let count = |capacity: &mut Capacity, tenant| {
            capacity.bind(node, &usage, tenant);
            capacity.bind(node, &devices, None);
            if Some(pod.spec.priority) < highest {
                capacity.allow_preemption(node, &usage, pod.spec.priority);
            }
        };
        count(&mut current, tenant.as_ref());
        if never_ends(pod) {
            count(&mut when_drained, None);
        }
    }
    for (node, object) in index.objects.iter().enumerate() {
        // Claims also hold devices for pods that share them, or whose template is gone.
        if let Some(allocated) = constraints.devices.allocated.get(&*index.nodes[node].name) {
            current.use_at_least(node, allocated);
        }
        if let Some(job) = object.reserved_by_hand() {
            let tenant = Tenant::new(None, format!("{job}, whose label was set by hand"));
            current.bind(node, &Resources::default(), Some(&tenant));
            when_drained.bind(node, &Resources::default(), Some(&tenant));
        }
    }
    Cluster { current, when_drained, quotas, now, timeouts: config.timeouts }
}

/// For the namespaces of `queue` that have any. The pods are counted here, as a quota's status lags.
fn of_quotas(index: &NodeIndex, pods: &[Arc<Pod>], queue: &[QueuedJobSet]) -> BTreeMap<String, Quota> {
    let mut quotas = BTreeMap::<_, Quota>::new();
    let namespaces: std::collections::HashSet<_> = queue.iter().map(|queued| &queued.namespace).collect();
    for object in index.constraints.catalog.quotas.all() {
        let Some(namespace) = object.namespace().filter(|namespace| namespaces.contains(namespace)) else {
            continue;
        };
        let quota = quotas.entry(namespace).or_default();
        quota.limits.extend(object.limits().map(|(name, hard)| Limit {
            resource: name.into(),
            free: hard,
            when_drained: hard,
        }));
    }
    for pod in pods.iter().filter(|pod| !pod.has_finished()) {
        let Some(quota) = pod.metadata.namespace.as_ref().and_then(|namespace| quotas.get_mut(namespace))
        else {
            continue;
        };
        let charge = pod.spec.charge();
        for limit in &mut quota.limits {
            limit.free -= charge.get(&limit.resource);
            limit.when_drained -= if never_ends(pod) { charge.get(&limit.resource) } else { 0 };
        }
    }
    quotas
}

fn by_uid(queue: &[QueuedJobSet]) -> HashMap<&str, usize> {
    queue.iter().enumerate().map(|(index, queued)| (&*queued.uid, index)).collect()
}

fn jobset_of(pod: &Pod, jobsets: &HashMap<&str, usize>) -> Option<usize> {
    jobsets.get(pod.labels().get(upstream::JOBSET_UID)?.as_str()).copied()
}

fn never_ends(pod: &Pod) -> bool {
    pod.spec.restart_policy.as_deref().is_none_or(|policy| policy == "Always") && !pod.is_over()
}

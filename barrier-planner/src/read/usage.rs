//! Counts the cluster's pods: against the nodes, and against their namespaces' quotas.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use barrier_core::Time;
use barrier_kube::{
    admission::anonymous,
    api::{
        child::Child,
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
        harm::Victims,
        quota::{Limit, Quota},
    },
    model::{
        cluster::{Cluster, Outsider},
        config::PlannerConfig,
        jobset::QueuedJobSet,
    },
};

/// Placeholders take no room, as they make way for any JobSet that can go. Spares are counted at their JobSet's turn.
pub fn cluster<'a>(
    index: &'a NodeIndex,
    pods: &[Arc<Pod>],
    queue: &[QueuedJobSet],
    outsiders: Vec<Outsider>,
    config: &PlannerConfig,
    now: Time,
) -> Cluster<'a> {
    let (jobsets, constraints) = (by_uid(queue), &index.constraints);
    let limits = queue.iter().flat_map(|queued| &queued.parts).filter_map(|part| part.will_preempt_below);
    let highest = limits.chain(outsiders.iter().map(|outsider| outsider.priority)).max();
    let (mut current, mut when_drained) = (Capacity::new(&index.nodes), Capacity::new(&index.nodes));
    let has_stalled = |it: &QueuedJobSet| it.lacks_nodes() && it.stalled >= config.timeouts.stall;
    let mut when_jobs_end = queue.iter().any(has_stalled).then(|| Capacity::new(&index.nodes));
    let mut has_jobless_pods = false;
    let mut victims =
        Victims { budgets: constraints.catalog.disruption_budgets.clone(), ..Victims::default() };
    let quotas = of_quotas(index, pods, queue);
    let public_names: Vec<Arc<str>> = queue.iter().map(|queued| anonymous(&queued.uid).into()).collect();
    for pod in pods.iter().filter(|pod| config.placeholder_of(pod).is_none()) {
        let (namespace, bound) = (pod.metadata.namespace.as_deref().unwrap_or_default(), index.node_of(pod));
        let jobset = jobset_of(pod, &jobsets).filter(|&jobset| queue[jobset].namespace == namespace);
        if jobset.is_some_and(|it| !queue[it].spares.is_empty())
            && pod.spare_for().is_some()
            && !pod.is_over()
        {
            continue;
        }
        // The scheduler keeps the room that it has made for a pod. The queue's JobSets have reservations instead.
        let nominated =
            || index.named(&pod.status.nominated_node_name).filter(|_| jobset.is_none() && !pod.is_over());
        let Some(node) = bound.or_else(nominated) else { continue };
        // A JobSet in the queue is evicted whole. Once that has begun, its pods count like any others. So do those
        // that have a lower priority than it or no gate, and those of a JobSet that cannot be evicted.
        let goes_whole = jobset.filter(|&jobset| !pod.is_over() && goes_with(pod, &queue[jobset]));
        let priority = if goes_whole.is_some() { i32::MAX } else { pod.spec.priority };
        let job = controller(&pod.metadata).filter(|owner| owner.kind == "Job" && bound.is_some());
        let tenant = job.map(|job| Tenant {
            priority,
            public_name: jobset.map(|jobset| public_names[jobset].clone()),
            ..Tenant::new(jobset, namespace, format!("{namespace}/{}", job.name))
        });
        let (usage, devices) =
            (constraints.usage(&pod.spec, namespace), constraints.claimed_devices(&pod.spec, namespace));
        let is_outranked = Some(pod.spec.priority) < highest;
        let count = |capacity: &mut Capacity, tenant| {
            capacity.bind(node, &usage, tenant);
            capacity.bind(node, &devices, None);
            if is_outranked {
                capacity.allow_preemption(node, &usage, pod.spec.priority);
            }
        };
        count(&mut current, tenant.as_ref());
        if never_ends(pod) {
            count(&mut when_drained, None);
        }
        let is_jobless = job.is_none() && bound.is_some() && !pod.is_over() && !pod.is_detached();
        has_jobless_pods |= is_jobless && !never_ends(pod);
        if let Some(capacity) = when_jobs_end.as_mut().filter(|_| is_jobless) {
            count(capacity, None);
        }
        match goes_whole {
            _ if !is_outranked || pod.is_over() || bound.is_none() => {}
            Some(jobset) => victims.by_jobset.entry(jobset).or_default().push(pod.clone()),
            None => victims.by_node.entry(node).or_default().push((pod.clone(), usage)),
        }
    }
    current.victims = victims.into();
    for (node, object) in index.objects.iter().enumerate() {
        // Claims also hold devices for pods that share them, or whose template is gone.
        if let Some(allocated) = constraints.devices.allocated.get(&*index.nodes[node].name) {
            current.use_at_least(node, allocated);
        }
        current.set_open(node, object.has_soft_taint());
        if let Some(job) = object.reserved_by_hand() {
            let namespace = job.split('_').next().unwrap_or_default();
            let tenant = Tenant::new(None, namespace, format!("{job}, whose label was set by hand"));
            for capacity in [&mut current, &mut when_drained].into_iter().chain(&mut when_jobs_end) {
                capacity.bind(node, &Resources::default(), Some(&tenant));
            }
        }
    }
    let (outsiders, max_placeholders) = (outsiders.into(), config.max_placeholders);
    let when_jobs_end = when_jobs_end.filter(|_| has_jobless_pods);
    Cluster {
        current,
        when_drained,
        when_jobs_end,
        quotas,
        outsiders,
        max_placeholders,
        now,
        timeouts: config.timeouts,
    }
}

fn goes_with(pod: &Pod, jobset: &QueuedJobSet) -> bool {
    let name = || pod.position().map(|(name, _)| name);
    jobset.may_be_evicted
        && pod.spec.priority >= jobset.priority
        && !jobset.parts.iter().any(|part| part.ungated && Some(&*part.name) == name())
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
        quota.has_scopes |= object.has_scopes();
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

//! Binds pods one at a time, by priority and otherwise in any order, to any node that suits. It preempts
//! for a pod that has none. It shares no code with the estimate.

use std::cmp::Reverse;

use barrier_kube::api::job::Condition;
use barrier_kube::api::names::upstream::HOSTNAME;

use crate::{
    cluster::Cluster,
    model::Pending,
    placeholders,
    spec::{POOL, Rule},
    table::Id,
};

pub fn step(cluster: &mut Cluster) {
    let pending = cluster.all_pods().filter(|(_, pod, origin)| origin.node.is_none() && pod.is_ungated());
    let mut pending: Vec<_> = pending.map(|(id, ..)| id).collect();
    cluster.dice.rng.shuffle(&mut pending);
    pending.sort_by_key(|&pod| Reverse(cluster.pods[pod].spec.priority));
    // Only some, so that the planner also sees work under way.
    let mut budget = pending.len().div_ceil(2);
    for pod in pending {
        if budget == 0 || !cluster.dice.happens() {
            continue;
        }
        let nodes = (0..cluster.machines.len()).filter(|&node| suits(cluster, pod, node, &[], true));
        let mut nodes: Vec<_> = nodes.collect();
        let nominated = nominated_node(cluster, pod).filter(|node| nodes.contains(node));
        if nodes.iter().any(|&node| !cluster.machines[node].has_taint("PreferNoSchedule")) {
            nodes.retain(|&node| !cluster.machines[node].has_taint("PreferNoSchedule"));
        }
        if let Some(node) = nominated.or_else(|| cluster.dice.rng.choice(nodes)) {
            budget -= 1;
            cluster.pod_origins[pod].node = Some(node);
            cluster.pods.update(pod, |pod| {
                (pod.spec.node_name, pod.status) = (Some(format!("n{node}")), Default::default())
            });
        } else {
            refuse(cluster, pod);
        }
    }
}

fn refuse(cluster: &mut Cluster, id: Id) {
    let name = preempt(cluster, id).map(|node| format!("n{node}")).unwrap_or_default();
    let status = &cluster.pods[id].status;
    if status.conditions.is_empty() || status.nominated_node_name != name {
        let message = match cluster.part(cluster.pod_origins[id].of).rule {
            Some(Rule::MissingVolume) => "persistentvolumeclaim \"absent\" not found",
            _ => "no node is available",
        };
        let [kind, status, reason, message] =
            ["PodScheduled", "False", "Unschedulable", message].map(String::from);
        cluster.pods.update(id, |pod| {
            pod.status.conditions = vec![Condition { kind, status, reason, message, since: None }];
            pod.status.nominated_node_name = name;
        });
    }
}

/// Deletes the fewest pods of a lower priority that make room on one node, and returns that node.
fn preempt(cluster: &mut Cluster, id: Id) -> Option<Id> {
    let spec = &cluster.specs[cluster.pod_origins[id].of.jobset];
    let priority = Some(spec.priority).filter(|_| spec.preempts)?;
    let victims_on = |node: Id| {
        let lower = cluster
            .all_pods()
            .filter(|(_, pod, origin)| origin.node == Some(node) && pod.spec.priority < priority);
        let mut lower: Vec<_> = lower.map(|(id, ..)| id).collect();
        lower.sort_by_key(|&pod| (!cluster.pods[pod].is_over(), cluster.pods[pod].spec.priority));
        let spares_placeholders = priority <= placeholders::PRIORITY;
        let count = (0..=lower.len())
            .find(|&count| suits(cluster, id, node, &lower[..count], spares_placeholders))?;
        lower.truncate(count);
        lower.retain(|&pod| !cluster.pods[pod].is_over());
        Some((node, lower))
    };
    let candidates = (0..cluster.machines.len()).filter_map(victims_on);
    let (node, victims) = candidates.min_by_key(|(_, victims)| victims.len())?;
    victims.into_iter().for_each(|victim| cluster.delete_pod(victim));
    cluster.preempt_placeholders(node);
    Some(node)
}

/// What an autoscaler sees of the JobSets' pods.
pub fn unschedulable<'a>(cluster: &'a Cluster, pools: &'a [&'static str]) -> impl Iterator<Item = Pending> {
    cluster.all_pods().filter(|(_, pod, _)| pod.is_refused()).map(|(id, _, origin)| Pending {
        slice: cluster.part(origin.of).is_placed.then(|| format!("{:?}", origin.of)),
        pools: pools.iter().copied().filter(|pool| may_enter(cluster, id, pool)).collect(),
        cpus: cluster.part(origin.of).cpus,
    })
}

fn nominated_node(cluster: &Cluster, pod: Id) -> Option<Id> {
    cluster.pods[pod].status.nominated_node_name.strip_prefix('n')?.parse().ok()
}

/// Whether the JobSet has a pod that would get no node even if all other JobSets were gone.
pub fn is_in_its_own_way(cluster: &Cluster, jobset: Id) -> bool {
    let (own, others): (Vec<Id>, Vec<Id>) =
        cluster.all_pods().map(|(id, ..)| id).partition(|&pod| cluster.pod_origins[pod].of.jobset == jobset);
    let mut pending = own.into_iter().filter(|&pod| cluster.pod_origins[pod].node.is_none());
    pending.any(|pod| (0..cluster.machines.len()).all(|node| !suits(cluster, pod, node, &others, false)))
}

/// As if the pods `gone` were.
fn suits(cluster: &Cluster, id: Id, node: Id, gone: &[Id], counts_placeholders: bool) -> bool {
    let (pod, origin, machine) = (&cluster.pods[id], cluster.pod_origins[id], &cluster.machines[node]);
    let part = cluster.part(origin.of);
    let neighbours = cluster.all_pods().filter(|&(other, theirs, at)| {
        let is_expected =
            || theirs.spec.priority >= pod.spec.priority && nominated_node(cluster, other) == Some(node);
        other != id
            && !gone.contains(&other)
            && !theirs.has_finished()
            && (at.node == Some(node) || is_expected())
    });
    let mut neighbours = neighbours.map(|(.., other)| cluster.part(other.of));
    let is_tolerated = |taint: &serde_json::Value| {
        let (is_soft, taint) =
            (taint["effect"] == "PreferNoSchedule", (taint["key"].as_str(), taint["value"].as_str()));
        is_soft
            || pod
                .spec
                .tolerations
                .iter()
                .any(|given| (given.key.as_deref(), given.value.as_deref()) == taint)
    };
    let held = cluster.placeholders_on(node).filter(|_| counts_placeholders).map(placeholders::cpus);
    let terms = pod.spec.affinity.node_affinity.required.iter().flat_map(|it| &it.node_selector_terms);
    let mut excluded =
        terms.flat_map(|term| term.match_fields.iter().flatten()).flat_map(|it| it.values.iter().flatten());
    machine.is_schedulable()
        && excluded.all(|name| *name != format!("n{node}"))
        && pod.spec.node_selector.get(HOSTNAME).is_none_or(|name| *name == format!("n{node}"))
        && may_enter(cluster, id, machine.spec.pool)
        && neighbours.clone().map(|other| other.cpus).chain(held).sum::<u32>() + part.cpus
            <= machine.spec.cpus
        && machine.json["spec"]["taints"].as_array().unwrap().iter().all(is_tolerated)
        && (!part.rule.is_some_and(Rule::allows_one_per_node)
            || neighbours.all(|other| other.rule != part.rule))
}

/// The rules that are the same for every node of a pool.
fn may_enter(cluster: &Cluster, id: Id, pool: &str) -> bool {
    let (pod, origin) = (&cluster.pods[id], cluster.pod_origins[id]);
    let part = cluster.part(origin.of);
    // JobSet's own placement keeps a slice together, and away from the slices of its priority.
    let keeps_to_its_pool = || {
        cluster.all_pods().all(|(_, theirs, other)| match other.node.filter(|_| !theirs.has_finished()) {
            Some(node) if other.job == origin.job => cluster.machines[node].spec.pool == pool,
            Some(node) if cluster.part(other.of).is_placed && theirs.spec.priority == pod.spec.priority => {
                cluster.machines[node].spec.pool != pool
            }
            _ => true,
        })
    };
    pod.spec.node_selector.get(POOL).is_none_or(|wanted| wanted == pool)
        && (!part.is_placed || cluster.specs[origin.of.jobset].is_labelled || keeps_to_its_pool())
        && match part.rule {
            Some(Rule::MissingVolume) => false,
            Some(Rule::HiddenVeto) => (origin.of.slice, origin.index) != (0, 0),
            Some(Rule::HiddenPool(only)) => pool == only,
            Some(Rule::HiddenPoolForLast(only)) => pool == only || origin.of.slice + 1 < part.slices,
            _ => true,
        }
}

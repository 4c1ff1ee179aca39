//! The API server and the scheduler, for placeholder pods. Their rules are read from the specs that were sent.

use barrier_kube::{
    api::{job::Condition, pod::Pod, time::to_api},
    call::Placeholder,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use serde::Deserialize;

use crate::{cluster::Cluster, model::Pending, spec::POOL, table::Id};

/// That of the chart's PriorityClass.
pub const PRIORITY: i32 = -10;

pub fn create(cluster: &mut Cluster, placeholder: &Placeholder) {
    let mut pod = Pod::deserialize(placeholder.object()).unwrap();
    if cluster.placeholders.objects.values().all(|other| other.metadata.name != pod.metadata.name) {
        let id = cluster.placeholders.version();
        (pod.metadata.uid, pod.metadata.creation_timestamp) =
            (Some(format!("h{id}")), Some(to_api(cluster.now)));
        pod.spec.priority = PRIORITY;
        cluster.placeholders.put(id, pod);
    }
}

pub fn schedule(cluster: &mut Cluster) {
    for id in cluster.placeholders.ids() {
        let pod = &cluster.placeholders[id];
        if pod.spec.node_name.is_some() || !cluster.dice.happens() {
            continue;
        }
        let nodes = cluster.nodes.ids().into_iter().filter(|&node| suits(cluster, pod, node));
        let (nodes, is_new) = (Vec::from_iter(nodes), pod.status.conditions.is_empty());
        match cluster.dice.rng.choice(nodes) {
            Some(node) => cluster.placeholders.update(id, |pod| {
                (pod.spec.node_name, pod.status) = (Some(format!("n{node}")), Default::default());
            }),
            None if is_new => cluster.placeholders.update(id, |pod| {
                let [kind, status, reason] = ["PodScheduled", "False", "Unschedulable"].map(String::from);
                pod.status.conditions.push(Condition { kind, status, reason, ..Condition::default() });
            }),
            None => {}
        }
    }
}

pub fn cpus(pod: &Pod) -> u32 {
    (pod.spec.containers[0].resources.requests["cpu"].0 / 1000) as u32
}

pub fn unschedulable<'a>(cluster: &'a Cluster, pools: &'a [&'static str]) -> impl Iterator<Item = Pending> {
    cluster.placeholders.objects.values().filter(|pod| pod.is_refused()).map(|pod| Pending {
        slice: pod
            .spec
            .affinity
            .pod_affinity
            .required
            .first()
            .map(|term| format!("{:?}", term.label_selector)),
        pools: pools.iter().copied().filter(|pool| may_enter(cluster, pod, pool)).collect(),
        cpus: cpus(pod),
    })
}

fn suits(cluster: &Cluster, pod: &Pod, node: Id) -> bool {
    let machine = &cluster.machines[node];
    let real = cluster.all_pods().filter(|(_, pod, origin)| {
        !pod.has_finished()
            && (origin.node == Some(node) || pod.status.nominated_node_name == format!("n{node}"))
    });
    let used = real
        .map(|(.., origin)| cluster.part(origin.of).cpus)
        .chain(cluster.placeholders_on(node).map(cpus))
        .sum::<u32>();
    let is_tolerated = |taint: &serde_json::Value| {
        pod.spec.tolerations.iter().any(|it| it.key.as_deref() == taint["key"].as_str())
    };
    machine.is_schedulable()
        && used + cpus(pod) <= machine.spec.cpus
        && machine.json["spec"]["taints"].as_array().unwrap().iter().all(is_tolerated)
        && may_enter(cluster, pod, machine.spec.pool)
}

fn may_enter(cluster: &Cluster, pod: &Pod, pool: &str) -> bool {
    let affinity = &pod.spec.affinity;
    let terms = affinity.node_affinity.required.iter().flat_map(|selector| &selector.node_selector_terms);
    let mut expressions = terms.flat_map(|term| term.match_expressions.iter().flatten());
    let pools_of = |selector: &Option<LabelSelector>| -> Vec<_> {
        let selector = Selector::try_from(selector.clone().unwrap()).unwrap();
        let matching = cluster.bound_placeholders().filter(|(other, _)| selector.matches(other.labels()));
        matching.map(|(_, node)| cluster.machines[node].spec.pool).collect()
    };
    let attracting = affinity.pod_affinity.required.iter().map(|term| pools_of(&term.label_selector));
    let repelling = affinity.pod_anti_affinity.required.iter().filter(|term| term.topology_key == POOL);
    pod.spec.node_selector.get(POOL).is_none_or(|wanted| wanted == pool)
        && expressions
            .all(|it| it.values.iter().flatten().any(|value| value == pool) == (it.operator == "In"))
        && attracting.into_iter().all(|pools| pools.is_empty() || pools.contains(&pool))
        && repelling.into_iter().all(|term| !pools_of(&term.label_selector).contains(&pool))
}

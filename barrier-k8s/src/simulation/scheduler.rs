//! Binds pods one at a time, in any order, to any node that suits. It shares no code with the estimate.

use super::{
    cluster::Cluster,
    spec::{HiddenRule, POOL},
    table::Id,
};
use crate::api::job::Condition;

pub fn step(cluster: &mut Cluster) {
    let pending = cluster.all_pods().filter(|(_, pod, origin)| origin.node.is_none() && pod.is_ungated());
    let mut pending: Vec<_> = pending.map(|(id, ..)| id).collect();
    cluster.dice.rng.shuffle(&mut pending);
    // Only some, so that the planner also sees work under way.
    let mut budget = pending.len().div_ceil(2);
    for pod in pending {
        if budget == 0 || !cluster.dice.happens() {
            continue;
        }
        let nodes: Vec<_> = (0..cluster.machines.len()).filter(|&node| suits(cluster, pod, node)).collect();
        if let Some(node) = cluster.dice.rng.choice(nodes) {
            budget -= 1;
            cluster.pod_origins[pod].node = Some(node);
            cluster.pods.update(pod, |pod| {
                (pod.spec.node_name, pod.status.conditions) = (Some(format!("n{node}")), vec![])
            });
        } else if cluster.pods[pod].status.conditions.is_empty() {
            let [kind, status, reason, message] =
                ["PodScheduled", "False", "Unschedulable", "no node is available"].map(String::from);
            cluster
                .pods
                .update(pod, |pod| pod.status.conditions = vec![Condition { kind, status, reason, message }]);
        }
    }
}

fn suits(cluster: &Cluster, id: Id, node: Id) -> bool {
    let (pod, origin, machine) = (&cluster.pods[id], cluster.pod_origins[id], &cluster.machines[node]);
    let part = cluster.part(origin.of);
    let neighbours =
        cluster.all_pods().filter(|(_, pod, other)| other.node == Some(node) && !pod.has_finished());
    let mut neighbours = neighbours.map(|(.., other)| cluster.part(other.of));
    let is_tolerated = |taint: &serde_json::Value| {
        let taint = (taint["key"].as_str(), taint["value"].as_str());
        pod.spec.tolerations.iter().any(|given| (given.key.as_deref(), given.value.as_deref()) == taint)
    };
    !machine.is_dead
        && pod.spec.node_selector.get(POOL).is_none_or(|pool| pool == machine.spec.pool)
        && neighbours.clone().map(|other| other.cpus).sum::<u32>() + part.cpus <= machine.spec.cpus
        && machine.json["spec"]["taints"].as_array().unwrap().iter().all(is_tolerated)
        && match part.hidden_rule {
            None => true,
            Some(HiddenRule::HostPort) => neighbours.all(|other| other.hidden_rule != part.hidden_rule),
            Some(HiddenRule::MissingVolume) => (origin.of.slice, origin.index) != (0, 0),
        }
}

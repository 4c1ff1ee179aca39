//! What placement settings may say.

use barrier_core::text::quoted;

use super::{
    seats::Hold,
    settings::{Scope, Settings, Strategy},
};
use crate::api::{
    jobset::{JobSet, ReplicatedJob},
    names::{PREFIX, upstream},
};

/// Node pools, racks and NVLink domains, as the big clouds label them. The chart lists the same.
pub const DEFAULT_TOPOLOGY_KEYS: [&str; 19] = [
    "cloud.google.com/gke-nodepool",
    "cloud.google.com/gce-topology-block",
    "cloud.google.com/gce-topology-subblock",
    "eks.amazonaws.com/nodegroup",
    "karpenter.sh/nodepool",
    "topology.k8s.aws/network-node-layer-3",
    "topology.k8s.aws/network-node-layer-4",
    "topology.k8s.aws/ultraserver-id",
    "kubernetes.azure.com/agentpool",
    "oci.oraclecloud.com/rdma.local_block_id",
    "nvidia.com/gpu.clique",
    "network.topology.nvidia.com/accelerator",
    "network.topology.nvidia.com/leaf",
    "accelerator.topograph.run/domain",
    "fabric.topograph.run/tier-0",
    "topology.kubernetes.io/rack",
    "node-group",
    "rack",
    "pool",
];

/// Claiming taints nodes, so the operator says by which labels that may be done.
pub fn check_topology_keys(jobset: &JobSet, allowed: &[String]) -> Result<(), String> {
    held(jobset).try_for_each(|(_, settings)| match settings.topology() {
        Some((key, Strategy::Ours | Strategy::NodeSelector))
            if !allowed.iter().any(|allowed| allowed == key) =>
        {
            Err(format!(
                "domains cannot be claimed by {}. In placement.topologyKeys the operator allows: {}",
                quoted(key),
                if allowed.is_empty() { "none".to_owned() } else { allowed.join(", ") }
            ))
        }
        _ => Ok(()),
    })
}

/// Refuses settings that contradict each other, or that would silently do nothing.
pub fn check_placement(jobset: &JobSet) -> Result<(), String> {
    let mut shared: Option<(String, Vec<String>)> = None;
    for (job, settings) in held(jobset) {
        let problem = |text: String| Err(format!("ReplicatedJob {}: {text}", quoted(&job.name)));
        match settings.topology() {
            Some((_, Strategy::NodeSelector | Strategy::Leader)) if settings.exclusive_topology.is_some() => {
                return problem(format!(
                    "it has both {PREFIX}exclusive-topology and {}: keep one, or set the first to none",
                    upstream::EXCLUSIVE_TOPOLOGY
                ));
            }
            Some((_, Strategy::Ours | Strategy::NodeSelector)) if job.pod().gate().is_none() => {
                return problem("a pod that has a nodeName cannot be placed: remove that".into());
            }
            Some((key, Strategy::Ours)) if settings.exclusive_scope == Scope::JobSet => {
                let (shared_key, allowed) = shared.get_or_insert_with(|| (key.to_owned(), Vec::new()));
                if shared_key != key || !narrow(allowed, &settings.domains) {
                    return problem("with exclusive-scope jobset, all must have the same exclusive-topology and a value of domains in common".into());
                }
            }
            _ => {}
        }
    }
    let mut classes = held(jobset).filter_map(|(_, settings)| settings.provisioning_class);
    if let Some((first, other)) =
        classes.next().and_then(|first| Some((first.clone(), classes.find(|it| *it != first)?)))
    {
        return Err(format!(
            "{PREFIX}provisioning-class is both {} and {}, but one request is for all: keep one, or write none for a ReplicatedJob",
            quoted(&first),
            quoted(&other)
        ));
    }
    let is_picked_by_us = |settings: &Settings| {
        matches!(settings.topology(), Some((_, Strategy::Ours | Strategy::NodeSelector)))
    };
    if held(jobset).any(|(_, settings)| !settings.domains.is_empty())
        && !held(jobset).any(|(_, settings)| is_picked_by_us(&settings))
    {
        return Err(format!(
            "{PREFIX}domains needs {PREFIX}exclusive-topology, to say which label's values it lists"
        ));
    }
    Ok(())
}

/// Keeps what both lists allow, where an empty one allows all. Returns whether anything is left.
pub fn narrow(allowed: &mut Vec<String>, also: &[String]) -> bool {
    if allowed.is_empty() || also.is_empty() {
        allowed.extend_from_slice(also);
        return true;
    }
    allowed.retain(|value| also.contains(value));
    !allowed.is_empty()
}

fn held(jobset: &JobSet) -> impl Iterator<Item = (&ReplicatedJob, Settings)> {
    jobset
        .spec
        .replicated_jobs
        .iter()
        .filter(|job| Hold::of(job.pod()).is_some())
        .map(|job| (job, Settings::of(jobset, job)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    #[test]
    fn the_chart_has_the_same_default_keys() {
        let values: Value =
            crate::testing::yaml(include_str!("../../../deploy/helm/jobset-barrier/values.yaml"));
        assert_eq!(values["placement"]["topologyKeys"], json!(super::DEFAULT_TOPOLOGY_KEYS));
    }
}

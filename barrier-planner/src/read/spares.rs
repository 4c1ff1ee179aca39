//! A JobSet's spares. They count against no JobSet until their own has had its turn.

use std::sync::Arc;

use barrier_core::Time;
use barrier_kube::{
    admission::Claim,
    api::{
        child::Child,
        names::{OWNER, upstream::HOSTNAME},
        pod::Pod,
    },
    workload::settings::Settings,
};
use kube::ResourceExt;

use super::{candidate::Candidate, inventory::Inventory, node_index::NodeIndex};
use crate::model::{
    jobset::{BadNode, QueuedJobSet},
    spares::{Spare, Spares},
};

pub fn read(candidate: &Candidate, queued: &mut QueuedJobSet, inventory: &mut Inventory, index: &NodeIndex) {
    let (workload, jobset) = (&candidate.workload, candidate.workload.jobset());
    for template in &jobset.spec.spares {
        let served = jobset.spec.replicated_jobs.iter().find(|it| Some(&it.name) == template.spare_for());
        let Some(served) = served else { continue };
        let settings = Settings::of(jobset, served);
        let own = workload
            .spare_pods()
            .values()
            .filter(|pod| pod.spare_for() == Some(&served.name) && !pod.has_finished());
        let (leaving, mut pods): (Vec<_>, Vec<_>) = own.cloned().partition(|pod| pod.is_over());
        pods.sort_by_cached_key(|pod| pod.name_any());
        let spare = |pod: &Arc<Pod>| Spare {
            slice: pod.position().map_or(0, |(_, index)| index),
            is_gated: pod.spec.gate().is_some(),
            node: index.node_of(pod),
            domain: settings.topology().and_then(|(key, _)| pod.spec.node_selector.get(key).cloned()),
            is_ready: is_ready(pod),
            has_failed_check: pod.preflight().is_some_and(|result| result.is_err()),
        };
        let is_finishing = workload
            .pods()
            .values()
            .any(|pod| pod.is_of(&served.name) && pod.status.phase == "Succeeded" && !pod.is_detached());
        let vacated = workload.leaving_pods().filter(|pod| {
            let is_last_choice = candidate
                .last_choice
                .as_ref()
                .is_some_and(|it| pod.spec.node_name.as_ref() == Some(&it.node));
            pod.is_of(&served.name) && pod.disruption().is_none() && !is_last_choice
        });
        let goes_elsewhere = |pod: &&Arc<Pod>| {
            pod.is_of(&served.name)
                && pod.is_ungated()
                && pod.spec.node_name.is_none()
                && !pod.spec.node_selector.contains_key(HOSTNAME)
        };
        let unbound = queued
            .parts
            .iter()
            .find(|part| *part.name == served.name && !is_finishing)
            .map_or(0, |part| part.unbound().count);
        let mark = inventory.marks(candidate, &handover(&served.name, "", Time::default())).owner;
        let spares = Spares {
            part: served.name.clone(),
            key: settings.exclusive_topology.clone(),
            slices: template.replicas(),
            width: template.job().width(),
            pods: pods.iter().map(spare).collect(),
            leaving: leaving.iter().filter_map(|pod| index.node_of(pod)).collect(),
            vacated: vacated.filter_map(|pod| index.node_of(pod)).collect(),
            lacking: unbound.saturating_sub(workload.live_pods().filter(goes_elsewhere).count() as u32),
            marked: index.nodes.in_domain(OWNER, &mark),
        };
        let whole =
            spares.pods.chunk_by(|a, b| a.slice == b.slice).filter(|all| all.len() as u32 >= spares.width);
        let warm = whole
            .filter(|all| all.iter().all(|it| it.node.is_some()))
            .filter_map(|all| all[0].domain.clone());
        let warm = Vec::from_iter(warm);
        queued.needs.iter_mut().for_each(|need| need.preferred.extend_from_slice(&warm));
        queued.spares.push(spares);
        inventory.spares.push(pods);
    }
    let failed = candidate
        .memory
        .failed_spares
        .iter()
        .filter(|name| queued.bad_nodes.iter().all(|it| it.name != **name));
    let failed = Vec::from_iter(failed.map(|name| BadNode { name: name.clone(), ..BadNode::default() }));
    queued.bad_nodes.extend(failed);
}

/// It has its images, and has passed its check.
fn is_ready(pod: &Pod) -> bool {
    pod.status.phase == "Running" && pod.preflight().is_none_or(|result| result.is_ok())
}

/// A node that is being handed over is marked as if it were a domain.
pub fn handover(part: &str, hostname: &str, now: Time) -> Claim {
    Claim { owner: format!("{part}.spare"), key: HOSTNAME.into(), value: hostname.into(), since: now }
}

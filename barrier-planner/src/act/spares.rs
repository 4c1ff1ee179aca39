//! Carries out the plans for a JobSet's spares. A spare goes once its node is marked, and its node's new pod follows.

use std::{collections::BTreeSet, sync::Arc};

use barrier_core::Time;
use barrier_kube::{
    admission::Claim,
    api::{
        barrier::SparesStatus,
        child::Child,
        names::{OWNER, upstream::HOSTNAME},
    },
    call::{ApiCall, Destination, UngatePod},
    messages::SparesReport,
};
use kube::ResourceExt;

use super::outcome::Outcome;
use crate::{
    model::timeouts::PROGRESS_WITHIN,
    read::{node_index::NodeIndex, spares::handover},
};

#[derive(Default)]
pub struct SpareWrites {
    pub calls: Vec<ApiCall>,
    /// The nodes that are being handed over.
    pub destinations: Vec<Arc<Destination>>,
    pub closed_nodes: BTreeSet<usize>,
    pub report: Option<SparesReport>,
}

impl SpareWrites {
    fn mark(
        &mut self,
        node: usize,
        index: &NodeIndex,
        to: impl Fn(&str) -> Arc<Destination>,
    ) -> Option<Arc<Destination>> {
        let to = to(index.nodes[node].labels.get(HOSTNAME)?);
        self.destinations.extend(self.closed_nodes.insert(node).then(|| to.clone()));
        Some(to)
    }
}

/// Also sends some of the gang's `ungates` to spares' nodes, and takes out those whose nodes have no room yet.
pub fn writes(outcome: &Outcome, ungates: &mut Vec<UngatePod>, index: &NodeIndex, now: Time) -> SpareWrites {
    let (Outcome { candidate, inventory, .. }, queued, mut writes) =
        (outcome, outcome.queued(), SpareWrites::default());
    let destination =
        |claim: Claim| Arc::new(Destination { marks: inventory.marks(candidate, &claim), claim });
    let (mut status, mut used) = (SparesStatus::default(), Vec::new());
    let avoids: Arc<[String]> = queued.bad_nodes.iter().map(|node| node.name.clone()).collect();
    for (number, (spares, pods)) in queued.spares.iter().zip(&inventory.spares).enumerate() {
        let key = spares.key.clone();
        let ready = |slice| spares.pods.iter().filter(|it| it.slice == slice && it.is_ready).count() as u32;
        let whole = (0..spares.slices).filter(|&slice| ready(slice) >= spares.width).count() as u32;
        let (wanted, ready) = if key.is_some() { (spares.slices, whole) } else { (spares.width, ready(0)) };
        (status.wanted, status.ready) = (status.wanted + wanted as i32, status.ready + ready as i32);
        let on_nodes = pods.iter().filter(|pod| pod.spec.node_name.is_some());
        status.accelerators += on_nodes.map(|pod| i64::from(pod.spec.accelerators())).sum::<i64>();
        let Some(plan) = outcome.verdict().spares.get(number) else {
            // Nothing is decided for it in this pass, and the marks are all that is known of its hand-overs.
            for &node in spares.marked.iter().filter(|_| outcome.verdict().entry.admitted) {
                writes.mark(node, index, |hostname| destination(handover(&spares.part, hostname, now)));
            }
            continue;
        };

        let is_marked = |&&spare: &&usize| {
            spares.pods[spare].node.is_some_and(|it| index.nodes[it].labels.contains_key(OWNER))
        };
        let going = plan.replaced.iter().chain(plan.used.iter().filter(is_marked)).map(|&spare| &pods[spare]);
        writes.calls.extend(
            going.chain(pods.iter().filter(|pod| pod.is_detached())).cloned().map(ApiCall::ReplacePod),
        );
        for (spare, domain) in &plan.let_through {
            let claim = domain.clone().zip(key.clone()).map(|(value, key)| Claim {
                key,
                value,
                ..handover(&spares.part, "", now)
            });
            let (pod, to, avoids) = (pods[*spare].clone(), claim.map(destination), avoids.clone());
            writes.calls.push(ApiCall::UngatePod(UngatePod {
                pod,
                to,
                avoids,
                consumes: None,
                is_flex_start: false,
                last_choice: None,
            }));
        }

        if let Some(key) = &key {
            let nodes = spares.pods.iter().filter_map(|it| it.node).chain(spares.leaving.iter().copied());
            let occupied = BTreeSet::from_iter(
                nodes.map(|it| &index.nodes[it]).filter(|it| it.usable).filter_map(|it| it.labels.get(key)),
            );
            ungates.retain(|it| {
                queued.stalled >= PROGRESS_WITHIN
                    || it.to.as_ref().is_none_or(|to| !occupied.contains(&to.claim.value))
            });
            let claimed =
                outcome.verdict().entry.claims.iter().filter(|claim| occupied.contains(&claim.value));
            used.extend(claimed.map(|claim| (spares.part.clone(), claim.value.clone())));
            continue;
        }
        let mut waiting = Vec::from_iter(
            candidate
                .workload
                .live_pods()
                .filter(|pod| pod.is_of(&spares.part) && pod.spec.node_name.is_none()),
        );
        waiting.sort_by_cached_key(|pod| pod.name_any());
        let (gated, mut sent): (Vec<_>, Vec<_>) =
            waiting.into_iter().partition(|pod| pod.spec.gate().is_some());
        let mut gated = gated.into_iter();
        for &(node, has_room) in &plan.handovers {
            let Some(to) =
                writes.mark(node, index, |hostname| destination(handover(&spares.part, hostname, now)))
            else {
                continue;
            };
            let is_sent = sent
                .extract_if(.., |pod| pod.spec.node_selector.get(HOSTNAME) == Some(&to.claim.value))
                .next()
                .is_some();
            if let Some(pod) = (!is_sent).then(|| gated.next()).flatten() {
                ungates.retain(|it| has_room || !Arc::ptr_eq(&it.pod, pod));
                ungates
                    .iter_mut()
                    .filter(|it| Arc::ptr_eq(&it.pod, pod))
                    .for_each(|it| it.to = Some(to.clone()));
            }
        }
        let nodes = plan.used.iter().filter_map(|&spare| spares.pods[spare].node);
        used.extend(nodes.map(|node| (spares.part.clone(), index.nodes[node].name.clone())));
        // A selector cannot be taken back.
        let stranded = sent
            .into_iter()
            .filter(|pod| pod.is_refused() && candidate.workload.jobset().was_sent_to_a_node(pod));
        writes.calls.extend(stranded.cloned().map(ApiCall::ReplacePod));
    }
    // With no planner, as after an uninstall, nobody would hand their nodes over. Their successors stay gated.
    let unplanned =
        candidate.workload.spare_pods().values().filter(|pod| queued.spares.is_empty() && pod.is_ungated());
    writes.calls.extend(unplanned.cloned().map(ApiCall::ReplacePod));
    writes.report = (!queued.spares.is_empty()).then_some(SparesReport { status, used });
    writes
}

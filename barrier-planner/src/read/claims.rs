//! Claims follow pods: a domain to which a slice's pods were sent is that slice's, whatever the ledger says.

use std::collections::{BTreeMap, BTreeSet};

use barrier_core::Time;
use barrier_kube::{
    admission::Claim,
    api::{names::OWNER, pod::Pod},
    workload::settings::{Settings, Strategy},
};

use super::{candidate::Candidate, node_index::NodeIndex};
use crate::model::jobset::Activity;

/// A label's key and value.
type Domain = (String, String);

/// Corrects the candidates' entries, as after the ledger was deleted.
pub fn follow_pods(candidates: &mut [Candidate], nodes: &NodeIndex, allowed_keys: &[String], now: Time) {
    let in_use: Vec<_> =
        candidates.iter().map(|candidate| domains_in_use(candidate, nodes, allowed_keys)).collect();
    let is_used = |index: usize, claim: &Claim| {
        in_use[index]
            .get(&claim.owner)
            .is_some_and(|domains| domains.iter().any(|domain| is_of(claim, domain)))
    };
    for index in 0..candidates.len() {
        for (owner, domains) in &in_use[index] {
            let candidate = &candidates[index];
            let own = candidate.entry.claims.binary_search_by(|claim| claim.owner.cmp(owner));
            // The pods of a JobSet that yields are on their way out.
            let is_leaving = candidate.entry.is_yielding() && candidate.activity != Activity::Started;
            if is_leaving || own.is_ok_and(|own| is_used(index, &candidate.entry.claims[own])) {
                continue;
            }
            // Where two slices' pods share a domain, the one that has the claim keeps it.
            let is_contested = |domain: &Domain| {
                let mut claims = candidates.iter().enumerate().flat_map(|(other, candidate)| {
                    candidate.entry.claims.iter().map(move |claim| (other, claim))
                });
                claims.any(|(other, claim)| is_of(claim, domain) && is_used(other, claim))
            };
            let Some(domain) = domains.iter().find(|domain| !is_contested(domain)) else { continue };
            candidates.iter_mut().for_each(|other| other.entry.claims.retain(|claim| !is_of(claim, domain)));
            let (entry, (key, value)) = (&mut candidates[index].entry, domain.clone());
            entry.claims.retain(|claim| claim.owner != *owner);
            let position = entry.claims.partition_point(|claim| claim.owner < *owner);
            entry.claims.insert(position, Claim { owner: owner.clone(), key, value, since: now });
            entry.admitted = true;
        }
    }
    candidates
        .iter_mut()
        .filter(|candidate| was_let_through(candidate))
        .for_each(|candidate| candidate.entry.admitted = true);
}

/// The JobSet has no entry and wants no domain, and yet a pod is past our gate.
fn was_let_through(candidate: &Candidate) -> bool {
    let (workload, jobset) = (&candidate.workload, candidate.workload.jobset());
    let mut gated = jobset.spec.replicated_jobs.iter().filter(|template| template.pod().gate().is_some());
    candidate.entry == Default::default()
        && gated.clone().any(|template| {
            workload.slices_of(template).any(|slice| slice.pods.iter().any(|pod| pod.is_ungated()))
        })
        && gated.all(|template| claimed_by(&Settings::of(jobset, template)).is_none())
}

/// By owner.
fn domains_in_use(
    candidate: &Candidate,
    nodes: &NodeIndex,
    allowed_keys: &[String],
) -> BTreeMap<String, BTreeSet<Domain>> {
    let (jobset, mut in_use) = (candidate.workload.jobset(), BTreeMap::<_, BTreeSet<_>>::new());
    let gated = jobset.spec.replicated_jobs.iter().filter(|template| template.pod().gate().is_some());
    for template in gated.filter(|template| !template.is_placed_by_kueue()) {
        let settings = Settings::of(jobset, template);
        let Some((key, strategy)) =
            claimed_by(&settings).filter(|(key, _)| allowed_keys.iter().any(|allowed| allowed == key))
        else {
            continue;
        };
        for slice in candidate.workload.slices_of(template) {
            let values: BTreeSet<_> =
                slice.pods.iter().filter_map(|pod| sent_to(pod, key, strategy, nodes)).collect();
            for value in values {
                in_use
                    .entry(settings.domain_owner(&slice.name).to_owned())
                    .or_default()
                    .insert((key.to_owned(), value.clone()));
            }
        }
    }
    in_use
}

fn claimed_by(settings: &Settings) -> Option<(&str, Strategy)> {
    settings.topology().filter(|&(_, strategy)| strategy != Strategy::Leader)
}

/// `None` also for a pod that an operator's bypass let go to any node.
fn sent_to<'a>(pod: &'a Pod, key: &str, strategy: Strategy, nodes: &'a NodeIndex) -> Option<&'a String> {
    if strategy == Strategy::NodeSelector {
        return nodes.nodes[nodes.node_of(pod)?].labels.get(key);
    }
    let has_our_toleration =
        || pod.spec.tolerations.iter().any(|toleration| toleration.key.as_deref() == Some(OWNER));
    pod.spec.node_selector.get(key).filter(|_| pod.is_ungated() && has_our_toleration())
}

fn is_of(claim: &Claim, (key, value): &Domain) -> bool {
    claim.value == *value && claim.key == *key
}

//! The domains that a JobSet needs, and the marks that its claims put on nodes.

use std::{collections::HashSet, sync::Arc};

use barrier_core::{
    capacity::{Pods, Shape},
    placement::{Claim, Need, Owner},
};
use kube::ResourceExt;

use super::{Demand, DemandBuilder, extended};
use crate::{
    api::{barrier::Domain, jobset::ReplicatedJob, node::Marks},
    planner::{candidate::Candidate, rules::Rules},
    workload::{
        Slice,
        settings::{Scope, Settings, Strategy, WHOLE_JOBSET},
        topology,
    },
};

#[derive(Default)]
pub struct DomainDemand {
    shapes: Vec<Arc<Shape>>,
    namespaced_job: Option<String>,
}

impl DemandBuilder<'_> {
    pub(super) fn note_leaders(&mut self, key: &str, slices: &[Slice]) {
        let domain = |slice: &Slice| {
            let node = slice.pods.iter().find_map(|pod| self.node_index.node_of(pod))?;
            Some(Domain {
                owner: slice.name.clone(),
                key: key.to_owned(),
                value: self.node_index.nodes[node].labels.get(key)?.clone(),
            })
        };
        self.demand.leaders_domains.extend(slices.iter().filter_map(domain));
    }

    pub(super) fn add_need(
        &mut self,
        (key, strategy): (&str, Strategy),
        settings: &Settings,
        template: &ReplicatedJob,
        slices: &[Slice],
        shape: Arc<Shape>,
    ) {
        let candidate = self.candidate;
        let claimed: HashSet<_> = candidate.entry.claims.iter().map(|claim| claim.owner.as_str()).collect();
        let is_pinned = |slice: &Slice| {
            slice.wanted(template) == 0 || slice.pods.iter().any(|pod| !candidate.is_behind_gate(pod))
        };
        let widths = slices.iter().map(|slice| slice.job.map_or(template.job(), |job| &job.spec).width());
        let mut need = Need { key: key.to_owned(), allowed: settings.domains.clone(), ..Need::default() };

        if strategy == Strategy::Ours && settings.exclusive_scope == Scope::JobSet {
            need.owners.push(Owner { name: WHOLE_JOBSET.into(), pinned: false });
            let needs = &mut self.request.needs;
            if let Some(earlier) = needs
                .iter()
                .position(|need| need.owners.first().is_some_and(|owner| owner.name == WHOLE_JOBSET))
            {
                need = needs.remove(earlier);
                topology::narrow(&mut need.allowed, &settings.domains);
            }
            need.owners[0].pinned |= claimed.contains(WHOLE_JOBSET)
                && slices.iter().any(|slice| !slice.pods.is_empty() && is_pinned(slice));
            need.pods.push(Pods { shape: shape.clone(), count: widths.fold(0, u32::saturating_add) });
            self.demand.domains.entry(WHOLE_JOBSET.into()).or_default().shapes.push(shape);
        } else {
            need.pods.push(Pods { shape: shape.clone(), count: widths.max().unwrap_or_default() });
            for slice in slices
                .iter()
                .filter(|slice| slice.wanted(template) > 0 || claimed.contains(slice.name.as_str()))
            {
                need.owners.push(Owner {
                    name: slice.name.clone(),
                    pinned: claimed.contains(slice.name.as_str()) && is_pinned(slice),
                });
                let namespaced_job = (strategy == Strategy::NodeSelector).then(|| self.namespaced_job(slice));
                self.demand
                    .domains
                    .insert(slice.name.clone(), DomainDemand { shapes: vec![shape.clone()], namespaced_job });
            }
        }
        if !need.owners.is_empty() {
            self.request.needs.push(need);
        }
    }

    pub(super) fn namespaced_job(&self, slice: &Slice) -> String {
        format!("{}_{}-{}", self.request.namespace, self.request.name, slice.name)
    }
}

impl Demand {
    pub fn marks(&self, candidate: &Candidate, claim: &Claim, rules: &Rules) -> Marks {
        let jobset = candidate.workload.jobset();
        // The claim's owner and a part of the UID make it unique. Labels have 63 characters.
        let (name, uid) = (jobset.name_any(), jobset.uid().unwrap_or_default());
        let name = name.chars().take(53_usize.saturating_sub(claim.owner.len())).chain(".".chars());
        let owner: String =
            name.chain(claim.owner.chars()).chain(".".chars()).chain(uid.chars().take(8)).collect();
        Marks {
            owner: owner[owner.len().saturating_sub(63)..].trim_start_matches(['.', '-']).to_owned(),
            claimed_by: format!(
                "{}/{} {}",
                jobset.namespace().unwrap_or_default(),
                jobset.name_any(),
                claim.owner
            ),
            namespaced_job: self
                .domains
                .get(&claim.owner)
                .and_then(|demand| demand.namespaced_job.clone())
                .filter(|label| label.len() <= 63),
            tainted: rules.taint,
        }
    }

    /// What every pod of an owner asks for beyond CPU and memory.
    pub fn extended_resources(&self, owner: &str) -> Vec<String> {
        let shapes = self.domains.get(owner).map_or(&[][..], |demand| &demand.shapes);
        let asked_by_all = |name: &&str| shapes.iter().all(|shape| shape.requests.get(name) > 0);
        shapes
            .iter()
            .take(1)
            .flat_map(|shape| extended(shape))
            .filter(asked_by_all)
            .map(str::to_owned)
            .collect()
    }
}

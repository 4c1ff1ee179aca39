//! The domains that a JobSet needs, and the marks that its claims put on nodes.

use std::{collections::HashSet, sync::Arc};

use barrier_kube::{
    admission::Claim,
    api::{barrier::Domain, job::Job, node::Marks},
    capacity::{Pods, Shape},
    workload::{
        Slice,
        layout::prerequisites,
        settings::{Scope, Settings, Strategy, WHOLE_JOBSET},
        topology,
    },
};
use kube::ResourceExt;

use super::{Demand, DemandBuilder, extended};
use crate::{
    candidate::Candidate,
    fit::placement::{Need, Owner},
    likeness::Likeness,
    rules::Rules,
};

#[derive(Default)]
pub struct DomainDemand {
    shapes: Vec<Arc<Shape>>,
    namespaced_job: Option<String>,
    /// Of the pods that exist.
    likenesses: Vec<Likeness>,
    unfinished_jobs: Vec<Arc<Job>>,
}

impl DomainDemand {
    fn add(&mut self, shape: &Arc<Shape>, slices: &[Slice]) {
        self.shapes.push(shape.clone());
        self.likenesses.extend(crate::demand::likeness(shape, slices));
        self.unfinished_jobs
            .extend(slices.iter().filter_map(|slice| slice.job).filter(|job| !job.has_succeeded()).cloned());
    }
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
        number: usize,
        slices: &[Slice],
        shape: Arc<Shape>,
    ) {
        let candidate = self.candidate;
        let template = &candidate.workload.jobset().spec.replicated_jobs[number];
        let claimed: HashSet<_> = candidate.entry.claims.iter().map(|claim| claim.owner.as_str()).collect();
        let is_pinned = |slice: &Slice| {
            slice.wanted(template) == 0 || slice.pods.iter().any(|pod| !candidate.is_behind_gate(pod))
        };
        let widths = slices.iter().map(|slice| slice.job.map_or(template.job(), |job| &job.spec).width());
        let refused = |slice: &Slice| {
            slice.pods.iter().filter(|pod| pod.is_refused() && !pod.lacks_volume()).count() as u32
        };
        let is_later_stage = !prerequisites(candidate.workload.jobset(), number).is_empty();
        let mut need = Need {
            key: key.to_owned(),
            allowed: settings.domains.clone(),
            selects_mark: strategy == Strategy::NodeSelector,
            is_later_stage,
            ..Need::default()
        };

        if strategy == Strategy::Ours && settings.exclusive_scope == Scope::JobSet {
            need.owners.push(Owner { name: WHOLE_JOBSET.into(), ..Owner::default() });
            let needs = &mut self.request.needs;
            if let Some(earlier) = needs
                .iter()
                .position(|need| need.owners.first().is_some_and(|owner| owner.name == WHOLE_JOBSET))
            {
                need = needs.remove(earlier);
                topology::narrow(&mut need.allowed, &settings.domains);
                need.is_later_stage &= is_later_stage;
            }
            need.owners[0].refused += slices.iter().map(refused).sum::<u32>();
            need.owners[0].pinned |= claimed.contains(WHOLE_JOBSET)
                && slices.iter().any(|slice| !slice.pods.is_empty() && is_pinned(slice));
            need.pods.push(Pods { shape: shape.clone(), count: widths.fold(0, u32::saturating_add) });
            self.demand.domains.entry(WHOLE_JOBSET.into()).or_default().add(&shape, slices);
        } else {
            need.pods.push(Pods { shape: shape.clone(), count: widths.max().unwrap_or_default() });
            for slice in slices
                .iter()
                .filter(|slice| slice.wanted(template) > 0 || claimed.contains(slice.name.as_str()))
            {
                need.owners.push(Owner {
                    name: slice.name.clone(),
                    pinned: claimed.contains(slice.name.as_str()) && is_pinned(slice),
                    refused: refused(slice),
                    struck: Vec::new(),
                });
                let namespaced_job = (strategy == Strategy::NodeSelector).then(|| self.namespaced_job(slice));
                let mut demand = DomainDemand { namespaced_job, ..DomainDemand::default() };
                demand.add(&shape, std::slice::from_ref(slice));
                self.demand.domains.insert(slice.name.clone(), demand);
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
            taint: rules.taint,
        }
    }

    pub fn likenesses(&self, owner: &str) -> &[Likeness] {
        self.domains.get(owner).map_or(&[], |demand| &demand.likenesses)
    }

    pub fn unfinished_jobs_of(&self, owner: &str) -> &[Arc<Job>] {
        self.domains.get(owner).map_or(&[], |demand| &demand.unfinished_jobs)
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

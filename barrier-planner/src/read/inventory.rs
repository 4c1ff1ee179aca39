//! The objects that acting on a JobSet's verdict needs, and the reader that collects them.

use std::{collections::HashMap, sync::Arc};

use barrier_kube::{
    admission::Claim,
    api::{barrier::Domain, job::Job, node::Marks, pod::Pod},
    capacity::{ONE_A_NODE, Shape},
    workload::Slice,
};
use kube::ResourceExt;

use super::{candidate::Candidate, node_index::NodeIndex, provision::Provision, sample_pods::SamplePods};
use crate::model::{config::PlannerConfig, jobset::QueuedJobSet};

/// A JobSet's Jobs and pods, as acting on its verdict needs them.
#[derive(Default)]
pub struct Inventory {
    /// Pods behind our gate, each with the owner of the domain that it waits for.
    pub gated: Vec<(Arc<Pod>, Option<String>)>,
    pub unfinished_jobs: Vec<Arc<Job>>,
    pub starved_jobs: Vec<Arc<Job>>,
    pub leaders_domains: Vec<Domain>,
    pub not_queued: Option<String>,
    pub cannot_place: Option<String>,
    /// Why one of the JobSet's settings has no effect.
    pub ignored: Option<&'static str>,
    pub provision: Option<Provision>,
    /// As in [`QueuedJobSet::spares`].
    pub spares: Vec<Vec<Arc<Pod>>>,
    /// Every pod that its Jobs want now exists.
    pub has_all_pods: bool,
    /// By owner.
    pub domains: HashMap<String, OwnerInventory>,
}

pub struct Reader<'a> {
    pub candidate: &'a Candidate,
    pub node_index: &'a NodeIndex<'a>,
    pub config: &'a PlannerConfig,
    pub queued: QueuedJobSet,
    pub inventory: Inventory,
    /// Of each part that has pods, with whether it is placed.
    pub priorities: Vec<(i32, bool)>,
}

#[derive(Default)]
pub struct OwnerInventory {
    pub shapes: Vec<Arc<Shape>>,
    pub namespaced_job: Option<String>,
    /// Only of the pods that exist or have finished, and so have passed the tenant's quota.
    pub samples: Vec<SamplePods>,
    pub unfinished_jobs: Vec<Arc<Job>>,
}

impl OwnerInventory {
    /// `returning` is the number of finished pods that will be made again.
    pub fn add(&mut self, shape: &Arc<Shape>, slices: &[Slice], returning: u32) {
        self.shapes.push(shape.clone());
        let sample = sample_of(shape, slices);
        self.samples.extend(sample.map(|it| SamplePods { count: it.count.saturating_add(returning), ..it }));
        self.unfinished_jobs
            .extend(slices.iter().filter_map(|slice| slice.job).filter(|job| !job.has_succeeded()).cloned());
    }
}

impl Inventory {
    /// With no taint yet.
    pub fn marks(&self, candidate: &Candidate, claim: &Claim) -> Marks {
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
                .and_then(|inventory| inventory.namespaced_job.clone())
                .filter(|label| label.len() <= 63),
            taint: None,
        }
    }

    pub fn samples(&self, owner: &str) -> &[SamplePods] {
        self.domains.get(owner).map_or(&[], |inventory| &inventory.samples)
    }

    pub fn unfinished_jobs_of(&self, owner: &str) -> &[Arc<Job>] {
        self.domains.get(owner).map_or(&[], |inventory| &inventory.unfinished_jobs)
    }

    /// What every pod of an owner asks for beyond CPU and memory.
    pub fn extended_resources(&self, owner: &str) -> Vec<String> {
        let shapes = self.domains.get(owner).map_or(&[][..], |inventory| &inventory.shapes);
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

/// `None` if the slices have no pods.
pub fn sample_of(shape: &Arc<Shape>, slices: &[Slice]) -> Option<SamplePods> {
    let pod = slices.iter().find_map(|slice| slice.pods.first())?;
    let count = slices.iter().map(|slice| slice.pods.len() as u32).sum();
    Some(SamplePods { shape: shape.clone(), pod: (*pod).clone(), count })
}

pub fn extended(shape: &Shape) -> impl Iterator<Item = &str> {
    shape
        .requests
        .iter()
        .map(|(name, _)| name)
        .filter(|name| name.contains('/') && !name.starts_with(ONE_A_NODE))
}

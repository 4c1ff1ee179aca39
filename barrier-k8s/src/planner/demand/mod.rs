//! Reads one JobSet, with its Jobs and pods, as a request for admission.

mod domains;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use barrier_core::{
    admission::{Part, Policy, Request},
    capacity::{Shape, Toleration},
    placement::Need,
};
use domains::DomainDemand;
use kube::ResourceExt;

use super::{
    candidate::Candidate,
    node_index::NodeIndex,
    other_queues,
    rules::{Role, Rules},
};
use crate::{
    api::{
        barrier::Domain, child::Child, job::Job, jobset::ReplicatedJob, names::upstream, pod::Pod,
        time::from_api,
    },
    workload::{
        Slice,
        layout::prerequisites,
        settings::{Settings, Strategy},
        stages::Stages,
        topology,
    },
};

/// What acting on a verdict needs to know.
#[derive(Default)]
pub(super) struct Demand {
    /// Pods behind our gate, each with the owner of the domain that it waits for.
    pub gated: Vec<(Arc<Pod>, Option<String>)>,
    pub unfinished_jobs: Vec<Arc<Job>>,
    pub starved_jobs: Vec<Arc<Job>>,
    pub leaders_domains: Vec<Domain>,
    pub not_queued: Option<String>,
    pub cannot_place: Option<String>,
    /// By owner.
    domains: HashMap<String, DomainDemand>,
}

struct DemandBuilder<'a> {
    candidate: &'a Candidate,
    node_index: &'a NodeIndex<'a>,
    request: Request,
    /// For each phase.
    needs: Vec<Vec<Need>>,
    demand: Demand,
}

impl Candidate {
    pub(super) fn read(&self, node_index: &NodeIndex, rules: &Rules) -> (Request, Demand) {
        let jobset = &**self.workload.jobset();
        let slices = self.workload.slices();
        let is_complete = |number: &usize| {
            slices[*number].iter().all(|slice| slice.job.is_some_and(|job| job.has_succeeded()))
        };
        let complete: BTreeSet<_> = (0..slices.len()).filter(is_complete).collect();
        let request = Request {
            namespace: jobset.namespace().unwrap_or_default(),
            name: jobset.name_any(),
            priority: self.workload.pods().values().map(|pod| pod.spec.priority).max().unwrap_or_default(),
            created: jobset.metadata.creation_timestamp.as_ref().map(from_api).unwrap_or_default(),
            policy: Policy::Off,
            phases: Stages::of(jobset).phases(&complete),
            activity: self.activity,
            suspended: jobset.spec.suspend || self.is_paused,
            stalled: self.stalled,
            entry: self.entry.clone(),
            ..Request::default()
        };
        let needs = vec![Vec::new(); request.phases.len()];
        let mut builder =
            DemandBuilder { candidate: self, node_index, request, needs, demand: Demand::default() };
        slices.iter().enumerate().for_each(|(number, slices)| builder.read_part(number, slices));
        let DemandBuilder { mut request, mut demand, mut needs, .. } = builder;
        request.later_needs = needs.split_off(1);
        request.needs = needs.concat();

        let manager = other_queues::manager(jobset)
            .or(self.owners_queue.map(|system| format!("{system}, through its owner")));
        demand.not_queued = manager.map(|manager| format!("not queued here, as it is managed by {manager}"));
        if demand.not_queued.is_some() || rules.role != Role::Cluster {
            request.policy = Policy::Off;
        }
        if !request.needs.is_empty() {
            let unseen = (rules.role != Role::Cluster)
                .then(|| "domains are given out only by a server for the whole cluster".to_owned());
            demand.cannot_place =
                unseen.or(topology::check_topology_keys(jobset, &rules.topology_keys).err());
        }
        if demand.cannot_place.is_some() {
            request.needs.iter_mut().for_each(|need| need.is_forbidden = true);
        }
        (request, demand)
    }
}

impl DemandBuilder<'_> {
    fn read_part(&mut self, number: usize, slices: &[Slice]) {
        let jobset = &**self.candidate.workload.jobset();
        let template = &jobset.spec.replicated_jobs[number];
        let settings = Settings::of(jobset, template);
        let is_gated = template.pod().gate().is_some();
        let is_by_hand = || {
            slices
                .iter()
                .any(|slice| self.node_index.reserved_by_hand.contains(self.namespaced_job(slice).as_str()))
        };
        let topology = settings
            .topology()
            .filter(|&(_, strategy)| is_gated && !(strategy == Strategy::NodeSelector && is_by_hand()));
        let placed = matches!(topology, Some((_, Strategy::Ours | Strategy::NodeSelector)));

        let pods = || slices.iter().flat_map(|slice| &slice.pods);
        let shape = Arc::new(shape(
            template,
            pods().min_by_key(|pod| (pod.spec.gate().is_none(), &pod.metadata.name)).map(|pod| &***pod),
            &settings,
        ));
        self.request.parts.push(Part {
            shape: shape.clone(),
            wanted: slices.iter().map(|slice| slice.wanted(template)).fold(0, u32::saturating_add),
            bound: pods().filter_map(|pod| self.node_index.node_of(pod)).collect(),
            placed,
            ungated: !is_gated,
        });
        if !is_gated {
            return;
        }
        self.request.policy = match (self.request.policy, settings.admission) {
            (Policy::Strict, _) | (_, Policy::Strict) => Policy::Strict,
            (Policy::Off, other) | (other, _) => other,
        };

        let is_first_stage = prerequisites(jobset, number).is_empty();
        for slice in slices {
            let owner = placed.then(|| settings.domain_owner(&slice.name));
            let behind_gate = slice.pods.iter().filter(|pod| self.candidate.needs_ungating(pod));
            self.demand.gated.extend(behind_gate.map(|pod| ((*pod).clone(), owner.map(str::to_owned))));
            // JobSet refuses to create followers until their leader is bound.
            let awaits_leader = matches!(topology, Some((_, Strategy::Leader)))
                && slice.pods.iter().all(|pod| pod.spec.node_name.is_none());
            let most = if awaits_leader { 1 } else { u32::MAX };
            let is_due = slice.job.map_or(is_first_stage, |job| !job.spec.suspend);
            self.count_pods(slice, if is_due { slice.wanted(template).min(most) } else { 0 });
        }
        match topology {
            Some((key, Strategy::Leader)) => self.note_leaders(key, slices),
            Some(topology) => {
                let bound = self
                    .candidate
                    .workload
                    .pods()
                    .values()
                    .filter_map(|pod| Some((self.node_index.node_of(pod)?, pod)));
                for (node, pod) in
                    bound.filter(|(_, pod)| pod.position().is_some_and(|(name, _)| name == template.name))
                {
                    self.request.placed_usage.add_on(node, &pod.spec.requests(), 1);
                }
                for phase in (0..self.needs.len())
                    .filter(|&phase| self.request.phases[phase].contains(&number))
                    .collect::<Vec<_>>()
                {
                    self.add_need(phase, topology, &settings, template, slices, shape.clone());
                }
            }
            None => {}
        }
    }

    fn count_pods(&mut self, slice: &Slice, due: u32) {
        let uncreated = due.saturating_sub(slice.pods.len() as u32);
        self.request.uncreated = self.request.uncreated.saturating_add(uncreated);
        self.request.pending += slice.pods.iter().filter(|pod| pod.spec.node_name.is_none()).count() as u32;
        self.request.has_ungated_pods |= slice.pods.iter().any(|pod| !self.candidate.is_behind_gate(pod));
        let Some(job) = slice.job.filter(|job| !job.has_succeeded()) else { return };
        self.demand.unfinished_jobs.push(job.clone());
        if uncreated > 0
            && job.metadata.uid.as_ref().is_some_and(|uid| self.candidate.over_quota.contains(uid))
        {
            self.request.over_quota = true;
            self.demand.starved_jobs.push(job.clone());
        }
    }
}

/// A real pod says more than its template: admission gives it defaults, overhead and tolerations.
fn shape(template: &ReplicatedJob, pod: Option<&Pod>, settings: &Settings) -> Shape {
    let mut shape = pod.map_or(template.pod(), |pod| &pod.spec).shape();
    // While a pod is behind our gate, a domain in its selector is a demand of somebody else's.
    let is_gated = pod.is_some_and(|pod| pod.spec.gate().is_some());
    let added = settings.topology().filter(|&(_, strategy)| !is_gated || strategy == Strategy::Leader);
    let sent_there =
        |key: &str| key == upstream::NAMESPACED_JOB || added.is_some_and(|(topology, _)| topology == key);
    shape.selector.retain(|key, _| !sent_there(key) || template.pod().node_selector.contains_key(key));
    shape.tolerations.retain(|toleration| toleration.key.as_deref() != Some(crate::api::names::OWNER));
    if pod.is_none() {
        // What most accelerator clusters, and JobSet, will add.
        let by_selector =
            matches!(settings.topology(), Some((_, Strategy::NodeSelector))).then_some(upstream::NO_SCHEDULE);
        let keys: Vec<_> = extended(&shape).chain(by_selector).map(str::to_owned).collect();
        shape
            .tolerations
            .extend(keys.into_iter().map(|key| Toleration { key: Some(key), ..Toleration::default() }));
    }
    shape
}

fn extended(shape: &Shape) -> impl Iterator<Item = &str> {
    shape.requests.iter().map(|(name, _)| name).filter(|name| name.contains('/'))
}

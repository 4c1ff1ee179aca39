//! How far a gang's ProvisioningRequests have come. Their state is that of the requests themselves, which
//! are numbered, so a new leader needs nothing else.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use barrier_core::Fingerprint;
use barrier_kube::{
    api::{
        jobset::{Dependency, JobSet},
        pod::{controller_uid, uid},
        provisioning::{ATOMIC, GKE_QUEUED, GKE_SELECTOR, ProvisioningRequest},
    },
    workload::{catalog::Catalog, settings::Settings},
};
use serde_json::{Value, json};

use super::sample_pods::{SamplePods, required};
use crate::{
    fit::capacity::Nodes,
    model::{
        config::PlannerConfig,
        jobset::Provisioning,
        node_demand::{NodeDemand, Target},
    },
};

pub struct Provision {
    pub jobset: Arc<JobSet>,
    pub class: String,
    pub parameters: BTreeMap<String, String>,
    /// The newest is last.
    pub requests: Vec<Arc<ProvisioningRequest>>,
    parts: Vec<ProvisionedPart>,
    /// The numbers of the requests whose nodes are there, and are enough for the pods that wait.
    with_nodes: BTreeSet<u32>,
}

/// The pods of a ReplicatedJob that has the setting, or of one of its slices.
pub struct ProvisionedPart {
    whose: Whose,
    /// The name has a fingerprint of `spec`, so a change while the JobSet was suspended makes a new template.
    pub template: String,
    pub spec: Value,
    pub sample: SamplePods,
    asked: String,
}

impl ProvisionedPart {
    fn has_accelerators(&self) -> bool {
        self.sample.pod.spec.accelerators() > 0
    }
}

pub struct Whose {
    pub replicated_job: String,
    /// Set if the slice needs a node group of its own.
    pub slice: Option<u32>,
    pub after: BTreeSet<Dependency>,
    /// None of the ReplicatedJob's pods is past the gate.
    pub is_waiting: bool,
}

/// The parts that one request is for.
pub struct Ask<'a> {
    parts: Vec<&'a ProvisionedPart>,
    /// Those that were made for it. The newest is last.
    pub requests: Vec<&'a Arc<ProvisioningRequest>>,
    with_nodes: &'a BTreeSet<u32>,
}

impl Provision {
    pub fn new(jobset: &Arc<JobSet>, class: &str, settings: &Settings, catalog: &Catalog) -> Self {
        let namespace = jobset.metadata.namespace.as_deref().unwrap_or_default();
        let all = catalog.provisioning_requests.in_namespace(namespace);
        let own = all.filter(|request| controller_uid(&request.metadata) == Some(uid(&jobset.metadata)));
        let mut requests: Vec<_> = own.cloned().map(Arc::new).collect();
        requests.sort_by_key(|request| number(request));
        let parameters = settings.provisioning_parameters.clone();
        Self {
            jobset: jobset.clone(),
            class: class.to_owned(),
            parameters,
            requests,
            parts: Vec::new(),
            with_nodes: BTreeSet::new(),
        }
    }

    pub fn add(&mut self, whose: Whose, sample: &SamplePods, config: &PlannerConfig) {
        let mut spec = sample.spec(&config.server, &[]);
        // Not of the image, which an upgrade changes.
        let asked = json!([
            spec["containers"][0]["resources"],
            spec["nodeSelector"],
            spec["tolerations"],
            spec["affinity"]
        ])
        .to_string();
        // GKE takes one PodSet, so pods that are alike and start together share it.
        let is_alike = |other: &&ProvisionedPart| {
            self.class == GKE_QUEUED
                && (&other.asked, &other.whose.after) == (&asked, &whose.after)
                && other.whose.slice.or(whose.slice).is_none()
        };
        let template =
            self.parts.iter().find(is_alike).map(|other| other.template.clone()).unwrap_or_else(|| {
                let slice = whose.slice.map(|index| format!("-{index}")).unwrap_or_default();
                format!(
                    "{}-{}{slice}-{}",
                    self.jobset.unique_name(),
                    whose.replicated_job,
                    Fingerprint::<4>::of(&asked)
                )
            });
        if sample.is_one_a_node() {
            let alike = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": labels(&template)}});
            spec["affinity"]["podAntiAffinity"] = required(json!([alike]));
        }
        self.parts.push(ProvisionedPart { whose, template, spec, sample: sample.clone(), asked });
    }

    /// Call it once all parts are added. Flex-start's requests are granted one by one, and an autoscaler removes the empty
    /// nodes of one whose booking has expired. So this returns the placeholders that would keep them, each with its pods.
    pub fn find_nodes(&mut self, nodes: &Nodes) -> Vec<(NodeDemand, SamplePods)> {
        let (asks, mut found) = (self.asks(), BTreeMap::new());
        for ask in &asks {
            let Some((request, first)) = ask.current().zip(ask.waiting().next()) else { continue };
            let Some(value) = request.node_label().filter(|_| request.may_have_nodes()) else { continue };
            let count = ask.waiting().fold(0_u32, |sum, part| sum.saturating_add(part.sample.count));
            let shape = &first.sample.shape;
            let own = nodes.in_domain(GKE_SELECTOR, value).into_iter().map(|node| &nodes[node]);
            let room = own.filter(|node| shape.suits(node)).map(|node| shape.copies(|it| node.supply(it)));
            if room.fold(0, u32::saturating_add) >= count {
                let demand = NodeDemand {
                    owner: format!("request.{}", number(request)),
                    key: GKE_SELECTOR.into(),
                    target: Target::Keep { value: value.clone() },
                    pods: count as usize,
                };
                found.insert(number(request), (demand, SamplePods { count, ..first.sample.clone() }));
            }
        }
        let has_several = asks.len() > 1;
        self.with_nodes = found.keys().copied().collect();
        found.into_values().filter(|_| has_several).collect()
    }

    /// A class that grows one node group gets a request for each kind of pod. Beside pods with accelerators, it gets none
    /// for pods without, such as a launcher, which no such group is meant for.
    pub fn asks(&self) -> Vec<Ask<'_>> {
        let grows_one_group = [GKE_QUEUED, ATOMIC].contains(&self.class.as_str());
        let only_accelerators =
            self.class == GKE_QUEUED && self.parts.iter().any(ProvisionedPart::has_accelerators);
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for part in self.parts.iter().filter(|part| part.has_accelerators() || !only_accelerators) {
            let kind = if self.class == GKE_QUEUED { &part.template } else { &part.asked };
            groups.entry(grows_one_group.then_some(kind)).or_default().push(part);
        }
        let ask = |parts: Vec<_>| {
            let is_for_it = |request: &&Arc<ProvisioningRequest>| {
                parts.iter().any(|it: &&ProvisionedPart| request.has_template(&it.template))
            };
            Ask {
                requests: self.requests.iter().filter(is_for_it).collect(),
                parts,
                with_nodes: &self.with_nodes,
            }
        };
        groups.into_values().map(ask).collect()
    }

    /// That of the request which has come least far.
    pub fn state(&self) -> Provisioning {
        let states: Vec<_> = self.asks().iter().map(Ask::state).collect();
        let in_order = [Provisioning::Due, Provisioning::Pending, Provisioning::Lapsed];
        in_order.into_iter().find(|state| states.contains(state)).unwrap_or(Provisioning::Provided)
    }

    /// Whether a pod of this ReplicatedJob is to tolerate the nodes of GKE's flex-start.
    pub fn is_flex_start(&self, replicated_job: &str) -> bool {
        self.class == GKE_QUEUED && self.parts.iter().any(|part| part.whose.replicated_job == replicated_job)
    }
}

impl<'a> Ask<'a> {
    pub fn state(&self) -> Provisioning {
        let is_waiting = self.waiting().next().is_some();
        match self.current() {
            Some(request) if request.ending().is_some() && !is_waiting => Provisioning::Lapsed,
            _ if !is_waiting => Provisioning::Provided,
            Some(request) if request.is_booked() || self.with_nodes.contains(&number(request)) => {
                Provisioning::Provided
            }
            Some(request) if request.ending().is_none() => Provisioning::Pending,
            _ => Provisioning::Due,
        }
    }

    /// The request that a pod of this ReplicatedJob and Job consumes. No autoscaler adds a node for a consumer, so
    /// a replacement in a running gang consumes none.
    pub fn consumed_by(
        &self,
        (replicated_job, index): (&str, u32),
        has_started: bool,
    ) -> Option<Arc<ProvisioningRequest>> {
        let is_its = |whose: &Whose| {
            whose.replicated_job == replicated_job && whose.slice.is_none_or(|it| it == index)
        };
        let part = self.parts.iter().find(|part| is_its(&part.whose))?;
        let request = self.current().filter(|request| request.is_booked())?;
        (request.has_template(&part.template) && (part.whose.is_waiting || !has_started))
            .then(|| request.clone())
    }

    pub fn waiting(&self) -> impl Iterator<Item = &'a ProvisionedPart> {
        self.parts.iter().copied().filter(|part| part.whose.is_waiting)
    }

    /// The newest request, unless it lacks some of the pods that wait.
    pub fn current(&self) -> Option<&'a Arc<ProvisioningRequest>> {
        self.requests
            .last()
            .copied()
            .filter(|request| self.waiting().all(|part| request.has_template(&part.template)))
    }
}

pub fn number(request: &ProvisioningRequest) -> u32 {
    request
        .metadata
        .name
        .as_deref()
        .and_then(|name| name.rsplit('-').next()?.parse().ok())
        .unwrap_or_default()
}

pub fn labels(template: &str) -> Value {
    json!({"jobset-barrier.dev/template": Fingerprint::<8>::of(template).to_string()})
}

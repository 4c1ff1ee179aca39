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
        provisioning::{ATOMIC, GKE_QUEUED, ProvisioningRequest},
    },
    workload::{catalog::Catalog, settings::Settings},
};
use serde_json::{Value, json};

use super::sample_pods::{SamplePods, required};
use crate::model::{config::PlannerConfig, jobset::Provisioning};

pub struct Provision {
    pub jobset: Arc<JobSet>,
    pub class: String,
    pub parameters: BTreeMap<String, String>,
    /// The newest is last.
    pub requests: Vec<Arc<ProvisioningRequest>>,
    parts: Vec<ProvisionedPart>,
}

/// The pods of a ReplicatedJob that has the setting, or of one of its slices.
pub struct ProvisionedPart {
    whose: Whose,
    /// The name has a fingerprint of `spec`, so a change while the JobSet was suspended makes a new template.
    pub template: String,
    pub spec: Value,
    pub count: u32,
    asked: String,
    has_accelerators: bool,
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
}

impl Provision {
    pub fn new(jobset: &Arc<JobSet>, class: &str, settings: &Settings, catalog: &Catalog) -> Self {
        let namespace = jobset.metadata.namespace.as_deref().unwrap_or_default();
        let all = catalog.provisioning_requests.in_namespace(namespace);
        let own = all.filter(|request| controller_uid(&request.metadata) == Some(uid(&jobset.metadata)));
        let mut requests: Vec<_> = own.cloned().map(Arc::new).collect();
        requests.sort_by_key(|request| number(request));
        let parameters = settings.provisioning_parameters.clone();
        Self { jobset: jobset.clone(), class: class.to_owned(), parameters, requests, parts: Vec::new() }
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
        let has_accelerators = sample.pod.spec.accelerators() > 0;
        self.parts.push(ProvisionedPart {
            whose,
            template,
            spec,
            count: sample.count,
            asked,
            has_accelerators,
        });
    }

    /// A class that grows one node group gets a request for each kind of pod. Beside pods with accelerators, it gets none
    /// for pods without, such as a launcher, which no such group is meant for.
    pub fn asks(&self) -> Vec<Ask<'_>> {
        let grows_one_group = [GKE_QUEUED, ATOMIC].contains(&self.class.as_str());
        let only_accelerators =
            self.class == GKE_QUEUED && self.parts.iter().any(|part| part.has_accelerators);
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for part in self.parts.iter().filter(|part| part.has_accelerators || !only_accelerators) {
            let kind = if self.class == GKE_QUEUED { &part.template } else { &part.asked };
            groups.entry(grows_one_group.then_some(kind)).or_default().push(part);
        }
        let ask = |parts: Vec<_>| {
            let is_for_it = |request: &&Arc<ProvisioningRequest>| {
                parts.iter().any(|it: &&ProvisionedPart| request.has_template(&it.template))
            };
            Ask { requests: self.requests.iter().filter(is_for_it).collect(), parts }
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
            Some(request) if request.is_booked() => Provisioning::Provided,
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

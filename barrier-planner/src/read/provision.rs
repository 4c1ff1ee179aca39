//! How far a gang's ProvisioningRequest has come. Its state is that of the requests themselves, which
//! are numbered, so a new leader needs nothing else.

use std::sync::Arc;

use barrier_core::Fingerprint;
use barrier_kube::{
    api::{
        jobset::JobSet,
        pod::{controller_uid, uid},
        provisioning::ProvisioningRequest,
    },
    workload::catalog::Catalog,
};
use serde_json::{Value, json};

use super::sample_pods::{SamplePods, required};
use crate::model::{config::PlannerConfig, jobset::Provisioning};

pub struct Provision {
    pub jobset: Arc<JobSet>,
    pub class: String,
    /// The newest is last.
    pub requests: Vec<Arc<ProvisioningRequest>>,
    /// The ReplicatedJobs that have the setting, and pods.
    parts: Vec<ProvisionedPart>,
}

pub struct ProvisionedPart {
    replicated_job: String,
    /// The name has a fingerprint of `spec`, so a change while the JobSet was suspended makes a new template.
    pub template: String,
    pub spec: Value,
    pub count: u32,
    /// None of its pods is past the gate.
    is_waiting: bool,
}

impl Provision {
    pub fn new(jobset: &Arc<JobSet>, class: &str, catalog: &Catalog) -> Self {
        let namespace = jobset.metadata.namespace.as_deref().unwrap_or_default();
        let all = catalog.provisioning_requests.in_namespace(namespace);
        let own = all.filter(|request| controller_uid(&request.metadata) == Some(uid(&jobset.metadata)));
        let mut requests: Vec<_> = own.cloned().map(Arc::new).collect();
        requests.sort_by_key(|request| number(request));
        Self { jobset: jobset.clone(), class: class.to_owned(), requests, parts: Vec::new() }
    }

    pub fn add(
        &mut self,
        replicated_job: &str,
        sample: &SamplePods,
        is_waiting: bool,
        config: &PlannerConfig,
    ) {
        let mut spec = sample.spec(&config.server, &[]);
        // Not of the image, which an upgrade changes.
        let asked = json!([
            spec["containers"][0]["resources"],
            spec["nodeSelector"],
            spec["tolerations"],
            spec["affinity"]
        ]);
        let template = format!(
            "{}-{replicated_job}-{}",
            self.jobset.unique_name(),
            Fingerprint::<4>::of(asked.to_string())
        );
        if sample.is_one_a_node() {
            let alike = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": labels(&template)}});
            spec["affinity"]["podAntiAffinity"] = required(json!([alike]));
        }
        self.parts.push(ProvisionedPart {
            replicated_job: replicated_job.to_owned(),
            template,
            spec,
            count: sample.count,
            is_waiting,
        });
    }

    pub fn state(&self) -> Provisioning {
        let is_waiting = self.waiting().next().is_some();
        match self.current() {
            Some(request) if request.ending().is_some() && !is_waiting => Provisioning::Lapsed,
            _ if !is_waiting => Provisioning::Provided,
            Some(request) if request.ending().is_none() && request.is_provisioned() => Provisioning::Provided,
            Some(request) if request.ending().is_none() => Provisioning::Pending,
            _ => Provisioning::Due,
        }
    }

    /// The request that a pod of this ReplicatedJob consumes. No autoscaler adds a node for a consumer, so
    /// a replacement in a running gang consumes none.
    pub fn consumed_by(&self, replicated_job: &str, has_started: bool) -> Option<Arc<ProvisioningRequest>> {
        let part = self.parts.iter().find(|part| part.replicated_job == replicated_job)?;
        let request =
            self.current().filter(|request| request.is_provisioned() && request.ending().is_none())?;
        (request.has_template(&part.template) && (part.is_waiting || !has_started)).then(|| request.clone())
    }

    pub fn waiting(&self) -> impl Iterator<Item = &ProvisionedPart> {
        self.parts.iter().filter(|part| part.is_waiting)
    }

    /// The newest request, unless it lacks some of the pods that wait.
    pub fn current(&self) -> Option<&Arc<ProvisioningRequest>> {
        self.requests.last().filter(|request| self.waiting().all(|part| request.has_template(&part.template)))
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

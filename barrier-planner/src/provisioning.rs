//! Asks for a gang's nodes with a ProvisioningRequest. Its state is that of the requests themselves, which
//! are numbered, so a new leader needs nothing else.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use barrier_core::{Fingerprint, Time, text::printable, time::Brief};
use barrier_kube::{
    api::{
        jobset::JobSet,
        names::ASKS_FOR,
        pod::{controller_uid, uid},
        provisioning::{PodSet, ProvisioningRequest, ProvisioningSpec, TemplateName},
        time::from_api,
    },
    request::{JobSetEvent, Request},
    workload::catalog::Catalog,
};
use kube::{ResourceExt, api::ObjectMeta};
use serde_json::{Value, json};

use crate::{admission::Provisioning, likeness::Likeness, rules::Rules, snapshot::Snapshot};

/// After a request has ended. It doubles with each, up to 32 times.
const FIRST_PAUSE: Duration = Duration::from_secs(10);

pub struct Provision {
    jobset: Arc<JobSet>,
    pub class: String,
    /// The newest is last.
    requests: Vec<Arc<ProvisioningRequest>>,
    /// The ReplicatedJobs that have the setting, and pods.
    parts: Vec<Part>,
}

struct Part {
    replicated_job: String,
    /// It has a fingerprint of `spec`, so a change while the JobSet was suspended makes a new template.
    template: String,
    spec: Value,
    count: u32,
    /// None of its pods is past the gate.
    is_waiting: bool,
}

/// What is to be done for one JobSet.
#[derive(Default)]
pub struct Changes {
    pub calls: Vec<Request>,
    /// For its status.
    pub note: Option<String>,
    pub event: Option<JobSetEvent>,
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

    pub fn add(&mut self, replicated_job: &str, likeness: &Likeness, is_waiting: bool, rules: &Rules) {
        let mut spec = likeness.spec(&rules.server, &[]);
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
        if likeness.is_one_a_node() {
            let alike = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": labels(&template)}});
            spec["affinity"]["podAntiAffinity"] = crate::likeness::required(json!([alike]));
        }
        self.parts.push(Part {
            replicated_job: replicated_job.to_owned(),
            template,
            spec,
            count: likeness.count,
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
    /// a replacement in a gang that runs is none.
    pub fn consumed_by(&self, replicated_job: &str, has_started: bool) -> Option<Arc<ProvisioningRequest>> {
        let part = self.parts.iter().find(|part| part.replicated_job == replicated_job)?;
        let request =
            self.current().filter(|request| request.is_provisioned() && request.ending().is_none())?;
        (request.has_template(&part.template) && (part.is_waiting || !has_started)).then(|| request.clone())
    }

    /// `has_all_pods` is false until its real pods have passed the namespace's quota.
    pub fn changes(&self, is_awaited: bool, has_all_pods: bool, now: Time) -> Changes {
        let earlier = self.requests.iter().rev().skip(1);
        let useless = earlier.filter(|request| request.ending().is_some() || !request.is_provisioned());
        let mut changes = Changes {
            calls: useless.cloned().map(Request::DeleteProvisioningRequest).collect(),
            ..Changes::default()
        };
        if !is_awaited || !has_all_pods {
            let is_unused = self.state() == Provisioning::Provided && self.waiting().next().is_some();
            let provided = self.current().filter(|_| is_unused);
            changes.note = provided
                .map(|request| format!("the ProvisioningRequest {} is provisioned", request.name_any()));
            return changes;
        }
        let Some(request) = self.current() else {
            changes.calls.push(self.creation());
            changes.note = Some("asking for its nodes with a ProvisioningRequest".into());
            return changes;
        };
        let name = request.name_any();
        let Some(ending) = request.ending() else {
            let progress = printable(request.progress().unwrap_or("no autoscaler has answered yet"), 400);
            changes.note = Some(format!("waits for the ProvisioningRequest {name}: {progress}"));
            return changes;
        };
        let pause = FIRST_PAUSE * (1 << number(request).saturating_sub(1).min(5));
        let note = format!(
            "the ProvisioningRequest {name} ended as {}: {}; asking again {} after that",
            ending.type_,
            printable(&ending.message, 400),
            Brief(pause)
        );
        changes.event = Some(JobSetEvent::warning(
            &self.jobset,
            "ProvisioningFailed",
            Fingerprint::<4>::of(uid(&request.metadata)).to_string(),
            note.clone(),
        ));
        changes.note = Some(note);
        changes
            .calls
            .extend((now.since(from_api(&ending.last_transition_time)) >= pause).then(|| self.creation()));
        changes
    }

    fn waiting(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().filter(|part| part.is_waiting)
    }

    /// The newest, unless pods wait that it is not for.
    fn current(&self) -> Option<&Arc<ProvisioningRequest>> {
        self.requests.last().filter(|request| self.waiting().all(|part| request.has_template(&part.template)))
    }

    fn creation(&self) -> Request {
        let metadata = |name: String| ObjectMeta {
            labels: Some([(ASKS_FOR.into(), uid(&self.jobset.metadata).into())].into()),
            ..self.jobset.owned_metadata(name)
        };
        let pod_set = |part: &Part| PodSet {
            pod_template_ref: TemplateName { name: part.template.clone() },
            count: part.count,
        };
        let template = |part: &Part| {
            let template = json!({"metadata": {"labels": labels(&part.template)}, "spec": part.spec});
            json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": metadata(part.template.clone()), "template": template})
        };
        let next = self.requests.last().map_or(0, |request| number(request)).saturating_add(1);
        let request = ProvisioningRequest {
            metadata: metadata(format!("{}-{next}", self.jobset.unique_name())),
            spec: ProvisioningSpec {
                provisioning_class_name: self.class.clone(),
                pod_sets: self.waiting().map(pod_set).collect(),
            },
            ..ProvisioningRequest::default()
        };
        Request::CreateProvisioningRequest {
            request: Arc::new(request),
            templates: self.waiting().map(template).collect(),
        }
    }
}

/// Those of JobSets that have ended or are suspended, and all that are pending after an uninstall. The garbage
/// collector deletes those of a deleted JobSet.
pub fn unneeded(snapshot: &Snapshot, is_retiring: bool) -> Vec<Request> {
    let idle =
        snapshot.workloads.iter().filter(|observed| !observed.is_candidate && observed.workload.has_jobset());
    let idle: BTreeSet<_> = idle.map(|observed| &*observed.id.uid).collect();
    let unneeded = snapshot.catalog.provisioning_requests.all().filter(|request| {
        controller_uid(&request.metadata)
            .is_some_and(|owner| idle.contains(owner) || (is_retiring && !request.is_provisioned()))
    });
    unneeded.cloned().map(Arc::new).map(Request::DeleteProvisioningRequest).collect()
}

fn number(request: &ProvisioningRequest) -> u32 {
    request
        .metadata
        .name
        .as_deref()
        .and_then(|name| name.rsplit('-').next()?.parse().ok())
        .unwrap_or_default()
}

fn labels(template: &str) -> Value {
    json!({"jobset-barrier.dev/template": Fingerprint::<8>::of(template).to_string()})
}

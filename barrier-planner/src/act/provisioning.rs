//! Creates and deletes a JobSet's ProvisioningRequests.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use barrier_core::{
    Fingerprint, Time,
    text::printable,
    time::{Brief, doubled},
};
use barrier_kube::{
    api::{
        names::ASKS_FOR,
        pod::{controller_uid, uid},
        provisioning::{PodSet, ProvisioningRequest, ProvisioningSpec, TemplateName},
        time::from_api,
    },
    call::{ApiCall, JobSetEvent},
};
use kube::{ResourceExt, api::ObjectMeta};
use serde_json::json;

use crate::{
    model::jobset::Provisioning,
    read::{
        provision::{Provision, ProvisionedPart, labels, number},
        snapshot::Snapshot,
    },
};

/// After a request has ended. It doubles with each, up to 32 times.
const FIRST_PAUSE: Duration = Duration::from_secs(10);

/// What is to be done for one JobSet.
#[derive(Default)]
pub struct Changes {
    pub calls: Vec<ApiCall>,
    /// For its status.
    pub note: Option<String>,
    pub event: Option<JobSetEvent>,
}

impl Provision {
    /// `has_all_pods` is false until its real pods have passed the namespace's quota.
    pub fn changes(&self, is_awaited: bool, has_all_pods: bool, now: Time) -> Changes {
        let earlier = self.requests.iter().rev().skip(1);
        let useless = earlier.filter(|request| request.ending().is_some() || !request.is_provisioned());
        let mut changes = Changes {
            calls: useless.cloned().map(ApiCall::DeleteProvisioningRequest).collect(),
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
        let pause = doubled(FIRST_PAUSE, number(request).saturating_sub(1), 5);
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

    fn creation(&self) -> ApiCall {
        let metadata = |name: String| ObjectMeta {
            labels: Some([(ASKS_FOR.into(), uid(&self.jobset.metadata).into())].into()),
            ..self.jobset.owned_metadata(name)
        };
        let pod_set = |part: &ProvisionedPart| PodSet {
            pod_template_ref: TemplateName { name: part.template.clone() },
            count: part.count,
        };
        let template = |part: &ProvisionedPart| {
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
        ApiCall::CreateProvisioningRequest {
            request: Arc::new(request),
            templates: self.waiting().map(template).collect(),
        }
    }
}

/// The requests of JobSets that have ended or are suspended, and all that are pending after an uninstall. The garbage
/// collector deletes those of a deleted JobSet.
pub fn unneeded(snapshot: &Snapshot, is_retiring: bool) -> Vec<ApiCall> {
    let idle =
        snapshot.workloads.iter().filter(|observed| !observed.is_candidate && observed.workload.has_jobset());
    let idle: BTreeSet<_> = idle.map(|observed| &*observed.id.uid).collect();
    let unneeded = snapshot.catalog.provisioning_requests.all().filter(|request| {
        controller_uid(&request.metadata)
            .is_some_and(|owner| idle.contains(owner) || (is_retiring && !request.is_provisioned()))
    });
    unneeded.cloned().map(Arc::new).map(ApiCall::DeleteProvisioningRequest).collect()
}

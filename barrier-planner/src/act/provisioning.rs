//! Creates and deletes a JobSet's ProvisioningRequests.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use barrier_core::{
    Fingerprint, Time,
    text::{printable, some_of},
    time::{Brief, doubled},
};
use barrier_kube::{
    api::{
        names::ASKS_FOR,
        pod::{controller_uid, uid},
        provisioning::{GKE_QUEUED, GKE_WARDEN, PodSet, ProvisioningRequest, ProvisioningSpec, TemplateName},
        time::from_api,
    },
    call::{ApiCall, JobSetEvent},
};
use kube::{ResourceExt, api::ObjectMeta};
use serde_json::json;

use crate::{
    model::jobset::Provisioning,
    read::{
        provision::{Ask, Provision, labels, number},
        snapshot::Snapshot,
    },
};

/// After a request has ended. It doubles with each.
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
        let asks = self.asks();
        // The newest stays, as the next one's number follows from it.
        let kept: BTreeSet<_> = asks
            .iter()
            .filter_map(|ask| ask.requests.last().copied())
            .chain(self.requests.last())
            .map(|it| number(it))
            .collect();
        let earlier = self.requests.iter().filter(|request| !kept.contains(&number(request)));
        let useless = earlier.filter(|request| !request.is_booked());
        let mut changes = Changes {
            calls: useless.cloned().map(ApiCall::DeleteProvisioningRequest).collect(),
            ..Changes::default()
        };
        let (mut last, mut notes) = (kept.last().copied().unwrap_or_default(), Vec::new());
        let mut waiting = asks.iter().filter(|ask| ask.waiting().next().is_some());
        if !is_awaited || !has_all_pods {
            let provided =
                waiting.next().and_then(Ask::current).filter(|_| self.state() == Provisioning::Provided);
            changes.note = provided
                .map(|request| format!("the ProvisioningRequest {} is provisioned", request.name_any()));
            return changes;
        }
        for ask in waiting.filter(|ask| ask.state() != Provisioning::Provided) {
            let (is_due, note) = self.follow(ask, asks.len(), &mut changes.event, now);
            notes.push(note);
            if is_due {
                last = last.saturating_add(1);
                changes.calls.push(self.creation(ask, last));
            }
        }
        notes.dedup();
        changes.note = (!notes.is_empty()).then(|| some_of(notes, 1));
        changes
    }

    /// Whether a new request is due for `ask`, which is one of `count`, and what the status says of it.
    fn follow(&self, ask: &Ask, count: usize, event: &mut Option<JobSetEvent>, now: Time) -> (bool, String) {
        let Some(request) = ask.current() else {
            return (true, "asking for its nodes with a ProvisioningRequest".into());
        };
        let name = request.name_any();
        let Some(ending) = request.ending() else {
            let progress = printable(request.progress().unwrap_or("no autoscaler has answered yet"), 400);
            return (false, format!("waits for the ProvisioningRequest {name}: {progress}"));
        };
        // Nodes that came and went while another request was pending were paid for in vain.
        let doublings = if request.is_provisioned() && count > 1 { 8 } else { 5 };
        let pause = doubled(FIRST_PAUSE, number(request).saturating_sub(1) / count as u32, doublings);
        let note = format!(
            "the ProvisioningRequest {name} ended as {}: {}; asking again {} after that",
            ending.type_,
            printable(&ending.message, 400),
            Brief(pause)
        );
        let occasion = Fingerprint::<4>::of(uid(&request.metadata)).to_string();
        *event = Some(JobSetEvent::warning(&self.jobset, "ProvisioningFailed", occasion, note.clone()));
        (now.since(from_api(&ending.last_transition_time)) >= pause, note)
    }

    fn creation(&self, ask: &Ask, number: u32) -> ApiCall {
        let metadata = |name: String| ObjectMeta {
            labels: Some([(ASKS_FOR.into(), uid(&self.jobset.metadata).into())].into()),
            ..self.jobset.owned_metadata(name)
        };
        let (mut pod_sets, mut templates) = (Vec::<PodSet>::new(), Vec::new());
        for part in ask.waiting() {
            if let Some(set) = pod_sets.iter_mut().find(|set| set.pod_template_ref.name == part.template) {
                set.count = set.count.saturating_add(part.sample.count);
                continue;
            }
            pod_sets.push(PodSet {
                pod_template_ref: TemplateName { name: part.template.clone() },
                count: part.sample.count,
            });
            let mut metadata = metadata(part.template.clone());
            metadata
                .labels
                .get_or_insert_default()
                .extend((self.class == GKE_QUEUED).then(|| (GKE_WARDEN.into(), "true".into())));
            let template = json!({"metadata": {"labels": labels(&part.template)}, "spec": part.spec});
            templates.push(json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": metadata, "template": template}));
        }
        let request = ProvisioningRequest {
            metadata: metadata(format!("{}-{number}", self.jobset.unique_name())),
            spec: ProvisioningSpec {
                provisioning_class_name: self.class.clone(),
                pod_sets,
                parameters: self.parameters.clone(),
            },
            ..ProvisioningRequest::default()
        };
        ApiCall::CreateProvisioningRequest {
            request: Arc::new(request),
            templates: templates.into_iter().collect(),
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

//! The calls to the API server that a coordinator or the planner asks for, and their answers.
//! Only some of a plan's writes are ever sent, so each patch is built on demand.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm};
use kube::{ResourceExt, api::ObjectMeta};
use serde_json::{Value, json};

use crate::{
    admission::Claim,
    api::{
        barrier::{BarrierRecord, BarrierStatus},
        job::Job,
        jobset::JobSet,
        ledger::BarrierLedger,
        names::{OWNER, SCHEDULING_GATE, STATUS_TAINT, upstream},
        node::{Marks, Node},
        pod::Pod,
        provisioning::{GKE_SELECTOR, GKE_TAINT, ProvisioningRequest},
    },
    fenced::Step,
    retry::Failure,
};

/// A write to a Job, a pod or a Barrier names its UID, and so never hits a successor of the same name.
#[derive(Clone, Debug)]
pub enum ApiCall {
    Record(Step<BarrierRecord>),
    Ledger(Step<BarrierLedger>),
    /// Without `barrier_uid`, the Barrier is created first.
    WriteStatus {
        jobset: Arc<JobSet>,
        barrier_uid: Option<String>,
        status: Arc<BarrierStatus>,
    },
    ChangeJob(Arc<Job>, JobChange),
    DeletePod(Arc<Pod>),
    /// Detaches it from its Job and then deletes it, which spends none of the Job's `backoffLimit`.
    ReplacePod(Arc<Pod>),
    /// The first half of that. Its command runs on.
    DetachPod(Arc<Pod>),
    /// Removes it without a word from its kubelet.
    ForceDeletePod(Arc<Pod>),
    /// Takes it out of DNS.
    UnlistPod(Arc<Pod>),
    UngatePod(UngatePod),
    MarkNode(MarkNode),
    CreatePlaceholder(Placeholder),
    /// After the PodTemplates that it names, each of which may exist already.
    CreateProvisioningRequest {
        request: Arc<ProvisioningRequest>,
        templates: Vec<Value>,
    },
    DeleteProvisioningRequest(Arc<ProvisioningRequest>),
    /// Reads the labels of the object that owns the JobSet.
    ReadOwner(Arc<JobSet>),
    /// Asks the API server itself, and no cache, whether the JobSet exists.
    FindJobSet(Arc<JobSet>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobChange {
    /// Sets a deadline that has passed.
    Fail,
    /// Spends no restart, where deleting its pods would spend its `backoffLimit`.
    Delete,
    /// The same, unless it has changed since it was seen, and so may have results by now.
    Yield,
    /// Yields it behind our finalizer. It first lets go of its pods, as it would count their deletion as failures.
    Park,
    Unpark,
    /// Changes an annotation to this second, so that its controller tries again at once.
    Nudge(u64),
}

#[derive(Debug)]
pub struct Reply {
    pub request: ApiCall,
    pub result: Result<Response, Failure>,
}

#[derive(Debug)]
pub enum Response {
    Done,
    Record(Box<BarrierRecord>),
    Ledger(Box<BarrierLedger>),
    Labels(BTreeMap<String, String>),
    /// A read found no such object.
    Absent,
}

/// An Event about a JobSet. Those of one reason and `occasion` are recorded once, even by different leaders.
#[derive(Clone, Debug)]
pub struct JobSetEvent {
    pub jobset: Arc<JobSet>,
    pub severity: Severity,
    pub reason: &'static str,
    pub occasion: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Normal,
    Warning,
}

impl JobSetEvent {
    pub fn warning(jobset: &Arc<JobSet>, reason: &'static str, occasion: String, message: String) -> Self {
        Self { jobset: jobset.clone(), severity: Severity::Warning, reason, occasion, message }
    }
}

impl ApiCall {
    /// The object that it is about, as that was last seen.
    pub fn object(&self) -> &ObjectMeta {
        match self {
            Self::Record(step) => &step.object.metadata,
            Self::Ledger(step) => &step.object.metadata,
            Self::WriteStatus { jobset, .. } | Self::ReadOwner(jobset) | Self::FindJobSet(jobset) => {
                &jobset.metadata
            }
            Self::ChangeJob(job, _) => &job.metadata,
            Self::DeletePod(pod)
            | Self::ReplacePod(pod)
            | Self::DetachPod(pod)
            | Self::ForceDeletePod(pod)
            | Self::UnlistPod(pod)
            | Self::UngatePod(UngatePod { pod, .. }) => &pod.metadata,
            Self::MarkNode(mark) => &mark.node.metadata,
            Self::CreatePlaceholder(placeholder) => &placeholder.metadata,
            Self::CreateProvisioningRequest { request, .. } | Self::DeleteProvisioningRequest(request) => {
                &request.metadata
            }
        }
    }

    /// Like `cannot fail the Job train-w-0: forbidden`.
    pub fn explain(&self, failure: &Failure) -> String {
        let action = match self {
            Self::Record(_) => "store the BarrierRecord",
            Self::Ledger(_) => "store the BarrierLedger",
            Self::WriteStatus { .. } => "write the Barrier",
            Self::ChangeJob(_, JobChange::Fail) => "fail the Job",
            Self::ChangeJob(_, JobChange::Delete | JobChange::Yield | JobChange::Park) => "delete the Job",
            Self::ChangeJob(_, JobChange::Unpark | JobChange::Nudge(_)) => "patch the Job",
            Self::DeletePod(_) => "delete the pod",
            Self::ReplacePod(_) | Self::DetachPod(_) => "replace the pod",
            Self::ForceDeletePod(_) => "force-delete the pod",
            Self::UnlistPod(_) => "remove the DNS name of the pod",
            Self::UngatePod(_) => "lift the scheduling gate of the pod",
            Self::MarkNode(_) => "mark the node",
            Self::CreatePlaceholder(_) => "create the placeholder pod",
            Self::CreateProvisioningRequest { .. } => "create the ProvisioningRequest",
            Self::DeleteProvisioningRequest(_) => "delete the ProvisioningRequest",
            Self::ReadOwner(_) => "read the owner of the JobSet",
            Self::FindJobSet(_) => "look for the JobSet",
        };
        format!("cannot {action} {}: {}", self.object().name.as_deref().unwrap_or_default(), failure.message)
    }
}

/// A claimed domain, and how that shows on its nodes.
#[derive(Debug)]
pub struct Destination {
    pub claim: Claim,
    pub marks: Marks,
}

/// A pod to let through to the scheduler.
#[derive(Clone, Debug)]
pub struct UngatePod {
    pub pod: Arc<Pod>,
    pub to: Option<Arc<Destination>>,
    pub consumes: Option<Arc<ProvisioningRequest>>,
    /// It is to tolerate the nodes of GKE's flex-start, even if it consumes no request.
    pub is_flex_start: bool,
    /// The nodes to keep it off.
    pub avoids: Arc<[String]>,
    /// A node that it is to get only if no other will do.
    pub last_choice: Option<String>,
}

/// A pod to create.
#[derive(Clone, Debug)]
pub struct Placeholder {
    pub metadata: Box<ObjectMeta>,
    pub spec: Arc<Value>,
}

impl Placeholder {
    pub fn object(&self) -> Value {
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": self.metadata, "spec": *self.spec})
    }
}

/// A node whose marks are wrong.
#[derive(Clone, Debug)]
pub struct MarkNode {
    pub node: Arc<Node>,
    pub marks: Option<Arc<Marks>>,
}

impl UngatePod {
    /// The mark that its domain's nodes must have first.
    pub fn after(&self) -> Option<&str> {
        self.to.as_ref().map(|to| to.marks.owner.as_str())
    }

    /// Takes our gate off the pod, and sends it to its domain in the same write.
    pub fn patch(&self) -> json_patch::Patch {
        let pod = &self.pod;
        let gate = format!("/spec/schedulingGates/{}", pod.spec.gate().unwrap_or_default());
        let mut operations = vec![
            json!({"op": "test", "path": "/metadata/uid", "value": pod.uid()}),
            json!({"op": "test", "path": format!("{gate}/name"), "value": SCHEDULING_GATE}),
            json!({"op": "remove", "path": gate}),
        ];
        let (mut selector, mut tolerations) = (pod.spec.node_selector.clone(), Vec::new());
        if let Some(Destination { claim, marks, .. }) = self.to.as_deref() {
            selector.insert(claim.key.clone(), claim.value.clone());
            // Whichever taint is in use, so that a change of that keeps no pod out of its own domain.
            tolerations.extend(
                [OWNER, STATUS_TAINT]
                    .map(|key| json!({"key": key, "value": marks.taint_value(), "effect": "NoSchedule"})),
            );
        } else if let Some(label) = self.consumes.as_ref().and_then(|request| request.node_label()) {
            selector.entry(GKE_SELECTOR.into()).or_insert(label.clone());
        }
        tolerations.extend(
            self.is_flex_start
                .then(|| json!({"key": GKE_TAINT, "operator": "Exists", "effect": "NoSchedule"})),
        );
        if self.to.is_some() || selector != pod.spec.node_selector {
            operations.push(json!({"op": "add", "path": "/spec/nodeSelector", "value": selector}));
        }
        if !tolerations.is_empty() {
            let all: Vec<_> =
                pod.spec.tolerations.iter().map(|theirs| json!(theirs)).chain(tolerations).collect();
            operations.push(json!({"op": "add", "path": "/spec/tolerations", "value": all}));
        }
        if let Some(request) = &self.consumes {
            let class = request.spec.provisioning_class_name.clone();
            for (key, value) in
                [(upstream::CONSUMES_REQUEST, request.name_any()), (upstream::PROVISIONING_CLASS, class)]
            {
                let path = format!("/metadata/annotations/{}", key.replace('/', "~1"));
                operations.push(json!({"op": "add", "path": path, "value": value}));
            }
        }
        operations.extend(self.node_affinity());
        serde_json::from_value(operations.into()).unwrap_or_default()
    }

    fn node_affinity(&self) -> Vec<Value> {
        let add = |(path, value): (&str, Value)| json!({"op": "add", "path": format!("/spec/affinity{path}"), "value": value});
        let additions = Vec::from_iter(self.exclusion().into_iter().chain(self.preference()));
        let affinity = &self.pod.spec.affinity;
        let parents = [("", affinity.is_set), ("/nodeAffinity", affinity.node_affinity.is_set)];
        let absent = parents.into_iter().filter(|(_, is_set)| !is_set && !additions.is_empty());
        absent.map(|(path, _)| (path, json!({}))).chain(additions.clone()).map(add).collect()
    }

    fn preference(&self) -> Option<(&'static str, Value)> {
        let term =
            json!({"weight": 100, "preference": {"matchFields": [any_node_but(self.last_choice.as_ref()?)]}});
        Some(match self.pod.spec.affinity.node_affinity.preferred {
            Some(_) => ("/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution/-", term),
            None => ("/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution", json!([term])),
        })
    }

    /// While a pod is gated, each term of its required node affinity may gain requirements.
    fn exclusion(&self) -> Option<(&'static str, Value)> {
        self.avoids.first()?;
        let affinity = &self.pod.spec.affinity;
        let required = affinity.node_affinity.required.as_ref();
        let mut terms = required.map_or(vec![Default::default()], |it| it.node_selector_terms.clone());
        // A term with no requirement matches no node, and must stay so.
        let has_requirement = |term: &NodeSelectorTerm| {
            [&term.match_expressions, &term.match_fields].into_iter().flatten().any(|list| !list.is_empty())
        };
        for term in terms.iter_mut().filter(|term| required.is_none() || has_requirement(term)) {
            term.match_fields
                .get_or_insert_default()
                .extend(self.avoids.iter().map(|node| any_node_but(node)));
        }
        Some((
            "/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution",
            json!({"nodeSelectorTerms": terms}),
        ))
    }
}

/// A requirement on a field has exactly one value.
fn any_node_but(node: &str) -> NodeSelectorRequirement {
    NodeSelectorRequirement {
        key: "metadata.name".into(),
        operator: "NotIn".into(),
        values: Some(vec![node.into()]),
    }
}

impl MarkNode {
    /// The mark that it is to have.
    pub fn owner(&self) -> Option<&str> {
        self.marks.as_ref().map(|marks| marks.owner.as_str())
    }

    pub fn patch(&self) -> Value {
        self.node.patch_for(self.marks.as_deref())
    }
}

//! Nodes, and the marks that we put on claimed ones.

use std::sync::{Arc, OnceLock};

use barrier_core::Fingerprint;
use k8s_openapi::api::core::v1::Taint;
use kube::{Resource, ResourceExt, api::ObjectMeta};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    health::{self, BadCondition},
    job::{Condition, holds},
    names::{CLAIMED_BY, OWNER, SET_NAMESPACED_JOB, STATUS_TAINT, upstream},
    pod::{Amounts, keep_only},
    shape::resources,
    time::from_api,
};
use crate::capacity;

/// Tells our copy of JobSet's taint from one that an operator set. Its pods tolerate any value.
const OUR_VALUE: &str = "jobset-barrier";
const SOFT: &str = "PreferNoSchedule";

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = "k8s_openapi::api::core::v1::Node")]
#[serde(default)]
pub struct Node {
    pub metadata: ObjectMeta,
    spec: NodeSpec,
    status: NodeStatus,
    #[serde(skip)]
    facts: OnceLock<Arc<capacity::Node>>,
    /// Set by [`Self::note_health`].
    #[serde(skip)]
    pub bad_condition: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    allocatable: Amounts,
    conditions: Vec<Condition>,
}

/// How a claim shows on its nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct Marks {
    /// Short enough for a label.
    pub owner: String,
    pub claimed_by: String,
    /// For JobSet's node-selector strategy.
    pub namespaced_job: Option<String>,
    pub taint: Option<Taint>,
}

impl Marks {
    /// Gives it a taint of this key, which keeps other pods out if `is_closed`, and else only discourages them.
    pub fn tainted(self, key: &str, is_closed: bool) -> Self {
        let mut taint = match self.namespaced_job {
            Some(_) if key == OWNER => no_schedule(upstream::NO_SCHEDULE, OUR_VALUE),
            _ => no_schedule(key, &self.taint_value()),
        };
        if !is_closed {
            taint.effect = SOFT.into();
        }
        Self { taint: Some(taint), ..self }
    }

    /// It names nobody, as the scheduler quotes it to the tenants whose pods it keeps out.
    pub fn taint_value(&self) -> String {
        Fingerprint::<8>::of(&self.owner).to_string()
    }
}

/// Why a node runs no pod, or may not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeTrouble {
    /// Its kubelet has stopped reporting, so its pods can never finish terminating.
    pub is_unreachable: bool,
    /// Somebody has said that nothing runs there, by deleting it or by the taint `out-of-service`.
    pub is_fenced: bool,
    pub message: String,
}

/// What a coordinator is told of a node that has one of its pods.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeState {
    pub trouble: Option<NodeTrouble>,
    pub flaws: NodeFlaws,
}

/// Why a pod that runs on a node might not be put there again.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeFlaws {
    pub bad_condition: Option<String>,
    /// Those that keep pods out. A cordon is among them at once.
    pub taints: Vec<capacity::Taint>,
}

impl Node {
    /// Call before [`Self::trim`], which drops the conditions.
    pub fn note_health(&mut self, bad: &[BadCondition]) {
        self.bad_condition = health::find_bad(&self.status.conditions, bad);
    }

    pub fn state(&self) -> NodeState {
        let cordon = self.spec.unschedulable.then(|| no_schedule(upstream::UNSCHEDULABLE, ""));
        let taints = repelling(cordon.iter().chain(&self.spec.taints));
        NodeState {
            trouble: self.trouble(),
            flaws: NodeFlaws { bad_condition: self.bad_condition.clone(), taints },
        }
    }

    /// Drops what nothing reads. All its labels stay in [`Self::facts`], and only ours in its metadata.
    pub fn trim(&mut self) {
        self.facts();
        keep_only(&mut self.metadata.labels, &[OWNER, upstream::NAMESPACED_JOB]);
        keep_only(&mut self.metadata.annotations, &[CLAIMED_BY, SET_NAMESPACED_JOB]);
        self.status.allocatable = Amounts::new();
        self.status.conditions.retain(|condition| condition.kind == "Ready");
        self.status.conditions.shrink_to_fit();
    }

    /// As it would be without our marks.
    pub fn facts(&self) -> Arc<capacity::Node> {
        let read = || {
            Arc::new(capacity::Node {
                name: self.name_any(),
                labels: self.labels().clone().into_iter().collect(),
                taints: repelling(&self.spec.taints),
                allocatable: resources(&self.status.allocatable),
                usable: !self.spec.unschedulable && holds(&self.status.conditions, &["Ready"]).is_some(),
                created: self.metadata.creation_timestamp.as_ref().map(from_api).unwrap_or_default(),
            })
        };
        self.facts.get_or_init(read).clone()
    }

    /// What its Ready condition says, unless it is ready.
    pub fn why_not_ready(&self) -> Option<&str> {
        let ready = self.status.conditions.iter().find(|condition| condition.kind == "Ready");
        ready.map_or(Some(""), |ready| (ready.status != "True").then_some(&ready.message))
    }

    pub fn trouble(&self) -> Option<NodeTrouble> {
        let message = self.why_not_ready()?.to_owned();
        let is_unreachable =
            self.status.conditions.iter().any(|it| it.kind == "Ready" && it.status == "Unknown");
        let is_fenced = self.spec.taints.iter().any(|taint| taint.key == upstream::OUT_OF_SERVICE);
        Some(NodeTrouble { is_unreachable, is_fenced, message })
    }

    /// JobSet's `namespaced-job` label, if somebody else set it.
    pub fn reserved_by_hand(&self) -> Option<&String> {
        self.labels()
            .get(upstream::NAMESPACED_JOB)
            .filter(|job| self.annotations().get(SET_NAMESPACED_JOB) != Some(job))
    }

    /// The JobSet that its marks name, as NAMESPACE/NAME.
    pub fn claimed_for(&self) -> Option<&str> {
        self.annotations().get(CLAIMED_BY)?.split(' ').next()
    }

    /// Its claim lets other pods in.
    pub fn has_soft_taint(&self) -> bool {
        self.spec.taints.iter().any(|taint| is_ours(taint) && taint.effect == SOFT)
    }

    /// What stays once no server places pods. Those under JobSet's node-selector strategy can go nowhere but to nodes
    /// with their label, so that stays while their JobSet `is_live`.
    pub fn marks_to_keep(&self, is_live: impl Fn(&str) -> bool) -> Option<Marks> {
        self.claimed_for().filter(|jobset| is_live(jobset))?;
        Some(Marks {
            owner: self.labels().get(OWNER)?.clone(),
            claimed_by: self.annotations().get(CLAIMED_BY)?.clone(),
            namespaced_job: Some(self.annotations().get(SET_NAMESPACED_JOB)?.clone()),
            taint: None,
        })
    }

    /// Whether it has exactly `marks` of ours.
    pub fn bears(&self, marks: Option<&Marks>) -> bool {
        let [labels, annotations] = self.entries_for(marks);
        labels.iter().all(|&(key, value)| self.labels().get(key) == value)
            && annotations.iter().all(|&(key, value)| self.annotations().get(key) == value)
            && self.spec.taints.iter().filter(|taint| is_ours(taint)).eq(&self.taint_for(marks))
    }

    /// A merge patch that makes that so.
    pub fn patch_for(&self, marks: Option<&Marks>) -> Value {
        let theirs = self.spec.taints.iter().filter(|taint| !is_ours(taint)).cloned();
        let taints: Vec<_> = theirs.chain(self.taint_for(marks)).collect();
        let [labels, annotations] = self
            .entries_for(marks)
            .map(|entries| entries.into_iter().map(|(key, value)| (key, json!(value))).collect::<Value>());
        // Taints are one list, so the version keeps us from overwriting a change to it.
        let metadata =
            json!({"resourceVersion": self.resource_version(), "labels": labels, "annotations": annotations});
        json!({"metadata": metadata, "spec": {"taints": taints}})
    }

    /// Labels, then annotations.
    fn entries_for<'a>(&'a self, marks: Option<&'a Marks>) -> [[(&'static str, Option<&'a String>); 2]; 2] {
        let by_hand = self.reserved_by_hand();
        let job = marks.and_then(|marks| marks.namespaced_job.as_ref()).filter(|_| by_hand.is_none());
        [
            [(OWNER, marks.map(|marks| &marks.owner)), (upstream::NAMESPACED_JOB, job.or(by_hand))],
            [(CLAIMED_BY, marks.map(|marks| &marks.claimed_by)), (SET_NAMESPACED_JOB, job)],
        ]
    }

    /// `None` also if somebody else has set the same one.
    fn taint_for(&self, marks: Option<&Marks>) -> Option<Taint> {
        let ours = marks?.taint.clone()?;
        let mut theirs = self.spec.taints.iter().filter(|taint| !is_ours(taint));
        theirs.all(|theirs| (&theirs.key, &theirs.effect) != (&ours.key, &ours.effect)).then_some(ours)
    }
}

/// The taints that keep pods out, other than ours.
pub(super) fn repelling<'a>(taints: impl IntoIterator<Item = &'a Taint>) -> Vec<capacity::Taint> {
    let taint = |taint: &Taint| capacity::Taint {
        key: taint.key.clone(),
        value: taint.value.clone().unwrap_or_default(),
        effect: taint.effect.clone(),
    };
    taints.into_iter().filter(|taint| taint.effect != SOFT && !is_ours(taint)).map(taint).collect()
}

fn is_ours(taint: &Taint) -> bool {
    [OWNER, STATUS_TAINT].contains(&taint.key.as_str())
        || (taint.key == upstream::NO_SCHEDULE && taint.value.as_deref() == Some(OUR_VALUE))
}

fn no_schedule(key: &str, value: &str) -> Taint {
    Taint { key: key.into(), value: Some(value.into()), effect: "NoSchedule".into(), time_added: None }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    fn mark(node: &Value, marks: Option<&Marks>) -> Value {
        let read = |node: &Value| serde_json::from_value::<Node>(node.clone()).unwrap();
        let mut marked = node.clone();
        json_patch::merge(&mut marked, &read(node).patch_for(marks));
        assert!(!read(node).bears(marks) && read(&marked).bears(marks));
        marked
    }

    #[test]
    fn marks_come_and_go_and_those_of_others_stay() {
        for theirs in ["pool: a", "alpha.jobset.sigs.k8s.io/namespaced-job: by_hand"] {
            let taints = "[{key: alpha.jobset.sigs.k8s.io/no-schedule, value: 'true', effect: NoSchedule}]";
            let node: Value = yaml(&format!(
                "{{metadata: {{labels: {{{theirs}}}, annotations: {{}}}}, spec: {{taints: {taints}}}}}"
            ));
            for (namespaced_job, taint_count) in [(None, 2), (Some("ns_job".to_owned()), 1)] {
                let marks = Marks {
                    owner: "o".into(),
                    claimed_by: "ns/train w-0".into(),
                    namespaced_job,
                    taint: None,
                }
                .tainted(OWNER, true);
                let marked = mark(&node, Some(&marks));
                assert_eq!(
                    (
                        &marked["metadata"]["labels"][OWNER],
                        marked["spec"]["taints"].as_array().unwrap().len()
                    ),
                    (&json!("o"), taint_count)
                );
                assert_eq!(mark(&marked, None), node);
            }
        }
    }

    #[test]
    fn a_change_of_the_taints_key_or_effect_leaves_only_the_new_one_which_names_nobody() {
        let marks =
            Marks { owner: "secret".into(), claimed_by: "x".into(), namespaced_job: None, taint: None };
        let closed = mark(&json!({}), Some(&marks.clone().tainted(OWNER, true)));
        let taints = mark(&closed, Some(&marks.tainted(STATUS_TAINT, false)))["spec"]["taints"].take();
        let key = "status-taint.cluster-autoscaler.kubernetes.io/jobset-barrier";
        assert_eq!(taints, json!([{"key": key, "value": taints[0]["value"], "effect": "PreferNoSchedule"}]));
        assert!(!taints.to_string().contains("secret"));
    }

    #[test]
    fn taints_can_be_turned_off() {
        let marks = Marks { owner: "o".into(), claimed_by: "x".into(), namespaced_job: None, taint: None };
        assert_eq!(mark(&json!({}), Some(&marks))["spec"]["taints"], json!([]));
    }
}

//! The placeholders of one owner: what they look like, and when they are made again.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use barrier_core::{Fingerprint, Time};
use barrier_kube::{
    api::{
        names::{ASKS_FOR, NAMED_DOMAIN, OWNER, PLACEHOLDER_OF, REVISION, STATUS_TAINT, upstream},
        pod::Pod,
    },
    call::{ApiCall, Placeholder},
    capacity::{Operator, Requirement},
};
use kube::{ResourceExt, api::ObjectMeta};
use serde_json::{Value, json};

use crate::{
    act::outcome::Outcome,
    model::{
        config::PlannerConfig,
        node_demand::{NodeDemand, Target},
    },
    read::{
        node_index::NodeIndex,
        placeholders::{PRIORITY, created, named_domain},
        sample_pods::{SamplePods, required},
    },
};

const CLASS: &str = "jobset-barrier-placeholder";
/// For tenants whose own priority is lower still.
const LOWEST_CLASS: &str = "jobset-barrier-placeholder-lowest";
/// The label that the placeholders of one owner share, and the one that tells their shapes apart.
const GROUP: &str = "jobset-barrier.dev/placeholder-group";
const SHAPE: &str = "jobset-barrier.dev/placeholder-shape";
/// A placeholder that a kubelet rejects is not made again more often than this.
const SHORTEST_LIFE: Duration = Duration::from_secs(10);
/// Nor is a Pending one whose list of domains is out of date. Cluster Autoscaler passes over new pods.
const REFRESH_AFTER: Duration = Duration::from_secs(60);

/// What is to be done for one JobSet.
#[derive(Default)]
pub struct Changes {
    pub deletions: Vec<ApiCall>,
    pub creations: Vec<ApiCall>,
    /// For its status.
    pub note: Option<String>,
}

pub fn samples(outcome: &Outcome, demand: &NodeDemand) -> Vec<SamplePods> {
    let mut samples = outcome.inventory.samples(&demand.owner).to_vec();
    if let Target::Room { pods, .. } = demand.target {
        samples.iter_mut().for_each(|sample| sample.count = sample.count.min(pods));
    }
    samples
}

pub struct Group<'a> {
    pub outcome: &'a Outcome,
    pub demand: &'a NodeDemand,
    pub existing: Vec<&'a Arc<Pod>>,
    /// The domain that they are to ask for by name, in place of attracting each other.
    pub named: Option<String>,
    /// How many of them there may be for now.
    pub most: usize,
}

impl Group<'_> {
    /// The domain that the placeholders name, or are bound in.
    pub fn domain<'a>(&'a self, index: &'a NodeIndex) -> Option<&'a String> {
        let bound_in = |pod: &&Arc<Pod>| index.nodes[index.node_of(pod)?].labels.get(&self.demand.key);
        named_domain(&self.existing).or_else(|| self.existing.iter().find_map(bound_in))
    }

    /// That domain, unless they are to leave it.
    pub fn open_domain<'a>(&'a self, index: &'a NodeIndex) -> Option<&'a String> {
        let Target::Domain(choice) = &self.demand.target else { return None };
        self.domain(index).filter(|value| choice.is_open(value) && !choice.given_up.contains(value))
    }

    pub fn reconcile(
        &self,
        changes: &mut Changes,
        may_create: bool,
        index: &NodeIndex,
        config: &PlannerConfig,
        now: Time,
    ) {
        let (mut wanted, mut revisions) = (BTreeMap::new(), BTreeSet::new());
        let prefix =
            format!("{}-{}", self.outcome.candidate.workload.jobset().unique_name(), self.demand.owner);
        for (number, sample) in samples(self.outcome, self.demand).iter().enumerate() {
            let spec = Arc::new(self.spec(sample, number, config));
            let revision = Fingerprint::<8>::of(spec.to_string()).to_string();
            for _ in 0..(self.most - wanted.len()).min(sample.count as usize) {
                wanted.insert(format!("{prefix}-{}", wanted.len()), (spec.clone(), number, revision.clone()));
            }
            revisions.insert(revision);
        }

        let node = self.existing.iter().find_map(|pod| index.node_of(pod)).map(|node| &*index.nodes[node]);
        // They leave a domain together, or those that stayed would attract the new ones.
        let current = self.domain(index);
        let starts_over = match (&self.demand.target, &self.named) {
            (Target::Room { .. } | Target::Keep { .. }, _) => false,
            (Target::Domain(_), Some(named)) => !self.existing.is_empty() && current != Some(named),
            (Target::Domain(_), None) => current.is_some() && self.open_domain(index).is_none(),
        };
        for &pod in &self.existing {
            let is_wanted = wanted.remove(&pod.name_any()).is_some();
            let is_current = pod.annotations().get(REVISION).is_some_and(|it| revisions.contains(it));
            let is_stale = || {
                now.since(created(pod)) >= REFRESH_AFTER
                    || node.is_some_and(|node| !pod.spec.shape().selects(node))
            };
            let is_to_be_replaced = match pod.spec.node_name {
                Some(_) => self.is_spent(pod, index, now),
                None => !is_current && is_stale(),
            };
            if starts_over || !is_wanted || is_to_be_replaced {
                changes.deletions.push(ApiCall::DeletePod(pod.clone()));
            }
        }
        if may_create && !starts_over {
            changes.creations.extend(wanted.into_iter().map(|(name, (spec, number, revision))| {
                ApiCall::CreatePlaceholder(Placeholder {
                    metadata: Box::new(self.metadata(name, number, revision, config)),
                    spec,
                })
            }));
        }
    }

    /// For a bound placeholder. One on a node that is lost or cordoned asks for nothing, and holds nothing of use.
    fn is_spent(&self, pod: &Pod, index: &NodeIndex, now: Time) -> bool {
        let is_of_use = index.node_of(pod).is_some_and(|node| {
            let node = &index.nodes[node];
            node.usable && pod.spec.shape().untolerated(node).is_none()
        });
        // Once room has come, it is for the real pod.
        now.since(created(pod)) >= SHORTEST_LIFE
            && (!is_of_use || matches!(self.demand.target, Target::Room { .. }))
    }

    fn label(&self) -> String {
        Fingerprint::<12>::of(format!("{}/{}", self.outcome.candidate.id.uid, self.demand.owner)).to_string()
    }

    fn metadata(&self, name: String, shape: usize, revision: String, config: &PlannerConfig) -> ObjectMeta {
        let candidate = &self.outcome.candidate;
        let labels = [
            ("app.kubernetes.io/name", CLASS.to_owned()),
            (ASKS_FOR, candidate.id.uid.to_string()),
            (GROUP, self.label()),
            (SHAPE, shape.to_string()),
        ];
        let annotations = [
            (PLACEHOLDER_OF, format!("{} {}", candidate.name(), self.demand.owner)),
            (REVISION, revision),
            ("karpenter.sh/do-not-disrupt", "true".into()),
            ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false".into()),
            ("sidecar.istio.io/inject", "false".into()),
        ];
        let annotations =
            annotations.into_iter().chain(self.named.clone().map(|value| (NAMED_DOMAIN, value)));
        ObjectMeta {
            name: Some(name),
            namespace: Some(config.server.namespace.clone()),
            labels: Some(labels.map(|(key, value)| (key.to_owned(), value)).into()),
            annotations: Some(annotations.map(|(key, value)| (key.to_owned(), value)).collect()),
            owner_references: config.server.owner.clone().map(|owner| vec![owner]),
            ..ObjectMeta::default()
        }
    }

    fn spec(&self, sample: &SamplePods, shape: usize, config: &PlannerConfig) -> Value {
        let (key, group) = (&self.demand.key, self.label());
        let operators = match (&self.demand.target, &self.named) {
            (Target::Room { value, .. } | Target::Keep { value }, _) | (_, Some(value)) => {
                [Some(Operator::In(vec![value.clone()])), None]
            }
            (Target::Domain(choice), None) => {
                let barred = [&choice.taken[..], &choice.given_up].concat();
                [
                    (!choice.allowed.is_empty()).then(|| Operator::In(choice.allowed.clone())),
                    (!barred.is_empty()).then_some(Operator::NotIn(barred)),
                ]
            }
        };
        let domains =
            operators.into_iter().flatten().map(|operator| Requirement { key: Some(key.clone()), operator });
        let mut spec = sample.spec(&config.server, &Vec::from_iter(domains));

        let term = |key: &str, selector: Value| json!({"topologyKey": key, "labelSelector": selector});
        let mut repelled = Vec::new();
        if matches!(self.demand.target, Target::Domain(_)) && self.named.is_none() {
            spec["affinity"]["podAffinity"] =
                required(json!([term(key, json!({"matchLabels": {GROUP: group}}))]));
            // Not those of other JobSets: one that can never start would keep a pool from growing for the rest.
            let others = json!([{"key": GROUP, "operator": "NotIn", "values": [group]}]);
            let jobset = json!({ASKS_FOR: *self.outcome.candidate.id.uid});
            repelled.push(term(key, json!({"matchLabels": jobset, "matchExpressions": others})));
        }
        if sample.is_one_a_node() {
            repelled.push(term(
                "kubernetes.io/hostname",
                json!({"matchLabels": {GROUP: group, SHAPE: shape.to_string()}}),
            ));
        }
        spec["affinity"]["podAntiAffinity"] = required(repelled.into());

        // An autoscaler's template may be a copy of a claimed node. Claimed domains are barred by name.
        let marks =
            [OWNER, STATUS_TAINT, upstream::NO_SCHEDULE].map(|key| json!({"key": key, "operator": "Exists"}));
        spec["tolerations"]
            .as_array_mut()
            .into_iter()
            .for_each(|tolerations| tolerations.extend(marks.clone()));
        spec["priorityClassName"] =
            if sample.pod.spec.priority >= PRIORITY { CLASS } else { LOWEST_CLASS }.into();
        spec["imagePullSecrets"] =
            config.server.pull_secrets.iter().map(|name| json!({"name": name})).collect();
        spec
    }
}

//! Keeps the placeholder pods as the verdicts ask for them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use barrier_core::{
    Fingerprint, Time,
    admission::{self, Ask, Placeholders, Target},
    capacity::{Node, Operator, Requirement},
};
use kube::{ResourceExt, api::ObjectMeta};
use serde_json::{Value, json};

use super::{
    candidate::Candidate,
    likeness::{Likeness, required},
    node_index::NodeIndex,
    pass::Outcome,
    rules::Rules,
};
use crate::{
    api::{
        names::{ASKS_FOR, OWNER, PLACEHOLDER_OF, REVISION, STATUS_TAINT, upstream},
        pod::Pod,
        time::from_api,
    },
    request::{Placeholder, Request},
};

/// The chart's PriorityClasses, which never preempt. Cluster Autoscaler ignores pods below this priority.
const PRIORITY: i32 = -10;
const CLASS: &str = "jobset-barrier-placeholder";
/// For tenants whose own priority is lower still.
const LOWEST_CLASS: &str = "jobset-barrier-placeholder-lowest";
/// The label that the placeholders of one owner share, and the one that tells their shapes apart.
const GROUP: &str = "jobset-barrier.dev/placeholder-group";
const SHAPE: &str = "jobset-barrier.dev/placeholder-shape";
/// One whose list of domains is out of date is left for this long. Cluster Autoscaler passes over new pods.
const REFRESH_AFTER: Duration = Duration::from_secs(60);
/// One that a kubelet rejects is not made again more often than this.
const SHORTEST_LIFE: Duration = Duration::from_secs(10);
/// Of the refused pods that cannot preempt a placeholder, this many are looked at.
const MOST_BLOCKED: usize = 256;

/// What is to be done for one JobSet.
#[derive(Default)]
pub struct Changes {
    pub deletions: Vec<Request>,
    pub creations: Vec<Request>,
    /// For its status.
    pub note: Option<String>,
}

/// Gives each candidate its placeholders, and returns the deletion of all others.
pub fn hand_out(labelled: &[Arc<Pod>], candidates: &mut [Candidate], rules: &Rules) -> Vec<Request> {
    let mut by_jobset = BTreeMap::<_, Vec<_>>::new();
    for (jobset, pod) in labelled.iter().filter_map(|pod| Some((rules.placeholder_of(pod)?, pod))) {
        by_jobset.entry(jobset).or_default().push(pod.clone());
    }
    for candidate in candidates {
        candidate.placeholders = by_jobset.remove(&*candidate.id.uid).unwrap_or_default();
    }
    by_jobset.values().flatten().map(delete).collect()
}

/// Tells each request of its placeholders.
pub fn observe(
    requests: &mut [admission::Request],
    candidates: &[Candidate],
    index: &NodeIndex,
    pods: &[Arc<Pod>],
    rules: &Rules,
) {
    if candidates.iter().all(|candidate| candidate.placeholders.is_empty()) {
        return;
    }
    let blocked = pods.iter().filter(|pod| {
        let cannot_preempt = !pod.spec.may_preempt() || pod.spec.priority <= PRIORITY;
        cannot_preempt && pod.is_refused() && !pod.is_over() && rules.placeholder_of(pod).is_none()
    });
    let blocked: Vec<_> = blocked.take(MOST_BLOCKED).map(|pod| pod.spec.shape()).collect();
    // The cache drops other pods' tolerations, so taints are not compared.
    let is_wanted = |&node: &usize| {
        let node = &index.nodes[node];
        blocked.iter().any(|shape| shape.selects(node) && shape.copies(|resource| node.supply(resource)) > 0)
    };
    for (request, candidate) in requests.iter_mut().zip(candidates) {
        for (owner, pods) in by_owner(candidate) {
            let nodes: Vec<_> = pods.iter().filter_map(|pod| index.node_of(pod)).collect();
            let placeholders = Placeholders {
                has_unbound: nodes.len() < pods.len(),
                created: pods.iter().map(|pod| created(pod)).min().unwrap_or_default(),
                is_in_the_way: nodes.iter().any(is_wanted),
                nodes,
            };
            request.placeholders.insert(owner.to_owned(), placeholders);
        }
    }
}

/// For each outcome. JobSets that have placeholders keep their share of the limit.
pub fn changes(outcomes: &[Outcome], index: &NodeIndex, rules: &Rules, now: Time) -> Vec<Changes> {
    let existing = |outcome: &Outcome| outcome.candidate.placeholders.len();
    let mut left = rules.max_placeholders.saturating_sub(outcomes.iter().map(existing).sum());
    let of_one = |outcome: &Outcome| {
        let Outcome { candidate, verdict, .. } = outcome;
        if candidate.is_paused {
            return Changes::default();
        }
        let wanted: usize =
            verdict.asks.iter().flat_map(|ask| likenesses(outcome, ask)).map(|it| it.count as usize).sum();
        let room_left = left.checked_sub(wanted.saturating_sub(existing(outcome)));
        left = room_left.unwrap_or(left);

        let (mut changes, mut unasked) = (Changes::default(), by_owner(candidate));
        for ask in &verdict.asks {
            let group =
                Group { outcome, ask, existing: unasked.remove(ask.owner.as_str()).unwrap_or_default() };
            group.reconcile(&mut changes, room_left.is_some(), index, rules, now);
        }
        changes.deletions.extend(unasked.into_values().flatten().map(delete));
        let bound = candidate.placeholders.iter().filter(|pod| pod.spec.node_name.is_some()).count();
        changes.note = (wanted > 0).then(|| match room_left {
            Some(_) => format!("asking for nodes with placeholder pods: {bound} of {wanted} have one"),
            None => format!(
                "cannot ask for nodes: {wanted} placeholder pods would exceed the cluster's placement.maxPlaceholders of {}",
                rules.max_placeholders
            ),
        });
        changes
    };
    outcomes.iter().map(of_one).collect()
}

fn likenesses(outcome: &Outcome, ask: &Ask) -> Vec<Likeness> {
    let mut likenesses = outcome.demand.likenesses(&ask.owner).to_vec();
    if let Target::Room { pods, .. } = ask.target {
        likenesses.iter_mut().for_each(|likeness| likeness.count = likeness.count.min(pods));
    }
    likenesses
}

/// The placeholders of one owner.
struct Group<'a> {
    outcome: &'a Outcome,
    ask: &'a Ask,
    existing: Vec<&'a Arc<Pod>>,
}

impl Group<'_> {
    fn reconcile(
        &self,
        changes: &mut Changes,
        may_create: bool,
        index: &NodeIndex,
        rules: &Rules,
        now: Time,
    ) {
        let (mut wanted, mut revisions) = (BTreeMap::new(), BTreeSet::new());
        let prefix = format!("{}-{}", self.outcome.candidate.workload.jobset().unique_name(), self.ask.owner);
        for (number, likeness) in likenesses(self.outcome, self.ask).iter().enumerate() {
            let spec = Arc::new(self.spec(likeness, number, rules));
            let revision = Fingerprint::<8>::of(spec.to_string()).to_string();
            for _ in 0..likeness.count {
                wanted.insert(format!("{prefix}-{}", wanted.len()), (spec.clone(), number, revision.clone()));
            }
            revisions.insert(revision);
        }

        let node = self.existing.iter().find_map(|pod| index.node_of(pod)).map(|node| &*index.nodes[node]);
        // They attract each other, so they leave a domain together.
        let starts_over = match (&self.ask.target, node.and_then(|node| node.labels.get(&self.ask.key))) {
            (Target::Domain { allowed, barred }, Some(value)) => {
                barred.contains(value) || !(allowed.is_empty() || allowed.contains(value))
            }
            _ => false,
        };
        for &pod in &self.existing {
            let is_wanted = wanted.remove(&pod.name_any()).is_some();
            let is_current = pod.annotations().get(REVISION).is_some_and(|it| revisions.contains(it));
            if starts_over || !is_wanted || self.is_to_be_replaced(pod, is_current, node, now) {
                changes.deletions.push(delete(pod));
            }
        }
        if may_create && !starts_over {
            changes.creations.extend(wanted.into_iter().map(|(name, (spec, number, revision))| {
                Request::CreatePlaceholder(Placeholder {
                    metadata: Box::new(self.metadata(name, number, revision, rules)),
                    spec,
                })
            }));
        }
    }

    /// `node` is one that the group has.
    fn is_to_be_replaced(&self, pod: &Pod, is_current: bool, node: Option<&Node>, now: Time) -> bool {
        let age = now.since(created(pod));
        if pod.spec.node_name.is_some() {
            // Once room has come, it is for the real pod.
            return age >= SHORTEST_LIFE
                && (pod.has_finished() || matches!(self.ask.target, Target::Room { .. }));
        }
        !is_current && (age >= REFRESH_AFTER || node.is_some_and(|node| !pod.spec.shape().selects(node)))
    }

    fn label(&self) -> String {
        Fingerprint::<12>::of(format!("{}/{}", self.outcome.candidate.id.uid, self.ask.owner)).to_string()
    }

    fn metadata(&self, name: String, shape: usize, revision: String, rules: &Rules) -> ObjectMeta {
        let candidate = &self.outcome.candidate;
        let labels = [
            ("app.kubernetes.io/name", CLASS.to_owned()),
            (ASKS_FOR, candidate.id.uid.to_string()),
            (GROUP, self.label()),
            (SHAPE, shape.to_string()),
        ];
        let annotations = [
            (PLACEHOLDER_OF, format!("{} {}", candidate.name(), self.ask.owner)),
            (REVISION, revision),
            ("karpenter.sh/do-not-disrupt", "true".into()),
            ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false".into()),
            ("sidecar.istio.io/inject", "false".into()),
        ];
        ObjectMeta {
            name: Some(name),
            namespace: Some(rules.server.namespace.clone()),
            labels: Some(labels.map(|(key, value)| (key.to_owned(), value)).into()),
            annotations: Some(annotations.map(|(key, value)| (key.to_owned(), value)).into()),
            owner_references: rules.server.owner.clone().map(|owner| vec![owner]),
            ..ObjectMeta::default()
        }
    }

    fn spec(&self, likeness: &Likeness, shape: usize, rules: &Rules) -> Value {
        let (key, group) = (&self.ask.key, self.label());
        let operators = match &self.ask.target {
            Target::Domain { allowed, barred } => [
                (!allowed.is_empty()).then(|| Operator::In(allowed.to_vec())),
                (!barred.is_empty()).then(|| Operator::NotIn(barred.to_vec())),
            ],
            Target::Room { value, .. } => [Some(Operator::In(vec![value.clone()])), None],
        };
        let domains =
            operators.into_iter().flatten().map(|operator| Requirement { key: Some(key.clone()), operator });
        let mut spec = likeness.spec(&rules.server, &Vec::from_iter(domains));

        let term = |key: &str, selector: Value| json!({"topologyKey": key, "labelSelector": selector});
        let mut repelled = Vec::new();
        if let Target::Domain { .. } = self.ask.target {
            spec["affinity"]["podAffinity"] =
                required(json!([term(key, json!({"matchLabels": {GROUP: group}}))]));
            let others = json!([{"key": GROUP, "operator": "Exists"}, {"key": GROUP, "operator": "NotIn", "values": [group]}]);
            repelled.push(term(key, json!({"matchExpressions": others})));
        }
        if likeness.is_one_a_node() {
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
            if likeness.sample.spec.priority >= PRIORITY { CLASS } else { LOWEST_CLASS }.into();
        spec["imagePullSecrets"] =
            rules.server.pull_secrets.iter().map(|name| json!({"name": name})).collect();
        spec
    }
}

fn by_owner(candidate: &Candidate) -> BTreeMap<&str, Vec<&Arc<Pod>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for pod in &candidate.placeholders {
        let owner = pod.annotations().get(PLACEHOLDER_OF).and_then(|whose| whose.rsplit(' ').next());
        groups.entry(owner.unwrap_or_default()).or_default().push(pod);
    }
    groups
}

fn created(pod: &Pod) -> Time {
    pod.metadata.creation_timestamp.as_ref().map(from_api).unwrap_or_default()
}

fn delete(pod: &Arc<Pod>) -> Request {
    Request::DeletePod(pod.clone())
}

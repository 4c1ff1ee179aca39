//! Keeps the placeholder pods as the verdicts ask for them.

mod group;
mod named_domains;

use std::{collections::BTreeMap, sync::Arc};

use barrier_core::Time;
use barrier_kube::{
    api::{
        names::{NAMED_DOMAIN, PLACEHOLDER_OF},
        pod::Pod,
        time::from_api,
    },
    request::Request,
};
use group::{Group, PRIORITY};
use kube::ResourceExt;

use crate::{
    admission::{self, Ask, Placeholders, Target},
    candidate::Candidate,
    likeness::Likeness,
    node_index::NodeIndex,
    pass::Outcome,
    rules::Rules,
};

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
                named_domain: named_domain(&pods).cloned(),
                is_in_the_way: nodes.iter().any(is_wanted),
                nodes,
            };
            request.placeholders.insert(owner.to_owned(), placeholders);
        }
    }
}

/// For each outcome. JobSets that have placeholders keep their share of the limit.
pub fn changes<'a>(outcomes: &'a [Outcome], index: &NodeIndex, rules: &Rules, now: Time) -> Vec<Changes> {
    let existing = |outcome: &Outcome| outcome.candidate.placeholders.len();
    let mut left = rules.max_placeholders.saturating_sub(outcomes.iter().map(existing).sum());
    let all = outcomes.iter().flat_map(|outcome| &outcome.candidate.placeholders);
    let mut named = all.filter_map(|pod| pod.annotations().get(NAMED_DOMAIN)).cloned().collect();
    let of_one = |outcome: &'a Outcome| {
        let Outcome { candidate, verdict, .. } = outcome;
        if candidate.is_paused {
            return Changes::default();
        }
        let wanted: usize =
            verdict.asks.iter().flat_map(|ask| likenesses(outcome, ask)).map(|it| it.count as usize).sum();
        let room_left = left.checked_sub(wanted.saturating_sub(existing(outcome)));
        left = room_left.unwrap_or(left);

        let (mut changes, mut unasked) = (Changes::default(), by_owner(candidate));
        let group = |ask: &'a Ask| Group {
            outcome,
            ask,
            existing: unasked.remove(ask.owner.as_str()).unwrap_or_default(),
            named: None,
        };
        let mut groups: Vec<_> = verdict.asks.iter().map(group).collect();
        named_domains::assign(&mut groups, index, &mut named);
        groups.iter().for_each(|group| group.reconcile(&mut changes, room_left.is_some(), index, rules, now));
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

fn by_owner(candidate: &Candidate) -> BTreeMap<&str, Vec<&Arc<Pod>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for pod in &candidate.placeholders {
        let owner = pod.annotations().get(PLACEHOLDER_OF).and_then(|whose| whose.rsplit(' ').next());
        groups.entry(owner.unwrap_or_default()).or_default().push(pod);
    }
    groups
}

fn named_domain<'a>(pods: &[&'a Arc<Pod>]) -> Option<&'a String> {
    pods.first()?.annotations().get(NAMED_DOMAIN)
}

fn created(pod: &Pod) -> Time {
    pod.metadata.creation_timestamp.as_ref().map(from_api).unwrap_or_default()
}

fn delete(pod: &Arc<Pod>) -> Request {
    Request::DeletePod(pod.clone())
}

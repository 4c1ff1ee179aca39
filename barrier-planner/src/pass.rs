//! One pass: from the cluster as it is to a verdict for each candidate, and from those to writes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use barrier_core::{Time, text::natural_key};
use barrier_kube::{
    admission::{Claim, Entry, Policy},
    api::{
        barrier::{AdmissionStatus, Domain},
        child::Child,
        node::Node,
        pod::Pod,
    },
    messages::AdmissionReport,
    request::{Destination, MarkNode, UngatePod},
    workload::catalog::Catalog,
};

use crate::{
    admission::{self, Activity, Cluster, Verdict},
    candidate::Candidate,
    claims,
    demand::Demand,
    exits, marks,
    node_index::NodeIndex,
    placeholders,
    rules::{Role, Rules},
    usage::{self, NodeUsage},
};

const LISTED_DOMAINS: usize = 256;

pub struct Pass<'a> {
    pub outcomes: Vec<Outcome>,
    nodes: &'a [Arc<Node>],
    node_index: NodeIndex<'a>,
    rules: &'a Rules,
}

pub struct Outcome {
    pub candidate: Candidate,
    pub verdict: Verdict,
    pub(super) demand: Demand,
    policy: Policy,
}

pub struct Writes {
    /// For each outcome.
    pub ungates: Vec<Vec<UngatePod>>,
    pub marks: Vec<MarkNode>,
}

impl<'a> Pass<'a> {
    pub fn decide(
        nodes: &'a [Arc<Node>],
        pods: &[Arc<Pod>],
        catalog: &'a Catalog,
        mut candidates: Vec<Candidate>,
        rules: &'a Rules,
        now: Time,
    ) -> Self {
        let node_index = NodeIndex::new(nodes, catalog);
        if rules.role == Role::Retiring {
            return Self { outcomes: candidates.into_iter().map(let_go).collect(), nodes, node_index, rules };
        }
        if rules.role == Role::Cluster {
            claims::follow_pods(&mut candidates, &node_index, &rules.topology_keys, now);
            exits::note_awaited(&mut candidates, &node_index, pods, now);
        }
        let (mut requests, demands): (Vec<_>, Vec<_>) =
            candidates.iter().map(|candidate| candidate.read(&node_index, rules)).unzip();
        placeholders::observe(&mut requests, &candidates, &node_index, pods, rules);
        // Counting every pod of the cluster is the costly part, and only matters while some wait.
        let is_busy = requests.iter().any(|request| {
            let may_claim = request.needs.iter().flat_map(|need| &need.owners).any(|owner| !owner.pinned);
            request.lacks_nodes() || may_claim
        });
        let pods = if is_busy { pods } else { &[] };
        let NodeUsage { current, when_drained, fingerprints } =
            usage::on_nodes(&node_index, pods, &requests, rules);
        let quotas = usage::of_quotas(&node_index, pods, &requests);
        let verdicts = admission::decide(
            &requests,
            Cluster { current, when_drained, quotas, fingerprints, now, yield_after: rules.yield_after },
        );
        let outcomes = candidates.into_iter().zip(verdicts).zip(demands).zip(requests);
        let outcomes = outcomes.map(|(((candidate, verdict), demand), request)| Outcome {
            candidate,
            verdict,
            demand,
            policy: request.policy,
        });
        Self { outcomes: outcomes.collect(), nodes, node_index, rules }
    }

    /// For each outcome.
    pub(super) fn placeholder_changes(&self, now: Time) -> Vec<placeholders::Changes> {
        placeholders::changes(&self.outcomes, &self.node_index, self.rules, now)
    }

    /// What the verdicts want stored.
    pub fn entries(&self) -> Vec<Entry> {
        self.outcomes.iter().map(|outcome| outcome.verdict.entry.clone()).collect()
    }

    /// `granted` is, for each outcome, the part of its entry that may be acted on. The nodes of its other
    /// claims are left as they are.
    pub fn writes(&self, granted: &[Entry]) -> Writes {
        let (mut ungates, mut destinations, mut withheld) = (Vec::new(), Vec::new(), BTreeSet::new());
        for (Outcome { candidate, verdict, demand, .. }, granted) in self.outcomes.iter().zip(granted) {
            let owners: BTreeSet<_> = granted.claims.iter().map(|claim| claim.owner.as_str()).collect();
            let mut claimed = BTreeMap::new();
            for claim in &verdict.entry.claims {
                let (marks, resources) =
                    (demand.marks(candidate, claim, self.rules), demand.extended_resources(&claim.owner));
                let destination = Arc::new(Destination { claim: claim.clone(), marks, resources });
                if owners.contains(claim.owner.as_str()) {
                    claimed.insert(claim.owner.as_str(), destination.clone());
                } else {
                    withheld.insert(destination.marks.owner.clone());
                }
                destinations.push(destination);
            }
            let is_suspended = candidate.workload.jobset().spec.suspend && self.rules.role != Role::Retiring;
            let avoids: Arc<[String]> = verdict.avoided_nodes.clone().into();
            let ungate = |(pod, owner): &(Arc<Pod>, Option<String>)| {
                let to = match owner {
                    Some(owner) => Some(claimed.get(owner.as_str())?.clone()),
                    None => None,
                };
                let consumes = demand.provision.as_ref().and_then(|provision| {
                    provision.consumed_by(pod.position()?.0, candidate.activity == Activity::Started)
                });
                Some(UngatePod { pod: pod.clone(), to, consumes, avoids: avoids.clone() })
            };
            ungates.push(
                demand
                    .gated
                    .iter()
                    .filter(|_| granted.admitted && !is_suspended && !verdict.awaits_provisioning)
                    .filter_map(ungate)
                    .collect(),
            );
        }
        let mut marks = match self.rules.role {
            Role::Retiring => {
                marks::removals(self.nodes, self.outcomes.iter().map(|outcome| &outcome.candidate))
            }
            Role::Cluster | Role::Scoped => {
                marks::corrections(self.nodes, &self.node_index.nodes, destinations)
            }
        };
        marks.retain(|mark| mark.owner().is_none_or(|owner| !withheld.contains(owner)));
        Writes { ungates, marks }
    }
}

fn let_go(candidate: Candidate) -> Outcome {
    let gated =
        candidate.workload.pods().values().filter(|pod| !pod.is_over() && candidate.needs_ungating(pod));
    let mut demand = Demand::default();
    demand.gated = gated.map(|pod| (pod.clone(), None)).collect();
    let entry = Entry { admitted: true, ..Entry::default() };
    let verdict =
        Verdict { entry, reason: Some("jobset-barrier has been uninstalled".into()), ..Verdict::default() };
    Outcome { candidate, verdict, demand, policy: Policy::Off }
}

impl Outcome {
    /// Takes the verdict back: the JobSet stays as it was before this pass.
    pub(super) fn keep_as_it_was(&mut self) {
        let Verdict { is_release_paused, avoided_nodes, .. } = std::mem::take(&mut self.verdict);
        self.verdict = Verdict {
            entry: self.candidate.entry.clone(),
            is_release_paused,
            avoided_nodes,
            ..Verdict::default()
        };
    }

    /// `trouble` says which of its writes is refused, and `asked` how nodes are being asked for.
    pub(super) fn report(
        &self,
        granted: &Entry,
        trouble: Option<String>,
        asked: Option<String>,
    ) -> AdmissionReport {
        let Self { verdict, demand, .. } = self;
        let policy = match self.policy {
            Policy::Ordered => "ordered",
            Policy::Strict => "strict",
            Policy::Off => "off",
        };
        let asked = asked.filter(|_| trouble.is_none());
        let reason = demand.cannot_place.clone().or(verdict.reason.clone());
        let domain = |claim: &Claim| Domain {
            owner: claim.owner.clone(),
            key: claim.key.clone(),
            value: claim.value.clone(),
        };
        let mut domains: Vec<_> =
            granted.claims.iter().map(domain).chain(demand.leaders_domains.iter().cloned()).collect();
        domains.sort_by_cached_key(|domain| natural_key(&domain.owner));
        domains.truncate(LISTED_DOMAINS);
        let count = |count: u32| i32::try_from(count).unwrap_or(i32::MAX);
        let admission = AdmissionStatus {
            policy: policy.into(),
            admitted: granted.admitted,
            position: verdict.place.map(count),
            waits_for: verdict.waits_for.as_deref().map(str::to_owned),
            message: [
                trouble.clone(),
                reason,
                asked,
                demand.not_queued.clone(),
                demand.ignored.map(str::to_owned),
            ]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join("; "),
            yields: count(verdict.entry.yields),
        };
        AdmissionReport { admission, domains, lacks_domain: verdict.lacks_domain, trouble }
    }
}

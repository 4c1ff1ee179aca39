//! From a snapshot of the cluster to what admission and placement want done.

mod demand;
mod node_index;
mod other_queues;
#[cfg(test)]
mod tests;
mod writes;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use barrier_core::{
    Time,
    admission::{self, Cluster, Policy, Request, Verdict},
    placement::{self, Claim, Misfit, NoPlan},
};
pub use demand::Candidate;
use demand::Demand;
use kube::ResourceExt;
use node_index::NodeIndex;
pub use other_queues::queue_of;
use writes::Destination;
pub use writes::{MarkNode, UngatePod};

use crate::api::{
    barrier::{AdmissionStatus, Domain},
    job::Job,
    names::{CLAIMED_BY, SET_NAMESPACED_JOB},
    node::Node,
    pod::Pod,
};

const LISTED_DOMAINS: usize = 256;

#[derive(Default)]
pub struct Snapshot {
    pub nodes: Vec<Arc<Node>>,
    pub pods: Vec<Arc<Pod>>,
    pub candidates: Vec<Candidate>,
}

#[derive(Clone, Debug)]
pub struct Rules {
    pub topology_keys: Vec<String>,
    pub taint: bool,
    pub yield_after: Duration,
    /// Only a server that sees the whole cluster can queue and place.
    pub sees_cluster: bool,
}

pub struct Plan {
    /// One for each candidate.
    pub outcomes: Vec<Outcome>,
    pub markings: Vec<MarkNode>,
}

pub struct Outcome {
    pub verdict: Verdict,
    pub report: AdmissionReport,
    pub lifts: Vec<UngatePod>,
    /// The Jobs that a yield deletes.
    pub unfinished_jobs: Vec<Arc<Job>>,
    /// Those whose pods were refused for quota.
    pub starved_jobs: Vec<Arc<Job>>,
}

/// What a Barrier shows of admission and placement.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AdmissionReport {
    pub admission: AdmissionStatus,
    pub domains: Vec<Domain>,
    pub lacks_domain: bool,
}

pub fn plan(snapshot: &Snapshot, rules: &Rules, now: Time) -> Plan {
    let node_index = NodeIndex::new(&snapshot.nodes);
    let (requests, demands): (Vec<_>, Vec<_>) =
        snapshot.candidates.iter().map(|candidate| candidate.read(&node_index, rules)).unzip();
    // Counting every pod of the cluster is the costly part, and only matters while some wait.
    let is_busy = requests.iter().any(|request| {
        let may_claim = request.needs.iter().flat_map(|need| &need.owners).any(|owner| !owner.pinned);
        request.pending > 0 || request.uncreated > 0 || may_claim
    });
    let (current, when_drained) =
        node_index.capacities(if is_busy { &snapshot.pods } else { &[] }, &snapshot.candidates);
    let verdicts =
        admission::decide(&requests, Cluster { current, when_drained, now, yield_after: rules.yield_after });

    let mut destinations = Vec::new();
    let outcomes = verdicts.into_iter().zip(&requests).zip(demands).zip(&snapshot.candidates).map(
        |(((verdict, request), demand), candidate)| {
            let destination = |claim: &Claim| {
                let (marks, resources) =
                    (demand.marks(candidate, claim, rules), demand.extended_resources(&claim.owner));
                (claim.owner.clone(), Arc::new(Destination { claim: claim.clone(), marks, resources }))
            };
            let claimed: HashMap<_, _> = verdict.entry.claims.iter().map(destination).collect();
            let may_run = verdict.entry.admitted && !request.suspended;
            let lifts = if may_run { lifts(&demand, &claimed) } else { Vec::new() };
            destinations.extend(claimed.into_values());
            let report = report(request, &verdict, &demand);
            Outcome {
                verdict,
                report,
                lifts,
                unfinished_jobs: demand.unfinished_jobs,
                starved_jobs: demand.starved_jobs,
            }
        },
    );
    let outcomes = outcomes.collect();
    Plan { outcomes, markings: writes::markings(&snapshot.nodes, &node_index.nodes, destinations) }
}

/// For a server that retires: every gate is lifted, and every node given back.
pub fn wind_down(snapshot: &Snapshot, _: &Rules, _: Time) -> Plan {
    let outcome = |candidate: &Candidate| {
        let gated = candidate.pods.iter().filter(|pod| !pod.is_over() && candidate.is_behind_gate(pod));
        let admission = AdmissionStatus {
            policy: "off".into(),
            admitted: true,
            message: "jobset-barrier has been uninstalled".into(),
            ..AdmissionStatus::default()
        };
        Outcome {
            verdict: Verdict::default(),
            report: AdmissionReport { admission, ..AdmissionReport::default() },
            lifts: gated.map(|pod| UngatePod { pod: pod.clone(), to: None }).collect(),
            unfinished_jobs: Vec::new(),
            starved_jobs: Vec::new(),
        }
    };
    // Pods under JobSet's node-selector strategy can go nowhere but to nodes with their label.
    let name = |candidate: &Candidate| {
        format!("{}/{}", candidate.jobset.namespace().unwrap_or_default(), candidate.jobset.name_any())
    };
    let live: HashSet<_> = snapshot.candidates.iter().map(name).collect();
    let is_needed = |node: &Node| {
        let owner = node.annotations().get(CLAIMED_BY).and_then(|claimed_by| claimed_by.split(' ').next());
        node.annotations().contains_key(SET_NAMESPACED_JOB) && owner.is_some_and(|owner| live.contains(owner))
    };
    let marked = snapshot.nodes.iter().filter(|node| !node.bears(None) && !is_needed(node));
    Plan {
        outcomes: snapshot.candidates.iter().map(outcome).collect(),
        markings: marked.map(|node| MarkNode { node: node.clone(), of: None }).collect(),
    }
}

fn lifts(demand: &Demand, claimed: &HashMap<String, Arc<Destination>>) -> Vec<UngatePod> {
    let lift = |(pod, owner): &(Arc<Pod>, Option<String>)| {
        let to = match owner {
            Some(owner) => Some(claimed.get(owner)?.clone()),
            None => None,
        };
        Some(UngatePod { pod: pod.clone(), to })
    };
    demand.gated.iter().filter_map(lift).collect()
}

fn report(request: &Request, verdict: &Verdict, demand: &Demand) -> AdmissionReport {
    let policy = match request.policy {
        Policy::Ordered => "ordered",
        Policy::Strict => "strict",
        Policy::Off => "off",
    };
    let reason = demand.cannot_place.clone().or(verdict.reason.clone());
    let claimed = verdict.entry.claims.iter().map(|claim| Domain {
        owner: claim.owner.clone(),
        key: claim.key.clone(),
        value: claim.value.clone(),
    });
    let mut domains: Vec<_> = claimed.chain(demand.leaders_domains.iter().cloned()).collect();
    domains.sort_by_cached_key(|domain| barrier_core::text::natural_key(&domain.owner));
    domains.truncate(LISTED_DOMAINS);
    let count = |count: u32| i32::try_from(count).unwrap_or(i32::MAX);
    let admission = AdmissionStatus {
        policy: policy.into(),
        admitted: verdict.entry.admitted,
        position: verdict.place.map(count),
        message: reason.into_iter().chain(demand.not_queued.clone()).collect::<Vec<_>>().join("; "),
        yields: count(verdict.entry.yields),
    };
    AdmissionReport { admission, domains, lacks_domain: verdict.lacks_domain }
}

/// Where a JobSet's slices would go now.
pub struct Preview {
    pub claims: Result<Vec<Claim>, NoPlan>,
    pub surveys: Vec<Survey>,
}

/// Every domain, for owners that want the same.
pub struct Survey {
    pub owners: Vec<String>,
    pub key: String,
    pub domains: Vec<(String, Result<(), Misfit>)>,
}

/// Takes claims from the nodes' marks, so that whoever may list nodes and pods can ask.
pub fn preview(snapshot: &Snapshot, candidate: &Candidate, rules: &Rules) -> Preview {
    let node_index = NodeIndex::new(&snapshot.nodes);
    let (mut capacity, _) = node_index.capacities(&snapshot.pods, &[]);
    for (index, owner) in snapshot
        .nodes
        .iter()
        .enumerate()
        .filter_map(|(index, node)| Some((index, node.annotations().get(CLAIMED_BY)?)))
    {
        capacity
            .claim([index], &barrier_core::capacity::Tenant { jobset: None, name: owner.as_str().into() });
    }
    let (needs, view) =
        (candidate.read(&node_index, rules).0.needs, capacity.for_jobset(0, Default::default()));
    let survey = |need: &placement::Need| Survey {
        owners: need.owners.iter().map(|owner| owner.name.clone()).collect(),
        key: need.key.clone(),
        domains: placement::survey(&view, need),
    };
    Preview {
        claims: placement::plan(&view, &needs, &[], Time::default()),
        surveys: needs.iter().map(survey).collect(),
    }
}

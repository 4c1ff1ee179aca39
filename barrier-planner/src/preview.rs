//! What `kubectl barrier place` shows.

use std::{collections::BTreeSet, sync::Arc};

use barrier_core::Time;
use barrier_kube::{
    admission::Claim,
    api::names::{ASKS_FOR, CLAIMED_BY},
    capacity::Resources,
    workload::{Workload, objects::ClusterObjects},
};
use kube::ResourceExt;

use crate::{
    admission::{self, Activity, Cluster, Request},
    candidate::Candidate,
    claims,
    fit::{
        capacity::{Capacity, Tenant},
        placement::{self, Misfit, Need, NoPlan},
    },
    node_index::NodeIndex,
    rules::Rules,
    snapshot::Snapshot,
    usage,
};

/// Where a JobSet's slices would go now.
pub struct Preview {
    pub claims: Result<Vec<Claim>, NoPlan>,
    /// The JobSets that would be evicted for those, like `team/train`.
    pub evicted: Vec<String>,
    pub why_none_evicted: Option<String>,
    /// The pods among which the scheduler would preempt, like `team/web-0`.
    pub preemptible: Vec<String>,
    /// How nodes would be asked for, if they are lacking.
    pub asks: Asks,
    pub surveys: Vec<Survey>,
}

pub enum Asks {
    Nothing,
    Placeholders,
    /// Of this class.
    ProvisioningRequest(String),
}

/// Every domain, for owners that want the same.
pub struct Survey {
    pub owners: Vec<String>,
    pub key: String,
    /// How many pods each owner has, and what each of those asks for.
    pub pods: Vec<(u32, Resources)>,
    pub domains: Vec<(String, Result<(), Misfit>)>,
}

/// Takes claims from pods and from the nodes' marks, so that whoever may list nodes and pods can ask.
pub fn preview(objects: &ClusterObjects, workload: Workload, rules: &Rules) -> Preview {
    let Snapshot { nodes, catalog, workloads, .. } = Snapshot::of(objects);
    let pods: Vec<_> =
        objects.pods.values().filter(|pod| !pod.labels().contains_key(ASKS_FOR)).cloned().collect();
    let node_index = NodeIndex::new(&nodes, &catalog);
    let others = workloads.into_iter().filter(|observed| observed.is_candidate);
    let running = others.map(|it| Candidate {
        id: it.id,
        workload: it.workload,
        activity: Activity::Started,
        ..Candidate::default()
    });
    let mut candidates: Vec<_> = running.collect();
    claims::follow_pods(&mut candidates, &node_index, &rules.topology_keys, Time::default());
    let index = candidates.len();
    candidates.push(Candidate { workload: Arc::new(workload), ..Candidate::default() });
    let (requests, demands): (Vec<_>, Vec<_>) =
        candidates.iter().map(|it| it.read(&node_index, rules)).unzip();

    let usage::NodeUsage { mut current, when_drained, fingerprints } =
        usage::on_nodes(&node_index, &pods, &requests, rules);
    for (node, claimed_by) in nodes
        .iter()
        .enumerate()
        .filter_map(|(index, node)| Some((index, node.annotations().get(CLAIMED_BY)?)))
    {
        let jobset =
            candidates[..index].iter().position(|it| claimed_by.split(' ').next() == Some(&it.name()));
        current.claim([node], &Tenant::new(jobset, claimed_by.as_str()));
    }
    let request = &requests[index];
    let surveys = request.needs.iter().map(|need| survey(&current, index, request, need)).collect();
    let (quotas, now, yield_after) = (Default::default(), Time::default(), rules.yield_after);
    let cluster = Cluster { current: current.clone(), when_drained, quotas, fingerprints, now, yield_after };
    let outlook = admission::outlook(&requests, cluster, index);

    let (view, mut contested) = (current.for_jobset(index, Default::default()), BTreeSet::new());
    for claim in outlook.claims.iter().flatten() {
        let domain = node_index.nodes.in_domain(&claim.key, &claim.value);
        let need =
            request.needs.iter().find(|need| need.owners.iter().any(|owner| owner.name == claim.owner));
        if need.is_some_and(|need| !view.pack(&need.pods, &domain).lacking.is_empty()) {
            contested.extend(domain);
        }
    }
    let preemptible = pods.iter().filter(|pod| {
        let is_evicted = outlook.victims.iter().any(|&victim| {
            candidates[victim].workload.pods().contains_key(pod.uid().unwrap_or_default().as_str())
        });
        let is_daemon = pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet");
        node_index.node_of(pod).is_some_and(|node| contested.contains(&node))
            && Some(pod.spec.priority) < request.preempts_below()
            && !is_evicted
            && !is_daemon
    });
    let preemptible: BTreeSet<_> = preemptible
        .map(|pod| format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any()))
        .collect();
    let asks = match &demands[index].provision {
        Some(provision) => Asks::ProvisioningRequest(provision.class.clone()),
        None if request.may_scale_up && outlook.claims.is_err() => Asks::Placeholders,
        None => Asks::Nothing,
    };
    let evicted = outlook.victims.iter().map(|&victim| candidates[victim].name()).collect();
    Preview {
        claims: outlook.claims,
        why_none_evicted: outlook.why_no_victims,
        evicted,
        preemptible: preemptible.into_iter().collect(),
        asks,
        surveys,
    }
}

fn survey(capacity: &Capacity, index: usize, request: &Request, need: &Need) -> Survey {
    let mut view = capacity.for_jobset(index, Default::default());
    view.preempts_below = request.preempts_below().unwrap_or(i32::MIN);
    Survey {
        owners: need.owners.iter().map(|owner| owner.name.clone()).collect(),
        key: need.key.clone(),
        pods: need.pods.iter().map(|pods| (pods.count, pods.shape.requests.clone())).collect(),
        domains: placement::survey(&view, need, &Default::default()),
    }
}

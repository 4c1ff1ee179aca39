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
    decide::{
        facts::Facts,
        rules::eviction::{self, Eviction},
    },
    fit::{
        capacity::{Capacity, Tenant},
        estimate::Estimate,
        placement::{self, Misfit, Need, NoPlan},
    },
    model::{
        cluster::Cluster,
        config::PlannerConfig,
        jobset::{Activity, QueuedJobSet},
    },
    read::{candidate::Candidate, claims, jobset::read, node_index::NodeIndex, snapshot::Snapshot, usage},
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
    pub node_source: NodeSource,
    pub surveys: Vec<Survey>,
}

pub enum NodeSource {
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
pub fn preview(objects: &ClusterObjects, workload: Workload, config: &PlannerConfig) -> Preview {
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
    claims::follow_pods(&mut candidates, &node_index, &config.topology_keys, Time::default());
    let index = candidates.len();
    candidates.push(Candidate { workload: Arc::new(workload), is_preview: true, ..Candidate::default() });
    let (queue, inventories): (Vec<_>, Vec<_>) =
        candidates.iter().map(|it| read(it, &node_index, config)).unzip();

    let mut cluster = Cluster {
        quotas: Default::default(),
        ..usage::cluster(&node_index, &pods, &queue, Vec::new(), config, Time::default())
    };
    for (node, claimed_by) in nodes
        .iter()
        .enumerate()
        .filter_map(|(index, node)| Some((index, node.annotations().get(CLAIMED_BY)?)))
    {
        let jobset =
            candidates[..index].iter().position(|it| claimed_by.split(' ').next() == Some(&it.name()));
        let namespace = claimed_by.split('/').next().unwrap_or_default();
        cluster.current.claim([node], &Tenant::new(jobset, namespace, claimed_by.as_str()));
    }
    let queued = &queue[index];
    let surveys = queued.needs.iter().map(|need| survey(&cluster.current, index, queued, need)).collect();
    let facts = Facts::new(&queue, cluster.clone());
    let outlook = Outlook::of(&facts, index);

    let (view, mut contested) = (cluster.current.for_jobset(index, Default::default()), BTreeSet::new());
    for claim in outlook.claims.iter().flatten() {
        let domain = node_index.nodes.in_domain(&claim.key, &claim.value);
        let need = queued.needs.iter().find(|need| need.owners.iter().any(|owner| owner.name == claim.owner));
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
            && Some(pod.spec.priority) < queued.preempts_below()
            && !is_evicted
            && !is_daemon
    });
    let preemptible: BTreeSet<_> = preemptible
        .map(|pod| format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any()))
        .collect();
    let node_source = match &inventories[index].provision {
        Some(provision) => NodeSource::ProvisioningRequest(provision.class.clone()),
        None if queued.may_scale_up && outlook.claims.is_err() => NodeSource::Placeholders,
        None => NodeSource::Nothing,
    };
    let evicted = outlook.victims.iter().map(|&victim| candidates[victim].name()).collect();
    Preview {
        claims: outlook.claims,
        why_none_evicted: outlook.why_no_victims,
        evicted,
        preemptible: preemptible.into_iter().collect(),
        node_source,
        surveys,
    }
}

/// What a JobSet would get if it were the only one that waits.
struct Outlook {
    claims: Result<Vec<Claim>, NoPlan>,
    victims: Vec<usize>,
    why_no_victims: Option<String>,
}

impl Outlook {
    fn of(facts: &Facts, index: usize) -> Self {
        let Estimate { claims, fit, .. } = facts.estimate_now(index);
        match eviction::choose(facts, index, claims.as_deref().ok().filter(|_| fit.has_room())) {
            Eviction::Of(victims, estimate) => {
                Self { claims: estimate.claims, victims, why_no_victims: None }
            }
            Eviction::Withheld(why) => {
                Self { claims, victims: Vec::new(), why_no_victims: Some(why.to_string()) }
            }
            Eviction::Needless => Self { claims, victims: Vec::new(), why_no_victims: None },
        }
    }
}

fn survey(capacity: &Capacity, index: usize, queued: &QueuedJobSet, need: &Need) -> Survey {
    let mut view = capacity.for_jobset(index, Default::default());
    view.preempts_below = queued.preempts_below().unwrap_or(i32::MIN);
    Survey {
        owners: need.owners.iter().map(|owner| owner.name.clone()).collect(),
        key: need.key.clone(),
        pods: need.pods.iter().map(|pods| (pods.count, pods.shape.requests.clone())).collect(),
        domains: placement::survey(&view, need, &Default::default()),
    }
}

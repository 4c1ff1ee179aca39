//! What `kubectl barrier place` shows.

use std::sync::Arc;

use barrier_core::{
    Time,
    capacity::Tenant,
    placement::{self, Claim, Misfit, NoPlan},
};
use kube::ResourceExt;

use super::{candidate::Candidate, node_index::NodeIndex, rules::Rules, usage};
use crate::{
    api::{names::CLAIMED_BY, node::Node, pod::Pod},
    workload::{Workload, catalog::Catalog},
};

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
pub fn preview(
    nodes: &[Arc<Node>],
    pods: &[Arc<Pod>],
    catalog: &Catalog,
    workload: Workload,
    rules: &Rules,
) -> Preview {
    let candidate = Candidate { workload: Arc::new(workload), ..Candidate::default() };
    let node_index = NodeIndex::new(nodes, catalog);
    let mut capacity = usage::on_nodes(&node_index, pods, &[]).current;
    for (index, owner) in nodes
        .iter()
        .enumerate()
        .filter_map(|(index, node)| Some((index, node.annotations().get(CLAIMED_BY)?)))
    {
        capacity.claim([index], &Tenant { jobset: None, name: owner.as_str().into() });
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

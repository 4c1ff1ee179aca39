//! Marks on nodes and gates on pods whose JobSet is gone.

use std::{collections::BTreeSet, time::Duration};

use barrier_core::text::some_of;
use barrier_kube::api::{
    names::{SCHEDULING_GATE, upstream},
    node::Node,
    pod::Pod,
};
use kube::{Api, ResourceExt, api::ListParams};

use super::model::{Cluster, Verdict, failed};
use crate::cluster::{full_name, list, live_jobsets};

/// Long enough for a leader to clean up after a JobSet that has just ended.
const GRACE: Duration = Duration::from_secs(5);

struct Leftovers {
    nodes: BTreeSet<String>,
    pods: BTreeSet<String>,
}

pub async fn check(cluster: &Cluster) -> anyhow::Result<Verdict> {
    let mut found = find(cluster).await?;
    if !found.nodes.is_empty() || !found.pods.is_empty() {
        tokio::time::sleep(GRACE).await;
        let again = find(cluster).await?;
        found = Leftovers { nodes: &found.nodes & &again.nodes, pods: &found.pods & &again.pods };
    }
    let (mut problems, mut fixes) = (Vec::new(), Vec::new());
    if !found.nodes.is_empty() {
        problems.push(format!("these nodes are marked for no live JobSet: {}", some_of(&found.nodes, 10)));
        fixes.push(
            "a leader removes marks within seconds. After an uninstall, run kubectl barrier clean-up".into(),
        );
    }
    if !found.pods.is_empty() {
        problems.push(format!("these pods are gated for no live JobSet: {}", some_of(&found.pods, 10)));
        fixes.push(format!("delete the pods, and take the gate {SCHEDULING_GATE} out of whatever made them"));
    }
    Ok(match problems.is_empty() {
        true => Verdict::Passed("every node mark and scheduling gate has a live JobSet".into()),
        false => failed(problems.join("; "), fixes.join("; ")),
    })
}

async fn find(cluster: &Cluster) -> anyhow::Result<Leftovers> {
    let (client, all) = (&cluster.client, ListParams::default);
    let nodes = list(&Api::<Node>::all(client.clone()), all()).await?;
    let pods =
        list(&Api::<Pod>::all(client.clone()), all().fields("spec.nodeName=,status.phase=Pending")).await?;
    // Last, so that it has the owner of whatever was marked or gated in the meantime.
    let live = live_jobsets(client).await?;

    let is_owned = |node: &Node| node.claimed_for().is_some_and(|owner| live.contains(owner));
    let has_jobset = |pod: &Pod| {
        let name = pod.labels().get(upstream::JOBSET_NAME);
        name.is_some_and(|name| live.contains(&full_name(pod.namespace(), name)))
    };
    let marked = nodes.iter().filter(|node| !node.bears(None) && !is_owned(node));
    let gated = pods.iter().filter(|pod| pod.spec.gate().is_some() && !pod.is_over() && !has_jobset(pod));
    Ok(Leftovers {
        nodes: marked.map(|node| node.name_any()).collect(),
        pods: gated.map(|pod| full_name(pod.namespace(), &pod.name_any())).collect(),
    })
}

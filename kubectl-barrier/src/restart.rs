//! `kubectl barrier restart`. The order goes into the Barrier's spec, so RBAC decides who may.

use std::collections::BTreeSet;

use anyhow::{Context, bail, ensure};
use barrier_core::text::{printable, quoted, some_of};
use barrier_kube::{
    api::{
        barrier::{Barrier, GangStatus, Phase, RestartOrder},
        jobset::JobSet,
        names::{PREFIX, upstream::JOBSET_UID},
        pod::{Pod, uid},
    },
    workload::layout::Layout,
};
use kube::{Api, Client, ResourceExt, api::ListParams};
use serde_json::json;

use crate::{
    cluster::{self, Connection, call},
    order::{self, give},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    order: order::Args,
    /// Replace all the gang's pods too, which clears their files and shared memory
    #[arg(long)]
    new_pods: bool,
    /// Replace the pods on this node, and keep the JobSet off it. May be repeated
    #[arg(long, value_name = "NODE", value_delimiter = ',')]
    avoid: Vec<String>,
}

pub async fn run(
    Args { order: args, new_pods, avoid }: &Args,
    connection: &Connection,
) -> anyhow::Result<String> {
    let client = connection.client().await?;
    let jobset = cluster::jobset(&client, &args.name).await?;
    let layout = Layout::of(&jobset)?;
    let in_place =
        layout.gangs.iter().filter(|gang| gang.parts.iter().all(|part| part.hold.restarts_in_place));
    let names: Vec<_> = in_place.map(|gang| &gang.name).collect();
    ensure!(
        !names.is_empty(),
        "it does not restart in place: create it with the annotation {PREFIX}restart: in-place"
    );

    let barrier = cluster::barrier(&client, &args.name).await?;
    let status = barrier.status.as_ref().context("the coordinator has not reported on it yet")?;
    let running =
        status.gangs.iter().filter(|gang| gang.phase == Phase::Released && names.contains(&&gang.name));
    let gang = choose(running.collect(), args.gang.as_deref(), status.phase)?;
    check_nodes(&client, &jobset, avoid).await?;
    let order = RestartOrder {
        gang: gang.name.clone(),
        round: gang.round,
        note: args.note(&client).await,
        new_pods: *new_pods,
        avoid: avoid.clone(),
    };

    let has_ended = |barrier: &Barrier| {
        let mut gangs = barrier.status.iter().flat_map(|status| &status.gangs);
        Ok(gangs.any(|gang| gang.name == order.gang && gang.round > order.round))
    };
    let is_done =
        give(&Api::default_namespaced(client), &barrier, ("restart", json!(order)), has_ended).await?;
    ensure!(is_done, "nothing was restarted: either its commands have ended, or no coordinator runs");
    let how = if *new_pods { "with new pods" } else { "in place" };
    let off = if avoid.is_empty() {
        String::new()
    } else {
        format!(", off {} if there is room elsewhere", some_of(avoid, 3))
    };
    Ok(format!("{}: stopped round {}, and restarting {how}{off}\n", barrier.name_any(), order.round))
}

/// A misspelt node must not cost a restart.
async fn check_nodes(client: &Client, jobset: &JobSet, nodes: &[String]) -> anyhow::Result<()> {
    if nodes.is_empty() {
        return Ok(());
    }
    let own = ListParams::default().labels(&format!("{JOBSET_UID}={}", uid(&jobset.metadata)));
    let pods = call(Api::<Pod>::default_namespaced(client.clone()).list(&own)).await?;
    let used: BTreeSet<_> =
        pods.iter().filter(|pod| !pod.is_over()).filter_map(|pod| pod.spec.node_name.as_ref()).collect();
    match nodes.iter().find(|node| !used.contains(node)) {
        Some(node) => bail!("it has no pod on node {}: its nodes are {}", quoted(node), some_of(used, 10)),
        None => Ok(()),
    }
}

fn choose<'a>(
    running: Vec<&'a GangStatus>,
    wanted: Option<&str>,
    phase: Phase,
) -> anyhow::Result<&'a GangStatus> {
    let names = some_of(running.iter().map(|gang| printable(&gang.name, 63)), 10);
    match (&running[..], wanted) {
        ([], _) => bail!("no round runs: its phase is {phase:?}"),
        (_, Some(wanted)) => {
            let named = running.into_iter().find(|gang| gang.name == wanted);
            named.with_context(|| format!("no gang {} runs; these do: {names}", quoted(wanted)))
        }
        ([only], None) => Ok(only),
        _ => bail!("several gangs run: pass --gang with one of {names}"),
    }
}

//! `kubectl barrier restart`. The order goes into the Barrier's spec, so RBAC decides who may.

use anyhow::{Context, bail, ensure};
use barrier_core::text::{printable, quoted, some_of};
use barrier_kube::{
    api::{
        barrier::{Barrier, GangStatus, Phase, RestartOrder},
        names::PREFIX,
    },
    workload::layout::Layout,
};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::{
    cluster::{self, Connection},
    order::{Args, give},
};

pub async fn run(args: &Args, connection: &Connection) -> anyhow::Result<String> {
    let client = connection.client().await?;
    let layout = Layout::of(&cluster::jobset(&client, &args.name).await?)?;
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
    let order = RestartOrder { gang: gang.name.clone(), round: gang.round, note: args.note(&client).await };

    let has_ended = |barrier: &Barrier| {
        let mut gangs = barrier.status.iter().flat_map(|status| &status.gangs);
        Ok(gangs.any(|gang| gang.name == order.gang && gang.round > order.round))
    };
    let is_done =
        give(&Api::default_namespaced(client), &barrier, ("restart", json!(order)), has_ended).await?;
    ensure!(is_done, "nothing was restarted: either its commands have ended, or no coordinator runs");
    Ok(format!("{}: stopped round {}, and restarting in place\n", barrier.name_any(), order.round))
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

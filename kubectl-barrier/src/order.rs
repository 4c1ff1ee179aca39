//! `kubectl barrier release` and `abort`. The order goes into the Barrier's spec, so RBAC decides who may.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use barrier_core::text::{printable, quoted, some_of};
use barrier_kube::api::barrier::{Action, Barrier, GangStatus, Order};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::cluster::{self, Connection, call};

/// Long enough for a new leader to take over.
const LONGEST_WAIT: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Args {
    /// A JobSet
    pub name: String,
    /// Which of its gangs, if there are several
    #[arg(long, value_name = "NAME")]
    pub gang: Option<String>,
    /// Why, for the Event
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

pub async fn run(action: Action, args: &Args, connection: &Connection) -> anyhow::Result<String> {
    let client = connection.client().await?;
    let barrier = cluster::barrier(&client, &args.name).await?;
    let gang = choose(&barrier, args.gang.as_deref())?;
    ensure!(action == Action::Abort || gang.arrived > 0, "no pod has arrived, so there is none to release");
    ensure!(gang.is_due(), "it has no Job to fail yet: suspend or delete the JobSet instead");
    let order = Order { action, gang: gang.name.clone(), round: gang.round, note: args.note(&client).await };

    let is_obeyed = |barrier: &Barrier| {
        let status = barrier.status.clone().unwrap_or_default();
        let is_open =
            |gang: &GangStatus| gang.name == order.gang && gang.round == order.round && gang.is_open();
        let is_obeyed = status.obeyed.as_ref() == Some(&order);
        ensure!(
            is_obeyed || status.gangs.iter().any(is_open),
            "round {} ended before the order took effect: the phase is now {:?}",
            order.round,
            status.phase
        );
        Ok(is_obeyed)
    };
    let is_done =
        give(&Api::default_namespaced(client), &barrier, ("override", json!(order)), is_obeyed).await?;
    let done = match action {
        Action::Release if is_done => "released",
        _ if is_done => "aborted",
        Action::Release => bail!(
            "nothing was released: either no pod is held, or no coordinator runs, and then it takes --bypass"
        ),
        _ => bail!("nothing was aborted: is the coordinator running?"),
    };
    Ok(format!(
        "{}: {done} round {} with {} of {} pods\n",
        barrier.name_any(),
        order.round,
        gang.arrived,
        gang.expected
    ))
}

/// Sets a field of the Barrier's spec until `is_obeyed`, or for a while. Returns whether it was obeyed.
pub async fn give(
    barriers: &Api<Barrier>,
    barrier: &Barrier,
    (field, order): (&str, Value),
    is_obeyed: impl Fn(&Barrier) -> anyhow::Result<bool>,
) -> anyhow::Result<bool> {
    let name = barrier.name_any();
    let set = async |order: Value| {
        let patch = Patch::Merge(json!({"metadata": {"uid": barrier.uid()}, "spec": {field: order}}));
        call(barriers.patch(&name, &PatchParams::default(), &patch)).await
    };
    set(order).await?;
    let outcome = async {
        let started = Instant::now();
        while started.elapsed() < LONGEST_WAIT {
            sleep((started.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_millis(250))).await;
            if is_obeyed(&call(barriers.get(&name)).await?)? {
                return Ok(true);
            }
        }
        anyhow::Ok(false)
    };
    let (outcome, withdrawn) = (outcome.await, set(Value::Null).await);
    outcome.and_then(|is_obeyed| withdrawn.map(|_| is_obeyed))
}

impl Args {
    /// Who gives the order, and why.
    pub async fn note(&self, client: &Client) -> String {
        let parts: Vec<_> = user(client).await.into_iter().chain(self.reason.clone()).collect();
        parts.join(": ").chars().take(500).collect()
    }
}

fn choose<'a>(barrier: &'a Barrier, wanted: Option<&str>) -> anyhow::Result<&'a GangStatus> {
    let status = barrier.status.as_ref().context("the coordinator has not reported on it yet")?;
    let open: Vec<_> = status.gangs.iter().filter(|gang| gang.is_open()).collect();
    ensure!(!open.is_empty(), "no round is open: its phase is {:?}", status.phase);
    let names = some_of(open.iter().map(|gang| printable(&gang.name, 63)), 10);
    if let Some(wanted) = wanted {
        let named = open.into_iter().find(|gang| gang.name == wanted);
        return named.with_context(|| format!("no gang {} waits; these do: {names}", quoted(wanted)));
    }
    match (&open[..], &open.iter().filter(|gang| gang.is_due()).collect::<Vec<_>>()[..]) {
        ([only], _) | (_, &[only]) => Ok(only),
        _ => bail!("several gangs wait: pass --gang with one of {names}"),
    }
}

async fn user(client: &Client) -> Option<String> {
    let review =
        call(Api::all(client.clone()).create(&PostParams::default(), &SelfSubjectReview::default())).await;
    review.ok()?.status?.user_info?.username
}

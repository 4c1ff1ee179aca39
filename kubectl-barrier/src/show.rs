//! `kubectl barrier status`, `timeline` and `history`.

use std::{fs, path::PathBuf};

use anyhow::Context;
use barrier_kube::api::barrier::Barrier;
use kube::{Api, ResourceExt, api::ListParams, core::DeserializeGuard};
use serde_json::{Value, json};

use crate::{
    cluster::{self, Connection},
    data::Format,
    other_namespaces,
    view::{self, Screen, life::Life, timeline::Course},
};

#[derive(clap::Args)]
pub struct StatusArgs {
    /// A JobSet [default: all in the namespace]
    name: Option<String>,
    /// Those of every namespace
    #[arg(short = 'A', long, conflicts_with = "name")]
    all_namespaces: bool,
    /// Print the Barrier objects instead
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(clap::Args)]
pub struct TimelineArgs {
    /// A JobSet
    name: String,
    /// Also draw it in this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Print it as data
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(clap::Args)]
pub struct HistoryArgs {
    /// A JobSet
    name: String,
    /// Only this round, with its stacks if it hung
    #[arg(long, value_name = "N")]
    round: Option<i64>,
    /// Print it as data
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub async fn status(args: &StatusArgs, connection: &Connection) -> anyhow::Result<String> {
    let client = connection.client().await?;
    let mut barriers = match &args.name {
        Some(name) => vec![cluster::barrier(&client, name).await?],
        None if args.all_namespaces => readable(&Api::all(client.clone())).await?,
        None => readable(&Api::default_namespaced(client.clone())).await?,
    };
    other_namespaces::name_them(&client, &mut barriers).await;
    if let Some(format) = args.output {
        let data = |barrier: &Barrier| {
            let mut barrier = barrier.clone();
            barrier.metadata.managed_fields = None;
            json!(barrier)
        };
        let list = json!({"apiVersion": "v1", "kind": "List", "items": barriers.iter().map(data).collect::<Value>()});
        return format.print(if args.name.is_some() { &list["items"][0] } else { &list });
    }
    if barriers.is_empty() {
        crate::output::complain(
            "note",
            if args.all_namespaces { "no JobSet is held" } else { "no JobSet in this namespace is held" },
        );
    }
    let screen = Screen::detect();
    let summaries =
        barriers.iter().map(|barrier| view::status::summary(barrier, args.all_namespaces, &screen));
    Ok(summaries.collect::<Vec<_>>().join("\n"))
}

/// One that cannot be decoded is named, and does not hide the others.
async fn readable(api: &Api<DeserializeGuard<Barrier>>) -> anyhow::Result<Vec<Barrier>> {
    let mut barriers = Vec::new();
    for guarded in cluster::list(api, ListParams::default()).await? {
        match &guarded.0 {
            Ok(barrier) => barriers.push(barrier.clone()),
            Err(error) => {
                let name = guarded.name_any();
                crate::output::complain(
                    "warning",
                    &format!("cannot read the Barrier {name}: {error}. A newer plug-in may"),
                );
            }
        }
    }
    Ok(barriers)
}

pub async fn timeline(args: &TimelineArgs, connection: &Connection) -> anyhow::Result<String> {
    let barrier = cluster::barrier(&connection.client().await?, &args.name).await?;
    let screen = Screen::detect();
    let courses = Course::all(&barrier, &screen.now);
    let life = barrier.status.as_ref().and_then(|status| Life::of(status, &screen.now));
    anyhow::ensure!(life.is_some() || !courses.is_empty(), "it has no timeline, as it has not been seen yet");
    if let Some(path) = &args.svg {
        fs::write(path, view::svg::draw(&args.name, life.as_ref(), &courses))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    match args.output {
        Some(format) => format.print(&json!(courses)),
        None => {
            let whole = life.iter().map(|life| life.table(&args.name, &screen));
            Ok(Vec::from_iter(whole.chain(courses.iter().map(|course| course.table(&screen)))).join("\n"))
        }
    }
}

pub async fn history(args: &HistoryArgs, connection: &Connection) -> anyhow::Result<String> {
    let mut status =
        cluster::barrier(&connection.client().await?, &args.name).await?.status.unwrap_or_default();
    let screen = Screen::detect();
    if let Some(round) = args.round {
        status.account = None;
        status.history.retain(|it| it.round == round);
        anyhow::ensure!(
            !status.history.is_empty(),
            "the history has no round {round}: leave out --round to see the last 20"
        );
    }
    if let Some(format) = args.output {
        let account = Life::of(&status, &screen.now).map(|life| life.data());
        return format.print(
            &json!({"rounds": status.history, "avoidedNodes": status.avoided_nodes, "account": account}),
        );
    }
    if status.history.is_empty() {
        crate::output::complain("note", "no round has been released or has failed yet");
    }
    Ok(view::history::table(&status, args.round.is_some(), &screen))
}

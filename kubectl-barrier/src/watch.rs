//! `kubectl barrier watch`.

use std::{
    io::{self, Write},
    pin::pin,
    time::Duration,
};

use anyhow::bail;
use barrier_kube::api::barrier::{Barrier, Phase};
use futures::StreamExt;
use kube::{
    Api, ResourceExt,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};

use crate::{
    cluster::{self, Connection},
    other_namespaces,
    view::{self, Screen},
};

const CLOCK_TICK: Duration = Duration::from_secs(1);

pub async fn run(name: &str, follow: bool, connection: &Connection) -> anyhow::Result<String> {
    let client = connection.client().await?;
    let (jobset, mut barrier) = (cluster::jobset(&client, name).await?, None::<Barrier>);
    let only_it =
        watcher::Config::default().timeout(60).fields(&format!("metadata.name={}", jobset.name_any()));
    let mut events =
        pin!(watcher::watcher(Api::<Barrier>::default_namespaced(client.clone()), only_it).default_backoff());
    let (mut painter, mut is_listed) = (Painter::default(), true);
    loop {
        if let Some((barrier, status)) =
            barrier.as_ref().and_then(|barrier| Some((barrier, barrier.status.as_ref()?)))
        {
            painter.show(barrier)?;
            match status.phase {
                Phase::Released if follow => {}
                Phase::Released | Phase::Finished => return Ok(String::new()),
                _ if barrier.is_final() => bail!("the JobSet has failed: {}", status.message),
                _ => {}
            }
        }
        match tokio::time::timeout(CLOCK_TICK, events.next()).await.ok().flatten() {
            Some(Ok(Event::Init)) => is_listed = false,
            Some(Ok(Event::Apply(other) | Event::InitApply(other) | Event::Delete(other)))
                if !cluster::belongs_to(&other, &jobset) => {}
            Some(Ok(Event::Apply(mut new) | Event::InitApply(mut new))) => {
                other_namespaces::name_them(&client, std::slice::from_mut(&mut new)).await;
                (barrier, is_listed) = (Some(new), true);
            }
            Some(Ok(Event::InitDone)) if is_listed || barrier.is_none() => {}
            Some(Ok(Event::Delete(_) | Event::InitDone)) => bail!("the JobSet has been deleted"),
            Some(Err(error)) if barrier.is_none() => bail!("cannot watch its Barrier: {error}"),
            Some(Err(error)) => {
                crate::output::complain("warning", &format!("{error}; retrying"));
                painter.lines = 0;
            }
            None => {}
        }
    }
}

#[derive(Default)]
struct Painter {
    /// On the terminal, to be painted over.
    lines: usize,
    /// In a pipe, the version that was last printed.
    printed: Option<String>,
}

impl Painter {
    fn show(&mut self, barrier: &Barrier) -> io::Result<()> {
        let (screen, mut out) = (Screen::detect(), io::stdout().lock());
        if screen.size.is_some() {
            let frame = view::grid::frame(barrier, &screen);
            let up = if self.lines > 0 { format!("\x1b[{}F", self.lines) } else { String::new() };
            self.lines = frame.lines().count();
            write!(out, "{up}{}\x1b[J", frame.replace('\n', "\x1b[K\n"))?;
        } else if self.printed != barrier.metadata.resource_version {
            self.printed.clone_from(&barrier.metadata.resource_version);
            write!(out, "{}", view::status::summary(barrier, false, &screen))?;
        }
        out.flush()
    }
}

//! Watches a kind for which the API server keeps no cache, and so sends no bookmarks.
//!
//! With few matches, the version of an ordinary watch is soon compacted away, and it lists again, which reads every
//! object of the kind from etcd. This one moves its version on by itself.

use std::{fmt::Debug, time::Duration};

use futures::{
    FutureExt, SinkExt, StreamExt,
    channel::mpsc::{Sender, channel},
    stream::{BoxStream, select},
};
use kube::{
    Api, Resource,
    api::{ListParams, WatchEvent, WatchParams},
    runtime::watcher::{Config, Error, Event, watcher},
};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};

pub trait Watched:
    Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
}
impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static> Watched for K {}

/// A watch whose connection died in silence is noticed after about this long.
pub const WATCH_SECONDS: u32 = 60;
const WATCH_TIME: Duration = Duration::from_secs(WATCH_SECONDS as u64);
const OVERTIME: Duration = Duration::from_secs(10);

type Item<K> = Result<Event<K>, Error>;
pub type Changes<K> = BoxStream<'static, Item<K>>;

/// As kube's watcher, but a change may come twice. It ends where that would list again.
pub fn watch<K: Watched>(api: Api<K>, config: Config) -> Changes<K> {
    let (out, changes) = channel(0);
    let feeding = async move { Feed { api, config, out }.run().await };
    select(changes, feeding.into_stream().filter_map(async |_| None)).boxed()
}

struct Feed<K> {
    api: Api<K>,
    config: Config,
    out: Sender<Item<K>>,
}

impl<K: Watched> Feed<K> {
    async fn run(&mut self) -> Option<()> {
        let mut version = self.latest_version().await?;
        self.list().await?;
        loop {
            let (next, started) = (self.latest_version().await?, Instant::now());
            match timeout(WATCH_TIME + OVERTIME, self.watch_from(&version)).await {
                // A watch that ran its whole time has shown all that happened before it began.
                Ok(Ok(())) if started.elapsed() >= WATCH_TIME => version = next,
                Ok(Ok(())) | Err(_) => {}
                Ok(Err(error)) => {
                    let is_compacted = matches!(&error, Error::WatchError(status) if status.code == 410);
                    self.out.send(Err(error)).await.ok().filter(|()| !is_compacted)?;
                }
            }
        }
    }

    /// With no selector, a page of one object reads no other.
    async fn latest_version(&mut self) -> Option<String> {
        loop {
            match timeout(WATCH_TIME, self.api.list_metadata(&ListParams::default().limit(1))).await {
                Ok(Ok(page)) => return page.metadata.resource_version,
                Ok(Err(error)) => self.out.send(Err(Error::InitialListFailed(error))).await.ok()?,
                Err(_) => {}
            }
        }
    }

    async fn list(&mut self) -> Option<()> {
        let mut listing = watcher(self.api.clone(), self.config.clone()).boxed();
        loop {
            let item = listing.next().await?;
            let is_last = matches!(item, Ok(Event::InitDone));
            self.out.send(item).await.ok()?;
            if is_last {
                return Some(());
            }
        }
    }

    async fn watch_from(&mut self, version: &str) -> Result<(), Error> {
        let field_selector = self.config.field_selector.clone();
        let params = WatchParams { field_selector, ..WatchParams::default() }.timeout(WATCH_SECONDS);
        let mut events = self.api.watch(&params, version).await.map_err(Error::WatchStartFailed)?.boxed();
        while let Some(event) = events.next().await {
            let change = match event.map_err(Error::WatchFailed)? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => Event::Apply(object),
                WatchEvent::Deleted(object) => Event::Delete(object),
                WatchEvent::Bookmark(_) => continue,
                WatchEvent::Error(status) => return Err(Error::WatchError(status)),
            };
            // Its receiver is dropped only together with this.
            let _ = self.out.send(Ok(change)).await;
        }
        Ok(())
    }
}

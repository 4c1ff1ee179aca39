//! Feeds the cache.

use std::{collections::HashMap, convert::Infallible, fmt::Debug, sync::Arc, time::Duration};

use barrier_k8s::api::{
    barrier::Barrier,
    event::{self, CoreEvent},
    job::Job,
    jobset::JobSet,
    names::upstream,
    node::Node,
    pod::Pod,
};
use futures::StreamExt;
use k8s_openapi::{NamespaceResourceScope, api::core::v1::ConfigMap};
use kube::{
    Api, Client, Resource, ResourceExt,
    runtime::watcher::{Config, Error, Event, watcher},
};
use serde::de::DeserializeOwned;
use tokio::{sync::oneshot, task::JoinSet};

use super::{
    api::Retry,
    cache::{Cache, Cached, Uid},
};
use crate::cli::ClusterArgs;

/// A watch whose connection died in silence is noticed after about this long.
const WATCH_SECONDS: u32 = 60;
const RELIST_PAUSE: Duration = Duration::from_millis(200);

/// Returns once every kind has been listed.
pub async fn start(client: &Client, args: &ClusterArgs, cache: &Arc<Cache>, tasks: &mut JoinSet<Infallible>) {
    let all = || Config::default().timeout(WATCH_SECONDS);
    let named = |name: &str| all().fields(&format!("metadata.name={name}"));
    let (owners, jobs, pods) = match &args.jobset {
        Some((_, name)) => {
            let children = all().labels(&format!("{}={name}", upstream::JOBSET_NAME));
            (named(name), children.clone(), children)
        }
        None => (all(), all().labels(upstream::JOBSET_NAME), all()),
    };
    let mut watches = Watches { cache, tasks, listed: Vec::new() };
    watches.add(scoped::<JobSet>(client, args), owners.clone());
    watches.add(scoped::<Barrier>(client, args), owners);
    watches.add(scoped::<Job>(client, args), jobs);
    watches.add(scoped::<Pod>(client, args), pods);
    watches.add(scoped::<ConfigMap>(client, args), named(args.config_map()));
    for (reason, kind) in event::WATCHED {
        watches.add(
            scoped::<CoreEvent>(client, args),
            all().fields(&format!("reason={reason},involvedObject.kind={kind}")),
        );
    }
    if args.scope().is_none() {
        watches.add(Api::<Node>::all(client.clone()), all());
    }
    futures::future::join_all(watches.listed).await;
}

fn scoped<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(
    client: &Client,
    args: &ClusterArgs,
) -> Api<K> {
    match args.scope() {
        Some(namespace) => Api::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    }
}

struct Watches<'a> {
    cache: &'a Arc<Cache>,
    tasks: &'a mut JoinSet<Infallible>,
    listed: Vec<oneshot::Receiver<()>>,
}

impl Watches<'_> {
    fn add<K: Watched>(&mut self, api: Api<K>, config: Config) {
        let (listed, receiver) = oneshot::channel();
        self.listed.push(receiver);
        self.tasks.spawn(follow(api, config, self.cache.clone(), Some(listed)));
    }
}

trait Watched: Cached<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static {}
impl<K: Cached<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static> Watched for K {}

async fn follow<K: Watched>(
    api: Api<K>,
    config: Config,
    cache: Arc<Cache>,
    mut listed: Option<oneshot::Sender<()>>,
) -> Infallible {
    let mut known: HashMap<Uid, Arc<K>> = HashMap::new();
    let mut relisted = HashMap::new();
    let mut retry = Retry::new(format!("watch {}", K::plural(&())));
    let mut events = watcher(api.clone(), config.clone()).boxed();
    loop {
        let Some(event) = events.next().await else {
            events = watcher(api.clone(), config.clone()).boxed();
            continue;
        };
        match event {
            // The watch fell behind, which is routine, and lists again.
            Err(Error::WatchError(status)) if status.code == 410 => tokio::time::sleep(RELIST_PAUSE).await,
            Err(error) => retry.after(error).await,
            Ok(Event::Init) => relisted.clear(),
            Ok(Event::InitApply(object)) => relisted.extend([trim(object)]),
            // A relist reports no deletions. They go first, as a successor may have the same name.
            Ok(Event::InitDone) => {
                let mut before = std::mem::replace(&mut known, std::mem::take(&mut relisted));
                let gone: Vec<_> = before
                    .extract_if(|uid, _| !known.contains_key(uid))
                    .map(|(_, old)| (Some(old), None))
                    .collect();
                let present = known.iter().map(|(uid, new)| (before.remove(uid), Some(new.clone())));
                cache.apply(gone.into_iter().chain(present));
                if let Some(listed) = listed.take() {
                    let _ = listed.send(());
                }
                retry.reset();
            }
            Ok(Event::Apply(object)) => {
                let (uid, new) = trim(object);
                cache.apply([(known.insert(uid, new.clone()), Some(new))]);
                retry.reset();
            }
            Ok(Event::Delete(object)) => {
                cache.apply([(known.remove(&object.uid().unwrap_or_default()), None)])
            }
        }
    }
}

/// Drops the bulkiest metadata, which nothing reads.
fn trim<K: Cached>(mut object: K) -> (Uid, Arc<K>) {
    object.trim();
    object.meta_mut().managed_fields = None;
    if let Some(annotations) = &mut object.meta_mut().annotations {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
    (object.uid().unwrap_or_default(), Arc::new(object))
}

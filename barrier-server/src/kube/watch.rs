//! Feeds the cache.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use barrier_core::text::printable;
use barrier_kube::{
    api::{
        barrier::Barrier,
        device::{DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice},
        disruption_budget::PodDisruptionBudget,
        event::{self, CoreEvent},
        job::Job,
        jobset::JobSet,
        limit_range::LimitRange,
        names::{ASKS_FOR, upstream},
        node::Node,
        node_pool::NodePool,
        pod::Pod,
        provisioning::ProvisioningRequest,
        quota::ResourceQuota,
        volume::{PersistentVolume, PersistentVolumeClaim},
    },
    workload::objects::Indexed,
};
use futures::StreamExt;
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        core::v1::{ConfigMap, Namespace},
        scheduling::v1::PriorityClass,
    },
};
use kube::{
    Api, Client, Resource, ResourceExt,
    core::{DeserializeGuard, error_boundary::InvalidObject},
    runtime::watcher::{Config, Error, Event, watcher},
};
use tokio::{sync::oneshot, task::JoinSet};

use super::{
    api::Retry,
    cache::{Cache, Change},
    uncached::{self, Changes, WATCH_SECONDS, Watched},
};
use crate::cli::ClusterArgs;

const RELIST_PAUSE: Duration = Duration::from_millis(200);
/// How often a kind that the cluster does not serve is tried again.
const ABSENT_PAUSE: Duration = Duration::from_secs(60);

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
    watches.add_guarded::<JobSet>(scoped(client, args), owners.clone());
    watches.add_guarded::<Barrier>(scoped(client, args), owners);
    watches.add_guarded::<Job>(scoped(client, args), jobs);
    for (reason, kind) in event::WATCHED {
        let config = all().fields(&format!("reason={reason},involvedObject.kind={kind}"));
        let (api, read) = (scoped(client, args), |guarded| decoded::<CoreEvent>(guarded).map(trimmed));
        watches.spawn(
            Source { api, config, open: uncached::watch, read: Box::new(read), is_optional: false },
            Cache::apply,
        );
    }
    // The guard copies each object twice. These kinds are the many, and the API server validates all that we read of them.
    watches.add(scoped::<Pod>(client, args), pods, |pod| Some(trimmed(pod)), Cache::apply);
    if args.scope().is_none() {
        let bad = args.bad_conditions();
        let read = move |mut node: Node| {
            node.note_health(&bad);
            Some(trimmed(node))
        };
        watches.add(Api::all(client.clone()), all(), read, Cache::apply);
        watches.add_optional::<PriorityClass>(client, all());
        watches.add_optional::<ResourceQuota>(client, all());
        watches.add_optional::<PersistentVolumeClaim>(client, all());
        watches.add_optional::<PersistentVolume>(client, all());
        watches.add_optional::<DeviceClass>(client, all());
        watches.add_optional::<ResourceSlice>(client, all());
        watches.add_optional::<ResourceClaimTemplate>(client, all());
        watches.add_optional::<ResourceClaim>(client, all());
        watches.add_optional::<NodePool>(client, all());
        if args.agent_image.is_some() {
            watches.add_optional::<Namespace>(client, all());
            watches.add_optional::<LimitRange>(client, all());
        }
        if args.planner && args.retire.is_none() {
            watches.add_optional::<PodDisruptionBudget>(client, all());
        }
        if args.scales_up() {
            watches.add_optional::<ProvisioningRequest>(client, all().labels(ASKS_FOR));
        }
    }
    for name in args.config_maps() {
        watches.add(scoped::<ConfigMap>(client, args), named(name), Some, Cache::apply_agent_configs);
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
    /// Decodes each object by itself, so that one which this release cannot read does not fail the list.
    fn add_guarded<K: Watched + Indexed>(&mut self, api: Api<DeserializeGuard<K>>, config: Config) {
        self.add(api, config, |guarded| decoded(guarded).map(trimmed), Cache::apply);
    }

    /// For a kind that the cluster may not serve.
    fn add_optional<K: Watched + Indexed>(&mut self, client: &Client, config: Config) {
        let (api, read) = (Api::all(client.clone()), |guarded| decoded::<K>(guarded).map(trimmed));
        self.spawn(
            Source { api, config, open: cached, read: Box::new(read), is_optional: true },
            Cache::apply,
        );
    }

    fn add<W: Watched, K: Watched>(
        &mut self,
        api: Api<W>,
        config: Config,
        read: impl Fn(W) -> Option<K> + Send + Sync + 'static,
        apply: Apply<K>,
    ) {
        self.spawn(Source { api, config, open: cached, read: Box::new(read), is_optional: false }, apply);
    }

    fn spawn<W: Watched, K: Watched>(&mut self, source: Source<W, K>, apply: Apply<K>) {
        let (listed, receiver) = oneshot::channel();
        self.listed.push(receiver);
        self.tasks.spawn(follow(source, (self.cache.clone(), apply), Some(listed)));
    }
}

struct Source<W, K> {
    api: Api<W>,
    config: Config,
    open: fn(Api<W>, Config) -> Changes<W>,
    read: Box<dyn Fn(W) -> Option<K> + Send + Sync>,
    is_optional: bool,
}

type Apply<K> = fn(&Cache, Vec<Change<K>>);

fn cached<W: Watched>(api: Api<W>, config: Config) -> Changes<W> {
    watcher(api, config).boxed()
}

async fn follow<W: Watched, K: Watched>(
    Source { api, config, open, read, is_optional }: Source<W, K>,
    (cache, apply): (Arc<Cache>, Apply<K>),
    mut listed: Option<oneshot::Sender<()>>,
) -> Infallible {
    // One that can no longer be read stays as it last was: dropping a JobSet would drop its claims.
    let latest = |object: W, known: &HashMap<String, Arc<K>>| {
        let uid = object.uid().unwrap_or_default();
        let object = read(object).map(Arc::new).or_else(|| known.get(&uid).cloned())?;
        Some((uid, object))
    };
    let mut known: HashMap<String, Arc<K>> = HashMap::new();
    let mut relisted = HashMap::new();
    let mut retry = Retry::new(format!("watch {}", K::plural(&())));
    let mut events = open(api.clone(), config.clone());
    loop {
        let Some(event) = events.next().await else {
            events = open(api.clone(), config.clone());
            continue;
        };
        match event {
            // The watch fell behind, which is routine, and lists again.
            Err(Error::WatchError(status)) if status.code == 410 => tokio::time::sleep(RELIST_PAUSE).await,
            Err(Error::InitialListFailed(kube::Error::Api(status))) if is_optional && status.code == 404 => {
                if let Some(listed) = listed.take() {
                    let why = printable(&status.message, 300);
                    tracing::warn!(
                        "the queue does without {}, which the cluster does not serve: {why}",
                        K::plural(&())
                    );
                    let _ = listed.send(());
                }
                tokio::time::sleep(ABSENT_PAUSE).await;
            }
            Err(error) => retry.after(error).await,
            Ok(Event::Init) => relisted.clear(),
            Ok(Event::InitApply(object)) => relisted.extend(latest(object, &known)),
            // A relist reports no deletions. They go first, as a successor may have the same name.
            Ok(Event::InitDone) => {
                let mut before = std::mem::replace(&mut known, std::mem::take(&mut relisted));
                let gone: Vec<_> = before
                    .extract_if(|uid, _| !known.contains_key(uid))
                    .map(|(_, old)| (Some(old), None))
                    .collect();
                let present = known.iter().map(|(uid, new)| (before.remove(uid), Some(new.clone())));
                apply(&cache, gone.into_iter().chain(present).collect());
                if let Some(listed) = listed.take() {
                    let _ = listed.send(());
                }
                retry.reset();
            }
            Ok(Event::Apply(object)) => {
                if let Some((uid, new)) = latest(object, &known) {
                    apply(&cache, vec![(known.insert(uid, new.clone()), Some(new))]);
                }
                retry.reset();
            }
            Ok(Event::Delete(object)) => {
                apply(&cache, vec![(known.remove(&object.uid().unwrap_or_default()), None)]);
            }
        }
    }
}

fn decoded<K: Watched>(DeserializeGuard(result): DeserializeGuard<K>) -> Option<K> {
    let warn = |invalid: InvalidObject| {
        let (name, error) = (invalid.metadata.name.unwrap_or_default(), printable(&invalid.error, 300));
        tracing::warn!(
            namespace = invalid.metadata.namespace,
            "cannot read the {} {name}: {error}",
            K::kind(&())
        );
    };
    result.map_err(warn).ok()
}

/// Also drops the bulkiest metadata, which nothing reads.
fn trimmed<K: Indexed>(mut object: K) -> K {
    object.trim();
    object.meta_mut().managed_fields = None;
    if let Some(annotations) = &mut object.meta_mut().annotations {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
    object
}

//! Reaching the cluster as kubectl does.

use std::{collections::BTreeSet, fmt::Debug, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use barrier_core::text::quoted;
use barrier_inject::why_not_injected;
use barrier_kube::api::{barrier::Barrier, jobset::JobSet, names::ENABLED, pod::controller_uid};
use kube::{
    Api, Client, Config, Resource, ResourceExt,
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig},
    core::DeserializeGuard,
};
use serde::de::DeserializeOwned;

const PAGE: u32 = 1000;
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Connection {
    /// The kubeconfig file to use
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The namespace [default: the context's]
    #[arg(short, long, global = true, value_name = "NAME")]
    namespace: Option<String>,
}

impl Connection {
    pub async fn client(&self) -> anyhow::Result<Client> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = match &self.kubeconfig {
            Some(path) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            None if self.context.is_some() => Config::from_kubeconfig(&options).await?,
            None => {
                Config::infer().await.context("found no cluster: set KUBECONFIG, or pass --kubeconfig")?
            }
        };
        config.default_namespace = self.namespace.clone().unwrap_or(config.default_namespace);
        Ok(Client::try_from(config)?)
    }
}

/// The API server's answer to a request that failed.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    code: u16,
    message: String,
}

pub fn has_code(error: &anyhow::Error, code: u16) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.code == code)
}

/// A request with a deadline, whose error is the API server's own words.
pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
    match tokio::time::timeout(TIMEOUT, request).await.context("the API server does not answer")? {
        Err(kube::Error::Api(status)) => Err(Refusal { code: status.code, message: status.message }.into()),
        other => Ok(other?),
    }
}

pub async fn barrier(client: &Client, name: &str) -> anyhow::Result<Barrier> {
    let jobset = jobset(client, name).await?;
    let found = call(Api::default_namespaced(client.clone()).get_opt(&jobset.name_any())).await?;
    let its_own = found.filter(|barrier| belongs_to(barrier, &jobset));
    its_own
        .with_context(|| format!("JobSet {} has no Barrier yet: is the coordinator running?", quoted(name)))
}

/// That of an earlier JobSet of the same name may linger.
pub fn belongs_to(barrier: &Barrier, jobset: &JobSet) -> bool {
    controller_uid(&barrier.metadata) == jobset.metadata.uid.as_deref()
}

/// One that is held.
pub async fn jobset(client: &Client, name: &str) -> anyhow::Result<JobSet> {
    let found = call(Api::<JobSet>::default_namespaced(client.clone()).get_opt(plain_name(name)?)).await?;
    let jobset = found.with_context(|| {
        format!("namespace {} has no JobSet {}", quoted(client.default_namespace()), quoted(name))
    })?;
    let why = || why_not_injected(&jobset).unwrap_or(format!("create it with the label {ENABLED}: \"true\""));
    anyhow::ensure!(jobset.is_injected(), "JobSet {} is not held: {}", quoted(name), why());
    Ok(jobset)
}

/// Also reads `jobset/train`, as `kubectl get -o name` prints it.
fn plain_name(text: &str) -> anyhow::Result<&str> {
    let name =
        text.split_once('/').filter(|(kind, _)| kind.starts_with("jobset") || kind.starts_with("barrier"));
    let name = name.map_or(text, |(_, name)| name);
    let is_valid = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    anyhow::ensure!(is_valid, "{} is not the name of a JobSet: give a namespace with -n", quoted(text));
    Ok(name)
}

pub async fn list<K: Resource + Clone + Debug + DeserializeOwned>(
    api: &Api<K>,
    params: ListParams,
) -> anyhow::Result<Vec<Arc<K>>> {
    let (mut params, mut all) = (params.limit(PAGE), Vec::new());
    loop {
        let page = call(api.list(&params)).await?;
        all.extend(page.items.into_iter().map(Arc::new));
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params = params.continue_token(&token),
            None => return Ok(all),
        }
    }
}

/// As NAMESPACE/NAME, those that opted in and have not ended. One that cannot be read counts.
pub async fn live_jobsets(client: &Client) -> anyhow::Result<BTreeSet<String>> {
    let jobsets = list(&Api::<DeserializeGuard<JobSet>>::all(client.clone()), ListParams::default()).await?;
    let live = jobsets
        .iter()
        .filter(|jobset| !jobset.0.as_ref().is_ok_and(|it| it.ending().is_some() || !it.is_injected()));
    Ok(live.map(|jobset| full_name(jobset.namespace(), &jobset.name_any())).collect())
}

pub fn full_name(namespace: Option<String>, name: &str) -> String {
    format!("{}/{name}", namespace.unwrap_or_default())
}

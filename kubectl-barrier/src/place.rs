//! `kubectl barrier place`.

use std::{
    cell::RefCell,
    fmt::{Debug, Write},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use barrier_core::text::{natural_key, printable, some_of};
use barrier_kube::{
    api::{
        device::{DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice},
        disruption_budget::PodDisruptionBudget,
        job::Job,
        jobset::JobSet,
        names::upstream,
        node::Node,
        pod::Pod,
        volume::{PersistentVolume, PersistentVolumeClaim},
    },
    capacity::{self, ONE_A_NODE},
    workload::{
        Workload,
        objects::{ClusterObjects, Indexed},
    },
};
use barrier_planner::{NodeSource, PlannerConfig, Preview};
use k8s_openapi::api::scheduling::v1::PriorityClass;
use kube::{Api, Client, api::ListParams};
use serde::de::DeserializeOwned;

use crate::{
    cluster::{Connection, list},
    inject::Args,
    manifest::{self, Document, is_jobset},
    output::Output,
};

pub async fn run(args: &Args, connection: &Connection) -> anyhow::Result<Output> {
    let installation = args.installation();
    let mut documents = manifest::read_all(&args.filename)?;
    let namespaces = manifest::namespaces(&mut documents);
    let mut jobsets = Vec::new();
    for jobset in documents.iter_mut().flat_map(Document::objects).filter(|object| is_jobset(object)) {
        let subject = format!("JobSet {}", manifest::name(jobset));
        crate::inject::inject(jobset, &namespaces, &installation).context(subject.clone())?;
        jobsets.push((subject, barrier_inject::read(jobset)?));
    }
    ensure!(!jobsets.is_empty(), "found no JobSet");

    let client = connection.client().await?;
    let objects = read_cluster(&client).await?;
    let rules = PlannerConfig::new(installation.topology_keys, Duration::ZERO);

    let mut output = Output::from(String::new());
    for (subject, mut jobset) in jobsets {
        jobset.metadata.namespace.get_or_insert_with(|| client.default_namespace().to_owned());
        let preview = barrier_planner::preview(&objects, Workload::new(Arc::new(jobset)), &rules);
        output.succeeded &= preview.claims.is_ok();
        describe(&mut output.text, &subject, preview)?;
    }
    Ok(output)
}

async fn read_cluster(client: &Client) -> anyhow::Result<ClusterObjects> {
    let (objects, all) = (RefCell::default(), ListParams::default);
    let jobsets = async {
        add::<Job>(client, all().labels(upstream::JOBSET_NAME), &objects).await?;
        add::<JobSet>(client, all(), &objects).await
    };
    // As for the server, what refers to a kind that cannot be listed is not counted.
    let (nodes, pods, ..) = tokio::join!(
        add::<Node>(client, all(), &objects),
        add::<Pod>(client, all().fields("status.phase!=Succeeded,status.phase!=Failed"), &objects),
        add::<PriorityClass>(client, all(), &objects),
        add::<PodDisruptionBudget>(client, all(), &objects),
        add::<PersistentVolumeClaim>(client, all(), &objects),
        add::<PersistentVolume>(client, all(), &objects),
        add::<DeviceClass>(client, all(), &objects),
        add::<ResourceSlice>(client, all(), &objects),
        add::<ResourceClaimTemplate>(client, all(), &objects),
        add::<ResourceClaim>(client, all(), &objects),
        jobsets,
    );
    nodes.and(pods).map(|()| objects.into_inner())
}

async fn add<K: Indexed<DynamicType = ()> + Clone + Debug + DeserializeOwned>(
    client: &Client,
    params: ListParams,
    objects: &RefCell<ClusterObjects>,
) -> anyhow::Result<()> {
    for object in list(&Api::<K>::all(client.clone()), params).await? {
        objects.borrow_mut().apply(None, Some(object));
    }
    Ok(())
}

fn describe(out: &mut String, subject: &str, mut preview: Preview) -> std::fmt::Result {
    match &mut preview.claims {
        Ok(claims) if claims.is_empty() => {
            writeln!(out, "{subject} claims no domain: that takes jobset-barrier.dev/exclusive-topology")?
        }
        Ok(claims) => {
            writeln!(out, "{subject} can be placed:")?;
            claims.sort_by_cached_key(|claim| natural_key(&claim.owner));
            table(
                out,
                claims.iter().map(|claim| (claim.owner.as_str(), format!("{}={}", claim.key, claim.value))),
            )?;
        }
        Err(why) => {
            writeln!(out, "{subject} cannot be placed now: {why}")?;
            for survey in preview.surveys.iter().filter(|survey| !survey.domains.is_empty()) {
                let heading = format!("Domains by {} for {}:", survey.key, some_of(&survey.owners, 3));
                writeln!(out, "\n{}", printable(&heading, 400))?;
                let verdict = |fit: &Result<(), _>| {
                    fit.as_ref().map_or_else(ToString::to_string, |()| "fits".to_owned())
                };
                table(out, survey.domains.iter().map(|(value, fit)| (value.as_str(), verdict(fit))))?;
            }
        }
    }
    let lower = [
        ("It would evict these JobSets", &preview.evicted),
        ("The scheduler would preempt among these pods", &preview.preemptible),
    ];
    for (what, names) in lower.into_iter().filter(|(_, names)| !names.is_empty()) {
        writeln!(out, "{what} of a lower priority: {}", printable(&some_of(names, 20), 4000))?;
    }
    if let Some(why) = &preview.why_none_evicted {
        writeln!(out, "\nNote: {}", printable(why, 800))?;
    }
    describe_asks(out, &preview)
}

fn describe_asks(out: &mut String, preview: &Preview) -> std::fmt::Result {
    match &preview.node_source {
        NodeSource::Nothing => return Ok(()),
        NodeSource::ProvisioningRequest(class) => {
            return writeln!(out, "\nIt would first wait for a ProvisioningRequest of the class {class}.");
        }
        NodeSource::Placeholders => {
            writeln!(out, "\nPlaceholder pods would ask an autoscaler for what is missing of:")?
        }
    }
    for survey in &preview.surveys {
        let pods = survey.pods.iter().map(|(count, requests)| {
            let amounts =
                requests.iter().filter(|(name, _)| *name != "pods" && !name.starts_with(ONE_A_NODE));
            let amounts = some_of(amounts.map(|(name, amount)| capacity::describe(name, amount)), 5);
            format!("{count} × pod ({})", if amounts.is_empty() { "no requests" } else { &amounts })
        });
        let line =
            format!("{} × domain by {}, each for {}", survey.owners.len(), survey.key, some_of(pods, 5));
        writeln!(out, "  {}", printable(&line, 600))?;
    }
    Ok(())
}

fn table<'a>(out: &mut String, rows: impl Iterator<Item = (&'a str, String)>) -> std::fmt::Result {
    let rows: Vec<_> = rows.map(|(name, text)| (printable(name, 63), printable(&text, 400))).collect();
    let width = rows.iter().map(|(name, _)| name.chars().count()).max().unwrap_or_default();
    rows.iter().try_for_each(|(name, text)| writeln!(out, "  {name:width$}  {text}"))
}

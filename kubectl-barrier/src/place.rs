//! `kubectl barrier place`.

use std::{
    fmt::{Debug, Write},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use barrier_core::text::{natural_key, printable, some_of};
use barrier_k8s::{
    api::{
        device::{DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice},
        volume::{PersistentVolume, PersistentVolumeClaim},
    },
    inject,
    planner::{self, Preview, Role, Rules},
    workload::{
        Workload,
        catalog::{Catalog, Listed},
    },
};
use kube::{Api, Client, api::ListParams};
use serde::de::DeserializeOwned;

use crate::{
    Output,
    cluster::{Connection, list},
    inject::Args,
    manifest::{self, Document, is_jobset},
};

pub async fn run(args: &Args, connection: &Connection) -> anyhow::Result<Output> {
    let installation = args.installation();
    let mut documents = manifest::read_all(&args.filename)?;
    let namespaces = manifest::namespaces(&mut documents);
    let mut jobsets = Vec::new();
    for jobset in documents.iter_mut().flat_map(Document::objects).filter(|object| is_jobset(object)) {
        let subject = format!("JobSet {}", manifest::name(jobset));
        crate::inject::inject(jobset, &namespaces, &installation).context(subject.clone())?;
        jobsets.push((subject, inject::read(jobset)?));
    }
    ensure!(!jobsets.is_empty(), "found no JobSet");

    let client = connection.client().await?;
    let nodes = list(&Api::all(client.clone()), ListParams::default()).await?;
    let pods = list(
        &Api::all(client.clone()),
        ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed"),
    )
    .await?;
    let mut catalog = Catalog::default();
    add::<PersistentVolumeClaim>(&client, &mut catalog).await;
    add::<PersistentVolume>(&client, &mut catalog).await;
    add::<DeviceClass>(&client, &mut catalog).await;
    add::<ResourceSlice>(&client, &mut catalog).await;
    add::<ResourceClaimTemplate>(&client, &mut catalog).await;
    add::<ResourceClaim>(&client, &mut catalog).await;
    let rules = Rules {
        topology_keys: installation.topology_keys,
        taint: true,
        yield_after: Duration::ZERO,
        role: Role::Cluster,
    };

    let mut output = Output::from(String::new());
    for (subject, mut jobset) in jobsets {
        jobset.metadata.namespace.get_or_insert_with(|| client.default_namespace().to_owned());
        let preview = planner::preview(&nodes, &pods, &catalog, Workload::new(Arc::new(jobset)), &rules);
        output.succeeded &= preview.claims.is_ok();
        describe(&mut output.text, &subject, preview)?;
    }
    Ok(output)
}

/// As for the server, what refers to a kind that cannot be listed is not counted.
async fn add<K: Listed<DynamicType = ()> + Debug + DeserializeOwned>(client: &Client, catalog: &mut Catalog) {
    let objects = list(&Api::<K>::all(client.clone()), ListParams::default()).await;
    objects.into_iter().flatten().for_each(|object| catalog.add(object));
}

fn describe(out: &mut String, subject: &str, preview: Preview) -> std::fmt::Result {
    match preview.claims {
        Ok(claims) if claims.is_empty() => {
            writeln!(out, "{subject} claims no domain: that takes jobset-barrier.dev/exclusive-topology")?
        }
        Ok(mut claims) => {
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
                writeln!(
                    out,
                    "\n{}",
                    printable(&format!("Domains by {} for {}:", survey.key, some_of(&survey.owners, 3)), 400)
                )?;
                let verdict = |fit: &Result<(), _>| {
                    fit.as_ref().map_or_else(ToString::to_string, |()| "fits".to_owned())
                };
                table(out, survey.domains.iter().map(|(value, fit)| (value.as_str(), verdict(fit))))?;
            }
        }
    }
    Ok(())
}

fn table<'a>(out: &mut String, rows: impl Iterator<Item = (&'a str, String)>) -> std::fmt::Result {
    let rows: Vec<_> = rows.map(|(name, text)| (printable(name, 63), printable(&text, 400))).collect();
    let width = rows.iter().map(|(name, _)| name.chars().count()).max().unwrap_or_default();
    rows.iter().try_for_each(|(name, text)| writeln!(out, "  {name:width$}  {text}"))
}

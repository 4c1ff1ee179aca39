//! Adds a ReplicatedJob of spares for each that has the setting. Its pods ask for what the others do, and only pause.

use barrier_core::{pod_files::AGENT, text::quoted};
use barrier_kube::{
    api::{
        jobset::{JobSet, ReplicatedJob},
        names::{GATE_CONTAINER, PREFIX, SPARE_FOR},
    },
    workload::settings::{Mode, Scope, Settings, Strategy},
};
use serde_json::{Value, json};

use crate::{
    additions::{AGENT_IN_IMAGE, names_our_volume},
    json::{append, extract, field, items, items_mut, remove, set},
    model::Installation,
};

const TARGETS: &str = "targetReplicatedJobs";

/// The ReplicatedJobs that are to have spares.
fn wanted(jobset: &JobSet) -> impl Iterator<Item = (usize, &ReplicatedJob, Settings)> {
    let all = jobset
        .spec
        .replicated_jobs
        .iter()
        .enumerate()
        .map(|(number, job)| (number, job, Settings::of(jobset, job)));
    all.filter(|(_, job, settings)| settings.spares > 0 && settings.mode != Mode::Skip && job.replicas() > 0)
}

/// `injected` is `jobset`, whose templates have the agent.
pub fn add(jobset: &mut Value, injected: &JobSet, installation: &Installation) -> Result<(), String> {
    let (spec, mut added) = (field(jobset, "spec"), Vec::new());
    let mut wanted = wanted(injected).peekable();
    let reads_the_size =
        wanted.peek().is_some() && spec.to_string().contains("jobset.sigs.k8s.io/global-replicas");
    for (number, job, settings) in wanted {
        let miscounts = reads_the_size
            .then(|| "JobSet's label global-replicas, which a pod reads, would count them".into());
        if let Some(why) = obstacle(injected, job, &settings, installation).or(miscounts) {
            return Err(format!(
                "ReplicatedJob {}: spares cannot work, as {why}: set {PREFIX}spares to 0",
                quoted(&job.name)
            ));
        }
        let (slices, width) = if settings.topology().is_some() {
            (settings.spares, job.job().width())
        } else {
            (1, settings.spares)
        };
        let labels = json!({SPARE_FOR: job.name});
        let mut spares = json!({"name": name(injected, number), "replicas": slices, "template": {
            "metadata": {"labels": labels},
            // It must neither complete nor fail. With no index, no init container takes itself for rank 0's.
            "spec": {
                "parallelism": width, "completions": i32::MAX, "backoffLimit": i32::MAX, "completionMode": "NonIndexed",
                "template": paused(spec["replicatedJobs"][number]["template"]["spec"]["template"].clone(), &labels, installation),
            },
        }});
        // JobSet tells each pod the size of its group. The gang's pods must have the quota first.
        (spares["groupName"], spares["dependsOn"]) =
            ("spares".into(), json!([{"name": job.name, "status": "Ready"}]));
        added.push(spares);
    }
    if !added.is_empty() && items(&spec["successPolicy"], TARGETS).is_empty() {
        let (names, policy) = (names(spec), field(spec, "successPolicy"));
        set(policy, TARGETS, names);
        set(policy, "operator", policy["operator"].as_str().unwrap_or("All").to_owned().into());
    }
    append(spec, "replicatedJobs", added);
    Ok(())
}

pub fn take(jobset: &mut Value) {
    let Some(spec) = jobset.get_mut("spec") else { return };
    if !extract(spec, "replicatedJobs", is_spares).is_empty() && spec["successPolicy"][TARGETS] == names(spec)
    {
        remove(&mut spec["successPolicy"], TARGETS);
    }
}

/// An update may be made from the manifest, which has none.
pub fn keep(stored: &Value, jobset: &mut Value) {
    for spares in items(&stored["spec"], "replicatedJobs").iter().filter(|job| is_spares(job)) {
        let spec = field(jobset, "spec");
        if items(spec, "replicatedJobs").iter().all(|job| job["name"] != spares["name"]) {
            append(spec, "replicatedJobs", vec![spares.clone()]);
        }
        if items(&spec["successPolicy"], TARGETS).is_empty() {
            set(spec, "successPolicy", stored["spec"]["successPolicy"].clone());
        }
    }
}

fn obstacle(
    jobset: &JobSet,
    job: &ReplicatedJob,
    settings: &Settings,
    installation: &Installation,
) -> Option<String> {
    let annotations = &job.template.spec.template.metadata.annotations;
    let asks_kueue =
        annotations.keys().any(|key| key.starts_with("kueue.x-k8s.io/podset-") && key.ends_with("-topology"));
    let why = match settings.topology() {
        _ if installation.lacks_planner => "this cluster's planner.enabled is false",
        _ if jobset.is_dedicated() => "a dedicated server sees no nodes",
        _ if let Some(queue) = installation.owners_queue => {
            return Some(format!("{queue} has counted the JobSet's owner without them"));
        }
        _ if asks_kueue || job.is_placed_by_kueue() => "Kueue's topology gate chooses each pod's node",
        _ if jobset.spec.startup_policy.startup_policy_order == "InOrder" => {
            "InOrder would wait for them, which dependsOn does not"
        }
        _ if job.pod().gate().is_none() => "its pods have a nodeName",
        _ if job.job().has_waves() => "its pods take turns, and any new one would use a spare up",
        Some((_, Strategy::Leader | Strategy::NodeSelector)) => {
            "JobSet's own exclusive-topology places its pods"
        }
        Some(_) if settings.exclusive_scope == Scope::JobSet => {
            "under exclusive-scope jobset no slice has a domain of its own"
        }
        _ => return None,
    };
    Some(why.into())
}

/// It has none of the user's labels, so no Service sends it traffic and no PodDisruptionBudget counts it.
fn paused(mut template: Value, labels: &Value, installation: &Installation) -> Value {
    set(field(&mut template, "metadata"), "labels", labels.clone());
    let pod = field(&mut template, "spec");
    extract(pod, "initContainers", |it| it["name"] == GATE_CONTAINER);
    ["activeDeadlineSeconds", "hostname", "readinessGates"]
        .into_iter()
        .for_each(|key| drop(remove(pod, key)));
    // With no grace period its node would seem free before its kubelet has let go of the devices.
    (pod["restartPolicy"], pod["terminationGracePeriodSeconds"]) = ("OnFailure".into(), 1.into());
    for container in items_mut(pod, "containers") {
        let mounts = extract(container, "volumeMounts", names_our_volume);
        let kept = ["name", "image", "imagePullPolicy", "resources", "securityContext", "ports"];
        container
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|key, _| kept.contains(&key.as_str())));
        set(container, "command", json!([if mounts.is_empty() { AGENT_IN_IMAGE } else { AGENT }, "pause"]));
        if mounts.is_empty() {
            set(container, "image", installation.image.clone().into());
        }
        append(container, "volumeMounts", mounts);
    }
    template
}

/// A Job's name has 63 characters, with its JobSet's and its index.
fn name(jobset: &JobSet, number: usize) -> String {
    let (jobs, metadata) = (&jobset.spec.replicated_jobs, &jobset.metadata);
    let generated = || metadata.generate_name.as_ref().map_or(0, |prefix| prefix.len() + 5);
    let (name, taken) =
        (format!("{}-spare", jobs[number].name), metadata.name.as_ref().map_or_else(generated, String::len));
    if taken + name.len() + 5 > 63 || jobs.iter().any(|job| job.name == name) {
        format!("spare{number}")
    } else {
        name
    }
}

fn is_spares(job: &Value) -> bool {
    !job["template"]["metadata"]["labels"][SPARE_FOR].is_null()
}

fn names(spec: &Value) -> Value {
    items(spec, "replicatedJobs").iter().map(|job| job["name"].clone()).collect()
}

//! JobSet's controller, the Job controller and the garbage collector.

use barrier_kube::api::{
    event::{CoreEvent, FAILED_CREATE, Subject},
    job::{Condition, Job, JobStatus},
    jobset::ReplicatedJob,
    names::upstream,
    pod::{Pod, controller_uid},
    time::to_api,
};
use k8s_openapi::{api::scheduling::v1::PriorityClass, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::{Resource, api::ObjectMeta};

use crate::{
    cluster::{Cluster, JobOrigin, PodOrigin},
    spec::{After, Rule},
    table::Id,
};

pub fn condition(kind: &str) -> Condition {
    Condition { kind: kind.into(), status: "True".into(), ..Condition::default() }
}

pub fn create_jobset(cluster: &mut Cluster, id: Id) {
    let mut jobset = cluster.specs[id].object();
    jobset.metadata = ObjectMeta {
        name: Some(format!("s{id:03}")),
        uid: Some(format!("s{id}")),
        namespace: Some(cluster.specs[id].namespace.into()),
        creation_timestamp: Some(to_api(cluster.now)),
        ..jobset.metadata
    };
    cluster.jobsets.put(id, jobset);
    let spec = &cluster.specs[id];
    let class = PriorityClass {
        metadata: ObjectMeta { name: Some(spec.class()), ..ObjectMeta::default() },
        value: spec.priority,
        preemption_policy: spec.preemption_policy(),
        ..PriorityClass::default()
    };
    cluster.priority_classes.put(id, class);
}

pub fn step(cluster: &mut Cluster) {
    for jobset in cluster.jobsets.ids() {
        if cluster.jobsets[jobset].ending().is_none() && cluster.dice.happens() {
            sync_jobset(cluster, jobset);
        }
    }
    let mut wanted = Vec::new();
    for job in cluster.jobs.ids() {
        if cluster.dice.happens() {
            sync_job(cluster, job, &mut wanted);
        }
    }
    // Jobs compete for quota pod by pod.
    cluster.dice.rng.shuffle(&mut wanted);
    let most = cluster.pod_origins.len().saturating_add(cluster.pods_a_step);
    for (job, index) in wanted {
        if cluster.pod_origins.len() < most && cluster.dice.happens() {
            create_pod(cluster, job, index);
        }
    }
    for id in cluster.pods.ids() {
        let owner = cluster.jobs.get(cluster.pod_origins[id].job);
        let is_garbage = cluster.pods[id].metadata.owner_references.is_some()
            && owner.is_none_or(|job| job.metadata.deletion_timestamp.is_some());
        if is_garbage && cluster.dice.happens() {
            cluster.delete_pod(id);
        }
    }
}

fn sync_jobset(cluster: &mut Cluster, jobset: Id) {
    let attempt = cluster.jobsets[jobset].status.restarts;
    let jobs = cluster.jobs.objects.iter().map(|(&id, job)| (cluster.job_origins[id], job));
    let jobs: Vec<_> = jobs.filter(|(origin, _)| origin.jobset == jobset).collect();
    if jobs.iter().any(|(origin, job)| origin.attempt == attempt && job.has_finished_failing()) {
        let is_last = cluster.specs[jobset].max_restarts.is_some_and(|most| attempt >= most);
        return cluster.jobsets.update(jobset, |jobset| match is_last {
            true => jobset.status.conditions.push(condition("Failed")),
            false => jobset.status.restarts += 1,
        });
    }
    let spec = &cluster.specs[jobset];
    if cluster.elapsed() < spec.arrives + spec.jobs_late_by {
        return;
    }
    let is_ready = |part| {
        let ready = cluster.live_pods(jobset).filter(|(_, pod, origin)| {
            (origin.of.attempt, origin.of.part) == (attempt, part)
                && pod.status.container_statuses.iter().any(|status| status.started == Some(true))
        });
        ready.count() == spec.seats(part) as usize
    };
    let is_complete = |part| {
        let own = jobs
            .iter()
            .filter(|(origin, _)| (origin.attempt, origin.part) == (attempt, part) && !origin.is_spare());
        own.filter(|(_, job)| job.has_succeeded()).count() == spec.parts[part].slices as usize
    };
    let due = spec.parts.iter().enumerate().filter(|(number, part)| match part.after {
        None => true,
        Some(After::Ready) => is_ready(number - 1),
        Some(After::Complete(_)) => is_complete(number - 1),
    });
    let spares =
        cluster.jobsets[jobset].spec.spares.first().filter(|_| is_ready(0)).map_or(0, |it| it.replicas());
    let spares =
        (0..spares).map(|it| JobOrigin { jobset, attempt, part: 0, slice: JobOrigin::FIRST_SPARE + it });
    // A name is free only once the Job that had it is gone.
    let missing: Vec<_> = due
        .flat_map(|(part, spec)| {
            (0..spec.slices).map(move |slice| JobOrigin { jobset, attempt, part, slice })
        })
        .chain(spares)
        .filter(|new| jobs.iter().all(|(old, _)| (old.part, old.slice) != (new.part, new.slice)))
        .collect();
    for origin in missing {
        if cluster.dice.happens() {
            create_job(cluster, origin);
        }
    }
}

fn template_of(cluster: &Cluster, origin: JobOrigin) -> &ReplicatedJob {
    let spec = &cluster.jobsets[origin.jobset].spec;
    if origin.is_spare() { &spec.spares[0] } else { &spec.replicated_jobs[origin.part] }
}

fn create_job(cluster: &mut Cluster, origin: JobOrigin) {
    let (id, jobset) = (cluster.job_origins.len(), &cluster.jobsets[origin.jobset]);
    let (template, index) = (template_of(cluster, origin), origin.slice % JobOrigin::FIRST_SPARE);
    let (name, uid) = (jobset.metadata.name.clone().unwrap(), jobset.metadata.uid.clone().unwrap());
    let mut metadata = jobset.owned_metadata(format!("{name}-{}-{}", template.name, index));
    let labels = [
        (upstream::JOBSET_NAME, name),
        (upstream::JOBSET_UID, uid),
        (upstream::REPLICATED_JOB, template.name.clone()),
        (upstream::JOB_INDEX, index.to_string()),
        (upstream::RESTART_ATTEMPT, origin.attempt.to_string()),
        (upstream::JOB_UID, format!("j{id}")),
    ];
    metadata.labels = Some(
        labels
            .into_iter()
            .map(|(key, value)| (key.into(), value))
            .chain(template.template.metadata.labels.clone())
            .collect(),
    );
    (metadata.uid, metadata.creation_timestamp) = (Some(format!("j{id}")), Some(to_api(cluster.now)));
    let status = JobStatus { start_time: Some(to_api(cluster.now)), ..JobStatus::default() };
    let job = Job { metadata, spec: template.job().clone(), status };
    cluster.job_origins.push(origin);
    cluster.jobs.put(id, job);
}

/// Adds the indexes that lack a pod to `wanted`.
fn sync_job(cluster: &mut Cluster, id: Id, wanted: &mut Vec<(Id, u32)>) {
    let (job, origin, now) = (&cluster.jobs[id], cluster.job_origins[id], to_api(cluster.now));
    let is_own = |pod: &Pod, of: &PodOrigin| of.job == id && controller_uid(&pod.metadata).is_some();
    let waits_for_end = cluster.specs[origin.jobset].replaces_only_ended_pods() && !origin.is_spare();
    let holds_index = |pod: &Pod| if waits_for_end { !pod.has_finished() } else { !pod.is_over() };
    let pods = cluster.all_pods().filter(|(_, pod, of)| is_own(pod, of));
    let pods: Vec<_> = pods.map(|(id, pod, of)| (id, holds_index(pod).then_some(of.index))).collect();
    let completed: Vec<_> = cluster.completed.range((id, 0)..(id, job.spec.width())).map(|it| it.1).collect();
    let jobset = cluster.jobsets.get(origin.jobset);
    if job.metadata.deletion_timestamp.is_some() {
        if pods.is_empty() && !job.is_parked() {
            cluster.jobs.remove(id);
            cluster.events.remove(id);
        }
    } else if jobset.is_none_or(|jobset| origin.attempt < jobset.status.restarts || jobset.ending().is_some())
    {
        cluster.jobs.update(id, |job| job.metadata.deletion_timestamp = Some(now));
    } else if job.has_failed() {
        // It counts as failed only once its pods are gone.
        if pods.is_empty() && !job.has_finished_failing() {
            cluster.jobs.update(id, |job| job.status.conditions.push(condition("Failed")));
        }
        pods.into_iter().for_each(|(pod, _)| cluster.delete_pod(pod));
    } else if job.spec.active_deadline_seconds.is_some() {
        cluster.jobs.update(id, |job| job.status.conditions.push(condition("FailureTarget")));
    } else if job.has_succeeded() {
        pods.into_iter().filter(|(_, live)| live.is_some()).for_each(|(pod, _)| cluster.delete_pod(pod));
    } else if completed.len() != job.status.succeeded as usize {
        cluster.jobs.update(id, |job| {
            job.status.succeeded = completed.len() as i32;
            job.status.completed_indexes =
                Vec::from_iter(completed.iter().map(u32::to_string)).join(",").into();
        });
    } else if !completed.is_empty() && completed.len() == job.spec.width() as usize {
        cluster.jobs.update(id, |job| job.status.conditions.push(condition("Complete")));
    } else {
        let lacks_pod =
            |index: &u32| !completed.contains(index) && pods.iter().all(|(_, live)| *live != Some(*index));
        wanted.extend((0..job.spec.width()).filter(lacks_pod).map(|index| (id, index)));
        let width = job.spec.width();
        let extra = pods.into_iter().filter(|(_, live)| live.is_some_and(|index| index >= width));
        extra.for_each(|(pod, _)| cluster.delete_pod(pod));
    }
}

fn create_pod(cluster: &mut Cluster, job_id: Id, index: u32) {
    let (id, job, of) = (cluster.pod_origins.len(), &cluster.jobs[job_id], cluster.job_origins[job_id]);
    let counted = cluster
        .all_pods()
        .filter(|(_, pod, _)| pod.metadata.namespace == job.metadata.namespace && !pod.has_finished());
    let is_full = counted.count() >= cluster.quota;
    let refusal = match cluster.part(of).rule {
        Some(Rule::Forbidden) => Some("violates PodSecurity"),
        _ => is_full.then_some("exceeded quota: pods"),
    };
    if let Some(message) = refusal {
        if cluster.events.get(job_id).is_none() {
            let involved_object = Subject { uid: format!("j{job_id}"), ..Subject::default() };
            let (reason, message) = (FAILED_CREATE.into(), message.into());
            cluster
                .events
                .put(job_id, CoreEvent { involved_object, reason, message, ..CoreEvent::default() });
        }
        return;
    }
    let mut metadata = ObjectMeta {
        name: Some(format!("{}-{index}-{id}", job.metadata.name.as_ref().unwrap())),
        uid: Some(format!("p{id}")),
        annotations: job
            .spec
            .is_indexed()
            .then(|| [(upstream::COMPLETION_INDEX.into(), index.to_string())].into()),
        owner_references: job
            .owner_ref(&())
            .map(|owner| vec![OwnerReference { controller: Some(true), ..owner }]),
        creation_timestamp: Some(to_api(cluster.now)),
        namespace: job.metadata.namespace.clone(),
        labels: job.metadata.labels.clone(),
        ..ObjectMeta::default()
    };
    let mut spec = template_of(cluster, of).pod().clone();
    let wanted = &cluster.specs[of.jobset];
    if wanted.is_ordinary {
        metadata.labels = None;
        metadata.owner_references.iter_mut().flatten().for_each(|owner| owner.kind = "Notebook".into());
    }
    (spec.priority, spec.preemption_policy) = (wanted.priority, wanted.preemption_policy());
    cluster.pod_origins.push(PodOrigin { job: job_id, of, index, node: None });
    cluster.pods.put(id, Pod { metadata, spec, ..Pod::default() });
}

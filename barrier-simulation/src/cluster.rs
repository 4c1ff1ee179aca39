//! What the API server holds, and what the simulation knows beside that.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use barrier_core::Time;
use barrier_kube::api::{
    barrier::{Barrier, BarrierRecord},
    event::CoreEvent,
    job::{Job, JobSpec},
    jobset::JobSet,
    ledger::BarrierLedger,
    node::Node,
    pod::Pod,
    quota::ResourceQuota,
    time::to_api,
};
use fastrand::Rng;
use k8s_openapi::api::scheduling::v1::PriorityClass;
use serde_json::{Value, json};

use crate::{
    spec::{JobSetSpec, NAMESPACES, NodeSpec, PartSpec},
    table::{Id, Table, id_of},
};

pub const START: u64 = 1_000_000;
const BAD_CONDITION: &str = "KernelDeadlock";

pub struct Cluster {
    pub now: Time,
    pub dice: Dice,
    /// A JobSet's id is its index here, and so are those of its Barrier and its record.
    pub specs: Vec<JobSetSpec>,
    pub machines: Vec<Machine>,
    /// How many pods a namespace may have. Only [`Self::limit_pods`] shows it in a ResourceQuota.
    pub quota: usize,
    /// How many pods the Job controller creates in a step, as its rate limit allows.
    pub pods_a_step: usize,
    /// How long a deleted pod keeps its node.
    pub grace: Duration,

    pub jobsets: Table<JobSet>,
    pub jobs: Table<Job>,
    pub pods: Table<Pod>,
    pub placeholders: Table<Pod>,
    pub nodes: Table<Node>,
    pub barriers: Table<Barrier>,
    /// By the JobSet that names each.
    pub priority_classes: Table<PriorityClass>,
    pub quotas: Table<ResourceQuota>,
    /// By the Job that each is about.
    pub events: Table<CoreEvent>,
    pub records: BTreeMap<Id, BarrierRecord>,
    pub ledger: Option<BarrierLedger>,
    /// How often a record or the ledger has been written.
    pub fenced_writes: usize,

    /// Of every Job and every pod that has existed, by id.
    pub job_origins: Vec<JobOrigin>,
    pub pod_origins: Vec<PodOrigin>,
    /// The Job and the index of each supervised pod that has succeeded.
    pub completed: BTreeSet<(Id, u32)>,
}

/// What is behind a node.
pub struct Machine {
    pub spec: NodeSpec,
    /// Its object, which patches are applied to.
    pub json: Value,
    /// Its kubelet does nothing, so its pods stay Terminating.
    pub is_dead: bool,
    /// Its kubelet does nothing, and its containers run on.
    pub is_kubelet_stopped: bool,
    /// Commands crash on it, and checks fail.
    pub is_faulty: bool,
    /// An operator has asked a JobSet to leave it.
    pub is_named: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobOrigin {
    pub jobset: Id,
    pub attempt: i32,
    pub part: usize,
    pub slice: u32,
}

impl JobOrigin {
    /// The `slice` of the first Job of spares. They stand by for the first part.
    pub const FIRST_SPARE: u32 = 1000;

    pub fn is_spare(self) -> bool {
        self.slice >= Self::FIRST_SPARE
    }
}

#[derive(Clone, Copy, Debug)]
pub struct PodOrigin {
    pub job: Id,
    pub of: JobOrigin,
    /// Its completion index. A pod of a NonIndexed Job has one too, but does not show it.
    pub index: u32,
    pub node: Option<Id>,
}

/// The one source of chance.
pub struct Dice {
    pub rng: Rng,
    /// Everything takes its time, and calls get lost.
    pub is_stormy: bool,
}

impl Machine {
    pub fn has_taint(&self, effect: &str) -> bool {
        self.json["spec"]["taints"].as_array().unwrap().iter().any(|taint| taint["effect"] == effect)
    }

    pub fn is_schedulable(&self) -> bool {
        !self.is_dead && !self.is_kubelet_stopped && self.json["spec"]["unschedulable"] != true
    }
}

impl Dice {
    /// Whether something that is due happens in this step.
    pub fn happens(&mut self) -> bool {
        !self.is_stormy || self.rng.u8(..3) > 0
    }
}

impl Cluster {
    pub fn new(nodes: Vec<NodeSpec>, specs: Vec<JobSetSpec>, seed: u64) -> Self {
        let mut cluster = Self {
            now: Time::from_secs(START),
            dice: Dice { rng: Rng::with_seed(seed), is_stormy: false },
            specs,
            machines: Vec::new(),
            quota: usize::MAX,
            pods_a_step: usize::MAX,
            grace: Duration::ZERO,
            jobsets: Table::default(),
            jobs: Table::default(),
            pods: Table::default(),
            placeholders: Table::default(),
            nodes: Table::default(),
            barriers: Table::default(),
            priority_classes: Table::default(),
            quotas: Table::default(),
            events: Table::default(),
            records: BTreeMap::new(),
            ledger: None,
            fenced_writes: 0,
            job_origins: Vec::new(),
            pod_origins: Vec::new(),
            completed: BTreeSet::new(),
        };
        nodes.into_iter().for_each(|node| cluster.add_node(node));
        cluster
    }

    pub fn add_node(&mut self, spec: NodeSpec) {
        let id = self.machines.len();
        let mut json = spec.object(&format!("n{id}"));
        json["metadata"]["creationTimestamp"] = json!(to_api(self.now));
        self.machines.push(Machine {
            spec,
            json,
            is_dead: false,
            is_kubelet_stopped: false,
            is_faulty: false,
            is_named: false,
        });
        self.store_node(id);
    }

    /// With its pods.
    pub fn remove_node(&mut self, node: Id) {
        self.machines[node].is_dead = true;
        self.machines[node].json["metadata"]["annotations"] = Value::Null;
        self.nodes.remove(node);
        self.preempt_placeholders(node);
        self.pods
            .ids()
            .into_iter()
            .filter(|&pod| self.pod_origins[pod].node == Some(node))
            .for_each(|pod| self.pods.remove(pod));
    }

    pub fn nodes_of(&self, pool: &str) -> impl Iterator<Item = Id> {
        self.nodes.objects.keys().copied().filter(move |&node| self.machines[node].spec.pool == pool)
    }

    pub fn store_node(&mut self, id: Id) {
        let mut node: Node = serde::Deserialize::deserialize(&self.machines[id].json).unwrap();
        node.note_health(&[format!("{BAD_CONDITION}=True").parse().unwrap()]);
        self.nodes.put(id, node);
    }

    pub fn limit_pods(&mut self, count: usize) {
        self.quota = count;
        for (id, namespace) in NAMESPACES.into_iter().enumerate() {
            let metadata = json!({"name": "pods", "namespace": namespace, "uid": format!("q{id}")});
            let quota = json!({"metadata": metadata, "spec": {"hard": {"pods": count}}});
            self.quotas.put(id, serde_json::from_value(quota).unwrap());
        }
    }

    pub fn cordon(&mut self, node: Id, is_cordoned: bool) {
        self.machines[node].json["spec"]["unschedulable"] = is_cordoned.into();
        self.store_node(node);
    }

    /// As a health agent would.
    pub fn report_health(&mut self, node: Id, is_bad: bool) {
        let conditions = self.machines[node].json["status"]["conditions"].as_array_mut().unwrap();
        conditions.truncate(1);
        conditions.push(json!({"type": BAD_CONDITION, "status": if is_bad { "True" } else { "False" }}));
        self.store_node(node);
    }

    /// Cordons the node and evicts its pods, or uncordons it.
    pub fn drain(&mut self, node: Id, is_drained: bool) {
        self.cordon(node, is_drained);
        for pod in self.pods.ids() {
            if is_drained && self.pod_origins[pod].node == Some(node) {
                self.delete_pod(pod);
            }
        }
    }

    /// Its kubelet stops, and its Ready condition gets this status.
    pub fn lose_node(&mut self, node: Id, ready: &str) {
        self.machines[node].is_dead = true;
        self.machines[node].json["status"]["conditions"][0]["status"] = ready.into();
        self.store_node(node);
    }

    /// Changes the parallelism of the JobSet's first part.
    pub fn resize(&mut self, jobset: Id, width: u32) {
        self.specs[jobset].parts[0].width = width;
        let spec = self.specs[jobset].object().spec;
        let (parallelism, completions) = (Some(width as i32), Some(width as i32));
        self.jobsets.update(jobset, |jobset| jobset.spec = spec);
        for job in self.jobs.ids() {
            if (self.job_origins[job].jobset, self.job_origins[job].part) == (jobset, 0)
                && !self.job_origins[job].is_spare()
            {
                self.jobs
                    .update(job, |job| job.spec = JobSpec { parallelism, completions, ..job.spec.clone() });
            }
        }
    }

    /// What injection tells an agent.
    pub fn termination_grace(&self) -> Duration {
        self.grace.max(Duration::from_secs(2))
    }

    /// In seconds from the start.
    pub fn elapsed(&self) -> u64 {
        self.now.0.as_secs() - START
    }

    pub fn part(&self, origin: JobOrigin) -> &PartSpec {
        &self.specs[origin.jobset].parts[origin.part]
    }

    pub fn all_pods(&self) -> impl Iterator<Item = (Id, &Pod, &PodOrigin)> + Clone {
        self.pods.objects.iter().map(|(&id, pod)| (id, &**pod, &self.pod_origins[id]))
    }

    /// Those that are neither terminating nor finished, and no spares.
    pub fn live_pods(&self, jobset: Id) -> impl Iterator<Item = (Id, &Pod, &PodOrigin)> + Clone {
        self.all_pods().filter(move |(_, pod, origin)| {
            origin.of.jobset == jobset && !pod.is_over() && !origin.of.is_spare()
        })
    }

    pub fn delete_pod(&mut self, id: Id) {
        let (pod, end) = (&self.pods[id], to_api(self.now + self.grace));
        if pod.spec.node_name.is_none() || pod.has_finished() {
            self.pods.remove(id);
        } else if pod.metadata.deletion_timestamp.is_none() {
            let grace = Some(self.grace.as_secs() as i64);
            self.pods.update(id, |pod| {
                (pod.metadata.deletion_timestamp, pod.metadata.deletion_grace_period_seconds) =
                    (Some(end), grace)
            });
        }
    }

    /// Changes with every write.
    pub fn version(&self) -> usize {
        self.jobsets.version()
            + self.jobs.version()
            + self.pods.version()
            + self.placeholders.version()
            + self.nodes.version()
            + self.fenced_writes
    }
}

impl Cluster {
    pub fn placeholders_on(&self, node: Id) -> impl Iterator<Item = &Pod> {
        self.bound_placeholders().filter(move |&(_, at)| at == node).map(|(pod, _)| pod)
    }

    /// Deletes the placeholders on the node, as a pod of a higher priority would.
    pub fn preempt_placeholders(&mut self, node: Id) {
        let victims: Vec<_> = self.placeholders_on(node).map(|pod| id_of(&pod.metadata)).collect();
        victims.into_iter().for_each(|id| self.placeholders.remove(id));
    }

    pub fn bound_placeholders(&self) -> impl Iterator<Item = (&Pod, Id)> {
        self.placeholders
            .objects
            .values()
            .filter_map(|pod| Some((&**pod, pod.spec.node_name.as_ref()?[1..].parse().unwrap())))
    }
}

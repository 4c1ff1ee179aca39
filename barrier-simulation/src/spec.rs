//! What a test says of its nodes and JobSets, and the objects that this stands for.

use barrier_core::{gang::Rejoin, pod_files};
use barrier_kube::{
    admission::Policy,
    api::{
        jobset::JobSet,
        names::{
            ADDED_REPLACEMENT_POLICY, INJECTED, ONCE, PREFIX, PREFLIGHT_CONTAINER, SCHEDULING_GATE,
            SPARE_FOR, SUPERVISE, upstream::HOSTNAME,
        },
    },
};
use serde_json::{Value, json};

pub const NAMESPACES: [&str; 2] = ["team", "other"];
/// The label whose values are the domains.
pub const POOL: &str = "pool";
pub const CONTAINER: &str = "main";
pub const FATAL: u8 = 42;
pub const IGNORED: u8 = 75;

#[derive(Clone, Copy, Debug)]
pub struct NodeSpec {
    pub pool: &'static str,
    pub cpus: u32,
}

/// Its commands must all run at once for `runs_for` seconds, and then it is complete.
#[derive(Clone, Debug)]
pub struct JobSetSpec {
    pub namespace: &'static str,
    /// Without the label it has no gate and no agent.
    pub is_labelled: bool,
    /// It stands for ordinary pods, which no Job owns and which have no label of JobSet's.
    pub is_ordinary: bool,
    pub parts: Vec<PartSpec>,
    pub policy: Policy,
    pub rejoin: Rejoin,
    pub timeout: Option<u64>,
    pub priority: i32,
    pub preempts: bool,
    /// In seconds from the start.
    pub arrives: u64,
    pub runs_for: u64,
    /// How many seconds JobSet's controller takes over its first Jobs.
    pub jobs_late_by: u64,
    pub is_indexed: bool,
    /// A crashed container is restarted in its pod. Otherwise the pod fails, and is replaced.
    pub restarts_containers: bool,
    /// Another object owns it, as a TrainJob would.
    pub has_owner: bool,
    /// It has Kueue's label, and counts as admitted there.
    pub is_kueues: bool,
    /// A crash fails its Job, as under `backoffLimit: 0`.
    pub is_fragile: bool,
    /// A check that fails on faulty nodes.
    pub has_preflight: bool,
    /// After a supervised command has crashed with 1, every later one in its pod fails at once.
    pub leaves_stale_files: bool,
    pub bad_node_exit_code: Option<u8>,
    /// With `None`, JobSet restarts it any number of times.
    pub max_restarts: Option<i32>,
    pub force_delete_after: Option<u64>,
    /// It restarts in place, so many times an hour.
    pub restart_limit: Option<u32>,
    pub restart_grace: Option<u64>,
    pub progress_timeout: Option<u64>,
    /// Its `podFailurePolicy` fails the Job on [`FATAL`], and ignores [`IGNORED`].
    pub has_exit_rules: bool,
    /// The JobSet is complete once its first part is.
    pub is_decided_by_first_part: bool,
    /// For its first part.
    pub spares: u32,
}

/// A ReplicatedJob.
#[derive(Clone, Debug, Default)]
pub struct PartSpec {
    pub slices: u32,
    pub width: u32,
    pub cpus: u32,
    pub pool: Option<&'static str>,
    /// Each slice wants a pool of its own. Without the label, the scheduler sees to that, as under JobSet's leader strategy.
    pub is_placed: bool,
    /// Only the last part may have one.
    pub after: Option<After>,
    pub rule: Option<Rule>,
}

/// What a part's Jobs wait for, of the part before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum After {
    /// Its commands run.
    Ready,
    /// They have all run at once for this many seconds, and ended.
    Complete(u64),
}

/// What the cluster enforces beyond CPUs and pools.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// No two such pods share a node, and the estimate can count that.
    HostPort,
    /// The same, but the estimate sees only that there is some rule.
    Spread,
    /// The same, with no sign of it in the pod.
    HiddenExclusion,
    /// None of its pods is ever bound.
    MissingVolume,
    /// Its first pod is never bound, with no sign of it in the pod.
    HiddenVeto,
    /// Its pods run only in this pool, with no sign of it in the pod.
    HiddenPool(&'static str),
    /// The same, for its last slice alone.
    HiddenPoolForLast(&'static str),
    /// The API server refuses its pods.
    Forbidden,
    /// Its image cannot be pulled.
    BadImage,
    /// Its agents cannot reach the server.
    NoRoute,
}

impl Rule {
    pub fn allows_one_per_node(self) -> bool {
        matches!(self, Self::HostPort | Self::Spread | Self::HiddenExclusion)
    }
}

pub fn nodes(count: usize, pool: &'static str, cpus: u32) -> Vec<NodeSpec> {
    vec![NodeSpec { pool, cpus }; count]
}

/// One slice of pods of one CPU.
pub fn pods(width: u32) -> PartSpec {
    PartSpec { slices: 1, width, cpus: 1, ..PartSpec::default() }
}

/// Slices of pods of one CPU, each in a pool of its own.
pub fn placed(slices: u32, width: u32) -> PartSpec {
    PartSpec { slices, is_placed: true, ..pods(width) }
}

/// Pools of `size` nodes of one CPU.
pub fn pools(names: &[&'static str], size: usize) -> Vec<NodeSpec> {
    names.iter().flat_map(|pool| nodes(size, pool, 1)).collect()
}

pub fn jobset(parts: impl Into<Vec<PartSpec>>) -> JobSetSpec {
    JobSetSpec {
        namespace: "team",
        is_labelled: true,
        is_ordinary: false,
        parts: parts.into(),
        policy: Policy::Ordered,
        rejoin: Rejoin::Alone,
        timeout: None,
        priority: 0,
        preempts: true,
        arrives: 0,
        runs_for: 5,
        jobs_late_by: 0,
        is_indexed: true,
        restarts_containers: false,
        has_owner: false,
        is_kueues: false,
        is_fragile: false,
        has_preflight: false,
        leaves_stale_files: false,
        bad_node_exit_code: None,
        max_restarts: None,
        force_delete_after: None,
        restart_limit: None,
        restart_grace: None,
        progress_timeout: None,
        has_exit_rules: false,
        is_decided_by_first_part: false,
        spares: 0,
    }
}

/// One pod of no Job, in the other namespace.
pub fn ordinary(cpus: u32, arrives: u64, runs_for: u64) -> JobSetSpec {
    let pod = jobset([PartSpec { cpus, ..pods(1) }]);
    JobSetSpec { namespace: NAMESPACES[1], is_labelled: false, is_ordinary: true, arrives, runs_for, ..pod }
}

impl NodeSpec {
    pub fn object(&self, name: &str) -> Value {
        json!({
            "metadata": {"name": name, "uid": name, "labels": {POOL: self.pool, HOSTNAME: name}},
            "spec": {"taints": []},
            "status": {"allocatable": {"cpu": self.cpus, "pods": 100}, "conditions": [{"type": "Ready", "status": "True"}]},
        })
    }
}

impl JobSetSpec {
    /// As the webhook leaves it, in mode `exec`.
    pub fn object(&self) -> JobSet {
        let mut annotations = json!({INJECTED: "1"});
        let mut set =
            |key: &str, value: String| annotations[format!("{PREFIX}{key}")] = value.to_lowercase().into();
        set("admission", format!("{:?}", self.policy));
        set("rejoin", if self.rejoin == Rejoin::Gang { "gang" } else { "alone" }.into());
        self.timeout.inspect(|seconds| set("timeout", format!("{seconds}s")));
        self.force_delete_after.inspect(|seconds| set("force-delete-after", format!("{seconds}s")));
        self.bad_node_exit_code.inspect(|code| set("bad-node-exit-codes", code.to_string()));
        self.restart_limit.inspect(|count| set("restart-limit", format!("{count}/1h")));
        self.restart_grace.inspect(|seconds| set("restart-grace", format!("{seconds}s")));
        self.progress_timeout.inspect(|seconds| set("progress-timeout", format!("{seconds}s")));
        let owner = json!({"apiVersion": "example.com/v1", "kind": "Run", "name": "run", "uid": "run", "controller": true});
        let jobs: Vec<_> =
            (0..self.parts.len()).map(|part| self.replicated_job(part)).chain(self.spare_job()).collect();
        let metadata = json!({
            "annotations": self.is_labelled.then_some(annotations),
            "labels": self.is_kueues.then(|| json!({"kueue.x-k8s.io/queue-name": "q"})),
            "ownerReferences": self.has_owner.then_some([owner]),
        });
        let policy =
            json!({"targetReplicatedJobs": Vec::from_iter(self.is_decided_by_first_part.then_some("p0"))});
        let spec = json!({"replicatedJobs": jobs, "successPolicy": policy});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    pub fn is_supervised(&self) -> bool {
        self.restart_limit.is_some() || self.progress_timeout.is_some()
    }

    /// By injection, or by its `podFailurePolicy`.
    pub fn replaces_only_ended_pods(&self) -> bool {
        self.restart_limit.is_some() || self.has_exit_rules
    }

    /// The name of its PriorityClass.
    pub fn class(&self) -> String {
        format!("{}-{}", self.priority, self.preempts)
    }

    pub fn preemption_policy(&self) -> Option<String> {
        Some(if self.preempts { "PreemptLowerPriority" } else { "Never" }.into())
    }

    pub fn seats(&self, part: usize) -> u32 {
        self.parts[part].slices * self.parts[part].width
    }

    fn spare_job(&self) -> Option<Value> {
        let part = self.parts.first().filter(|_| self.spares > 0 && self.is_labelled)?;
        let (slices, width) = if part.is_placed { (self.spares, part.width) } else { (1, self.spares) };
        let pod = &self.replicated_job(0)["template"]["spec"]["template"];
        let job = json!({"parallelism": width, "completions": i32::MAX, "completionMode": "NonIndexed", "template": pod});
        Some(
            json!({"name": "p0-spare", "replicas": slices, "template": {"metadata": {"labels": {SPARE_FOR: "p0"}}, "spec": job}}),
        )
    }

    fn replicated_job(&self, number: usize) -> Value {
        let part = &self.parts[number];
        let is_gated = self.is_labelled
            && (self.policy != Policy::Off
                || part.is_placed
                || self.has_preflight
                || self.spares > 0
                || self.restart_limit.is_some());
        let verb = if self.is_supervised() { SUPERVISE } else { "exec" };
        let command = [pod_files::AGENT, verb, if self.restart_limit.is_some() { "--" } else { ONCE }];
        let mut pod = json!({
            "containers": [{"name": CONTAINER, "command": command, "resources": {"requests": {"cpu": part.cpus}}}],
            "initContainers": Vec::from_iter(self.has_preflight.then(|| json!({"name": PREFLIGHT_CONTAINER}))),
            "restartPolicy": if self.restarts_containers { "OnFailure" } else { "Never" },
            "nodeSelector": part.pool.map_or(json!({}), |pool| json!({POOL: pool})),
            "schedulingGates": Vec::from_iter(is_gated.then(|| json!({"name": SCHEDULING_GATE}))),
            "priorityClassName": self.class(),
        });
        match part.rule {
            Some(Rule::HostPort) => {
                pod["containers"][0]["ports"] = json!([{"containerPort": 9100, "hostPort": 9100}])
            }
            Some(Rule::Spread) => {
                pod["topologySpreadConstraints"] = json!([{"whenUnsatisfiable": "DoNotSchedule"}])
            }
            Some(Rule::MissingVolume) => {
                pod["volumes"] = json!([{"persistentVolumeClaim": {"claimName": "absent"}}])
            }
            _ => {}
        }
        let rule =
            |action, code: u8| json!({"action": action, "onExitCodes": {"operator": "In", "values": [code]}});
        let rules =
            [rule("FailJob", FATAL), rule("Ignore", IGNORED)].into_iter().filter(|_| self.has_exit_rules);
        let job = json!({
            "parallelism": part.width,
            "completions": part.width,
            "completionMode": if self.is_indexed { "Indexed" } else { "NonIndexed" },
            "backoffLimit": self.is_fragile.then_some(0),
            "podFailurePolicy": {"rules": Vec::from_iter(rules)},
            "template": {"spec": pod},
        });
        let mut annotations =
            if part.is_placed { json!({format!("{PREFIX}exclusive-topology"): POOL}) } else { json!({}) };
        if self.restart_limit.is_some() && !self.has_exit_rules {
            annotations[ADDED_REPLACEMENT_POLICY] = "true".into();
        }
        if number == 0 && self.spares > 0 {
            annotations[format!("{PREFIX}spares")] = self.spares.to_string().into();
        }
        let after = part.after.map(|after| {
            let status = if after == After::Ready { "Ready" } else { "Complete" };
            json!({"name": format!("p{}", number - 1), "status": status})
        });
        json!({
            "name": format!("p{number}"),
            "replicas": part.slices,
            "dependsOn": Vec::from_iter(after),
            "template": {"metadata": {"annotations": annotations}, "spec": job},
        })
    }
}

//! Labels, annotations and object names. Stored objects rely on all of them.

/// Starts every label and annotation of ours.
pub const PREFIX: &str = "jobset-barrier.dev/";
/// The label that opts a JobSet or a Namespace in.
pub const ENABLED: &str = "jobset-barrier.dev/enabled";
/// Marks a JobSet that holds the agent. The value is the injection's format version.
pub const INJECTED: &str = "jobset-barrier.dev/injected";
/// The Namespace's settings as they were when the JobSet was created, as JSON.
pub const DEFAULTS: &str = "jobset-barrier.dev/defaults";
/// Set to "true" on a JobSet that has a server of its own.
pub const DEDICATED: &str = "jobset-barrier.dev/dedicated";
/// On a JobSet whose agents read [`OTHER_CONFIG_MAP`].
pub const USES_OTHER_CONFIG_MAP: &str = "jobset-barrier.dev/other-config-map";
/// On a pod template, the pull secrets that injection added.
pub const PULL_SECRETS: &str = "jobset-barrier.dev/added-pull-secrets";
/// On a Job template whose `podReplacementPolicy` injection has set.
pub const ADDED_REPLACEMENT_POLICY: &str = "jobset-barrier.dev/added-replacement-policy";

/// The ConfigMap that tells a namespace's agents where the coordinator is.
pub const CONFIG_MAP: &str = "jobset-barrier";
/// Its name in a namespace whose users have a ConfigMap of the usual name.
pub const OTHER_CONFIG_MAP: &str = "jobset-barrier.dev";
/// The init container or sidecar that waits.
pub const GATE_CONTAINER: &str = "jobset-barrier";
/// The init container that runs the setting `preflight`.
pub const PREFLIGHT_CONTAINER: &str = "jobset-barrier-preflight";
/// The agent's verb in a container whose command it stays the parent of.
pub const SUPERVISE: &str = "supervise";
/// The flag with which that agent exits with its command, and does not restart it.
pub const ONCE: &str = "--once";
/// Starts the flag that tells that agent its pod's grace period.
pub const TERMINATION_GRACE: &str = "--termination-grace=";
/// Keeps pods from the scheduler until their JobSet is admitted and their domain is ready.
pub const SCHEDULING_GATE: &str = "jobset-barrier.dev/admission";
/// The label on a claimed node, and its taint if the operator has turned [`STATUS_TAINT`] off.
pub const OWNER: &str = "jobset-barrier.dev/owner";
/// The taint on a claimed node. Cluster Autoscaler leaves this prefix out of its node templates.
pub const STATUS_TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/jobset-barrier";
/// Says in full whose a claimed node is.
pub const CLAIMED_BY: &str = "jobset-barrier.dev/claimed-by";
/// Says that a node's `namespaced-job` label is ours to remove.
pub const SET_NAMESPACED_JOB: &str = "jobset-barrier.dev/set-namespaced-job";
/// The finalizer that keeps JobSet from recreating a Job that yielded its quota.
pub const PARKED: &str = "jobset-barrier.dev/parked";
/// Changed on a Job or a pod to make its controller or its kubelet look again at once.
pub const NUDGED: &str = "jobset-barrier.dev/nudged";
/// On a pod that an operator has let go without a coordinator. Its agent reads it as a file.
pub const LET_GO: &str = "jobset-barrier.dev/let-go";
/// The label on a placeholder pod or a ProvisioningRequest of ours. The value is the UID of its JobSet.
pub const ASKS_FOR: &str = "jobset-barrier.dev/asks-for";
/// The annotation that says in full whose a placeholder is, like `team/train workers-0`.
pub const PLACEHOLDER_OF: &str = "jobset-barrier.dev/placeholder-of";
/// The annotation with the domain that a placeholder asks for, if it names one.
pub const NAMED_DOMAIN: &str = "jobset-barrier.dev/domain";
/// The annotation with a fingerprint of a placeholder's spec.
pub const REVISION: &str = "jobset-barrier.dev/revision";
/// On the Lease: its holder's identity, a space, and that server's version.
pub const SERVER_VERSION: &str = "jobset-barrier.dev/version";
/// The coordinator's gRPC port.
pub const PORT: u16 = 7600;
/// On the Jobs and pods of spares: the ReplicatedJob that they stand by for.
pub const SPARE_FOR: &str = "jobset-barrier.dev/spare-for";

/// The names that belong to JobSet, the Job controller, Kueue and the autoscalers.
pub mod upstream {
    pub const API_VERSION: &str = "jobset.x-k8s.io/v1alpha2";
    pub const JOBSET_NAME: &str = "jobset.sigs.k8s.io/jobset-name";
    pub const JOBSET_UID: &str = "jobset.sigs.k8s.io/jobset-uid";
    pub const REPLICATED_JOB: &str = "jobset.sigs.k8s.io/replicatedjob-name";
    pub const JOB_INDEX: &str = "jobset.sigs.k8s.io/job-index";
    pub const RESTART_ATTEMPT: &str = "jobset.sigs.k8s.io/restart-attempt";
    pub const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";
    pub const JOB_UID: &str = "batch.kubernetes.io/controller-uid";
    pub const LEGACY_JOB_UID: &str = "controller-uid";
    pub const JOB_TRACKING: &str = "batch.kubernetes.io/job-tracking";
    pub const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";
    pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
    pub const EXCLUSIVE_TOPOLOGY: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";
    pub const NODE_SELECTOR_STRATEGY: &str = "alpha.jobset.sigs.k8s.io/node-selector";
    pub const NAMESPACED_JOB: &str = "alpha.jobset.sigs.k8s.io/namespaced-job";
    pub const NO_SCHEDULE: &str = "alpha.jobset.sigs.k8s.io/no-schedule";
    pub const JOBSET_CONTROLLER: &str = "jobset.sigs.k8s.io/jobset-controller";
    pub const KUEUE_TOPOLOGY_GATE: &str = "kueue.x-k8s.io/topology";
    pub const NODE_POOL: &str = "karpenter.sh/nodepool";
    pub const HOSTNAME: &str = "kubernetes.io/hostname";
    pub const KUEUE_QUEUE: &str = "kueue.x-k8s.io/queue-name";
    pub const CONSUMES_REQUEST: &str = "autoscaling.x-k8s.io/consume-provisioning-request";
    pub const PROVISIONING_CLASS: &str = "autoscaling.x-k8s.io/provisioning-class-name";
}

/// The name of a dedicated server's objects, and of its agents' ConfigMap.
pub fn dedicated(jobset: &str) -> String {
    format!("{jobset}-barrier")
}

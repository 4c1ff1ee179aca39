//! Labels, annotations and object names. Stored objects rely on all of them.

/// Starts every label and annotation of ours.
pub const PREFIX: &str = "jobset-barrier.dev/";
/// The label that opts a JobSet or a Namespace in.
pub const ENABLED: &str = "jobset-barrier.dev/enabled";
/// Marks a JobSet that holds the agent. The value is the injection's format version.
pub const INJECTED: &str = "jobset-barrier.dev/injected";
/// The Namespace's settings as they were when the JobSet was created, as JSON.
pub const DEFAULTS: &str = "jobset-barrier.dev/defaults";

/// The ConfigMap that tells a namespace's agents where the coordinator is.
pub const CONFIG_MAP: &str = "jobset-barrier";
/// The init container or sidecar that waits.
pub const GATE_CONTAINER: &str = "jobset-barrier";
/// The coordinator's gRPC port.
pub const PORT: u16 = 7600;

/// Set by JobSet and by the Job controller.
pub mod upstream {
    pub const JOBSET_NAME: &str = "jobset.sigs.k8s.io/jobset-name";
    pub const JOBSET_UID: &str = "jobset.sigs.k8s.io/jobset-uid";
    pub const REPLICATED_JOB: &str = "jobset.sigs.k8s.io/replicatedjob-name";
    pub const JOB_INDEX: &str = "jobset.sigs.k8s.io/job-index";
    pub const RESTART_ATTEMPT: &str = "jobset.sigs.k8s.io/restart-attempt";
    pub const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";
    pub const JOBSET_CONTROLLER: &str = "jobset.sigs.k8s.io/jobset-controller";
}

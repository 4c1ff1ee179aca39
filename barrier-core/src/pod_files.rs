//! Where things are inside a held pod. Stored JobSets and old agents rely on all of it.

/// An emptyDir that the pod's containers share.
pub const STATE_DIR: &str = "/run/jobset-barrier";
pub const AGENT: &str = "/run/jobset-barrier/barrier-agent";
/// What the member learnt at release, as `KEY=value` lines.
pub const ENV_FILE: &str = "/run/jobset-barrier/env";

/// A projected volume with the files below. The kubelet keeps them fresh.
pub const CONFIG_DIR: &str = "/run/jobset-barrier-config";
pub const TOKEN: &str = "token";
pub const JOBSET: &str = "jobset";
pub const JOBSET_UID: &str = "jobset-uid";
/// Empty until an operator lets this pod go. Then it has `KEY=value` lines if the pod needs ranks.
pub const LET_GO: &str = "let-go";

// From the namespace's ConfigMap, so that they can change after a JobSet was stored.
/// The coordinator's `IP:port`.
pub const SERVER: &str = "server";
/// The name in its certificate.
pub const SERVER_NAME: &str = "server-name";
pub const CA: &str = "ca.crt";
/// JobSets whose pods go without a coordinator: names, UIDs or `*`, between spaces or commas.
pub const BYPASS: &str = "bypass";

/// The variable with the pod's address, in a container whose liveness probe the agent makes to that.
pub const POD_IP: &str = "JOBSET_BARRIER_POD_IP";

/// The audience of the pod's token.
pub const AUDIENCE: &str = "jobset-barrier.dev";

/// Starts the termination message of a preflight check that has failed. Its container exits with 0 all the
/// same, or the pod would spend the Job's `backoffLimit`.
pub const PREFLIGHT_FAILED: &str = "preflight failed: ";

/// Starts the agent's last line before the command's own output.
pub const RELEASE_LINE: &str = "released after ";

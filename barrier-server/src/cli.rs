use std::{net::IpAddr, path::PathBuf, time::Duration};

use barrier_core::time::parse_duration;
use barrier_inject::Installation;
use barrier_kube::{
    api::{
        health::{BadCondition, DEFAULT_BAD_CONDITIONS},
        names::{CONFIG_MAP, OTHER_CONFIG_MAP, OWNER, STATUS_TAINT},
    },
    workload::topology::DEFAULT_TOPOLOGY_KEYS,
};
use barrier_planner::{PlannerConfig, Role, Server, Timeouts};
use clap::{ArgAction, Args, Parser, ValueEnum};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

/// Coordinates all-or-nothing starts, for JobSets or, with --standalone, for any processes.
#[derive(Parser)]
#[command(
    name = "barrier-server",
    version,
    // So that the chart's extraArgs can override a flag that the chart sets.
    args_override_self = true,
    after_help = "BARRIER_LOG filters the log, as in BARRIER_LOG=debug."
)]
pub struct Cli {
    /// Run without Kubernetes
    #[arg(long, env = "BARRIER_STANDALONE")]
    pub standalone: bool,
    /// Where to serve gRPC [default: port 7600, on loopback with --standalone and else on every address]
    #[arg(long, env = "BARRIER_LISTEN", value_name = "ADDR")]
    pub listen: Option<String>,
    #[arg(long, env = "BARRIER_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    #[command(flatten, next_help_heading = "Standalone")]
    pub alone: StandaloneArgs,
    #[command(flatten, next_help_heading = "In a cluster")]
    pub cluster: ClusterArgs,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct StandaloneArgs {
    /// A token that members must present, needed beyond loopback. Others can see a flag: prefer the variable, or --token-file
    #[arg(long, env = "BARRIER_TOKEN", hide_env_values = true, requires = "standalone")]
    pub token: Option<String>,
    /// A file that holds that token
    #[arg(long, env = "BARRIER_TOKEN_FILE", value_name = "FILE", requires = "standalone")]
    pub token_file: Option<PathBuf>,
    /// Serve TLS with this PEM certificate chain
    #[arg(long, env = "BARRIER_TLS_CERT", value_name = "FILE", requires_all = ["standalone", "tls_key"])]
    pub tls_cert: Option<PathBuf>,
    /// Its PEM private key
    #[arg(long, env = "BARRIER_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
}

#[derive(Args)]
pub struct ClusterArgs {
    /// Serve only this namespace's JobSets
    #[arg(long, env = "BARRIER_NAMESPACE", value_name = "NS", conflicts_with_all = ["standalone", "jobset"])]
    pub namespace: Option<String>,
    /// Serve only this JobSet
    #[arg(long, env = "BARRIER_JOBSET", value_name = "NS/NAME", conflicts_with = "standalone", value_parser = namespaced_name)]
    pub jobset: Option<(String, String)>,
    /// Serve that JobSet only if it is marked as dedicated, as `kubectl barrier inject --dedicated` sets up
    #[arg(long, env = "BARRIER_DEDICATED", requires = "jobset")]
    pub dedicated: bool,
    /// After an uninstall: serve the JobSets that are left, from objects of this name, and then delete those
    #[arg(long, env = "BARRIER_RETIRE", value_name = "NAME", conflicts_with_all = ["standalone", "namespace", "jobset", "agent_image"])]
    pub retire: Option<String>,
    /// The name of this server's Service, Lease and CA Secret, in its own namespace, and of its webhook configuration
    #[arg(long, env = "BARRIER_NAME", default_value = "jobset-barrier")]
    pub name: String,
    /// This replica's pod, so that a restarted container can take its Lease back at once
    #[arg(long, env = "BARRIER_POD_NAME", value_name = "NAME")]
    pub pod_name: Option<String>,
    /// This replica's address, to which the others send agents while it leads
    #[arg(long, env = "BARRIER_POD_IP", value_name = "IP")]
    pub pod_ip: Option<IpAddr>,
    /// Take tls.crt, tls.key and ca.crt from this Secret, instead of keeping a CA
    #[arg(long, env = "BARRIER_TLS_SECRET", value_name = "NAME", conflicts_with = "standalone")]
    pub tls_secret: Option<String>,
    /// Serve the webhook, which injects the agent from this image
    #[arg(long, env = "BARRIER_AGENT_IMAGE", value_name = "IMAGE", conflicts_with = "standalone")]
    pub agent_image: Option<String>,
    /// That image's pull policy
    #[arg(long, env = "BARRIER_AGENT_PULL_POLICY", value_name = "POLICY", value_parser = ["Always", "IfNotPresent", "Never"])]
    pub agent_pull_policy: Option<String>,
    /// Secrets that pull that image, which each JobSet's namespace must have
    #[arg(long, env = "BARRIER_AGENT_PULL_SECRETS", value_name = "NAMES", value_delimiter = ',')]
    agent_pull_secrets: Vec<String>,
    /// Keep the CA and the secret path in the webhook's configuration. If false, somebody else sets both
    #[arg(long, env = "BARRIER_PATCH_WEBHOOK", value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    pub patch_webhook: bool,
    /// Queue and place JobSets. If false, gates only keep pods off bad nodes
    #[arg(long, env = "BARRIER_PLANNER", value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    pub planner: bool,
    /// The node labels by which JobSets may claim domains [default: those of the big clouds, node-group, rack and pool]
    #[arg(long, env = "BARRIER_TOPOLOGY_KEYS", value_name = "KEYS", value_delimiter = ',', default_values = DEFAULT_TOPOLOGY_KEYS, hide_default_value = true)]
    topology_keys: Vec<String>,
    /// Taint claimed nodes, as well as labelling them
    #[arg(long, env = "BARRIER_TAINT", value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    taint: bool,
    /// Give that taint a key which Cluster Autoscaler leaves out of its node templates
    #[arg(long, env = "BARRIER_STATUS_TAINT", value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    status_taint: bool,
    /// Let a JobSet take domains from pods and JobSets of a lower priority
    #[arg(long, env = "BARRIER_PREEMPT", value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    preempt: bool,
    /// Ask autoscalers for nodes, with ProvisioningRequests and with placeholder pods of --agent-image
    #[arg(long, env = "BARRIER_SCALE_UP", value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    scale_up: bool,
    /// The most placeholder pods at a time
    #[arg(long, env = "BARRIER_MAX_PLACEHOLDERS", value_name = "N", default_value_t = PlannerConfig::MAX_PLACEHOLDERS)]
    max_placeholders: usize,
    /// How long a JobSet may make no progress while it holds what others need. An error may stand six times as long
    #[arg(long, env = "BARRIER_YIELD_AFTER", value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    pub yield_after: Duration,
    /// The node conditions that mean a bad node, each as TYPE=STATUS [default: those of EKS, NVSentinel and node-problem-detector]
    #[arg(long, env = "BARRIER_HEALTH_CONDITIONS", value_name = "CONDITIONS", value_delimiter = ',', default_values = DEFAULT_BAD_CONDITIONS, hide_default_value = true, value_parser = bad_condition)]
    health_conditions: Vec<Option<BadCondition>>,
    /// Where to serve the webhook, as HOST:PORT or :PORT [default: :9443]
    #[arg(long, env = "BARRIER_WEBHOOK_LISTEN", value_name = "ADDR")]
    pub webhook_listen: Option<String>,
    /// Where to serve /healthz, /readyz and /metrics [default: :8080]
    #[arg(long, env = "BARRIER_HTTP_LISTEN", value_name = "ADDR")]
    pub http_listen: Option<String>,
    /// A file with the bearer token for the metrics that name JobSets and nodes [default: they are not served]
    #[arg(long, env = "BARRIER_METRICS_TOKEN_FILE", value_name = "FILE")]
    pub metrics_token_file: Option<PathBuf>,
}

impl ClusterArgs {
    /// `namespace` and `service` are this server's.
    pub fn rules(&self, namespace: &str, service: Option<OwnerReference>) -> PlannerConfig {
        PlannerConfig {
            topology_keys: self.topology_keys(),
            taint: self.taint.then_some(if self.status_taint { STATUS_TAINT } else { OWNER }),
            preempt: self.preempt,
            max_placeholders: if self.scales_up() && self.agent_image.is_some() {
                self.max_placeholders
            } else {
                0
            },
            provisions: self.scales_up(),
            server: Server {
                namespace: namespace.to_owned(),
                image: self.agent_image.clone().unwrap_or_else(|| "jobset-barrier".into()),
                pull_policy: self.agent_pull_policy.clone(),
                pull_secrets: self.agent_pull_secrets.clone(),
                // `kubectl drain` refuses to evict a pod that has no controller.
                owner: service.map(|service| OwnerReference { controller: Some(true), ..service }),
            },
            timeouts: Timeouts::all(self.yield_after),
            role: match (&self.retire, self.scope()) {
                (Some(_), _) => Role::Retiring,
                (None, Some(_)) => Role::Scoped,
                (None, None) if self.planner => Role::Cluster,
                (None, None) => Role::GatesOnly,
            },
        }
    }

    pub fn scales_up(&self) -> bool {
        self.planner && self.scale_up
    }

    pub fn bad_conditions(&self) -> Vec<BadCondition> {
        self.health_conditions.iter().flatten().cloned().collect()
    }

    fn topology_keys(&self) -> Vec<String> {
        self.topology_keys.iter().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty()).collect()
    }

    /// `None` if it serves no webhook.
    pub fn installation(&self) -> Option<Installation> {
        Some(Installation {
            image: self.agent_image.clone()?,
            pull_policy: self.agent_pull_policy.clone(),
            pull_secrets: self.agent_pull_secrets.clone(),
            topology_keys: self.topology_keys(),
            lacks_planner: !self.planner,
            lacks_scale_up: !self.scale_up,
            ..Installation::default()
        })
    }

    /// Those that its agents may read.
    pub fn config_maps(&self) -> Vec<&str> {
        if self.dedicated { vec![&self.name] } else { vec![CONFIG_MAP, OTHER_CONFIG_MAP] }
    }

    /// The only namespace to look at, if there is one.
    pub fn scope(&self) -> Option<&str> {
        self.namespace.as_deref().or(self.jobset.as_ref().map(|(namespace, _)| namespace.as_str()))
    }
}

/// An empty list comes as one empty word.
fn bad_condition(text: &str) -> Result<Option<BadCondition>, String> {
    (!text.trim().is_empty()).then(|| text.parse()).transpose()
}

fn namespaced_name(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('/') {
        Some((namespace, name)) if !namespace.is_empty() && !name.is_empty() => {
            Ok((namespace.into(), name.into()))
        }
        _ => Err("write NAMESPACE/NAME"),
    }
}

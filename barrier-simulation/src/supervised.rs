//! One supervising agent and its command.

use std::time::Duration;

use barrier_core::{
    Time,
    gang::Assignment,
    supervisor::{Settings, Supervisor},
};

use crate::{cluster::Cluster, commands::Command, table::Id};

#[derive(Clone, Debug)]
pub struct Supervised {
    pub agent: Supervisor,
    /// The number of its stream.
    pub link: Option<u64>,
    /// With no stream, it tries again from this time on.
    pub retry_at: Time,
    /// Until then, its network is down and every try fails.
    pub cut_until: Time,
    /// It has something new to report.
    pub has_news: bool,
    /// The latest.
    pub command: Option<Command>,
    /// The last release that it was sent.
    pub release: Option<Assignment>,
    /// The SIGTERMs that it has been sent, and that its command has not had yet.
    pub owed_sigterms: u32,
    /// The result of the check that followed its command's failure.
    pub failed_check: Option<String>,
}

impl Supervised {
    pub fn new(cluster: &Cluster, pod: Id, nonce: u64) -> Self {
        let spec = &cluster.specs[cluster.pod_origins[pod].of.jobset];
        let settings = Settings {
            checks_node: spec.has_preflight && spec.restart_limit.is_some(),
            restarts: spec.restart_limit.is_some(),
            is_in_pod: true,
            termination_grace: cluster.termination_grace(),
            restart_grace: None,
            progress_timeout: spec.progress_timeout.map(Duration::from_secs),
            timeout: None,
        };
        Self {
            agent: Supervisor::new(settings, nonce, cluster.now),
            link: None,
            retry_at: cluster.now,
            cut_until: cluster.now,
            has_news: false,
            command: None,
            release: None,
            owed_sigterms: 0,
            failed_check: None,
        }
    }
}

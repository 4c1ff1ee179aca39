//! Leader election on a Lease, by compare-and-swap. Only monotonic clocks decide who leads.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::api::{ApiError, Retry, call};

/// Others take over a Lease that has not changed for this long.
const LEASE: Duration = Duration::from_secs(10);
/// The leader steps down when its last renewal was sent this long ago.
const STEP_DOWN: Duration = Duration::from_secs(8);
const RENEW: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(500);

pub struct Election {
    leases: Api<Lease>,
    name: String,
    pub identity: String,
}

pub struct Tenure {
    /// Higher than that of every earlier leader: the time of acquisition, pushed on if clocks disagree.
    /// Unlike a counter, it survives the Lease's deletion.
    pub epoch: i64,
    lease: Lease,
    renewed: Instant,
}

impl Election {
    pub fn new(client: Client, name: &str, pod_name: Option<String>) -> Self {
        let identity = pod_name.unwrap_or_else(|| format!("barrier-server-{:016x}", fastrand::u64(..)));
        Self { leases: Api::default_namespaced(client), name: name.to_owned(), identity }
    }

    pub async fn win(&self) -> Tenure {
        let mut unchanged = (None, Instant::now());
        let mut retry = Retry::new(format!("take the Lease {}", self.name));
        loop {
            match self.contend(&mut unchanged).await {
                Ok(Some(tenure)) => {
                    tracing::info!(epoch = tenure.epoch, "leading");
                    return tenure;
                }
                Err(error) if !error.has_code(&[409]) => retry.after(error).await,
                _ => sleep(POLL).await,
            }
        }
    }

    /// Returns when the leadership is lost.
    pub async fn keep(&self, mut tenure: Tenure) {
        loop {
            let deadline = tenure.renewed + STEP_DOWN;
            let renewal = async {
                sleep(RENEW).await;
                self.renew(&mut tenure).await
            };
            if timeout_at(deadline, renewal).await != Ok(true) {
                return tracing::warn!("no longer leading: the Lease was not renewed in time");
            }
        }
    }

    /// Lets another replica take over at once. Call only after leading has stopped.
    pub async fn resign(&self) {
        let resign = async {
            let mut lease = self.leases.get(&self.name).await?;
            if self.holds(&lease) {
                lease.spec.get_or_insert_default().holder_identity = None;
                self.leases.replace(&self.name, &PostParams::default(), &lease).await?;
            }
            Ok::<_, kube::Error>(())
        };
        if !matches!(timeout(RENEW, resign).await, Ok(Ok(()))) {
            tracing::warn!("cannot give up the Lease: it will expire");
        }
    }

    async fn contend(&self, unchanged: &mut (Option<String>, Instant)) -> Result<Option<Tenure>, ApiError> {
        let absent = || Lease {
            metadata: ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() },
            spec: None,
        };
        let mut lease = call(self.leases.get_opt(&self.name)).await?.unwrap_or_else(absent);
        if lease.metadata.resource_version != unchanged.0 {
            *unchanged = (lease.metadata.resource_version.clone(), Instant::now());
        }
        let before = lease.spec.clone().unwrap_or_default();
        let is_free = before.holder_identity.as_deref().unwrap_or_default().is_empty() || self.holds(&lease);
        if !is_free && unchanged.1.elapsed() < LEASE {
            return Ok(None);
        }

        let just_after =
            before.acquire_time.and_then(|time| time.0.checked_add(SignedDuration::from_micros(1)).ok());
        let acquired = Timestamp::now().max(just_after.unwrap_or_default());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(LEASE.as_secs() as i32),
            lease_transitions: Some(before.lease_transitions.map_or(0, |count| count.saturating_add(1))),
            acquire_time: Some(MicroTime(acquired)),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        let (renewed, params) = (Instant::now(), PostParams::default());
        let lease = match lease.metadata.resource_version {
            Some(_) => call(self.leases.replace(&self.name, &params, &lease)).await?,
            None => call(self.leases.create(&params, &lease)).await?,
        };
        Ok(Some(Tenure { epoch: acquired.as_microsecond(), lease, renewed }))
    }

    /// Tries until it succeeds or finds another holder.
    async fn renew(&self, tenure: &mut Tenure) -> bool {
        loop {
            let sent = Instant::now();
            tenure.lease.spec.get_or_insert_default().renew_time = Some(MicroTime(Timestamp::now()));
            if let Ok(Ok(lease)) =
                timeout(RENEW, self.leases.replace(&self.name, &PostParams::default(), &tenure.lease)).await
            {
                (tenure.lease, tenure.renewed) = (lease, sent);
                return true;
            }
            sleep(POLL).await;
            // The write may have landed with its reply lost.
            match timeout(RENEW, self.leases.get_opt(&self.name)).await {
                Ok(Ok(Some(lease))) if self.holds(&lease) => tenure.lease = lease,
                Ok(Ok(_)) => return false,
                _ => {}
            }
        }
    }

    fn holds(&self, lease: &Lease) -> bool {
        lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_ref()) == Some(&self.identity)
    }
}

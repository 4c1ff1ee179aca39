//! Leader election on a Lease, by compare-and-swap. Only monotonic clocks decide who leads.

use std::{net::SocketAddr, time::Duration};

use barrier_kube::api::names::SERVER_VERSION;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ObjectMeta, PostParams},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::api::{ApiError, Retry, call};

/// Others take over a Lease that has not changed for this long.
const LEASE: Duration = Duration::from_secs(10);
/// The leader steps down when its last renewal was sent this long ago.
const STEP_DOWN: Duration = Duration::from_secs(8);
const RENEW: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(500);
/// Callers are not sent to a leader that has missed a renewal.
const SILENCE: Duration = Duration::from_millis(3500);
/// The holder's identity, a space, and where it serves gRPC.
const ADDRESS: &str = "jobset-barrier.dev/address";

/// Who leads, as far as this replica knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lead {
    Unsettled,
    Here,
    Elsewhere(Option<SocketAddr>),
}

pub struct Election {
    leases: Api<Lease>,
    /// Of the Lease, should it have to be made.
    metadata: ObjectMeta,
    name: String,
    pub identity: String,
    address: Option<SocketAddr>,
    pub lead: watch::Sender<Lead>,
}

pub struct Tenure {
    /// Higher than that of every earlier leader: the time of acquisition, pushed on if clocks disagree.
    /// Unlike a counter, it survives the Lease's deletion.
    pub epoch: i64,
    lease: Lease,
    renewed: Instant,
}

impl Election {
    pub fn new(
        client: Client,
        metadata: ObjectMeta,
        pod_name: Option<String>,
        address: Option<SocketAddr>,
    ) -> Self {
        let identity = pod_name.unwrap_or_else(|| format!("barrier-server-{:016x}", fastrand::u64(..)));
        let (name, lead) = (metadata.name.clone().unwrap_or_default(), watch::Sender::new(Lead::Unsettled));
        Self { leases: Api::default_namespaced(client), metadata, name, identity, address, lead }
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

    /// Keeps [`Self::lead`] true for a replica that will not lead again.
    pub async fn follow(&self) -> std::convert::Infallible {
        let mut unchanged = (None, Instant::now());
        loop {
            let _ = self.look(&mut unchanged).await;
            sleep(POLL).await;
        }
    }

    /// Returns the Lease if it is free to take.
    async fn look(&self, unchanged: &mut (Option<String>, Instant)) -> Result<Option<Lease>, ApiError> {
        let found = call(self.leases.get_opt(&self.name)).await?;
        let lease = found.unwrap_or_else(|| Lease { metadata: self.metadata.clone(), spec: None });
        if lease.metadata.resource_version != unchanged.0 {
            *unchanged = (lease.metadata.resource_version.clone(), Instant::now());
        }
        let holder = lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref());
        let other = holder.filter(|holder| !holder.is_empty() && *holder != self.identity);
        let lead = other.filter(|_| unchanged.1.elapsed() < SILENCE).map_or(Lead::Unsettled, |holder| {
            Lead::Elsewhere(
                lease
                    .annotations()
                    .get(ADDRESS)
                    .and_then(|text| text.strip_prefix(holder)?.strip_prefix(' ')?.parse().ok()),
            )
        });
        self.lead.send_if_modified(|known| std::mem::replace(known, lead) != lead);
        Ok((other.is_none() || unchanged.1.elapsed() >= LEASE).then_some(lease))
    }

    async fn contend(&self, unchanged: &mut (Option<String>, Instant)) -> Result<Option<Tenure>, ApiError> {
        let Some(mut lease) = self.look(unchanged).await? else { return Ok(None) };
        let before = lease.spec.clone().unwrap_or_default();
        lease
            .annotations_mut()
            .extend(self.address.map(|address| (ADDRESS.into(), format!("{} {address}", self.identity))));
        let version = format!("{} {}", self.identity, env!("CARGO_PKG_VERSION"));
        lease.annotations_mut().insert(SERVER_VERSION.into(), version);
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

use std::{net::SocketAddr, time::Duration};

use barrier_core::time::{Brief, LONGEST_WAIT};
use barrier_proto::{
    JOURNAL_KEY,
    v1::{JoinRequest, Progress, Release, barrier_service_client::BarrierServiceClient, join_response},
};
use tokio::time::{Instant, sleep, sleep_until};

use crate::{Coordinator, Error, ErrorKind, pod, reconnect::Reconnect};

/// The coordinator ends a round, so that it ends alike for all. This is how long it may take to say so.
pub(crate) const VERDICT_GRACE: Duration = Duration::from_secs(3);

/// One process that wants a seat.
pub struct Member {
    home: Home,
    pub(crate) name: String,
    pub(crate) timeout: Option<Duration>,
}

enum Home {
    Pod,
    Standalone { coordinator: Box<Coordinator>, gang: String, size: u32 },
}

/// News during a wait.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// How far the round has come.
    Progress(Progress),
    /// The member holds no seat just now, and will try again.
    Retrying(Error),
}

impl Member {
    /// The member for `container` of this pod. It gives up only if the pod can never have a seat.
    pub fn in_pod(container: &str) -> Self {
        Self { home: Home::Pod, name: container.to_owned(), timeout: None }
    }

    /// One of the `size` members of `gang`, at a standalone coordinator.
    pub fn standalone(coordinator: Coordinator, gang: &str, id: &str, size: u32) -> Self {
        let home = Home::Standalone { coordinator: Box::new(coordinator), gang: gang.to_owned(), size };
        Self { home, name: id.to_owned(), timeout: None }
    }

    /// Gives up after `timeout`. Standalone, that fails the round for all.
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout.min(LONGEST_WAIT));
        self
    }

    /// Waits for a release. Each call is a new member; dropping the future gives up the seat.
    pub async fn join(&self, mut on_event: impl FnMut(Event)) -> Result<Release, Error> {
        let nonce = fastrand::u64(1..);
        let deadline = self.timeout.map(|timeout| Instant::now() + timeout);
        let (mut reconnect, mut journal) = (Reconnect::default(), 0);
        loop {
            let attempt = self.attempt((nonce, &mut journal), deadline, reconnect.leader, |progress| {
                reconnect.reset_pauses();
                on_event(Event::Progress(progress));
            });
            let error = match attempt.await {
                Ok(release) => return Ok(release),
                Err(error) if self.is_final(&error) => return Err(error),
                Err(error) => error,
            };
            if reconnect.follow_redirect(&error) {
                continue;
            }
            on_event(Event::Retrying(error.clone()));
            if before(deadline, sleep(reconnect.next_pause())).await.is_none() {
                let timeout = Brief(self.timeout.unwrap_or_default());
                return Err(Error::new(error.kind(), format!("gave up after {timeout}: {error}")));
            }
        }
    }

    pub(crate) fn is_final(&self, error: &Error) -> bool {
        match self.home {
            // Exiting would spend the Job's backoffLimit. A token may be renewed, and a pod whose
            // attempt is over is about to get SIGTERM.
            Home::Pod => {
                matches!(error.kind(), ErrorKind::Forbidden | ErrorKind::Disagreement | ErrorKind::TimedOut)
            }
            Home::Standalone { .. } => error.kind() != ErrorKind::Unreachable,
        }
    }

    /// Its coordinator, its gang, and standalone the gang's size.
    pub(crate) fn destination(&self) -> Result<(Coordinator, String, u32), Error> {
        Ok(match &self.home {
            Home::Pod => (pod::coordinator()?, pod::jobset()?, 0),
            Home::Standalone { coordinator, gang, size } => ((**coordinator).clone(), gang.clone(), *size),
        })
    }

    /// `journal` is that of the first coordinator that took a call with this nonce, or 0.
    async fn attempt(
        &self,
        (nonce, journal): (u64, &mut u64),
        deadline: Option<Instant>,
        leader: Option<SocketAddr>,
        mut on_progress: impl FnMut(Progress),
    ) -> Result<Release, Error> {
        let (coordinator, gang, size) = self.destination()?;
        let verdict_due = deadline.map(|deadline| deadline + VERDICT_GRACE);
        let silence = || Error::new(ErrorKind::Unreachable, "the coordinator does not answer");
        let (channel, _) = before(deadline, coordinator.open(leader)).await.ok_or_else(silence)??;
        let timeout_ms = timeout_ms(deadline);
        let member = self.name.clone();
        let request =
            coordinator.request(JoinRequest { gang, member, nonce, size, timeout_ms, journal: *journal });
        let mut client = BarrierServiceClient::new(channel);
        let response = before(verdict_due, client.join(request)).await.ok_or_else(silence)??;
        if *journal == 0 {
            *journal = response
                .metadata()
                .get(JOURNAL_KEY)
                .and_then(|it| it.to_str().ok()?.parse().ok())
                .unwrap_or(0);
        }
        let mut stream = response.into_inner();
        while let Some(response) = before(verdict_due, stream.message()).await.ok_or_else(silence)?? {
            match response.event {
                Some(join_response::Event::Release(release)) => return Ok(release),
                Some(join_response::Event::Progress(progress)) => on_progress(progress),
                None => {}
            }
        }
        Err(Error::new(ErrorKind::Unreachable, "the coordinator closed the stream"))
    }
}

/// What is left until `deadline`, as the API takes it.
pub(crate) fn timeout_ms(deadline: Option<Instant>) -> u64 {
    deadline.map_or(0, |deadline| deadline.duration_since(Instant::now()).as_millis() as u64 + 1)
}

pub(crate) async fn before<T>(deadline: Option<Instant>, work: impl Future<Output = T>) -> Option<T> {
    let Some(deadline) = deadline else { return Some(work.await) };
    tokio::select! {
        biased;
        () = sleep_until(deadline) => None,
        done = work => Some(done),
    }
}

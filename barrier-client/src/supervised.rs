//! The agent's side of `Supervise`: a stream that outlasts its connections. It is for the agent alone.

use std::{net::SocketAddr, time::Duration};

use barrier_core::{restart::RestartLimit, time::Brief};
use barrier_proto::v1::{
    CommandExit, CommandState, SuperviseRequest, Supervisor, supervise_response,
    supervisor_service_client::SupervisorServiceClient,
};
use futures::SinkExt;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tonic::Code;

use crate::{
    Error, ErrorKind, Event, Member, Release,
    coordinator::CONNECT_TIMEOUT,
    member::{LONGEST_RETRY, before, retry_delays},
};

/// What the member would report now, and what it has been told about that.
#[derive(Clone, Debug)]
pub struct State {
    nonce: u64,
    round: u64,
    command: CommandState,
    /// When its wait began, or its silence.
    since: Instant,
    pub exit: Option<Exit>,
    pub order: Option<Order>,
    /// Counts the changes that the coordinator has to hear of.
    version: u64,
}

#[derive(Clone, Debug)]
pub struct Exit {
    pub code: u8,
    pub at: Instant,
    pub stderr: String,
}

#[derive(Clone, Debug)]
pub enum Order {
    Start(Release),
    Stop(String),
    Leave,
}

/// What a standalone coordinator must be told.
#[derive(Clone, Copy, Default)]
pub struct Terms {
    pub limit: RestartLimit,
    pub progress_timeout: Option<Duration>,
}

impl State {
    pub fn waiting() -> Self {
        let (nonce, command, since) = (fastrand::u64(1..), CommandState::Waiting, Instant::now());
        Self { nonce, round: 0, command, since, exit: None, order: None, version: 0 }
    }

    /// Its processes are all gone. An order to leave still holds.
    pub fn wait_again(&mut self) {
        let order = self.order.take().filter(|order| matches!(order, Order::Leave));
        *self = Self {
            round: self.round,
            exit: self.exit.take().filter(|exit| exit.code != 0),
            order,
            version: self.version + 1,
            ..Self::waiting()
        };
    }

    pub fn set_silent(&mut self, since: Option<Instant>) {
        self.since = since.unwrap_or(self.since);
        self.set(if since.is_some() { CommandState::Silent } else { CommandState::Running });
    }

    pub fn set_exit(&mut self, exit: Exit) {
        self.exit = Some(exit);
        self.set(CommandState::Running);
    }

    pub fn set_leaving(&mut self) {
        self.set(CommandState::Leaving);
    }

    pub fn set_unkillable(&mut self) {
        self.set(CommandState::Unkillable);
    }

    fn set(&mut self, command: CommandState) {
        (self.command, self.version) = (command, self.version + 1);
    }

    /// A release changes the report at once, as a stale one that waits could take a seat in the next round.
    fn take_order(&mut self, order: Order) {
        if let Order::Start(release) = &order {
            if self.command != CommandState::Waiting {
                return;
            }
            (self.round, self.command, self.exit) = (release.round, CommandState::Running, None);
        }
        self.order = Some(order);
    }

    fn request(&self) -> SuperviseRequest {
        let exit = |exit: &Exit| CommandExit {
            code: exit.code.into(),
            age_us: exit.at.elapsed().as_micros() as u64,
            stderr: exit.stderr.clone(),
        };
        SuperviseRequest {
            supervisor: None,
            nonce: self.nonce,
            round: self.round,
            state: self.command.into(),
            silent_ms: self.since.elapsed().as_millis() as u64,
            exit: self.exit.as_ref().map(exit),
        }
    }
}

/// Keeps the coordinator told of `state`, and puts its orders there. Returns only if the member can have no seat.
pub async fn converse(
    member: &Member,
    terms: Terms,
    state: &watch::Sender<State>,
    mut on_event: impl FnMut(Event),
) -> Error {
    let process = fastrand::u64(1..);
    let (mut delays, mut leader) = (retry_delays(), None);
    loop {
        let on_progress = |progress| {
            delays = retry_delays();
            on_event(Event::Progress(progress));
        };
        let Err(error) = attempt(member, (terms, process), leader, state, on_progress).await;
        let (waits, since) = (state.borrow().command == CommandState::Waiting, state.borrow().since);
        // In a pod only the kubelet ends a command that runs.
        if member.is_final(&error) && (waits || error.kind() == ErrorKind::Aborted) {
            return error;
        }
        // Only once in a row, as two replicas may name each other.
        if std::mem::replace(&mut leader, error.leader).is_none() && leader.is_some() {
            continue;
        }
        if waits {
            on_event(Event::Retrying(error.clone()));
        }
        let limit = member.timeout.filter(|_| waits);
        let pause = sleep(delays.next().unwrap_or(LONGEST_RETRY));
        if before(limit.map(|limit| since + limit), pause).await.is_none() {
            return Error::new(
                error.kind(),
                format!("gave up after {}: {error}", Brief(limit.unwrap_or_default())),
            );
        }
    }
}

async fn attempt(
    member: &Member,
    (terms, process): (Terms, u64),
    leader: Option<SocketAddr>,
    state: &watch::Sender<State>,
    mut on_progress: impl FnMut(crate::Progress),
) -> Result<std::convert::Infallible, Error> {
    let (coordinator, gang, size) = member.destination()?;
    let milliseconds = |time: Option<Duration>| time.map_or(0, |time| time.as_millis() as u64);
    let supervisor = Some(Supervisor {
        gang,
        member: member.name.clone(),
        process,
        size,
        timeout_ms: milliseconds(member.timeout),
        restart_limit: terms.limit.count,
        restart_window_ms: milliseconds(Some(terms.limit.within)),
        progress_timeout_ms: milliseconds(terms.progress_timeout),
    });
    let lost = |what: &str| Error::new(ErrorKind::Unreachable, format!("the coordinator {what}"));
    let mut client = SupervisorServiceClient::new(coordinator.open(leader).await?.0);
    let (mut requests, sent) = futures::channel::mpsc::channel(1);
    let mut changes = state.subscribe();
    let (first, mut version) =
        (SuperviseRequest { supervisor, ..state.borrow().request() }, state.borrow().version);
    requests.feed(first).await.map_err(|_| lost("closed the stream"))?;
    let opened = timeout(CONNECT_TIMEOUT, client.supervise(coordinator.request(sent))).await;
    let answers = opened.map_err(|_| lost("does not answer"))?.map_err(|status| match status.code() {
        Code::Unimplemented => lost("is too old to supervise a command: upgrade it"),
        _ => status.into(),
    });
    let mut answers = answers?.into_inner();
    loop {
        let answer = tokio::select! {
            biased;
            Some(report) = async { changes.wait_for(|it| it.version != version).await.ok().map(|it| it.clone()) } => {
                version = report.version;
                // If the stream has ended, its answers say why.
                let _ = requests.feed(report.request()).await;
                continue;
            }
            answer = answers.message() => answer?.ok_or_else(|| lost("closed the stream"))?,
        };
        let order = match answer.event.filter(|_| answer.nonce == state.borrow().nonce) {
            Some(supervise_response::Event::Release(release)) => Order::Start(release),
            Some(supervise_response::Event::Stop(why)) => Order::Stop(why),
            Some(supervise_response::Event::Leave(_)) => Order::Leave,
            Some(supervise_response::Event::Progress(progress)) => {
                on_progress(progress);
                continue;
            }
            None => continue,
        };
        state.send_modify(|state| state.take_order(order));
    }
}

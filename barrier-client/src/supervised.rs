//! The agent's side of `Supervise`: a stream that outlasts its connections. It is for the agent alone.

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use barrier_core::{
    Time,
    gang::{CommandState, ExitDetails, Order, Pace, stacks::Inspection},
    restart::RestartLimit,
    supervisor::Status,
    time::from_wire,
};
use barrier_proto::v1::{
    self, CommandExit, SuperviseRequest, SuperviseResponse, Supervisor, supervise_response::Event,
    supervisor_service_client::SupervisorServiceClient,
};
use futures::{SinkExt, channel::mpsc::Sender};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, timeout},
};
use tonic::Streaming;

use crate::{
    Error, ErrorKind, Member, Progress, Release, coordinator::CONNECT_TIMEOUT, reconnect::Reconnect,
};

/// What the member would report now.
#[derive(Clone, Debug)]
pub struct Report {
    pub status: Status,
    /// Of a command that has ended.
    pub details: ExitDetails,
    /// How the check of the node has failed since.
    pub failed_check: Option<String>,
    pub inspection: Option<Inspection>,
    pub pace: Pace,
    /// What it last reported of an earlier round's command that failed.
    pub earlier_failure: Option<(Status, ExitDetails)>,
}

/// What a standalone coordinator must be told.
#[derive(Clone, Copy, Default)]
pub struct GangOptions {
    pub limit: RestartLimit,
    pub progress_timeout: Option<Duration>,
    pub first_progress_timeout: Option<Duration>,
}

/// The clock of a [`Status`].
#[derive(Clone, Copy)]
pub struct Clock(Instant);

#[derive(Debug)]
pub enum News {
    Opened,
    /// It is for the report that had this nonce.
    Answer(u64, Answer),
    /// The stream has ended, or could not be opened.
    Broken(Error),
    /// A try has failed that began after a stop signal. An earlier one says nothing of a node that has just come back.
    Unreachable(Error),
    /// The member can have no seat, and this is the last news.
    Refused(Error),
}

#[derive(Debug)]
pub enum Answer {
    Progress(Progress),
    Release(Release),
    Order(Order),
}

pub struct Conversation<'a> {
    pub member: &'a Member,
    pub options: GangOptions,
    pub clock: Clock,
    /// A change is sent if its receivers are notified.
    pub reports: watch::Receiver<Report>,
    pub news: mpsc::Sender<News>,
}

type Stream = (Sender<SuperviseRequest>, Streaming<SuperviseResponse>);

impl Clock {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn now(self) -> Time {
        self.time_of(Instant::now())
    }

    pub fn time_of(self, instant: Instant) -> Time {
        Time(instant.duration_since(self.0))
    }

    pub fn instant_of(self, time: Time) -> Instant {
        self.0 + time.0
    }
}

impl Conversation<'_> {
    /// Keeps the coordinator told of the latest report, and passes on what comes back.
    pub async fn run(mut self) -> Infallible {
        let process = fastrand::u64(1..);
        let (mut reconnect, mut pause) = (Reconnect::default(), Duration::ZERO);
        loop {
            let (was_leaving, mut reports) = (is_leaving(&self.reports.borrow()), self.reports.clone());
            let opening = async {
                if !pause.is_zero() {
                    sleep(pause).await;
                }
                self.open(process, reconnect.leader).await
            };
            // The agent holds a stop signal back for an answer, so a try that may be stuck makes way for a new one.
            let opened = tokio::select! {
                biased;
                true = async { reports.wait_for(is_leaving).await.is_ok() }, if !was_leaving => {
                    (reconnect, pause) = (Reconnect::default(), Duration::ZERO);
                    continue;
                }
                opened = opening => opened,
            };
            let (error, was_open) = match opened {
                Ok(stream) => {
                    reconnect.reset_pauses();
                    let Err(error) = self.converse(stream).await;
                    (error, true)
                }
                Err(error) => (error, false),
            };
            // In a pod only the kubelet ends a command that runs.
            let waits = self.reports.borrow().status.state == CommandState::Waiting;
            if self.member.is_final(&error) && (waits || error.kind() == ErrorKind::Aborted) {
                self.tell(News::Refused(error)).await;
                return std::future::pending().await;
            }
            if reconnect.follow_redirect(&error) && !was_open {
                pause = Duration::ZERO;
                continue;
            }
            pause = reconnect.next_pause();
            self.tell(if was_leaving && !was_open { News::Unreachable(error) } else { News::Broken(error) })
                .await;
        }
    }

    async fn open(&mut self, process: u64, leader: Option<SocketAddr>) -> Result<Stream, Error> {
        let (coordinator, gang, size) = self.member.destination()?;
        let milliseconds = |time: Option<Duration>| time.map_or(0, |time| time.as_millis() as u64);
        let supervisor = Some(Supervisor {
            gang,
            member: self.member.name.clone(),
            process,
            size,
            timeout_ms: milliseconds(self.member.timeout),
            restart_limit: self.options.limit.count,
            restart_window_ms: milliseconds(Some(self.options.limit.within)),
            progress_timeout_ms: milliseconds(self.options.progress_timeout),
            first_progress_timeout_ms: milliseconds(self.options.first_progress_timeout),
        });
        let mut client = SupervisorServiceClient::new(coordinator.open(leader).await?.0);
        let (mut requests, sent) = futures::channel::mpsc::channel(1);
        let earlier_failure = self.reports.borrow().earlier_failure.as_ref().map(|(status, details)| {
            v1::EarlierFailure { round: status.round, exit: exit(status.exit, details, self.clock.now()) }
        });
        let first = SuperviseRequest { supervisor, earlier_failure, ..self.request() };
        requests.feed(first).await.map_err(|_| lost("closed the stream"))?;
        let opened = timeout(CONNECT_TIMEOUT, client.supervise(coordinator.request(sent))).await;
        Ok((requests, opened.map_err(|_| lost("does not answer"))??.into_inner()))
    }

    async fn converse(&mut self, (mut requests, mut answers): Stream) -> Result<Infallible, Error> {
        self.tell(News::Opened).await;
        loop {
            tokio::select! {
                biased;
                // If the stream has ended, its answers say why.
                Ok(()) = self.reports.changed() => drop(requests.feed(self.request()).await),
                response = answers.message() => {
                    let response = response?.ok_or_else(|| lost("closed the stream"))?;
                    let nonce = response.nonce;
                    if let Some(answer) = read(response) {
                        self.tell(News::Answer(nonce, answer)).await;
                    }
                }
            }
        }
    }

    async fn tell(&self, news: News) {
        let _ = self.news.send(news).await;
    }

    fn request(&mut self) -> SuperviseRequest {
        let (Report { status, details, failed_check, inspection, pace, .. }, now) =
            (&*self.reports.borrow_and_update(), self.clock.now());
        let (state, silence) = match status.state {
            CommandState::Waiting => (v1::CommandState::Waiting, Duration::ZERO),
            CommandState::Running => (v1::CommandState::Running, Duration::ZERO),
            CommandState::Silent(since) => (v1::CommandState::Silent, now.since(since)),
            CommandState::Leaving => (v1::CommandState::Leaving, Duration::ZERO),
            CommandState::Unkillable => (v1::CommandState::Unkillable, Duration::ZERO),
        };
        let shown = |has_progressed, quiet: Duration| {
            Some(v1::Pace { has_progressed, quiet_ms: quiet.as_millis() as u64 })
        };
        SuperviseRequest {
            supervisor: None,
            nonce: status.nonce,
            round: status.round,
            state: state.into(),
            silent_ms: silence.as_millis() as u64,
            exit: exit(status.exit, details, now),
            failed_worker: exit(status.failed_worker, details, now),
            pace: match *pace {
                Pace::Unwatched => None,
                Pace::Awaited => shown(false, Duration::ZERO),
                Pace::Recent => shown(true, Duration::ZERO),
                Pace::Quiet(since) => shown(true, now.since(since)),
            },
            earlier_failure: None,
            was_killed: status.was_killed,
            is_spare: status.is_spare,
            failed_check: failed_check.clone().unwrap_or_default(),
            inspection: inspection.as_ref().map(|it| v1::Inspection {
                within_ms: it.within.as_millis() as u64,
                id: it.id,
                stacks: it
                    .stacks
                    .iter()
                    .map(|it| v1::Stack { rank: it.rank, frames: it.frames.clone() })
                    .collect(),
            }),
        }
    }
}

fn exit(ended: Option<(u8, Time)>, details: &ExitDetails, now: Time) -> Option<CommandExit> {
    ended.map(|(code, at)| CommandExit {
        code: code.into(),
        age_us: now.since(at).as_micros() as u64,
        stderr: details.stderr.clone(),
        out_of_memory: details.ran_out_of_memory,
    })
}

fn is_leaving(report: &Report) -> bool {
    report.status.state == CommandState::Leaving
}

fn read(response: SuperviseResponse) -> Option<Answer> {
    let stop = response.stop_terms.unwrap_or_default();
    Some(Answer::Order(match response.event? {
        Event::Progress(progress) => return Some(Answer::Progress(progress)),
        Event::Release(release) => return Some(Answer::Release(release)),
        Event::Stop(_) if stop.at_once => Order::Kill,
        Event::Stop(why) => Order::Stop {
            why,
            is_after_failure: stop.after_failure,
            restart_grace: from_wire(stop.restart_grace_ms),
        },
        Event::Leave(_) => Order::Exit,
        Event::Proceed(proceed) => {
            Order::Proceed { progress_timeout: from_wire(proceed.progress_timeout_ms) }
        }
        Event::Inspect(id) => Order::Inspect(id),
        Event::Deleted(_) => Order::Deleted,
        Event::StandBy(_) => Order::StandBy,
    }))
}

fn lost(what: &str) -> Error {
    Error::new(ErrorKind::Unreachable, format!("the coordinator {what}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Coordinator;

    #[tokio::test]
    async fn only_a_try_that_began_after_the_signal_shows_that_no_coordinator_answers() {
        let member = Member::standalone(Coordinator::new("127.0.0.1:1").unwrap(), "gang", "a", 1);
        let state = CommandState::Running;
        let status = Status {
            nonce: 1,
            round: 1,
            state,
            exit: None,
            failed_worker: None,
            was_killed: false,
            is_spare: false,
        };
        let (sender, reports) = watch::channel(Report {
            status,
            details: ExitDetails::default(),
            failed_check: None,
            inspection: None,
            pace: Default::default(),
            earlier_failure: None,
        });
        let (news, mut received) = mpsc::channel(1);
        let (options, clock) = (GangOptions::default(), Clock::start());
        let checks = async {
            assert!(matches!(received.recv().await, Some(News::Broken(_))));
            sender.send_modify(|report| report.status.state = CommandState::Leaving);
            // One more try may have failed before the signal.
            received.recv().await;
            assert!(matches!(received.recv().await, Some(News::Unreachable(_))));
        };
        tokio::select! {
            () = checks => {}
            never = Conversation { member: &member, options, clock, reports, news }.run() => match never {},
        }
    }
}

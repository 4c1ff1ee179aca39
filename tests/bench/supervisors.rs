//! Simulated agents of `restart: in-place`: the real client and supervisor, whose commands start and stop at once.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use barrier_client::{
    Member,
    supervised::{Answer, Clock, Conversation, GangOptions, News, Report},
};
use barrier_core::{
    restart::{RestartLimit, TERMINATION_GRACE},
    supervisor::{Action, Input, Link, Settings, Supervisor},
};
use barrier_tests::block_on;
use tokio::{
    sync::{Notify, mpsc, watch},
    task::JoinSet,
    time::timeout,
};

use crate::{agents, fleet::PATIENCE};

/// They supervise until this is dropped.
pub struct Supervisors {
    /// One for each agent.
    crashes: Vec<Arc<Notify>>,
    /// The round and the time of each command's start. An agent has at most one that is unread.
    starts: mpsc::Receiver<(u64, Instant)>,
    _tasks: JoinSet<()>,
}

impl Supervisors {
    /// Returns once all their commands run.
    pub fn start(members: Vec<Arc<Member>>) -> Self {
        let (started, starts) = mpsc::channel(members.len());
        let (mut crashes, mut tasks) = (Vec::new(), JoinSet::new());
        for member in members {
            let crash = Arc::<Notify>::default();
            crashes.push(crash.clone());
            agents::spawn(&mut tasks, supervise(member, crash, started.clone()));
        }
        let mut supervisors = Self { crashes, starts, _tasks: tasks };
        supervisors.all_started();
        supervisors
    }

    /// One command fails. Returns how long it took until the last ran again.
    pub fn crash(&mut self) -> Duration {
        let crashed = Instant::now();
        self.crashes[0].notify_one();
        self.all_started() - crashed
    }

    fn all_started(&mut self) -> Instant {
        let starts = block_on(async {
            let mut starts = Vec::new();
            while starts.len() < self.crashes.len() {
                let start = timeout(PATIENCE, self.starts.recv()).await;
                starts.push(start.expect("not all commands started").unwrap());
            }
            starts
        });
        assert!(starts.iter().all(|(round, _)| *round == starts[0].0), "they are in different rounds");
        starts.into_iter().map(|(_, time)| time).max().unwrap()
    }
}

async fn supervise(member: Arc<Member>, crash: Arc<Notify>, started: mpsc::Sender<(u64, Instant)>) {
    let limit = RestartLimit { count: RestartLimit::MOST, ..RestartLimit::default() };
    let settings = Settings {
        restarts: true,
        checks_node: false,
        is_in_pod: true,
        termination_grace: TERMINATION_GRACE,
        restart_grace: None,
        progress_timeout: None,
        timeout: None,
    };
    let clock = Clock::start();
    let mut agent = Supervisor::new(settings, fastrand::u64(1..), clock.now());
    agent.take_news();
    let (reports, latest) = watch::channel(Report {
        status: agent.status(),
        details: Default::default(),
        failed_check: None,
        inspection: None,
        pace: Default::default(),
        earlier_failure: None,
    });
    let (news, mut received) = mpsc::channel(1);
    let end = |agent: &mut Supervisor, code| {
        [Input::CommandEnded(code), Input::ProcessesGone]
            .into_iter()
            .for_each(|input| agent.handle(input, clock.now()))
    };
    let obey = async {
        loop {
            tokio::select! {
                () = crash.notified() => end(&mut agent, 1),
                Some(news) = received.recv() => agent.handle(as_input(news, agent.status().nonce), clock.now()),
            }
            while let Some(action) = agent.poll() {
                match action {
                    Action::Start => started.send((agent.status().round, Instant::now())).await.unwrap(),
                    Action::Signal(_) => end(&mut agent, 143),
                    Action::Exit { cause, .. } => panic!("it exits: {cause:?}"),
                    _ => {}
                }
            }
            reports.send_if_modified(|report| {
                report.status = agent.status();
                agent.take_news()
            });
        }
    };
    let options = GangOptions { limit, ..GangOptions::default() };
    tokio::select! {
        biased;
        () = obey => {}
        never = Conversation { member: &member, options, clock, reports: latest, news }.run() => match never {},
    }
}

fn as_input(news: News, nonce: u64) -> Input {
    match news {
        News::Opened => Input::Link(Link::Opened),
        News::Answer(of, Answer::Release(release)) if of == nonce => Input::Released(release.round),
        News::Answer(of, Answer::Order(order)) if of == nonce => Input::Order(order),
        News::Refused(error) => panic!("{error}"),
        _ => Input::Tick,
    }
}

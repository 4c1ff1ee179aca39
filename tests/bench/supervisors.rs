//! Simulated agents of `restart: in-place`: the real client, whose commands start and stop at once.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use barrier_client::{
    Member,
    supervised::{Exit, Order, State, Terms, converse},
};
use barrier_core::restart::RestartLimit;
use barrier_tests::block_on;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::timeout,
};

use crate::{agents, fleet::PATIENCE};

/// They supervise until this is dropped.
pub struct Supervisors {
    states: Vec<watch::Sender<State>>,
    /// The round and the time of each command's start. An agent has at most one that is unread.
    starts: mpsc::Receiver<(u64, Instant)>,
    _tasks: JoinSet<()>,
}

impl Supervisors {
    /// Returns once all their commands run.
    pub fn start(members: Vec<Arc<Member>>) -> Self {
        let (started, starts) = mpsc::channel(members.len());
        let (mut states, mut tasks) = (Vec::new(), JoinSet::new());
        for member in members {
            let state = watch::Sender::new(State::waiting());
            states.push(state.clone());
            agents::spawn(&mut tasks, supervise(member, state, started.clone()));
        }
        let mut supervisors = Self { states, starts, _tasks: tasks };
        supervisors.all_started();
        supervisors
    }

    /// One command fails. Returns how long it took until the last ran again.
    pub fn crash(&mut self) -> Duration {
        let crashed = Instant::now();
        self.states[0].send_modify(|state| {
            state.set_exit(Exit { code: 1, at: crashed.into(), stderr: String::new() });
        });
        self.all_started() - crashed
    }

    fn all_started(&mut self) -> Instant {
        let starts = block_on(async {
            let mut starts = Vec::new();
            while starts.len() < self.states.len() {
                let start = timeout(PATIENCE, self.starts.recv()).await;
                starts.push(start.expect("not all commands started").unwrap());
            }
            starts
        });
        assert!(starts.iter().all(|(round, _)| *round == starts[0].0), "they are in different rounds");
        starts.into_iter().map(|(_, time)| time).max().unwrap()
    }
}

async fn supervise(member: Arc<Member>, state: watch::Sender<State>, started: mpsc::Sender<(u64, Instant)>) {
    let limit = RestartLimit { count: RestartLimit::MOST, ..RestartLimit::default() };
    let obey = async {
        let mut changes = state.subscribe();
        loop {
            let order = changes.wait_for(|state| state.order.is_some()).await.unwrap().order.clone();
            state.send_modify(|state| state.order = None);
            match order.unwrap() {
                Order::Start(release) => started.send((release.round, Instant::now())).await.unwrap(),
                Order::Stop(_) => state.send_modify(State::wait_again),
                Order::Leave => panic!("it was told to leave"),
            }
        }
    };
    tokio::select! {
        error = converse(&member, Terms { limit, progress_timeout: None }, &state, |_| {}) => panic!("{error}"),
        () = obey => {}
    }
}

//! The agents that stay as their commands' parents.

use std::time::Duration;

use barrier_core::{
    Time,
    gang::{self, CommandState, Exit, Order, Report},
};

use super::{
    cluster::Cluster,
    kubelets::{Kubelets, Process, State},
    table::Id,
};

#[derive(Clone, Debug, Default)]
pub struct Supervisor {
    /// The number of its stream.
    pub link: Option<u64>,
    /// With no stream, it tries again from this time on.
    pub retry_at: Time,
    /// It has something new to report.
    pub has_news: bool,
    /// That of its latest command.
    pub round: u64,
    /// How that ended, if nobody had told it to.
    pub exit: Option<(i32, Time)>,
    /// It has been told to stop, and is gone at this time.
    pub stops_at: Option<Time>,
    pub silent_since: Option<Time>,
    /// It has been told that its work is done.
    pub is_finished: bool,
}

impl Process {
    pub fn report(&self) -> Option<Report> {
        let supervisor = self.supervisor.as_ref()?;
        Some(Report {
            nonce: gang::Nonce::of(self.nonce.to_be_bytes()),
            round: supervisor.round,
            state: match self.state {
                State::Running(_) => {
                    supervisor.silent_since.map_or(CommandState::Running, CommandState::Silent)
                }
                _ => CommandState::Waiting,
            },
            exit: supervisor.exit.map(|(code, at)| Exit { code, at, stderr: "boom".into(), is_fatal: false }),
        })
    }

    /// The stream that it believes to be open.
    pub fn link(&self) -> Option<u64> {
        match (&self.state, &self.supervisor) {
            (_, Some(supervisor)) => supervisor.link,
            (State::Waiting(number), None) => Some(*number),
            _ => None,
        }
    }

    pub fn lose_link(&mut self, retry_at: Time) {
        if let Some(supervisor) = &mut self.supervisor {
            (supervisor.link, supervisor.retry_at) = (None, retry_at);
        }
        if !matches!(self.state, State::Running(_)) {
            self.state = State::Connecting(retry_at);
        }
    }
}

impl Kubelets {
    /// Ends a supervised command, and leaves its agent. Does nothing if none runs in the pod.
    pub fn end_command(&mut self, pod: Id, code: i32, now: Time) {
        let Some(supervisor) = self.commanding(pod).filter(|it| it.exit.is_none()) else { return };
        (supervisor.exit, supervisor.silent_since, supervisor.has_news) = (Some((code, now)), None, true);
        if code != 0 {
            self.wait_again(pod, now);
        }
    }

    pub fn silence_command(&mut self, pod: Id, since: Time) {
        self.commanding(pod).into_iter().for_each(|it| (it.silent_since, it.has_news) = (Some(since), true));
    }

    pub fn obey(&mut self, cluster: &mut Cluster, pod: Id, order: &Order) {
        let Some(supervisor) = self.processes.get_mut(&pod).and_then(|it| it.supervisor.as_mut()) else {
            return;
        };
        match (order, supervisor.exit) {
            (Order::Stop(_), _) => {
                let takes = Duration::from_millis(if cluster.dice.is_stormy {
                    cluster.dice.rng.u64(..3000)
                } else {
                    0
                });
                supervisor.stops_at.get_or_insert(cluster.now + takes);
            }
            (Order::Exit, Some((0, _))) => supervisor.is_finished = true,
            (Order::Exit, _) => self.crash(cluster, pod),
        }
    }

    pub fn is_restarting(&self) -> bool {
        let mut supervisors = self.processes.values().filter_map(|process| process.supervisor.as_ref());
        supervisors.any(|it| it.stops_at.is_some() || (it.has_news && it.link.is_some()))
    }

    pub(super) fn stop_commands(&mut self, now: Time) {
        let is_due = |process: &Process| {
            process.supervisor.as_ref().and_then(|it| it.stops_at).is_some_and(|at| at <= now)
        };
        let due: Vec<_> = self.processes.iter().filter(|(_, it)| is_due(it)).map(|(&pod, _)| pod).collect();
        due.into_iter().for_each(|pod| self.wait_again(pod, now));
    }

    fn commanding(&mut self, pod: Id) -> Option<&mut Supervisor> {
        self.processes.get_mut(&pod).filter(|it| matches!(it.state, State::Running(_)))?.supervisor.as_mut()
    }

    fn wait_again(&mut self, pod: Id, now: Time) {
        self.last_nonce += 1;
        let process = self.processes.get_mut(&pod).unwrap();
        let supervisor = process.supervisor.as_mut().unwrap();
        (supervisor.stops_at, supervisor.silent_since, supervisor.is_finished) = (None, None, false);
        supervisor.exit.take_if(|(code, _)| *code == 0);
        supervisor.has_news = true;
        process.nonce = self.last_nonce;
        process.state = supervisor.link.map_or(State::Connecting(now), State::Waiting);
    }
}

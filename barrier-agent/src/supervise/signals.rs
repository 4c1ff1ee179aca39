//! The signals that the agent passes on.

use std::{future::poll_fn, io, task::Poll};

use barrier_core::supervisor::StopSignal;
use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

const PASSED_ON: [Signal; 9] = [
    Signal::TERM,
    Signal::INT,
    Signal::QUIT,
    Signal::HUP,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::WINCH,
    Signal::CONT,
];

pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// Also for SIGCHLD.
    pub fn listen() -> io::Result<Self> {
        let listen = |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        PASSED_ON.into_iter().chain([Signal::CHILD]).map(listen).collect::<io::Result<_>>().map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let mut streams = self.0.iter_mut();
            let found =
                streams.find_map(|(signal, stream)| stream.poll_recv(context).is_ready().then_some(*signal));
            found.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

pub fn as_stop_signal(signal: Signal) -> Option<StopSignal> {
    [StopSignal::Terminate, StopSignal::Interrupt, StopSignal::Quit].into_iter().find(|&it| of(it) == signal)
}

pub fn of(signal: StopSignal) -> Signal {
    match signal {
        StopSignal::Terminate => Signal::TERM,
        StopSignal::Interrupt => Signal::INT,
        StopSignal::Quit => Signal::QUIT,
    }
}

//! What an agent does before its hung gang is stopped: it takes the stacks, and runs `on-hang`.

use std::{io, os::fd::AsFd, thread, time::Duration};

use barrier_core::{gang::stacks::Stack, text::printable, time::Brief};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};

use super::stacks;
use crate::{log, preflight};

const STACKS_WITHIN: Duration = Duration::from_secs(4);
const ON_HANG_WITHIN: Duration = Duration::from_secs(60);
/// For the report to reach the coordinator.
const MARGIN: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(20);

pub fn longest(on_hang: Option<&str>) -> Duration {
    STACKS_WITHIN + MARGIN + on_hang.map_or(Duration::ZERO, |_| ON_HANG_WITHIN)
}

pub async fn run(id: u64, on_hang: Option<&str>) -> (u64, Vec<Stack>) {
    let (sender, taken) = oneshot::channel();
    // A read may never return, so no one waits for this thread.
    let _ = thread::Builder::new().spawn(|| sender.send(stacks::take()));
    let stuck = || vec![Stack { rank: None, frames: "a state in which its memory cannot be read".into() }];
    let stacks = timeout(STACKS_WITHIN, taken).await.map_or_else(|_| stuck(), Result::unwrap_or_default);
    for Stack { rank, frames } in &stacks {
        let who = rank.map_or("the command".into(), |rank| format!("the process of rank {rank}"));
        log::line(format_args!(
            "barrier-agent: the gang is hung, and {who} is in {}",
            printable(frames, 1000)
        ));
    }
    if let Some(line) = on_hang
        && let Err(error) = run_line(line).await
    {
        log::line(format_args!("barrier-agent: on-hang has failed: {error}"));
    }
    (id, stacks)
}

async fn run_line(line: &str) -> io::Result<()> {
    let mut child = preflight::start(line, io::stderr().as_fd().try_clone_to_owned()?)?;
    let group = Pid::from_child(&child);
    // The agent reaps all its children, and may come first.
    let ended = async {
        while let Ok(None) = child.try_wait() {
            sleep(POLL).await;
        }
    };
    timeout(ON_HANG_WITHIN, ended).await.map_err(|_| {
        let _ = kill_process_group(group, Signal::KILL);
        io::Error::other(format!("it did not end within {}", Brief(ON_HANG_WITHIN)))
    })
}

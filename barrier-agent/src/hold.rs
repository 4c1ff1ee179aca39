//! The three ways of holding a start, and the relay for what follows it.

use std::{
    cell::RefCell,
    ffi::OsString,
    fs,
    io::{self, Write},
    path::Path,
    time::Duration,
};

use barrier_client::{
    Release,
    pod::{self, Bypass},
};
use barrier_core::Framework;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    time::sleep,
};

use crate::{
    cli::Seat,
    command::Pending,
    exit::{FAILED, Failure, INTERRUPTED, TERMINATED, cannot_start},
    log::{self, WaitLog},
    preflight, resolver, state, variables,
};

pub const TICK: Duration = Duration::from_secs(1);

pub fn exec(seat: &Seat, words: &[OsString], framework: Option<Framework>) -> Result<(), Failure> {
    let marker = seat.container.as_deref().map(state::marker);
    if let Some(left_by_an_earlier_start) = &marker {
        let _ = fs::remove_file(left_by_an_earlier_start);
    }
    let command = Pending::new(words)?;
    run(seat, async |stop| {
        let variables =
            variables::for_command(seat, stop.or(release(seat, framework)).await?.as_ref(), framework);
        marker.iter().for_each(|marker| state::mark(marker));
        Err(command.exec(variables))
    })
}

/// For a pod that an init container has held.
pub fn export(seat: &Seat, words: &[OsString], framework: Option<Framework>) -> Result<(), Failure> {
    let lines = seat.env_file.as_ref().and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default();
    let release = barrier_client::variables::from_lines(&lines)?;
    Err(Pending::new(words)?.exec(variables::for_command(seat, release.as_ref(), framework)))
}

pub fn wait(seat: &Seat, framework: Option<Framework>) -> Result<(), Failure> {
    run(seat, async |stop| stop.or(release_and_publish(seat, framework)).await)
}

pub fn sidecar(seat: &Seat) -> Result<(), Failure> {
    run(seat, async |stop| {
        // If only the sidecar was restarted, the main containers already run.
        if !seat.container.as_deref().is_some_and(|container| state::marker(container).exists()) {
            let held = async {
                if let Some(container) = &seat.container {
                    state::await_probe(container).await;
                }
                release_and_publish(seat, None).await
            };
            stop.or(held).await?;
        }
        stop.signalled().await;
        Ok(())
    })
}

pub fn relay(socket: &Path) -> Result<(), Failure> {
    resolver::keep_to_built_in_modules();
    block_on(async { Ok(barrier_client::relay::serve(socket).await?) })
}

pub fn preflight(line: &str, limit: Duration, report: &Path) -> Result<(), Failure> {
    block_on(async { Stop::listen().map_err(cannot_start)?.or(preflight::run(line, limit, report)).await })
}

pub fn pause() -> Result<(), Failure> {
    block_on(async {
        Stop::listen().map_err(cannot_start)?.signalled().await;
        Ok(())
    })
}

fn run(seat: &Seat, hold: impl AsyncFnOnce(&mut Stop) -> Result<(), Failure>) -> Result<(), Failure> {
    if seat.container.is_none() {
        resolver::keep_to_built_in_modules();
    }
    block_on(async { hold(&mut Stop::listen().map_err(cannot_start)?).await })
}

pub fn block_on<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(cannot_start)?;
    let result = runtime.block_on(work);
    // A name look-up that hangs must not delay the exit.
    runtime.shutdown_background();
    result
}

async fn release_and_publish(seat: &Seat, framework: Option<Framework>) -> Result<(), Failure> {
    let lines = variables::to_lines(release(seat, framework).await?.as_ref());
    loop {
        let Err(error) = publish(seat, &lines) else { return Ok(()) };
        let message = format!(
            "released, but cannot write the variables to {:?}: {error}",
            seat.env_file.as_deref().unwrap_or("-".as_ref())
        );
        if seat.container.is_none() {
            return Err(Failure::new(FAILED, message));
        }
        log::line(format_args!("{message}; retrying"));
        sleep(TICK * 5).await;
    }
}

fn publish(seat: &Seat, lines: &str) -> io::Result<()> {
    match &seat.env_file {
        Some(path) => state::write(path, lines)?,
        None => io::stdout().write_all(lines.as_bytes())?,
    }
    seat.container.as_deref().map_or(Ok(()), |container| fs::File::create(state::marker(container)).map(drop))
}

/// `None` after a bypass that gives no ranks.
async fn release(seat: &Seat, framework: Option<Framework>) -> Result<Option<Release>, Failure> {
    let log = RefCell::new(WaitLog::new());
    tokio::select! {
        biased;
        release = seat.member.join(|event| log.borrow_mut().record(event)) => {
            let release = release?;
            log.borrow().released(&release);
            Ok(Some(release))
        }
        bypass = await_bypass(seat, framework, &log) => Ok(announce(bypass)),
    }
}

/// Returns once an operator has let the pod go, and reminds of the wait until then.
async fn await_bypass(seat: &Seat, framework: Option<Framework>, log: &RefCell<WaitLog>) -> Bypass {
    loop {
        if let Some(bypass) = bypass(seat, framework) {
            return bypass;
        }
        sleep(TICK).await;
        log.borrow_mut().remind();
    }
}

/// A framework that gets no ranks would train alone in each pod, so it obeys only a bypass that has them.
pub fn bypass(seat: &Seat, framework: Option<Framework>) -> Option<Bypass> {
    seat.container
        .as_ref()
        .and_then(|_| pod::bypass())
        .filter(|it| it.release.is_some() || framework.is_none())
}

pub fn announce(Bypass { release }: Bypass) -> Option<Release> {
    let with = release
        .as_ref()
        .map_or("with no BARRIER_* variables".into(), |it| format!("as rank {} of {}", it.rank, it.size));
    log::line(format_args!("an operator has bypassed the barrier: starting {with}"));
    release
}

/// As process 1 of a container, the agent would ignore any signal that it does not listen for.
struct Stop {
    terminate: Signal,
    interrupt: Signal,
}

impl Stop {
    fn listen() -> io::Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    async fn or<T>(&mut self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        tokio::select! {
            biased;
            failure = self.signalled() => Err(failure),
            result = work => result,
        }
    }

    async fn signalled(&mut self) -> Failure {
        tokio::select! {
            _ = self.terminate.recv() => Failure::new(TERMINATED, "stopped by SIGTERM before the release"),
            _ = self.interrupt.recv() => Failure::new(INTERRUPTED, "stopped by SIGINT before the release"),
        }
    }
}

//! Runs a JobSet's check of the node, and leaves the verdict in the container's termination message.

use std::{
    fs,
    io::{self, PipeWriter},
    os::fd::OwnedFd,
    os::unix::process::{CommandExt, ExitStatusExt},
    path::Path,
    process::{Child, Command, Stdio},
    time::Duration,
};

use barrier_core::{pod_files::PREFLIGHT_FAILED, time::Brief};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{task::spawn_blocking, time::timeout};

use crate::{
    exit::{FAILED, Failure, cannot_start},
    log,
    output::Copier,
};

const SHELL: &str = "/bin/sh";
/// The kubelet gives all of a pod's containers 12 KiB of termination messages together.
const TAIL_BYTES: usize = 500;
/// A process that has left the check's group may keep its output open.
const LAST_OUTPUT: Duration = Duration::from_secs(1);

/// Fails only if a failure cannot be reported.
pub async fn run(line: &str, limit: Duration, report: &Path) -> Result<(), Failure> {
    let Some(failure) = find_failure(line, limit).await.map_err(cannot_start)? else { return Ok(()) };
    fs::write(report, format!("{PREFLIGHT_FAILED}{failure}"))
        .map_err(|error| Failure::new(FAILED, format!("cannot write {}: {error}", report.display())))
}

/// Runs the check. If that fails, returns how, and then its last lines.
pub async fn find_failure(line: &str, limit: Duration) -> io::Result<Option<String>> {
    let (mut output, writer) = Copier::start(io::stderr(), TAIL_BYTES, |_| ())?;
    let outcome = check(line, limit, writer).await;
    let _ = timeout(LAST_OUTPUT, output.finish()).await;
    let how = outcome.unwrap_or_else(|error| Some(format!("it could not be run: {error}")));
    Ok(how.map(|how| {
        log::line(format_args!("barrier-agent: {PREFLIGHT_FAILED}{how}"));
        format!("{how}\n{}", output.last_lines())
    }))
}

/// Says how it failed, if it did.
async fn check(line: &str, limit: Duration, output: PipeWriter) -> io::Result<Option<String>> {
    let mut child = start(line, output.into())?;
    let group = Pid::from_child(&child);
    let ended = timeout(limit, spawn_blocking(move || child.wait())).await;
    let _ = kill_process_group(group, Signal::KILL);
    let Ok(status) = ended else { return Ok(Some(format!("it did not end within {}", Brief(limit)))) };
    let status = status??;
    Ok(match status.code() {
        Some(0) => None,
        Some(code) => Some(format!("it exited with code {code}")),
        None => Some(format!("it was killed by signal {}", status.signal().unwrap_or_default())),
    })
}

/// In an image with no shell, the line is split at white space.
pub fn start(line: &str, writer: OwnedFd) -> io::Result<Child> {
    let words =
        if Path::new(SHELL).exists() { vec![SHELL, "-c", line] } else { line.split_whitespace().collect() };
    let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).process_group(0);
    command.spawn()
}

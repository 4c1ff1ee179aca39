//! Runs a JobSet's check of the node, and leaves the verdict in the container's termination message.

use std::{
    fs,
    io::{self, PipeReader, Read, Write},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::Path,
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use barrier_core::{pod_files::PREFLIGHT_FAILED, text::last_lines, time::Brief};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{task::spawn_blocking, time::timeout};

use crate::{
    exit::{FAILED, Failure},
    log,
};

const SHELL: &str = "/bin/sh";
/// The kubelet gives all of a pod's containers 12 KiB of termination messages together.
const TAIL_BYTES: usize = 500;
/// A process that has left the check's group may keep its output open.
const LAST_OUTPUT: Duration = Duration::from_secs(1);

type Tail = Arc<Mutex<Vec<u8>>>;

/// Fails only if a failure cannot be reported.
pub async fn run(line: &str, limit: Duration, report: &Path) -> Result<(), Failure> {
    let tail = Tail::default();
    let outcome = check(line, limit, tail.clone()).await;
    let Some(how) = outcome.unwrap_or_else(|error| Some(format!("it could not be run: {error}"))) else {
        return Ok(());
    };
    log::line(format_args!("barrier-agent: {PREFLIGHT_FAILED}{how}"));
    let output = String::from_utf8_lossy(&tail.lock().unwrap_or_else(PoisonError::into_inner)).into_owned();
    fs::write(report, format!("{PREFLIGHT_FAILED}{how}\n{}", last_lines(&output, TAIL_BYTES)))
        .map_err(|error| Failure::new(FAILED, format!("cannot write {}: {error}", report.display())))
}

/// Says how it failed, if it did.
async fn check(line: &str, limit: Duration, tail: Tail) -> io::Result<Option<String>> {
    let (mut child, output) = start(line)?;
    let (group, copier) = (Pid::from_child(&child), spawn_blocking(move || copy(output, &tail)));
    let ended = timeout(limit, spawn_blocking(move || child.wait())).await;
    let _ = kill_process_group(group, Signal::KILL);
    let _ = timeout(LAST_OUTPUT, copier).await;
    let Ok(status) = ended else { return Ok(Some(format!("it did not end within {}", Brief(limit)))) };
    let status = status??;
    Ok(match status.code() {
        Some(0) => None,
        Some(code) => Some(format!("it exited with code {code}")),
        None => Some(format!("it was killed by signal {}", status.signal().unwrap_or_default())),
    })
}

/// In an image with no shell, the line is split at white space.
fn start(line: &str) -> io::Result<(Child, PipeReader)> {
    let words =
        if Path::new(SHELL).exists() { vec![SHELL, "-c", line] } else { line.split_whitespace().collect() };
    let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let (reader, writer) = io::pipe()?;
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).process_group(0);
    Ok((command.spawn()?, reader))
}

fn copy(mut output: PipeReader, tail: &Tail) {
    let mut buffer = [0; 8192];
    while let Ok(length @ 1..) = output.read(&mut buffer) {
        let _ = io::stderr().write_all(&buffer[..length]);
        let mut tail = tail.lock().unwrap_or_else(PoisonError::into_inner);
        tail.extend(&buffer[..length]);
        let excess = tail.len().saturating_sub(2 * TAIL_BYTES);
        tail.drain(..excess);
    }
}

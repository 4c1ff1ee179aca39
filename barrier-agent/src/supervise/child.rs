//! One run of the command: its processes, its output and its progress.

use std::{
    io::{self, IsTerminal},
    os::fd::{AsFd, OwnedFd},
    path::{Path, PathBuf},
    time::Duration,
};

use barrier_core::{pod_files::STATE_DIR, restart::STDERR_BYTES};
use rustix::stdio::dup2_stdout;
use tokio::time::{Instant, timeout};

use super::{memory, progress::Progress, traceback::Exception, tree::Tree, worker::FailureLink};
use crate::{
    cli::{Seat, SuperviseArgs},
    command::Pending,
    exit::{Failure, cannot_start},
    output::Copier,
};

pub struct Child {
    pub tree: Tree,
    pub failed_worker: FailureLink,
    stderr: Copier,
    /// `None` for a terminal, unless progress is looked for.
    stdout: Option<Copier>,
    progress: Option<Progress>,
    exception: Exception,
    redirection: Option<Redirection>,
    /// The container's count of kills for memory at the start.
    earlier_kills: Option<u64>,
}

/// Scripts write to /proc/1/fd/1 to reach the container's log. That is the agent's standard output, so it leads
/// into the command's pipe too, until this is dropped.
struct Redirection {
    original: OwnedFd,
}

impl Redirection {
    fn to(pipe: impl AsFd) -> io::Result<Self> {
        let original = io::stdout().as_fd().try_clone_to_owned()?;
        dup2_stdout(pipe)?;
        Ok(Self { original })
    }
}

impl Drop for Redirection {
    fn drop(&mut self) {
        let _ = dup2_stdout(&self.original);
    }
}

impl Child {
    pub fn start(mut command: Pending, seat: &Seat, args: &SuperviseArgs) -> Result<Self, Failure> {
        let failed_worker = FailureLink::new(own_file(seat, "failure"));
        if !args.once {
            command
                .0
                .env("BARRIER_WARM_SOCKET", own_file(seat, "warm"))
                .env("BARRIER_FAILURE_LINK", failed_worker.path())
                .env("BARRIER_AGENT_PID", std::process::id().to_string());
        }
        let watch = |_| {
            let file = own_file(seat, "progress");
            command.0.env("BARRIER_PROGRESS_FILE", &file);
            Progress::new(args.progress_pattern.clone(), file)
        };
        let (progress, exception) =
            (args.progress_timeout.map(watch).transpose().map_err(cannot_start)?, Exception::default());
        let scan = || {
            let (mut scanner, mut reader) = (progress.as_ref().map(Progress::scanner), exception.reader());
            move |output: &[u8]| {
                scanner.iter_mut().for_each(|scanner| scanner.scan(output));
                reader.read(output, std::time::Instant::now());
            }
        };
        let mut redirection = None;
        let copy_stdout = || {
            let (stdout, writer) =
                Copier::start(io::stdout().as_fd().try_clone_to_owned()?, STDERR_BYTES, scan())?;
            redirection = progress.as_ref().map(|_| Redirection::to(&writer)).transpose()?;
            command.0.stdout(writer);
            Ok(stdout)
        };
        let is_copied = progress.is_some() || !io::stdout().is_terminal();
        let stdout = is_copied.then(copy_stdout).transpose().map_err(cannot_start)?;
        let (stderr, writer) = Copier::start(io::stderr(), STDERR_BYTES, scan()).map_err(cannot_start)?;
        // Outside a container, the count would be the whole machine's.
        let earlier_kills = seat.container.as_ref().and_then(|_| memory::kills());
        let tree = Tree::start(command.0.stderr(writer)).map_err(|error| command.cannot_run(&error))?;
        Ok(Self { tree, failed_worker, stderr, stdout, progress, exception, redirection, earlier_kills })
    }

    /// `None` if nobody looks for progress.
    pub fn last_progress(&mut self) -> Option<Instant> {
        self.progress.as_mut().map(Progress::last)
    }

    pub fn is_watched(&self) -> bool {
        self.progress.is_some()
    }

    /// As of the last look. `None` if it has shown none.
    pub fn known_progress(&self) -> Option<Instant> {
        self.progress.as_ref()?.known()
    }

    /// The exception that has ended it, or else the end of its standard error, or of its output if that has it all.
    pub fn last_lines(&self, ended: Instant) -> String {
        let stderr = || Some(self.stderr.last_lines()).filter(|lines| !lines.is_empty());
        let stdout = || self.stdout.as_ref().map(Copier::last_lines);
        self.exception.recent(ended.into_std()).or_else(stderr).or_else(stdout).unwrap_or_default()
    }

    pub fn ran_out_of_memory(&self) -> bool {
        self.earlier_kills.is_some() && memory::kills() > self.earlier_kills
    }

    /// Waits until all its output has been passed on, for at most `limit`.
    pub async fn flush(&mut self, limit: Duration) {
        self.redirection = None;
        let flushed = async {
            self.stderr.finish().await;
            if let Some(stdout) = &mut self.stdout {
                stdout.finish().await;
            }
        };
        let _ = timeout(limit, flushed).await;
    }
}

fn own_file(seat: &Seat, kind: &str) -> PathBuf {
    match &seat.container {
        Some(name) => Path::new(STATE_DIR).join(format!("{kind}-{name}")),
        None => std::env::temp_dir().join(format!("jobset-barrier-{kind}-{}", std::process::id())),
    }
}

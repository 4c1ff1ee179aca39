//! One run of the command: its processes, its output and its progress.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    path::Path,
    time::Duration,
};

use barrier_core::{pod_files::STATE_DIR, restart::STDERR_BYTES};
use rustix::stdio::dup2_stdout;
use tokio::time::{Instant, timeout};

use super::{memory, progress::Progress, tree::Tree};
use crate::{
    cli::{Seat, SuperviseArgs},
    command::Pending,
    exit::{Failure, cannot_start},
    output::Copier,
};

pub struct Child {
    pub tree: Tree,
    stderr: Copier,
    /// Standard output is read only to see progress.
    watched: Option<(Progress, Copier)>,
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
        let mut redirection = None;
        let watch = |_| {
            let file = match &seat.container {
                Some(name) => Path::new(STATE_DIR).join(format!("progress-{name}")),
                None => std::env::temp_dir().join(format!("jobset-barrier-progress-{}", std::process::id())),
            };
            let progress = Progress::new(args.progress_pattern.clone(), file)?;
            let log = io::stdout().as_fd().try_clone_to_owned()?;
            let (stdout, writer) = Copier::start(log, 0, Some(progress.scanner()))?;
            redirection = Some(Redirection::to(&writer)?);
            command.0.env("BARRIER_PROGRESS_FILE", &progress.file).stdout(writer);
            Ok((progress, stdout))
        };
        let watched = args.progress_timeout.map(watch).transpose().map_err(cannot_start)?;
        let scanner = watched.as_ref().map(|(progress, _)| progress.scanner());
        let (stderr, writer) = Copier::start(io::stderr(), STDERR_BYTES, scanner).map_err(cannot_start)?;
        // Outside a container, the count would be the whole machine's.
        let earlier_kills = seat.container.as_ref().and_then(|_| memory::kills());
        let tree = Tree::start(command.0.stderr(writer)).map_err(|error| command.cannot_run(&error))?;
        Ok(Self { tree, stderr, watched, redirection, earlier_kills })
    }

    /// `None` if nobody looks for progress.
    pub fn last_progress(&mut self) -> Option<Instant> {
        self.watched.as_mut().map(|(progress, _)| progress.last())
    }

    pub fn is_watched(&self) -> bool {
        self.watched.is_some()
    }

    pub fn last_lines(&self) -> String {
        self.stderr.last_lines()
    }

    pub fn ran_out_of_memory(&self) -> bool {
        self.earlier_kills.is_some() && memory::kills() > self.earlier_kills
    }

    /// Waits until all its output has been passed on, for at most `limit`.
    pub async fn flush(&mut self, limit: Duration) {
        self.redirection = None;
        let flushed = async {
            self.stderr.finish().await;
            if let Some((_, stdout)) = &mut self.watched {
                stdout.finish().await;
            }
        };
        let _ = timeout(limit, flushed).await;
    }
}

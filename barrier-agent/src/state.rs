//! The files that a pod's containers share.

use std::{
    env,
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use barrier_core::pod_files::{AGENT, STATE_DIR};

use crate::{
    exit::{FAILED, Failure},
    log,
};

/// A probe that is held open passes at once on release, where a polled one would add its period.
/// This must stay below the injected probe's `timeoutSeconds`.
const PROBE_HOLD: Duration = Duration::from_secs(600);
const PROBE_DUE: Duration = Duration::from_secs(5);
/// How often the kubelet lists its containers.
const KUBELET_RELIST: Duration = Duration::from_secs(1);
const PROBE_POLL: Duration = Duration::from_millis(25);

pub fn install() -> Result<(), Failure> {
    let copied = replace(Path::new(AGENT), 0o755, |draft| fs::copy(env::current_exe()?, draft).map(drop));
    copied.map_err(|error| Failure::new(FAILED, format!("cannot write {AGENT}: {error}")))
}

pub fn probe(container: &str, after: Duration) -> Result<(), Failure> {
    let _ = fs::File::create(probe_sign(container));
    let (marker, started) = (marker(container), Instant::now());
    while age(&marker).is_none_or(|running| running < after) {
        if started.elapsed() > PROBE_HOLD {
            return Err(Failure::new(
                FAILED,
                "still held for the rest of the gang: see `kubectl describe barrier`",
            ));
        }
        thread::sleep(PROBE_POLL);
    }
    Ok(())
}

/// Waits until the kubelet would act on a release at once, or the last pod to arrive would start later than the
/// rest. It opens the probe a second or so after the container starts, and then syncs the pod only after a relist.
pub async fn await_probe(container: &str) {
    let (sign, started) = (probe_sign(container), Instant::now());
    while !sign.exists() && started.elapsed() < PROBE_DUE {
        tokio::time::sleep(PROBE_POLL).await;
    }
    tokio::time::sleep(KUBELET_RELIST).await;
}

fn probe_sign(container: &str) -> PathBuf {
    Path::new(STATE_DIR).join(format!("probed-{container}"))
}

/// Exists from the container's release until its next start.
pub fn marker(container: &str) -> PathBuf {
    Path::new(STATE_DIR).join(format!("released-{container}"))
}

/// Exists while a supervised container's command runs.
pub fn running_marker(container: &str) -> PathBuf {
    Path::new(STATE_DIR).join(format!("running-{container}"))
}

/// The peers are starting, so the command must too, even if its pod then never gets Ready.
pub fn mark(marker: &Path) {
    if let Err(error) = fs::File::create(marker) {
        log::line(format_args!("cannot tell the probes of the release: {error}"));
    }
}

/// `None` if it does not exist.
pub fn age(marker: &Path) -> Option<Duration> {
    Some(marker.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default())
}

pub fn write(path: &Path, text: &str) -> io::Result<()> {
    // Renaming over a device or a link, such as /dev/stdout, would destroy it.
    if path.symlink_metadata().is_ok_and(|existing| !existing.is_file()) {
        return fs::write(path, text);
    }
    replace(path, 0o644, |draft| fs::write(draft, text))
}

/// Readers, which may be other users, see all of the file or none.
fn replace(path: &Path, mode: u32, fill: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let draft = path.with_added_extension(format!("{}.tmp", std::process::id()));
    fill(&draft)?;
    fs::set_permissions(&draft, Permissions::from_mode(mode))?;
    fs::rename(draft, path)
}

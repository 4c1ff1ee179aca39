//! Each gang's last release, stored before any member hears of it. A server that dies while it tells them leaves
//! some waiting, and its successor would otherwise release those together with their peers' next step.
//!
//! The files only have to outlast a process, so they are in the temporary directory and are never synced.

use std::{
    collections::HashMap,
    fs::{self, DirBuilder},
    io,
    net::SocketAddr,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    time::Duration,
};

use barrier_core::{Fingerprint, Time, gang::MemberId};
use barrier_proto::v1::Release;
use prost::Message;

/// Releases that no server has removed are deleted after this long.
const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
const RELEASE_EXTENSION: &str = "release";

pub struct Journal {
    /// The file that says since when the journal of this address is complete. `None` if nothing can be stored.
    marker: Option<PathBuf>,
    /// Every release since then is known.
    since: Time,
}

/// What a predecessor stored for one gang.
pub struct StoredRelease {
    of_rank_0: Release,
    ranks: HashMap<u64, u32>,
}

#[derive(Message)]
struct ReleaseFile {
    #[prost(message, optional, tag = "1")]
    of_rank_0: Option<Release>,
    /// The [`process`] of each rank.
    #[prost(fixed64, repeated, tag = "2")]
    processes: Vec<u64>,
}

impl Journal {
    pub fn open(address: SocketAddr, now: Time) -> Self {
        let directory =
            std::env::temp_dir().join(format!("jobset-barrier-{}", rustix::process::geteuid().as_raw()));
        let marker = directory.join(Fingerprint::<8>::of(address.to_string()).to_string());
        match prepare(&directory).and_then(|()| complete_since(&marker, now)) {
            Ok(since) => Self { marker: Some(marker), since },
            Err(error) => {
                tracing::warn!(
                    "cannot use {directory:?} ({error}), so members that wait will not outlast a restart of this server: set TMPDIR to a directory that it can write to"
                );
                Self { marker: None, since: now }
            }
        }
    }

    /// Servers that share it know all of each other's releases.
    pub fn id(&self) -> u64 {
        self.since.0.as_micros() as u64
    }

    pub fn store(&self, gang: &str, of_rank_0: Release, processes: Vec<u64>) {
        let Some((marker, file)) = self.marker.as_ref().zip(self.file(gang)) else { return };
        let bytes = ReleaseFile { of_rank_0: Some(of_rank_0), processes }.encode_to_vec();
        // Without the marker, a successor knows that the journal has a gap.
        if let Err(error) = fs::write(&file, bytes)
            && fs::remove_file(marker).is_ok()
        {
            tracing::warn!(
                "cannot write {file:?} ({error}), so members that wait will not outlast a restart of this server"
            );
        }
    }

    pub fn load(&self, gang: &str) -> Option<StoredRelease> {
        let stored = ReleaseFile::decode(&*fs::read(self.file(gang)?).ok()?).ok()?;
        Some(StoredRelease {
            of_rank_0: stored.of_rank_0?,
            ranks: stored.processes.into_iter().zip(0..).collect(),
        })
    }

    pub fn remove(&self, gang: &str) {
        self.file(gang).map(fs::remove_file);
    }

    fn file(&self, gang: &str) -> Option<PathBuf> {
        Some(
            self.marker
                .as_ref()?
                .with_extension(format!("{}.{RELEASE_EXTENSION}", Fingerprint::<16>::of(gang))),
        )
    }
}

impl StoredRelease {
    /// `None` unless this very process was released.
    pub fn of(&self, process: u64) -> Option<Release> {
        let rank = *self.ranks.get(&process)?;
        Some(Release { rank, rank_in_slice: rank, ..self.of_rank_0.clone() })
    }
}

/// Stands for one process of one member.
pub fn process(member: MemberId, nonce: u64) -> u64 {
    member.pod.to_u64() ^ nonce
}

fn prepare(directory: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let found = directory.symlink_metadata()?;
    if !found.is_dir() || found.uid() != rustix::process::geteuid().as_raw() || found.mode() & 0o077 != 0 {
        return Err(io::Error::other("it is not this user's alone"));
    }
    for entry in fs::read_dir(directory)?.flatten() {
        let age = entry.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
        if entry.path().extension().is_some_and(|it| it == RELEASE_EXTENSION) && age > Some(KEPT_FOR) {
            let _ = fs::remove_file(entry.path());
        }
    }
    Ok(())
}

/// A crash of the host may have lost writes, so a marker counts only within one boot.
fn complete_since(marker: &Path, now: Time) -> io::Result<Time> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let stored = fs::read_to_string(marker).ok().and_then(|text| text.strip_prefix(&boot)?.parse().ok());
    let since = stored.map_or(now, |micros| Time(Duration::from_micros(micros))).min(now);
    fs::write(marker, format!("{boot}{}", since.0.as_micros()))?;
    Ok(since)
}

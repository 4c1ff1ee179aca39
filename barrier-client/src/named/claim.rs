//! A process's hold on its local rank, in files that the ranks of a seat share.

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use barrier_core::{Fingerprint, pod_files::STATE_DIR};
use rustix::{
    fs::{FlockOperation, fcntl_lock},
    io::Errno,
    process::{Flock, FlockType, fcntl_getlk, geteuid},
};

use super::setup::{Home, Setup};
use crate::Error;

pub struct Claim {
    /// A POSIX lock, which a forked child does not inherit.
    _locked: File,
    /// The nth process to be a rank meets the nth of each other rank, as in `prepare.py && train.py`.
    pub cohort: String,
    /// Where the seat's relay for that cohort listens.
    pub socket: PathBuf,
}

impl Claim {
    pub fn take(setup: &Setup) -> Result<Self, Error> {
        let Setup { release, local_rank, local_size, .. } = setup;
        let cohort = format!("{}/{}", release.round_id, setup.cohort);
        let (directory, seat) = match &setup.home {
            Home::Pod => (Ok(PathBuf::from(STATE_DIR)), Vec::new()),
            Home::Standalone { gang, member, .. } => (private_directory(), vec![gang, member]),
        };
        let unusable = |error| {
            Error::invalid(format!("cannot keep a file for this rank: {error}; outside a pod, set TMPDIR"))
        };
        let stem = Fingerprint::<8>::of(format!("{seat:?} {} {cohort}", release.round));
        let stem = directory.map_err(unusable)?.join(format!("ranks-{stem}"));
        let Some(file) = lock(&stem.with_extension(local_rank.to_string())).map_err(unusable)? else {
            return Err(Error::invalid(format!(
                "another process is local rank {local_rank} of {local_size} here. A forked or spawned helper, such as a data loader's worker, must not wait; ranks that share a pod each need BARRIER_LOCAL_RANK and BARRIER_LOCAL_SIZE"
            )));
        };
        let life = count_life(&stem, &file, [u64::from(*local_size), setup.launch]).map_err(unusable)?;
        Ok(Self {
            _locked: file,
            cohort: format!("{cohort}/{life}"),
            socket: stem.with_extension(format!("{life}.sock")),
        })
    }
}

/// `None` if another process holds it.
pub fn lock(path: &Path) -> io::Result<Option<File>> {
    let file = open(path)?;
    match fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
        Ok(()) => Ok(Some(file)),
        Err(Errno::AGAIN | Errno::ACCESS) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// A pod's containers may be different users. Elsewhere the directory keeps others out.
pub fn share(path: &Path) {
    let _ = fs::set_permissions(path, Permissions::from_mode(0o666));
}

/// The local ranks that came and went before the relay at `socket` was started.
pub fn departed(socket: &Path, local_size: u32) -> impl Iterator<Item = u32> {
    let stem = socket.with_extension("");
    let life = stem.extension().and_then(|life| life.to_str()?.parse::<u64>().ok());
    (0..local_size).filter(move |rank| {
        let Ok(file) = File::open(stem.with_extension(rank.to_string())) else { return false };
        let lived = read_numbers::<1>(&file).ok().map(|[lived]| lived);
        let is_free =
            || fcntl_getlk(&file, &Flock::from(FlockType::WriteLock)).is_ok_and(|holder| holder.is_none());
        lived > life || (lived == life && is_free())
    })
}

/// When the seat's `generation` changes, all its ranks count on from the same life, whatever each had reached.
fn count_life(stem: &Path, own: &File, generation: [u64; 2]) -> io::Result<u64> {
    let seat = open(stem)?;
    fcntl_lock(&seat, FlockOperation::LockExclusive)?;
    let ([width, launch, base, highest], [lived]) = (read_numbers(&seat)?, read_numbers(own)?);
    let base = if [width, launch] == generation { base } else { highest };
    let life = lived.max(base).saturating_add(1);
    write_numbers(&seat, &[generation[0], generation[1], base, highest.max(life)])?;
    write_numbers(own, &[life])?;
    Ok(life)
}

fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path).inspect(|_| share(path))
}

/// Zeros, from a new file.
fn read_numbers<const COUNT: usize>(file: &File) -> io::Result<[u64; COUNT]> {
    let mut bytes = [[0; 8]; COUNT];
    file.read_at(bytes.as_flattened_mut(), 0)?;
    Ok(bytes.map(u64::from_le_bytes))
}

fn write_numbers(file: &File, numbers: &[u64]) -> io::Result<()> {
    file.write_all_at(&numbers.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<_>>(), 0)
}

fn private_directory() -> io::Result<PathBuf> {
    let user = geteuid().as_raw();
    let path = std::env::temp_dir().join(format!("jobset-barrier-{user}"));
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    let found = path.symlink_metadata()?;
    if found.uid() != user || found.mode() & 0o077 != 0 {
        return Err(io::Error::other(format!("{} is open to other users", path.display())));
    }
    Ok(path)
}

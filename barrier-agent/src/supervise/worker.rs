//! When a launcher's first worker failed. The launcher ends only once it has stopped its other workers, and by then
//! the commands of other pods have often failed for want of that one.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use tokio::time::Instant;

use super::traceback::LONGEST_END;

/// A symbolic link to `CODE NANOSECONDS`, since the Unix epoch. Unlike a file, it is never half written, and
/// reading it cannot block.
pub struct FailureLink(PathBuf);

impl FailureLink {
    pub fn new(path: PathBuf) -> Self {
        let _ = fs::remove_file(&path);
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The worker's code, and when it ended. A command that has run on for long has got over that failure.
    pub fn read(&self) -> Option<(u8, Instant)> {
        let target = fs::read_link(&self.0).ok()?;
        let (code, at) = target.to_str()?.split_once(' ')?;
        let age = (SystemTime::UNIX_EPOCH + Duration::from_nanos(at.parse().ok()?)).elapsed().ok()?;
        let code = code.parse().ok().filter(|&code| code != 0 && age < LONGEST_END)?;
        Some((code, Instant::now().checked_sub(age)?))
    }
}

impl Drop for FailureLink {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_recent_failure_is_read_and_the_link_goes_with_its_run() {
        let path = std::env::temp_dir().join(format!("barrier-failure-test-{}", std::process::id()));
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos();
        let (earlier, long_ago) = (now - 2_000_000_000, now - 61_000_000_000);
        for (target, expected) in [
            (format!("42 {earlier}"), Some((42, true))),
            (format!("42 {long_ago}"), None),
            (format!("0 {earlier}"), None),
            (format!("42 {}", u64::MAX), None),
            ("/etc".into(), None),
        ] {
            let link = FailureLink::new(path.clone());
            std::os::unix::fs::symlink(&target, &path).unwrap();
            let found = link.read().map(|(code, at)| (code, at.elapsed() > Duration::from_secs(1)));
            assert_eq!(found, expected, "{target}");
            drop(link);
            assert!(!path.is_symlink());
        }
    }
}

//! What injection gives a pod. Each call reads the files afresh, as tokens and CAs rotate.

use std::{fs, path::Path};

use barrier_core::pod_files::{
    BYPASS, CA, CONFIG_DIR, JOBSET, JOBSET_UID, LET_GO, SERVER, SERVER_NAME, TOKEN,
};

use crate::{Coordinator, Error, ErrorKind, Release, variables};

/// Whether this process runs in a pod of a JobSet that opted in.
pub fn is_injected() -> bool {
    Path::new(CONFIG_DIR).is_dir()
}

/// An operator's order to start without a coordinator.
pub struct Bypass {
    /// The ranks that came with it, if any did.
    pub release: Option<Release>,
}

/// `None` unless an operator has let this pod go.
pub fn bypass() -> Option<Bypass> {
    match read(LET_GO).ok().filter(|lines| !lines.is_empty()) {
        Some(lines) => Some(Bypass { release: variables::from_lines(&lines).ok().flatten() }),
        None => is_listed().then_some(Bypass { release: None }),
    }
}

fn is_listed() -> bool {
    let list = read(BYPASS).unwrap_or_default();
    let is_ours = |entry| {
        entry == "*" || [JOBSET, JOBSET_UID].iter().any(|file| read(file).is_ok_and(|ours| ours == entry))
    };
    list.split([',', ' ', '\n', '\r', '\t']).filter(|entry| !entry.is_empty()).any(is_ours)
}

pub(crate) fn jobset() -> Result<String, Error> {
    read(JOBSET)
}

pub(crate) fn coordinator() -> Result<Coordinator, Error> {
    Coordinator::new(&read(SERVER)?)?
        .with_tls(&read(CA)?, Some(&read(SERVER_NAME)?))?
        .with_token(&read(TOKEN)?)
}

fn read(name: &str) -> Result<String, Error> {
    let path = Path::new(CONFIG_DIR).join(name);
    match fs::read_to_string(&path) {
        Ok(text) => Ok(text.trim().to_owned()),
        Err(error) => {
            Err(Error::new(ErrorKind::Unreachable, format!("cannot read {}: {error}", path.display())))
        }
    }
}

//! A standalone gang of supervised shell scripts.

use std::fs;

use tempfile::TempDir;

use crate::{
    programs::{Process, Server},
    until,
};

/// A coordinator, and a directory in which its members' scripts run.
pub struct Gang {
    pub server: Server,
    directory: TempDir,
}

/// Defines `await NAME`, which waits until the test has made that file.
const PRELUDE: &str = "await() { until [ -e $1 ]; do sleep 0.02; done; }; echo round $BARRIER_ROUND; ";

impl Gang {
    pub fn start() -> Self {
        Self { server: Server::start(&[]), directory: TempDir::new().unwrap() }
    }

    pub fn member(&self, size: u32, name: &str, flags: &str, script: &str) -> Process {
        let mut agent = self.server.agent("supervise", size, name);
        agent.args(flags.split_whitespace()).args(["--", "sh", "-c", &format!("{PRELUDE}{script}")]);
        Process::spawn(agent.current_dir(self.directory.path()))
    }

    pub fn make(&self, file: &str) {
        fs::write(self.directory.path().join(file), "").unwrap();
    }

    #[track_caller]
    pub fn lines(&self, file: &str, count: usize) -> Vec<String> {
        let read = || fs::read_to_string(self.directory.path().join(file)).unwrap_or_default();
        until(file, read, |text| text.lines().count() >= count).lines().map(String::from).collect()
    }
}

#[track_caller]
pub fn prints(member: &Process, text: &str) {
    until(text, || member.stdout(), |output| output.contains(text));
}

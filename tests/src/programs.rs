//! The product's programs as child processes.

use std::{
    env, fs,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::LazyLock,
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{checkout, eventually, until};

/// Cargo does not build other packages' programs for a test, so this does.
pub fn program(name: &str) -> Command {
    static DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
        let mut build = cargo();
        build.args(["build", "--quiet", "--workspace", "--all-targets"]).current_dir(checkout(""));
        assert!(build.status().unwrap().success(), "the programs do not build");
        env::var_os("CARGO_TARGET_DIR").map_or(checkout("target"), PathBuf::from).join("debug")
    });
    let mut command = Command::new(DIRECTORY.join(name));
    for (name, _) in env::vars().filter(|(name, _)| name.starts_with("BARRIER_")) {
        command.env_remove(name);
    }
    command
}

pub fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    // Build scripts watch some of what Cargo sets for a test, and would run again.
    for (name, _) in
        env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG") || name.starts_with("CARGO_MANIFEST"))
    {
        cargo.env_remove(name);
    }
    cargo
}

/// Needs Linux.
pub fn resident_bytes(process: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB"));
    kilobytes.unwrap().parse::<u64>().unwrap() * 1024
}

/// Killed when dropped.
pub struct Process {
    child: Child,
    output: TempDir,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let output = TempDir::new().unwrap();
        let file = |name| fs::File::create(output.path().join(name)).unwrap();
        let child =
            command.stdin(Stdio::null()).stdout(file("stdout")).stderr(file("stderr")).spawn().unwrap();
        Self { child, output }
    }

    pub fn stdout(&self) -> String {
        fs::read_to_string(self.output.path().join("stdout")).unwrap()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(self.output.path().join("stderr")).unwrap()
    }

    /// Waits for a whole line with `text` on standard error, and returns it.
    #[track_caller]
    pub fn says(&self, text: &str) -> String {
        let find = |log: &str| {
            log.split_inclusive('\n')
                .find(|line| line.contains(text) && line.ends_with('\n'))
                .map(|line| line.trim_end().to_owned())
        };
        find(&until(&format!("the line {text:?}"), || self.stderr(), |log| find(log).is_some())).unwrap()
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> i32 {
        let status =
            eventually("the process to end", || self.child.try_wait().unwrap().ok_or_else(|| self.stderr()));
        status.code().unwrap_or_else(|| panic!("{status}: {}", self.stderr()))
    }

    pub fn resident_bytes(&self) -> u64 {
        resident_bytes(self.child.id())
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A standalone coordinator on loopback.
pub struct Server {
    pub process: Process,
    pub address: String,
    /// Its temporary directory.
    files: TempDir,
}

impl Server {
    pub fn start(flags: &[&str]) -> Self {
        Self::start_at("127.0.0.1:0", flags)
    }

    /// It finds nothing that an earlier server has stored, as on another host.
    pub fn start_at(address: &str, flags: &[&str]) -> Self {
        Self::start_from(standalone(address).args(flags))
    }

    pub fn start_from(command: &mut Command) -> Self {
        let files = TempDir::new().unwrap();
        let process = Process::spawn(command.env("TMPDIR", files.path()));
        let address = process.says("listening on").rsplit(' ').next().unwrap().to_owned();
        Self { process, address, files }
    }

    /// Returns once it is dead.
    pub fn kill(&mut self) {
        self.process.signal(Signal::KILL);
        self.process.child.wait().unwrap();
    }

    /// After [`Self::kill`], on the same host and with no flags.
    pub fn start_again(&mut self) {
        self.process = Process::spawn(standalone(&self.address).env("TMPDIR", self.files.path()));
        self.process.says("listening on");
    }

    /// `barrier-agent VERB` for a member of the gang "train".
    pub fn agent(&self, verb: &str, size: u32, member: &str) -> Command {
        let mut command = program("barrier-agent");
        command.args([
            verb,
            "--server",
            &self.address,
            "--gang",
            "train",
            "--size",
            &size.to_string(),
            "--member",
            member,
        ]);
        command
    }

    pub fn wait(&self, size: u32, member: &str, flags: &[&str]) -> Process {
        Process::spawn(self.agent("wait", size, member).args(flags))
    }
}

fn standalone(address: &str) -> Command {
    let mut server = program("barrier-server");
    server.args(["--standalone", "--listen", address]);
    server
}

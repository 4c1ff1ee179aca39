//! A command and all its descendants. The agent adopts their orphans, so none is left once it has no child.

use std::{collections::BTreeMap, fs, io, os::unix::process::CommandExt, process::Command};

use rustix::{
    io::Errno,
    process::{Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, setsid, wait},
};

pub struct Tree {
    main: Pid,
    /// As a shell gives it.
    pub exit_code: Option<u8>,
}

impl Tree {
    /// In a session of its own, so that its `kill 0` misses the agent, and it can still read a terminal.
    #[expect(unsafe_code)]
    pub fn start(command: &mut Command) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        rustix::process::set_child_subreaper(Some(getpid()))?;
        let detach = || {
            #[cfg(target_os = "linux")]
            rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
            Ok(setsid().map(drop)?)
        };
        // SAFETY: it only makes system calls, and neither allocates nor takes a lock.
        let child = unsafe { command.pre_exec(detach) }.spawn()?;
        Ok(Self { main: Pid::from_child(&child), exit_code: None })
    }

    /// Reaps the processes that have ended. Returns whether any is left.
    pub fn reap(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.main && self.exit_code.is_none() => {
                    let code =
                        status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                    self.exit_code = code.map(|code| code as u8);
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// To the command alone, or as a terminal would send it, to its process group.
    pub fn forward(&self, signal: Signal, to_group: bool) {
        if self.exit_code.is_none() {
            let _ = if to_group {
                kill_process_group(self.main, signal)
            } else {
                kill_process(self.main, signal)
            };
        }
    }

    /// Returns false if some process may not be signalled. Finding them reads all of /proc, so it takes several signals.
    pub fn signal_all(&self, signals: &[Signal]) -> bool {
        let (found, mut are_all_allowed) = (descendants(), true);
        for &signal in signals {
            // With no /proc, the process group is all that can be found.
            if found.is_empty() {
                let _ = kill_process_group(self.main, signal);
            }
            found.iter().for_each(|&pid| are_all_allowed &= kill_process(pid, signal) != Err(Errno::PERM));
        }
        are_all_allowed
    }
}

/// Parents first, so that none starts a new child for one that it sees die.
fn descendants() -> Vec<Pid> {
    let parent_of = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        // A process's name may hold anything.
        let stat = fs::read(entry.path().join("stat")).ok()?;
        let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        Some((fields.split_whitespace().nth(1)?.parse::<i32>().ok()?, pid))
    };
    let mut children: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (parent, pid) in fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(parent_of) {
        children.entry(parent).or_default().push(pid);
    }
    let (mut found, mut next) = (vec![getpid()], 0);
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(&parent.as_raw_nonzero().get()).unwrap_or_default());
        next += 1;
    }
    found.split_off(1)
}

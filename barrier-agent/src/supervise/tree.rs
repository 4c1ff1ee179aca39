//! A command and all its descendants. The agent adopts their orphans, so none is left once it has no child
//! but a warm interpreter.

use std::{
    collections::{HashMap, HashSet},
    io,
    os::unix::process::CommandExt,
    process::Command,
    time::{Duration, Instant},
};

use rustix::{
    io::Errno,
    process::{Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, setsid, wait},
};

use super::procfs::{self, Process};

/// How long a process has to read its pipe to the end, once no other writes to it.
const DRAIN: Duration = Duration::from_secs(1);
/// `torch_shm_manager`, as /proc shortens it. It frees its clients' shared memory 2 s after the last has gone, and
/// then ends. SIGTERM would leak that memory.
const SHARED_MEMORY_MANAGER: &[u8] = b"torch_shm_manag";

pub struct Tree {
    main: Pid,
    is_main_alive: bool,
    is_empty: bool,
    /// The descendants that have had their SIGTERM.
    terminated: HashSet<Pid>,
    /// Those that read a pipe, by when they should have read it to the end.
    readers: HashMap<Pid, Instant>,
}

#[derive(PartialEq)]
enum Turn {
    Now,
    /// It is reading the rest of its pipe.
    Soon,
    /// It serves other processes, and should end after them.
    AfterOthers,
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
        let main = Pid::from_child(&unsafe { command.pre_exec(detach) }.spawn()?);
        let (terminated, readers) = Default::default();
        Ok(Self { main, is_main_alive: true, is_empty: false, terminated, readers })
    }

    /// Reaps the processes that have ended. If the command is among them, returns its code as a shell gives it.
    pub fn reap(&mut self) -> Option<u8> {
        let mut code = None;
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.main && self.is_main_alive => {
                    code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                    self.is_main_alive = false;
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                rest => {
                    self.is_empty |=
                        rest.is_err() || (!self.is_main_alive && procfs::has_only_warm_children());
                    return code.map(|code| code as u8);
                }
            }
        }
    }

    /// As of the last [`Self::reap`].
    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    /// To the command alone, or as a terminal would send it, to its process group.
    pub fn signal(&self, signal: Signal, to_group: bool) {
        match signal {
            _ if !self.is_main_alive => {}
            _ if to_group => _ = kill_process_group(self.main, signal),
            Signal::TERM => terminate(self.main),
            _ => _ = kill_process(self.main, signal),
        }
    }

    /// Sends SIGTERM, once each, to the processes that have no parent but the agent. Each then stops its own
    /// children in its own time, as it would if it were the command. Call it again whenever one has ended.
    pub fn terminate_top_most(&mut self) {
        // Elsewhere no orphan is adopted, and the process group is all that can be found.
        if cfg!(not(target_os = "linux")) {
            let _ = kill_process_group(self.main, Signal::TERM);
        }
        if self.is_empty {
            return;
        }
        let (all, session) = (procfs::descendants(), self.main.as_raw_nonzero().get());
        let top_most = all.iter().filter(|process| process.root == process.pid);
        let turns: Vec<_> = top_most.map(|process| (process, self.turn_of(process, &all))).collect();
        // A daemon, such as sshd or a Ray node, has a session of its own. The others may need it to save their work.
        let do_daemons_wait =
            turns.iter().any(|(it, turn)| it.session == session && *turn != Turn::AfterOthers);
        for (process, turn) in turns {
            let is_due = turn == Turn::Now && (process.session == session || !do_daemons_wait);
            if is_due && self.terminated.insert(process.pid) {
                terminate(process.pid);
            }
        }
    }

    /// Returns false if some process may not be signalled.
    pub fn kill_all(&self) -> bool {
        let all = procfs::descendants();
        if all.is_empty() {
            let _ = kill_process_group(self.main, Signal::KILL);
        }
        all.iter().filter(|process| kill_process(process.pid, Signal::KILL) == Err(Errno::PERM)).count() == 0
    }

    fn turn_of(&mut self, process: &Process, all: &[Process]) -> Turn {
        if process.name == SHARED_MEMORY_MANAGER {
            return Turn::AfterOthers;
        }
        let input =
            procfs::input_pipe(process.pid).filter(|&pipe| Some(pipe) != procfs::input_pipe(getpid()));
        let Some(pipe) = input else { return Turn::Now };
        // Without its `tee`, a trainer would die of SIGPIPE.
        if all.iter().any(|other| other.root != process.pid && procfs::writes_to(other.pid, pipe)) {
            return Turn::AfterOthers;
        }
        let drained = *self.readers.entry(process.pid).or_insert_with(|| Instant::now() + DRAIN);
        if Instant::now() < drained { Turn::Soon } else { Turn::Now }
    }
}

/// A process that is stopped would not act on SIGTERM.
fn terminate(pid: Pid) {
    let _ = kill_process(pid, Signal::TERM).and_then(|()| kill_process(pid, Signal::CONT));
}

//! Where a command's ranks stand. The agent reads that itself, as Yama lets only an ancestor read a process's memory.

use std::{
    collections::{BTreeSet, HashSet},
    fs,
};

use barrier_core::gang::stacks::{MOST_STACKS, STACK_BYTES, Stack};
use rustix::process::Pid;

use super::procfs::{self, Process};

/// A process is read while it runs, so a read can fail.
const TRIES: usize = 3;

/// Takes no lock and stops no process. It can block for as long as one of them is stuck in the kernel.
pub fn take() -> Vec<Stack> {
    let all = procfs::descendants();
    let stack = |(process, rank): (&Process, _)| {
        let frames = (0..TRIES).find_map(|_| python_frames(process.pid)).unwrap_or_else(|| state(process));
        Stack { rank, frames: frames[..frames.floor_char_boundary(STACK_BYTES)].into() }
    };
    let ranks = ranks(&all);
    if ranks.iter().any(|(process, _)| is_python(process.pid)) {
        return ranks.into_iter().take(MOST_STACKS).map(stack).collect();
    }
    // Nothing shows that these are several ranks.
    let states = BTreeSet::from_iter(ranks.iter().map(|(process, _)| state(process)));
    let frames = Vec::from_iter(states).join(", ");
    Vec::from_iter(
        (!frames.is_empty())
            .then(|| Stack { rank: None, frames: frames[..frames.floor_char_boundary(STACK_BYTES)].into() }),
    )
}

/// The workers of a launcher such as torchrun, or else the top-most Python processes, or else those that have no child.
/// What a rank has started itself, such as a data loader's workers, is left out.
fn ranks(all: &[Process]) -> Vec<(&Process, Option<u32>)> {
    let top_most = |counts: &dyn Fn(Pid) -> bool| {
        let (mut covered, mut found) = (HashSet::new(), Vec::new());
        for process in all {
            let is_below = covered.contains(&process.parent);
            if is_below || counts(process.pid) {
                covered.insert(process.pid.as_raw_nonzero().get());
                found.extend((!is_below).then_some(process));
            }
        }
        found
    };
    let is_launched = |pid| {
        std::env::var_os("LOCAL_RANK").is_none() && variable(pid, "LOCAL_RANK").is_some() && is_python(pid)
    };
    let mut workers: Vec<_> =
        top_most(&is_launched).into_iter().map(|it| (it, variable(it.pid, "RANK"))).collect();
    workers.sort_by_key(|&(_, rank)| rank);
    if workers.is_empty() {
        workers.extend(top_most(&is_python).into_iter().map(|it| (it, None)));
    }
    if workers.is_empty() {
        let parents: HashSet<_> = all.iter().map(|process| process.parent).collect();
        let leaves = all.iter().filter(|it| !parents.contains(&it.pid.as_raw_nonzero().get()));
        workers.extend(leaves.map(|it| (it, None)));
    }
    workers
}

fn variable(pid: Pid, name: &str) -> Option<u32> {
    let all = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let value =
        all.split(|&byte| byte == 0).find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    str::from_utf8(value).ok()?.parse().ok()
}

/// By its program, as PyTorch renames its processes.
fn is_python(pid: Pid) -> bool {
    let program = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"))
}

/// Of the main thread, with no variable's value.
#[cfg(target_os = "linux")]
fn python_frames(pid: Pid) -> Option<String> {
    let config =
        py_spy::Config { blocking: py_spy::config::LockingStrategy::NonBlocking, ..Default::default() };
    let pid = Some(pid).filter(|&pid| is_python(pid))?.as_raw_nonzero().get();
    let threads = py_spy::PythonSpy::new(pid, &config).ok()?.get_stack_traces().ok()?;
    // Python lists the newest thread first, and only recent versions know a thread's id in the kernel.
    let main = threads.iter().find(|it| it.os_thread_id == Some(pid as u64)).or(threads.last())?;
    let frame = |it: &py_spy::Frame| {
        format!("{} ({}:{})", it.name, it.filename.rsplit('/').next().unwrap_or_default(), it.line)
    };
    Some(Vec::from_iter(main.frames.iter().map(frame)).join(" ← ")).filter(|frames| !frames.is_empty())
}

#[cfg(not(target_os = "linux"))]
fn python_frames(_: Pid) -> Option<String> {
    None
}

/// Like `cp (disk sleep in nfs_wait_on_request)`.
fn state(Process { pid, name, .. }: &Process) -> String {
    let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let (status, waits_in) =
        (read("status"), Some(read("wchan")).filter(|it| !["", "0"].contains(&it.as_str())));
    let state =
        status.lines().find_map(|line| line.strip_prefix("State:")?.split_once('(')?.1.strip_suffix(')'));
    let waits_in = waits_in.map(|function| format!(" in {function}")).unwrap_or_default();
    format!("{} ({}{waits_in})", String::from_utf8_lossy(name), state.unwrap_or("gone"))
}

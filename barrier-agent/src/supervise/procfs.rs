//! What /proc shows of the agent's descendants, and of the other processes in its container.

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::Path,
};

use rustix::process::{Pid, getpid};

pub struct Process {
    pub pid: Pid,
    /// The agent's child that it descends from. That is the process itself if the agent is its parent.
    pub root: Pid,
    pub parent: i32,
    pub session: i32,
    /// The first 15 bytes of its program's name.
    pub name: Vec<u8>,
}

/// A pipe's device and inode.
pub type Pipe = (u64, u64);

/// Parents first, so that none starts a new child for one that it sees die. It reads all of /proc.
pub fn descendants() -> Vec<Process> {
    let mut children: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (parent, process) in all() {
        children.entry(parent).or_default().push(process);
    }
    let mut children_of = |pid: Pid| children.remove(&pid.as_raw_nonzero().get()).unwrap_or_default();
    let (mut found, mut next) = (children_of(getpid()), 0);
    while let Some(&Process { pid, root, .. }) = found.get(next) {
        found.extend(children_of(pid).into_iter().map(|child| Process { root, ..child }));
        next += 1;
    }
    found
}

/// Those that were started from outside, such as a hook, a probe or `kubectl exec`.
pub fn others_in_container() -> Vec<Pid> {
    let own: HashSet<_> = descendants().into_iter().map(|process| process.pid).chain([getpid()]).collect();
    all().map(|(_, process)| process.pid).filter(|&pid| !own.contains(&pid) && is_in_container(pid)).collect()
}

/// Containers may share their processes, but never their mounts. False once it has ended.
pub fn is_in_container(pid: Pid) -> bool {
    let [its, own] = [pid, getpid()].map(|pid| fs::read_link(format!("/proc/{pid}/ns/mnt")).ok());
    its.is_some() && its == own
}

/// The pipe that is the process's standard input.
pub fn input_pipe(pid: Pid) -> Option<Pipe> {
    pipe(Path::new(&format!("/proc/{pid}/fd/0")))
}

pub fn writes_to(pid: Pid, wanted: Pipe) -> bool {
    // The mode of a descriptor's link shows how it was opened.
    let is_for_writing = |link: &fs::DirEntry| link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0);
    let links = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    links.filter(is_for_writing).any(|link| pipe(&link.path()) == Some(wanted))
}

fn pipe(link: &Path) -> Option<Pipe> {
    link.metadata().ok().filter(|file| file.file_type().is_fifo()).map(|file| (file.dev(), file.ino()))
}

/// Each with its parent.
fn all() -> impl Iterator<Item = (i32, Process)> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read)
}

fn read(entry: fs::DirEntry) -> Option<(i32, Process)> {
    let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
    // It reads `PID (NAME) STATE PARENT GROUP SESSION`, and a name may hold anything.
    let stat = fs::read(entry.path().join("stat")).ok()?;
    let (open, close) = (stat.iter().position(|&it| it == b'(')?, stat.iter().rposition(|&it| it == b')')?);
    let mut numbers = str::from_utf8(&stat[close + 1..]).ok()?.split_whitespace().skip(1).map(str::parse);
    let (parent, session) = (numbers.next()?.ok()?, numbers.nth(1)?.ok()?);
    Some((parent, Process { pid, root: pid, parent, session, name: stat.get(open + 1..close)?.to_vec() }))
}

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

/// The interpreter that `barrier-torchrun` keeps for the next round. It runs nothing of the command's.
const WARM_INTERPRETER: &[u8] = b"barrier-warm";

/// Parents first, so that none starts a new child for one that it sees die. It leaves a warm interpreter out.
pub fn descendants() -> Vec<Process> {
    // Some kernels list no children, and then all of /proc is read.
    let mut by_parent = (!Path::new("/proc/thread-self/children").exists()).then(|| {
        let mut by_parent = BTreeMap::<_, Vec<_>>::new();
        all().for_each(|process| by_parent.entry(process.parent).or_default().push(process));
        by_parent
    });
    let mut children_of = |pid: Pid| {
        let mut found = match &mut by_parent {
            Some(all) => all.remove(&pid.as_raw_nonzero().get()).unwrap_or_default(),
            None => children(pid),
        };
        found.retain(|process| process.name != WARM_INTERPRETER);
        found
    };
    let (mut found, mut next) = (children_of(getpid()), 0);
    while let Some(&Process { pid, root, .. }) = found.get(next) {
        found.extend(children_of(pid).into_iter().map(|child| Process { root, ..child }));
        next += 1;
    }
    found
}

fn children(pid: Pid) -> Vec<Process> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists = Vec::from_iter(threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok()));
    lists.iter().flat_map(|list| list.split_whitespace()).filter_map(read).collect()
}

/// Whether the agent's only children are warm interpreters. A child that has ended counts until it is reaped.
pub fn has_only_warm_children() -> bool {
    cfg!(target_os = "linux") && Path::new("/proc/self/stat").exists() && descendants().is_empty()
}

/// Those that were started from outside, such as a hook, a probe or `kubectl exec`.
pub fn others_in_container() -> Vec<Pid> {
    let own: HashSet<_> = descendants().into_iter().map(|process| process.pid).chain([getpid()]).collect();
    all()
        .filter(|it| it.name != WARM_INTERPRETER)
        .map(|it| it.pid)
        .filter(|&pid| !own.contains(&pid) && is_in_container(pid))
        .collect()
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

fn all() -> impl Iterator<Item = Process> {
    fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| read(entry.file_name().to_str()?))
}

fn read(number: &str) -> Option<Process> {
    let pid = Pid::from_raw(number.parse().ok()?)?;
    // It reads `PID (NAME) STATE PARENT GROUP SESSION`, and a name may hold anything.
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let (open, close) = (stat.iter().position(|&it| it == b'(')?, stat.iter().rposition(|&it| it == b')')?);
    let mut numbers = str::from_utf8(&stat[close + 1..]).ok()?.split_whitespace().skip(1).map(str::parse);
    let (parent, session) = (numbers.next()?.ok()?, numbers.nth(1)?.ok()?);
    Some(Process { pid, root: pid, parent, session, name: stat.get(open + 1..close)?.to_vec() })
}

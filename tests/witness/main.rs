//! The workload of the cluster's scenarios. It is static and alone in its image, which so has no shell
//! and no libc. It talks to the test through a host directory.
//!
//!   witness door       waits until the test opens a prefix of the pod's name
//!   witness check      fails if the test has marked its node as faulty
//!   witness ARGS...    notes its start; then, if STAY is set, waits to be given an exit code, or fails on a faulty node

use std::{
    env, fs,
    io::Write,
    process::ExitCode,
    thread::sleep,
    time::{Duration, SystemTime},
};

const SHARED: &str = "/shared";
const FAULT: &str = "Xid 79: GPU has fallen off the bus";
const POLL: Duration = Duration::from_millis(100);

fn main() -> ExitCode {
    let started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let pod = env::var("POD").unwrap_or_default();
    if env::args().nth(1).as_deref() == Some("door") {
        while !is_open(&pod) {
            sleep(POLL);
        }
        return ExitCode::SUCCESS;
    }

    let node = env::var("NODE").unwrap_or_default();
    let is_faulty = || fs::exists(format!("{SHARED}/faulty-{node}")).unwrap_or(false);
    if env::args().nth(1).as_deref() == Some("check") {
        println!("{}", if is_faulty() { FAULT } else { "all is well" });
        return u8::from(is_faulty()).into();
    }

    note_start(started);
    if env::var_os("STAY").is_none() {
        return ExitCode::SUCCESS;
    }
    let order = format!("{SHARED}/exit/{pod}");
    loop {
        if let Some(code) = fs::read_to_string(&order).ok().and_then(|code| code.parse::<u8>().ok()) {
            let _ = fs::remove_file(&order);
            return code.into();
        }
        if is_faulty() {
            let _ = fs::write("/dev/termination-log", FAULT);
            return ExitCode::FAILURE;
        }
        if fs::exists(format!("{SHARED}/exit/all")).unwrap_or(false) {
            return ExitCode::SUCCESS;
        }
        sleep(POLL);
    }
}

fn is_open(pod: &str) -> bool {
    let mut doors = fs::read_dir(format!("{SHARED}/open")).into_iter().flatten().flatten();
    doors.any(|door| pod.starts_with(&*door.file_name().to_string_lossy()))
}

/// One line of tab-separated `key=value` fields.
fn note_start(started: Duration) {
    let from_file = fs::read_to_string("/run/jobset-barrier/env").unwrap_or_default();
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let signals: Vec<_> =
        status.lines().filter(|line| line.starts_with("SigBlk") || line.starts_with("SigIgn")).collect();
    let mut fields = vec![
        format!("nanos={}", started.as_nanos()),
        format!("args={:?}", env::args().collect::<Vec<_>>()),
        format!("pid={}", std::process::id()),
        format!("signals={signals:?}"),
        format!("descriptors={}", fs::read_dir("/proc/self/fd").map_or(0, Iterator::count)),
    ];
    fields.extend(env::vars().map(|(name, value)| format!("{name}={value}")));
    fields.extend(from_file.lines().map(str::to_owned));
    let line = fields.join("\t") + "\n";
    print!("{line}");
    if let Ok(mut starts) = fs::OpenOptions::new().append(true).open(format!("{SHARED}/starts")) {
        let _ = starts.write_all(line.as_bytes());
    }
}

//! The workload of the cluster's scenarios. It is static and alone in its image, which so has no shell
//! and no libc. It talks to the test through a host directory.
//!
//!   witness door       waits until the test opens a prefix of the pod's name
//!   witness check      fails if the test has marked its node as faulty
//!   witness ARGS...    notes its start; then, if STAY is set, waits to be given an exit code, or fails on a faulty node
//!
//! While it stays, SERVE has it answer HTTP on that port, TALK has it print until the test opens `quiet`,
//! and CHILD_UID has it keep a child of that user.

use std::{
    env, fs,
    io::{Read, Write},
    net::TcpListener,
    os::unix::process::CommandExt,
    process::{Command, ExitCode},
    thread::{self, sleep},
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
    if let Ok(port) = env::var("SERVE") {
        let pod = pod.clone();
        thread::spawn(move || serve(&port, &pod));
    }
    if let Some(uid) = env::var("CHILD_UID").ok().and_then(|uid| uid.parse().ok()) {
        let _ = Command::new("/witness").arg("door").env("POD", "nobody").uid(uid).spawn();
    }
    let order = format!("{SHARED}/exit/{pod}");
    loop {
        if let Some(code) = fs::read_to_string(&order).ok().and_then(|code| code.parse::<u8>().ok()) {
            let _ = fs::remove_file(&order);
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            let _ = fs::write(format!("{SHARED}/ended"), now.as_nanos().to_string());
            eprintln!("told to exit with {code}");
            return code.into();
        }
        if env::var_os("TALK").is_some() && !is_open("quiet") {
            println!("step");
        }
        if fs::remove_file(format!("{SHARED}/open/hog-{pod}")).is_ok() {
            std::hint::black_box(vec![1_u8; 1 << 30]);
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

fn serve(port: &str, pod: &str) {
    for mut stream in
        TcpListener::bind(format!("0.0.0.0:{port}")).iter().flat_map(TcpListener::incoming).flatten()
    {
        let _ = stream.read(&mut [0; 4096]);
        let is_ill = fs::remove_file(format!("{SHARED}/open/ill-{pod}")).is_ok();
        let _ = write!(stream, "HTTP/1.1 {} X\r\nContent-Length: 0\r\n\r\n", if is_ill { 500 } else { 200 });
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

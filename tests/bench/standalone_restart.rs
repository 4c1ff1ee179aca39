//! From a crash until the last command runs again, on loopback: against torchrun, and as the gang grows.

use std::{
    env,
    io::{self, BufRead, BufReader, Lines, PipeReader},
    process::{Child, Command, Stdio},
    sync::Arc,
    thread::sleep,
    time::{Duration, Instant},
};

use barrier_client::Member;
use rustix::process::{Pid, Signal, kill_process};

use crate::{
    fanout::{Ours, shipped},
    report::Report,
    rounds,
    supervisors::Supervisors,
};

/// It prints its process's number. torchrun would turn `$$` into `$`.
const WORKER: [&str; 3] = ["sh", "-c", "read pid rest </proc/self/stat; echo $pid; exec sleep 600"];
const CRASHES: u32 = 3;
/// Ending a gang, or a round, leaves work behind that must not fall into the next time.
const PAUSE: Duration = Duration::from_millis(300);

pub fn against_torchrun(report: &mut Report) {
    let times = race(8, rounds());
    let [ours, peer] = report.medians(["restart_host_ms", "restart_torchrun_ms"], &times);
    report.set("restart_vs_torchrun", ours / peer);
}

pub fn crowded_host(report: &mut Report) {
    for workers in [200, 1000] {
        let keys = ["agents", "torchrun"].map(|side| format!("restart_{workers}_{side}_ms"));
        report.medians(keys.each_ref().map(String::as_str), &race(workers, rounds().min(3)));
    }
}

/// An agent for each worker, and then one torchrun for all.
fn race(workers: usize, rounds: usize) -> Vec<[Duration; 2]> {
    let ours = Ours::start();
    let agents = |round: usize| {
        let agent = |number| {
            let mut agent = Command::new(shipped("barrier-agent"));
            agent.args(["supervise", &format!("--size={workers}"), &format!("--member={number}"), "--"]);
            agent.envs(ours.variables(&format!("g{round}")));
            agent
        };
        (0..workers).map(agent).collect()
    };
    let torchrun = || {
        let mut torchrun = Command::new(env::var("LAB_PYTHON").unwrap() + "/bin/torchrun");
        torchrun.args([format!("--nproc-per-node={workers}"), format!("--max-restarts={CRASHES}")]);
        torchrun.arg("--no-python");
        vec![torchrun]
    };
    (0..rounds).map(|round| [agents(round), torchrun()].map(|it| mean_restart(it, workers))).collect()
}

pub fn growth(report: &mut Report) {
    let ours = Ours::start();
    let gang = |size: u32| {
        let member =
            |number| Member::standalone(ours.coordinator(), &format!("g{size}"), &format!("{number}"), size);
        Supervisors::start((0..size).map(member).map(Arc::new).collect())
    };
    let mut gangs = [500, 5000].map(gang);
    let crash = |gang: &mut Supervisors| {
        sleep(PAUSE);
        gang.crash()
    };
    let times: Vec<_> = (0..rounds()).map(|_| gangs.each_mut().map(crash)).collect();
    let [few, many] = report.medians(["restart_500_ms", "restart_5000_ms"], &times);
    report.set("restart_growth_10x", many / 10.0 / few);
}

/// The launchers run the workers, and one of those is killed, several times in a row.
fn mean_restart(launchers: Vec<Command>, workers: usize) -> Duration {
    let (reader, writer) = io::pipe().unwrap();
    let launch = |mut launcher: Command| {
        launcher.args(WORKER).stdout(writer.try_clone().unwrap()).stderr(Stdio::null()).spawn().unwrap()
    };
    let launchers: Vec<Child> = launchers.into_iter().map(launch).collect();
    drop(writer);
    let mut lines = BufReader::new(reader).lines();
    let mut worker = last_to_start(&mut lines, workers);
    let crash = |_| {
        // Not a fixed pause, which would always meet the same moment of torchrun's polling.
        sleep(PAUSE.mul_f64(1.0 + fastrand::f64()));
        let crashed = Instant::now();
        kill_process(worker, Signal::KILL).unwrap();
        worker = last_to_start(&mut lines, workers);
        crashed.elapsed()
    };
    let total: Duration = (0..CRASHES).map(crash).sum();
    launchers.iter().for_each(|launcher| kill_process(Pid::from_child(launcher), Signal::TERM).unwrap());
    launchers.into_iter().for_each(|mut launcher| _ = launcher.wait().unwrap());
    total / CRASHES
}

fn last_to_start(lines: &mut Lines<BufReader<PipeReader>>, workers: usize) -> Pid {
    let last = lines.nth(workers - 1).expect("the workers did not start").unwrap();
    Pid::from_raw(last.parse().unwrap()).unwrap()
}

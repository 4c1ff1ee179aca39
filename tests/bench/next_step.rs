//! From a worker's crash until every rank of a real DDP job has made its next step, on loopback.

use std::{
    env, fs,
    io::{self, BufRead, BufReader},
    process::{Child, Command, Stdio},
    thread::sleep,
    time::Duration,
};

use barrier_tests::checkout;
use rustix::process::{Pid, Signal, kill_process};

use crate::{
    fanout::{Ours, shipped},
    report::Report,
    rounds,
};

const WORKERS: usize = 2;

pub fn run(report: &mut Report) {
    let ours = Ours::start();
    let agents = |pods: usize, launcher: &str| {
        let command = [program(launcher), format!("--nproc-per-node={}", WORKERS / pods)];
        supervised(&ours, "torch", pods, &command)
    };
    let torchrun = |flags: &[&str]| {
        let mut torchrun = Command::new(program("torchrun"));
        torchrun
            .args(["--standalone", &format!("--nproc-per-node={WORKERS}"), "--max-restarts=100"])
            .args(flags);
        // Or a restarted worker would read its peer's last address, and wait for it.
        torchrun.env("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1");
        vec![torchrun]
    };
    let mut median = |key, launchers| report.median(key, restarts(launchers, "ddp.py", Signal::TERM));
    let warm = median("next_step_ms", agents(1, "barrier-torchrun"));
    let across = median("next_step_across_pods_ms", agents(WORKERS, "barrier-torchrun"));
    median("next_step_cold_ms", agents(1, "torchrun"));
    let plain = median("next_step_torchrun_ms", torchrun(&[]));
    let forked = median("next_step_forked_ms", torchrun(&["--run-path", "--start-method=fork"]));
    report.set("next_step_vs_torchrun", warm.max(across) / plain);
    report.set("next_step_vs_forked", warm.max(across) / forked);
}

/// JAX has no launcher that restarts, so there is no peer.
pub fn jax(report: &mut Report) {
    let ours = Ours::start();
    for (key, launcher) in [("next_step_jax_ms", "barrier-jax"), ("next_step_jax_cold_ms", "python")] {
        let agents = supervised(&ours, "jax", WORKERS, &[program(launcher)]);
        // JAX runs on after SIGTERM.
        report.median(key, restarts(agents, "pmap.py", Signal::KILL));
    }
}

fn program(name: &str) -> String {
    format!("{}/bin/{name}", env::var("LAB_PYTHON").unwrap())
}

fn supervised(ours: &Ours, framework: &str, pods: usize, command: &[String]) -> Vec<Command> {
    let variables = ours.variables(&format!("g{}", fastrand::u64(..)));
    let agent = |number| {
        let mut agent = Command::new(shipped("barrier-agent"));
        agent.args([
            "supervise",
            "--restart-limit=100/1h",
            "--termination-grace=2s",
            "--framework",
            framework,
        ]);
        agent.args([format!("--size={pods}"), format!("--member={number}"), "--".into()]);
        agent.args(command).envs(variables.clone());
        agent
    };
    (0..pods).map(agent).collect()
}

fn restarts(launchers: Vec<Command>, script: &str, end: Signal) -> Vec<Duration> {
    let (directory, (reader, writer)) = (tempfile::tempdir().unwrap(), io::pipe().unwrap());
    let crash = directory.path().join("crash");
    let launch = |mut launcher: Command| {
        launcher
            .arg(checkout("tests/workloads").join(script))
            .env("CRASH", &crash)
            .env("OMP_NUM_THREADS", "1");
        launcher.stdout(writer.try_clone().unwrap()).stderr(Stdio::null()).spawn().unwrap()
    };
    let launchers: Vec<Child> = launchers.into_iter().map(launch).collect();
    drop(writer);
    let mut lines = BufReader::new(reader).lines().map_while(Result::ok);
    let mut last_of = |word: &str, count: usize| {
        let times = lines.by_ref().filter_map(|line| line.strip_prefix(word)?.trim().parse().ok());
        Duration::from_nanos(times.take(count).max().expect("the job has ended"))
    };
    last_of("stepped", WORKERS);
    let restart = |_| {
        // Not a fixed pause, which would always meet the same moment of torchrun's polling.
        sleep(Duration::from_secs(1).mul_f64(1.0 + fastrand::f64()));
        fs::write(&crash, "").unwrap();
        let crashed = last_of("crashed", 1);
        last_of("stepped", WORKERS) - crashed
    };
    let times = (0..rounds()).map(restart).collect();
    launchers.iter().for_each(|launcher| kill_process(Pid::from_child(launcher), end).unwrap());
    launchers.into_iter().for_each(|mut launcher| _ = launcher.wait().unwrap());
    times
}

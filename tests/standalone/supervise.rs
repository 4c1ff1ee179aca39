//! The agent as a parent. Finding a command's descendants needs Linux.
#![cfg(target_os = "linux")]

use std::{io::Write, path::Path, process::Stdio};

use barrier_tests::{
    programs::Server,
    scripts::{Gang, prints},
    until,
};
use rustix::process::Signal;

#[test]
fn input_output_and_the_exit_code_pass_through_unchanged() {
    let server = Server::start(&[]);
    let input: Vec<u8> = (0..3_000_000_u32).map(|number| (number % 251) as u8).collect();
    for watching in [&[][..], &["--progress-timeout=1h", "--progress-pattern=x$"]] {
        let mut agent = server.agent("supervise", 1, "a");
        agent.args(watching).args(["--restart-limit=0/1h", "--", "sh", "-c", "tee /dev/stderr; exit 7"]);
        let mut agent =
            agent.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut stdin, sent) = (agent.stdin.take().unwrap(), input.clone());
        std::thread::spawn(move || stdin.write_all(&sent));
        let output = agent.wait_with_output().unwrap();
        let start = output.stderr.iter().position(|&byte| byte == 0).unwrap();
        assert!(output.stdout == input && output.stderr[start..].starts_with(&input));
        assert_eq!(output.status.code(), Some(7));
    }
}

#[test]
fn signals_reach_the_command_and_sigterm_is_no_crash() {
    let gang = Gang::start();
    let script = "trap 'echo usr1' USR1; trap 'exit 5' TERM; echo ready; await never";
    let [mut leaver, peer] = ["a", "b"].map(|name| gang.member(2, name, "--restart-limit 0/1h", script));
    prints(&leaver, "ready");
    leaver.signal(Signal::USR1);
    prints(&leaver, "usr1");
    leaver.signal(Signal::TERM);
    assert_eq!((leaver.exit_code(), &*leaver.stdout()), (5, "round 1\nready\nusr1\n"));

    peer.says("stopping the command, as a (rank 0) is gone");
    let _replacement = gang.member(2, "c", "--restart-limit 0/1h", script);
    prints(&peer, "round 2");
}

#[test]
fn the_next_round_waits_for_every_descendant_even_one_that_hides_and_ignores_sigterm() {
    let gang = Gang::start();
    let hides = "(setsid sh -c 'trap \"\" TERM; echo $$ >>pids; while :; do sleep 1; done' &)";
    let stopped = "sh -c 'echo $$ >>pids; kill -STOP $$' &";
    let stubborn = format!("[ $BARRIER_ROUND = 2 ] && exit; {hides}; {stopped} await never");
    let checks = "[ $BARRIER_ROUND = 1 ] && await crash && exit 1; for pid in $(cat pids); do ls -d /proc/$pid; done; true";
    let mut members = [("a", &*stubborn), ("b", checks)]
        .map(|(name, script)| gang.member(2, name, "--restart-grace 1s", script));
    let pids = gang.lines("pids", 2);
    assert!(pids.iter().all(|pid| Path::new("/proc").join(pid).exists()));
    gang.make("crash");
    for member in &mut members {
        assert_eq!((member.exit_code(), &*member.stdout()), (0, "round 1\nround 2\n"));
    }
}

#[test]
fn orphans_are_reaped_and_a_command_that_signals_its_own_group_misses_the_agent() {
    let gang = Gang::start();
    let script = "[ $BARRIER_ROUND = 2 ] && exit; (sh -c 'echo $$ >orphan' &); await reaped; kill 0";
    let mut member = gang.member(1, "a", "", script);
    let orphan = Path::new("/proc").join(&gang.lines("orphan", 1)[0]);
    until("the orphan to be reaped", || orphan.exists(), |exists| !exists);
    gang.make("reaped");
    assert_eq!((member.exit_code(), &*member.stdout()), (0, "round 1\nround 2\n"));
}

#[test]
fn past_the_limit_the_one_that_failed_exits_with_its_code_and_the_name_is_free_again() {
    let gang = Gang::start();
    let flags = "--restart-limit 2/1h";
    let mut peer = gang.member(2, "a", flags, "await never");
    let mut culprit = gang.member(2, "b", flags, "echo boom >&2; exit 3");
    assert_eq!((culprit.exit_code(), &*culprit.stdout()), (3, "round 1\nround 2\nround 3\n"));
    assert_eq!(peer.exit_code(), 70);
    peer.says("past its restart limit of 2/1h");
    assert!(gang.server.process.says("first to fail: b (rank 1) exited with code 3").contains("boom"));
    assert_eq!(gang.member(1, "a", "", "true").exit_code(), 0);
}

#[test]
fn commands_outlast_their_coordinator_and_the_next_acts_on_a_crash_meanwhile() {
    let mut gang = Gang::start();
    let mut done = gang.member(3, "a", "", "true");
    let mut peer = gang.member(3, "b", "", "[ $BARRIER_ROUND = 2 ] || await never");
    let mut culprit = gang.member(3, "c", "", "[ $BARRIER_ROUND = 2 ] || { await crash; exit 1; }");
    done.says("waits for its peers");
    [&peer, &culprit].into_iter().for_each(|member| prints(member, "round 1"));
    gang.server.kill();
    gang.make("crash");
    culprit.says("retrying");
    assert!(!peer.stderr().contains("stopping"));
    gang.server = Server::start_at(&gang.server.address, &[]);
    for member in [&mut done, &mut peer, &mut culprit] {
        assert_eq!((member.exit_code(), &*member.stdout()), (0, "round 1\nround 2\n"));
    }
}

#[test]
fn only_matching_lines_and_the_file_are_progress() {
    let gang = Gang::start();
    let flags = "--progress-timeout 2s --progress-pattern ^step.[0-9]+$";
    let phase = |act: &str| format!("for i in $(seq 40); do {act}; sleep 0.1; done");
    let (printing, touching) = (phase("echo step $i >&2"), phase("touch $BARRIER_PROGRESS_FILE"));
    let script = format!(
        "[ $BARRIER_ROUND = 2 ] && exit; {printing}; {touching}; echo hung; while sleep 0.1; do echo noise; done"
    );
    let mut writer = gang.member(2, "a", flags, &script);
    let _quiet = gang.member(2, "b", flags, "[ $BARRIER_ROUND = 2 ] || await never");
    assert_eq!(writer.exit_code(), 0);
    assert!(writer.stdout().starts_with("round 1\nhung\nnoise\n"), "{}", writer.stdout());
    writer.says("no command has shown progress for 2s\n");
}

#[test]
fn a_start_may_take_longer_than_a_step_and_on_hang_runs_before_the_odd_one_is_named_and_stopped() {
    let gang = Gang::start();
    let flags = "--progress-timeout 1s --first-progress-timeout 1h --progress-pattern ^step --on-hang pwd";
    // Three seconds of a start, and then a step.
    let start = "[ $BARRIER_ROUND = 2 ] && exit; for i in $(seq 30); do sleep 0.1; done; echo step";
    let mut members = [("a", "sleep 999"), ("b", "tail -f /dev/null"), ("c", "sleep 999")]
        .map(|(name, hang)| gang.member(3, name, flags, &format!("{start}; {hang}")));
    for member in &mut members {
        assert_eq!((member.exit_code(), member.stdout()), (0, "round 1\nstep\nround 2\n".into()));
        let log = member.stderr();
        let order =
            ["the gang is hung, and the command is in", "\n/", "for 1s, and b (rank 1) is in tail (sleeping"];
        assert!(order.map(|words| log.find(words).expect(&log)).is_sorted(), "{log}");
    }
}

#[test]
fn members_that_disagree_are_told_how() {
    let gang = Gang::start();
    let first = gang.member(2, "a", "--timeout 1h", "true");
    first.says("1 of 2 arrived");
    for (mut other, code, words) in [
        (gang.member(2, "b", "--restart-limit 9/1h", "true"), 65, "--restart-limit 9/1h, and the others"),
        (gang.server.wait(2, "b", &[]), 65, "run all of them with supervise"),
        (gang.member(2, "b", "--restart-limit 9", "true"), 2, "like 5/1h"),
        (gang.member(2, "b", "--progress-timeout 1m --progress-pattern (", "true"), 2, "unclosed group"),
    ] {
        assert_eq!(other.exit_code(), code);
        other.says(words);
    }
}

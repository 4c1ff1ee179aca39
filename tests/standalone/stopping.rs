//! Which signals a command and its descendants get, and what its end then counts as.
#![cfg(target_os = "linux")]

use barrier_tests::scripts::{Gang, prints};
use rustix::process::Signal;

const CRASHES: &str = "[ $BARRIER_ROUND = 2 ] || { await crash; exit 1; }";

#[test]
fn sigterm_goes_to_the_command_alone_so_its_loader_outlives_its_save() {
    let gang = Gang::start();
    let saves = "[ $BARRIER_ROUND = 2 ] && exit; sleep 600 & loader=$!
        trap 'echo saving; await save; kill -0 $loader && echo saved; exit 0' TERM; echo ready; await never";
    let [mut saver, _culprit] =
        [("a", saves), ("b", CRASHES)].map(|(name, script)| gang.member(2, name, "", script));
    prints(&saver, "ready");
    gang.make("crash");
    prints(&saver, "saving");
    gang.make("save");
    assert_eq!((saver.exit_code(), &*saver.stdout()), (0, "round 1\nready\nsaving\nsaved\nround 2\n"));
}

#[test]
fn behind_a_shell_the_trainer_gets_one_sigterm_while_its_tee_and_its_daemon_live_on() {
    // The second signal is as from a kubelet, and the first is the gang's order.
    for is_signalled in [false, true] {
        let gang = Gang::start();
        let trainer = "(trap 'echo signalled; told=1' TERM; echo ready; until [ $told ]; do sleep 0.02; done
            sleep 1.5; kill -0 $(cat daemon) && echo saved)";
        let script = format!(
            "[ $BARRIER_ROUND = 2 ] && exit; setsid sleep 600 & echo $! >daemon; ({trainer}; true) | cat | tee log"
        );
        let [mut saver, _peer] =
            [("a", &*script), ("b", CRASHES)].map(|(name, script)| gang.member(2, name, "", script));
        prints(&saver, "ready");
        if is_signalled {
            saver.signal(Signal::TERM)
        } else {
            gang.make("crash")
        }
        assert_eq!(saver.exit_code(), if is_signalled { 143 } else { 0 });
        assert_eq!(gang.lines("log", 3), ["ready", "signalled", "saved"]);
        assert!(!saver.stderr().contains("SIGKILL"), "{}", saver.stderr());
    }
}

#[test]
fn the_restart_grace_applies_only_after_a_failure_and_every_sigkill_is_logged() {
    let gang = Gang::start();
    let flags = "--restart-grace 1ms";
    let saver = gang.member(
        2,
        "a",
        flags,
        "trap 'sleep 1; echo saved; exit 143' TERM; echo ready $BARRIER_ROUND; await never",
    );
    let leaver = gang.member(2, "b", flags, "await never");
    prints(&saver, "ready 1");
    prints(&leaver, "round 1");
    leaver.signal(Signal::TERM);
    let _culprit = gang.member(2, "c", flags, "[ $BARRIER_ROUND = 2 ] && await crash && exit 1; await never");
    prints(&saver, "ready 2");
    gang.make("crash");
    prints(&saver, "ready 3");
    assert_eq!(saver.stdout(), "round 1\nready 1\nsaved\nround 2\nready 2\nround 3\nready 3\n");
    saver.says("sending SIGKILL to the command's processes, as its grace period of 1ms is over");
    gang.server.process.says("a (rank 0) sent SIGKILL to its processes of round 2");
}

#[test]
fn a_command_that_exits_with_0_on_sigterm_has_not_succeeded() {
    let gang = Gang::start();
    let mut members = ["a", "b"]
        .map(|name| gang.member(2, name, "", "trap 'await saved; exit 0' TERM; echo ready; await never"));
    members.iter().for_each(|member| prints(member, "ready"));
    members.iter().for_each(|member| member.signal(Signal::TERM));
    gang.make("saved");
    assert_eq!(members.each_mut().map(|member| member.exit_code()), [143, 143]);
}

#[test]
fn an_agent_that_has_passed_on_a_signal_still_finds_a_hang_and_obeys_an_order() {
    let flags = "--progress-timeout 1s --termination-grace 1s";
    let script = "[ $BARRIER_ROUND = 2 ] && exit; trap 'echo signalled' TERM INT QUIT; echo ready; until [ -e quiet ]; do echo step >&2; sleep 0.1; done; await never";
    let gangs = [Signal::TERM, Signal::INT, Signal::QUIT].map(|signal| {
        let gang = Gang::start();
        let member = gang.member(1, "a", flags, script);
        prints(&member, "ready");
        member.signal(signal);
        prints(&member, "signalled");
        gang.make("quiet");
        (gang, member)
    });
    for (_gang, mut member) in gangs {
        assert!(member.exit_code() == 0 && member.stdout().ends_with("round 2\n"), "{}", member.stderr());
    }
}

#[test]
fn a_silent_peer_may_end_after_the_only_rank_that_logs() {
    let gang = Gang::start();
    let flags = "--progress-timeout 3s --restart-limit 1/1h";
    let logs = "for step in $(seq 40); do echo step >&2; sleep 0.1; done; touch done";
    let mut members = [("a", logs), ("b", "await done; sleep 1.5")]
        .map(|(name, script)| gang.member(2, name, flags, script));
    for member in &mut members {
        assert_eq!((member.exit_code(), &*member.stdout()), (0, "round 1\n"));
    }
}

#[test]
fn a_member_that_is_terminated_after_its_success_exits_with_0_and_nothing_runs_again() {
    let gang = Gang::start();
    let [mut done, mut peer] =
        [("a", "true"), ("b", "await end")].map(|(name, script)| gang.member(2, name, "", script));
    done.says("waits for its peers");
    let mut spare = gang.member(2, "c", "", "true");
    spare.says("stands by as a spare");
    done.signal(Signal::TERM);
    assert_eq!(done.exit_code(), 0);
    gang.server.process.says("a (rank 0) is gone, after its command had succeeded");
    gang.make("end");
    assert_eq!(
        [(peer.exit_code(), &*peer.stdout()), (spare.exit_code(), &*spare.stdout())],
        [(0, "round 1\n"), (0, "")]
    );
}

#[test]
fn output_to_the_agents_own_descriptor_is_progress_and_is_passed_on() {
    let gang = Gang::start();
    let script = "for step in $(seq 25); do echo step; sleep 0.2; done >>/proc/$PPID/fd/1";
    let mut member = gang.member(1, "a", "--progress-timeout 3s --restart-limit 0/1h", script);
    assert_eq!((member.exit_code(), member.stdout()), (0, format!("round 1\n{}", "step\n".repeat(25))));
}

#[test]
fn with_a_hook_an_exit_with_0_is_a_success_unless_sigterm_follows() {
    for (script, code) in [("true", 0), ("(while kill -0 $$; do sleep 0.02; done; kill $PPID) &", 143)] {
        let gang = Gang::start();
        let mut member = gang.member(1, "a", "--has-pre-stop-hook --termination-grace 1s", script);
        assert_eq!(member.exit_code(), code, "{script}");
    }
}

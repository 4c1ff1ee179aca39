//! A standalone server that dies, or that a member cannot reach.
#![cfg(target_os = "linux")]

use barrier_tests::{
    programs::{Process, Server},
    proxy::Proxy,
    scripts::{Gang, prints},
};
use rustix::process::Signal;

#[test]
fn commands_that_have_ended_give_up_on_the_server_and_exit_with_their_own_codes() {
    let mut gang = Gang::start();
    let scripts = [("a", "await end"), ("b", "await end; exit 3")];
    let mut members = scripts.map(|(name, script)| gang.member(2, name, "--timeout 3s", script));
    members.iter().for_each(|member| prints(member, "round 1"));
    gang.server.kill();
    gang.make("end");
    assert_eq!(members.each_mut().map(Process::exit_code), [0, 3]);
    members[0].says("gave up after 3s: cannot reach the coordinator");
}

#[test]
fn after_a_restart_of_the_server_no_spare_takes_a_running_members_seat_or_runs_the_job_again() {
    let mut gang = Gang::start();
    let mut members = ["a", "b"].map(|name| gang.member(2, name, "", "await end"));
    members.iter().for_each(|member| prints(member, "round 1"));
    let mut spares = ["c", "d"].map(|name| gang.member(2, name, "", "true"));
    spares.iter().for_each(|spare| _ = spare.says("stands by"));

    // The spares come first, and so does a process that has never heard of the gang.
    members.iter().for_each(|member| member.signal(Signal::STOP));
    gang.server.kill();
    spares.iter().for_each(|spare| _ = spare.says("retrying"));
    gang.server.start_again();
    let mut newcomer = gang.member(2, "e", "", "true");
    newcomer.says("1 of 2 arrived");
    members.iter().for_each(|member| member.signal(Signal::CONT));
    newcomer.says("stands by");

    gang.make("end");
    for member in &mut members {
        assert_eq!((member.exit_code(), &*member.stdout()), (0, "round 1\n"));
    }
    for spare in spares.iter_mut().chain([&mut newcomer]) {
        assert_eq!((spare.exit_code(), &*spare.stdout()), (0, ""));
    }
}

#[test]
fn a_member_that_missed_the_end_of_its_gang_exits_with_0_under_the_next_server_and_meets_no_next_step() {
    let mut gang = Gang::start();
    let proxy = Proxy::to(&gang.server.address);
    let mut told = gang.member(2, "a", "", "await end");
    let mut untold = proxy.in_front_of(&mut gang, |gang| gang.member(2, "b", "", "true"));
    untold.says("waits for its peers");
    proxy.drop_answers();
    gang.make("end");
    assert_eq!(told.exit_code(), 0);
    gang.server.kill();
    gang.server.start_again();
    let next_step = gang.member(2, "a", "", "true");
    next_step.says("1 of 2 arrived");
    proxy.reset();
    assert_eq!((untold.exit_code(), &*untold.stdout(), &*next_step.stdout()), (0, "round 1\n", ""));
}

#[test]
fn a_member_that_comes_back_beside_a_later_round_is_killed_and_saves_nothing() {
    let mut gang = Gang::start();
    let proxy = Proxy::to(&gang.server.address);
    let script = "trap 'echo saved; exit 143' TERM; echo ready; await never";
    let mut lost = proxy.in_front_of(&mut gang, |gang| gang.member(1, "a", "", script));
    prints(&lost, "ready");
    let spare = gang.member(1, "b", "", "await never");
    spare.says("stands by");
    proxy.refuse();
    prints(&spare, "round 2");
    proxy.reset();
    assert_eq!((lost.exit_code(), &*lost.stdout()), (70, "round 1\nready\n"));
    lost.says("a later round has been released");
}

#[test]
fn a_member_that_missed_its_release_gets_it_or_an_error_and_never_its_peers_next_one() {
    for is_on_the_same_host in [true, false] {
        let mut gang = Gang::start();
        let proxy = Proxy::to(&gang.server.address);
        let mut untold = proxy.in_front_of(&mut gang, |gang| gang.server.wait(2, "b", &[]));
        untold.says("1 of 2 arrived");
        proxy.drop_answers();
        let mut told = gang.server.wait(2, "a", &[]);
        assert_eq!(told.exit_code(), 0);

        gang.server.kill();
        match is_on_the_same_host {
            true => gang.server.start_again(),
            false => gang.server = Server::start_at(&gang.server.address, &[]),
        }
        let next_step = gang.server.wait(2, "a", &[]);
        next_step.says("1 of 2 arrived");
        proxy.reset();
        if is_on_the_same_host {
            let expected = told
                .stdout()
                .replace("RANK=0", "RANK=1")
                .replace("SLICE=0\nBARRIER_ROUND", "SLICE=1\nBARRIER_ROUND");
            assert_eq!((untold.exit_code(), untold.stdout()), (0, expected));
        } else {
            assert_eq!(untold.exit_code(), 70);
            untold.says("cannot know whether the last one released this member's peers");
        }
        assert_eq!(next_step.stdout(), "");
    }
}

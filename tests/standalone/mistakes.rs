//! Each mistake ends in one clear line and its exit code.

use barrier_tests::programs::{Process, Server, program};

#[track_caller]
fn ends(agent: &mut Process, code: i32) -> String {
    assert_eq!(agent.exit_code(), code, "{}", agent.stderr());
    let log = agent.stderr();
    let lines: Vec<_> = log.lines().filter(|line| !line.starts_with("waiting ")).collect();
    assert_eq!(lines.len(), 1, "{log}");
    lines[0].strip_prefix("barrier-agent: ").unwrap().to_owned()
}

#[test]
fn a_member_that_disagrees_on_the_size_is_refused_and_the_others_wait_on() {
    let server = Server::start(&[]);
    let mut first = server.wait(2, "a", &[]);
    first.says("1 of 2 arrived");
    let line = ends(&mut server.wait(3, "b", &[]), 65);
    assert_eq!(
        line,
        "members disagree on the size of gang \"train\": this one says 3, and those that wait (a) say 2"
    );
    assert_eq!([server.wait(2, "b", &[]).exit_code(), first.exit_code()], [0, 0]);
}

#[test]
fn a_duplicate_member_supersedes_the_first_and_fills_no_second_seat() {
    let server = Server::start(&[]);
    let mut first = server.wait(2, "a", &[]);
    first.says("1 of 2 arrived");
    let mut second = server.wait(2, "a", &[]);
    assert_eq!(ends(&mut first, 70), "superseded: another process has joined as the same member");
    second.says("1 of 2 arrived");
    assert_eq!([server.wait(2, "b", &[]).exit_code(), second.exit_code()], [0, 0]);
}

#[test]
fn a_timeout_ends_the_round_for_all_and_names_who_arrived() {
    let server = Server::start(&[]);
    let mut patient = server.wait(3, "a\x1b[2J", &[]);
    patient.says("1 of 3 arrived");
    for agent in [&mut server.wait(3, "b", &["--timeout", "2s"]), &mut patient] {
        let line = ends(agent, 75);
        assert!(
            line.starts_with("timed out after ") && line.ends_with(": 2 of 3 arrived: a\\u{1b}[2J, b"),
            "{line}"
        );
    }
}

#[test]
fn an_unreachable_server_is_tried_until_the_deadline() {
    let mut server = Server::start(&[]);
    server.process.signal(rustix::process::Signal::TERM);
    assert_eq!(server.process.exit_code(), 0);
    let line = ends(&mut server.wait(2, "a", &["--timeout", "2s"]), 69);
    assert!(
        line.starts_with(&format!(
            "gave up after 2s: cannot reach the coordinator at {}: Connection refused",
            server.address
        )),
        "{line}"
    );
}

#[test]
fn a_command_that_cannot_run_takes_no_seat() {
    let server = Server::start(&[]);
    let mut peer = server.wait(2, "a", &[]);
    peer.says("1 of 2 arrived");
    for (command, code, line) in [
        (&["--", "no-such-program"][..], 127, "\"no-such-program\": command not found"),
        (&["--", "./Cargo.toml"], 126, "\"./Cargo.toml\" is not an executable file"),
        (&[], 2, "exec needs a command: barrier-agent exec -- COMMAND..."),
    ] {
        assert_eq!(ends(&mut Process::spawn(server.agent("exec", 2, "b").args(command)), code), line);
    }
    let _last = server.wait(2, "b", &[]);
    assert_eq!(peer.exit_code(), 0);
    assert!(peer.stdout().contains("BARRIER_ROUND=1\n"));
}

#[test]
fn bad_arguments_name_their_fix() {
    let run = |arguments: &str| Process::spawn(program("barrier-agent").args(arguments.split(' ')));
    assert_eq!(
        ends(&mut run("wait --gang g --size 2"), 2),
        "outside a JobSet's pod, also pass --server ADDR --member ID"
    );
    assert!(
        ends(&mut run("wait --server localhost --gang g --size 2 --member m"), 2).contains("write HOST:PORT")
    );
    let server = Server::start(&[]);
    assert_eq!(ends(&mut server.wait(0, "a", &[]), 2), "the size must be from 1 to 65536");
    let mut bare_number = run("wait --timeout 90");
    assert_eq!(bare_number.exit_code(), 2);
    bare_number.says("write 90s for seconds");
}

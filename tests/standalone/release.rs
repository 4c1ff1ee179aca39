use std::{
    fs,
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    thread,
};

use barrier_tests::{
    programs::{Process, Server, program},
    until,
};
use rustix::process::Signal;

#[test]
fn commands_run_once_all_have_arrived_with_ranks_in_the_order_of_their_ids() {
    let server = Server::start(&[]);
    let script = "echo $BARRIER_RANK/$BARRIER_SIZE $BARRIER_LEADER_ADDR \"$1\"; exit 7";
    let exec = |member| {
        Process::spawn(server.agent("exec", 3, member).args(["--", "sh", "-c", script, "sh", "--size  *"]))
    };
    let (mut ten, mut two) = (exec("n10"), exec("n2"));
    assert!(ten.says("2 of 3 arrived").starts_with("waiting "));
    assert_eq!(ten.stdout() + &two.stdout(), "");

    let mut one = exec("n1");
    for (rank, member) in [&mut one, &mut two, &mut ten].into_iter().enumerate() {
        assert_eq!(member.exit_code(), 7);
        assert_eq!(member.stdout(), format!("{rank}/3 127.0.0.1 --size  *\n"));
    }
}

#[test]
fn every_round_needs_every_member_and_may_have_a_new_size() {
    let server = Server::start(&[]);
    assert_eq!(server.wait(1, "a", &[]).exit_code(), 0);
    let mut first = server.wait(2, "a", &[]);
    first.says("1 of 2 arrived");
    let _second = server.wait(2, "b", &[]);
    assert_eq!(first.exit_code(), 0);
    assert!(first.stdout().contains("BARRIER_ROUND=2\n"));
}

#[test]
fn variables_stand_for_flags_and_a_sidecar_stays_until_sigterm() {
    let (server, directory) = (Server::start(&[]), tempfile::tempdir().unwrap());
    let file = directory.path().join("env");
    let variables = [
        ("BARRIER_SERVER", &*server.address),
        ("BARRIER_GANG", "g"),
        ("BARRIER_SIZE", "1"),
        ("BARRIER_MEMBER", "m"),
    ];
    let mut sidecar = Process::spawn(
        program("barrier-agent").arg("sidecar").envs(variables).env("BARRIER_ENV_FILE", &file),
    );
    until(
        "the file",
        || fs::read_to_string(&file).unwrap_or_default(),
        |text| text.starts_with("BARRIER_RANK=0\nBARRIER_SIZE=1\n"),
    );
    sidecar.signal(Signal::TERM);
    assert_eq!(sidecar.exit_code(), 0);
}

#[test]
fn a_member_that_ends_or_freezes_stops_counting() {
    let server = Server::start(&[]);
    let witness = server.wait(5, "witness", &[]);
    let [mut terminated, killed, frozen] = ["a", "b", "c"].map(|member| server.wait(5, member, &[]));
    let count_is = |count| {
        until("the count", || witness.stderr(), |log| log.ends_with(&format!("{count} of 5 arrived\n")))
    };
    count_is(4);
    terminated.signal(Signal::TERM);
    assert_eq!(terminated.exit_code(), 143);
    killed.signal(Signal::KILL);
    count_is(2);
    frozen.signal(Signal::STOP);
    count_is(1);
    frozen.signal(Signal::CONT);
    count_is(2);
}

#[test]
fn members_outlast_a_restart_of_the_server() {
    let mut server = Server::start(&[]);
    let mut first = server.wait(2, "a", &[]);
    first.says("1 of 2 arrived");
    server.kill();
    first.says("retrying");
    server.start_again();
    assert_eq!([server.wait(2, "b", &[]).exit_code(), first.exit_code()], [0, 0]);
}

#[test]
fn a_member_finds_that_its_server_is_frozen_and_comes_back_to_it() {
    let server = Server::start(&[]);
    let mut first = server.wait(2, "a", &[]);
    first.says("1 of 2 arrived");
    server.process.signal(Signal::STOP);
    first.says("timed out");
    server.process.signal(Signal::CONT);
    assert_eq!([server.wait(2, "b", &[]).exit_code(), first.exit_code()], [0, 0]);
}

#[test]
fn a_token_and_tls_keep_strangers_out() {
    let directory = tempfile::tempdir().unwrap();
    let file = |name: &str, text: String| {
        fs::write(directory.path().join(name), text).unwrap();
        directory.path().join(name).to_str().unwrap().to_owned()
    };
    let [ours, theirs] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap());
    let (cert, key, token) = (
        file("cert", ours.cert.pem()),
        file("key", ours.signing_key.serialize_pem()),
        file("token", "\u{feff}secret\r\n".into()),
    );
    let mut server = Server::start(&["--tls-cert", &cert, "--tls-key", &key, "--token-file", &token]);
    server.address = server.address.replace("127.0.0.1", "localhost");

    for (flags, code, reason) in [
        (&["--ca-file", &cert, "--token", "secret"][..], 0, "released"),
        (&["--ca-file", &cert], 77, "needs its token"),
        (&["--ca-file", &cert, "--token", "guess"], 77, "not the one"),
        (
            &["--ca-file", &file("other", theirs.cert.pem()), "--token", "secret", "--timeout", "3s"],
            69,
            "certificate",
        ),
    ] {
        let mut agent = server.wait(1, "a", flags);
        assert_eq!(agent.exit_code(), code, "{}", agent.stderr());
        agent.says(reason);
    }
}

#[test]
fn a_token_alone_secures_the_connection_and_goes_only_to_a_server_that_has_it() {
    let (token, server) = ("0123456789abcdef", Server::start(&["--token", "0123456789abcdef"]));
    let tap = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut agent = program("barrier-agent");
    agent.args("wait --gang g --size 1 --member m --token".split(' ')).arg(token);
    let mut agent = Process::spawn(agent.arg(format!("--server={}", tap.local_addr().unwrap())));
    let (mut near, mut far) = (tap.accept().unwrap().0, TcpStream::connect(&server.address).unwrap());
    let (mut answers, mut back) = (far.try_clone().unwrap(), near.try_clone().unwrap());
    thread::spawn(move || io::copy(&mut answers, &mut back));
    let (mut sent, mut chunk) = (Vec::new(), [0; 4096]);
    while let Ok(count @ 1..) = near.read(&mut chunk) {
        sent.extend(&chunk[..count]);
        far.write_all(&chunk[..count]).unwrap();
    }
    assert_eq!(agent.exit_code(), 0, "{}", agent.stderr());
    // All of it is TLS records. A search for the token would miss one that HTTP/2 has compressed.
    let mut rest = &sent[..];
    while let [20..=23, 3, _, high, low, body @ ..] = rest {
        rest = &body[usize::from(u16::from_be_bytes([*high, *low]))..];
    }
    assert_eq!(rest, b"");

    for impostor in [Server::start(&["--token", "another"]), Server::start(&[])] {
        let mut agent = impostor.wait(1, "a", &["--token", token]);
        assert_eq!(agent.exit_code(), 77, "{}", agent.stderr());
        agent.says("not the one that the coordinator was started with. If it has a certificate");
    }
}

#[test]
fn beyond_loopback_a_server_needs_a_token_that_cannot_be_guessed() {
    for flags in [&[][..], &["--token", "secret"]] {
        let mut server = Process::spawn(
            program("barrier-server").args(["--standalone", "--listen=0.0.0.0:0"]).args(flags),
        );
        assert_eq!(server.exit_code(), 1);
        server.says("needs a token of 16 characters or more: make one with `openssl rand");
    }
}

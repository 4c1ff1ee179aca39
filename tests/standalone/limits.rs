//! A server under a memory cap, at and past its limits.

#![cfg(target_os = "linux")]

use std::{
    io::{Read, Write},
    net::TcpStream,
    process::Command,
    time::Instant,
};

use barrier_client::{Channel, Coordinator};
use barrier_proto::v1::{
    Arrive, Attach, JoinRequest, MeetRequest, Meeting, barrier_service_client::BarrierServiceClient,
    meet_request::Event,
};
use barrier_tests::{
    block_on,
    programs::{Server, program},
    until,
};
use futures::{StreamExt, stream};
use tonic::{Code, Status};

type Client = BarrierServiceClient<Channel>;

/// With 256 MB for all its data.
fn capped(descriptors: u32) -> Server {
    let script = format!(
        "ulimit -d 262144 && ulimit -n {descriptors} && exec \"$0\" --standalone --listen 127.0.0.1:0"
    );
    let mut command = Command::new("sh");
    command.env("BARRIER_LOG", "barrier_server=info,barrier_server::standalone::gathering=off");
    Server::start_from(command.args(["-c", &script]).arg(program("barrier-server").get_program()))
}

fn connect(server: &Server) -> Client {
    Client::new(block_on(Coordinator::new(&server.address).unwrap().connect()).unwrap())
}

fn join(gang: impl ToString, size: u32) -> JoinRequest {
    JoinRequest { gang: gang.to_string(), member: "m".into(), nonce: 1, size, ..JoinRequest::default() }
}

fn attach(gang: &str) -> MeetRequest {
    let attach = Attach { gang: gang.into(), member: "m".into(), round: 1, size: 2, ..Attach::default() };
    MeetRequest { event: Some(Event::Attach(attach)) }
}

fn arrive(name: impl ToString, value: Vec<u8>, timeout_ms: u64) -> MeetRequest {
    let meeting = Some(Meeting { name: name.to_string(), ..Meeting::default() });
    MeetRequest { event: Some(Event::Arrive(Arrive { meeting, value, timeout_ms, local_ranks: Vec::new() })) }
}

fn still_releases(server: &Server) {
    for mut member in ["a", "b"].map(|id| server.wait(2, id, &[])) {
        assert_eq!(member.exit_code(), 0);
    }
}

#[test]
fn past_a_limit_comes_a_refusal_that_names_it() {
    let server = capped(1024);
    let client = connect(&server);
    let meet = |requests: Vec<MeetRequest>| -> Status {
        let requests = stream::iter([attach("meet")].into_iter().chain(requests));
        block_on(async { client.clone().meet(requests).await?.into_inner().message().await }).unwrap_err()
    };
    let refused = |request| block_on(client.clone().join(request)).unwrap_err();
    for (status, limit) in [
        (refused(join("g".repeat(1 << 20), 1)), "the limit is: 16384 bytes"),
        (refused(join("g".repeat(254), 1)), "at most 253 bytes"),
        (refused(join("g", 65_537)), "from 1 to 65536"),
        (meet(vec![arrive("x", vec![0; 4097], 0)]), "at most 4096 bytes"),
        (meet((0..65).map(|name| arrive(name, Vec::new(), 0)).collect()), "64 barriers at once"),
    ] {
        assert!(status.message().contains(limit), "{status}");
    }

    // A connection has 128 streams, so 10,000 gangs take 79.
    let clients: Vec<_> = (0..79).map(|_| connect(&server)).collect();
    let calls = (0..10_000).map(|gang| {
        let mut client = clients[gang / 128].clone();
        async move { client.join(join(gang, 65_536)).await.unwrap() }
    });
    let waiting: Vec<_> = block_on(stream::iter(calls).buffered(64).collect());
    let full = refused(join("one more", 1));
    assert!(full.code() == Code::ResourceExhausted && full.message().contains("10000 gangs"), "{full}");
    drop(waiting);
    still_releases(&server);
}

#[test]
fn a_flood_that_is_never_read_holds_up_no_other_gang() {
    let server = capped(1024);
    let mut client = connect(&server);
    let (sent, count) = tokio::sync::watch::channel(0_u64);
    // After its timeout, the meeting answers each arrival at once.
    let flood = stream::repeat_with(move || {
        sent.send_modify(|count| *count += 1);
        arrive("x", vec![0; 4096], 1)
    });
    let _unread = block_on(client.meet(stream::iter([attach("flood")]).chain(flood))).unwrap();
    until("the flood to rise", || *count.borrow(), |count| *count > 1000);
    still_releases(&server);
}

#[test]
fn idle_strangers_make_way_for_members() {
    let server = capped(64);
    let mut strangers: Vec<_> = (0..300).map(|_| TcpStream::connect(&server.address).unwrap()).collect();
    still_releases(&server);
    // Without the limit it would stay open for as long as the newest.
    assert_eq!(strangers[0].read(&mut [0]).unwrap_or(0), 0);
    strangers[299].set_nonblocking(true).unwrap();
    assert_eq!(strangers[299].read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

/// The webhook has the same listener. A connection that the API server kept could close under its next call.
#[test]
fn an_http_1_answer_tells_the_caller_not_to_keep_the_connection() {
    let server = capped(64);
    let (mut caller, mut answer) = (TcpStream::connect(&server.address).unwrap(), String::new());
    caller.write_all(b"POST /mutate HTTP/1.1\r\nHost: barrier\r\nContent-Length: 0\r\n\r\n").unwrap();
    caller.read_to_string(&mut answer).unwrap();
    assert!(answer.contains("\r\nconnection: close\r\n"), "{answer}");
}

#[test]
fn running_out_of_descriptors_neither_spins_nor_kills() {
    let server = capped(32);
    let started = Instant::now();
    let members: Vec<_> = (0..40).map(|id| server.wait(100, &id.to_string(), &[])).collect();
    let complaints = || server.process.stderr().matches("cannot accept").count() as u128;
    assert!(
        until("it to run out", complaints, |count| *count >= 4) <= started.elapsed().as_millis() / 250 + 1
    );
    drop(members);
    until("the gang to empty", || block_on(connect(&server).join(join("train", 1))).is_ok(), |empty| *empty);
    still_releases(&server);
}

#[test]
fn memory_is_flat_after_ten_thousand_gangs() {
    let server = capped(1024);
    let client = connect(&server);
    let resident_after = |gangs: std::ops::Range<u32>| {
        let come_and_go = |gang| {
            let mut client = client.clone();
            async move { client.join(join(gang, 1)).await.unwrap().into_inner().count().await }
        };
        block_on(stream::iter(gangs).map(come_and_go).buffered(16).count());
        server.process.resident_bytes()
    };
    let (warm, later) = (resident_after(0..12_000), resident_after(12_000..22_000));
    // A gang that was kept would cost over 2 KB.
    assert!(later < warm + 10_000 * 300, "{warm} bytes, then {later}");
}

//! From the last arrival to the last waiter awake, on loopback.

use std::{
    env, fs,
    io::{Read, Write},
    net::{SocketAddr, TcpListener},
    path::PathBuf,
    process::Command,
    rc::Rc,
    time::{Duration, Instant},
};

use barrier_client::{Barrier, Coordinator, Setup};
use barrier_proto::v1::{
    Arrive, Attach, JoinRequest, JoinResponse, MeetRequest, MeetResponse, Meeting, join_response,
    meet_request::Event, meet_response::Outcome,
};
use barrier_tests::programs::{Process, Server, resident_bytes};
use futures::{FutureExt, StreamExt, future::join_all};
use rcgen::{CertificateParams, KeyPair, PKCS_ECDSA_P256_SHA256};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    task::{LocalSet, spawn_local},
    time::sleep,
};
use tokio_rustls::TlsConnector;

use crate::{
    records,
    report::Report,
    rounds,
    wire::{Call, Store, TOKEN, dial},
};

const WAITERS: usize = 16_000;
const RANKS_A_POD: usize = 8;

pub fn release(report: &mut Report) {
    let (ours, store) = (Ours::start(), tcp_store());
    let floor = Server::start_from(Command::new(env::current_exe().unwrap()).arg("floor-server"));
    let (idle, mut waiting) = (ours.server.process.resident_bytes(), None);
    let times: Vec<_> = (0..rounds())
        .map(|round| {
            let measure_memory = || _ = waiting.get_or_insert_with(|| ours.server.process.resident_bytes());
            [ours.joins(round, measure_memory), store_round(&store, round), floor_round(&floor)]
        })
        .collect();
    let [release, peer, _] =
        report.medians(["release_ms", "release_tcpstore_ms", "release_floor_ms"], &times);
    report.set("release_vs_tcpstore", release / peer);
    report.set("server_kb_per_member", (waiting.unwrap() - idle) as f64 / 1000.0 / WAITERS as f64);

    let mut agent = Command::new(shipped("barrier-agent"));
    let agent = Process::spawn(agent.args(["wait", "--size=2"]).envs(ours.variables("alone")));
    agent.says("1 of 2 arrived");
    report.set("agent_rss_mb", resident_bytes(agent.id()) as f64 / 1e6);
    report.set("agent_binary_mb", fs::metadata(shipped("barrier-agent")).unwrap().len() as f64 / 1e6);
}

pub fn ranks(report: &mut Report) {
    let (ours, store) = (Ours::start(), tcp_store());
    let times: Vec<_> = (0..rounds())
        .map(|round| {
            let pods = [2000, 1250, 12_500].map(|pods| ours.meets(round, pods));
            [pods[0], pods[1], pods[2], ours.relays(round), store_round(&store, round)]
        })
        .collect();
    let keys = ["ranks_16k_ms", "ranks_10k_ms", "ranks_100k_ms", "ranks_relay_ms", "ranks_tcpstore_ms"];
    let [pods, few, many, relay, peer] = report.medians(keys, &times);
    report.set("ranks_vs_tcpstore", (pods + relay) / peer);
    report.set("growth_10x", many / 10.0 / few);
}

/// Connects `count` waiters, lets things settle, and times from `trigger` until the last is awake.
fn race<Waiter: 'static, Trigger>(
    count: usize,
    connect: impl AsyncFn(usize) -> Waiter,
    wake: impl AsyncFn(&mut Waiter) + 'static,
    prepare: impl Future<Output = Trigger>,
    trigger: impl AsyncFnOnce(&mut Trigger),
) -> Duration {
    let wake = Rc::new(wake);
    let spawn = |mut waiter| {
        let wake = wake.clone();
        // It is handed back, so that closing it is not timed.
        spawn_local(async move { (wake(&mut waiter).map(|()| Instant::now()).await, waiter) })
    };
    on_one_thread(async {
        let waiters: Vec<_> = futures::stream::iter(0..count)
            .map(|number| connect(number))
            .buffer_unordered(256)
            .map(spawn)
            .collect()
            .await;
        // Long enough for the last of the handshakes to be out of the way.
        sleep(Duration::from_millis(1500)).await;
        let mut last = prepare.await;
        let started = Instant::now();
        trigger(&mut last).await;
        let mut awake = Vec::with_capacity(count);
        for waiter in waiters {
            awake.push(waiter.await.unwrap());
        }
        assert!(awake.iter().all(|(time, _)| *time > started), "a waiter woke early");
        awake.iter().map(|(time, _)| *time - started).max().unwrap()
    })
}

fn on_one_thread<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    LocalSet::new().block_on(&runtime, work)
}

pub fn shipped(program: &str) -> PathBuf {
    PathBuf::from(env::var("BENCH_PROGRAMS").unwrap()).join(program)
}

/// The shipped server, with TLS and a token.
pub struct Ours {
    server: Server,
    address: SocketAddr,
    tls: TlsConnector,
    files: TempDir,
}

impl Ours {
    pub fn start() -> Self {
        let (files, key) = (TempDir::new().unwrap(), KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap());
        let certificate =
            CertificateParams::new(["localhost".into()]).unwrap().self_signed(&key).unwrap().pem();
        fs::write(files.path().join("crt"), &certificate).unwrap();
        fs::write(files.path().join("key"), key.serialize_pem()).unwrap();
        let flags =
            ["--standalone", "--listen=127.0.0.1:0", "--tls-cert=crt", "--tls-key=key", "--token", TOKEN];
        let server =
            Server::start_from(Command::new(shipped("barrier-server")).args(flags).current_dir(&files));
        Self {
            address: server.address.parse().unwrap(),
            tls: records::connector(&certificate),
            server,
            files,
        }
    }

    pub fn coordinator(&self) -> Coordinator {
        let ca = fs::read_to_string(self.files.path().join("crt")).unwrap();
        let coordinator = Coordinator::new(&self.server.address).unwrap();
        coordinator.with_tls(&ca, Some("localhost")).unwrap().with_token(TOKEN).unwrap()
    }

    pub fn variables(&self, gang: &str) -> Vec<(String, String)> {
        let ca = self.files.path().join("crt").display().to_string();
        let pairs = [
            ("SERVER", &*self.server.address),
            ("SERVER_NAME", "localhost"),
            ("CA_FILE", &ca),
            ("TOKEN", TOKEN),
            ("GANG", gang),
            ("MEMBER", "m"),
        ];
        pairs.map(|(name, value)| (format!("BARRIER_{name}"), value.into())).into()
    }

    fn joins(&self, round: usize, while_all_wait: impl FnOnce()) -> Duration {
        let join = |member: usize| JoinRequest {
            gang: format!("g{round}"),
            member: format!("node-{member}"),
            nonce: 1,
            size: WAITERS as u32 + 1,
            ..JoinRequest::default()
        };
        let connect = async |member| {
            let mut call = Call::open(&self.tls, self.address, "Join").await;
            call.send(&join(member), true).await;
            call.accepted().await;
            call
        };
        let wake = async |call: &mut Call| {
            while !matches!(
                call.receive::<JoinResponse>().await.event,
                Some(join_response::Event::Release(_))
            ) {}
        };
        let prepare = Call::open(&self.tls, self.address, "Join").inspect(|_| while_all_wait());
        race(WAITERS, connect, wake, prepare, async |last| last.send(&join(WAITERS), true).await)
    }

    /// Each connection speaks for a pod's ranks, as its agent would.
    fn meets(&self, round: usize, pods: usize) -> Duration {
        let request = |event| MeetRequest { event: Some(event) };
        let meeting = Some(Meeting { name: "step".into(), ..Meeting::default() });
        let arrive = request(Event::Arrive(Arrive {
            meeting,
            local_ranks: (0..RANKS_A_POD as u32).collect(),
            ..Arrive::default()
        }));
        let attach = async |pod: usize| {
            let (gang, member, local_ranks) =
                (format!("g{round}-{pods}"), format!("node-{pod}"), RANKS_A_POD as u32);
            let attach = Attach {
                gang,
                member,
                round: 1,
                local_ranks,
                rank: pod as u32,
                size: pods as u32,
                ..Attach::default()
            };
            let mut call = Call::open(&self.tls, self.address, "Meet").await;
            call.send(&request(Event::Attach(attach)), false).await;
            call.accepted().await;
            call
        };
        let connect = async |pod| {
            let mut call = attach(pod).await;
            call.send(&arrive, false).await;
            call
        };
        let wake = async |call: &mut Call| {
            assert!(matches!(call.receive::<MeetResponse>().await.outcome, Some(Outcome::Passed(_))))
        };
        race(pods - 1, connect, wake, attach(pods - 1), async |last| last.send(&arrive, false).await)
    }

    /// One pod's ranks through the shipped agent. It includes the way to the server and back.
    fn relays(&self, round: usize) -> Duration {
        on_one_thread(async {
            let agent = shipped("barrier-agent").display().to_string();
            let release = [
                ("ROUND", "1"),
                ("RANK", "0"),
                ("SIZE", "1"),
                ("AGENT", &agent),
                ("ROUND_ID", &format!("{}-{round}", std::process::id())),
            ];
            let release = release.map(|(name, value)| (format!("BARRIER_{name}"), value.into()));
            let setup = Setup::from_variables(self.variables("pod").into_iter().chain(release).collect())
                .await
                .unwrap();
            let rank = |number| {
                setup.clone().with_local_rank(number, RANKS_A_POD as u32).unwrap().connect().unwrap()
            };
            let ranks: Vec<_> = (0..RANKS_A_POD as u32).map(rank).collect();
            let wait =
                |ranks| {
                    join_all(<[_]>::iter(ranks).map(|rank: &barrier_client::Rank| {
                        rank.wait(Barrier::named("step")).map(Result::unwrap)
                    }))
                };
            wait(&ranks).await;
            let last = async {
                sleep(Duration::from_millis(200)).await;
                (Instant::now(), wait(&ranks[..1]).await).0
            };
            tokio::join!(last, wait(&ranks[1..])).0.elapsed()
        })
    }
}

fn tcp_store() -> Server {
    let script = "import sys, time, torch.distributed as d\n\
        store = d.TCPStore('127.0.0.1', 0, is_master=True, wait_for_workers=False)\n\
        print(f'listening on 127.0.0.1:{store.port}', file=sys.stderr, flush=True)\n\
        time.sleep(3600)";
    let mut python = Command::new(env::var("LAB_PYTHON").unwrap() + "/bin/python");
    Server::start_from(python.args(["-c", script]).env("TORCH_CPP_LOG_LEVEL", "ERROR"))
}

fn store_round(store: &Server, round: usize) -> Duration {
    let (address, key) = (store.address.parse().unwrap(), format!("go-{round}"));
    let wake = async |store: &mut Store| assert_eq!(store.0.read(&mut [0; 16]).await.unwrap(), 1);
    race(
        WAITERS,
        async |_| Store::connect(address, Some(&key)).await,
        wake,
        Store::connect(address, None),
        async |last| last.set(&key).await,
    )
}

fn floor_round(floor: &Server) -> Duration {
    let address = floor.address.parse().unwrap();
    let one_byte =
        async |stream: &mut tokio::net::TcpStream| assert_eq!(stream.read(&mut [0; 16]).await.unwrap(), 1);
    let connect = async |_| {
        let mut stream = dial(address).await;
        one_byte(&mut stream).await;
        stream
    };
    race(WAITERS, connect, one_byte, connect(WAITERS), async |last| last.write_all(&[0]).await.unwrap())
}

/// One write to each socket, from one thread.
pub fn serve_floor() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    rustix::net::listen(&listener, 4096).unwrap();
    eprintln!("listening on {}", listener.local_addr().unwrap());
    loop {
        let greet = |stream: std::io::Result<_>| {
            stream
                .and_then(|mut stream: std::net::TcpStream| stream.write_all(&[0]).map(|()| stream))
                .unwrap()
        };
        let mut waiters: Vec<_> = listener.incoming().take(WAITERS + 1).map(greet).collect();
        let mut last = waiters.pop().unwrap();
        last.read_exact(&mut [0]).unwrap();
        waiters.iter_mut().for_each(|waiter| waiter.write_all(&[0]).unwrap());
        let _ = last.read(&mut [0]);
    }
}

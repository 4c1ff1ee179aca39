//! Simulated agents: the real client with each pod's real token, many to a process.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    mem::{replace, take},
    sync::{Arc, LazyLock},
    time::Instant,
};

use barrier_client::{Coordinator, Event, Member};
use barrier_tests::{
    block_on,
    lab::{name, send},
    space::Space,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    runtime::{Builder, Handle, Runtime},
    task::JoinSet,
    time::timeout,
};

use crate::fleet::{PATIENCE, in_parallel, patiently};

/// Apart from the open connections, since a real agent answers a ping however many others shake hands.
static HANDSHAKES: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).build().unwrap());

/// A pod's members.
pub type Seat = Vec<Arc<Member>>;

/// Does for bound pods what their kubelets would: gives each an address and a token.
pub fn seats(space: &Space, pods: &[Value]) -> Vec<Seat> {
    let config = space.get("configmaps/jobset-barrier");
    let field = |key: &str| config["data"][key].as_str().unwrap();
    let coordinator = Coordinator::new(field("server"))
        .unwrap()
        .with_tls(field("ca.crt"), Some(field("server-name")))
        .unwrap();
    let (pods_path, token_path) = (space.path("pods"), space.path("serviceaccounts/default/token"));
    in_parallel(pods, |pod| {
        send(
            "PATCH",
            &format!("{pods_path}/{}/status", name(pod)),
            &json!({"status": {"podIP": "192.0.2.1"}}),
        )
        .unwrap();
        let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": name(pod)});
        let issued = send(
            "POST",
            &token_path,
            &json!({"spec": {"audiences": ["jobset-barrier.dev"], "boundObjectRef": bound}}),
        )
        .unwrap();
        let coordinator =
            coordinator.clone().with_token(issued["status"]["token"].as_str().unwrap()).unwrap();
        let jobset = pod["metadata"]["labels"]["jobset.sigs.k8s.io/jobset-name"].as_str().unwrap();
        let member = |container: &Value| {
            Arc::new(Member::standalone(coordinator.clone(), jobset, container["name"].as_str().unwrap(), 0))
        };
        pod["spec"]["containers"].as_array().unwrap().iter().map(member).collect()
    })
}

/// Members that wait until this is dropped.
#[derive(Default)]
pub struct Crowd {
    tasks: JoinSet<Instant>,
    pub tally: Arc<Mutex<Tally>>,
}

#[derive(Default)]
pub struct Tally {
    /// When each seating came, the first and those after a lost connection.
    pub seatings: Vec<Instant>,
    /// When each seated member lost its connection.
    pub losses: Vec<Instant>,
    /// Tries that failed while it was not seated, by message.
    pub failures: BTreeMap<String, usize>,
}

impl Crowd {
    pub fn add<'a>(&mut self, members: impl IntoIterator<Item = &'a Arc<Member>>) {
        for member in members {
            spawn(&mut self.tasks, wait(member.clone(), self.tally.clone()));
        }
    }

    /// Waits until all have been seated since the tally was last taken, and takes it.
    pub fn seated(&self) -> Tally {
        patiently(|| {
            let tally = self.tally.lock();
            let first_seatings = if tally.losses.len() < self.tasks.len() { self.tasks.len() } else { 0 };
            tally.seatings.len() >= tally.losses.len() + first_seatings
        });
        take(&mut self.tally.lock())
    }

    /// When the last was released.
    pub fn released(self) -> Instant {
        let released = block_on(async { timeout(PATIENCE, self.tasks.join_all()).await });
        released
            .unwrap_or_else(|_| panic!("not all were released: {:#?}", self.tally.lock().failures))
            .into_iter()
            .max()
            .unwrap()
    }
}

/// Runs an agent among the handshakes, and the connections that it opens apart from those.
pub fn spawn<T: Send + 'static>(tasks: &mut JoinSet<T>, agent: impl Future<Output = T> + Send + 'static) {
    let (connections, mut agent) = (block_on(async { Handle::current() }), Box::pin(agent));
    let agent = poll_fn(move |context| {
        let _spawning_there = connections.enter();
        agent.as_mut().poll(context)
    });
    tasks.spawn_on(agent, HANDSHAKES.handle());
}

/// Returns when it was released.
async fn wait(member: Arc<Member>, tally: Arc<Mutex<Tally>>) -> Instant {
    let mut is_seated = false;
    let joined = member.join(|event| match event {
        Event::Progress(_) if !replace(&mut is_seated, true) => tally.lock().seatings.push(Instant::now()),
        Event::Retrying(_) if take(&mut is_seated) => tally.lock().losses.push(Instant::now()),
        Event::Retrying(error) => *tally.lock().failures.entry(error.to_string()).or_default() += 1,
        _ => {}
    });
    joined.await.unwrap();
    Instant::now()
}

//! Nodes with no kubelet, and the real Pod objects that the real scheduler binds to them.

use std::{
    collections::HashSet,
    fs,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::{Duration, Instant},
};

use barrier_tests::{
    block_on,
    jobset::{Job, JobSet},
    lab::{self, send},
    space::Space,
};
use futures::{AsyncBufReadExt, StreamExt};
use serde_json::{Value, json};

pub const NODES: usize = 1000;
pub const NODES_A_DOMAIN: usize = 8;
pub const PATIENCE: Duration = Duration::from_secs(900);

/// With about as many labels and annotations as a cloud's.
pub fn node(number: usize, a_domain: usize) -> Value {
    let (name, room) = (
        format!("fleet-{number}"),
        json!({"cpu": "64", "memory": "512Gi", "pods": "110", "lab.test/accelerator": "8"}),
    );
    let filler = |count| {
        (0..count)
            .map(|key| (format!("cloud.lab.test/property-{key}"), json!("a-value-of-usual-length")))
            .collect::<Value>()
    };
    let mut labels = filler(25);
    json_patch::merge(
        &mut labels,
        &json!({"pool": "fleet", "rack": format!("rack-{}", number / a_domain), "kubernetes.io/hostname": name}),
    );
    json!({
        "metadata": {"name": name, "labels": labels, "annotations": filler(6)},
        "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

/// Its pods each take `1 / a_node` of a node.
pub fn job(name: &str, slices: u32, pods: u32, a_node: u32) -> Job {
    let job = Job::new(name, slices, pods).on("fleet").pod("terminationGracePeriodSeconds: 0");
    job.main(&format!("resources: {{limits: {{lab.test/accelerator: {}}}}}", 8 / a_node))
}

/// Makes those that are missing.
pub fn add_nodes(count: usize) {
    let known = lab::list("/api/v1/nodes?labelSelector=pool=fleet").len();
    in_parallel(&Vec::from_iter(known..count), |&number| {
        send("POST", "/api/v1/nodes", &node(number, NODES_A_DOMAIN)).map(drop).unwrap()
    });
    await_untainted();
}

pub fn await_untainted() {
    patiently(|| {
        lab::list("/api/v1/nodes?labelSelector=pool=fleet")
            .iter()
            .all(|node| node["spec"]["taints"].is_null())
    });
}

/// The rate limits of the controller manager and the scheduler.
#[derive(Clone, Copy, PartialEq)]
pub enum Limits {
    Default,
    /// The control plane then fills both cores, so a ratio is one of its work.
    Lifted,
}

impl Limits {
    /// What its keys have after their first word.
    pub fn infix(self) -> &'static str {
        if self == Self::Default { "" } else { "_lifted" }
    }

    /// The same as [`bind`], on a quiet cluster with these limits. It clears the space afterwards.
    pub fn bind(self, space: &Space, jobsets: &[JobSet], count: usize) -> (Duration, Vec<Value>) {
        if self == Self::Default {
            lab::lab(&["limits", "default"]);
            // Both programs work once they have bound a pod.
            bind(space, &[JobSet::new([job("w", 1, 1, 1)]).named("first").unlabelled()], 1);
            clear(space);
        }
        settle();
        let bound = bind(space, jobsets, count);
        eprintln!("{:.1?}", bound.0);
        if self == Self::Default {
            // Deleting would otherwise take twice as long as creating.
            lab::lab(&["limits", "lifted"]);
        }
        clear(space);
        bound
    }
}

/// Creates JobSets, and returns how long it took until `count` pods were bound, with those.
pub fn bind(space: &Space, jobsets: &[JobSet], count: usize) -> (Duration, Vec<Value>) {
    // Keeping a Service's endpoints for thousands of pods would take half of the machine.
    let manifest = |jobset: &JobSet| {
        let jobset = jobset.clone().spec("network: {enableDNSHostnames: false}");
        serde_json::from_str(&space.manifest(&jobset)).unwrap()
    };
    let started = Instant::now();
    let manifests: Vec<Value> = jobsets.iter().map(manifest).collect();
    let path = space.path("jobsets");
    let events = watch(&space.path("pods?fieldSelector=spec.nodeName!%3D"));
    let mut seen = HashSet::new();
    let pods: Vec<_> = thread::scope(|scope| {
        scope.spawn(|| in_parallel(&manifests, |jobset| send("POST", &path, jobset).map(drop).unwrap()));
        events.filter(|pod| seen.insert(lab::name(pod).to_owned())).take(count).collect()
    });
    (started.elapsed(), pods)
}

pub fn clear(space: &Space) {
    send("DELETE", &space.path("jobsets"), &json!({"propagationPolicy": "Background"})).unwrap();
    patiently(|| ["pods?limit=1", "jobs?limit=1"].iter().all(|kind| space.list(kind).is_empty()));
}

/// The objects that match, and then each change. A busy API server ends watches, and then all come again.
pub fn watch(path_and_query: &str) -> impl Iterator<Item = Value> + use<> {
    // With no version, a watch waits for its cache to catch up with etcd, which that of a quiet kind may never do.
    let path = format!("{path_and_query}&watch=1&resourceVersion=0&timeoutSeconds=300");
    let started = Instant::now();
    let open = move || {
        assert!(started.elapsed() < PATIENCE, "gave up watching {path}");
        let request = hyper::Request::get(&path).body(Vec::new()).unwrap();
        let mut lines = block_on(lab::client().request_stream(request)).unwrap().lines().boxed();
        std::iter::from_fn(move || serde_json::from_str::<Value>(&block_on(lines.next())?.ok()?).ok())
    };
    let events = std::iter::repeat_with(open).flatten();
    events.filter(|event| event["type"] != "ERROR").map(|mut event| event["object"].take())
}

pub fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let worker = || {
        std::iter::from_fn(|| items.get(next.fetch_add(1, Ordering::Relaxed))).map(&work).collect::<Vec<_>>()
    };
    thread::scope(|scope| {
        (0..16)
            .map(|_| scope.spawn(worker))
            .collect::<Vec<_>>()
            .into_iter()
            .flat_map(|worker| worker.join().unwrap())
            .collect()
    })
}

/// Waits until the control plane has caught up, as it shares the cores with what is measured.
pub fn settle() {
    let ticks = || {
        let stat = fs::read_to_string("/proc/stat").unwrap();
        let fields: Vec<u64> =
            stat.split_whitespace().skip(1).take(8).map(|ticks| ticks.parse().unwrap()).collect();
        (fields[3], fields.iter().sum::<u64>())
    };
    let started = Instant::now();
    loop {
        let before = ticks();
        thread::sleep(Duration::from_secs(1));
        let (idle, all) = ticks();
        if (idle - before.0) * 2 > all - before.1 {
            return;
        }
        assert!(started.elapsed() < PATIENCE, "the machine never became half idle");
    }
}

pub fn patiently(mut is_done: impl FnMut() -> bool) {
    let started = Instant::now();
    loop {
        let looked = Instant::now();
        if is_done() {
            return;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting");
        thread::sleep((looked.elapsed() * 4).max(Duration::from_millis(20)));
    }
}

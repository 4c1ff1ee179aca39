//! The cluster of `tests/lab`. A process that uses it must run inside its network: `tests/lab run ...`.

use std::{
    collections::HashMap,
    io::Write,
    process::{Command, Stdio},
    sync::LazyLock,
};

use kube::Client;
use serde_json::Value;

use crate::{block_on, checkout, until};

pub const WITNESS: &str = "lab/witness:1";
pub const PRODUCT: &str = "jobset-barrier";
pub const WEBHOOKS: &str =
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/jobset-barrier";
pub const LEDGER: &str = "/apis/jobset-barrier.dev/v1alpha1/barrierledgers/jobset-barrier";

static CLIENT: LazyLock<Client> = LazyLock::new(|| {
    let is_the_lab = std::env::var("KUBECONFIG").is_ok_and(|path| path.starts_with("/var/tmp/"));
    assert!(
        is_the_lab,
        "THIS TEST NEEDS THE LAB CLUSTER: run `make test`, or `tests/lab up` and then `tests/lab run cargo test ...`"
    );
    block_on(Client::try_default()).unwrap()
});

pub fn client() -> &'static Client {
    &CLIENT
}

/// Adds the witness's image and the pool "shared", once.
pub fn prepare() {
    static PREPARED: LazyLock<()> = LazyLock::new(|| {
        LazyLock::force(&CLIENT);
        load_witness(WITNESS);
        for node in ["shared-1", "shared-2"]
            .into_iter()
            .filter(|node| get(&format!("/api/v1/nodes/{node}")).is_null())
        {
            lab(&["node", node, "pool=shared"]);
        }
    });
    LazyLock::force(&PREPARED);
}

pub fn load_witness(tag: &str) {
    let work = tempfile::tempdir().unwrap();
    let (root, archive) = (work.path().join("root"), work.path().join("image.tar"));
    std::fs::create_dir(&root).unwrap();
    let flags = ["--edition=2024", "-Dwarnings", "-Ctarget-feature=+crt-static", "-Cstrip=symbols", "-o"];
    run(
        Command::new("rustc").args(flags).arg(root.join("witness")).arg(checkout("tests/witness/main.rs")),
        "",
    )
    .unwrap();
    run(
        Command::new(checkout("deploy/image/pack"))
            .arg(&root)
            .arg(tag)
            .arg(&archive)
            .arg(r#"{"Entrypoint": ["/witness"]}"#),
        "",
    )
    .unwrap();
    lab(&["load", archive.to_str().unwrap()]);
}

#[track_caller]
pub fn lab(arguments: &[&str]) -> String {
    run(Command::new(checkout("tests/lab")).args(arguments), "").unwrap()
}

/// Standard output and then standard error, as `Err` if it failed.
pub fn run(command: &mut Command, input: &str) -> Result<String, String> {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(text) } else { Err(text) }
}

pub fn kubectl(namespace: &str, arguments: &[&str], input: &str) -> Result<String, String> {
    run(Command::new("kubectl").args(["--namespace", namespace]).args(arguments), input)
}

/// Null if there is no such object.
#[track_caller]
pub fn get(path: &str) -> Value {
    match send("GET", path, &Value::Null) {
        Err(status) if status.code == 404 => Value::Null,
        response => response.unwrap(),
    }
}

#[track_caller]
pub fn list(path: &str) -> Vec<Value> {
    get(path)["items"].as_array().unwrap().clone()
}

/// A PATCH is a JSON patch if `body` is a list, and else a merge patch.
pub fn send(method: &str, path: &str, body: &Value) -> Result<Value, Box<kube::core::Status>> {
    send_as(None, method, path, body)
}

/// The same, as another user. There, any PATCH is a strategic one.
pub fn send_as(
    user: Option<&str>,
    method: &str,
    path: &str,
    body: &Value,
) -> Result<Value, Box<kube::core::Status>> {
    let content_type = match method {
        "PATCH" if user.is_some() => "application/strategic-merge-patch+json",
        "PATCH" if body.is_array() => "application/json-patch+json",
        "PATCH" => "application/merge-patch+json",
        _ => "application/json",
    };
    let bytes = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
    let request = hyper::Request::builder().method(method).uri(path).header("content-type", content_type);
    let request =
        user.into_iter().fold(request, |it, user| it.header("impersonate-user", user)).body(bytes).unwrap();
    block_on(CLIENT.request(request)).map_err(|error| match error {
        kube::Error::Api(status) => status,
        other => panic!("{method} {path}: {other}"),
    })
}

/// The statuses of all of a pod's containers.
pub fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    ["initContainerStatuses", "containerStatuses"]
        .into_iter()
        .flat_map(|key| pod["status"][key].as_array().into_iter().flatten())
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// Signals a container's first process, once the pod's status shows that it runs.
pub fn signal(pod: &Value, container: &str, signal: &str) {
    let path =
        format!("/api/v1/namespaces/{}/pods/{}", pod["metadata"]["namespace"].as_str().unwrap(), name(pod));
    let running = |pod: &Value| {
        containers(pod)
            .find(|status| status["name"] == container && status["state"]["running"].is_object())
            .cloned()
    };
    let pod = until("the container to run", || get(&path), |pod| running(pod).is_some());
    lab(&[
        "signal",
        pod["spec"]["nodeName"].as_str().unwrap(),
        running(&pod).unwrap()["containerID"].as_str().unwrap(),
        signal,
    ]);
}

pub fn servers() -> Vec<Value> {
    list(&format!("/api/v1/namespaces/{PRODUCT}/pods?labelSelector=app.kubernetes.io/name={PRODUCT}"))
}

/// The server whose metrics say that it leads.
pub fn leader() -> Value {
    let leads = |server: &Value| is_live(server) && metric(server, "leader") == Some(1.0);
    crate::eventually("a leader", || servers().into_iter().find(leads).ok_or(()))
}

/// A sample by its name and labels, without the prefix.
pub fn metric(server: &Value, sample: &str) -> Option<f64> {
    metrics(server).remove(sample)
}

/// Empty if the server does not answer.
pub fn metrics(server: &Value) -> HashMap<String, f64> {
    let path = format!("/api/v1/namespaces/{PRODUCT}/pods/{}:8080/proxy/metrics", name(server));
    let text = kubectl(PRODUCT, &["get", "--raw", &path, "--request-timeout=5s"], "").unwrap_or_default();
    let samples = text.lines().filter_map(|line| line.strip_prefix("jobset_barrier_")?.rsplit_once(' '));
    samples.filter_map(|(sample, value)| Some((sample.to_owned(), value.parse().ok()?))).collect()
}

/// Upgrades the release with more values, and waits until that has rolled out.
pub fn upgrade(values: &str) {
    try_upgrade(&["--set", values]).unwrap();
    await_rollout();
}

/// `helm template` on the checkout's chart.
pub fn render(flags: &[&str]) -> Result<String, String> {
    let mut helm = Command::new("helm");
    helm.args(["template", PRODUCT, "--namespace", PRODUCT]).args(flags);
    run(helm.arg(checkout("deploy/helm/jobset-barrier")), "")
}

/// The command of docs/tasks/install.md.
pub fn try_upgrade(flags: &[&str]) -> Result<String, String> {
    let mut helm = Command::new("helm");
    helm.args(["upgrade", PRODUCT, "--namespace", PRODUCT, "--reset-then-reuse-values"]).args(flags);
    run(helm.arg(checkout("deploy/helm/jobset-barrier")), "")
}

/// Installs the checkout's chart with the lab's values when it is dropped, over whatever a scenario has edited.
pub struct Restore;

impl Drop for Restore {
    fn drop(&mut self) {
        let restored = run(Command::new(checkout("tests/lab")).args(["chart", "--force-conflicts"]), "");
        if !std::thread::panicking() {
            restored.unwrap();
            await_rollout();
        }
    }
}

pub fn await_rollout() {
    kubectl(PRODUCT, &["rollout", "status", "deployment", PRODUCT], "").unwrap();
    await_servers(2);
}

/// That of the server and the agent.
pub fn image() -> String {
    servers()[0]["spec"]["containers"][0]["image"].as_str().unwrap().to_owned()
}

pub fn is_live(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_null()
        && !matches!(pod["status"]["phase"].as_str(), Some("Failed" | "Succeeded"))
}

/// No server runs until this is dropped.
pub struct Outage;

impl Outage {
    pub fn begin() -> Self {
        let outage = Self;
        scale_servers(0);
        outage
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        scale_servers(2);
    }
}

/// Scales the product, and waits until that many replicas are ready and no others are left.
fn scale_servers(replicas: usize) {
    kubectl(PRODUCT, &["scale", "deployment", PRODUCT, &format!("--replicas={replicas}")], "").unwrap();
    await_servers(replicas);
}

pub fn await_servers(replicas: usize) {
    let is_ready = |pod: &Value| {
        pod["metadata"]["deletionTimestamp"].is_null()
            && containers(pod).any(|status| status["ready"] == true)
    };
    until("the servers", servers, |pods| pods.len() == replicas && pods.iter().all(is_ready));
    if replicas > 0 {
        let example = checkout("deploy/examples/minimal.yaml");
        crate::eventually("the webhook", || {
            kubectl("default", &["create", "--dry-run=server", "-f", example.to_str().unwrap()], "")
        });
    }
}

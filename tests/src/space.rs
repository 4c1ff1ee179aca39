//! One scenario's namespace, and the host directory that its witnesses report to.

use std::{
    any::Any,
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, SystemTime},
};

use barrier_kube::api::{
    barrier::{BarrierStatus, Phase},
    history::Round,
};
use parking_lot::RwLock;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    eventually,
    jobset::{Job, JobSet},
    lab::{self, containers, get, is_live, list, name, send},
    report, until,
};

/// Scenarios share the cluster, except with one that disturbs the product itself.
static CLUSTER: RwLock<()> = RwLock::new(());

pub struct Space {
    pub namespace: String,
    shared: TempDir,
    _turn: Box<dyn Any>,
}

/// What a main command saw as it started.
#[derive(Clone, Debug)]
pub struct Start(pub BTreeMap<String, String>);

impl Space {
    #[expect(clippy::new_without_default)]
    pub fn new() -> Self {
        Self::with_turn(Box::new(CLUSTER.read()))
    }

    /// Waits until no other scenario runs. Put its scenario in a module that sorts last, like `whole_cluster`.
    pub fn alone() -> Self {
        Self::with_turn(Box::new(CLUSTER.write()))
    }

    /// Another namespace for the same scenario.
    pub fn sibling(&self) -> Self {
        Self::beside_another()
    }

    /// The same, for a thread that cannot borrow the scenario's space.
    pub fn beside_another() -> Self {
        Self::with_turn(Box::new(()))
    }

    fn with_turn(turn: Box<dyn Any>) -> Self {
        static SPACES: AtomicU32 = AtomicU32::new(0);
        lab::prepare();
        let namespace = format!("test-{}-{}", std::process::id(), SPACES.fetch_add(1, Ordering::Relaxed));
        send("POST", "/api/v1/namespaces", &json!({"metadata": {"name": namespace}})).unwrap();
        report::include(&namespace);
        until(
            "the service account",
            || get(&format!("/api/v1/namespaces/{namespace}/serviceaccounts/default")),
            Value::is_object,
        );
        let shared = TempDir::new().unwrap();
        ["open", "exit"].iter().for_each(|directory| fs::create_dir(shared.path().join(directory)).unwrap());
        fs::write(shared.path().join("starts"), "").unwrap();
        for path in ["", "open", "exit", "starts"] {
            fs::set_permissions(shared.path().join(path), fs::Permissions::from_mode(0o777)).unwrap();
        }
        Self { namespace, shared, _turn: turn }
    }

    /// The API path of `kind` or `kind/name` in this namespace.
    pub fn path(&self, object: &str) -> String {
        let group = match object.split(['/', '?']).next().unwrap() {
            "jobsets" => "/apis/jobset.x-k8s.io/v1alpha2",
            "barriers" | "barrierrecords" => "/apis/jobset-barrier.dev/v1alpha1",
            "trainjobs" | "trainingruntimes" => "/apis/trainer.kubeflow.org/v1alpha1",
            "workloads" => "/apis/kueue.x-k8s.io/v1beta2",
            "jobs" => "/apis/batch/v1",
            "provisioningrequests" => "/apis/autoscaling.x-k8s.io/v1",
            "daemonsets" => "/apis/apps/v1",
            _ => "/api/v1",
        };
        format!("{group}/namespaces/{}/{object}", self.namespace)
    }

    pub fn get(&self, object: &str) -> Value {
        get(&self.path(object))
    }

    pub fn list(&self, kind: &str) -> Vec<Value> {
        list(&self.path(kind))
    }

    #[track_caller]
    pub fn patch(&self, object: &str, patch: Value) {
        send("PATCH", &self.path(object), &patch).unwrap();
    }

    #[track_caller]
    pub fn fail_job(&self, name: &str) {
        self.patch(&format!("jobs/{name}"), json!({"spec": {"activeDeadlineSeconds": 0}}));
    }

    #[track_caller]
    pub fn delete(&self, object: &str) {
        send("DELETE", &self.path(object), &json!({"propagationPolicy": "Background"})).unwrap();
    }

    pub fn kubectl(&self, arguments: &[&str], input: &str) -> Result<String, String> {
        lab::kubectl(&self.namespace, arguments, input)
    }

    /// Labels the namespace, and waits until its JobSets are injected.
    pub fn opt_in(&self, annotations: Value) {
        let patch = json!({"metadata": {"labels": {"jobset-barrier.dev/enabled": "true"}, "annotations": annotations}});
        send("PATCH", &format!("/api/v1/namespaces/{}", self.namespace), &patch).unwrap();
        // The API server matches namespaces against a cache of its own.
        let probe = self.manifest(&JobSet::new([Job::new("w", 1, 1)]).unlabelled().named("probe"));
        until(
            "the opt-in",
            || self.kubectl(&["create", "--dry-run=server", "-oyaml", "-f-"], &probe).unwrap(),
            |out| out.contains("barrier-agent"),
        );
    }

    /// That of its container "main", once the pod's status shows that it has started.
    #[track_caller]
    pub fn log(&self, pod: &str) -> String {
        eventually("the log", || self.kubectl(&["logs", pod, "--container=main"], ""))
    }

    /// `kubectl barrier` in this namespace.
    pub fn plug_in(&self, arguments: &str) -> Command {
        let mut command = crate::programs::program("kubectl-barrier");
        command.args(["-n", &self.namespace]).args(arguments.split(' '));
        command
    }

    /// The same, run by a user who may do all in this namespace and nothing outside.
    pub fn as_tenant(&self, arguments: &str) -> Result<String, String> {
        let _ =
            self.kubectl(&["create", "rolebinding", "ada", "--clusterrole=cluster-admin", "--user=ada"], "");
        eventually("the binding", || self.kubectl(&["get", "pods", "--as=ada"], ""));
        let mut kubeconfig = crate::yaml(&self.kubectl(&["config", "view", "--raw"], "").unwrap());
        kubeconfig["users"][0]["user"]["as"] = "ada".into();
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, kubeconfig.to_string()).unwrap();
        lab::run(self.plug_in(arguments).arg("--kubeconfig").arg(file.path()), "")
    }

    pub fn barrier(&self, arguments: &str) -> Result<String, String> {
        lab::run(&mut self.plug_in(arguments), "")
    }

    /// Waits until `kubectl barrier status` has a line with all of `words`.
    #[track_caller]
    pub fn explains(&self, jobset: &str, words: &[&str]) {
        let has_line = |text: &String| text.lines().any(|line| words.iter().all(|word| line.contains(word)));
        until(
            &format!("{words:?}"),
            || self.barrier(&format!("status {jobset}")).unwrap_or_else(|error| error),
            has_line,
        );
    }

    pub fn manifest(&self, jobset: &JobSet) -> String {
        jobset.0.to_string().replace("\"SHARED\"", &json!(self.shared.path()).to_string())
    }

    #[track_caller]
    pub fn create(&self, jobset: &JobSet) -> Value {
        send("POST", &self.path("jobsets"), &serde_json::from_str(&self.manifest(jobset)).unwrap()).unwrap()
    }

    /// Lets the late pods whose names start with `prefix` go on, and returns when that was.
    pub fn open(&self, prefix: &str) -> Duration {
        let opened = now();
        fs::write(self.shared.path().join("open").join(prefix), "").unwrap();
        opened
    }

    pub fn close(&self, prefix: &str) {
        fs::remove_file(self.shared.path().join("open").join(prefix)).unwrap();
    }

    /// Ends a staying pod's command, or with "all" every one from now on.
    pub fn end(&self, pod: &str, code: u8) {
        fs::write(self.shared.path().join("exit").join(pod), code.to_string()).unwrap();
    }

    /// When the last command that was told to end did so.
    pub fn last_end(&self) -> Duration {
        Duration::from_nanos(fs::read_to_string(self.shared.path().join("ended")).unwrap().parse().unwrap())
    }

    /// From now on, checks and staying commands fail there.
    pub fn break_node(&self, node: &str) {
        fs::write(self.shared.path().join(format!("faulty-{node}")), "").unwrap();
    }

    /// In the directory that its pods see as `/shared`.
    pub fn file(&self, name: &str) -> PathBuf {
        self.shared.path().join(name)
    }

    /// What its scripts have noted, each after its pod's name.
    pub fn notes(&self) -> Vec<String> {
        fs::read_to_string(self.file("notes")).unwrap_or_default().lines().map(String::from).collect()
    }

    /// Waits for the `count`th note of these words, and fails if there are more. Returns their pods.
    #[track_caller]
    pub fn noted(&self, words: &str, count: usize) -> Vec<String> {
        let pods = |notes: &Vec<String>| {
            Vec::from_iter(notes.iter().filter_map(|note| Some(note.strip_suffix(words)?.trim().to_owned())))
        };
        let notes =
            until(&format!("{count} times {words:?}"), || self.notes(), |notes| pods(notes).len() >= count);
        assert_eq!(pods(&notes).len(), count, "{words}: {notes:#?}");
        pods(&notes)
    }

    /// In order of time.
    pub fn starts(&self) -> Vec<Start> {
        let text = fs::read_to_string(self.shared.path().join("starts")).unwrap();
        let mut starts: Vec<_> =
            text.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(Start::parse).collect();
        starts.sort_by_key(Start::time);
        starts
    }

    /// Waits for the `count`th start, and fails if there are more.
    #[track_caller]
    pub fn started(&self, count: usize) -> Vec<Start> {
        let starts = until(&format!("{count} starts"), || self.starts(), |starts| starts.len() >= count);
        assert_eq!(starts.len(), count, "{starts:#?}");
        starts
    }

    /// Waits for all `size` commands of `round`, and returns them by rank.
    #[track_caller]
    pub fn round(&self, round: u32, size: usize) -> Vec<Start> {
        let of_round = || {
            Vec::from_iter(self.starts().into_iter().filter(|it| it["BARRIER_ROUND"] == round.to_string()))
        };
        let mut starts = until(&format!("round {round}"), of_round, |starts| starts.len() >= size);
        assert_eq!(starts.len(), size, "{starts:#?}");
        starts.sort_by_key(|start| start["BARRIER_RANK"].to_owned());
        starts
    }

    /// Opens a door, and checks that this starts `count` more commands and that none ran before it.
    #[track_caller]
    pub fn open_to_start(&self, prefix: &str, earlier: usize, count: usize) -> Vec<Start> {
        self.started(earlier);
        let opened = self.open(prefix);
        let starts = self.started(earlier + count).split_off(earlier);
        assert!(starts.iter().all(|start| start.time() > opened), "a command started early: {starts:#?}");
        starts
    }

    #[track_caller]
    pub fn status_of(
        &self,
        jobset: &str,
        what: &str,
        wanted: impl Fn(&BarrierStatus) -> bool,
    ) -> BarrierStatus {
        let look = || serde_json::from_value(self.get(&format!("barriers/{jobset}"))["status"].clone()).ok();
        until(what, look, |status: &Option<BarrierStatus>| status.as_ref().is_some_and(&wanted)).unwrap()
    }

    #[track_caller]
    pub fn status(&self, what: &str, wanted: impl Fn(&BarrierStatus) -> bool) -> BarrierStatus {
        self.status_of("train", what, wanted)
    }

    #[track_caller]
    pub fn phase(&self, phase: Phase) -> BarrierStatus {
        self.status(&format!("the phase {phase:?}"), |status| status.phase == phase)
    }

    #[track_caller]
    pub fn waiting(&self, arrived: i32, expected: i32) -> BarrierStatus {
        let wanted = (Phase::Waiting, arrived, expected);
        self.status(&format!("{arrived} of {expected} to wait"), |status| {
            (status.phase, status.arrived, status.expected) == wanted
        })
    }

    /// Waits until the history has `count` rounds that have ended, and returns those.
    #[track_caller]
    pub fn ended_rounds(&self, count: usize) -> Vec<Round> {
        let ended = |status: &BarrierStatus| {
            Vec::from_iter(status.history.iter().filter(|it| it.ended.is_some()).cloned())
        };
        ended(&self.status(&format!("{count} rounds to end"), |status| ended(status).len() >= count))
    }

    /// Waits for the condition Healthy to have this status and reason, and returns its message.
    #[track_caller]
    pub fn health(&self, holds: &str, reason: &str) -> String {
        let find = |status: &BarrierStatus| {
            let wanted = ["Healthy", holds, reason];
            status.conditions.iter().find(|it| [&it.type_, &it.status, &it.reason] == wanted).cloned()
        };
        find(&self.status(&format!("Healthy={holds} for {reason}"), |status| find(status).is_some()))
            .unwrap()
            .message
    }

    /// Waits for the JobSet to end, which it must as `Completed` or `Failed`, and returns it.
    #[track_caller]
    pub fn ends(&self, jobset: &str, state: &str) -> Value {
        let ended = until(
            "the JobSet to end",
            || self.get(&format!("jobsets/{jobset}")),
            |jobset| jobset["status"]["terminalState"].is_string(),
        );
        assert_eq!(ended["status"]["terminalState"], state, "{}", ended["status"]);
        ended
    }

    /// The pod whose name starts with `prefix` and that is not terminating or finished.
    #[track_caller]
    pub fn pod(&self, prefix: &str) -> Value {
        eventually(&format!("the pod {prefix}"), || {
            self.list("pods").into_iter().find(|pod| name(pod).starts_with(prefix) && is_live(pod)).ok_or(())
        })
    }

    pub fn delete_pod(&self, prefix: &str) {
        self.delete(&format!("pods/{}", name(&self.pod(prefix))));
    }

    #[track_caller]
    pub fn evict(&self, prefix: &str) {
        let pod = self.pod(prefix);
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name(&pod)}});
        send("POST", &self.path(&format!("pods/{}/eviction", name(&pod))), &eviction).unwrap();
    }

    pub fn restarts(&self) -> i64 {
        self.list("pods")
            .iter()
            .flat_map(containers)
            .map(|status| status["restartCount"].as_i64().unwrap())
            .sum()
    }

    /// The messages of the Events of one reason.
    pub fn events(&self, reason: &str) -> Vec<String> {
        let events = self.list(&format!("events?fieldSelector=reason={reason}"));
        events.iter().map(|event| event["message"].as_str().unwrap().to_owned()).collect()
    }

    #[track_caller]
    pub fn event(&self, reason: &str) -> String {
        until(&format!("an Event {reason}"), || self.events(reason), |events| !events.is_empty()).remove(0)
    }
}

impl Drop for Space {
    fn drop(&mut self) {
        report::exclude(&self.namespace);
        // The namespace's controller starts only after some seconds.
        let _ = send("DELETE", &self.path("jobsets"), &Value::Null);
        let _ = send("DELETE", &format!("/api/v1/namespaces/{}", self.namespace), &Value::Null);
    }
}

impl Start {
    pub fn parse(line: &str) -> Self {
        Self(
            line.trim_end()
                .split('\t')
                .filter_map(|field| field.split_once('='))
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
        )
    }

    /// Since the Unix epoch.
    pub fn time(&self) -> Duration {
        Duration::from_nanos(self["nanos"].parse().unwrap())
    }
}

impl std::ops::Index<&str> for Start {
    type Output = str;

    #[track_caller]
    fn index(&self, key: &str) -> &str {
        self.0.get(key).unwrap_or_else(|| panic!("no {key} in {self:#?}"))
    }
}

/// Creates the JobSet in one space, and its control without the label in another.
pub fn both_ways(jobset: &JobSet) -> [Space; 2] {
    let ours = Space::new();
    let control = ours.sibling();
    ours.create(jobset);
    control.create(&jobset.clone().unlabelled());
    [ours, control]
}

/// What the commands saw in `BARRIER_<variable>`, sorted.
#[track_caller]
pub fn learnt(starts: &[Start], variable: &str) -> Vec<u32> {
    let mut values: Vec<_> =
        starts.iter().map(|start| start[&format!("BARRIER_{variable}")].parse().unwrap()).collect();
    values.sort_unstable();
    values
}

/// The pods that the commands ran in, sorted.
pub fn pods_of(starts: &[Start]) -> Vec<&str> {
    let mut pods: Vec<_> = starts.iter().map(|start| &start["POD"]).collect();
    pods.sort_unstable();
    pods
}

pub fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

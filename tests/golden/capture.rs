//! `tests/run golden DIRECTORY`: has the last released commit store one of everything, and writes that down.

use std::{fs, path::PathBuf};

use barrier_kube::api::barrier::Phase;
use barrier_tests::{
    jobset::{Job, JobSet, MODES},
    lab::{self, PRODUCT},
    nodes::Nodes,
    placement::{by_pool, pools},
    released::{self, Released},
    space::{Space, Start},
    until, yaml,
};
use serde_json::{Value, json};

struct Files(PathBuf);

fn main() {
    let files = Files(std::env::args().nth(1).expect("name a directory").into());
    fs::create_dir(&files.0).expect("golden files never change: name a new directory");
    let space = Space::alone();
    let released = Released::install(&released::commits().pop().unwrap());

    injected_jobsets(&files, &space);
    a_released_gang(&files, &space.sibling());
    an_aborted_gang(&files, &space.sibling(), &released);
    a_gang_that_has_restarted_in_place(&files, &space.sibling());
    a_hung_gang(&files, &space.sibling());
    claims_and_a_queue(&files, &space.sibling());

    let mut secret =
        yaml(&lab::kubectl(PRODUCT, &["get", "secret/jobset-barrier-ca", "-oyaml"], "").unwrap());
    secret["data"]["tls.key"] = json!("");
    files.write("ca-secret", &serde_saphyr::to_string(&secret).unwrap());
}

/// `kubectl apply` leaves each one's original manifest in an annotation.
fn injected_jobsets(files: &Files, space: &Space) {
    for mode in MODES {
        let jobset =
            JobSet::new([Job::new("w", 2, 3)]).named(mode).setting("mode", mode).spec("suspend: true");
        // Not the space's manifest, which has a path of the host.
        space.kubectl(&["apply", "-f-"], &jobset.0.to_string().replace("SHARED", "/shared")).unwrap();
        files.save(&format!("jobset-{mode}"), space, &format!("jobset/{mode}"));
    }
}

/// Two slices of two pods. The pod of rank 3 is replaced, which makes a second round.
fn a_released_gang(files: &Files, space: &Space) {
    space.create(&JobSet::new([Job::new("w", 2, 2).staying()]).setting("rejoin", "alone"));
    space.started(4);
    space.delete_pod("train-w-1-1");
    let starts = space.started(5);
    space.status("round 2", |status| (status.phase, status.gangs[0].round) == (Phase::Released, 2));
    files.save("barrier-released", space, "barrier/train");
    files.save("record-released", space, &record(space));
    files.save("agents-config-map", space, "configmap/jobset-barrier");
    files.save_identities("record-released-uids", space, &starts);
}

fn an_aborted_gang(files: &Files, space: &Space, released: &Released) {
    space.create(&JobSet::one_late());
    space.waiting(1, 2);
    space.status("the cause", |status| status.message.contains("in an init container"));
    files.save("barrier-waiting", space, "barrier/train");
    files.save_identities("record-aborted-uids", space, &[]);
    released.barrier(space, "abort train --reason=drill").unwrap();
    space.ends("train", "Failed");
    space.status("the last update", |status| status.conditions.iter().any(|it| it.type_ == "JobSetEnded"));
    files.save("barrier-aborted", space, "barrier/train");
    files.save("record-aborted", space, &record(space));
}

/// Rank 1 crashes twice, which also makes its node a suspect.
fn a_gang_that_has_restarted_in_place(files: &Files, space: &Space) {
    let jobset = JobSet::new([Job::new("w", 1, 2).staying().pod("restartPolicy: Never")]).in_place();
    let suspended = jobset.clone().named("in-place").spec("suspend: true");
    space.kubectl(&["apply", "-f-"], &suspended.0.to_string().replace("SHARED", "/shared")).unwrap();
    files.save("jobset-in-place", space, "jobset/in-place");
    space.delete("jobsets/in-place");
    until("its record to go", || space.list("barrierrecords"), Vec::is_empty);

    space.create(&jobset);
    let starts = space.started(2);
    let second = starts.iter().find(|start| &start["BARRIER_RANK"] == "1").unwrap();
    for started in [4, 6] {
        space.end(&second["POD"], 3);
        space.started(started);
    }
    space.status("round 3", |status| (status.phase, status.history.len()) == (Phase::Released, 3));
    files.save("barrier-restarted", space, "barrier/train");
    files.save("record-restarted", space, &record(space));
    files.save_identities("record-restarted-uids", space, &starts);
}

fn a_hung_gang(files: &Files, space: &Space) {
    let job = Job::new("w", 1, 1).staying().env("TALK", "1");
    space.create(&JobSet::new([job]).setting("progress-timeout", "4s").setting("progress-pattern", "^step$"));
    let starts = space.started(1);
    files.save_identities("record-hung-uids", space, &starts);
    until("some progress", || space.log(&starts[0]["POD"]), |log| log.contains("step"));
    space.open("quiet");
    space.ends("train", "Failed");
    files.save("record-hung", space, &record(space));
}

fn claims_and_a_queue(files: &Files, space: &Space) {
    let nodes = Nodes::new(space);
    let ours = nodes.bare("a", 2).remove(0);
    space.create(&by_pool(&nodes, 1).named("placed"));
    pools(space, &nodes, "placed", 2);

    let by_selector = nodes.bare("b", 2).remove(0);
    let annotations = "metadata: {annotations: {alpha.jobset.sigs.k8s.io/exclusive-topology: pool, \
        alpha.jobset.sigs.k8s.io/node-selector: 'true'}}";
    space.create(&JobSet::new([nodes.host(Job::new("w", 1, 2), 1)]).named("selector").with(annotations));
    pools(space, &nodes, "selector", 2);

    space.create(&JobSet::new([Job::new("w", 1, 1).staying()]).named("running"));
    space.started(1);
    let stuck = Job::new("stuck", 1, 1).pod(
        "affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: \
         [{topologyKey: pool, labelSelector: {matchLabels: {is: absent}}}]}}",
    );
    space.create(&JobSet::new([Job::new("w", 1, 1), stuck]).named("yielded").setting("admission", "strict"));
    until("a yield", || lab::get(lab::LEDGER).to_string(), |ledger| ledger.contains("lastYield"));
    files.save("ledger", space, "barrierledger/jobset-barrier");

    space.create(&by_pool(&nodes, 1).named("queued"));
    space.status_of("queued", "its place", |status| status.message.contains("domains by pool"));
    files.save("barrier-queued", space, "barrier/queued");
    files.save("barrier-placed", space, "barrier/placed");
    files.save("node-claimed", space, &format!("node/{ours}"));
    files.save("node-claimed-by-selector", space, &format!("node/{by_selector}"));
}

fn record(space: &Space) -> String {
    format!("barrierrecord/{}", lab::name(&space.list("barrierrecords")[0]))
}

impl Files {
    fn save(&self, file: &str, space: &Space, object: &str) {
        self.write(file, &space.kubectl(&["get", object, "-oyaml"], "").unwrap());
    }

    /// A record holds only fingerprints, so a test needs the UIDs that they stand for.
    fn save_identities(&self, file: &str, space: &Space, starts: &[Start]) {
        let job = |job: &Value| (lab::name(job).to_owned(), job["metadata"]["uid"].clone());
        let pod = |start: &Start| {
            let pod = space.get(&format!("pods/{}", &start["POD"]));
            let seat = start["POD"].rsplit_once('-').unwrap().0.to_owned();
            (seat, json!({"uid": pod["metadata"]["uid"], "address": &start["POD_IP"]}))
        };
        // A replacement starts later, and so takes its predecessor's place in the map.
        let (jobs, pods): (Value, Value) =
            (space.list("jobs").iter().map(job).collect(), starts.iter().map(pod).collect());
        self.write(file, &serde_saphyr::to_string(&json!({"jobs": jobs, "pods": pods})).unwrap());
    }

    fn write(&self, file: &str, text: &str) {
        fs::write(self.0.join(format!("{file}.yaml")), text).unwrap();
    }
}

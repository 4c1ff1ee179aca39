//! Other certificates, other ways to install, and uninstalling.

use std::process::Command;

use barrier_tests::{
    certificates::supply_certificate,
    checkout, eventually,
    history::is_bound,
    jobset::{Job, JobSet},
    lab::{self, PRODUCT, get, kubectl, lab, list, run, send},
    nodes::{Nodes, node},
    placement::{OWNER, TAINT, await_placeholders, by_pool, pools},
    space::{Space, learnt},
    until,
};
use serde_json::{Value, json};

/// Until it is dropped, nobody may read the API server's signing keys.
struct HiddenKeys(Value);

const DISCOVERY: &str =
    "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/system:service-account-issuer-discovery";

impl HiddenKeys {
    fn hide() -> Self {
        let hidden = Self(get(DISCOVERY)["subjects"].clone());
        send("PATCH", DISCOVERY, &json!({"subjects": []})).unwrap();
        let role = format!("/apis/rbac.authorization.k8s.io/v1/clusterroles/{PRODUCT}");
        let rules = get(&role)["rules"].as_array().unwrap().clone();
        let rules: Value = rules.into_iter().filter(|rule| rule["nonResourceURLs"].is_null()).collect();
        send("PATCH", &role, &json!({"rules": rules})).unwrap();
        hidden
    }
}

impl Drop for HiddenKeys {
    fn drop(&mut self) {
        let _ = send("PATCH", DISCOVERY, &json!({"subjects": self.0}));
    }
}

#[test]
fn a_supplied_certificate_is_renewed_with_no_restart_and_tokens_are_reviewed_where_keys_are_hidden() {
    let space = Space::alone();
    let _restore = lab::Restore;
    supply_certificate(90);
    lab::upgrade("tls.secretName=supplied,image.pullSecrets={agents},networkPolicy.enabled=true");
    let _hidden = HiddenKeys::hide();
    space.patch("serviceaccounts/default", json!({"imagePullSecrets": [{"name": "accounts"}]}));
    space.create(&JobSet::one_late());
    space.waiting(1, 2);
    assert_eq!(
        space.pod("train-early")["spec"]["imagePullSecrets"],
        json!([{"name": "accounts"}, {"name": "agents"}])
    );
    assert!(lab::metric(&lab::leader(), "api_writes_total{resource=\"tokenreviews\"}") >= Some(1.0));

    let (servers, ca) = (lab::servers(), supply_certificate(90));
    for server in &servers {
        let connect = [
            "s_client",
            "-connect",
            &format!("{}:7600", server["status"]["podIP"].as_str().unwrap()),
            "-verify_return_error",
            "-CAfile",
        ]
        .map(str::to_owned);
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), &ca).unwrap();
        eventually("the new certificate", || {
            run(Command::new("openssl").args(&connect).arg(file.path()), "")
        });
    }
    space.open_to_start("train", 0, 2);
    space.create(&JobSet::new([Job::new("w", 1, 1)]).named("later"));
    space.ends("later", "Completed");
    let lives = |servers: &[Value]| {
        servers
            .iter()
            .map(|server| server["status"]["containerStatuses"][0]["containerID"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!((lives(&lab::servers()), space.restarts()), (lives(&servers), 0));
}

/// Runs a JobSet on a coordinator of its own, and deletes both.
fn run_dedicated(space: &Space, image: &str) {
    let inject = format!("inject --dedicated -f - --agent-image={image}");
    let manifests = run(&mut space.plug_in(&inject), &space.manifest(&JobSet::one_late())).unwrap();
    // Other scenarios' nodes come and go.
    let manifests = manifests.replace(
        "      enableServiceLinks:",
        "      nodeSelector: {pool: shared}\n      enableServiceLinks:",
    );
    space.kubectl(&["apply", "-f-"], &manifests).unwrap();
    space.waiting(1, 2);
    assert_eq!(learnt(&space.open_to_start("train", 0, 2), "RANK"), [0, 1]);
    space.event("Released");
    assert!(
        space.list("events?fieldSelector=reason=Released")[0]["reportingInstance"]
            .as_str()
            .unwrap()
            .starts_with("train-barrier-")
    );
    assert!(space.get("configmaps/jobset-barrier").is_null());

    space.kubectl(&["delete", "-f-"], &manifests).unwrap();
    let left = || {
        space.kubectl(&["get", "secrets,leases,configmaps,barriers,barrierrecords", "-oname"], "").unwrap()
    };
    until("all that it made to go", left, |left| !left.contains("train"));
}

#[test]
fn a_dedicated_server_runs_its_jobset_beside_the_clusters_own() {
    run_dedicated(&Space::new(), &lab::image());
}

fn await_no_retiring_server() {
    let kinds =
        "deployments,pods,services,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings";
    let left = || kubectl(PRODUCT, &["get", kinds, "-oname"], "").unwrap();
    until("the retiring server to go", left, |left| !left.contains("retiring"));
}

/// As when its namespace is deleted, no server retires.
fn clean_up_after_the_server_is_deleted(space: &Space, nodes: &Nodes, unmarked: &[Value]) {
    space.create(&by_pool(nodes, 1));
    pools(space, nodes, "train", 2);
    space.create(&by_pool(nodes, 1).named("queued"));
    space.explains("queued", &["with no domain"]);
    assert!(space.barrier("clean-up").unwrap_err().contains("still installed"));
    kubectl(PRODUCT, &["delete", "deployment", PRODUCT, "--cascade=foreground"], "").unwrap();
    space.patch("jobs/train-w-0", json!({"metadata": {"finalizers": ["jobset-barrier.dev/parked"]}}));

    let report = space.barrier("clean-up").unwrap();
    assert!(report.starts_with("cleared 2 nodes, 2 pods, 1 Jobs and 1 webhook"), "{report}");
    assert!(report.contains(&format!("{}/queued", space.namespace)), "{report}");
    assert_eq!((&nodes.marks()[..], get(lab::WEBHOOKS)), (unmarked, Value::Null));
    assert!(space.list("pods").iter().all(|pod| pod["spec"]["schedulingGates"].is_null()));
    assert_eq!(space.get("jobs/train-w-0")["metadata"]["finalizers"], Value::Null);
    assert!(space.barrier("clean-up").unwrap().starts_with("cleared 0 nodes, 0 pods, 0 Jobs and 0 webhook"));
}

#[test]
fn an_uninstall_gives_all_back_and_strands_no_jobset_and_the_rendered_manifests_install() {
    let space = Space::alone();
    let (placed, nodes, image) = (space.sibling(), Nodes::new(&space), lab::image());
    nodes.bare("a", 2);
    let unmarked = nodes.marks();
    placed.create(&by_pool(&nodes, 1));
    pools(&placed, &nodes, "train", 2);
    placed.create(&by_pool(&nodes, 1).named("queued"));
    placed.explains("queued", &["with no domain"]);
    await_placeholders(&placed, 2);
    space.create(&JobSet::one_late().spec("failurePolicy: {maxRestarts: 1}"));
    space.waiting(1, 2);

    run(Command::new("helm").args(["uninstall", PRODUCT, "--namespace", PRODUCT]), "").unwrap();
    await_placeholders(&placed, 0);
    until("the marks to go", || nodes.marks(), |marks| *marks == unmarked);
    until(
        "the gates to go",
        || placed.list("pods"),
        |pods| pods.iter().all(|pod| pod["spec"]["schedulingGates"].is_null()),
    );
    assert_eq!(placed.list("pods").iter().filter(|pod| is_bound(pod)).count(), 2);
    let report = space.barrier("doctor").unwrap_err();
    assert!(
        report.contains("being uninstalled") && report.contains(&format!("{}/queued", placed.namespace)),
        "{report}"
    );
    space.open_to_start("train", 0, 2);
    assert_eq!(space.restarts(), 0);
    space.fail_job("train-early-0");
    assert_eq!(learnt(&space.started(4), "ROUND"), [1, 1, 2, 2]);

    space.end("all", 0);
    ["train", "queued"].iter().for_each(|name| placed.delete(&format!("jobsets/{name}")));
    await_no_retiring_server();
    assert!(
        list("/apis/batch/v1/jobs")
            .iter()
            .all(|job| !job["metadata"]["finalizers"].to_string().contains(PRODUCT))
    );
    run_dedicated(&space.sibling(), &image);

    let rendered = |verb: &str, file: &str| {
        let text = std::fs::read_to_string(checkout("deploy/manifests").join(file)).unwrap();
        kubectl(
            PRODUCT,
            &Vec::from_iter(verb.split(' ').chain(["-f-"])),
            &text.replace(&format!("{PRODUCT}:{}", env!("CARGO_PKG_VERSION")), &image),
        )
        .unwrap();
    };
    rendered("apply", "install/server.yaml");
    lab::await_rollout();
    let last = space.sibling();
    last.create(&JobSet::one_late());
    last.waiting(1, 2);
    clean_up_after_the_server_is_deleted(&space.sibling(), &nodes, &unmarked);
    rendered("delete --ignore-not-found", "install/server.yaml");
    rendered("apply", "retiring.yaml");
    kubectl(PRODUCT, &["rollout", "status", "deployment/jobset-barrier-retiring"], "").unwrap();

    // A new installation takes over from the retiring server.
    lab(&["chart"]);
    await_no_retiring_server();
    lab::await_servers(2);
    last.open_to_start("train", 0, 2);
}

#[test]
fn the_taint_changes_its_key_under_a_placed_jobset_whose_pods_still_get_in() {
    let space = Space::alone();
    let nodes = Nodes::new(&space);
    let name = nodes.bare("a", 2).remove(0);
    space.create(&by_pool(&nodes, 1));
    pools(&space, &nodes, "train", 2);
    let keys = || {
        Vec::from_iter(
            node(&name)["spec"]["taints"].as_array().unwrap().iter().map(|taint| taint["key"].clone()),
        )
    };
    assert_eq!(keys(), ["theirs", TAINT]);

    lab::upgrade("placement.statusTaint=false");
    until("the other key", keys, |keys| *keys == ["theirs", OWNER]);
    space.delete_pod("train-w-0-0");
    pools(&space, &nodes, "train", 2);
    space.delete("jobsets/train");
    until("the taint to go", keys, |keys| *keys == ["theirs"]);
    lab(&["chart"]);
    lab::await_rollout();
}

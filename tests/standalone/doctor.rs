//! `kubectl barrier doctor` and `version` on a cluster that the lab cannot be: too old, and with no JobSet.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
};

use barrier_tests::{lab::run, programs::program};
use serde_json::json;

/// Runs the plug-in against an API server that has a version and nothing else.
fn on_empty_cluster(version: &'static str, verb: &str) -> Result<String, String> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let kubeconfig = json!({
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    });
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let (status, body) = match head.first().is_some_and(|line| line.starts_with("GET /version")) {
                true => (200, json!({"gitVersion": version})),
                false => (404, json!({"status": "Failure", "reason": "NotFound", "code": 404})),
            };
            let _ = write!(stream, "HTTP/1.1 {status} -\r\nconnection: close\r\n\r\n{body}");
        }
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, kubeconfig.to_string()).unwrap();
    let mut command = program("kubectl-barrier");
    for proxy in ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"] {
        command.env_remove(proxy);
    }
    run(command.args([verb, "--kubeconfig"]).arg(file.path()), "")
}

#[test]
fn an_old_cluster_with_nothing_installed_gets_a_fix_for_each_lack() {
    let report = on_empty_cluster("v1.29.15-eks-1", "doctor").unwrap_err();
    let words = report.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        "FAIL Kubernetes v1.29.15-eks-1 is too old fix: upgrade to 1.30 or later",
        "FAIL JobSet jobset.x-k8s.io/v1alpha2 is not served fix: install JobSet 0.9 or later",
        "has no Deployment jobset-barrier fix: install the chart",
        "3 failed, 0 warned, 0 skipped",
    ] {
        assert!(words.contains(expected), "{expected:?} is not in:\n{report}");
    }
    let report = on_empty_cluster("v1.30.0+k3s1\x1b[2J", "doctor").unwrap_err();
    assert!(report.starts_with("ok    Kubernetes   v1.30.0+k3s1\\u{1b}[2J\n"), "{report}");
}

#[test]
fn the_plug_ins_version_shows_with_no_server() {
    let own = concat!("Client: ", env!("CARGO_PKG_VERSION"), "\n");
    assert_eq!(run(program("kubectl-barrier").args(["version", "--client"]), "").unwrap(), own);
    let output = on_empty_cluster("v1.34.3", "version").unwrap_err();
    assert!(output.starts_with(own) && output.contains("no server leads"), "{output}");
}

//! A real Prometheus, with the alerts and the dashboard as the chart renders them.

use std::{fs, process::Command};

use barrier_tests::{
    jobset::{Job, JobSet},
    lab::{self, PRODUCT, run},
    programs::Process,
    space::{Space, now},
    until,
};
use serde_json::{Value, json};

/// In the lab's own network namespace.
const ADDRESS: &str = "127.0.0.1:9090";

/// Each series' labels and value. NaN is no data.
fn query(expression: &str) -> Vec<(Value, f64)> {
    let mut promtool = Command::new("promtool");
    promtool.args(["query", "instant", "--format=json", &format!("http://{ADDRESS}"), expression]);
    let series: Vec<Value> =
        run(&mut promtool, "").map_or(Vec::new(), |text| serde_json::from_str(&text).unwrap());
    let sample = |series: &Value| {
        (series["metric"].clone(), series["value"][1].as_str().unwrap().parse::<f64>().unwrap())
    };
    series.iter().map(sample).filter(|(_, value)| !value.is_nan()).collect()
}

#[track_caller]
fn await_value(expression: &str, wanted: f64) {
    until(expression, || query(expression), |series| matches!(series[..], [(_, value)] if value == wanted));
}

/// What a ServiceMonitor selects. Debian's Prometheus is built without discovery for Kubernetes.
fn targets(monitor: &Value) -> Vec<String> {
    let labels = monitor["selector"]["matchLabels"].as_object().unwrap().iter();
    let selector: Vec<_> = labels.map(|(key, value)| format!("{key}={}", value.as_str().unwrap())).collect();
    let look = || {
        let endpoints = lab::list(&format!(
            "/api/v1/namespaces/{PRODUCT}/endpoints?labelSelector={}",
            selector.join(",")
        ));
        endpoints[0]["subsets"][0].clone()
    };
    let subset = until("both replicas' addresses", look, |subset| subset["addresses"][1].is_object());
    let port = subset["ports"]
        .as_array()
        .unwrap()
        .iter()
        .find(|port| port["name"] == monitor["endpoints"][0]["port"]);
    let target = |address: &Value| format!("{}:{}", address["ip"].as_str().unwrap(), port.unwrap()["port"]);
    subset["addresses"].as_array().unwrap().iter().map(target).collect()
}

#[test]
fn every_query_of_the_dashboard_has_data_and_an_outage_fires_its_alert() {
    let space = Space::alone();
    let values = "monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.dashboard=true";
    let rendered = lab::render(&["--show-only", "templates/monitoring.yaml", "--set", values]).unwrap();
    let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered).unwrap();
    let object = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap();

    let endpoint = &object("ServiceMonitor")["spec"]["endpoints"][0];
    let [secret, key] =
        ["name", "key"].map(|it| endpoint["authorization"]["credentials"][it].as_str().unwrap());
    let template = format!("--template={{{{.data.{key} | base64decode}}}}");
    let token = lab::kubectl(PRODUCT, &["get", "secret", secret, &template], "").unwrap();
    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": [{"job_name": PRODUCT, "file_sd_configs": [{"files": ["targets.json"]}],
            "authorization": {"credentials": token}, "honor_labels": endpoint["honorLabels"]}],
    });
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("prometheus.yml"), config.to_string()).unwrap();
    fs::write(directory.path().join("rules.yaml"), object("PrometheusRule")["spec"].to_string()).unwrap();
    let discover = || {
        let groups = json!([{"targets": targets(&object("ServiceMonitor")["spec"]), "labels": {"namespace": PRODUCT}}]);
        fs::write(directory.path().join("targets.json"), groups.to_string()).unwrap();
    };
    discover();
    let flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address", ADDRESS];
    let prometheus = Process::spawn(Command::new("prometheus").args(flags).current_dir(&directory));
    prometheus.says("Server is ready");
    await_value("sum(up)", 2.0);
    await_value("sum(jobset_barrier_leader)", 1.0);

    space.create(&JobSet::one_late());
    space.waiting(1, 2);
    space.open_to_start("train", 0, 2);
    space.create(&JobSet::one_late().named("held"));
    await_value(r#"sum(jobset_barrier_missing_seats{cause="InitRunning"})"#, 1.0);

    let watched = Job::new("w", 1, 1).staying().env("TALK", "1");
    space.create(&JobSet::new([watched]).named("watched").in_place().setting("progress-timeout", "10m"));
    let of_watched = |metric: &str, more: &str| {
        format!(
            r#"jobset_barrier_jobset_{metric}{{namespace="{}", name="watched", {more}}}"#,
            space.namespace
        )
    };
    await_value(&of_watched("seconds_since_progress", ""), 0.0);
    let node = space.pod("watched-w")["spec"]["nodeName"].as_str().unwrap().to_owned();
    space.barrier(&format!("restart watched --avoid {node}")).unwrap();
    await_value(&format!(r#"jobset_barrier_node_avoided_by_jobsets{{node="{node}"}}"#), 1.0);
    await_value(&of_watched("restarts", r#"cause="Restarted""#), 1.0);
    until("it to run again", || query(&of_watched("seconds", r#"state="Running""#)), |it| it[0].1 > 5.0);
    let quiet = space.open("quiet");
    let pause = of_watched("seconds_since_progress", "");
    let pause =
        until("a pause", || query(&pause), |it| it.first().is_some_and(|(_, seconds)| *seconds > 30.0))[0].1;
    assert!(((now() - quiet).as_secs_f64() - pause).abs() < 3.0, "{pause}");
    let age = |jobset: &Value| {
        jobset["metadata"]["creationTimestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()
    };
    let age = now().as_secs_f64() - age(&space.get("jobsets/watched")).as_second() as f64;
    assert!((query(&format!("sum({})", of_watched("seconds", "")))[0].1 - age).abs() < 2.0);

    let dashboard: Value =
        serde_json::from_str(object("ConfigMap")["data"]["jobset-barrier.json"].as_str().unwrap()).unwrap();
    for target in
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let expression =
            target["expr"].as_str().unwrap().replace("$__rate_interval", "5m").replace("$__range", "1h");
        until(&expression, || query(&expression), |series| !series.is_empty());
    }
    assert_eq!(query(r#"ALERTS{alertstate="firing"}"#), []);

    let outage = lab::Outage::begin();
    let alert = |state: &str| format!(r#"ALERTS{{alertname="JobSetBarrierNoLeader", alertstate="{state}"}}"#);
    await_value(&alert("pending"), 1.0);
    await_value(&alert("firing"), 1.0);
    drop(outage);
    discover();
    until("the alert to end", || query(&alert("firing")), Vec::is_empty);
}

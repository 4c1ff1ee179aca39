//! What a failed scenario prints about its namespaces.

use std::{cell::RefCell, panic, sync::Once};

use serde_json::{Value, json};

use crate::lab::kubectl;

thread_local! {
    /// Those of the scenario that runs on this thread.
    static NAMESPACES: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// Has a panic on this thread describe `namespace`. A hook does that, because unwinding removes the
/// scenario's nodes and mends its faults, which changes what there is to see.
pub fn include(namespace: &str) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print_message = panic::take_hook();
        panic::set_hook(Box::new(move |failure| {
            print_message(failure);
            NAMESPACES.take().iter().for_each(|namespace| describe(namespace));
        }));
    });
    NAMESPACES.with_borrow_mut(|namespaces| namespaces.push(namespace.to_owned()));
}

pub fn exclude(namespace: &str) {
    NAMESPACES.with_borrow_mut(|namespaces| namespaces.retain(|other| other != namespace));
}

/// Must not panic, also while the API server is down: a panic in the hook aborts every scenario.
fn describe(namespace: &str) {
    let ask = |arguments: &str| {
        let arguments: Vec<_> = arguments.split(' ').chain(["--request-timeout=10s"]).collect();
        kubectl(namespace, &arguments, "").unwrap_or_else(|error| error)
    };
    let print = |title: &str, text: String| eprintln!("---- {namespace}: {title}\n{text}");
    let objects = ask("get jobsets,barriers,jobs,pods -owide");
    // Reading the logs of a benchmark's thousands of pods would take hours.
    if objects.lines().filter(|line| line.starts_with("pod/")).count() >= 100 {
        return;
    }
    print("objects", objects);
    print("Barriers", each(&ask("get barriers -ojson"), barrier));
    print("nodes", each(&ask("get nodes -ojson"), |node| marks(node, namespace)));
    print("ledger", each(&ask("get barrierledgers -ojson"), |ledger| entries(ledger, namespace)));
    print("warnings", ask("events --types=Warning"));
    print("logs", ask("logs --all-containers --prefix --ignore-errors --tail=8 --selector=job-name"));
}

/// What `pick` takes from each item of a list, as YAML, or else kubectl's complaint.
fn each(list: &str, pick: impl Fn(&Value) -> Option<Value>) -> String {
    let Ok(list) = serde_json::from_str::<Value>(list) else { return list.to_owned() };
    let picked: Vec<_> = list["items"].as_array().into_iter().flatten().filter_map(pick).collect();
    serde_saphyr::to_string(&picked).unwrap_or_else(|error| error.to_string())
}

fn barrier(barrier: &Value) -> Option<Value> {
    Some(json!({"name": barrier["metadata"]["name"], "spec": barrier["spec"], "status": barrier["status"]}))
}

/// For a node that the scenario made, or that one of its JobSets has claimed.
fn marks(node: &Value, namespace: &str) -> Option<Value> {
    let metadata = &node["metadata"];
    let claimed_by = metadata["annotations"]["jobset-barrier.dev/claimed-by"].as_str().unwrap_or_default();
    let is_concerned = metadata["name"].as_str()?.contains(&format!("{namespace}-"))
        || claimed_by.starts_with(&format!("{namespace}/"));
    is_concerned.then(|| {
        json!({
            "name": metadata["name"],
            "labels": metadata["labels"],
            "annotations": metadata["annotations"],
            "taints": node["spec"]["taints"],
        })
    })
}

fn entries(ledger: &Value, namespace: &str) -> Option<Value> {
    let prefix = format!("{namespace}/");
    let all = ledger["spec"]["jobSets"].as_array().into_iter().flatten();
    let own: Vec<_> =
        all.filter(|entry| entry["name"].as_str().is_some_and(|name| name.starts_with(&prefix))).collect();
    Some(json!({"epoch": ledger["spec"]["epoch"], "jobSets": own}))
}

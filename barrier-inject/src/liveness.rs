//! Puts the agent in front of a liveness probe, so that it passes while no command runs.

use barrier_core::pod_files::{AGENT, POD_IP};
use serde_json::{Value, json};

use crate::{
    json::{items, remove, set},
    words::unexpanded,
};

const VERB: &str = "live";
/// Carries a probe that is no command, so that it can be put back. The agent ignores it.
const ORIGINAL: &str = "--was=";

/// The words that go before the probe's own command, if it has one. The error is what the probe is, if the
/// agent cannot make it.
pub fn wrapper(container: &Value, container_flag: String) -> Result<Vec<Value>, &'static str> {
    let probe = &container["livenessProbe"];
    let Some(kind) =
        ["exec", "httpGet", "tcpSocket", "grpc"].into_iter().find(|kind| probe[kind].is_object())
    else {
        return Ok(Vec::new());
    };
    let handler = &probe[kind];
    let text = |value: &Value| unexpanded(value.as_str().unwrap_or_default());
    let delay = probe["initialDelaySeconds"].as_u64().unwrap_or_default();
    let mut words = vec![AGENT.into(), VERB.into(), container_flag, format!("--after={delay}")];
    match kind {
        "exec" => {}
        "grpc" => return Err("a gRPC liveness probe"),
        _ if handler["scheme"] == "HTTPS" => return Err("an HTTPS liveness probe"),
        _ => {
            let named = items(container, "ports").iter().find(|port| port["name"] == handler["port"]);
            let port = named.map_or(&handler["port"], |port| &port["containerPort"]).as_u64();
            words
                .push(format!("--port={}", port.ok_or("a liveness probe for a port that it does not list")?));
            words.push(format!("--host={}", text(&handler["host"])));
            words.extend((kind == "httpGet").then(|| format!("--path={}", text(&handler["path"]))));
            let headers = items(handler, "httpHeaders").iter();
            words.extend(headers.map(|it| format!("--header={}: {}", text(&it["name"]), text(&it["value"]))));
            words.push(format!("{ORIGINAL}{}", json!({kind: handler})));
        }
    }
    Ok(words.into_iter().chain(["--".into()]).map(Value::from).collect())
}

/// A probe with no host goes to the pod's address, which the agent reads from this variable.
pub fn address_variable(wrapper: &[Value]) -> Option<Value> {
    let variable = || json!({"name": POD_IP, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}});
    wrapper.contains(&"--host=".into()).then(variable)
}

/// Takes the wrapper out of the container's probe.
pub fn take(container: &mut Value) -> Vec<Value> {
    let Some(probe) = container.get_mut("livenessProbe") else { return Vec::new() };
    let command = items(&probe["exec"], "command").to_vec();
    let is_wrapped = command.starts_with(&[AGENT.into(), VERB.into()]);
    let Some(dashes) = command.iter().position(|word| word == "--").filter(|_| is_wrapped) else {
        return Vec::new();
    };
    let (wrapper, own) = command.split_at(dashes + 1);
    match original(wrapper) {
        Some((kind, handler)) => {
            remove(probe, "exec");
            // A server-side apply leaves the user's beside ours.
            if probe[&kind].is_null() {
                set(probe, &kind, handler);
            }
        }
        None => set(&mut probe["exec"], "command", own.into()),
    }
    wrapper.to_vec()
}

/// A probe that is no longer the one that was wrapped stays, so that JobSet refuses the change.
pub fn add(wrapper: Vec<Value>, container: &mut Value) {
    let Some(probe) = container.get_mut("livenessProbe").filter(|_| !wrapper.is_empty()) else { return };
    match original(&wrapper) {
        Some((kind, handler)) if probe[&kind] == handler => drop(remove(probe, &kind)),
        None if probe["exec"].is_object() => {}
        _ => return,
    }
    let command: Value =
        wrapper.into_iter().chain(items(&probe["exec"], "command").iter().cloned()).collect();
    set(probe, "exec", json!({"command": command}));
}

fn original(wrapper: &[Value]) -> Option<(String, Value)> {
    let text = wrapper.iter().find_map(|word| word.as_str()?.strip_prefix(ORIGINAL))?;
    serde_json::from_str::<serde_json::Map<_, _>>(text).ok()?.into_iter().next()
}

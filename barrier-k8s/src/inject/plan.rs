//! Chooses what to add to a pod.

use std::{collections::BTreeSet, time::Duration};

use barrier_core::{
    admission::Policy,
    pod_files::{self, AGENT, AUDIENCE, CONFIG_DIR, STATE_DIR},
    text::quoted,
};
use serde_json::{Value, json};

use super::{
    Installation,
    additions::{
        AGENT_IN_IMAGE, Additions, CONFIG_VOLUME, ContainerAdditions, STATE_VOLUME, names_our_volume,
    },
    json::{append, items, set},
    liveness, resources,
};
use crate::{
    api::names::{
        CONFIG_MAP, GATE_CONTAINER, ONCE, PREFLIGHT_CONTAINER, SCHEDULING_GATE, SUPERVISE, upstream,
    },
    workload::settings::{Mode, Settings},
};

/// `pod` is a pod spec with no injection.
pub fn plan(
    pod: &Value,
    settings: &Settings,
    installation: &Installation,
    config_map: &str,
) -> Result<Additions, String> {
    let containers = items(pod, "containers");
    let mode = match (settings.mode, containers.iter().find_map(obstacle_to_exec)) {
        (Mode::Skip, _) => return Ok(Additions::default()),
        _ if containers.is_empty() => return Err("its pod template has no containers".into()),
        _ if items(pod, "volumes").iter().any(names_our_volume) => {
            return Err(format!(
                "the volume names {STATE_VOLUME} and {CONFIG_VOLUME} are needed for the agent: rename yours"
            ));
        }
        (Mode::Sidecar | Mode::Init, _) if settings.framework.is_some() => {
            return Err(
                "framework exports variables, which only mode exec can: remove one of the two settings"
                    .into(),
            );
        }
        (Mode::Sidecar | Mode::Init, _) if let Some(key) = settings.needs_exec() => {
            return Err(format!(
                "{key} needs the agent as the command's parent, which it is only in mode exec: remove one of the two settings"
            ));
        }
        (_, Some(obstacle)) if let Some(key) = settings.needs_exec() => {
            let default = if key == "restart" { "recreate" } else { "none" };
            return Err(format!(
                "{key} needs mode exec, which cannot work, as {obstacle}: change that, or set {key} to {default}"
            ));
        }
        (Mode::Exec, Some(obstacle)) => {
            return Err(format!("mode exec cannot work, as {obstacle}: use mode sidecar"));
        }
        (Mode::Auto, Some(_)) => Mode::Sidecar,
        (Mode::Auto, None) => Mode::Exec,
        (chosen, _) => chosen,
    };

    let mut init_containers = vec![from_agent_image(
        pod,
        installation,
        "jobset-barrier-install",
        json!([AGENT_IN_IMAGE, "install"]),
    )];
    if let Some(command) = &settings.preflight {
        if pod["nodeName"].as_str().is_some_and(|node| !node.is_empty()) {
            return Err(
                "a pod that has a nodeName cannot leave a node that fails preflight: remove one of the two"
                    .into(),
            );
        }
        init_containers.push(preflight(&containers[0], command, settings.preflight_timeout()));
    }
    if mode != Mode::Exec {
        init_containers.extend(pre_pulls(pod));
        init_containers.push(gate(pod, installation, mode));
    }
    let containers = containers
        .iter()
        .map(|container| for_main_container(container, mode, settings))
        .collect::<Result<_, _>>()?;
    // A pod that names its node never meets the scheduler, and may have no gate. A dedicated server lifts none.
    let is_gated = config_map == CONFIG_MAP
        && (settings.admission != Policy::Off
            || settings.topology().is_some()
            || settings.provisioning_class.is_some()
            || settings.preflight.is_some())
        && pod["nodeName"].as_str().is_none_or(str::is_empty);
    let scheduling_gates = Vec::from_iter(is_gated.then(|| json!({"name": SCHEDULING_GATE})));
    Ok(Additions {
        init_containers,
        volumes: volumes(config_map),
        scheduling_gates,
        containers,
        pull_secrets: pull_secrets(pod, installation),
    })
}

pub fn service_account(pod: &Value) -> &str {
    let mut named = ["serviceAccountName", "serviceAccount"].into_iter().filter_map(|key| pod[key].as_str());
    named.find(|name| !name.is_empty()).unwrap_or("default")
}

fn pull_secrets(pod: &Value, installation: &Installation) -> Vec<String> {
    let own = items(pod, "imagePullSecrets");
    let inherited = installation.account_secrets.get(service_account(pod)).filter(|_| own.is_empty());
    let wanted = inherited.into_iter().flatten().chain(&installation.pull_secrets);
    let missing = wanted.filter(|name| own.iter().all(|secret| secret["name"] != **name));
    missing.cloned().collect::<BTreeSet<_>>().into_iter().collect()
}

fn obstacle_to_exec(container: &Value) -> Option<String> {
    let obstacle = if items(container, "command").is_empty() {
        "has no command"
    } else if !container["startupProbe"].is_null() {
        "has a startup probe, which would run while it is held"
    } else if !container["lifecycle"]["postStart"].is_null() {
        "has a postStart hook, which would run while it is held"
    } else {
        return None;
    };
    Some(format!("container {} {obstacle}", quoted(name(container))))
}

fn for_main_container(
    container: &Value,
    mode: Mode,
    settings: &Settings,
) -> Result<ContainerAdditions, String> {
    let mut additions = ContainerAdditions {
        name: container["name"].clone(),
        wrapper: Vec::new(),
        startup_probe: None,
        liveness_wrapper: Vec::new(),
        mounts: mounts(),
    };
    if mode == Mode::Exec {
        additions.wrapper = wrapper(name(container), settings).into_iter().map(Value::from).collect();
        // A probe's delay counts from the container's start, so the wait would use it up.
        let delays =
            ["livenessProbe", "readinessProbe"].map(|probe| container[probe]["initialDelaySeconds"].as_u64());
        let delay = delays.into_iter().max().flatten().filter(|&seconds| seconds > 0);
        additions.startup_probe = Some(release_probe(AGENT, name(container), delay));
    }
    if settings.restarts_in_place {
        additions.liveness_wrapper = liveness::wrapper(container, container_flag(name(container))).map_err(|probe| {
            format!(
                "container {} has {probe}, which the agent cannot pause between rounds: make it an exec, tcpSocket or plain httpGet probe, or set restart to recreate",
                quoted(name(container))
            )
        })?;
    }
    Ok(additions)
}

fn wrapper(container: &str, settings: &Settings) -> Vec<String> {
    let verb = if settings.is_supervised() { SUPERVISE } else { "exec" };
    let mut words = vec![AGENT.into(), verb.into(), container_flag(container)];
    words.extend(settings.framework.map(|framework| format!("--framework={}", framework.name())));
    if settings.restarts_in_place {
        words.push(format!("--restart-grace={}ms", settings.restart_grace().as_millis()));
    } else if settings.is_supervised() {
        words.push(ONCE.into());
    }
    if let Some(timeout) = settings.progress_timeout {
        words.push(format!("--progress-timeout={}ms", timeout.as_millis()));
        let pattern = settings.progress_pattern.as_deref().map(unexpanded);
        words.extend(pattern.map(|pattern| format!("--progress-pattern={pattern}")));
    }
    words.push("--".into());
    words
}

/// The kubelet would expand `$(NAME)` and halve `$$`.
pub(super) fn unexpanded(word: &str) -> String {
    word.replace('$', "$$")
}

/// The kubelet pulls a main image only after the gate opens, unless an init container needs it first.
fn pre_pulls(pod: &Value) -> Vec<Value> {
    let mut pulls: Vec<Value> = Vec::new();
    for container in items(pod, "containers") {
        let image = &container["image"];
        // `auto` stands for an image that Istio fills in.
        if image.is_null() || image == "auto" || pulls.iter().any(|pull| pull["image"] == *image) {
            continue;
        }
        let name = format!("jobset-barrier-pull-{}", pulls.len());
        let mut pull = helper(pod, &name, image, &container["imagePullPolicy"], json!([AGENT, "noop"]));
        // The image's own user may be root, or have no number: run it as its container does.
        for key in ["runAsUser", "runAsGroup", "runAsNonRoot"] {
            if let Some(value) = container["securityContext"].get(key) {
                set(&mut pull["securityContext"], key, value.clone());
            }
        }
        pulls.push(pull);
    }
    pulls
}

/// It sees what `first` will. The devices of an init container pass on to the main ones, so the pod asks for no more.
fn preflight(first: &Value, command: &str, timeout: Duration) -> Value {
    let limit = format!("--limit={}ms", timeout.as_millis());
    let command =
        json!([AGENT, "preflight", container_flag(PREFLIGHT_CONTAINER), limit, "--", unexpanded(command)]);
    let mut check = json!({"name": PREFLIGHT_CONTAINER, "command": command});
    let inherited = [
        "image",
        "imagePullPolicy",
        "env",
        "envFrom",
        "workingDir",
        "resources",
        "securityContext",
        "volumeMounts",
        "volumeDevices",
    ];
    for key in inherited.into_iter().filter(|&key| !first[key].is_null()) {
        set(&mut check, key, first[key].clone());
    }
    append(&mut check, "volumeMounts", mounts());
    check
}

fn gate(pod: &Value, installation: &Installation, mode: Mode) -> Value {
    let verb = if mode == Mode::Sidecar { "sidecar" } else { "wait" };
    let mut gate = from_agent_image(
        pod,
        installation,
        GATE_CONTAINER,
        json!([AGENT_IN_IMAGE, verb, container_flag(GATE_CONTAINER)]),
    );
    if mode == Mode::Sidecar {
        gate["restartPolicy"] = json!("Always");
        gate["startupProbe"] = release_probe(AGENT_IN_IMAGE, GATE_CONTAINER, None);
        gate["resources"] = resources::for_sidecar(pod);
    }
    gate
}

fn from_agent_image(pod: &Value, installation: &Installation, name: &str, command: Value) -> Value {
    let mut container =
        helper(pod, name, &json!(installation.image), &json!(installation.pull_policy), command);
    // The image's user is not root, but the pod's choice overrides it.
    if pod["securityContext"]["runAsUser"] != 0 {
        container["securityContext"]["runAsNonRoot"] = json!(true);
    }
    container
}

/// A container of ours, which passes the `restricted` Pod Security level wherever the pod does.
fn helper(pod: &Value, name: &str, image: &Value, pull_policy: &Value, command: Value) -> Value {
    let mut container = json!({
        "name": name,
        "image": image,
        "command": command,
        "resources": resources::for_init_container(pod),
        "volumeMounts": mounts(),
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": true,
        },
    });
    if pod["securityContext"]["seccompProfile"].is_null() {
        container["securityContext"]["seccompProfile"] = json!({"type": "RuntimeDefault"});
    }
    if !pull_policy.is_null() {
        container["imagePullPolicy"] = pull_policy.clone();
    }
    container
}

/// Stays open until the release, and never gives up: a failed startup probe would spend a restart.
fn release_probe(program: &str, container: &str, delay: Option<u64>) -> Value {
    let mut command = vec![program.to_owned(), "probe".to_owned(), container_flag(container)];
    command.extend(delay.map(|seconds| format!("--after={seconds}")));
    json!({"exec": {"command": command}, "periodSeconds": 1, "timeoutSeconds": 660, "failureThreshold": i32::MAX})
}

fn volumes(config_map: &str) -> Vec<Value> {
    let label =
        |path, label| json!({"path": path, "fieldRef": {"fieldPath": format!("metadata.labels['{label}']")}});
    let sources = json!([
        {"serviceAccountToken": {"audience": AUDIENCE, "expirationSeconds": 3600, "path": pod_files::TOKEN}},
        {"configMap": {"name": config_map}},
        {"downwardAPI": {"items": [label(pod_files::JOBSET, upstream::JOBSET_NAME), label(pod_files::JOBSET_UID, upstream::JOBSET_UID)]}},
    ]);
    vec![
        json!({"name": STATE_VOLUME, "emptyDir": {}}),
        json!({"name": CONFIG_VOLUME, "projected": {"sources": sources}}),
    ]
}

fn mounts() -> Vec<Value> {
    vec![
        json!({"name": STATE_VOLUME, "mountPath": STATE_DIR}),
        json!({"name": CONFIG_VOLUME, "mountPath": CONFIG_DIR, "readOnly": true}),
    ]
}

fn container_flag(name: &str) -> String {
    format!("--container={name}")
}

fn name(container: &Value) -> &str {
    container["name"].as_str().unwrap_or_default()
}

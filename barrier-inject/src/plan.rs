//! Chooses what to add to a pod.

use std::{collections::BTreeSet, time::Duration};

use barrier_core::{
    pod_files::{AGENT, ENV_FILE},
    restart,
    text::quoted,
    time::LONGEST_WAIT,
};
use barrier_kube::{
    admission::Policy,
    api::{
        jobset::JobSet,
        names::{ONCE, SCHEDULING_GATE, SUPERVISE, TERMINATION_GRACE},
    },
    workload::settings::{Mode, Settings},
};
use serde_json::{Value, json};

use crate::{
    additions::{Additions, CONFIG_VOLUME, ContainerAdditions, LISTED, STATE_VOLUME, names_our_volume},
    helpers::Helpers,
    json::items,
    liveness,
    model::{Installation, Warnings},
    peers::Peers,
    resources,
    size::AddedBytes,
    volumes::{self, ReadOnly},
    words::{container_flag, framework_flag, release_probe, unexpanded},
};

/// A kubelet gives a container this long from SIGTERM to SIGKILL, even if its pod asks for less.
const SHORTEST_GRACE: Duration = Duration::from_secs(2);

/// How a pod is held.
enum Gate {
    Exec,
    Init,
    /// As `Init`, for commands that get the variables all the same.
    InitForExec,
    Sidecar(resources::Sidecar),
}

/// `pod` is the pod spec of the JobSet's `number`th ReplicatedJob, with no injection.
pub fn plan(
    pod: &Value,
    settings: &Settings,
    installation: &Installation,
    (jobset, number): (&JobSet, usize),
    size: &mut AddedBytes,
) -> Result<(Additions, Warnings), String> {
    if settings.mode == Mode::Skip {
        return Ok(Default::default());
    }
    let read_only = ReadOnly::of(pod);
    check(pod, settings, &read_only)?;
    let mut gate = choose_gate(pod, settings, installation, &read_only)?;
    let mut warnings = Vec::new();
    let before = hold_early(pod, settings, (jobset, number), &mut gate, &mut warnings);

    let mut containers = Vec::new();
    for container in items(pod, "containers") {
        if let Some(obstacle) = read_only.obstacle(container) {
            warnings.push(format!(
                "container {} {obstacle}: it is held, but has neither {ENV_FILE} nor named barriers",
                quoted(name(container))
            ));
            continue;
        }
        let added = for_main_container(pod, container, &gate, settings)?;
        size.count(
            [&added.wrapper, &added.liveness_wrapper, &added.env, &added.mounts].into_iter().flatten(),
        )?;
        containers.push(added);
    }

    let helpers = Helpers::new(pod, installation);
    let preflight = settings.preflight.as_ref().map(|it| helpers.preflight(it, settings.preflight_timeout()));
    let gate = match gate {
        Gate::Exec => None,
        Gate::Init | Gate::InitForExec => Some(helpers.init_gate(settings.framework)),
        Gate::Sidecar(resources::Sidecar { resources, excess, .. }) => {
            warnings.extend((!excess.is_empty()).then(|| {
                format!(
                    "a LimitRange makes the sidecar add {} to each pod: mode init adds nothing",
                    excess.join(" and ")
                )
            }));
            Some(helpers.sidecar_gate(resources))
        }
    };
    let pre_pulls = gate.is_some().then(|| helpers.pre_pulls()).into_iter().flatten();
    let mut init_containers: Vec<Value> = Vec::new();
    for helper in [helpers.install()].into_iter().chain(preflight).chain(pre_pulls).chain(gate) {
        size.count([&helper])?;
        init_containers.push(helper);
    }
    let ours: BTreeSet<_> = init_containers.iter().map(name).collect();
    let mut theirs = items(pod, "initContainers").iter().chain(items(pod, "containers")).map(name);
    if let Some(taken) = theirs.find(|it| ours.contains(it)) {
        return Err(format!("the container name {taken} is needed for the agent: rename yours"));
    }

    // A pod that names its node never meets the scheduler, and may have no gate. A dedicated server lifts none.
    let is_gated = !jobset.is_dedicated()
        && (settings.admission != Policy::Off
            || settings.topology().is_some()
            || settings.provisioning_class.is_some()
            || settings.preflight.is_some()
            || settings.spares > 0
            || settings.restarts_in_place)
        && !has_node(pod);
    let volumes = volumes::ours(&jobset.config_map());
    size.count(&volumes)?;
    let additions = Additions {
        init_containers,
        before,
        volumes,
        scheduling_gates: Vec::from_iter(is_gated.then(|| json!({"name": SCHEDULING_GATE}))),
        containers,
        pull_secrets: pull_secrets(pod, installation),
        listed: LISTED.into(),
    };
    Ok((additions, warnings))
}

fn check(pod: &Value, settings: &Settings, read_only: &ReadOnly) -> Result<(), String> {
    let Some(first) = items(pod, "containers").first() else {
        return Err("its pod template has no containers".into());
    };
    if items(pod, "volumes").iter().any(names_our_volume) {
        return Err(format!(
            "the volume names {STATE_VOLUME} and {CONFIG_VOLUME} are needed for the agent: rename yours"
        ));
    }
    if [&pod["os"]["name"], &pod["nodeSelector"]["kubernetes.io/os"]].iter().any(|os| *os == "windows") {
        return Err("the agent does not run on Windows: set its mode to skip".into());
    }
    if settings.preflight.is_none() {
        return Ok(());
    }
    if has_node(pod) {
        return Err(
            "a pod that has a nodeName cannot leave a node that fails preflight: remove one of the two"
                .into(),
        );
    }
    read_only.obstacle(first).map_or(Ok(()), |obstacle| {
        Err(format!(
            "preflight cannot work, as container {} {obstacle}: change that, or set preflight to none",
            quoted(name(first))
        ))
    })
}

fn choose_gate(
    pod: &Value,
    settings: &Settings,
    installation: &Installation,
    read_only: &ReadOnly,
) -> Result<Gate, String> {
    let sidecar = || resources::for_sidecar(pod, &installation.limit_ranges);
    let obstacle = items(pod, "containers").iter().find_map(|it| obstacle_to_exec(it, read_only));
    match (settings.mode, obstacle) {
        (Mode::Sidecar | Mode::Init, _) if settings.framework.is_some() => {
            Err("framework exports variables, which only mode exec can: remove one of the two settings"
                .into())
        }
        (Mode::Sidecar | Mode::Init, _) if let Some(key) = settings.needs_exec() => Err(format!(
            "{key} needs the agent as the command's parent, which it is only in mode exec: remove one of the two settings"
        )),
        (_, Some(obstacle)) if let Some(key) = settings.needs_exec() => {
            let default = if key == "restart" { "recreate" } else { "none" };
            Err(format!(
                "{key} needs mode exec, which cannot work, as {obstacle}: change that, or set {key} to {default}"
            ))
        }
        (Mode::Exec, Some(obstacle)) => {
            Err(format!("mode exec cannot work, as {obstacle}: use mode sidecar"))
        }
        (Mode::Sidecar, _) => sidecar()
            .map(Gate::Sidecar)
            .map_err(|why| format!("a sidecar cannot be added, as {why}: use mode init")),
        (Mode::Init, _) => Ok(Gate::Init),
        // A pod that asks for more may no longer fit its node or its quota.
        (_, Some(_)) => Ok(sidecar().ok().filter(|it| it.is_free).map_or(Gate::Init, Gate::Sidecar)),
        (_, None) => Ok(Gate::Exec),
    }
}

/// An init container that waits for a held peer would wait for ever, so the pod is held before it. Returns its name.
fn hold_early(
    pod: &Value,
    settings: &Settings,
    (jobset, number): (&JobSet, usize),
    gate: &mut Gate,
    warnings: &mut Warnings,
) -> Option<Value> {
    let ordinary: Vec<_> =
        items(pod, "initContainers").iter().filter(|it| it["restartPolicy"] != "Always").collect();
    let peers = ordinary.first().map(|_| Peers::of(jobset, number))?;
    let (container, peer) = ordinary.into_iter().find_map(|it| Some((it, peers.named_by(it)?)))?;
    let found = format!("init container {} names a pod of {}", quoted(name(container)), quoted(peer));
    // A check may need what a later init container prepares.
    let is_last = items(pod, "initContainers").last() == Some(container);
    if settings.is_supervised() || (settings.preflight.is_some() && !is_last) {
        warnings.push(format!(
            "{found}. If it waits for that pod's command it hangs, as a pod that is supervised or has a preflight check is held only after it: wait in the main container instead"
        ));
        return None;
    }
    warnings.push(format!(
        "{found}, so the pod is held before it, and its commands may start later than their peers'"
    ));
    match gate {
        Gate::Exec => *gate = Gate::InitForExec,
        // A sidecar's requests would be added to those of the init containers after it.
        Gate::Sidecar(_) if settings.mode != Mode::Sidecar => *gate = Gate::Init,
        _ => {}
    }
    Some(container["name"].clone())
}

fn has_node(pod: &Value) -> bool {
    pod["nodeName"].as_str().is_some_and(|node| !node.is_empty())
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

fn obstacle_to_exec(container: &Value, read_only: &ReadOnly) -> Option<String> {
    let mount = read_only.obstacle(container);
    let obstacle = if items(container, "command").is_empty() {
        "has no command"
    } else if !container["startupProbe"].is_null() {
        "has a startup probe, which would run while it is held"
    } else if !container["lifecycle"]["postStart"].is_null() {
        "has a postStart hook, which would run while it is held"
    } else {
        mount.as_deref()?
    };
    Some(format!("container {} {obstacle}", quoted(name(container))))
}

fn for_main_container(
    pod: &Value,
    container: &Value,
    gate: &Gate,
    settings: &Settings,
) -> Result<ContainerAdditions, String> {
    let mut additions = ContainerAdditions {
        name: container["name"].clone(),
        wrapper: Vec::new(),
        startup_probe: None,
        liveness_wrapper: Vec::new(),
        env: Vec::new(),
        mounts: volumes::mounts(),
    };
    if let Gate::InitForExec = gate {
        let framework = settings.framework.map(framework_flag);
        let words = [AGENT.into(), "export".into(), container_flag(name(container))];
        additions.wrapper =
            words.into_iter().chain(framework).chain(["--".into()]).map(Value::from).collect();
    }
    if let Gate::Exec = gate {
        additions.wrapper = wrapper(pod, container, settings).into_iter().map(Value::from).collect();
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
        additions.env.extend(liveness::address_variable(&additions.liveness_wrapper));
    }
    Ok(additions)
}

fn termination_grace(pod: &Value) -> Duration {
    let seconds = pod["terminationGracePeriodSeconds"].as_u64();
    seconds.map_or(restart::TERMINATION_GRACE, Duration::from_secs).clamp(SHORTEST_GRACE, LONGEST_WAIT)
}

fn wrapper(pod: &Value, container: &Value, settings: &Settings) -> Vec<String> {
    let verb = if settings.is_supervised() { SUPERVISE } else { "exec" };
    let mut words = vec![AGENT.into(), verb.into(), container_flag(name(container))];
    words.extend(settings.framework.map(framework_flag));
    if settings.is_supervised() {
        words.push(format!("{TERMINATION_GRACE}{}s", termination_grace(pod).as_secs()));
        words.extend((!settings.restarts_in_place).then(|| ONCE.into()));
        // A hook that only sleeps tells the command nothing.
        let has_hook =
            ["exec", "httpGet"].iter().any(|kind| container["lifecycle"]["preStop"][kind].is_object());
        words.extend(has_hook.then(|| "--has-pre-stop-hook".into()));
    }
    if let Some(timeout) = settings.progress_timeout {
        words.push(format!("--progress-timeout={}ms", timeout.as_millis()));
        let pattern = settings.progress_pattern.as_deref().map(unexpanded);
        words.extend(pattern.map(|pattern| format!("--progress-pattern={pattern}")));
        words.extend(settings.on_hang.as_deref().map(|line| format!("--on-hang={}", unexpanded(line))));
    }
    // The check is written for the first container's image.
    let checks_node = settings.restarts_in_place && name(container) == name(&pod["containers"][0]);
    if let Some(check) = settings.preflight.as_ref().filter(|_| checks_node) {
        words.push(format!("--preflight={}", unexpanded(check)));
        words.push(format!("--preflight-limit={}ms", settings.preflight_timeout().as_millis()));
    }
    words.push("--".into());
    words
}

fn name(container: &Value) -> &str {
    container["name"].as_str().unwrap_or_default()
}

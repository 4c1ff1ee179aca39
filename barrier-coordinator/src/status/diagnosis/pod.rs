//! Why one pod holds no seat.

use std::{sync::Arc, time::Duration};

use barrier_core::Time;
use barrier_kube::api::{
    cause::Cause,
    names::{GATE_CONTAINER, PORT},
    pod::{Container, ContainerStatus, Pod, Terminated},
    time::from_api,
};

use super::model::{Absentee, Surroundings};
use crate::seats::agents::{CONNECT_GRACE, containers, is_agent};

/// A container that has run this long is past its last crash.
const RECOVERED_SECONDS: i64 = 30;
/// An init container that has run this long is worth a word.
const LONG_INIT_SECONDS: i64 = 30;
/// A kubelet that backs off from a pull says so more often than this, even once its Events are throttled.
const LONGEST_SILENCE: Duration = Duration::from_secs(11 * 60);

pub fn cause(absentee: &Absentee, around: &Surroundings) -> (Cause, String) {
    let pod = &*absentee.pod;
    if pod.spec.node_name.is_none() {
        return unbound(pod, around);
    }
    if let Some(trouble) = &absentee.node_trouble {
        return (Cause::NodeNotReady, trouble.clone());
    }
    if absentee.is_stopping {
        return (Cause::Stopping, "its agent has yet to report that no process is left".into());
    }
    if let Some(Err(report)) = pod.preflight() {
        let node = pod.spec.node_name.as_deref().unwrap_or_default();
        return (Cause::PreflightFailed, format!("on node {node} {}", report.trim_end().replace('\n', ": ")));
    }
    // Behind a gate, the main containers are not due yet.
    let mut agent_since = None;
    let obstacle = containers(pod).try_for_each(|(container, is_init)| {
        let status = pod.container_status(&container.name);
        let is_gate = is_init && container.name == GATE_CONTAINER;
        match status.and_then(|status| status.state.running.as_ref()) {
            Some(running) if is_agent(container, is_init) => {
                agent_since = agent_since.max(running.started_at.as_ref().map(|time| time.0.as_second()));
                if is_gate && status.is_some_and(|status| status.started != Some(true)) {
                    Err(None)
                } else {
                    Ok(())
                }
            }
            _ => obstacle(absentee, container, status, is_init, around.now)
                .map_or(Ok(()), |found| Err(Some(found))),
        }
    });
    if let Err(Some(found)) = obstacle {
        return found;
    }
    let ran = agent_since.map_or(0, |since| (around.now.0.as_secs() as i64).saturating_sub(since));
    if absentee.has_given_up {
        (Cause::Crashing, "its container has exited, as the gang is past its restart-limit".into())
    } else if absentee.was_connected {
        (Cause::ConnectionLost, "its agent has stopped answering: check its node and the network".into())
    } else if around.is_settled && ran > CONNECT_GRACE.as_secs() as i64 {
        let advice = format!(
            "see its log, and whether a NetworkPolicy or a service mesh blocks port {PORT} of the coordinator"
        );
        (Cause::NotConnected, advice)
    } else {
        (Cause::Starting, "its agent is about to connect".into())
    }
}

/// Whether one of the user's init containers, or a sidecar that has yet to start, has long held the pod up.
pub fn stays_in_init(pod: &Pod, now: Time) -> bool {
    let mut own = pod.spec.init_containers.iter().filter(|it| !it.name.starts_with(GATE_CONTAINER));
    own.any(|container| {
        let status = pod
            .container_status(&container.name)
            .filter(|it| !container.is_sidecar() || it.started != Some(true));
        let since = status.and_then(|status| status.state.running.as_ref()?.started_at.as_ref());
        since.is_some_and(|since| {
            (now.0.as_secs() as i64).saturating_sub(since.0.as_second()) >= LONG_INIT_SECONDS
        })
    })
}

/// A container's status shows its last pull's error for as long as the next pull runs.
pub fn pulls_again(absentee: &Absentee, now: Time) -> bool {
    let [pulling, failed] = [&absentee.pulling, &absentee.failed]
        .map(|event| event.as_ref()?.last_timestamp.as_ref().map(from_api));
    pulling
        .zip(failed)
        .is_some_and(|(pulling, failed)| pulling > failed || now.since(failed) > LONGEST_SILENCE)
}

/// What became of a pod that the Job controller has not replaced yet.
pub fn fate(pod: &Arc<Pod>) -> (Cause, String) {
    if pod.metadata.deletion_timestamp.is_some() {
        let has_ended = "an earlier pod has ended, and the Job controller replaces it after its back-off";
        return (
            Cause::PodNotCreated,
            if pod.has_finished() { has_ended } else { "an earlier pod is still terminating" }.into(),
        );
    }
    let statuses = [(&pod.status.init_container_statuses, true), (&pod.status.container_statuses, false)];
    let crash = statuses.into_iter().find_map(|(statuses, is_init)| {
        // Our sidecar is stopped because of a failure, and is not its cause.
        let mut theirs = statuses.iter().filter(|status| status.name != GATE_CONTAINER);
        theirs.find_map(|status| {
            Some(crashed(
                &status.name,
                status.state.terminated.as_ref().filter(|end| end.exit_code != 0)?,
                is_init,
            ))
        })
    });
    crash
        .filter(|_| pod.status.message.is_empty())
        .unwrap_or_else(|| (Cause::Crashing, pod.status.message.clone()))
}

fn crashed(container: &str, end: &Terminated, is_init: bool) -> (Cause, String) {
    let cause = if is_init { Cause::InitCrashing } else { Cause::Crashing };
    (cause, format!("container {container} exited with code {} ({})", end.exit_code, end.reason))
}

fn unbound(pod: &Pod, around: &Surroundings) -> (Cause, String) {
    if pod.spec.gate().is_some() {
        let Some(report) = &around.report else {
            return (Cause::Queued, "waiting for the admission queue".into());
        };
        let cause = if report.lacks_domain { Cause::NoDomain } else { Cause::Queued };
        return (cause, report.admission.message.clone());
    }
    if let Some(gate) = pod.spec.scheduling_gates.first() {
        return (Cause::Queued, format!("behind the scheduling gate {}", gate.name));
    }
    let scheduled = pod.status.conditions.iter().find(|condition| condition.kind == "PodScheduled");
    match scheduled.filter(|condition| condition.status == "False" && condition.reason != "SchedulingGated") {
        Some(condition) => (Cause::Unschedulable, condition.message.clone()),
        None => (Cause::Scheduling, format!("no word from {} yet", pod.spec.scheduler_name)),
    }
}

/// `None` if the pod has got past this container.
fn obstacle(
    absentee: &Absentee,
    container: &Container,
    status: Option<&ContainerStatus>,
    is_init: bool,
    now: Time,
) -> Option<(Cause, String)> {
    let name = &container.name;
    let Some(status) = status else {
        let node = absentee.pod.spec.node_name.as_deref().unwrap_or_default();
        return Some((Cause::Starting, format!("no word from the kubelet of {node} yet")));
    };
    let is_done = |status: &ContainerStatus| match &status.state.terminated {
        Some(end) => end.exit_code == 0,
        None if container.is_sidecar() => status.started == Some(true),
        None => !is_init && status.state.running.is_some(),
    };
    if is_done(status) {
        return None;
    }
    let waiting = status.state.waiting.clone().unwrap_or_default();
    let said = || format!("container {name}: {}: {}", waiting.reason, waiting.message);
    let since = status.state.running.as_ref().and_then(|running| running.started_at.as_ref());
    let has_recovered = since.is_some_and(|since| {
        (now.0.as_secs() as i64).saturating_sub(since.0.as_second()) > RECOVERED_SECONDS
    });
    let last_end = status.state.terminated.as_ref().or(status.last_state.terminated.as_ref());
    let crash = last_end.filter(|end| end.exit_code != 0 && !has_recovered);
    Some(match (waiting.reason.as_str(), crash) {
        (reason, _) if reason.contains("Image") || reason == "RegistryUnavailable" => {
            (Cause::ImageError, said())
        }
        (reason, _) if reason.ends_with("Error") => (Cause::ConfigError, said()),
        (_, Some(end)) => crashed(name, end, is_init),
        _ if status.state.running.is_some() => (Cause::InitRunning, format!("container {name} is running")),
        _ => not_created_yet(absentee, name),
    })
}

/// The kubelet reports no status while it mounts or pulls.
fn not_created_yet(absentee: &Absentee, container: &str) -> (Cause, String) {
    let has_sandbox = absentee.pulling.is_some() || absentee.pod.address().is_some();
    // The kubelet starts all the main containers before it reports on any.
    let is_due = |status: &&ContainerStatus| status.state.waiting.is_some();
    let mut due = absentee
        .pod
        .status
        .container_statuses
        .iter()
        .filter(is_due)
        .map(|status| &*status.name)
        .chain([container]);
    match (&absentee.pulling, &absentee.failed_mount) {
        (Some(pulling), _) if due.any(|name| pulling.is_about(name)) => {
            (Cause::Pulling, pulling.message.clone())
        }
        (_, Some(failed)) if !has_sandbox => (Cause::ConfigError, failed.message.clone()),
        _ => (Cause::Starting, format!("container {container} is being created")),
    }
}

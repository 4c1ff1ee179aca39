//! Whether a released pod is lost, and how.

use std::sync::Arc;

use barrier_core::{Time, pod_files::RELEASE_LINE, restart::describe_exit, text::printable};
use barrier_kube::{
    api::{
        history::{LossCause, LostPod},
        node::NodeTrouble,
        pod::{ContainerStatus, Pod, Terminated},
        time::{from_api, to_api},
    },
    workload::layout::SliceId,
};
use kube::ResourceExt;

const MAX_MESSAGE: usize = 200;

pub struct Loss {
    pub slice: SliceId,
    /// The round that last released the pod.
    pub round: u64,
    pub pod: Option<Arc<Pod>>,
    pub lost: LostPod,
}

/// What `pod` shows that `old` did not. `containers` are those that are held.
pub fn between(old: Option<&Pod>, pod: &Pod, containers: &[String], now: Time) -> Option<LostPod> {
    let is_news = |name: &str, end: &Terminated| {
        let before = old.and_then(|old| last_crash(old.container_status(name)?));
        before
            .is_none_or(|before| (&before.finished_at, before.exit_code) != (&end.finished_at, end.exit_code))
    };
    let crashes = containers.iter().filter_map(|name| {
        let end = last_crash(pod.container_status(name)?).filter(|end| is_news(name, end))?;
        Some(crash(pod, name, end, containers.len() > 1, now))
    });
    let first_crash = crashes.min_by_key(|lost| lost.at.clone());
    let Some(removal) = removal(pod, now) else { return first_crash };
    // A command that is told to stop ends with any code that it likes.
    let was_over = old.is_some_and(|old| old.has_finished() || old.deleted_at().is_some());
    first_crash.filter(|crash| crash.at < removal.at).or((!was_over).then_some(removal))
}

/// For a pod that has vanished.
pub fn of_last(pod: &Pod, now: Time) -> Option<LostPod> {
    (!pod.is_over()).then(|| lost(pod, LossCause::Deleted, "was deleted".into(), now))
}

pub fn to_node(pod: &Pod, trouble: &NodeTrouble, now: Time) -> LostPod {
    lost(
        pod,
        LossCause::NodeNotReady,
        format!("is lost, as the node is not ready{}", aside(&trouble.message)),
        now,
    )
}

/// Its container has failed, and its command does not run again yet.
pub fn is_down(status: &ContainerStatus) -> bool {
    last_crash(status).is_some() && status.started != Some(true)
}

fn last_crash(status: &ContainerStatus) -> Option<&Terminated> {
    status
        .state
        .terminated
        .as_ref()
        .or(status.last_state.terminated.as_ref())
        .filter(|end| end.exit_code != 0)
}

fn crash(pod: &Pod, container: &str, end: &Terminated, names_container: bool, now: Time) -> LostPod {
    let (cause, what) = match end.reason.as_str() {
        "OOMKilled" => (LossCause::OutOfMemory, "ran out of memory".into()),
        _ => (LossCause::Exited, describe_exit(end.exit_code)),
    };
    let message = if names_container { format!("{what} in container {container}") } else { what };
    LostPod {
        exit_code: Some(end.exit_code),
        termination_message: after_release(&end.message).into(),
        // A node's clock may be ahead of ours, and nothing is seen before it has happened.
        ..lost(pod, cause, message, end.finished_at.as_ref().map_or(now, from_api).min(now))
    }
}

/// A message that is the end of a container's log begins with the agent's lines about the wait.
fn after_release(message: &str) -> &str {
    let from_release =
        message.rsplit_once(RELEASE_LINE).filter(|(before, _)| before.is_empty() || before.ends_with('\n'));
    from_release.map_or(message, |(_, rest)| rest.split_once('\n').map_or("", |(_, own)| own))
}

/// How it was ended from outside, if it was.
fn removal(pod: &Pod, now: Time) -> Option<LostPod> {
    let by_kubelet = pod.status.phase == "Failed" && !pod.status.reason.is_empty();
    let (cause, what, why) = match pod.disruption().filter(|_| pod.is_over()) {
        Some(condition) => match condition.reason.as_str() {
            "PreemptionByScheduler" => (LossCause::Preempted, "was preempted", &*condition.message),
            "DeletionByPodGC" => (LossCause::NodeNotReady, "went with its node", &*condition.message),
            _ => (LossCause::Evicted, "was evicted", &*condition.message),
        },
        None if by_kubelet => (LossCause::Evicted, "was ended by its kubelet", &*pod.status.message),
        None => pod.deleted_at().map(|_| (LossCause::Deleted, "was deleted", ""))?,
    };
    let ends = pod.status.container_statuses.iter().filter_map(|status| status.state.terminated.as_ref());
    let stopped = ends.filter_map(|end| end.finished_at.as_ref().map(from_api)).min();
    Some(lost(pod, cause, format!("{what}{}", aside(why)), pod.deleted_at().or(stopped).unwrap_or(now)))
}

pub fn lost(pod: &Pod, cause: LossCause, message: String, at: Time) -> LostPod {
    LostPod {
        pod: pod.name_any(),
        node: pod.spec.node_name.clone().unwrap_or_default(),
        rank: None,
        cause: cause.name(),
        exit_code: None,
        message,
        termination_message: String::new(),
        at: to_api(at),
    }
}

fn aside(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!(" ({})", printable(text, MAX_MESSAGE)) }
}

//! What a pod's status says of its agents.

use std::time::Duration;

use barrier_core::pod_files::AGENT;
use barrier_kube::api::{
    names::GATE_CONTAINER,
    pod::{Container, Pod},
};

/// How long an agent may run, or a new leader lead, before a missing connection is worth a word.
pub const CONNECT_GRACE: Duration = Duration::from_secs(10);

/// Whether the kubelet says that one of the pod's agents runs.
pub fn agent_runs(pod: &Pod) -> bool {
    let mut agents = containers(pod).filter(|&(container, is_init)| is_agent(container, is_init));
    agents.any(|(agent, _)| {
        pod.container_status(&agent.name).is_some_and(|status| status.state.running.is_some())
    })
}

/// In the order in which they start, each with whether it is an init container.
pub fn containers(pod: &Pod) -> impl Iterator<Item = (&Container, bool)> {
    let init = pod.spec.init_containers.iter().map(|container| (container, true));
    init.chain(pod.spec.containers.iter().map(|container| (container, false)))
}

pub fn is_agent(container: &Container, is_init: bool) -> bool {
    if is_init {
        container.name == GATE_CONTAINER
    } else {
        container.command.first().is_some_and(|program| program == AGENT)
    }
}

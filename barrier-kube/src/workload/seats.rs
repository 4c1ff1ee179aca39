//! Turns Jobs and pods into the facts that a gang decides on.

use barrier_core::{
    gang::{JobId, JobRun, Life, Presence, Rejoin, SliceSpec},
    pod_files,
};
use kube::ResourceExt;

use crate::api::{
    job::Job,
    jobset::ReplicatedJob,
    names::{GATE_CONTAINER, ONCE, PREFLIGHT_CONTAINER, SUPERVISE, TERMINATION_GRACE},
    pod::{Container, ContainerStatus, Pod, PodSpec},
};

/// How an injected pod template holds its main containers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hold {
    /// The template's containers: a mesh may add more to the pod.
    containers: Vec<String>,
    /// One init container or sidecar holds all the containers. Otherwise each waits as its own entrypoint.
    gated: bool,
    pub has_preflight: bool,
    /// Its agents stay as their commands' parents. Only the template tells, as no setting can change an agent.
    pub is_supervised: bool,
    pub restarts_in_place: bool,
    /// Its agents take `restart-grace` and `progress-timeout` from the coordinator. Those of the first releases do not.
    pub follows_changes: bool,
}

impl Hold {
    pub fn of(template: &PodSpec) -> Option<Self> {
        let [gated, has_preflight] = [GATE_CONTAINER, PREFLIGHT_CONTAINER]
            .map(|name| template.init_containers.iter().any(|container| container.name == name));
        let held = template.containers.iter().filter(|container| {
            gated || container.command.first().is_some_and(|program| program == pod_files::AGENT)
        });
        let has_word = |container: &Container, word: &str| {
            container.command.iter().take_while(|it| *it != "--").any(|it| it.starts_with(word))
        };
        let is_supervised = !gated && held.clone().all(|container| has_word(container, SUPERVISE));
        let restarts_in_place = is_supervised && !held.clone().any(|container| has_word(container, ONCE));
        let follows_changes =
            is_supervised && held.clone().all(|container| has_word(container, TERMINATION_GRACE));
        let containers: Vec<_> = held.map(|container| container.name.clone()).collect();
        (gated || !containers.is_empty()).then_some(Self {
            containers,
            gated,
            has_preflight,
            is_supervised,
            restarts_in_place,
            follows_changes,
        })
    }

    /// The main containers that it holds.
    pub fn containers(&self) -> &[String] {
        &self.containers
    }

    pub fn members(&self) -> usize {
        if self.gated { 1 } else { self.containers.len() }
    }

    /// Which of a seat's members a container is. A seat's only member need not name itself.
    pub fn member(&self, container: &str) -> Option<usize> {
        let is_the_only_one =
            (container.is_empty() && self.members() == 1) || (self.gated && container == GATE_CONTAINER);
        if is_the_only_one {
            return Some(0);
        }
        self.containers.iter().position(|name| name == container).filter(|_| !self.gated)
    }

    /// `None` if the pod, which belongs to `job` and is not over, can hold no seat just now.
    pub fn presence(&self, pod: &Pod, job: &Job) -> Option<Presence> {
        let index = pod.completion_index().filter(|_| job.spec.is_indexed());
        let is_wanted = !job.spec.suspend
            && !job.has_failed()
            && !job.has_succeeded()
            && index.is_none_or(|index| job.needs_index(index));
        let lives: Vec<_> = self.containers.iter().map(|container| life(pod, container)).collect();
        // The kubelet reports the containers' end some time before the pod's.
        let has_ended = lives.iter().all(|life| *life == Life::Ended);
        let is_unchecked = self.has_preflight && pod.preflight() != Some(Ok(()));
        if !is_wanted || has_ended || is_unchecked || pod.spec.node_name.is_none() {
            return None;
        }
        let mut statuses = self.containers.iter().filter_map(|container| pod.container_status(container));
        let restarted_unheld = self.gated && statuses.clone().any(|status| status.restart_count > 0);
        // Init containers may follow the gate, and wait there for a peer that needs this seat to be held.
        let gate_life = match () {
            () if statuses.any(has_run) => Life::Running,
            () if is_past_its_gate(pod) => Life::FirstProcess,
            () => Life::Pending,
        };
        Some(Presence {
            name: pod.name_any().into(),
            index,
            address: pod.address()?,
            lives: if self.gated { vec![gate_life] } else { lives },
            restarted_unheld,
            predates_record: false,
        })
    }
}

/// `job` is the slice's Job of the current attempt, if there is one yet.
pub fn slice_spec(
    name: String,
    template: &ReplicatedJob,
    hold: &Hold,
    rejoin: Rejoin,
    job: Option<&Job>,
) -> SliceSpec {
    let spec = job.map_or(template.job(), |job| &job.spec);
    SliceSpec {
        name,
        group: template.group().to_owned(),
        width: spec.width(),
        wanted: template.wanted(job),
        has_failed_seats: job.is_some_and(|job| job.full_strength() > job.wanted()),
        members_per_seat: hold.members(),
        has_waves: spec.has_waves(),
        rejoin: if hold.restarts_in_place { Rejoin::Gang } else { rejoin },
        job: job.filter(|job| !job.has_succeeded()).map(job_run),
    }
}

fn job_run(job: &Job) -> JobRun {
    let uid = job.uid().unwrap_or_default();
    let started = job.status.start_time.as_ref().map(|time| time.0.as_second()).unwrap_or_default();
    JobRun { job: job.id(), run: JobId::of(format!("{uid}/{started}")) }
}

fn life(pod: &Pod, container: &str) -> Life {
    let Some(status) = pod.container_status(container) else { return Life::Pending };
    let Some(end) = &status.state.terminated else {
        return match status.started {
            Some(true) => Life::Running,
            _ if status.state.running.is_some() && status.restart_count == 0 => Life::FirstProcess,
            _ => Life::Pending,
        };
    };
    if pod.will_restart(container, end.exit_code) { Life::Pending } else { Life::Ended }
}

fn is_past_its_gate(pod: &Pod) -> bool {
    let gate = pod.spec.init_containers.iter().find(|container| container.name == GATE_CONTAINER);
    gate.zip(pod.container_status(GATE_CONTAINER)).is_some_and(|(gate, status)| {
        match &status.state.terminated {
            Some(end) => end.exit_code == 0 && !gate.is_sidecar(),
            None => gate.is_sidecar() && status.started == Some(true),
        }
    })
}

fn has_run(status: &ContainerStatus) -> bool {
    status.state.running.is_some() || status.state.terminated.is_some() || status.restart_count > 0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    fn lives(gated: bool, policy: &str, statuses: [&str; 2]) -> Option<Vec<Life>> {
        let [a, b] = statuses;
        let pod = yaml(&format!(
            "{{spec: {{nodeName: n1, restartPolicy: {policy}}}, status: {{podIP: 10.0.0.1, containerStatuses: [{{name: a, {a}}}, {{name: b, {b}}}]}}}}"
        ));
        Hold { containers: vec!["a".into(), "b".into()], gated, ..Hold::default() }
            .presence(&pod, &Job::default())
            .map(|presence| presence.lives)
    }

    const HELD: &str = "started: false, restartCount: 1, state: {running: {}}";
    const STARTED: &str = "started: true, state: {running: {}}";
    const CRASHED: &str = "state: {terminated: {exitCode: 1}}";

    #[test]
    fn a_container_runs_once_its_startup_probe_has_passed() {
        assert_eq!(lives(false, "Never", [HELD, STARTED]), Some(vec![Life::Pending, Life::Running]));
        assert_eq!(
            lives(false, "Never", ["state: {running: {}}", "state: {}"]),
            Some(vec![Life::FirstProcess, Life::Pending])
        );
    }

    #[test]
    fn a_crashed_container_is_waited_for_only_if_it_will_be_restarted() {
        assert_eq!(lives(false, "OnFailure", [CRASHED, HELD]), Some(vec![Life::Pending, Life::Pending]));
        assert_eq!(lives(false, "Never", [CRASHED, HELD]), Some(vec![Life::Ended, Life::Pending]));
    }

    #[test]
    fn a_container_that_a_rule_will_restart_has_not_ended() {
        for (rules, expected) in [
            ("{action: Restart, exitCodes: {operator: In, values: [1]}}", [Life::Pending, Life::Ended]),
            ("{action: Restart, exitCodes: {operator: NotIn, values: [0]}}", [Life::Pending, Life::Ended]),
            ("{action: Restart, exitCodes: {operator: In, values: [42]}}", [Life::Ended, Life::Ended]),
            (
                "{action: RestartAllContainers, exitCodes: {operator: In, values: [1]}}",
                [Life::Pending, Life::Pending],
            ),
        ] {
            let spec = format!(
                "containers: [{{name: a, restartPolicy: Never, restartPolicyRules: [{rules}]}}, {{name: b}}]"
            );
            let statuses = format!("containerStatuses: [{{name: a, {CRASHED}}}, {{name: b, {CRASHED}}}]");
            let pod = yaml(&format!("{{spec: {{restartPolicy: Never, {spec}}}, status: {{{statuses}}}}}"));
            assert_eq!(["a", "b"].map(|container| life(&pod, container)), expected, "{rules}");
        }
    }

    #[test]
    fn a_pod_whose_containers_have_all_ended_holds_no_seat() {
        assert_eq!(lives(false, "Never", [CRASHED, CRASHED]), None);
        assert_eq!(lives(true, "Never", [CRASHED, CRASHED]), None);
    }

    #[test]
    fn a_pod_that_is_past_its_gate_holds_its_seat_in_a_later_init_container() {
        let hold = Hold { containers: vec!["a".into()], gated: true, ..Hold::default() };
        let life = |state: &str| {
            let status =
                format!("podIP: 10.0.0.1, initContainerStatuses: [{{name: jobset-barrier, {state}}}]");
            let pod = yaml(&format!(
                "{{spec: {{nodeName: n1, initContainers: [{{name: jobset-barrier}}]}}, status: {{{status}}}}}"
            ));
            hold.presence(&pod, &Job::default()).unwrap().lives[0]
        };
        let states = [STARTED, CRASHED, "state: {terminated: {exitCode: 0}}"];
        assert_eq!(states.map(life), [Life::Pending, Life::Pending, Life::FirstProcess]);
    }

    #[test]
    fn a_gated_pod_runs_once_any_main_container_has() {
        assert_eq!(lives(true, "Never", ["state: {}", "state: {}"]), Some(vec![Life::Pending]));
        assert_eq!(lives(true, "Never", [HELD, "state: {}"]), Some(vec![Life::Running]));
    }
}

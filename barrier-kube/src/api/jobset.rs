//! JobSets (`jobset.x-k8s.io/v1alpha2`).

use barrier_core::gang::ExitHandling;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt, api::ObjectMeta};
use serde::Deserialize;

use super::{
    child::Child,
    job::{Condition, Job, JobSpec, count, holds},
    names::{self, upstream},
    pod::{ExitCodes, Pod, PodSpec, PodTemplate, TemplateMeta},
    resource::impl_resource,
    scheduling::Present,
};

/// The `podReplacementPolicy` under which a Job replaces only a pod that has ended.
pub const FAILED_POLICY: &str = "Failed";
const DEFAULT_BACKOFF_LIMIT: u32 = 6;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct JobSet {
    pub metadata: ObjectMeta,
    pub spec: JobSetSpec,
    pub status: JobSetStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", remote = "Self")]
pub struct JobSetSpec {
    /// The user's.
    pub replicated_jobs: Vec<ReplicatedJob>,
    /// Those that injection has added. They are kept apart, as they are in no gang.
    #[serde(skip)]
    pub spares: Vec<ReplicatedJob>,
    pub suspend: bool,
    pub managed_by: Option<String>,
    pub coordinator: Option<CoordinatorPod>,
    pub startup_policy: StartupPolicy,
    pub failure_policy: FailurePolicy,
    pub success_policy: SuccessPolicy,
    pub network: Network,
    /// If set, the JobSet asks for Kubernetes' own gang scheduling.
    pub scheduling: Option<Present>,
    pub active_deadline_seconds: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplicatedJob {
    pub name: String,
    group_name: Option<String>,
    replicas: Option<i32>,
    pub depends_on: Vec<Dependency>,
    pub template: JobTemplate,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default)]
pub struct Dependency {
    pub name: String,
    /// `Ready` or `Complete`.
    pub status: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct JobTemplate {
    pub metadata: TemplateMeta,
    pub spec: JobTemplateSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct JobTemplateSpec {
    #[serde(flatten)]
    pub job: JobSpec,
    pub template: PodTemplate,
    #[serde(rename = "backoffLimit")]
    backoff_limit: Option<i32>,
    #[serde(rename = "backoffLimitPerIndex")]
    backoff_limit_per_index: Option<i32>,
    #[serde(rename = "podFailurePolicy")]
    pub pod_failure_policy: PodFailurePolicy,
    #[serde(rename = "successPolicy")]
    pub success_policy: Option<Present>,
    #[serde(rename = "podReplacementPolicy")]
    pod_replacement_policy: Option<String>,
}

/// When a pod that is deleted gets its replacement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replacement {
    AtOnce,
    /// The user has asked that no two pods of one index ever run together.
    OnceEnded,
    /// Only injection has set that policy, so the coordinator does what the Job would have done.
    ByCoordinator,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PodFailurePolicy {
    rules: Vec<PodFailureRule>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodFailureRule {
    action: String,
    on_exit_codes: Option<ExitCodes>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SuccessPolicy {
    /// `All` or `Any`.
    pub operator: String,
    /// Empty for all of them.
    pub target_replicated_jobs: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CoordinatorPod {
    pub replicated_job: String,
    pub job_index: i64,
    pub pod_index: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StartupPolicy {
    pub startup_policy_order: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FailurePolicy {
    pub restart_strategy: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Network {
    pub subdomain: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct JobSetStatus {
    pub restarts: i32,
    pub conditions: Vec<Condition>,
}

impl<'de> Deserialize<'de> for JobSetSpec {
    fn deserialize<D: serde::Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let mut spec = Self::deserialize(source)?;
        spec.spares = spec.replicated_jobs.extract_if(.., |job| job.spare_for().is_some()).collect();
        // Injection has named all the others only to leave the spares out.
        let targets = &mut spec.success_policy.target_replicated_jobs;
        if !spec.spares.is_empty() && targets.iter().eq(spec.replicated_jobs.iter().map(|job| &job.name)) {
            targets.clear();
        }
        Ok(spec)
    }
}

impl JobSet {
    pub fn is_injected(&self) -> bool {
        self.annotations().contains_key(names::INJECTED)
    }

    /// JobSet's own in-place restart holds its pods, so ours is never added.
    pub fn has_own_barrier(&self) -> bool {
        self.spec.failure_policy.restart_strategy == "InPlaceRestart"
    }

    pub fn is_gated(&self) -> bool {
        self.spec.replicated_jobs.iter().any(|job| job.pod().gate().is_some())
    }

    /// The nodes that lifting the pod's gate has excluded by name. `None` if the pod is of none of its templates.
    pub fn added_exclusions<'a>(&self, pod: &'a Pod) -> Option<Vec<&'a String>> {
        Some(pod.spec.added_exclusions(self.template_of(pod)?.pod()))
    }

    /// Whether lifting the pod's gate has sent it to a spare's node.
    pub fn was_sent_to_a_node(&self, pod: &Pod) -> bool {
        let names_a_node = |spec: &PodSpec| spec.node_selector.contains_key(upstream::HOSTNAME);
        names_a_node(&pod.spec) && self.template_of(pod).is_some_and(|it| !names_a_node(it.pod()))
    }

    fn template_of(&self, pod: &Pod) -> Option<&ReplicatedJob> {
        self.spec.replicated_jobs.iter().find(|it| pod.is_of(&it.name))
    }

    pub fn is_dedicated(&self) -> bool {
        self.annotations().get(names::DEDICATED).is_some_and(|value| value == "true")
    }

    /// A name that an earlier JobSet of the same name did not have.
    pub fn unique_name(&self) -> String {
        let uid: String = self.uid().unwrap_or_default().chars().take(8).collect();
        format!("{}-{uid}", self.name_any())
    }

    /// Metadata for an object that goes when this JobSet does.
    pub fn owned_metadata(&self, name: String) -> ObjectMeta {
        let owner = self.owner_ref(&()).map(|owner| OwnerReference { controller: Some(true), ..owner });
        ObjectMeta {
            name: Some(name),
            namespace: self.namespace(),
            owner_references: owner.map(|owner| vec![owner]),
            ..ObjectMeta::default()
        }
    }

    /// The one that its agents read.
    pub fn config_map(&self) -> String {
        match self.annotations().contains_key(names::USES_OTHER_CONFIG_MAP) {
            _ if self.is_dedicated() => names::dedicated(&self.name_any()),
            true => names::OTHER_CONFIG_MAP.into(),
            false => names::CONFIG_MAP.into(),
        }
    }

    /// Its `Completed` or `Failed` condition.
    pub fn ending(&self) -> Option<&Condition> {
        holds(&self.status.conditions, &["Completed", "Failed"])
    }

    /// The controller that makes its Jobs, if that is not JobSet's own.
    pub fn foreign_manager(&self) -> Option<&str> {
        self.spec.managed_by.as_deref().filter(|manager| *manager != upstream::JOBSET_CONTROLLER)
    }

    /// The DNS name of the pod in `spec.coordinator`.
    pub fn coordinator_host(&self) -> Option<String> {
        let (pod, name) = (self.spec.coordinator.as_ref()?, self.name_any());
        let subdomain =
            self.spec.network.subdomain.as_deref().filter(|subdomain| !subdomain.is_empty()).unwrap_or(&name);
        Some(format!("{name}-{}-{}-{}.{subdomain}", pod.replicated_job, pod.job_index, pod.pod_index))
    }
}

impl PodFailurePolicy {
    pub fn has_fatal_rule(&self) -> bool {
        self.rules.iter().any(|rule| matches!(&*rule.action, "FailJob" | "FailIndex"))
    }

    /// By the first rule that matches this exit.
    pub fn handling(&self, container: &str, code: i32) -> ExitHandling {
        let matches = |codes: &ExitCodes| {
            code != 0
                && codes.matches(code)
                && codes.container_name.as_ref().is_none_or(|name| name == container)
        };
        let rule = self.rules.iter().find(|rule| rule.on_exit_codes.as_ref().is_some_and(matches));
        match rule.map(|rule| rule.action.as_str()) {
            Some("FailJob" | "FailIndex") => ExitHandling::Fatal,
            Some("Ignore") => ExitHandling::Ignored,
            _ => ExitHandling::Counted,
        }
    }
}

impl CoordinatorPod {
    pub fn is(&self, pod: &Pod) -> bool {
        let in_job = pod
            .position()
            .is_some_and(|(name, index)| name == self.replicated_job && i64::from(index) == self.job_index);
        in_job && pod.completion_index().map(i64::from) == Some(self.pod_index)
    }
}

impl ReplicatedJob {
    pub fn spare_for(&self) -> Option<&String> {
        self.template.metadata.labels.get(names::SPARE_FOR)
    }

    pub fn replicas(&self) -> u32 {
        count(self.replicas.unwrap_or(1))
    }

    pub fn group(&self) -> &str {
        self.group_name.as_deref().unwrap_or("default")
    }

    pub fn job(&self) -> &JobSpec {
        &self.template.spec.job
    }

    /// How many pods a slice still wants at once, given its Job if it has one. A failed Job comes back whole.
    pub fn wanted(&self, job: Option<&Job>) -> u32 {
        match job {
            Some(job) if !job.has_failed() => job.wanted(),
            _ => job.map_or(self.job(), |job| &job.spec).width(),
        }
    }

    pub fn replacement(&self) -> Replacement {
        let spec = &self.template.spec;
        match spec.pod_replacement_policy.as_deref() {
            _ if self.template.metadata.annotations.contains_key(names::ADDED_REPLACEMENT_POLICY) => {
                Replacement::ByCoordinator
            }
            Some(FAILED_POLICY) => Replacement::OnceEnded,
            // Kubernetes makes that policy the default beside a `podFailurePolicy`.
            None if !spec.pod_failure_policy.rules.is_empty() => Replacement::OnceEnded,
            _ => Replacement::AtOnce,
        }
    }

    /// One failed pod fails the Job, or its index.
    pub fn allows_no_retry(&self) -> bool {
        self.retries() == 0
    }

    /// How often its Job would replace a pod that has failed.
    pub fn retries(&self) -> u32 {
        let limits = [self.template.spec.backoff_limit, self.template.spec.backoff_limit_per_index];
        limits.into_iter().flatten().min().map_or(DEFAULT_BACKOFF_LIMIT, count)
    }

    /// Kueue's topology-aware scheduling picks each pod's node, and keeps it for a replacement.
    pub fn is_placed_by_kueue(&self) -> bool {
        self.pod().scheduling_gates.iter().any(|gate| gate.name == upstream::KUEUE_TOPOLOGY_GATE)
    }

    pub fn pod(&self) -> &PodSpec {
        &self.template.spec.template.spec
    }
}

impl_resource!(JobSet, "jobset.x-k8s.io", "v1alpha2", "jobsets", NamespaceResourceScope);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_matches_an_exit_says_how_it_is_handled() {
        use ExitHandling::*;
        let policy: PodFailurePolicy = crate::testing::yaml(
            "rules:
            - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
            - {action: Ignore, onExitCodes: {operator: In, values: [75]}}
            - {action: Count, onExitCodes: {operator: In, values: [7]}}
            - {action: FailIndex, onExitCodes: {containerName: side, operator: In, values: [1]}}
            - {action: FailJob, onExitCodes: {operator: NotIn, values: [1]}}",
        );
        let exits = [("main", 0), ("main", 1), ("side", 1), ("main", 7), ("main", 42), ("main", 75)];
        assert_eq!(
            exits.map(|(name, code)| policy.handling(name, code)),
            [Counted, Counted, Fatal, Counted, Fatal, Ignored]
        );
    }
}

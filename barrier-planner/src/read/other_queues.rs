//! Queueing systems and gang schedulers. Two queues in a row could each wait for the other.

use std::collections::BTreeMap;

use barrier_core::text::printable;
use barrier_kube::api::{
    jobset::JobSet,
    names::{SCHEDULING_GATE, upstream},
};
use kube::ResourceExt;

/// Labels and annotations that hand an object to another system.
const SIGNS: [(&str, &str); 11] = [
    (upstream::KUEUE_QUEUE, "Kueue"),
    ("kueue.x-k8s.io/podset", "Kueue"),
    ("kueue.x-k8s.io/workload", "Kueue"),
    ("scheduling.x-k8s.io/pod-group", "the coscheduling plug-in"),
    ("pod-group.scheduling.sigs.k8s.io", "the coscheduling plug-in"),
    ("pod-group.scheduling.sigs.k8s.io/name", "the coscheduling plug-in"),
    ("scheduling.k8s.io/group-name", "Volcano"),
    ("scheduling.volcano.sh/group-name", "Volcano"),
    ("kai.scheduler/queue", "KAI Scheduler"),
    ("yunikorn.apache.org/task-group-name", "YuniKorn"),
    ("gang.scheduling.koordinator.sh/name", "Koordinator"),
];
const NATIVE: &str = "Kubernetes' gang scheduling";
const GANG_SCHEDULERS: [&str; 4] = ["volcano", "yunikorn", "kai-scheduler", "runai-scheduler"];

/// The system that these labels or annotations name.
pub fn queue_of(metadata: &BTreeMap<String, String>) -> Option<&'static str> {
    SIGNS.iter().find(|(key, _)| metadata.contains_key(*key)).map(|&(_, system)| system)
}

/// Who else admits the JobSet, as far as the JobSet itself shows.
pub fn manager(jobset: &JobSet) -> Option<String> {
    let templates = || jobset.spec.replicated_jobs.iter().map(|job| &job.template.spec.template);
    let on_pods = templates().flat_map(|pod| [&pod.metadata.labels, &pod.metadata.annotations]);
    let named = [jobset.labels(), jobset.annotations()].into_iter().chain(on_pods).find_map(queue_of);
    let scheduler = || {
        templates().map(|pod| pod.spec.scheduler_name.as_str()).find(|name| GANG_SCHEDULERS.contains(name))
    };
    let gate =
        || templates().flat_map(|pod| &pod.spec.scheduling_gates).find(|gate| gate.name != SCHEDULING_GATE);
    let is_native = jobset.spec.scheduling.is_some()
        || templates().any(|pod| pod.spec.workload_ref.is_some() || pod.spec.scheduling_group.is_some());
    let manager = named
        .or(is_native.then_some(NATIVE))
        .or_else(scheduler)
        .or(jobset.foreign_manager())
        .map(str::to_owned);
    manager
        .or_else(|| Some(format!("the owner of the scheduling gate {}", gate()?.name)))
        .map(|manager| printable(&manager, 120))
}

#[cfg(test)]
mod tests {
    use barrier_kube::testing::yaml;

    use super::*;

    #[test]
    fn other_systems_are_known_by_their_signs() {
        let on_pod = |fields: &str| {
            format!("spec: {{replicatedJobs: [{{template: {{spec: {{template: {{{fields}}}}}}}}}]}}")
        };
        for (jobset, expected) in [
            ("metadata: {labels: {kueue.x-k8s.io/queue-name: q}}".to_owned(), Some("Kueue")),
            (
                on_pod("metadata: {labels: {scheduling.x-k8s.io/pod-group: g}}"),
                Some("the coscheduling plug-in"),
            ),
            (
                on_pod("metadata: {labels: {pod-group.scheduling.sigs.k8s.io/name: g}}"),
                Some("the coscheduling plug-in"),
            ),
            ("spec: {scheduling: {}}".to_owned(), Some(NATIVE)),
            (on_pod("spec: {workloadRef: {name: w, podGroup: g}}"), Some(NATIVE)),
            (on_pod("spec: {schedulingGroup: {podGroupName: g}}"), Some(NATIVE)),
            (on_pod("spec: {schedulerName: volcano}"), Some("volcano")),
            (
                on_pod("spec: {schedulingGates: [{name: example.com/tas}]}"),
                Some("the owner of the scheduling gate example.com/tas"),
            ),
            (
                on_pod(
                    "spec: {schedulerName: bin-packer, schedulingGates: [{name: jobset-barrier.dev/admission}]}",
                ),
                None,
            ),
        ] {
            assert_eq!(manager(&yaml(&jobset)).as_deref(), expected);
        }
    }
}

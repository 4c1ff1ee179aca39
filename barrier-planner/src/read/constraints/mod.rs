//! What a pod needs of a node beyond its requests. What can be counted becomes a resource or a node
//! affinity. Anything else that the scheduler enforces makes the fit unknown.

mod class_selector;
mod devices;
mod exclusions;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use barrier_core::text::printable;
use barrier_kube::{
    api::{pod::PodSpec, shape::affinity},
    capacity::{Resources, Shape},
    workload::catalog::Catalog,
};
use devices::Devices;

pub struct Constraints<'a> {
    pub catalog: &'a Catalog,
    pub devices: Devices<'a>,
}

impl<'a> Constraints<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        Self { catalog, devices: Devices::new(catalog) }
    }

    /// `labels` are those that all such pods will have.
    pub fn shape(&self, pod: &PodSpec, namespace: &str, labels: &BTreeMap<String, String>) -> Shape {
        let mut shape = pod.shape();
        let all_are_counted = [
            exclusions::add_host_ports(pod, &mut shape.requests),
            exclusions::add_anti_affinity(pod, namespace, Some(labels), &mut shape.requests),
            self.devices.add_claims(pod, namespace, &mut shape.requests),
            self.devices.settle_extended_resources(&mut shape.requests),
            self.add_volumes(pod, namespace, &mut shape),
            pod.affinity.pod_affinity.required.is_empty(),
            pod.topology_spread_constraints
                .iter()
                .all(|spread| spread.when_unsatisfiable == "ScheduleAnyway"),
            matches!(pod.scheduler_name.as_str(), "" | "default-scheduler"),
        ];
        shape.has_unknown_rules = all_are_counted.contains(&false);
        shape
    }

    /// What a bound pod takes that preempting it would free.
    pub fn usage(&self, pod: &PodSpec, namespace: &str) -> Resources {
        let mut usage = pod.requests();
        exclusions::add_host_ports(pod, &mut usage);
        exclusions::add_anti_affinity(pod, namespace, None, &mut usage);
        self.devices.settle_extended_resources(&mut usage);
        usage
    }

    /// The devices that a bound pod claims. The scheduler preempts no pod for those.
    pub fn claimed_devices(&self, pod: &PodSpec, namespace: &str) -> Resources {
        let mut devices = Resources::default();
        self.devices.add_claims(pod, namespace, &mut devices);
        devices
    }

    /// All that a bound pod takes.
    pub fn whole_usage(&self, pod: &PodSpec, namespace: &str) -> Resources {
        let mut usage = self.usage(pod, namespace);
        self.devices.add_claims(pod, namespace, &mut usage);
        usage
    }

    /// The priority that a pod of this template will get, and whether it may preempt.
    pub fn priority(&self, template: &PodSpec) -> (i32, bool) {
        let classes = &self.catalog.priority_classes;
        let class = match template.priority_class_name.as_str() {
            "" => classes
                .all()
                .filter(|class| class.global_default == Some(true))
                .min_by_key(|class| class.value),
            name => classes.get("", name),
        };
        let policy = class.and_then(|class| class.preemption_policy.as_deref());
        (class.map_or(template.priority, |class| class.value), policy != Some("Never"))
    }

    pub fn missing_volume(&self, pod: &PodSpec, namespace: &str) -> Option<String> {
        let mut names = pod
            .volumes
            .iter()
            .filter_map(|volume| Some(&volume.persistent_volume_claim.as_ref()?.claim_name));
        names
            .find(|name| self.catalog.volume_claims.get(namespace, name).is_none())
            .map(|name| printable(name, 253))
    }

    /// Returns whether all are bound, so that nothing else is to be known of them.
    fn add_volumes(&self, pod: &PodSpec, namespace: &str, shape: &mut Shape) -> bool {
        let mut is_known = pod.volumes.iter().all(|volume| volume.ephemeral.is_none());
        for wanted in pod.volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref()) {
            let claim = self.catalog.volume_claims.get(namespace, &wanted.claim_name);
            let volume = claim.and_then(|claim| self.catalog.volumes.get("", &claim.spec.volume_name));
            shape
                .affinities
                .extend(volume.and_then(|volume| volume.spec.node_affinity.required.as_ref()).map(affinity));
            let is_for_one_pod = claim
                .is_some_and(|claim| claim.spec.access_modes.iter().any(|mode| mode == "ReadWriteOncePod"));
            is_known &= volume.is_some() && !is_for_one_pod;
        }
        is_known
    }
}

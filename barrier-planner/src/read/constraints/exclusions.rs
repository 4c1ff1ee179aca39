//! What keeps two pods off the same node: each is a resource of which a node has one.

use std::collections::BTreeMap;

use barrier_kube::{
    api::pod::PodSpec,
    capacity::{ONE_A_NODE, Resources},
};
use k8s_openapi::api::core::v1::PodAffinityTerm;
use kube::core::{Selector, SelectorExt};

const HOSTNAME: &str = "kubernetes.io/hostname";

/// Returns whether all are counted. One on a single address of the node is not.
pub fn add_host_ports(pod: &PodSpec, resources: &mut Resources) -> bool {
    let sidecars = pod.init_containers.iter().filter(|container| container.is_sidecar());
    let mut all_are_counted = true;
    for port in pod.containers.iter().chain(sidecars).flat_map(|container| &container.ports) {
        // The API server makes that so as it creates the pod.
        let number = if pod.host_network { port.container_port } else { port.host_port };
        match port.host_ip.as_str() {
            _ if number == 0 => {}
            "" | "0.0.0.0" => {
                take(
                    resources,
                    &format!("host port {number}/{} free", port.protocol.as_deref().unwrap_or("TCP")),
                );
            }
            _ => all_are_counted = false,
        }
    }
    all_are_counted
}

/// Counts the terms by which pods avoid the nodes of their own kind, and returns whether that is all of them.
/// A bound pod, which is given no `labels`, keeps out every pod that its terms select.
pub fn add_anti_affinity(
    pod: &PodSpec,
    namespace: &str,
    labels: Option<&BTreeMap<String, String>>,
    resources: &mut Resources,
) -> bool {
    let mut all_are_counted = true;
    for term in &pod.affinity.pod_anti_affinity.required {
        match avoided(term, namespace)
            .filter(|(_, selector)| labels.is_none_or(|labels| selector.matches(labels)))
        {
            Some((scope, selector)) => {
                take(resources, &format!("no other pod in {scope} that has {selector}"))
            }
            None => all_are_counted = false,
        }
    }
    all_are_counted
}

/// In which namespaces, and which pods.
fn avoided<'a>(term: &PodAffinityTerm, namespace: &'a str) -> Option<(&'a str, Selector)> {
    let has_more = [&term.namespaces, &term.match_label_keys, &term.mismatch_label_keys]
        .into_iter()
        .any(|list| list.as_ref().is_some_and(|list| !list.is_empty()));
    let scope = match &term.namespace_selector {
        _ if has_more || term.topology_key != HOSTNAME => return None,
        None => namespace,
        Some(selector) if *selector == Default::default() => "any namespace",
        Some(_) => return None,
    };
    // A label that only the pods will have, such as their Job's name, could be what these compare.
    let selector = term.label_selector.clone()?;
    let is_negative =
        selector.match_expressions.iter().flatten().any(|it| !matches!(&*it.operator, "In" | "Exists"));
    Some((scope, selector.try_into().ok().filter(|_| !is_negative)?))
}

fn take(resources: &mut Resources, what: &str) {
    resources.raise_to(&[(format!("{ONE_A_NODE}{what}"), 1000)].into_iter().collect());
}

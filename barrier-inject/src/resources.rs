//! What our containers ask for. They name only what the pod's own name or are given by a LimitRange, so its QoS
//! class stays, quotas that demand a value get one, and queues that cover accelerators alone still admit it.

use std::collections::BTreeSet;

use barrier_core::text::printable;
use barrier_kube::api::{
    limit_range::{self, Bounds, LimitRange},
    quantity::Quantity,
};
use serde_json::{Value, json};

use crate::json::{field, items, set};

const KINDS: [&str; 2] = ["requests", "limits"];
/// The resources of the QoS class, each with a limit that leaves a sidecar room to start a probe.
const COMPUTE: [(&str, i128); 2] = [("cpu", 100), ("memory", 64 * (1000 << 20))];
const UNIT: i128 = 1000;

pub struct Sidecar {
    pub resources: Value,
    /// Our container adds to neither the pod's requests nor its limits.
    pub is_free: bool,
    /// What a LimitRange makes it ask for beyond its needs, like `500m of cpu`.
    pub excess: Vec<String>,
}

/// An init container runs before the main ones, so taking the amounts of one of those is free, and
/// meets any LimitRange that it meets.
pub fn for_init_container(pod: &Value, ranges: &[LimitRange]) -> Value {
    let mut resources = json!({});
    for (name, bounds) in resources_of(ranges) {
        let containers = items(pod, "containers").iter();
        let largest = containers.max_by_key(|it| effective(it, name, &bounds)[1].unwrap_or(i128::MAX));
        let Some(model) = largest else { continue };
        match effective(model, name, &bounds) {
            // Left out, it would be given the default.
            _ if sidecar_limit(name).is_none() && bounds.allow_zero() => {
                put(&mut resources, name, [Some(0); 2]);
            }
            // The static CPU manager pins whole CPUs, and then ties the main containers to their NUMA node.
            [Some(request), Some(limit)]
                if name == "cpu"
                    && (request, limit % UNIT) == (limit, 0)
                    && limit > bounds.min
                    && (declared(model, name)[1].is_some() || !has_own_resources(pod)) =>
            {
                put(&mut resources, name, [Some(limit - 1); 2]);
            }
            _ => put(&mut resources, name, declared(model, name)),
        }
    }
    resources
}

/// A sidecar adds to the pod's total, so it asks for the least that it may. The error says why none can be added.
pub fn for_sidecar(pod: &Value, ranges: &[LimitRange]) -> Result<Sidecar, String> {
    let mut sidecar = Sidecar { resources: json!({}), is_free: true, excess: Vec::new() };
    let is_guaranteed = is_guaranteed(pod, ranges);
    for (name, bounds) in resources_of(ranges) {
        if has_own_resources(pod) && sidecar_limit(name).is_some() {
            if bounds.default_request.is_some() || bounds.has_ratio {
                return Err(format!("a LimitRange would give it {name} in a pod with resources of its own"));
            }
            // A cluster that ignores a pod's own resources takes the QoS class from its containers.
            sidecar.is_free &= !is_guaranteed;
            continue;
        }
        // Only what every container has can be demanded of ours.
        let [requests, limit] = [0, 1].map(|kind| {
            items(pod, "containers").iter().map(|it| effective(it, name, &bounds)[kind]).min().flatten()
        });
        let needed = sidecar_limit(name).unwrap_or(if bounds.allow_zero() { 0 } else { UNIT });
        if sidecar_limit(name).is_none() && name != "ephemeral-storage" && !bounds.allow_zero() {
            return Err(format!("a LimitRange would make it take {} of its own", printable(name, 100)));
        }
        let amount = needed.max(bounds.min).min(bounds.max.unwrap_or(i128::MAX));
        let limit = limit.map(|least| if least == 0 { 0 } else { amount });
        let must_equal =
            bounds.has_ratio || bounds.has_pod_ratio || (is_guaranteed && sidecar_limit(name).is_some());
        let amounts = [requests.map(|_| limit.filter(|_| must_equal).unwrap_or(bounds.min)), limit];

        let own_sidecars = items(pod, "initContainers").iter().filter(|it| it["restartPolicy"] == "Always");
        let running = items(pod, "containers").iter().chain(own_sidecars);
        for (kind, ours) in amounts.into_iter().enumerate() {
            let theirs: i128 = running.clone().filter_map(|it| effective(it, name, &bounds)[kind]).sum();
            if let Some(max) =
                bounds.pod_max.filter(|&max| ours.is_some_and(|it| it > 0 && theirs + it > max))
            {
                return Err(format!("it would take the pod past a LimitRange's {} of {name}", Quantity(max)));
            }
        }
        put(&mut sidecar.resources, name, amounts);
        sidecar.is_free &= amounts.into_iter().flatten().all(|amount| amount == 0);
        sidecar.excess.extend((bounds.min > needed).then(|| format!("{} of {name}", Quantity(bounds.min))));
    }
    Ok(sidecar)
}

fn resources_of(ranges: &[LimitRange]) -> impl Iterator<Item = (&str, Bounds)> {
    let mut names: BTreeSet<_> = limit_range::resource_names(ranges).collect();
    names.extend(COMPUTE.map(|(name, _)| name));
    names.into_iter().map(|name| (name, Bounds::of(ranges, name)))
}

fn sidecar_limit(name: &str) -> Option<i128> {
    COMPUTE.into_iter().find_map(|(compute, limit)| (compute == name).then_some(limit))
}

/// The API server completes a pod's own resources from what its containers declare, before a LimitRange applies,
/// so ours may declare nothing new.
fn has_own_resources(pod: &Value) -> bool {
    COMPUTE.into_iter().any(|(name, _)| declared(pod, name) != [None; 2])
}

fn is_guaranteed(pod: &Value, ranges: &[LimitRange]) -> bool {
    COMPUTE.into_iter().all(|(name, _)| {
        let bounds = Bounds::of(ranges, name);
        let mut containers = items(pod, "initContainers").iter().chain(items(pod, "containers"));
        containers.all(
            |it| matches!(effective(it, name, &bounds), [request, limit @ Some(1..)] if request == limit),
        )
    })
}

/// The request and the limit, as written on a container or on a pod.
fn declared(owner: &Value, name: &str) -> [Option<i128>; 2] {
    KINDS.map(|kind| Some(Quantity::from_json(&owner["resources"][kind][name])?.0))
}

/// The same, once the API server has filled in the defaults.
fn effective(container: &Value, name: &str, bounds: &Bounds) -> [Option<i128>; 2] {
    let [request, limit] = declared(container, name);
    [request.or(limit).or(bounds.default_request), limit.or(bounds.default_limit)]
}

fn put(resources: &mut Value, name: &str, amounts: [Option<i128>; 2]) {
    for (kind, amount) in KINDS.into_iter().zip(amounts) {
        if let Some(amount) = amount {
            set(field(resources, kind), name, Quantity(amount).to_string().into());
        }
    }
}

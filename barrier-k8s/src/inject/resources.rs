//! CPU and memory for our containers. They name only what the pod names already, so its QoS class
//! stays, quotas that demand a value get one, and queues that cover accelerators alone still admit it.

use serde_json::{Value, json};

use super::json::{field, items, set};
use crate::api::quantity::Quantity;

/// An init container runs before the main ones, so taking the amounts of one of those is free, and
/// meets any LimitRange that it meets.
pub fn for_init_container(pod: &Value) -> Value {
    let mut resources = json!({});
    for name in ["cpu", "memory"] {
        let Some(model) = declaring(pod, name) else { continue };
        for (kind, amount) in declared(model, name) {
            set(field(&mut resources, kind), name, amount.clone());
        }
    }
    resources
}

/// A sidecar adds to the pod's total, so it asks for little. A limit must leave room to start a probe.
pub fn for_sidecar(pod: &Value) -> Value {
    let mut resources = json!({});
    for (name, request, limit) in [("cpu", "10m", "100m"), ("memory", "16Mi", "64Mi")] {
        // The containers' sum may not exceed what is set for the pod as a whole.
        let Some(model) = declaring(pod, name).filter(|_| declared(pod, name).next().is_none()) else {
            continue;
        };
        let is_limited = declared(model, name).any(|(kind, _)| kind == "limits");
        set(field(&mut resources, "requests"), name, json!(if is_limited { limit } else { request }));
        if is_limited {
            set(field(&mut resources, "limits"), name, json!(limit));
        }
    }
    resources
}

fn declaring<'a>(pod: &'a Value, name: &str) -> Option<&'a Value> {
    items(pod, "containers").iter().find(|container| declared(container, name).next().is_some())
}

/// Zero counts as absent, as it does for the QoS class.
fn declared<'a>(container: &'a Value, name: &str) -> impl Iterator<Item = (&'static str, &'a Value)> {
    let amounts = ["requests", "limits"].map(|kind| (kind, &container["resources"][kind][name]));
    let any =
        amounts.iter().any(|(_, amount)| Quantity::from_json(amount).is_some_and(|amount| amount.0 > 0));
    amounts.into_iter().filter(move |(_, amount)| any && !amount.is_null())
}

//! An autoscaler that a scenario steps by hand. It adds nodes only while it sees an unschedulable pod that
//! could use them, whoever made that pod.

use serde_json::Value;

use crate::{
    history::is_unschedulable,
    lab::{list, send},
    nodes::Nodes,
    until,
};

pub struct Autoscaler<'a>(pub &'a Nodes);

impl Autoscaler<'_> {
    /// The pods that new nodes of this pool would be for.
    pub fn pending(&self, pool: &str) -> Vec<Value> {
        let (pool, mut pods) = (self.0.unique(pool), list("/api/v1/pods?fieldSelector=spec.nodeName="));
        let has_label = |(key, value): (&String, &Value)| match key.as_str() {
            "scenario" => *value == self.0.scenario,
            "pool" => *value == pool,
            _ => false,
        };
        let is_met = |rule: &Value| {
            rule["values"].as_array().unwrap().contains(&pool.as_str().into()) == (rule["operator"] == "In")
        };
        pods.retain(|pod| {
            let term = &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"][0];
            is_unschedulable(pod)
                && pod["spec"]["priority"].as_i64() >= Some(-10)
                && pod["spec"]["nodeSelector"].as_object().is_some_and(|selector| selector.contains_key("scenario") && selector.iter().all(has_label))
                && term["matchExpressions"].as_array().into_iter().flatten().all(is_met)
        });
        pods
    }

    #[track_caller]
    pub fn await_demand(&self, pool: &str) {
        until(&format!("a pod that asks for pool {pool}"), || self.pending(pool).len(), |&pods| pods > 0);
    }

    /// All at once, as a TPU pool comes.
    #[track_caller]
    pub fn add(&self, pool: &str, count: usize) -> Vec<String> {
        self.await_demand(pool);
        self.0.bare(pool, count)
    }

    /// Returns those that it has removed.
    pub fn remove_empty(&self, nodes: &[String]) -> Vec<String> {
        let is_empty =
            |node: &&String| list(&format!("/api/v1/pods?fieldSelector=spec.nodeName={node}")).is_empty();
        let empty: Vec<_> = nodes.iter().filter(is_empty).cloned().collect();
        for node in &empty {
            send("DELETE", &format!("/api/v1/nodes/{node}"), &Value::Null).unwrap();
        }
        empty
    }
}

//! Nodes of one scenario's own, which go when it ends.

use std::cell::RefCell;

use serde_json::{Value, json};

use crate::{
    jobset::Job,
    lab::{get, kubectl, lab, send},
    space::Space,
    until,
};

/// All have the label `scenario`, and 2 CPUs unless they have a kubelet, which reports the host's.
pub struct Nodes {
    pub scenario: String,
    /// Each one's name, and whether it has a kubelet.
    made: RefCell<Vec<(String, bool)>>,
}

impl Nodes {
    pub fn new(space: &Space) -> Self {
        Self { scenario: space.namespace.clone(), made: RefCell::default() }
    }

    /// Makes a name or a label's value unique in the cluster.
    pub fn unique(&self, name: &str) -> String {
        format!("{}-{name}", self.scenario)
    }

    /// Sends a ReplicatedJob to these nodes, with pods that each take `1 / a_node` of one.
    pub fn host(&self, job: Job, a_node: u32) -> Job {
        let job = job.pod(&format!(
            "nodeSelector: {{pool: null, scenario: {}}}, terminationGracePeriodSeconds: 0",
            self.scenario
        ));
        // Quoted, as JobSet's webhook stores it on create, so that applying it again changes nothing.
        job.main(&format!("resources: {{limits: {{lab.test/accelerator: '{}'}}}}", 12 / a_node))
    }

    /// Nodes that run containers, in the pool of that name.
    pub fn real(&self, pool: &str, count: usize) -> Vec<String> {
        let add = |_| {
            let name = self.next_name(true);
            lab(&["node", &name, &format!("scenario={},pool={}", self.scenario, self.unique(pool))]);
            self.equip(&name);
            name
        };
        (0..count).map(add).collect()
    }

    /// Node objects without kubelets: pods are bound to them, and stay Pending.
    pub fn bare(&self, pool: &str, count: usize) -> Vec<String> {
        let names: Vec<_> = (0..count).map(|_| self.unequipped(pool)).collect();
        names.iter().for_each(|name| self.equip(name));
        names
    }

    /// As [`Self::bare`], before its device plug-in has run.
    pub fn unequipped(&self, pool: &str) -> String {
        let (name, room) = (self.next_name(false), json!({"cpu": "2", "memory": "8Gi", "pods": "20"}));
        let labels = json!({"scenario": self.scenario, "pool": self.unique(pool), "rack": name, "kubernetes.io/hostname": name});
        let node = json!({
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": [{"key": "theirs", "effect": "PreferNoSchedule"}]},
            "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
        });
        send("POST", "/api/v1/nodes", &node).unwrap();
        name
    }

    pub fn equip(&self, name: &str) {
        let accelerators = json!({"lab.test/accelerator": "12"});
        let patch = json!({"status": {"capacity": accelerators, "allocatable": accelerators}});
        send("PATCH", &format!("/api/v1/nodes/{name}/status"), &patch).unwrap();
        until(
            "the node to lose its first taint",
            || node(name)["spec"]["taints"].to_string(),
            |taints| !taints.contains("not-ready"),
        );
    }

    /// The labels, annotations and taints of all.
    pub fn marks(&self) -> Vec<Value> {
        let marks = |mut node: Value| {
            // A controller adds this one in its own time.
            node["metadata"]["annotations"]["node.alpha.kubernetes.io/ttl"] = Value::Null;
            json!([node["metadata"]["labels"], node["metadata"]["annotations"], node["spec"]["taints"]])
        };
        self.made.borrow().iter().map(|(name, _)| marks(node(name))).collect()
    }

    /// The pool, as the scenario calls it, that a pod is bound in.
    pub fn pool_of(&self, pod: &Value) -> Option<String> {
        let pool = node(pod["spec"]["nodeName"].as_str()?)["metadata"]["labels"]["pool"].as_str()?.to_owned();
        Some(pool.strip_prefix(&self.unique(""))?.to_owned())
    }

    fn next_name(&self, has_kubelet: bool) -> String {
        let mut made = self.made.borrow_mut();
        let name = self.unique(&format!("n{}", made.len()));
        made.push((name.clone(), has_kubelet));
        name
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        for (name, has_kubelet) in self.made.take() {
            if has_kubelet {
                lab(&["remove", &name]);
            } else {
                let _ = send("DELETE", &format!("/api/v1/nodes/{name}"), &Value::Null);
            }
        }
    }
}

/// It fails if it loses a single pod.
pub fn fragile(nodes: &Nodes, name: &str, pods: u32, a_node: u32) -> Job {
    nodes.host(Job::new(name, 1, pods).job("backoffLimit: 0"), a_node)
}

/// Kills its kubelet, and does what the node controller would do a minute later. Its containers run on.
pub fn cut_off(node: &str) {
    lab(&["kubelet", node, "stop"]);
    let ready =
        json!({"type": "Ready", "status": "Unknown", "message": "Kubelet stopped posting node status."});
    send("PATCH", &format!("/api/v1/nodes/{node}/status"), &json!({"status": {"conditions": [ready]}}))
        .unwrap();
}

pub fn node(name: &str) -> Value {
    get(&format!("/api/v1/nodes/{name}"))
}

pub fn cordon(node: &str, is_cordoned: bool) {
    send("PATCH", &format!("/api/v1/nodes/{node}"), &json!({"spec": {"unschedulable": is_cordoned}}))
        .unwrap();
}

/// Sets a condition that the chart lists by default, as a health agent would.
pub fn report_health(node: &str, is_bad: bool) {
    let condition = json!({"type": "GpuMemWatch", "status": if is_bad { "True" } else { "False" }, "message": "ECC error"});
    let patch = format!("--patch={}", json!({"status": {"conditions": [condition]}}));
    kubectl("default", &["patch", "node", node, "--subresource=status", &patch], "").unwrap();
}

//! The spec of a pod that asks of a node what a tenant's pod does, and has nothing else of it.

use std::sync::Arc;

use barrier_kube::{
    api::pod::Pod,
    capacity::{ONE_A_NODE, Operator, Requirement, Shape, Toleration},
};
use serde_json::{Value, json};

use crate::model::config::Server;

/// Node affinities multiply out into one list of terms.
const MOST_TERMS: usize = 256;

/// Real pods that are alike, as far as scheduling goes.
#[derive(Clone)]
pub struct SamplePods {
    pub shape: Arc<Shape>,
    pub pod: Arc<Pod>,
    pub count: u32,
}

impl SamplePods {
    /// Host ports and DRA claims cannot be copied. Pods that have them mostly take a node each.
    pub fn is_one_a_node(&self) -> bool {
        !self.pod.spec.resource_claims.is_empty()
            || self.shape.requests.iter().any(|(name, _)| name.starts_with(ONE_A_NODE))
    }

    /// It passes the `restricted` Pod Security level. Its node must also meet `more`.
    pub fn spec(&self, server: &Server, more: &[Requirement]) -> Value {
        let requests = self.pod.spec.requests();
        let amounts = |counts: fn(&str) -> bool| -> Value {
            let amounts = requests.iter().filter(|(name, _)| *name != "pods" && counts(name));
            amounts.map(|(name, thousandths)| (name, quantity(thousandths))).collect()
        };
        // The API server wants a limit for what cannot be overcommitted.
        let limits = amounts(|name| name.contains('/') || name.starts_with("hugepages-"));
        let mut spec = json!({
            "containers": [{
                "name": "placeholder",
                "image": server.image,
                "imagePullPolicy": server.pull_policy,
                "command": ["/barrier-agent", "pause"],
                "resources": {"requests": amounts(|_| true), "limits": limits},
                "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
            }],
            "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 0,
            "nodeSelector": self.shape.selector,
            "tolerations": Vec::from_iter(self.shape.tolerations.iter().map(toleration)),
            "affinity": {},
        });
        if !more.is_empty() || !self.shape.affinities.is_empty() {
            spec["affinity"]["nodeAffinity"] = required(json!({"nodeSelectorTerms": self.terms(more)}));
        }
        spec
    }

    fn terms(&self, more: &[Requirement]) -> Vec<Value> {
        let mut terms = vec![Vec::from_iter(more)];
        for affinity in &self.shape.affinities {
            // An empty term matches no node.
            let choices = || affinity.iter().filter(|term| !term.is_empty());
            let both = terms
                .iter()
                .flat_map(|ours| choices().map(|theirs| ours.iter().copied().chain(theirs).collect()));
            terms = both.take(MOST_TERMS).collect();
        }
        let term = |all: Vec<&Requirement>| {
            let on = |labels: bool| {
                Vec::from_iter(all.iter().filter(|it| it.key.is_some() == labels).map(|it| requirement(it)))
            };
            json!({"matchExpressions": on(true), "matchFields": on(false)})
        };
        terms.into_iter().map(term).collect()
    }
}

pub fn required(rule: Value) -> Value {
    json!({"requiredDuringSchedulingIgnoredDuringExecution": rule})
}

fn quantity(thousandths: i128) -> String {
    if thousandths % 1000 == 0 { (thousandths / 1000).to_string() } else { format!("{thousandths}m") }
}

fn toleration(Toleration { key, value, effect }: &Toleration) -> Value {
    json!({"key": key, "operator": if value.is_some() { "Equal" } else { "Exists" }, "value": value, "effect": effect})
}

fn requirement(Requirement { key, operator }: &Requirement) -> Value {
    let (operator, values) = match operator {
        Operator::In(values) => ("In", values.clone()),
        Operator::NotIn(values) => ("NotIn", values.clone()),
        Operator::Exists => ("Exists", Vec::new()),
        Operator::DoesNotExist => ("DoesNotExist", Vec::new()),
        Operator::GreaterThan(bound) => ("Gt", vec![bound.to_string()]),
        Operator::LessThan(bound) => ("Lt", vec![bound.to_string()]),
    };
    json!({"key": key.as_deref().unwrap_or("metadata.name"), "operator": operator, "values": values})
}

//! Karpenter's NodePools (`karpenter.sh/v1`).

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, Taint};
use kube::{ResourceExt, api::ObjectMeta};
use serde::Deserialize;

use super::{names::upstream, node::repelling, pod::TemplateMeta, resource::impl_resource};
use crate::capacity::{self, Operator, Requirement, Shape};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodePool {
    pub metadata: ObjectMeta,
    spec: NodePoolSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodePoolSpec {
    template: Template,
    weight: i32,
    /// Set in a static pool, which never grows for a pod.
    replicas: Option<i64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Template {
    metadata: TemplateMeta,
    spec: TemplateSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct TemplateSpec {
    requirements: Vec<NodeSelectorRequirement>,
    taints: Vec<Taint>,
}

impl NodePool {
    /// The values that it gives the label `key`, if it lists them.
    pub fn values(&self, key: &str) -> Option<Vec<String>> {
        let Template { metadata, spec } = &self.spec.template;
        let listed = spec.requirements.iter().find(|rule| rule.key == key && rule.operator == "In");
        match metadata.labels.get(key) {
            _ if key == upstream::NODE_POOL => Some(vec![self.name_any()]),
            Some(value) => Some(vec![value.clone()]),
            None => listed.map(|rule| rule.values.clone().unwrap_or_default()),
        }
    }

    /// Whether it may add a node for such a pod, as far as labels and taints say. Only Karpenter knows its instance types.
    pub fn may_suit(&self, shape: &Shape) -> bool {
        let node = capacity::Node {
            taints: repelling(&self.spec.template.spec.taints),
            ..capacity::Node::default()
        };
        let may_meet = |Requirement { key, operator }: &Requirement| match (key, operator) {
            (Some(key), Operator::In(values)) => values.iter().any(|value| self.may_have(key, value)),
            (Some(key), Operator::NotIn(values)) => {
                self.values(key).is_none_or(|own| own.iter().any(|it| !values.contains(it)))
            }
            _ => true,
        };
        self.metadata.deletion_timestamp.is_none()
            && self.spec.replicas.is_none()
            && shape.untolerated(&node).is_none()
            && shape.selector.iter().all(|(key, value)| self.may_have(key, value))
            && shape.affinities.iter().all(|terms| terms.iter().any(|term| term.iter().all(may_meet)))
    }

    /// Higher is better. One with a taint that the pods tolerate is meant for such pods.
    pub fn preference(&self) -> (bool, i32) {
        (!self.spec.template.spec.taints.is_empty(), self.spec.weight)
    }

    fn may_have(&self, key: &str, value: &String) -> bool {
        let mut rules = self.spec.template.spec.requirements.iter().filter(|rule| rule.key == key).peekable();
        // Karpenter and its providers set these from the instance type.
        let is_well_known = || {
            ["kubernetes.io/", "karpenter.", ".k8s.aws/", "eks.amazonaws.com/"]
                .iter()
                .any(|part| key.contains(part))
        };
        match self.values(key) {
            Some(values) => values.contains(value),
            None if rules.peek().is_none() => is_well_known(),
            None => rules
                .all(|rule| rule.operator != "NotIn" || !rule.values.iter().flatten().any(|it| it == value)),
        }
    }
}

impl_resource!(NodePool, "karpenter.sh", "v1", "nodepools", ClusterResourceScope);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{api::pod::PodSpec, testing::yaml};

    #[test]
    fn a_pool_suits_by_its_labels_requirements_and_taints() {
        let pool: NodePool = yaml(
            "{metadata: {name: gpus}, spec: {template: {metadata: {labels: {team: a}}, spec: {taints: [{key: gpu, effect: NoSchedule}],
              requirements: [{key: rack, operator: In, values: [r1, r2]}, {key: tier, operator: NotIn, values: [cheap]}]}}}}",
        );
        let suits = |spec: &str| {
            pool.may_suit(&yaml::<PodSpec>(&format!("{{tolerations: [{{key: gpu}}], {spec}}}")).shape())
        };
        for (selector, expected) in [
            ("team: a, rack: r2, tier: dear, karpenter.sh/nodepool: gpus", true),
            ("node.kubernetes.io/instance-type: any", true),
            ("eks.amazonaws.com/instance-family: p5", true),
            ("team: b", false),
            ("rack: r3", false),
            ("tier: cheap", false),
            ("unknown: label", false),
        ] {
            assert_eq!(suits(&format!("nodeSelector: {{{selector}}}")), expected, "{selector}");
        }
        let not_in = |values| {
            let term = format!("{{matchExpressions: [{{key: rack, operator: NotIn, values: [{values}]}}]}}");
            suits(&format!(
                "affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{term}]}}}}}}"
            ))
        };
        assert_eq!([not_in("r1"), not_in("r1, r2"), pool.may_suit(&Shape::default())], [true, false, false]);
    }

    #[test]
    fn a_static_pool_suits_no_pod() {
        let suits = |spec| yaml::<NodePool>(spec).may_suit(&Shape::default());
        assert_eq!(["spec: {weight: 1}", "spec: {replicas: 4}"].map(suits), [true, false]);
    }
}

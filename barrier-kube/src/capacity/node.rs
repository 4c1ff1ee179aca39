//! Nodes, and what pods ask of them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use barrier_core::Time;

use super::resources::{ONE_A_NODE, Resources};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub name: String,
    /// Hashed, as a pass looks keys up on every node, and a tree misses the cache at each comparison.
    pub labels: HashMap<String, String>,
    /// The taints that keep pods out, other than the ones that stand for our claims.
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
    /// Ready and schedulable.
    pub usable: bool,
    pub created: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

/// `None` matches anything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Toleration {
    pub key: Option<String>,
    pub value: Option<String>,
    pub effect: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Requirement {
    /// A label's key, or `None` for the node's name.
    pub key: Option<String>,
    pub operator: Operator,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    DoesNotExist,
    GreaterThan(i64),
    LessThan(i64),
}

/// An affinity holds if all the requirements of any one term do.
pub type Affinity = Vec<Vec<Requirement>>;

/// What one pod asks of a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    /// With one of `pods`, its slot.
    pub requests: Resources,
    pub selector: BTreeMap<String, String>,
    /// Required node affinities, the pod's own and its volumes'. Each must hold.
    pub affinities: Vec<Affinity>,
    pub tolerations: Vec<Toleration>,
    /// The scheduler also enforces something that is not counted here.
    pub has_unknown_rules: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pods {
    pub shape: Arc<Shape>,
    pub count: u32,
}

impl Node {
    /// How much of a resource it has in all.
    pub fn supply(&self, resource: &str) -> i128 {
        if resource.starts_with(ONE_A_NODE) { 1000 } else { self.allocatable.get(resource) }
    }
}

impl Shape {
    /// Whether one such pod could run on the node if that were empty.
    pub fn could_run_on(&self, node: &Node) -> bool {
        self.suits(node) && self.is_within(node)
    }

    /// Whether the node is large enough for one such pod.
    pub fn is_within(&self, node: &Node) -> bool {
        self.copies(|resource| node.supply(resource)) > 0
    }

    /// Everything but room.
    pub fn suits(&self, node: &Node) -> bool {
        node.usable && self.selects(node) && self.untolerated(node).is_none()
    }

    pub fn selects(&self, node: &Node) -> bool {
        let holds = |term: &Vec<Requirement>| {
            !term.is_empty() && term.iter().all(|requirement| requirement.is_met(node))
        };
        self.selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
            && self.affinities.iter().all(|terms| terms.iter().any(holds))
    }

    pub fn untolerated<'a>(&self, node: &'a Node) -> Option<&'a Taint> {
        node.taints.iter().find(|taint| !self.tolerations.iter().any(|toleration| toleration.covers(taint)))
    }

    /// How many such pods there is room for.
    pub fn copies(&self, room: impl Fn(&str) -> i128) -> u32 {
        let each = self.requests.iter().map(|(name, amount)| room(name).max(0) / amount);
        each.min().map_or(u32::MAX, |copies| u32::try_from(copies).unwrap_or(u32::MAX))
    }
}

impl Toleration {
    pub fn covers(&self, taint: &Taint) -> bool {
        let pairs = [(&self.key, &taint.key), (&self.value, &taint.value), (&self.effect, &taint.effect)];
        pairs
            .into_iter()
            .all(|(tolerated, found)| tolerated.as_ref().is_none_or(|tolerated| tolerated == found))
    }
}

impl Requirement {
    fn is_met(&self, node: &Node) -> bool {
        let value = self.key.as_ref().map_or(Some(&node.name), |key| node.labels.get(key));
        let number = || value?.parse::<i64>().ok();
        match &self.operator {
            Operator::In(values) => value.is_some_and(|value| values.contains(value)),
            Operator::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::GreaterThan(bound) => number().is_some_and(|number| number > *bound),
            Operator::LessThan(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

//! What a preemption costs, weighed as the scheduler weighs it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use barrier_core::Time;
use barrier_kube::{
    api::{disruption_budget::PodDisruptionBudget, pod::Pod, time::from_api},
    capacity::{Pods, Resources},
    workload::catalog::Named,
};

use super::capacity::CapacityFor;

/// The live pods that some JobSet outranks.
#[derive(Debug, Default)]
pub struct Victims {
    /// Those that the scheduler preempts one by one, each with what it uses.
    pub by_node: HashMap<usize, Vec<(Arc<Pod>, Resources)>>,
    /// Those that go with their JobSet.
    pub by_jobset: HashMap<usize, Vec<Arc<Pod>>>,
    pub budgets: Named<PodDisruptionBudget>,
}

/// The fields are in the scheduler's order, and the least is the mildest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Harm {
    /// How many pods go beyond what their PodDisruptionBudgets allow.
    pub violations: i64,
    /// `None` if there is no victim.
    pub highest_priority: Option<i32>,
    /// Each priority is raised above zero, so that fewer pods weigh less.
    pub priority_sum: i64,
    /// When the first pod of the highest priority started. Less work is lost with a later one.
    pub started: Reverse<Time>,
}

impl Victims {
    pub fn harm<'a>(&self, pods: impl IntoIterator<Item = &'a Arc<Pod>>) -> Harm {
        let (mut harm, mut disrupted) = (Harm::default(), BTreeMap::new());
        for pod in pods {
            for budget in self.budgets_of(pod) {
                let key = (&budget.metadata.namespace, &budget.metadata.name);
                let count = disrupted.entry(key).or_insert(0);
                *count += 1;
                harm.violations += i64::from(*count > budget.status.disruptions_allowed);
            }
            let (priority, started) = importance(pod);
            (harm.highest_priority, harm.started) =
                (harm.highest_priority, harm.started).max((Some(priority), started));
            harm.priority_sum += i64::from(priority) - i64::from(i32::MIN) + 1;
        }
        harm
    }

    fn budgets_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a PodDisruptionBudget> {
        let mut budgets =
            self.budgets.in_namespace(pod.metadata.namespace.as_deref().unwrap_or_default()).peekable();
        let labels = budgets.peek().map(|_| pod.all_labels()).unwrap_or_default();
        budgets.filter(move |budget| budget.covers(&labels))
    }
}

/// A pod that has not started counts as the latest.
fn importance(pod: &Pod) -> (i32, Reverse<Time>) {
    (pod.spec.priority, Reverse(pod.status.start_time.as_ref().map_or(Time::from_secs(u64::MAX), from_api)))
}

impl<'a> CapacityFor<'a> {
    /// The pods that the scheduler would preempt to make room for `pods` on `nodes`.
    pub fn victims_for(&self, pods: &[Pods], nodes: &[usize]) -> Vec<&'a Arc<Pod>> {
        let victims = &self.capacity.victims;
        if self.preempts_below == i32::MIN || nodes.iter().all(|node| !victims.by_node.contains_key(node)) {
            return Vec::new();
        }
        let free = self.without_preemption().pack(pods, nodes);
        let (mut view, mut nodes) = (self.clone(), nodes.to_vec());
        view.credit.add(&free.usage, -1);
        if let Some(first) = free.lacking.first() {
            nodes.sort_by_cached_key(|&node| victims.harm(view.victims_on(node, &first.shape.requests)));
        }
        let usage = view.pack(&free.lacking, &nodes).usage;
        usage.0.iter().flat_map(|(&node, amounts)| view.victims_on(node, amounts)).collect()
    }

    /// As the scheduler does, it takes off all that it may, and puts back those that still fit, the most important first.
    pub fn victims_on(&self, node: usize, amounts: &Resources) -> Vec<&'a Arc<Pod>> {
        let victims = &self.capacity.victims;
        let all = victims.by_node.get(&node).into_iter().flatten();
        let mut lower: Vec<_> = all.filter(|(pod, _)| pod.spec.priority < self.preempts_below).collect();
        lower.sort_by_cached_key(|(pod, _)| Reverse((victims.harm([pod]).violations > 0, importance(pod))));
        let mut taken = amounts.clone();
        let mut going = Vec::new();
        for (pod, usage) in lower {
            match amounts.iter().all(|(name, _)| taken.get(name) + usage.get(name) <= self.room(node, name)) {
                true => taken.add(usage, 1),
                false => going.push(pod),
            }
        }
        going
    }
}

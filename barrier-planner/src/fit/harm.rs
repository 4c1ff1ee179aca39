//! What a preemption costs, weighed as the scheduler weighs it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use barrier_core::Time;
use barrier_kube::{
    api::{disruption_budget::PodDisruptionBudget, pod::Pod, time::from_api},
    capacity::Resources,
    workload::catalog::Named,
};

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
pub fn importance(pod: &Pod) -> (i32, Reverse<Time>) {
    (pod.spec.priority, Reverse(pod.status.start_time.as_ref().map_or(Time::from_secs(u64::MAX), from_api)))
}

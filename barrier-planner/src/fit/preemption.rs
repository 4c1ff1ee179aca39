//! Which pods the scheduler would preempt.

use std::{cmp::Reverse, sync::Arc};

use barrier_kube::{
    api::pod::Pod,
    capacity::{Pods, Resources},
};

use super::{capacity::CapacityFor, harm::importance};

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

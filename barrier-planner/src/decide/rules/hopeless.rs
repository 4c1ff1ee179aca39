//! A JobSet that cannot become whole gives its nodes to a pod outside the queue. The queue's own JobSets get theirs by
//! the deadlock rule.

use std::collections::BTreeSet;

use barrier_kube::admission::Policy;

use crate::{
    decide::facts::Facts,
    fit::capacity::Capacity,
    model::{
        cluster::Outsider,
        proposal::Proposal,
        reasons::YieldCause,
        timeouts::{SCHEDULER_RETRY, SETTLED_AFTER},
    },
};

/// For one kind of pod at a time.
pub fn propose(facts: &Facts) -> Vec<(usize, Proposal)> {
    let cluster = &facts.cluster;
    let mut holders = facts.order.clone();
    holders.retain(|&index| {
        facts.jobsets[index].may_be_hopeless(cluster.timeouts.stall) && facts.is_hopeless(index)
    });
    if holders.is_empty() {
        return Vec::new();
    }
    let mut waiting = cluster.outsiders.iter().filter(|it| {
        it.refused > 0
            && cluster.now.since(it.since) >= SETTLED_AFTER
            && it.jobset.is_none_or(|own| facts.jobsets[own].policy == Policy::Off)
    });
    let capacity = after_yields(facts);
    let yielding = waiting.find_map(|pod| in_the_way(facts, &capacity, pod, &holders)).unwrap_or_default();
    yielding.into_iter().map(|index| (index, Proposal::Yield(YieldCause::ToWaitingPod))).collect()
}

/// The cluster once the yields that are under way have ended.
fn after_yields<'a>(facts: &Facts<'a>) -> Capacity<'a> {
    let mut capacity = facts.cluster.current.clone();
    for &index in &facts.order {
        let (jobset, verdict) = (&facts.jobsets[index], facts.verdict(index));
        if verdict.yields_now() {
            facts.count_yield(index, &mut capacity);
        }
        if verdict.entry.yielded.is_some_and(|time| facts.cluster.now < time + SCHEDULER_RETRY) {
            capacity.evict(index, &jobset.leaving, jobset.priority);
        }
    }
    capacity
}

/// The fewest of `holders` whose yield makes room for the pod, unless it has room in `capacity`.
fn in_the_way(facts: &Facts, capacity: &Capacity, pod: &Outsider, holders: &[usize]) -> Option<Vec<usize>> {
    if capacity.has_room_for(&pod.shape) {
        return None;
    }
    // A JobSet that would preempt the pod when it came back would only destroy that pod's work.
    let would_preempt =
        |index: usize| facts.jobsets[index].parts.iter().any(|part| part.preempts_below > Some(pod.priority));
    let without = |those: &[usize]| {
        let mut capacity = capacity.clone();
        those.iter().for_each(|&index| facts.count_yield(index, &mut capacity));
        capacity
    };
    let mut those = holders.to_vec();
    those.retain(|&index| !would_preempt(index) && !facts.verdict(index).yields_now());
    let mut on_node = vec![Vec::new(); capacity.nodes.len()];
    for &index in &those {
        BTreeSet::from_iter(facts.jobsets[index].held_nodes())
            .into_iter()
            .for_each(|node| on_node[node].push(index));
    }
    let freed = without(&those);
    let choices = freed.nodes_with_room_for(&pod.shape).map(|node| &on_node[node]);
    those.clone_from(choices.filter(|there| !there.is_empty()).min_by_key(|there| there.len())?);
    // Some on that node may hold nothing that the pod needs. The first in line is spared first.
    for spared in those.clone() {
        let others: Vec<_> = those.iter().copied().filter(|&index| index != spared).collect();
        if without(&others).has_room_for(&pod.shape) {
            those = others;
        }
    }
    Some(those)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        decide::testing::{Given, YIELD_AFTER, ago, check, gated, given, in_state},
        fit::testing::pods,
        model::{jobset::QueuedJobSet, proposal::State, reasons::NoReservation},
    };

    #[test]
    fn only_a_hopeless_jobset_yields_and_only_to_a_pod_that_would_then_fit() {
        let pod = |cpus| Outsider {
            jobset: None,
            shape: pods(1, cpus, &[]).shape,
            priority: 0,
            may_preempt: true,
            refused: 1,
            since: ago(9),
            nominated: Vec::new(),
        };
        let broken = |seconds| gated("a", 1).on(&[0]).with(|it| it.error_since = Some(ago(seconds)));
        let short = || gated("a", 2).on(&[0]).stalled_for(YIELD_AFTER);
        let alone = |jobset: QueuedJobSet| given(&["a0"], [jobset]).outsider(pod(1));
        let too_large = |jobset| alone(jobset).after([in_state(0, State::Stuck(NoReservation::TooLarge))]);
        let promised = |seconds| short().with(|it| it.node_promised = Some(ago(seconds)));
        let rule = |given: Given| given.facts(|facts| !propose(facts).is_empty());
        check(
            rule,
            [
                ("a standing error", alone(broken(YIELD_AFTER)), true),
                ("a recent error", alone(broken(YIELD_AFTER - 1)), false),
                ("commands run", alone(broken(YIELD_AFTER).running()), false),
                ("it would preempt the pod", alone(broken(YIELD_AFTER).of_priority(1)), false),
                ("the pod is too large", alone(broken(YIELD_AFTER)).outsider(pod(2)), false),
                ("the pod has room", given(&["a0", "a1"], [broken(YIELD_AFTER)]).outsider(pod(1)), false),
                ("too large", too_large(short()), true),
                ("a node is coming", too_large(promised(3 * YIELD_AFTER - 1)), false),
                ("that node never came", too_large(promised(3 * YIELD_AFTER)), true),
                ("running work will end", alone(short()).after([in_state(0, State::WaitingForNodes)]), false),
            ],
        );
    }
}

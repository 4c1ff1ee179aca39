//! A JobSet keeps off the nodes that have failed it, unless that would strand it.

use std::time::Duration;

use barrier_kube::admission::{Claim, Creation};

use crate::{
    decide::facts::Facts,
    fit::placement,
    model::{jobset::QueuedJobSet, proposal::Proposal, reasons::MoveCause},
};

#[derive(Debug, Default, PartialEq)]
pub struct Choice {
    pub nodes: Vec<String>,
    /// The claims whose domains are too small without those nodes, and whose owners can have others.
    moves: Vec<Claim>,
}

pub fn applies(jobset: &QueuedJobSet) -> bool {
    !jobset.bad_nodes.is_empty() && jobset.lacks_nodes()
}

/// Avoids all the bad nodes if the JobSet then fits, and otherwise only those that have failed its preflight check.
pub fn choose(facts: &Facts, index: usize) -> Choice {
    let jobset = &facts.jobsets[index];
    if !applies(jobset) {
        return Choice::default();
    }
    let all = jobset.bad_nodes.iter().map(|node| node.name.clone()).collect();
    let failed = jobset.bad_nodes.iter().filter(|node| node.failed_check.is_some());
    let failed: Vec<_> = failed.map(|node| node.name.clone()).collect();
    let fitting = |nodes: Vec<String>| {
        // The scheduler knows rules that the estimate does not.
        let moves = (!jobset.memory.was_misjudged && !nodes.is_empty())
            .then(|| moves_to_fit(facts, index, &nodes))??;
        Some(Choice { nodes, moves })
    };
    let waiting = || {
        is_worth_waiting(facts, index, &failed).then(|| Choice { nodes: failed.clone(), moves: Vec::new() })
    };
    fitting(all).or_else(|| fitting(failed.clone())).or_else(waiting).unwrap_or_default()
}

impl Choice {
    pub fn proposals(self, jobset: &QueuedJobSet) -> Vec<Proposal> {
        // A Job that is deleted while it makes a pod leaves the Job controller expecting that pod, and the next Job of
        // that name then gets none for five minutes.
        let is_making_pods = jobset.uncreated > 0 && jobset.creation == Creation::UnderWay;
        let owners: Vec<_> = self.moves.iter().map(|claim| claim.owner.clone()).collect();
        let moves = (!is_making_pods && !owners.is_empty())
            .then_some(Proposal::Move(owners, MoveCause::BadNodes(self.moves)));
        [Proposal::Avoid(self.nodes)].into_iter().chain(moves).collect()
    }
}

/// A pod would only fail the check again, so the JobSet waits for running work to end, or for an autoscaler.
fn is_worth_waiting(facts: &Facts, index: usize, failed: &[String]) -> bool {
    let (jobset, timeouts) = (&facts.jobsets[index], facts.cluster.timeouts);
    // Another JobSet may hold the good nodes, and yields them only once it has stalled.
    let mut others = facts.jobsets.iter().enumerate().filter(|(other, _)| *other != index);
    let may_yield = others.any(|(_, other)| !other.has_started() && other.lacks_nodes());
    let wait = timeouts.retry + if may_yield { timeouts.stall } else { Duration::ZERO };
    let is_recent = jobset
        .bad_nodes
        .iter()
        .filter_map(|node| node.failed_check)
        .any(|time| facts.cluster.now < time + wait);
    let will_fit = || {
        !jobset.memory.was_misjudged
            && facts.estimate_when_drained_if(index, &jobset.without(failed)).fit.has_room()
    };
    is_recent || (!failed.is_empty() && !jobset.has_started() && will_fit())
}

/// `None` if the JobSet has no room now without `nodes`.
fn moves_to_fit(facts: &Facts, index: usize, nodes: &[String]) -> Option<Vec<Claim>> {
    let (jobset, view, mut moves) =
        (facts.jobsets[index].without(nodes), facts.view_for_slices(index), Vec::new());
    for need in &jobset.needs {
        for owner in need.owners.iter().filter(|owner| owner.pinned) {
            let Some(claim) = jobset.entry.claim_of(&owner.name) else { continue };
            let domain = facts.nodes_of(std::slice::from_ref(claim));
            if domain.iter().any(|&node| nodes.contains(&view.capacity.nodes[node].name))
                && placement::check(&view, need, &Default::default(), &claim.value, &domain).is_err()
            {
                jobset.may_move(need).then_some(())?;
                moves.push(claim.clone());
            }
        }
    }
    let moved = jobset.unpinned(|owner| moves.iter().any(|claim| claim.owner == *owner));
    facts.estimate_if(index, &moved).fit.has_room().then_some(moves)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{decide::testing::*, model::jobset::BadNode};

    #[test]
    fn a_bad_node_is_avoided_unless_that_would_strand_the_jobset() {
        let bad = |jobset: QueuedJobSet, failed_check| {
            jobset.with(|it| it.bad_nodes = vec![BadNode { name: "a1".into(), failed_check }])
        };
        let avoids = |moves| Choice { nodes: vec!["a1".into()], moves };
        check(
            |given| given.facts(|facts| choose(facts, 0)),
            [
                ("another node is free", given(&["a1", "a2"], [bad(gated("s", 1), None)]), avoids(vec![])),
                ("the only node is suspected", given(&["a1"], [bad(gated("s", 1), None)]), Choice::default()),
                (
                    "it has just failed the check",
                    given(&["a1"], [bad(gated("s", 1), Some(ago(YIELD_AFTER - 1)))]),
                    avoids(vec![]),
                ),
                (
                    "it failed long ago",
                    given(&["a1"], [bad(gated("s", 1), Some(ago(YIELD_AFTER)))]),
                    Choice::default(),
                ),
                (
                    "its slice can move",
                    given(&["a1", "b1"], [bad(gated("s", 1).placed(Some("a")), None)]),
                    avoids(vec![claim("a")]),
                ),
            ],
        );
    }
}

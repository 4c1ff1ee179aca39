//! A JobSet keeps off the nodes that have failed it, unless that would strand it.

use std::{collections::BTreeMap, time::Duration};

use barrier_kube::{
    admission::{Claim, Creation},
    messages::WayOut,
};

use crate::{
    decide::facts::Facts,
    fit::placement,
    model::{
        jobset::{Activity, QueuedJobSet},
        proposal::Proposal,
        reasons::MoveCause,
    },
};

/// Each try is an estimate of the whole cluster.
const MOST_TRIES: usize = 16;

#[derive(Debug, Default, PartialEq)]
pub struct Choice {
    pub nodes: Vec<String>,
    /// The claims whose domains are too small without those nodes, and whose owners can have others.
    moves: Vec<Claim>,
}

pub fn applies(jobset: &QueuedJobSet) -> bool {
    !jobset.bad_nodes.is_empty() && jobset.lacks_nodes() && !jobset.is_placed_by_kueue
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
            .then(|| moves_to_fit(facts, index, jobset, &nodes))??;
        Some(Choice { nodes, moves })
    };
    let waiting = || {
        is_worth_waiting(facts, index, &failed).then(|| Choice { nodes: failed.clone(), moves: Vec::new() })
    };
    fitting(all).or_else(|| fitting(failed.clone())).or_else(waiting).unwrap_or_default()
}

/// For a JobSet that has pods on bad nodes: whether new pods in their place would fit now, beside the JobSets ahead.
pub fn offer(facts: &Facts, index: usize) -> Vec<Proposal> {
    let jobset = &facts.jobsets[index];
    if !jobset.uses_bad_nodes() {
        return Vec::new();
    }
    let all: Vec<_> = jobset.bad_nodes.iter().map(|node| node.name.clone()).collect();
    // Unless another stage runs on, all its commands will have stopped, and a slice may move whole.
    let activity = if jobset.has_several_stages { jobset.activity } else { Activity::NotStarted };
    let mut stopped = QueuedJobSet { activity, ..jobset.clone() };
    let mut ways_out = BTreeMap::new();
    for (tries, bad) in jobset.bad_nodes.iter().filter(|node| node.is_in_use).enumerate() {
        let mut left = stopped.clone();
        for part in &mut left.parts {
            part.bound.retain(|&node| facts.cluster.current.nodes[node].name != bad.name);
        }
        let is_there = left.parts != stopped.parts;
        let fits = || tries < MOST_TRIES && moves_to_fit(facts, index, &left, &all).is_some();
        let may_move = is_there && !jobset.is_placed_by_kueue && !jobset.memory.was_misjudged;
        let way_out = match may_move && (bad.is_replaceable || fits()) {
            false => WayOut::None,
            true if jobset.doubts_conditions => WayOut::InDoubt,
            true => WayOut::Open,
        };
        if way_out != WayOut::None {
            stopped = left;
        }
        ways_out.insert(bad.name.clone(), way_out);
    }
    vec![Proposal::Offer(ways_out)]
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
fn moves_to_fit(facts: &Facts, index: usize, jobset: &QueuedJobSet, nodes: &[String]) -> Option<Vec<Claim>> {
    let (jobset, view, mut moves) = (jobset.without(nodes), facts.view_for_slices(index), Vec::new());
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
            jobset.with(|it| {
                it.bad_nodes = vec![BadNode { name: "a1".into(), failed_check, ..BadNode::default() }]
            })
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
                    "Kueue names its node",
                    given(
                        &["a1", "a2"],
                        [bad(gated("s", 1), Some(NOW)).with(|it| it.is_placed_by_kueue = true)],
                    ),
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

    #[test]
    fn pods_can_leave_their_bad_nodes_as_far_as_there_is_room() {
        let running = |names: &[&str]| {
            let bad = |name: &&str| BadNode { name: (*name).into(), is_in_use: true, ..BadNode::default() };
            gated("s", 2)
                .on(&[0, 1])
                .with(|it| (it.bad_nodes, it.activity) = (names.iter().map(bad).collect(), Activity::Started))
        };
        let offers = |ways: &[WayOut]| {
            vec![Proposal::Offer(
                ["a1", "a2"].map(String::from).into_iter().zip(ways.iter().copied()).collect(),
            )]
        };
        let (full, spare) = (["a1", "a2"], ["a1", "a2", "a3"]);
        check(
            |given| given.facts(|facts| offer(facts, 0)),
            [
                ("no node is bad", given(&spare, [running(&[])]), Vec::new()),
                ("a node is free", given(&spare, [running(&["a1"])]), offers(&[WayOut::Open])),
                ("none is", given(&full, [running(&["a1"])]), offers(&[WayOut::None])),
                (
                    "one is free for two",
                    given(&spare, [running(&full)]),
                    offers(&[WayOut::Open, WayOut::None]),
                ),
                (
                    "an autoscaler can add one",
                    given(&full, [running(&["a1"]).with(|it| it.bad_nodes[0].is_replaceable = true)]),
                    offers(&[WayOut::Open]),
                ),
                (
                    "its slice can move whole",
                    given(&["a1", "a2", "b1", "b2"], [running(&["a1"]).placed(Some("a"))]),
                    offers(&[WayOut::Open]),
                ),
                (
                    "it cannot while another stage runs",
                    given(
                        &["a1", "a2", "b1", "b2"],
                        [running(&["a1"]).placed(Some("a")).with(|it| it.has_several_stages = true)],
                    ),
                    offers(&[WayOut::None]),
                ),
                (
                    "many have a condition",
                    given(&spare, [running(&["a1"]).with(|it| it.doubts_conditions = true)]),
                    offers(&[WayOut::InDoubt]),
                ),
                (
                    "Kueue names its nodes",
                    given(&spare, [running(&["a1"]).with(|it| it.is_placed_by_kueue = true)]),
                    offers(&[WayOut::None]),
                ),
            ],
        );
    }
}

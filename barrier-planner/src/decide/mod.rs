//! Decides the queue and the domains for all JobSets at once. docs/concepts/admission.md explains the ideas.
//!
//! Each file in `rules` reads the [`Facts`], imports no other rule, and returns proposals. `settle` turns a JobSet's
//! proposals into its verdict. This file says in which order the rules run: a rule sees the verdicts so far.

pub mod facts;
pub mod rules;
pub mod settle;
#[cfg(test)]
mod testing;
mod turn;

use facts::Facts;
use rules::{
    afresh, after_yield, avoidance, behind, closure, deadlock, eviction, hopeless, own_needs, parking,
    provisioning, refusals, refused_domains, reservation, restarts, scale_up, shortage, spares,
};
use settle::Decision;
use turn::Line;

use crate::{
    fit::capacity::Usage,
    model::{cluster::Cluster, jobset::QueuedJobSet, proposal::Proposal},
};

/// A decision for each JobSet. Tenants in `cluster` refer to JobSets by their index.
pub fn decide(jobsets: &[QueuedJobSet], cluster: Cluster) -> Vec<Decision> {
    let choices = choose_nodes(jobsets, &cluster);
    let narrowed: Vec<_> =
        jobsets.iter().zip(&choices).map(|(jobset, choice)| jobset.without(&choice.nodes)).collect();
    let mut facts = Facts::new(if choices.is_empty() { jobsets } else { &narrowed }, cluster);
    for (index, choice) in choices.into_iter().enumerate() {
        facts.settle(index, choice.proposals(&jobsets[index]));
    }

    for (index, jobset) in jobsets.iter().enumerate().filter(|(_, jobset)| jobset.suspended) {
        facts.count_spares(index, &jobset.spare_usage(), 1);
    }

    let mut line = Line::default();
    for index in facts.order.clone() {
        take_turn(&mut facts, &line, index);
        line.end_turn(&facts, index);
    }

    // These rules weigh JobSets against each other, so they run once all have had their turn.
    for_all(&mut facts, eviction::of_victims);
    for_each(&mut facts, refused_domains::propose);
    for_all(&mut facts, after_yield::end_waits);
    for_all(&mut facts, parking::propose);
    for_all(&mut facts, restarts::propose);
    for_each(&mut facts, provisioning::ask_again);
    for_all(&mut facts, deadlock::propose);
    for_all(&mut facts, hopeless::propose);
    for_all(&mut facts, afresh::propose);
    for_each(&mut facts, |facts, index| {
        if facts.jobsets[index].spares.is_empty() { avoidance::offer(facts, index) } else { Vec::new() }
    });
    for_all(&mut facts, closure::soften);
    facts.into_decisions()
}

fn take_turn(facts: &mut Facts, line: &Line, index: usize) {
    facts.settle(index, refusals::propose(facts, index));
    facts.settle(index, after_yield::propose(facts, index));
    if !facts.verdict(index).is_gated() {
        // The JobSet's own pods that await the scheduler are no obstacle to it.
        facts.book_room(index, Usage::default());
        facts.settle(index, provisioning::propose(facts, index));
    }
    if !facts.verdict(index).is_gated() {
        let turn = line.begin_turn(facts, index);
        let mut proposals = own_needs::propose(facts, &turn);
        proposals.extend(behind::propose(facts, &turn));
        let gates: Vec<_> = proposals.iter().filter_map(Proposal::gate).cloned().collect();
        proposals.extend(reservation::propose(facts, &turn, &gates));
        proposals.extend(shortage::propose(facts, &turn, !gates.is_empty()));
        facts.settle(index, proposals);
        facts.settle(index, eviction::propose(facts, index));
    }
    facts.settle(index, closure::propose(facts, index));
    facts.settle(index, scale_up::propose(facts, index));
    if !facts.jobsets[index].spares.is_empty() {
        // Their nodes are still free in the estimate, and nobody behind has reserved them.
        facts.settle(index, avoidance::offer(facts, index));
        facts.settle(index, spares::propose(facts, index));
        let mut room = Usage::default();
        facts.verdict(index).spares.iter().for_each(|plan| room.add(&plan.room, 1));
        facts.count_spares(index, &room, 1);
    }
}

/// The nodes that a JobSet avoids change what its pods ask for, so they are chosen first. Empty if no JobSet avoids any.
fn choose_nodes(jobsets: &[QueuedJobSet], cluster: &Cluster) -> Vec<avoidance::Choice> {
    if !jobsets.iter().any(avoidance::applies) {
        return Vec::new();
    }
    let mut facts = Facts::new(jobsets, cluster.clone());
    (0..jobsets.len()).for_each(|index| facts.count_spares(index, &jobsets[index].spare_usage(), 1));
    let choose = |index: usize| {
        let (own, spares) = (facts.book_room(index, Usage::default()), jobsets[index].spare_usage());
        facts.count_spares(index, &spares, -1);
        let choice = avoidance::choose(&facts, index);
        facts.count_spares(index, &spares, 1);
        facts.book_room(index, own);
        choice
    };
    (0..jobsets.len()).map(choose).collect()
}

fn for_each(facts: &mut Facts, rule: fn(&Facts, usize) -> Vec<Proposal>) {
    for index in facts.order.clone() {
        facts.settle(index, rule(facts, index));
    }
}

fn for_all(facts: &mut Facts, rule: fn(&Facts) -> Vec<(usize, Proposal)>) {
    for (index, proposal) in rule(facts) {
        facts.settle(index, vec![proposal]);
    }
}

//! A JobSet keeps off the nodes that have failed it, unless that would strand it.

use std::sync::Arc;

use barrier_core::Time;
use barrier_kube::capacity::{Operator, Requirement, Shape};

use super::{
    estimate::Question,
    moves::may_move,
    pass::{Cluster, Pass},
    request::Request,
};
use crate::fit::{capacity::Usage, placement};

/// A node that a JobSet would rather not use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadNode {
    pub name: String,
    /// When it last failed the JobSet's preflight check. Otherwise it is only suspected.
    pub failed_check: Option<Time>,
}

/// How one JobSet is decided on in this pass.
#[derive(Default)]
pub struct Avoidance {
    pub nodes: Vec<String>,
    /// The owners whose domains are too small without those nodes, and that can have others.
    pub moves: Vec<String>,
}

/// For each request. `None` if none has a choice to make.
pub fn choose(requests: &[Request], cluster: &Cluster) -> Option<Vec<Avoidance>> {
    let has_choice = |request: &Request| !request.bad_nodes.is_empty() && request.lacks_nodes();
    requests.iter().any(has_choice).then(|| {
        let mut pass = Pass::new(requests, cluster.clone());
        let choose_for = |index: usize| {
            if !has_choice(&requests[index]) {
                return Avoidance::default();
            }
            let own = std::mem::take(&mut pass.findings[index].reserved);
            pass.cluster.current.cancel_reservation(&own);
            let choice = best_choice(&pass, index);
            pass.reserve(index, &own);
            choice
        };
        (0..requests.len()).map(choose_for).collect()
    })
}

fn best_choice(pass: &Pass, index: usize) -> Avoidance {
    let request = &pass.requests[index];
    let all = request.bad_nodes.iter().map(|node| node.name.clone()).collect();
    let failed = request.bad_nodes.iter().filter(|node| node.failed_check.is_some());
    let last_check = failed.clone().filter_map(|node| node.failed_check).max();
    let failed: Vec<_> = failed.map(|node| node.name.clone()).collect();
    // The scheduler knows rules that the estimate does not.
    let is_trusted = !request.memory.was_misjudged;
    let fitting = |nodes: Vec<String>| {
        let moves = (is_trusted && !nodes.is_empty()).then(|| moves_to_fit(pass, index, &nodes))??;
        Some(Avoidance { nodes, moves })
    };
    fitting(all).or_else(|| fitting(failed.clone())).unwrap_or_else(|| {
        // A pod would only fail the check again, so it waits for running work to end, or for an autoscaler.
        // Another JobSet that is stuck yields only after `yield_after`, and its nodes may be the ones.
        let mut others = pass.requests.iter().enumerate().filter(|(other, _)| *other != index);
        let may_yield = others.any(|(_, other)| !other.has_started() && other.lacks_nodes());
        let wait = pass.cluster.yield_after * if may_yield { 2 } else { 1 };
        let is_recent = last_check.is_some_and(|time| pass.cluster.now < time + wait);
        let will_fit = || {
            let question = Question {
                request: &request.without(&failed),
                is_from_scratch: true,
                ..pass.question(index)
            };
            is_trusted && question.estimate(&pass.cluster.when_drained, &Usage::default()).fit.has_room()
        };
        let waits = is_recent || (!failed.is_empty() && !request.has_started() && will_fit());
        Avoidance { nodes: if waits { failed } else { Vec::new() }, moves: Vec::new() }
    })
}

/// `None` if the JobSet has no room now without `nodes`.
fn moves_to_fit(pass: &Pass, index: usize, nodes: &[String]) -> Option<Vec<String>> {
    let (request, view) = (&pass.requests[index], pass.view_for_slices(index));
    let (mut avoiding, mut moves) = (request.without(nodes), Vec::new());
    for (number, need) in request.needs.iter().enumerate() {
        for (position, owner) in need.owners.iter().enumerate().filter(|(_, owner)| owner.pinned) {
            let Some(claim) = request.entry.claims.iter().find(|claim| claim.owner == owner.name) else {
                continue;
            };
            let domain = pass.nodes_of(std::slice::from_ref(claim));
            let fits =
                |need| placement::check(&view, need, &Default::default(), &claim.value, &domain).is_ok();
            if domain.iter().any(|&node| nodes.contains(&view.capacity.nodes[node].name))
                && !fits(&avoiding.needs[number])
            {
                may_move(request, need).then_some(())?;
                avoiding.needs[number].owners[position].pinned = false;
                moves.push(owner.name.clone());
            }
        }
    }
    let question = Question { request: &avoiding, ..pass.question(index) };
    question.estimate(&pass.cluster.current, &Usage::default()).fit.has_room().then_some(moves)
}

impl Request {
    /// As if its gated pods could not run on `nodes`.
    pub(super) fn without(&self, nodes: &[String]) -> Self {
        let mut request = self.clone();
        let exclusion = Requirement { key: None, operator: Operator::NotIn(nodes.to_vec()) };
        for part in request.parts.iter_mut().filter(|part| !part.ungated && !nodes.is_empty()) {
            let mut shape = Shape::clone(&part.shape);
            shape.affinities.push(vec![vec![exclusion.clone()]]);
            let old = std::mem::replace(&mut part.shape, Arc::new(shape));
            let placed = request.needs.iter_mut().flat_map(|need| &mut need.pods);
            placed
                .filter(|pods| Arc::ptr_eq(&pods.shape, &old))
                .for_each(|pods| pods.shape = part.shape.clone());
        }
        request
    }
}

//! One pass over the JobSets, by priority and then age.

use std::cmp::Reverse;

use super::{
    Cluster, Policy, Request, Verdict,
    estimate::{Estimate, Start},
    node_set::NodeSet,
};
use crate::{capacity::Usage, placement::Claim, time::Brief};

pub struct Pass<'a> {
    pub requests: &'a [Request],
    pub cluster: Cluster<'a>,
    pub verdicts: Vec<Verdict>,
    pub order: Vec<usize>,
    /// What is reserved for each.
    pub reservations: Vec<Usage>,
    /// Those that do not fit, in order.
    pub waiters: Vec<Waiter>,
    /// Where admitted JobSets still have pods to be bound.
    incoming: Vec<NodeSet>,
}

pub struct Waiter {
    pub index: usize,
    /// The nodes of the pods that it has no room for.
    pub nodes: NodeSet,
    /// It would fit if all Jobs ended.
    pub can_ever_fit: bool,
    /// It has a domain for each slice that wants one.
    claims: Option<Vec<Claim>>,
}

impl<'a> Pass<'a> {
    pub fn new(requests: &'a [Request], cluster: Cluster<'a>) -> Self {
        let mut order: Vec<_> = (0..requests.len()).filter(|&index| !requests[index].suspended).collect();
        order.sort_by_key(|&index| {
            let request = &requests[index];
            let is_beyond_the_queue = request.entry.admitted
                && (request.has_started() || request.entry.has_run || request.policy == Policy::Off);
            let age = request.entry.yielded.unwrap_or(request.created);
            (
                !is_beyond_the_queue,
                Reverse(request.priority),
                !request.entry.admitted,
                age,
                &request.namespace,
                &request.name,
            )
        });
        let verdicts = requests
            .iter()
            .map(|request| Verdict { entry: request.entry.clone(), ..Verdict::default() })
            .collect();
        let mut pass = Self {
            requests,
            cluster,
            verdicts,
            order,
            reservations: vec![Usage::default(); requests.len()],
            waiters: Vec::new(),
            incoming: Vec::new(),
        };

        // Oldest first, as a node that joins late may lie in two domains.
        let mut claims: Vec<_> = requests
            .iter()
            .enumerate()
            .flat_map(|(index, request)| request.entry.claims.iter().map(move |claim| (claim, index)))
            .collect();
        claims.sort_by_key(|(claim, _)| claim.since);
        for (claim, index) in claims {
            pass.cluster.current.claim(
                pass.cluster.when_drained.nodes.in_domain(&claim.key, &claim.value),
                &requests[index].tenant(index),
            );
        }
        (0..requests.len())
            .filter(|&index| requests[index].entry.admitted && !requests[index].suspended)
            .for_each(|index| pass.expect_pods_of(index));
        pass
    }

    pub fn admit(&mut self) {
        for index in self.order.clone() {
            self.consider(index);
        }
        // These go last, so that they take only what nobody else can use.
        for waiter in 0..self.waiters.len() {
            if !self.waiters[waiter].can_ever_fit {
                self.let_through_if_first(waiter);
            }
        }
    }

    fn consider(&mut self, index: usize) {
        let request = &self.requests[index];
        self.verdicts[index].entry.has_run |= request.entry.admitted && request.has_started();
        // A yield is stored first and carried out second, so a crash or a failed write can come between.
        if !request.entry.admitted
            && request.entry.yielded.is_some()
            && request.has_ungated_pods
            && request.may_yield()
        {
            self.verdicts[index].yields_now = true;
            self.verdicts[index].reason = Some("yielding to other JobSets".into());
            return;
        }
        if let Some(reason) = self.not_ready(request) {
            self.verdicts[index].reason = Some(reason);
            return;
        }
        let estimate = self.estimate(index);
        if estimate.lack.is_none() || (request.policy == Policy::Off && estimate.claims.is_ok()) {
            self.reserve(index, &estimate.usage);
            return self.let_through(index, estimate.claims.unwrap_or_default());
        }

        let nodes = NodeSet::of(estimate.lacking.clone(), self.cluster.current.nodes);
        let from_scratch = self.estimate_from_scratch(index);
        let can_ever_fit = from_scratch.lack.is_none();
        let ahead: Vec<_> = self.waiters.iter().filter(|waiter| waiter.nodes.overlaps(&nodes)).collect();
        let is_first_that_can_fit = can_ever_fit && !ahead.iter().any(|waiter| waiter.can_ever_fit);
        let outranked = ahead
            .iter()
            .find(|waiter| waiter.can_ever_fit && self.requests[waiter.index].priority > request.priority);
        if let Some(waiter) =
            outranked.filter(|_| request.entry.admitted && !request.entry.has_run && request.may_yield())
        {
            return self.make_yield(index, format!("{} has a higher priority", self.name(waiter.index)));
        }
        self.verdicts[index].place = Some(ahead.len() as u32 + 1);
        self.verdicts[index].reason.clone_from(&estimate.lack);
        self.verdicts[index].lacks_domain = estimate.claims.is_err();

        match &estimate.claims {
            Ok(claims) if request.entry.admitted => self.set_claims(index, claims.clone()),
            Ok(_) => {}
            Err(_) => self.keep_pinned_claims(index),
        }
        if self.verdicts[index].entry.admitted || is_first_that_can_fit {
            self.reserve(index, &estimate.usage);
        }
        if is_first_that_can_fit && request.policy != Policy::Off {
            self.save_room(index, &estimate, &from_scratch);
        }
        self.waiters.push(Waiter { index, nodes, can_ever_fit, claims: estimate.claims.ok() });
        // One that wants domains takes them only once it can run: they may be the very nodes that it lacks.
        if can_ever_fit && request.needs.is_empty() {
            self.let_through_if_first(self.waiters.len() - 1);
        }
    }

    fn not_ready(&self, request: &Request) -> Option<String> {
        if request.entry.admitted || request.has_started() || request.policy == Policy::Off {
            return None;
        }
        if self.is_backing_off(request) {
            return Some(format!(
                "yielded to other JobSets, and backs off for {}",
                Brief(self.back_off(request.entry.yields))
            ));
        }
        // Until every pod exists, quota may stop the rest. The pods also tell the priority.
        match request.uncreated {
            0 if request.pending > 0 => None,
            0 => Some("it has no pods yet".into()),
            count if request.over_quota => Some(format!("{count} of its pods exceed the namespace's quota")),
            count => Some(format!("{count} of its pods have not been created")),
        }
    }

    fn estimate(&self, index: usize) -> Estimate {
        self.requests[index].estimate(
            index,
            &self.cluster.current,
            Start::AsItStands,
            &Usage::default(),
            self.cluster.now,
        )
    }

    pub fn estimate_from_scratch(&self, index: usize) -> Estimate {
        self.requests[index].estimate(
            index,
            &self.cluster.when_drained,
            Start::FromScratch,
            &Usage::default(),
            self.cluster.now,
        )
    }

    /// Under `ordered`, one JobSet in a line goes though it does not fit. Its pods take whatever comes
    /// free, so it waits until all that was reserved there is bound.
    fn let_through_if_first(&mut self, position: usize) {
        let waiter = &self.waiters[position];
        let index = waiter.index;
        let has_precedence = |(other_position, other): (usize, &Waiter)| {
            let is_ahead = if other.can_ever_fit == waiter.can_ever_fit {
                other_position < position
            } else {
                other.can_ever_fit
            };
            is_ahead && other.nodes.overlaps(&waiter.nodes)
        };
        let must_wait = self.waiters.iter().enumerate().any(has_precedence)
            || self.incoming.iter().any(|nodes| nodes.overlaps(&waiter.nodes));
        if self.requests[index].policy != Policy::Ordered
            || self.verdicts[index].entry.admitted
            || waiter.claims.is_none()
            || must_wait
        {
            return;
        }
        // Domains may have been given away since a JobSet that goes last was looked at.
        let claims =
            if waiter.can_ever_fit { waiter.claims.clone() } else { self.estimate(index).claims.ok() };
        if let Some(claims) = claims {
            self.let_through(index, claims);
        }
    }

    /// Keeps smaller JobSets off the nodes that the first in line waits for, or it could starve.
    fn save_room(&mut self, index: usize, estimate: &Estimate, from_scratch: &Estimate) {
        let nodes = self.cluster.when_drained.nodes;
        let mut saved = Usage::default();
        if estimate.claims.is_err() {
            let domains = from_scratch
                .claims
                .iter()
                .flatten()
                .flat_map(|claim| nodes.in_domain(&claim.key, &claim.value));
            domains.for_each(|node| saved.add_on(node, &nodes[node].allocatable, 1));
        } else {
            let mut own = Usage::default();
            own.add(&self.requests[index].bound_usage(|_| true), -1);
            own.add(&estimate.usage, -1);
            saved = self
                .cluster
                .when_drained
                .for_jobset(index, own)
                .pack(&estimate.lacking, &(0..nodes.len()).collect::<Vec<_>>())
                .usage;
        }
        self.reserve(index, &saved);
    }

    /// A JobSet that lacks a domain holds no other, unless its pods are there already.
    fn keep_pinned_claims(&mut self, index: usize) {
        let request = &self.requests[index];
        let owners = || request.needs.iter().flat_map(|need| &need.owners);
        let is_under_way = owners().any(|owner| owner.pinned);
        let kept = request
            .entry
            .claims
            .iter()
            .filter(|claim| owners().any(|owner| owner.pinned && owner.name == claim.owner));
        self.set_claims(index, kept.cloned().collect());
        self.verdicts[index].entry.admitted &= is_under_way || request.has_started();
    }

    fn let_through(&mut self, index: usize, claims: Vec<Claim>) {
        self.set_claims(index, claims);
        if !std::mem::replace(&mut self.verdicts[index].entry.admitted, true) {
            self.expect_pods_of(index);
        }
    }

    fn set_claims(&mut self, index: usize, claims: Vec<Claim>) {
        if self.verdicts[index].entry.claims == claims {
            return;
        }
        let nodes = self.cluster.when_drained.nodes;
        let nodes_of = |claims: &[Claim]| {
            claims.iter().flat_map(|claim| nodes.in_domain(&claim.key, &claim.value)).collect::<Vec<_>>()
        };
        self.cluster.current.disown(nodes_of(&self.verdicts[index].entry.claims), index);
        self.cluster.current.claim(nodes_of(&claims), &self.requests[index].tenant(index));
        self.verdicts[index].entry.claims = claims;
    }

    fn expect_pods_of(&mut self, index: usize) {
        let request = &self.requests[index];
        let pods: Vec<_> = request.unbound().filter(|(part, _)| !part.placed).map(|(_, pods)| pods).collect();
        // Nothing makes a JobSet outside the queue yield, so it must not hold up a line.
        if !pods.is_empty() && request.policy != Policy::Off {
            self.incoming.push(NodeSet::of(pods, self.cluster.current.nodes));
        }
    }

    fn reserve(&mut self, index: usize, usage: &Usage) {
        if self.requests[index].policy != Policy::Off {
            self.cluster.current.reserve(usage, &self.requests[index].tenant(index));
            self.reservations[index].add(usage, 1);
        }
    }

    pub fn name(&self, index: usize) -> std::sync::Arc<str> {
        self.requests[index].tenant(index).name
    }
}

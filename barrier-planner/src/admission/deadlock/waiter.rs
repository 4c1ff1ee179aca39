//! What a JobSet that cannot start is short of, who holds that, and whether their yield would help.

use std::hash::{DefaultHasher, Hash, Hasher};

use barrier_kube::capacity::Resources;

use crate::{
    admission::{
        estimate::Question,
        node_set::NodeSet,
        pass::{Pass, State},
        quota::charge,
        request::Futile,
    },
    fit::capacity::Usage,
};

/// A JobSet that cannot start, and what it is short of.
pub struct Waiter {
    pub index: usize,
    /// `None` if that is quota.
    pub nodes: Option<NodeSet>,
}

/// The API server refuses its pods, or it is gated until there is quota for its later stage too.
pub fn waits_for_quota(pass: &Pass, index: usize) -> bool {
    let is_gated = !pass.verdicts[index].entry.admitted;
    pass.requests[index].lacks_quota() || (is_gated && pass.findings[index].state == State::WaitingForQuota)
}

impl Waiter {
    pub fn of(pass: &Pass, index: usize) -> Option<Self> {
        let (request, all) = (&pass.requests[index], pass.cluster.current.nodes);
        if waits_for_quota(pass, index) {
            return Some(Self { index, nodes: None });
        }
        let mut nodes = pass.findings[index].nodes.clone();
        if pass.verdicts[index].lacks_domain {
            nodes.widen_to_domains(&request.needs, all);
        }
        (!request.is_whole()).then_some(Self { index, nodes: Some(nodes) })
    }

    /// How many of the rival's pods and claimed nodes take what the waiter is short of.
    fn held_by(&self, pass: &Pass, rival: usize) -> usize {
        let request = &pass.requests[rival];
        match &self.nodes {
            _ if rival == self.index => 0,
            Some(nodes) => request
                .held_nodes()
                .chain(pass.nodes_of(&request.entry.claims))
                .filter(|&node| nodes.contains(node))
                .count(),
            None if request.namespace == pass.requests[self.index].namespace => {
                request.count(|part| part.created) as usize
            }
            None => 0,
        }
    }

    /// Also if it holds nothing yet, but its pending pods would take what comes free.
    pub fn is_in_the_way(&self, pass: &Pass, rival: usize) -> bool {
        let request = &pass.requests[rival];
        let competes = match &self.nodes {
            Some(nodes) => request.has_refused_pods() && pass.findings[rival].nodes.overlaps(nodes),
            None => request.lacks_quota() && request.namespace == pass.requests[self.index].namespace,
        };
        rival != self.index && (competes || self.held_by(pass, rival) > 0)
    }

    pub fn would_gain(&self, pass: &Pass, rivals: &[usize]) -> bool {
        let is_repeat = |futile: Futile| {
            let pause = pass.cluster.yield_after.saturating_mul(1 << futile.count.min(4));
            pass.cluster.now < futile.at + pause || futile.surroundings == self.surroundings(pass, rivals)
        };
        // The scheduler does not know that a domain's taint would go with its owner.
        let is_beyond_help = pass.requests[self.index].parts.iter().any(|part| part.is_refused_outright)
            && rivals.iter().all(|&rival| pass.requests[rival].entry.claims.is_empty());
        if is_beyond_help
            || rivals.iter().all(|&rival| self.held_by(pass, rival) == 0)
            || pass.verdicts[self.index].memory.futile.is_some_and(is_repeat)
            || pass.is_too_large(self.index)
        {
            return false;
        }
        let (mut capacity, mut quota) = (pass.cluster.current.clone(), Resources::default());
        for &rival in rivals {
            let request = &pass.requests[rival];
            capacity.evict(rival, &request.bound_usage(|part| !part.ungated), request.priority);
            quota.add(&charge(request, |part| if part.ungated { 0 } else { part.created }), 1);
        }
        for &other in
            pass.order.iter().filter(|&other| !pass.is_ahead(*other, self.index) || rivals.contains(other))
        {
            capacity.cancel_reservation(&pass.findings[other].reserved);
            if pass.requests[other].count(|part| part.bound.len() as u32) == 0
                && pass.verdicts[other].entry.claims.is_empty()
            {
                capacity.evict(other, &Usage::default(), 0);
            }
        }
        let question = Question { counts_awaited: false, ..pass.question(self.index) };
        let has_nodes = || !question.estimate(&capacity, &Usage::default()).fit.is_ruled_out();
        let has_quota = || {
            pass.quota(self.index)
                .is_none_or(|known| known.lack(&pass.outstanding_quota(self.index), &quota).is_none())
        };
        match self.nodes {
            Some(_) => has_nodes(),
            None => has_quota(),
        }
    }

    /// A fingerprint of all that could keep it from starting, but for `rivals`.
    pub fn surroundings(&self, pass: &Pass, rivals: &[usize]) -> u64 {
        let mut hasher = DefaultHasher::new();
        pass.quota(self.index)
            .map(|quota| quota.fingerprint)
            .filter(|_| self.nodes.is_none())
            .hash(&mut hasher);
        let nodes = self.nodes.as_ref().unwrap_or(&pass.findings[self.index].nodes);
        let own = pass.cluster.fingerprints.iter().enumerate().filter(|(node, _)| nodes.contains(*node));
        own.for_each(|(_, fingerprint)| fingerprint.hash(&mut hasher));
        // Its volume claim may have come since.
        pass.requests[self.index]
            .parts
            .iter()
            .for_each(|part| part.shape.has_unknown_rules.hash(&mut hasher));
        for other in (0..pass.requests.len()).filter(|other| !rivals.contains(other)) {
            let held = self.held_by(pass, other);
            (held > 0).then(|| (&pass.requests[other].uid, held).hash(&mut hasher));
        }
        hasher.finish()
    }
}

//! Whether one JobSet fits the cluster.

use std::collections::HashSet;

use super::{Part, Request};
use crate::{
    Time,
    capacity::{Capacity, CapacityFor, Pods, Usage},
    placement::{self, Claim, NoPlan},
};

pub struct Estimate {
    pub claims: Result<Vec<Claim>, NoPlan>,
    /// What its unbound pods would use outside its domains, at the peak of each node.
    pub usage: Usage,
    pub lacking: Vec<Pods>,
    /// `None` if it fits.
    pub lack: Option<String>,
}

/// Whether the capacity counts the JobSet's own pods and claims.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    AsItStands,
    FromScratch,
}

impl Request {
    pub(super) fn estimate(
        &self,
        index: usize,
        capacity: &Capacity,
        start: Start,
        credit: &Usage,
        now: Time,
    ) -> Estimate {
        let mut view = capacity.for_jobset(index, credit.clone());
        view.credit.add(&self.placed_usage, (start == Start::AsItStands).into());
        let mut estimate = self.estimate_in(view.clone(), start, credit, now);
        // Its domains may have taken the only nodes that its other pods can use: place those first.
        if !self.needs.is_empty() && estimate.claims.is_ok() && estimate.lack.is_some() {
            let open: Vec<_> =
                (0..capacity.nodes.len()).filter(|&node| view.other_owner(node).is_none()).collect();
            let mut second = view.clone();
            second.avoided = view.pack(&estimate.lacking, &open).usage.0.into_keys().collect();
            estimate = Some(self.estimate_in(second, start, credit, now))
                .filter(|second| second.lack.is_none())
                .unwrap_or(estimate);
        }
        if estimate.lack.is_none() && !self.entry.admitted {
            let unmet = self
                .later_needs
                .iter()
                .find_map(|needs| Some((needs, placement::plan(&view, needs, &[], now).err()?)));
            if let Some((needs, why)) = unmet {
                estimate.lack = Some(format!("for a later stage, {why}"));
                estimate.lacking = needs.iter().flat_map(|need| need.pods.clone()).collect();
            }
        }
        estimate
    }

    fn estimate_in(&self, mut view: CapacityFor, start: Start, credit: &Usage, now: Time) -> Estimate {
        let (capacity, stands) = (view.capacity, start == Start::AsItStands);
        let claims = placement::plan(&view, &self.needs, if stands { &self.entry.claims } else { &[] }, now);
        let mut estimate = Estimate {
            lack: claims.as_ref().err().map(NoPlan::to_string),
            claims,
            usage: Usage::default(),
            lacking: Vec::new(),
        };
        if estimate.claims.is_err() {
            estimate.lacking = self.needs.iter().flat_map(|need| need.pods.clone()).collect();
            return estimate;
        }
        if self.parts.iter().all(|part| part.placed || (stands && part.unbound().count == 0)) {
            return estimate;
        }

        let claimed: HashSet<_> = estimate
            .claims
            .iter()
            .flatten()
            .flat_map(|claim| capacity.nodes.in_domain(&claim.key, &claim.value))
            .collect();
        let open: Vec<_> = (0..capacity.nodes.len())
            .filter(|node| !claimed.contains(node) && view.other_owner(*node).is_none())
            .collect();
        for phase in &self.phases {
            let parts = phase.iter().map(|&part| &self.parts[part]).filter(|part| !part.placed);
            let pods: Vec<_> = parts.map(|part| if stands { part.unbound() } else { part.all() }).collect();
            let ended = self.bound_usage(|number| stands && !phase.contains(&number));
            view.credit = credit.clone();
            view.credit.add(&ended, 1);
            let mut packing = view.pack(&pods, &open);
            estimate.lack = estimate.lack.or_else(|| view.explain(&packing, &open));
            packing.usage.add(&ended, -1);
            estimate.usage.raise_to(&packing.usage);
            if estimate.lacking.is_empty() {
                estimate.lacking = packing.lacking;
            }
        }
        estimate
    }

    pub(super) fn bound_usage(&self, counts: impl Fn(usize) -> bool) -> Usage {
        let mut usage = Usage::default();
        for (_, part) in self.parts.iter().enumerate().filter(|(number, _)| counts(*number)) {
            part.bound.iter().for_each(|&node| usage.add_on(node, &part.shape.requests, 1));
        }
        usage
    }

    /// The present phase's pods that have no node, including those of Jobs that do not exist yet.
    pub(super) fn unbound(&self) -> impl Iterator<Item = (&Part, Pods)> {
        let parts = self.phases.first().into_iter().flatten().map(|&part| &self.parts[part]);
        parts.map(|part| (part, part.unbound())).filter(|(_, pods)| pods.count > 0)
    }
}

impl Part {
    pub(super) fn all(&self) -> Pods {
        Pods { shape: self.shape.clone(), count: self.wanted }
    }

    fn unbound(&self) -> Pods {
        Pods { shape: self.shape.clone(), count: self.wanted.saturating_sub(self.bound.len() as u32) }
    }
}

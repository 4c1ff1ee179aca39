//! Keeps the placeholder pods as the verdicts ask for them.

mod budget;
pub mod group;
mod named_domains;

use barrier_core::Time;
use barrier_kube::{api::names::NAMED_DOMAIN, call::ApiCall};
use budget::Budget;
use group::{Changes, Group, samples};
use kube::ResourceExt;

use super::outcome::Outcome;
use crate::{
    model::{config::PlannerConfig, node_demand::NodeDemand},
    read::{node_index::NodeIndex, placeholders::by_owner},
};

/// For each outcome. The verdicts keep to the limit, but placeholders that are on their way out still count.
pub fn changes<'a>(
    outcomes: &'a [Outcome],
    index: &NodeIndex,
    config: &PlannerConfig,
    now: Time,
) -> Vec<Changes> {
    let existing = |outcome: &Outcome| outcome.candidate.placeholders.len();
    let mut left = config.max_placeholders.saturating_sub(outcomes.iter().map(existing).sum());
    let mut budget = Budget::new(outcomes.iter().flat_map(|outcome| &outcome.verdict().demands));
    let all = outcomes.iter().flat_map(|outcome| &outcome.candidate.placeholders);
    let mut named = all.filter_map(|pod| pod.annotations().get(NAMED_DOMAIN)).cloned().collect();
    let of_one = |outcome: &'a Outcome| {
        let (candidate, verdict) = (&outcome.candidate, outcome.verdict());
        if candidate.is_paused {
            return Changes::default();
        }
        let wanted: usize = verdict
            .demands
            .iter()
            .flat_map(|demand| samples(outcome, demand))
            .map(|it| it.count as usize)
            .sum();
        let room_left = left.checked_sub(wanted.saturating_sub(existing(outcome)));
        left = room_left.unwrap_or(left);

        let (mut changes, mut unasked) = (Changes::default(), by_owner(candidate));
        let group = |demand: &'a NodeDemand| Group {
            outcome,
            demand,
            existing: unasked.remove(demand.owner.as_str()).unwrap_or_default(),
            named: None,
            most: usize::MAX,
        };
        let mut groups: Vec<_> = verdict.demands.iter().map(group).collect();
        named_domains::assign(&mut groups, index, &mut named);
        let (is_short, mut is_first) = (budget.is_short(), true);
        for group in groups.iter_mut().filter(|group| is_short && group.named.is_none()) {
            group.named = group.open_domain(index).cloned();
            if group.named.is_none() {
                group.most = budget.take(group.demand, std::mem::take(&mut is_first));
            }
        }
        groups
            .iter()
            .for_each(|group| group.reconcile(&mut changes, room_left.is_some(), index, config, now));
        changes.deletions.extend(unasked.into_values().flatten().cloned().map(ApiCall::DeletePod));
        let bound = candidate.placeholders.iter().filter(|pod| pod.spec.node_name.is_some()).count();
        changes.note = (wanted > 0)
            .then(|| format!("asking for nodes with placeholder pods: {bound} of {wanted} have one"));
        changes
    };
    outcomes.iter().map(of_one).collect()
}

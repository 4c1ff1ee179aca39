//! Gives each slice a domain of its own: all of them, or none.

mod matching;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashSet},
    fmt,
    sync::Arc,
};

use barrier_core::{
    Time,
    text::{printable, some_of},
};
use barrier_kube::{admission::Claim, capacity::Pods};

use super::capacity::CapacityFor;

/// Owners that each want a domain for the same pods: a ReplicatedJob's slices, or a whole JobSet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Need {
    /// The node label whose values are the domains.
    pub key: String,
    /// Empty for any.
    pub allowed: Vec<String>,
    /// The domains in which spares stand by.
    pub preferred: Vec<String>,
    /// No domain of this key may be claimed.
    pub is_forbidden: bool,
    /// Its pods select a label that we set, so no autoscaler adds a node for them.
    pub selects_mark: bool,
    /// The need is of a stage that waits for another.
    pub is_later_stage: bool,
    pub pods: Vec<Pods>,
    pub owners: Vec<Owner>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Owner {
    pub name: String,
    /// Its pods have been sent to its domain, so that cannot change.
    pub pinned: bool,
    /// How many of its pods exist, and how many of those have a node.
    pub created: u32,
    pub bound: u32,
    /// How many of its pods the scheduler refuses, for a reason that another domain or node might not have.
    pub refused: u32,
    /// The domains in which the scheduler has refused it.
    pub refused_in: Vec<String>,
}

/// Why a domain cannot be had.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Misfit {
    NotListed,
    Claimed(Arc<str>),
    Occupied(Arc<str>),
    Refused,
    NoRoom(String),
}

/// Why there is no plan, in words of bounded length.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct NoPlan(String);

/// A claim for every owner. `held` ones stay where they still fit, unless that leaves another owner out.
/// New ones get the smallest domains that will do, and preempt only where they must, and then as mildly as they can.
/// With one key, a plan is found whenever one exists.
pub fn plan(view: &CapacityFor, needs: &[Need], held: &[Claim], now: Time) -> Result<Vec<Claim>, NoPlan> {
    let mut keys: Vec<_> = needs.iter().map(|need| need.key.as_str()).collect();
    keys.sort_unstable();
    keys.dedup();
    let held: BTreeMap<_, _> = held.iter().map(|claim| (claim.owner.as_str(), claim)).collect();
    let attempt = |keys: &[&str], keeps_fitting: bool| {
        let mut planner = Planner { view, claims: Vec::new(), nodes: HashSet::new(), now };
        let open: Vec<_> = needs.iter().flat_map(|need| planner.keep(need, &held, keeps_fitting)).collect();
        keys.iter().try_for_each(|key| planner.assign(key, &open))?;
        planner.claims.sort_by(|a, b| a.owner.cmp(&b.owner));
        for claim in &mut planner.claims {
            claim.since = held
                .get(claim.owner.as_str())
                .filter(|old| old.value == claim.value)
                .map_or(now, |old| old.since);
        }
        Ok(planner.claims)
    };
    let mut result = attempt(&keys, true);
    if result.is_err() && !held.is_empty() {
        result = attempt(&keys, false);
    }
    // Domains of different keys overlap, so the order in which they are given out can matter.
    if result.is_err() && keys.len() > 1 {
        keys.reverse();
        result = attempt(&keys, false).or(result);
    }
    result
}

/// Every domain of the need's key, and whether `owner` could have it.
pub fn survey(view: &CapacityFor, need: &Need, owner: &Owner) -> Vec<(String, Result<(), Misfit>)> {
    let domains = view.capacity.nodes.domains(&need.key);
    domains.iter().map(|(value, nodes)| (value.clone(), check(view, need, owner, value, nodes))).collect()
}

pub fn check(
    view: &CapacityFor,
    need: &Need,
    owner: &Owner,
    value: &str,
    nodes: &[usize],
) -> Result<(), Misfit> {
    let is_listed = need.allowed.is_empty() || need.allowed.iter().any(|allowed| allowed == value);
    if need.is_forbidden || !is_listed {
        return Err(Misfit::NotListed);
    }
    if owner.refused_in.iter().any(|refused_in| refused_in == value) {
        return Err(Misfit::Refused);
    }
    check_vacant(view, nodes)?;
    view.explain(&view.pack(&need.pods, nodes), nodes).map_or(Ok(()), |lack| Err(Misfit::NoRoom(lack)))
}

/// Whether the domain is nobody else's, however much room it has.
pub fn check_vacant(view: &CapacityFor, nodes: &[usize]) -> Result<(), Misfit> {
    if let Some(owner) = nodes.iter().find_map(|&node| view.other_owner(node)) {
        return Err(Misfit::Claimed(view.name_of(owner)));
    }
    if nodes.iter().any(|node| view.avoided.contains(node)) {
        return Err(Misfit::Occupied("the JobSet's other pods".into()));
    }
    // Another Job's pod that got into a domain which is ours already does not drive us out.
    if let Some(tenant) =
        nodes.iter().filter(|&&node| !view.owns(node)).find_map(|&node| view.other_tenant(node))
    {
        return Err(Misfit::Occupied(view.name_of(tenant)));
    }
    Ok(())
}

/// Owners of one need that may have the same domains.
type Class<'a> = (&'a Need, Vec<&'a Owner>);

struct Planner<'a> {
    view: &'a CapacityFor<'a>,
    claims: Vec<Claim>,
    /// The nodes of `claims`.
    nodes: HashSet<usize>,
    now: Time,
}

impl Planner<'_> {
    /// Takes over the held claims that stay, and returns the owners that are left.
    fn keep<'n>(
        &mut self,
        need: &'n Need,
        held: &BTreeMap<&str, &Claim>,
        keeps_fitting: bool,
    ) -> Vec<Class<'n>> {
        let mut open = BTreeMap::<_, Vec<_>>::new();
        for owner in &need.owners {
            let claim = held.get(owner.name.as_str()).filter(|claim| claim.key == need.key);
            let nodes = claim
                .map(|claim| self.view.capacity.nodes.in_domain(&claim.key, &claim.value))
                .unwrap_or_default();
            let fits = |claim: &&&Claim| {
                keeps_fitting && check(self.view, need, owner, &claim.value, &nodes).is_ok()
            };
            match claim.filter(|claim| owner.pinned || fits(claim)) {
                Some(claim) => self.take(owner, &need.key, &claim.value, &nodes),
                None => open.entry(&owner.refused_in).or_default().push(owner),
            }
        }
        open.into_values().map(|owners| (need, owners)).collect()
    }

    fn assign(&mut self, key: &str, open: &[Class]) -> Result<(), NoPlan> {
        let open: Vec<_> = open.iter().filter(|(need, _)| need.key == key).collect();
        if open.is_empty() {
            return Ok(());
        }
        let all = self.view.capacity.nodes;
        let domains = all.domains(key);
        let mut free: Vec<_> =
            domains.iter().filter(|(_, nodes)| !nodes.iter().any(|node| self.nodes.contains(node))).collect();
        let gentle = (self.view.preempts_below > i32::MIN).then(|| self.view.without_preemption());
        free.sort_by_cached_key(|(value, nodes)| {
            let preempts = gentle.as_ref().is_some_and(|gentle| {
                open.iter().all(|(need, owners)| check(gentle, need, owners[0], value, nodes).is_err())
            });
            let harm = |(need, _): &&Class| {
                self.view.capacity.victims.harm(self.view.victims_for(&need.pods, nodes))
            };
            let preempts = preempts.then(|| open.iter().map(harm).max());
            // What has refused one slice is likely to refuse its siblings.
            let was_refused = open.iter().any(|(_, owners)| owners[0].refused_in.contains(value));
            let cpu = nodes.iter().map(|&node| all[node].allocatable.get("cpu")).sum::<i128>();
            let is_cold = !open.iter().any(|(need, _)| need.preferred.contains(value));
            (
                preempts,
                was_refused,
                is_cold,
                !nodes.iter().any(|&node| self.view.owns(node)),
                nodes.len(),
                cpu,
            )
        });

        let wanted: Vec<_> = open.iter().map(|(_, owners)| owners.len()).collect();
        let fits = |class: usize, domain: usize| {
            check(self.view, open[class].0, open[class].1[0], free[domain].0, free[domain].1).is_ok()
        };
        let chosen = matching::assign(&wanted, free.len(), fits);
        let short = open.iter().zip(&chosen).filter(|((_, owners), got)| got.len() < owners.len());
        if let Some(((need, owners), _)) = short.clone().next() {
            let of_this_need = short.filter(|((other, _), _)| std::ptr::eq(*other, *need));
            let missing: usize = of_this_need.map(|((_, owners), got)| owners.len() - got.len()).sum();
            return Err(self.explain(need, owners[0], need.owners.len() - missing));
        }
        for ((_, owners), domains) in open.iter().zip(chosen) {
            owners
                .iter()
                .zip(domains)
                .for_each(|(owner, domain)| self.take(owner, key, free[domain].0, free[domain].1));
        }
        Ok(())
    }

    fn take(&mut self, owner: &Owner, key: &str, value: &str, nodes: &[usize]) {
        self.nodes.extend(nodes);
        self.claims.push(Claim {
            owner: owner.name.clone(),
            key: key.to_owned(),
            value: value.to_owned(),
            since: self.now,
        });
    }

    fn explain(&self, need: &Need, owner: &Owner, found: usize) -> NoPlan {
        let mut survey = survey(self.view, need, owner);
        let (all, has_domains) = (self.view.capacity.nodes, !survey.is_empty());
        let absent = need.allowed.iter().filter(|value| survey.iter().all(|(known, _)| known != *value));
        let absent: Vec<_> = absent.collect();
        let is_selected = |&node: &usize| need.pods.iter().any(|pods| pods.shape.selects(&all[node]));
        survey.retain(|(value, _)| all.in_domain(&need.key, value).iter().any(is_selected));
        // Only the first few are shown.
        survey.sort_by_key(|(_, fit)| *fit != Err(Misfit::Refused));
        let (key, wanted) = (&need.key, need.owners.len());
        let owners = some_of(need.owners.iter().map(|owner| &owner.name), 2);
        let misfits = survey.iter().filter_map(|(value, fit)| {
            fit.as_ref().err().filter(|misfit| **misfit != Misfit::NotListed).map(|misfit| (value, misfit))
        });
        let reasons = misfits
            .map(|(value, misfit)| format!("{value} ({misfit})"))
            .chain(absent.iter().map(|value| format!("{value} (no such nodes)")));
        let detail = match some_of(reasons, 3) {
            _ if !has_domains => ": no node has that label".to_owned(),
            _ if survey.is_empty() => {
                ": no node with that label matches its pods' nodeSelector and affinity".to_owned()
            }
            reasons if reasons.is_empty() => reasons,
            reasons => format!("; passed over: {reasons}"),
        };
        NoPlan(printable(&format!("found {found} of {wanted} domains by {key} for {owners}{detail}"), 600))
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotListed => out.write_str("not among its domains"),
            Self::Claimed(owner) => write!(out, "claimed by {owner}"),
            Self::Occupied(tenant) => write!(out, "in use by {tenant}"),
            Self::Refused => out.write_str("the scheduler refused its pods there"),
            Self::NoRoom(lack) => out.write_str(lack),
        }
    }
}

//! Autoscalers ignore gated pods, so placeholder pods ask for the domains that a JobSet lacks.
//!
//! A plan takes no notice of placeholders. They only make nodes come and stay until there is one.

use std::{collections::BTreeSet, sync::Arc};

use barrier_core::Time;
use barrier_kube::capacity::Pods;

use super::{
    node_set::NodeSet,
    pass::{Pass, State},
    request::Provisioning,
    strikes::Strikes,
};
use crate::fit::placement::{self, Need, Owner};

/// Each placeholder lists them.
const MOST_TAKEN: usize = 1000;

/// The placeholders that one owner has.
#[derive(Clone, Debug, Default)]
pub struct Placeholders {
    /// The node of each that is bound.
    pub nodes: Vec<usize>,
    pub has_unbound: bool,
    /// The domain that they ask for, unless they leave that to the scheduler and the autoscaler.
    pub named_domain: Option<String>,
    /// That of the oldest.
    pub created: Time,
    /// The scheduler refuses a pod that could use one of `nodes`, and that may not preempt.
    pub is_in_the_way: bool,
}

/// Placeholders that an owner is to have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ask {
    pub owner: String,
    pub key: String,
    pub target: Target,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// One for each of its pods, in one domain.
    Domain(Arc<Choice>),
    /// This many, in the domain that it has.
    Room { value: String, pods: u32 },
}

/// The domains that placeholders may ask for.
#[derive(Debug, PartialEq, Eq)]
pub struct Choice {
    /// Empty for all.
    pub allowed: Vec<String>,
    /// Claimed or in use.
    pub taken: Vec<String>,
    /// Tried in vain a while ago.
    pub given_up: Vec<String>,
}

impl Choice {
    pub fn is_open(&self, value: &String) -> bool {
        (self.allowed.is_empty() || self.allowed.contains(value)) && !self.taken.contains(value)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Asking {
    since: Time,
    /// When the last node came that one of its placeholders got.
    grown: Option<Time>,
    /// By key: domains that did not grow, or that other pods need.
    given_up: Strikes,
}

/// The JobSets ahead whose turn with the autoscaler it is, and the nodes that they could use.
#[derive(Default)]
pub struct Turns(Vec<(usize, NodeSet)>);

pub fn consider(pass: &mut Pass, index: usize, turns: &mut Turns) {
    let (request, now) = (&pass.requests[index], pass.cluster.now);
    let earlier = pass.verdicts[index].memory.asking.take();
    if !request.may_scale_up
        || request.provisioning != Provisioning::Unused
        || request.missing_volume.is_some()
    {
        return;
    }
    ask_for_room(pass, index);
    if !wants_domains(pass, index) {
        return;
    }
    // Placeholders do not know why it was refused, so a new domain would be no better.
    if !pass.verdicts[index].memory.strikes.is_empty() {
        return pass.verdicts[index]
            .add_reason("no new domain is asked for, as the scheduler refused it in another".into());
    }
    let nodes = pass.nodes_for(request.needs.iter().flat_map(|need| need.pods.clone()));
    let ahead = turns.0.iter().find(|(_, theirs)| theirs.overlaps(&nodes));
    if let Some(&(ahead, _)) = ahead.filter(|_| earlier.is_none() && request.placeholders.is_empty()) {
        let (name, verdict) = (pass.requests[ahead].full_name(), &mut pass.verdicts[index]);
        if verdict.waits_for.is_none() {
            verdict.add_reason(format!("waits for {name}, which is ahead and has asked for new nodes"));
            verdict.waits_for = Some(name);
        }
        return;
    }

    let since = request.placeholders.values().map(|own| own.created).fold(now, Time::min);
    let mut asking = earlier.unwrap_or(Asking { since, grown: None, given_up: Strikes::default() });
    let bound = request.placeholders.values().flat_map(|own| &own.nodes);
    let newest = bound.map(|&node| pass.cluster.current.nodes[node].created).max();
    asking.grown = asking.grown.max(newest.filter(|&created| created > asking.since));
    let has_turn = now.since(asking.grown.unwrap_or(asking.since)) < pass.cluster.yield_after;
    // A new node shows here before the scheduler has put a placeholder on it.
    let all = pass.cluster.current.nodes;
    let is_open = has_turn && request.placeholders.values().any(|own| own.has_unbound);
    let mut kept: Vec<_> = (0..all.len())
        .filter(|&node| is_open && all[node].created > asking.since && nodes.contains(node))
        .collect();
    // On a cluster that does not grow, a JobSet that is too large reserves nothing.
    let has_earned = has_turn && (asking.grown.is_some() || !kept.is_empty() || request.has_run());
    give_up_domains(pass, index, &mut asking, has_earned);
    ask_for_domains(pass, index, &asking.given_up);
    if has_earned {
        let domains =
            open_owners(pass, index).filter_map(|(need, owner)| domain_of(pass, index, need, owner));
        kept.extend(domains.flat_map(|(_, nodes)| nodes));
        pass.reserve_nodes(index, kept);
        if pass.findings[index].state == State::Stuck {
            pass.findings[index].state = State::WaitingForNodes;
        }
    }
    turns.0.extend(has_turn.then_some((index, nodes)));
    pass.verdicts[index].memory.asking = Some(asking);
}

fn wants_domains(pass: &Pass, index: usize) -> bool {
    let (request, verdict) = (&pass.requests[index], &pass.verdicts[index]);
    let wants = match request.placeholders.is_empty() {
        true => verdict.lacks_domain && request.has_all_pods(),
        // It keeps what has come until it goes.
        false => open_owners(pass, index).next().is_some(),
    };
    wants && !pass.findings[index].is_evicting
}

/// Those that have no claim.
fn open_owners<'a>(pass: &'a Pass, index: usize) -> impl Iterator<Item = (&'a Need, &'a Owner)> {
    let claimed: BTreeSet<_> = pass.verdicts[index].entry.claims.iter().map(|claim| &claim.owner).collect();
    let owners =
        pass.requests[index].needs.iter().flat_map(|need| need.owners.iter().map(move |owner| (need, owner)));
    owners.filter(move |(_, owner)| !claimed.contains(&owner.name))
}

/// The one that the owner's placeholders name or are bound in, and its nodes.
fn domain_of<'a>(
    pass: &'a Pass,
    index: usize,
    need: &Need,
    owner: &Owner,
) -> Option<(&'a String, Vec<usize>)> {
    let (all, own) = (pass.cluster.current.nodes, pass.requests[index].placeholders.get(&owner.name)?);
    let value = own.named_domain.as_ref().or_else(|| all[*own.nodes.first()?].labels.get(&need.key))?;
    Some((value, all.in_domain(&need.key, value)))
}

/// The scheduler puts a slice's first placeholder wherever it fits, even in a domain that cannot grow to hold the rest.
fn give_up_domains(pass: &Pass, index: usize, asking: &mut Asking, has_earned: bool) {
    let (now, patience, view) = (pass.cluster.now, pass.cluster.yield_after, pass.view_for_slices(index));
    // With no back-off, as the one that it needs may be among them, and only out of stock.
    if asking.given_up.have_lasted(patience.saturating_mul(2), now) {
        asking.given_up = Strikes::default();
    }
    for (need, owner) in open_owners(pass, index) {
        let Some((value, nodes)) = domain_of(pass, index, need, owner) else { continue };
        let own = &pass.requests[index].placeholders[&owner.name];
        let changed =
            nodes.iter().map(|&node| view.capacity.nodes[node].created).fold(own.created, Time::max);
        // If a domain was made for them and still does not fit, neither would the next.
        let has_stalled = now.since(changed) >= patience
            && (own.has_unbound || changed == own.created)
            && placement::check(&view, need, owner, value, &nodes).is_err();
        if has_stalled || (own.is_in_the_way && !has_earned) {
            asking.given_up.add(&need.key, value, now);
        }
    }
}

fn ask_for_domains(pass: &mut Pass, index: usize, given_up: &Strikes) {
    let view = pass.view_for_slices(index);
    let target = |need: &Need| {
        let domains = view.capacity.nodes.domains(&need.key);
        let is_taken = |nodes: &[usize]| {
            nodes.iter().any(|&node| view.owns(node)) || placement::check_vacant(&view, nodes).is_err()
        };
        let mut taken: Vec<_> = domains.iter().filter(|(_, nodes)| is_taken(nodes)).collect();
        let is_selected =
            |node: usize| need.pods.iter().any(|pods| pods.shape.selects(&view.capacity.nodes[node]));
        taken.sort_by_cached_key(|(_, nodes)| !nodes.iter().any(|&node| is_selected(node)));
        Target::Domain(Arc::new(Choice {
            allowed: need.allowed.clone(),
            taken: taken.into_iter().take(MOST_TAKEN).map(|(value, _)| value.clone()).collect(),
            given_up: given_up.of(&need.key).to_vec(),
        }))
    };
    let mut asks = Vec::new();
    for owners in Vec::from_iter(open_owners(pass, index)).chunk_by(|a, b| std::ptr::eq(a.0, b.0)) {
        let target = target(owners[0].0);
        asks.extend(owners.iter().map(|(need, owner)| Ask {
            owner: owner.name.clone(),
            key: need.key.clone(),
            target: target.clone(),
        }));
    }
    pass.verdicts[index].asks.extend(asks);
}

/// For a slice that has lost a node of its domain. Where an autoscaler can act on its real pods, those ask.
fn ask_for_room(pass: &mut Pass, index: usize) {
    let request = &pass.requests[index];
    if !request.has_refused_pods() {
        return;
    }
    let (view, mut asks) = (pass.view_for_slices(index), Vec::new());
    for need in request.needs.iter().filter(|need| need.selects_mark) {
        for owner in need.owners.iter().filter(|owner| owner.refused > 0) {
            let Some(claim) =
                pass.verdicts[index].entry.claims.iter().find(|claim| claim.owner == owner.name)
            else {
                continue;
            };
            let nodes = pass.nodes_of(std::slice::from_ref(claim));
            // A node that is still starting gets our label, and the autoscaler then counts it for the real pod.
            let still_lacking = |Pods { shape, count }: &Pods| {
                let starting = nodes.iter().map(|&node| &view.capacity.nodes[node]).filter(|node| {
                    pass.cluster.now.since(node.created) < pass.cluster.yield_after
                        && node.created > claim.since
                        && shape.selects(node)
                        && !shape.could_run_on(node)
                });
                starting
                    .fold(*count, |left, node| left.saturating_sub(shape.copies(|it| node.supply(it)).max(1)))
            };
            let pods = view
                .pack(&need.pods, &nodes)
                .lacking
                .iter()
                .map(still_lacking)
                .sum::<u32>()
                .min(owner.refused);
            let target = Target::Room { value: claim.value.clone(), pods };
            asks.extend((pods > 0).then(|| Ask { owner: owner.name.clone(), key: need.key.clone(), target }));
        }
    }
    pass.verdicts[index].asks = asks;
}

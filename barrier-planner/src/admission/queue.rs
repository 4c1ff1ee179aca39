//! Rule 1: hold a JobSet only for a named reason.

use std::{sync::Arc, time::Duration};

use barrier_core::time::Brief;
use barrier_kube::{
    admission::{AfterYield, Creation, Policy},
    capacity::Resources,
};

use super::{
    estimate::{Estimate, Fit, Question},
    eviction,
    node_set::NodeSet,
    pass::{Pass, State},
    request::{Activity, Provisioning, Request},
    reservation, scale_up,
};
use crate::fit::capacity::Usage;

/// The JobSets that have been looked at, and so are ahead.
#[derive(Default)]
struct Ahead {
    with_reservations: Vec<usize>,
    /// How many have no room, by the nodes that they could use.
    without_room: Vec<(NodeSet, u32)>,
}

impl Ahead {
    fn add_without_room(&mut self, nodes: &NodeSet) {
        match self.without_room.iter_mut().find(|(known, _)| known == nodes) {
            Some((_, count)) => *count += 1,
            None => self.without_room.push((nodes.clone(), 1)),
        }
    }

    /// That of the next JobSet with no room, among those that could use the same nodes.
    fn next_place(&self, nodes: &NodeSet) -> u32 {
        let rivals = self.without_room.iter().filter(|(theirs, _)| theirs.overlaps(nodes));
        1 + rivals.map(|(_, count)| count).sum::<u32>()
    }
}

/// Why a JobSet waits for one ahead of it.
#[derive(Clone, Copy)]
enum Blocker {
    Nodes(usize),
    Quota(usize),
    /// Nobody knows whether both fit, so they go one at a time.
    Turn(usize),
}

pub fn admit(pass: &mut Pass) {
    let (mut ahead, mut turns) = (Ahead::default(), scale_up::Turns::default());
    for index in pass.order.clone() {
        pass.verdicts[index].entry.has_run = pass.requests[index].has_run();
        reservation::observe(pass, index);
        if waits_after_yield(pass, index) {
            pass.findings[index].state = State::Behind;
        } else {
            pass.findings[index].state = consider(pass, index, &ahead);
            eviction::consider(pass, index);
        }
        scale_up::consider(pass, index, &mut turns);
        ahead.with_reservations.extend(pass.findings[index].state.has_reservation().then_some(index));
        if pass.verdicts[index].place.is_some() {
            ahead.add_without_room(&pass.findings[index].nodes);
        }
    }
}

/// Half of `yield_after` at first, doubling up to 16 times it.
pub fn back_off(pass: &Pass, yields: u32) -> Duration {
    pass.cluster.yield_after.saturating_mul(1 << yields.min(6)) / 4
}

fn waits_after_yield(pass: &mut Pass, index: usize) -> bool {
    let (request, entry) = (&pass.requests[index], &pass.requests[index].entry);
    let pause = back_off(pass, entry.yields);
    let verdict = &mut pass.verdicts[index];
    // A yield is stored first and carried out second, so a crash or a failed write can come between.
    verdict.yields_now =
        request.is_yielding() && request.has_ungated_pods && request.activity == Activity::NotStarted;
    let reason = match &entry.after_yield {
        _ if (request.policy == Policy::Off && !verdict.yields_now) || request.has_started() => None,
        Some(AfterYield::WaitFor(uid)) => {
            let other = pass.requests.iter().find(|other| other.uid == *uid);
            verdict.waits_for = other.map(Request::full_name);
            other.map(|other| match other.priority > request.priority {
                true => {
                    format!("waits for {}, which has a higher priority and took its place", other.full_name())
                }
                false => format!("waits for {}, which it yielded to", other.full_name()),
            })
        }
        Some(AfterYield::BackOff) if entry.yielded.is_some_and(|time| pass.cluster.now < time + pause) => {
            Some(format!("yielded, and tries afresh after {}", Brief(pause)))
        }
        Some(AfterYield::BackOff) | None => None,
    };
    if reason.is_none() {
        (verdict.entry.after_yield, verdict.entry.parked) = (None, None);
    }
    verdict.reason = reason.or_else(|| verdict.yields_now.then(|| "yielding to other JobSets".into()));
    verdict.reason.is_some()
}

fn consider(pass: &mut Pass, index: usize, ahead: &Ahead) -> State {
    let (request, question) = (&pass.requests[index], pass.question(index));
    pass.cluster.current.cancel_reservation(&std::mem::take(&mut pass.findings[index].reserved));
    let estimate = estimate(pass, index);
    let pods = question.pods(|_| true);
    // A gang that has run asks again only if it has lost room.
    let can_do_without = request.has_run() && estimate.fit.has_room();
    if request.provisioning == Provisioning::Pending
        || (request.provisioning == Provisioning::Due && !can_do_without)
    {
        (pass.verdicts[index].awaits_provisioning, pass.verdicts[index].reason) =
            (true, missing_pods(request));
        keep_only_pinned_claims(pass, index);
        return State::Stuck;
    }
    if pods.is_empty() || request.policy == Policy::Off {
        let goes = estimate.claims.is_ok()
            && (request.entry.admitted || request.policy == Policy::Off || has_pods(request));
        pass.verdicts[index].reason = estimate.fit.lack().filter(|_| !goes).map(str::to_owned);
        apply(pass, index, estimate, goes);
        return State::Idle;
    }

    pass.findings[index].nodes = pass.nodes_for(pods);
    let overlaps = |other: &&usize| pass.findings[**other].nodes.overlaps(&pass.findings[index].nodes);
    let has_room = estimate.fit.has_room();
    let place = (!has_room).then(|| ahead.next_place(&pass.findings[index].nodes));
    let is_first_to_wait = has_room
        || !ahead
            .with_reservations
            .iter()
            .filter(overlaps)
            .any(|&other| pass.findings[other].state == State::WaitingForNodes);
    let when_drained = (!has_room && is_first_to_wait).then(|| pass.estimate_when_drained(index));
    let lacking_quota = lacking_quota(pass, index, ahead);
    let blocker = find_blocker(pass, index, &estimate, ahead, lacking_quota.is_some());

    // Once a pod is past the gate, so are its peers and its replacements.
    let entry = &request.entry;
    let is_through =
        request.has_started() || (entry.admitted && (request.has_ungated_pods || !entry.claims.is_empty()));
    let never_seems_to_fit = when_drained.as_ref().is_some_and(|drained| !drained.fit.has_room());
    let may_try = match request.policy {
        // Only the scheduler can tell.
        _ if never_seems_to_fit && matches!(estimate.fit, Fit::Doubtful(_)) => true,
        Policy::Strict => has_room && lacking_quota.is_none(),
        // Domains are taken only once it can run: they may be the very nodes that its other pods lack.
        Policy::Ordered | Policy::Off => {
            has_room || request.needs.is_empty() || never_seems_to_fit || !request.placeholders.is_empty()
        }
    };
    let missing_pods = missing_pods(request).filter(|_| !entry.admitted);
    let goes =
        estimate.claims.is_ok() && (is_through || (may_try && blocker.is_none() && missing_pods.is_none()));

    let state = match blocker {
        _ if !is_first_to_wait => State::Behind,
        Some(Blocker::Quota(_) | Blocker::Turn(_)) if !is_through => State::Behind,
        _ => reservation::grant(pass, index, &estimate, when_drained.as_ref()),
    };
    if state == State::Behind {
        pass.count_unanswered_pods(index);
    }
    if state == State::Starting && !goes {
        pass.reserve_nodes(index, pass.nodes_of(estimate.claims.as_deref().unwrap_or_default()));
    }
    let blocker = blocker.filter(|_| !goes).map(|blocker| explain(pass, blocker));
    let volume = request.missing_volume.as_ref().map(|name| format!("its volume claim {name} was not found"));
    let lack = volume
        .or(estimate.fit.lack().map(str::to_owned))
        .or(lacking_quota.filter(|_| !goes || request.lacks_quota()));
    let reasons: Vec<_> =
        missing_pods.or(lack).into_iter().chain(blocker.as_ref().map(|(_, why)| why.clone())).collect();
    let verdict = &mut pass.verdicts[index];
    (verdict.place, verdict.waits_for) = (place, blocker.map(|(other, _)| pass.requests[other].full_name()));
    verdict.reason = (!reasons.is_empty()).then(|| reasons.join("; "));
    apply(pass, index, estimate, goes);
    state
}

/// A later stage has no pods yet, and so no placeholders. If the cluster must grow for it, the earlier ones go first.
fn estimate(pass: &Pass, index: usize) -> Estimate {
    let (request, question) = (&pass.requests[index], pass.question(index));
    let whole = pass.estimate_now(index);
    let awaited: Vec<_> = request.parts.iter().filter(|part| part.is_awaited && part.placed).collect();
    let may_grow = request.may_scale_up || request.provisioning != Provisioning::Unused;
    if whole.claims.is_ok()
        || awaited.is_empty()
        || !may_grow
        || pass.estimate_when_drained(index).claims.is_ok()
    {
        return whole;
    }
    let mut due = request.clone();
    for need in &mut due.needs {
        need.pods.retain(|pods| !awaited.iter().any(|part| Arc::ptr_eq(&part.shape, &pods.shape)));
    }
    due.needs.retain(|need| !need.pods.is_empty());
    Question { request: &due, ..question }.estimate(&pass.cluster.current, &Usage::default())
}

fn find_blocker(
    pass: &Pass,
    index: usize,
    estimate: &Estimate,
    ahead: &Ahead,
    lacks_quota: bool,
) -> Option<Blocker> {
    let is_unknown =
        |index: usize| pass.requests[index].parts.iter().any(|part| part.shape.has_unknown_rules);
    let outstanding = pass.outstanding_quota(index);
    ahead.with_reservations.iter().find_map(|&other| {
        let (theirs, request) = (&pass.findings[other], &pass.requests[other]);
        let shares_nodes =
            theirs.state != State::WaitingForQuota && theirs.nodes.overlaps(&pass.findings[index].nodes);
        let shares_quota = || {
            request.namespace == pass.requests[index].namespace
                && pass
                    .quota(index)
                    .is_some_and(|quota| quota.is_shared_by(&outstanding, &theirs.reserved_quota))
        };
        let is_unanswered =
            theirs.state == State::Starting && !request.has_refused_pods() && !request.is_whole();
        match () {
            () if lacks_quota && shares_quota() => Some(Blocker::Quota(other)),
            () if shares_nodes
                && !estimate.fit.has_room()
                && !could_preempt_for_itself(pass, index, other) =>
            {
                Some(Blocker::Nodes(other))
            }
            () if shares_nodes && is_unanswered && (is_unknown(index) || is_unknown(other)) => {
                Some(Blocker::Turn(other))
            }
            () => None,
        }
    })
}

/// Whether it can preempt pods whose end `ahead` can only wait for.
fn could_preempt_for_itself(pass: &Pass, index: usize, ahead: usize) -> bool {
    let limits = |index: usize| {
        pass.requests[index]
            .parts
            .iter()
            .filter(|part| part.unbound().count > 0)
            .map(|part| part.preempts_below)
    };
    let (ours, theirs) = (limits(index).max().flatten(), limits(ahead).min().flatten());
    pass.findings[ahead].state == State::WaitingForNodes
        && ours > theirs
        && ours.is_some_and(|priority| pass.cluster.current.has_pods_below(priority))
}

/// What its pods that do not exist yet will lack, beside what those ahead have reserved.
fn lacking_quota(pass: &Pass, index: usize, ahead: &Ahead) -> Option<String> {
    let quota = pass.quota(index).filter(|quota| !quota.limits.is_empty())?;
    let mut credit = Resources::default();
    let is_neighbour = |other: &&usize| pass.requests[**other].namespace == pass.requests[index].namespace;
    ahead
        .with_reservations
        .iter()
        .filter(is_neighbour)
        .for_each(|&other| credit.add(&pass.findings[other].reserved_quota, -1));
    quota
        .lack(&pass.outstanding_quota(index), &credit)
        .map(|lack| format!("needs {lack} more of the namespace's quota"))
}

fn explain(pass: &Pass, blocker: Blocker) -> (usize, String) {
    let (other, what) = match blocker {
        Blocker::Nodes(other) => (other, "has reserved nodes that both can use"),
        Blocker::Quota(other) => (other, "has reserved quota"),
        Blocker::Turn(other) => (other, "is being scheduled on nodes that both can use"),
    };
    (other, format!("waits for {}, which is ahead and {what}", pass.requests[other].full_name()))
}

fn has_pods(request: &Request) -> bool {
    request.parts.iter().any(|part| part.created > 0)
}

/// A JobSet that cannot get all its pods would only keep nodes idle.
fn missing_pods(request: &Request) -> Option<String> {
    match (request.uncreated, request.creation) {
        (0, _) if has_pods(request) => None,
        (0, _) => Some("it has no pods yet".into()),
        (count, Creation::OverQuota) => Some(format!("{count} of its pods exceed the namespace's quota")),
        (count, _) => Some(format!("{count} of its pods have not been created")),
    }
}

fn apply(pass: &mut Pass, index: usize, estimate: Estimate, goes: bool) {
    pass.verdicts[index].lacks_domain = estimate.claims.is_err();
    if let Some(claims) = estimate.claims.ok().filter(|_| goes) {
        pass.verdicts[index].entry.admitted = true;
        return pass.set_claims(index, claims);
    }
    keep_only_pinned_claims(pass, index);
}

/// A JobSet that does not go holds no domain, unless its pods are there already.
fn keep_only_pinned_claims(pass: &mut Pass, index: usize) {
    let request = &pass.requests[index];
    let pinned = || request.needs.iter().flat_map(|need| &need.owners).filter(|owner| owner.pinned);
    let kept = request.entry.claims.iter().filter(|claim| pinned().any(|owner| owner.name == claim.owner));
    pass.set_claims(index, kept.cloned().collect());
    pass.verdicts[index].entry.admitted &= pinned().next().is_some() || request.has_started();
}

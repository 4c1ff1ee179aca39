//! Yields to nobody: a JobSet that stands in its own way starts again.

use barrier_core::time::Brief;
use barrier_kube::admission::{AfterYield, Policy};

use super::{SETTLED_AFTER, yielding::make_yield};
use crate::{
    admission::{
        estimate::Question,
        pass::Pass,
        queue::back_off,
        request::{Activity, Provisioning},
        reservation::is_refused_despite_room,
    },
    fit::capacity::Usage,
};

/// After this many yields, a JobSet tries afresh only if the estimate says that it helps.
const MOST_GUESSES: u32 = 4;

/// With nobody to yield to, a JobSet may still do better from the start. One at a time, from the back.
pub fn start_one_afresh(pass: &mut Pass) {
    let why = |index: usize| {
        let request = &pass.requests[index];
        let has_stalled = request.has_refused_pods() && request.stalled >= pass.cluster.yield_after;
        let verdict = &pass.verdicts[index];
        if !has_stalled || !request.may_yield() || verdict.yields_now || !verdict.moves.is_empty() {
            return None;
        }
        let holds_nodes = request.held_nodes().next().is_some();
        match () {
            () if holds_nodes && request.policy == Policy::Strict => Some("it is only partly scheduled"),
            () if holds_nodes && has_landed_badly(pass, index) => {
                Some("its own pods leave no room for the rest")
            }
            () if may_have_landed_badly(pass, index) => Some("its own pods may be in the way of the rest"),
            () if has_better_domains(pass, index) => Some("its domains no longer fit it, while others do"),
            () => None,
        }
    };
    if let Some((index, why)) = pass.order.iter().rev().find_map(|&index| Some((index, why(index)?))) {
        let (stalled, pause) =
            (pass.cluster.yield_after, back_off(pass, pass.requests[index].entry.yields.saturating_add(1)));
        let reason = format!(
            "gave up its nodes to try afresh in {}: no progress for {}, and {why}",
            Brief(pause),
            Brief(stalled)
        );
        make_yield(pass, index, AfterYield::BackOff, reason);
    }
}

/// No autoscaler adds nodes for the consumers of a ProvisioningRequest, and only new pods can consume a new one.
pub fn ask_again_for_lapsed(pass: &mut Pass) {
    for index in pass.order.clone() {
        let request = &pass.requests[index];
        let is_stranded = request.provisioning == Provisioning::Lapsed
            && request.activity == Activity::NotStarted
            && request.has_refused_pods()
            && request.stalled >= SETTLED_AFTER
            && !is_refused_despite_room(pass, index);
        if is_stranded && !pass.verdicts[index].yields_now {
            let reason =
                "gave up its nodes to ask again: its ProvisioningRequest ended before every pod had one";
            make_yield(pass, index, AfterYield::BackOff, reason.into());
        }
    }
}

fn has_landed_badly(pass: &Pass, index: usize) -> bool {
    let (request, mut own) = (&pass.requests[index], Usage::default());
    own.add(&request.bound_usage(|part| !part.placed), -1);
    let crowds_a_slice = request.parts.iter().any(|part| part.placed && part.refused > 0)
        && pass.nodes_of(&request.entry.claims).iter().any(|node| own.0.contains_key(node));
    if crowds_a_slice && request.entry.yields < MOST_GUESSES {
        return true;
    }
    !pass.question(index).estimate(&pass.cluster.when_drained, &own).fit.has_room()
        && !pass.estimate_when_drained(index).fit.is_ruled_out()
}

/// The estimate cannot tell, but one part has nodes that the refused pods of another could use.
fn may_have_landed_badly(pass: &Pass, index: usize) -> bool {
    let request = &pass.requests[index];
    let whole = request.parts.iter().filter(|part| !part.ungated && part.unbound().count == 0);
    request.entry.yields < MOST_GUESSES
        && is_refused_despite_room(pass, index)
        && request.parts.iter().all(|part| !part.is_refused_outright)
        && whole.flat_map(|part| &part.bound).any(|&node| pass.findings[index].nodes.contains(node))
}

/// Pods that were sent to a domain stay tied to it, even if it has since lost a node.
fn has_better_domains(pass: &Pass, index: usize) -> bool {
    let mut unpinned = pass.requests[index].clone();
    unpinned.needs.iter_mut().flat_map(|need| &mut need.owners).for_each(|owner| owner.pinned = false);
    let estimate = Question { request: &unpinned, ..pass.question(index) }
        .estimate(&pass.cluster.current, &Usage::default());
    estimate.claims.is_ok_and(|claims| claims != pass.verdicts[index].entry.claims)
}
